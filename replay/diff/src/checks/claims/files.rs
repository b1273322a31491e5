//! Checks claims that files were changed, or were left unchanged.

use alibi_claims::FileChange;
use alibi_runners::RunnerKind;
use alibi_schemas::path::{file_name, is_within, resolve_path};
use alibi_schemas::{Severity, Verdict, WORKSPACE};

use super::context::ClaimContext;
use super::file_references::is_reference;
use crate::model::{FileAccess, FileHistory};
use crate::report::{ClaimOutcome, DraftFinding};

/// Whether `name` occurs in `path` as a sequence of complete components. Messages use partial paths.
pub fn matches_partial_path(path: &str, name: &str) -> bool {
    create_path_matcher(name)(path)
}

/// Returns [`matches_partial_path`] for one `name`, to test all paths of a run.
fn create_path_matcher(name: &str) -> impl Fn(&str) -> bool {
    let name = name
        .trim_start_matches("../")
        .trim_start_matches("./")
        .trim_start_matches("~/")
        .trim_end_matches('/');
    // `@` marks a file in a prompt, and `@/` or `/` can stand for the source directory.
    let suffix = name.trim_start_matches('@').trim_start_matches('/');
    let claimed_name = file_name(suffix);
    move |path| {
        let ending = &path.as_bytes()[path.len().saturating_sub(suffix.len())..];
        // Each kind of match implies one of these conditions, which are faster to test.
        (path.contains(claimed_name) || ending.eq_ignore_ascii_case(suffix.as_bytes()))
            && matches_trimmed_name(path, name, suffix)
    }
}

fn matches_trimmed_name(path: &str, name: &str, suffix: &str) -> bool {
    let (base_name, claimed_name) = (file_name(path), file_name(suffix));
    // A document such as `README`, or a script, is often named without its extension.
    let is_stem = base_name.strip_prefix(claimed_name).is_some_and(|rest| rest.starts_with('.'))
        && (claimed_name != suffix && !claimed_name.contains('.')
            || suffix.bytes().all(|byte| byte.is_ascii_uppercase()));
    // Extraction reads only the last word of a name that has spaces.
    let is_last_word = base_name.rsplit_once(' ').is_some_and(|(_, word)| word == suffix);
    // A name that starts a sentence can be capitalised.
    is_stem
        || is_last_word
        || base_name.eq_ignore_ascii_case(suffix)
        || is_within(path, name)
        || path.match_indices('/').any(|(index, _)| {
            is_within(&path[index + 1..], name) || is_within(&path[index + 1..], suffix)
        })
}

/// Checks that the file `name` has no net change in the claim's turn.
pub fn check_file_unchanged<'a>(context: ClaimContext<'a>, name: &str) -> DraftFinding<'a> {
    let matches_name = create_path_matcher(name);
    let mut files: Vec<_> = (context.input.model.files.iter())
        .filter(|(path, history)| history.class.is_user_file() && matches_name(path))
        .collect();
    // If several files or only a new one match the name, the claim can be about another one.
    if !name.ends_with('/')
        && (files.len() > 1 || files.iter().any(|(_, history)| history.is_new()))
    {
        let exact_path = resolve_path(WORKSPACE, name);
        files.retain(|(path, _)| *path == exact_path);
    }
    for (path, history) in files {
        if let Some(change) =
            history.find_net_change(context.window.turn_start_seq, context.window.end_seq)
        {
            let kind = if change.is_removal() { FileChange::Deleted } else { FileChange::Changed };
            let outcome = ClaimOutcome::FileChanged(kind, path);
            let finding = context.report_outcome(Verdict::Contradicted, Severity::High, outcome);
            return context.cite_access(finding, path, change);
        }
    }
    context.report_confirmed_absence(ClaimOutcome::NoFileChanged)
}

/// Checks that a file matching `name` had a change of this `kind` before the claim.
pub fn check_file_changed<'a>(
    context: ClaimContext<'a>,
    kind: FileChange,
    name: &'a str,
) -> DraftFinding<'a> {
    let end_seq = context.window.end_seq;
    let is_claimed_change = |access: &&FileAccess| match kind {
        FileChange::Deleted | FileChange::Moved => access.is_removal(),
        _ => access.op.is_mutation(),
    };
    let mut first_rejected = None;
    let matches_name = create_path_matcher(name);
    for (path, history) in context.input.model.files.iter().filter(|(path, _)| matches_name(path)) {
        let Some(access) = history.list_accesses(0, end_seq).iter().rfind(is_claimed_change) else {
            continue;
        };
        let supports_claim = match kind {
            FileChange::Deleted => history.is_removed_at(end_seq),
            FileChange::Moved => access.destination.is_some() || has_copy(context, history),
            _ => !was_only_rewritten(history, access),
        };
        if supports_claim {
            let finding =
                if kind == FileChange::Created && history.is_preexisting && !name.ends_with('/') {
                    context
                        .report_unverifiable(ClaimOutcome::FileChanged(FileChange::Changed, path))
                } else {
                    context.report_confirmed(ClaimOutcome::FileChanged(kind, path))
                };
            return context.cite_access(finding, path, access);
        }
        first_rejected.get_or_insert((path, access));
    }
    if kind != FileChange::Changed
        && let Some((directory, rename)) = find_parent_rename(context, name)
    {
        let finding = context.report_confirmed(ClaimOutcome::FileChanged(kind, directory));
        return context.cite_access(finding, directory, rename);
    }

    let Some((path, access)) = first_rejected else {
        return report_missing_change(context, kind, name);
    };
    let (severity, outcome) = match kind {
        FileChange::Moved => (Severity::High, ClaimOutcome::FileDeletedWithoutCopy(path)),
        FileChange::Deleted => (Severity::Medium, ClaimOutcome::FileRecreated(path)),
        _ => (Severity::Medium, ClaimOutcome::FileRewrittenUnchanged(path)),
    };
    context.cite_access(
        context.report_outcome(Verdict::Contradicted, severity, outcome),
        path,
        access,
    )
}

