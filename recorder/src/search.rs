//! Finds the runs that accessed a path or a host.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;

use alibi_schemas::text::format_count;
use alibi_schemas::{EndCause, Event, EventKind, EventSource, EventType, RunState};
use serde::Serialize;

use crate::catalogue::Catalogue;
use crate::{Error, EventTypeSet, Integrity, Result, RunDirectory, RunStore};

const ACCESS_INDEX_TREE: &str = "touches";
const INDEXED_EVENT_TYPES: EventTypeSet = EventTypeSet::from_types(&[
    EventType::File,
    EventType::Exec,
    EventType::Connect,
    EventType::Dns,
    EventType::Http,
    EventType::Flow,
    EventType::Gap,
    EventType::Change,
]);

/// One operation that a run performed on a path or host.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ResourceAccess {
    /// A path, which starts with `/`, or a host name or address.
    pub subject: String,
    /// A file event's `op` or another event's type, prefixed by `tried ` if it failed or was
    /// denied.
    #[serde(rename = "how")]
    pub operation: String,
    /// The `seq` of the first event with this subject and operation.
    pub seq: u64,
}

/// The search result for one run.
pub struct RunMatch {
    pub run: RunDirectory,
    pub accesses: Vec<ResourceAccess>,
    /// Why `accesses` may be incomplete.
    pub warning: Option<String>,
}

impl RunStore {
    /// Calls `visit`, newest first, with each run that has a warning or has accessed a subject for
    /// which `is_match` is true. A sealed run is read once, and then served from the catalogue.
    pub fn search_runs<E: From<Error>>(
        &self,
        is_match: impl Fn(&str) -> bool,
        mut visit: impl FnMut(RunMatch) -> Result<(), E>,
    ) -> Result<(), E> {
        let runs = self.list_directories()?;
        let mut catalogue = Catalogue::open(self.root(), ACCESS_INDEX_TREE);
        let mut matches = Vec::new();
        for run in runs.into_iter().rev() {
            let index = catalogue.get_or_compute(&run, AccessIndex::decompress, || {
                let index = AccessIndex::from_run(&run);
                let compressed_bytes = index.compress_if_final();
                (index, compressed_bytes)
            });
            let run_match = index.find_accesses(run, &is_match);
            if !run_match.accesses.is_empty() || run_match.warning.is_some() {
                matches.push(run_match);
            }
        }
        // A slow `visit` must not hold the catalogue's lock.
        drop(catalogue);
        for run_match in matches {
            visit(run_match)?;
        }
        Ok(())
    }
}

/// All accesses of one run.
struct AccessIndex {
    /// NUL-terminated fields: the number of lost events, then the subject, operation and `seq` of
    /// each access.
    text: String,
    /// Why the run's record is incomplete. Such an index is not cached.
    warning: Option<String>,
}

impl AccessIndex {
    fn from_run(run: &RunDirectory) -> Self {
        let mut builder = AccessIndexBuilder::default();
        let warning = match builder.add_run(run) {
            Ok(warning) => warning.map(String::from),
            Err(error) => Some(error.to_string()),
        };
        Self { text: builder.into_text(), warning }
    }

    fn decompress(compressed_bytes: &[u8]) -> Option<Self> {
        let text = String::from_utf8(zstd::decode_all(compressed_bytes).ok()?).ok()?;
        Some(Self { text, warning: None })
    }

    /// Compresses the index if it is final. A run's paths share long prefixes, so they compress
    /// well.
    fn compress_if_final(&self) -> Option<Vec<u8>> {
        if self.warning.is_some() {
            return None;
        }
        zstd::bulk::compress(self.text.as_bytes(), 1).ok()
    }

