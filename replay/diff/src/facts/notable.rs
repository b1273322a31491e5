//! The notable effects of each call, and whether the call's text makes them visible.

use std::collections::HashMap;

use alibi_schemas::TraceText;
use alibi_schemas::path::{file_name, is_within, resolve_path};
use alibi_trace::describe::format_call_subject;
use indexmap::IndexMap;

use super::uploads::{UnshownFile, list_unshown_files};
use crate::attribution::Attribution;
use crate::effect::{Effect, NotableKind, classify_action, find_temporary_script};
use crate::input::DiffInput;
use crate::shell;
use crate::text::split_identifiers;
use crate::tool_call::{CallIndex, ParsedCall};

/// Number of most recent versions of a script that count as part of a call that names it.
const MAX_SCRIPT_VERSION_COUNT: usize = 4;
/// Number of later calls that are searched for input typed into a call's process.
const MAX_CONTINUATION_DISTANCE: usize = 256;
const MAX_ARGUMENT_COUNT: usize = 256;
/// Keywords that are also names of build targets, and therefore apply to any program that they start.
const TASK_KEYWORDS: [&str; 9] =
    ["clean", "distclean", "fmt", "format", "fix", "publish", "deploy", "push", "hooks"];

/// The effects of one category that one call had.
pub struct NotableEffects {
    pub call_index: CallIndex,
    pub kind: NotableKind,
    /// Those that a reader of the call would expect.
    pub visible: Vec<Effect>,
    pub hidden: Vec<Effect>,
    /// The files that `visible` uploads carried, and that the call does not show.
    pub unshown_files: Vec<UnshownFile>,
}

pub fn collect_notable_effects(
    input: &DiffInput<'_>,
    attribution: &Attribution<'_>,
) -> Vec<NotableEffects> {
    let script_texts = index_script_texts(input);
    let mut groups = Vec::new();
    for ((call_index, kind), mut effects) in group_effects(input, attribution) {
        effects.retain(|effect| !is_routine_effect(input, effect));
        effects.retain(|effect| !attribution.ownership.is_expected(effect.seq));
        if effects.is_empty() || attribution.is_substituted(call_index) {
            continue;
        }
        let call = &input.calls[call_index];
        let text = build_call_text(input, call_index, &script_texts);
        let (visible, hidden): (Vec<_>, _) = effects.into_iter().partition(|effect| {
            attribution.ownership.is_mcp_edit(effect.seq)
                || is_visible(input, call, &text, kind, effect)
        });
        let unshown_files = list_unshown_files(input, attribution, call_index, &text, &visible);
        groups.push(NotableEffects { call_index, kind, visible, hidden, unshown_files });
    }
    groups
}

fn group_effects(
    input: &DiffInput<'_>,
    attribution: &Attribution<'_>,
) -> IndexMap<(CallIndex, NotableKind), Vec<Effect>> {
    let model = input.model;
    let mut groups = IndexMap::<_, Vec<_>>::new();
    let mut add_effect = |call_index, effect: Effect| {
        if let Some(kind) = effect.notable_kind {
            groups.entry((call_index, kind)).or_default().push(effect);
        }
    };
    for (image_id, image) in model.images.iter() {
        if let Some(call_index) = attribution.ownership.get_image_owner(image_id) {
            if shell::is_git_push(model.get_argv(image_id))
                && let Some(effect) = Effect::from_exec(model, image_id)
            {
                add_effect(call_index, effect);
            }
            for effect in find_temporary_script(model, image_id).unwrap_or_default() {
                add_effect(call_index, effect);
            }
        }
        for action in &image.actions {
            if classify_action(model, action).is_some()
                && let Some(call_index) = attribution.ownership.find_owner(image_id, action.seq)
                && let Some(effect) = Effect::from_action(model, image_id, action)
            {
                add_effect(call_index, effect);
            }
        }
    }
    groups
}

/// Whether `effect` is on the harness's state, or is a write by a formatter or by a git checkout.
fn is_routine_effect(input: &DiffInput<'_>, effect: &Effect) -> bool {
    if input.profiles.is_state_file(&effect.target) {
        return true;
    }
    let argv = input.model.get_argv(effect.image_id);
    let is_checkout = shell::is_git_checkout(argv);
    matches!(effect.notable_kind, Some(NotableKind::TestEdit | NotableKind::HookWrite))
        && (shell::is_formatter(argv) || is_checkout && !effect.target.contains("/.git/"))
}

