//! Builds a self-contained `.git` directory for a checkout. Only known files are copied, because
//! tools keep keys and copies of files in the host's git directory.

mod cache;
mod config;
mod directory;
mod extract;
mod index;
mod lfs;
mod patterns;
mod scan;
mod secrets;
mod worktree;

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use gix::ObjectId;
use gix::bstr::ByteSlice;
use gix::index::State;

pub use self::cache::HistoryCache;
use self::config::{SandboxConfig, format_for_sandbox};
pub use self::directory::{EntryContent, GitDirectory};
use self::extract::{ObjectExtractor, SubdirectoryHistory};
use self::patterns::PatternFiles;
pub use self::secrets::{MAX_STUB_BYTES, is_stub};
use self::secrets::{ObjectSelection, SecretFilter, list_secret_paths};
pub use self::worktree::WorktreeFiles;
use crate::commits::{BASELINE_FILE, CommitBaseline};
use crate::files::{as_bstr, list_regular_files, read_regular_file};
use crate::objects::{ObjectReader, ObjectSource, list_object_directories, open_sources};
use crate::refs::{RefSet, RefTarget, parse_log_entry};
use crate::{Error, Repository, Result};

/// The paths that store refs, relative to a git directory or its common directory.
const REF_PATHS: [&str; 6] = ["HEAD", "ORIG_HEAD", "logs", "packed-refs", "refs", "reftable"];
/// The files of a working tree's own git directory that contain its state, such as a merge in
/// progress.
const STATE_PATHS: [&str; 14] = [
    "BISECT_LOG",
    "BISECT_NAMES",
    "BISECT_START",
    "BISECT_TERMS",
    "CHERRY_PICK_HEAD",
    "FETCH_HEAD",
    "MERGE_HEAD",
    "MERGE_MODE",
    "MERGE_MSG",
    "REBASE_HEAD",
    "REVERT_HEAD",
    "info/sparse-checkout",
    "rebase-merge",
    "sequencer",
];
const SHARED_PATHS: [&str; 3] = ["hooks", "info/grafts", "shallow"];
const INHERITED_ATTRIBUTES_PATH: &str = "info/inherited-attributes";

/// The options of [`CopyPlan::build`].
pub struct CopyOptions<'a> {
    /// The root of the working tree in the sandbox.
    pub sandbox_directory: &'a Path,
    /// Whether to copy the user's name and email from outside the repository.
    pub has_identity: bool,
    pub files: WorktreeFiles<'a>,
    pub cache: &'a dyn HistoryCache,
}

/// A repository's inputs, listed without reading objects, refs or the index.
pub struct CopyPlan {
    repository: Repository,
    objects_fingerprint: blake3::Hash,
    excludes: PatternFiles,
    inherited_attributes: PatternFiles,
    info_attributes: PatternFiles,
}

impl CopyPlan {
    /// Returns `None` for a subdirectory without tracked files, if the repository ignores it or is
    /// the user's home directory. Such a directory is not part of the repository's project.
    pub fn new(repository: Repository) -> Result<Option<Self>> {
        let excludes = PatternFiles::read_excludes(&repository);
        let home = gix::path::env::home_dir().and_then(|home| home.canonicalize().ok());
        if repository.is_subdirectory()
            && (home.as_ref() == Some(&repository.worktree)
                || excludes.ignores_directory(repository.prefix.iter().count()))
            && index::select_entries(&*repository.read_index()?, &repository.prefix)
                .entries()
                .is_empty()
        {
            return Ok(None);
        }
        let mut hasher = blake3::Hasher::new();
        for source in open_own_and_borrowed(&repository)?.iter().flatten() {
            hasher.update(source.compute_fingerprint().as_bytes());
        }
        Ok(Some(Self {
            objects_fingerprint: hasher.finalize(),
            excludes,
            inherited_attributes: PatternFiles::read_inherited_attributes(&repository),
            info_attributes: PatternFiles::read_info_attributes(&repository),
            repository,
        }))
    }

    /// Two plans produce the same copy if their fingerprints are equal and their
    /// [`Self::list_mutable_files`] are unchanged.
    pub fn compute_fingerprint(&self) -> blake3::Hash {
        let mut hasher = blake3::Hasher::new();
        let identity = ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL"].map(std::env::var_os);
        let patterns = [&self.excludes, &self.inherited_attributes, &self.info_attributes];
        hasher.update(format!("{:?} {patterns:?} {identity:?}", self.repository.config).as_bytes());
        hasher.update(self.objects_fingerprint.as_bytes());
        hasher.finalize()
    }

    /// The index, refs, hooks and state files, by their absolute paths.
    pub fn list_mutable_files(&self) -> Vec<(PathBuf, Metadata)> {
        let Repository { git_directory, common_directory, .. } = &self.repository;
        let own_paths = REF_PATHS.iter().chain(&STATE_PATHS).chain(&["index"]);
        let shared_paths = REF_PATHS.iter().chain(&SHARED_PATHS).chain(&["lfs/objects"]);
        let roots: BTreeSet<_> = own_paths
            .map(|path| (git_directory, path))
            .chain(shared_paths.map(|path| (common_directory, path)))
            .collect();
        let mut files = Vec::new();
        for (directory, path) in roots {
            let listed_files = list_regular_files(directory, path).into_iter();
            files.extend(listed_files.map(|(path, metadata)| (directory.join(path), metadata)));
        }
        files
    }

