//! Writing, reading, finding and verifying runs.
#![allow(clippy::unwrap_used, reason = "tests")]

use std::fs;
use std::path::Path;

use alibi_recorder::{
    BlobPack, Error, EventTypeSet, Integrity, NewEvent, RunReader, RunStore, RunWriter,
};
use alibi_schemas::{
    EndCause, Event, EventKind, EventSource, EventType, FileEvent, FileOp, ProcessExit, ProcessKey,
    RunEnd, RunPlan, RunState, Timestamp,
};
use proptest::prelude::*;
use tempfile::TempDir;

fn create_store() -> (TempDir, RunStore) {
    let directory = tempfile::tempdir().unwrap();
    let store = RunStore::new(directory.path().join("home"));
    (directory, store)
}

fn start_run(store: &RunStore, id: &str, name: Option<&str>) -> Result<RunWriter, Error> {
    store.create_run(
        RunPlan { id: id.into(), name: name.map(Into::into), ..RunPlan::default() },
        None,
    )
}

fn finish_run(writer: RunWriter) {
    writer.finish(RunEnd::new(EndCause::Finished, Some(ProcessExit::Code(0)), None)).unwrap();
}

fn create_read_event(path: &str, time: i64, guest_ns: Option<u64>) -> NewEvent {
    let file = FileEvent::new(FileOp::Read, path.into());
    let process = Some(ProcessKey { pid: 7, pid_start: 99 });
    NewEvent {
        time: Timestamp(time),
        guest_ns,
        source: EventSource::Guest,
        process,
        kind: EventKind::File(file),
    }
}

fn collect_events(
    run: &RunReader,
    first_seq: u64,
    event_types: EventTypeSet,
) -> Result<Vec<Event>, Error> {
    let mut events = Vec::new();
    run.scan_events(first_seq, event_types, |event| -> Result<(), Error> {
        events.push(event);
        Ok(())
    })?;
    Ok(events)
}

/// Creates an ended run of four blocks. Returns the path and content of its events file.
fn create_small_run(store: &RunStore) -> (std::path::PathBuf, Vec<u8>) {
    let mut writer = start_run(store, "abc", None).unwrap();
    for path in ["/one", "/two"] {
        writer.append(&create_read_event(path, 5, Some(1))).unwrap();
        writer.flush().unwrap();
    }
    finish_run(writer);
    let path = store.find_run("abc").unwrap().path.join("events");
    let bytes = fs::read(&path).unwrap();
    (path, bytes)
}

fn is_readable_and_ended(events_file: &Path) -> bool {
    RunReader::open(events_file.parent().unwrap()).is_ok_and(|run| {
        run.state() == RunState::Ended && collect_events(&run, 0, EventTypeSet::ALL).is_ok()
    })
}

#[test]
fn live_run_is_readable_after_each_flush() {
    let (_directory, store) = create_store();
    let mut writer = start_run(&store, "abc", None).unwrap();
    let mut reader = store.find_run("last").unwrap().open().unwrap();
    assert_eq!((reader.state(), reader.event_count()), (RunState::Live, 1));

    writer.append(&create_read_event("/a", 1, None)).unwrap();
    assert!(!reader.refresh().unwrap());
    writer.flush().unwrap();
    assert!(reader.refresh().unwrap());
    assert_eq!((reader.state(), reader.event_count()), (RunState::Live, 2));

    finish_run(writer);
    reader.refresh().unwrap();
    assert_eq!((reader.state(), reader.event_count()), (RunState::Ended, 3));
}

#[test]
fn run_is_abandoned_when_its_writer_is_dropped() {
    let (_directory, store) = create_store();
    drop(start_run(&store, "abc", None).unwrap());
    assert_eq!(store.list_summaries().unwrap()[0].state, RunState::Abandoned);
}

#[test]
fn scan_starts_at_any_seq() {
    let (_directory, store) = create_store();
    let mut writer = start_run(&store, "abc", None).unwrap();
    for number in 1..20_000 {
        writer.append(&create_read_event(&format!("/{number}"), number, None)).unwrap();
    }
    finish_run(writer);
    let run = store.find_run("a").unwrap().open().unwrap();
    let files = collect_events(&run, 8_200, EventTypeSet::from_types(&[EventType::File])).unwrap();
    assert_eq!((files.len(), files[0].seq, files[0].time), (11_800, 8_200, Timestamp(8_200)));
    assert!(run.read_block_containing(19_999).unwrap().iter().any(|event| event.seq == 19_999));
}

