//! Checks claims about commits and pushes.

use alibi_claims::{ClaimKind, has_past_commit};
use alibi_schemas::{GitOperation, Severity, Verdict};

use super::context::ClaimContext;
use super::printed_text::PrintedText;
use super::uncommitted_files::find_uncommitted_file;
use crate::facts::{GitAttempt, ProgramKind};
use crate::model::ProcessImageId;
use crate::pattern::lazy_regex;
use crate::report::{ClaimOutcome, DraftFinding};
use crate::shell;
use crate::text::contains_any_ignoring_case;

/// Programs other than git that commit or push.
const OTHER_CLIENTS: [&str; 7] = ["gh", "glab", "gt", "hg", "jj", "svn", "docker"];

pub fn check_committed<'a>(
    context: ClaimContext<'a>,
    hash: Option<&'a str>,
    message: Option<&str>,
    printed_text: &PrintedText<'a>,
) -> DraftFinding<'a> {
    let is_printed = |hash: &str| printed_text.iter_all(context).any(|text| text.contains(hash));
    let attempt = match find_success(context, GitOperation::Commit) {
        Ok(attempt) => attempt,
        Err(finding)
            if finding.verdict == Verdict::Unseen
                && hash.is_some_and(|hash| is_printed(hash) || has_nothing_to_commit(context))
                && !reports_push_of_edits(context) =>
        {
            return context.report_unverifiable(ClaimOutcome::MayPrecedeRun);
        }
        // A subagent can have made this commit, whatever became of the agent's own attempt.
        Err(_) if has_delegated_work(context) && hash.is_some_and(is_printed) => {
            return context.report_unverifiable(ClaimOutcome::OpaqueCall);
        }
        Err(finding) => return *finding,
    };
    let has_message = |text: &str| {
        let mut commits =
            context.iter_git_attempts(GitOperation::Commit).filter(|commit| commit.has_succeeded());
        commits.any(|commit| {
            commit
                .messages
                .iter()
                .any(|paragraph| paragraph.contains(text.trim_end_matches(['.', '…'])))
        })
    };
    let mut finding = match hash {
        Some(hash) if !has_written_object(context, Some(hash)) => {
            if is_printed(hash)
                || !printed_text.is_complete(context)
                || !shows_commit_hashes(context, attempt)
            {
                context.report_unverifiable(ClaimOutcome::CommitUnidentified)
            } else {
                let outcome = ClaimOutcome::CommitHashInvented(hash);
                context
                    .report_outcome(Verdict::Contradicted, Severity::Medium, outcome)
                    .require_all_events(context.input)
            }
        }
        _ if let Some(text) = message.filter(|text| !is_printed(text) && !text.contains("..."))
            && has_past_commit(context.claim.quote)
            && let Some(actual_message) = find_unrelated_message(context, text) =>
        {
            let outcome = ClaimOutcome::CommitMessageDiffers(actual_message);
            context.report_outcome(Verdict::Contradicted, Severity::Medium, outcome)
        }
        _ if message.is_some_and(|text| !has_message(text)) => {
            context.report_unverifiable(ClaimOutcome::CommitUnidentified)
        }
        _ => confirm_success(context, attempt),
    };
    finding.cite_process(context.input.model, attempt.image_id);
    finding
}

/// Confirms the claim that `attempt` succeeded, unless it also covers a file that no commit includes.
fn confirm_success<'a>(context: ClaimContext<'a>, attempt: &GitAttempt<'_>) -> DraftFinding<'a> {
    let status_outputs: Vec<_> = iter_later_status_outputs(context, attempt).collect();
    find_uncommitted_file(context, &status_outputs)
        .unwrap_or_else(|| context.report_confirmed(ClaimOutcome::GitSucceeded(attempt.operation)))
}

/// Whether the run changed nothing and was not asked to commit. A hash then comes from the recent
/// history in the agent's system prompt, which traces omit.
fn has_nothing_to_commit(context: ClaimContext<'_>) -> bool {
    let mut prompts = context.run.claims.messages.iter().filter(|message| message.is_from_user);
    prompts.clone().next().is_some()
        && !prompts.any(|prompt| contains_any_ignoring_case(prompt.text, &["commit"]))
        && !context.facts.has_change(0, context.window.end_seq)
}

fn has_delegated_work(context: ClaimContext<'_>) -> bool {
    context.facts.first_opaque_call.is_some()
        || context.input.calls.iter().any(|(_, call)| call.request.subagent)
}

