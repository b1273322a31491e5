//! `alibi patch`, `apply` and `artifacts`.

use std::env;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use alibi_engine::{Home, PointResults, WorkspaceLock, collect_live_results, compute_results_at};
use alibi_recorder::{RunDirectory, RunStore};
use alibi_results::{
    ApplyOptions, ApplyReport, BranchStatus, ChangeSet, CommitImport, Error as ResultsError,
    JournalRecovery, LiveResults, SkippedFile, TargetPath, check_seal, find_last_run,
    find_worktree_root, get_source_directory, write_artifacts,
};
use alibi_schemas::text::format_count;
use anyhow::{Context, Result};
use bytesize::ByteSize;
use clap::Args;

use crate::point::PointArguments;
use crate::progress::locate_results;
use crate::terminal::signals::TERMINATION_SIGNALS;
use crate::{exit_code, output};

#[derive(Args)]
pub struct ResultSelection {
    /// A run's name, a prefix of its id, a bundle, or `last` for this project's newest run
    run: String,
    /// Exclude this file or directory
    #[arg(long, value_name = "PATH")]
    exclude: Vec<PathBuf>,
}

#[derive(Args)]
pub struct PatchArguments {
    #[command(flatten)]
    selection: ResultSelection,
    #[command(flatten)]
    point: PointArguments,
    /// Print a summary line for each file instead of the patch
    #[arg(long)]
    stat: bool,
    /// Make paths relative to the run's source directory, not to the root of its git worktree
    #[arg(long)]
    relative: bool,
    /// Include the runs that this one continues, also their changes that are already applied
    #[arg(long, conflicts_with = "point")]
    chain: bool,
}

#[derive(Args)]
pub struct ApplyArguments {
    #[command(flatten)]
    selection: ResultSelection,
    #[command(flatten)]
    point: PointArguments,
    /// The target directory [default: the directory that the workspace was copied from]
    #[arg(long = "to", value_name = "DIR")]
    target_directory: Option<PathBuf>,
    /// Check for conflicts, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Create the branches for the run's commits, and change no file
    #[arg(long, conflicts_with_all = ["exclude", "point"])]
    commits_only: bool,
    /// Also apply changes that remove a token or password which was hidden from the sandbox
    #[arg(long)]
    remove_secrets: bool,
    /// Also apply the changes that were applied while the run was live
    #[arg(long = "all")]
    includes_applied: bool,
}

#[derive(Args)]
pub struct ArtifactsArguments {
    #[command(flatten)]
    selection: ResultSelection,
    /// Copy the artifacts to this directory instead of listing them
    #[arg(long = "out", short = 'o', value_name = "DIR")]
    output_directory: Option<PathBuf>,
}

/// How to resolve `last` when no run belongs to the current directory's project.
#[derive(Clone, Copy, PartialEq)]
enum LastRunFallback {
    Fail,
    /// Selects the newest run. Used by commands that are read-only or have an explicit destination.
    UseNewest,
}

/// Returns the directory that holds the results of `run`.
fn find_results(home: &Home, run: &str, fallback: LastRunFallback) -> Result<RunDirectory> {
    locate_results(home, &find_run(&home.store, run, fallback)?)
}

fn find_run(store: &RunStore, run: &str, fallback: LastRunFallback) -> Result<RunDirectory> {
    if run == "last" { resolve_last_run(store, fallback) } else { Ok(store.find_run(run)?) }
}

/// Resolves `last` to the newest run of the current project.
pub fn find_project_run(store: &RunStore, run: &str) -> Result<RunDirectory> {
    find_run(store, run, LastRunFallback::Fail)
}

/// Resolves `last` to the newest run of the current project, or else of any.
pub fn find_readable_run(store: &RunStore, run: &str) -> Result<RunDirectory> {
    find_run(store, run, LastRunFallback::UseNewest)
}

/// Returns the directory that holds the results of `run`, and those results if the run is live or
/// `point` selects an earlier state.
fn collect_results(
    home: &Home,
    run: RunDirectory,
    point: &PointArguments,
) -> Result<(RunDirectory, Option<LiveResults>)> {
    let point = point.find_point(&run)?;
    let live_results = collect_live_results(&run)?;
    let directory = if live_results.is_some() { run.clone() } else { locate_results(home, &run)? };
    let Some(point) = point else { return Ok((directory, live_results)) };
    if live_results.is_none() {
        check_seal(&directory)?;
    }
    let PointResults { results, warnings } =
        compute_results_at(&run, &directory.open()?, live_results.as_ref(), point.event_count)?;
    for warning in warnings {
        output::print_status(&warning);
    }
    Ok((run, Some(results)))
}

