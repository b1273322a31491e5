//! The parameter values of a `Bind` message, in the form that is recorded.

use std::io;

use alibi_schemas::text::escape_bytes;

use crate::wire::FieldReader;

const MAX_PARAMETER_COUNT: usize = 100;
const MAX_PARAMETER_BYTES: usize = 1000;
/// An estimate of the memory that a value uses in addition to its text.
const VALUE_OVERHEAD_BYTES: usize = 32;
const TEXT_FORMAT_CODE: [u8; 2] = [0, 0];

#[derive(Clone, Default)]
pub struct BindParameters {
    /// Escaped text, or `\x` and hexadecimal digits for a binary value. `None` is SQL `NULL`.
    pub values: Vec<Option<String>>,
    /// Whether a value was shortened or omitted.
    pub is_truncated: bool,
}

impl BindParameters {
    /// `fields` must be positioned after the portal name and the statement name.
    pub fn from_fields(mut fields: FieldReader<'_>) -> io::Result<Self> {
        let format_count = usize::from(fields.read_u16()?);
        let (format_codes, _) = fields.read_bytes(2 * format_count)?.as_chunks::<2>();
        let value_count = usize::from(fields.read_u16()?);
        let mut parameters =
            Self { values: Vec::new(), is_truncated: value_count > MAX_PARAMETER_COUNT };
        for index in 0..value_count.min(MAX_PARAMETER_COUNT) {
            let Some(value) = fields.read_value()? else {
                parameters.values.push(None);
                continue;
            };
            parameters.is_truncated |= value.len() > MAX_PARAMETER_BYTES;
            let value = &value[..value.len().min(MAX_PARAMETER_BYTES)];
            // A single format code applies to all parameters.
            let format_code = format_codes.get(index).or(format_codes.first());
            let is_binary = format_code.is_some_and(|code| *code != TEXT_FORMAT_CODE);
            let text =
                if is_binary { format!("\\x{}", hex::encode(value)) } else { escape_bytes(value) };
            parameters.values.push(Some(text));
        }
        Ok(parameters)
    }

    pub fn estimate_memory_bytes(&self) -> usize {
        self.values
            .iter()
            .map(|value| VALUE_OVERHEAD_BYTES + value.as_ref().map_or(0, String::len))
            .sum()
    }
}
