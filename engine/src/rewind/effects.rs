//! Lists what a rewind does not restore: the processes at its point, and the later effects outside the
//! sandbox. The database reports its own differences.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use alibi_policy::{MANIFEST_FILE_NAME, Policy};
use alibi_recorder::{EventTypeSet, RunDirectory, RunReader};
use alibi_results::read_last_apply_time;
use alibi_schemas::database::DATABASE_HOST;
use alibi_schemas::manifest::ApplicationProtocol;
use alibi_schemas::network::{FlowStep, HttpEvent};
use alibi_schemas::path::is_within;
use alibi_schemas::text::{
    escape_control_characters, format_command_line, format_count, truncate_text, unescape_bytes,
};
use alibi_schemas::{Event, EventKind, EventSource, EventType, ProcessKey, RewindPoint, WORKSPACE};
use indexmap::IndexMap;

use crate::error::Result;

/// Applies to the processes and to the effects separately.
const MAX_LINE_COUNT: usize = 10;
const MAX_SUBJECT_LENGTH: usize = 120;
const SAFE_METHODS: [&str; 4] = ["GET", "HEAD", "OPTIONS", "TRACE"];
/// Path fragments of the `POST` endpoints that change nothing.
const READ_ONLY_ENDPOINTS: [&str; 6] = [
    "/git-upload-pack",
    "/security/advisories",
    "/security/audits",
    "/count_tokens",
    ":countTokens",
    "/input_tokens",
];
const SWITCHING_PROTOCOLS: u16 = 101;

/// Returns one line for each process and effect, up to a limit, and then the number of the others.
pub(super) fn list_unrestored_effects(
    run: &RunDirectory,
    record: &RunReader,
    point: &RewindPoint,
) -> Result<Vec<String>> {
    let mut effects =
        EffectCollector { memory_path: find_memory_path(record), ..Default::default() };
    let mut processes = ProcessTable::default();
    let mut event_types = vec![
        EventType::Fork,
        EventType::Exec,
        EventType::Exit,
        EventType::Inherited,
        EventType::Connect,
        EventType::Flow,
        EventType::Http,
    ];
    event_types.extend(effects.memory_path.as_ref().map(|_| EventType::File));
    record.scan_events(0, EventTypeSet::from_types(&event_types), |event| -> Result<()> {
        if event.source != EventSource::Host {
            let is_later = event.seq >= point.event_count;
            processes.add_event(&event, is_later);
            effects.add_event(&event, is_later);
            // The point of a call is its `exec`, which follows the fork of the call's own process.
            if event.seq == point.event_count
                && let (EventKind::Exec(_), Some(process)) = (&event.kind, event.process)
            {
                processes.arguments.remove(&to_sort_key(process));
            }
        }
        Ok(())
    })?;

    let mut lines = limit_lines(processes.format_lines(), |omitted_count| {
        format!("not restored: the processes of {}", format_count(omitted_count, "more command"))
    });
    if read_last_apply_time(run).is_some() {
        lines.push("not undone: the run's changes that were applied to your files".into());
    }
    if let Some(path) = effects.memory_path.as_ref().filter(|_| effects.has_memory_change) {
        lines.push(format!("not undone: later changes that were saved from the memory in {path}"));
    }
    lines.extend(limit_lines(effects.format_lines(), |omitted_count| {
        format!("not undone: {}", format_count(omitted_count, "more effect"))
    }));
    Ok(lines)
}

fn find_memory_path(record: &RunReader) -> Option<String> {
    let manifest = record.plan().manifest.as_ref()?;
    let policy = Policy::parse(MANIFEST_FILE_NAME, &unescape_bytes(&manifest.text)).ok()?;
    Some(policy.manifest().memory.as_ref()?.path.resolve_in(&policy.user().home, WORKSPACE))
}

fn limit_lines(mut lines: Vec<String>, format_summary: fn(usize) -> String) -> Vec<String> {
    if lines.len() > MAX_LINE_COUNT {
        let summary = format_summary(lines.len() - MAX_LINE_COUNT);
        lines.splice(MAX_LINE_COUNT.., [summary]);
    }
    lines
}

/// Makes text from the sandbox safe to store in the plan and to print.
fn sanitize_subject(text: &str) -> String {
    let text = alibi_secrets::redact(text);
    escape_control_characters(&truncate_text(&text, MAX_SUBJECT_LENGTH)).into_owned()
}

fn format_repetitions(count: usize) -> String {
    if count > 1 { format!(" ({count} times)") } else { String::new() }
}

#[derive(Default)]
struct ProcessTable {
    /// The arguments of each process that is alive at the point, oldest first.
    arguments: BTreeMap<(u64, u32), Vec<String>>,
    parents: HashMap<ProcessKey, ProcessKey>,
    /// The first process, and each that made a model request. The resumed agent replaces them and
    /// their ancestors.
    agent_processes: BTreeSet<(u64, u32)>,
}

fn to_sort_key(process: ProcessKey) -> (u64, u32) {
    (process.pid_start, process.pid)
}

