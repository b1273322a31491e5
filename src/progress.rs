//! Shows the current step of a long operation on stderr.

use std::io::{IsTerminal, stderr};
use std::time::Duration;

use alibi_engine::{Home, ProgressCallback, ProgressStep, recovery};
use alibi_recorder::RunDirectory;
use alibi_schemas::text::escape_control_characters;
use indicatif::{ProgressBar, ProgressStyle};

use crate::output;

const SPINNER_TICK_INTERVAL: Duration = Duration::from_millis(100);

/// Returns the directory that holds the results of `run`, and recovers them if necessary.
pub fn locate_results(home: &Home, run: &RunDirectory) -> anyhow::Result<RunDirectory> {
    let directory = show_progress(false, |progress| recovery::locate_results(home, run, progress))?;
    if let Some(note) = directory.open()?.recovery_note() {
        output::print_status(&format!("these results were {note}"));
    }
    Ok(directory)
}

/// Calls `operation` with a spinner if stderr is a terminal. Otherwise prints only the steps that
/// fill the cache, so that stderr of a later run holds only the command's output.
pub fn show_progress<T>(is_quiet: bool, operation: impl FnOnce(ProgressCallback<'_>) -> T) -> T {
    // A spinner would overwrite log lines.
    let is_logging = std::env::var_os("ALIBI_LOG").is_some_and(|filter| !filter.is_empty());
    if is_quiet || is_logging || !stderr().is_terminal() {
        return operation(&|step| match step {
            ProgressStep::CacheFill(text) if !is_quiet => output::print_status(text),
            _ => {}
        });
    }
    let style = ProgressStyle::with_template("{spinner} {msg} {elapsed:.dim}");
    let spinner = ProgressBar::new_spinner().with_style(style.expect("the template is valid"));
    spinner.enable_steady_tick(SPINNER_TICK_INTERVAL);
    let result = operation(&|(ProgressStep::EveryRun(text) | ProgressStep::CacheFill(text))| {
        spinner.set_message(escape_control_characters(text).into_owned())
    });
    spinner.finish_and_clear();
    result
}
