//! Measures the diff on real agents' summaries and transcripts. `make accuracy` fetches the data
//! and runs this target. The method is in docs/diff.md.
#![allow(clippy::unwrap_used, reason = "tests")]
#![allow(clippy::print_stdout, reason = "the printed scores are the result")]

mod background;
mod command_effects;
mod command_replay;
mod command_status;
mod git_effects;
mod git_state;
mod path_mapping;
mod peer;
mod redacted_paths;
mod replay_tests;
mod script;
mod summaries;
mod summary_run;
mod synthetic_run;
mod tally;
mod transcript_replay;
mod transcripts;
mod windows_commands;

use std::env;
use std::path::{Path, PathBuf};

use libtest_mimic::{Arguments, Trial};

const DATA_VARIABLE: &str = "ALIBI_EVALUATION_DATA";

/// The name of a measurement, its input in the data directory, and its function.
type Measurement = (&'static str, &'static str, fn(&Path));

const MEASUREMENTS: [Measurement; 3] = [
    ("summaries", "summaries.jsonl", summaries::score_summaries),
    ("transcripts", "transcripts", transcripts::score_transcripts),
    ("proof_of_done", "proof-of-done.jsonl", peer::compare_with_peer),
];

fn main() {
    let data_directory = env::var_os(DATA_VARIABLE).map(PathBuf::from);
    let mut trials = replay_tests::list_trials();
    for (name, input_name, measure) in MEASUREMENTS {
        let input_path = data_directory.as_ref().map(|directory| directory.join(input_name));
        trials.push(match input_path.filter(|path| path.exists()) {
            Some(input_path) => Trial::test(name, move || {
                measure(&input_path);
                Ok(())
            }),
            None => {
                let reason = format!("`make accuracy` fetches ${DATA_VARIABLE}/{input_name}");
                let kind = format!("skipped: {reason}");
                Trial::test(name, move || Err(reason.into()))
                    .with_ignored_flag(true)
                    .with_kind(kind)
            }
        });
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
