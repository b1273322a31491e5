//! Recognises test runners, builds, linters and type checkers by their command lines, and parses
//! the results that test runners print. Both are defined by the tables in `data/`.

mod arguments;
mod command;
mod format;
mod go_output;
mod invocation;
mod program;
mod scope;
mod summary;
mod table;
mod terminal;
mod wildcard;

pub use format::{parse_any_output, select_result_lines};
pub use invocation::{
    Invocation, VariableLookup, recognize_runner, recognize_runner_with_variables,
};
pub use program::{can_run_arbitrary_code, is_launcher};
pub use scope::Scope;
pub use summary::TestSummary;
pub use table::RunnerKind;
pub use terminal::strip_terminal_codes;
