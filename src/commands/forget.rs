//! `alibi forget`.

use alibi_engine::{Home, kept_state};
use alibi_recorder::BlobSelection;
use anyhow::Result;
use clap::{ArgGroup, Args};

use crate::output;

#[derive(Args)]
#[command(group = ArgGroup::new("selection").required(true).multiple(true))]
pub struct ForgetArguments {
    run: String,
    /// Delete the command's output
    #[arg(long, group = "selection")]
    output: bool,
    /// Delete the agent's traces
    #[arg(long, group = "selection")]
    traces: bool,
    /// Delete every version of every file, and the drives that `retest` needs
    #[arg(long, group = "selection")]
    content: bool,
    /// Delete HTTP request and response bodies, including model conversations
    #[arg(long, group = "selection")]
    bodies: bool,
    /// Delete the file version or HTTP body with this hash
    #[arg(long, group = "selection", value_name = "HASH")]
    blob: Vec<String>,
}

pub fn delete_content(home: &Home, arguments: &ForgetArguments) -> Result<()> {
    let ForgetArguments { output, traces, content, bodies, .. } = *arguments;
    let run = home.store.find_run(&arguments.run)?;
    for hash in &arguments.blob {
        run.delete_blob(hash)?;
    }
    run.delete_blobs(BlobSelection { output, traces, content, bodies })?;
    // The kept drives have the final version of every file, including the traces.
    if content || traces || !arguments.blob.is_empty() {
        kept_state::remove_kept_state(&home.cache, &run.id)?;
    }
    for (name, selection) in [
        ("traces", BlobSelection { traces: true, ..Default::default() }),
        ("bodies", BlobSelection { bodies: true, ..Default::default() }),
    ] {
        if run.compute_blob_size(selection).is_ok_and(|byte_count| byte_count > 0) {
            output::print_status(&format!(
                "the run's {name} remain, and may contain the deleted data; --{name} deletes them"
            ));
        }
    }
    Ok(())
}
