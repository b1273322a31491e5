//! Sends allowed HTTP requests to servers, on pooled connections.

use std::sync::{Arc, Mutex};

use alibi_schemas::manifest::ApplicationProtocol;
use hyper::body::{Body as _, Incoming};
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderValue};
use hyper::{HeaderMap, Method, Request, Response, Version};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::time::{sleep_until, timeout};

use super::dial::{DialObserver, Dialer};
use super::pool::{ConnectionPool, PoolKey};
use super::sender::RequestSender;
use super::tls::TlsConnectors;
use crate::body::HttpBody;
use crate::control::HostSettings;
use crate::error::{BoxError, Denial, ForwardError, wrap_error};
use crate::limits::CONNECT_TIMEOUT;
use crate::mutex::lock_mutex;
use crate::policy_handle::{DialPermit, RequestPermit};

/// A request is retried only if none of it was written, as when a pooled connection has just closed.
const MAX_ATTEMPT_COUNT: usize = 3;

pub struct UpstreamClient {
    dialer: Arc<Dialer>,
    tls_connectors: TlsConnectors,
    pool: Mutex<ConnectionPool>,
}

impl UpstreamClient {
    pub fn new(
        dialer: Arc<Dialer>,
        settings: &HostSettings,
        crypto_provider: Arc<CryptoProvider>,
    ) -> Self {
        let tls_connectors = TlsConnectors::new(settings, crypto_provider);
        Self { dialer, tls_connectors, pool: Mutex::default() }
    }

    /// Sends `request` to the server of `permit`, using only the path and query of its URI.
    /// `check_before_send` runs once a connection is ready, immediately before each attempt.
    pub async fn send_request(
        &self,
        permit: &RequestPermit<'_>,
        observer: &dyn DialObserver,
        mut request: Request<HttpBody>,
        check_before_send: impl Fn() -> Result<(), Denial>,
    ) -> Result<Response<Incoming>, ForwardError> {
        let permit = permit.dial_permit();
        let key = PoolKey {
            authority: permit.target().format_authority(permit.protocol()),
            protocol: permit.protocol(),
            upstream_address: permit.upstream_address(),
            offers_http2: request.version() == Version::HTTP_2
                && (permit.protocol() == ApplicationProtocol::Https || is_grpc(request.headers())),
        };
        for _ in 0..MAX_ATTEMPT_COUNT {
            let pooled_sender = lock_mutex(&self.pool).take_sender(&key);
            let mut sender = match pooled_sender {
                Some(sender) => sender,
                None => Box::pin(self.open_connection(permit, observer, &key)).await?,
            };
            check_before_send()?;
            sender
                .prepare_request(&mut request, key.protocol, &key.authority)
                .map_err(wrap_error("build the request"))?;
            // A server that does not read a body would parse it as the next request, which would
            // bypass the policy. Such a connection is never reused.
            let has_body = !request.body().is_end_stream();
            let has_unexpected_body =
                has_body && ![Method::POST, Method::PUT, Method::PATCH].contains(request.method());
            if has_unexpected_body && sender.is_http1() {
                request.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            match sender.try_send_request(request).await {
                Ok(response) => {
                    let may_have_unread_body =
                        has_unexpected_body || has_body && !response.status().is_success();
                    if sender.is_http1() && !may_have_unread_body {
                        lock_mutex(&self.pool).insert_sender(key, sender);
                    }
                    return Ok(response);
                }
                Err(mut error) => match error.take_message() {
                    Some(unsent_request) => request = unsent_request,
                    None => return Err(wrap_error("receive the response")(error.into_error())),
                },
            }
        }
        Err(ForwardError::Failed(format!(
            "the server closed {MAX_ATTEMPT_COUNT} connections before the request was sent"
        )))
    }

    /// Sleeps until the next eviction is due, then closes idle connections. It is cancel-safe.
    pub async fn evict_idle_connections(&self) {
        let eviction_time = lock_mutex(&self.pool).next_eviction_time();
        sleep_until(eviction_time.into()).await;
        lock_mutex(&self.pool).evict_idle_connections();
    }

    async fn open_connection(
        &self,
        permit: &DialPermit<'_>,
        observer: &dyn DialObserver,
        key: &PoolKey,
    ) -> Result<RequestSender, ForwardError> {
        let socket = self.dialer.dial_server(permit, observer).await?;
        let handshake = self.perform_handshake(socket, &permit.target().host, key);
        let sender = timeout(CONNECT_TIMEOUT, handshake)
            .await
            .map_err(Into::into)
            .flatten()
            .map_err(wrap_error("complete the handshake with the server"))?;
        if let RequestSender::Http2(multiplexed) = &sender {
            let pooled_sender = RequestSender::Http2(multiplexed.clone());
            lock_mutex(&self.pool).insert_sender(key.clone(), pooled_sender);
        }
        Ok(sender)
    }

    async fn perform_handshake(
        &self,
        socket: TcpStream,
        host: &str,
        key: &PoolKey,
    ) -> Result<RequestSender, BoxError> {
        if key.protocol == ApplicationProtocol::Http {
            return RequestSender::new(socket, key.offers_http2).await;
        }
        let (host, tls_connectors) = self.tls_connectors.select_server(host);
        let server_name = ServerName::try_from(host.to_owned())?;
        let connector = tls_connectors.get_connector(key.offers_http2)?;
        let stream = connector.connect(server_name, socket).await?;
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        RequestSender::new(stream, is_http2).await
    }
}

/// Clear text has no protocol negotiation, and only a gRPC server is known to accept HTTP/2.
fn is_grpc(headers: &HeaderMap) -> bool {
    let content_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    content_type.and_then(|value| value.split(['+', ';']).next()) == Some("application/grpc")
}
