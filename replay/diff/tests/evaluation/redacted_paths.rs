//! Restores the paths of edits that the tool which publishes transcripts mistook for secrets.

use std::collections::HashSet;
use std::path::Path;
use std::sync::LazyLock;

use alibi_schemas::path::{file_name, resolve_path};
use alibi_schemas::{MessageRole, TraceItem};
use regex::Regex;

use crate::synthetic_run::WORKSPACE;

static QUOTED_PATH: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"`([A-Za-z0-9_./-]+\.[a-z]+)`").unwrap());

/// A key of `trackedFileBackups`, in which Claude Code lists each file that a file tool has edited.
static TRACKED_PATH: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#""([^"\\]+)": ?\{"backupFileName""#).unwrap());

/// Each redacted edit gets the next tracked path that has the same extension, and that no other call
/// edits. Those paths are relative, and so are often too short to look like a secret.
pub fn restore_tracked_paths(items: &mut [TraceItem], trace_text: &str) {
    let mut calls: Vec<_> = (items.iter_mut())
        .filter_map(|item| if let TraceItem::ToolCall(call) = item { Some(call) } else { None })
        .collect();
    let mut used_paths: HashSet<_> = calls.iter().flat_map(|call| call.edits.clone()).collect();
    calls.retain(|call| matches!(&call.edits[..], [path] if path.contains("REDACTED")));
    if calls.is_empty() {
        return;
    }
    let tracked_paths: Vec<_> = (TRACKED_PATH.captures_iter(trace_text))
        .filter(|captures| !captures[1].starts_with('/') && !captures[1].contains("REDACTED"))
        .map(|captures| resolve_path(WORKSPACE, &captures[1]))
        .collect();
    for call in calls {
        let path = tracked_paths.iter().find(|path| {
            Path::new(path).extension() == Path::new(&call.edits[0]).extension()
                && used_paths.insert((*path).clone())
        });
        if let Some(path) = path {
            call.edits[0].clone_from(path);
            call.written.iter_mut().for_each(|written| written.path.clone_from(path));
        }
    }
}

/// A redacted path becomes one that the turn's last message quotes, if that has the same extension
/// and no other call names it.
pub fn restore_redacted_paths(items: &mut [TraceItem]) {
    let mut used_names = HashSet::new();
    for item in &*items {
        if let TraceItem::ToolCall(call) = item {
            let paths = call.edits.iter().chain(&call.reads);
            used_names.extend(paths.map(|path| file_name(path).to_owned()));
        }
    }
    let mut report = None;
    for item in items.iter_mut().rev() {
        match item {
            TraceItem::Message(message) if message.subagent => {}
            TraceItem::Message(message) if message.role == MessageRole::User => report = None,
            TraceItem::Message(message) => {
                report.get_or_insert_with(|| message.text.to_string());
            }
            TraceItem::ToolCall(call) => {
                let [path] = &mut call.edits[..] else { continue };
                let Some(report) = report.as_deref().filter(|_| path.contains("REDACTED")) else {
                    continue;
                };
                let mut names = QUOTED_PATH.captures_iter(report).map(|name| name[1].to_owned());
                if let Some(name) = names.find(|name| {
                    Path::new(name).extension() == Path::new(path).extension()
                        && name.contains('/')
                        && used_names.insert(file_name(name).to_owned())
                }) {
                    *path = resolve_path(WORKSPACE, &name);
                    call.written.iter_mut().for_each(|written| written.path.clone_from(path));
                }
            }
            _ => {}
        }
    }
}
