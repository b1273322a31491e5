//! The parsers behind a rewind, a rerun and the search for uploaded files.

use std::io::{self, Write};
use std::sync::LazyLock;

use alibi_gateway::ReplayArchiveWriter;
use alibi_recorder::{BlobPack, NewEvent, RunStore};
use alibi_schemas::network::{HttpEvent, HttpPayload, ModelApi};
use alibi_schemas::{EventKind, EventSource, RewindPoint, RunPlan, TraceItem};
use alibi_uploads::{ContentIndex, FileIdentity, UploadSearch};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::write::GzEncoder;

const INPUTS_INDEX: &str = r#"{"format":1,"launch":{},"stdin_bytes":2,"screened_paths":[],"entries":[
{"path":"home","kind":"directory","permissions":493,"owner":[0,0],"modified_time":[1,2]},
{"path":"workspace","kind":"directory","permissions":493,"owner":[0,0],"modified_time":[1,2]},
{"path":"workspace/a","kind":{"file":{"size":4}},"permissions":420,"owner":[0,0],"modified_time":[1,2]},
{"path":"workspace/b","kind":{"symlink":{"target":"a"}},"permissions":420,"owner":[0,0],"modified_time":[1,2]}]}"#;
/// The standard input and the file content that precede the index.
const INPUTS_DATA: &[u8] = b"intext";
pub const MODEL_REQUEST: &str = r#"{"model":"m","system":"Be brief","messages":[
{"role":"user","content":"Go"},
{"role":"assistant","content":[{"type":"tool_use","id":"toolu_01","name":"Bash","input":{}}]},
{"role":"user","content":[{"type":"tool_result","tool_use_id":"toolu_01","content":"/tmp/tmp.Xa81bQ 12:00:01"}]}]}"#;

static UPLOADED_FILE: LazyLock<String> = LazyLock::new(|| {
    (0..8u8).map(|index| format!("{}@example.test\n", blake3::hash(&[index]))).collect()
});

/// Cuts the session file `bytes` at its last call, and by time.
pub fn cut_session_file(bytes: &[u8]) {
    let directory = tempfile::tempdir().unwrap();
    let plan = RunPlan { id: "0".into(), ..RunPlan::default() };
    let mut writer = RunStore::new(directory.path().into()).create_run(plan, None).unwrap();
    for path in ["/session.json", "/session.jsonl"] {
        let blob = writer.append_blob(BlobPack::Traces, bytes).unwrap();
        let kind = EventKind::Trace { path: path.into(), offset: 0, blob };
        writer.append(&NewEvent::now(EventSource::Agent, kind)).unwrap();
    }
    let record = writer.open_reader().unwrap();
    let items = alibi_trace::read_trace(bytes).map_or_default(|trace| trace.items);
    let call_id = items.into_iter().rev().find_map(|located_item| match located_item.item {
        TraceItem::ToolCall(call) => Some(call.id),
        _ => None,
    });
    for call in [call_id, None] {
        let point = RewindPoint { event_count: 1, call };
        let _ = alibi_trace::cut_conversation(&record, &point, &mut |_| Ok(Some(bytes.into())));
    }
}

/// Writes a response archive in which `bytes` is a bundle's model request and its response.
pub fn archive_exchange(bytes: &[u8]) {
    let payload = HttpPayload { stored_hash: Some(String::new()), ..HttpPayload::default() };
    let event = HttpEvent {
        method: "POST".into(),
        status: Some(200),
        allowed: true,
        id: Some(0),
        api: Some(ModelApi::AnthropicMessages),
        request: payload.clone(),
        response: payload,
        ..HttpEvent::default()
    };
    let writer = ReplayArchiveWriter::new(tempfile::tempfile().unwrap(), false);
    writer.finish(vec![(0, event)], |_| io::Result::Ok(bytes.to_vec())).unwrap();
    alibi_gateway::compare_request_bodies(MODEL_REQUEST.as_bytes(), bytes);
    alibi_gateway::compare_body_leaves(MODEL_REQUEST.as_bytes(), bytes);
}

pub fn build_inputs_seeds() -> Vec<Vec<u8>> {
    let index_offset = (INPUTS_DATA.len() as u64).to_le_bytes();
    let seed = [INPUTS_DATA, INPUTS_INDEX.as_bytes(), &index_offset].concat();
    assert!(is_valid_inputs_archive(&seed));
    vec![seed]
}

pub fn is_valid_inputs_archive(bytes: &[u8]) -> bool {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    alibi_engine::InputsArchive::from_file(file).is_ok()
}

pub fn build_upload_seeds() -> Vec<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(UPLOADED_FILE.as_bytes()).unwrap();
    let compressed_file = encoder.finish().unwrap();
    vec![
        format!("{{\"text\": {:?}, \"pair\": \"\\ud83d\\ude00\"}}", *UPLOADED_FILE).into(),
        UPLOADED_FILE.replace('@', "%40").into(),
        BASE64_STANDARD.encode(&compressed_file).into(),
        zstd::bulk::compress(UPLOADED_FILE.as_bytes(), 1).unwrap(),
        compressed_file,
    ]
}

/// Searches the body `bytes` for a fixed file, and for a file with the same bytes.
pub fn search_upload(bytes: &[u8]) {
    let mut index = ContentIndex::default();
    for (path, content) in [("/workspace/a", UPLOADED_FILE.as_bytes()), ("/workspace/b", bytes)] {
        let size = content.len() as u64;
        index.add_file(FileIdentity { path: path.into(), size, is_original: true }, content);
    }
    let mut search = UploadSearch::new(&index);
    search.search_part(bytes);
    search.finish();
}
