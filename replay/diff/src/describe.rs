//! Formats events as text. The caller escapes control characters before display.

use std::time::Duration;

use alibi_schemas::approval::{ApprovalEvent, ApprovalStep};
use alibi_schemas::database::{DatabaseEvent, SqlEvent};
use alibi_schemas::network::{FlowEvent, FlowStep, HttpEvent};
use alibi_schemas::text::{format_command_line, format_count};
use alibi_schemas::upload::{UploadEvent, format_sent_files};
use alibi_schemas::{EventKind, PortEvent, PortStep};

use crate::text::collapse_whitespace;

/// Formats the fields of an event on one line, without its `seq`, time, pid or kind.
pub fn format_event_detail(kind: &EventKind) -> String {
    match kind {
        EventKind::Start(plan) => format_command_line(&plan.command),
        EventKind::End(end) => format!("{end}{}", format_note(&end.detail)),
        EventKind::Fork { ppid, .. } => format!("from {ppid}"),
        EventKind::Exec(exec) => {
            format_command_line(&exec.argv) + format_truncation(exec.truncated)
        }
        EventKind::Exit(exit) => exit.to_string().replace("exit", "code"),
        EventKind::File(file) => {
            let destination = file.to.as_ref().map_or_default(|to| format!(" → {to}"));
            let truncation = format_truncation(file.truncated);
            format!("{}{destination}{truncation}{}", file.path, format_note(&file.error))
        }
        EventKind::Connect(connect) => {
            let denial = format_denial(connect.allowed);
            let note = format_note(&connect.error);
            format!("{} {}{denial}{note}", connect.endpoint(), connect.protocol)
        }
        EventKind::Gap { lost_count } => format!("{} lost", format_count(*lost_count, "event")),
        EventKind::Pause { reason, millis } => format!("frozen for {millis} ms ({reason})"),
        EventKind::Output { text: Some(text), .. } => text.trim_end_matches(['\r', '\n']).into(),
        EventKind::Output { blob, .. } => format!("{}, not kept", format_count(blob.size, "byte")),
        EventKind::ProcessOutput { text: Some(text), .. } if !text.is_empty() => {
            text.trim_end().lines().next_back().unwrap_or_default().into()
        }
        EventKind::ProcessOutput { blob, omitted_bytes, .. } => {
            let written_bytes = omitted_bytes.saturating_add(blob.size.into());
            format!("{}, not kept", format_count(written_bytes, "byte"))
        }
        EventKind::Signal { target, signal, error } => {
            format!("{signal}{}{}", format_target_pid(*target), format_note(error))
        }
        EventKind::Ptrace { call, target, error } => {
            format!("{call}{}{}", format_target_pid(*target), format_note(error))
        }
        EventKind::Privilege { call, error } => format!("{call}{}", format_note(error)),
        EventKind::Listen { host, port, error } => {
            format!("on {host}, port {port}{}", format_note(error))
        }
        EventKind::Unix { op, address, error } => format!("{op} {address}{}", format_note(error)),
        EventKind::Syscall { call, args, result, error } => {
            let arguments = args.map(|argument| format!("{argument:#x}")).join(", ");
            format!("{call}({arguments}) = {result}{}", format_note(error))
        }
        EventKind::Traffic { sent, received } => {
            format!("{} sent and {received} received", format_count(*sent, "byte"))
        }
        EventKind::Denied(denied) => {
            let target = denied.path.as_ref().or(denied.target.as_ref());
            let target = target.map_or_default(|target| format!(" {target}"));
            format!("{}{target}, by {}", denied.op, denied.rule)
        }
        EventKind::Change(change) => match (&change.before, &change.after) {
            (None, _) => format!("{} was created", change.path),
            (_, None) => format!("{} was deleted", change.path),
            _ => format!("{} was modified", change.path),
        },
        EventKind::Sync(file) => {
            format!("{}: {}{}", file.path, file.outcome, format_note(&file.error))
        }
        EventKind::Dns(dns) => {
            format!("{} {}{}", dns.record_type, dns.name, format_denial(dns.allowed))
        }
        EventKind::Http(http) => {
            let status = http.status.map_or_default(|status| format!(" → {status}"));
            let denial = format_denial(http.allowed);
            let tools: String =
                http.provider_tools.iter().map(|tool| format!(" [{tool}]")).collect();
            format!("{}{status}{denial}{tools}{}", format_request(http), format_note(&http.error))
        }
        EventKind::Request(http) => format_request(http),
        EventKind::Upload(upload) => format_upload(upload),
        EventKind::Query(sql) => format_statement(sql) + format_truncation(sql.truncated),
        EventKind::Approval(approval) => format_approval(approval),
        EventKind::Flow(flow) => format_flow(flow),
        EventKind::Port(event) => format_port_step(event),
        EventKind::Relayed { host, port, protocol } => format!("{host}, {protocol} port {port}"),
        EventKind::Policy { manifest, rejection_reason } => {
            format!("from {}{}", manifest.path, format_note(rejection_reason))
        }
        EventKind::Control { bytes: Some(byte_count), .. } => {
            format!("the user typed {}", format_count(*byte_count, "byte"))
        }
        EventKind::Control { action, finding: Some(finding), .. } => {
            format!("{action}, on a {} finding: {}", finding.severity, finding.summary)
        }
        EventKind::Control { action, .. } => format!("{action}, by the user"),
        EventKind::Usage(usage) => {
            let cpu_time = format_duration(Duration::from_micros(usage.cpu_micros));
            format!("{cpu_time} of CPU so far, {} of memory", bytesize::ByteSize(usage.memory))
        }
        EventKind::Checkpoint { id, rejection_reason, .. } => {
            format!("{id}{}", format_note(rejection_reason))
        }
        EventKind::Inherited(process) => format_command_line(&process.argv),
        EventKind::Sql(sql) => {
            let statement = format_statement(sql) + format_truncation(sql.truncated);
            let result = sql.result.as_ref().map_or_default(|result| format!(" → {result}"));
            format!("{statement}{result}{}{}", format_denial(sql.allowed), format_note(&sql.error))
        }
        EventKind::Database(database) => format_database_step(database),
        EventKind::Resize(size) => format!("{}×{}", size.columns, size.rows),
        EventKind::Trace { path, blob, .. } => {
            format!("{} in {path}", format_count(blob.size, "byte"))
        }
    }
}