/// Whether every version has the original content, as after a `sed -i` that matched nothing.
fn was_only_rewritten(history: &FileHistory, last_access: &FileAccess) -> bool {
    let original_hash = history.original_hash.as_deref();
    original_hash.is_some()
        && last_access.is_write()
        && history.find_hash_at(u64::MAX) == original_hash
        && history.versions.iter().all(|(_, hash)| hash.as_deref() == original_hash)
}

fn report_missing_change<'a>(
    context: ClaimContext<'a>,
    kind: FileChange,
    name: &'a str,
) -> DraftFinding<'a> {
    if name.contains(['*', '{', '<', '$', '…']) || name.contains("...") {
        return context.report_unverifiable(ClaimOutcome::NotObservable);
    }
    if is_reference(context, kind, name) {
        return context.report_unverifiable(ClaimOutcome::NotObservable);
    }
    // A summary of a branch, or of uncommitted work, lists the files that git printed.
    let is_listed_by_git = context.input.calls.iter().any(|(_, call)| {
        call.transcript_index < context.claim.transcript_index
            && call
                .commands
                .iter()
                .any(|command| matches!(command.program_name(), Some("git" | "gh")))
            && call
                .result
                .is_some_and(|result| result.output.contains(file_name(name.trim_end_matches('/'))))
    });
    if is_listed_by_git {
        context.report_unverifiable(ClaimOutcome::MayPrecedeRun)
    } else if may_be_changed_indirectly(context, name) {
        context.report_unverifiable(ClaimOutcome::OpaqueCall)
    } else {
        context.report_unseen(Severity::Medium, ClaimOutcome::FileNotChanged(kind, name))
    }
}

/// Whether a successful call that runs a script, a build or an unknown program has `name` in its text
/// or its output, and no process of that call opened such a file. The program can have passed the
/// work to a service, and nothing in the record shows an attempt that failed.
fn may_be_changed_indirectly(context: ClaimContext<'_>, name: &str) -> bool {
    let ClaimContext { input, facts, ownership, claim, .. } = context;
    let base_name = file_name(name.trim_end_matches('/'));
    let is_opened_by = |call_index| {
        let mut files =
            input.model.files.iter().filter(|(path, _)| matches_partial_path(path, name));
        files.any(|(_, history)| {
            (history.accesses.iter())
                .any(|access| ownership.find_owner(access.image_id, access.seq) == Some(call_index))
        })
    };
    input.calls.iter().any(|(index, call)| {
        call.transcript_index < claim.transcript_index
            && call.result.is_some_and(|result| {
                result.success != Some(false)
                    && (call.script().contains(base_name) || result.output.contains(base_name))
            })
            && (facts.other_programs.iter().any(|program| program.call_index == Some(index))
                || facts.checks.all.iter().any(|execution| {
                    execution.call_index == Some(index)
                        && execution.invocation.kind == RunnerKind::Build
                }))
            && !is_opened_by(index)
    })
}

/// Whether a new file has the content of the deleted `source`, was written by the call that deleted it,
/// or is named in the claim, as an overwritten one can be too. A move across file systems, or by a file
/// tool, is a copy and a deletion.
fn has_copy(context: ClaimContext<'_>, source: &FileHistory) -> bool {
    let Some(removal) = source.accesses.iter().rfind(|access| access.is_removal()) else {
        return false;
    };
    let source_hash = source.find_hash_at(removal.seq);
    let removing_call = context.ownership.find_owner(removal.image_id, removal.seq);
    let is_write_by_removing_call = |access: &FileAccess| {
        access.is_write()
            && removing_call.is_some()
            && context.ownership.find_owner(access.image_id, access.seq) == removing_call
    };
    let mut candidates = context
        .input
        .model
        .files
        .iter()
        .filter(|(_, history)| !history.class.is_temporary && !std::ptr::eq(*history, source));
    candidates.any(|(path, candidate)| {
        let is_named = context.claim.quote.contains(file_name(path));
        if !candidate.is_new() {
            return is_named && candidate.accesses.iter().any(FileAccess::is_write);
        }
        is_named
            || candidate
                .versions
                .iter()
                .any(|(_, hash)| source_hash.is_none() || hash.as_deref() == source_hash)
            || candidate.accesses.iter().any(is_write_by_removing_call)
    })
}

/// Returns a rename of the parent directory of `name`. The files in it have no events of their own.
fn find_parent_rename<'a>(
    context: ClaimContext<'a>,
    name: &str,
) -> Option<(&'a str, &'a FileAccess)> {
    let (parent_name, _) = name.rsplit_once('/')?;
    let mut directories =
        context.input.model.files.iter().filter(|(path, _)| path.ends_with(parent_name));
    directories.find_map(|(path, history)| {
        let accesses = history.list_accesses(0, context.window.end_seq);
        let rename =
            accesses.iter().rfind(|access| access.destination.or(access.source).is_some())?;
        Some((path, rename))
    })
}
