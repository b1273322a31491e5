//! The run's certificate authority. Its private key exists only in the gateway's memory.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivatePkcs8KeyDer;

use crate::error::BoxError;
use crate::mutex::lock_mutex;

/// The sandbox chooses the host names, so the cache must be bounded.
const MAX_CACHED_CONFIG_COUNT: usize = 1024;

/// Returns the environment variables that make common tools trust the CA bundle at `bundle_path`.
pub fn build_ca_bundle_variables(bundle_path: &str) -> Vec<(String, String)> {
    const VARIABLE_NAMES: [&str; 17] = [
        "AWS_CA_BUNDLE",
        "CARGO_HTTP_CAINFO",
        "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
        "CONDA_SSL_VERIFY",
        "CURL_CA_BUNDLE",
        "DENO_CERT",
        "GIT_SSL_CAINFO",
        "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
        "HEX_CACERTS_PATH",
        "HTTPLIB2_CA_CERTS",
        "NIX_SSL_CERT_FILE",
        "NODE_EXTRA_CA_CERTS",
        "PERL_LWP_SSL_CA_FILE",
        "PIP_CERT",
        "REQUESTS_CA_BUNDLE",
        "SSL_CERT_FILE",
        // A `cafile` in an npmrc would override `NODE_EXTRA_CA_CERTS`.
        "npm_config_cafile",
    ];
    VARIABLE_NAMES.map(|name| (name.into(), bundle_path.into())).into()
}

pub struct CertificateAuthority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    crypto_provider: Arc<CryptoProvider>,
    configs_by_host: Mutex<HashMap<String, Arc<ServerConfig>>>,
}

impl CertificateAuthority {
    pub fn new(crypto_provider: Arc<CryptoProvider>) -> Result<Self, BoxError> {
        let mut params = CertificateParams::default();
        params.distinguished_name = build_distinguished_name("alibi per-run CA");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
        Ok(Self { issuer, crypto_provider, configs_by_host: Mutex::default() })
    }

    pub fn certificate_pem(&self) -> String {
        self.issuer.pem()
    }

    /// Returns a TLS server configuration with a certificate for `host`, which it issues if needed.
    pub fn get_server_config(&self, host: &str) -> Result<Arc<ServerConfig>, BoxError> {
        let mut configs = lock_mutex(&self.configs_by_host);
        if let Some(config) = configs.get(host) {
            return Ok(config.clone());
        }
        if configs.len() == MAX_CACHED_CONFIG_COUNT {
            configs.clear();
        }
        let config = Arc::new(self.build_server_config(host)?);
        configs.insert(host.into(), config.clone());
        Ok(config)
    }

    fn build_server_config(&self, host: &str) -> Result<ServerConfig, BoxError> {
        let mut params = CertificateParams::new([host.to_owned()])?;
        params.distinguished_name = build_distinguished_name("alibi gateway");
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python 3.13 rejects a certificate without this extension.
        params.use_authority_key_identifier_extension = true;
        // The serial number is derived from the key, and some clients reject a repeated serial.
        let key_pair = KeyPair::generate()?;
        let chain = vec![params.signed_by(&key_pair, &self.issuer)?.into()];
        let mut config = ServerConfig::builder_with_provider(self.crypto_provider.clone())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key_pair.serialize_der()).into())?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into(), b"http/1.0".into()];
        Ok(config)
    }
}

fn build_distinguished_name(common_name: &str) -> DistinguishedName {
    let mut name = DistinguishedName::new();
    name.push(DnType::CommonName, common_name);
    name
}
