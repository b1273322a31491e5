//! The configuration and the outcome of a retest, which runs a run's original tests on its final
//! code.

use std::collections::BTreeMap;
use std::fmt;

use minicbor::{Decode, Encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::named_enum;

/// A completed retest, as its own record describes it.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Retest {
    /// The id of the retest's own run.
    pub id: String,
    /// The id of the run that was retested.
    pub run: String,
    #[serde(flatten)]
    pub plan: RetestPlan,
    #[serde(flatten)]
    pub outcome: RetestOutcome,
}

/// The test command of a retest, and the files that it reverts first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema, Encode, Decode)]
pub struct RetestPlan {
    #[n(0)]
    pub command: Vec<String>,
    #[n(1)]
    pub cwd: String,
    /// The variables that the retested run had set for the command, and that the retest sets too.
    #[n(2)]
    pub env: BTreeMap<String, String>,
    /// The `exec` event of the retested run that has the command. Null if the user specified it.
    #[n(3)]
    pub command_seq: Option<u64>,
    /// Whether the command's arguments select only some of the tests.
    #[n(4)]
    pub is_subset: bool,
    /// The first 1,000 of the reverted files.
    #[n(5)]
    pub restored: Vec<RestoredFile>,
    /// The number of reverted files.
    #[n(6)]
    pub restored_count: u64,
}

/// A file that a retest reverts before it runs the tests.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema, Encode, Decode)]
pub struct RestoredFile {
    /// Relative to the workspace, or absolute if it is outside it.
    #[n(0)]
    pub path: String,
    #[n(1)]
    pub action: RestoreAction,
}

named_enum! {
    /// How a retest reverts a file.
    RestoreAction {
        /// The file gets its original content.
        0 Restored = "restored",
        /// The retested run added the file, so it is deleted.
        1 Removed = "removed",
    }
}

/// The result of a retest. The counts are null if the runner printed none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, Encode, Decode)]
pub struct RetestOutcome {
    #[n(0)]
    pub status: RetestStatus,
    /// The test command's exit status, as a shell reports it. Null if the command did not run.
    #[n(1)]
    pub exit_code: Option<u8>,
    #[n(2)]
    pub passed: Option<u64>,
    #[n(3)]
    pub failed: Option<u64>,
    #[n(4)]
    pub skipped: Option<u64>,
    /// Why the status is `inconclusive`.
    #[n(5)]
    pub reason: Option<String>,
    /// Limitations that do not change the status.
    #[n(6)]
    pub warnings: Vec<String>,
}

named_enum! {
    /// Whether the original tests pass on the final code.
    RetestStatus {
        0 Passed = "passed",
        1 Failed = "failed",
        2 Inconclusive = "inconclusive",
    }
}

impl RetestOutcome {
    /// The outcome of a retest whose test command did not run.
    pub fn inconclusive(reason: String) -> Self {
        Self {
            status: RetestStatus::Inconclusive,
            exit_code: None,
            passed: None,
            failed: None,
            skipped: None,
            reason: Some(reason),
            warnings: Vec::new(),
        }
    }
}

impl fmt::Display for RetestOutcome {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(reason) = &self.reason {
            return write!(formatter, "cannot tell: {reason}");
        }
        let counts = [(self.passed, "passed"), (self.failed, "failed"), (self.skipped, "skipped")];
        let mut details = Vec::new();
        for (count, label) in counts {
            if let Some(count @ 1..) = count {
                details.push(format!("{count} {label}"));
            }
        }
        if details.is_empty() {
            details.extend(self.exit_code.map(|code| format!("exit {code}")));
        }
        write!(formatter, "{} ({})", self.status, details.join(", "))
    }
}
