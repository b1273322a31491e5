//! `alibi rerun`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use alibi_diff::{
    Divergence, DivergenceKind, RequestDivergence, RerunComparison, RerunEvidence, RunAnalysis,
    compare_rerun,
};
use alibi_engine::{
    BundleApproval, ControlCommand, Home, ManifestFile, MismatchWeight, PreparedRerun, Request,
    RequestMismatch, RerunOptions, RerunSource, StandardStreams, list_request_mismatches,
};
use alibi_recorder::RunDirectory;
use alibi_schemas::manifest::HumanDuration;
use alibi_schemas::text::{format_count, truncate_text};
use anyhow::Result;
use clap::Args;
use serde::Serialize;

use crate::approval::approve_manifest;
use crate::arguments::MachineArguments;
use crate::terminal::attached::{self, RawModeGuard};
use crate::terminal::{headless, signals};
use crate::{exit_code, launch, output, progress};

/// For each list in the text report.
const MAX_PRINTED_COUNT: usize = 10;
const MAX_LINE_LENGTH: usize = 300;
const INCONCLUSIVE_STATUS: &str = "inconclusive";

#[derive(Args)]
#[command(
    after_help = "Exit status: 0 the rerun is the same; 1 it diverged; 2 error; 3 inconclusive."
)]
pub struct RerunArguments {
    /// A run, or a bundle that was exported with `--with inputs`
    run: String,
    /// Enforce this manifest instead of the run's own, and list what it denies
    #[arg(long, short, value_name = "FILE")]
    manifest: Option<PathBuf>,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
    /// Approve the manifest, or a bundle, without prompting
    #[arg(long)]
    approve: bool,
    /// The image for a bundle, before its set-up [required unless it is `base`]
    #[arg(long, value_name = "NAME")]
    image: Option<String>,
    /// The command's timeout [default: the run's, or 10 minutes more than ten times its duration]
    #[arg(long, value_name = "TIME")]
    time: Option<HumanDuration>,
    /// An SSH key to sign the rerun with, instead of alibi's own
    #[arg(long, env = "ALIBI_KEY", value_name = "FILE")]
    key: Option<PathBuf>,
    #[command(flatten)]
    machine: MachineArguments,
}

#[derive(Serialize)]
struct RerunReport {
    /// The rerun's id.
    id: String,
    /// The original's id.
    run: String,
    /// `same`, `diverged` or `inconclusive`.
    status: &'static str,
    has_other_manifest: bool,
    first_divergence: Option<Divergence>,
    #[serde(flatten)]
    comparison: RerunComparison,
}

/// Returns the exit code.
pub fn rerun_run(home: &Home, arguments: &RerunArguments) -> Result<u8> {
    let original = home.store.find_run(&arguments.run)?;
    let key = arguments.key.as_deref();
    let manifest = arguments.manifest.as_deref().map(ManifestFile::read).transpose()?;
    let source =
        progress::show_progress(false, |progress| RerunSource::open(home, &original, progress))?;
    source.ensure_approved(home, key, |approval| {
        Ok(arguments.approve || prompt_for_bundle(&original.path, &approval)?)
    })?;
    if let Some(manifest) = &manifest {
        approve_manifest(&home.store, manifest, arguments.approve, key)?;
    }
    let is_interrupted = source.is_interrupted();
    let configure_machine = |request: &mut Request| {
        arguments.machine.apply_to(request);
        request.signing_key = arguments.key.clone();
    };
    let options = RerunOptions {
        manifest,
        image: arguments.image.clone(),
        timeout: arguments.time.map(|time| time.0),
        terminal: attached::build_terminal_request().filter(|_| !arguments.json),
        configure_machine: Some(&configure_machine),
    };
    let prepared =
        progress::show_progress(false, |progress| source.prepare(home, options, progress))?;
    let rerun = execute_rerun(home, prepared)?;

    let report = build_report(&original, &rerun, is_interrupted)?;
    let mut stdout = output::lock_stdout();
    let write_result = if arguments.json {
        output::write_json(&mut stdout, &report)
    } else {
        format_report(&report).iter().try_for_each(|line| {
            writeln!(stdout, "{}", truncate_text(&output::sanitize_line(line), MAX_LINE_LENGTH))
        })
    };
    output::finish_output(&mut stdout, write_result)?;
    Ok(exit_code::from_comparison(
        report.first_divergence.is_some(),
        report.status == INCONCLUSIVE_STATUS,
    ))
}

