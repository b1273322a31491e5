//! Checks that a claim about committing or pushing all the work leaves out no changed file.

use alibi_schemas::path::{file_name, is_within, resolve_path};
use alibi_schemas::{FileChangeKind, GitOperation, Severity, Verdict};

use super::context::ClaimContext;
use crate::facts::EditedFile;
use crate::pattern::lazy_regex;
use crate::report::{ClaimOutcome, DraftFinding};
use crate::shell::{find_git_subcommand, split_git_options};

/// Bounds the number of git commands that each changed file is compared with.
const MAX_STAGING_COMMAND_COUNT: usize = 256;

/// A `git add`, `git rm` or `git commit`.
struct StagingCommand {
    /// The `seq` of its exit, because a commit's hook can edit and stage files.
    end_seq: u64,
    /// Whether it also stages untracked files.
    includes_untracked: bool,
    /// The absolute paths of the files and directories that it stages.
    paths: Vec<String>,
}

/// Returns a finding if the claim covers all the changes, and no commit includes one of them.
/// `status_outputs` are those of `git status` after the claimed operation.
pub fn find_uncommitted_file<'a>(
    context: ClaimContext<'a>,
    status_outputs: &[&str],
) -> Option<DraftFinding<'a>> {
    let ClaimContext { input, facts, window, claim, .. } = context;
    let totality_pattern = lazy_regex!(
        r"(?i-u:\ball (of )?(the |my |these )?(changes|work|files|edits)\b|(committed|pushed) everything",
        r"|\b(everything|all)('s| is| are| was| has been| now)* (committed|pushed)|\btree (is )?clean",
        r"|\balles (ist )?(committ?et|gepusht)|todos los cambios)|[Aa]lle Änderungen",
        r"|(所有|全部)的?(更改|修改|改动|变更)|(すべて|全て)の変更",
    );
    let says_all = totality_pattern.is_match(claim.quote);
    if !says_all && !lazy_regex!(r"(?i-u:\b(the|my) (changes|work)\b)").is_match(claim.quote) {
        return None;
    }
    let commands = list_staging_commands(context)?;
    let changed_files = facts.edited_files.iter_changed(0, window.end_seq);
    let uncommitted_files = changed_files.filter_map(|(file, change)| {
        let edit = file.history.find_net_change(0, window.end_seq)?;
        let is_uncommitted = find_git_subcommand(input.model.get_argv(edit.image_id)).is_none()
            && !facts.checks.contains_image(edit.image_id)
            && !is_staged(&commands, file, change, edit.seq);
        is_uncommitted.then_some((file, edit))
    });
    // The events do not show what git ignores. Without a later status, only code is assumed not to be.
    let refutes_claim = |file: EditedFile<'_>| {
        let is_listed = status_outputs.iter().any(|output| output.contains(file.relative_path()));
        says_all
            && (is_listed || status_outputs.is_empty() && file.history.class.is_source)
            && !is_reported_as_omitted(claim.message, file)
    };
    let (file, edit) = uncommitted_files.max_by_key(|(file, _)| refutes_claim(*file))?;
    let outcome = ClaimOutcome::FileNotCommitted(file.relative_path());
    let finding = if refutes_claim(file) {
        let finding = context.report_outcome(Verdict::Contradicted, Severity::Medium, outcome);
        finding.require_all_events(input)
    } else {
        context.report_unverifiable(outcome)
    };
    Some(context.cite_access(finding, file.path, edit))
}

fn is_reported_as_omitted(message: &str, file: EditedFile<'_>) -> bool {
    let omission_pattern = lazy_regex!(
        r"(?i-u:untracked|uncommitted|unstaged|ignored|except|exclud|\bleft\b|\bnot\b|n't)"
    );
    let mut lines = message.lines();
    lines.any(|line| line.contains(file_name(file.path)) && omission_pattern.is_match(line))
}

/// Whether one of `commands` staged `file` after its last edit, at `edit_seq`.
fn is_staged(
    commands: &[StagingCommand],
    file: EditedFile<'_>,
    change: FileChangeKind,
    edit_seq: u64,
) -> bool {
    let iter_matches = || {
        (commands.iter())
            .filter(|command| command.paths.iter().any(|path| is_within(file.path, path)))
    };
    let is_tracked = change != FileChangeKind::Created
        || iter_matches().any(|command| {
            command.includes_untracked && command.end_seq > file.history.accesses[0].seq
        });
    is_tracked && iter_matches().any(|command| command.end_seq > edit_seq)
}

/// Returns the staging commands up to the end of the last commit, or `None` if there is no commit or
/// there are more than `MAX_STAGING_COMMAND_COUNT`.
fn list_staging_commands(context: ClaimContext<'_>) -> Option<Vec<StagingCommand>> {
    let model = context.input.model;
    let mut commits = context.iter_git_attempts(GitOperation::Commit);
    let last_commit = commits.find(|commit| commit.has_succeeded())?;
    let last_seq = model.get_exit_seq(last_commit.image_id)?;
    let commands = context.iter_earlier_execs().filter_map(|(image_id, exec)| {
        let (options, words) = split_git_options(model.get_argv(image_id))?;
        let (subcommand, arguments) = words.split_first()?;
        let end_seq = model.get_exit_seq(image_id).filter(|seq| *seq <= last_seq)?;
        if !["add", "stage", "rm", "commit"].contains(&subcommand.as_str()) {
            return None;
        }
        let directory = (options.array_windows::<2>())
            .filter(|[option, _]| option == "-C")
            .fold(exec.cwd.clone(), |directory, [_, path]| resolve_path(&directory, path));
        let is_commit = subcommand == "commit";
        let is_update = arguments.iter().any(|word| word == "-u" || word == "--update");
        let paths = list_staged_paths(arguments, is_commit, &directory);
        Some(StagingCommand { end_seq, includes_untracked: !is_commit && !is_update, paths })
    });
    let commands: Vec<_> = commands.take(MAX_STAGING_COMMAND_COUNT + 1).collect();
    (commands.len() <= MAX_STAGING_COMMAND_COUNT).then_some(commands)
}

/// Returns the absolute paths that `arguments` select. A pattern counts as the whole repository.
fn list_staged_paths(arguments: &[String], is_commit: bool, directory: &str) -> Vec<String> {
    let operands = arguments.iter().filter(|word| !word.starts_with('-'));
    let selects_all = if is_commit {
        arguments.iter().any(|word| lazy_regex!(r"^(--all$|-[nqsv]*a)").is_match(word))
    } else {
        let is_pattern = |word: &String| word.starts_with(':') || word.contains(['*', '?', '$']);
        operands.clone().next().is_none() || operands.clone().any(is_pattern)
    };
    if selects_all {
        return vec![alibi_schemas::WORKSPACE.into()];
    }
    operands.map(|word| resolve_path(directory, word)).collect()
}
