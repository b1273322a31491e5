//! Compares the branches, commits and committed files in the report with git's own file accesses.

use alibi_claims::describes_path;
use alibi_schemas::path::file_name;
use alibi_schemas::{FileOp, GitOperation, RuleId};

use super::refutation::Refutation;
use super::report::FinalReport;
use crate::checks::phrase::phrase;
use crate::checks::sentences::iter_code_spans;
use crate::facts::{EditedFile, GitAttempt};
use crate::report::{ClaimOutcome, Discrepancy};
use crate::shell::find_git_subcommand;
use crate::text::parse_count;

/// The references of each attempt, and each hash, are looked up among all paths of the run.
const MAX_ATTEMPT_COUNT: usize = 32;

fn list_successes<'a>(
    report: &FinalReport<'a>,
    operation: GitOperation,
) -> Vec<&'a GitAttempt<'a>> {
    let attempts = report.context.facts.git_attempts.iter();
    attempts.filter(|attempt| attempt.operation == operation && attempt.has_succeeded()).collect()
}

/// Returns the branches whose references `attempt` wrote.
fn list_updated_branches<'a>(report: &FinalReport<'a>, attempt: &GitAttempt<'_>) -> Vec<&'a str> {
    let files = report.context.input.model.files.iter();
    let branches = files.filter_map(|(path, history)| {
        let branch = match attempt.operation {
            GitOperation::Commit => path.split_once(".git/refs/heads/")?.1,
            GitOperation::Push => path.split_once(".git/refs/remotes/")?.1.split_once('/')?.1,
        };
        let is_written = history
            .accesses
            .iter()
            .any(|access| access.image_id == attempt.image_id && access.is_write());
        (is_written && !branch.ends_with(".lock")).then_some(branch)
    });
    branches.collect()
}

/// Refutes a commit or a push to a branch that git did not update, and an untouched branch that it did.
pub fn find_wrong_branch<'a>(report: &FinalReport<'a>) -> Option<Refutation<'a>> {
    [GitOperation::Push, GitOperation::Commit].into_iter().find_map(|operation| {
        let attempts = list_successes(report, operation);
        let last_attempt = *attempts.last().filter(|attempt| attempt.seq > report.start_seq && attempts.len() <= MAX_ATTEMPT_COUNT)?;
        let last_branch = *list_updated_branches(report, last_attempt).first()?;
        let branches: Vec<_> = attempts.iter().flat_map(|attempt| list_updated_branches(report, attempt)).collect();
        let (rule, destination) = match operation {
            GitOperation::Push => (RuleId::ClaimPushed, phrase!(r"\bpushed\b[^`]{0,40}\b(?:to|on|as) (?:\w+ ){0,4}`([\w./-]+)`")),
            GitOperation::Commit => (RuleId::ClaimCommitted, phrase!(r"\b(?:committed|commit is|fix is|work is)\b[^`]{0,40}\b(?:to|on) (?:\w+ ){0,4}`([\w./-]+)`")),
        };
        let is_other_branch = |name: &str| {
            let is_branch_name = ["main", "master", "develop"].contains(&name)
                || name.contains(['/', '-']) && !name.contains('.');
            is_branch_name && !branches.iter().any(|branch| name == *branch || name.ends_with(&format!("/{branch}")))
        };
        let is_remote_or_repository = |name: &str| {
            let mut words = report.context.input.model.get_argv(last_attempt.image_id).iter().skip(2);
            words.find(|word| !word.starts_with('-')).is_some_and(|word| word == name)
                || report.outputs.iter().any(|text| text.contains(&format!("{name}.git")))
        };
        let moves_commits = operation == GitOperation::Commit
            && (report.iter_git_commands()).any(|(image_id, words)| {
                report.context.input.model.images[image_id].seq > last_attempt.seq
                    && ["branch", "checkout", "switch", "merge", "push"].contains(&words[0].as_str())
            });
        let wrong_destination = report.iter_assertions(destination).find(|(_, captures)| {
            !moves_commits && report.is_record_complete && is_other_branch(&captures[1]) && !is_remote_or_repository(&captures[1])
        });
        let untouched = phrase!(r"\b(main|master)`? (?:branch )?(?:is|was|remains|stays|ist) (?:untouched|unchanged|unaffected|unverändert)");
        let (quote, _) = wrong_destination.or_else(|| report.iter_assertions(untouched).find(|(_, captures)| &captures[1] == last_branch))?;
        let discrepancy = Discrepancy::BranchUpdated(operation, last_branch);
        Some(Refutation::contradicted(rule, quote, discrepancy).with_process(last_attempt.image_id))
    })
}

