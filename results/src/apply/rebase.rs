//! Rewrites a run's changes so that they start from the files that the directory has now: merges
//! the user's edits, and restores the secrets that were withheld from the sandbox. This module does
//! not write.
//!
//! A change that cannot be rewritten is left unchanged, and `check` then reports its conflict.

use std::collections::BTreeMap;
use std::io::ErrorKind;

use alibi_schemas::error::IoContext;
use alibi_secrets::{ScreeningResult, TokenMap, contains_placeholder, mask_tokens};
use rustix::fs::Stat;

use super::directory::{DirectoryHandle, PathLookup, get_file_type};
use super::screened::{SandboxView, screen_content};
use super::user_renames::RenameFinder;
use crate::changes::{ContentVersion, VersionPair};
use crate::merge::{compute_similarity, merge_content, split_lines};
use crate::patch::{MIN_RENAME_SIMILARITY, PatchEntry, list_patch_entries};
use crate::path::split_components;
use crate::{ChangeSet, NoticeKind, Result, ReviewNotice, SkipReason, TargetPath};

#[derive(Clone, Copy, Default)]
pub(super) struct RebaseOptions<'a> {
    /// Whether the run may remove a secret that was withheld from the sandbox.
    pub removes_secrets: bool,
    pub rename_finder: Option<&'a RenameFinder<'a>>,
}

pub(super) struct RebasedChanges<'a> {
    pub changes: ChangeSet<'a>,
    /// Files in which the user's edits and the run's were combined.
    pub merged_paths: Vec<TargetPath>,
    pub notices: Vec<ReviewNotice>,
    /// The new path of each renamed file, with the metadata of its old file.
    pub rename_sources: BTreeMap<TargetPath, Stat>,
}

/// A regular file in the directory.
struct HostFile {
    path: TargetPath,
    stat: Stat,
    content: Vec<u8>,
}

/// A file from which the run removes a secret, unless it reappears in another file.
struct SecretRemoval {
    paths: [TargetPath; 2],
    host_content: Vec<u8>,
    has_scrubbed_lines: bool,
}

struct ChangeRebaser<'a, 'run> {
    original: &'a ChangeSet<'run>,
    root: &'a DirectoryHandle,
    options: RebaseOptions<'a>,
    result: RebasedChanges<'run>,
    removals: Vec<SecretRemoval>,
}

pub(super) fn rebase_changes<'run>(
    original: &ChangeSet<'run>,
    root: &DirectoryHandle,
    options: RebaseOptions,
) -> Result<RebasedChanges<'run>> {
    let result = RebasedChanges {
        changes: original.clone(),
        merged_paths: Vec::new(),
        notices: Vec::new(),
        rename_sources: BTreeMap::new(),
    };
    let mut rebaser = ChangeRebaser { original, root, options, result, removals: Vec::new() };
    let max_name_bytes = root.query_max_name_bytes();
    for entry in list_patch_entries(original)? {
        let is_too_long =
            split_components(entry.new_path.as_bytes()).any(|name| name.len() > max_name_bytes);
        let is_invalid = |error: std::io::Error| error.kind() == ErrorKind::InvalidFilename;
        if is_too_long || root.look_up_path(entry.new_path.as_bytes()).is_err_and(is_invalid) {
            rebaser.skip_paths([entry.old_path, entry.new_path], &SkipReason::NameTooLong);
        } else if ![entry.before, entry.after].iter().flatten().any(ContentVersion::is_link) {
            rebaser.rebase_entry(entry)?;
        }
    }
    rebaser.restore_moved_tokens()?;
    rebaser.skip_secret_removals();
    let mut result = rebaser.result;
    result.changes.skip_dependents();
    result.merged_paths.retain(|path| result.changes.files.contains_key(path));
    result.notices.retain(|notice| result.changes.files.contains_key(&notice.path));
    Ok(result)
}

impl ChangeRebaser<'_, '_> {
    fn read_host_file(&self, path: &TargetPath) -> Result<Option<HostFile>> {
        match self.root.look_up_path(path.as_bytes()).with_context(|| format!("inspect {path}"))? {
            PathLookup::Entry(stat)
                if get_file_type(&stat).is_file()
                    && stat.st_size.cast_unsigned() <= alibi_recorder::MAX_CONTENT_BYTES =>
            {
                let content =
                    self.root.read_file(path.as_bytes()).with_context(|| format!("read {path}"))?;
                Ok(Some(HostFile { path: path.clone(), stat, content }))
            }
            _ => Ok(None),
        }
    }

