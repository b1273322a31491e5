//! Checks a request to a model provider for the provider's own tools, and for compaction.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use alibi_schemas::manifest::Capability;
use alibi_schemas::text::escape_control_characters;
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::HeaderMap;
use hyper::body::{Body, Frame, SizeHint};
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::content_encoding::decode_bytes;
use super::exchange::HttpExchange;
use crate::body::{HttpBody, create_body};
use crate::error::{BoxError, Denial, ForwardError, wrap_error};
use crate::limits::MAX_MODEL_REQUEST_BYTES;
use crate::policy_handle::{PolicyHandle, PolicySnapshot};
use crate::provider::{ProviderEndpoint, list_offered_tools, may_request_compaction};

const TOO_LARGE: &str = "the body exceeds 32 MiB";
/// The number of denied tools that a 403 response lists.
const MAX_LISTED_TOOL_COUNT: usize = 8;

/// Buffers `body` and returns it, unless [`check_request_content`] denies it.
pub async fn inspect_request(
    policy: &PolicyHandle,
    exchange: &HttpExchange,
    endpoint: ProviderEndpoint,
    headers: &HeaderMap,
    mut body: HttpBody,
    buffer_semaphore: &Arc<Semaphore>,
) -> Result<HttpBody, ForwardError> {
    let check = |content: Result<&[u8], _>| {
        check_request_content(&policy.get_snapshot(), exchange, endpoint, content)
    };
    let content_type = join_content_types(headers);
    let is_file = ["multipart/form-data", "application/sdp"]
        .iter()
        .any(|prefix| content_type.starts_with(prefix));
    if is_file && endpoint.may_accept_files && headers.get_all(CONTENT_TYPE).iter().count() == 1 {
        check(Ok(b""))?;
        return Ok(body);
    }
    // A two-way stream cannot be buffered, because its client waits for a response.
    if ["multipart/", "grpc", "eventstream", "protobuf"]
        .iter()
        .any(|name| content_type.contains(name))
        || content_type
            .split("charset")
            .skip(1)
            .any(|value| !value.trim_start_matches(['=', '"', ' ']).starts_with("utf-8"))
    {
        check(Err("the `Content-Type` is not JSON in UTF-8"))?;
        return Ok(body);
    }

    let bytes = buffer_body(&mut body, buffer_semaphore).await?;
    if bytes.len() > MAX_MODEL_REQUEST_BYTES {
        check(Err(TOO_LARGE))?;
        return Ok(PrefixedBody { prefix: bytes, remainder: body }.boxed_unsync());
    }
    let decoded_bytes = match headers.contains_key(CONTENT_ENCODING) {
        true => {
            decode_bytes(headers.clone(), bytes.clone(), MAX_MODEL_REQUEST_BYTES).map(Cow::Owned)
        }
        false => Some(Cow::Borrowed(&*bytes)),
    };
    check(match decoded_bytes.as_deref() {
        Some(content) if content.len() > MAX_MODEL_REQUEST_BYTES => Err(TOO_LARGE),
        Some(content) => Ok(content),
        None => Err("the `Content-Encoding` is unsupported, or the body is corrupt"),
    })?;
    drop(decoded_bytes);
    Ok(create_body(bytes))
}

fn join_content_types(headers: &HeaderMap) -> String {
    let values = headers.get_all(CONTENT_TYPE).iter();
    values.map(|value| String::from_utf8_lossy(value.as_bytes()).to_ascii_lowercase()).collect()
}

/// Records the provider's tools in `content` on `exchange`, and denies what `policy` does not allow.
/// `content` is a decoded body or a WebSocket message, or the reason why it cannot be read.
pub fn check_request_content(
    policy: &PolicySnapshot,
    exchange: &HttpExchange,
    endpoint: ProviderEndpoint,
    content: Result<&[u8], &'static str>,
) -> Result<(), Denial> {
    let mut tools = list_offered_tools(endpoint, content);
    let decision =
        policy.authorize_provider_tools(&exchange.flow().target, exchange.protocol(), &mut tools);
    // Only a bounded number of tools is recorded, so the most significant ones come first.
    tools.sort_by_key(|tool| (tool.allowed, Reverse(tool.kind.needs_permission())));
    let recorded_tools = exchange.add_provider_tools(tools);
    decision.map_err(|mut denial| {
        for tool in recorded_tools.iter().filter(|tool| !tool.allowed).take(MAX_LISTED_TOOL_COUNT) {
            denial.message += &format!("\n  {}", escape_control_characters(&tool.to_string()));
        }
        denial
    })?;

    if endpoint.api.is_none() || policy.manifest().has_capability(Capability::Compaction) {
        return Ok(());
    }
    let reason = match content {
        Ok(json) if !endpoint.is_compaction && !may_request_compaction(json) => return Ok(()),
        Ok(_) => "the request asks the provider to compact the context",
        Err(_) => "the request cannot be checked for compaction",
    };
    let fix = "capabilities = [\"compaction\"]   # in addition to the existing capabilities";
    Err(Denial::new("capabilities.compaction", reason, Some(fix)))
}

/// Reads `body` to its end, or until the result exceeds [`MAX_MODEL_REQUEST_BYTES`].
async fn buffer_body(
    body: &mut HttpBody,
    buffer_semaphore: &Arc<Semaphore>,
) -> Result<Bytes, ForwardError> {
    let reserved_bytes =
        body.size_hint().exact().unwrap_or(u64::MAX).min(MAX_MODEL_REQUEST_BYTES as u64);
    let permit = buffer_semaphore
        .clone()
        .acquire_many_owned(reserved_bytes as u32)
        .await
        .map_err(wrap_error("buffer the request"))?;
    let mut bytes = Vec::new();
    while bytes.len() <= MAX_MODEL_REQUEST_BYTES
        && let Some(frame) = body.frame().await
    {
        let chunk = frame.map_err(wrap_error("read the request"))?.into_data();
        bytes.extend_from_slice(&chunk.unwrap_or_default());
    }
    Ok(Bytes::from_owner(ReservedBuffer { bytes, _permit: permit }))
}

/// Holds the semaphore permits for `bytes` until they have been sent.
struct ReservedBuffer {
    bytes: Vec<u8>,
    _permit: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for ReservedBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// A body of which `prefix` has already been read.
struct PrefixedBody {
    prefix: Bytes,
    remainder: HttpBody,
}

impl Body for PrefixedBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if self.prefix.is_empty() {
            return Pin::new(&mut self.remainder).poll_frame(context);
        }
        Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.prefix)))))
    }

    fn size_hint(&self) -> SizeHint {
        let remaining_bytes = self.remainder.size_hint().exact();
        remaining_bytes
            .map_or_default(|length| SizeHint::with_exact(length + self.prefix.len() as u64))
    }
}
