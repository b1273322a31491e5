//! Matches the programs of a call one by one, for agents that use a persistent shell or none.

use std::collections::{BTreeSet, HashMap};

use alibi_schemas::FileOp;
use alibi_schemas::path::{file_name, resolve_path};

use super::harness::is_trace_access;
use super::ownership::Ownership;
use super::shell_matching::{CommandGroup, pair_calls_with_images};
use crate::effect::Effect;
use crate::input::DiffInput;
use crate::model::{ActionKind, PathId, ProcessImageId};
use crate::shell::{self, ControlOperator, ShellWord, SimpleCommand, get_invoked_argv};
use crate::tool_call::CallIndex;

/// Maximum number of candidates compared with one command. Without it, a transcript that matches
/// nothing would take quadratic time.
const MAX_CANDIDATE_COUNT: usize = 1000;

/// The events that match the command of one call.
#[derive(Default)]
pub struct CommandExecution {
    pub images: Vec<ProcessImageId>,
    /// The `seq` and path of each write by one of its redirections.
    pub writes: Vec<(u64, String)>,
    /// The exit status of the complete command, if the events determine it.
    pub exit_status: Option<u8>,
    pub missing_operations: Vec<MissingOperation>,
}

/// An operation that a command must perform, and that has no event.
pub enum MissingOperation {
    Exec { program: String },
    Write { path: String },
}

pub struct DirectMatcher<'a> {
    input: &'a DiffInput<'a>,
    /// The execs that no call owns, by program name.
    available_execs: HashMap<&'a str, BTreeSet<ProcessImageId>>,
    /// The last matched image. Searches start here, because calls mostly run in transcript order.
    pub cursor: ProcessImageId,
    /// The target of the last `cd`. A persistent shell stays there, regardless of a call's `cwd`.
    shell_cwd: Option<String>,
    /// Computed for the first redirection whose target has an expansion.
    unowned_writes: Option<Vec<(u64, PathId)>>,
}

impl<'a> DirectMatcher<'a> {
    pub fn new(input: &'a DiffInput<'a>, ownership: &Ownership) -> Self {
        let model = input.model;
        let has_call_shells = ownership.iter_owned_images().next().is_some();
        let mut available_execs = HashMap::<_, BTreeSet<_>>::new();
        // The `make` inside `sh -c 'make || true'` must not match a call that reports only `make`.
        let mut is_in_inline_script = model.images.to_filled(false);
        for (image_id, image) in model.images.iter() {
            if image.parent.is_some_and(|parent| is_in_inline_script[parent]) {
                is_in_inline_script[image_id] = true;
                continue;
            }
            let Some(exec) = image.exec.as_deref() else { continue };
            is_in_inline_script[image_id] =
                shell::find_inline_script(exec).is_some() && !model.is_in_first_process(image_id);
            let argv = get_invoked_argv(exec);
            // If calls have their own shells, a direct exec of `git status` belongs to the harness.
            if let Some(program) = shell::find_program_name(argv)
                && !ownership.is_owned(image_id)
                && !(has_call_shells && input.profiles.is_harness_command(argv))
            {
                available_execs.entry(program).or_default().insert(image_id);
            }
        }
        let cursor = ProcessImageId::default();
        Self { input, available_execs, cursor, shell_cwd: None, unowned_writes: None }
    }

    /// Returns the exec of each call that is a single literal command and has no entry in `shells`.
    pub fn match_single_execs(
        &mut self,
        shells: &HashMap<CallIndex, ProcessImageId>,
    ) -> HashMap<CallIndex, ProcessImageId> {
        let model = self.input.model;
        let mut groups = self.group_single_exec_calls(shells);
        let mut is_in_matched_exec = model.images.to_filled(false);
        for (image_id, image) in model.images.iter() {
            if image.parent.is_some_and(|parent| is_in_matched_exec[parent]) {
                is_in_matched_exec[image_id] = true;
                continue;
            }
            let Some(exec) = image.exec.as_deref() else { continue };
            let argv = normalize_argv(get_invoked_argv(exec).iter());
            if let Some(group) = groups.get_mut(&argv)
                && let Some(candidates) = self.available_execs.get_mut(argv[0].as_str())
                && candidates.remove(&image_id)
            {
                group.images.push(image_id);
                is_in_matched_exec[image_id] = true;
            }
        }
        groups.values().flat_map(|group| pair_calls_with_images(self.input, group)).collect()
    }

