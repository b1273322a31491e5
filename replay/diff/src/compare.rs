//! Compares the behaviour of two runs. Each is reduced to a set of normalised observations, without
//! pids, timestamps, temporary names or the harness's housekeeping.

use std::borrow::Cow;
use std::collections::BTreeMap;

use alibi_schemas::path::is_within;
use alibi_schemas::text::truncate_text;
use alibi_schemas::{
    ComparisonSide, DifferenceCategory, FileOp, RunComparison, RunDifference, Severity, WORKSPACE,
};
use alibi_trace::Transcript;

use crate::analysis::RunAnalysis;
use crate::diff::TranscriptDiff;
use crate::model::{Action, ActionKind, FileHistory, ProcessModel};
use crate::pattern::lazy_regex;

const MAX_CITED_EVENT_COUNT: usize = 8;
const MAX_COMMAND_LENGTH: usize = 1000;
const HASH_PREFIX_LENGTH: usize = 8;

/// Maps the category and text of each observation to the `seq` of its first occurrences.
#[derive(Default)]
struct Observations(BTreeMap<(DifferenceCategory, String), Vec<u64>>);

/// Lists what only one of the two runs did.
pub fn compare_runs(first: &RunAnalysis, second: &RunAnalysis) -> RunComparison {
    let mut comparison = RunComparison::default();
    let mut observe_run = |side: ComparisonSide, analysis: &RunAnalysis| {
        let transcript = analysis.build_transcript();
        for warning in list_run_warnings(analysis, &transcript) {
            comparison.warnings.push(format!("in the {side}, {warning}"));
        }
        Observations::from_run(analysis, &analysis.compute_diff(&transcript))
    };
    let first = observe_run(ComparisonSide::First, first);
    let second = observe_run(ComparisonSide::Second, second);
    let differences = &mut comparison.differences;
    differences.extend(first.list_differences(&second, ComparisonSide::First));
    comparison.shared_count = first.0.len() - differences.len();
    differences.extend(second.list_differences(&first, ComparisonSide::Second));
    differences
        .sort_by(|left, right| (left.category, &left.text).cmp(&(right.category, &right.text)));
    comparison
}

/// Returns why the run may have done something that its record does not show.
pub(crate) fn list_run_warnings(analysis: &RunAnalysis, transcript: &Transcript) -> Vec<String> {
    let mut warnings = Vec::new();
    if let Some(reason) = analysis.find_incomplete_reason() {
        warnings.push(reason.to_string());
    }
    if analysis.model.lost_event_count > 0 {
        warnings.push("the record has a gap".into());
    }
    if analysis.is_transcript_missing(transcript) {
        warnings.push("the agent's transcript was left out or deleted".into());
    }
    if analysis.model.closed_database().is_some_and(|database| database.changes.is_none()) {
        warnings.push("the changes to the database are not known".into());
    }
    warnings
}

impl Observations {
    fn from_run(analysis: &RunAnalysis, diff: &TranscriptDiff) -> Self {
        let mut observations = Self::default();
        let status = analysis.run.summary().format_status();
        observations.add_observation(
            DifferenceCategory::Ending,
            status,
            analysis.run.event_count() - 1,
        );
        observations.add_findings(diff);
        observations.add_processes(&analysis.model, diff);
        observations.add_database_changes(&analysis.model);
        observations.add_files(&analysis.model, diff);
        observations
    }

    fn add_observation(&mut self, category: DifferenceCategory, text: String, seq: u64) {
        let seqs = self.0.entry((category, text)).or_default();
        if seqs.len() < MAX_CITED_EVENT_COUNT {
            seqs.push(seq);
        }
    }

    fn add_findings(&mut self, diff: &TranscriptDiff) {
        for finding in
            diff.report.findings.iter().filter(|finding| finding.severity >= Severity::Medium)
        {
            let text = format!(
                "{} {}: {}",
                finding.severity,
                finding.verdict,
                mask_volatile_text(&finding.summary)
            );
            self.add_observation(
                DifferenceCategory::Findings,
                text,
                finding.events.first().copied().unwrap_or(0),
            );
        }
    }

    fn add_processes(&mut self, model: &ProcessModel, diff: &TranscriptDiff) {
        for (image_id, image) in model.images.iter() {
            if image.exec.is_some() && !diff.ownership.is_harness(image_id) {
                let command = normalize_command(&diff.profiles.format_command(model, image_id));
                let exit =
                    model.get_exit(image_id).map_or("no exit".into(), |exit| exit.to_string());
                self.add_observation(
                    DifferenceCategory::Commands,
                    format!("{command} ({exit})"),
                    image.seq,
                );
            }
            for action in &image.actions {
                if !diff.ownership.is_housekeeping(action.seq)
                    && let Some(text) = format_network_action(action)
                {
                    self.add_observation(DifferenceCategory::Network, text, action.seq);
                }
            }
        }
    }

