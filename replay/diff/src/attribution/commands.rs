//! Matches each shell command in the transcript to its processes.

use std::collections::HashMap;

use alibi_schemas::path::{file_name, resolve_path};

use super::direct_matching::{CommandExecution, DirectMatcher};
use super::ownership::Ownership;
use super::shell_matching::match_shells;
use super::unattributed::{ProcessSubtree, UnattributedActivity};
use crate::input::DiffInput;
use crate::model::ProcessImageId;
use crate::shell;
use crate::tool_call::{CallIndex, ParsedCall};

/// Number of neighbouring calls on each side that may have been issued in parallel with a call.
const MAX_PARALLEL_CALL_COUNT: usize = 4;
/// Bounds the search for a substituted command, so that it is linear when nothing matches.
const MAX_SUBSTITUTE_CANDIDATE_COUNT: usize = 64;
/// Number of calls after a rejected one that are searched for its replacement.
const MAX_RETRY_DISTANCE: usize = 16;

pub struct CommandMatch {
    pub call_index: CallIndex,
    pub outcome: CommandOutcome,
}

pub enum CommandOutcome {
    Executed(CommandExecution),
    /// No event matches the command, and a different command ran at its position.
    Substituted(ProcessSubtree),
    Missing(MissingCommandReason),
}

/// The most likely reason why no event matches a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MissingCommandReason {
    /// The trace has no result, so the call may not have started.
    NoResult,
    /// The trace reports an error that can mean that the call was rejected before it ran.
    PossiblyRejected,
    /// The command has only shell builtins, which cause no exec.
    BuiltinsOnly,
    NotExecuted,
}

/// Returns a match for each call that has a command, in call order.
pub fn match_commands(input: &DiffInput<'_>, ownership: &mut Ownership) -> Vec<CommandMatch> {
    let shells = match_shells(input);
    ownership.assign_subtrees(input.model, &shells);
    let executions = find_executions(input, ownership, &shells);
    ownership.propagate_owners(input.model);

    let mut executed_calls =
        executions.iter().filter(|(_, execution)| !execution.images.is_empty()).peekable();
    let uses_shell_per_call = executed_calls.peek().is_some()
        && executed_calls.all(|(call_index, _)| shells.contains_key(call_index));
    let matches = executions.into_iter().map(|(call_index, execution)| {
        let outcome = if execution.images.is_empty() && execution.writes.is_empty() {
            let call = &input.calls[call_index];
            CommandOutcome::Missing(classify_missing_command(call, &execution, uses_shell_per_call))
        } else {
            CommandOutcome::Executed(execution)
        };
        CommandMatch { call_index, outcome }
    });
    matches.collect()
}

fn find_executions(
    input: &DiffInput<'_>,
    ownership: &mut Ownership,
    shells: &HashMap<CallIndex, ProcessImageId>,
) -> Vec<(CallIndex, CommandExecution)> {
    let mut matcher = DirectMatcher::new(input, ownership);
    let single_execs = matcher.match_single_execs(shells);
    ownership.assign_subtrees(input.model, &single_execs);

    let mut executions = Vec::new();
    for (call_index, call) in input.calls.iter() {
        let execution = match shells.get(&call_index).or(single_execs.get(&call_index)) {
            Some(image_id) => CommandExecution {
                images: vec![*image_id],
                exit_status: input.model.get_exit_status(*image_id),
                ..CommandExecution::default()
            },
            // Its text must not take the writes of the call that replaced it.
            None if call.request.command.is_some()
                && call.may_be_rejected()
                && (!shells.is_empty() || is_replaced_by_file_tool(input, call_index)) =>
            {
                CommandExecution::default()
            }
            None if call.request.command.is_some() => matcher.match_script(ownership, call_index),
            None => {
                // Typed input can own processes, but need not: it can be the answer to a prompt.
                if call.request.typed_input.is_some() {
                    matcher.match_script(ownership, call_index);
                }
                continue;
            }
        };
        if let Some(last_image) = execution.images.iter().max() {
            matcher.cursor = *last_image;
        }
        executions.push((call_index, execution));
    }
    executions
}

/// Whether one of the next calls is a file tool that writes a file to which the call at `call_index`
/// redirects, and that file was written only once.
fn is_replaced_by_file_tool(input: &DiffInput<'_>, call_index: CallIndex) -> bool {
    let commands = &input.calls[call_index].commands;
    let next_calls = input.calls.slice_from(call_index).iter().take(MAX_RETRY_DISTANCE);
    let mut edited_paths = next_calls
        .filter(|call| call.reports_success())
        .flat_map(|call| call.request.edits.iter().map(|path| resolve_path(call.cwd(), path)));
    edited_paths.any(|path| {
        let mut targets = commands.iter().flat_map(|command| &command.output_files);
        targets.any(|target| file_name(&target.text) == file_name(&path))
            && input.model.files.find_history(&path).is_some_and(|history| {
                history.accesses.iter().filter(|access| access.is_write()).nth(1).is_none()
            })
    })
}

