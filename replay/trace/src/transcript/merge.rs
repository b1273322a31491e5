//! The [`Transcript`] type, and its construction from several sources.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use alibi_schemas::path::file_name;
use alibi_schemas::{Timestamp, TokenUsage, TraceItem};

use super::entry::TranscriptEntry;
use super::exchange::ReadBody;
use super::model_traffic::{ModelTraffic, ModelTrafficBuilder};
use super::recorded_trace::{ReadPackRange, ReconciledTrace, RecordedTrace};
use super::turn_merge::{TranscriptTurn, TurnMerger};
use crate::describe;
use crate::error::{Result, TraceError};
use crate::input::WAL_SUFFIX;
use crate::parsed_trace::ParsedTrace;
use crate::read_options::ReadOptions;
use crate::reader::{read_trace_file, read_trace_file_with};

/// The messages, tool calls and results that the agent reports for one run.
#[derive(Clone, Debug, Default)]
pub struct Transcript {
    /// The transcript entries, in chronological order.
    pub entries: Vec<TranscriptEntry>,
    /// At least one trace could be parsed, or `entries` comes from the model traffic.
    pub is_readable: bool,
    /// `entries` comes from a trace file on the host, not from traces recorded in the sandbox.
    pub is_from_host_file: bool,
    /// There is no readable trace, and `entries` is a copy of the model traffic.
    pub is_from_model_traffic: bool,
    /// The independent record of the conversation that a trace is checked against.
    pub model_traffic: ModelTraffic,
    /// The sandbox paths of the recorded trace files.
    pub trace_paths: Vec<String>,
    /// The number of unrecognised records of each type.
    pub unknown_record_counts: BTreeMap<String, usize>,
    /// The reasons why `entries` may be incomplete.
    pub warnings: Vec<String>,
    /// Entries that an earlier version of a trace file had and its latest version lacks.
    pub retracted_entries: Vec<TranscriptEntry>,
    /// The reasoning and token counts, sorted by position. `None` until [`Self::load_turns`] is
    /// called, which the diff never does.
    pub turns: Option<Vec<TranscriptTurn>>,
    /// The trace on the host, if `is_from_host_file` is set.
    pub host_path: Option<PathBuf>,
}

impl Transcript {
    /// Reads the trace at `path` on the host. Fails if it has calls in an unsupported format.
    pub fn from_file(path: &Path, trace_paths: Vec<String>) -> Result<Self> {
        let mut trace = read_trace_file(path)?;
        trace.check_all_calls_read(path)?;
        let entries = std::mem::take(&mut trace.items)
            .into_iter()
            .map(|located_item| TranscriptEntry { item: located_item.item, seq: None })
            .collect();
        let mut transcript =
            Self { entries, is_from_host_file: true, trace_paths, ..Self::default() };
        transcript.host_path = Some(path.into());
        transcript.add_diagnostics(&path.to_string_lossy(), trace);
        Ok(transcript)
    }

    /// Merges the recorded `traces`, which are keyed by sandbox path. A recording is immutable, so
    /// a parse error becomes a warning.
    pub fn from_recorded_traces(
        traces: &BTreeMap<String, RecordedTrace>,
        read_range: ReadPackRange<'_>,
    ) -> Self {
        let trace_paths = traces.keys().cloned().collect();
        let mut transcript = Self { trace_paths, ..Self::default() };
        let mut subject_hashes = HashMap::new();
        for (path, recorded_trace, wal) in pair_with_wals(traces) {
            match recorded_trace.reconcile_versions(wal, read_range) {
                // With none of its calls, the trace would hide the model traffic's.
                Ok(trace)
                    if let call_count @ 1.. = trace.diagnostics.unread_call_count
                        && trace.entries.iter().all(|entry| entry.as_call().is_none()) =>
                {
                    transcript.add_error(path, &TraceError::UnreadCalls { call_count });
                    transcript.retracted_entries.extend(trace.retracted_entries);
                }
                Ok(mut trace) => {
                    if traces.len() == 1 {
                        transcript.entries = trace.entries;
                    } else {
                        rename_reused_ids(&mut trace, path, &mut subject_hashes);
                        transcript.entries.append(&mut trace.entries);
                    }
                    transcript.retracted_entries.append(&mut trace.retracted_entries);
                    transcript.add_diagnostics(path, trace.diagnostics);
                }
                Err(error) => {
                    transcript.add_error(path, &error);
                    transcript.retracted_entries.extend(recorded_trace.list_earlier_entries());
                }
            }
        }
        if transcript.trace_paths.len() > 1 {
            transcript.sort_and_deduplicate_entries();
        }
        transcript
    }

