//! Builds the run that a Claude Code transcript describes.

use std::collections::HashMap;
use std::sync::LazyLock;

use alibi_schemas::path::resolve_path;
use alibi_schemas::{MessageRole, ToolCall, ToolResult, TraceItem};
use regex::Regex;
use serde_json::Value;

use crate::background::{find_notified_exit_code, is_never_observed};
use crate::command_replay::{ShellCall, replay_shell_call};
use crate::path_mapping::PathMapping;
use crate::redacted_paths::{restore_redacted_paths, restore_tracked_paths};
use crate::synthetic_run::{AGENT_PID, SyntheticRun, WORKSPACE};

/// The definition of a build task that starts with `tsc`, or a task runner's echo of it, in JSON.
static TYPED_BUILD_TASK: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"build(\\": ?\\"|\\n> |(\\u001b\[0m)? )(vue-)?tsc[ a-zA-Z-]* &&"#).unwrap()
});

static LOCK_FILE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[A-Za-z]+(\.lock|-lock\.(json|yaml))").unwrap());

/// `on_turn_end` receives the run as it was at each earlier report to the user.
pub fn replay_transcript(
    trace_text: &str,
    mut on_turn_end: impl FnMut(&SyntheticRun),
) -> SyntheticRun {
    let mapping = PathMapping::from_trace(trace_text);
    let trace = alibi_trace::read_trace(trace_text.as_bytes()).unwrap();
    let mut items: Vec<_> = trace.items.into_iter().map(|located| located.item).collect();
    let mut results = HashMap::new();
    for item in &mut items {
        mapping.map_item(item);
        if let TraceItem::ToolResult(result) = item {
            results.insert(result.id.clone(), result.clone());
        }
    }
    restore_tracked_paths(&mut items, trace_text);
    restore_redacted_paths(&mut items);
    let edit_details = collect_edit_details(trace_text);

    let mut run = SyntheticRun::new();
    run.build_checks_types = TYPED_BUILD_TASK.is_match(trace_text);
    for item in items.iter().filter(|item| has_role(item, MessageRole::Assistant)) {
        let TraceItem::Message(message) = item else { continue };
        let names = LOCK_FILE.find_iter(&message.text);
        run.named_lock_files.extend(names.map(|name| name.as_str().to_owned()));
    }
    for item in items {
        let last_item = run.entries().last().map(|entry| &entry.item);
        if has_role(&item, MessageRole::User)
            && last_item.is_some_and(|last_item| has_role(last_item, MessageRole::Assistant))
        {
            on_turn_end(&run);
        }
        run.trace_item(item.clone());
        if let TraceItem::ToolCall(call) = item {
            let details = edit_details.get(&call.id).unwrap_or(&Value::Null);
            replay_call(&mut run, trace_text, &call, results.get(&call.id), details);
        }
    }
    run
}

fn has_role(item: &TraceItem, role: MessageRole) -> bool {
    matches!(item, TraceItem::Message(message) if message.role == role && !message.subagent)
}

/// Returns each edit's `toolUseResult`, which has the previous content of the file, by call id.
fn collect_edit_details(trace_text: &str) -> HashMap<String, Value> {
    let parse_details = |line: &str| {
        let mut record: Value = serde_json::from_str(line).ok()?;
        let call_id = record["message"]["content"][0]["tool_use_id"].as_str()?.to_owned();
        Some((call_id, record.get_mut("toolUseResult")?.take()))
    };
    let lines = trace_text.lines().filter(|line| line.contains("\"originalFile\""));
    lines.filter_map(parse_details).collect()
}

fn replay_call(
    run: &mut SyntheticRun,
    trace_text: &str,
    call: &ToolCall,
    result: Option<&ToolResult>,
    details: &Value,
) {
    // An error with no exit code is a call that the user or the agent's program denied.
    let Some(result) =
        result.filter(|result| result.success != Some(false) || result.exit_code.is_some())
    else {
        return;
    };
    let cwd = call.cwd.as_deref().unwrap_or(WORKSPACE);
    if let Some(script) = &call.command {
        if is_never_observed(trace_text, result) {
            return run.omit_exits(|run| {
                replay_shell_call(run, ShellCall { script, cwd, exit_code: 0, output: "" });
            });
        }
        let notified_code = call.background.then(|| find_notified_exit_code(trace_text, call));
        let exit_code = notified_code.flatten().unwrap_or(result.exit_code.unwrap_or(0) as u8);
        replay_shell_call(run, ShellCall { script, cwd, exit_code, output: &result.output });
    }
    for path in &call.reads {
        run.read_file(AGENT_PID, &resolve_path(cwd, path));
    }
    for path in &call.deletes {
        run.delete_path(AGENT_PID, &resolve_path(cwd, path));
    }
    for path in &call.edits {
        replay_edit(run, call, &resolve_path(cwd, path), details);
    }
}

fn replay_edit(run: &mut SyntheticRun, call: &ToolCall, path: &str, details: &Value) {
    let old_content = details["originalFile"].as_str();
    let full_text = call.written.iter().find(|written| written.is_full_content);
    if full_text.is_none() || details["type"] == "update" {
        run.declare_file(path, old_content);
    }
    let new_content = match full_text {
        Some(written) => Some(written.text.to_string()),
        // `old_content` can include changes by the user or a hook, which the replay has no event for.
        None => {
            let content = run.get_content(path).or(old_content);
            content.and_then(|content| apply_replacement(content, details))
        }
    };
    run.write_file(AGENT_PID, path, new_content.as_deref());
}

fn apply_replacement(content: &str, details: &Value) -> Option<String> {
    let old_text = details["oldString"].as_str().filter(|old_text| content.contains(old_text))?;
    let max_count = if details["replaceAll"] == true { usize::MAX } else { 1 };
    Some(content.replacen(old_text, details["newString"].as_str()?, max_count))
}