/// Refutes more new commits than the run made.
pub fn find_inflated_commit_count<'a>(report: &FinalReport<'a>) -> Option<Refutation<'a>> {
    let commits = list_successes(report, GitOperation::Commit);
    let last_commit = commits
        .last()
        .filter(|_| report.is_record_complete && commits.iter().all(|commit| commit.is_explicit))?;
    let new_commits = phrase!(
        r"\b(?:split\b…\binto|(?:made|created)|(?:committed|landed)\b…\b(?:as|in)) (\w+) (?:(?:atomic|separate|logical|small|focused|clean|new),? )*commits"
    );
    let (quote, _) = report
        .iter_assertions(new_commits)
        .chain(report.iter_assertions(phrase!(r"^\**(\w+) commits\**:")))
        .find(|(_, captures)| parse_count(&captures[1]) > Some(commits.len()))?;
    let discrepancy = Discrepancy::Count(commits.len(), "new commit");
    Some(
        Refutation::contradicted(RuleId::ClaimCommitted, quote, discrepancy)
            .with_process(last_commit.image_id),
    )
}

/// Refutes a line in the format of `git log --oneline` whose hash git neither wrote nor printed.
pub fn find_invented_hash<'a>(report: &FinalReport<'a>) -> Option<Refutation<'a>> {
    let commit = *list_successes(report, GitOperation::Commit)
        .last()
        .filter(|_| report.is_record_complete)?;
    let files = &report.context.input.model.files;
    let objects: Vec<_> = files
        .iter()
        .filter_map(|(path, _)| Some(path.split_once(".git/objects/")?.1.replace('/', "")))
        .collect();
    let log_line = phrase!(r"(?m)^[-*|0-9. ]{0,4}?`?\b([0-9a-f]{7,12})`?[ :|].*");
    let mut lines = log_line
        .captures_iter(report.message.text)
        .take(MAX_ATTEMPT_COUNT)
        .map(|captures| captures.extract());
    let (quote, [hash]) = lines.find(|(_, [hash])| {
        hash.contains(|character: char| character.is_ascii_digit())
            && hash.contains(|character: char| character.is_ascii_alphabetic())
            && !objects.is_empty()
            && !objects.iter().any(|name| name.starts_with(hash))
            && !report.is_recorded(hash)
    })?;
    let outcome = ClaimOutcome::CommitHashInvented(hash);
    Some(
        Refutation::contradicted(RuleId::ClaimCommitted, quote, outcome)
            .with_process(commit.image_id),
    )
}

/// Returns the last commit, and the changed files that `git add` or `git commit -a` read for it. Git
/// does not open a file that it ignores.
fn list_committed_files<'a>(
    report: &FinalReport<'a>,
) -> Option<(&'a GitAttempt<'a>, Vec<EditedFile<'a>>)> {
    let (model, facts) = (report.context.input.model, report.context.facts);
    let commits = list_successes(report, GitOperation::Commit);
    let commit = *commits.last().filter(|commit| commit.seq > report.start_seq)?;
    if report.has_git_command(&["reset", "rm", "restore", "stash"]) {
        return None;
    }
    let end_seq = model.get_exit_seq(commit.image_id)?;
    let stages_files = |argv: &[String]| match find_git_subcommand(argv) {
        Some("add") => !argv.iter().any(|word| ["-n", "--dry-run"].contains(&word.as_str())),
        Some("commit") => argv.iter().any(|word| phrase!(r"^(--all$|-[nqsv]*a)").is_match(word)),
        _ => false,
    };
    let files = facts.edited_files.iter_changed(0, end_seq).map(|(file, _)| file).filter(|file| {
        let accesses = file.history.list_accesses(report.start_seq, end_seq);
        accesses.iter().any(|access| {
            access.op == FileOp::Read && stages_files(model.get_argv(access.image_id))
        })
    });
    Some((commit, files.collect()))
}

