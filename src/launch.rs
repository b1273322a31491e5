//! Starts a run, in this process or in a detached one.

use std::time::Duration;

use alibi_engine::{
    DetachedOutput, Home, LaunchedRun, ProgressStep, Request, RunConfig, StandardStreams,
};
use alibi_schemas::text::format_count;
use alibi_schemas::{EndCause, OmittedPath, PortMapping, ProcessExit, RunEnd, RunPlan};
use alibi_view::describe;
use anyhow::Result;

use crate::continuation::describe_merge;
use crate::terminal::{headless, signals};
use crate::{exit_code, hints, output, progress, run_monitor};

/// Applies when neither the manifest nor `--time` sets a time limit.
const DEFAULT_SANDBOX_LIFETIME: Duration = Duration::from_mins(30);
/// The maximum number of omitted workspace paths that are listed for each omission reason.
const MAX_LISTED_PATH_COUNT: usize = 8;

pub fn apply_default_lifetime(request: &mut Request) {
    request.limits.time_ms.get_or_insert(DEFAULT_SANDBOX_LIFETIME.as_millis() as u64);
}

/// Starts a run in this process, and shows its progress.
pub fn start_run(home: &Home, request: &Request, is_quiet: bool) -> Result<LaunchedRun> {
    let run =
        progress::show_progress(is_quiet, |progress| LaunchedRun::start(home, request, progress))?;
    run_monitor::spawn_finding_monitor(&home.store, &run)?;
    if let Some(warning) = format_cold_clone_warning(run.plan()) {
        output::print_status(&warning);
    }
    for mapping in run.list_published_ports().iter().filter(|_| !is_quiet) {
        output::print_status(&describe_published_port(mapping));
    }
    for message in describe_merge(run.plan(), is_quiet) {
        output::print_status(&message);
    }
    Ok(run)
}

/// Starts a run in a process that outlives this one, and returns its id once it is live.
/// `on_status` gets alibi's own messages, and `on_stderr` the lines that the process writes.
pub fn spawn_detached_run(
    home: &Home,
    request: &Request,
    is_quiet: bool,
    on_status: &dyn Fn(&str),
    on_stderr: &dyn Fn(&str),
) -> Result<String> {
    let config = RunConfig::from_request(home, request);
    let run_id = alibi_engine::spawn_detached_run(&config, &mut |output| match output {
        DetachedOutput::Progress(ProgressStep::CacheFill(text)) if !is_quiet => on_status(text),
        DetachedOutput::Progress(_) => {}
        DetachedOutput::Stderr(line) => on_stderr(line),
    })?;
    // The run is live, so the caller must get its id even if its plan is unreadable.
    match home.store.find_run(&run_id).and_then(|directory| directory.open()) {
        Ok(run) => {
            let plan = run.plan();
            let mut notices = Vec::from_iter(format_cold_clone_warning(plan));
            notices.extend(describe_merge(plan, is_quiet));
            if !is_quiet && !plan.accepts_requests {
                notices.extend(describe_omitted_paths(&plan.workspace.omitted));
            }
            for notice in notices {
                on_status(&notice);
            }
        }
        Err(error) => tracing::warn!(run_id, %error, "cannot read the plan of the detached run"),
    }
    // A run that has already ended has no ports to list.
    if !is_quiet
        && !request.published_ports.is_empty()
        && let Ok(directory) = home.store.find_run(&run_id)
    {
        for mapping in &alibi_engine::list_published_ports(&directory).unwrap_or_default() {
            on_status(&describe_published_port(mapping));
        }
    }
    Ok(run_id)
}

/// The entry point of the process that [`spawn_detached_run`] starts.
pub fn serve_detached_run() -> Result<u8> {
    let run = alibi_engine::start_detached_run(
        |error| hints::find_engine_hint(&error),
        |run| signals::forward_signals(run.controller(), false),
    )?;
    // The parent process has received the error, and reports it.
    let Some(run) = run else { return Ok(exit_code::RUN_ERROR) };
    if run.plan().pause_on.is_some() {
        run_monitor::spawn_finding_monitor(&Home::from_environment()?.store, &run)?;
    }
    let streams = if run.plan().accepts_requests {
        StandardStreams::detached()
    } else {
        headless::create_streams()
    };
    Ok(compute_exit_code(&run.run_to_completion(streams)?))
}

/// Returns the command's exit code, unless it has none or a limit stopped it.
pub fn compute_exit_code(end: &RunEnd) -> u8 {
    end.exit
        .filter(|_| end.cause != EndCause::Limit)
        .map_or(exit_code::RUN_ERROR, ProcessExit::shell_status)
}

fn describe_published_port(PortMapping { host_port, port }: &PortMapping) -> String {
    format!("the sandbox's port {port} is published at localhost:{host_port}")
}

fn format_cold_clone_warning(plan: &RunPlan) -> Option<String> {
    plan.parent
        .as_ref()
        .filter(|_| !plan.machine.warm && plan.continuation.is_none() && plan.rerun.is_none())
        .map(describe::format_cold_clone_warning)
}

/// Prints what the personal file adds to `request`, and what it omits.
pub fn print_personal_setup(request: &Request) {
    let Some(setup) = request.personal() else { return };
    let file_count = format_count(setup.record.files.len() as u64, "file");
    let rules = if setup.record.rules.is_empty() { "" } else { " and its network rules" };
    output::print_status(&format!("your personal file adds {file_count}{rules}"));
    for notice in setup.record.notices.iter().take(MAX_LISTED_PATH_COUNT) {
        output::print_status(&format!("personal file: {notice}"));
    }
}

/// Returns a message for each reason that files were omitted from the workspace or masked.
pub fn describe_omitted_paths(omitted_paths: &[OmittedPath]) -> Vec<String> {
    let mut messages = Vec::new();
    for group in omitted_paths.chunk_by(|left, right| left.reason == right.reason) {
        let mut paths: Vec<_> =
            group.iter().take(MAX_LISTED_PATH_COUNT).map(|entry| &*entry.path).collect();
        if group.len() > MAX_LISTED_PATH_COUNT {
            paths.push("and more, which `alibi show` lists");
        }
        let paths = paths.join(", ");
        messages.push(match &*group[0].reason {
            OmittedPath::MASKED => format!("masked the tokens in: {paths}"),
            reason => format!("left out of the workspace ({reason}): {paths}"),
        });
    }
    let can_be_allowed = |entry: &OmittedPath| {
        [OmittedPath::CREDENTIAL, OmittedPath::SCRUBBED, OmittedPath::MASKED]
            .contains(&&*entry.reason)
            && !entry.path.split('/').any(|component| component == ".git")
    };
    if omitted_paths.iter().any(can_be_allowed) {
        messages
            .push("to copy such a file unchanged, add it to `allow_secrets` in alibi.toml".into());
    }
    messages
}
