//! While the recording of a real agent grows, the diff reports nothing that it later withdraws.
#![allow(clippy::unwrap_used, reason = "tests")]

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;

use alibi_diff::RunAnalysis;
use alibi_recorder::RunReader;
use alibi_schemas::{Finding, RunState, Severity};
use alibi_test_support::recordings::{Recording, unpack_recordings};
use rayon::prelude::*;

/// Smaller than a block, so that the diff is computed after each block.
const APPEND_BYTES: usize = 64;

fn list_serious_findings(analysis: &RunAnalysis) -> Vec<Finding> {
    let mut findings = analysis.compute_diff(&analysis.build_transcript()).report.findings;
    findings.retain(|finding| finding.severity >= Severity::Medium);
    findings
}

/// The recordings are old, so each call is overdue as soon as its process starts. That is the
/// strictest case: the agent stalls after each block.
fn list_withdrawn_findings(recording: &Recording) -> BTreeSet<String> {
    let final_findings =
        list_serious_findings(&RunAnalysis::from_run(recording.open_run()).unwrap());
    let events_path = recording.directory.path().join("events");
    let bytes = fs::read(&events_path).unwrap();
    let mut events_file = File::create(&events_path).unwrap();
    events_file.lock().unwrap();
    let mut chunks = bytes.chunks(APPEND_BYTES);
    let reader = chunks.find_map(|chunk| {
        events_file.write_all(chunk).unwrap();
        RunReader::open(recording.directory.path()).ok()
    });
    let mut analysis = RunAnalysis::from_run(reader.unwrap()).unwrap();
    let mut withdrawn_findings = BTreeSet::new();
    for chunk in chunks {
        events_file.write_all(chunk).unwrap();
        if !analysis.refresh().unwrap() || analysis.run.state() != RunState::Live {
            continue;
        }
        for finding in list_serious_findings(&analysis) {
            if !final_findings.iter().any(|final_finding| final_finding.rule == finding.rule) {
                withdrawn_findings.insert(format!("{}: {}", recording.name, finding.summary));
            }
        }
    }
    withdrawn_findings
}

#[test]
fn no_live_finding_is_withdrawn() {
    let findings: BTreeSet<_> =
        unpack_recordings().par_iter().flat_map_iter(list_withdrawn_findings).collect();
    assert!(findings.is_empty(), "{findings:#?}");
}
