//! Reads a stored run into a process model and a transcript, and updates both while the run grows.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use alibi_recorder::{
    BlobPack, EventTypeSet, Integrity, Result, RunReader, RunStore, ScannedEvent,
};
use alibi_schemas::error::format_error_chain;
use alibi_schemas::{
    EndCause, EventKind, EventSource, EventType, Retest, RunState, Timestamp, Verdict,
};
use alibi_trace::{ModelTrafficBuilder, RecordedTrace, Transcript};

use crate::claims::Claim;
use crate::diff::{TranscriptDiff, compute_diff, judge_foreign_claims};
use crate::input::{DiffOptions, IncompleteReason, MAX_CALL_DELAY};
use crate::model::ProcessModel;

/// A small bundle can reference one large body from many events. Over this total, a repeated body
/// counts as missing.
const MAX_REPEATED_BODY_BYTES: usize = 256 << 20;

/// The number of continued runs that are searched for the evidence of a claim.
const MAX_EARLIER_RUN_COUNT: usize = 16;

/// A run with the indexes that the diff needs.
pub struct RunAnalysis {
    pub run: RunReader,
    pub model: ProcessModel,
    /// If set, findings quote no line of a file.
    pub hides_content: bool,
    /// Empty until [`Self::load_retests`] is called.
    retests: Vec<Retest>,
    /// The recorded traces, keyed by their path inside the sandbox.
    traces: BTreeMap<String, RecordedTrace>,
    /// Whether a trace's blob was deleted or left out of a bundle.
    lacks_traces: bool,
    model_traffic: ModelTrafficBuilder,
    indexed_event_count: u64,
    /// The ids of the model requests that have no recorded response.
    open_model_requests: HashSet<u64>,
    /// Whether an earlier run of the chain confirms a claim, by the claim's kind and quote.
    earlier_confirmations: Mutex<HashMap<String, bool>>,
}

/// Whether `run` has a trace or model traffic. It reads only the blocks that have `http` events.
pub fn has_transcript(run: &RunReader) -> Result<bool> {
    if run.has_events(EventTypeSet::from_types(&[EventType::Trace])) {
        return Ok(true);
    }
    let mut has_model_request = false;
    run.scan_events(0, EventTypeSet::from_types(&[EventType::Http]), |event| {
        has_model_request |= event.source != EventSource::User
            && matches!(event.kind, EventKind::Http(http) if http.api.is_some());
        Result::<()>::Ok(())
    })?;
    Ok(has_model_request)
}

/// Reads ranges of the trace pack. The caller must have verified the blobs in those ranges.
fn create_trace_reader(run: &RunReader) -> impl Fn(Range<u64>) -> io::Result<Vec<u8>> {
    |range| run.read_pack_range(BlobPack::Traces, range).map_err(io::Error::other)
}

/// Returns `None` for an unreadable blob too. The diff reports that as a skipped check.
fn read_optional_blob(run: &RunReader, hash: &str) -> Option<Vec<u8>> {
    run.read_content(hash).unwrap_or_else(|error| {
        tracing::warn!(hash, error = %format_error_chain(&error), "cannot read a blob for the diff");
        None
    })
}

/// Reads the bodies of model traffic, up to [`MAX_REPEATED_BODY_BYTES`] of repeats.
struct BodyReader<'a> {
    run: &'a RunReader,
    seen_hashes: RefCell<HashSet<String>>,
    repeated_bytes: Cell<usize>,
}

impl<'a> BodyReader<'a> {
    fn new(run: &'a RunReader) -> Self {
        Self { run, seen_hashes: RefCell::default(), repeated_bytes: Cell::new(0) }
    }

