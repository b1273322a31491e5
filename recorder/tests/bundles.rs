//! Writing, validating and importing bundles.
#![allow(clippy::unwrap_used, reason = "tests")]

use std::fs;
use std::path::PathBuf;

use alibi_recorder::{
    BlobPack, BlobSelection, Error, Integrity, NewEvent, RunDirectory, RunStore, RunWriter,
};
use alibi_schemas::{
    EndCause, EventKind, EventSource, FileEvent, FileOp, OutputStream, RunEnd, RunPlan,
};
use proptest::prelude::*;
use tempfile::TempDir;

const ALL_BLOBS: BlobSelection =
    BlobSelection { traces: true, content: true, bodies: true, output: true };
const METADATA_JSON: &str = r#"{"format":1,"id":"abc","name":"fix"}"#;

struct BundleFixture {
    directory: TempDir,
    run: RunDirectory,
}

impl BundleFixture {
    fn new() -> Self {
        Self::with_events(|writer| {
            let blob = writer.append_blob(BlobPack::Output, b"output blob").unwrap();
            let output = EventKind::Output { stream: OutputStream::Stdout, blob, text: None };
            let blob = writer.append_blob(BlobPack::Traces, b"trace blob").unwrap();
            let trace = EventKind::Trace { path: "/t".into(), offset: 0, blob };
            let hash = writer.store_content(b"file version").ok();
            let version =
                EventKind::File(FileEvent { hash, ..FileEvent::new(FileOp::Content, "/f".into()) });
            for kind in [output, trace, version] {
                writer.append(&NewEvent::now(EventSource::Guest, kind)).unwrap();
            }
        })
    }

    fn with_events(record_events: impl FnOnce(&mut RunWriter)) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let store = RunStore::new(directory.path().join("home"));
        let plan = RunPlan { id: "abc".into(), name: Some("fix".into()), ..RunPlan::default() };
        let mut writer = store.create_run(plan, None).unwrap();
        record_events(&mut writer);
        writer.finish(RunEnd::new(EndCause::Finished, None, None)).unwrap();
        Self { run: store.find_run("fix").unwrap(), directory }
    }

    fn write_bundle(&self, blobs: BlobSelection) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.run.write_bundle(blobs, &mut bytes).map(|()| bytes).unwrap()
    }

    fn save_bundle(&self, bytes: &[u8]) -> PathBuf {
        let path = self.directory.path().join("run.alibi");
        fs::write(&path, bytes).map(|()| path).unwrap()
    }

    fn open_bundle(&self, bytes: &[u8]) -> Result<RunDirectory, Error> {
        RunDirectory::from_bundle(self.save_bundle(bytes))
    }

    /// Builds a tar of `metadata_json`, the run's events and `extra_members`, with unvalidated
    /// names.
    fn build_custom_bundle(
        &self,
        metadata_json: &str,
        extra_members: &[(&str, tar::EntryType)],
    ) -> Vec<u8> {
        let events = fs::read(self.run.path.join("events")).unwrap();
        let mut archive = tar::Builder::new(Vec::new());
        let required_members = [("bundle.json", metadata_json.as_bytes()), ("events", &events)];
        let required_members =
            required_members.map(|(name, content)| (name, tar::EntryType::Regular, content));
        for (name, entry_type, content) in required_members
            .into_iter()
            .chain(extra_members.iter().map(|(name, entry_type)| (*name, *entry_type, &b""[..])))
        {
            let mut header = tar::Header::new_ustar();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_entry_type(entry_type);
            header.set_size(content.len() as u64);
            header.set_cksum();
            archive.append(&header, content).unwrap();
        }
        archive.into_inner().unwrap()
    }

    #[track_caller]
    fn assert_rejected(&self, bytes: &[u8], expected_message: &str) {
        let message = self.open_bundle(bytes).and_then(|run| run.open()).err().unwrap().to_string();
        assert!(message.contains(expected_message), "{message}");
    }
}

