//! Builds the span tree: the run, its tool calls, and the programs of each call, with recorded
//! events as span events. Ids are deterministic, so exporting a run twice gives the same trace.

use alibi_schemas::path::file_name;
use alibi_schemas::text::{format_command_line, truncate_text};
use alibi_schemas::{Conclusion, Event, EventKind, EventSource, ProcessKey, Severity, Timestamp};
use alibi_view::describe;
use foldhash::HashMap;

use super::json::{EncodedEvents, OtlpSpan, RequestBatcher, SpanAttribute};
use crate::context::{ExportContext, TimedCall};
use crate::error::Result;

/// OpenTelemetry's default limit for one span. Excess events move to child spans named `evidence`.
const MAX_SPAN_EVENT_COUNT: usize = 128;
const MAX_SPAN_EVENT_BYTES: usize = 128 << 10;
const MAX_ATTRIBUTE_LENGTH: usize = 16 << 10;
const MAX_PROGRAM_NAME_LENGTH: usize = 100;
const ROOT_SPAN_ID: u64 = 1;

/// Returns the id of the span for the tool call at `call_index`, or of the root span for `None`.
fn get_call_span_id(call_index: Option<usize>) -> u64 {
    call_index.map_or(ROOT_SPAN_ID, |call_index| 1 << 62 | call_index as u64)
}

/// The open span of a process, while it executes one program for one tool call.
struct ProcessSpan {
    id: u64,
    parent_id: u64,
    call_index: Option<usize>,
    start_time: Timestamp,
    /// `None` for a forked process that has not called exec.
    name: Option<String>,
    attributes: Vec<SpanAttribute<'static>>,
}

struct SpanTreeBuilder<F> {
    batcher: RequestBatcher<F>,
    last_span_id: u64,
    process_spans: HashMap<ProcessKey, ProcessSpan>,
    /// The events of each open span, by span id.
    pending_events: HashMap<u64, EncodedEvents>,
}

/// Passes each request to `send_request` as one line of JSON.
pub fn encode_otlp_requests(
    context: &ExportContext,
    send_request: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let summary = &context.summary;
    let trace_id = blake3::hash(summary.id.as_bytes()).to_hex()[..32].into();
    let resource_attributes = [
        SpanAttribute::from_text("service.name", "alibi"),
        SpanAttribute::from_text("alibi.run", &*summary.id),
    ];
    let mut builder = SpanTreeBuilder {
        batcher: RequestBatcher::new(trace_id, &resource_attributes, send_request)?,
        last_span_id: ROOT_SPAN_ID,
        process_spans: HashMap::default(),
        pending_events: HashMap::default(),
    };
    let calls = context
        .visit_events(|event, call| builder.add_event(&event, call.map(|call| call.index)))?;
    builder.end_remaining_process_spans(summary.updated)?;
    let error_messages = builder.add_findings(context, &calls)?;
    for (call_index, call) in calls.iter().enumerate() {
        let span_id = get_call_span_id(Some(call_index));
        builder.end_call_span(span_id, call, error_messages.get(&span_id).copied())?;
    }
    builder.add_turns(context)?;
    builder.end_root_span(context)?;
    builder.batcher.flush()
}

impl<F: FnMut(&[u8]) -> Result<()>> SpanTreeBuilder<F> {
    fn allocate_span_id(&mut self) -> u64 {
        self.last_span_id += 1;
        self.last_span_id
    }

