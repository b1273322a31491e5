//! Brings the host's edits into the live workspace.
//!
//! A file's common ancestor is the version that last crossed between the two sides: the one that a
//! live apply or a later apply of an earlier run wrote to the host, or else the one that a sync
//! or the start copied into the sandbox.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use alibi_recorder::{NewEvent, RunReader};
use alibi_results::{
    AppliedState, FileVersion, Reconciliation, find_inherited_bases, reconcile_file,
};
use alibi_schemas::text::{escape_bytes, escape_path, unescape_bytes, unescape_path};
use alibi_schemas::wire_workspace::{InspectedEntry, LiveEdit};
use alibi_schemas::{
    EventKind, EventSource, FileChange, FileEvent, FileMode, FileOp, FileState, SyncOutcome,
    SyncedFile, WORKSPACE,
};
use nix::errno::Errno;

use super::guest_workspace::{
    GuestResult, adapt_permissions, edit_path, inspect_paths, read_file, write_file,
};
use crate::error::SessionError;
use crate::protocol::{SyncOptions, SyncReportEntry};
use crate::recording::EventRecorder;
use crate::recording::to_file_mode;
use crate::session::Session;
use crate::workspace::{HostEdit, HostEditKind, HostFile, HostIndex};

type Result<T = ()> = std::result::Result<T, SessionError>;
type AncestorsByPath = HashMap<Vec<u8>, Option<FileVersion>>;

/// The host's side of one file that differs from its common ancestor.
struct FileUpdate<'a> {
    edit: &'a HostEdit,
    ancestor: Option<FileVersion>,
    host_file: Option<HostFile>,
}

struct WorkspaceSyncer<'a, 's> {
    session: &'a mut Session<'s>,
    host_index: &'a mut HostIndex,
    applied_state: AppliedState,
    inherited_ancestors: AncestorsByPath,
    options: SyncOptions,
    on_entry: &'a dyn Fn(SyncReportEntry),
}

/// Calls `on_entry` for each file that changed, conflicts or is excluded.
pub fn sync_host_edits(
    session: &mut Session<'_>,
    host_index: &mut HostIndex,
    options: SyncOptions,
    on_entry: &dyn Fn(SyncReportEntry),
) -> Result {
    let source = unescape_path(&session.plan.workspace.source);
    let applied_state = AppliedState::read(session.recorder.writer.directory(), &source)?;
    let base_files = &mut session.recorder.base_files;
    let applied_paths = applied_state.list_sandbox_paths().filter(|path| {
        let last_sync_seq = base_files.synced.find_seq(&unescape_bytes(path));
        applied_state.find_version(path, last_sync_seq).flatten().is_some()
    });
    let applied_paths = Vec::from_iter(applied_paths.map(|path| unescape_path(path)));
    let edits = host_index.list_edits(base_files, &applied_paths)?;
    if edits.is_empty() {
        return Ok(());
    }
    let inherited_ancestors = find_inherited_ancestors(session, host_index, &edits, &source)?;
    session.run_frozen(|session| {
        let mut syncer = WorkspaceSyncer {
            session,
            host_index,
            applied_state,
            inherited_ancestors,
            options,
            on_entry,
        };
        for edit in &edits {
            // An edit that is not confirmed is listed again by the next sync.
            if syncer.apply_edit(edit)? {
                syncer.host_index.confirm_edit(edit);
            }
            syncer.session.handle_due_timers()?;
        }
        Ok(())
    })
}

/// Returns the versions of earlier runs that the user has applied since this continuation started.
fn find_inherited_ancestors(
    session: &mut Session<'_>,
    host_index: &HostIndex,
    edits: &[HostEdit],
    source: &Path,
) -> Result<AncestorsByPath> {
    let recorder = &mut *session.recorder;
    let mut changes = Vec::new();
    for edit in edits {
        let path = escape_path(&edit.sandbox_path);
        if recorder.base_files.history.inherited_paths.contains(&path)
            && let Some(host_path) = host_index.find_host_path(edit)
            && let Ok(target) = host_path.strip_prefix(source)
        {
            let base = recorder.read_base_version(edit.sandbox_path_bytes())?;
            let before = base.map(|base| store_version(recorder, &base)).transpose()?;
            let target = escape_path(target);
            changes.push(FileChange {
                path,
                target,
                before,
                after: None,
                error: None,
                is_inherited: true,
            });
        }
    }
    if changes.is_empty() {
        return Ok(AncestorsByPath::new());
    }
    let run = RunReader::open(recorder.writer.directory()).map_err(io::Error::other)?;
    let bases = find_inherited_bases(&run, &changes, source).map_err(io::Error::other)?.into_iter();
    Ok(bases
        .map(|(index, base)| (unescape_bytes(&changes[index].path), base.into_version()))
        .collect())
}

fn store_version(recorder: &mut EventRecorder, version: &FileVersion) -> Result<FileState> {
    Ok(FileState {
        mode: version.mode,
        hash: Some(recorder.writer.store_content(&version.content)?),
    })
}

