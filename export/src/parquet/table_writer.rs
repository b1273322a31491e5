//! A row-oriented writer for a Parquet table with nullable, non-nested columns.

use std::io::Write;
use std::sync::Arc;

use alibi_schemas::Timestamp;
use parquet::basic::{Compression, Encoding, Type as PhysicalType, ZstdLevel};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::ByteArray;
use parquet::errors::Result;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::Type as SchemaType;

/// A row group is buffered in memory until it reaches this size.
const ROW_GROUP_BYTES: usize = 16 << 20;
/// The buffer space for one definition level and one integer.
const CELL_OVERHEAD_BYTES: usize = 10;
/// Columns with a distinct value in each row, for which a dictionary would only add overhead.
const UNIQUE_COLUMN_NAMES: [&str; 3] = ["seq", "time", "event"];

#[derive(Clone, Copy)]
pub enum CellValue<'a> {
    Text(Option<&'a str>),
    Integer(Option<i64>),
    Boolean(Option<bool>),
    Timestamp(Timestamp),
}

impl<'a> CellValue<'a> {
    pub fn from_text(text: &'a str) -> Self {
        Self::Text(Some(text))
    }

    /// A `value` outside the range of `i64` becomes null.
    pub fn from_integer(value: impl TryInto<i64>) -> Self {
        Self::Integer(value.try_into().ok())
    }
}

/// The column name and value of each cell in a row.
pub type TableRow<'a> = [(&'static str, CellValue<'a>)];

#[derive(Default)]
struct ColumnBuffer {
    /// 1 for each row that has a value, and 0 for a null.
    definition_levels: Vec<i16>,
    /// The non-null values. In a text column, the end offset of each value in `text_bytes`.
    integers: Vec<i64>,
    text_bytes: Vec<u8>,
}

pub struct TableWriter<W: Write + Send> {
    file_writer: SerializedFileWriter<W>,
    columns: Vec<ColumnBuffer>,
    buffered_bytes: usize,
}

impl<W: Write + Send> TableWriter<W> {
    /// Derives the schema from the names and types of `sample_row`, which is not written.
    pub fn new(sample_row: &TableRow<'_>, output: W) -> Result<Self> {
        let schema = build_schema(sample_row)?;
        let properties = build_properties(&schema);
        Ok(Self {
            file_writer: SerializedFileWriter::new(output, Arc::new(schema), properties.into())?,
            columns: sample_row.iter().map(|_| ColumnBuffer::default()).collect(),
            buffered_bytes: 0,
        })
    }

    pub fn push_row(&mut self, row: &TableRow<'_>) -> Result<()> {
        for (column, (_, cell)) in self.columns.iter_mut().zip(row) {
            let integer = match *cell {
                CellValue::Text(Some(text)) => {
                    self.buffered_bytes += text.len();
                    column.text_bytes.extend_from_slice(text.as_bytes());
                    Some(column.text_bytes.len() as i64)
                }
                CellValue::Text(None) => None,
                CellValue::Integer(value) => value,
                CellValue::Boolean(value) => value.map(Into::into),
                CellValue::Timestamp(time) => Some(time.0 / 1000),
            };
            column.definition_levels.push(integer.is_some().into());
            if let Some(integer) = integer {
                column.integers.push(integer);
            }
        }
        self.buffered_bytes += CELL_OVERHEAD_BYTES * row.len();
        if self.buffered_bytes >= ROW_GROUP_BYTES { self.flush_row_group() } else { Ok(()) }
    }

    fn flush_row_group(&mut self) -> Result<()> {
        let mut row_group = self.file_writer.next_row_group()?;
        for column in &mut self.columns {
            let Some(mut column_writer) = row_group.next_column()? else { break };
            write_column(std::mem::take(column), column_writer.untyped())?;
            column_writer.close()?;
        }
        self.buffered_bytes = 0;
        row_group.close().map(drop)
    }

    /// Writes the buffered rows and the file footer.
    pub fn finish(mut self) -> Result<()> {
        if self.buffered_bytes > 0 {
            self.flush_row_group()?;
        }
        self.file_writer.close().map(drop)
    }
}

fn build_schema(sample_row: &TableRow<'_>) -> Result<SchemaType> {
    let format_field = |(name, cell): &(&str, CellValue<'_>)| match cell {
        CellValue::Text(_) => format!("optional binary {name} (STRING);"),
        CellValue::Integer(_) => format!("optional int64 {name};"),
        CellValue::Boolean(_) => format!("optional boolean {name};"),
        CellValue::Timestamp(_) => format!("optional int64 {name} (TIMESTAMP(MICROS,true));"),
    };
    let fields: String = sample_row.iter().map(format_field).collect();
    parse_message_type(&format!("message alibi {{ {fields} }}"))
}

fn build_properties(schema: &SchemaType) -> WriterProperties {
    let mut builder =
        WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default()));
    for field in schema.get_fields() {
        if !UNIQUE_COLUMN_NAMES.contains(&field.name()) {
            continue;
        }
        builder = builder.set_column_dictionary_enabled(field.name().into(), false);
        if field.get_physical_type() == PhysicalType::INT64 {
            builder =
                builder.set_column_encoding(field.name().into(), Encoding::DELTA_BINARY_PACKED);
        }
    }
    builder.build()
}

fn write_column(column: ColumnBuffer, column_writer: &mut ColumnWriter<'_>) -> Result<()> {
    let ColumnBuffer { definition_levels, integers, text_bytes } = column;
    let definition_levels = Some(&definition_levels[..]);
    match column_writer {
        ColumnWriter::Int64ColumnWriter(writer) => {
            writer.write_batch(&integers, definition_levels, None)?;
        }
        ColumnWriter::BoolColumnWriter(writer) => {
            let values = Vec::from_iter(integers.iter().map(|integer| *integer != 0));
            writer.write_batch(&values, definition_levels, None)?;
        }
        ColumnWriter::ByteArrayColumnWriter(writer) => {
            let text_bytes = ByteArray::from(text_bytes);
            let mut values = Vec::with_capacity(integers.len());
            let mut start_offset = 0;
            for end_offset in integers {
                values.push(text_bytes.slice(start_offset, end_offset as usize - start_offset));
                start_offset = end_offset as usize;
            }
            writer.write_batch(&values, definition_levels, None)?;
        }
        _ => {}
    }
    Ok(())
}
