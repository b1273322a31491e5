//! Reads objects from exactly the packs and loose directories that the caller chooses.
//!
//! gix's own object database always follows alternates, and has no view of a single pack.

use std::cell::RefCell;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use gix::bstr::ByteSlice;
use gix::objs::{Data, Kind, Tree, TreeRef};
use gix::{ObjectId, oid};
use gix_pack::cache::lru::MemoryCappedHashmap;
use gix_pack::index::traverse::{SafetyCheck, with_index};
use rayon::prelude::*;

use crate::files::{as_bstr, as_path, read_regular_file};
use crate::{Error, Result};

const DELTA_CACHE_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(crate) struct ObjectDirectories {
    pub own_directory: Option<PathBuf>,
    /// Alternates, and a directory with symbolic links, whose targets are arbitrary.
    pub borrowed_directories: Vec<PathBuf>,
}

fn list_directory(directory: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten()
}

pub(crate) fn list_object_directories(common_directory: &Path) -> ObjectDirectories {
    let primary_directory = common_directory.join("objects");
    let has_links = primary_directory.is_symlink()
        || list_directory(&primary_directory)
            .chain(list_directory(&primary_directory.join("pack")))
            .any(|entry| entry.file_type().is_ok_and(|file_type| file_type.is_symlink()));
    let mut directories = vec![primary_directory];
    let mut next_index = 0;
    while let Some(directory) = directories.get(next_index).cloned() {
        let alternates = read_regular_file(&directory.join("info/alternates"));
        for line in alternates.unwrap_or_default().unwrap_or_default().lines() {
            if !line.is_empty()
                && let Ok(alternate) = directory.join(as_path(line)).canonicalize()
                && !directories.contains(&alternate)
            {
                directories.push(alternate);
            }
        }
        next_index += 1;
    }
    let own_directory = (!has_links).then(|| directories.remove(0));
    ObjectDirectories { own_directory, borrowed_directories: directories }
}

/// A set of objects that never changes.
pub(crate) enum ObjectSource {
    Pack(Box<gix_pack::Bundle>),
    Loose {
        store: gix::odb::loose::Store,
        /// The objects' ids, sorted.
        ids: Vec<ObjectId>,
    },
}

/// Opens the packs in `directory`, followed by its loose objects.
pub(crate) fn open_sources(
    directory: &Path,
    hash_kind: gix::hash::Kind,
) -> Result<Vec<ObjectSource>> {
    let mut paths: Vec<_> = list_directory(&directory.join("pack"))
        .map(|entry| entry.path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "idx"))
        .filter(|path| path.with_extension("pack").exists())
        .collect();
    paths.sort();
    let packs = paths.iter().map(|path| ObjectSource::open_pack(path, hash_kind));
    let mut sources = packs.collect::<Result<Vec<_>>>()?;

    let mut ids = Vec::new();
    for fan_out in list_directory(directory).filter(|entry| entry.file_name().len() == 2) {
        for file in list_directory(&fan_out.path()) {
            let hex = [fan_out.file_name(), file.file_name()].map(|name| name.into_encoded_bytes());
            if file.file_type().is_ok_and(|file_type| file_type.is_file())
                && let Ok(id) = ObjectId::from_hex(&hex.concat())
                && id.kind() == hash_kind
            {
                ids.push(id);
            }
        }
    }
    ids.sort();
    if !ids.is_empty() {
        let store = gix::odb::loose::Store::at(directory, hash_kind);
        sources.push(ObjectSource::Loose { store, ids });
    }
    Ok(sources)
}

impl ObjectSource {
    pub fn open_pack(path: &Path, hash_kind: gix::hash::Kind) -> Result<Self> {
        Ok(Self::Pack(Box::new(gix_pack::Bundle::at(path, hash_kind)?)))
    }

    /// Makes a pack fail on an object of over `max_bytes`, before it allocates that much.
    pub fn with_size_limit(self, max_bytes: u64) -> Self {
        let Self::Pack(bundle) = self else { return self };
        let limits = gix_pack::data::DecodeLimits {
            max_entry_bytes: Some(max_bytes),
            max_decode_workspace_bytes: Some(4 * max_bytes),
        };
        let gix_pack::Bundle { pack, index } = *bundle;
        Self::Pack(Box::new(gix_pack::Bundle { pack: pack.with_decode_limits(limits), index }))
    }

