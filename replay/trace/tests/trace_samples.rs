//! Parses third-party traces that cannot be distributed in this repository. `ALIBI_TRACE_SAMPLES`
//! is their directory. Its SOURCES.tsv lists each file's expected call and shell command counts.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

use alibi_schemas::TraceItem;
use alibi_trace::read_trace_file;
use alibi_trace::traffic::{read_request, read_response};
use libtest_mimic::{Arguments, Failed, Trial};

fn main() -> ExitCode {
    let directory = PathBuf::from(env::var_os("ALIBI_TRACE_SAMPLES").unwrap_or_default());
    let create_trial = |row: &str| {
        let columns: Vec<_> = row.split('\t').map(str::to_owned).collect();
        let path = directory.join(&columns[0]);
        Trial::test(columns[0].clone(), move || check_sample(&path, &columns[1..3]))
    };
    let trials = match fs::read_to_string(directory.join("SOURCES.tsv")) {
        Ok(table) => table.lines().skip(1).map(create_trial).collect(),
        Err(_) => {
            let fail_trial =
                || Err("ALIBI_TRACE_SAMPLES is not a directory with a SOURCES.tsv".into());
            let trial_name = "samples (set ALIBI_TRACE_SAMPLES to run them)";
            vec![Trial::test(trial_name, fail_trial).with_ignored_flag(true)]
        }
    };
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn check_sample(path: &Path, expected_counts: &[String]) -> Result<(), Failed> {
    let file_name = path.file_name().unwrap_or_default().to_string_lossy();
    let trace = if file_name.contains(".request.") {
        read_request(&fs::read(path)?)?
    } else if file_name.contains(".response.") {
        read_response(&fs::read(path)?)?
    } else {
        read_trace_file(path)?
    };
    trace.check_all_calls_read(path)?;
    assert_eq!(trace.list_warnings(&file_name), [""; 0]);
    // For Claude Code, SOURCES.tsv does not count a `tool_use` block that has no id.
    let requires_id = path.parent().is_some_and(|parent| parent.ends_with("claude-session"));
    let text = String::from_utf8_lossy(&fs::read(path)?).into_owned();
    let calls = trace.items.iter().filter_map(|located_item| match &located_item.item {
        TraceItem::ToolCall(call) if !requires_id || text.contains(&call.id) => Some(call),
        _ => None,
    });
    let call_count = calls.clone().count();
    let command_count = calls.filter(|call| call.command.is_some()).count();
    assert_eq!([call_count.to_string(), command_count.to_string()], expected_counts);
    Ok(())
}
