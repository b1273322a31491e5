//! A run's file changes, validated once for both the patch and `apply`.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Bound;
use std::path::{Path, PathBuf};

use alibi_recorder::{EventTypeSet, RunReader};
use alibi_schemas::{
    EventKind, EventType, FileChange, FileMode, FileState, OmittedPath, RunState, WORKSPACE, text,
};

use crate::path::{MAX_PATH_BYTES, is_gitmodules, is_in_git, is_reserved, is_too_long};
use crate::{
    Error, LiveResults, MissingFile, MissingReason, Result, SkipReason, SkippedFile, TargetPath,
};

/// The mode and content of a file or symbolic link, before or after a change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ContentVersion {
    pub mode: FileMode,
    pub hash: blake3::Hash,
    pub size: u64,
}

impl ContentVersion {
    pub fn is_link(&self) -> bool {
        self.mode == FileMode::Link
    }
}

/// The change of one path. `before` is `None` for a creation, and `after` for a deletion.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct VersionPair {
    pub before: Option<ContentVersion>,
    pub after: Option<ContentVersion>,
}

/// The changes of one run. Each path is valid and outside `.git`, the initial and final paths each
/// form a valid tree, and all content was in the record when the set was read.
#[derive(Clone)]
pub struct ChangeSet<'a> {
    pub(crate) run: &'a RunReader,
    /// Set if the run is live, so that its record has no results.
    pub(crate) live_results: Option<&'a LiveResults>,
    pub(crate) files: BTreeMap<TargetPath, VersionPair>,
    /// Configuration files that were copied into the sandbox without their credentials.
    pub(crate) scrubbed_paths: BTreeSet<TargetPath>,
    withheld: Vec<TargetPath>,
    skipped: Vec<SkippedFile>,
    /// The skipped paths at which the host keeps its file.
    retained_paths: BTreeSet<TargetPath>,
    /// The hashes, in hex, of the final content of the skipped files.
    skipped_hashes: HashSet<String>,
    /// Content that is not in the record, such as the result of a merge. It may contain secrets.
    added_contents: HashMap<blake3::Hash, Vec<u8>>,
}

impl<'a> ChangeSet<'a> {
    /// Reads the changes of `run`, except those at or below a path in `exclude`. Those paths are
    /// relative to the source directory, as in the patch.
    pub fn read(run: &'a RunReader, exclude: &[PathBuf]) -> Result<Self> {
        Self::from_recorded(run, list_recorded_changes(run)?, exclude)
    }

    pub(crate) fn with_live_results(self, results: &'a LiveResults) -> Self {
        Self { live_results: Some(results), ..self }
    }

    /// Fails if the content of a change has been deleted from the record.
    pub(crate) fn from_recorded(
        run: &'a RunReader,
        recorded_changes: Vec<FileChange>,
        exclude: &[PathBuf],
    ) -> Result<Self> {
        Self::from_recorded_with_contents(run, recorded_changes, exclude, Vec::new())
    }

    /// The changes can also refer to `contents`, which come from other runs.
    pub(crate) fn from_recorded_with_contents(
        run: &'a RunReader,
        recorded_changes: Vec<FileChange>,
        exclude: &[PathBuf],
        contents: Vec<Vec<u8>>,
    ) -> Result<Self> {
        let (changes, missing_files) =
            Self::from_available(run, recorded_changes, exclude, contents)?;
        if !missing_files.is_empty() {
            return Err(Error::MissingContent(missing_files));
        }
        Ok(changes)
    }

    /// Omits the files whose content has been deleted from the record, and returns them separately.
    pub(crate) fn from_available(
        run: &'a RunReader,
        recorded_changes: Vec<FileChange>,
        exclude: &[PathBuf],
        contents: Vec<Vec<u8>>,
    ) -> Result<(Self, Vec<MissingFile>)> {
        let mut builder = ChangeSetBuilder {
            changes: Self::new_empty(run),
            credential_paths: list_omitted_paths(run, OmittedPath::CREDENTIAL),
            scrubbed_paths: list_omitted_paths(run, OmittedPath::SCRUBBED),
            content_cache: ContentCache::new(),
            missing_files: Vec::new(),
        };
        for content in contents {
            let ContentVersion { hash, size, .. } =
                builder.changes.add_content(FileMode::File, content);
            builder.content_cache.insert(hash.to_string(), Some((hash, size)));
        }
        for change in filter_excluded_changes(recorded_changes, exclude)? {
            builder.add_recorded_change(change)?;
        }
        let mut changes = builder.changes;
        changes.check_no_nested_paths()?;
        changes.files.retain(|_, versions| versions.before != versions.after);
        changes.skip_dependents();
        Ok((changes, builder.missing_files))
    }

