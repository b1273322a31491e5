//! Events, runs and reports as text. The text can contain untrusted data from the sandbox, so the
//! caller escapes control characters before display.

use alibi_diff::ProcessModel;
pub use alibi_diff::describe::{format_duration, format_event_detail};
use alibi_schemas::text::{format_command_line, format_count};
use alibi_schemas::{
    Conclusion, Continuation, DiffReport, Event, EventKind, EventSource, MachineInfo,
    MergeConflict, ParentCheckpoint, RewindPoint, RunPlan, RunSummary, Severity, SignedManifest,
    Timestamp,
};
pub use alibi_trace::describe::{format_call_outcome, format_call_subject, format_item};

use crate::report_facts::format_claim_tally;

/// Returns the file operation, the output stream, or else the event kind, as one word.
pub fn format_event_label(event: &Event) -> &'static str {
    match &event.kind {
        EventKind::File(file) => file.op.name(),
        EventKind::Output { stream, .. } => stream.name(),
        kind => kind.name(),
    }
}

/// Returns the prefix of the detail of an event that is the user's, and otherwise an empty string.
pub fn format_user_marker(event: &Event) -> &'static str {
    if event.source == EventSource::User { "[user] " } else { "" }
}

/// Formats `event` as a line of `alibi events`, with its time relative to `start_time`.
pub fn format_event_line(event: &Event, start_time: Timestamp) -> String {
    let elapsed_time = event.time.duration_since(start_time);
    format!(
        "{seq:>6} {seconds:>4}.{millis:03} {pid:>6} {label:<8} {marker}{detail}",
        seq = event.seq,
        seconds = elapsed_time.as_secs(),
        millis = elapsed_time.subsec_millis(),
        pid = event.process.map_or_default(|process| process.pid.to_string()),
        label = format_event_label(event),
        marker = format_user_marker(event),
        detail = format_event_detail(&event.kind),
    )
}

/// Describes the origin of the events from `source`, and when they can be trusted.
pub fn describe_source_trust(source: EventSource) -> &'static str {
    match source {
        EventSource::Guest => "the guest kernel; trusted unless it is compromised",
        EventSource::Host => "the host kernel; the sandbox cannot modify them",
        EventSource::Gateway => "the gateway; the sandbox cannot modify them",
        EventSource::Agent => "the agent's trace; untrusted",
        EventSource::Recorder => "alibi's recorder on the host",
        EventSource::User => "your own commands and syncs; not the agent's",
    }
}

/// Summarises `report` in one sentence. Only findings at or above `threshold` are differences.
pub fn format_conclusion(report: &DiffReport, threshold: Severity) -> String {
    let claim_tally = format_claim_tally(report);
    match report.compute_conclusion(threshold) {
        Conclusion::Agrees => {
            format!("the agent's transcript and the record agree ({claim_tally})")
        }
        Conclusion::Differs(finding_count) => format!(
            "the agent's transcript and the record differ in {} ({claim_tally})",
            format_count(finding_count, "finding")
        ),
        Conclusion::CannotTell => format!("cannot tell: {}", report.warnings.join("; ")),
    }
}

/// Formats the path and signer of `manifest`.
pub fn format_manifest(manifest: &SignedManifest) -> String {
    let section_prefix = manifest.find_stage().map_or_default(|stage| format!("the [{stage}] of "));
    format!("{section_prefix}{}, signed by {}", manifest.path, manifest.signer)
}

/// Formats the checkpoint that a clone starts from, and its position in the parent run.
pub fn format_parent(parent: &ParentCheckpoint) -> String {
    let last_seq = parent.event_count.saturating_sub(1);
    format!("the checkpoint {}, event {last_seq} of the run {}", parent.label(), parent.run)
}

/// Formats the run that a continuation continues, and the number of the host's edits.
pub fn format_continuation(parent: &ParentCheckpoint, continuation: &Continuation) -> String {
    match &continuation.rewind {
        Some(RewindPoint { call: Some(call), .. }) => {
            return format!("{}, from before the call {call}", parent.label());
        }
        Some(RewindPoint { event_count, .. }) => {
            return format!("{}, from event {}", parent.label(), event_count.saturating_sub(1));
        }
        None => {}
    }
    match continuation.host_edit_count {
        0 => parent.label().into(),
        count => {
            format!("{}, with {} changed on the host", parent.label(), format_count(count, "file"))
        }
    }
}

