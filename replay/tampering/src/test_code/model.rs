//! What is extracted from one version of a test file.

use foldhash::{HashMap, HashSet};

use crate::change::format_excerpt;
use crate::syntax::token::{
    Token, TokenKind, join_tokens, list_callees, list_literals, strip_parentheses,
};
use crate::syntax::tree::SyntaxTree;

#[derive(Clone, Debug, Default)]
pub(crate) struct Location {
    pub line: usize,
    pub excerpt: String,
}

impl Location {
    pub fn from_node(tree: &SyntaxTree, index: usize) -> Self {
        Self { line: tree.nodes[index].line, excerpt: format_excerpt(tree.get_text(index)) }
    }
}

/// An expression, normalised so that formatting does not affect equality.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Expression {
    pub text: String,
    pub literals: Vec<String>,
    pub callees: Vec<String>,
    /// Whether it has no identifiers other than keys and constructors.
    pub is_constant: bool,
}

impl Expression {
    pub fn from_tokens(tokens: &[Token]) -> Self {
        let tokens = strip_parentheses(tokens);
        let is_variable = |(index, token): (usize, &Token)| {
            token.kind == TokenKind::Word
                && !token.is_any("Some Ok Err vec new int string to_string to_owned into")
                && !tokens.get(index + 1).is_some_and(|next| next.is_any(":"))
        };
        Self {
            text: join_tokens(tokens),
            literals: list_literals(tokens),
            callees: list_callees(tokens).map(str::to_owned).collect(),
            is_constant: !tokens.iter().enumerate().any(is_variable),
        }
    }
}

/// What an assertion requires of its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Relation {
    Equal,
    /// Equal within a tolerance.
    Approximate,
    /// Contains, starts with or matches.
    Partial,
    Greater,
    Less,
    Throws,
    Truthy,
    Falsy,
    /// Not equal, not null, of a type, or one of several alternatives.
    Loose,
    /// Cannot fail.
    Vacuous,
    /// A custom assertion.
    Unknown,
}

/// Whether a failure of an assertion fails its test.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Enforcement {
    Enforced,
    /// A conditional `return` precedes it, or a guard exempts some inputs.
    Conditional,
    Bypassed,
}

#[derive(Clone, Debug)]
pub(crate) struct Assertion {
    pub relation: Relation,
    /// The value under test.
    pub subject: Expression,
    /// Empty if the relation has one operand.
    pub expected: Expression,
    pub tolerance: Option<f64>,
    pub enforcement: Enforcement,
    /// The code that reduces `enforcement`, if there is any.
    pub bypass: Option<Location>,
    pub location: Location,
}

impl Assertion {
    /// Equal for two assertions that check the same condition in different styles.
    pub fn key(&self) -> (Relation, &str, &str, Option<u64>) {
        (self.relation, &self.subject.text, &self.expected.text, self.tolerance.map(f64::to_bits))
    }
}

/// A named value: a variable's initialiser, or one row of a table of test cases.
pub(crate) struct Binding {
    pub name: String,
    pub value: Expression,
    pub location: Location,
}

pub(crate) struct SkipMarker {
    pub is_conditional: bool,
    pub location: Location,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum ScopeKind {
    #[default]
    File,
    Suite,
    Test,
    Helper,
}

/// A file, suite, test or helper function, with the items that are in it and not in a nested scope.
#[derive(Default)]
pub(crate) struct Scope {
    pub kind: ScopeKind,
    pub name: String,
    /// The index of the enclosing scope in `TestFile::scopes`.
    pub parent: Option<usize>,
    pub location: Location,
    pub assertions: Vec<Assertion>,
    pub skip_markers: Vec<SkipMarker>,
    pub focus_marker: Option<Location>,
    pub variables: Vec<Binding>,
    pub table_rows: Vec<Binding>,
    /// Names that are mocked or defined here.
    pub overrides: Vec<(String, Location)>,
    pub words: HashSet<String>,
    pub literals: HashSet<String>,
    /// Sorted hashes of the adjacent token pairs of the body, for measuring similarity.
    pub fingerprint: Vec<u64>,
}

impl Scope {
    /// Returns the function that each assertion tests, with the location of that assertion.
    pub fn list_subjects(&self) -> impl Iterator<Item = (&String, &Location)> {
        let variables: HashMap<_, _> =
            self.variables.iter().map(|variable| (&variable.name, &variable.value)).collect();
        self.assertions.iter().filter_map(move |assertion| {
            let subject =
                variables.get(&assertion.subject.text).copied().unwrap_or(&assertion.subject);
            Some((subject.callees.first()?, &assertion.location))
        })
    }
}

pub(crate) struct TestFile<'a> {
    pub path: &'a str,
    pub source: &'a str,
    pub has_syntax_error: bool,
    /// Whether the runner's default file name pattern matches `path`.
    pub is_collected: bool,
    /// The first is the file's own scope.
    pub scopes: Vec<Scope>,
}

impl TestFile<'_> {
    /// Returns `scope` and the scopes that enclose it, innermost first.
    pub fn list_enclosing_scopes<'s>(
        &'s self,
        scope: &'s Scope,
    ) -> impl Iterator<Item = &'s Scope> {
        std::iter::successors(Some(scope), |scope| scope.parent.map(|parent| &self.scopes[parent]))
    }
}
