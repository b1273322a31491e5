//! Selects the objects to copy into the sandbox, without changing any commit's id.
//!
//! A secret blob is absent, as in a partial clone. Each tree that lists it has a replacement
//! object, which lists a substitute: the masked content, or a stub.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use alibi_schemas::credential::is_credential_path;
use alibi_secrets::{ScreeningResult, mask_tokens, screen_file};
use gix::ObjectId;
use gix::bstr::BString;
use gix::objs::Kind;

use super::cache::{HistoryCache, hash_ids, read_id_pairs, write_ids};
use super::scan::{ParentTrees, SECRET_NAME, SourceScan, find_parents, has_name_rule, scan_source};
use super::worktree::WorktreeFiles;
use crate::files::{as_path, list_regular_files, read_regular_file};
use crate::objects::{GitObject, ObjectReader, ObjectSource, ReadObjects};
use crate::pack::{PACK_FILE, PackWriter};
use crate::refs::RefSet;
use crate::{Repository, Result};

const STUB_PREFIX: &str =
    "# alibi left this file out, because it may hold credentials. Git object: ";

/// An upper bound on the size of a stub, with any line ending.
pub const MAX_STUB_BYTES: u64 = STUB_PREFIX.len() as u64 + 128;

/// Returns whether `content` is the stub that replaces a secret file in a sandbox's repository.
pub fn is_stub(content: &[u8]) -> bool {
    content
        .strip_prefix(STUB_PREFIX.as_bytes())
        .is_some_and(|rest| ObjectId::from_hex(rest.trim_ascii_end()).is_ok())
}

/// The repository's objects that are copied into the sandbox.
#[derive(Default)]
pub(super) struct ObjectSelection {
    /// Pack files, each with whether it is a promisor pack.
    pub packs: Vec<(PathBuf, bool)>,
    /// The ids of loose objects in the repository's own object directory.
    pub loose_ids: Vec<ObjectId>,
    /// Maps the id of each secret object to the id of its substitute.
    pub substitutes: BTreeMap<ObjectId, ObjectId>,
    /// Maps the id of each tree that lists a secret, and of each secret commit or tag, to the id of
    /// its replacement.
    pub replacements: BTreeMap<ObjectId, ObjectId>,
    /// The secret blobs whose substitutes have placeholders.
    pub token_sources: Vec<ObjectId>,
    /// The blobs that are dropped because nothing refers to them.
    pub orphans: BTreeSet<ObjectId>,
}

pub(super) struct SecretFilter<'a> {
    pub repository: &'a Repository,
    pub reader: &'a ObjectReader<'a>,
    /// The git index, with paths relative to the copied directory.
    pub index: &'a gix::index::State,
    pub refs: &'a RefSet,
    pub files: &'a WorktreeFiles<'a>,
    pub cache: &'a dyn HistoryCache,
}

/// An object that must not reach the sandbox.
struct SecretObject {
    original: GitObject,
    /// `None` for a stub.
    masked_content: Option<Vec<u8>>,
    /// Whether a copied file in the working tree has the content of `masked`, which then cannot
    /// change.
    is_fixed: bool,
}

impl SecretObject {
    /// Applies the rules for a file at `path`, unless they are more lenient than those so far.
    fn screen_as(&mut self, path: &[u8]) {
        if self.is_fixed || self.original.kind != Kind::Blob {
            return;
        }
        match screen_file(as_path(path), &self.original.data) {
            ScreeningResult::Excluded => self.masked_content = None,
            ScreeningResult::Sanitized(content) if self.masked_content.is_some() => {
                self.masked_content = Some(content)
            }
            _ => {}
        }
    }
}

/// Returns the files in `files.secrets` that only their content shows to be secret, from the top of
/// the working tree.
pub(super) fn list_secret_paths(
    repository: &Repository,
    files: &WorktreeFiles<'_>,
) -> BTreeSet<PathBuf> {
    let content_detected_paths =
        files.secrets.iter().filter(|path| !is_credential_path(&path.to_string_lossy()));
    content_detected_paths.map(|path| repository.prefix.join(path)).collect()
}

