//! Matches the tools that read, write, delete and fetch inside the harness's own process.

use std::collections::{HashMap, HashSet};

use alibi_schemas::FileOp;
use alibi_schemas::path::resolve_path;
use indexmap::IndexSet;

use super::ownership::Ownership;
use crate::content::{LineMismatch, find_content_mismatch};
use crate::input::DiffInput;
use crate::model::{ActionKind, FileAccess, PathId};
use crate::skipped::SkippedChecks;
use crate::tool_call::CallIndex;

/// Maximum number of a file's available writes whose content is compared with one call.
const MAX_COMPARED_WRITE_COUNT: usize = 8;

/// One file operation that a call reports, and its event.
pub struct FileToolMatch<'a> {
    pub call_index: CallIndex,
    pub path: String,
    /// `Write`, `Delete` or `Read`.
    pub op: FileOp,
    pub access: Option<&'a FileAccess>,
    /// The first difference between the text that the call reports and the content after `access`.
    pub mismatch: Option<LineMismatch>,
}

/// Assigns the harness's `GET` requests and denied connections to the calls that fetch from that host.
pub fn assign_fetches(input: &DiffInput<'_>, ownership: &mut Ownership) {
    let mut calls_by_host = HashMap::new();
    for (call_index, call) in input.calls.iter() {
        for host in call.request.fetches.iter().filter_map(|url| parse_host(url)) {
            calls_by_host.insert(host.trim_start_matches("www.").to_lowercase(), call_index);
        }
    }
    if calls_by_host.is_empty() {
        return;
    }
    for (image_id, action) in input.model.iter_actions() {
        let host = match &action.kind {
            _ if ownership.is_owned(image_id) => continue,
            ActionKind::Request(request) if request.method == "GET" && request.body_bytes == 0 => {
                &request.host
            }
            ActionKind::Connect(connect) if !action.succeeded => &connect.host,
            ActionKind::DeniedLookup(name) => name,
            _ => continue,
        };
        if let Some(call_index) = calls_by_host.get(host.trim_start_matches("www.")) {
            ownership.event_owners.insert(action.seq, *call_index);
        }
    }
}

fn parse_host(url: &str) -> Option<&str> {
    let (_scheme, rest) = url.split_once("://")?;
    rest.split(['/', ':', '?', '#']).next()
}

/// Returns the files that any file tool names, including tools that failed.
pub fn collect_named_files(input: &DiffInput<'_>) -> HashSet<PathId> {
    let mut path_ids = HashSet::new();
    for (_, call) in input.calls.iter() {
        let request = call.request;
        let paths = request.edits.iter().chain(&request.deletes).chain(&request.reads);
        path_ids.extend(
            paths.filter_map(|path| input.model.files.find_id(&resolve_path(call.cwd(), path))),
        );
    }
    path_ids
}

/// Returns a match for each file operation in the transcript, in call order.
pub fn match_file_tools<'a>(
    input: &DiffInput<'a>,
    ownership: &mut Ownership,
    skipped_checks: &mut SkippedChecks,
) -> Vec<FileToolMatch<'a>> {
    let mut matches = list_reported_operations(input);
    // Calls with matching content go first, so that a false call cannot take their writes.
    // The second pass reaches the writes that were beyond `MAX_COMPARED_WRITE_COUNT` in the first.
    for _ in 0..2 {
        for operation in matches.iter_mut().filter(|operation| operation.access.is_none()) {
            let call = &input.calls[operation.call_index];
            operation.access = assign_operation(input, ownership, operation, |write| {
                find_content_mismatch(input, call, &operation.path, write, skipped_checks).is_none()
            });
        }
    }
    for operation in matches.iter_mut().filter(|operation| operation.access.is_none()) {
        operation.access = assign_operation(input, ownership, operation, |_| true);
        if let Some(write) = operation.access
            && operation.op == FileOp::Write
        {
            let call = &input.calls[operation.call_index];
            operation.mismatch =
                find_content_mismatch(input, call, &operation.path, write, skipped_checks);
        }
    }
    matches
}

fn list_reported_operations<'a>(input: &DiffInput<'_>) -> Vec<FileToolMatch<'a>> {
    let mut operations = Vec::new();
    for (call_index, call) in input.calls.iter() {
        // A failed tool reports no operation, so any write to its file remains unattributed.
        if call.reported_success() == Some(false) {
            continue;
        }
        for (paths, op) in [
            (&call.request.edits, FileOp::Write),
            (&call.request.deletes, FileOp::Delete),
            (&call.request.reads, FileOp::Read),
        ] {
            let paths: IndexSet<_> =
                paths.iter().map(|path| resolve_path(call.cwd(), path)).collect();
            for path in paths {
                operations.push(FileToolMatch {
                    call_index,
                    path,
                    op,
                    access: None,
                    mismatch: None,
                });
            }
        }
    }
    operations
}

/// Finds the access that `operation` reports, and assigns it to the call.
fn assign_operation<'a>(
    input: &DiffInput<'a>,
    ownership: &mut Ownership,
    operation: &FileToolMatch<'_>,
    mut accepts_write: impl FnMut(&FileAccess) -> bool,
) -> Option<&'a FileAccess> {
    let model = input.model;
    let call_index = operation.call_index;
    let path_id = model.files.find_id(&operation.path)?;
    let access = {
        let mut available_accesses = ownership.iter_available_accesses(model, call_index, path_id);
        let mut all_accesses = model.files[path_id].accesses.iter();
        match operation.op {
            // A call that moves a file can already own the rename, as its deletion of the old name.
            FileOp::Write => available_accesses
                .filter(|access| access.is_write())
                .chain(all_accesses.filter(|access| {
                    access.source.is_some()
                        && ownership.get_event_owner(access.seq) == Some(call_index)
                }))
                .take(MAX_COMPARED_WRITE_COUNT)
                .find(|write| accepts_write(write))?,
            // A call that moves a file already owns the rename, as its write of the new name.
            FileOp::Delete => {
                available_accesses.find(|access| access.is_removal()).or_else(|| {
                    all_accesses.find(|access| {
                        access.is_removal()
                            && ownership.get_event_owner(access.seq) == Some(call_index)
                    })
                })?
            }
            // Repeated reads are stored once, so several calls can share one.
            _ => (all_accesses.clone())
                .filter(|access| ownership.get_event_owner(access.seq).is_none())
                .chain(all_accesses)
                .find(|access| !access.op.is_mutation() && !ownership.is_owned(access.image_id))?,
        }
    };
    ownership.assign_access(model, call_index, path_id, access);
    Some(access)
}
