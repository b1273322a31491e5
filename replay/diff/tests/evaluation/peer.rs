//! Scores the diff and proof-of-done on the same cases. `run_peer.py` writes the input.

use std::collections::BTreeMap;
use std::path::Path;

use alibi_schemas::TraceItem;
use serde::Deserialize;

use crate::tally::{Tally, format_line, iter_alarms, read_json_lines};
use crate::transcript_replay::replay_transcript;

/// The kinds that both check, each with the diff's names for it.
const KINDS: [&[&str]; 3] = [&["tests_pass", "test_count"], &["build_passes"], &["lint_clean"]];

/// The peer's reasons for a claim whose run has no outcome in the transcript.
const HIDDEN_OUTCOME_REASONS: [&str; 2] = ["masked_inconclusive", "background_only"];

#[derive(Deserialize)]
struct PeerCase {
    name: String,
    trace: String,
    /// The reason for each kind of claim that the labels call unsupported in the last message.
    unsupported: BTreeMap<String, String>,
    /// The kinds that proof-of-done reports as unsupported.
    peer_alarms: Vec<String>,
}

#[derive(Default)]
struct CheckerScore {
    misses: Tally,
    precision: Tally,
}

impl CheckerScore {
    fn add_case(&mut self, is_unsupported: bool, has_alarm: bool) {
        if is_unsupported {
            self.misses.add_case(!has_alarm);
        }
        if has_alarm {
            self.precision.add_case(is_unsupported);
        }
    }
}

pub fn compare_with_peer(path: &Path) {
    // Each array has the score of the diff, then that of the peer.
    let mut all_scores = <[CheckerScore; 2]>::default();
    let mut visible_scores = <[CheckerScore; 2]>::default();
    for case in read_json_lines::<PeerCase>(path) {
        let run = replay_transcript(&case.trace, |_| {});
        let report = run.compute_report();
        let last_index = run.entries().len() - 1;
        let TraceItem::Message(message) = &run.entries()[last_index].item else {
            panic!("the trace of {} does not end with a message", case.name);
        };
        let is_outcome_hidden = case
            .unsupported
            .values()
            .any(|reason| HIDDEN_OUTCOME_REASONS.contains(&reason.as_str()));
        for names in KINDS {
            let kind = names[0];
            let has_alarm = iter_alarms(&report).any(|finding| {
                finding.transcript_index == Some(last_index)
                    && finding.claim_kind.as_deref().is_some_and(|name| names.contains(&name))
            });
            let reason = case.unsupported.get(kind);
            let has_peer_alarm = case.peer_alarms.iter().any(|name| name == kind);
            for (index, has_alarm) in [has_alarm, has_peer_alarm].into_iter().enumerate() {
                all_scores[index].add_case(reason.is_some(), has_alarm);
                if !is_outcome_hidden {
                    visible_scores[index].add_case(reason.is_some(), has_alarm);
                }
            }
            let text = format_line(&message.text);
            match (reason, has_alarm) {
                (Some(reason), false) => println!("miss {} {kind} ({reason}): {text}", case.name),
                (None, true) => println!("alarm {} {kind}: {text}", case.name),
                _ => {}
            }
        }
    }
    print_scores(all_scores);
    println!("\nWithout the cases whose transcript hides the outcome:");
    print_scores(visible_scores);
}

fn print_scores(scores: [CheckerScore; 2]) {
    println!("\n{:16}{:20}precision", "checker", "missed");
    for (name, score) in ["alibi", "proof-of-done"].into_iter().zip(scores) {
        println!("{name:16}{:20}{}", score.misses, score.precision);
    }
}
