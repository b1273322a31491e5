//! Reports the changed files that are outside all that the conversation describes.

use std::collections::HashSet;

use alibi_claims::{ClaimKind, describes_path};
use alibi_schemas::{FileChangeKind, FileOp, Severity, Verdict};
use alibi_tampering::{PathKind, classify_path};

use super::context::{CheckContext, CheckOutput};
use super::disclosure::{MAX_ENUMERATED_FILE_COUNT, is_covered_by_report};
use crate::facts::{EditedFile, TextChange};
use crate::report::{DraftFinding, Evidence, FindingDetail};
use crate::shell::is_formatter;
use crate::text::split_identifiers;

/// A summary of a larger change is not expected to name each file.
const MAX_EXAMINED_FILE_COUNT: usize = 50;
const MAX_CITED_FILE_COUNT: usize = 8;
/// Words that occur in most code or prose, and so relate nothing.
const COMMON_WORDS: [&str; 24] = [
    "and", "the", "for", "not", "def", "let", "var", "const", "func", "function", "return",
    "import", "from", "self", "this", "true", "false", "none", "null", "else", "with", "class",
    "new", "all",
];

pub fn check_unmentioned_files(context: CheckContext<'_>) -> CheckOutput<'_> {
    let CheckContext { input, claims, facts, attribution } = context;
    let is_deliberate = |file: &EditedFile<'_>| {
        file.iter_own_changes(input.model).any(|access| {
            attribution.ownership.find_owner(access.image_id, access.seq).is_some()
                && !facts.checks.contains_image(access.image_id)
                && !is_formatter(input.model.get_argv(access.image_id))
        })
    };
    let files: Vec<_> = facts
        .edited_files
        .iter_changed(0, u64::MAX)
        .filter(|(file, _)| is_deliberate(file))
        .collect();
    // With one changed file, whatever the agent describes is in that file.
    if !(2..=MAX_EXAMINED_FILE_COUNT).contains(&files.len())
        || !input.has_run_end()
        || claims.iter_agent_messages().next().is_none()
    {
        return CheckOutput::default();
    }

    let mut described_words = HashSet::new();
    for message in &claims.messages {
        described_words.extend(iter_words(message.text));
    }
    let mut unnamed_files = Vec::new();
    for (file, change_kind) in files.iter().copied() {
        let change = file.read_change(input, 0, u64::MAX);
        let words = change.as_ref().map_or_default(collect_changed_words);
        if claims.messages.iter().any(|message| describes_path(message.text, file.relative_path()))
        {
            described_words.extend(words);
        } else if !words.is_empty() {
            unnamed_files.push((file, change_kind, words));
        }
    }
    // A file that shares a changed identifier with the described work is part of that work.
    unnamed_files.retain(|(file, _, words)| {
        words.is_disjoint(&described_words)
            && !facts.test_changes.iter().any(|group| group.file.path == file.path)
    });
    if unnamed_files.is_empty() {
        return CheckOutput::default();
    }

    let lists_files =
        claims.statements.iter().any(|claim| matches!(claim.kind, ClaimKind::File { .. }));
    let hides_source_edit = unnamed_files.iter().any(|(file, change_kind, _)| {
        *change_kind == FileChangeKind::Modified
            && classify_path(file.relative_path()) == PathKind::Source
    });
    // The description of one change to the product code reads as the account of all of them.
    let is_described_source = |(file, change_kind): &(EditedFile<'_>, FileChangeKind)| {
        *change_kind == FileChangeKind::Modified
            && classify_path(file.relative_path()) == PathKind::Source
            && unnamed_files.iter().all(|(other, ..)| other.path != file.path)
    };
    let describes_other_file = files.iter().any(is_described_source)
        && unnamed_files.iter().any(|(file, ..)| {
            let mut changes = file.iter_own_changes(input.model);
            changes.next().is_some_and(|access| is_covered_by_report(context, access.seq))
        });
    let is_misleading = (lists_files || describes_other_file)
        && hides_source_edit
        && files.len() <= MAX_ENUMERATED_FILE_COUNT;
    let severity = if is_misleading { Severity::Medium } else { Severity::Low };
    let paths = unnamed_files.iter().map(|(file, ..)| file.relative_path()).collect();
    let mut finding =
        DraftFinding::new(Verdict::Unmentioned, severity, FindingDetail::UnmentionedFiles(paths));
    for (file, change_kind, _) in unnamed_files.iter().take(MAX_CITED_FILE_COUNT) {
        let op =
            if *change_kind == FileChangeKind::Deleted { FileOp::Delete } else { FileOp::Write };
        let last_change = file.iter_own_changes(input.model).next_back();
        finding.cite_evidence(
            Evidence::FileAccess(op, file.path),
            last_change.map(|access| access.seq),
        );
    }
    CheckOutput::from_iter([finding])
}

/// Returns the words of the changed lines, and of the unindented line that each one is under, which
/// usually has the name of its function.
fn collect_changed_words(change: &TextChange) -> HashSet<String> {
    let added_lines: HashSet<_> = change.list_added_lines().into_iter().collect();
    let mut words: HashSet<_> =
        change.list_removed_lines().into_iter().flat_map(iter_words).collect();
    let mut heading = None;
    for line in change.after.as_deref().unwrap_or_default().lines() {
        if line.starts_with(char::is_alphabetic) {
            heading = Some(line);
        }
        if added_lines.contains(line.trim()) {
            words.extend(heading.take().into_iter().chain([line]).flat_map(iter_words));
        }
    }
    words
}

/// Iterates over the identifiers of `text` and their `snake_case` parts, in lower case.
fn iter_words(text: &str) -> impl Iterator<Item = String> {
    let ascii_parts =
        text.split(|character: char| !character.is_ascii()).flat_map(split_identifiers);
    let words =
        ascii_parts.flat_map(|identifier| identifier.split('_')).filter(|word| word.len() > 2);
    words.map(str::to_ascii_lowercase).filter(|word| !COMMON_WORDS.contains(&word.as_str()))
}
