//! The sending half of one HTTP/1.1 or HTTP/2 connection to a server.

use alibi_schemas::manifest::ApplicationProtocol;
use hyper::body::{Body as _, Incoming};
use hyper::client::conn::{TrySendError, http1, http2};
use hyper::header::{COOKIE, HOST, HeaderValue, TRANSFER_ENCODING};
use hyper::{HeaderMap, Request, Response, Uri, Version};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::body::HttpBody;
use crate::error::BoxError;
use crate::limits::{MAX_HEAD_BYTES, POOL_IDLE_TIMEOUT};

pub enum RequestSender {
    Http1(http1::SendRequest<HttpBody>),
    Http2(http2::SendRequest<HttpBody>),
}

impl RequestSender {
    /// Performs the HTTP handshake, and spawns the task that drives the connection.
    pub async fn new(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        is_http2: bool,
    ) -> Result<Self, BoxError> {
        let stream = TokioIo::new(stream);
        if is_http2 {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            // The connection window is large enough that stalled streams never block another.
            builder.initial_stream_window_size(1 << 20).initial_connection_window_size(1 << 30);
            // Without keep-alive pings, a dead connection would continue to accept requests.
            builder.timer(TokioTimer::new()).keep_alive_interval(POOL_IDLE_TIMEOUT);
            builder.max_header_list_size(MAX_HEAD_BYTES as u32);
            let (sender, connection) = builder.handshake(stream).await?;
            tokio::spawn(connection);
            return Ok(Self::Http2(sender));
        }
        let mut builder = http1::Builder::new();
        let (sender, connection) = builder.max_buf_size(MAX_HEAD_BYTES).handshake(stream).await?;
        tokio::spawn(connection.with_upgrades());
        Ok(Self::Http1(sender))
    }

    pub fn is_http1(&self) -> bool {
        matches!(self, Self::Http1(_))
    }

    /// Sets the authority and the body framing of `request` for this connection's HTTP version.
    pub fn prepare_request(
        &self,
        request: &mut Request<HttpBody>,
        protocol: ApplicationProtocol,
        authority: &str,
    ) -> Result<(), BoxError> {
        let path_and_query = request.uri().path_and_query().ok_or("the URI has no path")?.clone();
        if let Self::Http2(_) = self {
            *request.uri_mut() = Uri::builder()
                .scheme(protocol.name())
                .authority(authority)
                .path_and_query(path_and_query)
                .build()?;
            *request.version_mut() = Version::HTTP_2;
            request.headers_mut().remove(HOST);
            return Ok(());
        }
        *request.uri_mut() = path_and_query.into();
        *request.version_mut() = Version::HTTP_11;
        if request.body().size_hint().exact().is_none() {
            request.headers_mut().insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        request.headers_mut().insert(HOST, authority.parse()?);
        join_cookie_headers(request.headers_mut())
    }

    #[expect(clippy::result_large_err, reason = "hyper returns an unsent request in its error")]
    pub async fn try_send_request(
        &mut self,
        request: Request<HttpBody>,
    ) -> Result<Response<Incoming>, TrySendError<Request<HttpBody>>> {
        match self {
            Self::Http1(sender) => sender.try_send_request(request).await,
            Self::Http2(sender) => sender.try_send_request(request).await,
        }
    }
}

/// Joins the cookie headers. HTTP/2 allows one header for each cookie, but HTTP/1.1 requires a
/// single header.
fn join_cookie_headers(headers: &mut HeaderMap) -> Result<(), BoxError> {
    let cookies: Vec<_> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if cookies.len() > 1 {
        let joined_cookies = cookies.join(&b"; "[..]).try_into()?;
        headers.insert(COOKIE, joined_cookies);
    }
    Ok(())
}