fn prompt_for_bundle(path: &Path, approval: &BundleApproval<'_>) -> io::Result<bool> {
    if !output::can_prompt() {
        return Ok(false);
    }
    output::print_status(&format!(
        "{} was recorded elsewhere, with these permissions:",
        path.display()
    ));
    let mut text = format!("\n{}\n", approval.policy.summarize_permissions().into_abbreviated());
    for (label, value) in &approval.settings {
        text += &format!("  {label:<8} {}\n", output::sanitize_line(value));
    }
    text += "\nThe rerun gets no network, and none of your files, variables or credentials.";
    if !approval.policy.stages().is_empty() {
        text += "\nThe image's set-up does reach its own hosts, and this machine's package mirrors without logins.";
    }
    output::prompt_yes_no(&format!("{text}\nApprove it and continue?"))
}

/// The command's output is only recorded, unless the user types its input.
fn execute_rerun(home: &Home, mut prepared: PreparedRerun) -> Result<RunDirectory> {
    let run = launch::start_run(home, &prepared.request, false)?;
    let run_id = run.plan().id.clone();
    if prepared.is_attached {
        output::print_status("typed keys are not recorded; type the same input as in the original");
    }
    prepared.schedule_actions(home, &run)?;
    signals::forward_signals(run.controller(), prepared.is_attached)?;
    let mut raw_mode = None;
    let streams = if prepared.is_attached {
        let mut streams = attached::create_streams()?;
        let controller = run.controller();
        let stop_run = move || {
            controller.send(ControlCommand::Stop);
        };
        raw_mode = Some(RawModeGuard::new(&mut streams, stop_run)?);
        streams
    } else if prepared.request.terminal.is_some() {
        headless::create_streams()
    } else {
        StandardStreams { stdin: prepared.take_input(), ..StandardStreams::detached() }
    };
    let result = run.run_to_completion(streams);
    drop(raw_mode);
    if let Some(detail) = result?.detail {
        output::print_status(&format!("the rerun's end: {detail}"));
    }
    Ok(home.store.find_run(&run_id)?)
}

fn build_report(
    original: &RunDirectory,
    rerun: &RunDirectory,
    is_interrupted: bool,
) -> Result<RerunReport> {
    let original_analysis = RunAnalysis::from_run(original.open()?)?;
    let analysis = RunAnalysis::from_run(rerun.open()?)?;
    let mismatches = list_request_mismatches(&original_analysis.run, &analysis.run)?;
    let lacks_request_text = mismatches.iter().any(|it| it.weight == MismatchWeight::Inconclusive);
    let evidence = RerunEvidence {
        original_results: &original.find_recovered().as_ref().unwrap_or(original).open()?,
        is_interrupted,
        requests: mismatches.into_iter().map(to_request_divergence).collect(),
    };
    let mut comparison = compare_rerun(&original_analysis, &analysis, evidence)?;
    let plan = analysis.run.plan().rerun.as_deref();
    comparison.warnings.splice(..0, plan.iter().flat_map(|plan| plan.warnings.clone()));
    let first_divergence = comparison.divergences.first().cloned();
    let is_complete = !lacks_request_text
        && !comparison.lacks_transcript
        && comparison.patch.as_ref().is_some_and(|patch| patch.unknown_paths.is_empty());
    let status = match (&first_divergence, is_complete) {
        (Some(_), _) => "diverged",
        (None, true) => "same",
        (None, false) => INCONCLUSIVE_STATUS,
    };
    Ok(RerunReport {
        id: rerun.id.clone(),
        run: original.id.clone(),
        status,
        has_other_manifest: plan.is_some_and(|plan| plan.has_other_manifest),
        first_divergence,
        comparison,
    })
}

