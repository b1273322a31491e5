//! Exports a run to other tools' formats and to object storage. docs/exports.md describes each.
//!
//! Each exporter streams the run's events, and escapes all text from the sandbox with its format's
//! escaping rules. Credentials are redacted before an exporter receives them.

mod asciicast;
mod aws;
mod bundle;
mod context;
mod dispatch;
mod error;
mod file_diff;
pub mod fleet;
mod html;
mod markdown;
mod ocsf;
mod options;
mod otlp;
mod parquet;
mod perfetto;
mod sarif;

pub(crate) use self::context::ExportContext;
pub use self::dispatch::{ExportOutcome, export_bundle_with_inputs, export_run};
pub use self::error::{Error, Result};
pub use self::options::{ExportFormat, ExportOptions, ParquetTable};
pub use self::otlp::push_otlp;
