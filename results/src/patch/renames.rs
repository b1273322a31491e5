//! Detects renames by pairing deleted files with added files that have equal or similar content.

use std::collections::HashMap;
use std::hash::Hash;

use super::entry::PatchEntry;
use crate::changes::{ContentVersion, VersionPair};
use crate::merge::compute_similarity;
use crate::{ChangeSet, Result, TargetPath};

/// The minimum content similarity of a rename, in percent. It equals git's default.
pub(crate) const MIN_RENAME_SIMILARITY: u64 = 50;
/// The maximum file size for a similarity comparison. A larger file is paired only by identical
/// content.
const MAX_COMPARED_BYTES: u64 = 1 << 20;
/// Up to this number of pairs, all are compared. Above it, only files with the same name are.
const MAX_PAIR_COUNT: usize = 400;

/// Returns the files of the patch, sorted by their new paths.
pub(crate) fn list_patch_entries<'a>(changes: &'a ChangeSet) -> Result<Vec<PatchEntry<'a>>> {
    let mut matcher = RenameMatcher::default();
    for (path, &VersionPair { before, after }) in &changes.files {
        match (before, after) {
            // If a link that a directory replaces were renamed, git would reject the directory's
            // files.
            (Some(version), None)
                if version.is_link() && changes.list_descendants(path).next().is_some() =>
            {
                matcher.add_entry(path, before, after);
            }
            // All empty files are identical, so their content does not indicate a rename.
            (Some(version), None) if version.size > 0 => {
                matcher.deleted_files.push(UnpairedFile { path, version })
            }
            (None, Some(version)) if version.size > 0 => {
                matcher.added_files.push(UnpairedFile { path, version })
            }
            _ => matcher.add_entry(path, before, after),
        }
    }

    let score_identical = |_: &UnpairedFile, _: &UnpairedFile| Ok(100);
    matcher.match_renames(|file| (file.version.hash, file.path.file_name()), 1, score_identical)?;
    matcher.match_renames(|file| file.version.hash, 1, score_identical)?;
    let score_content = |deleted_file: &UnpairedFile, added_file: &UnpairedFile| {
        compute_file_similarity(changes, deleted_file, added_file)
    };
    matcher.match_renames(|file| file.path.file_name(), 1, score_content)?;
    if matcher.deleted_files.len().saturating_mul(matcher.added_files.len()) <= MAX_PAIR_COUNT {
        matcher.match_renames(|_| (), MAX_PAIR_COUNT, score_content)?;
    }
    Ok(matcher.into_entries())
}

/// A deleted or added file that is not yet part of a rename.
struct UnpairedFile<'a> {
    path: &'a TargetPath,
    version: ContentVersion,
}

#[derive(Default)]
struct RenameMatcher<'a> {
    deleted_files: Vec<UnpairedFile<'a>>,
    added_files: Vec<UnpairedFile<'a>>,
    entries: Vec<PatchEntry<'a>>,
}

impl<'a> RenameMatcher<'a> {
    /// Adds an entry that is not a rename.
    fn add_entry(
        &mut self,
        path: &'a TargetPath,
        before: Option<ContentVersion>,
        after: Option<ContentVersion>,
    ) {
        self.entries.push(PatchEntry {
            old_path: path,
            new_path: path,
            before,
            after,
            similarity_percent: None,
        });
    }

    /// Scores each added file against up to `max_candidate_count` deleted files with the same file
    /// type and key, and pairs it with the best one that reaches `MIN_RENAME_SIMILARITY`.
    fn match_renames<K: Hash + Eq>(
        &mut self,
        get_key: impl Fn(&UnpairedFile<'a>) -> K,
        max_candidate_count: usize,
        compute_score: impl Fn(&UnpairedFile, &UnpairedFile) -> Result<u64>,
    ) -> Result<()> {
        let get_group_key = |file: &UnpairedFile<'a>| (file.version.is_link(), get_key(file));
        let mut groups: HashMap<_, Vec<UnpairedFile>> = HashMap::new();
        for deleted_file in self.deleted_files.drain(..) {
            groups.entry(get_group_key(&deleted_file)).or_default().push(deleted_file);
        }
        for added_file in std::mem::take(&mut self.added_files) {
            let candidates = groups.entry(get_group_key(&added_file)).or_default();
            let mut best_match = None;
            for (index, deleted_file) in candidates.iter().enumerate().take(max_candidate_count) {
                best_match =
                    best_match.max(Some((compute_score(deleted_file, &added_file)?, index)));
            }
            let Some((percent @ MIN_RENAME_SIMILARITY.., index)) = best_match else {
                self.added_files.push(added_file);
                continue;
            };
            let deleted_file = candidates.swap_remove(index);
            self.entries.push(PatchEntry {
                old_path: deleted_file.path,
                new_path: added_file.path,
                before: Some(deleted_file.version),
                after: Some(added_file.version),
                similarity_percent: Some(percent),
            });
        }
        self.deleted_files.extend(groups.into_values().flatten());
        // The hash map's order is random, and the patch must be deterministic.
        self.deleted_files.sort_unstable_by_key(|file| file.path);
        Ok(())
    }

    fn into_entries(mut self) -> Vec<PatchEntry<'a>> {
        for file in std::mem::take(&mut self.deleted_files) {
            self.add_entry(file.path, Some(file.version), None);
        }
        for file in std::mem::take(&mut self.added_files) {
            self.add_entry(file.path, None, Some(file.version));
        }
        self.entries.sort_unstable_by_key(|entry| entry.new_path);
        self.entries
    }
}

/// Returns the [`compute_similarity`] of two files, capped at 99 because 100 means identical.
fn compute_file_similarity(
    changes: &ChangeSet,
    deleted_file: &UnpairedFile,
    added_file: &UnpairedFile,
) -> Result<u64> {
    let min_size = deleted_file.version.size.min(added_file.version.size);
    let max_size = deleted_file.version.size.max(added_file.version.size);
    if max_size > MAX_COMPARED_BYTES || min_size * 100 < max_size * MIN_RENAME_SIMILARITY {
        return Ok(0);
    }
    let old_content = changes.read_content(deleted_file.path, &deleted_file.version)?;
    let new_content = changes.read_content(added_file.path, &added_file.version)?;
    Ok(compute_similarity(&old_content, &new_content).min(99))
}
