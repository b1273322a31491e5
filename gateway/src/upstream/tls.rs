//! TLS connectors that verify servers against the host's trust store.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use rustls_native_certs::{load_certs_from_paths, load_native_certs};
use tokio_rustls::TlsConnector;

use crate::control::HostSettings;
use crate::error::BoxError;

/// Loads the trust store on first use, because many runs make no TLS connection.
pub struct TlsConnectors {
    certificate_file: Option<PathBuf>,
    certificate_directories: Vec<PathBuf>,
    crypto_provider: Arc<CryptoProvider>,
    connectors: OnceLock<ConnectorPair>,
    /// The files that are trusted in addition to the trust store.
    extra_certificate_files: Vec<PathBuf>,
    /// The server name and the connectors of each host that has its own trust settings.
    servers_by_host: HashMap<String, (String, Self)>,
}

struct ConnectorPair {
    http1_only: TlsConnector,
    with_http2: TlsConnector,
}

impl TlsConnectors {
    pub fn new(settings: &HostSettings, crypto_provider: Arc<CryptoProvider>) -> Self {
        let mut connectors = Self::from_trust_store(settings, crypto_provider.clone());
        for trust in &settings.server_trust {
            let (_, server) =
                connectors.servers_by_host.entry(trust.host.clone()).or_insert_with(|| {
                    (
                        trust.server_name.clone(),
                        Self::from_trust_store(settings, crypto_provider.clone()),
                    )
                });
            server.extra_certificate_files.extend_from_slice(&trust.certificate_files);
        }
        connectors
    }

    /// Returns the name that the certificate of `host` must have, and the connectors for `host`.
    pub fn select_server<'a>(&'a self, host: &'a str) -> (&'a str, &'a Self) {
        self.servers_by_host.get(host).map_or((host, self), |(name, server)| (name, server))
    }

    fn from_trust_store(settings: &HostSettings, crypto_provider: Arc<CryptoProvider>) -> Self {
        Self {
            extra_certificate_files: Vec::new(),
            servers_by_host: HashMap::new(),
            certificate_file: settings.certificate_file.clone(),
            certificate_directories: settings.certificate_directories.clone(),
            crypto_provider,
            connectors: OnceLock::new(),
        }
    }

    pub fn get_connector(&self, offers_http2: bool) -> Result<&TlsConnector, BoxError> {
        let connectors = match self.connectors.get() {
            Some(connectors) => connectors,
            None => {
                let connectors = self.build_connectors()?;
                self.connectors.get_or_init(|| connectors)
            }
        };
        Ok(if offers_http2 { &connectors.with_http2 } else { &connectors.http1_only })
    }

    fn load_certificates(&self) -> Vec<CertificateDer<'static>> {
        let mut load_results = Vec::new();
        if self.certificate_file.is_none() && self.certificate_directories.is_empty() {
            load_results.push(load_native_certs());
        } else {
            for directory in &self.certificate_directories {
                load_results.push(load_certs_from_paths(None, Some(directory)));
            }
            load_results.push(load_certs_from_paths(self.certificate_file.as_deref(), None));
        }
        for file in &self.extra_certificate_files {
            load_results.push(load_certs_from_paths(Some(file), None));
        }
        let mut certificates = Vec::new();
        for load_result in load_results {
            for error in load_result.errors {
                tracing::warn!(%error, "cannot load trusted certificates");
            }
            certificates.extend(load_result.certs);
        }
        tracing::debug!(certificate_count = certificates.len(), "loaded the trust store");
        certificates
    }

    fn build_connectors(&self) -> Result<ConnectorPair, BoxError> {
        let trusted_certificates = self.load_certificates();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted_certificates.iter().cloned());
        let webpki_verifier =
            WebPkiServerVerifier::builder_with_provider(roots.into(), self.crypto_provider.clone())
                .build()?;
        let verifier = TrustStoreVerifier { webpki_verifier, trusted_certificates };
        let config = ClientConfig::builder_with_provider(self.crypto_provider.clone())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        let build_connector = |alpn_protocols: &[&str]| {
            let mut config = config.clone();
            config.alpn_protocols =
                alpn_protocols.iter().map(|name| name.as_bytes().into()).collect();
            TlsConnector::from(Arc::new(config))
        };
        Ok(ConnectorPair {
            http1_only: build_connector(&["http/1.1"]),
            with_http2: build_connector(&["h2", "http/1.1"]),
        })
    }
}

/// Verifies like webpki, but also accepts a CA certificate as the server's if the trust store
/// contains it. `openssl req -x509` generates such certificates, and OpenSSL clients accept them.
#[derive(Debug)]
struct TrustStoreVerifier {
    webpki_verifier: Arc<WebPkiServerVerifier>,
    trusted_certificates: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for TrustStoreVerifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer,
        intermediates: &[CertificateDer],
        server_name: &ServerName,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let result = self.webpki_verifier.verify_server_cert(
            end_entity,
            intermediates,
            server_name,
            ocsp_response,
            now,
        );
        match result {
            // When webpki returns this error, it has checked the validity period but not the name.
            Err(Error::InvalidCertificate(CertificateError::Other(error)))
                if error.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity)
                    && self
                        .trusted_certificates
                        .iter()
                        .any(|trusted_certificate| trusted_certificate == end_entity) =>
            {
                verify_server_name(&end_entity.try_into()?, server_name)?;
                Ok(ServerCertVerified::assertion())
            }
            result => result,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.webpki_verifier.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.webpki_verifier.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.webpki_verifier.supported_verify_schemes()
    }
}
