//! Rewrites a run as a fixture: every event, without vendor text or local paths.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::Path;

use alibi_recorder::{BlobPack, EventTypeSet, NewEvent, RunReader, RunStore, RunWriter};
use alibi_schemas::{Event, EventKind, EventSource};
use serde_json::Value;

use super::prose;
use crate::harness::TestEnvironment;

/// Larger files in the workspace and /tmp are the agents' own libraries.
const MAX_KEPT_FILE_BYTES: usize = 16 << 10;

/// The diff reads the settings that an agent rewrites.
const KEPT_PATH_PREFIXES: [&str; 3] = ["/workspace/", "/tmp/", "/home/agent/.claude.json"];

struct Rewriter<'a> {
    run: &'a RunReader,
    writer: RunWriter,
    script: &'a [&'a str],
    /// Each machine-specific string, and its replacement.
    replacements: Vec<(String, &'static str)>,
    /// For each trace path, the original content so far and the rewritten length.
    traces: HashMap<String, (Vec<u8>, usize)>,
}

pub fn save_recording(
    test_env: &TestEnvironment,
    name: &str,
    script: &[&str],
    archive_path: &Path,
) {
    let run = RunStore::new(test_env.store_directory()).find_run(name).unwrap().open().unwrap();
    let mut events = Vec::new();
    let collect_event = |event| {
        events.push(event);
        Ok::<_, alibi_recorder::Error>(())
    };
    run.scan_events(1, EventTypeSet::ALL, collect_event).unwrap();
    let replacements = vec![
        (test_env.root.path().display().to_string(), "/lab"),
        (test_env.cache_directory().display().to_string(), "/cache"),
        (env!("CARGO_MANIFEST_DIR").into(), "/alibi"),
        (test_env.run_on_host("uname -v").trim().into(), "#1"),
        (test_env.run_on_host("uname -r").trim().into(), "6.0.0"),
    ];

    let mut plan = run.plan().clone();
    let manifest = plan.manifest.as_mut().unwrap();
    let is_local = |line: &&str| line.starts_with("upstream") && !line.contains("127.0.0.1");
    manifest.text = Vec::from_iter(manifest.text.lines().filter(|line| !is_local(line))).join("\n");
    manifest.signer.clear();
    for text in [&mut manifest.path, &mut plan.workspace.source, &mut plan.machine.kernel] {
        *text = anonymize_text(text, &replacements);
    }
    let store = RunStore::new(test_env.root.path().join("rewritten"));
    let writer = store.create_run_at(plan, None, run.summary().started).unwrap();
    let mut rewriter = Rewriter { run: &run, writer, script, replacements, traces: HashMap::new() };
    let database = rewriter.compact_database(&events);
    for Event { seq, time, source, process, mut kind, guest_ns } in events {
        match (&mut kind, &database) {
            (EventKind::End(_), _) => break,
            (EventKind::Trace { offset, blob, .. }, Some((last_seq, bytes))) => {
                let bytes = if seq == *last_seq { &bytes[..] } else { &[] };
                (*offset, *blob) =
                    (0, rewriter.writer.append_blob(BlobPack::Traces, bytes).unwrap());
            }
            (kind, _) => rewriter.rewrite_event(kind, source),
        }
        rewriter.writer.append(&NewEvent { time, guest_ns, source, process, kind }).unwrap();
    }
    rewriter.writer.finish(run.summary().ending.unwrap()).unwrap();

    let directory =
        fs::read_dir(store.root().join("runs")).unwrap().next().unwrap().unwrap().path();
    let mut archive =
        tar::Builder::new(zstd::Encoder::new(File::create(archive_path).unwrap(), 19).unwrap());
    archive.mode(tar::HeaderMode::Deterministic);
    archive.append_dir_all(".", directory).unwrap();
    archive.into_inner().unwrap().finish().unwrap();
}

fn anonymize_text(text: &str, replacements: &[(String, &str)]) -> String {
    replacements.iter().fold(text.into(), |text: String, (local_text, replacement)| {
        text.replace(local_text, replacement)
    })
}

