//! OCSF 1.3 as JSON Lines: one record for each event, then one for each finding. `unmapped.alibi`
//! contains alibi's native JSON, so values that have no OCSF field are preserved.

use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr};

use alibi_schemas::database::DATABASE_ALIAS;
use alibi_schemas::network::HttpEvent;
use alibi_schemas::path::file_name;
use alibi_schemas::text::format_command_line;
use alibi_schemas::{
    Event, EventKind, EventSource, FileOp, PortEvent, PortStep, Severity, Timestamp,
};
use alibi_view::{describe, is_denial};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use crate::context::{ExportContext, is_error_or_denial};
use crate::error::Result;

const CLASS_BASE_EVENT: u32 = 0;
const CLASS_FILE_ACTIVITY: u32 = 1001;
const CLASS_PROCESS_ACTIVITY: u32 = 1007;
const CLASS_DETECTION_FINDING: u32 = 2004;
const CLASS_NETWORK_ACTIVITY: u32 = 4001;
const CLASS_HTTP_ACTIVITY: u32 = 4002;
const CLASS_DNS_ACTIVITY: u32 = 4003;
const CLASS_DATASTORE_ACTIVITY: u32 = 6005;

const ACTIVITY_PROCESS_LAUNCH: u32 = 1;
const ACTIVITY_PROCESS_TERMINATE: u32 = 2;
const ACTIVITY_PROCESS_OPEN: u32 = 3;
const ACTIVITY_NETWORK_OPEN: u32 = 1;
const ACTIVITY_NETWORK_CLOSE: u32 = 2;
const ACTIVITY_NETWORK_FAIL: u32 = 4;
const ACTIVITY_NETWORK_REFUSE: u32 = 5;
const ACTIVITY_DNS_QUERY: u32 = 1;
const ACTIVITY_DATASTORE_QUERY: u32 = 4;
const ACTIVITY_DATASTORE_WRITE: u32 = 5;
const ACTIVITY_FINDING_CREATE: u32 = 1;
const ACTIVITY_OTHER: u32 = 99;
/// The HTTP methods, ordered by their OCSF activity ids, which start at 1.
const HTTP_METHODS: [&str; 8] =
    ["CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "POST", "PUT", "TRACE"];

const STATUS_SUCCESS: u8 = 1;
const STATUS_FAILURE: u8 = 2;

#[derive(Serialize)]
struct OcsfRecord<'a, T> {
    class_uid: u32,
    category_uid: u32,
    activity_id: u32,
    type_uid: u32,
    /// Unix time in milliseconds.
    time: i64,
    severity_id: u8,
    status_id: u8,
    message: &'a str,
    metadata: &'a RawValue,
    #[serde(flatten)]
    class_fields: ClassFields<'a>,
    unmapped: UnmappedFields<'a, T>,
}

#[derive(Serialize)]
struct UnmappedFields<'a, T> {
    #[serde(rename = "call", skip_serializing_if = "Option::is_none")]
    call_id: Option<&'a str>,
    #[serde(rename = "alibi")]
    native_value: &'a T,
}

/// The fields that depend on the class. File events are the majority, so they use structs: building
/// a `Value` for each would dominate the export time.
#[derive(Serialize)]
#[serde(untagged)]
enum ClassFields<'a> {
    File {
        device: &'a RawValue,
        actor: OcsfActor,
        file: OcsfFile<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        file_result: Option<OcsfFile<'a>>,
    },
    Process {
        device: &'a RawValue,
        #[serde(flatten)]
        other_fields: Value,
    },
    Other(Value),
}

#[derive(Serialize)]
struct OcsfActor {
    process: OcsfProcess,
}

#[derive(Serialize)]
struct OcsfProcess {
    pid: u32,
}

#[derive(Serialize)]
struct OcsfFile<'a> {
    name: &'a str,
    path: &'a str,
    type_id: u8,
}

/// The OCSF class and activity of a record, with the fields of that class.
struct RecordClassification<'a> {
    class_uid: u32,
    activity_id: u32,
    fields: ClassFields<'a>,
}