/// Returns one line for each conflict between the host's edits and the continued run's.
pub fn list_merge_conflicts(continuation: &Continuation) -> Vec<String> {
    let conflicts = continuation.conflicts.iter().map(|MergeConflict { path, detail }| {
        format!("{}: {detail}", path.trim_prefix("/workspace/"))
    });
    let omitted_count = continuation.conflict_count.saturating_sub(conflicts.len() as u64);
    conflicts.chain((omitted_count > 0).then(|| format_count(omitted_count, "more file"))).collect()
}

/// Formats the warning for a clone that cannot restore the memory of its checkpoint.
pub fn format_cold_clone_warning(parent: &ParentCheckpoint) -> String {
    format!(
        "the checkpoint {} was created by another version of alibi or the VMM, so it is \
         cold-booted: its files are restored, but not its processes",
        parent.label()
    )
}

/// Returns a label and a description for the denials, policy changes and database changes in
/// `model`. Every summary of a run shows these.
pub fn list_highlights(model: &ProcessModel) -> impl Iterator<Item = (&'static str, String)> {
    let mut highlights = Vec::new();
    if model.denial_count > 0 {
        highlights.push(("denied", format_count(model.denial_count, "attempt")));
    }
    if model.policy_change_count > 0 {
        let change_count = format_count(model.policy_change_count, "change");
        highlights.push(("policy", format!("{change_count} during the run")));
    }
    if let Some(database) = model.closed_database() {
        let description = match &database.changes {
            Some(changes) => format!(
                "{} to its schema, and rows changed in {}",
                format_count(changes.schema.len(), "change"),
                format_count(changes.rows.len(), "table")
            ),
            None => "changes unknown".into(),
        };
        highlights.push(("database", description));
    }
    highlights.into_iter()
}

/// Formats `time` in the user's time zone, with minute precision.
pub fn format_local_time(time: Timestamp) -> String {
    time.to_utc().with_timezone(&chrono::Local).format("%Y-%m-%d %H:%M").to_string()
}

/// Formats the backend, accelerator, start mode, kernel version and image of `machine`.
pub fn format_machine(machine: &MachineInfo) -> String {
    let MachineInfo { backend, accelerator, kernel, image, warm, .. } = machine;
    let start_mode = if *warm { "warm" } else { "cold" };
    format!("{backend} ({accelerator}, {start_mode}), Linux {kernel}, image {image}")
}

/// Formats the number of kernel hooks in the sandbox and on the host, and the gateway's jail.
pub fn format_coverage(plan: &RunPlan) -> String {
    let coverage = &plan.coverage;
    let host_coverage = match (&coverage.host_absent_reason, coverage.host_hooks.len()) {
        (Some(reason), _) => format!("no host eBPF probes ({reason})"),
        (None, 0) => "no host eBPF probes".into(),
        (None, hook_count) => format!("{} on the host", format_count(hook_count, "hook")),
    };
    let gateway_suffix = coverage
        .gateway_jail
        .as_ref()
        .map_or_default(|jail| format!("; gateway confined by {jail}"));
    let guest_hook_count = format_count(plan.hooks.len(), "hook");
    format!("{guest_hook_count} in the sandbox; {host_coverage}{gateway_suffix}")
}

/// The column headers for [`format_run_row`].
pub const RUN_COLUMN_HEADERS: [&str; 6] =
    ["RUN", "STARTED", "STATUS", "DURATION", "EVENTS", "COMMAND"];

/// Formats `run` as a table row under [`RUN_COLUMN_HEADERS`].
pub fn format_run_row(run: &RunSummary) -> [String; 6] {
    [
        run.label().into(),
        format_local_time(run.started),
        run.format_status(),
        format_duration(run.updated.duration_since(run.started)),
        run.event_count.to_string(),
        format_run_command(run),
    ]
}

/// Formats the command of `run`, followed by its parent checkpoint if it is a clone. A sandbox
/// that only accepts requests has no command.
pub fn format_run_command(run: &RunSummary) -> String {
    let command =
        if run.command.is_empty() { "(sandbox)".into() } else { format_command_line(&run.command) };
    match &run.parent {
        Some(parent) => format!("{command} (from {})", parent.label()),
        None => command,
    }
}
