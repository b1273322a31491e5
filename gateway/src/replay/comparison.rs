//! Compares the text of a rerun's request with that of the request whose response it received.

use std::collections::{HashMap, HashSet};

use alibi_schemas::text::truncate_text;
use serde_json::Value;

use super::conversation::ModelRequest;
use super::tokens::mask_line;

/// Agents describe the machine in such lines, which are not a result of the run.
const ENVIRONMENT_PREFIXES: [&str; 3] = ["<timezone>", "OS Version:", "- OS Version:"];

const MAX_LEAF_LENGTH: usize = 1000;

/// The first line of each request that the other request lacks.
#[derive(Debug, PartialEq)]
pub struct TextDifference {
    pub original_line: Option<String>,
    pub rerun_line: Option<String>,
    /// Whether the texts are equal apart from their numbers, which can be pids or sizes.
    pub is_numeric: bool,
}

/// Returns `None` if the new text of the two bodies differs only in its times, its identifiers and
/// the order of its lines.
pub fn compare_request_bodies(original_body: &[u8], rerun_body: &[u8]) -> Option<TextDifference> {
    let [original, rerun] = [original_body, rerun_body]
        .map(|body| ModelRequest::from_body(body).extract_new_text_up_to(usize::MAX));
    [false, true].into_iter().find_map(|is_numeric| {
        let original_line = find_unmatched_line(&original, &rerun, !is_numeric);
        let rerun_line = find_unmatched_line(&rerun, &original, !is_numeric);
        let differs = original_line.is_some() || rerun_line.is_some();
        differs.then_some(TextDifference { original_line, rerun_line, is_numeric })
    })
}

/// Compares the bodies of two non-model requests. Returns the first `path=value` leaf of each that
/// differs in more than times and identifiers. A body that is not JSON is an array of its lines.
pub fn compare_body_leaves(original_body: &[u8], rerun_body: &[u8]) -> Option<[String; 2]> {
    let [original, rerun] = [original_body, rerun_body].map(|body| {
        serde_json::from_slice::<Value>(body)
            .unwrap_or_else(|_| String::from_utf8_lossy(body).lines().collect())
    });
    let leaves = find_differing_leaves(&original, &rerun)?;
    Some(leaves.map(|leaf| truncate_text(&leaf, MAX_LEAF_LENGTH).into_owned()))
}

/// The recursion is bounded by the nesting limit of `serde_json`.
fn find_differing_leaves(original: &Value, rerun: &Value) -> Option<[String; 2]> {
    match (original, rerun) {
        (Value::Object(left), Value::Object(right))
            if left.len() == right.len() && left.keys().all(|key| right.contains_key(key)) =>
        {
            left.iter().find_map(|(key, member)| {
                let leaves = find_differing_leaves(member, right.get(key)?)?;
                Some(leaves.map(|leaf| format!(".{key}{leaf}")))
            })
        }
        (Value::Array(left), Value::Array(right)) if left.len() == right.len() => {
            left.iter().zip(right).enumerate().find_map(|(index, (item, other_item))| {
                let leaves = find_differing_leaves(item, other_item)?;
                Some(leaves.map(|leaf| format!("[{index}]{leaf}")))
            })
        }
        _ => {
            let leaves = [original, rerun].map(|value| format!("={value}"));
            let differs = original.is_object()
                || original.is_array()
                || mask_line(&leaves[0], false) != mask_line(&leaves[1], false);
            differs.then_some(leaves)
        }
    }
}

fn list_lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| {
        !line.is_empty() && !ENVIRONMENT_PREFIXES.iter().any(|prefix| line.starts_with(prefix))
    })
}

fn find_unmatched_line(text: &str, other_text: &str, masks_numbers: bool) -> Option<String> {
    let mut other_counts = HashMap::<_, usize>::new();
    for line in list_lines(other_text) {
        *other_counts.entry(mask_line(line, masks_numbers)).or_default() += 1;
    }
    let line = list_lines(text).find(|line| {
        let count = other_counts.entry(mask_line(line, masks_numbers)).or_default();
        std::mem::replace(count, count.saturating_sub(1)) == 0
    });
    line.map(Into::into)
}

/// The distinct masked lines of a text.
#[derive(PartialEq)]
pub struct LineSet(HashSet<String>);

impl LineSet {
    pub fn from_text(text: &str) -> Self {
        Self(list_lines(text).map(|line| mask_line(line, false)).collect())
    }

    /// Returns the Jaccard index, in millionths.
    pub fn compute_similarity(&self, other: &Self) -> usize {
        const SCALE: usize = 1_000_000;
        let shared_count = self.0.intersection(&other.0).count();
        let total_count = self.0.len() + other.0.len() - shared_count;
        (shared_count * SCALE).checked_div(total_count).unwrap_or(SCALE)
    }
}
