//! `alibi push` and `pull`.

use std::collections::HashSet;

use alibi_engine::Home;
use alibi_export::fleet::FleetStorage;
use alibi_export::{Error as ExportError, ParquetTable};
use alibi_recorder::RunStore;
use alibi_schemas::RunState;
use alibi_schemas::text::format_count;
use anyhow::{Result, ensure};
use clap::Args;
use nix::sys::stat::{Mode, umask};

use super::export::BlobArguments;
use crate::{exit_code, hints, output};

#[derive(Args)]
#[command(
    after_help = "Credentials and the endpoint are read from AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_ENDPOINT and the other AWS variables."
)]
pub struct PushArguments {
    /// s3://BUCKET/PREFIX, or file:///DIRECTORY
    address: String,
    #[arg(value_name = "RUN", required_unless_present = "all")]
    runs: Vec<String>,
    /// Push every run that is not live
    #[arg(long, conflicts_with = "runs")]
    all: bool,
    /// Overwrite runs that were already pushed
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    blobs: BlobArguments,
}

#[derive(Args)]
pub struct PullArguments {
    /// s3://BUCKET/PREFIX, or file:///DIRECTORY
    address: String,
    /// A prefix of a run's id
    #[arg(value_name = "ID", required_unless_present = "all")]
    ids: Vec<String>,
    /// Pull every run that is not in this store
    #[arg(long, conflicts_with = "ids")]
    all: bool,
}

/// Calls `transfer_run` for each run whose id is not in `existing_ids`, and returns the exit code.
/// An error in one run is reported and skipped; a storage error aborts the transfer.
fn transfer_runs<T>(
    past_tense_verb: &str,
    runs: Vec<(String, T)>,
    existing_ids: &HashSet<String>,
    transfer_run: impl Fn(T) -> Result<(), ExportError>,
) -> Result<u8> {
    let mut existing_count = 0;
    let mut transferred_count = 0;
    let mut has_failures = false;
    for (run_id, run) in runs {
        if existing_ids.contains(&run_id) {
            existing_count += 1;
            continue;
        }
        match transfer_run(run) {
            Ok(()) => transferred_count += 1,
            Err(error @ ExportError::Storage(_)) => return Err(error.into()),
            Err(error) => {
                has_failures = true;
                let context = format!("the run {run_id} was not {past_tense_verb}");
                hints::print_error_with_hint(&anyhow::Error::from(error).context(context));
            }
        }
    }
    let runs = format_count(transferred_count, "run");
    output::print_status(&format!("{past_tense_verb} {runs}; {existing_count} already present"));
    Ok(if has_failures { exit_code::ERROR } else { exit_code::SUCCESS })
}

pub fn push_runs(home: &Home, arguments: &PushArguments) -> Result<u8> {
    anyhow::ensure!(
        !arguments.blobs.includes_inputs(),
        "`push` does not upload inputs; use `alibi export RUN --format bundle --with inputs`"
    );
    let store = &home.store;
    let mut runs: Vec<_> =
        arguments.runs.iter().map(|run| store.find_run(run)).collect::<Result<_, _>>()?;
    if arguments.all {
        let live_ids: HashSet<_> = store
            .list_summaries()?
            .into_iter()
            .filter(|run| run.state == RunState::Live)
            .map(|run| run.id)
            .collect();
        runs.extend(
            store.list_directories()?.into_iter().filter(|run| !live_ids.contains(&run.id)),
        );
    }
    // Files at a file:// address get the same owner-only permissions as the store.
    umask(Mode::S_IRWXG | Mode::S_IRWXO);
    let storage = FleetStorage::open(&arguments.address)?;
    let pushed_ids =
        if arguments.replace { HashSet::new() } else { storage.list_pushed_run_ids()? };
    arguments.blobs.print_omitted_kinds();
    for run in runs.iter().filter(|run| !pushed_ids.contains(&run.id)) {
        // If the recovery fails, the run is pushed without its results.
        if let Err(error) = arguments.blobs.recover_pending_results(home, run) {
            hints::print_error_with_hint(&error);
        }
    }
    let runs = runs.into_iter().map(|run| (run.id.clone(), run)).collect();
    let options = arguments.blobs.build_options(store, ParquetTable::Events);
    transfer_runs("pushed", runs, &pushed_ids, |run| storage.push_run(&run, options))
}

pub fn pull_runs(
    store: &RunStore,
    PullArguments { address, ids, all }: &PullArguments,
) -> Result<u8> {
    let storage = FleetStorage::open(address)?;
    let mut bundles = storage.list_bundles()?;
    for prefix in ids {
        let match_count = bundles.iter().filter(|bundle| bundle.id.starts_with(prefix)).count();
        ensure!(
            match_count == 1,
            "the id prefix `{prefix}` matches {} in the storage; it must match exactly one",
            format_count(match_count, "run")
        );
    }
    bundles.retain(|bundle| *all || ids.iter().any(|prefix| bundle.id.starts_with(prefix)));
    let stored_ids = store.list_directories()?.into_iter().map(|run| run.id).collect();
    let bundles = bundles.into_iter().map(|bundle| (bundle.id.clone(), bundle)).collect();
    transfer_runs("pulled", bundles, &stored_ids, |bundle| {
        storage.pull_run(&bundle, store).map(drop)
    })
}