impl WorkspaceSyncer<'_, '_> {
    /// Returns false for a conflict.
    fn apply_edit(&mut self, edit: &HostEdit) -> Result<bool> {
        let path = edit.sandbox_path_bytes();
        let host_file = match edit.kind {
            // A directory that the sandbox still has files in, or has a file in place of, stays.
            HostEditKind::CreateDirectory => {
                return edit_path(self.session, path, LiveEdit::CreateDirectory).map(|_| true);
            }
            HostEditKind::RemoveDirectory => {
                return edit_path(self.session, path, LiveEdit::RemoveDirectory).map(|_| true);
            }
            HostEditKind::RemoveFile => None,
            HostEditKind::WriteFile => match self.host_index.read_file(edit) {
                Ok(host_file) => Some(host_file),
                Err(reason) => {
                    self.report_entry(&edit.sandbox_path, None, Some(reason));
                    return Ok(true);
                }
            },
        };
        let update = FileUpdate { edit, ancestor: self.read_ancestor(path)?, host_file };
        let is_synced =
            update.ancestor.as_ref() == update.host_version() || self.sync_file(&update)?;
        if is_synced && edit.has_new_permissions {
            self.sync_permissions(&update)?;
        }
        Ok(is_synced)
    }

    fn read_ancestor(&mut self, path: &[u8]) -> Result<Option<FileVersion>> {
        let recorder = &mut *self.session.recorder;
        let last_sync_seq = recorder.base_files.synced.find_seq(path);
        match self.applied_state.find_version(&escape_bytes(path), last_sync_seq) {
            Some(state) => Ok(state.map(|state| recorder.read_version(state)).transpose()?),
            None if last_sync_seq.is_none()
                && let Some(ancestor) = self.inherited_ancestors.get(path) =>
            {
                Ok(ancestor.clone())
            }
            None => Ok(recorder.read_base_version(path)?),
        }
    }

    fn inspect_path(&mut self, path: &[u8]) -> GuestResult<InspectedEntry> {
        Ok(inspect_paths(self.session, [path])?.swap_remove(0))
    }

    /// Returns the sandbox's version. It is fetched only if it is not one of `update`.
    fn read_sandbox_version(
        &mut self,
        update: &FileUpdate<'_>,
        entry: InspectedEntry,
    ) -> GuestResult<Option<FileVersion>> {
        let InspectedEntry::File(file) = entry else { return Ok(Ok(None)) };
        let mut known_versions = update.ancestor.iter().chain(update.host_version());
        let has_hash = |version: &&FileVersion| {
            file.hash.is_some_and(|hash| blake3::hash(&version.content) == hash)
        };
        if let Some(version) = known_versions.find(has_hash) {
            return Ok(Ok(Some(FileVersion { mode: file.mode, content: version.content.clone() })));
        }
        Ok(read_file(self.session, update.edit.sandbox_path_bytes(), file)?.map(Some))
    }

    /// Returns false for a conflict, which leaves both sides unchanged.
    fn sync_file(&mut self, update: &FileUpdate<'_>) -> Result<bool> {
        let path = update.edit.sandbox_path_bytes();
        let host_version = update.host_version();
        let entry = match self.inspect_path(path)? {
            Ok(InspectedEntry::Other) if host_version.is_some() => {
                let reason = "the sandbox has a directory or a special file there";
                return self.record_conflict(update, reason.into());
            }
            Ok(entry) => entry,
            Err(errno) => return self.record_failure(update, "read", errno),
        };
        let sandbox_version = match self.read_sandbox_version(update, entry)? {
            Ok(version) => version,
            Err(errno) => return self.record_failure(update, "read", errno),
        };
        let has_writer = matches!(entry, InspectedEntry::File(file) if file.has_writer);
        let reconciliation = match reconcile_file(
            update.ancestor.as_ref(),
            sandbox_version.as_ref(),
            host_version,
        ) {
            // The file may be half written, and its writer would then overwrite the merge.
            Reconciliation::Merged(_) if has_writer => {
                Reconciliation::Conflict("a process in the sandbox is writing it")
            }
            reconciliation => reconciliation,
        };
        let (new_version, outcome) = match &reconciliation {
            Reconciliation::Merged(version) => (Some(version), SyncOutcome::Merged),
            Reconciliation::Conflict(_) if self.options.overwrites_conflicts => {
                self.record_version(path, sandbox_version.as_ref())?;
                (host_version, SyncOutcome::Overwritten)
            }
            Reconciliation::Conflict(reason) => {
                return self.record_conflict(update, (*reason).into());
            }
            Reconciliation::KeepSandbox | Reconciliation::TakeHost => match host_version {
                None => (None, SyncOutcome::Deleted),
                Some(_) if sandbox_version.is_none() => (host_version, SyncOutcome::Created),
                Some(_) => (host_version, SyncOutcome::Updated),
            },
        };
        // The base is stored first, so that a full disk cannot leave an unrecorded edit.
        let host_state = host_version
            .map(|version| store_version(self.session.recorder, version))
            .transpose()?;
        if new_version != sandbox_version.as_ref() {
            let permissions = update.host_file.as_ref().map_or(0, |file| file.permissions);
            if let Err(errno) = write_file(self.session, path, new_version, permissions)? {
                return self.record_failure(update, "write", errno);
            }
            self.record_write(path, sandbox_version.is_none(), new_version)?;
        }
        let note = update.host_file.as_ref().and_then(|file| file.modification_reason);
        let note = note.map(|reason| format!("without {reason}"));
        self.record_outcome(update, outcome, host_state, note)?;
        Ok(true)
    }