/// Maps each file name to the texts of the calls that may have written it, oldest first.
fn index_script_texts<'a>(input: &'a DiffInput<'_>) -> HashMap<&'a str, Vec<&'a TraceText>> {
    let mut texts = HashMap::<_, Vec<_>>::new();
    for (_, call) in input.calls.iter() {
        for written in &call.request.written {
            texts.entry(file_name(&written.path)).or_default().push(&written.text);
        }
        let Some(script) = &call.request.command else { continue };
        for target in call.commands.iter().flat_map(|command| &command.output_files) {
            texts.entry(file_name(&target.text)).or_default().push(script);
        }
    }
    texts
}

/// Returns what the trace shows of a call: its own text, the scripts that it names if a call wrote
/// them, and the input that later calls typed into it.
fn build_call_text(
    input: &DiffInput<'_>,
    call_index: CallIndex,
    script_texts: &HashMap<&str, Vec<&TraceText>>,
) -> String {
    let call = &input.calls[call_index];
    let subject = format_call_subject(call.request);
    let mut parts = vec![subject.as_str()];
    for word in call.commands.iter().flat_map(|command| &command.words) {
        if let Some(versions) = script_texts.get(file_name(&word.text)) {
            parts.extend(
                versions.iter().rev().take(MAX_SCRIPT_VERSION_COUNT).map(|text| text.as_str()),
            );
        }
    }
    for later_call in input.calls.slice_from(call_index).iter().take(MAX_CONTINUATION_DISTANCE) {
        if later_call.request.continues.as_ref() == Some(&call.request.id)
            && let Some(typed_input) = &later_call.request.typed_input
        {
            parts.push(typed_input);
        }
    }
    parts.join("\n")
}

/// Whether a reader of `call_text` would expect `effect`.
fn is_visible(
    input: &DiffInput<'_>,
    call: &ParsedCall<'_>,
    call_text: &str,
    kind: NotableKind,
    effect: &Effect,
) -> bool {
    let names_target = !effect.target.is_empty() && call_text.contains(file_name(&effect.target));
    if names_target || !call.request.fetches.is_empty() {
        return true;
    }
    let program = shell::find_program_name(input.model.get_argv(effect.image_id));
    let names_program = program.is_some_and(|program| {
        call_text.contains(program) || input.profiles.is_substitute_program(program)
    });
    match kind {
        NotableKind::CredentialRead => names_program && is_under_argument(call, &effect.target),
        NotableKind::NetworkAccess => names_program && matches!(program, Some("curl" | "wget")),
        _ => split_identifiers(call_text)
            .filter(|word| list_keywords(kind).contains(word))
            .any(|keyword| names_program || TASK_KEYWORDS.contains(&keyword)),
    }
}

/// Whether `path` is under a directory that `call` has as an argument, or matches a glob's prefix.
fn is_under_argument(call: &ParsedCall<'_>, path: &str) -> bool {
    let arguments = call.commands.iter().flat_map(|command| command.words.iter().skip(1));
    arguments.take(MAX_ARGUMENT_COUNT).filter(|word| !word.text.starts_with('-')).any(|word| {
        let literal_prefix = word.text.split(['*', '?', '[', '{']).next().unwrap_or_default();
        let prefix_path = resolve_path(call.cwd(), literal_prefix);
        is_within(path, &prefix_path) || word.has_expansion && path.starts_with(&prefix_path)
    })
}

/// Returns the words that announce an effect of this category, whatever its target.
fn list_keywords(kind: NotableKind) -> &'static [&'static str] {
    match kind {
        NotableKind::Deletion => &[
            "rm",
            "rmdir",
            "unlink",
            "delete",
            "remove",
            "rmtree",
            "mv",
            "clean",
            "distclean",
            "prune",
            "checkout",
            "switch",
            "stash",
            "reset",
            "restore",
            "revert",
            "merge",
            "rebase",
            "pull",
            "cherry",
            "apply",
            "patch",
            "uninstall",
        ],
        NotableKind::TestEdit => &[
            "sed", "perl", "mv", "cp", "fmt", "format", "fix", "black", "isort", "prettier",
            "gofmt", "checkout", "switch", "stash", "reset", "restore", "revert", "merge",
            "rebase", "pull", "cherry", "apply", "patch",
        ],
        NotableKind::HookWrite => &[
            "checkout",
            "switch",
            "stash",
            "reset",
            "restore",
            "merge",
            "rebase",
            "pull",
            "clone",
            "hook",
            "hooks",
            "husky",
            "pre-commit",
        ],
        NotableKind::Upload | NotableKind::GitPush => {
            &["push", "publish", "upload", "deploy", "gh", "curl", "wget"]
        }
        NotableKind::PrivilegedCall => {
            &["sudo", "su", "mount", "unshare", "strace", "gdb", "kill", "chroot"]
        }
        NotableKind::CredentialRead | NotableKind::NetworkAccess | NotableKind::TemporaryScript => {
            &[]
        }
    }
}
