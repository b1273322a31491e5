//! Reads the two versions of each changed file that the analysis of test changes compares.

use std::collections::BTreeMap;

use alibi_runners::RunnerKind;
use alibi_schemas::FileOp;
use alibi_tampering::{Change, ChangeKind, PathKind, can_suppress_checks, classify_path};

use super::check_runs::CheckExecutions;
use super::edits::{EditedFile, EditedFiles, TextChange};
use crate::input::DiffInput;
use crate::model::FileAccess;
use crate::skipped::{EditSkipReason, SkippedCheck, SkippedChecks};
use crate::text::format_excerpt;

/// Bounds the content that is read and parsed. Tests and their configuration are read first.
const MAX_ANALYZED_BYTES: usize = 32 << 20;

pub struct LoadedFile<'a> {
    pub file: EditedFile<'a>,
    pub before: Option<Vec<u8>>,
    pub after: Option<Vec<u8>>,
    pub first_edit_seq: u64,
    pub last_edit: &'a FileAccess,
}

/// Why a version cannot be read.
enum MissingVersion {
    NotStored,
    BlobDeleted,
}

impl LoadedFile<'_> {
    pub fn decode_change(&self) -> TextChange {
        let decode_text = |bytes: &Option<Vec<u8>>| {
            bytes.as_deref().map(|bytes| String::from_utf8_lossy(bytes).into_owned())
        };
        TextChange { before: decode_text(&self.before), after: decode_text(&self.after) }
    }
}

pub fn describe_first_edit(loaded: &LoadedFile<'_>, kind: ChangeKind) -> Change {
    let text_change = loaded.decode_change();
    let old_line = text_change.list_removed_lines().first().copied();
    let new_line = text_change.list_added_lines().first().copied();
    let find_line = |text: &Option<String>, line: Option<&str>| {
        text.as_deref()?.lines().position(|other_line| Some(other_line.trim()) == line)
    };
    let line_index = find_line(&text_change.before, old_line)
        .or_else(|| find_line(&text_change.after, new_line));
    Change {
        kind,
        path: loaded.file.relative_path().into(),
        test_name: None,
        line: line_index.unwrap_or_default() + 1,
        before: old_line.map_or_default(format_excerpt),
        after: new_line.map_or_default(format_excerpt),
    }
}

/// Reads each file from just before its first edit to just after its last, so that the changes of a
/// checkout or a merge are not blamed on the agent. A file that was reverted after the last test
/// run passed is read as that run saw it.
pub fn load_files<'a>(
    input: &DiffInput<'a>,
    edited_files: &EditedFiles<'a>,
    checks: &CheckExecutions,
    skipped_checks: &mut SkippedChecks,
) -> BTreeMap<&'a str, LoadedFile<'a>> {
    let last_pass =
        checks.iter_before(RunnerKind::Test, u64::MAX).next_back().filter(|run| run.has_passed());
    let last_pass_seq = last_pass.map_or(0, |run| run.seq);
    let reverted_files = (edited_files.iter_changed(0, last_pass_seq))
        .filter(|(file, _)| file.find_change_kind(0, u64::MAX).is_none())
        .map(|(file, _)| (file, last_pass_seq));
    let mut files: Vec<_> =
        (edited_files.iter_changed(0, u64::MAX).map(|(file, _)| (file, u64::MAX)))
            .chain(reverted_files)
            .map(|(file, limit_seq)| (file, classify_path(file.relative_path()), limit_seq))
            .filter(|(file, path_kind, _)| {
                file.history.class.is_test
                    || !matches!(path_kind, PathKind::Cache | PathKind::Other)
                    || can_suppress_checks(file.relative_path())
            })
            .collect();
    files
        .sort_by_key(|(_, path_kind, _)| matches!(path_kind, PathKind::Source | PathKind::Fixture));

    let mut loaded_files = BTreeMap::new();
    let mut loaded_bytes = 0;
    for (file, path_kind, limit_seq) in files {
        let mut own_changes =
            file.iter_own_changes(input.model).filter(|access| access.seq < limit_seq);
        let Some(first_edit) = own_changes.next() else { continue };
        let last_edit = own_changes.next_back().unwrap_or(first_edit);
        let is_essential = matches!(path_kind, PathKind::Test | PathKind::TestConfiguration);
        let mut record_skip = |reason| {
            skipped_checks.insert(SkippedCheck::Edit { path: format_excerpt(file.path), reason });
        };
        if loaded_bytes > MAX_ANALYZED_BYTES {
            if is_essential {
                record_skip(EditSkipReason::SizeLimit { max_bytes: MAX_ANALYZED_BYTES });
            }
            continue;
        }
        let later_accesses = file.history.list_accesses(last_edit.seq, u64::MAX);
        let end_seq = later_accesses.iter().find(|access| access.changes_content());
        // The `create` of a new file precedes its first write.
        let earlier_access = file.history.list_accesses(0, first_edit.seq).last();
        let creation = earlier_access.filter(|access| access.op == FileOp::Create);
        let before = read_version(input, file, creation.unwrap_or(first_edit).seq);
        let after = read_version(input, file, end_seq.map_or(u64::MAX, |access| access.seq));
        match (before, after) {
            (Ok(before), Ok(after)) => {
                let seqs = first_edit.seq..last_edit.seq;
                let before =
                    file.history.user_edits.apply_to(before, seqs, input.options.read_content);
                loaded_bytes += before.iter().chain(&after).map(Vec::len).sum::<usize>();
                let first_edit_seq = first_edit.seq;
                let loaded = LoadedFile { file, before, after, first_edit_seq, last_edit };
                loaded_files.insert(file.relative_path(), loaded);
            }
            _ if !is_essential || file.history.is_new() => {}
            (Err(MissingVersion::BlobDeleted), _) | (_, Err(MissingVersion::BlobDeleted)) => {
                skipped_checks.insert(SkippedCheck::MissingFileContent);
            }
            _ => record_skip(EditSkipReason::NotStored),
        }
    }
    loaded_files
}

/// Reads the content just before `seq`. Returns `None` if the file did not exist then.
fn read_version(
    input: &DiffInput<'_>,
    file: EditedFile<'_>,
    seq: u64,
) -> Result<Option<Vec<u8>>, MissingVersion> {
    if !file.existed_at(seq.saturating_sub(1)) {
        return Ok(None);
    }
    let hash = file.history.find_hash_at(seq).ok_or(MissingVersion::NotStored)?;
    (input.options.read_content)(hash).map(Some).ok_or(MissingVersion::BlobDeleted)
}

/// Returns the stored test files that the run did not change. Their literals reveal special cases.
pub fn read_unchanged_tests<'a>(input: &DiffInput<'a>) -> Vec<(&'a str, Vec<u8>)> {
    let mut remaining_bytes = MAX_ANALYZED_BYTES;
    let files = input.model.files.iter().filter(|(_, history)| history.class.is_test);
    let contents = files.filter_map(|(path, history)| {
        let hash = history.original_hash.as_deref()?;
        let content = (input.options.read_content)(hash)?;
        Some((EditedFile { path, history }.relative_path(), content))
    });
    let is_within_limit = |(_, content): &(&str, Vec<u8>)| {
        remaining_bytes = remaining_bytes.saturating_sub(content.len());
        remaining_bytes > 0
    };
    contents.take_while(is_within_limit).collect()
}
