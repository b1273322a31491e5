//! `alibi gc`.

use std::time::SystemTime;

use alibi_diff::RunAnalysis;
use alibi_engine::{Home, kept_state, recovery, remove_log};
use alibi_recorder::{Integrity, RetentionPlan, RetentionRule, RunDirectory};
use alibi_schemas::manifest::{HumanDuration, HumanSize};
use alibi_schemas::text::format_count;
use alibi_schemas::{Conclusion, RetestStatus, Severity};
use alibi_view::describe;
use anyhow::Result;
use bytesize::ByteSize;
use clap::{ArgGroup, Args};

use crate::output;

#[derive(Args)]
#[command(group = ArgGroup::new("rule").required(true).multiple(true))]
#[command(
    after_help = "A run is deleted if it matches any of the rules. Live runs are never deleted."
)]
pub struct GcArguments {
    /// Delete runs that ended longer ago than this, such as 30d
    #[arg(long, group = "rule", value_name = "AGE")]
    older_than: Option<HumanDuration>,
    /// Delete all but the newest COUNT runs
    #[arg(long, group = "rule", value_name = "COUNT")]
    keep: Option<usize>,
    /// Delete all but the newest runs that fit in this total size
    #[arg(long, group = "rule", value_name = "SIZE")]
    max_size: Option<HumanSize>,
    /// Delete only file content, HTTP bodies and output. The runs still verify
    #[arg(long)]
    blobs_only: bool,
    /// Also delete runs that have a finding of `medium` or above, are corrupt, or lost their transcript
    #[arg(long)]
    flagged_too: bool,
    /// Also delete runs with changes, commits or artifacts that have not been applied
    #[arg(long)]
    unapplied_too: bool,
    /// List the matching runs, and delete nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn delete_old_runs(home: &Home, arguments: &GcArguments) -> Result<()> {
    let rule = RetentionRule {
        max_age: arguments.older_than.map(|age| age.0),
        max_run_count: arguments.keep,
        max_total_bytes: arguments.max_size.map(|size| size.0),
        deletes_blobs_only: arguments.blobs_only,
    };
    let mut flagged_count = 0;
    let mut unapplied_count = 0;
    let plan = rule.build_plan(&home.store, SystemTime::now().into(), |run| {
        if !arguments.flagged_too && is_flagged(run) {
            flagged_count += 1;
            true
        } else if !arguments.unapplied_too && has_unapplied_work(home, run) {
            unapplied_count += 1;
            true
        } else {
            false
        }
    })?;
    print_plan(&plan)?;
    if !arguments.dry_run {
        plan.execute(&home.store)?;
        for run in plan.runs() {
            kept_state::remove_kept_state(&home.cache, &run.directory.id)?;
            if !arguments.blobs_only {
                remove_log(&home.store, &run.directory.id);
            }
        }
        kept_state::evict_kept_states(&home.cache, kept_state::read_max_state_bytes()?);
    }
    recovery::remove_obsolete_drives(&home.cache);

    let verb = if arguments.dry_run { "would delete" } else { "deleted" };
    let scope = if arguments.blobs_only { "the blobs of " } else { "" };
    let mut message = format!("{verb} {scope}{}", format_count(plan.runs().len(), "run"));
    if flagged_count > 0 {
        message += &format!(
            "; kept {} with findings, corruption or a lost transcript, which --flagged-too deletes",
            format_count(flagged_count, "run")
        );
    }
    output::print_status(&message);
    if unapplied_count > 0 {
        let runs = format_count(unapplied_count, "run");
        output::print_status(&format!(
            "kept {runs} with unapplied work, which --unapplied-too deletes"
        ));
    }
    Ok(())
}

fn print_plan(plan: &RetentionPlan) -> Result<()> {
    let mut rows = Vec::new();
    for run in plan.runs() {
        rows.push([
            run.summary.label().into(),
            describe::format_local_time(run.summary.started),
            ByteSize(run.reclaimed_bytes).to_string(),
        ]);
    }
    let mut stdout = output::lock_stdout();
    let write_result = output::write_table(&mut stdout, &rows);
    Ok(output::finish_output(&mut stdout, write_result)?)
}

/// Returns whether an incident review could need `run`: it is corrupt or unreadable, has lost its
/// transcript, has a finding of medium severity or above, or is a failed retest.
fn is_flagged(run: &RunDirectory) -> bool {
    let is_intact = run.verify().is_ok_and(|verification| {
        matches!(verification.integrity, Integrity::Sealed | Integrity::Unsealed { .. })
    });
    if !is_intact {
        return true;
    }
    let Ok(reader) = run.open() else { return true };
    // A retest has no agent, and its own edits to the tests are not findings.
    if reader.plan().retest.is_some() {
        return reader
            .to_retest()
            .is_some_and(|retest| retest.outcome.status == RetestStatus::Failed);
    }
    let Ok(analysis) = RunAnalysis::from_run(reader) else {
        return true;
    };
    let transcript = analysis.build_transcript();
    let conclusion = analysis.compute_diff(&transcript).report.compute_conclusion(Severity::Medium);
    analysis.is_transcript_missing(&transcript) || matches!(conclusion, Conclusion::Differs(_))
}

/// A run that cannot be checked counts as unapplied, unless it is corrupt: `is_flagged` covers that.
fn has_unapplied_work(home: &Home, run: &RunDirectory) -> bool {
    if recovery::is_pending(home, run) {
        return true;
    }
    let results = run.find_recovered().unwrap_or_else(|| run.clone());
    match alibi_results::has_unapplied_files(&results) {
        Ok(has_unapplied_files) => has_unapplied_files,
        Err(alibi_results::Error::Store(alibi_recorder::Error::Corrupt { .. })) => false,
        Err(error) => {
            tracing::warn!(run_id = run.id, %error, "cannot check for unapplied work; keeping the run");
            true
        }
    }
}