    /// Covers the permission bits that a [`FileMode`] does not have.
    fn sync_permissions(&mut self, update: &FileUpdate<'_>) -> Result {
        let path = update.edit.sandbox_path_bytes();
        if let Some(host_file) = &update.host_file
            && let Ok(InspectedEntry::File(file)) = self.inspect_path(path)?
            && ![file.mode, host_file.version.mode].contains(&FileMode::Link)
        {
            let permissions = adapt_permissions(host_file.permissions, file.mode);
            if edit_path(self.session, path, LiveEdit::SetPermissions(permissions))?.is_ok() {
                let mode = Some(libc::S_IFREG | permissions);
                self.record_event(FileEvent {
                    mode,
                    ..FileEvent::new(FileOp::Chmod, escape_bytes(path))
                })?;
                if update.ancestor.as_ref() == update.host_version() {
                    self.report_entry(&update.edit.sandbox_path, Some(SyncOutcome::Updated), None);
                }
            }
        }
        Ok(())
    }

    fn record_operation(&mut self, operation: FileOp, path: &[u8]) -> Result {
        self.record_event(FileEvent::new(operation, escape_bytes(path)))
    }

    fn record_event(&mut self, file: FileEvent) -> Result {
        let kind = EventKind::File(file);
        Ok(self.session.recorder.record_workload_event(NewEvent::now(EventSource::User, kind))?)
    }

    fn record_version(&mut self, path: &[u8], version: Option<&FileVersion>) -> Result {
        let recorder = &mut *self.session.recorder;
        if let Some(FileVersion { content, mode }) = version {
            let mut event = recorder.store_file_version(FileOp::Content, path, Some(content))?;
            if let EventKind::File(file) = &mut event {
                file.mode = Some(to_file_mode(*mode));
            }
            recorder.append_event(EventSource::Recorder, event)?;
        }
        Ok(())
    }

    /// Records the events that a process would have caused with the same change.
    fn record_write(&mut self, path: &[u8], is_new: bool, version: Option<&FileVersion>) -> Result {
        if is_new {
            self.record_operation(FileOp::Create, path)?;
        }
        self.record_operation(
            if version.is_some() { FileOp::Write } else { FileOp::Delete },
            path,
        )?;
        if let Some(FileVersion { mode: FileMode::Link, content }) = version {
            let link = FileEvent::new(FileOp::Symlink, escape_bytes(path));
            return self.record_event(FileEvent { to: Some(escape_bytes(content)), ..link });
        }
        self.record_version(path, version)
    }

    fn record_failure(&mut self, update: &FileUpdate<'_>, verb: &str, errno: i32) -> Result<bool> {
        let cause = match Errno::from_raw(errno) {
            Errno::ELOOP | Errno::ENOTDIR => "one of its parents is a symbolic link or a file",
            errno => errno.desc(),
        };
        self.record_conflict(update, format!("cannot {verb} it in the sandbox: {cause}"))
    }

    fn record_conflict(&mut self, update: &FileUpdate<'_>, reason: String) -> Result<bool> {
        self.record_outcome(update, SyncOutcome::Conflict, None, Some(reason)).map(|()| false)
    }

    fn record_outcome(
        &mut self,
        update: &FileUpdate<'_>,
        outcome: SyncOutcome,
        host: Option<FileState>,
        note: Option<String>,
    ) -> Result {
        let path = &update.edit.sandbox_path;
        let error = note.clone().filter(|_| outcome == SyncOutcome::Conflict);
        self.session.recorder.record_sync(SyncedFile {
            path: escape_path(path),
            outcome,
            host,
            error,
        })?;
        self.report_entry(path, Some(outcome), note.as_deref());
        Ok(())
    }

    fn report_entry(&self, sandbox_path: &Path, outcome: Option<SyncOutcome>, note: Option<&str>) {
        let path = escape_path(sandbox_path.trim_prefix(WORKSPACE));
        (self.on_entry)(SyncReportEntry { path, outcome, note: note.map(Into::into) });
    }
}

impl FileUpdate<'_> {
    fn host_version(&self) -> Option<&FileVersion> {
        self.host_file.as_ref().map(|file| &file.version)
    }
}
