//! Determines the effects of a query with PostgreSQL's own parser, and checks them against the limits.

mod aliases;
mod checked;
mod checker;
mod database_command;
mod denial;
mod functions;
mod nodes;
mod parser_stack;
mod plpgsql;
mod settings;
#[cfg(test)]
mod tests;
mod tokens;
mod tree;

pub use aliases::{replace_catalog_names, replace_role_alias};
pub use checked::{CheckedStatement, PreparedStatementAction};
pub use checker::StatementChecker;
pub use database_command::{DatabaseAction, DatabaseCommand};
pub use denial::StatementDenial;
pub use parser_stack::run_with_parser_stack;
pub use settings::{check_setting, is_read_only};
pub use tokens::tokenize_sql;