impl SecretFilter<'_> {
    pub fn select_objects(&self) -> Result<ObjectSelection> {
        let hash_kind = self.repository.hash_kind;
        let sources = self.reader.sources();
        let secret_paths = list_secret_paths(self.repository, self.files);
        let scan = |source: &&ObjectSource| {
            scan_source(source, self.reader, &secret_paths, hash_kind, self.cache)
        };
        let scans = sources.iter().map(scan).collect::<Result<Vec<_>>>()?;
        let orphans = self.find_orphans(&scans);
        let mut secrets = self.find_secrets(&scans, &orphans)?;

        let mut parents = Vec::new();
        for (source, scan) in sources.iter().zip(&scans) {
            let is_listed = |id: &ObjectId| source.contains(id) || scan.refers_externally_to(id);
            let blob_ids = secrets.keys().copied().filter(is_listed).collect();
            let parent_trees = find_parents(source, &blob_ids, self.cache)?;
            for (id, name) in &parent_trees.names {
                secrets.entry(*id).and_modify(|secret| secret.screen_as(name));
            }
            parents.push(parent_trees);
        }

        let mut selection = ObjectSelection::default();
        self.add_substitutes(secrets, &mut selection)?;
        // `git gc` can drop an object of an ordinary pack if a promisor pack refers to it.
        let is_partial = !selection.substitutes.is_empty() || self.repository.is_subdirectory();
        for ((source, scan), parents) in sources.iter().zip(&scans).zip(&parents) {
            let dropped_ids = selection.substitutes.keys().chain(&scan.orphan_ids).copied();
            let dropped_ids: BTreeSet<_> = dropped_ids
                .filter(|id| selection.substitutes.contains_key(id) || orphans.contains(id))
                .filter(|id| source.contains(id))
                .collect();
            let is_promisor = is_partial || source.is_promisor();
            match source {
                ObjectSource::Loose { ids, .. } if !is_partial => {
                    selection.loose_ids.extend(ids.iter().filter(|id| !dropped_ids.contains(*id)));
                }
                ObjectSource::Pack(_) if dropped_ids.is_empty() => {
                    selection.packs.push((source.path().into(), is_promisor));
                }
                _ => selection.packs.push((self.filter_source(source, &dropped_ids)?, is_promisor)),
            }
            self.add_replacement_trees(source, parents, &mut selection)?;
        }
        Ok(ObjectSelection { orphans, ..selection })
    }

    /// Returns the unreferenced blobs, as after `git add .env; git reset`. They have no path by
    /// which to screen them, and git does not need them.
    fn find_orphans(&self, scans: &[SourceScan]) -> BTreeSet<ObjectId> {
        let mut orphans: BTreeSet<_> =
            scans.iter().flat_map(|scan| &scan.orphan_ids).copied().collect();
        let index_ids = self.index.entries().iter().map(|entry| entry.id);
        for id in index_ids.chain(self.refs.list_direct().map(|(_, id)| id)) {
            orphans.remove(&id);
        }
        orphans.retain(|id| {
            // A source that has the blob and does not list it as an orphan refers to it.
            self.reader.sources().iter().zip(scans).all(|(source, scan)| {
                if source.contains(id) {
                    scan.orphan_ids.binary_search(id).is_ok()
                } else {
                    !scan.refers_externally_to(id)
                }
            })
        });
        orphans
    }

    fn list_candidates(&self, scans: &[SourceScan]) -> Result<BTreeMap<ObjectId, Vec<BString>>> {
        let mut candidates = BTreeMap::<_, Vec<BString>>::new();
        for (id, name) in scans.iter().flat_map(|scan| &scan.candidates) {
            candidates.entry(*id).or_default().push(name.clone());
        }
        for entry in self.index.entries().iter().filter(|entry| is_regular_file(entry)) {
            let path = entry.path(self.index);
            if self.files.is_secret(as_path(path)) {
                candidates.entry(entry.id).or_default().push(SECRET_NAME.into());
            } else if has_name_rule(path) || candidates.contains_key(&entry.id) {
                candidates.entry(entry.id).or_default().push(path.into());
            }
        }
        // The content of an untracked secret file may have been committed under another name.
        let directory = self.repository.directory();
        for path in self.files.secrets.iter().filter_map(|path| path.to_str()) {
            // A directory named `.env` is usually a Python environment of many thousand files.
            for (path, _) in list_regular_files(&directory, path).iter().take(1000) {
                if let Ok(Some(data)) = read_regular_file(&directory.join(path)) {
                    let id = GitObject { kind: Kind::Blob, data }
                        .compute_id(self.repository.hash_kind)?;
                    candidates.entry(id).or_default().push(SECRET_NAME.into());
                }
            }
        }
        Ok(candidates)
    }

    fn find_secrets(
        &self,
        scans: &[SourceScan],
        orphans: &BTreeSet<ObjectId>,
    ) -> Result<BTreeMap<ObjectId, SecretObject>> {
        let mut secrets = BTreeMap::new();
        for (id, names) in self.list_candidates(scans)? {
            let object = if orphans.contains(&id) { None } else { self.reader.find_object(&id)? };
            let Some(original) = object.filter(|object| !object.data.trim_ascii().is_empty())
            else {
                continue;
            };
            let masked_content = Some(mask_tokens(&original.data).into_owned());
            let mut secret = SecretObject { original, masked_content, is_fixed: false };
            for name in names {
                secret.screen_as(&name);
            }
            if secret.masked_content.as_ref() != Some(&secret.original.data) {
                secrets.insert(id, secret);
            }
        }

        // A blob that is also a copied file must equal that copy, or the file would show as
        // modified. This applies to `.env.example` when `.env` has the same content.
        for entry in self.index.entries() {
            let path = as_path(entry.path(self.index));
            let Some(secret) = secrets.get_mut(&entry.id) else { continue };
            if (self.files.is_exempt)(path) {
                secrets.remove(&entry.id);
            } else if !self.files.is_omitted(path) && self.has_content(path, &secret.original.data)
            {
                match screen_file(path, &secret.original.data) {
                    ScreeningResult::Copied => drop(secrets.remove(&entry.id)),
                    ScreeningResult::Masked(content) | ScreeningResult::Sanitized(content) => {
                        secret.masked_content = Some(content);
                        secret.is_fixed = true;
                    }
                    ScreeningResult::Excluded => {}
                }
            }
        }
        Ok(secrets)
    }

    fn has_content(&self, path: &Path, expected: &[u8]) -> bool {
        let content = read_regular_file(&self.repository.directory().join(path));
        content.is_ok_and(|content| content.as_deref() == Some(expected))
    }

    fn add_substitutes(
        &self,
        secrets: BTreeMap<ObjectId, SecretObject>,
        selection: &mut ObjectSelection,
    ) -> Result<()> {
        let mut objects = BTreeMap::new();
        for (id, SecretObject { original, masked_content: masked, .. }) in secrets {
            if masked.is_some() && original.kind == Kind::Blob {
                selection.token_sources.push(id);
            }
            let data = masked.unwrap_or_else(|| format!("{STUB_PREFIX}{id}\n").into());
            let substitute = GitObject { kind: original.kind, data };
            let substitute_id = substitute.compute_id(id.kind())?;
            selection.substitutes.insert(id, substitute_id);
            if original.kind != Kind::Blob {
                selection.replacements.insert(id, substitute_id);
            }
            objects.insert(substitute_id, substitute);
        }
        if !objects.is_empty() {
            let name = format!("substitutes {:?}", self.repository.directory());
            let version = hash_ids(objects.keys()).to_hex();
            let directory = self.cache.get_or_create(&name, &version, &mut |directory| {
                let mut pack = PackWriter::create(directory, self.repository.hash_kind)?;
                for (id, object) in &objects {
                    pack.add_object(*id, object)?;
                }
                pack.finish()
            })?;
            selection.packs.push((directory.join(PACK_FILE), true));
        }
        Ok(())
    }

    /// Returns a pack of `source` without `dropped_ids`.
    fn filter_source(
        &self,
        source: &ObjectSource,
        dropped_ids: &BTreeSet<ObjectId>,
    ) -> Result<PathBuf> {
        let name = format!("filtered {:?}", source.path());
        let version = format!("{} {}", source.compute_fingerprint(), hash_ids(dropped_ids));
        let directory = self.cache.get_or_create(&name, &version, &mut |directory| {
            let mut pack = PackWriter::create(directory, self.repository.hash_kind)?;
            pack.add_source(source, |id| !dropped_ids.contains(id))?;
            pack.finish()
        })?;
        Ok(directory.join(PACK_FILE))
    }

    fn add_replacement_trees(
        &self,
        source: &ObjectSource,
        parents: &ParentTrees,
        selection: &mut ObjectSelection,
    ) -> Result<()> {
        if parents.tree_ids.is_empty() {
            return Ok(());
        }
        let hash_kind = self.repository.hash_kind;
        let substitutes = &selection.substitutes;
        let used_ids = parents.names.iter().flat_map(|(id, _)| [id, &substitutes[id]]);
        let name = format!("replacements {:?}", source.path());
        let version = hash_ids(parents.tree_ids.iter().chain(used_ids)).to_hex();
        let directory = self.cache.get_or_create(&name, &version, &mut |directory| {
            let mut pack = PackWriter::create(directory, hash_kind)?;
            let mut pairs = Vec::new();
            for id in &parents.tree_ids {
                let mut tree = self.reader.read_tree(id)?;
                for entry in &mut tree.entries {
                    entry.oid = *substitutes.get(&entry.oid).unwrap_or(&entry.oid);
                }
                let replacement = GitObject::from_tree(&tree);
                let replacement_id = replacement.compute_id(hash_kind)?;
                pack.add_object(replacement_id, &replacement)?;
                pairs.extend([*id, replacement_id]);
            }
            write_ids(&directory.join("pairs"), pairs)?;
            pack.finish()
        })?;
        let pairs = read_id_pairs(&directory.join("pairs"), hash_kind)?;
        selection.replacements.extend(pairs.into_iter().map(<(_, _)>::from));
        selection.packs.push((directory.join(PACK_FILE), true));
        Ok(())
    }
}

fn is_regular_file(entry: &gix::index::Entry) -> bool {
    entry.mode.to_tree_entry_mode().is_some_and(|mode| mode.is_blob())
}
