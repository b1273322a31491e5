//! Reads a trace that is a single JSON document. Each element of its main array is streamed as one
//! record, so memory use is bounded and a truncated document still yields its complete elements.

use std::cell::Cell;
use std::fmt;
use std::io::{self, BufReader, Read};

use serde::Deserializer;
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::limited_reader::LimitedReader;
use crate::error::{MalformedLine, TraceError};
use crate::formats::RecordParser;
use crate::json::{check_value_count, parse_json};
use crate::limits::{MAX_RECORD_BYTES, TraceLimit};

/// The top-level keys whose values are arrays of records.
const RECORD_ARRAY_KEYS: [&str; 7] = [
    "batches",
    "conversation",
    "messages",
    "resourceSpans",
    "steps",
    "subagent_trajectories",
    "trajectory",
];
/// SWE-agent's `history` duplicates its steps and includes demonstrations that were never executed.
const IGNORED_ARRAY_KEY: &str = "history";

pub fn has_record_array(value: &Value) -> bool {
    value.is_array() || RECORD_ARRAY_KEYS.iter().any(|key| value[key].is_array())
}

/// Parses consecutive documents until the end of `text`, which starts at line `first_line` and at
/// byte `start_offset` of its file.
pub fn parse_documents(
    text: &mut dyn Read,
    first_line: usize,
    start_offset: u64,
    parser: &mut RecordParser,
) -> Result<(), TraceError> {
    let read_offset = Cell::new(start_offset);
    let record_offset = Cell::new(start_offset);
    let check_limit = |offset| {
        let record_bytes = offset - record_offset.get();
        if record_bytes > MAX_RECORD_BYTES { Err(TraceLimit::RecordSize) } else { Ok(()) }
    };
    let text = BufReader::new(LimitedReader { inner: text, byte_count: &read_offset, check_limit });
    let mut deserializer = serde_json::Deserializer::from_reader(text);
    let mut visitor = DocumentVisitor {
        parser,
        read_offset: &read_offset,
        record_offset: &record_offset,
        trace_error: None,
    };

    let json_error = loop {
        match deserializer.end() {
            Ok(()) => return Ok(()),
            Err(error) if error.is_io() => break error,
            Err(_) => {}
        }
        if let Err(error) = deserializer.deserialize_any(&mut visitor) {
            break error;
        }
    };
    match visitor.trace_error {
        Some(trace_error) => Err(trace_error),
        None if json_error.is_io() => Err(io::Error::from(json_error).into()),
        None if json_error.is_eof() => {
            parser.mark_truncated();
            Ok(())
        }
        None => parser.add_malformed_line(MalformedLine::from_json_error(&json_error, first_line)),
    }
}

struct DocumentVisitor<'a> {
    parser: &'a mut RecordParser,
    read_offset: &'a Cell<u64>,
    /// The offset at which the current record starts.
    record_offset: &'a Cell<u64>,
    /// The cause of an aborted visit. A serde error can carry only its message.
    trace_error: Option<TraceError>,
}

impl DocumentVisitor<'_> {
    fn abort_on_error<T, E: de::Error>(&mut self, result: Result<T, TraceError>) -> Result<T, E> {
        result.map_err(|error| E::custom(self.trace_error.insert(error)))
    }

    fn parse_raw_value<E: de::Error>(&mut self, raw_value: &RawValue) -> Result<Value, E> {
        self.abort_on_error(check_value_count(raw_value.get()).map_err(Into::into))?;
        parse_json(raw_value.get())
            .map_err(|_| E::custom("a value exceeds the nesting depth limit or the number range"))
    }

    fn add_record<E: de::Error>(&mut self, record: &Value) -> Result<(), E> {
        let result = self.parser.add_record(record, self.read_offset.get());
        self.abort_on_error(result)
    }
}

impl<'de> Visitor<'de> for &mut DocumentVisitor<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object or an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, elements: A) -> Result<(), A::Error> {
        ArrayVisitor { document: self, is_ignored: false }.visit_seq(elements)
    }

    /// The fields outside the record arrays form one more record, the header.
    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let mut header = json!({});
        let mut header_bytes = 0;
        while let Some(key) = fields.next_key::<String>()? {
            header_bytes += key.len();
            let is_ignored = key == IGNORED_ARRAY_KEY;
            if is_ignored || RECORD_ARRAY_KEYS.contains(&&*key) {
                if header.get(&key).is_none() {
                    header[&key] = json!([]);
                    // The preceding fields can affect how a format parses the array.
                    self.parser.try_formats(&header);
                }
                fields.next_value_seed(ArrayVisitor { document: self, is_ignored })?;
            } else {
                let raw_value: Box<RawValue> = fields.next_value()?;
                header_bytes += raw_value.get().len();
                header[&key] = self.parse_raw_value(&raw_value)?;
            }
            if header_bytes as u64 > MAX_RECORD_BYTES {
                return self.abort_on_error(Err(TraceLimit::RecordSize.into()));
            }
        }
        self.record_offset.set(self.read_offset.get());
        self.add_record(&header)
    }
}

struct ArrayVisitor<'a, 'b> {
    document: &'a mut DocumentVisitor<'b>,
    is_ignored: bool,
}

impl<'de> de::DeserializeSeed<'de> for ArrayVisitor<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for ArrayVisitor<'_, '_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an array")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<(), A::Error> {
        while let Some(raw_value) = elements.next_element::<Box<RawValue>>()? {
            self.document.record_offset.set(self.document.read_offset.get());
            if !self.is_ignored {
                let record = self.document.parse_raw_value(&raw_value)?;
                self.document.add_record(&record)?;
            }
        }
        Ok(())
    }
}
