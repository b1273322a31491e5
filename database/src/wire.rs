//! Message framing for version 3.0 of PostgreSQL's protocol. The proxy forwards messages unchanged,
//! so only the fields that it needs are parsed.

use std::io;

use bytes::{BufMut, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::error::ServerError;

/// Each message is buffered completely, so this limits one row or one set of parameters.
const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// One tag byte and a four-byte length.
const HEADER_BYTES: usize = 5;

/// The process id and secret key of a server session, which a `CancelRequest` must contain.
pub type CancelKey = [u8; 8];
/// The values of one row, in text format. `None` is SQL `NULL`.
pub type TextRow = Vec<Option<String>>;

/// The tags of the messages that a client sends.
pub mod frontend_tag {
    pub const BIND: u8 = b'B';
    pub const CLOSE: u8 = b'C';
    pub const COPY_DATA: u8 = b'd';
    pub const COPY_DONE: u8 = b'c';
    pub const COPY_FAIL: u8 = b'f';
    pub const DESCRIBE: u8 = b'D';
    pub const EXECUTE: u8 = b'E';
    pub const FLUSH: u8 = b'H';
    pub const FUNCTION_CALL: u8 = b'F';
    pub const PARSE: u8 = b'P';
    pub const QUERY: u8 = b'Q';
    pub const SYNC: u8 = b'S';
    pub const TERMINATE: u8 = b'X';
}

/// The tags of the messages that a server sends.
pub mod backend_tag {
    pub const AUTHENTICATION: u8 = b'R';
    pub const BACKEND_KEY_DATA: u8 = b'K';
    pub const BIND_COMPLETE: u8 = b'2';
    pub const CLOSE_COMPLETE: u8 = b'3';
    pub const COMMAND_COMPLETE: u8 = b'C';
    pub const COPY_DATA: u8 = b'd';
    pub const COPY_IN_RESPONSE: u8 = b'G';
    pub const DATA_ROW: u8 = b'D';
    pub const EMPTY_QUERY_RESPONSE: u8 = b'I';
    pub const ERROR_RESPONSE: u8 = b'E';
    pub const NEGOTIATE_PROTOCOL_VERSION: u8 = b'v';
    pub const NO_DATA: u8 = b'n';
    pub const NOTICE_RESPONSE: u8 = b'N';
    pub const PARAMETER_STATUS: u8 = b'S';
    pub const PARSE_COMPLETE: u8 = b'1';
    pub const PORTAL_SUSPENDED: u8 = b's';
    pub const READY_FOR_QUERY: u8 = b'Z';
    pub const ROW_DESCRIPTION: u8 = b'T';
}

/// The body of a `ReadyForQuery` message when no transaction is open.
pub const IDLE_TRANSACTION_STATUS: &[u8] = b"I";

pub fn create_protocol_error(message: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message)
}

/// One complete message: its tag, length and body.
pub struct WireMessage(Bytes);

impl WireMessage {
    pub fn new(tag: u8, body: &[u8]) -> Self {
        let mut buffer = BytesMut::new();
        encode_message(&mut buffer, tag, &[body]);
        Self(buffer.freeze())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn tag(&self) -> u8 {
        self.0[0]
    }

    pub fn body(&self) -> &[u8] {
        &self.0[HEADER_BYTES..]
    }

    pub fn fields(&self) -> FieldReader<'_> {
        FieldReader::new(self.body())
    }

    /// Parses the message as an `ErrorResponse`.
    pub fn parse_error(&self) -> ServerError {
        let find_field = |field_type: u8| {
            self.body()
                .split(|byte| *byte == 0)
                .find_map(|field| field.strip_prefix(&[field_type]))
                .map(|text| String::from_utf8_lossy(text).into_owned())
        };
        ServerError {
            code: find_field(b'C').unwrap_or_default(),
            message: find_field(b'M').unwrap_or_default(),
            hint: find_field(b'H'),
        }
    }

    /// Parses the message as a `DataRow` in text format.
    pub fn parse_row(&self) -> io::Result<TextRow> {
        let mut fields = self.fields();
        let column_count = fields.read_u16()?;
        (0..column_count)
            .map(|_| Ok(fields.read_value()?.map(|text| String::from_utf8_lossy(text).into())))
            .collect()
    }
}

/// A cursor over the fields of a message body.
pub struct FieldReader<'a> {
    remaining: &'a [u8],
}

