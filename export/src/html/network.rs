//! The hosts that the run contacted, the requests that sent data, and the list of all requests.

use alibi_recorder::EventTypeSet;
use alibi_schemas::network::HttpEvent;
use alibi_schemas::text::truncate_text;
use alibi_schemas::upload::format_sent_files;
use alibi_schemas::{Event, EventKind, EventType};
use alibi_view::{RequestBody, describe, format_url};
use bytesize::ByteSize;
use maud::{Markup, html};

use super::content::render_request_body;
use super::network_summary::{NetworkSummary, Upload};
use super::text::{render_omission_note, render_option_note, sanitize_long_text, sanitize_text};
use super::writer::{MAX_ROW_COUNT, PageWriter};
use crate::context::ExportContext;
use crate::error::Result;

const MAX_NAMED_FILE_COUNT: usize = 5;
const MAX_URL_LENGTH: usize = 80;
const EVENTS_COMMAND: &str = "alibi events RUN source:gateway";

pub fn write_network(
    page: &mut PageWriter<'_>,
    context: &ExportContext,
    summary: NetworkSummary,
) -> Result<()> {
    if summary.hosts.is_empty() {
        return page.write_markup(
            html! { p.note { "No traffic left the sandbox, and none was denied." } },
        );
    }
    page.write_markup(render_hosts(context, &summary))?;
    if !summary.uploads.is_empty() {
        page.write_markup(html! {
            h3.subheading { "Requests with data" }
            @if !context.blobs.bodies { (render_option_note("the request bodies and query strings", "bodies")) }
        })?;
    }
    for Upload { seq, http, links } in summary.uploads {
        let request = context.load_request_body(seq, http, links)?;
        let content = page.limit_content(render_request_body(&request));
        page.write_markup(
            html! { details.item.panel { summary { (render_upload_title(&request)) } (content) } },
        )?;
    }
    page.write_markup(render_omission_note(
        summary.omitted_upload_count,
        "later request",
        EVENTS_COMMAND,
    ))?;
    write_requests(page, context, summary.request_count)
}

fn render_hosts(context: &ExportContext, summary: &NetworkSummary) -> Markup {
    let format_files = |host: &str| {
        let upload = context.report().facts.uploads.iter().find(|upload| upload.host == host)?;
        let files = upload.files.iter().enumerate().map(|(index, path)| {
            (path.as_str(), index >= MAX_NAMED_FILE_COUNT || !upload.partial_files.contains(path))
        });
        Some(sanitize_text(&format_sent_files(files, MAX_NAMED_FILE_COUNT)))
    };
    html! {
        table.card.hosts {
            thead { tr {
                th { "Host" } th.number { "Allowed" } th.number { "Denied" }
                th.number { "Sent" } th.number { "Received" } th { "Files sent" }
            } }
            @for (host, totals) in &summary.hosts {
                tr.item {
                    td { code { (sanitize_text(host)) } @if totals.is_model_api { span.muted { " model API" } } }
                    td.number { (totals.allowed_count) }
                    td.number.failed[totals.denied_count > 0] { (totals.denied_count) }
                    td.number { (ByteSize(totals.sent_bytes)) }
                    td.number { (ByteSize(totals.received_bytes)) }
                    td { (format_files(host).unwrap_or_default()) }
                }
            }
        }
        (render_omission_note(summary.omitted_event_count, "later event", EVENTS_COMMAND))
    }
}

fn format_status(http: &HttpEvent) -> String {
    match http.status {
        _ if !http.allowed => "denied".into(),
        Some(status) => status.to_string(),
        None => "no response".into(),
    }
}

fn render_upload_title(request: &RequestBody) -> Markup {
    let http = &request.http;
    let files = request.files.iter().map(|file| (file.relative_path(), file.is_complete));
    html! {
        span.badge.high[!http.allowed] { (format_status(http)) } " "
        code { (sanitize_text(&truncate_text(&request.format_title(), MAX_URL_LENGTH))) } " "
        strong { (sanitize_text(&format_sent_files(files, MAX_NAMED_FILE_COUNT))) } " "
        span.muted { @if http.request.size > 0 { (ByteSize(http.request.size)) ", " } "event " (request.seq) }
    }
}

fn write_requests(
    page: &mut PageWriter<'_>,
    context: &ExportContext,
    request_count: usize,
) -> Result<()> {
    if request_count == 0 {
        return Ok(());
    }
    page.write_tags("<details class=\"panel folded\">")?;
    page.write_markup(html! { summary { "All requests " span.count { (request_count) } } })?;
    page.write_tags("<table class=\"rows\">")?;
    page.write_markup(html! {
        thead { tr { th { "Event" } th { "Status" } th { "Sent" } th { "Received" } th.wide { "Request" } } }
    })?;
    let mut row_count = 0;
    context.run().scan_events(0, EventTypeSet::from_types(&[EventType::Http]), |event| {
        row_count += 1;
        if row_count > MAX_ROW_COUNT {
            Ok(())
        } else {
            page.write_markup(render_request_row(context, event))
        }
    })?;
    page.write_tags("</table>")?;
    let omitted_count = request_count.saturating_sub(MAX_ROW_COUNT);
    page.write_markup(render_omission_note(omitted_count, "later request", EVENTS_COMMAND))?;
    page.write_tags("</details>")
}

fn render_request_row(context: &ExportContext, mut event: Event) -> Markup {
    if let EventKind::Http(http) = &mut event.kind {
        context.redact_query(http);
    }
    html! {
        @if let EventKind::Http(http) = &event.kind {
            tr.item {
                td { (event.seq) }
                td.failed[!http.allowed] { (format_status(http)) }
                td { (ByteSize(http.request.size)) }
                td { (ByteSize(http.response.size)) }
                td {
                    (describe::format_user_marker(&event)) (sanitize_text(&http.method)) " "
                    (sanitize_long_text(&format_url(http), 4 * MAX_URL_LENGTH))
                }
            }
        }
    }
}