#[test]
fn recovered_results_are_bundled_imported_and_verified() {
    let fixture = BundleFixture::new();
    let store = RunStore::new(fixture.directory.path().join("home"));
    let plan = fixture.run.open().unwrap().plan().clone();
    let mut writer = store.create_recovered_run(plan, &fixture.run.path.join("recovered")).unwrap();
    let hash = writer.store_content(b"recovered work").unwrap();
    let version =
        FileEvent { hash: Some(hash.clone()), ..FileEvent::new(FileOp::Artifact, "/f".into()) };
    writer.append(&NewEvent::now(EventSource::Guest, EventKind::File(version))).unwrap();
    let run_end = RunEnd::new(EndCause::Finished, None, Some("recovered".into()));
    writer.finish(RunEnd { has_results: true, is_recovery: true, ..run_end }).unwrap();

    let bundle = fixture.open_bundle(&fixture.write_bundle(ALL_BLOBS)).unwrap();
    let imported_run =
        RunStore::new(fixture.directory.path().join("other")).import_bundle(&bundle).unwrap();
    for run in [&bundle, &imported_run] {
        let recovered_run = run.find_recovered().unwrap().open().unwrap();
        assert_eq!(recovered_run.read_content(&hash).unwrap().unwrap(), b"recovered work");
        let verification = run.verify().unwrap();
        assert!(
            verification.integrity == Integrity::Sealed && verification.recovery_signer.is_some()
        );
    }
    fs::write(imported_run.path.join("recovered/content").join(hash), "forged").unwrap();
    assert!(matches!(imported_run.verify().unwrap().integrity, Integrity::Altered(_)));
}

#[test]
fn bundle_contains_only_the_selected_blobs_and_verifies() {
    let fixture = BundleFixture::new();
    for selection_bits in 0..8 {
        let [traces, content, output] = [1, 2, 4].map(|bit| selection_bits & bit != 0);
        let bytes = fixture.write_bundle(BlobSelection { traces, content, output, bodies: true });
        let contains_text = |text| String::from_utf8_lossy(&bytes).contains(text);
        assert_eq!(
            ["trace blob", "file version", "output blob"].map(contains_text),
            [traces, content, output]
        );
        let verification = fixture.open_bundle(&bytes).unwrap().verify().unwrap();
        assert_eq!(verification.integrity, Integrity::Sealed);
        assert_eq!(verification.deleted.len() as u32, 3 - u32::count_ones(selection_bits));
    }
}

#[test]
fn import_preserves_the_run_and_does_not_trust_its_signer() {
    let fixture = BundleFixture::new();
    let bytes = fixture.write_bundle(ALL_BLOBS);
    let other_store = RunStore::new(fixture.directory.path().join("other"));
    let bundle = fixture.open_bundle(&bytes).unwrap();
    let run = other_store.import_bundle(&bundle).unwrap();
    assert_eq!(run.path.file_name(), fixture.run.path.file_name());
    let mut rewritten = Vec::new();
    run.write_bundle(ALL_BLOBS, &mut rewritten).unwrap();
    assert!(rewritten == bytes);
    assert!(
        !run.verify()
            .unwrap()
            .signer
            .unwrap()
            .is_in(&other_store.keys().list_trusted_signers().unwrap())
    );
    assert!(matches!(other_store.import_bundle(&bundle), Err(Error::AlreadyStored(_))));
    assert!(matches!(
        bundle.delete_blobs(BlobSelection { output: true, ..BlobSelection::default() }),
        Err(Error::ReadOnlyBundle(_))
    ));
}

#[test]
fn invalid_members_and_metadata_are_rejected() {
    use tar::EntryType::{GNULongName, Link, Regular, Symlink};
    let fixture = BundleFixture::new();
    fixture
        .open_bundle(&fixture.build_custom_bundle(METADATA_JSON, &[("output", Regular)]))
        .unwrap();
    let names = ["../output", "/etc/passwd", "content/../../x", "content/", "./output", "keys/x"];
    let special_members = [("output", Symlink), ("output", Link), ("././@LongLink", GNULongName)];
    for member in names.map(|name| (name, Regular)).into_iter().chain(special_members) {
        fixture.assert_rejected(
            &fixture.build_custom_bundle(METADATA_JSON, &[member]),
            "is not a run file",
        );
    }
    fixture.assert_rejected(
        &fixture.build_custom_bundle(METADATA_JSON, &[("events", Regular)]),
        "twice",
    );
    for metadata_json in [
        METADATA_JSON.replace("abc", "../x"),
        METADATA_JSON.replace("fix", "../x"),
        "[".repeat(9000),
    ] {
        fixture.assert_rejected(&fixture.build_custom_bundle(&metadata_json, &[]), "malformed");
    }
}

