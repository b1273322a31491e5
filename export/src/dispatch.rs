//! Selects the exporter for a format.

use std::io::{BufWriter, Write};

use alibi_recorder::{RunDirectory, SignedInputs};

use crate::asciicast::write_asciicast;
use crate::bundle::write_bundle;
use crate::context::{ExportContext, open_verified_run};
use crate::error::Result;
use crate::html::write_html;
use crate::markdown::write_markdown;
use crate::ocsf::write_ocsf;
use crate::options::{ExportFormat, ExportOptions};
use crate::otlp::encode_otlp_requests;
use crate::parquet::write_parquet;
use crate::perfetto::write_perfetto;
use crate::sarif;

const OUTPUT_BUFFER_BYTES: usize = 256 << 10;

/// The outcome of a completed export, which the caller must report to the user.
#[derive(Clone, Copy, Debug, Default)]
pub struct ExportOutcome {
    /// The run has credentials, so the bundle contains a redacted copy of it.
    pub is_redacted_copy: bool,
}

/// Verifies `run` and writes it to `output` in `format`. After an error, `output` is incomplete.
pub fn export_run(
    run: &RunDirectory,
    format: ExportFormat,
    options: ExportOptions<'_>,
    output: impl Write + Send,
) -> Result<ExportOutcome> {
    tracing::info!(run_id = %run.id, ?format, "exporting run");
    let mut outcome = ExportOutcome::default();
    let output = &mut BufWriter::with_capacity(OUTPUT_BUFFER_BYTES, output);
    let load_context = || ExportContext::load(run, options);
    match format {
        ExportFormat::Bundle => {
            outcome.is_redacted_copy = write_bundle(run, options, None, output)?
        }
        ExportFormat::Asciicast => {
            let mut reader = open_verified_run(run)?;
            reader.enable_redaction(true)?;
            write_asciicast(&reader, output)?;
        }
        ExportFormat::Html => write_html(&load_context()?, output)?,
        ExportFormat::Markdown => write_markdown(&load_context()?, output)?,
        ExportFormat::Ocsf => write_ocsf(&load_context()?, output)?,
        ExportFormat::Otlp => {
            encode_otlp_requests(&load_context()?, |request| Ok(output.write_all(request)?))?;
        }
        ExportFormat::Parquet => write_parquet(&load_context()?, options.table, output)?,
        ExportFormat::Perfetto => write_perfetto(&load_context()?, output)?,
        ExportFormat::Sarif => sarif::write(&load_context()?, output)?,
    }
    output.flush()?;
    Ok(outcome)
}

/// Like [`export_run`] for a bundle, to which it adds `inputs`.
pub fn export_bundle_with_inputs(
    run: &RunDirectory,
    options: ExportOptions<'_>,
    inputs: &SignedInputs,
    output: impl Write,
) -> Result<ExportOutcome> {
    let output = &mut BufWriter::with_capacity(OUTPUT_BUFFER_BYTES, output);
    let is_redacted_copy = write_bundle(run, options, Some(inputs), output)?;
    output.flush()?;
    Ok(ExportOutcome { is_redacted_copy })
}
