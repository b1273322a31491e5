//! Serves byte ranges from a server that could echo a secret.
//!
//! A range can be too short to match a secret. The gateway therefore requests a margin on both sides
//! of it, masks the wider range, and sends the client only the bytes that it requested.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, SizeHint};
use hyper::header::{
    CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, HeaderName, HeaderValue, RANGE,
};
use hyper::{HeaderMap, Method, StatusCode};

use crate::body::HttpBody;
use crate::error::BoxError;

/// Azure Storage's clients use this header, which takes precedence over `Range`.
const AZURE_RANGE: HeaderName = HeaderName::from_static("x-ms-range");
/// These describe the wider range.
const DIGEST_HEADERS: [&str; 3] = ["content-md5", "content-digest", "x-ms-content-crc64"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum ByteRange {
    /// Both offsets are inclusive.
    Offsets {
        first: u64,
        last: Option<u64>,
    },
    Suffix {
        length: u64,
    },
}

impl ByteRange {
    /// Returns `None` for several ranges, another unit, or invalid syntax.
    fn parse(value: &HeaderValue) -> Option<Self> {
        let (unit, range) = value.to_str().ok()?.split_once('=')?;
        let (first, last) =
            range.trim().split_once('-').filter(|_| unit.eq_ignore_ascii_case("bytes"))?;
        if first.is_empty() {
            return Some(Self::Suffix { length: last.parse().ok().filter(|length| *length > 0)? });
        }
        let first = first.parse().ok()?;
        let last = if last.is_empty() { None } else { Some(last.parse().ok()?) };
        last.is_none_or(|last| first <= last).then_some(Self::Offsets { first, last })
    }

    fn format_widened(self, margin: u64) -> String {
        // Servers parse an offset as a signed integer.
        let add_margin = |offset: u64| offset.saturating_add(margin).min(i64::MAX as u64);
        match self {
            Self::Offsets { first, last } => {
                let last = last.map_or_default(|last| add_margin(last).to_string());
                format!("bytes={}-{last}", first.saturating_sub(margin))
            }
            Self::Suffix { length } => format!("bytes=-{}", add_margin(length)),
        }
    }
}

/// The range that the client requested.
#[derive(Clone, Copy)]
pub struct RangeRequest {
    /// `None` if the server was asked for no byte range.
    range: Option<ByteRange>,
    /// The server was asked for a range of items, such as the rows of a table.
    has_item_range: bool,
    margin: u64,
}

impl RangeRequest {
    /// Widens the byte range in `headers` by `margin` bytes on each side. An unsupported byte range
    /// is removed, so the server sends the entire body, as HTTP allows.
    pub fn widen(method: &Method, headers: &mut HeaderMap, margin: u64) -> Self {
        let has_item_range =
            headers.get_all(RANGE).iter().all(has_other_unit) && headers.contains_key(RANGE);
        let range_value = if has_item_range { None } else { headers.remove(RANGE) };
        let mut request = Self { range: None, has_item_range, margin };
        // With another method, Azure's header selects the bytes to write.
        if ![Method::GET, Method::HEAD].contains(method) {
            return request;
        }
        let (name, value) = match headers.remove(AZURE_RANGE) {
            Some(value) => (AZURE_RANGE, Some(value)),
            None => (RANGE, range_value),
        };
        request.range = value.as_ref().and_then(ByteRange::parse);
        if let Some(Ok(value)) = request.range.map(|range| range.format_widened(margin).try_into())
        {
            headers.insert(name, value);
        }
        request
    }

    /// Returns whether a response has only some of the resource's bytes.
    pub fn is_partial_response(self, status: StatusCode, headers: &HeaderMap) -> bool {
        match status {
            StatusCode::PARTIAL_CONTENT => {
                !(self.has_item_range && headers.get(CONTENT_RANGE).is_some_and(has_other_unit))
            }
            StatusCode::OK => self.range.is_some() && parse_content_range(headers).is_some(),
            _ => false,
        }
    }

    /// Makes the head of a partial response describe the client's range, and returns the part of the
    /// body to send. The error is the defect of a response that cannot be masked.
    pub fn narrow_head(
        self,
        status: &mut StatusCode,
        headers: &mut HeaderMap,
    ) -> Result<BodySlice, &'static str> {
        if headers.get_all(CONTENT_ENCODING).iter().any(|encoding| encoding != "identity") {
            return Err("a compressed byte range, which prevents secret redaction");
        }
        let (start, end, total) = parse_content_range(headers).ok_or("no valid `Content-Range`")?;
        let range = self.range.unwrap_or(ByteRange::Offsets { first: 0, last: None });
        let (first, last) = match (range, total) {
            (ByteRange::Offsets { first, last }, _) => (first, last.unwrap_or(end).min(end)),
            (ByteRange::Suffix { length }, Some(total)) => (total.saturating_sub(length), end),
            (ByteRange::Suffix { .. }, None) => {
                return Err("a `Content-Range` without a total length");
            }
        };
        let total_text = total.map_or("*".into(), |total| total.to_string());
        let (slice, content_range) = if total.is_some_and(|total| first >= total) {
            *status = StatusCode::RANGE_NOT_SATISFIABLE;
            (BodySlice { offset: 0, length: 0 }, format!("bytes */{total_text}"))
        } else if start <= first.saturating_sub(self.margin) && first <= last {
            let slice = BodySlice { offset: first - start, length: last - first + 1 };
            (slice, format!("bytes {first}-{last}/{total_text}"))
        } else {
            return Err("another byte range than was requested, which prevents secret redaction");
        };
        for name in DIGEST_HEADERS {
            headers.remove(name);
        }
        headers.insert(CONTENT_LENGTH, slice.length.into());
        headers.insert(
            CONTENT_RANGE,
            content_range.try_into().map_err(|_| "no valid `Content-Range`")?,
        );
        Ok(slice)
    }
}

