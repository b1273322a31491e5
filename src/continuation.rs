//! The command line's part of `alibi run --continue`.

use std::path::Path;

use alibi_engine::{ContinueProblem, Home, Request, find_continued_run};
use alibi_results::get_source_directory;
use alibi_schemas::RunPlan;
use alibi_view::describe;
use anyhow::Result;

/// Returns a request that continues the run `query`. Without `explicit_request`, which an option
/// selects, it uses that run's manifest file.
pub fn build_continuation_request(
    home: &Home,
    query: &str,
    explicit_request: Option<Request>,
) -> Result<Request> {
    let project = match explicit_request.as_ref().and_then(Request::manifest) {
        Some(manifest) => manifest.directory().into(),
        None => fs_err::canonicalize(Path::new("."))?,
    };
    let parent = find_continued_run(&home.store, query, &project)?;
    let mut request = match (explicit_request, parent.open()) {
        (Some(request), _) => request,
        (None, Ok(run)) if get_source_directory(&run) == project => Request::for_project_of(&run)?,
        // `continue_run` reports that the run is damaged or from another project.
        (None, _) => Request::in_folder(&project)?,
    };
    request.continue_run(&home.store, parent)?;
    Ok(request)
}

/// Returns the messages about the merge, if `plan` is a continuation's. With `is_quiet`, only those
/// about conflicts, and about what a rewind has not restored.
pub fn describe_merge(plan: &RunPlan, is_quiet: bool) -> Vec<String> {
    let (Some(parent), Some(continuation)) = (&plan.parent, &plan.continuation) else {
        return Vec::new();
    };
    let mut messages = Vec::new();
    if !is_quiet {
        messages
            .push(format!("continuing {}", describe::format_continuation(parent, continuation)));
    }
    if !is_quiet || continuation.rewind.is_some() {
        messages.extend(continuation.warnings.iter().cloned());
    }
    let conflicts = describe::list_merge_conflicts(continuation);
    messages.extend(conflicts.into_iter().map(|conflict| format!("conflict in {conflict}")));
    messages
}

pub fn format_rewind_hint(problem: &ContinueProblem) -> String {
    match problem {
        ContinueProblem::Live
        | ContinueProblem::OtherProject { .. }
        | ContinueProblem::OtherUser(_)
        | ContinueProblem::HostBackend => format_hint(problem),
        ContinueProblem::Damaged(_) => "`alibi verify RUN` checks a run".into(),
        ContinueProblem::Continued(run_id) => format!("wait for the run {run_id} to end"),
        ContinueProblem::Imported | ContinueProblem::NoState(_) => {
            "`alibi apply RUN --call ID` still gives the workspace's changes at that point".into()
        }
    }
}

pub fn format_hint(problem: &ContinueProblem) -> String {
    match problem {
        ContinueProblem::Live => "wait for it to end, or end it with `alibi kill RUN`".into(),
        ContinueProblem::Damaged(_) => {
            "`alibi verify RUN` checks a run; continue an earlier one, or start a new task".into()
        }
        ContinueProblem::OtherProject { source_directory, .. } => {
            format!("run the command in {}", source_directory.display())
        }
        ContinueProblem::OtherUser(_) => "restore `users` in the manifest".into(),
        ContinueProblem::Continued(run_id) => {
            format!("when that run has ended, use `alibi run --continue {run_id}`")
        }
        ContinueProblem::Imported | ContinueProblem::NoState(_) => {
            "its changes are still in its record: use `alibi apply RUN`, then start a new task"
                .into()
        }
        ContinueProblem::HostBackend => "omit `--backend host`".into(),
    }
}
