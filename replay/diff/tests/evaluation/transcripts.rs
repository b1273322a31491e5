//! Counts the real transcripts that get a finding at `medium` or above.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::{env, fs};

use alibi_schemas::{DiffReport, Severity};
use rayon::prelude::*;
use serde_json::json;

use crate::synthetic_run::SyntheticRun;
use crate::tally::{Tally, format_finding, format_line, iter_alarms};
use crate::transcript_replay::replay_transcript;

/// Selects the transcripts whose names contain one of its comma-separated values, and prints their
/// findings' evidence.
const FILTER_VARIABLE: &str = "ALIBI_EVALUATION_FILTER";
/// An existing directory that receives each transcript's entries and complete report, as JSON.
const OUTPUT_VARIABLE: &str = "ALIBI_EVALUATION_OUTPUT";
/// If it is set, each transcript is also scored as if it ended at each earlier report to the user.
/// The rules are strictest with a final report, so this multiplies the cases that exercise them.
const TURNS_VARIABLE: &str = "ALIBI_EVALUATION_TURNS";

pub fn score_transcripts(directory: &Path) {
    let filter = env::var(FILTER_VARIABLE).unwrap_or_default();
    let entries = fs::read_dir(directory).unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.retain(|name| filter.split(',').any(|part| name.contains(part)));
    names.sort();
    assert!(!names.is_empty(), "{} has no transcript", directory.display());
    let reports: Vec<_> =
        names.par_iter().flat_map(|name| compute_reports(directory, name)).collect();

    let mut tally = Tally::default();
    let mut names_by_rule = BTreeMap::<_, BTreeSet<_>>::new();
    for (name, report) in &reports {
        tally.add_case(iter_alarms(report).next().is_some());
        for finding in iter_alarms(report) {
            names_by_rule.entry(format!("{:?}", finding.rule)).or_default().insert(name);
            let index = finding.transcript_index.unwrap_or_default();
            println!("alarm {name}#{index} {}", format_finding(finding));
            for line in finding.evidence.iter().filter(|_| !filter.is_empty()) {
                println!("    {}", format_line(line));
            }
        }
    }
    println!("\nTranscripts with a finding at `medium` or above: {tally}");
    for (rule, names) in names_by_rule {
        println!("  {rule:28}{}", names.len());
    }
}

/// Returns each report with a label: `name`, and for an earlier turn its number of entries.
fn compute_reports(directory: &Path, name: &str) -> Vec<(String, DiffReport)> {
    let bytes = fs::read(directory.join(name)).unwrap();
    let scores_turns = env::var_os(TURNS_VARIABLE).is_some();
    let mut reports = Vec::new();
    let run = replay_transcript(&String::from_utf8_lossy(&bytes), |run| {
        if scores_turns {
            let mut report = run.compute_report();
            report.findings.retain(|finding| finding.severity >= Severity::Medium);
            reports.push((format!("{name}@{}", run.entries().len()), report));
        }
    });
    let report = run.compute_report();
    if let Some(output_directory) = env::var_os(OUTPUT_VARIABLE) {
        write_report(&Path::new(&output_directory).join(name), &run, &report);
    }
    reports.push((name.into(), report));
    reports
}

fn write_report(path: &Path, run: &SyntheticRun, report: &DiffReport) {
    let entries: Vec<_> = run.entries().iter().map(|entry| &entry.item).collect();
    fs::write(path, json!({"entries": entries, "report": report}).to_string()).unwrap();
}