fn has_other_unit(value: &HeaderValue) -> bool {
    value.to_str().is_ok_and(|text| !text.to_ascii_lowercase().contains("byte"))
}

/// Returns the first offset, the last offset and the total length.
fn parse_content_range(headers: &HeaderMap) -> Option<(u64, u64, Option<u64>)> {
    let text = headers.get(CONTENT_RANGE)?.to_str().ok()?.strip_prefix("bytes ")?;
    let (range, total) = text.split_once('/')?;
    let (start, end) = range.split_once('-')?;
    let total = if total == "*" { None } else { Some(total.parse().ok()?) };
    // Some servers repeat the requested end, even if the resource is shorter.
    let max_end = total.unwrap_or(u64::MAX).checked_sub(1)?;
    Some((start.parse().ok()?, max_end.min(end.parse().ok()?), total))
}

#[derive(Clone, Copy)]
pub struct BodySlice {
    offset: u64,
    length: u64,
}

impl BodySlice {
    pub fn apply(self, body: HttpBody) -> HttpBody {
        // The response to `HEAD` has no body.
        if body.is_end_stream() { body } else { SlicedBody { body, slice: self }.boxed_unsync() }
    }
}

struct SlicedBody {
    body: HttpBody,
    /// Relative to the unread part of `body`.
    slice: BodySlice,
}

impl Body for SlicedBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        while self.slice.length > 0 {
            let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
            let frame = frame.ok_or("the body is shorter than its `Content-Range`")??;
            let mut chunk = frame.into_data().unwrap_or_default();
            let skipped_bytes = self.slice.offset.min(chunk.len() as u64);
            chunk.advance(skipped_bytes as usize);
            chunk.truncate(self.slice.length.try_into().unwrap_or(usize::MAX));
            self.slice.offset -= skipped_bytes;
            self.slice.length -= chunk.len() as u64;
            if !chunk.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(chunk))));
            }
        }
        Poll::Ready(None)
    }

    fn is_end_stream(&self) -> bool {
        self.slice.length == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.slice.length)
    }
}
