//! The verified, analysed and redacted view of a run that all report formats share.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::io;

use alibi_diff::{ProcessTreeRow, RunAnalysis};
use alibi_recorder::{BlobSelection, EventTypeSet, Integrity, RunDirectory, RunReader};
use alibi_schemas::network::HttpEvent;
use alibi_schemas::text::format_command_line;
use alibi_schemas::upload::UploadEvent;
use alibi_schemas::{
    Conclusion, DiffReport, Event, EventKind, Finding, RunSummary, Severity, Timestamp, TokenUsage,
    ToolCall, ToolResult, TraceItem, Verdict,
};
use alibi_secrets::{redact, redact_fields, redact_keeping_length};
use alibi_trace::{store_item_texts, store_text};
use alibi_view::{
    AnalyzedRun, RequestBody, TranscriptStep, describe, find_request_body, is_denial,
    load_output_text,
};
use foldhash::HashMap;

use crate::error::{Error, Result};
use crate::options::ExportOptions;

/// Bounds the number of events in memory while their timestamps are read.
const EVENT_BATCH_SIZE: usize = 4096;

/// Exporters access a run only through this type, so they receive only redacted data.
pub struct ExportContext {
    analyzed_run: AnalyzedRun,
    pub summary: RunSummary,
    /// The fingerprint of the key that sealed the run. `None` if the run has no valid seal.
    pub signer_fingerprint: Option<String>,
    /// The data that the user asked for with `--with`.
    pub blobs: BlobSelection,
}

/// A tool call with the time range of its events.
pub struct TimedCall<'a> {
    pub call: &'a ToolCall,
    pub result: Option<&'a ToolResult>,
    /// The timestamps of the first and last events that are attributed to the call.
    pub time_range: Option<(Timestamp, Timestamp)>,
    /// The event that recorded the call's trace entry. It gives the time of a call with no events.
    entry_seq: Option<u64>,
}

/// The tool call that an event is attributed to.
#[derive(Clone, Copy)]
pub struct AttributedCall<'a> {
    /// The index among the transcript's tool calls.
    pub index: usize,
    pub id: &'a str,
}

/// Opens `directory` unless it fails verification. An export would make altered events look valid.
pub fn open_verified_run(directory: &RunDirectory) -> Result<RunReader> {
    match directory.verify()?.integrity {
        Integrity::Altered(reason) => Err(Error::Altered(reason)),
        Integrity::Truncated { .. } => Err(Error::Altered("its event log is truncated".into())),
        Integrity::Sealed | Integrity::Unsealed { .. } => Ok(directory.open()?),
    }
}

impl ExportContext {
    /// Verifies and analyses the run in `directory`.
    pub fn load(directory: &RunDirectory, options: ExportOptions<'_>) -> Result<Self> {
        let blobs = options.blobs;
        let run = open_verified_run(directory)?;
        let (integrity, signer) = run.verify_signatures()?;
        let signer_fingerprint =
            signer.filter(|_| integrity == Integrity::Sealed).map(|signer| signer.fingerprint());
        let mut analysis = RunAnalysis::from_run(run)?;
        analysis.load_retests(options.store)?;
        analysis.hides_content = !blobs.content;
        // Redaction starts after the diff, so that it cannot change a verdict.
        let mut analyzed_run = AnalyzedRun::from_analysis(analysis);
        if options.with_reasoning {
            analyzed_run.load_turns();
        }
        analyzed_run.analysis.run.enable_redaction(blobs.output)?;
        let transcript = &mut analyzed_run.transcript;
        for block in transcript.turns.iter_mut().flatten().flat_map(|turn| &mut turn.turn.reasoning)
        {
            if let Cow::Owned(redacted_text) = redact(&block.text) {
                block.text = redacted_text.into();
                store_text(&mut block.text);
            }
        }
        // With turns loaded, the steps also have prompts and results from the model traffic.
        let traffic_entries = transcript.model_traffic.entries.iter_mut();
        let traffic_entries = traffic_entries.filter(|_| options.with_reasoning);
        for entry in transcript.entries.iter_mut().chain(traffic_entries) {
            redact_fields(&mut entry.item).map_err(io::Error::from)?;
            store_item_texts(&mut entry.item);
        }
        let summary = analyzed_run.analysis.run.summary();
        Ok(Self { analyzed_run, summary, signer_fingerprint, blobs })
    }

    pub fn list_steps(&self) -> Vec<TranscriptStep> {
        let mut steps = self.analyzed_run.list_steps();
        for step in &mut steps {
            for text in step.actions.iter_mut().chain(&mut step.reads) {
                *text = redact(text).into_owned();
            }
        }
        steps
    }

    /// Whether the user asked for the reasoning, so that the steps have it.
    pub fn includes_reasoning(&self) -> bool {
        self.analyzed_run.transcript.turns.is_some()
    }