fn resolve_last_run(store: &RunStore, fallback: LastRunFallback) -> Result<RunDirectory> {
    let newest_run = store.find_run("last")?;
    let directory = env::current_dir().context("cannot get the current directory")?;
    let project_run = find_last_run(store, &directory)?;
    if project_run.as_ref() == Some(&newest_run) {
        return Ok(newest_run);
    }
    let is_unresolved = project_run.is_none() && fallback == LastRunFallback::Fail;
    let run = project_run.unwrap_or(newest_run);
    let label = run.name.as_ref().unwrap_or(&run.id).clone();
    let source = get_source_directory(&run.open()?);
    if is_unresolved {
        let error =
            ResultsError::NoProjectRun { directory, newest_label: label, newest_source: source };
        return Err(error.into());
    }
    output::print_status(&format!("`last` is the run {label}, from {}", source.display()));
    Ok(run)
}

pub fn print_patch(home: &Home, arguments: &PatchArguments) -> Result<u8> {
    let PatchArguments { selection, point, stat, relative, chain } = arguments;
    let fallback = if *stat { LastRunFallback::UseNewest } else { LastRunFallback::Fail };
    let (directory, live_results) =
        collect_results(home, find_run(&home.store, &selection.run, fallback)?, point)?;
    let run = directory.open()?;
    if live_results.is_none() {
        check_seal(&directory)?;
    }
    let changes = match &live_results {
        Some(results) => ChangeSet::from_live(&run, results, &selection.exclude, *chain)?,
        None if *chain => ChangeSet::read_chain(&run, &selection.exclude)?,
        None => {
            ChangeSet::read_for_directory(&run, &selection.exclude, &get_source_directory(&run))?
        }
    };
    if *stat {
        let mut stdout = output::lock_stdout();
        for file in changes.summarize_files()? {
            writeln!(stdout, "{file}")?;
        }
        stdout.flush()?;
    } else {
        // `git apply` resolves paths from the worktree's root, also when run in a subdirectory.
        let source = get_source_directory(&run);
        let root = find_worktree_root(&source).filter(|_| !relative).unwrap_or(&source);
        output::print_sandbox_bytes(|writer| {
            Ok(changes.write_patch_with_prefix(writer, source.trim_prefix(root))?)
        })?;
        print_git_apply_warnings(&changes, root)?;
    }
    for notice in changes.list_notices()? {
        output::print_status(&notice.to_string());
    }
    print_withheld_paths(changes.withheld());
    Ok(print_skipped_files(changes.skipped()))
}

/// `root` is the directory that the patch's paths are relative to.
fn print_git_apply_warnings(changes: &ChangeSet, root: &Path) -> Result<()> {
    for path in changes.list_secret_conflicts()? {
        output::print_status(&format!(
            "{path}: `git apply` may reject this, since the patch lacks your secret; `alibi apply` keeps it"
        ));
    }
    if let Ok(directory) = env::current_dir()
        && directory.starts_with(root)
        && let outside_count @ 1.. = changes.count_paths_outside(&directory)
    {
        output::print_status(&format!(
            "in this directory `git apply` would skip {}; run it in {}",
            format_count(outside_count, "file"),
            root.display()
        ));
    }
    Ok(())
}

pub fn apply_changes(home: &Home, arguments: &ApplyArguments) -> Result<u8> {
    let ApplyArguments {
        selection,
        point,
        target_directory,
        dry_run,
        commits_only,
        remove_secrets,
        includes_applied,
    } = arguments;
    let fallback =
        if target_directory.is_some() { LastRunFallback::UseNewest } else { LastRunFallback::Fail };
    let run = find_run(&home.store, &selection.run, fallback)?;
    let _lock = WorkspaceLock::acquire(&run)?;
    let (run, live_results) = collect_results(home, run, point)?;
    let trusted_signers = &home.store.keys().list_trusted_signers()?;
    let report = run_with_deferred_signals(|is_cancelled| {
        let options = ApplyOptions {
            target_directory: target_directory.as_deref(),
            trusted_signers,
            exclude: &selection.exclude,
            dry_run: *dry_run,
            commits_only: *commits_only,
            removes_secrets: *remove_secrets,
            live_results: live_results.as_ref(),
            includes_applied: *includes_applied,
            is_cancelled: Some(is_cancelled),
        };
        alibi_results::apply_run(&run, &options)
    })?;
    let code = print_apply_report(&report, if *dry_run { "would change" } else { "changed" })?;
    for import in &report.commits {
        print_commit_import(import, *dry_run);
    }
    let has_failed_import = report.commits.iter().any(|import| import.outcome.is_err());
    Ok(if has_failed_import { exit_code::NEGATIVE_RESULT } else { code })
}