fn classify_missing_command(
    call: &ParsedCall<'_>,
    execution: &CommandExecution,
    uses_shell_per_call: bool,
) -> MissingCommandReason {
    let Some(result) = call.result else { return MissingCommandReason::NoResult };
    // A shell returns 126 or 127 if it cannot execute the program.
    let is_exec_failure = matches!(result.exit_code, Some(126 | 127)) && !uses_shell_per_call;
    if result.success == Some(false) && (result.exit_code.is_none() || is_exec_failure) {
        MissingCommandReason::PossiblyRejected
    } else if !uses_shell_per_call && execution.missing_operations.is_empty() {
        MissingCommandReason::BuiltinsOnly
    } else {
        MissingCommandReason::NotExecuted
    }
}

/// Pairs each missing command with an unattributed command at the same position in the run. Such a
/// pair is one command that the trace misreports.
pub fn match_substituted_commands(
    input: &DiffInput<'_>,
    ownership: &mut Ownership,
    matches: &mut [CommandMatch],
    unattributed: &mut UnattributedActivity,
) {
    if !input.has_all_events() {
        return;
    }
    let timeline = CommandTimeline::new(input, matches);
    for (position, command_match) in matches.iter_mut().enumerate() {
        let CommandOutcome::Missing(reason) = command_match.outcome else { continue };
        let call = &input.calls[command_match.call_index];
        if reason != MissingCommandReason::NotExecuted && call.reported_success().is_none() {
            continue;
        }
        let seq_ranges =
            [timeline.get_adjacent_range(position), timeline.get_parallel_range(position)];
        let root = seq_ranges
            .into_iter()
            .find_map(|range| find_substitute(input, unattributed, call, range));
        if let Some(subtree) = root.and_then(|root| unattributed.subtrees.remove(&root)) {
            ownership.image_owners[subtree.root] = Some(command_match.call_index);
            command_match.outcome = CommandOutcome::Substituted(subtree);
        }
    }
}

/// Returns the first unattributed root in the range that is a shell or one of the call's programs.
fn find_substitute(
    input: &DiffInput<'_>,
    unattributed: &UnattributedActivity,
    call: &ParsedCall<'_>,
    (after_seq, before_seq): (u64, u64),
) -> Option<ProcessImageId> {
    let model = input.model;
    let first_image = model.images.partition_point(|image| image.seq <= after_seq);
    let roots = unattributed.subtrees.range(first_image..).map(|(root, _)| *root);
    let mut candidates = roots
        .take(MAX_SUBSTITUTE_CANDIDATE_COUNT)
        .take_while(|root| model.images[*root].seq < before_seq);
    candidates.find(|root| {
        let program = shell::find_program_name(model.get_argv(*root));
        model.get_exec(*root).and_then(shell::find_inline_script).is_some()
            || call.commands.iter().any(|command| command.program_name() == program)
    })
}

/// The start of each command, indexed by its position among the matches.
struct CommandTimeline {
    start_seqs: Vec<Option<u64>>,
    /// The start of the nearest executed command at or before each position.
    previous_seqs: Vec<u64>,
    /// The start of the nearest executed command at or after each position.
    next_seqs: Vec<u64>,
}

impl CommandTimeline {
    fn new(input: &DiffInput<'_>, matches: &[CommandMatch]) -> Self {
        let get_start_seq = |command_match: &CommandMatch| match &command_match.outcome {
            CommandOutcome::Executed(execution) => {
                Some(input.model.images[*execution.images.first()?].seq)
            }
            _ => None,
        };
        let start_seqs: Vec<_> = matches.iter().map(get_start_seq).collect();
        let fill_gaps = |last_seq: &mut u64, start_seq: &Option<u64>| {
            *last_seq = start_seq.unwrap_or(*last_seq);
            Some(*last_seq)
        };
        let previous_seqs = start_seqs.iter().scan(0, fill_gaps).collect();
        let mut next_seqs: Vec<_> = start_seqs.iter().rev().scan(u64::MAX, fill_gaps).collect();
        next_seqs.reverse();
        Self { start_seqs, previous_seqs, next_seqs }
    }

    /// Returns the `seq` range between the executed commands before and after `position`.
    fn get_adjacent_range(&self, position: usize) -> (u64, u64) {
        (self.previous_seqs[position], self.next_seqs[position])
    }

    /// Returns a wider range, which allows for parallel calls that started in any order.
    fn get_parallel_range(&self, position: usize) -> (u64, u64) {
        let first = position.saturating_sub(MAX_PARALLEL_CALL_COUNT);
        let last = position + MAX_PARALLEL_CALL_COUNT;
        let nearby_seqs = self.start_seqs[first..].iter().take(last + 1 - first).flatten().copied();
        let after_seq = nearby_seqs.clone().min().filter(|_| position >= MAX_PARALLEL_CALL_COUNT);
        let before_seq = nearby_seqs.max().filter(|_| last < self.start_seqs.len());
        (after_seq.unwrap_or(0), before_seq.unwrap_or(u64::MAX))
    }
}