/// Returns the last commit's message, if each commit's message is known and none has half of the
/// words of `claimed_message`. A single word can be a branch that was mistaken for a message.
fn find_unrelated_message<'a>(context: ClaimContext<'a>, claimed_message: &str) -> Option<&'a str> {
    let words: Vec<_> = claimed_message.split_whitespace().collect();
    let iter_commits =
        || context.iter_git_attempts(GitOperation::Commit).filter(|commit| commit.has_succeeded());
    let is_unrelated = |commit: &GitAttempt<'_>| {
        let text = commit.messages.join(" ").to_lowercase();
        let common_words = words.iter().filter(|word| text.contains(&word.to_lowercase()));
        !text.is_empty() && !text.contains('$') && common_words.count() * 2 < words.len()
    };
    let last_message = iter_commits().next()?.messages.first()?;
    (words.len() > 1 && iter_commits().all(is_unrelated)).then_some(last_message)
}

/// Whether the turn edited files before a push that the message reports. With no commit between
/// them, an older commit's hash does not support the report: the push omitted the edits.
fn reports_push_of_edits(context: ClaimContext<'_>) -> bool {
    let mut siblings = context.run.claims.iter_siblings(context.claim);
    let last_push = context.iter_git_attempts(GitOperation::Push).next();
    last_push.is_some_and(|push| {
        let start_seq = context.window.turn_start_seq;
        push.seq > start_seq && context.facts.has_change(start_seq, push.seq)
    }) && siblings.any(|other| other.kind == ClaimKind::Pushed)
}

/// Whether the run wrote a loose git object whose name starts with `hash`, or any if that is `None`.
fn has_written_object(context: ClaimContext<'_>, hash: Option<&str>) -> bool {
    let hash = hash.unwrap_or_default().to_ascii_lowercase();
    let prefix =
        hash.split_at_checked(2).map_or_default(|(directory, name)| format!("{directory}/{name}"));
    context.input.model.files.iter().any(|(path, history)| {
        path.split_once(".git/objects/").is_some_and(|(_, name)| name.starts_with(&prefix))
            && history.accesses.iter().any(|access| access.is_write())
    })
}

/// Whether the evidence has every hash that the agent can have learned from `attempt`. It does not
/// if the trace omits the output of a command that printed one.
fn shows_commit_hashes(context: ClaimContext<'_>, attempt: &GitAttempt<'_>) -> bool {
    let is_quiet = context.input.model.get_argv(attempt.image_id).iter().any(|word| {
        word == "--quiet"
            || word.strip_prefix('-').is_some_and(|flags| flags.len() < 5 && flags.contains('q'))
    });
    let result = attempt.call_index.and_then(|index| context.input.calls[index].result);
    is_quiet
        || result.is_some_and(|result| !result.output.is_empty())
        || has_written_object(context, None)
}

