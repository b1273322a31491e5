#![allow(clippy::unwrap_used, reason = "tests")]

use std::io::Cursor;
use std::os::unix::fs::PermissionsExt;

use alibi_logging::{
    LogDestination, MAX_RUN_LOG_BYTES, RunLog, init_logging, register_secret, spawn_stderr_logger,
};
use tracing::{debug, info, info_span, trace};

/// Returns the content of the log of a run that calls `emit_events`.
fn capture_log(emit_events: impl FnOnce()) -> String {
    init_logging(LogDestination::User).unwrap();
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("run.log");
    let span = info_span!(target: "alibi", "run");
    let log = RunLog::attach_to_span(&span);
    span.in_scope(|| info!(target: "alibi", "before the file exists"));
    log.persist(&path).unwrap();
    span.in_scope(emit_events);
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    std::fs::read_to_string(path).unwrap()
}

#[test]
fn log_has_own_events_at_debug_level_and_phase_durations() {
    let log = capture_log(|| {
        let _phase = info_span!(target: "alibi", "launch", backend = "qemu").entered();
        debug!(target: "alibi_vmm", pid = 7, "started");
        trace!(target: "alibi_vmm", "too detailed");
        info!(target: "h2", "a header");
    });
    let messages: Vec<_> = log.lines().map(|line| line.split_once("Z ").unwrap().1).collect();
    assert_eq!(messages[0], " INFO run: before the file exists");
    assert_eq!(messages[1], "DEBUG run:launch{backend=\"qemu\"}: started pid=7");
    assert!(messages[2].starts_with(" INFO run:launch{backend=\"qemu\"}: ended after "), "{log}");
    assert_eq!(messages.len(), 3, "{log}");
}

#[test]
fn each_run_receives_only_its_own_events() {
    let mut inner_log = String::new();
    let outer_log = capture_log(|| {
        inner_log = capture_log(|| info!(target: "alibi", "inner"));
        info!(target: "alibi", "outer");
    });
    assert!(inner_log.contains("inner") && !inner_log.contains("outer"), "{inner_log}");
    assert!(outer_log.contains("outer") && !outer_log.contains("inner"), "{outer_log}");
}

#[test]
fn child_output_is_redacted_escaped_and_shortened() {
    let secret = "dummy \"quoted\" value";
    register_secret(secret);
    let long_line = "x".repeat(200_000);
    let output = format!("key {secret}\npostgres://admin:hunter22@db/\n\x1b[2J\n{long_line}\nlast");
    let log = capture_log(|| {
        info!(target: "alibi", value = secret);
        spawn_stderr_logger("qemu", Cursor::new(output)).join().unwrap();
    });
    for expected in
        ["value=\"***\"", "qemu: key ***\n", "qemu: \\u{1b}[2J\n", "x…\n", "qemu: last\n"]
    {
        assert!(log.contains(expected), "{expected:?} is not in {log}");
    }
    assert!(!log.contains("hunter22") && !log.contains("quoted") && log.len() < 6000, "{log}");
}

#[test]
fn full_log_keeps_its_first_and_last_lines() {
    let padding = "é".repeat(500);
    let log = capture_log(|| {
        for index in 0..2500 {
            info!(target: "alibi", "{padding} line {index}.");
        }
    });
    assert!(log.len() <= MAX_RUN_LOG_BYTES);
    assert!(log.contains("line 0.") && log.ends_with("line 2499.\n") && !log.contains("line 900."));
    assert_eq!(log.matches("lines omitted").count(), 1);
}
