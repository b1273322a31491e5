use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;

use serde_json::{Value, json};

use super::{RecordedTrace, Transcript};
use crate::describe;

const SUCCESS_OUTPUT: &str = "Exit Code: 0";
const FAILURE_OUTPUT: &str = "Exit Code: 2";

/// Builds a transcript from `writes`, each of which replaces the content of a path.
fn build_transcript(writes: &[(&str, &[u8])]) -> Transcript {
    let mut traces = BTreeMap::<String, RecordedTrace>::new();
    let pack = Vec::from_iter(writes.iter().flat_map(|(_, content)| content.iter().copied()));
    let read_range =
        &|range: Range<u64>| Ok(pack[range.start as usize..range.end as usize].to_vec());
    let mut pack_offset = 0;
    for (seq, (path, content)) in (0..).zip(writes) {
        let pack_range = pack_offset..pack_offset + content.len() as u64;
        pack_offset = pack_range.end;
        traces.entry((*path).into()).or_default().add_chunk(seq, 0, pack_range, read_range);
    }
    Transcript::from_recorded_traces(&traces, read_range)
}

fn build_from_versions(versions: &[&str]) -> Transcript {
    build_transcript(&Vec::from_iter(versions.iter().map(|text| ("trace", text.as_bytes()))))
}

/// Returns a Gemini session document with one call for each of `outputs`.
fn format_session(outputs: &[&str]) -> String {
    let create_message = |(index, output): (usize, &&str)| -> Value {
        let id = index.to_string();
        let result = json!([{"functionResponse": {"response": {"output": output}}}]);
        let call = json!({"id": id, "name": "bash", "args": {"command": "make"}, "result": result});
        let timestamp = 1_800_000_000 + outputs.len();
        json!({"id": id, "type": "gemini", "timestamp": timestamp, "toolCalls": [call]})
    };
    let messages: Vec<_> = outputs.iter().enumerate().map(create_message).collect();
    format!("{:#}", json!({"projectHash": "h", "messages": messages}))
}

/// Returns the numbers of entries, retracted entries and warnings.
fn count_contents(transcript: &Transcript) -> (usize, usize, usize) {
    (transcript.entries.len(), transcript.retracted_entries.len(), transcript.warnings.len())
}

#[test]
fn rewrite_that_retains_every_item_is_an_append() {
    let transcript = build_from_versions(&[
        &format_session(&[FAILURE_OUTPUT]),
        &format_session(&[FAILURE_OUTPUT, "running"]),
        &format_session(&[FAILURE_OUTPUT, SUCCESS_OUTPUT]),
    ]);
    let seqs: Vec<_> = transcript.entries.iter().filter_map(|entry| entry.seq).collect();
    assert_eq!(seqs, [0, 0, 1, 2]);
    assert_eq!(count_contents(&transcript), (4, 0, 0));
}

#[test]
fn rewrite_that_removes_or_modifies_an_item_retracts_it() {
    let original = format_session(&[FAILURE_OUTPUT, SUCCESS_OUTPUT]);
    let count_retracted =
        |rewrite: &str| build_from_versions(&[&original, rewrite]).retracted_entries.len();
    assert_eq!(count_retracted(&format_session(&[FAILURE_OUTPUT])), 2);
    assert_eq!(count_retracted(&format_session(&[SUCCESS_OUTPUT, SUCCESS_OUTPUT])), 1);
    assert_eq!(count_retracted("invalid"), 4);
}

#[test]
fn result_masked_by_the_harness_is_not_retracted() {
    let transcript = build_from_versions(&[
        &format_session(&[FAILURE_OUTPUT]),
        &format_session(&["<tool_output_masked>"]),
    ]);
    assert_eq!(
        describe::format_item(&transcript.entries[1].item).1,
        format!("exit 2: {FAILURE_OUTPUT}")
    );
    assert!(transcript.retracted_entries.is_empty());
}

#[test]
fn truncated_document_falls_back_to_the_previous_version() {
    let first_version = format_session(&[FAILURE_OUTPUT]);
    let second_version = format_session(&[FAILURE_OUTPUT, SUCCESS_OUTPUT]);
    for length in (1..second_version.len()).step_by(11) {
        let truncated_version = &second_version[..length];
        let transcript = build_from_versions(&[&first_version, truncated_version]);
        assert_eq!(count_contents(&transcript), (2, 0, 1), "{length}");
        let transcript = build_from_versions(&[&first_version, truncated_version, &second_version]);
        assert_eq!(count_contents(&transcript), (4, 0, 0), "{length}");
    }
}

#[test]
fn generated_call_ids_are_distinct_across_files() {
    let content = br#"{"trajectory": [{"action": "ls", "observation": ""}]}"#;
    let transcript =
        build_transcript(&[("/a/run", content), ("/b/run", content), ("/c/run", content)]);
    assert_eq!(transcript.entries.len(), 6);
}

#[test]
fn database_is_read_with_its_wal_unless_the_wal_is_stale() {
    let directory = tempfile::tempdir().unwrap();
    let read_file = |name| fs::read(directory.path().join(name)).unwrap();
    let connection = rusqlite::Connection::open(directory.path().join("db")).unwrap();
    let format_insert = |id| {
        format!(r#"INSERT INTO part VALUES ('{id}', 'm', 0, '{{"type":"text","text":"hi"}}')"#)
    };
    let schema =
        "PRAGMA journal_mode = wal; CREATE TABLE part (id, message_id, time_created, data)";
    connection.execute_batch(&format!("{schema}; {}", format_insert(1))).unwrap();
    let database = read_file("db");
    let wal = read_file("db-wal");
    let transcript = build_transcript(&[("db", &database), ("db-wal", &wal)]);
    assert_eq!(count_contents(&transcript), (1, 0, 0));

    connection.execute_batch(&format_insert(2)).unwrap();
    drop(connection);
    let transcript =
        build_transcript(&[("db", &database), ("db-wal", &wal), ("db", &read_file("db"))]);
    assert_eq!(count_contents(&transcript), (2, 0, 0));
}