impl ProcessTable {
    fn add_event(&mut self, event: &Event, is_later: bool) {
        let Some(process) = event.process else { return };
        let key = to_sort_key(process);
        match &event.kind {
            EventKind::Http(http) if http.api.is_some() && event.source != EventSource::User => {
                let mut next_process = Some(process);
                while let Some(process) = next_process {
                    self.agent_processes.insert(to_sort_key(process));
                    // Removing each link bounds the total work, also if the links form a cycle.
                    next_process = self.parents.remove(&process);
                }
            }
            _ if is_later => {}
            EventKind::Fork { ppid, ppid_start } => {
                let parent = ProcessKey { pid: *ppid, pid_start: *ppid_start };
                let arguments = self.arguments.get(&to_sort_key(parent)).cloned();
                self.arguments.insert(key, arguments.unwrap_or_default());
                self.parents.insert(process, parent);
            }
            EventKind::Exec(exec) => {
                if self.agent_processes.is_empty() && event.source == EventSource::Guest {
                    self.agent_processes.insert(key);
                }
                self.arguments.insert(key, exec.argv.clone());
            }
            EventKind::Inherited(inherited) => {
                _ = self.arguments.insert(key, inherited.argv.clone())
            }
            EventKind::Exit(_) => {
                self.arguments.remove(&key);
                self.parents.remove(&process);
            }
            _ => {}
        }
    }

    /// Processes with equal arguments, such as a server's workers, share one line.
    fn format_lines(&self) -> Vec<String> {
        let mut counts = IndexMap::<_, usize>::new();
        for (key, arguments) in &self.arguments {
            if !self.agent_processes.contains(key) && !arguments.is_empty() {
                *counts.entry(arguments).or_default() += 1;
            }
        }
        let lines = counts.into_iter().map(|(arguments, count)| {
            let command_line = sanitize_subject(&format_command_line(arguments));
            format!("not restored: the process `{command_line}`{}", format_repetitions(count))
        });
        lines.collect()
    }
}

#[derive(Default)]
struct EffectCollector {
    /// The number of later requests, by description.
    request_counts: IndexMap<String, usize>,
    /// The endpoint of each raw TCP connection that had not been closed at the point, by flow id.
    tcp_endpoints: BTreeMap<u64, String>,
    memory_path: Option<String>,
    has_memory_change: bool,
}

impl EffectCollector {
    fn add_event(&mut self, event: &Event, is_later: bool) {
        match &event.kind {
            EventKind::Http(http) if is_later => {
                if let Some(description) = describe_request(http) {
                    *self.request_counts.entry(description).or_default() += 1;
                }
            }
            EventKind::Connect(connect)
                if connect.allowed
                    && connect.application_protocol == Some(ApplicationProtocol::Tcp)
                    && connect.host != DATABASE_HOST =>
            {
                self.tcp_endpoints.extend(connect.flow.map(|flow| (flow, connect.endpoint())));
            }
            EventKind::Flow(flow) if flow.step == FlowStep::Close && !is_later => {
                self.tcp_endpoints.remove(&flow.flow);
            }
            EventKind::File(file) if is_later && file.op.is_mutation() && file.error.is_none() => {
                self.has_memory_change |= (self.memory_path.as_ref()).is_some_and(|directory| {
                    event.kind.paths().any(|path| is_within(path, directory))
                });
            }
            _ => {}
        }
    }

    fn format_lines(mut self) -> Vec<String> {
        for endpoint in self.tcp_endpoints.values() {
            let description =
                format!("whatever was sent over TCP to {}", sanitize_subject(endpoint));
            *self.request_counts.entry(description).or_default() += 1;
        }
        let lines = self.request_counts.into_iter().map(|(description, count)| {
            format!("not undone: {description}{}", format_repetitions(count))
        });
        lines.collect()
    }
}

/// Returns `None` for a request that was denied, that only downloads, or that goes to a model.
fn describe_request(http: &HttpEvent) -> Option<String> {
    let is_websocket = http.status == Some(SWITCHING_PROTOCOLS);
    let is_read_only = SAFE_METHODS.contains(&http.method.as_str()) && !is_websocket
        || http.method == "POST"
            && READ_ONLY_ENDPOINTS.iter().any(|endpoint| http.path.contains(endpoint));
    if !http.allowed || http.api.is_some() || is_read_only {
        return None;
    }
    let (action, path) = match http.path.strip_suffix("/git-receive-pack") {
        Some(repository_path) => ("git push to", repository_path),
        None if is_websocket => ("WebSocket messages to", http.path.as_str()),
        None => (http.method.as_str(), http.path.as_str()),
    };
    let is_default_port = http.port == if http.tls { 443 } else { 80 };
    let port = if is_default_port { String::new() } else { format!(":{}", http.port) };
    Some(sanitize_subject(&format!("{action} {}{port}{path}", http.host)))
}

#[cfg(test)]
mod tests {
    use alibi_recorder::{NewEvent, RunStore};
    use alibi_schemas::network::{FlowEvent, ModelApi};
    use alibi_schemas::{ConnectEvent, ExecEvent, ProcessExit, RunPlan, TransportProtocol};

