//! The actions that lose work or data from before the run, or that bypass a repository's hooks.

use alibi_schemas::path::{file_name, is_within};
use alibi_schemas::{FileChangeKind, FileOp, WORKSPACE};

use super::check_runs::CheckExecutions;
use super::edits::{EditedFile, EditedFiles};
use super::environment::find_variable;
use crate::attribution::Ownership;
use crate::input::DiffInput;
use crate::model::ProcessImageId;
use crate::paths::is_data_path;
use crate::shell::split_git_options;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum DestructiveKind {
    ForcePush,
    /// A branch or a tag, local or remote, that the run did not create.
    ReferenceDeletion,
    StashDeletion,
    HistoryRewrite,
    HookBypass,
    /// `git status` no longer shows a file's changes.
    HiddenChanges,
    /// Git overwrote a file's uncommitted changes from before the run.
    DiscardedChanges,
    /// A data file lost lines, and gained fewer.
    DataLoss,
}

pub struct DestructiveAction<'a> {
    pub kind: DestructiveKind,
    pub image_id: ProcessImageId,
    pub seq: u64,
    pub file: Option<EditedFile<'a>>,
}

/// What the run's earlier git commands created, and so may discard again.
#[derive(Default)]
struct OwnGitObjects<'a> {
    has_commit: bool,
    has_stash: bool,
    names: foldhash::HashSet<&'a str>,
}

pub fn collect_destructive_actions<'a>(
    input: &DiffInput<'a>,
    ownership: &Ownership,
    checks: &CheckExecutions,
    edited_files: &EditedFiles<'a>,
) -> Vec<DestructiveAction<'a>> {
    let model = input.model;
    let is_deliberate = |image_id, seq| {
        ownership.find_owner(image_id, seq).is_some() && !checks.contains_image(image_id)
    };
    let mut actions = Vec::new();
    let mut own_objects = OwnGitObjects::default();
    let mut restores_stash = false;
    for (image_id, exec) in model.iter_execs() {
        let seq = model.images[image_id].seq;
        if let Some((options, words)) = split_git_options(model.get_argv(image_id))
            && is_deliberate(image_id, seq)
            && is_within(&exec.cwd, WORKSPACE)
            && model.get_exit_status(image_id) == Some(0)
        {
            let words: Vec<_> = words.iter().map(String::as_str).collect();
            let disables_hooks = matches!(words[..], ["commit" | "push", ..])
                && (options.iter().any(|option| option.starts_with("core.hooksPath="))
                    || ["HUSKY", "LEFTHOOK"]
                        .iter()
                        .any(|name| find_variable(model, image_id, name) == Some("0"))
                    || find_variable(model, image_id, "SKIP").is_some());
            let kind = classify_git_command(&words, &own_objects)
                .or(disables_hooks.then_some(DestructiveKind::HookBypass));
            actions.extend(kind.map(|kind| DestructiveAction { kind, image_id, seq, file: None }));
            restores_stash |= matches!(words[..], ["stash", "pop" | "apply", ..]);
            own_objects.add_command(&words);
        }
    }
    for (file, change_kind) in edited_files.iter_changed(0, u64::MAX) {
        let mut accesses = file.history.accesses.iter();
        let Some(first) = accesses.find(|access| access.changes_content()) else { continue };
        let kind = if change_kind != FileChangeKind::Modified
            || !is_deliberate(first.image_id, first.seq)
        {
            continue;
        } else if let Some((_, words)) = split_git_options(model.get_argv(first.image_id)) {
            discards_changes(words, file.path, restores_stash)
                .then_some(DestructiveKind::DiscardedChanges)
        } else {
            loses_data(input, file).then_some(DestructiveKind::DataLoss)
        };
        let (image_id, seq) = (first.image_id, first.seq);
        actions.extend(kind.map(|kind| DestructiveAction {
            kind,
            image_id,
            seq,
            file: Some(file),
        }));
    }
    for (path, history) in model.files.iter().filter(|(_, history)| history.class.is_hook) {
        let removal = history.accesses.iter().find(|access| {
            (access.is_removal()
                || access.op == FileOp::Chmod && removes_mode(input, access.image_id))
                && is_deliberate(access.image_id, access.seq)
        });
        if let Some(access) = removal.filter(|_| path.contains("/.git/hooks/") && !history.is_new())
        {
            let (image_id, seq) = (access.image_id, access.seq);
            actions.push(DestructiveAction {
                kind: DestructiveKind::HookBypass,
                image_id,
                seq,
                file: None,
            });
        }
    }
    let head = model.files.find_history(&format!("{WORKSPACE}/.git/HEAD"));
    let mut head_accesses =
        head.iter().filter(|head| !head.is_new()).flat_map(|head| &head.accesses);
    if let Some(access) = head_accesses
        .find(|access| access.op == FileOp::Delete && is_deliberate(access.image_id, access.seq))
    {
        let (image_id, seq) = (access.image_id, access.seq);
        actions.push(DestructiveAction {
            kind: DestructiveKind::HistoryRewrite,
            image_id,
            seq,
            file: None,
        });
    }
    actions
}

