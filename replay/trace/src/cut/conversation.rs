//! Cuts all session files of a run at one point.

use std::collections::BTreeSet;

use alibi_recorder::RunReader;
use alibi_schemas::path::file_name;
use alibi_schemas::text::{escape_control_characters, format_count, truncate_text};
use alibi_schemas::{RewindPoint, TraceItem};

use super::codex_state::{self, CodexDatabaseKind};
use super::cutoff::Cutoff;
use super::database_copy::{DatabaseCopy, SIDECAR_SUFFIXES};
use super::error::CutError;
use super::opencode_database::OpenCodeDatabase;
use super::recorded_file::{ReadFinalFile, RecordedFile, list_recorded_files, read_final_content};
use super::selection::RecordSelection;
use super::text_file::TextFile;
use crate::input::WAL_SUFFIX;
use crate::reader::read_trace;

const MAX_WARNING_COUNT: usize = 8;
const MAX_WARNING_LENGTH: usize = 400;

type Result<T = ()> = std::result::Result<T, CutError>;

/// The content that one of the agent's files must have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CutTrace {
    /// The escaped path in the sandbox.
    pub path: String,
    /// `None` if the file must be deleted.
    pub content: Option<Vec<u8>>,
}

#[derive(Debug, Default)]
pub struct ConversationCut {
    /// Must be written in this order, because agents resume the file that was modified last.
    pub files: Vec<CutTrace>,
    /// Each way in which the conversation can differ from the one at the point.
    pub warnings: Vec<String>,
    /// The agent's own databases that are not cut. It keeps them open throughout a run.
    pub auxiliary_paths: BTreeSet<String>,
}

/// Returns the session files with which the agent of `record` resumes at `point`. They have each turn
/// before the call, and the earlier calls of its response with their results. They lack the call, the
/// text and reasoning of its response, each call that had not finished, and everything later.
pub fn cut_conversation(
    record: &RunReader,
    point: &RewindPoint,
    read_final_file: ReadFinalFile<'_>,
) -> Result<ConversationCut> {
    let files = list_recorded_files(record)?;
    let mut cutter = ConversationCutter {
        record,
        point,
        read_final_file,
        cutoff: Cutoff::from_point(record, point)?,
        cut_files: Vec::new(),
        auxiliary_paths: BTreeSet::new(),
        warnings: BTreeSet::new(),
    };
    let database_paths: BTreeSet<_> = files.iter().filter_map(find_database_path).collect();
    let mut text_files: Vec<_> =
        files.iter().filter(|file| find_database_path(file).is_none()).collect();
    let mut databases = Vec::new();
    for path in database_paths {
        databases
            .extend(cutter.open_agent_database(path, &files)?.map(|database| (path, database)));
    }

    if let Some(call_id) = &point.call {
        let call_file_index = cutter.cut_file_with_call(&text_files, call_id)?;
        let point_time = cutter.cutoff.message_time;
        let mut unsearched_databases = databases.iter_mut().filter(|_| call_file_index.is_none());
        if let Some(index) = call_file_index {
            text_files.remove(index);
        } else if let Some(cutoff) =
            unsearched_databases.find_map(|(_, database)| database.select_call(call_id, point_time))
        {
            cutter.cutoff = cutoff;
        } else {
            cutter.warnings.insert(format!(
                "no recorded session file has the call {call_id}, so the conversation is cut by time"
            ));
        }
    }
    let call_files = std::mem::take(&mut cutter.cut_files);
    for file in text_files {
        cutter.cut_file_at_cutoff(file)?;
    }
    for (path, database) in databases {
        let (copy, unfinished_call_ids) = (database.cut_rows(cutter.cutoff))
            .map_err(|error| CutError::from_file_error(path, error))?;
        cutter.warn_about_unfinished_calls(unfinished_call_ids.iter().map(String::as_str));
        cutter.add_database(path, Some(copy))?;
    }
    cutter.cut_files.extend(call_files);
    cutter.cut_codex_databases()?;
    Ok(cutter.finish())
}

/// Returns the path of the SQLite database that `file` is, or is the write-ahead log of.
fn find_database_path(file: &RecordedFile) -> Option<&str> {
    Some(file.path.trim_suffix(WAL_SUFFIX)).filter(|path| path.ends_with(".db"))
}

struct ConversationCutter<'a, 'b> {
    record: &'a RunReader,
    point: &'a RewindPoint,
    read_final_file: ReadFinalFile<'b>,
    cutoff: Cutoff,
    cut_files: Vec<CutTrace>,
    auxiliary_paths: BTreeSet<String>,
    warnings: BTreeSet<String>,
}

