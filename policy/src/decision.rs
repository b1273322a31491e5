use std::fmt;

use alibi_schemas::text::escape_control_characters;
use serde::Serialize;

/// Whether the policy allows an operation, and which rule decided it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct PolicyDecision<'a> {
    pub allowed: bool,
    /// Whether the operation is held until the user approves it. `allowed` is then false.
    #[serde(rename = "ask", skip_serializing_if = "std::ops::Not::not")]
    pub needs_approval: bool,
    /// A short, stable name, such as `workspace.data-room` or `capabilities.shell`.
    pub rule: &'a str,
    /// The rule's line in the manifest. `None` for a built-in or default rule.
    pub line: Option<usize>,
    pub reason: &'static str,
    /// For a denial, the TOML that would allow the operation, if any. Control characters are
    /// escaped.
    pub fix: Option<String>,
}

impl<'a> PolicyDecision<'a> {
    pub(crate) fn allow(rule: &'a str, line: Option<usize>, reason: &'static str) -> Self {
        Self { allowed: true, needs_approval: false, rule, line, reason, fix: None }
    }

    pub(crate) fn deny(rule: &'a str, line: Option<usize>, reason: &'static str) -> Self {
        Self { allowed: false, needs_approval: false, rule, line, reason, fix: None }
    }

    pub(crate) fn with_fix(self, fix: Option<String>) -> Self {
        Self { fix, ..self }
    }
}

impl fmt::Display for PolicyDecision<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = match (self.allowed, self.needs_approval) {
            (true, _) => "allowed",
            (false, true) => "held for approval",
            (false, false) => "refused",
        };
        write!(f, "{verdict} by {}", escape_control_characters(self.rule))?;
        if let Some(line) = self.line {
            write!(f, " (line {line})")?;
        }
        write!(f, ": {}", self.reason)?;
        if let Some(fix) = &self.fix {
            write!(f, "\n  To allow it:")?;
            for line in fix.lines() {
                write!(f, "\n    {line}")?;
            }
        }
        Ok(())
    }
}
