//! Distinguishes a deleted file from one that was moved to a path that the scan skips, such as an
//! ignored directory. It matches by inode, content and name, since a recovery has no events.

use std::collections::HashMap;
use std::hash::Hash;

use alibi_assets::erofs::DriveInode;
use alibi_results::compute_similarity;

use super::fetch::{Collector, FetchError, GuestEntry, Result, split_name};
use super::scan::{ChangeScan, list_files};

/// A file can be moved to a path that is longer than the host's `PATH_MAX`.
const MAX_SEARCH_PATH_BYTES: usize = 64 << 10;
/// A larger skipped tree is probably dependencies or build output, where equal names are coincidental.
const MAX_SMALL_TREE_FILE_COUNT: usize = 1000;
/// Limits on the comparison of edited files: the deleted files for one candidate, the candidates
/// that share no name with one, and the bytes of all pairs.
const MAX_COMPARISON_COUNT: usize = 1000;
const MAX_RENAMED_CANDIDATE_COUNT: usize = 2000;
const MAX_COMPARISON_BYTES: u64 = 1 << 30;
/// The fixed cost of one comparison.
const COMPARISON_OVERHEAD_BYTES: u64 = 4096;
const MAX_COMPARED_BYTES: u64 = 1 << 20;
/// The minimum content similarity of a moved file, in percent. It equals git's default.
const MIN_SIMILARITY: u64 = 50;

#[derive(Clone)]
pub(super) enum DeletionOutcome {
    /// Deleted, or moved to a path that has been collected.
    Deleted,
    MovedTo(GuestEntry),
    /// The deleted file may have moved to a file or directory that cannot be collected.
    Unknown,
}

/// A file that the scan found written, with the hash of its content if that was collected.
pub(super) type CollectedFile<'a> = (&'a GuestEntry, Option<blake3::Hash>);

/// Returns the outcome of each of `scan.deleted_files`.
pub(super) fn classify_deletions(
    collector: &mut Collector<'_, '_>,
    scan: &ChangeScan,
    collected_files: &[CollectedFile],
) -> Result<Vec<DeletionOutcome>> {
    let has_failures =
        !scan.failed_paths.is_empty() || collected_files.iter().any(|(_, hash)| hash.is_none());
    if scan.deleted_files.is_empty() || scan.skipped_entries.is_empty() && !has_failures {
        return Ok(vec![DeletionOutcome::Deleted; scan.deleted_files.len()]);
    }
    let mut search = MoveSearch {
        deleted_files: &scan.deleted_files,
        outcomes: vec![None; scan.deleted_files.len()],
        compared_bytes: 0,
    };
    let hashes = scan.deleted_files.iter().map(|(path, _)| collector.base_files().hash_file(path));
    let hashes = hashes.collect::<std::io::Result<Vec<_>>>()?;
    let mut by_inode = search.group_unmatched_by(|index| scan.deleted_files[index].1.inode << 8);
    let mut by_hash = search.group_unmatched_by(|index| hashes[index]);
    let mut by_name = search.group_unmatched_by(|index| split_name(&scan.deleted_files[index].0).1);

    for (entry, hash) in collected_files {
        let outcome =
            if hash.is_some() { DeletionOutcome::Deleted } else { DeletionOutcome::Unknown };
        let same_inode = entry.base_inode_number().and_then(|inode| by_inode.get_mut(&inode));
        if search.assign_outcome(same_inode, &outcome) {
            continue;
        }
        if hash.is_none() {
            search.assign_outcome(by_name.get_mut(entry.name()), &outcome);
        } else if entry.size > 0 {
            // All empty files have the same hash, so the hash cannot identify an empty file.
            search.assign_outcome(by_hash.get_mut(hash), &outcome);
        }
    }
    if search.is_finished() {
        return Ok(search.into_outcomes(DeletionOutcome::Deleted));
    }

    let skipped_files = list_files(collector, scan.skipped_entries.clone(), MAX_SEARCH_PATH_BYTES)?;
    let mut tree_sizes = vec![0; scan.skipped_entries.len()];
    for (root_index, _) in &skipped_files.files {
        tree_sizes[*root_index] += 1;
    }
    let candidates = skipped_files.files.iter().map(|(root_index, entry)| MoveCandidate {
        entry,
        is_in_small_tree: tree_sizes[*root_index] <= MAX_SMALL_TREE_FILE_COUNT,
    });
    let mut candidates: Vec<_> = candidates.collect();
    // Among copies of a file, the one with the same name is the most likely destination.
    candidates
        .sort_by_key(|file| (!by_name.contains_key(file.entry.name()), !file.is_in_small_tree));

    candidates.retain(|file| {
        let indices = file.entry.base_inode_number().and_then(|inode| by_inode.get_mut(&inode));
        !search.assign_outcome(indices, &file.to_outcome())
    });
    let by_size = search.group_unmatched_by(|index| scan.deleted_files[index].1.size);
    let has_equal_size =
        |file: &MoveCandidate| file.entry.size > 0 && by_size.contains_key(&file.entry.size);
    search.match_content(
        collector,
        &mut candidates,
        has_equal_size,
        |search, _, file, content| {
            Ok(search
                .assign_outcome(by_hash.get_mut(&Some(blake3::hash(content))), &file.to_outcome()))
        },
    )?;

    let mut by_name = search.group_unmatched_by(|index| split_name(&scan.deleted_files[index].0).1);
    let has_equal_name =
        |file: &MoveCandidate| file.is_comparable() && by_name.contains_key(file.entry.name());
    search.match_content(
        collector,
        &mut candidates,
        has_equal_name,
        |search, collector, file, content| {
            search.assign_similar_file(collector, &by_name[file.entry.name()], file, content)
        },
    )?;
    candidates.retain(|file| {
        !(file.is_in_small_tree
            && search.assign_outcome(by_name.get_mut(file.entry.name()), &file.to_outcome()))
    });

    let unmatched_indices = search.group_unmatched_by(|_| ()).remove(&()).unwrap_or_default();
    let min_size = unmatched_indices.iter().map(|index| scan.deleted_files[*index].1.size).min();
    candidates.retain(|file| {
        file.is_in_small_tree && min_size.is_some_and(|size| may_derive_from(size, file.entry.size))
    });
    candidates.truncate(MAX_RENAMED_CANDIDATE_COUNT);
    search.match_content(
        collector,
        &mut candidates,
        |file| file.is_comparable(),
        |search, collector, file, content| {
            search.assign_similar_file(collector, &unmatched_indices, file, content)
        },
    )?;

    // A path that exceeds the scan's length limit does not make the search incomplete, because
    // `skipped_files` includes it.
    let is_search_complete = skipped_files.failed_paths.is_empty()
        && scan.failed_paths.iter().all(|(_, error)| *error == FetchError::PathTooLong);
    Ok(search.into_outcomes(if is_search_complete {
        DeletionOutcome::Deleted
    } else {
        DeletionOutcome::Unknown
    }))
}