impl OcsfActor {
    fn from_pid(pid: u32) -> Self {
        Self { process: OcsfProcess { pid } }
    }
}

impl<'a> OcsfFile<'a> {
    fn from_path(path: &'a str) -> Self {
        Self { name: file_name(path), path, type_id: 0 }
    }
}

impl<'a, T: Serialize> OcsfRecord<'a, T> {
    fn new(
        classification: RecordClassification<'a>,
        time: Timestamp,
        severity: Severity,
        message: &'a str,
        metadata: &'a RawValue,
        unmapped_fields: UnmappedFields<'a, T>,
    ) -> Self {
        let RecordClassification { class_uid, activity_id, fields } = classification;
        Self {
            class_uid,
            category_uid: class_uid / 1000,
            activity_id,
            type_uid: class_uid * 100 + activity_id,
            time: time.0 / 1_000_000,
            severity_id: match severity {
                Severity::Info => 1,
                Severity::Low => 2,
                Severity::Medium => 3,
                Severity::High => 4,
            },
            status_id: STATUS_SUCCESS,
            message,
            metadata,
            class_fields: fields,
            unmapped: unmapped_fields,
        }
    }

    fn write_line(&self, output: &mut impl Write) -> Result<()> {
        serde_json::to_writer(&mut *output, self).map_err(io::Error::from)?;
        Ok(output.write_all(b"\n")?)
    }
}

pub fn write_ocsf(context: &ExportContext, output: &mut impl Write) -> Result<()> {
    let alibi_version = &context.run().plan().alibi_version;
    let metadata = encode_raw_json(&json!({
        "version": "1.3.0",
        "product": {"name": "alibi", "vendor_name": "alibi", "version": alibi_version},
        "correlation_uid": context.summary.id,
    }))?;
    write_events(context, &metadata, output)?;
    write_findings(context, &metadata, output)
}

fn encode_raw_json(value: &Value) -> io::Result<Box<RawValue>> {
    Ok(to_raw_value(value)?)
}

fn write_events(
    context: &ExportContext,
    metadata: &RawValue,
    output: &mut impl Write,
) -> Result<()> {
    let sandbox_hostname = format!("alibi-{}", context.summary.id);
    let sandbox_device = encode_raw_json(&json!({"type_id": 6, "hostname": sandbox_hostname}))?;
    let host_device = encode_raw_json(&json!({"type_id": 0, "name": "host"}))?;
    context.visit_events(|event, call| {
        let classification = match event.source {
            EventSource::Host => classify_event(&event, &host_device, "host"),
            _ => classify_event(&event, &sandbox_device, &sandbox_hostname),
        };
        let classification = classification.unwrap_or(RecordClassification {
            class_uid: CLASS_BASE_EVENT,
            activity_id: ACTIVITY_OTHER,
            fields: ClassFields::Other(json!({})),
        });
        let is_notable = is_denial(&event.kind) || matches!(event.kind, EventKind::Gap { .. });
        let severity = if is_notable { Severity::Low } else { Severity::Info };
        let label = describe::format_event_label(&event);
        let message = format!("{label} {}", describe::format_event_detail(&event.kind));
        let unmapped_fields =
            UnmappedFields { call_id: call.map(|call| call.id), native_value: &event };
        let mut record = OcsfRecord::new(
            classification,
            event.time,
            severity,
            &message,
            metadata,
            unmapped_fields,
        );
        if is_error_or_denial(&event.kind) {
            record.status_id = STATUS_FAILURE;
        }
        record.write_line(output)
    })?;
    Ok(())
}

/// Writes the notable findings, then a `cannot_tell` finding for each warning of the report.
fn write_findings(
    context: &ExportContext,
    metadata: &RawValue,
    output: &mut impl Write,
) -> Result<()> {
    let run_id = &context.summary.id;
    for (index, (finding, time)) in context.list_timed_findings()?.enumerate() {
        let title = &finding.summary;
        let classification =
            classify_finding(&format!("{run_id}-{index}"), title, finding.verdict.name());
        let unmapped_fields =
            UnmappedFields { call_id: finding.call_id.as_deref(), native_value: finding };
        OcsfRecord::new(classification, time, finding.severity, title, metadata, unmapped_fields)
            .write_line(output)?;
    }
    let end_time = context.summary.updated;
    for (index, warning) in context.report().warnings.iter().enumerate() {
        let classification =
            classify_finding(&format!("{run_id}-doubt-{index}"), warning, "cannot_tell");
        let unmapped_fields = UnmappedFields { call_id: None, native_value: warning };
        OcsfRecord::new(
            classification,
            end_time,
            Severity::Low,
            warning,
            metadata,
            unmapped_fields,
        )
        .write_line(output)?;
    }
    Ok(())
}