    /// Selects the files of the sandbox's `.git` directory, without secrets.
    pub fn build(&self, options: &CopyOptions<'_>) -> Result<GitDirectory> {
        let repository = &self.repository;
        let full_index = repository.read_index()?;
        let index = index::select_entries(&full_index, &repository.prefix);
        let mut refs = RefSet::from_repository(repository)?;
        // Listed after the index and the refs, so that a concurrent commit or fetch cannot leave
        // either naming an object that is missing from the list.
        let [own_sources, borrowed_sources] = open_own_and_borrowed(repository)?;
        let all_objects = ObjectReader::new(own_sources.iter().chain(&borrowed_sources));
        let extractor = ObjectExtractor {
            repository,
            reader: &all_objects,
            own_sources: &own_sources,
            refs: &refs,
            cache: options.cache,
        };
        let mut borrowed_packs = Vec::new();
        if let Some(borrowed_source) = borrowed_sources.first() {
            let secret_paths = list_secret_paths(repository, &options.files);
            let roots = extractor.list_borrowed_roots(&full_index, &secret_paths)?;
            if !roots[0].is_empty() && !extractor.is_clone_of_borrowed(&full_index)? {
                return Err(Error::ForeignRepository(borrowed_source.path().into()));
            }
            if !repository.is_subdirectory() {
                borrowed_packs = extractor.extract_borrowed_objects(roots)?;
            }
        }
        let subdirectory = repository
            .is_subdirectory()
            .then(|| extractor.extract_subdirectory(&index))
            .transpose()?;
        let reader = match &subdirectory {
            Some(history) => ObjectReader::new([&history.source]),
            None => ObjectReader::new(own_sources.iter().chain(&borrowed_packs)),
        };
        if subdirectory.is_some() {
            retain_present_refs(&mut refs, &reader);
        }
        let CopyOptions { files, cache, .. } = options;
        let filter = SecretFilter {
            repository,
            reader: &reader,
            index: &index,
            refs: &refs,
            files,
            cache: *cache,
        };
        let selection = filter.select_objects()?;

        // Only a repository with an index can have staged a secret and unstaged it again.
        let has_index = ["index", "worktrees"]
            .iter()
            .any(|name| repository.common_directory.join(name).exists());
        tracing::debug!(
            pack_count = selection.packs.len(),
            loose_object_count = selection.loose_ids.len(),
            substitute_count = selection.substitutes.len(),
            orphan_count = selection.orphans.len(),
            "git objects selected"
        );
        let may_have_secrets =
            !selection.substitutes.is_empty() || has_index && !selection.orphans.is_empty();
        let mut directory = GitDirectory { may_have_secrets, ..GitDirectory::default() };
        self.add_objects(&selection, &mut directory)?;
        self.add_replacements(&selection, subdirectory.as_ref(), &mut refs, &mut directory);
        directory.add_refs(refs, &selection.substitutes);
        self.add_index_and_config(index, &selection, options, &mut directory)?;
        match subdirectory {
            // LFS objects are named by hash, so they cannot be attributed to a subdirectory.
            None => {
                let is_copied_blob = |id: &ObjectId| {
                    reader.contains(id)
                        && !selection.orphans.contains(id)
                        && !selection.substitutes.contains_key(id)
                };
                lfs::add_objects(repository, &is_copied_blob, options.cache, &mut directory)?;
                self.add_state_files(&mut directory)?;
            }
            Some(history) if history.shallow_ids.is_empty() => {}
            Some(history) => {
                let lines = history.shallow_ids.iter().map(|id| format!("{id}\n"));
                directory.add_bytes("shallow", lines.collect::<String>().into());
            }
        }
        Ok(directory)
    }

    fn add_objects(&self, selection: &ObjectSelection, directory: &mut GitDirectory) -> Result<()> {
        let common_directory = &self.repository.common_directory;
        for path in ["hooks", "objects/info", "objects/pack", "refs/heads", "refs/tags"] {
            directory.add_entry(path, EntryContent::Directory);
        }
        for (path, is_promisor) in &selection.packs {
            directory.add_pack(path, *is_promisor, self.repository.hash_kind)?;
        }
        for hex in selection.loose_ids.iter().map(ObjectId::to_string) {
            let path = Path::new("objects").join(&hex[..2]).join(&hex[2..]);
            directory.add_host_file(&path, common_directory.join(&path))?;
        }
        Ok(())
    }