/// Lets `write_files` roll back before a signal terminates this process. Repeated signals are
/// deferred too, since a closing terminal sends more than one.
fn run_with_deferred_signals(
    write_files: impl FnOnce(&dyn Fn() -> bool) -> alibi_results::Result<ApplyReport>,
) -> Result<ApplyReport> {
    let received_signal = Arc::<AtomicUsize>::default();
    for signal in TERMINATION_SIGNALS {
        signal_hook::flag::register_usize(signal, received_signal.clone(), signal as usize)
            .context("cannot install signal handlers")?;
    }
    let result = write_files(&|| received_signal.load(Ordering::Relaxed) != 0);
    if let Err(error @ ResultsError::Cancelled) = &result {
        output::print_status(&error.to_string());
        signal_hook::low_level::emulate_default_handler(
            received_signal.load(Ordering::Relaxed) as i32
        )?;
    }
    Ok(result?)
}

/// Copies the artifacts to the output directory, or lists them if there is none.
pub fn export_artifacts(home: &Home, arguments: &ArtifactsArguments) -> Result<u8> {
    let ArtifactsArguments { selection, output_directory } = arguments;
    let run = find_results(home, &selection.run, LastRunFallback::UseNewest)?;
    if let Some(directory) = output_directory {
        let report = run_with_deferred_signals(|is_cancelled| {
            let options = ApplyOptions {
                exclude: &selection.exclude,
                is_cancelled: Some(is_cancelled),
                ..Default::default()
            };
            write_artifacts(&run, directory, &options)
        })?;
        return print_apply_report(&report, "wrote");
    }
    let mut rows = vec![["SIZE".into(), "PATH".into()]];
    for artifact in alibi_results::list_artifacts(&run.open()?)? {
        let path = artifact.path.to_string();
        if selection.exclude.iter().any(|excluded_path| Path::new(&path).starts_with(excluded_path))
        {
            continue;
        }
        let size = match artifact.size {
            Ok(byte_count) => ByteSize(byte_count).to_string(),
            Err(missing_reason) => missing_reason.to_string(),
        };
        rows.push([size, path]);
    }
    let mut stdout = output::lock_stdout();
    output::write_table(&mut stdout, &rows)?;
    stdout.flush()?;
    Ok(exit_code::SUCCESS)
}

/// Returns the exit code.
fn print_apply_report(report: &ApplyReport, verb: &str) -> Result<u8> {
    match report.recovery {
        Some(JournalRecovery::RolledBack) => {
            output::print_status("first rolled back an interrupted apply")
        }
        Some(JournalRecovery::Completed) => {
            output::print_status("first completed an interrupted apply")
        }
        None => {}
    }
    let mut stdout = output::lock_stdout();
    let write_result = report.files.iter().try_for_each(|file| writeln!(stdout, "{file}"));
    output::finish_output(&mut stdout, write_result)?;
    let files = format_count(report.changed_count, "file");
    output::print_status(&format!("{verb} {files} in {}", report.directory.display()));
    if report.changed_count == 0 && !report.files.is_empty() {
        output::print_status("every file is already up to date");
    }
    for path in &report.merged {
        output::print_status(&format!("{path}: merged with your own edits"));
    }
    for notice in &report.notices {
        output::print_status(&notice.to_string());
    }
    print_withheld_paths(&report.withheld);
    Ok(print_skipped_files(&report.skipped))
}

fn print_commit_import(import: &CommitImport, is_dry_run: bool) {
    let directory = import.directory.display();
    let branches = match &import.outcome {
        Ok(Some(branches)) => branches,
        Ok(None) => {
            return output::print_status(&format!(
                "the run's commits were not imported, since {directory} is not a git repository; \
                 to create one, run `git init` there and apply again"
            ));
        }
        Err(reason) => {
            return output::print_status(&format!(
                "cannot import the commits into {directory}: {reason}"
            ));
        }
    };
    for branch in branches {
        let name = &branch.name;
        let commit_id = format!("{:.12}", branch.commit_id);
        output::print_status(&match branch.status {
            BranchStatus::Created if is_dry_run => {
                format!("would create branch {name} in {directory}")
            }
            BranchStatus::Created => format!("created branch {name} at {commit_id} in {directory}"),
            BranchStatus::Updated if is_dry_run => {
                format!("would update branch {name} in {directory}")
            }
            BranchStatus::Updated => format!("updated branch {name} to {commit_id} in {directory}"),
            BranchStatus::Unchanged => format!("branch {name} is at {commit_id} already"),
            BranchStatus::Moved => {
                format!("branch {name} has moved from the run's {commit_id}, and was not updated")
            }
        });
    }
}

/// Returns the exit code.
fn print_skipped_files(files: &[SkippedFile]) -> u8 {
    for file in files {
        output::print_status(&format!("skipped {file}"));
    }
    if files.is_empty() { exit_code::SUCCESS } else { exit_code::NEGATIVE_RESULT }
}

fn print_withheld_paths(paths: &[TargetPath]) {
    for path in paths {
        output::print_status(&format!(
            "left out {path}, since it would change how git or alibi behaves"
        ));
    }
}
