//! Masks the length-prefixed messages of gRPC, gRPC-Web and Connect. Each message is released as
//! soon as it is complete, because the client may have to answer it before the server sends more.

use bytes::Bytes;
use hyper::HeaderMap;
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE};

use super::content_encoding::decode_bytes;
use crate::error::BoxError;
use crate::limits::MAX_COMPRESSED_MESSAGE_BYTES;
use crate::redact::StreamRedactor;

/// One byte of flags, and the payload's length.
const PREFIX_BYTES: usize = 5;
const COMPRESSED_FLAG: u8 = 0x01;
/// Compression, Connect's end of stream, and gRPC-Web's trailers.
const KNOWN_FLAGS: u8 = COMPRESSED_FLAG | 0x02 | 0x80;
const TOO_LARGE: &str = "a compressed gRPC message from the server exceeds 16 MiB";

/// Returns whether the body that `headers` describe consists of length-prefixed messages.
pub fn has_envelopes(headers: &HeaderMap) -> bool {
    let content_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let base_type = content_type.and_then(|value| value.split(['+', ';']).next());
    matches!(base_type, Some("application/grpc" | "application/grpc-web" | "application/connect"))
}

pub struct EnvelopeRedactor {
    /// Reads only the payloads, so it matches a secret that spans messages.
    payload_redactor: StreamRedactor,
    /// The compression of messages, as a `Content-Encoding`.
    encoding_headers: HeaderMap,
    /// The current message's prefix, which is incomplete if it is shorter than [`PREFIX_BYTES`].
    prefix: Vec<u8>,
    remaining_bytes: usize,
    compressed_payload: Vec<u8>,
}

impl EnvelopeRedactor {
    pub fn new(payload_redactor: StreamRedactor, response_headers: &HeaderMap) -> Self {
        let encoding = ["grpc-encoding", "connect-content-encoding"]
            .iter()
            .find_map(|name| response_headers.get(*name));
        Self {
            payload_redactor,
            encoding_headers: encoding
                .map(|value| (CONTENT_ENCODING, value.clone()))
                .into_iter()
                .collect(),
            prefix: Vec::new(),
            remaining_bytes: 0,
            compressed_payload: Vec::new(),
        }
    }

    pub fn has_match(&self) -> bool {
        self.payload_redactor.has_match()
    }

    pub fn is_inside_message(&self) -> bool {
        !self.prefix.is_empty()
    }

    /// Consumes `input` up to the end of the current message, and returns the output for it.
    ///
    /// The output also passes through `stream_redactor`. Otherwise a server that mislabels its body
    /// could send a secret whose first bytes are parsed as a prefix.
    pub fn redact_input(
        &mut self,
        input: &mut Bytes,
        stream_redactor: &mut StreamRedactor,
    ) -> Result<Bytes, BoxError> {
        let is_new_message = self.prefix.len() < PREFIX_BYTES;
        self.prefix.extend(input.split_to(input.len().min(PREFIX_BYTES - self.prefix.len())));
        let Some(&[flags, ref length @ ..]) = self.prefix.as_array::<PREFIX_BYTES>() else {
            return Ok(Bytes::new());
        };
        let is_compressed = flags & COMPRESSED_FLAG != 0;
        let mut output = Vec::new();
        if is_new_message {
            self.remaining_bytes = u32::from_be_bytes(*length) as usize;
            match flags {
                _ if flags & !KNOWN_FLAGS != 0 => {
                    return Err("the server's body is not a gRPC stream".into());
                }
                _ if !is_compressed => output.extend(&self.prefix),
                _ if self.remaining_bytes > MAX_COMPRESSED_MESSAGE_BYTES => {
                    return Err(TOO_LARGE.into());
                }
                _ => {}
            }
        }
        let mut payload = input.split_to(input.len().min(self.remaining_bytes));
        self.remaining_bytes -= payload.len();
        if is_compressed {
            self.compressed_payload.extend(std::mem::take(&mut payload));
        }
        if self.remaining_bytes > 0 {
            output.extend(self.payload_redactor.push_chunk(&payload));
            return Ok(stream_redactor.push_chunk(&output));
        }
        // Each message has its own flag, so an uncompressed one is valid in any stream.
        if is_compressed {
            payload = self.decompress_payload()?.into();
            output.push(flags & !COMPRESSED_FLAG);
            output.extend((payload.len() as u32).to_be_bytes());
        }
        self.prefix.clear();
        output.extend(self.payload_redactor.finish_message(&payload));
        Ok(stream_redactor.finish_message(&output))
    }

    fn decompress_payload(&mut self) -> Result<Vec<u8>, BoxError> {
        let compressed_payload = std::mem::take(&mut self.compressed_payload).into();
        let has_encoding = self.encoding_headers.values().any(|encoding| encoding != "identity");
        let payload = decode_bytes(
            self.encoding_headers.clone(),
            compressed_payload,
            MAX_COMPRESSED_MESSAGE_BYTES,
        )
        .filter(|_| has_encoding)
        .ok_or("a gRPC message from the server is corrupt, or has an unsupported compression")?;
        if payload.len() > MAX_COMPRESSED_MESSAGE_BYTES {
            Err(TOO_LARGE.into())
        } else {
            Ok(payload)
        }
    }
}
