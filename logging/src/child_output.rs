//! Copies the output of child processes into the log.

use std::io::{BufRead, BufReader, Read};
use std::thread::{self, JoinHandle};

use tracing::Span;

use crate::run_log::RunLog;

/// The rest of a longer line is discarded. It exceeds the length that is logged, so that a secret
/// is masked before the line is shortened.
const MAX_READ_LINE_BYTES: u64 = 64 << 10;

/// Logs one line that `program` wrote.
pub fn log_child_line(program: &str, line: &str) {
    tracing::info!(target: "alibi::child", "{program}: {line}");
}

/// Creates a span for the lifetime of a child process, whose events go to the caller's run log.
///
/// It has no parent, because it would keep the spans of the start phases open until the child exits.
pub fn create_child_span() -> Span {
    let span = tracing::info_span!(parent: None, "child_process");
    if let Some(run_log) = RunLog::find_current() {
        run_log.attach(&span);
    }
    span
}

/// Logs each line of `stderr` to the caller's run log, on a thread that ends at end of file.
pub fn spawn_stderr_logger(program: &str, stderr: impl Read + Send + 'static) -> JoinHandle<()> {
    let span = create_child_span();
    let program = program.to_owned();
    thread::spawn(move || {
        let _entered = span.enter();
        let mut reader = BufReader::new(stderr);
        let mut line = Vec::new();
        while let Ok(1..) = reader.by_ref().take(MAX_READ_LINE_BYTES).read_until(b'\n', &mut line) {
            log_child_line(&program, String::from_utf8_lossy(&line).trim_end());
            if !line.ends_with(b"\n") && reader.skip_until(b'\n').is_err() {
                break;
            }
            line.clear();
        }
    })
}