    fn add_span_event(
        &mut self,
        span_id: u64,
        time: Timestamp,
        name: &str,
        attributes: &[SpanAttribute<'_>],
    ) -> Result<()> {
        let events = self.pending_events.entry(span_id).or_default();
        events.push_event(time, name, attributes)?;
        if events.event_count < MAX_SPAN_EVENT_COUNT && events.byte_count() < MAX_SPAN_EVENT_BYTES {
            return Ok(());
        }
        let events = std::mem::take(events);
        let overflow_span = OtlpSpan {
            id: self.allocate_span_id(),
            parent_id: Some(span_id),
            name: "evidence",
            time_range: events.time_range.unwrap_or((time, time)),
            attributes: &[],
            error_message: None,
        };
        self.batcher.push_span(&overflow_span, &events)
    }

    fn end_span(&mut self, span: &OtlpSpan<'_>) -> Result<()> {
        let events = self.pending_events.remove(&span.id).unwrap_or_default();
        self.batcher.push_span(span, &events)
    }

    fn end_process_span(
        &mut self,
        span: &ProcessSpan,
        end_time: Timestamp,
        error_message: Option<&str>,
    ) -> Result<()> {
        self.end_span(&OtlpSpan {
            id: span.id,
            parent_id: Some(span.parent_id),
            name: span.name.as_deref().unwrap_or("fork"),
            time_range: (span.start_time, end_time),
            attributes: &span.attributes,
            error_message,
        })
    }

    /// Starts or renames the span of `process` for a fork or exec `event`.
    fn start_process_span(
        &mut self,
        process: ProcessKey,
        event: &Event,
        call_index: Option<usize>,
    ) -> Result<()> {
        let mut span = match self.process_spans.remove(&process) {
            // The first exec after a fork continues the span of the fork.
            Some(fork_span) if fork_span.name.is_none() && fork_span.call_index == call_index => {
                fork_span
            }
            previous_span => {
                let parent_span = match event.kind {
                    EventKind::Fork { ppid, ppid_start } => {
                        self.process_spans.get(&ProcessKey { pid: ppid, pid_start: ppid_start })
                    }
                    _ => previous_span.as_ref(),
                };
                let parent_id = parent_span
                    .filter(|parent_span| parent_span.call_index == call_index)
                    .map_or(get_call_span_id(call_index), |parent_span| parent_span.id);
                if let Some(previous_span) = &previous_span {
                    self.end_process_span(previous_span, event.time, None)?;
                }
                ProcessSpan {
                    id: self.allocate_span_id(),
                    parent_id,
                    call_index,
                    start_time: event.time,
                    name: None,
                    attributes: vec![SpanAttribute::from_integer("process.pid", process.pid)],
                }
            }
        };
        if let EventKind::Exec(exec) = &event.kind {
            let program = exec.script.as_ref().or(exec.argv.first()).unwrap_or(&exec.exe);
            let program_name = truncate_text(file_name(program), MAX_PROGRAM_NAME_LENGTH);
            let command_line =
                truncate_text(&format_command_line(&exec.argv), MAX_ATTRIBUTE_LENGTH).into_owned();
            span.name = Some(format!("exec {program_name}"));
            span.attributes.extend([
                SpanAttribute::from_text("process.executable.path", exec.exe.clone()),
                SpanAttribute::from_text("process.command_line", command_line),
            ]);
        }
        self.process_spans.insert(process, span);
        Ok(())
    }

    fn add_event(&mut self, event: &Event, call_index: Option<usize>) -> Result<()> {
        let process = event.process.filter(|_| event.source != EventSource::Host);
        if let Some(process) = process
            && matches!(event.kind, EventKind::Fork { .. } | EventKind::Exec(_))
        {
            self.start_process_span(process, event, call_index)?;
        }
        // A file tool runs in the agent's process, so its events go directly to the call's span.
        let span_id = process
            .and_then(|process| self.process_spans.get(&process))
            .filter(|span| span.call_index == call_index)
            .map_or(get_call_span_id(call_index), |span| span.id);
        let detail = describe::format_event_detail(&event.kind);
        let attributes = [
            SpanAttribute::from_integer("alibi.seq", event.seq),
            SpanAttribute::from_text("alibi.source", event.source.name()),
            SpanAttribute::from_text("alibi.detail", truncate_text(&detail, MAX_ATTRIBUTE_LENGTH)),
        ];
        self.add_span_event(span_id, event.time, describe::format_event_label(event), &attributes)?;
        if let EventKind::Exit(exit) = event.kind
            && let Some(mut span) = process.and_then(|process| self.process_spans.remove(&process))
        {
            let exit_status = exit.shell_status();
            span.attributes.push(SpanAttribute::from_integer("process.exit.code", exit_status));
            let error_message = (exit_status != 0).then(|| exit.to_string());
            self.end_process_span(&span, event.time, error_message.as_deref())?;
        }
        Ok(())
    }

    /// Ends the spans of the processes that have no exit event.
    fn end_remaining_process_spans(&mut self, end_time: Timestamp) -> Result<()> {
        let mut spans = Vec::from_iter(std::mem::take(&mut self.process_spans).into_values());
        spans.sort_by_key(|span| span.id);
        for span in &spans {
            self.end_process_span(span, end_time, None)?;
        }
        Ok(())
    }

    /// Adds each notable finding as a span event. Returns, by span id, the summary of the most
    /// severe finding that has at least medium severity.
    fn add_findings<'a>(
        &mut self,
        context: &'a ExportContext,
        calls: &[TimedCall<'_>],
    ) -> Result<HashMap<u64, &'a str>> {
        let call_indexes: HashMap<_, _> =
            calls.iter().enumerate().map(|(index, call)| (&*call.call.id, index)).collect();
        let mut error_messages = HashMap::default();
        for (finding, time) in context.list_timed_findings()? {
            let call_index =
                finding.call_id.as_deref().and_then(|id| call_indexes.get(id)).copied();
            let span_id = get_call_span_id(call_index);
            let attributes = [
                SpanAttribute::from_text("alibi.verdict", finding.verdict.name()),
                SpanAttribute::from_text("alibi.severity", finding.severity.name()),
                SpanAttribute::from_text("alibi.summary", &*finding.summary),
            ];
            self.add_span_event(span_id, time, "finding", &attributes)?;
            if finding.severity >= Severity::Medium {
                error_messages.entry(span_id).or_insert(&*finding.summary);
            }
        }
        Ok(error_messages)
    }