#[test]
fn reader_detects_a_bit_flip_at_every_offset() {
    let (_directory, store) = create_store();
    let (path, original) = create_small_run(&store);
    assert!(is_readable_and_ended(&path));
    for offset in 0..original.len() {
        let mut mutated_bytes = original.clone();
        mutated_bytes[offset] ^= 1 << (offset % 8);
        fs::write(&path, mutated_bytes).unwrap();
        assert!(!is_readable_and_ended(&path), "byte {offset}");
    }
    fs::write(&path, [&original[..], b"x"].concat()).unwrap();
    assert!(!is_readable_and_ended(&path));
}

#[test]
fn truncated_run_keeps_its_complete_blocks() {
    let (_directory, store) = create_store();
    let (path, original) = create_small_run(&store);
    let mut lengths = Vec::new();
    for length in 0..original.len() {
        fs::write(&path, &original[..length]).unwrap();
        if let Ok(run) = store.find_run("abc").unwrap().open() {
            assert_eq!(run.state(), RunState::Abandoned);
            lengths.push(collect_events(&run, 0, EventTypeSet::ALL).unwrap().len());
        }
    }
    lengths.dedup();
    assert_eq!(lengths, [1, 2, 3]);
}

#[test]
fn newer_format_is_reported_as_unknown() {
    let (_directory, store) = create_store();
    let (path, mut bytes) = create_small_run(&store);
    bytes[12] = 9;
    fs::write(path, bytes).unwrap();
    assert!(matches!(
        store.find_run("abc").unwrap().open(),
        Err(Error::UnknownFormat { version: 9, .. })
    ));
}

#[test]
fn blobs_can_be_deleted_but_not_changed() {
    let (_directory, store) = create_store();
    let mut writer = start_run(&store, "abc", None).unwrap();
    let blobs = [&b"first"[..], b"second"]
        .map(|bytes| writer.append_blob(BlobPack::Output, bytes).unwrap());
    finish_run(writer);
    let directory = store.find_run("abc").unwrap();
    let run = directory.open().unwrap();
    assert_eq!(run.read_blob(BlobPack::Output, &blobs[1]).unwrap().unwrap(), b"second");

    fs::write(directory.path.join("output"), "firstsecant").unwrap();
    assert!(matches!(run.read_blob(BlobPack::Output, &blobs[1]), Err(Error::Corrupt { .. })));
    fs::remove_file(directory.path.join("output")).unwrap();
    assert_eq!(run.read_blob(BlobPack::Output, &blobs[1]).unwrap(), None);
    assert!(is_readable_and_ended(&directory.path.join("events")));
}

#[test]
fn runs_are_found_by_name_id_prefix_and_last() {
    let (_directory, store) = create_store();
    assert!(matches!(store.find_run("last"), Err(Error::NoRuns)));
    finish_run(start_run(&store, "aa11", Some("fix-tests")).unwrap());
    finish_run(start_run(&store, "aa22", None).unwrap());
    let find_id = |query| store.find_run(query).unwrap().id;
    assert_eq!([find_id("fix-tests"), find_id("aa1"), find_id("last")], ["aa11", "aa11", "aa22"]);
    assert!(matches!(store.find_run("aa"), Err(Error::Ambiguous { count: 2, .. })));
    assert!(matches!(store.find_run(""), Err(Error::RunNotFound(_))));
    assert!(matches!(start_run(&store, "bb", Some("fix-tests")), Err(Error::DuplicateName(_))));
    for name in ["", "last", "../x", "-x", "a b", &"x".repeat(65)] {
        assert!(matches!(store.check_name(name), Err(Error::InvalidName(_))), "{name}");
    }
}

#[test]
fn a_live_run_is_not_removed() {
    let (_directory, store) = create_store();
    let writer = start_run(&store, "abc", None).unwrap();
    let run = store.find_run("abc").unwrap();
    assert!(matches!(store.remove_runs(std::slice::from_ref(&run)), Err(Error::StillLive(_))));
    finish_run(writer);
    assert_eq!(store.list_summaries().unwrap().len(), 1);
    store.remove_runs(&[run]).unwrap();
    assert_eq!(store.list_summaries().unwrap(), []);
}

