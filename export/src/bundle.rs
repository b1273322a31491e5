use std::io::Write;

use alibi_recorder::{RedactedCopy, RunDirectory, SignedInputs};

use crate::context::open_verified_run;
use crate::error::Result;
use crate::options::ExportOptions;

/// Writes `run` as a bundle. Returns `true` if the bundle contains a redacted copy.
pub fn write_bundle(
    run: &RunDirectory,
    options: ExportOptions<'_>,
    inputs: Option<&SignedInputs>,
    output: &mut impl Write,
) -> Result<bool> {
    open_verified_run(run)?;
    let redacted_copy = match options.exporter {
        Some(signer) => RedactedCopy::create_if_needed(run, options.blobs, signer)?,
        None => None,
    };
    let bundled_run = redacted_copy.as_ref().map_or(run, RedactedCopy::run);
    bundled_run.write_bundle_with_inputs(options.blobs, inputs, output)?;
    Ok(redacted_copy.is_some())
}