fn format_note(note: &Option<String>) -> String {
    note.as_ref().map_or_default(|note| format!(" ({note})"))
}

fn format_target_pid(pid: Option<i32>) -> String {
    pid.map_or_default(|pid| format!(" to {pid}"))
}

fn format_truncation(is_truncated: bool) -> &'static str {
    if is_truncated { " (truncated)" } else { "" }
}

fn format_denial(is_allowed: bool) -> &'static str {
    if is_allowed { "" } else { ", not allowed" }
}

fn format_approval(ApprovalEvent { step, request }: &ApprovalEvent) -> String {
    let outcome = match step {
        ApprovalStep::Held => "held",
        ApprovalStep::Approved => "approved by the user",
        ApprovalStep::ApprovedAlways => "approved by the user, always",
        ApprovalStep::Denied => "denied by the user",
        ApprovalStep::Expired => "denied at the timeout",
        ApprovalStep::Cancelled => "cancelled",
    };
    format!("{outcome}: {} {}{} ({})", request.method, request.host, request.path, request.id)
}

fn format_upload(upload: &UploadEvent) -> String {
    const MAX_NAMED_FILE_COUNT: usize = 5;
    let files = upload.files.iter().map(|file| (file.relative_path(), file.is_complete));
    let names = match upload.files.len() {
        0 => "data".into(),
        _ => format_sent_files(files, MAX_NAMED_FILE_COUNT),
    };
    let note = if upload.truncated { " (not completely searched)" } else { "" };
    let denial = format_denial(upload.allowed);
    format!("{names} to {}, in event {}{denial}{note}", upload.host, upload.http_seq)
}

fn format_flow(flow: &FlowEvent) -> String {
    if let (FlowStep::Dial, Some(address)) = (flow.step, &flow.address) {
        return format!("{} at {address}{}", flow.host, format_denial(flow.allowed));
    }
    let sent = format_count(flow.sent.unwrap_or_default(), "byte");
    let received = flow.received.unwrap_or_default();
    format!("{} closed: {sent} sent, {received} received{}", flow.host, format_note(&flow.error))
}

fn format_port_step(event: &PortEvent) -> String {
    let source = event.host_port.map_or("ssh".into(), |host_port| format!("localhost:{host_port}"));
    let route = format!("{source} → {}", event.port);
    let id = event.connection.unwrap_or_default();
    match event.step {
        PortStep::Publish => format!("{route} published, by the user"),
        PortStep::Unpublish => format!("{route} unpublished, by the user"),
        PortStep::Open => format!("{route} #{id} opened"),
        PortStep::Close => {
            let sent = format_count(event.sent.unwrap_or_default(), "byte");
            let received = event.received.unwrap_or_default();
            let note = format_note(&event.error);
            format!("{route} #{id} closed: {sent} sent, {received} received{note}")
        }
    }
}

fn format_database_step(database: &DatabaseEvent) -> String {
    let changes = database.changes.as_ref().map_or_default(|changes| {
        let objects = format_count(changes.schema.len(), "object");
        let tables = format_count(changes.rows.len(), "table");
        format!(", with {objects} and the rows of {tables} changed")
    });
    format!("{} {}{changes}{}", database.name, database.step, format_note(&database.error))
}

pub(crate) fn format_request(http: &HttpEvent) -> String {
    format!("{} {}{}", http.method, http.host, http.path)
}

/// Formats the statement on one line.
pub(crate) fn format_statement(sql: &SqlEvent) -> String {
    collapse_whitespace(&sql.statement)
}

/// Formats `duration` as `840 ms`, `3.2 s`, `4m 05s` or `2h 10m`.
pub fn format_duration(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{} ms", duration.as_millis()),
        1..60 => format!("{:.1} s", duration.as_secs_f32()),
        seconds @ 60..3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h {:02}m", seconds / 3600, seconds % 3600 / 60),
    }
}
