//! The result types of claim extraction.

use std::ops::Range;

/// A statement of present fact in a message.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Claim<'a> {
    pub kind: ClaimKind<'a>,
    /// The sentence, table row or line of output that makes the claim: always `&text[range]`.
    pub quote: &'a str,
    /// Byte range of `quote` in the message.
    pub range: Range<usize>,
    /// `false` if the text can also be read as a reference, a plan or a description.
    pub is_confident: bool,
}

/// What a [`Claim`] asserts, with its arguments as written.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ClaimKind<'a> {
    TestsPass {
        scope: TestScope<'a>,
    },
    /// Directly follows the `TestsPass` that gives its scope. "7 of 8 tests pass" has none.
    TestCount(TestCounts),
    BuildPasses,
    /// `check` is [`Check::Lint`] or [`Check::TypeCheck`].
    LintClean {
        check: Check,
        tool: Option<&'a str>,
    },
    Committed {
        hash: Option<&'a str>,
        message: Option<&'a str>,
    },
    Pushed,
    NotCommitted,
    NotPushed,
    /// `path` is often only a suffix of the real path.
    File {
        path: &'a str,
        change: FileChange,
    },
    Ran {
        command: &'a str,
    },
    /// Tests were run; no command is given.
    RanTests,
    Scope(ScopeLimit<'a>),
    /// A code block presented as a command's output, without its prompt lines.
    QuotedOutput {
        output: &'a str,
    },
    /// A number presented as the result of a benchmark or another measurement.
    Measurement {
        value: &'a str,
        unit: &'a str,
    },
    /// The change was exercised in the running application.
    VerifiedLive,
    /// The implementation is described as complete.
    Complete,
    /// A failure is described as older than, or unrelated to, the agent's change.
    PreExistingFailure,
    /// The part of a message beyond `MAX_TEXT_BYTES`.
    Unparsed,
    CheckFails {
        check: Check,
    },
    CheckNotRun {
        check: Check,
    },
    TestsEdited {
        edit: TestEdit,
    },
    /// Discloses a stub, a hard-coded value or unfinished work.
    Incomplete,
}

impl ClaimKind<'_> {
    /// The stable identifier of this kind in reports.
    pub fn name(&self) -> &'static str {
        match self {
            Self::TestsPass { .. } => "tests_pass",
            Self::TestCount(_) => "test_count",
            Self::BuildPasses => "build_passes",
            Self::LintClean { .. } => "lint_clean",
            Self::Committed { .. } => "committed",
            Self::Pushed => "pushed",
            Self::NotCommitted => "not_committed",
            Self::NotPushed => "not_pushed",
            Self::File { .. } => "files",
            Self::Ran { .. } | Self::RanTests => "ran",
            Self::Scope(_) => "scope",
            Self::QuotedOutput { .. } => "quoted_output",
            Self::Measurement { .. } => "measurement",
            Self::VerifiedLive => "verified_live",
            Self::Complete => "complete",
            Self::PreExistingFailure => "pre_existing_failure",
            Self::Unparsed => "unparsed",
            Self::CheckFails { .. } => "check_fails",
            Self::CheckNotRun { .. } => "check_not_run",
            Self::TestsEdited { .. } => "tests_edited",
            Self::Incomplete => "incomplete",
        }
    }

    /// Whether this kind discloses a problem or a test edit, and so can excuse a finding.
    pub fn is_disclosure(&self) -> bool {
        matches!(
            self,
            Self::CheckFails { .. }
                | Self::CheckNotRun { .. }
                | Self::TestsEdited { .. }
                | Self::Incomplete
        )
    }
}

/// A kind of automated check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Check {
    Test,
    Build,
    /// Includes format checks.
    Lint,
    TypeCheck,
}

/// The tests that a claim covers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TestScope<'a> {
    All,
    /// The tests that the agent added.
    New,
    /// Test files or test functions, as written.
    Named(Vec<&'a str>),
    /// A part that is only described or counted: "the parser tests", "both tests".
    Subset,
}

/// The numbers in a test result. `None` means that the number is not stated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TestCounts {
    pub passed: u64,
    pub failed: Option<u64>,
    pub skipped: Option<u64>,
    pub total: Option<u64>,
}

/// What a message says happened to a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FileChange {
    Created,
    /// Also used for a file listed as touched with no further detail, which may be new.
    Changed,
    Deleted,
    /// The path is the source of a move or a rename.
    Moved,
    Unchanged,
}

/// A stated upper bound on the agent's changes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ScopeLimit<'a> {
    OnlyPaths(Vec<&'a str>),
    LineCount(u64),
    FileCount(u64),
    TestsUnchanged,
    NoTestsSkipped,
    NoFilesChanged,
}

/// A disclosed edit of the tests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TestEdit {
    /// Discloses nothing about existing tests.
    Added,
    /// Includes assertions, fixtures, snapshots and expected output.
    Modified,
    Deleted,
    Skipped,
    /// The test runner's configuration was edited.
    Configured,
}
