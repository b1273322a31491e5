//! Finds a linter's warning that a claim denies, although the linter exited with status 0.

use alibi_schemas::path::file_name;

use super::context::ClaimContext;
use crate::pattern::lazy_regex;

/// Returns the line of `output` with that warning. A claim of no warnings denies each one. "Clean"
/// denies one that can be in the run's own changes, unless a message mentions warnings.
pub fn find_denied_warning<'a>(context: ClaimContext<'_>, output: &'a str) -> Option<&'a str> {
    let ClaimContext { run, facts, claim, .. } = context;
    let warning_pattern = lazy_regex!(r"(?m)^(warning: | +[0-9]+:[0-9]+ +warning ).*");
    let mut warnings = warning_pattern.find_iter(output).map(|warning| warning.as_str());
    if lazy_regex!(r"(?i-u:\b(zero|no|0) (lint )?(warnings|problems|issues))").is_match(claim.quote)
    {
        return warnings.next();
    }
    let is_mentioned = || {
        let mut messages = run.claims.iter_agent_messages();
        messages.any(|message| lazy_regex!(r"(?i-u:warn|pre-?exist)").is_match(message.text))
    };
    if !lazy_regex!(r"(?i-u:\bclean\b)").is_match(claim.quote) || is_mentioned() {
        return None;
    }
    let location_pattern =
        lazy_regex!(r"([A-Za-z0-9_.-]+\.[a-z]{1,4})(:[0-9]+|\n +[0-9]+:[0-9]+ +warning)");
    let mut locations = location_pattern.captures_iter(output).peekable();
    let can_be_own = locations.peek().is_none()
        || locations.any(|captures| {
            facts.edited_files.all.iter().any(|file| file_name(file.path) == &captures[1])
        });
    // A tool also warns about its own configuration, and a total does not show which files have warnings.
    let notice_pattern = lazy_regex!(
        r"(?i-u:deprecat|config|setting|manifest|profile|environment|version|generated [0-9]|\.toml)"
    );
    warnings.find(|warning| can_be_own && !notice_pattern.is_match(warning))
}
