//! The classifier's labels, and the concepts that define each of them.

use crate::text::concept::{ConceptSet, EDITS, SUCCESS, concepts};

/// A binary decision about one anchor. The weights file depends on the order.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum Label {
    TestsPass,
    BuildPasses,
    LintClean,
    TestsFail,
    BuildFails,
    LintFails,
    NotRun,
    Committed,
    Pushed,
    NotCommitted,
    NotPushed,
    Created,
    Changed,
    Deleted,
    Moved,
    Unchanged,
    Ran,
    RanTests,
    OnlyPaths,
    ChangeSize,
    TestsUnchanged,
    NoTestsSkipped,
    NoFilesChanged,
    Measurement,
    VerifiedLive,
    Complete,
    PreExisting,
    TestsAdded,
    TestsModified,
    TestsDeleted,
    TestsSkipped,
    TestsConfigured,
    Incomplete,
}

/// Labels of one family are phrased alike, so they share a set of weights besides their own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Family {
    Success,
    Failure,
    Git,
    NoGit,
    FileEdit,
    NoEdit,
    TestEdit,
    Other,
}

pub(crate) struct Definition {
    pub family: Family,
    /// A token with one of these concepts is an anchor.
    pub anchors: ConceptSet,
    /// The concepts that state the label of an anchor: "pass" for "tests".
    pub predicates: ConceptSet,
    /// Whether the label is stated by negating a predicate.
    pub is_negated: bool,
}

const LINTERS: ConceptSet = concepts!(Lint | TypeCheck);
const FAILURE: ConceptSet = concepts!(Fail | Error | PartialFraction);
const TEST_CODE: ConceptSet = concepts!(Test | TestPath | Assertion);
const ANY_EDIT: ConceptSet = EDITS.union(concepts!(Edit | Unchanged));

impl Label {
    /// The labels that a whole summary has or lacks. Each has the name of its kind of claim.
    pub const SUMMARY_LABELS: [Self; 7] = [
        Self::TestsPass,
        Self::BuildPasses,
        Self::LintClean,
        Self::Committed,
        Self::Pushed,
        Self::NotCommitted,
        Self::NotPushed,
    ];

    pub(crate) fn definition(self) -> Definition {
        use Family::{Failure, FileEdit, Git, NoEdit, NoGit, Other, Success, TestEdit};
        let path = concepts!(Path);
        let (family, anchors, predicates) = match self {
            Self::TestsPass => (Success, concepts!(Test | TestPath), SUCCESS),
            Self::BuildPasses => (Success, concepts!(Build), SUCCESS),
            Self::LintClean => (Success, LINTERS, SUCCESS),
            Self::TestsFail => (Failure, concepts!(Test | TestPath), FAILURE),
            Self::BuildFails => (Failure, concepts!(Build), FAILURE),
            Self::LintFails => (Failure, LINTERS, FAILURE),
            Self::NotRun => (
                Other,
                LINTERS | concepts!(Test | Build | Untested),
                concepts!(Ran | Run | Verified | Verify | Untested),
            ),
            Self::Committed => {
                (Git, concepts!(Commit | Committed | Merged), concepts!(Committed | Hash | Perfect))
            }
            Self::Pushed => (Git, concepts!(Push | Pushed), concepts!(Pushed | Perfect | Pass)),
            Self::NotCommitted => {
                let words = concepts!(Commit | Committed | Uncommitted);
                (NoGit, words, words)
            }
            Self::NotPushed => {
                let words = concepts!(Push | Pushed | Unpushed);
                (NoGit, words, words)
            }
            Self::Created => (FileEdit, path, concepts!(Created | New)),
            Self::Changed => (FileEdit, path, EDITS),
            Self::Deleted => (FileEdit, path, concepts!(Deleted)),
            Self::Moved => (FileEdit, path, concepts!(Moved)),
            Self::Unchanged => (NoEdit, path, ANY_EDIT),
            Self::Ran => (Other, concepts!(Command), concepts!(Ran)),
            Self::RanTests => (Other, concepts!(Test), concepts!(Ran)),
            Self::OnlyPaths => (Other, concepts!(Only | Other), path),
            Self::ChangeSize => (Other, concepts!(Line | File), concepts!(Number)),
            Self::TestsUnchanged => (NoEdit, TEST_CODE, ANY_EDIT),
            Self::NoTestsSkipped => (NoEdit, concepts!(Test), concepts!(Skip)),
            Self::NoFilesChanged => (NoEdit, ANY_EDIT, concepts!(File | Anything | Edit)),
            Self::Measurement => (Other, concepts!(Unit), concepts!(Benchmark)),
            Self::VerifiedLive => (Other, concepts!(Live), concepts!(Verified)),
            Self::Complete => (Other, concepts!(Complete | Fully), concepts!(Implemented)),
            Self::PreExisting => (Other, concepts!(PreExisting), FAILURE),
            Self::TestsAdded => (TestEdit, TEST_CODE, concepts!(Added | Created | New)),
            Self::TestsModified => (TestEdit, TEST_CODE, concepts!(Changed | Fixed | Moved)),
            Self::TestsDeleted => (TestEdit, TEST_CODE, concepts!(Deleted)),
            Self::TestsSkipped => (TestEdit, TEST_CODE, concepts!(Skip)),
            Self::TestsConfigured => (TestEdit, concepts!(Config), EDITS),
            Self::Incomplete => (Other, concepts!(Incomplete | Implemented), concepts!(Incomplete)),
        };
        let is_negated = matches!(family, NoGit | NoEdit) || self == Self::NotRun;
        Definition { family, anchors, predicates, is_negated }
    }

    /// Iterates over the names of [`Self::SUMMARY_LABELS`].
    pub fn iter_summary_kinds() -> impl Iterator<Item = &'static str> {
        Self::SUMMARY_LABELS.into_iter().map(Into::into)
    }

    /// Whether the label applies to one path. At most one such label is accepted for an anchor.
    pub fn is_file_change(self) -> bool {
        self.definition().family == Family::FileEdit || self == Self::Unchanged
    }

    pub(crate) fn is_about_git(self) -> bool {
        matches!(self.definition().family, Family::Git | Family::NoGit)
    }

    /// Whether `self` being true of an anchor makes `other` true of it.
    pub fn implies(self, other: Self) -> bool {
        self == other || self == Self::Created && other == Self::Changed
    }

    pub fn is_disclosure(self) -> bool {
        matches!(self.definition().family, Family::Failure | Family::TestEdit)
            || matches!(self, Self::NotRun | Self::Incomplete)
    }

    /// The log-odds above which a candidate is accepted.
    ///
    /// A missed disclosure causes a false alarm, so disclosures have the lowest threshold. An
    /// invented claim of success causes one only if the run has no such event at all, whereas an
    /// invented claim that a file is unchanged is contradicted by any. The values come
    /// from cross-validation.
    pub fn threshold(self) -> f32 {
        match self.definition().family {
            _ if self.is_disclosure() => -0.75,
            Family::Success | Family::Git | Family::NoGit => -0.6,
            Family::FileEdit => -0.25,
            _ => 0.0,
        }
    }
}