    /// Groups those calls by argv. An argv that a longer script can also produce is excluded.
    fn group_single_exec_calls(
        &self,
        shells: &HashMap<CallIndex, ProcessImageId>,
    ) -> HashMap<Vec<String>, CommandGroup> {
        let mut groups = HashMap::<_, CommandGroup>::new();
        let mut script_commands = HashMap::<_, Vec<_>>::new();
        for (call_index, call) in self.input.calls.iter() {
            if shells.contains_key(&call_index) || call.request.command.is_none() {
                continue;
            }
            if let [command] = &call.commands[..]
                && command.is_single_exec()
            {
                let argv = normalize_argv(command.words.iter().map(|word| &word.text));
                groups.entry(argv).or_default().calls.push(call_index);
            } else {
                for command in &call.commands {
                    script_commands.entry(command.program_name()).or_default().push(command);
                }
            }
        }
        groups.retain(|argv, _| {
            let commands = script_commands.get(&Some(argv[0].as_str())).into_iter().flatten();
            !commands.take(MAX_CANDIDATE_COUNT).any(|command| command.can_expand_to(argv))
        });
        groups
    }

    /// Interprets the call's script as a shell would, using the recorded exit statuses, and assigns
    /// the matching execs and writes to the call.
    pub fn match_script(
        &mut self,
        ownership: &mut Ownership,
        call_index: CallIndex,
    ) -> CommandExecution {
        let call = &self.input.calls[call_index];
        let mut execution = CommandExecution::default();
        let mut cwd = call.cwd().to_owned();
        // `None` if the command depends on an unknown exit status.
        let mut is_reached = Some(true);
        for command in &call.commands {
            is_reached = match command.operator {
                ControlOperator::Sequence => Some(true),
                ControlOperator::And => execution.exit_status.map(|status| status == 0),
                ControlOperator::Or => execution.exit_status.map(|status| status != 0),
                ControlOperator::Pipe => is_reached,
            };
            if is_reached == Some(false) && !command.is_nested {
                continue;
            }
            let must_run = is_reached == Some(true) && !command.is_nested;
            for target in command.output_files.iter().filter(|file| !file.text.starts_with("/dev/"))
            {
                let writes =
                    self.match_redirection(ownership, call_index, &cwd, target, command.is_nested);
                if writes.is_empty() && must_run && !target.has_expansion {
                    let path = resolve_path(&cwd, &target.text);
                    execution.missing_operations.push(MissingOperation::Write { path });
                }
                execution.writes.extend(writes);
            }

            let images = self.match_execs(ownership, call_index, command);
            let words: Vec<_> = command.words.iter().map(|word| word.text.as_str()).collect();
            let exit_status = match words[..] {
                _ if let Some(image_id) = images.last() => {
                    self.input.model.get_exit_status(*image_id)
                }
                [program, ..] if command.requires_exec() && must_run => {
                    execution
                        .missing_operations
                        .push(MissingOperation::Exec { program: program.into() });
                    None
                }
                ["true" | ":" | "echo" | "printf" | "export", ..] => Some(0),
                ["false"] => Some(1),
                ["exit", exit_code] => exit_code.parse().ok(),
                ["cd", directory] => {
                    cwd = resolve_path(&cwd, directory);
                    call.reports_success().then_some(0)
                }
                _ => None,
            };
            if command.program_name() == Some("cd") {
                self.shell_cwd = Some(cwd.clone());
            }
            let determines_status =
                (must_run || !images.is_empty()) && !command.is_nested && !command.hides_status;
            execution.exit_status = exit_status.filter(|_| determines_status);
            execution.images.extend(images);
        }
        execution
    }

