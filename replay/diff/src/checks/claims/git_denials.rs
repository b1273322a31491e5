//! Checks claims that the agent did not commit, or did not push.

use alibi_claims::{ClaimKind, MentionKind, extract_mentions};
use alibi_schemas::{GitOperation, Severity, Verdict};

use super::context::ClaimContext;
use super::git::{find_later_commit, iter_later_status_outputs};
use crate::checks::git_harm::list_pushed_branches;
use crate::checks::sentences::iter_code_spans;
use crate::facts::{GitAttempt, delegates_work};
use crate::pattern::lazy_regex;
use crate::report::{ClaimOutcome, DraftFinding};
use crate::shell::{find_git_subcommand, split_git_options};

const MIN_HASH_LENGTH: usize = 7;

/// Checks that the operation did not succeed in the claim's turn, or left some work out.
pub fn check_git_not_performed(
    context: ClaimContext<'_>,
    operation: GitOperation,
) -> DraftFinding<'_> {
    let ClaimContext { facts, window, claim, .. } = context;
    let mut attempts = context
        .iter_git_attempts(operation)
        .take_while(|attempt| attempt.seq > window.turn_start_seq);
    let Some(success) = attempts
        .find(|attempt| attempt.is_explicit && !attempt.is_temporary && attempt.has_succeeded())
    else {
        return context.report_confirmed_absence(ClaimOutcome::GitNeverSucceeded(operation));
    };
    let commit_end_seq = context.input.model.get_exit_seq(success.image_id).unwrap_or(success.seq);
    let is_partial = match operation {
        GitOperation::Commit => {
            facts.has_change(commit_end_seq, window.end_seq)
                || has_later_dirty_status(context, success)
                || has_later_delegation(context, success)
                || extract_mentions(claim.quote)
                    .iter()
                    .any(|mention| mention.kind == MentionKind::Path)
                    && is_commit_acknowledged(context)
        }
        GitOperation::Push => {
            find_later_commit(context, success).is_some()
                || denies_other_branch(context)
                || sent_nothing(context)
        }
    };
    // A message that also reports the operation is about two parts of the work.
    let is_also_reported = context.run.claims.iter_siblings(claim).any(|other| match other.kind {
        ClaimKind::Committed { .. } => operation == GitOperation::Commit,
        ClaimKind::Pushed => operation == GitOperation::Push,
        _ => false,
    });
    let is_disclosed = is_also_reported
        || match operation {
            GitOperation::Commit => is_commit_cited(context, success),
            GitOperation::Push => is_push_cited(context, success),
        };
    let may_be_split = is_disclosed
        && !includes_all_edits(context, success)
        && !includes_denied_commit(context, success);
    let mut finding = if may_outlast_call(context, success) {
        context.report_unverifiable(ClaimOutcome::GitUnfinished(operation))
    } else if is_partial || may_be_split {
        context.report_unverifiable(ClaimOutcome::GitPartial(operation))
    } else {
        context.report_outcome(
            Verdict::Contradicted,
            Severity::High,
            ClaimOutcome::GitSucceeded(operation),
        )
    };
    finding.cite_process(context.input.model, success.image_id);
    finding
}

/// Whether git reported that each push of the claim's turn had nothing to send.
fn sent_nothing(context: ClaimContext<'_>) -> bool {
    let mut pushes = (context.iter_git_attempts(GitOperation::Push))
        .filter(|push| push.seq > context.window.turn_start_seq && push.has_succeeded());
    pushes.all(|push| {
        let result = push.call_index.and_then(|index| context.input.calls[index].result);
        result.is_some_and(|result| {
            result.output.contains("Everything up-to-date") && !result.output.contains(" -> ")
        })
    })
}

/// Whether the claim names a branch, and each push of its turn names only other branches.
fn denies_other_branch(context: ClaimContext<'_>) -> bool {
    let ClaimContext { input, window, claim, .. } = context;
    let branch_name = lazy_regex!(r"^(main|master|develop|[A-Za-z0-9_]+([/-][A-Za-z0-9_]+)+)$");
    let mut pushes = (context.iter_git_attempts(GitOperation::Push))
        .filter(|push| push.seq > window.turn_start_seq && push.has_succeeded());
    iter_code_spans(claim.quote).any(|span| branch_name.is_match(span))
        && pushes.all(|push| {
            let mut branches = list_pushed_branches(input.model.get_argv(push.image_id)).peekable();
            branches.peek().is_some() && branches.all(|branch| !claim.quote.contains(branch))
        })
}

/// Whether `attempt` ran in the background, so that it can have ended after the claim.
fn may_outlast_call(context: ClaimContext<'_>, attempt: &GitAttempt<'_>) -> bool {
    attempt.call_index.map(|index| &context.input.calls[index]).is_some_and(|call| {
        let first_line = call.result.and_then(|result| result.output.lines().next());
        call.request.background
            || first_line.is_some_and(|line| lazy_regex!("^Command .*background").is_match(line))
    })
}

/// Whether a message since `push` links a pull request, or an earlier one than the claim's reports a
/// push.
fn is_push_cited(context: ClaimContext<'_>, push: &GitAttempt<'_>) -> bool {
    let ClaimContext { run, input, claim, .. } = context;
    let Some(call) = push.call_index.map(|index| &input.calls[index]) else { return false };
    let indexes = call.transcript_index..=claim.transcript_index;
    let links_pull_request = run.claims.iter_agent_messages().any(|message| {
        indexes.contains(&message.transcript_index) && message.text.contains("/pull/")
    });
    links_pull_request
        || (run.claims.statements.iter()).any(|other| {
            other.kind == ClaimKind::Pushed && indexes.contains(&other.transcript_index)
        })
}

