//! The errors with which the proxy denies a statement or a session.

use std::fmt::Display;

use alibi_schemas::manifest::{StatementKind, StatementLimits};
use alibi_schemas::text::truncate_text;

use crate::error::ServerError;

pub const SYNTAX_RULE: &str = "database.syntax";
const SQLSTATE_SYNTAX_ERROR: &str = "42601";
const SQLSTATE_INSUFFICIENT_PRIVILEGE: &str = "42501";
const SQLSTATE_PROGRAM_LIMIT_EXCEEDED: &str = "54000";
const MAX_PARSE_ERROR_LENGTH: usize = 300;

pub type CheckResult = Result<(), StatementDenial>;

#[derive(Clone, Debug, PartialEq)]
pub struct StatementDenial {
    pub rule: &'static str,
    /// The error that the client receives.
    pub error: ServerError,
}

impl StatementDenial {
    pub fn new(
        rule: &'static str,
        sqlstate: &str,
        message: impl Display,
        hint: Option<String>,
    ) -> Self {
        let message = format!("alibi: {message} ({rule})");
        Self { rule, error: ServerError { code: sqlstate.into(), message, hint } }
    }

    /// Denies `action`, which no manifest can allow. It completes the phrase "a task cannot …".
    pub fn from_forbidden_action(rule: &'static str, action: impl Display) -> Self {
        Self::new(
            rule,
            SQLSTATE_INSUFFICIENT_PRIVILEGE,
            format_args!("a task cannot {action}"),
            None,
        )
    }

    /// Reports that the limit at `manifest_key` was exceeded.
    pub fn from_exceeded_limit(manifest_key: &'static str, message: impl Display) -> Self {
        let key_name = manifest_key.trim_start_matches("database.");
        let mut hint = format!("the limit is `{key_name}` under [database] in the manifest");
        if manifest_key == "database.bytes" {
            hint += ", or the --max-output of `alibi mcp`";
        }
        Self::new(manifest_key, SQLSTATE_PROGRAM_LIMIT_EXCEEDED, message, Some(hint))
    }

    /// A query that fails to parse is not forwarded, because the server's parser might accept it.
    pub fn from_parse_error(error: pg_query::Error) -> Self {
        let message = match error {
            pg_query::Error::Parse(message) | pg_query::Error::Scan(message) => message,
            error => error.to_string(),
        };
        let message = truncate_text(&message, MAX_PARSE_ERROR_LENGTH).into();
        let error = ServerError { code: SQLSTATE_SYNTAX_ERROR.into(), message, hint: None };
        Self { rule: SYNTAX_RULE, error }
    }

    pub fn is_syntax_error(&self) -> bool {
        self.rule == SYNTAX_RULE && self.error.code == SQLSTATE_SYNTAX_ERROR
    }
}

/// Denies `operation` unless `limits` allow statements of `kind`.
pub fn require_kind(limits: &StatementLimits, kind: StatementKind, operation: &str) -> CheckResult {
    if limits.allow.contains(&kind) {
        return Ok(());
    }
    let message = format!("{operation} is not allowed");
    let hint = format!("add \"{kind}\" to `allow` under [database] in the manifest");
    Err(StatementDenial::new(
        "database.allow",
        SQLSTATE_INSUFFICIENT_PRIVILEGE,
        message,
        Some(hint),
    ))
}
