//! Builds stored runs from fuzzer input. Their hashes are valid, as those of a forged run would be.

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::LazyLock;

use alibi_recorder::{BlobSelection, RunDirectory, RunReader};
use tempfile::TempDir;

const RECORDING_PATH: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../replay/diff/tests/recordings/mini-swe-agent-files.tar.zst"
);
const PREAMBLE_BYTES: usize = 16;
const BLOCK_HEADER_BYTES: usize = 96;
const CBOR_ITEMS_PER_EVENT: u32 = 5;

/// An unpacked recording, whose blobs the generated events can reference.
static RUN_DIRECTORY: LazyLock<TempDir> = LazyLock::new(|| {
    let archive = zstd::Decoder::new(File::open(RECORDING_PATH).unwrap()).unwrap();
    let directory = TempDir::new().unwrap();
    tar::Archive::new(archive).unpack(&directory).unwrap();
    directory
});
static ORIGINAL_EVENTS_FILE: LazyLock<Vec<u8>> =
    LazyLock::new(|| fs::read(get_file_path("events")).unwrap());

fn get_file_path(file_name: &str) -> PathBuf {
    RUN_DIRECTORY.path().join(file_name)
}

/// Returns the recording's decompressed events, without the many reads of system files.
pub fn build_event_seeds() -> Vec<Vec<u8>> {
    let mut blocks = &ORIGINAL_EVENTS_FILE[PREAMBLE_BYTES..];
    let mut encoded_events = Vec::new();
    while let Some(length) = blocks.first_chunk().map(|bytes| u32::from_le_bytes(*bytes) as usize) {
        encoded_events.extend(zstd::decode_all(&blocks[BLOCK_HEADER_BYTES..][..length]).unwrap());
        blocks = &blocks[BLOCK_HEADER_BYTES + length..];
    }
    let mut decoder = minicbor::Decoder::new(&encoded_events);
    let mut seed = Vec::new();
    while let start = decoder.position()
        && (0..CBOR_ITEMS_PER_EVENT).all(|_| decoder.skip().is_ok())
    {
        let event = &encoded_events[start..decoder.position()];
        let has_system_path =
            event.windows(4).any(|bytes| matches!(bytes, b"/usr" | b"/opt" | b"/lib"));
        if start == 0 || !has_system_path {
            seed.extend(event);
        }
    }
    vec![seed]
}

/// Replaces the recording's events with one block that holds `encoded_events`, and opens the run.
pub fn open_run_with_events(encoded_events: &[u8]) -> Option<RunReader> {
    let mut decoder = minicbor::Decoder::new(encoded_events);
    let item_count = std::iter::from_fn(|| decoder.skip().ok()).count() as u32;
    let preamble = &ORIGINAL_EVENTS_FILE[..PREAMBLE_BYTES];
    let payload = zstd::bulk::compress(encoded_events, 1).unwrap();
    let event_count = item_count / CBOR_ITEMS_PER_EVENT;
    let u32_fields = [payload.len() as u32, encoded_events.len() as u32, event_count, u32::MAX];
    let header_fields = [
        u32_fields.map(u32::to_le_bytes).as_flattened(),
        &0u64.to_le_bytes(),
        &i64::MAX.to_le_bytes(),
        blake3::hash(&payload).as_bytes(),
    ]
    .concat();
    let chain_hash =
        blake3::hash(&[blake3::hash(preamble).as_bytes(), &header_fields[..]].concat());
    let events_file = [preamble, &header_fields, chain_hash.as_bytes(), &payload].concat();
    fs::write(get_file_path("events"), events_file).unwrap();
    RunReader::open(RUN_DIRECTORY.path()).ok()
}

pub fn build_bundle_seeds() -> Vec<Vec<u8>> {
    let plan = RunReader::open(RUN_DIRECTORY.path()).unwrap().plan().clone();
    let run = RunDirectory { path: RUN_DIRECTORY.path().into(), id: plan.id, name: plan.name };
    let blobs = BlobSelection { traces: true, content: false, bodies: false, output: true };
    let mut bundle = Vec::new();
    run.write_bundle(blobs, &mut bundle).unwrap();
    vec![bundle]
}

pub fn verify_bundle(bytes: &[u8]) {
    let bundle_path = get_file_path("bundle");
    fs::write(&bundle_path, bytes).unwrap();
    let _ = RunDirectory::from_bundle(bundle_path).and_then(|run| run.verify());
}