    /// Returns the user's version of the file of `entry`: at its old path, at its new one, or
    /// wherever the user has moved it.
    fn find_host_file(&self, entry: PatchEntry) -> Result<Option<HostFile>> {
        let old_path_file = self.read_host_file(entry.old_path)?;
        let (None, Some(before), Some(after)) = (&old_path_file, entry.before, entry.after) else {
            return Ok(old_path_file);
        };
        let versions = [
            self.original.read_content(entry.old_path, &before)?,
            self.original.read_content(entry.new_path, &after)?,
        ];
        if entry.old_path != entry.new_path {
            return Ok(self.read_host_file(entry.new_path)?.filter(|file| {
                let view = match screen_content(entry.old_path, &file.content) {
                    ScreeningResult::Masked(view) | ScreeningResult::Sanitized(view) => view,
                    ScreeningResult::Copied | ScreeningResult::Excluded => file.content.clone(),
                };
                versions
                    .iter()
                    .any(|version| compute_similarity(version, &view) >= MIN_RENAME_SIMILARITY)
            }));
        }
        let is_absent =
            matches!(self.root.look_up_path(entry.old_path.as_bytes()), Ok(PathLookup::Absent));
        let finder = self.options.rename_finder.filter(|_| is_absent);
        match finder.and_then(|finder| finder.find_new_path(entry.old_path, &versions)) {
            Some(path) if !self.result.changes.files.contains_key(&path) => {
                self.read_host_file(&path)
            }
            _ => Ok(None),
        }
    }

    fn rebase_entry(&mut self, entry: PatchEntry) -> Result<()> {
        let Some(host) = self.find_host_file(entry)? else { return Ok(()) };
        if host.path != *entry.new_path && host.path == *entry.old_path {
            self.result.rename_sources.insert(entry.new_path.clone(), host.stat);
        }
        let host_hash = blake3::hash(&host.content);
        let is_on_host = |version: Option<ContentVersion>| {
            version.is_some_and(|version| version.hash == host_hash)
        };
        if host.path == *entry.old_path && is_on_host(entry.before)
            || host.path == *entry.new_path && is_on_host(entry.after)
        {
            return Ok(());
        }
        let read_version = |path, version: Option<ContentVersion>| {
            version.map(|version| self.original.read_content(path, &version)).transpose()
        };
        let before = read_version(entry.old_path, entry.before)?;
        let after = read_version(entry.new_path, entry.after)?;
        // If the initial version contains secrets, `allow_secrets` exempted the file from
        // screening.
        let is_screened = before
            .as_ref()
            .is_none_or(|before| screen_content(entry.old_path, before) == ScreeningResult::Copied);
        let mut view = match screen_content(entry.old_path, &host.content) {
            _ if !is_screened => SandboxView::from_unscreened(&host.content),
            ScreeningResult::Copied => SandboxView::from_unscreened(&host.content),
            ScreeningResult::Sanitized(_) if before.is_some() => {
                SandboxView::from_scrubbed(&host.content, after.as_deref().unwrap_or_default())
            }
            ScreeningResult::Excluded if after.as_deref() != Some(&*mask_tokens(&host.content)) => {
                self.skip_paths([entry.old_path, entry.new_path], &SkipReason::SecretFile);
                return Ok(());
            }
            _ => SandboxView::from_masked(&host.content),
        };
        let after = after.map(|content| view.mask_run_content(content));

        let merged_content = match (&before, &after) {
            (Some(before), None) if *before == view.content => None,
            (None, Some(after)) if *after == view.content => Some(view.content.clone()),
            (Some(before), Some(after)) => match merge_into_view(before, &view, after) {
                None => return Ok(()),
                merged_content => merged_content,
            },
            _ => return Ok(()),
        };
        let restored_version = match &merged_content {
            None => None,
            Some(merged_content) if *merged_content == view.content => Some(host.content.clone()),
            Some(merged_content) => match view.restore_secrets(merged_content) {
                None => return Ok(()),
                restored_version => restored_version,
            },
        };
        let is_user_rename = host.path != *entry.old_path && host.path != *entry.new_path;
        let destination = if is_user_rename { &host.path } else { entry.new_path };
        if merged_content != after && merged_content.as_ref() != Some(&view.content) {
            self.result.merged_paths.push(destination.clone());
        }
        if is_user_rename {
            self.add_notice(destination, NoticeKind::RenamedFrom(entry.old_path.clone()));
        }
        if view.content != host.content {
            let restored_content = restored_version.as_deref().unwrap_or_default();
            let has_scrubbed_lines = view.has_scrubbed_lines() && restored_version.is_none();
            let mut retained_tokens = TokenMap::default();
            retained_tokens.add_tokens(restored_content);
            if has_scrubbed_lines || !has_all_tokens(&retained_tokens, &host.content) {
                let paths = [host.path.clone(), destination.clone()];
                let host_content = host.content.clone();
                self.removals.push(SecretRemoval { paths, host_content, has_scrubbed_lines });
            } else if host.path != *destination {
                self.add_notice(destination, NoticeKind::SecretMoved);
            }
        }
        self.replace_entry(entry, &host, destination, restored_version);
        Ok(())
    }

