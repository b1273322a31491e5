//! `alibi mcp`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use alibi_engine::{Checkpoint, Home};
use alibi_mcp::{ClientLimits, ServerConfig};
use alibi_schemas::manifest::HumanSize;
use anyhow::{Context, Result};
use clap::Args;

use crate::arguments::{SourceArguments, parse_mount_binding};
use crate::{hints, launch};

#[derive(Args)]
#[command(
    after_help = "A sandbox's maximum lifetime is --time, or the manifest's `time`, or 30m. With --from, each sandbox is a clone."
)]
pub struct McpArguments {
    /// The maximum number of concurrent sandboxes and clones
    #[arg(long, value_name = "COUNT", default_value = "4")]
    max_sandboxes: NonZeroUsize,
    /// The maximum number of databases, if the manifest has [database]
    #[arg(long, value_name = "COUNT", default_value = "4")]
    max_databases: usize,
    /// The maximum size of each output stream or query result that the client receives
    #[arg(long, value_name = "SIZE", default_value = "16KiB")]
    max_output: HumanSize,
    /// The maximum size of an artifact that the client receives
    #[arg(long, value_name = "SIZE", default_value = "1MiB")]
    max_artifact: HumanSize,
    /// A detected secret that the client's checkpoints may contain
    #[arg(long, value_name = "NAME")]
    allow_secret: Vec<String>,
    /// Bind one of the manifest's mounts to a host directory
    #[arg(long, value_name = "NAME=DIR", value_parser = parse_mount_binding)]
    mount: Vec<(String, PathBuf)>,
    #[command(flatten)]
    source: SourceArguments,
}

pub fn serve_mcp(home: &Home, arguments: McpArguments) -> Result<()> {
    let McpArguments { source, mount, .. } = arguments;
    // Without a manifest, the client could read every file in the current directory.
    let manifest = source
        .build_approved_request(home)?
        .manifest()
        .cloned()
        .context("`alibi mcp` runs only under a manifest; create one with `alibi init`")?;
    let base_checkpoint_id = match &source.checkpoint {
        Some(label) => Some(Checkpoint::find(&home.store, label)?.id().to_owned()),
        None => None,
    };
    alibi_mcp::serve_stdio(ServerConfig {
        home: home.clone(),
        manifest,
        base_checkpoint_id,
        limits: ClientLimits {
            max_sandbox_count: arguments.max_sandboxes,
            max_database_count: arguments.max_databases,
            max_output_bytes: arguments.max_output.0,
            max_artifact_bytes: arguments.max_artifact.0,
        },
        allowed_secrets: arguments.allow_secret,
        build_request: Box::new(move |home, checkpoint_id| {
            let mut request = source.build_request(home, checkpoint_id)?;
            // A clone cannot have mounts.
            if checkpoint_id.is_none() {
                request.mounts.extend(mount.iter().cloned());
            }
            launch::apply_default_lifetime(&mut request);
            Ok(request)
        }),
        find_hint: hints::find_hint,
    })
}
