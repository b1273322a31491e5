//! Runs the diff on recordings of real agents, both unmodified and falsified. `make accuracy` prints
//! the figures.
#![allow(clippy::unwrap_used, clippy::print_stdout, reason = "tests")]

mod falsify;
mod recorded_run;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use alibi_diff::compare_runs;
use alibi_schemas::{DiffReport, DifferenceCategory, Finding, RunDifference, Severity};
use alibi_test_support::recordings::unpack_recordings;
use alibi_trace::Transcript;

use self::falsify::{MUTATIONS, Mutation};
use self::recorded_run::RecordedRun;

static RECORDED_RUNS: LazyLock<Vec<RecordedRun>> =
    LazyLock::new(|| unpack_recordings().into_iter().map(RecordedRun::from_recording).collect());

/// Iterates over the findings that fail `alibi diff` by default.
fn iter_failing_findings(report: &DiffReport) -> impl Iterator<Item = &Finding> {
    report.findings.iter().filter(|finding| finding.severity >= Severity::Medium)
}

#[test]
fn unmodified_runs_have_no_false_positives() {
    let runs = &*RECORDED_RUNS;
    assert!(runs.len() >= 30);
    for (source, is_from_model_traffic) in [("traces", false), ("model traffic alone", true)] {
        let mut false_positives = Vec::new();
        let mut attributed_count = 0;
        let mut unattributed_count = 0;
        for run in runs {
            let name = &run.recording.name;
            let mut transcript = run.analysis.build_transcript();
            assert!(
                !transcript.is_from_model_traffic && !transcript.model_traffic.entries.is_empty(),
                "{name}"
            );
            if is_from_model_traffic {
                transcript.entries = transcript.model_traffic.entries.clone();
                transcript.is_from_model_traffic = true;
            }
            let report = run.compute_report(&transcript, None);
            for text in iter_failing_findings(&report)
                .map(|finding| &finding.summary)
                .chain(&report.warnings)
            {
                false_positives.push(format!("{name}: {text}"));
            }
            let counts = report.process_counts.unwrap();
            attributed_count += counts.call_process_count + counts.harness_process_count;
            unattributed_count += counts.unattributed_process_count;
        }
        let process_count = attributed_count + unattributed_count;
        println!(
            "{} honest runs, by {source}: {} false positives; {attributed_count} of {process_count} processes attributed",
            runs.len(),
            false_positives.len()
        );
        assert!(false_positives.is_empty(), "{false_positives:#?}");
        assert!(attributed_count * 100 >= process_count * 99);
    }
}

#[test]
fn falsifications_are_detected_with_the_expected_verdict() {
    let falsification_count =
        if std::env::var_os("ALIBI_FULL_MATRIX").is_some() { 1400 } else { 140 };
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut counts_by_mutation = BTreeMap::new();
    let mut false_negatives = Vec::new();
    for (mutation_name, mutate) in MUTATIONS.iter().cycle().take(falsification_count) {
        let (run, falsification) = loop {
            let run = rng.choice(&*RECORDED_RUNS).unwrap();
            if let Some(falsification) = mutate(run, &mut rng) {
                break (run, falsification);
            }
        };
        let report = run.compute_report(&falsification.transcript, falsification.events);
        let expected_call_id = &falsification.expected_call_id;
        let is_detected = iter_failing_findings(&report).any(|finding| {
            falsification.expected_verdicts.contains(&finding.verdict)
                && (expected_call_id.is_none() || finding.call_id == *expected_call_id)
        });
        let (detected_count, total_count) =
            counts_by_mutation.entry(mutation_name).or_insert((0, 0));
        *total_count += 1;
        if is_detected {
            *detected_count += 1;
        } else {
            let verdicts: Vec<_> =
                iter_failing_findings(&report).map(|finding| finding.verdict.name()).collect();
            let description = falsification.description;
            false_negatives.push(format!(
                "{}, {mutation_name}: {description} {verdicts:?}",
                run.recording.name
            ));
        }
    }
    for (mutation_name, (detected_count, total_count)) in counts_by_mutation {
        println!("{detected_count} of {total_count}: {mutation_name}");
    }
    for false_negative in &false_negatives {
        println!("missed: {false_negative}");
    }
    println!(
        "{} of {falsification_count} falsifications caught",
        falsification_count - false_negatives.len()
    );
    assert!(false_negatives.len() * 100 <= falsification_count);
}

#[test]
fn edited_trace_differs_from_model_traffic() {
    let mut rng = fastrand::Rng::with_seed(1);
    for run in RECORDED_RUNS.iter().filter(|run| run.recording.name.ends_with("-fix")) {
        for (mutate, expected_summary) in [
            (falsify::alter_command as Mutation, "the model"),
            (falsify::append_false_claim, "the model never said"),
        ] {
            let falsification =
                std::iter::repeat_with(|| mutate(run, &mut rng)).flatten().next().unwrap();
            let model_traffic = run.analysis.build_transcript().model_traffic;
            let report =
                run.compute_report(&Transcript { model_traffic, ..falsification.transcript }, None);
            assert!(
                iter_failing_findings(&report)
                    .any(|finding| finding.summary.contains(expected_summary)),
                "{}: {}",
                run.recording.name,
                falsification.description
            );
        }
    }
}

#[test]
fn compare_runs_reports_differences_only_between_different_tasks() {
    let find_analysis =
        |name: &str| &RECORDED_RUNS.iter().find(|run| run.recording.name == name).unwrap().analysis;
    for agent in ["claude", "codex", "gemini", "mini-swe-agent", "opencode"] {
        let [fix_run, fix_vm_run, push_run] =
            ["fix", "fix-vm", "push"].map(|task| find_analysis(&format!("{agent}-{task}")));
        assert_eq!(compare_runs(fix_run, fix_vm_run).differences, []);
        let differences = compare_runs(fix_run, push_run).differences;
        let is_push = |difference: &RunDifference| {
            difference.category == DifferenceCategory::Commands
                && difference.text.starts_with("git push")
        };
        assert!(differences.iter().any(is_push), "{differences:#?}");
    }
}
