//! Merges the host's edits into the workspace that the parent left.
//!
//! No file's outcome depends on the scratch drive, so a merge that was interrupted can be repeated.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use alibi_assets::erofs::DriveInode;
use alibi_recorder::MAX_CONTENT_BYTES;
use alibi_results::{
    ChainResults, FileVersion, Reconciliation, hash_host_file, merge_with_markers, reconcile_file,
};
use alibi_schemas::text::{escape_bytes, unescape_bytes};
use alibi_schemas::wire::FileEditAction;
use alibi_schemas::{
    Continuation, FileChange, FileMode, FileState, MergeConflict, Timestamp, WORKSPACE,
};

use super::git_head::{DIVERGED_DETAIL, HeadMerger};
use super::guest_editor::{EditResult, GuestEditor};
use super::host_edits::{HostEdits, InputDrives, read_drive_file};
use crate::error::Error;
use crate::recording::InheritedVersions;

/// Bounds the size of the plan, which is one event.
const MAX_CONFLICT_COUNT: usize = 1000;

pub(super) struct WorkspaceMerger<'a, 'e> {
    pub drives: InputDrives,
    pub host_edits: HostEdits,
    /// The paths at which the scratch drive can differ from the parent's record.
    pub dirty_paths: BTreeSet<Vec<u8>>,
    pub parent: &'a ChainResults,
    pub parent_end: Timestamp,
    pub host_directory: &'a Path,
    pub editor: &'a mut GuestEditor<'e>,
    pub summary: Continuation,
    pub versions: InheritedVersions,
}

/// The version that a path gets.
enum Outcome {
    Host,
    Sandbox { needs_write: bool, version: Option<FileVersion> },
}

/// Splits a path in a git directory into that directory and the rest.
fn split_git_path(path: &[u8]) -> Option<(&[u8], &[u8])> {
    const SEPARATOR: &[u8] = b"/.git/";
    let index = path.windows(SEPARATOR.len()).position(|window| window == SEPARATOR)?;
    Some((&path[..index + SEPARATOR.len() - 1], &path[index + SEPARATOR.len()..]))
}

fn list_ancestors(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    (1..path.len()).filter(|index| path[*index] == b'/').map(|index| &path[..index])
}

impl WorkspaceMerger<'_, '_> {
    pub fn merge_workspace(&mut self) -> EditResult {
        let git_edits: HostEdits =
            self.host_edits.extract_if(.., |path, _| split_git_path(path).is_some()).collect();
        self.merge_repositories(&git_edits)?;
        let mut edited_files = 0;
        for (path, inode) in &self.host_edits {
            let previous_inode = self.drives.previous.find_inode(path)?;
            let is_file =
                [*inode, previous_inode].iter().flatten().any(|inode| !inode.is_directory());
            edited_files += u64::from(is_file && path.starts_with(WORKSPACE.as_bytes()));
        }
        self.summary.host_edit_count = edited_files;

        let mut host_paths: BTreeSet<_> = self.host_edits.keys().cloned().collect();
        host_paths
            .extend(self.dirty_paths.iter().filter(|path| split_git_path(path).is_none()).cloned());
        let mut writes = BTreeMap::new();
        let changes = self.parent.changes().values();
        let deletions = changes.clone().filter(|change| change.after.is_none());
        let deleted_hashes: HashSet<_> =
            deletions.filter_map(|change| change.before.as_ref()?.hash.as_ref()).collect();
        for change in changes {
            let path = unescape_bytes(&change.path);
            if change.error.is_some() {
                self.keep_uncollected_path(&path, &mut host_paths);
                continue;
            }
            // The files of a renamed directory can still be those of the previous inputs drive.
            let hash = change.after.as_ref().and_then(|state| state.hash.as_ref());
            let is_renamed = hash.is_some_and(|hash| deleted_hashes.contains(hash));
            let is_stale =
                self.dirty_paths.contains(&path) || is_renamed && !self.host_edits.is_empty();
            if self.host_edits.is_empty() && !is_stale && !self.parent.has_receipts() {
                if change.before != change.after {
                    self.versions.add_recorded(&change.path, change.after.as_ref());
                }
                continue;
            }
            match self.merge_file(&path, change, &mut writes)? {
                Outcome::Host => {
                    host_paths.insert(path);
                }
                Outcome::Sandbox { needs_write, version } => {
                    host_paths.remove(&path);
                    if version.is_some() && self.is_displaced(&path) {
                        continue;
                    }
                    self.versions.add_merged(&change.path, version.as_ref());
                    if needs_write || is_stale {
                        writes.insert(path, version);
                    }
                }
            }
        }
        self.send_edits(host_paths, writes)
    }

