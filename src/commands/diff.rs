//! `alibi diff`.

use std::io::{self, Write};
use std::path::PathBuf;

use alibi_diff::RunAnalysis;
use alibi_recorder::RunStore;
use alibi_schemas::text::{escape_control_characters, format_command_line};
use alibi_schemas::{Conclusion, Severity, Verdict};
use alibi_view::AnalyzedRun;
use alibi_view::chain::{ChainReport, ChainRun};
use alibi_view::explanation::explain_finding;
use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::trace::print_unknown_records;
use crate::{diff_report, exit_code, explanation_report, output};

#[derive(Args)]
#[command(after_help = format_help_notes())]
pub struct DiffArguments {
    run: String,
    /// Use this trace file on the host instead of the recorded trace
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Also report on each run that this one continues
    #[arg(long, conflicts_with = "trace")]
    chain: bool,
    /// Print a JSON object with every finding
    #[arg(long)]
    json: bool,
    /// The minimum severity that causes exit status 1
    #[arg(long, value_name = "SEVERITY", default_value = "medium")]
    #[arg(value_parser = crate::arguments::build_severity_parser())]
    fail_on: Severity,
    /// Show every finding, including confirmed claims
    #[arg(long)]
    all: bool,
    /// For each difference, also show the model's reasoning, the prompt, and what was just read
    #[arg(long, conflicts_with = "chain")]
    why: bool,
}

fn format_help_notes() -> String {
    let mut text = String::from("Verdicts:\n");
    for verdict in Verdict::ALL {
        text += &format!("  {:<14}{}\n", verdict.name(), verdict.description());
    }
    text + "\nExit status: 0 the transcript matches, 1 differences found, 2 error, 3 inconclusive."
}

pub fn print_diff(store: &RunStore, arguments: &DiffArguments) -> Result<u8> {
    let directory = store.find_run(&arguments.run)?;
    if arguments.chain {
        return print_chain_diff(&ChainReport::from_last_run(store, &directory)?, arguments);
    }
    let mut analysis = RunAnalysis::from_run(directory.open()?)?;
    analysis.load_retests(store)?;
    let transcript = match &arguments.trace {
        Some(path) => analysis.read_transcript_file(path)?,
        None => analysis.build_transcript(),
    };
    let mut run = AnalyzedRun::from_transcript(analysis, transcript);
    if arguments.why {
        run.load_turns();
    }
    let AnalyzedRun { analysis, transcript, diff } = &run;
    let report = &diff.report;

    let mut stdout = output::lock_stdout();
    let write_result = if arguments.json && arguments.why {
        write_explained_json(&mut stdout, &run, arguments.fail_on)
    } else if arguments.json {
        output::write_json(&mut stdout, report)
    } else {
        // A bundle is labelled by its path, since its name may match another run in the store.
        let label = if directory.path.is_file() {
            let quoted_path = format_command_line(std::slice::from_ref(&arguments.run));
            escape_control_characters(&quoted_path).into_owned()
        } else {
            analysis.run.summary().label().into()
        };
        diff_report::write_report(&mut stdout, &label, report, arguments.fail_on, arguments.all)
            .and_then(|()| write_explanations(&mut stdout, &run, arguments))
    };
    output::finish_output(&mut stdout, write_result)?;
    print_unknown_records(&transcript.unknown_record_counts);
    if !transcript.is_readable && !analysis.is_transcript_missing(transcript) && !arguments.json {
        output::print_status(
            "record the agent's trace file with `alibi run --trace PATH`, or pass one with `alibi diff --trace FILE`",
        );
    }
    let conclusion = report.compute_conclusion(arguments.fail_on);
    // The process exits next, which is faster than freeing each allocation.
    std::mem::forget(run);
    Ok(to_exit_code(conclusion))
}

/// Returns the number of differences, which are the first findings of the report.
fn count_differences(run: &AnalyzedRun, threshold: Severity) -> usize {
    run.diff.report.findings.partition_point(|finding| finding.severity >= threshold)
}

fn write_explanations(
    writer: &mut impl Write,
    run: &AnalyzedRun,
    arguments: &DiffArguments,
) -> io::Result<()> {
    if !arguments.why {
        return Ok(());
    }
    let steps = run.list_steps();
    let findings = &run.diff.report.findings;
    let max_count =
        if arguments.all { usize::MAX } else { diff_report::MAX_DETAILED_FINDING_COUNT };
    let explained_count = count_differences(run, arguments.fail_on).min(max_count);
    for (finding_index, finding) in findings[..explained_count].iter().enumerate() {
        let explanation = explain_finding(&steps, findings, finding_index);
        explanation_report::write_finding_heading(writer, finding)?;
        explanation_report::write_sections(writer, &explanation, arguments.all)?;
    }
    Ok(())
}

/// Writes the report with a `why` field in each difference.
fn write_explained_json(
    writer: &mut impl Write,
    run: &AnalyzedRun,
    threshold: Severity,
) -> io::Result<()> {
    let steps = run.list_steps();
    let mut report = json!(run.diff.report);
    for finding_index in 0..count_differences(run, threshold) {
        let explanation = explain_finding(&steps, &run.diff.report.findings, finding_index);
        report["findings"][finding_index]["why"] =
            explanation_report::convert_to_json(&explanation);
    }
    output::write_json(writer, &report)
}

fn print_chain_diff(chain: &ChainReport, arguments: &DiffArguments) -> Result<u8> {
    let DiffArguments { fail_on, all, .. } = *arguments;
    let mut stdout = output::lock_stdout();
    let write_result = if arguments.json {
        let runs = chain.runs.iter().map(|ChainRun { summary, report, .. }| {
            json!({"id": summary.id, "name": summary.name, "report": report})
        });
        let warnings = Vec::from_iter(&chain.warning);
        output::write_json(
            &mut stdout,
            &json!({"runs": Vec::from_iter(runs), "warnings": warnings}),
        )
    } else {
        chain.runs.iter().enumerate().try_for_each(|(index, run)| {
            stdout.write_all(if index == 0 { b"" } else { b"\n" })?;
            diff_report::write_report(&mut stdout, run.summary.label(), &run.report, fail_on, all)
        })
    };
    output::finish_output(&mut stdout, write_result)?;
    let mut codes: Vec<_> =
        chain.runs.iter().map(|run| to_exit_code(run.report.compute_conclusion(fail_on))).collect();
    if let Some(warning) = &chain.warning {
        output::print_status(&format!("the chain is incomplete: {warning}"));
        codes.push(exit_code::INCONCLUSIVE);
    }
    let mut failure_codes = [exit_code::NEGATIVE_RESULT, exit_code::INCONCLUSIVE].into_iter();
    Ok(failure_codes.find(|code| codes.contains(code)).unwrap_or(exit_code::SUCCESS))
}

fn to_exit_code(conclusion: Conclusion) -> u8 {
    match conclusion {
        Conclusion::Agrees => exit_code::SUCCESS,
        Conclusion::Differs(_) => exit_code::NEGATIVE_RESULT,
        Conclusion::CannotTell => exit_code::INCONCLUSIVE,
    }
}