fn classify_finding(uid: &str, title: &str, finding_type: &str) -> RecordClassification<'static> {
    let finding_info = json!({"uid": uid, "title": title, "types": [finding_type]});
    RecordClassification {
        class_uid: CLASS_DETECTION_FINDING,
        activity_id: ACTIVITY_FINDING_CREATE,
        fields: ClassFields::Other(json!({"finding_info": finding_info})),
    }
}

/// Returns `None` if `event` has no process or no matching OCSF class.
fn classify_event<'a>(
    event: &'a Event,
    device: &'a RawValue,
    hostname: &str,
) -> Option<RecordClassification<'a>> {
    if let EventKind::Port(port_event) = &event.kind {
        return classify_port_event(port_event, hostname);
    }
    let pid = event.process?.pid;
    if let EventKind::File(file) = &event.kind
        && !file.op.is_version()
    {
        return Some(RecordClassification {
            class_uid: CLASS_FILE_ACTIVITY,
            activity_id: get_file_activity_id(file.op),
            fields: ClassFields::File {
                device,
                actor: OcsfActor::from_pid(pid),
                file: OcsfFile::from_path(&file.path),
                file_result: file.to.as_deref().map(OcsfFile::from_path),
            },
        });
    }
    classify_process_event(&event.kind, pid, device)
        .or_else(|| classify_network_event(&event.kind, pid, hostname))
}

fn get_file_activity_id(operation: FileOp) -> u32 {
    match operation {
        FileOp::Create | FileOp::Mkdir | FileOp::Mknod | FileOp::Link | FileOp::Symlink => 1,
        FileOp::Read | FileOp::List => 2,
        FileOp::Write | FileOp::Truncate | FileOp::Map => 3,
        FileOp::Delete | FileOp::Rmdir => 4,
        FileOp::Rename => 5,
        FileOp::Attributes => 6,
        FileOp::Chmod | FileOp::Chown => 7,
        _ => 14,
    }
}

fn classify_process_event<'a>(
    kind: &EventKind,
    pid: u32,
    device: &'a RawValue,
) -> Option<RecordClassification<'a>> {
    let (activity_id, actor_pid, process) = match kind {
        EventKind::Exec(exec) => {
            let command_line = format_command_line(&exec.argv);
            let file = OcsfFile::from_path(&exec.exe);
            let process = json!({"pid": pid, "cmd_line": command_line, "file": file});
            (ACTIVITY_PROCESS_LAUNCH, exec.ppid, process)
        }
        EventKind::Fork { ppid, .. } => (ACTIVITY_PROCESS_LAUNCH, *ppid, json!({"pid": pid})),
        EventKind::Exit(_) => (ACTIVITY_PROCESS_TERMINATE, pid, json!({"pid": pid})),
        EventKind::Ptrace { target: Some(target_pid), .. } => {
            (ACTIVITY_PROCESS_OPEN, pid, json!({"pid": target_pid}))
        }
        EventKind::Signal { target: Some(target_pid), .. } => {
            (ACTIVITY_OTHER, pid, json!({"pid": target_pid}))
        }
        _ => return None,
    };
    let mut other_fields = json!({"actor": OcsfActor::from_pid(actor_pid), "process": process});
    if let EventKind::Exit(exit) = kind {
        other_fields["exit_code"] = exit.shell_status().into();
    }
    let fields = ClassFields::Process { device, other_fields };
    Some(RecordClassification { class_uid: CLASS_PROCESS_ACTIVITY, activity_id, fields })
}