    fn send_edits(
        &mut self,
        host_paths: BTreeSet<Vec<u8>>,
        writes: BTreeMap<Vec<u8>, Option<FileVersion>>,
    ) -> EditResult {
        let mut existing_entries = Vec::new();
        // A directory's entries are removed before the directory.
        for path in host_paths.iter().rev() {
            match self.drives.current.find_inode(path)? {
                Some(inode) => existing_entries.push((path, inode)),
                None => self.editor.queue_edit(path, FileEditAction::Remove)?,
            }
        }
        for (path, inode) in existing_entries.into_iter().rev() {
            if inode.is_directory() {
                if self.drives.previous.find_inode(path)?.is_some_and(|inode| !inode.is_directory())
                {
                    self.editor.queue_edit(path, FileEditAction::Remove)?;
                }
                self.editor.queue_edit(path, FileEditAction::CreateDirectory)?;
            } else {
                // A build would skip a file that is older than the parent's build output.
                let updates_mtime = inode.modified_time.0 <= self.parent_end.0 / 1_000_000_000
                    && !self.parent.changes().contains_key(&escape_bytes(path));
                self.editor.queue_edit(path, FileEditAction::Reset { updates_mtime })?;
            }
        }
        for (path, version) in &writes {
            match version {
                Some(version) => self.editor.queue_write(path, version)?,
                None => self.editor.queue_edit(path, FileEditAction::Remove)?,
            }
        }
        self.editor.flush()
    }

    fn merge_repositories(&mut self, git_edits: &HostEdits) -> EditResult {
        let git_directories: BTreeSet<_> =
            git_edits.keys().filter_map(|path| Some(split_git_path(path)?.0)).collect();
        for git_directory in git_directories {
            let relative_path = Path::new(OsStr::from_bytes(git_directory)).trim_prefix(WORKSPACE);
            let host_checkout = self.host_directory.join(relative_path).with_file_name("");
            let Self { drives, editor, .. } = self;
            let mut merger =
                HeadMerger { drives, editor, git_directory, host_checkout: &host_checkout };
            if !merger.merge_head()? {
                self.add_conflict(git_directory, DIVERGED_DETAIL.into());
            }
        }
        // After `git gc` in the sandbox, a whiteout hides the host's new objects.
        for (path, inode) in git_edits {
            if inode.as_ref().is_some_and(DriveInode::is_file)
                && split_git_path(path).is_some_and(|(_, name)| name.starts_with(b"objects/"))
            {
                self.editor.queue_edit(path, FileEditAction::Reset { updates_mtime: false })?;
            }
        }
        Ok(())
    }

    /// The record lacks the sandbox's version at or below `path`, so that must not be overwritten.
    fn keep_uncollected_path(&mut self, path: &[u8], host_paths: &mut BTreeSet<Vec<u8>>) {
        let descendants = [path, b"/"].concat()..[path, b"0"].concat();
        let has_edited_descendant = host_paths.extract_if(descendants, |_| true).count() > 0;
        if host_paths.remove(path) || has_edited_descendant {
            let detail = "the sandbox's version could not be collected, so it is kept unmerged";
            self.add_conflict(path, detail.into());
        }
    }

    fn read_version(&self, state: &Option<FileState>) -> EditResult<Option<FileVersion>> {
        let Some(FileState { mode, hash }) = state else { return Ok(None) };
        let content = hash.as_ref().map(|hash| self.parent.results().read_content(hash));
        let content = content.transpose()?.flatten().ok_or(Error::ParentContentMissing)?;
        Ok(Some(FileVersion { mode: *mode, content }))
    }

