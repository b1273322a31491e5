//! The process tree and the events, which are folded until a link or a search leads to them.

use alibi_schemas::{Event, EventKind, EventSource};
use alibi_view::describe;
use foldhash::HashSet;
use maud::{Markup, html};

use super::text::{render_omission_note, sanitize_long_text, sanitize_text};
use super::writer::{MAX_ROW_COUNT, PageWriter};
use crate::context::{AttributedCall, ExportContext, is_error_or_denial};
use crate::error::Result;

const MAX_CALL_ID_LENGTH: usize = 40;
const MAX_INDENT_DEPTH: usize = 30;

pub fn write_processes(page: &mut PageWriter<'_>, context: &ExportContext) -> Result<()> {
    let processes = context.list_processes();
    page.write_tags("<details id=\"processes\" class=\"panel folded\">")?;
    page.write_markup(html! { summary { "Processes " span.count { (processes.len()) } } })?;
    page.write_tags("<table class=\"rows\">")?;
    page.write_markup(html! { thead { tr { th { "Pid" } th { "Exit" } th.wide { "Command" } } } })?;
    for (process, commands) in processes.iter().take(MAX_ROW_COUNT) {
        let exit = process.end.map(|(.., exit)| exit);
        page.write_markup(html! {
            tr.item {
                td { (process.pid) }
                td.failed[exit.is_some_and(|exit| exit.shell_status() != 0)] {
                    @if let Some(exit) = exit { (exit) }
                }
                td {
                    ("  ".repeat(process.depth.min(MAX_INDENT_DEPTH)))
                    @if commands.is_empty() {
                        span.muted { "(fork without exec)" }
                    } @else {
                        (sanitize_text(&commands.join(" → ")))
                    }
                }
            }
        })?;
    }
    page.write_tags("</table>")?;
    let omitted_count = processes.len().saturating_sub(MAX_ROW_COUNT);
    page.write_markup(render_omission_note(omitted_count, "later process", "alibi replay RUN"))?;
    page.write_tags("</details>")
}

/// Returns whether the timeline hides `event` by default.
fn is_verbose_event(event: &Event) -> bool {
    event.source == EventSource::Host
        || match &event.kind {
            EventKind::File(file) => !file.op.is_mutation(),
            EventKind::Output { text, .. } => text.is_none(),
            EventKind::Fork { .. }
            | EventKind::Syscall { .. }
            | EventKind::Usage(_)
            | EventKind::ProcessOutput { .. }
            | EventKind::Trace { .. }
            | EventKind::Relayed { .. } => true,
            _ => false,
        }
}

/// Writes the events of `cited_seqs`, and the first [`MAX_ROW_COUNT`] events of both the verbose and
/// the default class.
pub fn write_timeline(
    page: &mut PageWriter<'_>,
    context: &ExportContext,
    cited_seqs: &HashSet<u64>,
) -> Result<()> {
    page.write_tags("<details id=\"timeline\" class=\"panel folded\">")?;
    page.write_markup(html! {
        summary { "Events " span.count { (context.summary.event_count) } }
        input #show-verbose type="checkbox";
        label for="show-verbose" { " Show reads, forks and host events" }
    })?;
    page.write_tags("<table class=\"rows\">")?;
    page.write_markup(html! {
        thead { tr { th { "Event" } th { "Seconds" } th { "Source" } th { "Pid" } th { "Kind" } th.wide { "Detail" } } }
    })?;
    let mut verbose_count = 0;
    let mut default_count = 0;
    let mut omitted_count = 0;
    context.visit_events(|event, call| {
        let is_cited = cited_seqs.contains(&event.seq);
        let class_count =
            if is_verbose_event(&event) { &mut verbose_count } else { &mut default_count };
        *class_count += 1;
        if is_cited || *class_count <= MAX_ROW_COUNT {
            return page.write_markup(render_event(context, &event, call, is_cited));
        }
        omitted_count += 1;
        Ok(())
    })?;
    page.write_tags("</table>")?;
    page.write_markup(render_omission_note(omitted_count, "later event", "alibi events RUN"))?;
    page.write_tags("</details>")
}

fn render_event(
    context: &ExportContext,
    event: &Event,
    call: Option<AttributedCall<'_>>,
    is_cited: bool,
) -> Markup {
    let elapsed_time = event.time.duration_since(context.summary.started);
    html! {
        tr id={ "event-" (event.seq) } .item.cited[is_cited] .verbose[is_verbose_event(event) && !is_cited] {
            td { (event.seq) }
            td { (format!("{:.3}", elapsed_time.as_secs_f64())) }
            td { (event.source) }
            td { @if let Some(process) = event.process { (process.pid) } }
            td.failed[is_error_or_denial(&event.kind)] { (describe::format_event_label(event)) }
            td {
                (sanitize_text(&describe::format_event_detail(&event.kind)))
                @if let Some(call) = call { span.muted { "  " (sanitize_long_text(call.id, MAX_CALL_ID_LENGTH)) } }
            }
        }
    }
}