    pub(crate) fn new_empty(run: &'a RunReader) -> Self {
        Self {
            run,
            live_results: None,
            files: BTreeMap::new(),
            scrubbed_paths: BTreeSet::new(),
            withheld: Vec::new(),
            skipped: Vec::new(),
            retained_paths: BTreeSet::new(),
            skipped_hashes: HashSet::new(),
            added_contents: HashMap::new(),
        }
    }

    fn add_change(&mut self, path: TargetPath, versions: VersionPair) -> Result<()> {
        if let Some(link) = versions.after.filter(ContentVersion::is_link) {
            let link_target = self.read_content(&path, &link)?;
            if link_target.is_empty()
                || link_target.len() > MAX_PATH_BYTES
                || link_target.contains(&0)
            {
                return Err(create_malformed_error(
                    &path,
                    "is a symbolic link with an invalid target",
                ));
            }
        }
        // Two workspace entries can have the same source.
        if self.files.get(&path).is_some_and(|existing_versions| *existing_versions != versions) {
            return Err(create_malformed_error(&path, "has two different changes"));
        }
        self.files.insert(path, versions);
        Ok(())
    }

    fn add_skipped_file(&mut self, path: TargetPath, reason: SkipReason, exists_on_host: bool) {
        let is_retained = exists_on_host || reason == SkipReason::SecretFile;
        self.skipped.push(SkippedFile { path: path.as_bytes().into(), reason });
        if is_retained {
            self.retained_paths.insert(path);
        }
    }

    /// Moves the change of `path`, if there is one, to the skipped files.
    pub(crate) fn skip_file(&mut self, path: &TargetPath, reason: SkipReason) {
        let Some(versions) = self.files.remove(path) else { return };
        if let VersionPair { before: None, after: Some(after) } = versions {
            self.skipped_hashes.insert(after.hash.to_string());
        }
        self.add_skipped_file(path.clone(), reason, versions.before.is_some());
    }

    /// Skips the changes that depend on a skipped file: a new file below it, a new file that
    /// replaces one of its ancestors, and the deletion of a file that was renamed to it.
    pub(crate) fn skip_dependents(&mut self) {
        let mut skipped_count = 0;
        while skipped_count != self.skipped.len() {
            skipped_count = self.skipped.len();
            for path in self.list_dependents() {
                self.skip_file(&path, SkipReason::Dependent);
            }
        }
    }

    fn list_dependents(&self) -> Vec<TargetPath> {
        let retained_ancestors: HashSet<_> =
            self.retained_paths.iter().flat_map(TargetPath::ancestors).collect();
        let mut dependents = Vec::new();
        for (path, versions) in &self.files {
            let is_dependent = match (versions.before, versions.after) {
                (Some(before), None) => {
                    before.size > 0 && self.skipped_hashes.contains(before.hash.to_hex().as_str())
                }
                (None, _) => {
                    retained_ancestors.contains(path.as_bytes())
                        || path.ancestors().any(|ancestor| self.retained_paths.contains(ancestor))
                }
                (Some(_), Some(_)) => false,
            };
            if is_dependent {
                dependents.push(path.clone());
            }
        }
        dependents
    }

    /// Keeps `content` in memory, so that [`read_content`](Self::read_content) can return it.
    pub(crate) fn add_content(&mut self, mode: FileMode, content: Vec<u8>) -> ContentVersion {
        let version =
            ContentVersion { mode, hash: blake3::hash(&content), size: content.len() as u64 };
        self.added_contents.insert(version.hash, content);
        version
    }