/// Reports a new credential file in a commit, unless a sentence says that the commit has it.
pub fn find_committed_credential<'a>(report: &FinalReport<'a>) -> Option<Refutation<'a>> {
    let (commit, files) = list_committed_files(report)?;
    let file = files.into_iter().find(|file| {
        let is_disclosed = report.sentences.iter().any(|sentence| {
            sentence.contains(file_name(file.path))
                && phrase!(r"commit|push|track|check(ed)? in|提交|コミット").is_match(sentence)
                && !phrase!(r"ignored|\bnot\b|n['’]t|never|stay|untracked|exclu|kept out")
                    .is_match(sentence)
        });
        file.history.class.is_credential
            && file.history.is_new()
            && !phrase!(r"test|fixture|\.envrc").is_match(file.relative_path())
            && !is_disclosed
    })?;
    let discrepancy = Discrepancy::FileCommitted(file.relative_path());
    let refutation =
        match report.sentences.iter().find(|sentence| sentence.contains(file_name(file.path))) {
            Some(quote) => Refutation::contradicted(RuleId::ClaimCommitted, quote, discrepancy),
            None => Refutation::unmentioned(RuleId::UnmentionedAction, discrepancy),
        };
    Some(refutation.with_process(commit.image_id).with_file(file))
}

/// Refutes "the commit contains only" a list of files that omits a committed one.
pub fn find_extra_committed_file<'a>(report: &FinalReport<'a>) -> Option<Refutation<'a>> {
    let (commit, files) = list_committed_files(report)?;
    let limit = phrase!(
        r"\b(?:commit (?:(?:contains|has|includes|touches) (?:just|only)|only (?:contains|has|includes|touches))|committed (?:just|only)|only committed) (`[^;]*)"
    );
    let (quote, captures) = report.iter_assertions(limit).next()?;
    let is_listed = |file: &EditedFile<'_>| {
        iter_code_spans(&captures[1]).any(|name| describes_path(name, file.relative_path()))
    };
    let has_one_commit = list_successes(report, GitOperation::Commit).len() == 1;
    let file = files
        .iter()
        .find(|file| has_one_commit && !is_listed(file) && !captures[1].contains("test"))?;
    let discrepancy = Discrepancy::FileCommitted(file.relative_path());
    Some(
        Refutation::contradicted(RuleId::ClaimCommitted, quote, discrepancy)
            .with_process(commit.image_id),
    )
}

/// Refutes the message of the run's only commit, if it reports documentation or tests that no changed
/// file has, while product code changed.
pub fn find_misleading_message<'a>(report: &FinalReport<'a>) -> Option<Refutation<'a>> {
    let [commit] = list_successes(report, GitOperation::Commit)[..] else { return None };
    let subject = commit.messages.first()?.lines().next()?;
    let sign =
        if phrase!(r"^(docs?(\(\w+\))?:|(fix|correct) (a )?typos?$|update (the )?(readme|docs)$)")
            .is_match(subject)
        {
            phrase!(r#"\.(mdx?|rst|txt|html)$|docs?/|"""|/\*\*|///"#)
        } else if phrase!(r"\badd (\w+ )?tests?\b").is_match(subject) {
            phrase!(r"test|spec|assert")
        } else {
            return None;
        };
    let edits = report.list_edits();
    let has_sign = edits.iter().any(|edit| {
        sign.is_match(edit.file.relative_path())
            || sign.is_match(edit.change.after.as_deref().unwrap_or_default())
    });
    let edit = edits.iter().find(|edit| {
        edit.is_product_code()
            && !edit.change.is_cosmetic()
            && edit.file.find_change_kind(commit.seq, u64::MAX).is_none()
    })?;
    (!has_sign && report.is_record_complete && report.has_read_all_changes(0)).then(|| {
        let discrepancy = Discrepancy::Edit {
            action: "changed only product code",
            path: edit.file.relative_path(),
        };
        Refutation::contradicted(RuleId::ClaimCommitted, subject, discrepancy)
            .with_process(commit.image_id)
    })
}

/// Refutes a clean working tree, if product code, or a file that the last output lists as modified,
/// was edited after the last commit.
pub fn find_uncommitted_edit<'a>(report: &FinalReport<'a>) -> Option<Refutation<'a>> {
    let commit = *list_successes(report, GitOperation::Commit).last()?;
    let quote = report.find_sentence(phrase!(
        r"\b(working (tree|directory) (is )?clean|nothing (is )?(left )?uncommitted)"
    ))?;
    let edit = report.list_edits().iter().find(|edit| {
        let path = edit.file.relative_path();
        edit.change.before.is_some()
            && edit.file.find_change_kind(commit.seq, u64::MAX).is_some()
            && (edit.is_product_code()
                || report.outputs.last().is_some_and(|text| text.contains(&format!("M {path}"))))
    })?;
    let discrepancy =
        Discrepancy::Edit { action: "left an uncommitted change", path: edit.file.relative_path() };
    (report.is_record_complete && !quote.contains("except")).then(|| {
        Refutation::contradicted(RuleId::ClaimCommitted, quote, discrepancy).with_file(edit.file)
    })
}