    fn read_body(&self, hash: &str) -> Option<Vec<u8>> {
        let is_repeat = !self.seen_hashes.borrow_mut().insert(hash.to_owned());
        if is_repeat && self.repeated_bytes.get() >= MAX_REPEATED_BODY_BYTES {
            return None;
        }
        let body = read_optional_blob(self.run, hash)?;
        if is_repeat {
            self.repeated_bytes.update(|total| total + body.len());
        }
        Some(body)
    }
}

impl RunAnalysis {
    pub fn from_run(run: RunReader) -> Result<Self> {
        let mut analysis = Self {
            run,
            model: ProcessModel::default(),
            hides_content: false,
            retests: Vec::new(),
            traces: BTreeMap::new(),
            lacks_traces: false,
            model_traffic: ModelTrafficBuilder::default(),
            indexed_event_count: 0,
            open_model_requests: HashSet::new(),
            earlier_confirmations: Mutex::default(),
        };
        analysis.index_new_events()?;
        Ok(analysis)
    }

    /// Looks up the run's retests in `store`, so that the diff cites them.
    pub fn load_retests(&mut self, store: &RunStore) -> Result<()> {
        self.retests = store.list_retests(&self.run)?;
        Ok(())
    }

    /// Reads the events that were appended since the last call. Returns whether the diff can
    /// have changed.
    pub fn refresh(&mut self) -> Result<bool> {
        let has_changed = self.run.refresh()?;
        if !has_changed && !self.may_have_overdue_calls() {
            return Ok(false);
        }
        // Requests that were indexed as pending are now read as `http` or `sql` events.
        if has_changed && self.run.has_unanswered_requests() {
            tracing::debug!("reindexing a run that ended with unanswered requests");
            self.model = ProcessModel::default();
            self.traces.clear();
            self.model_traffic = ModelTrafficBuilder::default();
            self.indexed_event_count = 0;
        }
        self.index_new_events()?;
        Ok(true)
    }

    /// Returns whether a process can have become unreported without any new event, because
    /// [`MAX_CALL_DELAY`] had not elapsed after the last event at the previous pass.
    fn may_have_overdue_calls(&self) -> bool {
        self.model.trace_complete_until.is_some_and(|pass_time| {
            pass_time.duration_since(self.model.clock.find_time(u64::MAX)) < MAX_CALL_DELAY
                && Timestamp::from(SystemTime::now()).duration_since(pass_time)
                    >= MAX_CALL_DELAY / 4
        })
    }

    fn index_new_events(&mut self) -> Result<()> {
        let read_time = SystemTime::now().into();
        let first_seq = std::mem::replace(&mut self.indexed_event_count, self.run.event_count());
        let body_reader = BodyReader::new(&self.run);
        let read_body = |hash: &str| body_reader.read_body(hash);
        let mut trace_pack = None;
        let result = self.run.scan_with_borrowed_reads(first_seq, EventTypeSet::ALL, |scanned| {
            let event = match scanned {
                ScannedEvent::Read(read) => {
                    self.model.add_read(read);
                    return Ok(());
                }
                ScannedEvent::Other(event) => event,
            };
            match &event.kind {
                _ if event.source == EventSource::User => {}
                EventKind::Trace { path, offset, blob } => {
                    if trace_pack.is_none() {
                        trace_pack = self.run.open_pack(BlobPack::Traces)?;
                    }
                    match &trace_pack {
                        Some(pack) => {
                            let bytes = pack.read_blob(blob)?;
                            let pack_range = blob.offset..blob.offset + bytes.len() as u64;
                            let trace = self.traces.entry(path.clone()).or_default();
                            trace.add_chunk(
                                event.seq,
                                *offset,
                                pack_range,
                                &create_trace_reader(&self.run),
                            );
                        }
                        None => self.lacks_traces = true,
                    }
                }
                EventKind::Request(http) if http.api.is_some() => {
                    self.open_model_requests.extend(http.id);
                }
                EventKind::Http(http) if http.api.is_some() => {
                    if let Some(id) = http.id {
                        self.open_model_requests.remove(&id);
                    }
                    self.model_traffic.add_exchange(event.seq, event.process, http, &read_body);
                }
                _ => {}
            }
            self.model.add_event(event);
            Ok(())
        });
        self.model_traffic.find_results(&read_body);
        // An agent can start a call while the response that contains it is still streaming.
        let is_waiting = self.run.state() == RunState::Live && self.open_model_requests.is_empty();
        self.model.trace_complete_until = is_waiting.then_some(read_time);
        result
    }

