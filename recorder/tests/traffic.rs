//! Deduplicated bodies, and requests that have no response.
#![allow(clippy::unwrap_used, reason = "tests")]

use std::fs;

use alibi_recorder::{
    BlobSelection, Error, EventTypeSet, Integrity, NewEvent, RunDirectory, RunReader, RunStore,
    RunWriter,
};
use alibi_schemas::database::SqlEvent;
use alibi_schemas::network::{HttpEvent, HttpPayload, NO_RESPONSE};
use alibi_schemas::{EndCause, EventKind, EventSource, EventType, RunEnd, RunPlan};
use tempfile::TempDir;

const BODIES: BlobSelection =
    BlobSelection { traces: false, content: false, bodies: true, output: false };

fn create_run() -> (TempDir, RunWriter, RunDirectory) {
    let directory = tempfile::tempdir().unwrap();
    let store = RunStore::new(directory.path().join("home"));
    let writer =
        store.create_run(RunPlan { id: "abc".into(), ..RunPlan::default() }, None).unwrap();
    (directory, writer, store.find_run("abc").unwrap())
}

fn append_event(writer: &mut RunWriter, kind: EventKind) {
    writer.append(&NewEvent::now(EventSource::Gateway, kind)).unwrap();
}

/// Stores each of `bodies` as a request, and ends the run. Returns their hashes.
fn record_bodies(mut writer: RunWriter, bodies: &[Vec<u8>]) -> Vec<String> {
    let hashes = Vec::from_iter(bodies.iter().map(|body| writer.store_body(body).unwrap()));
    for hash in &hashes {
        let request = HttpPayload { stored_hash: Some(hash.clone()), ..HttpPayload::default() };
        append_event(
            &mut writer,
            EventKind::Http(HttpEvent { request, ..HttpEvent::default() }.into()),
        );
    }
    writer.finish(RunEnd::new(EndCause::Finished, None, None)).unwrap();
    hashes
}

fn generate_text(random: &mut fastrand::Rng, length: usize) -> String {
    std::iter::repeat_with(|| random.alphanumeric()).take(length).collect()
}

/// Generates `request_count` requests of two interleaved conversations. Each has a new header and
/// moves a cache marker.
fn generate_requests(request_count: usize) -> Vec<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(1);
    let tools = generate_text(&mut random, 50_000);
    let mut histories = [0; 2].map(|_| generate_text(&mut random, 1 << 20));
    let generate_request = |number: usize| {
        let history = &mut histories[number % 2];
        let message = generate_text(&mut random, 2000);
        let request = format!("{number}{history}{message}\"cache_control\":{{}}{tools}");
        history.push_str(&message);
        request.into_bytes()
    };
    (0..request_count).map(generate_request).collect()
}

#[test]
fn repeated_prefixes_are_stored_once_and_are_bundled() {
    let (directory, writer, run) = create_run();
    let bodies = generate_requests(60);
    let hashes = record_bodies(writer, &bodies);
    let size = run.compute_blob_size(BODIES).unwrap();
    assert!(size < (2 << 20) + 60 * 50_000, "{size}");

    let path = directory.path().join("run.alibi");
    run.write_bundle(BODIES, fs::File::create(&path).unwrap()).unwrap();
    assert!(path.metadata().unwrap().len() < 2 * size);
    for run in [&run, &RunDirectory::from_bundle(path.clone()).unwrap()] {
        let verification = run.verify().unwrap();
        assert_eq!((verification.integrity, verification.deleted.len()), (Integrity::Sealed, 0));
        let reader = run.open().unwrap();
        for (hash, body) in hashes.iter().zip(&bodies) {
            assert!(reader.read_content(hash).unwrap().as_ref() == Some(body));
        }
    }
    let without_bodies = BlobSelection { content: true, ..BlobSelection::default() };
    run.write_bundle(without_bodies, fs::File::create(&path).unwrap()).unwrap();
    assert!(path.metadata().unwrap().len() < 20_000);
}