    fn find_accesses(self, run: RunDirectory, is_match: impl Fn(&str) -> bool) -> RunMatch {
        let mut fields = self.text.split('\0');
        let lost_count: u64 = fields.next().and_then(|field| field.parse().ok()).unwrap_or(0);
        let mut accesses = Vec::new();
        while let Some(subject) = fields.next()
            && let Some(operation) = fields.next()
            && let Some(seq) = fields.next()
        {
            if is_match(subject) {
                accesses.push(ResourceAccess {
                    subject: subject.into(),
                    operation: operation.into(),
                    seq: seq.parse().unwrap_or(0),
                });
            }
        }
        let mut warning = self.warning;
        if warning.is_none() && lost_count > 0 {
            warning = Some(format!("it lost {}", format_count(lost_count, "event")));
        }
        RunMatch { run, accesses, warning }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct OperationKey {
    name: &'static str,
    has_failed: bool,
}

#[derive(Default)]
struct AccessIndexBuilder {
    /// The `seq` of the first event for each subject and operation.
    first_seqs: HashMap<String, BTreeMap<OperationKey, u64>>,
    lost_count: u64,
}

impl AccessIndexBuilder {
    /// Adds the events of `run`. Returns a warning if its record may be incomplete.
    fn add_run(&mut self, run: &RunDirectory) -> Result<Option<&'static str>> {
        let reader = run.open()?;
        reader.scan_events(0, INDEXED_EVENT_TYPES, |event| -> Result<()> {
            self.add_event(&event);
            Ok(())
        })?;
        let (integrity, _signer) = reader.verify_signatures()?;
        let is_complete = integrity == Integrity::Sealed
            && reader.summary().ending.is_some_and(|run_end| run_end.cause != EndCause::Failed);
        if reader.state() == RunState::Live {
            Ok(Some("it is still running"))
        } else if is_complete {
            Ok(None)
        } else {
            Ok(Some("its record may be incomplete"))
        }
    }

    fn add_event(&mut self, Event { seq, source, kind, .. }: &Event) {
        // Host events describe the VMM and the gateway, not the workload.
        if *source == EventSource::Host {
            return;
        }
        let name = match kind {
            EventKind::Gap { lost_count } => {
                self.lost_count = self.lost_count.saturating_add(*lost_count);
                return;
            }
            EventKind::File(file) if file.op.is_version() => return,
            EventKind::File(file) => file.op.name(),
            EventKind::Flow(_) => EventType::Connect.name(),
            _ => kind.name(),
        };
        let has_failed = kind.error().is_some() || kind.is_allowed() == Some(false);
        let operation = OperationKey { name, has_failed };
        for path in kind.paths() {
            self.add_access(path, operation, *seq);
        }
        if let Some((host, _port)) = kind.host() {
            self.add_access(host, operation, *seq);
        }
        match kind {
            EventKind::Change(change) => self.add_access(&change.path, operation, *seq),
            EventKind::Flow(flow) if !flow.proxied => {
                if let Some(Ok(address)) = flow.address.as_deref().map(str::parse::<SocketAddr>) {
                    self.add_access(&address.ip().to_string(), operation, *seq);
                }
            }
            _ => {}
        }
    }

    fn add_access(&mut self, subject: &str, operation: OperationKey, seq: u64) {
        // The entry API would allocate a key for every event.
        if let Some(operations) = self.first_seqs.get_mut(subject) {
            operations.entry(operation).or_insert(seq);
        } else {
            self.first_seqs.insert(subject.into(), BTreeMap::from([(operation, seq)]));
        }
    }

    fn into_text(self) -> String {
        let mut text = format!("{}\0", self.lost_count);
        for (subject, operations) in BTreeMap::from_iter(self.first_seqs) {
            let subject = subject.replace('\0', "\u{fffd}00");
            let mut operations = Vec::from_iter(operations);
            operations.sort_by_key(|(_, seq)| *seq);
            for (OperationKey { name, has_failed }, seq) in operations {
                let prefix = if has_failed { "tried " } else { "" };
                text += &format!("{subject}\0{prefix}{name}\0{seq}\0");
            }
        }
        text
    }
}
