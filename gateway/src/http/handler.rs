//! The server side of one HTTP connection from the sandbox, with or without TLS.

use std::sync::Arc;

use alibi_relay::FlowStream;
use alibi_schemas::manifest::ApplicationProtocol;
use hyper::Request;
use hyper::body::Incoming;
use hyper::header::TRANSFER_ENCODING;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::LazyConfigAcceptor;

use super::forward::{ClientConnection, RequestForwarder};
use super::head::is_same_host;
use super::raw_head::HeadCapturingStream;
use crate::body::is_unexpected_eof;
use crate::certificate_authority::CertificateAuthority;
use crate::error::BoxError;
use crate::flow::FlowContext;
use crate::limits::{MAX_HEAD_BYTES, MAX_HTTP2_STREAM_COUNT};

const TLS_HANDSHAKE_RECORD_TYPE: u8 = 0x16;
const HTTP2_PREFACE_START: &[u8] = b"PRI * ";

/// Recognizes a TLS handshake or an HTTP request line in a client's `first_bytes`.
pub fn detect_protocol(first_bytes: &[u8]) -> Option<ApplicationProtocol> {
    if first_bytes.first() == Some(&TLS_HANDSHAKE_RECORD_TYPE) {
        return Some(ApplicationProtocol::Https);
    }
    let method_length = first_bytes.iter().take_while(|byte| byte.is_ascii_uppercase()).count();
    let is_request_line = [&b" /"[..], b" *", b" http"]
        .iter()
        .any(|target_start| first_bytes[method_length..].starts_with(target_start));
    is_request_line.then_some(ApplicationProtocol::Http)
}

pub struct HttpHandler {
    certificate_authority: CertificateAuthority,
    forwarder: Arc<RequestForwarder>,
}

impl HttpHandler {
    pub fn new(certificate_authority: CertificateAuthority, forwarder: RequestForwarder) -> Self {
        Self { certificate_authority, forwarder: forwarder.into() }
    }

    pub fn ca_certificate_pem(&self) -> String {
        self.certificate_authority.certificate_pem()
    }

    pub fn forwarder(&self) -> &RequestForwarder {
        &self.forwarder
    }

    pub async fn serve_connection(
        &self,
        flow: Arc<FlowContext>,
        mut stream: FlowStream,
        protocol: ApplicationProtocol,
    ) -> Result<(), BoxError> {
        let mut client = ClientConnection { flow, protocol, ambiguity: None };
        if protocol == ApplicationProtocol::Http {
            let is_http2 = stream.peek().await?.starts_with(HTTP2_PREFACE_START);
            return self.serve_requests(client, stream, is_http2).await;
        }
        let handshake = Box::pin(LazyConfigAcceptor::new(Default::default(), stream)).await?;
        let host = &client.flow.target.host;
        let client_hello = handshake.client_hello();
        let server_name = client_hello.server_name().unwrap_or(host);
        if !is_same_host(server_name, host) {
            client.ambiguity = Some("the TLS server name differs from the connection's host");
        }
        let config = self.certificate_authority.get_server_config(server_name)?;
        let tls_stream = Box::pin(handshake.into_stream(config)).await?;
        let is_http2 = tls_stream.get_ref().1.alpn_protocol() == Some(b"h2");
        self.serve_requests(client, tls_stream, is_http2).await
    }

    async fn serve_requests(
        &self,
        client: ClientConnection,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        is_http2: bool,
    ) -> Result<(), BoxError> {
        let forwarder = self.forwarder.clone();
        let result = if is_http2 {
            Box::pin(serve_http2(forwarder, client, stream)).await
        } else {
            Box::pin(serve_http1(forwarder, client, stream)).await
        };
        match result {
            Err(error) if !is_unexpected_eof(&error) => Err(error.into()),
            _ => Ok(()),
        }
    }
}

async fn serve_http2(
    forwarder: Arc<RequestForwarder>,
    client: ClientConnection,
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> hyper::Result<()> {
    let service =
        service_fn(move |request| forwarder.clone().handle_request(client.clone(), request));
    let connection = http2::Builder::new(TokioExecutor::new())
        .auto_date_header(false)
        .max_concurrent_streams(MAX_HTTP2_STREAM_COUNT)
        .max_header_list_size(MAX_HEAD_BYTES as u32)
        .max_send_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    connection.await
}

async fn serve_http1(
    forwarder: Arc<RequestForwarder>,
    client: ClientConnection,
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> hyper::Result<()> {
    let (stream, raw_head) = HeadCapturingStream::new(stream);
    let service = service_fn(|request: Request<Incoming>| {
        let mut client = client.clone();
        if request.headers().contains_key(TRANSFER_ENCODING) && raw_head.may_have_content_length() {
            client.ambiguity =
                Some("the request has both `Transfer-Encoding` and `Content-Length`");
        }
        forwarder.clone().handle_request(client, request)
    });
    let connection = http1::Builder::new()
        .auto_date_header(false)
        .half_close(true)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    let result = connection.with_upgrades().await;
    if let Err(error) = &result
        && error.is_parse()
    {
        let (method, path_and_query) = raw_head.split_request_line();
        forwarder.record_malformed_request(&client, &method, &path_and_query, error);
    }
    result
}
