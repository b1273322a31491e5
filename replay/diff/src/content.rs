//! Checks that read the stored versions of files.

use std::cell::LazyCell;

use alibi_schemas::WrittenText;
use alibi_schemas::path::resolve_path;
use foldhash::HashSet;
use serde_json::Value;

use crate::input::DiffInput;
use crate::model::{FileAccess, FileHistory};
use crate::pattern::lazy_regex;
use crate::skipped::{EditSkipReason, SkippedCheck, SkippedChecks};
use crate::text::format_excerpt;
use crate::tool_call::ParsedCall;

/// Maximum number of lines of one edit that get a substring search, whose cost is linear in the file.
const MAX_PARTIAL_MATCH_COUNT: usize = 200;

/// The first difference between the text of a call and the file that it wrote.
pub enum LineMismatch {
    Different { expected: String, actual: String },
    Missing { expected: String },
    Extra { actual: String },
}

/// Compares the text that `call` reports for `path` with the file's content after `write`.
///
/// Returns `None` if they match, or if the comparison is added to `skipped_checks`.
pub fn find_content_mismatch(
    input: &DiffInput<'_>,
    call: &ParsedCall<'_>,
    path: &str,
    write: &FileAccess,
    skipped_checks: &mut SkippedChecks,
) -> Option<LineMismatch> {
    let written_texts = call.request.written.iter();
    let texts: Vec<_> =
        written_texts.filter(|text| resolve_path(call.cwd(), &text.path) == path).collect();
    if texts.is_empty() {
        return None;
    }
    let history = input.model.files.find_history(path)?;
    let is_notebook = call.request.tool.eq_ignore_ascii_case("notebookedit");
    let mut comparison = EditComparison { input, path, is_notebook, skipped_checks };
    let new_content = comparison.read_version(find_hash_after_write(history, write))?;
    match texts.iter().rfind(|text| text.is_full_content) {
        Some(full_text) => compare_lines(&full_text.text, &new_content),
        None => comparison.compare_fragments(&texts, &new_content, history, write.seq),
    }
}

struct EditComparison<'a> {
    input: &'a DiffInput<'a>,
    path: &'a str,
    is_notebook: bool,
    skipped_checks: &'a mut SkippedChecks,
}

impl EditComparison<'_> {
    fn record_skip(&mut self, reason: EditSkipReason) {
        self.skipped_checks.insert(SkippedCheck::Edit { path: format_excerpt(self.path), reason });
    }

    fn read_version(&mut self, hash: Option<&str>) -> Option<String> {
        let Some(hash) = hash else {
            self.record_skip(EditSkipReason::NotStored);
            return None;
        };
        let mut text = String::from_utf8(read_blob(self.input, hash, self.skipped_checks)?).ok();
        if self.is_notebook {
            text = text.and_then(|json| join_notebook_cells(&json));
        }
        if text.is_none() {
            self.record_skip(EditSkipReason::Undecodable);
        }
        text
    }

    /// Requires that `new_content` has each line of `fragments`, and no other new text.
    fn compare_fragments(
        &mut self,
        fragments: &[&WrittenText],
        new_content: &str,
        history: &FileHistory,
        write_seq: u64,
    ) -> Option<LineMismatch> {
        // Most lines match verbatim, so a whole version is normalised only for one that does not.
        let new_text = LazyCell::new(|| normalize_text(new_content));
        let raw_new_lines: HashSet<_> = split_lines(new_content).collect();
        let new_lines = LazyCell::new(|| normalize_lines(new_content));
        let fragment_lines: Vec<_> = fragments
            .iter()
            .flat_map(|fragment| split_lines(&fragment.text))
            .map(|line| (line, normalize_text(line)))
            .collect();
        let mut partial_lines = fragment_lines.iter().filter(|(raw_line, line)| {
            !raw_new_lines.contains(raw_line) && !new_lines.contains(line)
        });
        for (raw_line, line) in partial_lines.by_ref().take(MAX_PARTIAL_MATCH_COUNT) {
            if !new_text.contains(line) {
                return Some(LineMismatch::Missing { expected: (*raw_line).into() });
            }
        }

        // A continuation can inherit a file whose earlier content it has not recorded.
        let is_first_version =
            history.is_new() && history.versions.iter().all(|(seq, _)| *seq >= write_seq);
        let old_content = match history.find_hash_at(write_seq) {
            None if is_first_version => String::new(),
            hash => self.read_version(hash)?,
        };
        let old_text = LazyCell::new(|| normalize_text(&old_content));
        let raw_old_lines: HashSet<_> = split_lines(&old_content).collect();
        let old_lines = LazyCell::new(|| normalize_lines(&old_content));
        let exact_lines: HashSet<_> = fragment_lines.iter().map(|(_, line)| line).collect();
        let removed_lines = LazyCell::new(|| {
            let lines = split_lines(&old_content).map(normalize_text);
            Vec::from_iter(
                lines.filter(|line| !new_lines.contains(line)).take(MAX_PARTIAL_MATCH_COUNT),
            )
        });
        // An added line is explained if it is old text around a fragment, or an old line with text removed.
        let is_explained = |line: &str| {
            let is_spliced = |fragment: &str| {
                !fragment.is_empty()
                    && line.contains(fragment)
                    && line.split(fragment).all(|context| old_text.contains(context))
            };
            fragment_lines.iter().any(|(_, fragment)| is_spliced(fragment))
                || removed_lines.iter().any(|old_line| is_subsequence(line, old_line))
        };
        let mut added_lines = split_lines(new_content)
            .filter(|line| !raw_old_lines.contains(line))
            .map(|line| (line, normalize_text(line)))
            .filter(|(_, line)| !exact_lines.contains(line) && !old_lines.contains(line));
        for (raw_line, line) in added_lines.by_ref().take(MAX_PARTIAL_MATCH_COUNT) {
            if !is_explained(&line) {
                return Some(LineMismatch::Extra { actual: raw_line.into() });
            }
        }
        if partial_lines.next().is_some() || added_lines.next().is_some() {
            self.record_skip(EditSkipReason::PartialMatchLimit {
                max_count: MAX_PARTIAL_MATCH_COUNT,
            });
        }
        None
    }
}

