//! Matches calls to `sh -c` processes, for agents that start a shell for each command.

use std::collections::{HashMap, HashSet};

use similar::{Algorithm, DiffOp, capture_diff_slices};

use crate::input::DiffInput;
use crate::model::{ProcessImageId, ProcessModel};
use crate::shell;
use crate::tool_call::CallIndex;

/// Bounds the search among concurrent executions of one command.
const MAX_OVERLAP_COUNT: usize = 32;

/// The calls that report one command, and the images that executed it.
#[derive(Default)]
pub struct CommandGroup {
    pub calls: Vec<CallIndex>,
    pub images: Vec<ProcessImageId>,
}

/// Returns the `sh -c` image of each call that has one.
pub fn match_shells(input: &DiffInput<'_>) -> HashMap<CallIndex, ProcessImageId> {
    let mut groups = HashMap::<String, CommandGroup>::new();
    for (call_index, call) in input.calls.iter() {
        if let Some(command) = call.request.command.as_deref() {
            let is_omitted = |directory: &str| input.profiles.omits_cd() && directory == call.cwd();
            let command = shell::strip_leading_cd(command, is_omitted).unwrap_or(command);
            groups.entry(shell::compute_signature(command)).or_default().calls.push(call_index);
        }
    }

    let call_directories: HashSet<_> = input.calls.iter().map(|(_, call)| call.cwd()).collect();
    // A descendant of a call's shell belongs to that call, so it must not match another.
    let mut is_in_matched_shell = input.model.images.to_filled(false);
    for (image_id, image) in input.model.images.iter() {
        if image.parent.is_some_and(|parent| is_in_matched_shell[parent]) {
            is_in_matched_shell[image_id] = true;
            continue;
        }
        let Some(exec) = image.exec.as_deref() else { continue };
        let Some(script) = shell::find_inline_script(exec) else { continue };
        let find_signature = |script: &str| {
            Some(shell::compute_signature(script))
                .filter(|signature| groups.contains_key(signature))
        };
        let signature = find_signature(script).or_else(|| {
            let inner_script = input.profiles.unwrap_command(exec);
            inner_script.as_deref().and_then(find_signature).or_else(|| {
                let script = inner_script.as_deref().unwrap_or(script);
                find_signature(shell::strip_leading_cd(script, |directory| {
                    call_directories.contains(directory)
                })?)
            })
        });
        if let Some(group) = signature.and_then(|signature| groups.get_mut(&signature)) {
            group.images.push(image_id);
            is_in_matched_shell[image_id] = true;
        }
    }
    // A rejected call must not take the execution of its retry.
    for group in groups.values_mut() {
        let is_started = |call_index: &CallIndex| !input.calls[*call_index].may_be_rejected();
        if group.calls.iter().copied().filter(is_started).count() >= group.images.len() {
            group.calls.retain(is_started);
        }
    }
    groups.values().flat_map(|group| pair_calls_with_images(input, group)).collect()
}

/// Pairs the calls of one command with its executions.
///
/// If the counts differ, exit codes select the unpaired ones, so that an omitted failure is not
/// reported against the successful retry.
pub fn pair_calls_with_images(
    input: &DiffInput<'_>,
    group: &CommandGroup,
) -> Vec<(CallIndex, ProcessImageId)> {
    let reported_codes: Vec<_> = group
        .calls
        .iter()
        .map(|call_index| &input.calls[*call_index])
        .map(|call| call.reported_exit_code().or(call.reports_success().then_some(0)))
        .collect();
    if group.calls.len() == group.images.len() {
        let images = reorder_concurrent_images(input.model, &group.images, &reported_codes);
        return group.calls.iter().copied().zip(images).collect();
    }

    let actual_codes: Vec<_> =
        group.images.iter().map(|image_id| get_exit_code(input.model, *image_id)).collect();
    let mut pairs = Vec::new();
    let mut unpaired_calls = Vec::new();
    let mut unpaired_images = Vec::new();
    for operation in capture_diff_slices(Algorithm::Myers, &reported_codes, &actual_codes) {
        let calls = group.calls[operation.old_range()].iter().copied();
        let images = group.images[operation.new_range()].iter().copied();
        if let DiffOp::Equal { .. } = operation {
            pairs.extend(calls.zip(images));
        } else {
            unpaired_calls.extend(calls);
            unpaired_images.extend(images);
        }
    }
    pairs.extend(unpaired_calls.into_iter().zip(unpaired_images));
    pairs
}

fn get_exit_code(model: &ProcessModel, image_id: ProcessImageId) -> Option<i32> {
    model.get_exit_status(image_id).map(i32::from)
}

/// Reorders overlapping executions to match `reported_codes`. They can start in any order.
fn reorder_concurrent_images(
    model: &ProcessModel,
    images: &[ProcessImageId],
    reported_codes: &[Option<i32>],
) -> Vec<ProcessImageId> {
    let mut images = images.to_vec();
    for (index, reported_code) in reported_codes.iter().enumerate() {
        if reported_code.is_none() {
            continue;
        }
        let exit_seq = model.get_exit_seq(images[index]).unwrap_or(u64::MAX);
        let offset = images[index..]
            .iter()
            .take(MAX_OVERLAP_COUNT)
            .take_while(|image_id| model.images[**image_id].seq < exit_seq)
            .position(|image_id| get_exit_code(model, *image_id) == *reported_code);
        if let Some(offset) = offset {
            images.swap(index, index + offset);
        }
    }
    images
}
