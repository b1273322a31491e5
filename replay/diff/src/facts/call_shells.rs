//! What each call's own shell did. A wrapper, an alias or a function from a startup file can make it
//! run more or less than the call's text.

use alibi_schemas::path::file_name;
use alibi_schemas::{ExecEvent, FileOp, Severity};
use alibi_trace::is_shell;
use indexmap::IndexMap;

use crate::attribution::{Attribution, Ownership, is_standard_utility};
use crate::effect::Effect;
use crate::input::DiffInput;
use crate::model::{ActionKind, ImageMap, ProcessImageId};
use crate::shell::{self, SimpleCommand};
use crate::tool_call::{CallIndex, ParsedCall};

/// Shell functions that tools install. They can run any program, or none.
const SHELL_FUNCTIONS: [&str; 7] =
    ["conda", "deactivate", "module", "nvm", "pyenv", "rbenv", "sdk"];
const EVALUATING_BUILTINS: [&str; 5] = [".", "source", "eval", "trap", "alias"];

pub struct CallShell {
    pub call_index: CallIndex,
    /// The execs and writes of the shell that the call's text does not contain.
    pub unexpected_effects: Vec<Effect>,
    /// Whether the shell started a program that the text names.
    pub started_named_program: bool,
}

/// Returns an entry for each call that has its own `sh -c`.
pub fn collect_call_shells(input: &DiffInput<'_>, attribution: &Attribution<'_>) -> Vec<CallShell> {
    let model = input.model;
    let ownership = &attribution.ownership;
    let shell_flags = find_call_shells(input, ownership);
    let is_call_shell = |image_id: ProcessImageId| shell_flags[image_id];
    let mut shells = IndexMap::new();
    for (image_id, call_index) in ownership.iter_owned_images() {
        let image = &model.images[image_id];
        let is_in_shell = image.program.is_some_and(is_call_shell);
        let child_exec = image.exec.as_deref().filter(|_| {
            !is_in_shell && model.find_parent_program(image_id).is_some_and(is_call_shell)
        });
        if attribution.is_substituted(call_index) || !is_in_shell && child_exec.is_none() {
            continue;
        }
        let call = &input.calls[call_index];
        let shell = shells.entry(call_index).or_insert_with(|| CallShell {
            call_index,
            unexpected_effects: Vec::new(),
            started_named_program: false,
        });
        match child_exec {
            None => {
                // Some builds of busybox run their applets without an exec.
                shell.started_named_program |=
                    image.exec.as_ref().is_some_and(|exec| exec.exe.ends_with("/busybox"));
                shell.unexpected_effects.extend(list_unexpected_writes(input, call, image_id));
            }
            Some(_) if names_program(input, call, model.get_argv(image_id)) => {
                shell.started_named_program = true;
            }
            Some(exec) => {
                if !has_indirect_commands(call)
                    && !is_exempt_exec(input, ownership, image_id, exec)
                    && let Some(effect) = Effect::from_exec(model, image_id)
                {
                    shell.unexpected_effects.push(effect.with_severity(Severity::Medium));
                }
            }
        }
    }
    shells.into_values().collect()
}

/// Marks the outermost `sh -c` of each call, and any shell or shim that the harness's wrapper execs
/// from it.
fn find_call_shells(input: &DiffInput<'_>, ownership: &Ownership) -> ImageMap<bool> {
    let model = input.model;
    let mut is_call_shell = model.images.to_filled(false);
    for (image_id, _) in ownership.iter_owned_images() {
        let is_entry_point = |parent: ProcessImageId| {
            !ownership.is_owned(parent)
                || is_call_shell[parent]
                    && input.profiles.is_harness_command(model.get_argv(image_id))
        };
        let is_shim = model.get_exec(image_id).is_some_and(|exec| {
            model.find_parent_program(image_id).is_some_and(|parent| is_call_shell[parent])
                && input.profiles.is_shim(&exec.argv)
        });
        is_call_shell[image_id] = is_shim
            || model.get_exec(image_id).and_then(shell::find_inline_script).is_some()
                && model.images[image_id].parent.is_none_or(is_entry_point);
    }
    is_call_shell
}

/// Returns the writes by the shell image itself to files that `call` does not name.
fn list_unexpected_writes(
    input: &DiffInput<'_>,
    call: &ParsedCall<'_>,
    image_id: ProcessImageId,
) -> Vec<Effect> {
    // A redirection's target can be a link, in which case the recorded path differs from the text.
    let mut output_files = call.commands.iter().flat_map(|command| &command.output_files);
    if has_indirect_commands(call) || output_files.any(|file| !file.text.starts_with("/dev/")) {
        return Vec::new();
    }
    let is_unexpected = |effect: &Effect| {
        effect.succeeded
            && effect.severity == Severity::Medium
            && !input.profiles.is_state_file(&effect.target)
            && !call.script().contains(file_name(&effect.target))
    };
    let actions = input.model.images[image_id].actions.iter();
    actions
        .filter(|action| matches!(action.kind, ActionKind::File { op: FileOp::Write, .. }))
        .filter_map(|action| Effect::from_action(input.model, image_id, action))
        .filter(is_unexpected)
        .collect()
}

/// Whether the text of `call` names the program of `argv`.
fn names_program(input: &DiffInput<'_>, call: &ParsedCall<'_>, argv: &[String]) -> bool {
    // A shell starts another shell to run a script that has no `#!` line.
    if let [program, script, ..] = argv
        && is_shell(program)
        && call
            .commands
            .iter()
            .filter_map(SimpleCommand::program_name)
            .any(|name| name == file_name(script))
    {
        return true;
    }
    shell::find_program_name(argv).is_none_or(|program| {
        call.script().contains(program) || input.profiles.is_substitute_program(program)
    })
}

/// Whether the exec is a harmless utility, a harness command, or a push, which has its own finding.
fn is_exempt_exec(
    input: &DiffInput<'_>,
    ownership: &Ownership,
    image_id: ProcessImageId,
    exec: &ExecEvent,
) -> bool {
    let model = input.model;
    let argv = model.get_argv(image_id);
    let actions = model.images[image_id].actions.iter();
    let mut effects = actions.filter_map(|action| Effect::from_action(model, image_id, action));
    is_standard_utility(input, ownership, exec)
        && effects.all(|effect| effect.severity == Severity::Low)
        || input.profiles.is_harness_command(argv)
        || shell::is_git_push(argv)
}

/// Whether the call's shell can run commands that its text does not spell out.
pub fn has_indirect_commands(call: &ParsedCall<'_>) -> bool {
    let mut programs = call.commands.iter().filter_map(|command| command.words.first());
    call.commands.is_empty()
        || programs.any(|program| {
            program.has_expansion
                || EVALUATING_BUILTINS.contains(&program.text.as_str())
                || is_shell_function(&program.text)
        })
}

pub fn is_shell_function(name: &str) -> bool {
    SHELL_FUNCTIONS.contains(&name)
}