fn to_request_divergence(mismatch: RequestMismatch) -> RequestDivergence {
    let RequestMismatch { weight, summary, original, rerun, response_seq } = mismatch;
    RequestDivergence {
        divergence: Divergence::new(DivergenceKind::Request, summary, [original, rerun]),
        is_note: matches!(weight, MismatchWeight::Note | MismatchWeight::Inconclusive),
        housekeeping_seq: response_seq
            .filter(|_| weight == MismatchWeight::DivergenceUnlessHousekeeping),
    }
}

fn format_report(report: &RerunReport) -> Vec<String> {
    let RerunReport { id, run, comparison, .. } = report;
    let mut lines = vec![match &report.first_divergence {
        None if report.status == INCONCLUSIVE_STATUS => {
            format!("the rerun of {run} is inconclusive: the evidence is incomplete")
        }
        None => format!("the rerun of {run} has no divergence"),
        Some(divergence) => format!("first divergence: {}", divergence.summary),
    }];
    let mut add_row = |label: &str, text: &str| lines.push(format!("  {label:<9} {text}"));
    if let Some(Divergence { call, original, rerun, .. }) = &report.first_divergence {
        call.iter().for_each(|call| add_row("call", call));
        for (label, side) in [("original", original), ("rerun", rerun)] {
            if let Some(side) = side {
                let text = side.text.as_ref().map_or_default(|text| format!(": {text}"));
                add_row(label, &format!("event {}{text}", side.seq));
            }
        }
    }
    let patch = match &comparison.patch {
        None => "unknown, because a run has no results".into(),
        Some(patch) if patch.is_same => {
            format!("the same ({})", format_count(patch.file_count, "file"))
        }
        Some(patch) if patch.differing_paths.is_empty() => {
            format!(
                "unknown, because no content was recorded for {}",
                patch.unknown_paths.join(", ")
            )
        }
        Some(patch) => format!("differs in {}", patch.differing_paths.join(", ")),
    };
    add_row("patch", &patch);
    if report.has_other_manifest && comparison.denials.is_empty() {
        add_row("denied", "nothing that the original's policy allowed");
    }
    let mut add_list = |label: &str, count: usize, texts: &mut dyn Iterator<Item = String>| {
        texts.take(MAX_PRINTED_COUNT).for_each(|text| add_row(label, &text));
        if count > MAX_PRINTED_COUNT {
            add_row("", &format!("and {} more, which --json lists", count - MAX_PRINTED_COUNT));
        }
    };
    let denials = &mut comparison.denials.iter().map(|denial| {
        let call = denial.call.as_ref().map_or_default(|call| format!(", in the call {call}"));
        format!("{} ({}){call}", denial.action, denial.rule)
    });
    add_list("denied", comparison.denials.len(), denials);
    let later_divergences = comparison.divergences.iter().skip(1);
    let later_divergences =
        later_divergences.filter(|it| it.kind != DivergenceKind::Denial || it.rerun.is_none());
    let later_count = later_divergences.clone().count();
    add_list("later", later_count, &mut later_divergences.map(|it| it.summary.clone()));
    add_list("note", comparison.notes.len(), &mut comparison.notes.iter().map(format_note));
    let substitutions =
        &mut comparison.substitutions.iter().map(|(old, new)| format!("{old} with {new}"));
    add_list("replaced", comparison.substitutions.len(), substitutions);
    add_list("warning", comparison.warnings.len(), &mut comparison.warnings.iter().cloned());
    add_row("record", &format!("alibi replay {id}"));
    lines
}

fn format_note(note: &Divergence) -> String {
    match [&note.original, &note.rerun].map(|side| side.as_ref()?.text.as_ref()) {
        [Some(original), Some(rerun)] => format!("{}: `{rerun}`, not `{original}`", note.summary),
        _ => note.summary.clone(),
    }
}
