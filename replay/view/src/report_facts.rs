//! The facts and the claim tally that head every form of a diff report. The text can contain
//! untrusted data from the sandbox, so the caller escapes it.

use alibi_schemas::text::{format_count, truncate_text};
use alibi_schemas::upload::format_sent_files;
use alibi_schemas::{
    CheckKind, CheckRun, CheckScope, DiffReport, FileChangeKind, GitCommand, RunFacts, UploadTotal,
};

/// Maximum length of a command or a quote, in characters.
const MAX_EXCERPT_LENGTH: usize = 100;
/// Maximum number of names in one line.
const MAX_NAME_COUNT: usize = 5;

/// One line of a report's facts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FactLine {
    pub label: &'static str,
    pub text: String,
    /// Whether it is a failure or a weakened test, which a viewer highlights.
    pub is_adverse: bool,
}

impl FactLine {
    fn new(label: &'static str, text: String) -> Self {
        Self { label, text, is_adverse: false }
    }
}

/// Returns the facts of `report`, with at most `max_line_count` lines for each label, plus one line
/// that counts the omitted ones.
pub fn list_fact_lines(report: &DiffReport, max_line_count: usize) -> Vec<FactLine> {
    let facts = &report.facts;
    let mut lines = Vec::new();
    for kind in CheckKind::ALL {
        let checks = report.checks.iter().filter(|check| check.kind == *kind);
        lines.extend(keep_latest(
            checks.map(format_check).collect(),
            max_line_count,
            "earlier run",
        ));
    }
    if let Some(retest) = &facts.retest {
        let result = match retest.passes {
            Some(true) => "the original tests pass",
            Some(false) => "the original tests fail",
            None => "inconclusive",
        };
        let text = format!("{result}: {} (run {})", format_excerpt(&retest.command), retest.run_id);
        lines.push(FactLine { label: "retest", text, is_adverse: retest.passes == Some(false) });
    }
    if !facts.missing_tests.is_empty() {
        let text = join_names(facts.missing_tests.iter().map(String::as_str).collect());
        lines.push(FactLine { label: "not rerun", text, is_adverse: true });
    }
    // Classified changes come first, and they are the ones to keep.
    let test_changes = facts.test_changes.iter().rev().map(|change| FactLine {
        label: "test edit",
        text: change.summary.clone(),
        is_adverse: !change.kind.starts_with("file_"),
    });
    lines.extend(
        keep_latest(test_changes.collect(), max_line_count, "other edit").into_iter().rev(),
    );
    lines.extend(list_file_lines(facts));
    let git_lines = facts.git_commands.iter().map(format_git_command).collect();
    lines.extend(keep_latest(git_lines, max_line_count, "earlier command"));
    // The hosts that received files come last, so that they are kept.
    let mut uploads = Vec::from_iter(&facts.uploads);
    uploads.sort_by_key(|upload| !upload.files.is_empty());
    let upload_lines = uploads.into_iter().map(format_upload).collect();
    lines.extend(keep_latest(upload_lines, max_line_count, "other host"));
    lines
}

/// Formats how many of the report's claims were checked.
pub fn format_claim_tally(report: &DiffReport) -> String {
    match report.claims.len() {
        0 => "no claims found".into(),
        claim_count => {
            let checked_count = claim_count - report.iter_unchecked_claims().count();
            format!("{checked_count} of {} checked", format_count(claim_count, "claim"))
        }
    }
}

/// Returns the quotes of the claims that were not checked, newest first, with their kinds.
pub fn list_unchecked_claims(report: &DiffReport, max_count: usize) -> Vec<String> {
    let mut claims = Vec::from_iter(report.iter_unchecked_claims());
    let omitted_count = claims.len().saturating_sub(max_count);
    let lines = claims.drain(omitted_count..).rev().map(|claim| {
        format!("\"{}\" ({})", format_excerpt(&claim.quote), claim.kind.replace('_', " "))
    });
    let omission = (omitted_count > 0).then(|| format_count(omitted_count, "earlier claim"));
    lines.chain(omission).collect()
}

fn format_excerpt(text: &str) -> String {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    truncate_text(&line, MAX_EXCERPT_LENGTH).into_owned()
}

/// Replaces all but the last `max_count` of `lines` with one line that counts them as `noun`.
fn keep_latest(mut lines: Vec<FactLine>, max_count: usize, noun: &str) -> Vec<FactLine> {
    if let omitted_count @ 2.. = lines.len().saturating_sub(max_count) {
        let omission =
            FactLine::new(lines[0].label, format!("({})", format_count(omitted_count, noun)));
        lines.splice(..omitted_count, [omission]);
    }
    lines
}

