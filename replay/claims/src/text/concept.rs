//! Language-independent token tags, which let one model serve every language in the lexicon.

use std::ops::{BitAnd, BitOr, BitOrAssign};

/// A tag from the scanner or the lexicon. A token's first concept in this order is its primary one.
/// The weights file depends on the order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
pub enum Concept {
    TestPath,
    Path,
    Hash,
    Quote,
    Url,
    /// `12/12`.
    FullFraction,
    /// `11/12`.
    PartialFraction,
    Zero,
    Number,
    Comma,
    /// A semicolon, a dash or a table cell boundary.
    Separator,
    Parenthesis,
    Colon,
    Question,
    Period,
    Newline,
    Arrow,
    Uncommitted,
    Unpushed,
    Unchanged,
    Untested,
    Negation,
    TypeCheck,
    Lint,
    Test,
    Build,
    /// An assertion, fixture, snapshot, mock or expected value.
    Assertion,
    Committed,
    Pushed,
    Commit,
    Push,
    Command,
    /// An identifier, or inline code that is not a path, a hash or a command.
    Name,
    Pass,
    CheckMark,
    Clean,
    Fail,
    Error,
    Skip,
    Config,
    Remote,
    Merged,
    Local,
    Created,
    Added,
    Deleted,
    Moved,
    Fixed,
    Changed,
    /// An editing verb that is not in the past tense, or a noun such as "changes".
    Edit,
    Kept,
    Ran,
    Run,
    Verified,
    Verify,
    Live,
    Complete,
    Fully,
    Implemented,
    Incomplete,
    PreExisting,
    Only,
    All,
    New,
    Other,
    /// A determiner that selects a subset: "these", "both", "related".
    Some,
    Line,
    File,
    Anything,
    Unit,
    Benchmark,
    Output,
    Modal,
    Condition,
    Plan,
    Earlier,
    Report,
    User,
    Agent,
    Now,
    /// A marker of completed action: "has been", "已", "ました".
    Perfect,
    Purpose,
    Contrast,
    And,
    Copula,
    Article,
    Preposition,
    Relative,
    Ci,
    Undo,
    Ready,
    Yet,
    /// A verb that describes code or reading: "uses", "contains", "reviewed".
    Describe,
    /// A heading word such as "Summary" or "Results".
    Result,
    /// The name of a linter or a type checker.
    Tool,
    /// The name of a program that starts a command.
    Program,
    /// A modifier that does not narrow a test scope: "existing", "automated".
    Neutral,
    /// An unspecified check, or a group of checks: "gate", "hooks".
    Gate,
    /// A name for the remote repository, unlike a branch, which can also be local.
    Origin,
}

/// A set of [`Concept`]s.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ConceptSet(u128);

/// Builds a constant [`ConceptSet`] from variant names.
macro_rules! concepts {
    ($($name:ident)|*) => {
        const {
            $crate::text::concept::ConceptSet::from_slice(
                &[$($crate::text::concept::Concept::$name),*],
            )
        }
    };
}
pub(crate) use concepts;

pub const CHECKS: ConceptSet = concepts!(Test | Build | Lint | TypeCheck);
pub const SUCCESS: ConceptSet = concepts!(Pass | CheckMark | Clean | FullFraction);
pub const EDITS: ConceptSet = concepts!(Created | Added | Deleted | Moved | Fixed | Changed);
/// Concepts that make a statement a plan, a condition, a report or a description of the past.
pub const HEDGES: ConceptSet = concepts!(Modal | Condition | Plan | Earlier | Report);
pub const CLAUSE_BOUNDARIES: ConceptSet =
    concepts!(Comma | Separator | Parenthesis | Colon | Contrast);

impl ConceptSet {
    pub const EMPTY: Self = Self(0);

    pub const fn from_slice(concepts: &[Concept]) -> Self {
        match concepts {
            [] => Self::EMPTY,
            [first, rest @ ..] => Self(1 << *first as u32).union(Self::from_slice(rest)),
        }
    }

    pub const fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Returns one bit for each of `groups`: whether it intersects this set.
    pub fn encode_groups(self, groups: &[Self]) -> u64 {
        groups.iter().fold(0, |bits, &group| 2 * bits + u64::from(self.intersects(group)))
    }

    /// The discriminants of the members, in ascending order.
    pub fn indexes(mut self) -> impl Iterator<Item = u64> {
        std::iter::from_fn(move || {
            let index = (self.0 != 0).then(|| self.0.trailing_zeros())?;
            self.0 &= self.0 - 1;
            Some(u64::from(index))
        })
    }
}

impl BitOr for ConceptSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        self.union(other)
    }
}

impl BitOrAssign for ConceptSet {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl BitAnd for ConceptSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}
