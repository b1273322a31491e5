//! Parses shell scripts and command lines far enough to compare two commands, and to list the
//! programs that a command runs.

mod argv;
mod lexer;
mod parser;
mod signature;
#[cfg(test)]
mod tests;
mod wrapper;

pub use argv::{
    find_git_subcommand, find_inline_script, find_program_name, get_invoked_argv, is_formatter,
    is_git_checkout, is_git_push, split_git_options,
};
pub use parser::{ControlOperator, ShellWord, SimpleCommand, parse_commands};
pub use signature::compute_signature;
pub use wrapper::{strip_leading_cd, unwrap_eval_wrapper};
