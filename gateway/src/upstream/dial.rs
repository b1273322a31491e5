//! Opens a socket to an allowed host: resolves its name, checks the addresses, and uses the host's
//! HTTP proxy where one applies.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use alibi_policy::PolicyDecision;
use alibi_schemas::manifest::ApplicationProtocol;
use hyper::header::HeaderValue;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::timeout;

use super::resolver::{NameResolver, resolve_host};
use crate::control::HostSettings;
use crate::error::{BoxError, ForwardError, wrap_error};
use crate::limits::{
    CONNECT_TIMEOUT, MAX_HEAD_BYTES, OPTIONAL_LOOKUP_TIMEOUT, PER_ADDRESS_TIMEOUT,
};
use crate::policy_handle::DialPermit;

/// Receives each address that is about to be dialled, or that the policy denies.
pub trait DialObserver: Sync {
    fn record_dial(&self, address: SocketAddr, decision: &PolicyDecision, is_proxied: bool);
}

pub struct Dialer {
    proxy_matcher: Matcher,
    resolver: Arc<dyn NameResolver>,
}

impl Dialer {
    pub fn new(settings: &HostSettings, resolver: Arc<dyn NameResolver>) -> Self {
        let proxy_matcher = Matcher::builder()
            .http(&*settings.http_proxy)
            .https(&*settings.https_proxy)
            .no(&*settings.no_proxy)
            .build_lossy();
        Self { proxy_matcher, resolver }
    }

    /// Connects to the host and port of `permit`.
    pub async fn dial_server(
        &self,
        permit: &DialPermit<'_>,
        observer: &dyn DialObserver,
    ) -> Result<TcpStream, ForwardError> {
        let connect = async {
            if let Some(proxy) = self.select_proxy(permit) {
                return self.connect_through_proxy(&proxy, permit, observer).await;
            }
            let addresses = self.resolve_allowed_addresses(permit, observer).await?;
            connect_to_any_address(&addresses, permit, observer, false)
                .await
                .map_err(wrap_error("connect to the server"))
        };
        timeout(CONNECT_TIMEOUT, connect).await.map_err(wrap_error("connect to the server"))?
    }

    /// No proxy applies to an `upstream` address, which is relative to this host, or to opaque TCP.
    fn select_proxy(&self, permit: &DialPermit) -> Option<Intercept> {
        let protocol = permit.protocol();
        if permit.upstream_address().is_some() || protocol == ApplicationProtocol::Tcp {
            return None;
        }
        let url = format!("{protocol}://{}/", permit.target().format_host_port());
        self.proxy_matcher.intercept(&url.parse().ok()?)
    }

    /// Returns at least one address.
    async fn resolve_allowed_addresses(
        &self,
        permit: &DialPermit<'_>,
        observer: &dyn DialObserver,
    ) -> Result<Vec<SocketAddr>, ForwardError> {
        let addresses = match permit.upstream_address() {
            Some(address) => vec![address],
            None => self
                .resolve_target(permit)
                .await
                .map_err(wrap_error("resolve the server's name"))?,
        };
        let (allowed_addresses, denied_addresses): (Vec<_>, Vec<_>) =
            addresses.into_iter().partition(|address| permit.check_address(*address).allowed);
        if !allowed_addresses.is_empty() {
            return Ok(allowed_addresses);
        }
        let Some(&address) = denied_addresses.first() else {
            return Err(ForwardError::Failed("the server's name has no address".into()));
        };
        let decision = permit.check_address(address);
        observer.record_dial(address, &decision, false);
        Err(ForwardError::Denied(decision.into()))
    }

    async fn resolve_target(&self, permit: &DialPermit<'_>) -> io::Result<Vec<SocketAddr>> {
        let target = permit.target();
        let mut name = target.host.clone();
        // A trailing dot stops the resolver from appending search domains to a sandbox-chosen name.
        if !permit.has_exact_host_rule() && name.parse::<IpAddr>().is_err() && name.contains('.') {
            name.push('.');
        }
        resolve_host(&self.resolver, name, target.port).await
    }

