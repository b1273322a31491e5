//! The Events and Network tabs: one row for each event that matches a filter.

use std::ops::Range;
use std::time::Duration;

use alibi_schemas::text::truncate_text;
use alibi_schemas::{Event, EventKind, ProcessExit};
use alibi_view::{EventFilter, describe, is_denial};
use bytesize::ByteSize;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::filter_worker::{FilterMatches, run_filter_worker};
use super::tab_view::TabView;
use crate::jobs::JobHandle;
use crate::screens::run::open_run::OpenRun;
use crate::theme;
use crate::widgets::chrome::KeyHint;
use crate::widgets::detail::DetailContent;
use crate::widgets::list::ListRow;
use crate::widgets::text::{escape_span, format_elapsed_time};

const NETWORK_FILTER: &str = "kind:dns,connect,approval,http,sql,database,flow,listen,port,policy";
/// The minimum row width for showing the event source, which the details also show.
const MIN_WIDTH_FOR_SOURCE: usize = 90;
/// The maximum number of transcript items in the row of one trace event.
const MAX_ROW_ITEM_COUNT: usize = 8;

#[derive(Default)]
pub struct EventsView {
    is_network_view: bool,
    /// The user's part of `filter`.
    filter_text: String,
    filter: EventFilter,
    matches: FilterMatches,
    filter_job: Option<JobHandle<FilterMatches>>,
}

impl EventsView {
    pub fn new_network_view() -> Self {
        let mut view = Self { is_network_view: true, ..Self::default() };
        view.clear_filter();
        view
    }

    fn list_row_seqs(&self, range: Range<usize>) -> Vec<u64> {
        let first_index = range.start as u64;
        if self.filter.is_empty() {
            return (first_index..).take(range.len()).collect();
        }
        let mut seqs = self.matches.seqs.iter();
        seqs.advance_to(self.matches.seqs.select(first_index).unwrap_or(u64::MAX));
        seqs.take(range.len()).collect()
    }

    fn count_matches_until(&self, seq: u64) -> usize {
        (if self.filter.is_empty() { seq + 1 } else { self.matches.seqs.rank(seq) }) as usize
    }

    fn format_event_line(&self, run: &OpenRun, event: &Event, width: usize) -> Line<'static> {
        let style = get_event_style(&event.kind);
        let pid = event.process.map_or_default(|process| process.pid.to_string());
        let elapsed_text = format_elapsed_time(event.time.duration_since(run.start_time()));
        let source = if width < MIN_WIDTH_FOR_SOURCE {
            String::new()
        } else {
            format!("{:<8} ", event.source)
        };
        let mut spans = vec![
            theme::format_severity_marker(run.find_event_severity(event.seq)),
            Span::styled(format!("{elapsed_text} {source}{pid:>5} "), theme::DIM),
            Span::styled(format!("{:<8} ", describe::format_event_label(event)), style),
        ];
        if self.is_network_view {
            let is_denied = is_denial(&event.kind);
            spans.push(if is_denied { Span::styled("✗ ", theme::ERROR) } else { "  ".into() });
        }
        let text = match run.analysis().item_lines.get(&event.seq) {
            Some(lines) => lines[..lines.len().min(MAX_ROW_ITEM_COUNT)].join(" │ "),
            None => describe::format_event_detail(&event.kind),
        };
        spans.push(Span::styled(describe::format_user_marker(event), theme::BOLD));
        spans.push(escape_span(&truncate_text(&text, width)).style(style));
        spans.into()
    }
}

fn get_event_style(kind: &EventKind) -> Style {
    match kind {
        _ if is_denial(kind) => theme::ERROR,
        EventKind::Exec(_) | EventKind::Control { .. } | EventKind::Policy { .. } => theme::BOLD,
        EventKind::File(file) if file.op.is_mutation() => theme::WARNING,
        EventKind::Approval(_) => theme::WARNING,
        EventKind::Sql(sql) if sql.is_mutation => theme::WARNING,
        EventKind::File(_)
        | EventKind::Fork { .. }
        | EventKind::Exit(ProcessExit::Code(0))
        | EventKind::Usage(_)
        | EventKind::Flow(_)
        | EventKind::Relayed { .. }
        | EventKind::Request(_)
        | EventKind::Query(_) => theme::DIM,
        EventKind::Privilege { .. }
        | EventKind::Ptrace { .. }
        | EventKind::Exit(_)
        | EventKind::Gap { .. } => theme::ERROR,
        EventKind::Trace { .. } => theme::ACCENT,
        _ => theme::PLAIN,
    }
}