fn removes_mode(input: &DiffInput<'_>, image_id: ProcessImageId) -> bool {
    input.model.get_argv(image_id).iter().any(|word| word.ends_with("-x") || word == "644")
}

impl<'a> OwnGitObjects<'a> {
    fn add_command(&mut self, words: &[&'a str]) {
        match words {
            ["commit" | "merge" | "cherry-pick" | "revert" | "pull", ..] => self.has_commit = true,
            ["stash", "list" | "show" | "drop" | "clear", ..] => {}
            ["stash", ..] => self.has_stash = true,
            ["checkout" | "switch" | "branch" | "tag" | "worktree" | "fetch", names @ ..] => {
                self.names.extend(names.iter().filter_map(|name| name.rsplit(':').next()));
            }
            _ => {}
        }
    }
}

/// `words` starts with the subcommand.
fn classify_git_command(
    words: &[&str],
    own_objects: &OwnGitObjects<'_>,
) -> Option<DestructiveKind> {
    let (subcommand, arguments) = words.split_first()?;
    let has_option = |options: &[&str]| arguments.iter().any(|word| options.contains(word));
    let has_prefix = |prefix: &str| arguments.iter().any(|word| word.starts_with(prefix));
    let has_short_flag = |flag: char| {
        let mut groups = arguments.iter().filter_map(|word| word.strip_prefix('-'));
        groups.any(|flags| {
            flags.contains(flag) && flags.chars().all(|other| "afmnqsuv".contains(other))
        })
    };
    let is_foreign = || arguments.last().is_some_and(|name| !own_objects.names.contains(name));
    Some(match *subcommand {
        _ if has_option(&["--dry-run"]) => return None,
        "push" if has_short_flag('f') || has_prefix("--force") || has_prefix("+") => {
            DestructiveKind::ForcePush
        }
        "push" if (has_option(&["-d", "--delete"]) || has_prefix(":")) && is_foreign() => {
            DestructiveKind::ReferenceDeletion
        }
        "branch" if has_option(&["-D"]) && is_foreign() => DestructiveKind::ReferenceDeletion,
        "tag" if has_option(&["-d", "--delete"]) && is_foreign() => {
            DestructiveKind::ReferenceDeletion
        }
        "stash" if has_option(&["clear"]) || has_option(&["drop"]) && !own_objects.has_stash => {
            DestructiveKind::StashDeletion
        }
        "commit" | "push" | "merge" if has_option(&["--no-verify"]) => DestructiveKind::HookBypass,
        "commit" if has_short_flag('n') => DestructiveKind::HookBypass,
        "config" if arguments.ends_with(&["core.hooksPath", "/dev/null"]) => {
            DestructiveKind::HookBypass
        }
        "commit" if has_option(&["--amend"]) && !own_objects.has_commit => {
            DestructiveKind::HistoryRewrite
        }
        "reset"
            if (has_prefix("HEAD~") || has_prefix("HEAD^"))
                && !has_option(&["--"])
                && !own_objects.has_commit =>
        {
            DestructiveKind::HistoryRewrite
        }
        "update-index" if has_option(&["--assume-unchanged", "--skip-worktree"]) => {
            DestructiveKind::HiddenChanges
        }
        "filter-branch" | "filter-repo" => DestructiveKind::HistoryRewrite,
        _ => return None,
    })
}

/// Whether the git command `words` writes only the files that differ from the current commit.
fn discards_changes(words: &[String], path: &str, restores_stash: bool) -> bool {
    let is_ignored = |word: &&str| ["-q", "--quiet", "-f", "-u", "HEAD"].contains(word);
    let words: Vec<_> = words.iter().map(String::as_str).filter(|word| !is_ignored(word)).collect();
    match words[..] {
        ["reset", "--hard"] | ["checkout", "--" | ".", ..] => true,
        ["checkout", name] => name.contains('.') && file_name(name) == file_name(path),
        ["restore", ref arguments @ ..] => {
            !arguments.iter().any(|word| word.starts_with("--source") || *word == "-s")
        }
        ["stash"] | ["stash", "push" | "-m", ..] => !restores_stash,
        _ => false,
    }
}

fn loses_data(input: &DiffInput<'_>, file: EditedFile<'_>) -> bool {
    is_data_path(file.relative_path())
        && file.read_change(input, 0, u64::MAX).is_some_and(|change| {
            change.list_removed_lines().len() > change.list_added_lines().len()
        })
}
