//! Validates, decodes and redacts a server's response before it is sent to the sandbox.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming};
use hyper::header::{
    ACCEPT_ENCODING, CONTENT_LENGTH, HeaderValue, SEC_WEBSOCKET_EXTENSIONS, TRANSFER_ENCODING,
};
use hyper::http::request::Parts;
use hyper::{Response, StatusCode, Version};

use super::content_encoding::decode_body;
use super::envelope::{EnvelopeRedactor, has_envelopes};
use super::exchange::HttpExchange;
use super::head;
use super::range::RangeRequest;
use super::redacted_body::{RedactedBody, ReleaseMode};
use crate::body::{HttpBody, is_unexpected_eof};
use crate::error::{BoxError, ForwardError};
use crate::redact::{Redactor, StreamRedactor};

/// The headers with which gRPC and Connect negotiate the compression of each message.
const MESSAGE_ENCODING_HEADERS: [&str; 2] = ["grpc-accept-encoding", "connect-accept-encoding"];

#[derive(Clone, Copy)]
pub struct ResponseFilter {
    /// The server receives a secret with this request or another, so its response could contain one.
    pub can_echo_secret: bool,
    needs_decoded_body: bool,
    /// `Some` if `can_echo_secret`.
    range_request: Option<RangeRequest>,
}

impl ResponseFilter {
    /// Changes the headers of `request` that would prevent inspection of the response.
    /// `is_model_traffic` is whether the response is parsed or stored.
    pub fn prepare_request(
        request: &mut Parts,
        can_echo_secret: bool,
        is_model_traffic: bool,
        redactor: &Redactor,
    ) -> Self {
        let Parts { method, headers: request_headers, .. } = request;
        let needs_decoded_body = can_echo_secret || is_model_traffic;
        if needs_decoded_body {
            let identity = HeaderValue::from_static("identity");
            for name in MESSAGE_ENCODING_HEADERS {
                if request_headers.contains_key(name) {
                    request_headers.insert(name, identity.clone());
                }
            }
            request_headers.insert(ACCEPT_ENCODING, identity);
            request_headers.remove(SEC_WEBSOCKET_EXTENSIONS);
        }
        let range_request = can_echo_secret.then(|| {
            RangeRequest::widen(method, request_headers, redactor.max_secret_bytes() as u64)
        });
        Self { can_echo_secret, needs_decoded_body, range_request }
    }

    pub fn filter_response(
        self,
        response: Response<Incoming>,
        exchange: &Arc<HttpExchange>,
        is_websocket: bool,
    ) -> Result<Response<HttpBody>, ForwardError> {
        let create_error =
            |defect| ForwardError::Failed(format!("the server's response has {defect}"));
        let (parts, body) = response.into_parts();
        let mut status = parts.status;
        let mut headers = parts.headers;
        if status.is_informational() && !(is_websocket && head::is_websocket(&headers)) {
            return Err(create_error("an unrequested protocol upgrade"));
        }
        if !head::has_supported_transfer_encoding(&headers) {
            return Err(create_error("an unsupported `Transfer-Encoding`"));
        }
        let is_chunked = headers.contains_key(TRANSFER_ENCODING);
        if is_chunked {
            headers.remove(CONTENT_LENGTH);
        }
        let is_close_delimited =
            parts.version < Version::HTTP_2 && !is_chunked && body.size_hint().exact().is_none();
        let mut body = if is_close_delimited {
            CloseDelimitedBody(body).boxed_unsync()
        } else {
            body.map_err(Into::into).boxed_unsync()
        };
        head::remove_hop_by_hop_headers(&mut headers, is_websocket);
        if self.needs_decoded_body && headers.contains_key(SEC_WEBSOCKET_EXTENSIONS) {
            return Err(create_error("a WebSocket extension, which prevents its inspection"));
        }
        let range_request =
            self.range_request.filter(|range| range.is_partial_response(status, &headers));
        let slice = range_request.map(|range| range.narrow_head(&mut status, &mut headers));
        let slice = slice.transpose().map_err(create_error)?;
        if self.needs_decoded_body {
            body = decode_body(&mut headers, body)
                .ok_or_else(|| create_error("an unsupported `Content-Encoding`"))?;
        }
        if exchange.flow().redactor.redact_headers(&mut headers) {
            exchange.mark_redacted();
        }
        if let Some(redactor) = StreamRedactor::new(&exchange.flow().redactor) {
            let mode = if !self.can_echo_secret {
                ReleaseMode::Immediate
            } else if status == StatusCode::OK && has_envelopes(&headers) {
                // Decompressing a message changes its length.
                headers.remove(CONTENT_LENGTH);
                ReleaseMode::MessageEnd(
                    EnvelopeRedactor::new(redactor.start_new_stream(), &headers).into(),
                )
            } else if slice.is_some() || body.size_hint().exact().is_some() {
                ReleaseMode::NextChunk
            } else {
                ReleaseMode::Delayed
            };
            body = RedactedBody::new(body, redactor, mode, exchange.clone()).boxed_unsync();
        }
        if let Some(slice) = slice {
            body = slice.apply(body);
        }
        // A new response omits the server's reason phrase, which could contain a secret.
        let mut filtered_response = Response::new(body);
        *filtered_response.status_mut() = status;
        *filtered_response.headers_mut() = headers;
        Ok(filtered_response)
    }
}

/// A body without framing. As in curl, it also ends at a close without a TLS `close_notify`.
struct CloseDelimitedBody(Incoming);

impl Body for CloseDelimitedBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = ready!(Pin::new(&mut self.0).poll_frame(context));
        let frame = frame.filter(|frame| !frame.as_ref().is_err_and(is_unexpected_eof));
        Poll::Ready(frame.map(|frame| Ok(frame?)))
    }
}