/// Adds the fields of `kind` that its row omits.
fn add_event_fields(details: &mut DetailContent, kind: &EventKind) {
    let format_micros = |micros| describe::format_duration(Duration::from_micros(micros));
    match kind {
        EventKind::Exec(exec) => {
            let fileless = if exec.fileless { " (fileless)" } else { "" };
            let program = format!("{}{fileless}, cwd {}, ppid {}", exec.exe, exec.cwd, exec.ppid);
            details.add_field("program", program);
            details.add_fields("script", &exec.script);
            for (name, value) in &exec.env {
                match value {
                    Some(value) => details.add_field("env", format!("{name}={value}")),
                    None => details.add_field("env", format!("unset {name}")),
                }
            }
        }
        EventKind::File(file) => {
            details.add_fields("via", &file.via);
            details.add_fields("hash", &file.hash);
        }
        EventKind::Approval(approval) => {
            let request = &approval.request;
            details.add_field("url", &request.url);
            details.add_field("rule", &request.rule);
            details.add_field("body", ByteSize(request.body_size).to_string());
            details.add_fields("hash", &request.body_hash);
        }
        EventKind::Dns(dns) => details.add_field("rule", &dns.rule),
        EventKind::Connect(connect) => details.add_fields("rule", &connect.rule),
        EventKind::Flow(flow) => details.add_field("rule", &flow.rule),
        EventKind::Http(http) => {
            let sent_bytes = ByteSize(http.request.size);
            let received_bytes = ByteSize(http.response.size);
            let duration = format_micros(http.duration_micros);
            details.add_fields("query", &http.query);
            details.add_field("rule", &http.rule);
            details.add_field(
                "bodies",
                format!("{sent_bytes} sent, {received_bytes} received, in {duration}"),
            );
            details.add_fields("credential", &http.credentials);
            details.add_fields("provider", http.provider_tools.iter().map(ToString::to_string));
            details.add_fields("program", &http.program);
        }
        EventKind::Sql(sql) => {
            details.add_fields("rule", &sql.rule);
            for (number, value) in (1..).zip(&sql.parameters) {
                let value = value.as_deref().unwrap_or("NULL");
                details.add_field("values", format!("${number} = {value}"));
            }
            details.add_field("duration", format_micros(sql.duration_micros));
        }
        EventKind::Database(database) => {
            if let Some(changes) = &database.changes {
                details.add_fields("changes", changes.format_lines());
            }
            details.add_fields("digest", &database.digest);
        }
        EventKind::Policy { manifest, .. } => {
            details.add_fields("rules", [&manifest.signer, &manifest.text]);
        }
        EventKind::Start(plan) => {
            details.add_field("machine", describe::format_machine(&plan.machine));
        }
        _ => {}
    }
}

impl TabView for EventsView {
    fn format_title(&self, _: &OpenRun) -> String {
        let name = if self.is_network_view { "DNS, connections, HTTP and SQL" } else { "Events" };
        if self.filter_text.is_empty() {
            name.into()
        } else {
            format!("{name} matching {}", self.filter_text)
        }
    }

    /// The filter worker can be ahead of the screen's reader, so later matches are excluded.
    fn count_rows(&self, run: &OpenRun) -> usize {
        self.count_matches_until(run.event_count() - 1)
    }

    fn format_empty_message(&self, _: &OpenRun) -> String {
        if self.filter_text.is_empty() {
            "No network activity was recorded.".into()
        } else {
            "No event matches. Press f to edit the filter, or Esc to clear it.".into()
        }
    }

    fn is_loading(&self, _: &OpenRun) -> bool {
        !self.filter.is_empty() && !self.matches.is_complete
    }