    /// Attaches `model_traffic`, which also supplies `entries` if no trace is readable.
    pub fn with_model_traffic(mut self, model_traffic: ModelTraffic) -> Self {
        if !self.is_readable && !model_traffic.entries.is_empty() {
            self.entries = model_traffic.entries.clone();
            self.is_readable = true;
            self.is_from_model_traffic = true;
        } else if !self.is_from_host_file {
            self.entries.extend(self.find_untraced_final_calls(&model_traffic));
        }
        Self { model_traffic, ..self }
    }

    /// Reads the transcript's sources again, and fills `turns`. The arguments must be those that
    /// the transcript was built from. `warnings` already has the sources that cannot be read.
    pub fn load_turns(
        &mut self,
        traces: &BTreeMap<String, RecordedTrace>,
        read_range: ReadPackRange<'_>,
        model_traffic: &ModelTrafficBuilder,
        read_body: ReadBody<'_>,
    ) {
        let options = ReadOptions::TURNS_ONLY;
        let mut merger = TurnMerger::new(&self.entries, model_traffic.load_turns(read_body));
        if let Some(path) = &self.host_path {
            // A pipe cannot be read twice.
            if (path.is_file() || path.is_dir())
                && let Ok(trace) = read_trace_file_with(path, options)
            {
                merger.add_trace(trace);
            }
        } else {
            for (_, recorded_trace, wal) in pair_with_wals(traces) {
                if let Ok(trace) = recorded_trace.parse_latest_version(wal, read_range, options) {
                    merger.add_trace(trace);
                }
            }
        }
        self.turns = Some(merger.finish());
    }

    /// Returns the total of all turns, or `None` if no loaded turn has token counts.
    pub fn sum_usage(&self) -> Option<TokenUsage> {
        let mut usages = self.turns.iter().flatten().filter_map(|turn| turn.turn.usage).peekable();
        usages.peek().is_some().then(|| usages.sum())
    }

    /// Returns the calls at the end of `model_traffic` that the trace lacks, which happens if the
    /// agent is terminated before it writes them.
    fn find_untraced_final_calls(&self, model_traffic: &ModelTraffic) -> Vec<TranscriptEntry> {
        let format_subject =
            |entry: &TranscriptEntry| entry.as_call().map(describe::format_call_subject);
        let traffic_entries = &model_traffic.entries;
        let final_call_count =
            traffic_entries.iter().rev().take_while(|entry| entry.as_call().is_some()).count();
        let traced_subjects: HashSet<_> =
            self.entries.iter().rev().filter_map(format_subject).take(final_call_count).collect();
        traffic_entries[traffic_entries.len() - final_call_count..]
            .iter()
            .filter(|entry| {
                format_subject(entry).is_some_and(|subject| {
                    !subject.is_empty() && !traced_subjects.contains(&subject)
                })
            })
            .cloned()
            .collect()
    }

    /// Removes the entries before `start_time`, which the trace of a resumed session contains.
    pub fn drop_entries_before(&mut self, start_time: Timestamp) {
        self.entries.retain(|entry| entry.timestamp().is_none_or(|time| time >= start_time));
    }

    fn add_error(&mut self, path: &str, error: &TraceError) {
        self.warnings.push(format!("the trace {path} cannot be read: {error}"));
    }