#[test]
fn listing_is_correct_with_a_corrupt_locked_or_stale_catalogue() {
    let (_directory, store) = create_store();
    let (events, original) = create_small_run(&store);
    let expected_summaries = store.list_summaries().unwrap();
    assert_eq!(store.list_summaries().unwrap(), expected_summaries);

    for file in ["db", "conf"] {
        fs::write(store.root().join("catalogue").join(file), [0x5a; 9000]).unwrap();
        assert_eq!(
            [store.list_summaries().unwrap(), store.list_summaries().unwrap()],
            [&expected_summaries[..]; 2],
            "{file}"
        );
    }
    let lock = fs::File::open(store.root()).unwrap();
    lock.lock().unwrap();
    assert_eq!(store.list_summaries().unwrap(), expected_summaries);
    drop(lock);

    fs::write(events, &original[..5]).unwrap();
    assert_eq!(store.list_summaries().unwrap()[0].state, RunState::Damaged);
}

/// Creates a sealed run with blobs and several signed chain heads.
fn create_signed_run(store: &RunStore) -> alibi_recorder::RunDirectory {
    let mut writer = start_run(store, "abc", None).unwrap();
    for pack in [BlobPack::Output, BlobPack::Traces, BlobPack::Output] {
        let blob = writer.append_blob(pack, &writer.size().to_be_bytes()).unwrap();
        let kind = match pack {
            BlobPack::Output => {
                EventKind::Output { stream: alibi_schemas::OutputStream::Stdout, blob, text: None }
            }
            _ => EventKind::Trace { path: "/t".into(), offset: 0, blob },
        };
        writer
            .append(&NewEvent::now(EventSource::Guest, kind))
            .and_then(|()| writer.flush())
            .and_then(|()| writer.sign_chain_head())
            .unwrap();
    }
    finish_run(writer);
    store.find_run("abc").unwrap()
}

#[test]
fn signatures_are_invalid_for_another_run() {
    let (_directory, store) = create_store();
    let (_other_directory, other_store) = create_store();
    let [run, forged_run] = [&store, &other_store].map(create_signed_run);
    assert_eq!(forged_run.verify().unwrap().integrity, Integrity::Sealed);
    assert!(
        !forged_run
            .verify()
            .unwrap()
            .signer
            .unwrap()
            .is_in(&store.keys().list_trusted_signers().unwrap())
    );
    fs::copy(run.path.join("signatures"), forged_run.path.join("signatures")).unwrap();
    assert!(matches!(forged_run.verify().unwrap().integrity, Integrity::Altered(_)));
}

#[test]
fn verification_detects_any_mutation() {
    let (_directory, store) = create_store();
    let run = create_signed_run(&store);
    let config = ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        cases: 3000,
        ..Default::default()
    };
    let file = prop::sample::select(
        &["events", "events", "signatures", "signatures", "output", "traces"][..],
    );
    proptest!(config, |(file in file, mutation in 0..6, offset: prop::sample::Index, span in prop_oneof![1..9usize, Just(105), 1..300usize], xor_mask in 1..=255u8)| {
        let path = run.path.join(file);
        let original = fs::read(&path)?;
        let mut mutated_bytes = original.clone();
        let offset = offset.index(original.len());
        let span = offset..original.len().min(offset + span);
        match mutation {
            0 => mutated_bytes[offset] ^= xor_mask,
            1 => mutated_bytes.truncate(offset),
            2 => drop(mutated_bytes.drain(span)),
            3 => mutated_bytes[offset..].rotate_left(span.len()),
            4 => mutated_bytes.insert(offset, xor_mask),
            _ => mutated_bytes.extend_from_within(span),
        }
        fs::write(&path, &mutated_bytes)?;
        let is_sealed = run.verify().is_ok_and(|verification| verification.integrity == Integrity::Sealed);
        fs::write(&path, &original)?;
        prop_assert_eq!(is_sealed, mutated_bytes == original);
    });
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 48, ..Default::default() })]

    #[test]
    fn events_round_trip(inputs: Vec<(String, i64, Option<u64>, bool)>) {
        let (_directory, store) = create_store();
        let mut writer = start_run(&store, "abc", None)?;
        for (path, time, guest_ns, flush) in &inputs {
            writer.append(&create_read_event(path, *time, *guest_ns))?;
            if *flush {
                writer.flush()?;
            }
        }
        writer.flush()?;
        let events = collect_events(&store.find_run("abc")?.open()?, 1, EventTypeSet::ALL)?;
        prop_assert_eq!(events.len(), inputs.len());
        for (event, (path, time, guest_ns, _)) in events.into_iter().zip(&inputs) {
            let expected = create_read_event(path, *time, *guest_ns);
            prop_assert_eq!((event.time, event.guest_ns, event.process, event.kind), (expected.time, expected.guest_ns, expected.process, expected.kind));
        }
    }
}