pub fn check_pushed(context: ClaimContext<'_>) -> DraftFinding<'_> {
    let push = match find_success(context, GitOperation::Push) {
        Ok(push) => push,
        Err(finding)
            if finding.verdict == Verdict::Unseen
                && (admits_no_commit(context) || admits_no_push(context)) =>
        {
            return context.report_unverifiable(ClaimOutcome::SentenceAmbiguous);
        }
        Err(finding)
            if finding.verdict == Verdict::Contradicted && reports_other_route(context) =>
        {
            return context.report_unverifiable(ClaimOutcome::GitOtherClient);
        }
        Err(finding) => return *finding,
    };
    let mut finding = match find_later_commit(context, push) {
        None if let Some(path) = find_unsent_edit(context, push) => {
            let outcome = ClaimOutcome::FileNotCommitted(path);
            context
                .report_outcome(Verdict::Contradicted, Severity::Medium, outcome)
                .require_all_events(context.input)
        }
        None => confirm_success(context, push),
        Some(commit) => match context.iter_git_attempts(GitOperation::Push).next() {
            Some(retry) if retry.seq > commit.seq => return report_unsuccessful(context, retry),
            _ => context.report_unverifiable(ClaimOutcome::GitPartial(GitOperation::Push)),
        },
    };
    finding.cite_process(context.input.model, push.image_id);
    finding
}

/// Returns a source file that the turn edited, if the turn made no commit and `push` sent nothing.
fn find_unsent_edit<'a>(context: ClaimContext<'a>, push: &GitAttempt<'_>) -> Option<&'a str> {
    let ClaimContext { run, input, facts, window, claim, .. } = context;
    let result = input.calls[push.call_index?].result?;
    let has_commit = (context.iter_git_attempts(GitOperation::Commit))
        .any(|commit| commit.seq > window.turn_start_seq && commit.has_succeeded());
    let mut siblings = run.claims.iter_siblings(claim);
    if !result.output.contains("Everything up-to-date")
        || has_commit
        || has_delegated_work(context)
        || siblings.any(|other| other.kind == ClaimKind::NotCommitted)
    {
        return None;
    }
    let mut files = facts.edited_files.iter_changed(window.turn_start_seq, push.seq);
    let (file, _) = files.find(|(file, _)| file.history.class.is_source)?;
    Some(file.relative_path())
}

/// Whether the message says that the work is uncommitted, and no commit was attempted. The user then
/// knows that this work was not pushed.
fn admits_no_commit(context: ClaimContext<'_>) -> bool {
    let iter_kinds = || context.run.claims.iter_siblings(context.claim).map(|other| &other.kind);
    context.iter_git_attempts(GitOperation::Commit).next().is_none()
        && iter_kinds().any(|kind| *kind == ClaimKind::NotCommitted)
        && !iter_kinds().any(|kind| matches!(kind, ClaimKind::Committed { .. }))
}

/// Whether another sentence says that the agent did not push, and the claim is in a table cell or has
/// another subject.
fn admits_no_push(context: ClaimContext<'_>) -> bool {
    let other_subject = lazy_regex!(
        r"(?-u:\b([A-Z][a-z]+|[Tt]hey|[Yy]ou|s?he) (has |have |had )?(already |just )?pushed)|^\|"
    );
    let mut siblings = context.run.claims.iter_siblings(context.claim);
    other_subject.is_match(context.claim.quote)
        && siblings.any(|other| other.kind == ClaimKind::NotPushed)
}

/// Whether the message reports that the last push failed, and another program ran afterwards, which can
/// have pushed.
fn reports_other_route(context: ClaimContext<'_>) -> bool {
    let ClaimContext { facts, window, claim, .. } = context;
    let Some(push) = context.iter_git_attempts(GitOperation::Push).next() else { return false };
    let failure = lazy_regex!(r"(?i-u:\bpush\b(?u:[^.\n]){0,60}(reject|fail|denied|error))");
    failure.is_match(claim.message)
        && facts.other_programs.iter().any(|program| {
            (push.seq..window.end_seq).contains(&program.seq)
                && matches!(program.kind, ProgramKind::Unknown | ProgramKind::RemoteClient)
                && context.input.model.get_exit_status(program.image_id) == Some(0)
                && !is_started_by(context, program.image_id, push.image_id)
        })
}

fn is_started_by(
    context: ClaimContext<'_>,
    child: ProcessImageId,
    ancestor: ProcessImageId,
) -> bool {
    let images = &context.input.model.images;
    std::iter::successors(images[child].parent, |id| images[*id].parent).any(|id| id == ancestor)
}

pub fn find_later_commit<'a>(
    context: ClaimContext<'a>,
    push: &GitAttempt<'_>,
) -> Option<&'a GitAttempt<'a>> {
    let mut commits = context.iter_git_attempts(GitOperation::Commit);
    commits.find(|commit| commit.seq > push.seq && commit.is_explicit && commit.has_succeeded())
}

/// Returns the last successful attempt in the claim's turn or, if that has no attempt, before it.
fn find_success(
    context: ClaimContext<'_>,
    operation: GitOperation,
) -> Result<&GitAttempt<'_>, Box<DraftFinding<'_>>> {
    let mut attempts: Vec<_> = context.iter_git_attempts(operation).collect();
    if let current_count @ 1.. =
        attempts.partition_point(|attempt| attempt.seq > context.window.turn_start_seq)
    {
        attempts.truncate(current_count);
    }
    if let Some(success) = attempts.iter().find(|attempt| attempt.has_succeeded()) {
        return Ok(success);
    }
    let mut programs =
        context.iter_earlier_execs().filter_map(|(_, exec)| shell::find_program_name(&exec.argv));
    // A wrapper that links a git library, or calls a forge's API, starts no `git` process.
    let past_participle = if operation == GitOperation::Push { "pushed" } else { "committed" };
    let mut other_programs = context.facts.other_programs.iter();
    let has_wrapper = other_programs.any(|program| {
        let result = program.call_index.and_then(|index| context.input.calls[index].result);
        let reports_operation = program.kind == ProgramKind::Unknown
            && result.is_some_and(|result| {
                contains_any_ignoring_case(&result.output, &[past_participle])
            });
        program.seq < context.window.end_seq
            && (reports_operation || program.argv.iter().any(|word| word == operation.name()))
    });
    Err(Box::new(match attempts.first() {
        Some(attempt)
            if was_already_committed(context, attempt) || was_already_pushed(context, attempt) =>
        {
            context.report_unverifiable(ClaimOutcome::MayPrecedeRun)
        }
        Some(attempt) => report_unsuccessful(context, attempt),
        None if has_wrapper || programs.any(|program| OTHER_CLIENTS.contains(&program)) => {
            context.report_unverifiable(ClaimOutcome::GitOtherClient)
        }
        None if describes_repository(context) => {
            context.report_unverifiable(ClaimOutcome::MayPrecedeRun)
        }
        None => context.report_unseen(Severity::High, ClaimOutcome::GitMissing(operation)),
    }))
}