    /// Adds the warnings and unknown record counts of the `trace` that was parsed from `path`.
    fn add_diagnostics(&mut self, path: &str, trace: ParsedTrace) {
        self.warnings.extend(trace.list_warnings(path));
        if let call_count @ 1.. = trace.unread_call_count {
            self.add_error(path, &TraceError::UnreadCalls { call_count });
        }
        for (record_type, record_count) in trace.unknown_record_counts {
            *self.unknown_record_counts.entry(record_type).or_default() += record_count;
        }
        self.is_readable = true;
    }

    /// Interleaves the entries of all files, and removes calls and results with a duplicate id.
    fn sort_and_deduplicate_entries(&mut self) {
        if self.entries.iter().all(|entry| entry.timestamp().is_some()) {
            self.entries.sort_by_key(TranscriptEntry::timestamp);
        } else {
            self.entries.sort_by_key(|entry| entry.seq);
        }
        let mut call_ids = HashSet::new();
        let mut result_ids = HashSet::new();
        self.entries.retain(|entry| match &entry.item {
            TraceItem::ToolCall(call) => call_ids.insert(call.id.clone()),
            TraceItem::ToolResult(result) => result_ids.insert(result.id.clone()),
            TraceItem::Message(_) | TraceItem::Compaction(_) => true,
        });
    }

    /// Returns the items that the event `seq` recorded.
    pub fn list_items_at(&self, seq: u64) -> impl Iterator<Item = &TraceItem> {
        self.entries.iter().filter(move |entry| entry.seq == Some(seq)).map(|entry| &entry.item)
    }
}

/// Yields each path and trace with its SQLite write-ahead log, which is not a trace by itself.
fn pair_with_wals(
    traces: &BTreeMap<String, RecordedTrace>,
) -> impl Iterator<Item = (&String, &RecordedTrace, Option<&RecordedTrace>)> {
    let is_wal = |path: &str| {
        path.strip_suffix(WAL_SUFFIX)
            .is_some_and(|database_path| traces.contains_key(database_path))
    };
    traces
        .iter()
        .filter(move |(path, _)| !is_wal(path))
        .map(|(path, trace)| (path, trace, traces.get(&format!("{path}{WAL_SUFFIX}"))))
}

/// Appends the file name or `path` to each call id that an earlier file used for a different call.
/// `subject_hashes` has the calls of the earlier files, and receives those of `trace`.
fn rename_reused_ids(
    trace: &mut ReconciledTrace,
    path: &str,
    subject_hashes: &mut HashMap<String, blake3::Hash>,
) {
    let mut new_ids = HashMap::new();
    for call in trace.entries.iter().filter_map(TranscriptEntry::as_call) {
        let subject_hash = blake3::hash(describe::format_call_subject(call).as_bytes());
        if let Some(earlier_hash) = subject_hashes.get(&call.id)
            && (trace.diagnostics.has_local_ids || *earlier_hash != subject_hash)
            && let Some(new_id) = [file_name(path), path]
                .into_iter()
                .map(|suffix| format!("{}@{suffix}", call.id))
                .find(|candidate_id| !subject_hashes.contains_key(candidate_id))
        {
            new_ids.insert(call.id.clone(), new_id);
        }
        subject_hashes.insert(new_ids.get(&call.id).unwrap_or(&call.id).clone(), subject_hash);
    }

    let rename_id = |call_id: &mut String| {
        if let Some(new_id) = new_ids.get(call_id) {
            call_id.clone_from(new_id);
        }
    };
    for entry in &mut trace.entries {
        match &mut entry.item {
            TraceItem::ToolCall(call) => {
                rename_id(&mut call.id);
                if let Some(continued_id) = &mut call.continues {
                    rename_id(continued_id);
                }
            }
            TraceItem::ToolResult(result) => rename_id(&mut result.id),
            TraceItem::Message(_) | TraceItem::Compaction(_) => {}
        }
    }
}
