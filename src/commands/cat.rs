//! `alibi cat`.

use alibi_recorder::{FileVersions, RunReader, RunStore};
use alibi_view::{MissingBody, load_request_body};
use anyhow::Result;
use clap::Args;

use crate::output;

#[derive(Args)]
pub struct CatArguments {
    run: String,
    /// The path in the sandbox: absolute, or relative to the workspace
    #[arg(required_unless_present_any = ["blob", "request_seq"])]
    path: Option<String>,
    /// Print the HTTP body or file version with this hash
    #[arg(long, value_name = "HASH", conflicts_with_all = ["path", "at_seq", "before", "diff"])]
    blob: Option<blake3::Hash>,
    /// Print the body of the request at this `http` or `upload` event, and list the files that it carries
    #[arg(long = "request", value_name = "SEQ")]
    #[arg(conflicts_with_all = ["path", "blob", "at_seq", "before", "diff"])]
    request_seq: Option<u64>,
    /// Print the version at this event [default: the last non-empty version]
    #[arg(long = "at", value_name = "SEQ")]
    at_seq: Option<u64>,
    /// Print the content from before the run
    #[arg(long, conflicts_with_all = ["at_seq", "diff"])]
    before: bool,
    /// Print the run's changes to the file as a unified diff
    #[arg(long)]
    diff: bool,
}

pub fn print_file(store: &RunStore, arguments: &CatArguments) -> Result<()> {
    let directory = store.find_run(&arguments.run)?;
    let run = directory.open()?;
    if let Some(seq) = arguments.request_seq {
        return print_request_body(&run, seq);
    }
    if let Some(hash) = arguments.blob {
        let content = run.read_content(&hash.to_hex())?;
        let content =
            content.ok_or_else(|| alibi_recorder::Error::BlobNotFound(hash.to_string()))?;
        return output::print_sandbox_bytes(|writer| Ok(writer.write_all(&content)?));
    }
    let path = arguments.path.as_deref().unwrap_or_default();
    let mut versions = FileVersions::from_run(&run, path, arguments.at_seq)?;
    // Recovered results have a file's final content, which the run's own recording can lack.
    let recovered_run =
        directory.find_recovered().filter(|_| arguments.at_seq.is_none() && !arguments.before);
    let recovered_run = recovered_run.map(|recovered_run| recovered_run.open()).transpose()?;
    if let Some(recovered_run) = &recovered_run {
        let final_versions = FileVersions::from_run(recovered_run, path, None)?;
        if final_versions.has_written_version() {
            versions = final_versions;
        }
    }
    let (content, warning) = if arguments.before {
        (versions.read_original()?, None)
    } else if arguments.diff {
        (versions.format_diff()?, versions.describe_staleness())
    } else {
        (versions.read_content()?, versions.describe_caveat())
    };
    if let Some(warning) = warning {
        output::print_status(&warning);
    }
    output::print_sandbox_bytes(|writer| Ok(writer.write_all(&content)?))
}

/// Prints the body to standard output, and what is known about it to standard error.
fn print_request_body(run: &RunReader, seq: u64) -> Result<()> {
    let request = load_request_body(run, seq)?.ok_or(alibi_view::Error::RequestNotFound { seq })?;
    let content = match &request.content {
        Ok(content) => &content[..],
        Err(MissingBody::Empty) => &[],
        Err(reason) => return Err((*reason).into()),
    };
    for line in [request.format_title()].into_iter().chain(request.list_notes()) {
        output::print_status(&line);
    }
    output::print_sandbox_bytes(|writer| Ok(writer.write_all(content)?))
}