    /// Adds a ref for each replacement object, and the baseline that maps them back.
    fn add_replacements(
        &self,
        selection: &ObjectSelection,
        subdirectory: Option<&SubdirectoryHistory>,
        refs: &mut RefSet,
        directory: &mut GitDirectory,
    ) {
        let subtrees = subdirectory.map_or(&[][..], |history| &history.subtrees);
        let replacements =
            selection.replacements.iter().map(|(id, replacement)| [*id, *replacement]);
        for [id, replacement] in replacements.chain(subtrees.iter().copied()) {
            refs.targets
                .insert(format!("refs/replace/{id}").into(), RefTarget::Object(replacement));
        }
        let originals = selection.substitutes.iter().chain(&selection.replacements);
        let baseline = CommitBaseline::new(
            &self.repository.prefix,
            originals.map(|(host_id, sandbox_id)| [*sandbox_id, *host_id]),
            subtrees,
            &selection.token_sources,
        );
        if baseline != CommitBaseline::default() {
            directory.add_bytes(BASELINE_FILE, baseline.encode());
        }
    }

    fn add_index_and_config(
        &self,
        mut index: State,
        selection: &ObjectSelection,
        options: &CopyOptions<'_>,
        directory: &mut GitDirectory,
    ) -> Result<()> {
        let repository = &self.repository;
        let host_directory = repository.directory();
        let inherited_attributes = self.inherited_attributes.format_for_sandbox();
        let info_attributes = self.info_attributes.format_for_sandbox();
        let uses_filters = repository.config.has_filters()
            && ([&inherited_attributes, &info_attributes]
                .iter()
                .any(|text| text.contains_str("filter="))
                || index::assigns_filters(&index, &host_directory));
        let config = format_for_sandbox(
            &repository.config,
            &SandboxConfig {
                directory: &host_directory,
                attributes_file: (!inherited_attributes.is_empty()).then(|| {
                    options.sandbox_directory.join(".git").join(INHERITED_ATTRIBUTES_PATH)
                }),
                is_bare: repository.is_bare(),
                is_subdirectory: repository.is_subdirectory(),
                has_identity: options.has_identity,
                is_partial: selection.packs.iter().any(|(_, is_promisor)| *is_promisor),
                uses_filters,
            },
        );
        directory.add_screened_file("config", config, false);
        directory.add_screened_file("info/exclude", self.excludes.format_for_sandbox(), false);
        for (path, text) in [
            (INHERITED_ATTRIBUTES_PATH, inherited_attributes),
            ("info/attributes", info_attributes),
        ] {
            if !text.is_empty() {
                directory.add_screened_file(path, text, false);
            }
        }

        let index_metadata = repository.git_directory.join("index").metadata();
        directory.modified_seconds = index_metadata.map_or(0, |metadata| metadata.mtime());
        if uses_filters {
            // Git runs the filter on each file that is not older than the index.
            let newest_seconds = index::clear_stale_entries(&mut index, &host_directory);
            directory.modified_seconds = directory.modified_seconds.max(newest_seconds + 1);
        }
        directory.add_bytes(
            "index",
            index::encode_index(index, &selection.substitutes, &options.files)?,
        );
        Ok(())
    }

    fn add_state_files(&self, directory: &mut GitDirectory) -> Result<()> {
        let Repository { git_directory, common_directory, worktree, .. } = &self.repository;
        let home = gix::path::env::home_dir().filter(|home| home.parent().is_some());
        // Some hooks run a program that exists only on the host, and a failing hook makes git fail.
        let needs_host = |hook: &[u8]| {
            let mut directories = [worktree].into_iter().chain(&home);
            hook.contains_str("git lfs")
                || directories.any(|path| hook.contains_str(as_bstr(&path.join(""))))
        };
        for (root, paths) in [(git_directory, &STATE_PATHS[..]), (common_directory, &SHARED_PATHS)]
        {
            for (path, metadata) in paths.iter().flat_map(|path| list_regular_files(root, path)) {
                let bytes = read_regular_file(&root.join(&path))?.unwrap_or_default();
                // A stopped rebase keeps a diff, which can be of a secret file.
                if !(path.ends_with("patch") || path.starts_with("hooks") && needs_host(&bytes)) {
                    directory.add_screened_file(path, bytes, metadata.mode() & 0o100 != 0);
                }
            }
        }
        Ok(())
    }
}

fn open_own_and_borrowed(repository: &Repository) -> Result<[Vec<ObjectSource>; 2]> {
    let open_all = |directories: &[PathBuf]| -> Result<Vec<_>> {
        let sources = directories.iter().map(|path| open_sources(path, repository.hash_kind));
        Ok(sources.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    };
    let directories = list_object_directories(&repository.common_directory);
    Ok([
        open_all(directories.own_directory.as_slice())?,
        open_all(&directories.borrowed_directories)?,
    ])
}

/// Removes the refs and reflog entries whose objects `reader` lacks.
fn retain_present_refs(refs: &mut RefSet, reader: &ObjectReader<'_>) {
    let is_present = |id: &ObjectId| id.is_null() || reader.contains(id);
    refs.targets.retain(|_, target| !matches!(target, RefTarget::Object(id) if !is_present(id)));
    for text in refs.logs.values_mut() {
        let lines = text.lines_with_terminator().filter(|line| {
            parse_log_entry(line)
                .is_some_and(|log| is_present(&log.old_id) && is_present(&log.new_id))
        });
        *text = lines.flatten().copied().collect();
    }
}