#[test]
fn newer_format_and_invalid_lengths_are_rejected() {
    let fixture = BundleFixture::new();
    fixture
        .assert_rejected(&fixture.build_custom_bundle(r#"{"format":2}"#, &[]), "format version 2");
    let original = fixture.write_bundle(ALL_BLOBS);
    for (size, expected_message) in
        [(u64::MAX >> 2, "extends past the end"), (1, "length is invalid")]
    {
        let mut bytes = original.clone();
        let mut header = tar::Header::new_ustar();
        header.as_mut_bytes().copy_from_slice(&original[1024..1536]);
        header.set_size(size);
        header.set_cksum();
        bytes[1024..1536].copy_from_slice(header.as_bytes());
        fixture.assert_rejected(&bytes, expected_message);
    }
    fixture.assert_rejected(&[&original[..], b"x"].concat(), "trailing data");
    for length in (0..original.len()).step_by(128) {
        fixture.assert_rejected(&original[..length], "not a valid bundle");
    }
}

#[test]
fn excessive_compression_ratio_is_rejected_unless_padded() {
    let fixture = BundleFixture::with_events(|writer| {
        let read = EventKind::File(FileEvent::new(FileOp::Read, "a".repeat(30 << 20)));
        let event = NewEvent::now(EventSource::Guest, read);
        for _ in 0..10 {
            writer.append(&event).unwrap();
        }
    });
    fixture.assert_rejected(
        &fixture.build_custom_bundle(METADATA_JSON, &[]),
        "would decompress to 300 MiB",
    );
    assert_eq!(
        fixture
            .open_bundle(&fixture.write_bundle(ALL_BLOBS))
            .unwrap()
            .open()
            .unwrap()
            .event_count(),
        12
    );
}

#[test]
fn imported_run_does_not_shadow_an_existing_name_or_id() {
    let fixture = BundleFixture::new();
    let store = RunStore::new(fixture.directory.path().join("other"));
    for (id, name) in [("fed", "fix"), ("ace", "abc")] {
        let plan = RunPlan { id: id.into(), name: Some(name.into()), ..RunPlan::default() };
        drop(store.create_run(plan, None).unwrap());
    }
    store.import_bundle(&fixture.open_bundle(&fixture.write_bundle(ALL_BLOBS)).unwrap()).unwrap();
    assert_eq!(store.find_run("abc").unwrap().id, "abc");
    assert!(matches!(store.find_run("fix"), Err(Error::Ambiguous { count: 2, .. })));
}

#[test]
fn mutated_bundle_verifies_only_if_its_run_is_unchanged() {
    let fixture = BundleFixture::new();
    let original = fixture.write_bundle(ALL_BLOBS);
    let other_store = RunStore::new(fixture.directory.path().join("other"));
    let seed = prop::test_runner::RngSeed::Fixed(1);
    let config = ProptestConfig { rng_seed: seed, cases: 1000, ..Default::default() };
    let nonzero_offsets =
        Vec::from_iter((0..original.len()).filter(|offset| original[*offset] != 0));
    proptest!(config, |(offset in prop::sample::select(nonzero_offsets), xor_mask in 1..=255u8)| {
        let mut mutated_bytes = original.clone();
        mutated_bytes[offset] ^= xor_mask;
        if let Ok(run) = fixture.open_bundle(&mutated_bytes).and_then(|bundle| other_store.import_bundle(&bundle)) {
            // A numeric field of a tar header has several valid encodings.
            let mut rewritten = Vec::new();
            run.write_bundle(ALL_BLOBS, &mut rewritten)?;
            prop_assert!(rewritten == original || run.verify()?.integrity != Integrity::Sealed);
            other_store.remove_runs(&[run])?;
        }
    });
}