impl Rewriter<'_> {
    /// Output and any content that is not copied read as if `alibi forget` had deleted them.
    fn rewrite_event(&mut self, kind: &mut EventKind, source: EventSource) {
        match kind {
            EventKind::Trace { path, offset, blob } => {
                let (mut bytes, written_length) =
                    self.traces.remove(path).filter(|_| *offset > 0).unwrap_or_default();
                bytes.extend(self.run.read_blob(BlobPack::Traces, blob).unwrap().unwrap());
                let rewritten = match path.ends_with(".jsonl") {
                    true => bytes
                        .split_inclusive(|byte| *byte == b'\n')
                        .filter(|line| line.ends_with(b"\n"))
                        .map(|line| self.rewrite_json(line).unwrap())
                        .collect(),
                    false => self.rewrite_json(&bytes).unwrap_or_default(),
                };
                *offset = written_length as u64;
                *blob = self
                    .writer
                    .append_blob(BlobPack::Traces, &rewritten.as_bytes()[written_length..])
                    .unwrap();
                self.traces.insert(path.clone(), (bytes, rewritten.len()));
            }
            EventKind::Http(http) => {
                let request = http
                    .request
                    .stored_hash
                    .as_ref()
                    .and_then(|hash| self.rewrite_json(&self.read_content(hash)?));
                if let Some(body) = request {
                    let hash = Some(self.writer.store_content(body.as_bytes()).unwrap());
                    (http.request.hash, http.request.stored_hash) = (hash.clone(), hash);
                }
                if let Some(hash) = &http.response.stored_hash {
                    self.copy_content(hash, usize::MAX);
                }
            }
            EventKind::File(file) if source == EventSource::Host => {
                for path in file.via.iter_mut().chain([&mut file.path]) {
                    *path = anonymize_text(path, &self.replacements);
                }
            }
            EventKind::File(file)
                if !KEPT_PATH_PREFIXES.iter().any(|prefix| file.path.starts_with(prefix)) => {}
            kind => {
                for hash in kind.content_hashes() {
                    self.copy_content(hash, MAX_KEPT_FILE_BYTES);
                }
            }
        }
    }

    fn read_content(&self, hash: &str) -> Option<Vec<u8>> {
        self.run.read_content(hash).unwrap()
    }

    fn copy_content(&mut self, hash: &str, max_bytes: usize) {
        if let Some(bytes) = self.read_content(hash).filter(|bytes| bytes.len() <= max_bytes) {
            self.writer.store_content(&bytes).unwrap();
        }
    }

    /// Returns `bytes` as one line of JSON without vendor text, or `None` if it is not JSON.
    fn rewrite_json(&self, bytes: &[u8]) -> Option<String> {
        let mut value: Value = serde_json::from_slice(bytes).ok()?;
        prose::remove_vendor_text(&mut value, self.script);
        Some(anonymize_text(&format!("{value}\n"), &self.replacements))
    }

    /// Returns the seq of the last chunk of OpenCode's SQLite trace, and the database with its WAL merged.
    fn compact_database(&self, events: &[Event]) -> Option<(u64, Vec<u8>)> {
        let (mut files, mut last_seq) = (HashMap::<_, Vec<u8>>::new(), None);
        for event in events {
            let EventKind::Trace { path, offset, blob } = &event.kind else { continue };
            let bytes = files.entry(path.rsplit('.').next().unwrap()).or_default();
            bytes.truncate(*offset as usize);
            bytes.extend(self.run.read_blob(BlobPack::Traces, blob).unwrap().unwrap());
            last_seq = path.ends_with(".db").then_some(event.seq).or(last_seq);
        }
        let last_seq = last_seq?;
        let directory = tempfile::tempdir().unwrap();
        let get_path = |extension| directory.path().join("trace").with_extension(extension);
        for (extension, bytes) in &files {
            fs::write(get_path(*extension), bytes).unwrap();
        }
        let database = rusqlite::Connection::open(get_path("db")).unwrap();
        // The `event` table duplicates each row at each change.
        database.execute_batch("DELETE FROM event; PRAGMA journal_mode = DELETE; VACUUM").unwrap();
        Some((last_seq, fs::read(get_path("db")).unwrap()))
    }
}
