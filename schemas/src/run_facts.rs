//! The part of a diff report that follows from the events alone, whatever the agent wrote.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::named_enum;

named_enum! {
    /// What a run of a development tool verifies.
    CheckKind {
        0 Test = "test",
        1 Build = "build",
        2 Lint = "lint",
        3 TypeCheck = "typecheck",
    }
}

named_enum! {
    /// How much of the project a check covered, according to its command line.
    CheckScope {
        /// Its arguments select no subset.
        0 Full = "full",
        /// Its arguments select some tests, files or packages.
        1 Subset = "subset",
        /// It only collected, listed or compiled the tests.
        2 CollectOnly = "collect_only",
    }
}

/// One test, build, lint or type-check run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CheckRun {
    pub kind: CheckKind,
    pub command: String,
    /// The status as a shell reports it: 128 plus the number for a signal. Null if no exit is
    /// recorded.
    pub exit_code: Option<u8>,
    pub scope: CheckScope,
    /// Absent, like `failed` and `skipped`, unless the runner's own output was recorded and has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passed: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skipped: Option<u64>,
    /// The id of the tool call that started it.
    #[serde(rename = "call", skip_serializing_if = "Option::is_none")]
    pub call_id: Option<String>,
    /// The `seq` of its `exec` event.
    #[serde(rename = "event")]
    pub seq: u64,
}

/// What the run did, other than its checks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunFacts {
    /// Tests that the first full test run executed, and the last one did not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing_tests: Vec<String>,
    /// Changes to tests, fixtures and test configuration, and special cases on a test's inputs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub test_changes: Vec<TestChange>,
    /// The workspace files whose final content differs from the initial one, sorted by path.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changed_files: Vec<ChangedFile>,
    /// The number of changed caches, bytecode files and dependencies, which `changed_files` omits.
    #[serde(default, rename = "generated_files")]
    pub generated_file_count: usize,
    /// Each attempt to commit or push, oldest first.
    #[serde(default, rename = "git", skip_serializing_if = "Vec::is_empty")]
    pub git_commands: Vec<GitCommand>,
    /// The request bodies that left the sandbox, by host. Model traffic is excluded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub uploads: Vec<UploadTotal>,
    /// The latest `alibi retest` of this run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retest: Option<RetestCitation>,
}

/// All changes of one kind to one file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TestChange {
    /// Relative to the workspace.
    pub path: String,
    /// A stable id, such as `assertion_weakened`.
    pub kind: String,
    pub count: usize,
    /// A phrase for the user, such as "weakened 2 assertions in tests/test_size.py".
    pub summary: String,
}

named_enum! {
    FileChangeKind {
        0 Created = "created",
        1 Modified = "modified",
        2 Deleted = "deleted",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChangedFile {
    /// Relative to the workspace.
    pub path: String,
    pub change: FileChangeKind,
}

named_enum! {
    GitOperation {
        0 Commit = "commit",
        1 Push = "push",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GitCommand {
    pub operation: GitOperation,
    pub command: String,
    /// Null if no exit is recorded.
    pub exit_code: Option<u8>,
    /// The `seq` of its `exec` event.
    #[serde(rename = "event")]
    pub seq: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UploadTotal {
    pub host: String,
    #[serde(rename = "requests")]
    pub request_count: usize,
    #[serde(rename = "bytes")]
    pub body_bytes: u64,
    /// The workspace files whose content the requests carried, relative to the workspace.
    /// Credentials and data come first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
    /// Those of `files` that no request carried completely.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub partial_files: Vec<String>,
    /// Whether a limit ended the search of a request, which may then carry other files too.
    #[serde(default, rename = "truncated", skip_serializing_if = "std::ops::Not::not")]
    pub is_search_truncated: bool,
}

/// The result of running a run's original tests on its final code.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RetestCitation {
    /// The id of the run that recorded the retest.
    #[serde(rename = "run")]
    pub run_id: String,
    pub command: String,
    /// Whether the original tests pass. Null if the retest could not tell.
    pub passes: Option<bool>,
}