    /// Yields each content from [`add_content`](Self::add_content) that is a file's final version.
    pub(crate) fn list_added_contents(&self) -> impl Iterator<Item = &Vec<u8>> {
        self.files.values().filter_map(|versions| self.added_contents.get(&versions.after?.hash))
    }

    /// Fails if a path is both a file and an ancestor of another file. This prevents a write
    /// through a symbolic link that the same set creates.
    fn check_no_nested_paths(&self) -> Result<()> {
        for (path, ancestor) in &self.files {
            let coexists = |descendant: &VersionPair| {
                (ancestor.before.is_some() && descendant.before.is_some())
                    || (ancestor.after.is_some() && descendant.after.is_some())
            };
            if self.list_descendants(path).any(coexists) {
                return Err(create_malformed_error(path, "is both a directory and a file or link"));
            }
        }
        Ok(())
    }

    /// Yields the changes of the paths below `directory`.
    pub(crate) fn list_descendants(
        &self,
        directory: &TargetPath,
    ) -> impl Iterator<Item = &VersionPair> {
        let start = [directory.as_bytes(), b"/"].concat();
        let end = [directory.as_bytes(), &[b'/' + 1]].concat();
        let range = (Bound::Included(&start[..]), Bound::Excluded(&end[..]));
        self.files.range::<[u8], _>(range).map(|(_, versions)| versions)
    }

    /// Returns the content of `version`. `path` is used only in the error.
    pub(crate) fn read_content(
        &self,
        path: &TargetPath,
        version: &ContentVersion,
    ) -> Result<Vec<u8>> {
        if let Some(content) = self.added_contents.get(&version.hash) {
            return Ok(content.clone());
        }
        self.run.read_content(&version.hash.to_hex())?.ok_or_else(|| {
            Error::MissingContent(vec![MissingFile {
                path: path.clone(),
                reason: MissingReason::Deleted,
            }])
        })
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// The paths that were omitted because git or `apply` reserves one of their components.
    pub fn withheld(&self) -> &[TargetPath] {
        &self.withheld
    }

    /// The changes that cannot be applied. The host's versions of these files are left unchanged.
    pub fn skipped(&self) -> &[SkippedFile] {
        &self.skipped
    }
}

/// Classifies each recorded change as applicable, withheld, skipped or missing.
struct ChangeSetBuilder<'a> {
    changes: ChangeSet<'a>,
    /// The sandbox paths of the files that the workspace omitted as credentials.
    credential_paths: HashSet<PathBuf>,
    /// The sandbox paths of the files that were copied without their credentials.
    scrubbed_paths: HashSet<PathBuf>,
    content_cache: ContentCache,
    missing_files: Vec<MissingFile>,
}

impl ChangeSetBuilder<'_> {
    fn add_recorded_change(&mut self, change: FileChange) -> Result<()> {
        let FileChange { path: sandbox_path, target, before, after, error, .. } = change;
        let sandbox_path = Path::new(&sandbox_path);
        let target = text::unescape_bytes(&target);
        let after_hash = after.as_ref().and_then(|state| state.hash.clone());
        if is_too_long(&target) {
            self.changes.skipped_hashes.extend(after_hash);
            self.changes
                .skipped
                .push(SkippedFile { path: target, reason: SkipReason::NameTooLong });
            return Ok(());
        }
        if target.is_empty()
            && let Some(error) = error
        {
            let reason = SkipReason::NotCollected(error);
            self.changes.skipped.push(SkippedFile { path: b".".into(), reason });
            return Ok(());
        }
        let path = TargetPath::new(target)?;
        let has_link = before.iter().chain(&after).any(|state| state.mode == FileMode::Link);
        if is_in_git(path.as_bytes())
            || is_reserved(path.as_bytes())
            || (has_link && is_gitmodules(path.as_bytes()))
        {
            self.changes.withheld.push(path);
            return Ok(());
        }

        let exists_on_host = before.is_some();
        let before = self.resolve_state(before)?;
        let after = self.resolve_state(after)?;
        let reason = match (error, before, after) {
            (Some(error), ..) => SkipReason::NotCollected(error),
            _ if self.credential_paths.contains(sandbox_path) => SkipReason::SecretFile,
            (None, Ok(before), Ok(after)) => {
                if self.scrubbed_paths.contains(sandbox_path) {
                    self.changes.scrubbed_paths.insert(path.clone());
                }
                return self.changes.add_change(path, VersionPair { before, after });
            }
            (None, Err(MissingReason::Deleted), _) | (None, _, Err(MissingReason::Deleted)) => {
                self.missing_files.push(MissingFile { path, reason: MissingReason::Deleted });
                return Ok(());
            }
            (None, Err(reason), _) | (None, _, Err(reason)) => SkipReason::NoContent(reason),
        };
        self.changes.skipped_hashes.extend(after_hash);
        self.changes.add_skipped_file(path, reason, exists_on_host);
        Ok(())
    }

    fn resolve_state(
        &mut self,
        state: Option<FileState>,
    ) -> Result<Result<Option<ContentVersion>, MissingReason>> {
        let Some(state) = state else { return Ok(Ok(None)) };
        Ok(resolve_version(self.changes.run, &state, &mut self.content_cache)?.map(Some))
    }
}

