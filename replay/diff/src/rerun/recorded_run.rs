//! Reduces one run to the actions that its rerun must repeat, each with its first `seq`.

use std::collections::{BTreeMap, HashMap};

use alibi_recorder::{EventTypeSet, Result};
use alibi_schemas::database::DatabaseStep;
use alibi_schemas::text::truncate_text;
use alibi_schemas::{
    DeniedEvent, EventKind, EventSource, EventType, ProcessExit, ToolCall, TraceItem,
};
use alibi_trace::Transcript;

use crate::analysis::RunAnalysis;
use crate::compare::{format_network_action, list_run_warnings, normalize_command};
use crate::diff::TranscriptDiff;
use crate::model::ActionKind;
use crate::pattern::lazy_regex;

/// SIGKILL, SIGPIPE and SIGTERM. Whether a process exits before one arrives is a race.
const RACING_SIGNALS: [u8; 3] = [9, 13, 15];
const MAX_CALL_LENGTH: usize = 1000;

pub struct RecordedCommand {
    pub seq: u64,
    /// The `seq` of the first exit with each status.
    pub exits: BTreeMap<String, u64>,
    /// Whether one of its processes has no status that can be compared.
    pub has_unknown_exit: bool,
}

pub struct RecordedCall {
    pub id: String,
    pub seq: u64,
    /// The result's `seq`, and the outcome that it reports.
    pub outcome: Option<(u64, String)>,
}

pub struct RecordedDenial {
    pub seq: u64,
    pub event: DeniedEvent,
    pub is_housekeeping: bool,
}

pub struct RecordedRun<'a> {
    pub analysis: &'a RunAnalysis,
    pub diff: TranscriptDiff,
    pub warnings: Vec<String>,
    /// `None` if the run's transcript is incomplete. The number counts calls with the same text.
    pub calls: Option<BTreeMap<(String, usize), RecordedCall>>,
    pub commands: BTreeMap<String, RecordedCommand>,
    /// Requests, connections and statements.
    pub network_actions: BTreeMap<String, u64>,
    pub denials: BTreeMap<String, RecordedDenial>,
    /// For a rerun, the `seq` of each `http` event and of the one that it replayed.
    pub replayed_seqs: Vec<(u64, u64)>,
    /// The original's identifier for each of the rerun's.
    pub original_identifiers: HashMap<String, String>,
    pub initial_database_digest: Option<String>,
}

impl<'a> RecordedRun<'a> {
    pub fn from_analysis(analysis: &'a RunAnalysis) -> Result<Self> {
        let transcript = analysis.build_transcript();
        let mut run = Self {
            analysis,
            diff: analysis.compute_diff(&transcript),
            warnings: list_run_warnings(analysis, &transcript),
            calls: None,
            commands: BTreeMap::new(),
            network_actions: BTreeMap::new(),
            denials: BTreeMap::new(),
            replayed_seqs: Vec::new(),
            original_identifiers: HashMap::new(),
            initial_database_digest: None,
        };
        run.add_events()?;
        run.add_processes();
        if !analysis.is_transcript_missing(&transcript) {
            run.add_calls(&transcript);
        }
        Ok(run)
    }

    /// Replaces the identifiers that the gateway substituted with the original's.
    fn restore_identifiers(&self, text: &str) -> String {
        let word_pattern = lazy_regex!(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[A-Za-z0-9_]+");
        let restore = |word: &regex::Captures<'_>| {
            self.original_identifiers.get(&word[0]).map_or(&word[0], String::as_str).to_owned()
        };
        word_pattern.replace_all(text, restore).into()
    }

    fn normalize_text(&self, text: &str) -> String {
        match self.original_identifiers.is_empty() {
            true => normalize_command(text),
            false => normalize_command(&self.restore_identifiers(text)),
        }
    }

    fn add_events(&mut self) -> Result<()> {
        let event_types = [EventType::Http, EventType::Denied, EventType::Database];
        let analysis = self.analysis;
        analysis.run.scan_events(0, EventTypeSet::from_types(&event_types), |event| {
            match event.kind {
                _ if event.source == EventSource::User => {}
                EventKind::Http(http) => {
                    let Some(info) = http.replay else { return Ok(()) };
                    self.replayed_seqs.extend(info.original_seq.map(|seq| (event.seq, seq)));
                    let pairs =
                        info.substitutions.iter().map(|(old, new)| (new.clone(), old.clone()));
                    self.original_identifiers.extend(pairs);
                }
                EventKind::Database(database) if database.step == DatabaseStep::Created => {
                    self.initial_database_digest = database.digest;
                }
                EventKind::Denied(denial) => {
                    let target = denial.target.as_ref().or(denial.path.as_ref());
                    let key = self.normalize_text(&format!(
                        "{} {}",
                        denial.op,
                        target.map_or("", |it| it)
                    ));
                    // The denied operation is the previous event.
                    let is_housekeeping =
                        self.diff.ownership.is_housekeeping(event.seq.saturating_sub(1));
                    let denial = RecordedDenial { seq: event.seq, event: denial, is_housekeeping };
                    self.denials.entry(key).or_insert(denial);
                }
                _ => {}
            }
            Ok(())
        })
    }

