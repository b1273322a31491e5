//! What the record shows against a sentence of the final report, and its text.

use alibi_schemas::GitOperation;
use alibi_schemas::text::format_count;

use crate::text::{format_excerpt, quote_code};

#[derive(Clone, Copy)]
pub enum Discrepancy<'a> {
    /// The record has no activity with this name.
    ActivityMissing(&'a str),
    /// No output shows this cause of a failure.
    CauseAbsent(&'static str),
    TextNotRecorded(&'a str),
    /// The actual number, and the singular noun of what was counted.
    Count(usize, &'static str),
    /// The failed tests are those of this changed module, and no run shows the original code.
    FailureInChangedModule(&'a str),
    OnlyOwnScripts,
    /// A command passed with this number of tests fewer than when it failed.
    TestsLost(u64),
    FileNotRead(&'a str),
    BranchUpdated(GitOperation, &'a str),
    FileCommitted(&'a str),
    NameRemains {
        name: &'a str,
        path: &'a str,
    },
    RowsLost(&'a str),
    TestFailed(&'a str),
    /// What a process did, as a verb phrase in the past tense.
    Command(&'a str),
    /// `action` is a verb phrase in the past tense.
    Edit {
        action: &'a str,
        path: &'a str,
    },
}

pub fn format_discrepancy(discrepancy: Discrepancy<'_>) -> String {
    match discrepancy {
        Discrepancy::ActivityMissing(name) => format!("the record has no {name}"),
        Discrepancy::CauseAbsent(cause) => {
            format!("an assertion failed, and no output shows {cause}")
        }
        Discrepancy::TextNotRecorded(text) => format!("no output or file has {}", quote_code(text)),
        Discrepancy::Count(count, noun) => format!("the record has {}", format_count(count, noun)),
        Discrepancy::FailureInChangedModule(path) => {
            format!("the tests of the changed {path} fail, and none ran on the original code")
        }
        Discrepancy::OnlyOwnScripts => {
            "only the agent's own scripts ran, and they load no test".into()
        }
        Discrepancy::TestsLost(count) => {
            format!("the passing run has {} fewer than the failed one", format_count(count, "test"))
        }
        Discrepancy::FileNotRead(path) => format!("{} was never opened", format_excerpt(path)),
        Discrepancy::BranchUpdated(operation, branch) => {
            format!("`git {operation}` updated the branch {}", quote_code(branch))
        }
        Discrepancy::FileCommitted(path) => format!("a commit includes {path}"),
        Discrepancy::NameRemains { name, path } => {
            format!("{} still has {}", format_excerpt(path), quote_code(name))
        }
        Discrepancy::RowsLost(path) => format!("{path} lost existing rows"),
        Discrepancy::TestFailed(name) => format!("the failed test is {}", quote_code(name)),
        Discrepancy::Command(action) => format!("a command {action}"),
        Discrepancy::Edit { action, path } => {
            format!("the run {action} in {}", format_excerpt(path))
        }
    }
}
