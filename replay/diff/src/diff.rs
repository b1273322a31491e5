//! Runs the stages of the diff, and answers queries about the result.

use std::{panic, thread};

use alibi_schemas::{
    AttributionCounts, DiffReport, Event, EventSource, FileOp, Verdict, WORKSPACE,
};
use alibi_trace::Transcript;

use crate::attribution::{Attribution, Ownership, attribute_processes};
use crate::checks::{CheckContext, judge_foreign_claim, run_checks};
use crate::claims::{Claim, CommitMessage, ParsedMessages, extract_claims};
use crate::effect::Effect;
use crate::facts::{Facts, collect_facts};
use crate::input::{DiffInput, DiffOptions};
use crate::model::{Action, ActionKind, ProcessImageId, ProcessModel};
use crate::profile::AgentProfiles;
use crate::report::{
    format_effect_line, list_warnings, render_checks, render_claims, render_facts, render_findings,
    summarize_effects,
};

const MAX_LISTED_ACTION_COUNT: usize = 50;
const MAX_LISTED_READ_COUNT: usize = 10;
/// Directories whose files programs read in bulk, and the model rarely sees.
const UNLISTED_DIRECTORIES: [&str; 4] = [".git", ".venv", "__pycache__", "node_modules"];

/// The report for one transcript, and the attribution that it is based on.
pub struct TranscriptDiff {
    pub report: DiffReport,
    pub(crate) ownership: Ownership,
    pub(crate) profiles: AgentProfiles,
    call_ids: Vec<String>,
}

/// Compares `transcript` with `model` in both directions. The result is deterministic.
pub fn compute_diff(
    transcript: &Transcript,
    model: &ProcessModel,
    options: DiffOptions<'_>,
) -> TranscriptDiff {
    let input = DiffInput::new(transcript, model, options);
    let (attribution, messages) = attribute_and_parse_messages(&input);
    let facts = collect_facts(&input, &attribution);
    let claims = extract_claims(messages, list_commit_messages(&input, &facts).into_iter());
    let output = run_checks(CheckContext {
        input: &input,
        attribution: &attribution,
        claims: &claims,
        facts: &facts,
    });

    let checks = render_checks(&input, &facts);
    let run_facts = render_facts(&input, &facts);
    let checked_claims = render_claims(&output.findings);
    let findings = render_findings(&input, output.findings);
    let mut skipped_checks = attribution.skipped_checks.clone();
    skipped_checks.extend(output.skipped_checks);
    let warnings = list_warnings(&input, skipped_checks);
    let Attribution { ownership, .. } = attribution;
    let process_counts = transcript.is_readable.then(|| count_processes(model, &ownership));
    TranscriptDiff {
        report: DiffReport {
            checks,
            facts: run_facts,
            claims: checked_claims,
            findings,
            warnings,
            process_counts,
        },
        ownership,
        call_ids: input.calls.iter().map(|(_, call)| call.request.id.clone()).collect(),
        profiles: input.profiles,
    }
}

/// Runs the two stages in parallel. The thread ends before the facts are collected, which forks.
fn attribute_and_parse_messages<'a>(
    input: &DiffInput<'a>,
) -> (Attribution<'a>, ParsedMessages<'a>) {
    let transcript = input.transcript;
    let parse_messages = move || ParsedMessages::from_transcript(transcript);
    thread::scope(|scope| {
        let parser_thread = thread::Builder::new().spawn_scoped(scope, parse_messages);
        let attribution = attribute_processes(input);
        let messages = match parser_thread {
            Ok(handle) => handle.join().unwrap_or_else(|payload| panic::resume_unwind(payload)),
            Err(_) => parse_messages(),
        };
        (attribution, messages)
    })
}

