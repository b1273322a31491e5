//! `alibi rewind`.

use alibi_engine::{Home, Request};
use anyhow::{Context, Result};
use clap::{Arg, Args};

use super::results::find_readable_run;
use super::run::record_request;
use crate::arguments::RunArguments;
use crate::point::PointArguments;

#[derive(Args)]
#[command(
    mut_group("point", |group| group.required(true)),
    mut_arg("continued_run", exclude_option),
    mut_arg("checkpoint", exclude_option),
    mut_arg("image", exclude_option)
)]
pub struct RewindArguments {
    /// A run's name, a prefix of its id, or `last` for this project's newest run
    run: String,
    #[command(flatten)]
    point: PointArguments,
    /// Open the sandbox's shell instead of running a command
    #[arg(long, conflicts_with = "command")]
    shell: bool,
    /// Start even if some files cannot be restored, and list them
    #[arg(long)]
    allow_incomplete: bool,
    #[command(flatten)]
    options: RunArguments,
}

/// Removes an option of `alibi run` that selects what the run starts from.
fn exclude_option(option: Arg) -> Arg {
    option.hide(true).conflicts_with("run")
}

/// Returns the command's exit code.
pub fn rewind_run(home: &Home, arguments: &RewindArguments) -> Result<u8> {
    let RewindArguments { run, point, shell, allow_incomplete, options } = arguments;
    record_request(home, options, || {
        let parent = find_readable_run(&home.store, run)?;
        let point = point.find_point(&parent)?.context("--call or --at is required")?;
        let mut request = match options.source.build_explicit_request(home)? {
            Some(request) => request,
            None => Request::for_project_of(&parent.open()?)?,
        };
        request.rewind_run(&home.store, parent, point)?;
        request.allows_incomplete_rewind = *allow_incomplete;
        if *shell {
            request.command = vec![request.policy().shell().into()];
        }
        options.approve_derived_request(home, request)
    })
}
