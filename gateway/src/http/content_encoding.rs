//! Streaming decompression of bodies, according to their `Content-Encoding`.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use async_compression::tokio::bufread::{GzipDecoder, ZlibDecoder, ZstdDecoder};
use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use hyper::HeaderMap;
use hyper::body::{Body, Frame};
use hyper::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, HeaderValue};
use tokio::io::AsyncRead;
use tokio_util::io::{StreamReader, poll_read_buf};

use crate::body::{HttpBody, create_body};
use crate::error::BoxError;

const DECODED_CHUNK_BYTES: usize = 32 << 10;
const SUPPORTED_ENCODINGS: [&str; 5] = ["deflate", "gzip", "identity", "x-gzip", "zstd"];

/// Removes the encodings that [`decode_body`] does not support from a request's `Accept-Encoding`.
pub fn remove_unsupported_encodings(headers: &mut HeaderMap) {
    let is_supported = |item: &&str| {
        let name = item.split(';').next().unwrap_or_default().trim();
        SUPPORTED_ENCODINGS.iter().any(|supported| name.eq_ignore_ascii_case(supported))
    };
    let values = headers.get_all(ACCEPT_ENCODING).iter().filter_map(|value| value.to_str().ok());
    let (supported_items, unsupported_items): (Vec<_>, Vec<_>) =
        values.flat_map(|value| value.split(',')).map(str::trim).partition(is_supported);
    if !unsupported_items.is_empty() {
        let value = HeaderValue::try_from(supported_items.join(", ")).ok();
        let value = value.filter(|value| !value.is_empty());
        headers.insert(ACCEPT_ENCODING, value.unwrap_or(HeaderValue::from_static("identity")));
    }
}

/// Returns the decompressed `body`, and updates `headers` to describe it. Returns `None` if the
/// encoding is unsupported.
pub fn decode_body(headers: &mut HeaderMap, body: HttpBody) -> Option<HttpBody> {
    let encodings: Vec<_> = headers
        .get_all(CONTENT_ENCODING)
        .iter()
        .map(|value| value.as_bytes().to_ascii_lowercase())
        .filter(|encoding| !encoding.is_empty() && encoding != b"identity")
        .collect();
    if encodings.is_empty() || body.is_end_stream() {
        return Some(body);
    }
    let reader = StreamReader::new(body.map_err(io::Error::other).into_data_stream());
    let decoder: Pin<Box<dyn AsyncRead + Send>> = match &encodings.join(&b',')[..] {
        b"gzip" | b"x-gzip" => {
            let mut decoder = GzipDecoder::new(reader);
            decoder.multiple_members(true);
            Box::pin(decoder)
        }
        b"deflate" => Box::pin(ZlibDecoder::new(reader)),
        b"zstd" => {
            let mut decoder = ZstdDecoder::new(reader);
            decoder.multiple_members(true);
            Box::pin(decoder)
        }
        _ => return None,
    };
    headers.remove(CONTENT_ENCODING);
    headers.remove(CONTENT_LENGTH);
    Some(DecodedBody(decoder).boxed_unsync())
}

/// Decodes a complete body, and stops once the output exceeds `max_bytes`. Returns `None` if the
/// encoding in `headers` is unsupported or `encoded_bytes` is malformed.
pub fn decode_bytes(
    mut headers: HeaderMap,
    encoded_bytes: Bytes,
    max_bytes: usize,
) -> Option<Vec<u8>> {
    let mut body = decode_body(&mut headers, create_body(encoded_bytes))?;
    // The input is in memory, so no poll is pending.
    let mut context = Context::from_waker(Waker::noop());
    let mut decoded_body = Vec::new();
    while decoded_body.len() <= max_bytes {
        let Poll::Ready(frame) = Pin::new(&mut body).poll_frame(&mut context) else { return None };
        let Some(frame) = frame else { break };
        decoded_body.extend_from_slice(frame.ok()?.data_ref()?);
    }
    Some(decoded_body)
}

struct DecodedBody(Pin<Box<dyn AsyncRead + Send>>);

impl Body for DecodedBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let mut chunk = BytesMut::with_capacity(DECODED_CHUNK_BYTES);
        let byte_count = ready!(poll_read_buf(self.0.as_mut(), context, &mut chunk))?;
        Poll::Ready((byte_count > 0).then(|| Ok(Frame::data(chunk.freeze()))))
    }
}