    /// Returns the total token counts, if the user asked for the reasoning and the run has them.
    pub fn sum_usage(&self) -> Option<TokenUsage> {
        self.analyzed_run.transcript.sum_usage()
    }

    /// Returns the steps that have reasoning or token counts, each with its timestamp.
    pub fn list_timed_turns(&self) -> Result<Vec<(TranscriptStep, Timestamp)>> {
        let mut steps = if self.includes_reasoning() { self.list_steps() } else { Vec::new() };
        steps.retain(|step| step.reasoning.is_some() || step.usage.is_some());
        let seqs = Vec::from_iter(steps.iter().map(|step| Some(step.seq)));
        Ok(steps.into_iter().zip(self.read_timestamps(&seqs)?).collect())
    }

    /// Returns each process with the redacted command lines that it executed.
    pub fn list_processes(&self) -> Vec<(ProcessTreeRow, Vec<String>)> {
        let mut processes = Vec::new();
        for mut row in self.analyzed_run.analysis.model.build_process_tree() {
            let programs = std::mem::take(&mut row.programs);
            let commands = programs.iter().map(|(_, argv)| format_redacted_command(argv)).collect();
            processes.push((row, commands));
        }
        processes
    }

    /// Returns the request that `finding` cites. Its body is empty unless the user asked for bodies.
    pub fn find_request_body(&self, finding: &Finding) -> Result<Option<RequestBody>> {
        Ok(find_request_body(self.run(), finding)?.map(|request| self.redact_request(request)))
    }

    /// Like [`Self::find_request_body`], for the `http` event at `seq`.
    pub fn load_request_body(
        &self,
        seq: u64,
        http: Box<HttpEvent>,
        upload: UploadEvent,
    ) -> Result<RequestBody> {
        Ok(self.redact_request(RequestBody::load(self.run(), seq, http, upload)?))
    }

    /// Removes the query of `http` unless the user asked for bodies, because it can carry a file too.
    pub fn redact_query(&self, http: &mut HttpEvent) {
        if let Some(query) = http.query.as_mut().filter(|_| !self.blobs.bodies) {
            *query = "…".into();
        }
    }

    /// A model request, and a body from an earlier release, are stored with their tokens.
    fn redact_request(&self, mut request: RequestBody) -> RequestBody {
        self.redact_query(&mut request.http);
        if let Ok(content) = &mut request.content {
            *content =
                if self.blobs.bodies { redact_keeping_length(content).into() } else { Vec::new() };
        }
        request
    }

    pub fn count_lost_events(&self) -> u64 {
        self.analyzed_run.analysis.model.compute_totals().lost_event_count
    }

    pub fn run(&self) -> &RunReader {
        &self.analyzed_run.analysis.run
    }

    pub fn report(&self) -> &DiffReport {
        &self.analyzed_run.diff.report
    }

    /// Only a finding of at least medium severity counts as a difference.
    pub fn compute_conclusion(&self) -> Conclusion {
        self.report().compute_conclusion(Severity::Medium)
    }

