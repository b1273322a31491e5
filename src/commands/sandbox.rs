//! `alibi sandbox`: a VM that runs commands on request.

use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use alibi_engine::{Exec, Home, Sandbox};
use alibi_recorder::{MAX_CONTENT_BYTES, RunStore};
use alibi_schemas::manifest::HumanDuration;
use alibi_schemas::{OutputStream, PortMapping, RunState, RunSummary, Timestamp};
use anyhow::{Context, Result};
use bytesize::ByteSize;
use clap::{Args, Subcommand};
use serde::Serialize;

use crate::arguments::{SourceArguments, format_shell_script, parse_mount_binding};
use crate::output::{print_status, print_stderr_line};
use crate::terminal::attached;
use crate::{exit_code, launch, output};

#[derive(Subcommand)]
pub enum SandboxCommand {
    /// Start a sandbox, and print its id. Its lifetime is --time, or the manifest's `time`, or 30m
    Create(Box<CreateArguments>),
    /// Run a command in a sandbox. The output and the exit status are the command's
    Exec(ExecArguments),
    /// Copy a file into a sandbox
    Put {
        sandbox: String,
        /// The file on the host, or `-` for standard input
        file: PathBuf,
        /// The path in the sandbox [default: the file's name, in the workspace]
        path: Option<String>,
    },
    /// Print a file that the manifest lists as an artifact
    Get { sandbox: String, path: String },
    /// Stop a sandbox, collect its results and seal its run
    Destroy {
        sandbox: String,
        /// The caller's summary of its work, which `alibi diff` checks
        #[arg(long, value_name = "TEXT")]
        summary: Option<String>,
    },
    /// List the live sandboxes
    Ls {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
}

#[derive(Args)]
pub struct CreateArguments {
    /// A name for the sandbox and its run
    #[arg(long)]
    name: Option<String>,
    /// Bind one of the manifest's mounts to a host directory
    #[arg(long, value_name = "NAME=DIR", value_parser = parse_mount_binding)]
    mount: Vec<(String, PathBuf)>,
    /// Forward a port on this machine's loopback into the sandbox; a HOST_PORT of 0 selects a free one
    #[arg(long, short, value_name = "HOST_PORT:PORT")]
    publish: Vec<PortMapping>,
    #[command(flatten)]
    source: SourceArguments,
}

#[derive(Args)]
pub struct ExecArguments {
    sandbox: String,
    /// The working directory [default: the workspace]
    #[arg(long, value_name = "DIR")]
    cwd: Option<String>,
    /// The command's timeout, such as 90s
    #[arg(long)]
    time: Option<HumanDuration>,
    /// Read all of standard input, and pass it to the command
    #[arg(long, short)]
    input: bool,
    /// A shell script as one argument, or a program and its arguments [default: the manifest's `command`]
    #[arg(trailing_var_arg = true)]
    command: Vec<String>,
}

pub fn run_subcommand(home: &Home, command: SandboxCommand) -> Result<u8> {
    let store = &home.store;
    match command {
        SandboxCommand::Create(arguments) => create_sandbox(home, *arguments)?,
        SandboxCommand::Exec(arguments) => return exec_command(store, arguments),
        SandboxCommand::Put { sandbox, file, path } => put_file(store, &sandbox, &file, path)?,
        SandboxCommand::Get { sandbox, path } => {
            let content = Sandbox::attach(store, &sandbox)?.get(&path, MAX_CONTENT_BYTES)?;
            output::print_sandbox_bytes(|writer| Ok(writer.write_all(&content)?))?;
        }
        SandboxCommand::Destroy { sandbox, summary } => {
            if let Some(detail) = Sandbox::attach(store, &sandbox)?.destroy(summary)?.detail {
                print_status(&detail);
            }
        }
        SandboxCommand::Ls { json } => list_sandboxes(store, json)?,
    }
    Ok(exit_code::SUCCESS)
}

fn create_sandbox(home: &Home, arguments: CreateArguments) -> Result<()> {
    let mut request = arguments.source.build_approved_request(home)?;
    request.name = arguments.name;
    request.mounts = arguments.mount.into_iter().collect();
    request.accepts_requests = true;
    request.published_ports = arguments.publish;
    launch::apply_default_lifetime(&mut request);
    let run_id =
        launch::spawn_detached_run(home, &request, false, &print_status, &print_stderr_line)?;
    Ok(writeln!(io::stdout(), "{run_id}")?)
}

fn exec_command(store: &RunStore, arguments: ExecArguments) -> Result<u8> {
    let mut exec = Exec {
        command: format_shell_script(&arguments.command),
        cwd: arguments.cwd,
        timeout: arguments.time.map(|time| time.0),
        ..Exec::default()
    };
    if arguments.input {
        exec.input = read_stdin(Exec::MAX_INPUT_BYTES as u64)?;
    }
    exec_with_streaming(
        &Sandbox::attach(store, &arguments.sandbox)?,
        exec,
        OutputStream::Stdout,
        || true,
    )
}

fn read_stdin(max_bytes: u64) -> Result<Vec<u8>> {
    alibi_input::read_stream(io::stdin(), max_bytes).context("cannot read standard input")
}

fn put_file(
    store: &RunStore,
    sandbox: &str,
    host_path: &Path,
    guest_path: Option<String>,
) -> Result<()> {
    let is_stdin = host_path.as_os_str() == "-";
    let file_name = host_path.file_name().filter(|_| !is_stdin).map(|name| name.to_string_lossy());
    let guest_path = match guest_path {
        Some(directory) if directory.ends_with('/') => file_name.map(|name| directory + &name),
        Some(path) => Some(path),
        None => file_name.map(Into::into),
    };
    let guest_path = guest_path.context("pass the file's destination path in the sandbox")?;
    let content = if is_stdin {
        read_stdin(MAX_CONTENT_BYTES)?
    } else {
        alibi_input::read_file(host_path, MAX_CONTENT_BYTES)?
    };
    let is_executable = !is_stdin && fs_err::metadata(host_path)?.permissions().mode() & 0o100 != 0;
    Ok(Sandbox::attach(store, sandbox)?.put(&guest_path, &content, is_executable)?)
}

/// Runs `exec`, streams its output, and returns the exit code. The command's stdout goes to
/// `stdout_destination`. The command is killed once `should_continue` returns false.
pub fn exec_with_streaming(
    sandbox: &Sandbox,
    exec: Exec,
    stdout_destination: OutputStream,
    should_continue: impl Fn() -> bool,
) -> Result<u8> {
    let mut streams = attached::create_streams()?;
    let mut write_output = |stream, bytes: &[u8]| {
        let writer = match (stream, stdout_destination) {
            (OutputStream::Stdout, OutputStream::Stdout) => &mut streams.stdout,
            _ => &mut streams.stderr,
        };
        writer.write_all(bytes)?;
        writer.flush()
    };
    let result = sandbox.exec_while(exec, Some(&mut write_output), should_continue)?;
    if result.timed_out {
        output::print_error("the command timed out, and was killed", Some("raise --time"));
    }
    let max_bytes = Exec::MAX_STREAMED_BYTES as u64;
    let is_truncated = result.stdout.total_bytes() + result.stderr.total_bytes() > max_bytes;
    if is_truncated {
        output::print_error(
            &format!("the command's output was truncated at {}", ByteSize(max_bytes)),
            Some("write it to an artifact, or see `alibi events RUN --kind output`"),
        );
    }
    Ok(if result.timed_out || is_truncated {
        exit_code::RUN_ERROR
    } else {
        result.exit.shell_status()
    })
}

#[derive(Serialize)]
struct SandboxSummary {
    #[serde(flatten)]
    run: RunSummary,
    #[serde(rename = "expires")]
    expires_at: Option<Timestamp>,
}

fn list_sandboxes(store: &RunStore, json: bool) -> Result<()> {
    let mut sandboxes = Vec::new();
    for summary in store.list_summaries()? {
        if summary.state == RunState::Live
            && let Ok(run) = store.find_run(&summary.id).and_then(|directory| directory.open())
            && run.plan().accepts_requests
        {
            let lifetime = run.plan().limits.time_ms.map(Duration::from_millis);
            let expires_at = lifetime.map(|lifetime| summary.started.saturating_add(lifetime));
            sandboxes.push(SandboxSummary { run: summary, expires_at });
        }
    }
    let mut stdout = output::lock_stdout();
    if json {
        output::write_json(&mut stdout, &sandboxes)?;
    } else {
        let mut rows = vec![["SANDBOX", "EXPIRES IN", "FROM"].map(String::from)];
        for SandboxSummary { run, expires_at } in &sandboxes {
            rows.push([
                run.label().into(),
                expires_at.map_or_default(output::format_time_until),
                run.parent.as_ref().map_or("", |parent| parent.label()).into(),
            ]);
        }
        output::write_table(&mut stdout, &rows)?;
    }
    Ok(stdout.flush()?)
}
