//! `alibi fork`: runs a task in each of several clones of a checkpoint, and prints the results.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use alibi_engine::{
    Checkpoint, Exec, Fork, Home, Request, SandboxError, Task, TaskOutcome, TaskReport,
    compute_default_parallelism,
};
use alibi_schemas::manifest::HumanDuration;
use alibi_schemas::text::format_count;
use alibi_secrets::redact_and_truncate;
use alibi_view::describe;
use anyhow::{Result, ensure};
use clap::{ArgGroup, Args};
use indicatif::{ProgressBar, ProgressStyle};

use super::snapshot::print_clone_warnings;
use crate::approval::approve_request;
use crate::arguments::format_shell_script;
use crate::terminal::signals;
use crate::{exit_code, hints, output};

const MAX_TASK_LABEL_LENGTH: usize = 40;
const MAX_OUTPUT_LINE_LENGTH: usize = 200;

#[derive(Args)]
#[command(group = ArgGroup::new("clones"))]
#[command(after_help = "Exit status: 0 every command passed, 1 at least one did not, 2 error.")]
pub struct ForkArguments {
    /// The checkpoint's name, a prefix of its id, or `last`
    checkpoint: String,
    /// The number of clones; each has its number in ALIBI_CLONE [default: 1]
    #[arg(short = 'n', long, group = "clones", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    count: Option<u32>,
    /// Start one clone for each patch, and apply it before the command; end the list with --
    #[arg(long, value_name = "FILE", num_args = 1.., group = "clones")]
    patch: Vec<PathBuf>,
    /// Start one clone for each of these shell commands
    #[arg(long = "each", value_name = "TEXT", group = "clones", conflicts_with = "command")]
    scripts: Vec<String>,
    /// Start one clone for each line of this file
    #[arg(long = "each-line", value_name = "FILE", group = "clones", conflicts_with = "command")]
    script_list_path: Option<PathBuf>,
    /// The maximum number of concurrent clones [default: host CPUs / CPUs per clone]
    #[arg(long, short)]
    jobs: Option<NonZeroUsize>,
    /// The timeout for each command, such as 90s
    #[arg(long)]
    time: Option<HumanDuration>,
    /// The working directory for patches and commands [default: the workspace]
    #[arg(long, value_name = "DIR")]
    cwd: Option<String>,
    /// Name each clone's run NAME-NUMBER
    #[arg(long)]
    name: Option<String>,
    /// Sign the manifest's current content without prompting
    #[arg(long)]
    approve: bool,
    /// An SSH key to sign the runs with, instead of alibi's own
    #[arg(long, env = "ALIBI_KEY", value_name = "FILE")]
    key: Option<PathBuf>,
    /// The timeout for a clone to respond
    #[arg(long, env = "ALIBI_BOOT_TIMEOUT", value_name = "SECONDS")]
    #[arg(value_parser = clap::value_parser!(u64).range(Request::BOOT_TIMEOUT_SECONDS))]
    boot_timeout: Option<u64>,
    /// Print a JSON array, with the start and the end of each command's output
    #[arg(long)]
    json: bool,
    /// A shell script as one argument, or a program and its arguments [default: the manifest's `command`]
    #[arg(last = true)]
    command: Vec<String>,
}

impl ForkArguments {
    /// Returns each task with its label.
    fn build_tasks(&self) -> Result<Vec<(String, Task)>> {
        let build_task = |patch, command| {
            let timeout = self.time.map(|time| time.0);
            Task {
                patch,
                exec: Exec { command, cwd: self.cwd.clone(), timeout, ..Exec::default() },
            }
        };
        let command = format_shell_script(&self.command);
        let mut scripts = self.scripts.clone();
        if let Some(path) = &self.script_list_path {
            let text = alibi_input::read_text(path, alibi_input::MAX_CONFIG_BYTES)?;
            scripts.extend(text.lines().filter(|line| !line.trim().is_empty()).map(Into::into));
            ensure!(!scripts.is_empty(), "{} has no commands", path.display());
        }
        let mut tasks = Vec::new();
        for path in &self.patch {
            let patch = alibi_input::read_file(path, Exec::MAX_INPUT_BYTES as u64)?;
            tasks.push((path.display().to_string(), build_task(Some(patch), command.clone())));
        }
        for script in scripts {
            tasks.push((script.clone(), build_task(None, Some(script))));
        }
        if tasks.is_empty() {
            let label = command.clone().unwrap_or_default();
            tasks.resize(self.count.unwrap_or(1) as usize, (label, build_task(None, command)));
        }
        Ok(tasks)
    }

    fn build_approved_request(&self, home: &Home, checkpoint: Arc<Checkpoint>) -> Result<Request> {
        let mut request = Request::clone_of(checkpoint)?;
        approve_request(&home.store, &request, self.approve, self.key.as_deref())?;
        request.name = self.name.clone();
        request.signing_key = self.key.clone();
        if let Some(seconds) = self.boot_timeout {
            request.boot_timeout = Duration::from_secs(seconds);
        }
        Ok(request)
    }
}

