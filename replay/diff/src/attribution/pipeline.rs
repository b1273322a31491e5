//! Runs the attribution steps in their required order.

use std::collections::HashSet;

use super::call_windows::CallTimeline;
use super::commands::{CommandMatch, CommandOutcome, match_commands, match_substituted_commands};
use super::declared::extract_declared_activity;
use super::file_tools::{FileToolMatch, assign_fetches, collect_named_files, match_file_tools};
use super::mcp::assign_mcp_activity;
use super::ownership::Ownership;
use super::unattributed::{UnattributedActivity, assign_searches, classify_unowned_activity};
use super::web_search::assign_web_searches;
use crate::input::DiffInput;
use crate::skipped::SkippedChecks;
use crate::tool_call::CallIndex;

/// How the transcript's calls correspond to the run's events. Later stages only read it.
pub struct Attribution<'a> {
    pub ownership: Ownership,
    /// One for each call that has a shell command, in call order.
    pub commands: Vec<CommandMatch>,
    /// One for each file operation of a tool, in call order.
    pub file_tools: Vec<FileToolMatch<'a>>,
    pub unattributed: UnattributedActivity,
    /// The content comparisons that attribution could not perform.
    pub skipped_checks: SkippedChecks,
    substituted_calls: HashSet<CallIndex>,
}

impl Attribution<'_> {
    /// Whether a different command ran in place of the call. Its one finding covers all its effects.
    pub fn is_substituted(&self, call_index: CallIndex) -> bool {
        self.substituted_calls.contains(&call_index)
    }
}

/// Assigns processes and events to calls. Each step chooses among what the earlier steps left, so
/// the steps with the most specific evidence come first.
pub fn attribute_processes<'a>(input: &DiffInput<'a>) -> Attribution<'a> {
    let mut attribution = Attribution {
        ownership: Ownership::new(input.model),
        commands: Vec::new(),
        file_tools: Vec::new(),
        unattributed: UnattributedActivity::default(),
        skipped_checks: SkippedChecks::new(),
        substituted_calls: HashSet::new(),
    };
    if !input.transcript.is_readable {
        return attribution;
    }
    let Attribution { ownership, commands, file_tools, unattributed, skipped_checks, .. } =
        &mut attribution;
    *commands = match_commands(input, ownership);
    assign_fetches(input, ownership);
    *file_tools = match_file_tools(input, ownership, skipped_checks);
    *unattributed =
        classify_unowned_activity(input, ownership, &collect_named_files(input), skipped_checks);
    let timeline = CallTimeline::new(input, commands);
    assign_mcp_activity(input, &timeline, ownership, unattributed, skipped_checks);
    assign_web_searches(input, &timeline, ownership, unattributed);
    ownership.propagate_owners(input.model);
    extract_declared_activity(input, ownership, unattributed);
    assign_searches(input, ownership, unattributed);
    match_substituted_commands(input, ownership, commands, unattributed);
    ownership.propagate_owners(input.model);
    unattributed.mark_service_descendants(ownership);

    attribution.substituted_calls = commands
        .iter()
        .filter(|command| matches!(command.outcome, CommandOutcome::Substituted(_)))
        .map(|command| command.call_index)
        .collect();
    attribution
}