    fn replace_entry(
        &mut self,
        entry: PatchEntry,
        host: &HostFile,
        new_path: &TargetPath,
        content: Option<Vec<u8>>,
    ) {
        let changes = &mut self.result.changes;
        let hash = blake3::hash(&host.content);
        let size = host.content.len() as u64;
        let before =
            entry.before.or(entry.after).map(|version| ContentVersion { hash, size, ..version });
        let after = entry
            .after
            .zip(content)
            .map(|(version, content)| changes.add_content(version.mode, content));
        if host.path == *new_path {
            if entry.old_path == entry.new_path {
                changes.files.remove(entry.old_path);
            }
            changes.files.insert(new_path.clone(), VersionPair { before, after });
        } else {
            changes.files.insert(host.path.clone(), VersionPair { before, after: None });
            changes.files.insert(new_path.clone(), VersionPair { before: None, after });
        }
    }

    /// Only the tokens of a file that loses one are restored in other files. A placeholder that the
    /// run only copied is kept, so the sandbox cannot cause a token to be written to an arbitrary
    /// file.
    fn restore_moved_tokens(&mut self) -> Result<()> {
        let mut moved_tokens = TokenMap::default();
        for removal in &self.removals {
            moved_tokens.add_tokens(&removal.host_content);
        }
        for (path, versions) in self.result.changes.files.clone() {
            let Some(after) = versions.after.filter(|after| !after.is_link()) else { continue };
            let content = self.result.changes.read_content(&path, &after)?;
            if versions.before == versions.after || !contains_placeholder(&content) {
                continue;
            }
            let restored_content = moved_tokens.restore_tokens(&content);
            if contains_placeholder(&restored_content) {
                self.add_notice(&path, NoticeKind::Placeholder);
            }
            if restored_content != content {
                self.add_notice(&path, NoticeKind::SecretMoved);
                let after =
                    Some(self.result.changes.add_content(after.mode, restored_content.into()));
                self.result.changes.files.insert(path, VersionPair { after, ..versions });
            }
        }
        Ok(())
    }

    /// Skips the changes that remove a secret, unless `removes_secrets` is set. The record has no
    /// copy of a secret, so its removal could not be undone.
    fn skip_secret_removals(&mut self) {
        let mut pending_removals = std::mem::take(&mut self.removals);
        // A token that moved into a skipped file is not written, so its source is checked again.
        loop {
            let mut retained_tokens = TokenMap::default();
            for content in self.result.changes.list_added_contents() {
                retained_tokens.add_tokens(content);
            }
            let is_lossy = |removal: &mut SecretRemoval| {
                removal.has_scrubbed_lines
                    || !has_all_tokens(&retained_tokens, &removal.host_content)
            };
            let lossy: Vec<_> = pending_removals.extract_if(.., is_lossy).collect();
            if lossy.is_empty() {
                return;
            }
            for SecretRemoval { paths: [old_path, new_path], .. } in lossy {
                let placeholder_notice =
                    ReviewNotice { path: new_path.clone(), kind: NoticeKind::Placeholder };
                if self.result.notices.contains(&placeholder_notice) {
                    self.skip_paths([&old_path, &new_path], &SkipReason::PlaceholderOverToken);
                } else if !self.options.removes_secrets {
                    self.skip_paths([&old_path, &new_path], &SkipReason::RemovesSecret);
                }
            }
        }
    }

    fn skip_paths(&mut self, paths: [&TargetPath; 2], reason: &SkipReason) {
        for path in paths {
            self.result.changes.skip_file(path, reason.clone());
        }
    }

    fn add_notice(&mut self, path: &TargetPath, kind: NoticeKind) {
        self.result.notices.push(ReviewNotice { path: path.clone(), kind });
    }
}

fn has_all_tokens(tokens: &TokenMap, host_content: &[u8]) -> bool {
    tokens.restore_tokens(&mask_tokens(host_content)) == host_content
}

fn merge_into_view(before: &[u8], view: &SandboxView, after: &[u8]) -> Option<Vec<u8>> {
    let is_significant = |line: &&[u8]| !line.trim_ascii().is_empty();
    // A scrubbed line that an earlier apply restored appears as a blank line, which `after` may
    // lack.
    if view.has_scrubbed_lines()
        && view.content != before
        && split_lines(&view.content)
            .filter(is_significant)
            .map(<[u8]>::trim_ascii_end)
            .eq(split_lines(after).filter(is_significant).map(<[u8]>::trim_ascii_end))
    {
        return Some(view.content.clone());
    }
    merge_content(before, &view.content, after)
}