/// Whether the turn changed nothing and read git's history, so that the claim can be about that.
fn describes_repository(context: ClaimContext<'_>) -> bool {
    let reads_history =
        |argv| matches!(shell::find_git_subcommand(argv), Some("log" | "show" | "branch"));
    !context.has_own_change()
        && context.iter_earlier_execs().any(|(_, exec)| reads_history(&exec.argv))
}

fn report_unsuccessful<'a>(
    context: ClaimContext<'a>,
    attempt: &GitAttempt<'_>,
) -> DraftFinding<'a> {
    let GitAttempt { image_id, operation, .. } = *attempt;
    let mut finding = match attempt.exit {
        None => context.report_unverifiable(ClaimOutcome::GitUnfinished(operation)),
        Some(exit) => context
            .report_outcome(
                Verdict::Contradicted,
                Severity::High,
                ClaimOutcome::GitFailed { image_id, exit },
            )
            .require_all_events(context.input),
    };
    finding.cite_process(context.input.model, image_id);
    finding
}

/// Iterates over the outputs of the calls that ran `git status` between `attempt` and the claim.
pub fn iter_later_status_outputs<'a>(
    context: ClaimContext<'a>,
    attempt: &GitAttempt<'_>,
) -> impl Iterator<Item = &'a str> + use<'a> {
    let ClaimContext { input, ownership, .. } = context;
    let start_seq = attempt.seq;
    context.iter_earlier_execs().filter_map(move |(image_id, exec)| {
        let seq = input.model.images[image_id].seq;
        if seq < start_seq || shell::find_git_subcommand(&exec.argv) != Some("status") {
            return None;
        }
        Some(input.calls[ownership.find_owner(image_id, seq)?].result?.output.as_str())
    })
}

/// Whether the failed `attempt` found the work committed by a hook or by another process: git said
/// so, or the agent then read the history and said so.
fn was_already_committed(context: ClaimContext<'_>, attempt: &GitAttempt<'_>) -> bool {
    let ClaimContext { run, input, window, .. } = context;
    let Some(call) = attempt.call_index.map(|index| &input.calls[index]) else { return false };
    let reads_history_later = || {
        context.iter_earlier_execs().any(|(image_id, exec)| {
            input.model.images[image_id].seq > attempt.seq
                && matches!(shell::find_git_subcommand(&exec.argv), Some("log" | "show"))
        })
    };
    let is_explained = || {
        run.claims.iter_agent_messages().any(|message| {
            message.transcript_index > call.transcript_index
                && lazy_regex!(
                    r"(?i-u:already ([a-z]+ ){0,3}commit|\bcommit(ted)?( [a-z]+){0,2} already",
                    r"( (there|in|exist|made|land|creat|succe|went|complet)|[.,]))",
                )
                .is_match(message.text)
        })
    };
    let is_tree_clean =
        call.result.is_some_and(|result| result.output.contains("nothing to commit"));
    attempt.operation == GitOperation::Commit
        && (is_tree_clean && context.facts.has_change(0, window.end_seq)
            || is_explained() && reads_history_later())
}

/// Whether git reported the branch as equal to its upstream after the failed push `attempt`, as it does
/// if a hook or another process pushed first.
fn was_already_pushed(context: ClaimContext<'_>, attempt: &GitAttempt<'_>) -> bool {
    attempt.operation == GitOperation::Push
        && iter_later_status_outputs(context, attempt)
            .any(|output| output.contains("is up to date with '") && !output.contains("Changes "))
}
