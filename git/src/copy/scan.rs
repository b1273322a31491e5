//! Reads every object of a source once, to find possible secrets and references to other sources.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet};
use std::hash::BuildHasher;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use alibi_schemas::credential::is_credential_path;
use alibi_secrets::{ScreeningResult, is_configuration, mask_tokens, screen_file};
use gix::bstr::{BString, ByteSlice};
use gix::objs::{Kind, TreeRefIter};
use gix::{ObjectId, oid};

use super::cache::{HistoryCache, hash_ids, read_ids, read_named_ids, write_ids, write_named_ids};
use crate::files::{as_bstr, as_path};
use crate::objects::{ObjectReader, ObjectSource, ReadObjects, list_references};
use crate::{Error, Result};

/// The placeholder name for screening an object by its content alone. No rule matches it.
pub(super) const NEUTRAL_NAME: &str = "object.bin";
/// The placeholder name for a blob that is secret regardless of its real name.
pub(super) const SECRET_NAME: &str = ".env";
/// Successive versions of a tree share most entries, so a small cache skips most lookups.
const RECENT_ENTRY_COUNT: usize = 1 << 14;

/// Objects that may be secret, each with a path under which to screen it.
pub(super) type CandidateSet = BTreeSet<(ObjectId, BString)>;

pub(super) struct SourceScan {
    pub candidates: Vec<(ObjectId, BString)>,
    /// The ids that the source's objects refer to and that it lacks, sorted.
    pub external_ids: Vec<ObjectId>,
    /// Corrupt objects, and blobs to which no object of the source refers.
    pub orphan_ids: Vec<ObjectId>,
}

impl SourceScan {
    pub fn refers_externally_to(&self, id: &oid) -> bool {
        self.external_ids.binary_search(&id.to_owned()).is_ok()
    }
}

/// Returns whether [`screen_file`] can reject a file at `path` whose content passes under a neutral
/// name.
pub(super) fn has_name_rule(path: &[u8]) -> bool {
    is_credential_path(&path.to_str_lossy())
        || is_configuration(as_path(path))
        || path.ends_with(b".pem")
}

fn lock_mutex<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
struct ScanState {
    candidates: CandidateSet,
    /// Directories such as `.ssh` or `.docker`, whose names make some files in them secret.
    directories: BTreeSet<(ObjectId, BString)>,
    root_trees: BTreeSet<ObjectId>,
    external_ids: BTreeSet<ObjectId>,
}

struct SourceScanner<'a> {
    source: &'a ObjectSource,
    state: Mutex<ScanState>,
    /// `is_orphan` and the next field are indexed by the object's index in `source`.
    is_orphan: Vec<AtomicBool>,
    is_readable: Vec<AtomicBool>,
}

impl SourceScanner<'_> {
    fn add_reference(&self, id: &oid) {
        match self.source.find_index(id) {
            Some(index) => self.is_orphan[index].store(false, Relaxed),
            None => drop(lock_mutex(&self.state).external_ids.insert(id.into())),
        }
    }

    fn scan_object(&self, id: ObjectId, kind: Kind, data: &[u8], recent_entries: &mut [u64]) {
        if let Some(index) = self.source.find_index(&id) {
            self.is_readable[index].store(true, Relaxed);
            self.is_orphan[index].fetch_and(kind == Kind::Blob, Relaxed);
        }
        let is_candidate = match kind {
            Kind::Tree => return self.scan_tree(id, data, recent_entries),
            Kind::Blob => screen_file(Path::new(NEUTRAL_NAME), data) != ScreeningResult::Copied,
            Kind::Commit | Kind::Tag => matches!(mask_tokens(data), Cow::Owned(_)),
        };
        if is_candidate {
            lock_mutex(&self.state).candidates.insert((id, NEUTRAL_NAME.into()));
        }
        for (reference, declared_kind) in list_references(kind, data, id.kind()) {
            self.add_reference(&reference);
            if declared_kind == Some(Kind::Tree) {
                lock_mutex(&self.state).root_trees.insert(reference);
            }
        }
    }

    fn scan_tree(&self, id: ObjectId, data: &[u8], recent_entries: &mut [u64]) {
        let hasher = foldhash::quality::FixedState::default();
        for entry in TreeRefIter::from_bytes(data, id.kind()).map_while(Result::ok) {
            let hash = hasher.hash_one((entry.oid.as_bytes(), entry.filename, entry.mode.value()));
            let slot = &mut recent_entries[hash as usize % RECENT_ENTRY_COUNT];
            if std::mem::replace(slot, hash) == hash || entry.mode.is_commit() {
                continue;
            }
            self.add_reference(entry.oid);
            let name = entry.filename;
            if entry.mode.is_tree() && (name.starts_with(b".") || has_name_rule(name)) {
                lock_mutex(&self.state).directories.insert((entry.oid.into(), name.into()));
            } else if entry.mode.is_blob() && has_name_rule(name) {
                lock_mutex(&self.state).candidates.insert((entry.oid.into(), name.into()));
            }
        }
    }
}

