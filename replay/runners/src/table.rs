//! The schema of `data/runners.toml`.

use std::collections::HashMap;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::wildcard::WordSet;

pub static TABLE: LazyLock<RunnerTable> = LazyLock::new(|| {
    toml::from_str(include_str!("../data/runners.toml")).expect("data/runners.toml is valid")
});

/// What a runner checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RunnerKind {
    Test,
    Build,
    Lint,
    Typecheck,
}

impl RunnerKind {
    pub const ALL: [Self; 4] = [Self::Test, Self::Build, Self::Lint, Self::Typecheck];

    pub fn name(self) -> &'static str {
        match self {
            Self::Test => "test",
            Self::Build => "build",
            Self::Lint => "lint",
            Self::Typecheck => "typecheck",
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RunnerTable {
    /// Operands that name a project's entire test suite or source tree.
    pub root_operands: WordSet,
    /// The program that each script path suffix, JAR or Java main class implements.
    pub entry_points: HashMap<String, String>,
    /// The conventional names of each kind's package scripts and make targets.
    pub tasks: HashMap<RunnerKind, WordSet>,
    /// The words that give a script's kind when they are in its file name.
    pub script_words: HashMap<RunnerKind, WordSet>,
    pub launchers: Vec<Launcher>,
    pub tools: Vec<Tool>,
}

/// A command whose operands are another command.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Launcher {
    pub programs: WordSet,
    /// If it is not empty, one of these precedes the launched command.
    #[serde(default)]
    pub subcommands: WordSet,
    #[serde(default)]
    pub value_options: WordSet,
    /// Whether the launched command runs without an exec.
    #[serde(default)]
    pub is_in_process: bool,
}

/// A program and the syntax of its options.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tool {
    pub programs: WordSet,
    /// Options that consume the next argument, and do not affect the scope.
    pub value_options: WordSet,
    /// Options that consume the next argument, and select a subset.
    pub selector_options: WordSet,
    /// Options without a separate value that select a subset.
    pub selector_flags: WordSet,
    /// Options with which nothing is executed.
    pub collect_flags: WordSet,
    /// Options that only print information, besides `--help` and `--version`.
    pub query_flags: WordSet,
    /// The environment variable that holds further options.
    pub options_variable: Option<String>,
    /// Whether `value_options` is incomplete, for example because plugins add options.
    pub has_unlisted_options: bool,
    /// Whether each operand is a goal, as with make. Otherwise only the first is a subcommand.
    pub has_goals: bool,
    /// Whether it starts another runner.
    pub is_wrapper: bool,
    /// Whether its child processes print the results.
    pub reports_in_children: bool,
    /// The first that matches applies.
    pub commands: Vec<ToolCommand>,
}

/// One use of a tool.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ToolCommand {
    pub name: String,
    /// The primary kind, then the others.
    pub kinds: Vec<RunnerKind>,
    /// Alternative sequences of leading operands. `{task}` is a task name of the primary kind, and
    /// `{none}` requires that there is no operand. If this is empty, any operands match.
    #[serde(default)]
    pub subcommands: Vec<String>,
    /// If it is not empty, one of these options must be present.
    #[serde(default)]
    pub required_flags: WordSet,
    /// The command does not match if its first operand is one of these.
    #[serde(default)]
    pub excluded_subcommands: WordSet,
    /// Whether the remaining operands do not select a subset.
    #[serde(default)]
    pub ignores_operands: bool,
    /// Whether it only lists tests.
    #[serde(default)]
    pub is_listing: bool,
    /// Its format in `data/formats.toml`. Without one, a test command can print any format.
    pub format: Option<String>,
}
