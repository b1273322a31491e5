//! A server's address, TLS mode and credentials, parsed from a libpq URL.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use bytes::BytesMut;
use percent_encoding::percent_decode_str;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;
use url::Url;

use crate::error::{Error, Result};
use crate::wire::create_protocol_error;

pub const DEFAULT_PORT: u16 = 5432;

pub trait DuplexStream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> DuplexStream for T {}
pub type BoxStream = Box<dyn DuplexStream>;

/// The connection parameters. This type does not implement `Debug`, so that its password cannot be
/// logged.
#[derive(Clone, Serialize, Deserialize)]
pub struct ConnectionConfig {
    /// A host name, an IP address, or the directory of a Unix socket.
    pub host: String,
    pub port: u16,
    /// The address that `host` first resolved to. If set, it replaces name resolution.
    #[serde(rename = "address")]
    pub pinned_address: Option<SocketAddr>,
    pub tls: TlsMode,
    pub user: String,
    pub password: String,
    pub database: String,
}

/// With TLS, both the certificate chain and the host name are always verified.
#[derive(Clone, Serialize, Deserialize)]
pub enum TlsMode {
    Off,
    SystemRoots,
    /// Root certificates in PEM.
    #[serde(rename = "Roots")]
    CustomRoots(String),
}

impl ConnectionConfig {
    /// Parses the URL in the environment variable `variable`. Errors omit the URL, because it
    /// contains a password.
    pub fn from_variable(variable: &str) -> Result<Self> {
        let url = std::env::var(variable).ok().filter(|url| !url.is_empty());
        let url = url.ok_or_else(|| Error::VariableUnset(variable.into()))?;
        let config = Self::parse_url(url.trim())
            .map_err(|reason| Error::InvalidUrl { variable: variable.into(), reason })?;
        alibi_logging::register_secret(&config.password);
        Ok(config)
    }

    fn parse_url(url: &str) -> Result<Self, String> {
        // libpq treats `+` literally, and accepts an empty host if there is a `host` parameter.
        let mut url = url.replace('+', "%2B");
        if url.contains("host=") {
            url = url.replacen("@/", "@localhost/", 1);
        }
        let url = Url::parse(&url).map_err(|error| error.to_string())?;
        if !["postgres", "postgresql"].contains(&url.scheme()) {
            return Err("the URL does not start with postgres://".into());
        }
        let url_host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let host = get_url_option(&url, "host", url_host).ok_or("the host is missing")?;
        let tls = parse_tls_mode(&url, &host)?;
        let user = get_url_option(&url, "user", url.username()).ok_or("the user is missing")?;
        let port = get_url_option(&url, "port", &url.port().unwrap_or(DEFAULT_PORT).to_string())
            .and_then(|port| port.parse().ok())
            .ok_or("the port is not a number")?;
        let password = get_url_option(&url, "password", url.password().unwrap_or_default());
        let database_name = get_url_option(&url, "dbname", url.path().trim_start_matches('/'));
        Ok(Self {
            host,
            port,
            pinned_address: None,
            tls,
            password: password.unwrap_or_default(),
            database: database_name.unwrap_or_else(|| user.clone()),
            user,
        })
    }

    pub fn format_host_port(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }

    pub fn socket_path(&self) -> Option<PathBuf> {
        self.host.starts_with('/').then(|| format!("{}/.s.PGSQL.{}", self.host, self.port).into())
    }

    /// Returns a stream that is ready for the startup message, and its peer address if it is TCP.
    pub async fn open_stream(&self) -> io::Result<(BoxStream, Option<SocketAddr>)> {
        if let Some(path) = self.socket_path() {
            return Ok((Box::new(UnixStream::connect(path).await?), None));
        }
        let socket = match self.pinned_address {
            Some(address) => TcpStream::connect(address).await?,
            None => TcpStream::connect((&*self.host, self.port)).await?,
        };
        socket.set_nodelay(true)?;
        let peer_address = socket.peer_addr().ok();
        let root_certificates = match &self.tls {
            TlsMode::Off => return Ok((Box::new(socket), peer_address)),
            TlsMode::SystemRoots => rustls_native_certs::load_native_certs().certs,
            TlsMode::CustomRoots(pem) => {
                CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect()
            }
        };
        Ok((self.negotiate_tls(socket, root_certificates).await?, peer_address))
    }

