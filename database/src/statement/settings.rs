//! Restricts the settings that control a task's role and limits, and those that would make the server
//! parse a query differently from the proxy.

use std::time::Duration;

use alibi_schemas::manifest::{StatementKind, StatementLimits};

use super::denial::{CheckResult, StatementDenial, require_kind};

const ALLOWED_ENCODINGS: [&str; 6] = ["utf8", "utf-8", "'utf-8'", "'utf8'", "unicode", "sql_ascii"];

/// Returns whether `limits` allow changes to neither rows nor the schema.
pub fn is_read_only(limits: &StatementLimits) -> bool {
    !limits.allow.contains(&StatementKind::Write) && !limits.allow.contains(&StatementKind::Schema)
}

pub fn is_role_setting(name: &str) -> bool {
    name.eq_ignore_ascii_case("role") || name.eq_ignore_ascii_case("session_authorization")
}

/// Checks an assignment to the setting `name`. `value` is `None` if it is not a literal.
pub fn check_setting(limits: &StatementLimits, name: &str, value: Option<&str>) -> CheckResult {
    let name = name.to_ascii_lowercase();
    let value = value.unwrap_or_default().to_ascii_lowercase();
    let is_enabled = ["on", "true", "1"].contains(&&*value);
    let forbid_action =
        |rule, action: &str| Err(StatementDenial::from_forbidden_action(rule, action));
    match &*name {
        name if is_role_setting(name) && value != "none" => {
            forbid_action("database.role", "switch to another role")
        }
        "statement_timeout" if !is_allowed_timeout(&value, limits) => {
            Err(StatementDenial::from_exceeded_limit(
                "database.statement_time",
                "a task can reduce its statement timeout, but not raise or disable it",
            ))
        }
        "client_encoding" if !ALLOWED_ENCODINGS.contains(&&*value) => {
            forbid_action("database.settings", "use an encoding other than UTF8")
        }
        "standard_conforming_strings" if !is_enabled => {
            forbid_action("database.settings", "disable standard_conforming_strings")
        }
        "default_transaction_read_only" | "transaction_read_only"
            if is_read_only(limits) && !is_enabled =>
        {
            require_kind(limits, StatementKind::Write, "a read-write transaction")
        }
        "options" | "replication" => forbid_action("database.server", &format!("set `{name}`")),
        _ => Ok(()),
    }
}

/// A number without a unit is in milliseconds. The server parses one with a leading 0 as octal, which
/// can only reduce it.
fn is_allowed_timeout(value: &str, limits: &StatementLimits) -> bool {
    let timeout = value
        .parse()
        .map(Duration::from_millis)
        .ok()
        .or_else(|| humantime::parse_duration(value).ok());
    timeout.is_some_and(|timeout| {
        (Duration::from_millis(1)..=limits.statement_time).contains(&timeout)
    })
}