    use super::*;

    /// An event with the pid of its process.
    type TestEvent = (u32, EventKind);

    fn list_lines(earlier_events: Vec<TestEvent>, later_events: Vec<TestEvent>) -> Vec<String> {
        let directory = tempfile::tempdir().unwrap();
        let plan = RunPlan { id: "abc".into(), ..RunPlan::default() };
        let store = RunStore::new(directory.path().into());
        let mut writer = store.create_run(plan, None).unwrap();
        let point = RewindPoint { event_count: 1 + earlier_events.len() as u64, call: None };
        for (pid, kind) in earlier_events.into_iter().chain(later_events) {
            let process = Some(ProcessKey { pid, pid_start: pid.into() });
            writer
                .append(&NewEvent { process, ..NewEvent::now(EventSource::Guest, kind) })
                .unwrap();
        }
        let record = writer.open_reader().unwrap();
        list_unrestored_effects(&store.find_run("abc").unwrap(), &record, &point).unwrap()
    }

    fn build_fork(pid: u32, ppid: u32) -> TestEvent {
        (pid, EventKind::Fork { ppid, ppid_start: ppid.into() })
    }

    fn build_exec(pid: u32, command_line: &str) -> TestEvent {
        let argv = command_line.split(' ').map(Into::into).collect();
        (pid, EventKind::Exec(ExecEvent { argv, ..ExecEvent::default() }))
    }

    fn build_request(method: &str, path: &str, edit: fn(&mut HttpEvent)) -> TestEvent {
        let mut http = HttpEvent {
            method: method.into(),
            host: "api.test".into(),
            port: 443,
            tls: true,
            path: path.into(),
            allowed: true,
            ..HttpEvent::default()
        };
        edit(&mut http);
        (3, EventKind::Http(http.into()))
    }

    fn build_connection(flow: u64, host: &str) -> TestEvent {
        let connect = ConnectEvent {
            flow: Some(flow),
            application_protocol: Some(ApplicationProtocol::Tcp),
            ..ConnectEvent::new(host.into(), 5432, TransportProtocol::Tcp, true)
        };
        (3, EventKind::Connect(connect))
    }

    #[test]
    fn lists_live_processes_except_the_agents() {
        let exit = EventKind::Exit(ProcessExit::Code(0));
        let earlier_events = vec![
            build_fork(2, 1),
            build_exec(2, "wrapper"),
            build_fork(3, 2),
            build_exec(3, "agent"),
            build_fork(4, 3),
            build_exec(4, "ls"),
            (4, exit.clone()),
            build_fork(5, 3),
            build_exec(5, "server\u{1b}[2J"),
            build_fork(6, 5),
            build_fork(7, 3),
        ];
        let model_request = build_request("POST", "/v1/messages", |http| {
            http.api = Some(ModelApi::AnthropicMessages)
        });
        let later_events = vec![build_exec(7, "make"), (5, exit), model_request];
        let lines = list_lines(earlier_events, later_events);
        let [line] = &lines[..] else { panic!("{lines:?}") };
        assert!(line.contains("server") && line.ends_with("(2 times)"), "{line}");
        assert!(!line.contains('\u{1b}'));
    }

    #[test]
    fn lists_later_state_changing_requests_and_open_connections() {
        let close = FlowEvent {
            flow: 1,
            step: FlowStep::Close,
            host: "closed.test".into(),
            port: 5432,
            protocol: Some(ApplicationProtocol::Tcp),
            allowed: true,
            rule: String::new(),
            address: None,
            proxied: false,
            sent: None,
            received: None,
            error: None,
            program: None,
        };
        let earlier_events = vec![
            build_request("POST", "/earlier", |_| {}),
            build_connection(1, "closed.test"),
            (3, EventKind::Flow(close.into())),
            build_connection(2, "open.test"),
        ];
        let later_events = vec![
            build_request("GET", "/download", |_| {}),
            build_request("POST", "/a.git/git-upload-pack", |_| {}),
            build_request("POST", "/denied", |http| http.allowed = false),
            build_request("DELETE", "/items/1", |_| {}),
            build_request("DELETE", "/items/1", |_| {}),
            build_request("POST", "/a.git/git-receive-pack", |_| {}),
            build_request("GET", "/socket", |http| http.status = Some(SWITCHING_PROTOCOLS)),
            build_connection(3, DATABASE_HOST),
        ];
        let expected = [
            "not undone: DELETE api.test/items/1 (2 times)",
            "not undone: git push to api.test/a.git",
            "not undone: WebSocket messages to api.test/socket",
            "not undone: whatever was sent over TCP to open.test:5432",
        ];
        assert_eq!(list_lines(earlier_events, later_events), expected);
    }

    #[test]
    fn effects_above_the_limit_are_counted() {
        let requests = (0..25).map(|index| build_request("PUT", &format!("/{index}"), |_| {}));
        let lines = list_lines(Vec::new(), requests.collect());
        assert_eq!(lines[MAX_LINE_COUNT..], ["not undone: 15 more effects"]);
    }
}