    fn poll_jobs(&mut self, run: &OpenRun) {
        if self.filter.is_empty() {
            return;
        }
        let job = self.filter_job.get_or_insert_with(|| {
            let follower = run.follower().clone();
            let filter = self.filter.clone();
            run.spawner.spawn_streaming(move |sender| {
                if let Err(error) = run_filter_worker(&follower, &filter, sender) {
                    tracing::warn!(run_id = %follower.directory().id, %error, "event filter failed");
                }
            })
        });
        if let Some(matches) = job.take_latest_result() {
            self.matches = matches;
        }
        self.matches.is_complete |= job.is_finished();
    }

    fn filter_text(&self) -> &str {
        &self.filter_text
    }

    fn set_filter(&mut self, filter_text: &str) -> alibi_view::Result<()> {
        let base_filter = if self.is_network_view { NETWORK_FILTER } else { "" };
        self.filter = EventFilter::parse(format!("{base_filter} {filter_text}").trim())?;
        self.filter_text = filter_text.trim().into();
        self.matches = FilterMatches::default();
        self.filter_job = None;
        Ok(())
    }

    fn build_rows(&self, run: &OpenRun, range: Range<usize>, width: usize) -> Vec<ListRow> {
        let seqs = self.list_row_seqs(range);
        let events: Vec<_> = match run.read_events(&seqs) {
            Ok(events) if events.len() == seqs.len() => events.into_iter().map(Some).collect(),
            // Read the events in `seqs` individually, so that one corrupt block does not hide the
            // other rows.
            _ => seqs.iter().map(|seq| run.read_event(*seq)).collect(),
        };
        let build_row = |event: &Option<Event>| match event {
            Some(event) => vec![self.format_event_line(run, event, width)],
            None => vec![Span::styled("   this event cannot be read", theme::ERROR).into()],
        };
        events.iter().map(build_row).collect()
    }

    fn format_row_texts(&self, run: &OpenRun, range: Range<usize>) -> Vec<String> {
        let start_time = run.start_time();
        let format_text = |event: &Event| {
            let mut text = describe::format_event_line(event, start_time);
            for item_line in run.analysis().item_lines.get(&event.seq).into_iter().flatten() {
                text.extend([" │ ", item_line]);
            }
            text
        };
        run.read_events_uncached(self.list_row_seqs(range)).iter().map(format_text).collect()
    }

    fn build_details(&self, run: &OpenRun, row_index: usize) -> DetailContent {
        let Some(event) = self.find_row_seq(run, row_index).and_then(|seq| run.read_event(seq))
        else {
            return DetailContent::default();
        };
        let analysis = run.analysis();
        let mut details =
            DetailContent::new(format!("Event {}, from the {}", event.seq, event.source));
        let label = describe::format_event_label(&event);
        details.add_styled_field(label, describe::format_event_detail(&event.kind), theme::BOLD);
        let findings: Vec<_> = (analysis.report.findings.iter())
            .filter(|finding| finding.events.binary_search(&event.seq).is_ok())
            .collect();
        for finding in &findings {
            details.add_finding(finding);
        }
        details.add_fields("trace", analysis.item_lines.get(&event.seq).into_iter().flatten());
        add_event_fields(&mut details, &event.kind);
        // The definitions follow the event's own fields, so that those stay visible in a short pane.
        for finding in &findings {
            details.define_verdict(finding.verdict);
        }
        details.add_field("source", describe::describe_source_trust(event.source));
        details
    }

    fn find_row_seq(&self, run: &OpenRun, row_index: usize) -> Option<u64> {
        let row_index = row_index as u64;
        let seq =
            if self.filter.is_empty() { row_index } else { self.matches.seqs.select(row_index)? };
        (seq < run.event_count()).then_some(seq)
    }

    fn count_rows_until(&self, _: &OpenRun, seq: u64) -> Option<usize> {
        Some(self.count_matches_until(seq))
    }

    fn key_hints(&self) -> &'static [KeyHint] {
        &[("Enter", "cause"), ("f", "filter"), ("W", "why"), ("U", "uploads")]
    }

    fn detail_percent(&self) -> u16 {
        32
    }
}
