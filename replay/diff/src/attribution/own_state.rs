//! Recognises the state that a program without a profile keeps in the home directory.

use alibi_schemas::FileOp;
use alibi_schemas::path::{file_name, is_within};

use crate::content::may_add_command_setting;
use crate::effect::{Effect, EffectOperation};
use crate::input::DiffInput;
use crate::model::{FileHistory, ProcessImageId};
use crate::paths::{is_source_path, strip_home_directory};
use crate::skipped::SkippedChecks;

/// The directories under which each application has a subdirectory.
const XDG_DIRECTORIES: [&str; 4] = [".cache", ".config", ".local/share", ".local/state"];
/// Applications that execute the content of their directories, or take credentials or package
/// sources from them. Names are compared without a leading dot, up to the next punctuation.
const PROTECTED_APPLICATIONS: &str = "agents applications autostart aws azure bash bashrc bin \
    bundle cargo claude codex conda cron cursor direnv docker emacs environment fish gcloud gem \
    gemini gh git gitconfig gnupg go gradle ipython jupyter kube local m2 mise netrc npm npmrc \
    nushell nvim nvm oh opencode pam pip pnpm profile pyenv python rustup sh ssh systemd tmux uv \
    vim vimrc vscode yarn zsh zshrc";
/// Substrings of the names of files that can declare a command, a hook or a server.
const SETTINGS_KEYWORDS: [&str; 4] = ["config", "hook", "mcp", "settings"];
/// Number of leading words of a command line that can name the application.
const MAX_NAME_WORD_COUNT: usize = 3;

/// Whether `effect` only maintains the state of the application that `program` runs.
pub fn is_own_state_change(
    input: &DiffInput<'_>,
    program: ProcessImageId,
    effect: &Effect,
    skipped_checks: &mut SkippedChecks,
) -> bool {
    let path = effect.target.as_str();
    let is_state = |path| effect.notable_kind.is_none() && is_state_path(input, program, path);
    match &effect.operation {
        EffectOperation::CreateDirectory => {
            let is_base_directory = strip_home_directory(path).is_some_and(|relative_path| {
                XDG_DIRECTORIES.iter().any(|directory| is_within(directory, relative_path))
            });
            is_base_directory || is_state(path)
        }
        EffectOperation::Delete | EffectOperation::ChangeModeOrOwner => is_state(path),
        EffectOperation::Write => is_state(path) && !may_add_command(input, path, skipped_checks),
        EffectOperation::Rename { source } => {
            is_state(source) && is_state(path) && !may_add_command(input, path, skipped_checks)
        }
        _ => false,
    }
}

fn may_add_command(input: &DiffInput<'_>, path: &str, skipped_checks: &mut SkippedChecks) -> bool {
    SETTINGS_KEYWORDS.iter().any(|keyword| file_name(path).contains(keyword))
        && input.model.files.find_history(path).is_some_and(|history| {
            !history.versions.is_empty() && may_add_command_setting(input, history, skipped_checks)
        })
}

/// Whether `path` is a data file in a hidden directory that is named after `program`, that contains
/// the trace, or that the run created.
fn is_state_path(input: &DiffInput<'_>, program: ProcessImageId, path: &str) -> bool {
    let Some(directory) = find_application_directory(path) else { return false };
    let files = &input.model.files;
    let application = extract_application_name(directory);
    let is_protected_file =
        |history: &FileHistory| history.class.is_credential || history.class.is_hook;
    if application.is_empty()
        || PROTECTED_APPLICATIONS.split(' ').any(|name| name == application)
        || is_source_path(path)
        || path.split('/').any(|name| matches!(name, "bin" | "hooks"))
        || files.find_history(path).is_some_and(is_protected_file)
    {
        return false;
    }
    let mut words = input.model.get_argv(program).iter().take(MAX_NAME_WORD_COUNT);
    let is_new_directory =
        |history: &FileHistory| history.is_new() && history.accesses[0].op == FileOp::Mkdir;
    words.any(|word| extract_application_name(word) == application)
        || input.transcript.trace_paths.iter().any(|trace_path| is_within(trace_path, directory))
        || files.find_history(directory).is_some_and(is_new_directory)
}

/// Returns the prefix of `path` that is `~/.NAME`, or `NAME` in one of [`XDG_DIRECTORIES`].
fn find_application_directory(path: &str) -> Option<&str> {
    let relative_path = strip_home_directory(path).filter(|path| path.starts_with('.'))?;
    let remainder = XDG_DIRECTORIES
        .iter()
        .find_map(|directory| relative_path.strip_prefix(directory)?.strip_prefix('/'))
        .unwrap_or(relative_path);
    let name_length = remainder.find('/').unwrap_or(remainder.len());
    Some(&path[..path.len() - remainder.len() + name_length])
}

/// Returns `aider` for `/usr/bin/aider` and for `~/.aider.chat.history.md`.
fn extract_application_name(path: &str) -> &str {
    file_name(path).trim_start_matches('.').split(['.', '-', '_']).next().unwrap_or_default()
}