    /// The pack file, or the directory of loose objects.
    pub fn path(&self) -> &Path {
        match self {
            Self::Pack(bundle) => bundle.pack.path(),
            Self::Loose { store, .. } => store.path(),
        }
    }

    pub fn is_promisor(&self) -> bool {
        matches!(self, Self::Pack(_)) && self.path().with_extension("promisor").exists()
    }

    /// Returns a hash that differs between two sources with different objects.
    pub fn compute_fingerprint(&self) -> blake3::Hash {
        let mut hasher = blake3::Hasher::new();
        hasher.update(as_bstr(self.path()));
        match self {
            // Git updates a pack's times whenever it reuses one of its objects.
            Self::Pack(bundle) => {
                let inode = fs::metadata(self.path()).map_or(0, |metadata| metadata.ino());
                hasher.update(&inode.to_le_bytes()).update(bundle.pack.checksum().as_slice());
            }
            Self::Loose { ids, .. } => {
                for id in ids {
                    hasher.update(id.as_slice());
                }
            }
        }
        hasher.finalize()
    }

    pub fn object_count(&self) -> usize {
        match self {
            Self::Pack(bundle) => bundle.index.num_objects() as usize,
            Self::Loose { ids, .. } => ids.len(),
        }
    }

    /// Returns the index of `id` among the source's sorted ids.
    pub fn find_index(&self, id: &oid) -> Option<usize> {
        match self {
            Self::Pack(bundle) => bundle.index.lookup(id).map(|index| index as usize),
            Self::Loose { ids, .. } => ids.binary_search(&id.to_owned()).ok(),
        }
    }

    pub fn get_id(&self, index: usize) -> ObjectId {
        match self {
            Self::Pack(bundle) => bundle.index.oid_at_index(index as u32).to_owned(),
            Self::Loose { ids, .. } => ids[index],
        }
    }

    pub fn contains(&self, id: &oid) -> bool {
        self.find_index(id).is_some()
    }

    /// Calls a clone of `visit` on each of several threads. A corrupt loose object is skipped: a
    /// crash leaves such files, and git works as long as it does not need them.
    pub fn visit_objects(
        &self,
        mut visit: impl FnMut(ObjectId, Kind, &[u8]) + Clone + Send,
    ) -> Result<()> {
        match self {
            Self::Pack(bundle) => {
                let check = SafetyCheck::SkipFileAndObjectChecksumVerification;
                bundle.index.traverse_with_index(
                    &bundle.pack,
                    move |kind, data, entry, _| {
                        visit(entry.oid, kind, data);
                        Ok(())
                    },
                    &mut gix::progress::Discard,
                    &|| false,
                    with_index::Options { thread_limit: None, check },
                )?;
            }
            Self::Loose { store, ids } => ids.par_iter().for_each_with(visit, |visit, id| {
                if let Ok(Some(object)) = store.try_find(id, &mut Vec::new()) {
                    visit(*id, object.kind, object.data);
                }
            }),
        }
        Ok(())
    }
}

#[derive(Clone)]
pub(crate) struct GitObject {
    pub kind: Kind,
    pub data: Vec<u8>,
}

impl GitObject {
    pub fn compute_id(&self, hash_kind: gix::hash::Kind) -> Result<ObjectId> {
        Ok(gix::objs::compute_hash(hash_kind, self.kind, &self.data)?)
    }

    /// Serializes `tree` with its entries in their present order.
    pub fn from_tree(tree: &Tree) -> Self {
        let mut data = Vec::new();
        for entry in &tree.entries {
            data.extend(entry.mode.as_bytes(&mut Default::default()).iter());
            data.extend([b" ", &entry.filename[..], b"\0", entry.oid.as_slice()].concat());
        }
        Self { kind: Kind::Tree, data }
    }

    /// Returns the ids that this object, whose own id is `id`, refers to. A submodule's commit is
    /// not among them.
    pub fn list_references(&self, id: &oid) -> Vec<(ObjectId, Option<Kind>)> {
        list_references(self.kind, &self.data, id.kind())
    }
}