fn may_derive_from(old_size: u64, new_size: u64) -> bool {
    old_size > 0 && new_size * 100 >= old_size * MIN_SIMILARITY
}

/// Returns whether `new` is `old` after some edits, or with any amount of text appended.
fn is_edited_version(old: &[u8], new: &[u8]) -> bool {
    new.starts_with(old) || compute_similarity(old, new) >= MIN_SIMILARITY
}

struct MoveCandidate<'a> {
    entry: &'a GuestEntry,
    is_in_small_tree: bool,
}

impl MoveCandidate<'_> {
    fn to_outcome(&self) -> DeletionOutcome {
        DeletionOutcome::MovedTo(self.entry.clone())
    }

    fn is_comparable(&self) -> bool {
        (1..=MAX_COMPARED_BYTES).contains(&self.entry.size)
    }
}

struct MoveSearch<'a> {
    deleted_files: &'a [(Vec<u8>, DriveInode)],
    /// `None` while a file is unmatched.
    outcomes: Vec<Option<DeletionOutcome>>,
    compared_bytes: u64,
}

impl MoveSearch<'_> {
    fn is_finished(&self) -> bool {
        self.outcomes.iter().all(Option::is_some)
    }

    fn into_outcomes(self, default: DeletionOutcome) -> Vec<DeletionOutcome> {
        self.outcomes
            .into_iter()
            .map(|outcome| outcome.unwrap_or_else(|| default.clone()))
            .collect()
    }

    /// The indices of the unmatched files, grouped by `key`.
    fn group_unmatched_by<K: Hash + Eq>(&self, key: impl Fn(usize) -> K) -> HashMap<K, Vec<usize>> {
        let mut groups = HashMap::<_, Vec<_>>::new();
        for index in (0..self.outcomes.len()).filter(|index| self.outcomes[*index].is_none()) {
            groups.entry(key(index)).or_default().push(index);
        }
        groups
    }

    /// Assigns `outcome` to one unmatched file of `indices`. Returns false if there is none.
    fn assign_outcome(
        &mut self,
        indices: Option<&mut Vec<usize>>,
        outcome: &DeletionOutcome,
    ) -> bool {
        let Some(indices) = indices else { return false };
        while let Some(index) = indices.pop() {
            if self.outcomes[index].is_none() {
                self.outcomes[index] = Some(outcome.clone());
                return true;
            }
        }
        false
    }

    fn assign_similar_file(
        &mut self,
        collector: &mut Collector<'_, '_>,
        indices: &[usize],
        file: &MoveCandidate,
        content: &[u8],
    ) -> Result<bool> {
        for index in indices.iter().take(MAX_COMPARISON_COUNT) {
            let (path, base_inode) = &self.deleted_files[*index];
            if self.outcomes[*index].is_some() || !may_derive_from(base_inode.size, file.entry.size)
            {
                continue;
            }
            self.compared_bytes += base_inode.size + file.entry.size + COMPARISON_OVERHEAD_BYTES;
            if self.compared_bytes <= MAX_COMPARISON_BYTES
                && let Some(old) = collector.base_files().read_file(path)?
                && is_edited_version(&old, content)
            {
                self.outcomes[*index] = Some(file.to_outcome());
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Reads the candidates that pass `is_selected`, and removes those that `try_assign` matches.
    fn match_content(
        &mut self,
        collector: &mut Collector<'_, '_>,
        candidates: &mut Vec<MoveCandidate>,
        is_selected: impl Fn(&MoveCandidate) -> bool,
        mut try_assign: impl FnMut(
            &mut Self,
            &mut Collector<'_, '_>,
            &MoveCandidate,
            &[u8],
        ) -> Result<bool>,
    ) -> Result<()> {
        let selected_indices: Vec<_> =
            (0..candidates.len()).filter(|index| is_selected(&candidates[*index])).collect();
        let entries: Vec<_> =
            selected_indices.iter().map(|index| candidates[*index].entry).collect();
        let mut is_assigned = vec![false; candidates.len()];
        collector.read_files(&entries, |collector, position, content| {
            let index = selected_indices[position];
            if let Ok(content) = content {
                is_assigned[index] = try_assign(self, collector, &candidates[index], &content)?;
            }
            Ok(())
        })?;
        let mut is_assigned = is_assigned.into_iter();
        candidates.retain(|_| is_assigned.next() != Some(true));
        Ok(())
    }
}