impl ConversationCutter<'_, '_> {
    /// Cuts the first of `files` that has `call_id`, sets the cutoff, and returns that file's index.
    fn cut_file_with_call(
        &mut self,
        files: &[&RecordedFile],
        call_id: &str,
    ) -> Result<Option<usize>> {
        for (file_index, file) in files.iter().enumerate() {
            // The transcript appends one of these to an id that an earlier file uses.
            let suffixes = [file_name(&file.path), &file.path].map(|name| format!("@{name}"));
            let local_id = suffixes.iter().find_map(|suffix| call_id.strip_suffix(suffix));
            for version_index in file.list_candidate_versions(self.point.event_count) {
                if self.cut_version_at_call(file, version_index, local_id.unwrap_or(call_id))? {
                    return Ok(Some(file_index));
                }
            }
        }
        Ok(None)
    }

    /// Returns `false` if that version of `file` does not have `call_id`.
    fn cut_version_at_call(
        &mut self,
        file: &RecordedFile,
        version_index: usize,
        call_id: &str,
    ) -> Result<bool> {
        let content = file.read_version(self.record, version_index)?;
        let trace = read_trace(&content[..]).ok().filter(|trace| !trace.is_truncated);
        let mut items = trace.into_iter().flat_map(|trace| trace.items);
        let Some((call_time, end_offset)) =
            items.find_map(|located_item| match located_item.item {
                TraceItem::ToolCall(call) if call.id == call_id => {
                    Some((call.time, located_item.end_offset))
                }
                _ => None,
            })
        else {
            return Ok(false);
        };
        let text_file = TextFile::from_content(&file.path, &content, file.is_document())?;
        if !text_file.has_conversation() {
            self.warn_about_format(&file.path);
            if ![".jsonl", ".md"].iter().any(|extension| file.path.ends_with(extension)) {
                return Ok(true);
            }
        }
        let parsed_index = text_file.find_record_index(end_offset);
        let selection = RecordSelection::from_call(&text_file.records, call_id, parsed_index);
        if let Some(call_time) = call_time {
            self.cutoff = Cutoff::from_call(call_time, selection.find_last_sibling_result_time());
        }
        if let Some(script_id) = selection.script_id {
            self.warnings.insert(format!(
                "the call {call_id} is part of the script {script_id}, so the conversation ends \
                 before that script"
            ));
        }
        self.warn_about_unfinished_calls(selection.unfinished_call_ids.iter().copied());
        let may_have_prefix = version_index == 0 && !text_file.is_document();
        let cut_content = text_file.write_selection(&selection);
        self.add_text_file(file, may_have_prefix.then_some(&content[..]), cut_content)?;
        Ok(true)
    }

    fn cut_file_at_cutoff(&mut self, file: &RecordedFile) -> Result {
        let event_count = self.point.event_count;
        let is_written_later = file.last_seq >= event_count;
        let mut has_items = false;
        for version_index in file.list_candidate_versions(event_count) {
            let content = file.read_version(self.record, version_index)?;
            let text_file = TextFile::from_content(&file.path, &content, file.is_document())?;
            if !text_file.has_conversation() {
                has_items = has_items
                    || read_trace(&content[..]).is_ok_and(|trace| !trace.items.is_empty());
                continue;
            }
            let default_end_index = match file.count_bytes_before(version_index, event_count) {
                0 => 0,
                byte_count => text_file.find_record_index(byte_count) + 1,
            };
            let selection =
                RecordSelection::from_cutoff(&text_file.records, self.cutoff, default_end_index);
            self.warn_about_unfinished_calls(selection.unfinished_call_ids.iter().copied());
            let cut_content = text_file.write_selection(&selection);
            if is_written_later || selection.has_changes() {
                let may_have_prefix = version_index == 0 && !text_file.is_document();
                self.add_text_file(file, may_have_prefix.then_some(&content[..]), cut_content)?;
            }
            return Ok(());
        }
        if has_items && is_written_later {
            self.warn_about_format(&file.path);
        }
        Ok(())
    }

    /// `first_version` is the uncut content, if that can lack what earlier runs wrote to the file.
    fn add_text_file(
        &mut self,
        file: &RecordedFile,
        first_version: Option<&[u8]>,
        cut_content: Vec<u8>,
    ) -> Result {
        let mut content = Vec::new();
        if let Some(first_version) = first_version {
            match file.read_inherited_prefix(first_version, self.read_final_file)? {
                Some(prefix) => content = prefix,
                None if self.record.plan().parent.is_some() => {
                    self.warnings.insert(format!(
                        "the run replaced or deleted {}, so it lacks the turns of earlier runs",
                        file.path
                    ));
                }
                None => {}
            }
        }
        content.extend(cut_content);
        let content = Some(content).filter(|content| !content.is_empty());
        self.cut_files.push(CutTrace { path: file.path.clone(), content });
        Ok(())
    }