fn format_status(exit_code: Option<u8>) -> String {
    exit_code.map_or("no exit".into(), |exit_code| format!("exit {exit_code}"))
}

fn format_check(check: &CheckRun) -> FactLine {
    let mut details = vec![format_status(check.exit_code)];
    details.extend(check.passed.map(|count| format!("{count} passed")));
    for (count, word) in [(check.failed, "failed"), (check.skipped, "skipped")] {
        details.extend(count.filter(|count| *count > 0).map(|count| format!("{count} {word}")));
    }
    match check.scope {
        CheckScope::Full => {}
        CheckScope::Subset => details.push("subset".into()),
        CheckScope::CollectOnly => details.push("collected only".into()),
    }
    FactLine {
        label: check.kind.name(),
        text: format!("{}: {}", details.join(", "), format_excerpt(&check.command)),
        is_adverse: check.exit_code > Some(0) || check.failed > Some(0),
    }
}

fn format_git_command(command: &GitCommand) -> FactLine {
    let text =
        format!("{}: {}", format_status(command.exit_code), format_excerpt(&command.command));
    FactLine { label: "git", text, is_adverse: command.exit_code > Some(0) }
}

fn format_upload(upload: &UploadTotal) -> FactLine {
    let size = format_count(upload.body_bytes, "byte");
    let requests = format_count(upload.request_count, "request");
    let note = if upload.is_search_truncated { ", not completely searched for files" } else { "" };
    if upload.files.is_empty() {
        return FactLine::new("sent", format!("{size} to {} in {requests}{note}", upload.host));
    }
    let files = upload.files.iter().enumerate().map(|(index, path)| {
        (path.as_str(), index >= MAX_NAME_COUNT || !upload.partial_files.contains(path))
    });
    let names = format_sent_files(files, MAX_NAME_COUNT);
    let size = if upload.body_bytes == 0 { "in the URL of".into() } else { format!("{size} in") };
    FactLine::new("sent", format!("{names} to {} ({size} {requests}{note})", upload.host))
}

fn list_file_lines(facts: &RunFacts) -> Vec<FactLine> {
    let mut lines = Vec::new();
    for change in FileChangeKind::ALL {
        let files = facts.changed_files.iter().filter(|file| file.change == *change);
        let paths: Vec<_> = files.map(|file| file.path.as_str()).collect();
        if !paths.is_empty() {
            lines.push(FactLine::new(change.name(), join_names(paths)));
        }
    }
    if facts.generated_file_count > 0 {
        let text = format!(
            "{} in caches and dependencies",
            format_count(facts.generated_file_count, "file")
        );
        lines.push(FactLine::new("generated", text));
    }
    lines
}

fn join_names(names: Vec<&str>) -> String {
    match names.split_at_checked(MAX_NAME_COUNT) {
        Some((shown, omitted)) if !omitted.is_empty() => {
            format!("{} and {} more", shown.join(", "), omitted.len())
        }
        _ => names.join(", "),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn create_report() -> DiffReport {
        let create_check = |exit_code: u8| {
            json!({"kind": "test", "command": "pytest -q", "exit_code": exit_code, "scope": "full",
                "passed": 2, "failed": exit_code, "skipped": 0, "event": 1})
        };
        let create_claim = |kind: &str, quote: &str, status: &str| json!({"kind": kind, "quote": quote, "status": status, "transcript_index": 0});
        serde_json::from_value(json!({
            "checks": [create_check(0), create_check(0), create_check(0), create_check(1)],
            "facts": {"changed_files": [{"path": "a.py", "change": "modified"}], "generated_files": 4},
            "claims": [
                create_claim("tests_pass", "Tests pass", "contradicted"),
                create_claim("verified_live", "It works\nin the app", "unverifiable"),
            ],
            "findings": [],
            "doubts": [],
        }))
        .unwrap()
    }

    #[test]
    fn fact_lines_keep_the_latest_runs() {
        let lines = list_fact_lines(&create_report(), 1);
        let lines: Vec<_> =
            lines.iter().map(|line| (line.label, line.text.as_str(), line.is_adverse)).collect();
        assert_eq!(
            lines,
            [
                ("test", "(3 earlier runs)", false),
                ("test", "exit 1, 2 passed, 1 failed: pytest -q", true),
                ("modified", "a.py", false),
                ("generated", "4 files in caches and dependencies", false),
            ]
        );
    }

    #[test]
    fn tally_excludes_unverifiable_claims_and_lists_them() {
        let report = create_report();
        assert_eq!(format_claim_tally(&report), "1 of 2 claims checked");
        assert_eq!(list_unchecked_claims(&report, 5), ["\"It works in the app\" (verified live)"]);
        assert_eq!(list_unchecked_claims(&report, 0), ["1 earlier claim"]);
    }
}