impl<'a> FieldReader<'a> {
    pub fn new(body: &'a [u8]) -> Self {
        Self { remaining: body }
    }

    pub fn remaining_bytes(&self) -> &'a [u8] {
        self.remaining
    }

    pub fn read_bytes(&mut self, byte_count: usize) -> io::Result<&'a [u8]> {
        self.remaining
            .split_off(..byte_count)
            .ok_or_else(|| create_protocol_error("truncated message"))
    }

    pub fn read_array<const BYTE_COUNT: usize>(&mut self) -> io::Result<[u8; BYTE_COUNT]> {
        Ok(self.read_bytes(BYTE_COUNT)?.as_chunks().0[0])
    }

    pub fn read_u16(&mut self) -> io::Result<u16> {
        self.read_array().map(u16::from_be_bytes)
    }

    pub fn read_i32(&mut self) -> io::Result<i32> {
        self.read_array().map(i32::from_be_bytes)
    }

    /// Reads a NUL-terminated string, and returns it without the terminator.
    pub fn read_c_string(&mut self) -> io::Result<&'a [u8]> {
        let length = memchr::memchr(0, self.remaining).unwrap_or(self.remaining.len());
        self.read_bytes(length + 1).map(|text| &text[..length])
    }

    /// Reads a NUL-terminated string, and replaces invalid UTF-8 in it.
    pub fn read_string_lossy(&mut self) -> io::Result<String> {
        Ok(String::from_utf8_lossy(self.read_c_string()?).into_owned())
    }

    /// Reads a length-prefixed value. `None` is SQL `NULL`.
    pub fn read_value(&mut self) -> io::Result<Option<&'a [u8]>> {
        usize::try_from(self.read_i32()?).ok().map(|length| self.read_bytes(length)).transpose()
    }
}

/// Appends a message whose body is the concatenation of `body_parts`.
pub fn encode_message(buffer: &mut BytesMut, tag: u8, body_parts: &[&[u8]]) {
    buffer.put_u8(tag);
    buffer.put_u32(4 + body_parts.iter().map(|part| part.len() as u32).sum::<u32>());
    for part in body_parts {
        buffer.put_slice(part);
    }
}

/// Appends an `ErrorResponse`. `severity` is `ERROR`, or `FATAL` if the connection then closes.
pub fn encode_error(buffer: &mut BytesMut, severity: &str, error: &ServerError) {
    let mut fields =
        vec![('S', severity), ('V', severity), ('C', &error.code), ('M', &error.message)];
    if let Some(hint) = &error.hint {
        fields.push(('H', hint));
    }
    let body: String = fields
        .into_iter()
        .map(|(field_type, text)| format!("{field_type}{}\0", text.replace('\0', "")))
        .collect();
    encode_message(buffer, backend_tag::ERROR_RESPONSE, &[body.as_bytes(), b"\0"]);
}

/// Splits a byte stream into messages.
pub struct MessageReader<R> {
    stream: R,
    buffer: BytesMut,
}

impl<R: AsyncRead + Unpin> MessageReader<R> {
    pub fn new(stream: R) -> Self {
        Self { stream, buffer: BytesMut::new() }
    }

    /// Returns the next message if it is completely buffered.
    pub fn take_buffered_message(&mut self) -> io::Result<Option<WireMessage>> {
        let Some(&[_, length_bytes @ ..]) = self.buffer.first_chunk::<HEADER_BYTES>() else {
            return Ok(None);
        };
        // The length includes its own four bytes, but not the tag.
        let length = u32::from_be_bytes(length_bytes) as usize;
        if !(4..=MAX_MESSAGE_BYTES).contains(&length) {
            return Err(create_protocol_error("the message length is invalid or exceeds 64 MiB"));
        }
        if self.buffer.len() <= length {
            return Ok(None);
        }
        Ok(Some(WireMessage(self.buffer.split_to(length + 1).freeze())))
    }

    /// Reads from the stream once. Returns false at the end of the stream.
    pub async fn fill_buffer(&mut self) -> io::Result<bool> {
        self.buffer.reserve(16 << 10);
        Ok(self.stream.read_buf(&mut self.buffer).await? > 0)
    }

    pub async fn read_message(&mut self) -> io::Result<WireMessage> {
        loop {
            if let Some(message) = self.take_buffered_message()? {
                return Ok(message);
            }
            if !self.fill_buffer().await? {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }
}
