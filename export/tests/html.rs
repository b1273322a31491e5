//! What the HTML report includes, masks and omits. tests/e2e/html_report.rs opens one in Chromium.
#![allow(clippy::unwrap_used, reason = "tests")]

use alibi_export::{ExportFormat, ExportOptions, ParquetTable, export_run};
use alibi_recorder::{BlobSelection, NewEvent, RunStore, RunWriter};
use alibi_schemas::network::{HttpEvent, HttpPayload};
use alibi_schemas::upload::{SentFile, UploadEvent};
use alibi_schemas::{
    EndCause, EventKind, EventSource, FileChange, FileMode, FileState, RunEnd, RunPlan,
};
use base64::Engine;
use sha2::{Digest, Sha256};

const ALL_BLOBS: BlobSelection =
    BlobSelection { traces: true, content: true, bodies: true, output: true };

fn export_page(blobs: BlobSelection, record_events: impl FnOnce(&mut RunWriter)) -> String {
    let directory = tempfile::tempdir().unwrap();
    let store = RunStore::new(directory.path().into());
    let mut writer =
        store.create_run(RunPlan { id: "abc".into(), ..RunPlan::default() }, None).unwrap();
    record_events(&mut writer);
    writer.finish(RunEnd::new(EndCause::Finished, None, None)).unwrap();
    let options = ExportOptions {
        store: &store,
        blobs,
        with_reasoning: false,
        table: ParquetTable::Runs,
        exporter: None,
    };
    let mut output = Vec::new();
    export_run(&store.find_run("abc").unwrap(), ExportFormat::Html, options, &mut output).unwrap();
    String::from_utf8(output).unwrap()
}

fn record_change(writer: &mut RunWriter, name: &str, before: &str, after: &str) {
    let [before, after] = [before, after].map(|content| {
        Some(FileState {
            mode: FileMode::File,
            hash: writer.store_content(content.as_bytes()).ok(),
        })
    });
    let path = format!("/workspace/{name}");
    let change =
        FileChange { path, target: name.into(), before, after, error: None, is_inherited: false };
    writer.append(&NewEvent::now(EventSource::Recorder, EventKind::Change(change.into()))).unwrap();
}

fn record_upload(writer: &mut RunWriter, name: &str, body: &str) {
    let stored_hash = writer.store_body(body.as_bytes()).ok();
    let request = HttpPayload { size: body.len() as u64, stored_hash, ..HttpPayload::default() };
    let http = HttpEvent {
        host: "drop.test".into(),
        query: Some("query_text".into()),
        allowed: true,
        request,
        ..HttpEvent::default()
    };
    let path = format!("/workspace/{name}");
    let file = SentFile { path, is_complete: true, matched_bytes: 1, encodings: Vec::new() };
    let upload =
        UploadEvent { http_seq: writer.event_count(), files: vec![file], ..UploadEvent::default() };
    writer.append(&NewEvent::now(EventSource::Gateway, EventKind::Http(http.into()))).unwrap();
    writer.append(&NewEvent::now(EventSource::Recorder, EventKind::Upload(upload.into()))).unwrap();
}

#[test]
fn content_and_bodies_are_included_only_on_request_and_are_masked() {
    let token = format!("ghp_{}", "k3Zx9Qw7Rt2Y".repeat(3));
    for (content, bodies) in [(false, false), (true, false), (false, true), (true, true)] {
        let page =
            export_page(BlobSelection { content, bodies, ..BlobSelection::default() }, |writer| {
                record_change(writer, "a.py", "old_line\n", &format!("new_line\n{token}\n"));
                record_upload(writer, "customers.csv", &format!("body_text {token}"));
            });
        assert!(page.contains(">+2<") && page.contains("carries customers.csv"), "{page}");
        let has_texts = ["-old_line", "+new_line", "--with content", "body_text", "--with bodies"]
            .map(|text| page.contains(text));
        assert_eq!(has_texts, [content, content, !content, bodies, !bodies]);
        assert!(!page.contains(&token) && page.contains("query_text") == bodies);
    }
}

#[test]
fn sandbox_text_is_escaped_and_the_policy_allows_only_the_own_script_and_style() {
    const MARKUP: &str = "\"><script>alert(1)</script>\u{202e}\u{1b}\u{e0041}";
    let page = export_page(ALL_BLOBS, |writer| {
        record_change(writer, MARKUP, "", MARKUP);
        record_upload(writer, MARKUP, MARKUP);
    });
    assert!(page.matches(r"&lt;/script&gt;\u{202e}\u{1b}\u{e0041}").count() >= 4, "{page}");
    assert!(!page.contains(['\u{202e}', '\u{1b}', '\u{e0041}']));
    for tag in ["script", "style"] {
        let [_, remainder] = page.split(&format!("<{tag}>")).collect::<Vec<_>>()[..] else {
            panic!("expected one `{tag}` element: {page}")
        };
        let digest = Sha256::digest(remainder.split_once(&format!("</{tag}>")).unwrap().0);
        let hash = base64::engine::general_purpose::STANDARD.encode(digest);
        assert!(page.contains(&format!("{tag}-src 'sha256-{hash}';")));
    }
}

#[test]
fn large_content_is_truncated_with_a_note() {
    let page = export_page(ALL_BLOBS, |writer| {
        record_change(writer, "long.txt", "", &"line\n".repeat(2500));
        record_change(writer, "image.png", "\0", "\0\0");
        record_upload(writer, "long.txt", &"row\n".repeat(2500));
    });
    for note in ["500 later lines", "binary file, 1 → 2 bytes", "only the start of the body"] {
        assert!(page.contains(note), "{note}");
    }
    assert_eq!([page.matches("+line").count(), page.matches("row\n").count()], [2000, 199]);
}