/// Adds the files below `trees` that are secret by their path. `should_enter` selects the
/// subdirectories to visit.
fn find_secret_paths(
    reader: &ObjectReader<'_>,
    mut trees: Vec<(ObjectId, PathBuf)>,
    should_enter: impl Fn(&Path) -> bool,
    is_secret: impl Fn(&Path) -> bool,
    candidates: &mut CandidateSet,
) -> Result<()> {
    let mut visited_trees = HashSet::new();
    while let Some((id, directory)) = trees.pop() {
        let tree = match reader.read_tree(&id) {
            Err(Error::MissingObject(_)) => continue,
            tree => tree?,
        };
        for entry in tree.entries {
            let path = directory.join(as_path(&entry.filename));
            if entry.mode.is_blob() && is_secret(&path) {
                candidates.insert((entry.oid, SECRET_NAME.into()));
            } else if entry.mode.is_tree()
                && should_enter(&path)
                && visited_trees.insert((entry.oid, path.clone()))
            {
                trees.push((entry.oid, path));
            }
        }
    }
    Ok(())
}

/// `secret_paths` are files that are secret although their names do not show it, from the top of
/// the working tree. All their versions are candidates.
pub(super) fn scan_source(
    source: &ObjectSource,
    reader: &ObjectReader<'_>,
    secret_paths: &BTreeSet<PathBuf>,
    hash_kind: gix::hash::Kind,
    cache: &dyn HistoryCache,
) -> Result<SourceScan> {
    let name = format!("scan {:?} {secret_paths:?}", source.path());
    let version = source.compute_fingerprint().to_hex();
    let directory = cache.get_or_create(&name, &version, &mut |directory| {
        let create_flags =
            |value| (0..source.object_count()).map(|_| AtomicBool::new(value)).collect();
        let scanner = SourceScanner {
            source,
            state: Mutex::default(),
            is_orphan: create_flags(true),
            is_readable: create_flags(false),
        };
        let shared_scanner = &scanner;
        let mut recent_entries = vec![0; RECENT_ENTRY_COUNT];
        source.visit_objects(move |id, kind, data| {
            shared_scanner.scan_object(id, kind, data, &mut recent_entries);
        })?;
        let ScanState { mut candidates, directories, root_trees, external_ids } =
            std::mem::take(&mut *lock_mutex(&scanner.state));

        let trees = directories.iter().map(|(id, name)| (*id, as_path(name).into())).collect();
        let is_secret = |path: &Path| {
            path.ancestors().any(|path| is_credential_path(&as_bstr(path).to_str_lossy()))
        };
        find_secret_paths(reader, trees, |_| true, is_secret, &mut candidates)?;
        if !secret_paths.is_empty() {
            let trees = root_trees.into_iter().map(|id| (id, PathBuf::new())).collect();
            let ancestors: HashSet<_> =
                secret_paths.iter().flat_map(|path| path.ancestors()).collect();
            let should_enter = |path: &Path| ancestors.contains(path);
            let is_secret = |path: &Path| secret_paths.contains(path);
            find_secret_paths(reader, trees, should_enter, is_secret, &mut candidates)?;
        }

        let orphan_indexes = (0..source.object_count()).filter(|index| {
            scanner.is_orphan[*index].load(Relaxed) || !scanner.is_readable[*index].load(Relaxed)
        });
        write_ids(&directory.join("orphans"), orphan_indexes.map(|index| source.get_id(index)))?;
        write_ids(&directory.join("external"), external_ids)?;
        write_named_ids(&directory.join("suspects"), candidates)
    })?;
    Ok(SourceScan {
        candidates: read_named_ids(&directory.join("suspects"), hash_kind)?,
        external_ids: read_ids(&directory.join("external"), hash_kind)?,
        orphan_ids: read_ids(&directory.join("orphans"), hash_kind)?,
    })
}

/// The trees of a source that list any of a set of blobs.
#[derive(Default)]
pub(super) struct ParentTrees {
    pub tree_ids: Vec<ObjectId>,
    /// Each blob, with each name that it has had.
    pub names: Vec<(ObjectId, BString)>,
}

pub(super) fn find_parents(
    source: &ObjectSource,
    blob_ids: &BTreeSet<ObjectId>,
    cache: &dyn HistoryCache,
) -> Result<ParentTrees> {
    let Some(hash_kind) = blob_ids.first().map(ObjectId::kind) else {
        return Ok(ParentTrees::default());
    };
    let name = format!("parents {:?}", source.path());
    let version = format!("{} {}", source.compute_fingerprint(), hash_ids(blob_ids));
    let directory = cache.get_or_create(&name, &version, &mut |directory| {
        let lookup: gix::hashtable::HashSet<ObjectId> = blob_ids.iter().copied().collect();
        let tree_ids = Mutex::new(BTreeSet::new());
        let names = Mutex::new(CandidateSet::new());
        source.visit_objects(|id, kind, data| {
            let data = if kind == Kind::Tree { data } else { &[] };
            for entry in TreeRefIter::from_bytes(data, hash_kind).map_while(Result::ok) {
                if lookup.contains(entry.oid) {
                    lock_mutex(&tree_ids).insert(id);
                    lock_mutex(&names).insert((entry.oid.into(), entry.filename.into()));
                }
            }
        })?;
        write_ids(&directory.join("trees"), lock_mutex(&tree_ids).iter().copied())?;
        write_named_ids(&directory.join("names"), lock_mutex(&names).iter().cloned())
    })?;
    Ok(ParentTrees {
        tree_ids: read_ids(&directory.join("trees"), hash_kind)?,
        names: read_named_ids(&directory.join("names"), hash_kind)?,
    })
}