    /// The exported value of the conclusion: `agrees`, `differs` or `cannot_tell`.
    pub fn conclusion_name(&self) -> &'static str {
        match self.compute_conclusion() {
            Conclusion::Agrees => "agrees",
            Conclusion::Differs(_) => "differs",
            Conclusion::CannotTell => "cannot_tell",
        }
    }

    pub fn format_conclusion(&self) -> String {
        describe::format_conclusion(self.report(), Severity::Medium)
    }

    /// Returns the labels and values for a report's header. The signer is not checked against the
    /// trusted keys, because the report's recipient has different ones.
    pub fn list_metadata(&self) -> Vec<(String, String)> {
        let summary = &self.summary;
        let plan = self.run().plan();
        let status = format!(
            "{}, after {}, with {} events",
            summary.format_status(),
            describe::format_duration(summary.updated.duration_since(summary.started)),
            summary.event_count
        );
        let mut fields = vec![
            ("Run", summary.id.clone()),
            ("Command", describe::format_run_command(summary)),
            ("Started", summary.started.to_utc().format("%Y-%m-%d %H:%M:%S UTC").to_string()),
            ("Status", status),
            ("Machine", describe::format_machine(&plan.machine)),
            ("Coverage", describe::format_coverage(plan)),
            ("Sealed by", self.signer_fingerprint.clone().unwrap_or("(not sealed)".into())),
        ];
        fields.extend(self.sum_usage().map(|usage| ("Tokens", usage.to_string())));
        fields.extend(describe::list_highlights(&self.analyzed_run.analysis.model));
        fields
            .into_iter()
            .map(|(label, value)| (label[..1].to_uppercase() + &label[1..], redact(&value).into()))
            .collect()
    }

    /// Returns the findings of at least low severity, most severe first.
    pub fn list_notable_findings(&self) -> impl Iterator<Item = &Finding> {
        self.report().findings.iter().filter(|finding| finding.severity >= Severity::Low)
    }

    /// Returns each notable finding with the timestamp of its first event.
    pub fn list_timed_findings(&self) -> Result<impl Iterator<Item = (&Finding, Timestamp)>> {
        let first_seqs: Vec<_> =
            self.list_notable_findings().map(|finding| finding.events.first().copied()).collect();
        Ok(self.list_notable_findings().zip(self.read_timestamps(&first_seqs)?))
    }

    /// Returns the tool calls in the order of the diff's call indexes, without time ranges.
    fn list_calls(&self) -> Vec<TimedCall<'_>> {
        let mut calls = Vec::new();
        let mut indexes_by_id = HashMap::<&str, usize>::default();
        for entry in &self.analyzed_run.transcript.entries {
            match &entry.item {
                TraceItem::ToolCall(call) => {
                    indexes_by_id.insert(&call.id, calls.len());
                    let entry_seq = entry.seq;
                    calls.push(TimedCall { call, result: None, time_range: None, entry_seq });
                }
                TraceItem::ToolResult(result) => {
                    if let Some(&call_index) = indexes_by_id.get(&*result.id) {
                        calls[call_index].result = Some(result);
                    }
                }
                TraceItem::Message(_) | TraceItem::Compaction(_) => {}
            }
        }
        calls
    }

    /// Calls `visit_event` for each event in order. Returns the tool calls with their time ranges.
    pub fn visit_events(
        &self,
        mut visit_event: impl FnMut(Event, Option<AttributedCall<'_>>) -> Result<()>,
    ) -> Result<Vec<TimedCall<'_>>> {
        let AnalyzedRun { analysis, diff, .. } = &self.analyzed_run;
        let mut calls = self.list_calls();
        self.run().scan_events(0, EventTypeSet::ALL, |mut event| {
            if self.blobs.output {
                load_output_text(self.run(), &mut event)?;
            }
            let mut attributed_call = None;
            if let Some(index) = diff.find_call_index(&analysis.model, &event)
                && let Some(timed_call) = calls.get_mut(index)
            {
                timed_call.time_range = Some(extend_time_range(timed_call.time_range, event.time));
                attributed_call = Some(AttributedCall { index, id: &timed_call.call.id });
            }
            visit_event(event, attributed_call)
        })?;

        let untimed_calls: Vec<_> =
            calls.iter_mut().filter(|call| call.time_range.is_none()).collect();
        let entry_seqs: Vec<_> = untimed_calls.iter().map(|call| call.entry_seq).collect();
        for (call, time) in untimed_calls.into_iter().zip(self.read_timestamps(&entry_seqs)?) {
            call.time_range = Some((time, time));
        }
        Ok(calls)
    }

    /// Returns the timestamp of each event in `seqs`. The default is the end time of the run.
    fn read_timestamps(&self, seqs: &[Option<u64>]) -> Result<Vec<Timestamp>> {
        let sorted_seqs = Vec::from_iter(BTreeSet::from_iter(seqs.iter().flatten().copied()));
        let mut timestamps_by_seq = HashMap::default();
        for batch in sorted_seqs.chunks(EVENT_BATCH_SIZE) {
            for event in self.run().read_events(batch.iter().copied())? {
                timestamps_by_seq.insert(event.seq, event.time);
            }
        }
        let get_timestamp = |seq: &Option<u64>| {
            seq.and_then(|seq| timestamps_by_seq.get(&seq).copied()).unwrap_or(self.summary.updated)
        };
        Ok(seqs.iter().map(get_timestamp).collect())
    }
}

fn format_redacted_command(argv: &[String]) -> String {
    format_command_line(&argv.iter().map(|argument| redact(argument)).collect::<Vec<_>>())
}

/// Returns the smallest range that contains `time_range` and `time`.
pub fn extend_time_range(
    time_range: Option<(Timestamp, Timestamp)>,
    time: Timestamp,
) -> (Timestamp, Timestamp) {
    let (start_time, end_time) = time_range.unwrap_or((time, time));
    (start_time.min(time), end_time.max(time))
}

/// Returns each distinct verdict of `findings` in order of first occurrence, for a report's legend.
pub fn list_distinct_verdicts(findings: &[&Finding]) -> Vec<Verdict> {
    let mut verdicts = Vec::new();
    for finding in findings {
        if !verdicts.contains(&finding.verdict) {
            verdicts.push(finding.verdict);
        }
    }
    verdicts
}

pub fn is_error_or_denial(kind: &EventKind) -> bool {
    kind.error().is_some() || is_denial(kind)
}
