//! Runs `alibi apply`, `sync` and `exec` for the terminal interface.
//!
//! Each is a child process. An apply then completes even if the interface quits, and a shell's
//! blocked read of the terminal ends with the shell.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use alibi_recorder::RunDirectory;
use alibi_tui::WorkspaceCommand;
use anyhow::{Context, Result, ensure};

use crate::exit_code;

/// Returns the command's output. If the command fails, that output is the error's message.
pub fn run_workspace_command(run: &RunDirectory, command: WorkspaceCommand) -> Result<String> {
    let arguments: &[&str] = match command {
        WorkspaceCommand::PreviewApply => &["apply", "--dry-run"],
        WorkspaceCommand::Apply => &["apply"],
        WorkspaceCommand::Sync => &["sync"],
        WorkspaceCommand::Shell => &["exec"],
    };
    // Unlike the binary's path, this link survives an upgrade.
    let mut child_command = Command::new("/proc/self/exe");
    child_command.arg0("alibi").args(arguments);
    // A bundle is not in the store.
    if run.path.is_file() {
        child_command.arg(&run.path);
    } else {
        child_command.arg(&run.id);
    }

    let (mut reader, writer) = io::pipe().context("cannot create a pipe")?;
    child_command.stderr(writer.try_clone().context("cannot duplicate a pipe")?);
    if command == WorkspaceCommand::Shell {
        child_command.arg("--merge-stderr");
        drop(writer);
    } else {
        child_command.stdin(Stdio::null()).stdout(writer);
    }
    let mut child = child_command.spawn().context("cannot start alibi")?;
    drop(child_command);
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).context("cannot read the command's output")?;
    let status = child.wait().context("cannot wait for the command")?;
    let output = String::from_utf8_lossy(&bytes).replace("alibi: ", "").trim_end().to_owned();
    // A shell's status is that of the user's last command.
    let is_success = match command {
        WorkspaceCommand::Shell => output.is_empty(),
        _ => status.success() || status.code() == Some(exit_code::NEGATIVE_RESULT.into()),
    };
    ensure!(is_success, "{output}");
    Ok(output)
}
