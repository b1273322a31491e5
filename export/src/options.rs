use alibi_recorder::{BlobSelection, CopySigner, RunStore};

/// The output format of an export.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum ExportFormat {
    /// A single-file archive that read-only commands accept as RUN
    Bundle,
    /// A standalone page with the findings, changed files, network traffic and transcript
    Html,
    /// A summary for a pull request
    Markdown,
    /// The findings, for code scanning
    Sarif,
    /// A trace for Perfetto
    Perfetto,
    /// The command's terminal output, for asciinema
    Asciicast,
    /// Events and findings, for a SIEM
    Ocsf,
    /// An OpenTelemetry trace
    Otlp,
    /// A table for query engines such as DuckDB
    Parquet,
}

/// The table that a Parquet export contains.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum ParquetTable {
    Events,
    Findings,
    Runs,
}

impl ParquetTable {
    /// The table name, which is also its directory in fleet storage.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// Selects the content of an export.
#[derive(Clone, Copy)]
pub struct ExportOptions<'a> {
    /// Has the run's retests, which a report cites.
    pub store: &'a RunStore,
    /// The blobs to include. In formats other than a bundle, `output` adds the command's output
    /// and `content` lets findings quote files.
    pub blobs: BlobSelection,
    /// Adds the model's reasoning and token counts to HTML, Markdown and OTLP.
    pub with_reasoning: bool,
    pub table: ParquetTable,
    /// Signs the redacted copy that replaces a run with credentials in a bundle. With `None`, a
    /// bundle contains the unmodified run. Other formats are always redacted.
    pub exporter: Option<CopySigner<'a>>,
}
