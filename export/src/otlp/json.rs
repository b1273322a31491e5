//! OTLP's JSON encoding, in which ids are hexadecimal and 64-bit integers are strings.

use std::borrow::Cow;
use std::io::{self, Write};

use alibi_schemas::Timestamp;
use serde::{Serialize, Serializer};

use crate::context::extend_time_range;
use crate::error::Result;

/// A request is sent when it reaches this size. The collector's file receiver accepts lines of up
/// to 1 MiB.
const TARGET_REQUEST_BYTES: usize = 512 << 10;
const STATUS_CODE_ERROR: u8 = 2;

#[derive(Serialize)]
pub struct SpanAttribute<'a> {
    key: &'static str,
    value: AnyValue<'a>,
}

#[derive(Serialize)]
enum AnyValue<'a> {
    #[serde(rename = "stringValue")]
    String(Cow<'a, str>),
    #[serde(rename = "intValue", serialize_with = "serialize_as_string")]
    Integer(i64),
}

fn serialize_as_string<S: Serializer>(value: &i64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}

impl<'a> SpanAttribute<'a> {
    pub fn from_text(key: &'static str, value: impl Into<Cow<'a, str>>) -> Self {
        Self { key, value: AnyValue::String(value.into()) }
    }

    /// A `value` above `i64::MAX` saturates.
    pub fn from_integer(key: &'static str, value: impl TryInto<i64>) -> Self {
        Self { key, value: AnyValue::Integer(value.try_into().unwrap_or(i64::MAX)) }
    }
}

fn append_json(buffer: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) -> io::Result<()> {
    Ok(serde_json::to_writer(buffer, value)?)
}

/// The span events of one span, encoded as the elements of a JSON array.
#[derive(Default)]
pub struct EncodedEvents {
    buffer: Vec<u8>,
    pub event_count: usize,
    pub time_range: Option<(Timestamp, Timestamp)>,
}

impl EncodedEvents {
    pub fn push_event(
        &mut self,
        time: Timestamp,
        name: &str,
        attributes: &[SpanAttribute<'_>],
    ) -> Result<()> {
        let separator = if self.event_count > 0 { "," } else { "" };
        write!(self.buffer, r#"{separator}{{"timeUnixNano":"{}","name":"#, time.0.max(0))?;
        append_json(&mut self.buffer, name)?;
        self.buffer.extend_from_slice(br#","attributes":"#);
        append_json(&mut self.buffer, attributes)?;
        self.buffer.push(b'}');
        self.event_count += 1;
        self.time_range = Some(extend_time_range(self.time_range, time));
        Ok(())
    }

    pub fn byte_count(&self) -> usize {
        self.buffer.len()
    }
}

pub struct OtlpSpan<'a> {
    pub id: u64,
    pub parent_id: Option<u64>,
    pub name: &'a str,
    pub time_range: (Timestamp, Timestamp),
    pub attributes: &'a [SpanAttribute<'a>],
    /// If set, the span has an error status with this message.
    pub error_message: Option<&'a str>,
}

/// Batches the spans of one trace into requests, each of which is one line of JSON.
pub struct RequestBatcher<F> {
    trace_id: String,
    buffer: Vec<u8>,
    /// The length of the constant prefix of every request, which remains in `buffer`.
    prefix_length: usize,
    send_request: F,
}

impl<F: FnMut(&[u8]) -> Result<()>> RequestBatcher<F> {
    pub fn new(
        trace_id: String,
        resource_attributes: &[SpanAttribute<'_>],
        send_request: F,
    ) -> Result<Self> {
        let mut buffer = Vec::from(br#"{"resourceSpans":[{"resource":{"attributes":"#);
        append_json(&mut buffer, resource_attributes)?;
        buffer.extend_from_slice(br#"},"scopeSpans":[{"scope":{"name":"alibi"},"spans":["#);
        Ok(Self { trace_id, prefix_length: buffer.len(), buffer, send_request })
    }

    pub fn push_span(&mut self, span: &OtlpSpan<'_>, events: &EncodedEvents) -> Result<()> {
        let separator = if self.buffer.len() > self.prefix_length { "," } else { "" };
        let Self { trace_id, buffer, .. } = self;
        write!(
            buffer,
            r#"{separator}{{"traceId":"{trace_id}","spanId":"{:016x}","kind":1,"#,
            span.id
        )?;
        if let Some(parent_id) = span.parent_id {
            write!(buffer, r#""parentSpanId":"{parent_id:016x}","#)?;
        }
        let (start_time, end_time) = span.time_range;
        let start_nanos = start_time.0.max(0);
        let end_nanos = end_time.0.max(start_nanos);
        write!(
            buffer,
            r#""startTimeUnixNano":"{start_nanos}","endTimeUnixNano":"{end_nanos}","name":"#
        )?;
        append_json(buffer, span.name)?;
        if let Some(message) = span.error_message {
            buffer.extend_from_slice(br#","status":"#);
            append_json(
                buffer,
                &serde_json::json!({"code": STATUS_CODE_ERROR, "message": message}),
            )?;
        }
        buffer.extend_from_slice(br#","attributes":"#);
        append_json(buffer, span.attributes)?;
        buffer.extend_from_slice(br#","events":["#);
        buffer.extend_from_slice(&events.buffer);
        buffer.extend_from_slice(b"]}");
        if buffer.len() >= TARGET_REQUEST_BYTES { self.flush() } else { Ok(()) }
    }

    /// Sends the buffered spans, if there are any.
    pub fn flush(&mut self) -> Result<()> {
        if self.buffer.len() > self.prefix_length {
            self.buffer.extend_from_slice(b"]}]}]}\n");
            (self.send_request)(&self.buffer)?;
            self.buffer.truncate(self.prefix_length);
        }
        Ok(())
    }
}
