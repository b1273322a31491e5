//! Reconstructs a file's content at any point of a run from its stored versions.

use std::collections::BTreeMap;
use std::time::Duration;

use alibi_schemas::path::resolve_path;
use alibi_schemas::text::escape_control_characters;
use alibi_schemas::{EventType, RunState, WORKSPACE};
use similar::TextDiff;

use crate::file_history::{
    EMPTY_CONTENT_HASH, FileHistory, ModificationKind, VersionHash, build_file_histories,
};
use crate::{Error, EventTypeSet, Result, RunReader};

const DIFF_TIMEOUT: Duration = Duration::from_secs(2);

/// The stored versions of one file, following renames and hard links.
pub struct FileVersions<'a> {
    run: &'a RunReader,
    path: String,
    /// The last event to consider, or `None` for the entire run.
    until_seq: Option<u64>,
    history: FileHistory,
}

impl<'a> FileVersions<'a> {
    /// Considers the events up to `until_seq`, or by default all. A relative `path` is resolved in
    /// the workspace.
    pub fn from_run(run: &'a RunReader, path: &str, until_seq: Option<u64>) -> Result<Self> {
        let path = resolve_path(WORKSPACE, path);
        let history = build_file_histories(run, until_seq)?.remove(&path).unwrap_or_default();
        Ok(Self { run, path, until_seq, history })
    }

    /// Returns the version at `until_seq`, or without that the last non-empty version, even if the
    /// file was later deleted or renamed. [`describe_caveat`](Self::describe_caveat) reports when
    /// this is not the file's final content.
    pub fn read_content(&self) -> Result<Vec<u8>> {
        self.check_is_current()?;
        let version = match self.until_seq {
            Some(_) => self.history.latest_version.as_ref(),
            None => self.history.latest_nonempty.as_ref().map(|(version, _)| version),
        };
        self.read_version(version, self.unwritten_reason())
    }

    /// Returns the content from before the run.
    pub fn read_original(&self) -> Result<Vec<u8>> {
        self.read_version(
            self.history.original.as_ref(),
            "the run created it, or did not change it",
        )
    }

    /// Returns whether the file existed before the run changed it.
    pub fn has_original(&self) -> bool {
        self.history.original.is_some()
    }

    pub fn is_deleted(&self) -> bool {
        self.history.is_deleted
    }

    /// Returns whether a version from after the run's start is recorded.
    pub fn has_written_version(&self) -> bool {
        self.history.version_seq > 0
    }

    /// Describes why the selected version may differ from the file's content at the requested
    /// point.
    pub fn describe_staleness(&self) -> Option<String> {
        match self.run.recovery_note() {
            Some(note) => Some(format!("it was {note}")),
            None => {
                self.history.unversioned_modification.map(|modification| modification.to_string())
            }
        }
    }

    /// Describes staleness, or any other reason why [`read_content`](Self::read_content) does not
    /// return the file's final state.
    pub fn describe_caveat(&self) -> Option<String> {
        let FileHistory { latest_version, latest_nonempty, is_deleted, version_seq, .. } =
            &self.history;
        let (version, seq) = latest_nonempty.as_ref()?;
        let has_gap = || self.run.has_events(EventTypeSet::from_types(&[EventType::Gap]));
        let reason = match self.describe_staleness() {
            _ if *is_deleted => "it was deleted or renamed afterwards".into(),
            Some(staleness) => staleness,
            None if self.until_seq.is_some() => return None,
            None if latest_version.as_ref() != Some(version) => "it was emptied afterwards".into(),
            None if self.run.state() == RunState::Live => "the run is still live".into(),
            None if !self.run.has_results() => "the run was interrupted afterwards".into(),
            None if has_gap() => "the run has lost events".into(),
            None => return None,
        };
        if self.run.recovery_note().is_some() {
            return Some(reason);
        }
        let seq = if self.until_seq.is_some() { version_seq.max(seq) } else { seq };
        Some(format!("this is the version recorded at event {seq}; {reason}"))
    }

    /// Returns a unified diff from the original content to the version at `until_seq` or at the
    /// end.
    pub fn format_diff(&self) -> Result<Vec<u8>> {
        self.check_is_current()?;
        let before =
            if self.history.original.is_some() { Some(self.read_original()?) } else { None };
        let after = if self.history.is_deleted {
            None
        } else {
            Some(self.read_version(self.history.latest_version.as_ref(), self.unwritten_reason())?)
        };
        // An unescaped newline in the path could forge lines of the diff.
        let path = escape_control_characters(&self.path);
        let get_label = |content: &Option<_>| if content.is_some() { &*path } else { "/dev/null" };
        let mut output = Vec::new();
        TextDiff::configure()
            .timeout(DIFF_TIMEOUT)
            .diff_lines(before.as_deref().unwrap_or_default(), after.as_deref().unwrap_or_default())
            .unified_diff()
            .header(get_label(&before), get_label(&after))
            .to_writer(&mut output)
            .expect("writing to memory cannot fail");
        Ok(output)
    }

    /// Fails if the file still exists and may have been modified after its latest version.
    fn check_is_current(&self) -> Result<()> {
        if let Some(modification) = self.history.unversioned_modification
            && self.until_seq.is_none()
            && !self.history.is_deleted
            && self.history.latest_version.is_some()
        {
            let reason = modification.to_string();
            return Err(Error::StaleContent { path: self.path.clone(), reason });
        }
        Ok(())
    }

    fn unwritten_reason(&self) -> &'static str {
        match self.until_seq {
            Some(_) => "the run had not written it by then",
            None => "the run did not write it",
        }
    }

    /// `absent_reason` is the error's reason if `version` is `None`.
    fn read_version(
        &self,
        version: Option<&VersionHash>,
        absent_reason: &'static str,
    ) -> Result<Vec<u8>> {
        let reason = match version {
            None => absent_reason,
            Some(None) => "that version was past the limits on size, or was not written by the run",
            Some(Some(hash)) => match self.run.read_content_for_display(hash)? {
                Some(content) => return Ok(content),
                None => "it has been deleted, or was omitted from the bundle",
            },
        };
        Err(Error::NoContent { path: self.path.clone(), reason })
    }
}

/// Returns the path of each file that the run wrote and did not delete, with the hash of its final
/// content if that is known.
pub fn list_written_files(run: &RunReader) -> Result<BTreeMap<String, Option<String>>> {
    let mut files = BTreeMap::new();
    for (path, history) in build_file_histories(run, None)? {
        let is_device = path.starts_with("/dev/") && history.latest_version.is_none();
        if history.is_deleted || is_device {
            continue;
        }
        let is_current = history.unversioned_modification.is_none() && history.link_group.is_none();
        files.insert(path, history.latest_version.flatten().filter(|_| is_current));
    }
    Ok(files)
}

/// Returns the path and hash of each file that exists at the end of the record and whose last
/// version is not empty. A file that was explicitly truncated after that version is excluded.
pub fn list_nonempty_files(run: &RunReader) -> Result<Vec<(String, String)>> {
    let mut files = Vec::new();
    for (path, history) in build_file_histories(run, None)? {
        let is_rewritten = history.write_seq > history.version_seq;
        let is_truncated = history
            .unversioned_modification
            .is_some_and(|modification| modification.kind != ModificationKind::Map);
        if !history.is_deleted
            && (is_rewritten || !is_truncated)
            && let Some(hash) = history.latest_version.flatten()
            && hash != EMPTY_CONTENT_HASH
        {
            files.push((path, hash));
        }
    }
    Ok(files)
}