    /// The gateway cannot check how a proxy resolves a name. The proxy therefore receives a name only if
    /// the manifest contains it exactly, and otherwise receives a checked address.
    async fn connect_through_proxy(
        &self,
        proxy: &Intercept,
        permit: &DialPermit<'_>,
        observer: &dyn DialObserver,
    ) -> Result<TcpStream, ForwardError> {
        let has_exact_rule = permit.has_exact_host_rule();
        let lookup_timeout = if has_exact_rule { OPTIONAL_LOOKUP_TIMEOUT } else { CONNECT_TIMEOUT };
        let lookup_result =
            timeout(lookup_timeout, self.resolve_allowed_addresses(permit, observer))
                .await
                .map_err(wrap_error("resolve the server's name"))
                .flatten();
        let tunnel_target = match lookup_result {
            // A host behind a proxy often cannot resolve external names at all.
            Ok(_) | Err(ForwardError::Failed(_)) if has_exact_rule => {
                permit.target().format_host_port()
            }
            lookup_result => lookup_result?[0].to_string(),
        };
        self.open_tunnel(proxy, &tunnel_target, permit, observer)
            .await
            .map_err(wrap_error("connect through the host's proxy"))
    }

    async fn open_tunnel(
        &self,
        proxy: &Intercept,
        tunnel_target: &str,
        permit: &DialPermit<'_>,
        observer: &dyn DialObserver,
    ) -> Result<TcpStream, BoxError> {
        let uri = proxy.uri();
        let host = uri.host().filter(|_| uri.scheme_str() == Some("http"));
        let host = host.ok_or("only an `http://` proxy is supported")?.trim_matches(['[', ']']);
        let addresses =
            resolve_host(&self.resolver, host.into(), uri.port_u16().unwrap_or(80)).await?;
        let mut socket = connect_to_any_address(&addresses, permit, observer, true).await?;
        send_connect_request(&mut socket, tunnel_target, proxy.basic_auth()).await?;
        Ok(socket)
    }
}

/// Tries `addresses` in order, and returns the first socket that connects or the last error.
async fn connect_to_any_address(
    addresses: &[SocketAddr],
    permit: &DialPermit<'_>,
    observer: &dyn DialObserver,
    is_proxied: bool,
) -> io::Result<TcpStream> {
    let mut last_error = io::ErrorKind::AddrNotAvailable.into();
    for (index, &address) in addresses.iter().enumerate() {
        let is_last = index + 1 == addresses.len();
        let connect_timeout = if is_last { CONNECT_TIMEOUT } else { PER_ADDRESS_TIMEOUT };
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() };
        let socket = match socket {
            Ok(socket) => socket,
            Err(error) => {
                tracing::warn!(%address, %error, "cannot create a socket");
                continue;
            }
        };
        // The dial is recorded only once a socket exists, so each event matches a `connect` call
        // that the host's probes observe.
        observer.record_dial(address, permit.decision(), is_proxied);
        match timeout(connect_timeout, socket.connect(address)).await.map_err(Into::into).flatten()
        {
            Ok(stream) => {
                stream.set_nodelay(true)?;
                return Ok(stream);
            }
            Err(error) => {
                tracing::debug!(%address, is_proxied, %error, "cannot connect");
                last_error = error;
            }
        }
    }
    Err(last_error)
}

async fn send_connect_request(
    socket: &mut TcpStream,
    tunnel_target: &str,
    authorization: Option<&HeaderValue>,
) -> Result<(), BoxError> {
    let mut request = format!("CONNECT {tunnel_target} HTTP/1.1\r\nHost: {tunnel_target}\r\n");
    if let Some(authorization) = authorization {
        request += &format!("Proxy-Authorization: {}\r\n", authorization.to_str()?);
    }
    socket.write_all((request + "\r\n").as_bytes()).await?;
    // The read is unbuffered, because the bytes after the response head belong to the tunnel.
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") && head.len() < MAX_HEAD_BYTES {
        head.push(socket.read_u8().await?);
    }
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut response = httparse::Response::new(&mut headers);
    match (response.parse(&head)?.is_complete(), response.code) {
        (true, Some(200..300)) => Ok(()),
        (_, status) => {
            Err(format!("CONNECT returned status {}", status.unwrap_or_default()).into())
        }
    }
}