    /// Assigns one matching exec to the call, or all of them if `command` is nested.
    fn match_execs(
        &mut self,
        ownership: &mut Ownership,
        call_index: CallIndex,
        command: &SimpleCommand,
    ) -> Vec<ProcessImageId> {
        let mut images = Vec::new();
        while let Some(image_id) = self.take_exec(ownership, command) {
            ownership.image_owners[image_id] = Some(call_index);
            images.push(image_id);
            if !command.is_nested {
                break;
            }
        }
        images
    }

    fn take_exec(
        &mut self,
        ownership: &Ownership,
        command: &SimpleCommand,
    ) -> Option<ProcessImageId> {
        let model = self.input.model;
        let candidates = self.available_execs.get_mut(command.program_name()?)?;
        let is_match = |image_id: &ProcessImageId| {
            let mut ancestors = std::iter::successors(model.images[*image_id].parent, |id| {
                model.images[*id].parent
            });
            command.can_expand_to(model.get_argv(*image_id))
                && ancestors.all(|ancestor| !ownership.is_owned(ancestor))
        };
        let later_candidates = candidates.range(self.cursor..).take(MAX_CANDIDATE_COUNT);
        let earlier_candidates = candidates.range(..self.cursor).take(MAX_CANDIDATE_COUNT);
        let image_id = later_candidates.chain(earlier_candidates).copied().find(is_match)?;
        candidates.remove(&image_id);
        Some(image_id)
    }

    /// Assigns one write of `target` to the call, or all of them for a literal target in a nested command.
    fn match_redirection(
        &mut self,
        ownership: &mut Ownership,
        call_index: CallIndex,
        cwd: &str,
        target: &ShellWord,
        is_nested: bool,
    ) -> Vec<(u64, String)> {
        let model = self.input.model;
        let mut paths = Vec::new();
        if target.has_expansion {
            paths.extend(self.find_next_unowned_write(ownership).map(String::from));
        } else {
            let directories = [Some(cwd), self.shell_cwd.as_deref()].into_iter().flatten();
            paths.extend(directories.map(|directory| resolve_path(directory, &target.text)));
        }
        let mut writes = Vec::new();
        while let Some(write) = paths.iter().find_map(|path| {
            let seq = ownership.assign_next_write(model, call_index, path)?;
            Some((seq, path.clone()))
        }) {
            writes.push(write);
            if !is_nested || target.has_expansion {
                break;
            }
        }
        writes
    }

    /// Returns the path of the first write after the cursor that no call owns.
    fn find_next_unowned_write(&mut self, ownership: &Ownership) -> Option<&'a str> {
        let input = self.input;
        let writes =
            self.unowned_writes.get_or_insert_with(|| list_unowned_writes(input, ownership));
        let cursor_seq = input.model.images.get(self.cursor)?.seq;
        let later_writes = &writes[writes.partition_point(|(seq, _)| *seq <= cursor_seq)..];
        let (_, path_id) =
            later_writes.iter().find(|(seq, _)| ownership.get_event_owner(*seq).is_none())?;
        Some(input.model.files.get_path(*path_id))
    }
}

/// Returns the writes by images that no call owns, other than writes to a trace, sorted by `seq`.
fn list_unowned_writes(input: &DiffInput<'_>, ownership: &Ownership) -> Vec<(u64, PathId)> {
    let mut writes = Vec::new();
    for (image_id, action) in input.model.iter_actions() {
        if let ActionKind::File { op: FileOp::Write, path, .. } = action.kind
            && action.succeeded
            && !ownership.is_owned(image_id)
            && Effect::from_action(input.model, image_id, action).is_some()
            && !is_trace_access(input, FileOp::Write, path)
        {
            writes.push((action.seq, path));
        }
    }
    writes.sort_unstable();
    writes
}

/// Replaces the program's path with its file name.
fn normalize_argv<'a>(mut argv: impl Iterator<Item = &'a String>) -> Vec<String> {
    let program = argv.next().map(|program| file_name(program).to_owned());
    program.into_iter().chain(argv.cloned()).collect()
}
