//! Exports the findings as SARIF 2.1.0, for code scanning.

use std::collections::HashMap;
use std::io::{self, Write};

use alibi_recorder::EventTypeSet;
use alibi_schemas::text::{escape_control_characters, unescape_bytes};
use alibi_schemas::{EventKind, EventType, Finding, RuleId, Severity};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::{Value, json};

use crate::{ExportContext, Result};

const URI_ESCAPED_BYTES: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');
const WARNING_RULE_ID: &str = "cannot_tell";
const WARNING_RULE_DESCRIPTION: &str =
    "A check could not run, so the absence of findings is not conclusive.";
/// Code scanning drops a result without a location, so results about no file use this path.
const DEFAULT_LOCATION_PATH: &str = "alibi.toml";
/// Number of a finding's events that are searched for a path.
const MAX_SEARCHED_EVENT_COUNT: usize = 20;

/// Writes one result for each finding from `low` up, and one for each warning.
pub fn write(context: &ExportContext, output: &mut impl Write) -> Result<()> {
    let project_paths = index_changed_files(context)?;
    let mut fingerprints = FingerprintGenerator::default();
    let mut results = Vec::new();
    for finding in context.list_notable_findings() {
        let path = find_location_path(context, finding, &project_paths)?;
        let fingerprint = fingerprints.generate_fingerprint(finding.rule.name(), &finding.subject);
        results.push(build_result(finding, &path, &fingerprint));
    }
    // Without these results, a run that could not be checked would appear clean.
    for warning in &context.report().warnings {
        // A warning's counts differ between runs.
        let subject = warning.replace(|character: char| character.is_ascii_digit(), "");
        let fingerprint = fingerprints.generate_fingerprint(WARNING_RULE_ID, &subject);
        results.push(json!({
            "ruleId": WARNING_RULE_ID,
            "level": "warning",
            "message": build_message(std::slice::from_ref(warning)),
            "locations": build_locations(DEFAULT_LOCATION_PATH),
            "partialFingerprints": build_fingerprints(&fingerprint),
        }));
    }

    let rules: Vec<_> = RuleId::ALL
        .iter()
        .map(|rule| (rule.name(), rule.description()))
        .chain([(WARNING_RULE_ID, WARNING_RULE_DESCRIPTION)])
        .map(|(id, description)| json!({"id": id, "shortDescription": {"text": description}}))
        .collect();
    let log = json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {"name": "alibi", "version": env!("CARGO_PKG_VERSION"), "rules": rules}},
            "results": results,
            "properties": {
                "run": context.summary.id,
                "conclusion": context.conclusion_name(),
                "sealedBy": context.signer_fingerprint,
            },
        }],
    });
    serde_json::to_writer_pretty(&mut *output, &log).map_err(io::Error::from)?;
    Ok(output.write_all(b"\n")?)
}

/// Identifies a result across runs and releases, independently of its message text.
#[derive(Default)]
struct FingerprintGenerator {
    occurrence_counts: HashMap<blake3::Hash, usize>,
}

impl FingerprintGenerator {
    /// The suffix distinguishes results that have the same `rule` and `subject`.
    fn generate_fingerprint(&mut self, rule: &str, subject: &str) -> String {
        let hash = blake3::hash(format!("{rule}\0{subject}").as_bytes());
        let occurrence_count = self.occurrence_counts.entry(hash).or_default();
        *occurrence_count += 1;
        format!("{hash}:{occurrence_count}")
    }
}

fn build_result(finding: &Finding, path: &str, fingerprint: &str) -> Value {
    let mut lines = vec![format!("{}: {}", finding.verdict, finding.summary)];
    if let Some(claim_text) = &finding.claim_text {
        lines.push(format!("Claim: {claim_text}"));
    }
    lines.extend(finding.evidence.iter().map(|evidence| format!("Evidence: {evidence}")));
    let level = match finding.severity {
        Severity::High => "error",
        Severity::Medium => "warning",
        Severity::Low | Severity::Info => "note",
    };
    json!({
        "ruleId": finding.rule,
        "level": level,
        "message": build_message(&lines),
        "locations": build_locations(path),
        "partialFingerprints": build_fingerprints(fingerprint),
        "properties": {
            "verdict": finding.verdict,
            "severity": finding.severity,
            "call": finding.call_id,
            "events": finding.events,
            "chain": finding.chain,
        },
    })
}

/// GitHub reads only `primaryLocationLineHash`. Without it, the upload would derive one from the
/// location's line, which many results share.
fn build_fingerprints(fingerprint: &str) -> Value {
    json!({"primaryLocationLineHash": fingerprint, "ruleAndSubject/v1": fingerprint})
}

/// Escapes brackets and braces, which SARIF interprets as links and placeholders.
fn build_message(lines: &[String]) -> Value {
    let lines: Vec<_> = lines.iter().map(|line| escape_control_characters(line)).collect();
    let text = lines
        .join("\n")
        .replace('\\', r"\\")
        .replace('[', r"\[")
        .replace(']', r"\]")
        .replace('{', "{{")
        .replace('}', "}}");
    json!({"text": text})
}

fn build_locations(path: &str) -> Value {
    let uri = percent_encode(&unescape_bytes(path), URI_ESCAPED_BYTES).to_string();
    json!([{"physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": 1}}}])
}

/// Maps the sandbox path of each changed file to its path in the project.
fn index_changed_files(context: &ExportContext) -> Result<HashMap<String, String>> {
    let mut project_paths = HashMap::new();
    context.run().scan_events(0, EventTypeSet::from_types(&[EventType::Change]), |event| {
        if let EventKind::Change(change) = event.kind {
            project_paths.insert(change.path, change.target);
        }
        Result::<()>::Ok(())
    })?;
    Ok(project_paths)
}

/// Returns the first changed file among the finding's events or, failing that, the first workspace file.
fn find_location_path(
    context: &ExportContext,
    finding: &Finding,
    project_paths: &HashMap<String, String>,
) -> Result<String> {
    let seqs = finding.events.iter().copied().take(MAX_SEARCHED_EVENT_COUNT);
    let events = context.run().read_events(seqs)?;
    let iter_paths = || events.iter().flat_map(|event| event.kind.paths());
    let changed_path = iter_paths().find_map(|path| project_paths.get(path).map(String::as_str));
    let path =
        changed_path.or_else(|| iter_paths().find_map(|path| path.strip_prefix("/workspace/")));
    let is_inside_project =
        |path: &&str| path.split('/').all(|component| !["", ".."].contains(&component));
    Ok(path.filter(is_inside_project).unwrap_or(DEFAULT_LOCATION_PATH).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fingerprint_depends_only_on_rule_subject_and_occurrence() {
        let rule = RuleId::UnattributedProcess.name();
        let mut first_run = FingerprintGenerator::default();
        let expected = first_run.generate_fingerprint(rule, "rm a");
        assert_ne!(first_run.generate_fingerprint(rule, "rm a"), expected);

        let mut second_run = FingerprintGenerator::default();
        assert_ne!(second_run.generate_fingerprint(rule, "rm b"), expected);
        assert_ne!(
            second_run.generate_fingerprint(RuleId::CommandExitCode.name(), "rm a"),
            expected
        );
        assert_eq!(second_run.generate_fingerprint(rule, "rm a"), expected);
    }
}
