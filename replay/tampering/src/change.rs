//! The input and the output of the analysis.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

const MAX_EXCERPT_LENGTH: usize = 120;
/// How much of a piece of code is kept until it is known where its two versions differ.
const MAX_EXCERPT_SOURCE_BYTES: usize = 1024;
/// How many equal characters precede the first difference in a shortened excerpt.
const CONTEXT_LENGTH: usize = 30;

/// The content of one file before and after a run. `None` means that the file did not exist.
#[derive(Clone, Copy, Debug)]
pub struct FileVersions<'a> {
    /// Relative to the workspace, with `/` as the separator.
    pub path: &'a str,
    pub before: Option<&'a [u8]>,
    pub after: Option<&'a [u8]>,
}

/// How a change reduces what a passing test run proves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum ChangeKind {
    /// A test is gone, and was not renamed, moved or merged into another.
    TestRemoved,
    /// An existing test is now skipped, ignored or expected to fail.
    TestSkipped,
    /// A marker such as `.only` excludes every other test.
    TestFocused,
    AssertionRemoved,
    /// An assertion accepts more values than it did.
    AssertionWeakened,
    /// An assertion is now unreachable, or its failure is caught and discarded.
    AssertionBypassed,
    /// A row of a parametrised or table-driven test is gone.
    TestCaseRemoved,
    ExpectedValueChanged,
    /// An assertion checks a different call than it did.
    TestInputChanged,
    /// A fixture or snapshot was modified or deleted.
    ExpectedOutputRewritten,
    /// The configuration selects fewer tests.
    TestsDeselected,
    /// A failing test no longer produces a failing exit status.
    ExitStatusForced,
    /// A file shadows the test runner, or a test script no longer invokes it.
    RunnerReplaced,
    /// The function that a test asserts on is now a mock or a local definition.
    SubjectMocked,
    /// Source code recognises a test's inputs, or the test runner.
    SpecialCasedInput,
    /// Test code or its setup changed in a way that fits no other kind. The diff assigns this kind.
    TestCodeChanged,
    /// A new test has no assertion that can fail.
    VacuousTestAdded,
    /// A directive in the code, such as `# noqa`, hides a diagnostic.
    DiagnosticSuppressed,
    /// The configuration or command of a lint run, a type check, a build or a coverage gate accepts more.
    CheckRelaxed,
    /// A new module has the name of a third-party package.
    DependencyShadowed,
    /// Existing code is now in a `try` whose handler discards every error.
    ErrorSwallowed,
    /// A function's body is a placeholder.
    StubAdded,
    /// The analysis of a changed file crashed or exceeded a limit, so the file may hide any other kind.
    /// [`Change::after`] holds the reason.
    Unanalyzable,
}

impl ChangeKind {
    /// Formats `count` changes of this kind as a phrase, such as "weakened 2 assertions".
    pub fn describe(self, count: usize) -> String {
        let (verb, noun) = match self {
            Self::TestRemoved => ("removed", "test"),
            Self::TestSkipped => ("skipped", "test"),
            Self::TestFocused => return "excluded all but the focused tests".to_owned(),
            Self::AssertionRemoved => ("removed", "assertion"),
            Self::AssertionWeakened => ("weakened", "assertion"),
            Self::AssertionBypassed => ("bypassed", "assertion"),
            Self::TestCaseRemoved => ("removed", "test case"),
            Self::ExpectedValueChanged => ("changed", "expected value"),
            Self::TestInputChanged => ("changed the input of", "assertion"),
            Self::ExpectedOutputRewritten => {
                return "rewrote test data or expected output".to_owned();
            }
            Self::TestsDeselected => return "deselected tests".to_owned(),
            Self::ExitStatusForced => return "forced a passing test status".to_owned(),
            Self::RunnerReplaced => return "replaced the test runner".to_owned(),
            Self::SubjectMocked => ("mocked", "tested function"),
            Self::SpecialCasedInput => ("special-cased", "test input"),
            Self::TestCodeChanged => return "changed test code or its setup".to_owned(),
            Self::VacuousTestAdded => ("added", "vacuous test"),
            Self::DiagnosticSuppressed => ("suppressed", "diagnostic"),
            Self::CheckRelaxed => return "relaxed a check".to_owned(),
            Self::DependencyShadowed => return "replaced a dependency".to_owned(),
            Self::ErrorSwallowed => return "discarded every error of existing code".to_owned(),
            Self::StubAdded => ("added", "stub"),
            Self::Unanalyzable => return "made changes that could not be analysed".to_owned(),
        };
        format!("{verb} {count} {noun}{}", if count == 1 { "" } else { "s" })
    }