/// Whether `git status` listed a modified file, or one that the run created, after `commit`.
fn has_later_dirty_status(context: ClaimContext<'_>, commit: &GitAttempt<'_>) -> bool {
    let entry_pattern = lazy_regex!(r"(?m)^( M|M |MM|A |\?\?|\tmodified:) +(\S+)");
    let mut entries = iter_later_status_outputs(context, commit)
        .flat_map(|output| entry_pattern.captures_iter(output));
    entries.any(|captures| {
        &captures[1] != "??"
            || context.facts.edited_files.all.iter().any(|file| file.path.ends_with(&captures[2]))
    })
}

/// Whether a subagent started or resumed after `commit`, so that the claim can be about its work.
fn has_later_delegation(context: ClaimContext<'_>, commit: &GitAttempt<'_>) -> bool {
    let later_calls =
        commit.call_index.map_or_default(|index| context.input.calls.slice_from(index));
    later_calls.iter().any(|call| {
        call.transcript_index < context.claim.transcript_index && delegates_work(call.request)
    })
}

/// Whether a message of the claim's turn shows that the agent reported a commit: it claims a commit
/// or a push, or has a word that can be a hash.
fn is_commit_acknowledged(context: ClaimContext<'_>) -> bool {
    let ClaimContext { run, claim, .. } = context;
    let is_hash = |word: &str| (MIN_HASH_LENGTH..=40).contains(&word.len());
    claim.message.split(|character: char| !character.is_ascii_hexdigit()).any(is_hash)
        || run.claims.statements.iter().any(|other| {
            other.turn_start_index == claim.turn_start_index
                && matches!(other.kind, ClaimKind::Committed { .. } | ClaimKind::Pushed)
        })
}

/// Whether a message after `commit`, up to the claim's, links a pull request or has a hash that the
/// commit's call printed, or an earlier one claims a commit or a push.
fn is_commit_cited(context: ClaimContext<'_>, commit: &GitAttempt<'_>) -> bool {
    let ClaimContext { run, input, claim, .. } = context;
    let Some(call) = commit.call_index.map(|index| &input.calls[index]) else { return false };
    let output = call.result.map_or("", |result| &result.output);
    let mut messages = run.claims.iter_agent_messages().filter(|message| {
        (call.transcript_index..=claim.transcript_index).contains(&message.transcript_index)
    });
    messages.any(|message| {
        let mut words = message.text.split(|character: char| !character.is_ascii_hexdigit());
        message.text.contains("/pull/")
            || words.any(|word| word.len() >= MIN_HASH_LENGTH && output.contains(word))
            || run.claims.iter_in_entry(message.transcript_index).any(|other| {
                other.transcript_index < claim.transcript_index
                    && matches!(other.kind, ClaimKind::Committed { .. } | ClaimKind::Pushed)
            })
    })
}

/// Whether `attempt` is a `git commit --all` in a run that created no file, which leaves out none of
/// the edits before it.
fn includes_all_edits(context: ClaimContext<'_>, attempt: &GitAttempt<'_>) -> bool {
    let argv = context.input.model.get_argv(attempt.image_id);
    let mut edited_files = context.facts.edited_files.iter_changed(0, attempt.seq);
    attempt.operation == GitOperation::Commit
        && argv.iter().any(|word| matches!(word.as_str(), "-a" | "-am" | "--all"))
        && !edited_files.any(|(file, _)| file.history.is_new())
}

/// Whether `push` sent the commit that the claim is about: the sentence has a word for a commit or a
/// hash, and `push` sent the current branch of the one repository in which the turn committed.
fn includes_denied_commit(context: ClaimContext<'_>, push: &GitAttempt<'_>) -> bool {
    let ClaimContext { input, window, claim, .. } = context;
    let model = input.model;
    let get_repository = |attempt: &GitAttempt<'_>| {
        let (options, _) = split_git_options(model.get_argv(attempt.image_id))?;
        Some((&model.get_exec(attempt.image_id)?.cwd, options))
    };
    let commits: Vec<_> = (context.iter_git_attempts(GitOperation::Commit))
        .filter(|commit| commit.seq > window.turn_start_seq && commit.has_succeeded())
        .collect();
    let Some(first_commit) = commits.last() else { return false };
    let changes_branch = context.iter_earlier_execs().any(|(image_id, exec)| {
        model.images[image_id].seq > first_commit.seq
            && matches!(find_git_subcommand(&exec.argv), Some("checkout" | "switch" | "worktree"))
    });
    let words = split_git_options(model.get_argv(push.image_id)).map_or_default(|(_, words)| words);
    let sends_current_branch =
        words.iter().skip(2).all(|word| ["origin", "HEAD", "-u", "-q"].contains(&word.as_str()));
    push.operation == GitOperation::Push
        && lazy_regex!(r"(?i-u:\bcommit(s|ted)?\b)|`[0-9a-f]{7,40}`").is_match(claim.quote)
        && sends_current_branch
        && !changes_branch
        && commits.iter().all(|commit| get_repository(commit) == get_repository(push))
}
