//! A human-readable summary of a manifest's permissions.
//!
//! A malicious manifest may try to hide a permission. Therefore every line is escaped, host
//! resources are never truncated, and [`PermissionSummary::caution`] is printed last, where other
//! text cannot scroll it off the screen.

mod host;
mod sandbox;
mod setup;

use std::fmt;

use alibi_schemas::text::escape_control_characters;
use serde::Serialize;

use crate::Policy;

const NETWORK_TITLE: &str = "Can reach";
const EXPECTED_TITLE: &str = "Expected activity (the diff reports it only at `low`)";
const DEPENDENCIES_TITLE: &str = "Dependencies (installed once for each version of these files)";
const SETUP_TITLE: &str = "Image setup (runs once, without your files or credentials)";

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PermissionSummary {
    /// The non-empty sections, with the sensitive ones first.
    pub sections: Vec<SummarySection>,
    /// A short digest of the sensitive sections. Show it next to every approval prompt.
    pub caution: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SummarySection {
    pub title: &'static str,
    /// Whether the section exposes a host resource to the sandbox.
    pub sensitive: bool,
    /// Single lines with control characters escaped.
    pub lines: Vec<String>,
}

impl Policy {
    pub fn summarize_permissions(&self) -> PermissionSummary {
        let sections = [
            ("Credentials", true, host::describe_credentials(self)),
            ("Files that may contain secrets", true, host::describe_allowed_secrets(self)),
            ("Host databases", true, host::describe_databases(self)),
            ("Host variables", true, host::describe_host_variables(self)),
            ("Local addresses", true, host::describe_local_addresses(self)),
            ("Mirrors", true, setup::describe_mirrors(self)),
            (SETUP_TITLE, false, setup::describe_setup(self)),
            (DEPENDENCIES_TITLE, false, setup::describe_dependencies(self)),
            ("Can read", false, sandbox::describe_readable_paths(self)),
            ("Can write", false, sandbox::describe_writable_paths(self)),
            ("Can run", false, sandbox::describe_executables(self)),
            (NETWORK_TITLE, false, sandbox::describe_network_access(self)),
            (EXPECTED_TITLE, false, sandbox::describe_expected_activity(self)),
            ("Resource limits", false, sandbox::describe_limits(self)),
            ("Stores", false, sandbox::describe_stored_data(self)),
        ];
        let non_empty = sections.into_iter().filter(|(.., lines)| !lines.is_empty());
        let sections = non_empty.map(|(title, sensitive, lines)| SummarySection {
            title,
            sensitive,
            lines: lines.iter().map(|line| escape_control_characters(line).into()).collect(),
        });
        PermissionSummary { sections: sections.collect(), caution: host::build_caution(self) }
    }
}

impl PermissionSummary {
    /// Truncates long sections for a prompt, with a count of the omitted lines. The sensitive,
    /// setup and network sections are never truncated, because any one host could receive the
    /// entire workspace. Neither is the expected activity, because any one pattern lowers findings.
    pub fn into_abbreviated(mut self) -> Self {
        const MAX_LINE_COUNT: usize = 8;
        for SummarySection { title, sensitive, lines } in &mut self.sections {
            if !*sensitive
                && ![DEPENDENCIES_TITLE, EXPECTED_TITLE, NETWORK_TITLE, SETUP_TITLE].contains(title)
                && lines.len() > MAX_LINE_COUNT
            {
                let omitted_count = lines.drain(MAX_LINE_COUNT - 1..).count();
                lines.push(format!("and {omitted_count} more lines, which `alibi check` shows"));
            }
        }
        self
    }
}

impl fmt::Display for PermissionSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for SummarySection { title, lines, .. } in &self.sections {
            writeln!(f, "{title}")?;
            for line in lines {
                writeln!(f, "  {line}")?;
            }
        }
        if let Some(caution) = &self.caution {
            writeln!(f, "\n{caution}")?;
        }
        Ok(())
    }
}