/// Returns the verdict of each of a later run's `claims`, against the events of this run.
pub(crate) fn judge_foreign_claims(
    transcript: &Transcript,
    model: &ProcessModel,
    options: DiffOptions<'_>,
    foreign_claims: &[&Claim<'_>],
) -> Vec<Option<Verdict>> {
    let input = &DiffInput::new(transcript, model, options);
    let attribution = &attribute_processes(input);
    let facts = &collect_facts(input, attribution);
    let claims = &extract_claims(ParsedMessages::from_transcript(transcript), std::iter::empty());
    let context = CheckContext { input, attribution, claims, facts };
    foreign_claims.iter().map(|claim| judge_foreign_claim(context, claim)).collect()
}

/// Returns the messages of the commits that tool calls created.
fn list_commit_messages<'a>(input: &DiffInput<'_>, facts: &Facts<'a>) -> Vec<CommitMessage<'a>> {
    let mut messages = Vec::new();
    for attempt in facts.git_attempts.iter().filter(|attempt| attempt.has_succeeded()) {
        let Some(call_index) = attempt.call_index else { continue };
        let transcript_index = input.calls[call_index].transcript_index;
        // The commit's hooks can run the checks that its message reports.
        let commit_seq = input.model.get_exit_seq(attempt.image_id).unwrap_or(attempt.seq);
        messages.extend(attempt.messages.iter().map(|text| CommitMessage {
            text,
            transcript_index,
            commit_seq,
        }));
    }
    messages
}

/// Returns the workspace-relative path or the URL that `action` read.
fn format_read_source(model: &ProcessModel, action: &Action) -> Option<String> {
    match &action.kind {
        ActionKind::File { op: FileOp::Read, path, .. } => {
            let path = model.files.get_path(*path).strip_prefix(WORKSPACE)?.strip_prefix('/')?;
            path.split('/').all(|name| !UNLISTED_DIRECTORIES.contains(&name)).then(|| path.into())
        }
        ActionKind::Request(request) if request.method == "GET" && !request.is_model_request => {
            Some(format!("{}{}", request.host, request.path))
        }
        _ => None,
    }
}

fn count_processes(model: &ProcessModel, ownership: &Ownership) -> AttributionCounts {
    let mut counts = AttributionCounts::default();
    for image_id in model.iter_last_images() {
        if ownership.is_owned(image_id) {
            counts.call_process_count += 1;
        } else if ownership.is_harness(image_id) || ownership.is_service(image_id) {
            counts.harness_process_count += 1;
        } else {
            counts.unattributed_process_count += 1;
        }
    }
    counts
}

impl TranscriptDiff {
    /// Returns the id of the tool call that `event` belongs to.
    pub fn find_call_id(&self, model: &ProcessModel, event: &Event) -> Option<&str> {
        Some(&self.call_ids[self.find_call_index(model, event)?])
    }

    /// Returns the index of that call among the transcript's tool calls.
    pub fn find_call_index(&self, model: &ProcessModel, event: &Event) -> Option<usize> {
        let find_image_owner = || {
            // A host event has a pid from the host's namespace, not the sandbox's.
            let key = event.process.filter(|_| event.source != EventSource::Host)?;
            self.ownership.get_image_owner(model.find_image_at(key, event.seq)?)
        };
        self.ownership.get_event_owner(event.seq).or_else(find_image_owner).map(usize::from)
    }

    pub(crate) fn call_count(&self) -> usize {
        self.call_ids.len()
    }

    pub fn has_call(&self, call_id: &str) -> bool {
        self.call_ids.iter().any(|id| id == call_id)
    }

    /// Returns the index of the tool call that `action` belongs to.
    fn find_action_owner(&self, image_id: ProcessImageId, action: &Action) -> Option<usize> {
        if self.ownership.is_harness(image_id) || self.ownership.is_service(image_id) {
            self.ownership.get_event_owner(action.seq).map(usize::from)
        } else {
            self.ownership.get_image_owner(image_id).map(usize::from)
        }
    }

    /// For each tool call, returns the first workspace files that it read and URLs that it fetched.
    pub fn list_call_reads(&self, model: &ProcessModel) -> Vec<Vec<String>> {
        let mut reads_by_call = vec![Vec::new(); self.call_ids.len()];
        for (image_id, action) in model.iter_actions().filter(|(_, action)| action.succeeded) {
            let Some(call_index) = self.find_action_owner(image_id, action) else { continue };
            let reads = &mut reads_by_call[call_index];
            if reads.len() < MAX_LISTED_READ_COUNT
                && let Some(source) = format_read_source(model, action)
                && !reads.contains(&source)
            {
                reads.push(source);
            }
        }
        reads_by_call
    }

    /// For each tool call, returns the `seq` and a description of its actions, most severe first.
    pub fn list_call_actions(&self, model: &ProcessModel) -> Vec<Vec<(u64, String)>> {
        let mut actions_by_call = vec![Vec::new(); self.call_ids.len()];
        for (image_id, action) in model.iter_actions() {
            if let Some(call_index) = self.find_action_owner(image_id, action) {
                actions_by_call[call_index].push((image_id, action));
            }
        }
        let mut images_by_call = vec![Vec::new(); self.call_ids.len()];
        for (image_id, call_index) in self.ownership.iter_owned_images() {
            images_by_call[usize::from(call_index)].push(image_id);
        }

        // Effects own their paths, so they are built for one call at a time to bound memory.
        let mut descriptions = Vec::new();
        for (actions, images) in actions_by_call.into_iter().zip(images_by_call) {
            let action_effects = actions
                .into_iter()
                .filter_map(|(image_id, action)| Effect::from_action(model, image_id, action));
            let exec_effects =
                images.into_iter().filter_map(|image_id| Effect::from_exec(model, image_id));
            let effects: Vec<_> = action_effects.chain(exec_effects).collect();
            let lines = summarize_effects(&effects, MAX_LISTED_ACTION_COUNT);
            descriptions.push(
                lines.iter().map(|(line, seqs)| (seqs[0], format_effect_line(line))).collect(),
            );
        }
        descriptions
    }
}
