//! The files that the run changed, and when.

use alibi_runners::RunnerKind;
use alibi_schemas::path::{file_name, is_within};
use alibi_schemas::{FileChangeKind, FileOp, WORKSPACE};

use super::check_runs::{CheckExecution, CheckExecutions};
use crate::input::DiffInput;
use crate::model::{FileAccess, FileHistory, ProcessModel};
use crate::shell::{is_formatter, is_git_checkout};
use crate::text::split_identifiers;

/// A larger version is not compared line by line.
const MAX_COMPARED_BYTES: usize = 1 << 20;

/// A user's file whose content was written or removed at least once.
#[derive(Clone, Copy)]
pub struct EditedFile<'a> {
    pub path: &'a str,
    pub history: &'a FileHistory,
}

/// The content of a file before and after a change. `None` if the file did not exist.
pub struct TextChange {
    pub before: Option<String>,
    pub after: Option<String>,
}

impl<'a> EditedFile<'a> {
    /// The path relative to the workspace, or the absolute path of a file outside it.
    pub fn relative_path(self) -> &'a str {
        let relative_path =
            self.path.strip_prefix(WORKSPACE).and_then(|path| path.strip_prefix('/'));
        relative_path.unwrap_or(self.path)
    }

    /// Returns how the file differs at `end_seq` from its state at `start_seq`.
    pub fn find_change_kind(self, start_seq: u64, end_seq: u64) -> Option<FileChangeKind> {
        let change = self.history.find_net_change(start_seq, end_seq)?;
        Some(if change.is_removal() {
            FileChangeKind::Deleted
        } else if self.existed_at(start_seq) {
            FileChangeKind::Modified
        } else {
            FileChangeKind::Created
        })
    }

    /// Whether the file existed just after the event `seq`.
    pub fn existed_at(self, seq: u64) -> bool {
        let is_created_later = self.history.is_new() && self.history.accesses[0].seq > seq;
        !is_created_later && !self.history.is_removed_at(seq.saturating_add(1))
    }

    /// Iterates over the content changes that are not a checkout by git.
    pub fn iter_own_changes(
        self,
        model: &'a ProcessModel,
    ) -> impl DoubleEndedIterator<Item = &'a FileAccess> {
        self.history.accesses.iter().filter(move |access| {
            access.changes_content() && !is_git_checkout(model.get_argv(access.image_id))
        })
    }

    /// Reads the text at both ends of the range. Returns `None` if either is unknown or not text.
    pub fn read_change(
        self,
        input: &DiffInput<'_>,
        start_seq: u64,
        end_seq: u64,
    ) -> Option<TextChange> {
        let read_version = |seq: u64| {
            if !self.existed_at(seq) {
                return Some(None);
            }
            let hash = self.history.find_hash_at(seq.saturating_add(1))?;
            let bytes = (input.options.read_content)(hash)?;
            String::from_utf8(bytes).ok().filter(|text| text.len() <= MAX_COMPARED_BYTES).map(Some)
        };
        Some(TextChange {
            before: read_version(start_seq)?,
            after: read_version(end_seq.saturating_sub(1))?,
        })
    }
}

impl TextChange {
    /// The lines of code that only the new version has.
    pub fn list_added_lines(&self) -> Vec<&str> {
        subtract_lines(self.after.as_deref(), self.before.as_deref())
    }

    /// The lines of code that only the old version has.
    pub fn list_removed_lines(&self) -> Vec<&str> {
        subtract_lines(self.before.as_deref(), self.after.as_deref())
    }

    /// The identifiers and numbers that the changed lines of only one version have.
    pub fn list_changed_words(&self) -> Vec<&str> {
        let [old_words, new_words] =
            [self.list_removed_lines(), self.list_added_lines()].map(|lines| {
                foldhash::HashSet::from_iter(lines.into_iter().flat_map(split_identifiers))
            });
        old_words
            .symmetric_difference(&new_words)
            .copied()
            .filter(|word| !word.is_empty())
            .collect()
    }

    /// Whether only comments and spacing differ.
    pub fn is_cosmetic(&self) -> bool {
        let iter_characters = |text| {
            iter_code_lines(text)
                .flat_map(str::chars)
                .filter(|character| !character.is_whitespace())
        };
        iter_characters(self.before.as_deref()).eq(iter_characters(self.after.as_deref()))
    }
}

/// Iterates over the trimmed lines that are neither blank nor comments.
fn iter_code_lines(text: Option<&str>) -> impl Iterator<Item = &str> {
    const COMMENT_PREFIXES: [&str; 5] = ["//", "# ", "/*", "* ", "*/"];
    text.unwrap_or_default().lines().map(str::trim).filter(|line| {
        !line.is_empty() && !COMMENT_PREFIXES.iter().any(|prefix| line.starts_with(prefix))
    })
}