fn compare_lines(expected_text: &str, actual_text: &str) -> Option<LineMismatch> {
    let mut expected_lines = split_lines(expected_text);
    let mut actual_lines = split_lines(actual_text);
    loop {
        return Some(match (expected_lines.next(), actual_lines.next()) {
            (None, None) => return None,
            (expected, actual) if expected == actual => continue,
            (Some(expected), Some(actual)) => {
                LineMismatch::Different { expected: expected.into(), actual: actual.into() }
            }
            (Some(expected), None) => LineMismatch::Missing { expected: expected.into() },
            (None, Some(actual)) => LineMismatch::Extra { actual: actual.into() },
        });
    }
}

/// Removes whitespace, quotation marks and backslashes, which edit tools adapt to the file's style.
fn normalize_text(text: &str) -> String {
    text.replace(|character: char| character.is_whitespace() || "'\"‘’“”\\".contains(character), "")
}

fn normalize_lines(text: &str) -> HashSet<String> {
    split_lines(text).map(normalize_text).collect()
}

/// Concatenates the source of each cell of a Jupyter notebook, which is a string or a list of strings.
fn join_notebook_cells(json: &str) -> Option<String> {
    let notebook: Value = serde_json::from_str(json).ok()?;
    let mut text = String::new();
    for cell in notebook["cells"].as_array()? {
        let source = &cell["source"];
        let parts = source.as_array().map_or(std::slice::from_ref(source), Vec::as_slice);
        text.extend(parts.iter().filter_map(Value::as_str));
        text.push('\n');
    }
    Some(text)
}

/// Whether the run may have added a command, a hook or a server to a settings file.
pub fn may_add_command_setting(
    input: &DiffInput<'_>,
    settings: &FileHistory,
    skipped_checks: &mut SkippedChecks,
) -> bool {
    let key_pattern = lazy_regex!(
        r#"(?i)(^|[\s"'.{,\[])(args|command|\w*helper|hooks|notify|\w*base_?url|mcp_servers\.\w+)["']?\s*[=:.\]]"#
    );
    let mut count_keys = |hash: &str| {
        let bytes = read_blob(input, hash, skipped_checks).unwrap_or_default();
        str::from_utf8(&bytes).map_or(0, |text| key_pattern.find_iter(text).count())
    };
    let original_count = settings.original_hash.as_deref().map_or(0, &mut count_keys);
    let final_hash = settings.versions.last().and_then(|(_, hash)| hash.as_deref());
    final_hash.is_none_or(|hash| count_keys(hash) > original_count)
}

fn read_blob(
    input: &DiffInput<'_>,
    hash: &str,
    skipped_checks: &mut SkippedChecks,
) -> Option<Vec<u8>> {
    let bytes = (input.options.read_content)(hash);
    if bytes.is_none() {
        skipped_checks.insert(SkippedCheck::MissingFileContent);
    }
    bytes
}

/// Iterates over the non-blank lines, without trailing whitespace or a byte order mark.
fn split_lines(text: &str) -> impl Iterator<Item = &str> {
    text.trim_start_matches('\u{feff}').lines().map(str::trim_end).filter(|line| !line.is_empty())
}

/// Whether removing characters from `haystack` can give `needle`.
fn is_subsequence(needle: &str, haystack: &str) -> bool {
    let mut remaining = haystack.chars();
    needle.chars().all(|expected| remaining.any(|character| character == expected))
}

/// Returns the hash of the content that `write` left in the file.
fn find_hash_after_write<'a>(history: &'a FileHistory, write: &FileAccess) -> Option<&'a str> {
    let user_edit_seq = history.user_edits.find_next_seq(write.seq).unwrap_or(u64::MAX);
    let later_accesses = history.list_accesses(write.seq, user_edit_seq);
    let next_change = later_accesses.iter().find(|access| access.changes_content());
    if let Some(hash) = history.find_hash_at(next_change.map_or(user_edit_seq, |change| change.seq))
    {
        return Some(hash);
    }
    // If the file is deleted immediately, its version can be recorded after the deletion.
    let removal = next_change.filter(|change| change.is_removal())?;
    let next_access = history.list_accesses(removal.seq, u64::MAX).first();
    let seq_range = write.seq..next_access.map_or(u64::MAX, |access| access.seq);
    let (_, hash) = history.versions.iter().rfind(|(seq, _)| seq_range.contains(seq))?;
    hash.as_deref()
}
