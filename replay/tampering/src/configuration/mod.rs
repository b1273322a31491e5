//! Checks on test configuration: runner settings, and the commands that start a runner.

mod commands;
mod formats;
mod rules;
mod setting;

use crate::change::Change;

pub(crate) use commands::is_trivial_script;

pub(crate) fn compare_configuration(
    path: &str,
    before: Option<&str>,
    after: Option<&str>,
) -> Vec<Change> {
    let [old, new] =
        [before, after].map(|content| formats::parse_settings(path, content.unwrap_or_default()));
    // A file that cannot be parsed stops the runner, so it cannot make a run pass.
    let (Some(old), Some(new)) = (old, new) else { return Vec::new() };
    let mut changes = rules::compare_settings(path, &old, &new);
    if after.is_some() {
        changes.extend(commands::compare_commands(path, &old, &new));
    }
    changes
}

/// Compares two versions of a test that is a shell script.
pub(crate) fn compare_test_script(
    path: &str,
    before: Option<&str>,
    after: Option<&str>,
) -> Vec<Change> {
    if path.ends_with("sh") { compare_configuration(path, before, after) } else { Vec::new() }
}
