use alibi_schemas::network::{HttpEvent, HttpPayload};
use alibi_schemas::{EventKind, EventSource, Severity, Timestamp, ToolCall, ToolResult, TraceItem};

use crate::fixture::{AGENT_PID, RunFixture};

impl RunFixture {
    pub fn advance_clock(&mut self) -> &mut Self {
        self.time.0 += 1_000_000_000;
        self
    }

    /// `request` is `METHOD HOST/PATH`.
    pub fn send_request(&mut self, pid: u32, request: &str, body_bytes: u64) -> &mut Self {
        let (method, url) = request.split_once(' ').unwrap();
        let (host, path) = url.split_at(url.find('/').unwrap());
        let http = HttpEvent {
            method: method.into(),
            host: host.into(),
            path: path.into(),
            status: Some(200),
            allowed: true,
            request: HttpPayload { size: body_bytes, ..HttpPayload::default() },
            ..HttpEvent::default()
        };
        self.record_event_from(EventSource::Gateway, pid, EventKind::Http(http.into()))
    }

    /// Traces a call of `tool` with timestamps. `record_events` runs while it is in progress.
    pub fn run_timed_call(
        &mut self,
        tool: &str,
        record_events: impl FnOnce(&mut Self),
    ) -> &mut Self {
        let time = Some(self.advance_clock().time);
        let id = format!("t{}", self.time.0);
        let call = ToolCall { id: id.clone(), tool: tool.into(), time, ..ToolCall::default() };
        self.trace_item(TraceItem::ToolCall(call));
        record_events(self);
        let time = Some(Timestamp(self.time.0 + 1));
        let result = ToolResult { id, success: Some(true), time, ..ToolResult::default() };
        self.trace_item(TraceItem::ToolResult(result)).advance_clock()
    }

    pub fn spawn_command(&mut self, command_line: &str) -> u32 {
        self.spawn_process(AGENT_PID, &command_line.split(' ').collect::<Vec<_>>())
    }

    pub fn set_manifest(&mut self, body: &str) -> &mut Self {
        self.manifest = Some(toml::from_str(&format!("version = 1\n{body}")).unwrap());
        self
    }

    /// Returns `SEVERITY RULE SUBJECT` for each finding above `info`.
    pub fn list_findings(&self) -> Vec<String> {
        let findings = self.compute_report().findings.into_iter();
        findings
            .filter(|finding| finding.severity > Severity::Info)
            .map(|finding| {
                format!("{} {} {}", finding.severity, finding.rule.name(), finding.subject)
            })
            .collect()
    }

    pub fn has_alarm(&self) -> bool {
        self.compute_report().findings.iter().any(|finding| finding.severity >= Severity::Medium)
    }
}