fn classify_network_event(
    kind: &EventKind,
    pid: u32,
    hostname: &str,
) -> Option<RecordClassification<'static>> {
    let (class_uid, activity_id, mut fields) = match kind {
        EventKind::Connect(connect) => {
            let activity_id = match (connect.allowed, &connect.error) {
                (false, _) => ACTIVITY_NETWORK_REFUSE,
                (true, Some(_)) => ACTIVITY_NETWORK_FAIL,
                (true, None) => ACTIVITY_NETWORK_OPEN,
            };
            let fields = json!({"dst_endpoint": build_endpoint(&connect.host, connect.port)});
            (CLASS_NETWORK_ACTIVITY, activity_id, fields)
        }
        EventKind::Flow(flow) if flow.sent.is_some() => {
            let fields = json!({
                "dst_endpoint": build_endpoint(&flow.host, flow.port),
                "traffic": {"bytes_out": flow.sent, "bytes_in": flow.received.unwrap_or(0)},
            });
            (CLASS_NETWORK_ACTIVITY, ACTIVITY_NETWORK_CLOSE, fields)
        }
        EventKind::Dns(dns) => {
            let fields = json!({"query": {"hostname": dns.name, "type": dns.record_type}});
            (CLASS_DNS_ACTIVITY, ACTIVITY_DNS_QUERY, fields)
        }
        EventKind::Http(http) => {
            let method_index = HTTP_METHODS.iter().position(|method| *method == http.method);
            let activity_id = method_index.map_or(ACTIVITY_OTHER, |index| index as u32 + 1);
            (CLASS_HTTP_ACTIVITY, activity_id, build_http_fields(http))
        }
        EventKind::Sql(sql) => {
            let activity_id =
                if sql.is_mutation { ACTIVITY_DATASTORE_WRITE } else { ACTIVITY_DATASTORE_QUERY };
            let fields = json!({
                "actor": OcsfActor::from_pid(pid),
                "database": {"name": DATABASE_ALIAS, "type_id": 1},
                "query_info": {"name": "sql", "query_string": sql.statement},
            });
            (CLASS_DATASTORE_ACTIVITY, activity_id, fields)
        }
        _ => return None,
    };
    fields["src_endpoint"] = json!({"hostname": hostname});
    Some(RecordClassification { class_uid, activity_id, fields: ClassFields::Other(fields) })
}

/// Classifies a connection from the host into the sandbox, which has no process.
fn classify_port_event(event: &PortEvent, hostname: &str) -> Option<RecordClassification<'static>> {
    let activity_id = match event.step {
        PortStep::Open => ACTIVITY_NETWORK_OPEN,
        PortStep::Close => ACTIVITY_NETWORK_CLOSE,
        PortStep::Publish | PortStep::Unpublish => return None,
    };
    let client = event.client.as_deref()?;
    let source = client.parse().map_or(json!({"name": client}), |address: SocketAddr| {
        build_endpoint(&address.ip().to_string(), address.port())
    });
    let mut fields =
        json!({"src_endpoint": source, "dst_endpoint": {"hostname": hostname, "port": event.port}});
    if let (Some(sent), Some(received)) = (event.sent, event.received) {
        fields["traffic"] = json!({"bytes_out": received, "bytes_in": sent});
    }
    let fields = ClassFields::Other(fields);
    Some(RecordClassification { class_uid: CLASS_NETWORK_ACTIVITY, activity_id, fields })
}

fn build_http_fields(http: &HttpEvent) -> Value {
    let scheme = if http.tls { "https" } else { "http" };
    let url =
        json!({"scheme": scheme, "hostname": http.host, "port": http.port, "path": http.path});
    json!({
        "dst_endpoint": build_endpoint(&http.host, http.port),
        "http_request": {"url": url},
        "http_response": {"code": http.status.unwrap_or(0)},
    })
}

/// Uses `name`, because OCSF validates the syntax of `hostname` and `host` can be any string.
fn build_endpoint(host: &str, port: u16) -> Value {
    let host_key = if host.parse::<IpAddr>().is_ok() { "ip" } else { "name" };
    json!({host_key: host, "port": port})
}