#[test]
fn bodies_of_any_size_read_back_and_are_bundled() {
    let (directory, writer, run) = create_run();
    let mut random = fastrand::Rng::with_seed(2);
    let mut bodies = Vec::from([1, 64 << 10, (64 << 10) + 1, 9 << 20].map(|size| vec![0; size]));
    for body in &mut bodies {
        random.fill(body);
    }
    bodies.push(vec![b'x'; 20 << 20]);
    let hashes = record_bodies(writer, &bodies);
    let path = directory.path().join("run.alibi");
    run.write_bundle(BODIES, fs::File::create(&path).unwrap()).unwrap();
    let reader = RunReader::open(&path).unwrap();
    for (hash, body) in hashes.iter().zip(&bodies) {
        assert!(reader.read_content(hash).unwrap().as_ref() == Some(body));
    }
}

#[test]
fn deleting_a_body_removes_only_its_unshared_chunks() {
    let (_directory, writer, run) = create_run();
    let mut bodies = generate_requests(3);
    bodies[2].extend(b"only in the last body");
    let hashes = record_bodies(writer, &bodies);
    let has_marker = || {
        let mut chunks = fs::read_dir(run.path.join("chunks")).unwrap();
        chunks.any(|entry| {
            fs::read_to_string(entry.unwrap().path()).unwrap().contains("only in the last")
        })
    };
    run.delete_blobs(BlobSelection { content: true, ..BlobSelection::default() }).unwrap();
    assert!(has_marker());
    run.delete_blob(&hashes[2]).unwrap();
    assert!(!has_marker());
    let reader = run.open().unwrap();
    assert_eq!(reader.read_content(&hashes[2]).unwrap(), None);
    assert!(reader.read_content(&hashes[0]).unwrap().as_ref() == Some(&bodies[0]));

    run.delete_blobs(BODIES).unwrap();
    assert_eq!(fs::read_dir(run.path.join("chunks")).unwrap().count(), 0);
    assert_eq!(run.verify().unwrap().integrity, Integrity::Sealed);
}

#[test]
fn an_altered_chunk_or_index_fails_verification() {
    for directory in ["chunks", "bodies"] {
        let (_directory, writer, run) = create_run();
        record_bodies(writer, &generate_requests(1));
        let path = fs::read_dir(run.path.join(directory)).unwrap().next().unwrap().unwrap().path();
        let mut bytes = fs::read(&path).unwrap();
        bytes[0] ^= 0x40;
        fs::write(path, bytes).unwrap();
        assert!(matches!(run.verify().unwrap().integrity, Integrity::Altered(_)), "{directory}");
    }
}

fn list_events(run: &RunDirectory, event_types: &[EventType]) -> Vec<String> {
    let mut lines = Vec::new();
    let scan_result =
        run.open().unwrap().scan_events(0, EventTypeSet::from_types(event_types), |event| {
            let id = match &event.kind {
                EventKind::Http(http) | EventKind::Request(http) => http.id,
                EventKind::Sql(sql) | EventKind::Query(sql) => sql.id,
                _ => None,
            };
            let is_unanswered = event.kind.error().is_some_and(|error| error == NO_RESPONSE);
            let suffix = if is_unanswered { " unanswered" } else { "" };
            lines.push(format!("{} {}{suffix}", event.kind.name(), id.unwrap()));
            Ok::<_, Error>(())
        });
    scan_result.map(|()| lines).unwrap()
}

#[test]
fn after_a_crash_each_request_and_statement_is_read_once() {
    let (_directory, mut writer, run) = create_run();
    let create_http = |id| Box::new(HttpEvent { id: Some(id), ..HttpEvent::default() });
    let create_sql = |id| Box::new(SqlEvent { id: Some(id), ..SqlEvent::default() });
    let requests = [
        EventKind::Request(create_http(1)),
        EventKind::Request(create_http(2)),
        EventKind::Http(create_http(2)),
    ];
    // The server skipped statement 1.
    let queries = [1, 2, 3].map(|id| EventKind::Query(create_sql(id)));
    for kind in requests.into_iter().chain(queries).chain([EventKind::Sql(create_sql(2))]) {
        append_event(&mut writer, kind);
        writer.flush().unwrap();
    }
    assert_eq!(
        list_events(&run, &[EventType::Http, EventType::Request]),
        ["request 1", "request 2", "http 2"]
    );
    drop(writer);
    assert_eq!(list_events(&run, &[EventType::Http]), ["http 1 unanswered", "http 2"]);
    assert_eq!(list_events(&run, &[EventType::Sql]), ["sql 3 unanswered", "sql 2"]);
}