/// Returns each referenced id with the kind that the referring object declares. Parsing stops at
/// malformed data.
pub(crate) fn list_references(
    kind: Kind,
    data: &[u8],
    hash_kind: gix::hash::Kind,
) -> Vec<(ObjectId, Option<Kind>)> {
    match kind {
        Kind::Blob => Vec::new(),
        Kind::Tree => gix::objs::TreeRefIter::from_bytes(data, hash_kind)
            .map_while(Result::ok)
            .filter(|entry| !entry.mode.is_commit())
            .map(|entry| {
                (
                    entry.oid.to_owned(),
                    Some(if entry.mode.is_tree() { Kind::Tree } else { Kind::Blob }),
                )
            })
            .collect(),
        Kind::Commit => {
            let commit = gix::objs::CommitRefIter::from_bytes(data, hash_kind);
            let tree = { commit }.tree_id().ok().map(|id| (id, Some(Kind::Tree)));
            tree.into_iter().chain(commit.parent_ids().map(|id| (id, Some(Kind::Commit)))).collect()
        }
        Kind::Tag => {
            let target = gix::objs::TagRefIter::from_bytes(data, hash_kind).target_id();
            target.into_iter().map(|id| (id, None)).collect()
        }
    }
}

/// Looks objects up on one thread.
pub(crate) struct ObjectReader<'a> {
    sources: Vec<&'a ObjectSource>,
    decoder: RefCell<(gix::zlib::Inflate, MemoryCappedHashmap)>,
}

impl<'a> ObjectReader<'a> {
    pub fn new(sources: impl IntoIterator<Item = &'a ObjectSource>) -> Self {
        let decoder = (Default::default(), MemoryCappedHashmap::new(DELTA_CACHE_BYTES));
        Self { sources: sources.into_iter().collect(), decoder: RefCell::new(decoder) }
    }

    pub fn sources(&self) -> &[&'a ObjectSource] {
        &self.sources
    }

    pub fn contains(&self, id: &oid) -> bool {
        self.sources.iter().any(|source| source.contains(id))
    }
}

impl gix::objs::Find for ObjectReader<'_> {
    fn try_find<'a>(&self, id: &oid, buffer: &'a mut Vec<u8>) -> gix::Result<Option<Data<'a>>> {
        match self.sources.iter().find(|source| source.contains(id)) {
            Some(ObjectSource::Pack(bundle)) => {
                let (inflate, cache) = &mut *self.decoder.borrow_mut();
                Ok(bundle.find(id, buffer, inflate, cache)?.map(|(data, _)| data))
            }
            Some(ObjectSource::Loose { store, .. }) => store.try_find(id, buffer),
            None => Ok(None),
        }
    }
}

pub(crate) trait ReadObjects: gix::objs::Find {
    fn find_object(&self, id: &oid) -> Result<Option<GitObject>> {
        // Git treats the empty tree as present in every repository.
        if id.is_empty_tree() {
            return Ok(Some(GitObject { kind: Kind::Tree, data: Vec::new() }));
        }
        let mut buffer = Vec::new();
        let object = self.try_find(id, &mut buffer)?;
        Ok(object.map(|object| GitObject { kind: object.kind, data: object.data.into() }))
    }

    fn read_object(&self, id: &oid, expected_kind: Kind) -> Result<GitObject> {
        let object = self.find_object(id)?.ok_or_else(|| Error::MissingObject(id.into()))?;
        if object.kind != expected_kind {
            let reason = format!("it is a {}, where a {expected_kind} is expected", object.kind);
            return Err(Error::InvalidObject { id: id.into(), reason });
        }
        Ok(object)
    }

    fn read_tree(&self, id: &oid) -> Result<Tree> {
        Ok(TreeRef::from_bytes(&self.read_object(id, Kind::Tree)?.data, id.kind())?.into_owned())
    }

    fn read_commit_tree_id(&self, id: &oid) -> Result<ObjectId> {
        let commit = self.read_object(id, Kind::Commit)?;
        Ok(gix::objs::CommitRefIter::from_bytes(&commit.data, id.kind()).tree_id()?)
    }

    /// Returns the trees from `root` down to its `directory`, and the empty tree last if that is
    /// absent.
    fn list_trees_to(&self, root: ObjectId, directory: &Path) -> Result<Vec<ObjectId>> {
        let mut ids = vec![root];
        let mut current = root;
        for name in directory {
            let entries = self.read_tree(&current)?.entries;
            let entry = entries
                .iter()
                .find(|entry| entry.mode.is_tree() && entry.filename == name.as_encoded_bytes());
            current = entry.map_or(root.kind().empty_tree(), |entry| entry.oid);
            ids.push(current);
        }
        Ok(ids)
    }

    fn find_subtree(&self, root: ObjectId, directory: &Path) -> Result<ObjectId> {
        Ok(self.list_trees_to(root, directory)?.pop().unwrap_or(root))
    }
}

impl<T: gix::objs::Find> ReadObjects for T {}