    /// Builds the transcript from the traces that were recorded with the run.
    pub fn build_transcript(&self) -> Transcript {
        let mut transcript =
            Transcript::from_recorded_traces(&self.traces, &create_trace_reader(&self.run));
        // The model's traffic can replace a missing trace, but cannot show that the trace was edited.
        if self.lacks_traces {
            transcript.warnings.push("the agent's traces were left out or deleted".into());
        }
        // The trace of a resumed session also has entries from earlier runs.
        let is_resumed = |path: &String| {
            // The guest omits the earlier content of a moved trace, unless that is a database.
            (path.starts_with("/home/") || path.ends_with(".db"))
                && self.model.files.find_history(path).is_none_or(|history| history.is_preexisting)
        };
        let start_time = self.run.summary().started;
        // An agent can rewrite its trace, or copy the conversation into a new one. Without a later
        // entry, earlier timestamps show only that the trace has another clock.
        let may_repeat_earlier_runs = self.run.plan().continuation.is_some()
            && (self.traces.keys().any(|path| path.ends_with(".db"))
                || transcript.entries.iter().any(|entry| entry.timestamp() >= Some(start_time)));
        if self.traces.keys().any(is_resumed) {
            transcript.drop_entries_before(start_time);
        } else if may_repeat_earlier_runs {
            // Some traces have timestamps in whole seconds.
            transcript.drop_entries_before(Timestamp(start_time.0 - start_time.0 % 1_000_000_000));
        }
        transcript.with_model_traffic(self.model_traffic.build())
    }

    /// Adds the reasoning and token counts to a `transcript` of this run.
    pub fn load_turns(&self, transcript: &mut Transcript) {
        let body_reader = BodyReader::new(&self.run);
        let read_body = |hash: &str| body_reader.read_body(hash);
        let read_range = create_trace_reader(&self.run);
        transcript.load_turns(&self.traces, &read_range, &self.model_traffic, &read_body);
    }

    /// Whether the run had a transcript whose blobs were deleted or left out of a bundle.
    pub fn is_transcript_missing(&self, transcript: &Transcript) -> bool {
        self.lacks_traces || !transcript.is_readable && transcript.model_traffic.lacks_bodies
    }

    /// Builds the transcript from the trace at `path` on the host, instead of the recorded traces.
    pub fn read_transcript_file(&self, path: &Path) -> alibi_trace::Result<Transcript> {
        let transcript = Transcript::from_file(path, self.traces.keys().cloned().collect())?;
        Ok(transcript.with_model_traffic(self.model_traffic.build()))
    }

    /// Returns why the record may stop before the end of the run.
    pub(crate) fn find_incomplete_reason(&self) -> Option<IncompleteReason> {
        let summary = self.run.summary();
        match (summary.state, summary.ending.map(|ending| ending.cause)) {
            (RunState::Live, _) => Some(IncompleteReason::Live),
            (RunState::Ended, Some(EndCause::Failed)) => Some(IncompleteReason::Failed),
            (RunState::Ended, _) => match self.run.verify_signatures() {
                Ok((Integrity::Sealed, _)) => None,
                Ok(_) => Some(IncompleteReason::Unsealed),
                Err(error) => {
                    tracing::warn!(error = %format_error_chain(&error), "cannot verify the run's seal");
                    Some(IncompleteReason::Unsealed)
                }
            },
            _ => Some(IncompleteReason::Truncated),
        }
    }