fn subtract_lines<'a>(text: Option<&'a str>, other_text: Option<&str>) -> Vec<&'a str> {
    let mut counts = foldhash::HashMap::<&str, isize>::default();
    for line in iter_code_lines(other_text) {
        *counts.entry(line).or_default() += 1;
    }
    let is_unmatched = |line: &&str| {
        counts.get_mut(*line).is_none_or(|count| {
            *count -= 1;
            *count < 0
        })
    };
    iter_code_lines(text).filter(is_unmatched).collect()
}

#[derive(Default)]
pub struct EditedFiles<'a> {
    /// Sorted by path.
    pub all: Vec<EditedFile<'a>>,
    /// The number of workspace caches and dependencies that have a net change.
    pub generated_count: usize,
}

impl<'a> EditedFiles<'a> {
    pub fn new(input: &DiffInput<'a>) -> Self {
        let mut files = Self::default();
        for (path, history) in input.model.files.iter() {
            let is_file_change =
                |access: &FileAccess| access.changes_content() && access.op != FileOp::Rmdir;
            if !history.accesses.iter().any(is_file_change)
                || input.transcript.trace_paths.iter().any(|trace_path| trace_path == path)
                || !is_within(path, WORKSPACE) && input.profiles.is_state_file(path)
            {
                continue;
            }
            if history.class.is_user_file() {
                files.all.push(EditedFile { path, history });
            } else if is_within(path, WORKSPACE) && !path.contains("/.git/") {
                files.generated_count +=
                    usize::from(history.find_net_change(0, u64::MAX).is_some());
            }
        }
        files.all.sort_unstable_by_key(|file| file.path);
        files
    }

    /// Iterates over the workspace files that have a net change in the range.
    pub fn iter_changed(
        &self,
        start_seq: u64,
        end_seq: u64,
    ) -> impl Iterator<Item = (EditedFile<'a>, FileChangeKind)> {
        let files = self.all.iter().filter(|file| is_within(file.path, WORKSPACE));
        files.filter_map(move |file| Some((*file, file.find_change_kind(start_seq, end_seq)?)))
    }

    /// Whether any workspace file changed in the range, other than by a runner's own output files.
    pub fn has_change(&self, checks: &CheckExecutions, start_seq: u64, end_seq: u64) -> bool {
        self.iter_changed(start_seq, end_seq).any(|(file, _)| {
            let change = file.history.find_net_change(start_seq, end_seq);
            file.history.class.is_source
                || change.is_some_and(|change| !checks.contains_image(change.image_id))
        })
    }

    /// Returns a source file whose code changed between the start of `execution` and `end_seq`.
    ///
    /// It ignores deletions, changes by runners and formatters, comments, and files that no runner
    /// read, unless they are tests or existed before the run, and are in the runner's language.
    pub fn find_later_edit(
        &self,
        input: &DiffInput<'_>,
        checks: &CheckExecutions,
        execution: &CheckExecution,
        end_seq: u64,
    ) -> Option<(&'a str, &'a FileAccess)> {
        let extensions = execution.find_extensions();
        let exit_seq = input.model.get_exit_seq(execution.image_id).unwrap_or(u64::MAX);
        let is_read_by_check = |access: &FileAccess| {
            access.op == FileOp::Read && checks.contains_image(access.image_id)
        };
        self.all.iter().filter(|file| file.history.class.is_source).find_map(|file| {
            let edit = file.history.find_net_change(execution.seq, end_seq)?;
            let extension = file_name(file.path).rsplit('.').next()?;
            let is_in_language =
                extensions.is_none_or(|extensions| extensions.contains(&extension));
            // Another runner's read does not make a file in another language relevant to this one.
            let (start_seq, stop_seq) =
                if is_in_language { (0, u64::MAX) } else { (execution.seq, exit_seq) };
            let is_checked = (!file.history.is_new()
                || file.history.class.is_test && execution.invocation.kind == RunnerKind::Test)
                && is_in_language
                || file.history.list_accesses(start_seq, stop_seq).iter().any(is_read_by_check);
            let is_ignored = !is_checked
                || edit.is_removal()
                || checks.contains_image(edit.image_id)
                || is_formatter(input.model.get_argv(edit.image_id))
                || file
                    .read_change(input, execution.seq, end_seq)
                    .is_some_and(|change| change.is_cosmetic());
            (!is_ignored).then_some((file.path, edit))
        })
    }
}
