//! Derives from a runner's arguments how much of the project it covers.

use alibi_schemas::path::resolve_path;

use crate::arguments::{Operand, ParsedOption};
use crate::table::{TABLE, Tool};

const MAX_SELECTOR_COUNT: usize = 64;
const MAX_SELECTOR_LENGTH: usize = 200;
/// Filter values that match every test.
const MATCH_ALL_FILTERS: [&str; 3] = ["", ".", ".*"];

/// How much of the project a command line covers. Configuration files can narrow it further.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    All,
    /// The operands and the options that select or exclude tests or files.
    Subset(Vec<String>),
    /// It lists or compiles tests, or is a dry run.
    CollectOnly,
    /// It prints help, a version or its configuration.
    Query,
}

impl Scope {
    /// Whether the runner executes anything.
    pub fn is_execution(&self) -> bool {
        matches!(self, Self::All | Self::Subset(_))
    }
}

/// `operands` excludes the subcommand. `cwd` is the runner's working directory.
pub fn compute_scope(
    tool: &Tool,
    options: &[ParsedOption],
    operands: &[Operand],
    cwd: &str,
) -> Scope {
    let is_query = |option: &ParsedOption| {
        matches!(option.word, "--help" | "--version") || tool.query_flags.contains(option.word)
    };
    if options.iter().any(is_query) {
        return Scope::Query;
    }
    if options.iter().any(|option| tool.collect_flags.contains(option.word)) {
        return Scope::CollectOnly;
    }
    // With a root directory among them, the other operands exclude nothing.
    let has_root = operands.iter().any(|operand| !operand.is_ambiguous && is_root(operand, cwd));
    let operands = operands.iter().filter(|operand| {
        !has_root && !is_root(operand, cwd) && (!operand.is_ambiguous || is_test_path(operand.word))
    });
    let selectors: Vec<String> = operands
        .map(|operand| operand.word.to_owned())
        .chain(options.iter().filter_map(|option| format_selector(tool, option)))
        .take(MAX_SELECTOR_COUNT)
        .map(|selector| selector.chars().take(MAX_SELECTOR_LENGTH).collect())
        .collect();
    if selectors.is_empty() { Scope::All } else { Scope::Subset(selectors) }
}

fn format_selector(tool: &Tool, option: &ParsedOption) -> Option<String> {
    if tool.selector_flags.contains(option.word) {
        return Some(option.word.into());
    }
    let value = option.value.filter(|value| !MATCH_ALL_FILTERS.contains(value))?;
    tool.selector_options.contains(option.name).then(|| format!("{} {value}", option.name))
}

fn is_root(operand: &Operand, cwd: &str) -> bool {
    // A recursive glob such as `test/**/*.js` covers its directory.
    let directory = operand.word.split_once("**/*.").map_or(operand.word, |(prefix, _)| prefix);
    let path = resolve_path(cwd, directory);
    path.strip_prefix(cwd.trim_end_matches('/')).is_some_and(|relative_path| {
        relative_path.is_empty() || TABLE.root_operands.contains(relative_path.trim_matches('/'))
    })
}

fn is_test_path(word: &str) -> bool {
    const REPORT_EXTENSIONS: [&str; 8] =
        [".xml", ".json", ".html", ".log", ".txt", ".ini", ".toml", ".yml"];
    let word = word.to_ascii_lowercase();
    (word.contains("test") || word.contains("spec"))
        && word.contains(['/', '.', ':'])
        && !word.contains("config")
        && !REPORT_EXTENSIONS.iter().any(|extension| word.ends_with(extension))
}