    async fn negotiate_tls(
        &self,
        mut socket: TcpStream,
        root_certificates: Vec<CertificateDer<'static>>,
    ) -> io::Result<BoxStream> {
        let mut request = BytesMut::new();
        postgres_protocol::message::frontend::ssl_request(&mut request);
        socket.write_all(&request).await?;
        if socket.read_u8().await? != b'S' {
            return Err(create_protocol_error(
                "the server does not support TLS, which is required unless `sslmode=disable` is set",
            ));
        }
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(root_certificates);
        #[expect(deprecated, reason = "ring has no post-quantum key exchange, but is our provider")]
        let crypto_provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ClientConfig::builder_with_provider(crypto_provider)
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let server_name = ServerName::try_from(self.host.clone()).map_err(io::Error::other)?;
        Ok(Box::new(TlsConnector::from(Arc::new(config)).connect(server_name, socket).await?))
    }
}

/// Returns the query parameter `key`, or else the percent-decoded `fallback`. An empty value is `None`.
fn get_url_option(url: &Url, key: &str, fallback: &str) -> Option<String> {
    let value = match url.query_pairs().find(|(name, _)| name == key) {
        Some((_, value)) => value,
        None => percent_decode_str(fallback).decode_utf8_lossy(),
    };
    (!value.is_empty()).then(|| value.into_owned())
}

fn parse_tls_mode(url: &Url, host: &str) -> Result<TlsMode, String> {
    let is_local = host.starts_with('/')
        || host == "localhost"
        || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    match get_url_option(url, "sslmode", "").as_deref() {
        Some("disable") => return Ok(TlsMode::Off),
        None | Some("allow" | "prefer") if is_local => return Ok(TlsMode::Off),
        None | Some("allow" | "prefer" | "require" | "verify-ca" | "verify-full") => {}
        Some(_) => return Err("`sslmode` is not one of libpq's modes".into()),
    }
    let roots_path = get_url_option(url, "sslrootcert", "")
        .filter(|path| path != "system")
        .map(PathBuf::from)
        .or_else(|| std::env::var_os("SSL_CERT_FILE").map(PathBuf::from));
    let Some(roots_path) = roots_path else { return Ok(TlsMode::SystemRoots) };
    alibi_input::read_text(roots_path, alibi_input::MAX_CONFIG_BYTES)
        .map(TlsMode::CustomRoots)
        .map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summarize_url(url: &str) -> Result<String, String> {
        let config = ConnectionConfig::parse_url(url)?;
        let ConnectionConfig { user, password, database, .. } = &config;
        Ok(format!("{user} {password} {} {database}", config.format_host_port()))
    }

    #[test]
    fn url_parsing_matches_libpq() {
        assert_eq!(summarize_url("postgresql://a:p%40ss@[::1]:6/app").unwrap(), "a p@ss ::1:6 app");
        assert_eq!(
            summarize_url("postgres://a@/?host=/run/postgresql&password=b+c").unwrap(),
            "a b+c /run/postgresql:5432 a"
        );
        for url in ["mysql://a@b/c", "postgres://b/c", "postgres://a@b/c?sslmode=on", "host=b"] {
            assert!(summarize_url(url).is_err(), "{url}");
        }
    }

    #[test]
    fn tls_is_off_by_default_only_for_a_local_server() {
        let is_tls_off =
            |url| matches!(ConnectionConfig::parse_url(url).unwrap().tls, TlsMode::Off);
        assert!(is_tls_off("postgres://a@localhost/c"));
        assert!(is_tls_off("postgres://a@db.test/c?sslmode=disable"));
        assert!(!is_tls_off("postgres://a@db.test/c"));
        assert!(!is_tls_off("postgres://a@db.test/c?sslmode=prefer"));
    }
}
