//! Arranges runs as a tree of parents and clones.

use std::collections::HashMap;
use std::iter::successors;

use alibi_schemas::{RewindPoint, RunPlan, RunSummary};

/// Clones below this depth are not indented further.
const MAX_INDENT_DEPTH: usize = 8;

/// A run that has not been output yet.
#[derive(Default)]
struct PendingRow {
    run_index: usize,
    prefix: String,
    /// The indentation that the run's clones inherit.
    clone_indent: String,
}

/// Describes how the run with `plan` derives from its parent. `None` if it has no parent.
pub fn describe_origin(plan: &RunPlan) -> Option<String> {
    if plan.rerun.is_some() {
        return Some("rerun".into());
    }
    plan.parent.as_ref()?;
    Some(match plan.continuation.as_ref().map(|continuation| &continuation.rewind) {
        Some(Some(RewindPoint { call: Some(call_id), .. })) => format!("rewind to call {call_id}"),
        Some(Some(point)) => format!("rewind to event {}", point.event_count.saturating_sub(1)),
        Some(None) => "continuation".into(),
        None if plan.retest.is_some() => "retest".into(),
        None => "clone".into(),
    })
}

/// Returns each run with its tree-drawing prefix, followed by its clones, oldest first.
///
/// `runs` must be sorted newest first. Each tree is at the position of its newest run.
pub fn build_clone_tree(runs: &[RunSummary]) -> Vec<(String, &RunSummary)> {
    let indexes_by_id: HashMap<_, _> =
        runs.iter().enumerate().map(|(index, run)| (&run.id, index)).collect();
    // Requiring the parent to be older also prevents a cycle among imported runs.
    let find_parent_index = |&index: &usize| {
        let parent_index = *indexes_by_id.get(&runs[index].parent.as_ref()?.run)?;
        (parent_index > index).then_some(parent_index)
    };
    let mut clone_indexes = vec![Vec::new(); runs.len()];
    for index in 0..runs.len() {
        if let Some(parent_index) = find_parent_index(&index) {
            clone_indexes[parent_index].push(index);
        }
    }

    let mut rows = Vec::with_capacity(runs.len());
    let mut is_visited = vec![false; runs.len()];
    for index in 0..runs.len() {
        if is_visited[index] {
            continue;
        }
        let root_index = successors(Some(index), find_parent_index).last().unwrap_or(index);
        let mut stack = vec![PendingRow { run_index: root_index, ..PendingRow::default() }];
        while let Some(PendingRow { run_index, prefix, clone_indent }) = stack.pop() {
            is_visited[run_index] = true;
            rows.push((prefix, &runs[run_index]));
            let indent: String = clone_indent.chars().take(2 * MAX_INDENT_DEPTH).collect();
            // The newest clone is pushed first, so it is output last.
            for (push_index, &clone_index) in clone_indexes[run_index].iter().enumerate() {
                let is_last_sibling = push_index == 0;
                let connector = if is_last_sibling { "└ " } else { "├ " };
                let continuation = if is_last_sibling { "  " } else { "│ " };
                stack.push(PendingRow {
                    run_index: clone_index,
                    prefix: format!("{indent}{connector}"),
                    clone_indent: format!("{indent}{continuation}"),
                });
            }
        }
    }
    rows
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn create_summary(run_id: &str, parent_id: &str) -> RunSummary {
        let parent =
            json!({"checkpoint": "", "digest": "", "run": parent_id, "events": 1, "head": ""});
        let time = "2026-01-01T00:00:00Z";
        serde_json::from_value(json!({
            "id": run_id, "state": "ended", "command": [], "backend": "", "accelerator": "",
            "started": time, "updated": time, "events": 1, "parent": parent,
        }))
        .unwrap()
    }

    #[test]
    fn clones_follow_their_parent_and_an_orphan_is_a_root() {
        let runs =
            [("e", "b"), ("other", ""), ("d", "deleted"), ("c", "a"), ("b", "a"), ("a", "e")]
                .map(|(run_id, parent_id)| create_summary(run_id, parent_id));
        let lines: Vec<_> =
            build_clone_tree(&runs).into_iter().map(|(prefix, run)| prefix + &run.id).collect();
        assert_eq!(lines, ["a", "├ b", "│ └ e", "└ c", "other", "d"]);
    }
}