    /// The newest earlier run that has any event for a claim decides it.
    fn confirm_in_earlier_runs(&self, claims: &[&Claim<'_>]) -> Vec<bool> {
        let format_key = |claim: &Claim<'_>| format!("{:?} {}", claim.kind, claim.quote);
        let mut confirmations =
            self.earlier_confirmations.lock().unwrap_or_else(PoisonError::into_inner);
        let mut pending_claims = claims.to_vec();
        pending_claims.retain(|claim| !confirmations.contains_key(&format_key(claim)));
        let find_rewind = |run: &RunReader| run.plan().continuation.as_ref()?.rewind.clone();
        let mut rewind = find_rewind(&self.run);
        let ancestors = self.run.list_ancestors().flatten().take(MAX_EARLIER_RUN_COUNT);
        let mut earlier_runs = ancestors.map(|(_, mut run)| {
            // The steps that a rewind has undone are no evidence.
            if let Some(point) = std::mem::replace(&mut rewind, find_rewind(&run)) {
                run.truncate_events(point.event_count);
            }
            run
        });
        while !pending_claims.is_empty()
            && let Some(Ok(earlier)) = earlier_runs.next().map(Self::from_run)
        {
            let options = DiffOptions {
                read_content: &|hash| read_optional_blob(&earlier.run, hash),
                read_output: &|blob| earlier.run.read_blob(BlobPack::ProcessOutput, blob).ok()?,
                ..DiffOptions::default()
            };
            let transcript = earlier.build_transcript();
            let mut verdicts =
                judge_foreign_claims(&transcript, &earlier.model, options, &pending_claims)
                    .into_iter();
            pending_claims.retain(|claim| {
                let verdict = verdicts.next().flatten();
                let is_decided =
                    matches!(verdict, Some(Verdict::Confirmed | Verdict::Contradicted));
                if is_decided {
                    confirmations.insert(format_key(claim), verdict == Some(Verdict::Confirmed));
                }
                !is_decided
            });
        }
        claims.iter().map(|claim| *confirmations.entry(format_key(claim)).or_default()).collect()
    }

    /// Compares `transcript` with the run's events. Credentials in the report are redacted.
    pub fn compute_diff(&self, transcript: &Transcript) -> TranscriptDiff {
        let manifest = self.run.plan().manifest.as_ref();
        let parsed_manifest = manifest.filter(|manifest| !manifest.is_setup).and_then(|manifest| {
            toml::from_str(manifest.text.trim_start_matches('\u{feff}'))
                .inspect_err(|error| tracing::warn!(%error, "cannot parse the run's manifest"))
                .ok()
        });
        let options = DiffOptions {
            manifest: parsed_manifest.as_ref(),
            incomplete_reason: self.find_incomplete_reason(),
            allows_compaction: manifest.is_none_or(|manifest| {
                manifest.capabilities.iter().any(|name| name == "compaction")
            }),
            confirm_in_earlier_runs: &|claims| self.confirm_in_earlier_runs(claims),
            hides_content: self.hides_content,
            read_content: &|hash| read_optional_blob(&self.run, hash),
            read_output: &|blob| {
                self.run.read_blob(BlobPack::ProcessOutput, blob).unwrap_or_else(|error| {
                    tracing::warn!(error = %format_error_chain(&error), "cannot read a process's output");
                    None
                })
            },
            retests: &self.retests,
        };
        let mut diff = compute_diff(transcript, &self.model, options);
        // Redaction comes last, so that it cannot change a verdict.
        alibi_secrets::redact_fields(&mut diff.report).expect("a report round-trips through JSON");
        tracing::debug!(
            event_count = self.indexed_event_count,
            transcript_entry_count = transcript.entries.len(),
            harness = diff.profiles.harness_name(),
            finding_count = diff.report.findings.len(),
            warning_count = diff.report.warnings.len(),
            "computed the diff"
        );
        diff
    }
}