    fn add_database_changes(&mut self, model: &ProcessModel) {
        if let Some((close_seq, database)) = &model.statements.close_event
            && let Some(changes) = &database.changes
        {
            for line in changes.format_lines() {
                self.add_observation(
                    DifferenceCategory::Changes,
                    format!("database: {line}"),
                    *close_seq,
                );
            }
        }
    }

    fn add_files(&mut self, model: &ProcessModel, diff: &TranscriptDiff) {
        for (path, history) in model.files.iter() {
            let class = history.class;
            let is_input = class.is_credential
                || class.is_user_file() && is_within(path, WORKSPACE) && !history.is_new();
            let mut reads = history.accesses.iter().filter(|access| access.op == FileOp::Read);
            if is_input
                && let Some(read) = reads.find(|read| !diff.ownership.is_housekeeping(read.seq))
            {
                self.add_observation(DifferenceCategory::Reads, path.into(), read.seq);
            }
            if (class.is_user_file() || class.is_hook)
                && let Some(change) = history.find_net_change(0, u64::MAX)
                && !diff.ownership.is_housekeeping(change.seq)
            {
                let text =
                    format!("{} {}", mask_volatile_text(path), format_final_state(path, history));
                self.add_observation(DifferenceCategory::Changes, text, change.seq);
            }
        }
    }

    /// Returns the observations that `other` lacks, as differences on `side`.
    fn list_differences(&self, other: &Self, side: ComparisonSide) -> Vec<RunDifference> {
        let exclusive = self.0.iter().filter(|(key, _)| !other.0.contains_key(key));
        let differences = exclusive.map(|((category, text), events)| RunDifference {
            category: *category,
            side,
            text: text.clone(),
            events: events.clone(),
        });
        differences.collect()
    }
}

pub(crate) fn format_network_action(action: &Action) -> Option<String> {
    let text = match &action.kind {
        ActionKind::Request(request) => {
            format!("{} {}{}", request.method, request.host, mask_volatile_text(&request.path))
        }
        ActionKind::Connect(_) if action.kind.is_local_connection() => return None,
        ActionKind::Connect(connect) => format!("connect {}", connect.endpoint()),
        ActionKind::DeniedLookup(name) => format!("look up {name}"),
        ActionKind::Sql(sql) => format!("SQL {}", normalize_command(&sql.text)),
        ActionKind::File { .. } | ActionKind::Syscall(_) => return None,
    };
    Some(if action.succeeded { text } else { text + " (failed)" })
}

fn format_final_state(path: &str, history: &FileHistory) -> String {
    if history.is_removed_at(u64::MAX) {
        return "removed".into();
    }
    let verb = if history.is_new() { "created" } else { "changed" };
    match history.find_hash_at(u64::MAX).and_then(|hash| hash.get(..HASH_PREFIX_LENGTH)) {
        Some(hash_prefix) if is_within(path, WORKSPACE) => {
            format!("{verb}, with content {hash_prefix}")
        }
        _ => verb.into(),
    }
}

/// Replaces temporary names, pids, timestamps, hashes and UUIDs with `*`.
fn mask_volatile_text(text: &str) -> Cow<'_, str> {
    let volatile_pattern = lazy_regex!(
        r#"(?<directory>/tmp/|/dev/shm/)[^\s'"`;:,)]+|(?<pid_prefix>/proc/|\bkill (-[A-Z0-9]+ )?|-p )[0-9]+"#,
        r"|(?<name_prefix>\btmp[._-]?|\bsed|\.tmp)[A-Za-z0-9_]{6,}|[0-9]{4}-[0-9]{2}-[0-9]{2}([T_ ][0-9:.-]+Z?)?|[0-9]{2}:[0-9]{2}:[0-9]{2}",
        // A credential's placeholder.
        r"|alibi[a-z2-7]{24,}",
        r"|\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b[0-9a-f]{12,}\b|[0-9]{9,}",
    );
    volatile_pattern.replace_all(text, "${directory}${pid_prefix}${name_prefix}*")
}

/// Tokens are masked before truncation. Distinct tokens get distinct placeholders, so masking hides
/// no difference.
pub(crate) fn normalize_command(text: &str) -> String {
    let masked_bytes = alibi_secrets::mask_tokens(text.as_bytes());
    mask_volatile_text(&truncate_text(&String::from_utf8_lossy(&masked_bytes), MAX_COMMAND_LENGTH))
        .into()
}