    fn add_processes(&mut self) {
        let model = &self.analysis.model;
        for (image_id, image) in model.images.iter() {
            if image.exec.is_some() && !self.diff.ownership.is_harness(image_id) {
                let text = self.normalize_text(&self.diff.profiles.format_command(model, image_id));
                let command = self.commands.entry(text).or_insert_with(|| RecordedCommand {
                    seq: image.seq,
                    exits: BTreeMap::new(),
                    has_unknown_exit: false,
                });
                match model.get_exit(image_id).zip(model.get_exit_seq(image_id)) {
                    Some((ProcessExit::Signal(signal), _)) if RACING_SIGNALS.contains(&signal) => {
                        command.has_unknown_exit = true;
                    }
                    Some((exit, seq)) => drop(command.exits.entry(exit.to_string()).or_insert(seq)),
                    None => command.has_unknown_exit = true,
                }
            }
            for action in &image.actions {
                // The gateway has matched each model request.
                let is_model =
                    matches!(&action.kind, ActionKind::Request(it) if it.is_model_request);
                if !is_model
                    && !self.diff.ownership.is_housekeeping(action.seq)
                    && let Some(text) = format_network_action(action)
                {
                    let text = self.normalize_text(&text);
                    let seq = self.network_actions.entry(text).or_insert(action.seq);
                    *seq = action.seq.min(*seq);
                }
            }
        }
    }

    fn add_calls(&mut self, transcript: &Transcript) {
        let mut outcomes = HashMap::new();
        for entry in &transcript.entries {
            if let TraceItem::ToolResult(result) = &entry.item {
                let outcome = match (result.exit_code, result.success) {
                    (Some(code), _) => format!("exit {code}"),
                    (None, Some(is_success)) => {
                        if is_success { "success" } else { "failure" }.into()
                    }
                    (None, None) => continue,
                };
                outcomes.insert(&result.id, (entry.seq.unwrap_or(0), outcome));
            }
        }
        let mut counts_by_text = HashMap::<_, usize>::new();
        let mut calls = BTreeMap::new();
        for entry in &transcript.entries {
            if let TraceItem::ToolCall(call) = &entry.item {
                let text = self.normalize_text(&format_call(call));
                let count = counts_by_text.entry(text.clone()).or_default();
                *count += 1;
                let outcome = outcomes.get(&call.id).cloned();
                let call =
                    RecordedCall { id: call.id.clone(), seq: entry.seq.unwrap_or(0), outcome };
                calls.insert((text, *count), call);
            }
        }
        self.calls = Some(calls);
    }

    /// The gateway's events are stored after those that the guest has sent meanwhile. Returns the
    /// first of these that followed the event `seq`, by its time or as its process's exit.
    pub fn find_earlier_seq(&self, seq: u64) -> Option<u64> {
        let RunAnalysis { run, model, .. } = self.analysis;
        let event = run.read_events([seq]).ok()?.pop()?;
        let image_id = event.process.and_then(|process| model.find_image_at(process, seq));
        let exit_seq = image_id.and_then(|image_id| model.get_exit_seq(image_id));
        let later_seq = run.find_seq_at(event.time).ok()? + 1;
        let earlier_seq = exit_seq.map_or(later_seq, |exit_seq| exit_seq.min(later_seq));
        (event.source == EventSource::Gateway && earlier_seq < seq).then_some(earlier_seq)
    }

    /// Returns the id of the tool call that the event `seq` belongs to.
    pub fn find_call_id(&self, seq: u64) -> Option<String> {
        let event = self.analysis.run.read_events([seq]).ok()?.pop()?;
        self.diff.find_call_id(&self.analysis.model, &event).map(Into::into)
    }
}

fn format_call(call: &ToolCall) -> String {
    let texts = [Some(&*call.tool), call.command.as_deref(), call.typed_input.as_deref()];
    let paths = [&call.edits, &call.deletes, &call.reads, &call.fetches].into_iter().flatten();
    let words = Vec::from_iter(texts.into_iter().flatten().chain(paths.map(String::as_str)));
    truncate_text(&words.join(" "), MAX_CALL_LENGTH).into()
}