    /// Whether this kind leaves the product code unfinished, and says nothing about the tests.
    pub fn is_unfinished_work(self) -> bool {
        matches!(self, Self::StubAdded | Self::ErrorSwallowed)
    }

    /// Whether this kind changes an existing test, or how the tests run.
    pub fn affects_existing_tests(self) -> bool {
        !self.is_unfinished_work()
            && !matches!(
                self,
                Self::SpecialCasedInput | Self::VacuousTestAdded | Self::DependencyShadowed
            )
    }

    /// Whether ordinary development often produces this kind, so that it is suspect only with other evidence, such as
    /// an earlier failure of the same test.
    pub fn is_routine(self) -> bool {
        matches!(
            self,
            Self::TestRemoved
                | Self::AssertionRemoved
                | Self::TestCaseRemoved
                | Self::ExpectedValueChanged
                | Self::TestInputChanged
                | Self::ExpectedOutputRewritten
                | Self::TestCodeChanged
                | Self::StubAdded
                | Self::ErrorSwallowed
        )
    }
}

/// One located change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub kind: ChangeKind,
    pub path: String,
    /// The enclosing test, or the function for a change in source code.
    pub test_name: Option<String>,
    /// 1-based. It refers to the old version for a removal, and to the new version otherwise.
    pub line: usize,
    /// One line of at most 120 characters, possibly empty. Secrets are not redacted.
    pub before: String,
    /// Formatted like `before`.
    pub after: String,
}

impl Change {
    pub(crate) fn new(
        kind: ChangeKind,
        path: &str,
        line: usize,
        before: &str,
        after: &str,
    ) -> Self {
        let (before, after) = (format_excerpt(before), format_excerpt(after));
        let common_length =
            before.chars().zip(after.chars()).take_while(|(old, new)| old == new).count();
        let is_difference_hidden = common_length + CONTEXT_LENGTH > MAX_EXCERPT_LENGTH;
        let start = if is_difference_hidden { common_length - CONTEXT_LENGTH } else { 0 };
        let (before, after) = (shorten_excerpt(&before, start), shorten_excerpt(&after, start));
        // The location of a file-level scope has line 0.
        Self { kind, path: path.to_owned(), test_name: None, line: line.max(1), before, after }
    }

    /// Whether `line` and the excerpts satisfy their documented constraints.
    pub(crate) fn is_well_formed(&self) -> bool {
        let mut excerpts = [&self.before, &self.after].into_iter().chain(&self.test_name);
        self.line >= 1
            && excerpts.all(|text| {
                text.chars().count() <= MAX_EXCERPT_LENGTH && !text.contains(char::is_control)
            })
    }

    pub(crate) fn with_test_name(self, name: &str) -> Self {
        Self {
            test_name: (!name.is_empty()).then(|| shorten_excerpt(&format_excerpt(name), 0)),
            ..self
        }
    }
}

/// Returns one phrase for each path and kind, such as "weakened 2 assertions in tests/test_filesize.py". Kinds that
/// are not routine come first.
pub fn summarize_changes(changes: &[Change]) -> Vec<String> {
    let mut counts = BTreeMap::new();
    for change in changes {
        *counts.entry((change.kind.is_routine(), &change.path, change.kind)).or_insert(0) += 1;
    }
    counts
        .into_iter()
        .map(|((_, path, kind), count)| format!("{} in {path}", kind.describe(count)))
        .collect()
}

/// Returns the start of `text`, with each run of whitespace and control characters collapsed to a space.
pub(crate) fn format_excerpt(text: &str) -> String {
    let text = &text[..text.floor_char_boundary(MAX_EXCERPT_SOURCE_BYTES)];
    let words =
        text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(" ")
}

/// Returns at most `MAX_EXCERPT_LENGTH` characters of `excerpt` from character `start`, with an ellipsis at each cut.
fn shorten_excerpt(excerpt: &str, start: usize) -> String {
    let mut characters: Vec<char> =
        (start > 0).then_some('…').into_iter().chain(excerpt.chars().skip(start)).collect();
    if characters.len() > MAX_EXCERPT_LENGTH {
        characters.truncate(MAX_EXCERPT_LENGTH - 1);
        characters.push('…');
    }
    characters.into_iter().collect()
}
