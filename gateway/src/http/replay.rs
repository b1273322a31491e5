//! Responds to an allowed request of a rerun from the recording.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use alibi_schemas::network::HttpEvent;
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame};
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Response, StatusCode};
use tokio::time::{Sleep, sleep, timeout};

use super::content_encoding::decode_bytes;
use super::exchange::HttpExchange;
use super::websocket::{ModelSession, accept_handshake, replay_messages};
use crate::body::{HttpBody, create_body};
use crate::error::{BoxError, Denial, ForwardError, wrap_error};
use crate::limits::MAX_MODEL_REQUEST_BYTES;
use crate::replay::{
    MISSING_RESPONSE_STATUS, RecordedResponse, ReplayedResponse, Replayer, TRUNCATION_DELAY,
};

/// The timeout for each chunk of a request's body. A two-way stream waits for the response.
const REQUEST_CHUNK_TIMEOUT: Duration = Duration::from_secs(30);

/// `websocket` is set if the request opens a WebSocket to a model provider.
pub async fn replay_response(
    replayer: &Arc<Replayer>,
    exchange: &Arc<HttpExchange>,
    head: Parts,
    body: HttpBody,
    websocket: Option<(OnUpgrade, ModelSession)>,
) -> Result<Response<HttpBody>, ForwardError> {
    let mut event = HttpEvent::default();
    exchange.update_event(|current_event| event = current_event.clone());
    exchange.commit_request(body.size_hint().exact()).await;
    let content = read_request_body(body, &mut event).await?;
    let content = decode_bytes(head.headers.clone(), content.clone(), MAX_MODEL_REQUEST_BYTES)
        .map_or(content, Bytes::from);
    let (info, replayed) = replayer
        .find_response(&event, &content)
        .map_err(wrap_error("read the recorded response"))?;
    exchange.update_event(|event| event.replay = Some(info.into()));
    let ReplayedResponse { response, body } = match replayed {
        Ok(replayed) => replayed,
        Err(reason) => return Ok(build_missing_response(exchange, reason)),
    };
    let (status, headers, is_complete) = match response {
        RecordedResponse::Received { status, headers, is_complete } => {
            (status, headers, is_complete)
        }
        RecordedResponse::Denied { rule } => {
            return Err(Denial::new(&rule, "it was denied in the original run", None).into());
        }
        RecordedResponse::Failed { message } => return Err(ForwardError::Failed(message)),
        RecordedResponse::Unanswered => return std::future::pending().await,
    };
    let mut response = Response::new(if is_complete || body.is_empty() {
        create_body(body)
    } else {
        TruncatedBody { bytes: Some(body.into()), delay: Box::pin(sleep(TRUNCATION_DELAY)) }
            .boxed_unsync()
    });
    *response.status_mut() =
        StatusCode::from_u16(status).map_err(wrap_error("parse the recorded status"))?;
    for (name, value) in headers {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value))
            && (name != CONTENT_LENGTH || head.method == Method::HEAD)
        {
            response.headers_mut().insert(name, value);
        }
    }
    if response.status().is_informational() {
        let Some((upgrade, session)) = websocket else {
            return Ok(build_missing_response(exchange, "the recorded response is an upgrade"));
        };
        accept_handshake(&head.headers, response.headers_mut());
        tokio::spawn(replay_messages(replayer.clone(), exchange.clone(), session, upgrade));
    }
    Ok(response)
}

/// Sets `event.request`, and returns the content if it is a model request's.
async fn read_request_body(
    mut body: HttpBody,
    event: &mut HttpEvent,
) -> Result<Bytes, ForwardError> {
    let mut hasher = blake3::Hasher::new();
    let mut content = Vec::new();
    while let Ok(Some(frame)) = timeout(REQUEST_CHUNK_TIMEOUT, body.frame()).await {
        let chunk = frame.map_err(wrap_error("read the request"))?.into_data().unwrap_or_default();
        hasher.update(&chunk);
        if event.api.is_some() && content.len() <= MAX_MODEL_REQUEST_BYTES {
            content.extend_from_slice(&chunk);
        }
    }
    event.request.size = hasher.count();
    event.request.hash = (hasher.count() > 0).then(|| hasher.finalize().to_string());
    Ok(content.into())
}

fn build_missing_response(exchange: &HttpExchange, reason: &str) -> Response<HttpBody> {
    let message = format!("no recorded response: {reason}");
    let mut response = Response::new(create_body(format!("alibi: {message}\n")));
    exchange.set_error(message);
    *response.status_mut() = MISSING_RESPONSE_STATUS;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    headers.insert("x-should-retry", HeaderValue::from_static("false"));
    response
}

/// A body that fails after `bytes`, as the recorded one did.
struct TruncatedBody {
    bytes: Option<Bytes>,
    delay: Pin<Box<Sleep>>,
}

impl Body for TruncatedBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if let Some(bytes) = self.bytes.take() {
            return Poll::Ready(Some(Ok(Frame::data(bytes))));
        }
        ready!(self.delay.as_mut().poll(context));
        Poll::Ready(Some(Err("the recorded response is incomplete".into())))
    }
}