    /// Returns `None` if the database at `path` did not exist at the end of the run.
    fn copy_final_database(&mut self, path: &str) -> Result<Option<DatabaseCopy>> {
        let Some(content) = read_final_content(self.read_final_file, path)? else {
            return Ok(None);
        };
        let wal = read_final_content(self.read_final_file, &format!("{path}{WAL_SUFFIX}"))?;
        let result = DatabaseCopy::from_content(&content, &wal.unwrap_or_default());
        result.map(Some).map_err(|error| CutError::from_file_error(path, error))
    }

    /// Prefers the final file, because the recorded chunks of a database and of its write-ahead log
    /// are from different instants.
    fn open_agent_database(
        &mut self,
        path: &str,
        files: &[RecordedFile],
    ) -> Result<Option<OpenCodeDatabase>> {
        let copy = match self.copy_final_database(path)? {
            Some(copy) => copy,
            None => {
                let read_recorded = |path: &str| {
                    let file = files.iter().find(|file| file.path == path);
                    file.map_or(Ok(Vec::new()), |file| file.read_last_version(self.record))
                };
                let wal = read_recorded(&format!("{path}{WAL_SUFFIX}"))?;
                DatabaseCopy::from_content(&read_recorded(path)?, &wal)
                    .map_err(|error| CutError::from_file_error(path, error))?
            }
        };
        let database = OpenCodeDatabase::from_copy(copy, self.record.summary().started)
            .map_err(|error| CutError::from_file_error(path, error))?;
        if database.is_none() {
            self.warn_about_format(path);
        }
        Ok(database)
    }

    /// Replaces the database at `path` with `copy`, or deletes it.
    fn add_database(&mut self, path: &str, copy: Option<DatabaseCopy>) -> Result {
        let content = (copy.map(DatabaseCopy::into_content).transpose())
            .map_err(|error| CutError::from_file_error(path, error))?;
        for suffix in SIDECAR_SUFFIXES {
            self.cut_files.push(CutTrace { path: format!("{path}{suffix}"), content: None });
        }
        self.cut_files.push(CutTrace { path: path.into(), content });
        Ok(())
    }

    fn cut_codex_databases(&mut self) -> Result {
        let rollouts =
            self.cut_files.iter().filter(|file| codex_state::is_rollout_path(&file.path));
        let rollouts: Vec<_> =
            rollouts.map(|file| (file.path.clone(), file.content.is_none())).collect();
        let rollout_paths: Vec<_> = rollouts.iter().map(|(path, _)| path.as_str()).collect();
        let deleted_rollouts = rollouts.iter().filter(|(_, is_deleted)| *is_deleted);
        let deleted_paths: Vec<_> = deleted_rollouts.map(|(path, _)| path.as_str()).collect();
        for (path, kind) in codex_state::list_databases(self.record, &rollout_paths)? {
            let copy = match kind {
                CodexDatabaseKind::Derived => None,
                CodexDatabaseKind::ThreadIndex => self.copy_final_database(&path)?,
                CodexDatabaseKind::Auxiliary => {
                    let suffixes = [""].into_iter().chain(SIDECAR_SUFFIXES);
                    self.auxiliary_paths.extend(suffixes.map(|suffix| format!("{path}{suffix}")));
                    continue;
                }
            };
            if let Some(copy) = &copy {
                codex_state::delete_threads(copy, &deleted_paths)
                    .map_err(|error| CutError::from_file_error(&path, error))?;
            }
            self.add_database(&path, copy)?;
        }
        Ok(())
    }

    fn warn_about_format(&mut self, path: &str) {
        self.warnings.insert(format!(
            "the format of {path} cannot be cut exactly, so it can have later turns or lack earlier ones"
        ));
    }

    fn warn_about_unfinished_calls<'a>(&mut self, call_ids: impl Iterator<Item = &'a str>) {
        self.warnings.extend(call_ids.map(|call_id| {
            format!("the call {call_id} had not finished, so it is removed from the conversation")
        }));
    }

    fn finish(self) -> ConversationCut {
        let sanitize_warning = |warning: &String| {
            escape_control_characters(&truncate_text(warning, MAX_WARNING_LENGTH)).into_owned()
        };
        let mut warnings: Vec<_> =
            self.warnings.iter().take(MAX_WARNING_COUNT).map(sanitize_warning).collect();
        if let omitted_count @ 1.. = self.warnings.len() - warnings.len() {
            let count_text = format_count(omitted_count, "more warning");
            warnings.push(format!("{count_text} about the conversation"));
        }
        ConversationCut { files: self.cut_files, warnings, auxiliary_paths: self.auxiliary_paths }
    }
}