    /// Adds the reasoning and token counts of each model response as an event of the root span.
    fn add_turns(&mut self, context: &ExportContext) -> Result<()> {
        for (step, time) in context.list_timed_turns()? {
            let mut attributes = Vec::new();
            if let Some(reasoning) = &step.reasoning {
                let text = truncate_text(reasoning, MAX_ATTRIBUTE_LENGTH);
                attributes.push(SpanAttribute::from_text("alibi.reasoning", text));
            }
            if let Some(usage) = step.usage {
                attributes.extend([
                    SpanAttribute::from_integer("gen_ai.usage.input_tokens", usage.input),
                    SpanAttribute::from_integer(
                        "gen_ai.usage.cache_read.input_tokens",
                        usage.cached,
                    ),
                    SpanAttribute::from_integer("gen_ai.usage.output_tokens", usage.output),
                ]);
            }
            self.add_span_event(ROOT_SPAN_ID, time, "model_response", &attributes)?;
        }
        Ok(())
    }

    fn end_call_span(
        &mut self,
        span_id: u64,
        timed_call: &TimedCall<'_>,
        error_message: Option<&str>,
    ) -> Result<()> {
        let call = timed_call.call;
        let subject = describe::format_call_subject(call);
        let outcome = timed_call.result.map_or("no result".into(), describe::format_call_outcome);
        let attributes = [
            SpanAttribute::from_text("gen_ai.operation.name", "execute_tool"),
            SpanAttribute::from_text("gen_ai.tool.name", &*call.tool),
            SpanAttribute::from_text("gen_ai.tool.call.id", &*call.id),
            SpanAttribute::from_text(
                "alibi.subject",
                truncate_text(&subject, MAX_ATTRIBUTE_LENGTH),
            ),
            SpanAttribute::from_text("alibi.outcome", outcome),
        ];
        self.end_span(&OtlpSpan {
            id: span_id,
            parent_id: Some(ROOT_SPAN_ID),
            name: &format!("execute_tool {}", call.tool),
            time_range: timed_call.time_range.unwrap_or_default(),
            attributes: &attributes,
            error_message,
        })
    }

    fn end_root_span(&mut self, context: &ExportContext) -> Result<()> {
        let summary = &context.summary;
        let conclusion_text = context.format_conclusion();
        let command = describe::format_run_command(summary);
        let mut attributes = vec![
            SpanAttribute::from_text("gen_ai.operation.name", "invoke_agent"),
            SpanAttribute::from_text(
                "alibi.command",
                truncate_text(&command, MAX_ATTRIBUTE_LENGTH),
            ),
            SpanAttribute::from_text("alibi.status", summary.format_status()),
            SpanAttribute::from_text("alibi.conclusion", context.conclusion_name()),
            SpanAttribute::from_text("alibi.verdict", &*conclusion_text),
        ];
        let warnings = context.report().warnings.join("; ");
        if !warnings.is_empty() {
            attributes.push(SpanAttribute::from_text("alibi.doubts", warnings));
        }
        if let Some(fingerprint) = &context.signer_fingerprint {
            attributes.push(SpanAttribute::from_text("alibi.sealed_by", fingerprint));
        }
        let has_differences = matches!(context.compute_conclusion(), Conclusion::Differs(_));
        self.end_span(&OtlpSpan {
            id: ROOT_SPAN_ID,
            parent_id: None,
            name: "invoke_agent",
            time_range: (summary.started, summary.updated),
            attributes: &attributes,
            error_message: has_differences.then_some(&*conclusion_text),
        })
    }
}
