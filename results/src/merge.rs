//! Three-way merge and similarity of file content.

use std::collections::HashMap;

use similar::TextMerge;

/// Limit on each input of a merge. With the bounded search of `similar`, it bounds the merge's
/// time.
const MAX_LINE_BREAK_COUNT: usize = 1_000_000;

pub(crate) fn split_lines(content: &[u8]) -> impl Iterator<Item = &[u8]> {
    content.split_inclusive(|byte| *byte == b'\n')
}

/// Combines the edits from `base` to `our_content` with those from `base` to `their_content`.
///
/// `None` if the edits overlap or are adjacent, or if both sides changed a binary or oversized
/// file. Merging `their_content` into the result again never yields different content.
pub fn merge_content(base: &[u8], our_content: &[u8], their_content: &[u8]) -> Option<Vec<u8>> {
    let merged_content = merge_once(base, our_content, their_content)?;
    // Among repeated lines, two diffs can align one edit differently, which would duplicate it.
    let is_stable = merged_content == our_content
        || merge_once(base, &merged_content, their_content)
            .is_none_or(|remerged_content| remerged_content == merged_content);
    is_stable.then_some(merged_content)
}

/// Merges the edits from `base`, with git's markers around each conflict. `None` if a version is
/// binary or oversized.
pub fn merge_with_markers(base: &[u8], sandbox: &[u8], host: &[u8]) -> Option<Vec<u8>> {
    if ![base, sandbox, host].into_iter().all(is_text) {
        return None;
    }
    let mut merge = TextMerge::from_lines(base, sandbox, host);
    let mut merged_content = Vec::new();
    merge.labels("base", "sandbox", "host").to_writer(&mut merged_content).ok()?;
    Some(merged_content)
}

fn is_text(content: &[u8]) -> bool {
    let line_breaks = content.iter().filter(|byte| matches!(byte, b'\n' | b'\r'));
    !content.contains(&0) && line_breaks.count() <= MAX_LINE_BREAK_COUNT
}

fn merge_once(base: &[u8], our_content: &[u8], their_content: &[u8]) -> Option<Vec<u8>> {
    if our_content == base {
        return Some(their_content.into());
    } else if their_content == base || their_content == our_content {
        return Some(our_content.into());
    }
    if ![base, our_content, their_content].into_iter().all(is_text) {
        return None;
    }
    let merge = TextMerge::from_lines(base, our_content, their_content);
    let mut merged_content = Vec::new();
    (!merge.is_conflicted() && merge.to_writer(&mut merged_content).is_ok())
        .then_some(merged_content)
}

/// Returns the size of the lines common to `old` and `new`, as a percentage of the larger input.
pub fn compute_similarity(old: &[u8], new: &[u8]) -> u64 {
    let mut unmatched_counts: HashMap<&[u8], usize> = HashMap::new();
    for line in split_lines(old) {
        *unmatched_counts.entry(line).or_default() += 1;
    }
    let mut shared_bytes = 0;
    for line in split_lines(new) {
        if let Some(count @ 1..) = unmatched_counts.get_mut(line) {
            *count -= 1;
            shared_bytes += line.len() as u64;
        }
    }
    (shared_bytes * 100).checked_div(old.len().max(new.len()) as u64).unwrap_or(100)
}