/// Returns the sandbox paths that the workspace copy omitted or modified for `reason`.
fn list_omitted_paths(run: &RunReader, reason: &str) -> HashSet<PathBuf> {
    let entries = run.plan().workspace.omitted.iter().filter(|entry| entry.reason == reason);
    entries.map(|entry| Path::new(WORKSPACE).join(&entry.path)).collect()
}

/// Returns the `change` events of `run`, which must have its results.
pub fn list_recorded_changes(run: &RunReader) -> Result<Vec<FileChange>> {
    check_has_results(run)?;
    let mut changes = Vec::new();
    run.scan_events(0, EventTypeSet::from_types(&[EventType::Change]), |event| -> Result<()> {
        if let EventKind::Change(change) = event.kind {
            changes.push(*change);
        }
        Ok(())
    })?;
    Ok(changes)
}

pub(crate) fn check_has_results(run: &RunReader) -> Result<()> {
    if run.has_results() {
        Ok(())
    } else if run.state() == RunState::Live {
        Err(Error::StillLive)
    } else {
        Err(Error::NoResults)
    }
}

fn create_malformed_error(path: &TargetPath, reason: &'static str) -> Error {
    Error::Malformed { path: path.as_bytes().into(), reason }
}

/// Removes the changes at or below a path in `exclude`. It runs before validation, so that a
/// malformed path can be excluded too.
fn filter_excluded_changes(
    recorded_changes: Vec<FileChange>,
    exclude: &[PathBuf],
) -> Result<Vec<FileChange>> {
    let mut has_match = vec![false; exclude.len()];
    let mut included_changes = Vec::new();
    for change in recorded_changes {
        let target = text::unescape_path(&change.target);
        let mut is_excluded = false;
        for (index, excluded_path) in exclude.iter().enumerate() {
            if target.starts_with(excluded_path.trim_prefix(".")) {
                is_excluded = true;
                has_match[index] = true;
            }
        }
        if !is_excluded {
            included_changes.push(change);
        }
    }
    // Ignoring a misspelled path would apply the file that the user intended to exclude.
    if let Some(index) = has_match.iter().position(|has_match| !has_match) {
        return Err(Error::UnmatchedExclude(exclude[index].clone()));
    }
    Ok(included_changes)
}

/// Maps a hash from an event to its parsed form and its content's size, or to `None` if the content
/// has been deleted.
pub(crate) type ContentCache = HashMap<String, Option<(blake3::Hash, u64)>>;

/// Reads the content of `state` unless it is in `cache`, which verifies it against its hash.
pub(crate) fn resolve_version(
    run: &RunReader,
    state: &FileState,
    cache: &mut ContentCache,
) -> Result<Result<ContentVersion, MissingReason>> {
    let Some(hex) = &state.hash else { return Ok(Err(MissingReason::NotStored)) };
    if !cache.contains_key(hex) {
        let size = run.read_content(hex)?.map(|content| content.len() as u64);
        cache.insert(hex.clone(), blake3::Hash::from_hex(hex).ok().zip(size));
    }
    Ok(cache[hex]
        .map(|(hash, size)| ContentVersion { mode: state.mode, hash, size })
        .ok_or(MissingReason::Deleted))
}