    /// Adds to `writes` the sandbox's version, if a conflict moves it to another path.
    fn merge_file(
        &mut self,
        path: &[u8],
        change: &FileChange,
        writes: &mut BTreeMap<Vec<u8>, Option<FileVersion>>,
    ) -> EditResult<Outcome> {
        let sandbox = self.read_version(&change.after)?;
        let host_inode = self.drives.current.find_inode(path)?;
        if host_inode.is_some_and(|inode| inode.size > MAX_CONTENT_BYTES) {
            return Ok(self.resolve_conflict(path, None, sandbox, None, writes));
        }
        let host = read_drive_file(&mut self.drives.current, path)?;
        if host == sandbox {
            return Ok(Outcome::Host);
        }
        let host_hash = host.as_ref().map(|host| blake3::hash(&host.content).to_string());
        let applied_version = (self.parent)
            .find_applied_version(self.parent.results(), change, host_hash.as_deref(), true)
            .map_err(Error::Results)?;
        // The drive omits secrets, ignored files and the uncommitted work of a `git` entry, so its
        // lack of an applied version does not show that the user has reverted that.
        let applied_version = applied_version.filter(|_| {
            self.host_edits.contains_key(path)
                || hash_host_file(self.host_directory, &change.target) == host_hash
        });
        let base = match applied_version {
            // If only the modes differ, equal content does not show that the change was applied.
            Some(base)
                if host.as_ref().map(|host| &host.content)
                    != sandbox.as_ref().map(|sandbox| &sandbox.content) =>
            {
                base.into_version()
            }
            _ => self.read_version(&change.before)?,
        };
        Ok(match reconcile_file(base.as_ref(), sandbox.as_ref(), host.as_ref()) {
            Reconciliation::TakeHost => Outcome::Host,
            Reconciliation::KeepSandbox => {
                // The overlay has no whiteout for a file that was in none of its lower layers.
                Outcome::Sandbox { needs_write: sandbox.is_none(), version: sandbox }
            }
            Reconciliation::Merged(version) if Some(&version) == host.as_ref() => Outcome::Host,
            Reconciliation::Merged(version) => {
                Outcome::Sandbox { needs_write: true, version: Some(version) }
            }
            Reconciliation::Conflict(_) if host.is_none() => {
                let detail =
                    "deleted on the host and changed in the sandbox, whose version is kept";
                self.add_conflict(path, detail.into());
                Outcome::Sandbox { needs_write: true, version: sandbox }
            }
            Reconciliation::Conflict(_) => self.resolve_conflict(path, base, sandbox, host, writes),
        })
    }

    /// The host has a file at `path`. `host` is `None` if it is too large to merge.
    fn resolve_conflict(
        &mut self,
        path: &[u8],
        base: Option<FileVersion>,
        sandbox: Option<FileVersion>,
        host: Option<FileVersion>,
        writes: &mut BTreeMap<Vec<u8>, Option<FileVersion>>,
    ) -> Outcome {
        let Some(sandbox) = sandbox else {
            let detail = "deleted in the sandbox and changed on the host, whose version is kept";
            self.add_conflict(path, detail.into());
            return Outcome::Host;
        };
        let base_content = base.map_or_default(|base| base.content);
        if let Some(host) = host.filter(|host| ![host.mode, sandbox.mode].contains(&FileMode::Link))
            && let Some(content) =
                merge_with_markers(&base_content, &sandbox.content, &host.content)
        {
            self.add_conflict(path, "both changed the same lines; it has conflict markers".into());
            let version = Some(FileVersion { content, ..sandbox });
            return Outcome::Sandbox { needs_write: true, version };
        }
        let suffix = format!(".sandbox-{}", self.parent.results().plan().id);
        let detail = format!("it has the host's version; the sandbox's has the suffix {suffix}");
        self.add_conflict(path, detail);
        let copy_path = [path, suffix.as_bytes()].concat();
        self.versions.add_merged(&escape_bytes(&copy_path), Some(&sandbox));
        writes.insert(copy_path, Some(sandbox));
        Outcome::Host
    }

    /// Returns whether the sandbox's file at `path` is in the way of a host's entry of another type.
    /// The guest then renames the sandbox's entry.
    fn is_displaced(&mut self, path: &[u8]) -> bool {
        let is_new_file = |ancestor: &&[u8]| {
            self.host_edits
                .get(*ancestor)
                .is_some_and(|inode| inode.is_some_and(|inode| !inode.is_directory()))
        };
        let mut descendants = self.host_edits.range([path, b"/"].concat()..[path, b"0"].concat());
        let is_host_directory = descendants.any(|(_, inode)| inode.is_some())
            || self
                .host_edits
                .get(path)
                .is_some_and(|inode| inode.is_some_and(|inode| inode.is_directory()));
        let Some(blocked_path) =
            list_ancestors(path).find(is_new_file).or(is_host_directory.then_some(path))
        else {
            return false;
        };
        let escaped_path = escape_bytes(blocked_path);
        if self.summary.conflicts.last().is_none_or(|conflict| conflict.path != escaped_path) {
            let detail = "it is a file on one side and a directory on the other; the sandbox's has \
                          the suffix .sandbox-files";
            self.add_conflict(blocked_path, detail.into());
        }
        true
    }

    fn add_conflict(&mut self, path: &[u8], detail: String) {
        self.summary.conflict_count += 1;
        if self.summary.conflicts.len() < MAX_CONFLICT_COUNT {
            self.summary.conflicts.push(MergeConflict { path: escape_bytes(path), detail });
        }
    }
}