pub fn run_clones(home: &Home, arguments: &ForkArguments) -> Result<u8> {
    let (labels, tasks): (Vec<_>, Vec<_>) = arguments.build_tasks()?.into_iter().unzip();
    let checkpoint = Arc::new(Checkpoint::find(&home.store, &arguments.checkpoint)?);
    let request = arguments.build_approved_request(home, checkpoint.clone())?;
    if request.command.is_empty() && tasks[0].exec.command.is_none() {
        return Err(alibi_engine::Error::from(SandboxError::NoCommand).into());
    }
    if checkpoint.is_resumable(&home.cache) {
        print_clone_warnings(&checkpoint.description.inventory);
    } else {
        output::print_status(&describe::format_cold_clone_warning(
            &checkpoint.description.identity,
        ));
    }

    let progress_bar = create_progress_bar(tasks.len())?;
    let passed_count = AtomicUsize::new(0);
    let should_continue = signals::install_interrupt_handler()?;
    let on_outcome = |outcome: &TaskOutcome| {
        if outcome.status() == "passed" {
            progress_bar
                .set_message((passed_count.fetch_add(1, Ordering::Relaxed) + 1).to_string());
        }
        progress_bar.inc(1);
    };
    let parallel = arguments.jobs.unwrap_or_else(|| compute_default_parallelism(&request));
    let fork =
        Fork { home, request: &request, parallel, goes_on: &should_continue, done: &on_outcome };
    let outcomes = fork.run(&tasks);
    progress_bar.finish_and_clear();
    let outcomes = outcomes?;
    let passed_count = passed_count.into_inner();

    print_outcomes(&outcomes, &labels, arguments.json)?;
    output::print_status(&format!(
        "{passed_count} of {} passed, in {}",
        format_count(tasks.len(), "clone"),
        describe::format_duration(progress_bar.elapsed())
    ));
    ensure!(should_continue(), "interrupted after {}", format_count(outcomes.len(), "clone"));
    for outcome in outcomes {
        if let Err(error) = outcome.result {
            let error = error.into();
            let message =
                format!("clone {}: {}", outcome.clone_number, hints::format_message(&error));
            output::print_error(&message, hints::find_hint(&error).as_deref());
            return Ok(exit_code::ERROR);
        }
    }
    Ok(if passed_count < tasks.len() { exit_code::NEGATIVE_RESULT } else { exit_code::SUCCESS })
}

/// Creates a progress bar for `task_count` tasks. It is hidden if stderr is not a terminal.
fn create_progress_bar(task_count: usize) -> Result<ProgressBar> {
    let style =
        ProgressStyle::with_template("{wide_bar} {pos}/{len} clones, {msg} passed {elapsed:.dim}")?;
    let progress_bar = ProgressBar::new(task_count as u64).with_style(style).with_message("0");
    progress_bar.enable_steady_tick(Duration::from_secs(1));
    Ok(progress_bar)
}

fn print_outcomes(outcomes: &[TaskOutcome], labels: &[String], json: bool) -> Result<()> {
    let reports: Vec<_> = outcomes
        .iter()
        .map(|outcome| TaskReport::from_outcome(outcome, labels[outcome.clone_number - 1].clone()))
        .collect();
    let mut stdout = output::lock_stdout();
    let write_result = if json {
        output::write_json(&mut stdout, &reports)
    } else {
        let headers = ["CLONE", "TASK", "RESULT", "EXIT", "DURATION", "RUN", "LAST LINE"];
        let mut rows = vec![headers.map(Into::into)];
        rows.extend(reports.iter().map(format_row));
        output::write_table(&mut stdout, &rows)
    };
    Ok(output::finish_output(&mut stdout, write_result)?)
}

fn format_row(report: &TaskReport) -> [String; 7] {
    [
        report.clone_number.to_string(),
        redact_and_truncate(&report.label, MAX_TASK_LABEL_LENGTH).into(),
        report.status.into(),
        report.exit_code.map_or_default(|code| code.to_string()),
        describe::format_duration(Duration::from_secs_f32(report.duration_seconds)),
        report.run_id.clone().unwrap_or_default(),
        redact_and_truncate(find_last_line(report), MAX_OUTPUT_LINE_LENGTH).into(),
    ]
}

/// Returns the last non-blank line of the error, or else of the output. stderr comes first for a
/// failure.
fn find_last_line(report: &TaskReport) -> &str {
    let streams = match report.status {
        "passed" => [&report.stdout, &report.stderr],
        _ => [&report.stderr, &report.stdout],
    };
    // The output of `patch` ends with the rejected hunk, which does not explain the failure.
    let is_rejected_hunk =
        |line: &str| report.status == "not applied" && line.starts_with(['+', '-', ' ', '@']);
    let mut lines = report.error.iter().chain(streams).flat_map(|text| text.lines().rev());
    lines.find(|line| !is_rejected_hunk(line) && !line.trim().is_empty()).unwrap_or_default()
}
