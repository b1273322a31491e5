//! Finds and runs PostgreSQL's programs on the host.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use alibi_schemas::error::IoContext;
use tempfile::NamedTempFile;

use crate::connection_config::{ConnectionConfig, TlsMode};
use crate::error::{Error, Result};

const SYSTEM_ROOTS_PATH: &str = "/etc/ssl/certs/ca-certificates.crt";
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Returns the directory in `ALIBI_POSTGRES`, or else that of the newest installed server.
pub fn find_postgres_bin_directory() -> Result<PathBuf> {
    find_program_directory("initdb")
}

fn find_program_directory(program: &'static str) -> Result<PathBuf> {
    // Debian and Red Hat install each version in its own directory, which is not on the PATH.
    const DIRECTORY_PATTERNS: [&str; 2] =
        ["/usr/lib/postgresql/[1-9][0-9]/bin", "/usr/pgsql-[1-9][0-9]/bin"];
    let contains_program = |directory: &PathBuf| directory.join(program).exists();
    let directory = match std::env::var_os("ALIBI_POSTGRES") {
        Some(directory) => std::path::absolute(directory).ok().filter(contains_program),
        None => {
            let installed_directories =
                DIRECTORY_PATTERNS.into_iter().flat_map(glob::glob).flatten().flatten();
            let search_path = || which::which(program).ok()?.parent().map(Path::to_owned);
            installed_directories.filter(contains_program).last().or_else(search_path)
        }
    };
    directory.ok_or(Error::NotInstalled(program))
}

/// Runs `command` to completion, and logs its standard error. A failure also includes that text.
pub fn run_program(program: &'static str, command: &mut Command) -> Result<()> {
    run_program_with(program, command, Command::output)
}

/// Like [`run_program`], but `execute` starts `command` and waits for it.
fn run_program_with(
    program: &'static str,
    command: &mut Command,
    execute: impl FnOnce(&mut Command) -> io::Result<Output>,
) -> Result<()> {
    // The environment is not logged, because it can contain `PGPASSWORD`.
    let arguments: Vec<_> = command.get_args().collect();
    tracing::debug!(path = ?command.get_program(), ?arguments, "running {program}");
    let output = execute(command.stdin(Stdio::null()))
        .map_err(|error| Error::ProgramFailed { program, message: error.to_string() })?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    for line in stderr.lines() {
        // Tab-indented lines and `Query was:` details can contain SQL text.
        if !line.starts_with('\t') && !line.contains("Query was:") {
            alibi_logging::log_child_line(program, line);
        }
    }
    if output.status.success() {
        return Ok(());
    }
    Err(Error::ProgramFailed { program, message: collapse_whitespace(&stderr) })
}

pub fn collapse_whitespace(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The content that a dump includes.
#[derive(PartialEq)]
pub enum DumpContent {
    SchemaOnly,
    SchemaAndRows,
}

/// The limits at which pg_dump is killed.
#[derive(Clone, Copy)]
pub struct DumpLimits {
    pub deadline: Instant,
    pub max_bytes: u64,
}

impl DumpLimits {
    /// Runs `command`, which writes to `script`, until it exits or exceeds a limit.
    fn run_command(self, command: &mut Command, script: &File) -> io::Result<Output> {
        // A pipe could fill up, since nothing reads it before the exit.
        let mut stderr_file = tempfile::tempfile()?;
        let mut child = command.stderr(stderr_file.try_clone()?).spawn()?;
        let status = self.wait_for_exit(&mut child, script).inspect_err(|_| {
            if let Err(error) = child.kill().and_then(|()| child.wait()) {
                tracing::warn!(%error, "cannot kill pg_dump");
            }
        })?;
        let mut stderr = Vec::new();
        stderr_file.rewind()?;
        stderr_file.read_to_end(&mut stderr)?;
        Ok(Output { status, stdout: Vec::new(), stderr })
    }

    fn wait_for_exit(self, child: &mut Child, script: &File) -> io::Result<ExitStatus> {
        loop {
            let status = child.try_wait()?;
            if script.metadata()?.len() > self.max_bytes {
                return Err(io::Error::other(format!("the dump exceeds {} bytes", self.max_bytes)));
            }
            if let Some(status) = status {
                return Ok(status);
            }
            if Instant::now() >= self.deadline {
                return Err(io::Error::other("timed out; an open transaction may hold a lock"));
            }
            thread::sleep(POLL_INTERVAL);
        }
    }
}

/// Returns a temporary SQL script that recreates the database of `config`, without owners or grants.
pub fn dump_database(
    config: &ConnectionConfig,
    content: DumpContent,
    lock_timeout: Duration,
    limits: Option<DumpLimits>,
) -> Result<File> {
    let script_file = create_temporary_file()?;
    let roots_file = create_temporary_file()?;
    let mut command = Command::new(find_program_directory("pg_dump")?.join("pg_dump"));
    command.args([
        "--no-owner",
        "--no-privileges",
        "--no-tablespaces",
        "--no-publications",
        "--no-subscriptions",
        "--no-security-labels",
        "--no-password",
        "--encoding=UTF8",
        &format!("--lock-wait-timeout={}", lock_timeout.as_millis()),
    ]);
    if content == DumpContent::SchemaOnly {
        command.arg("--schema-only");
    }
    command
        .stdout(script_file.reopen().with_path("reopen", script_file.path()).map_err(Error::Io)?);
    let (ssl_mode, roots_pem) = match &config.tls {
        TlsMode::Off => ("disable", String::new()),
        TlsMode::CustomRoots(pem) => ("verify-full", pem.clone()),
        TlsMode::SystemRoots => ("verify-full", read_system_roots()),
    };
    fs_err::write(&roots_file, roots_pem).map_err(Error::Io)?;
    // Other users can read a process's command line, but not its environment.
    command
        .env_clear()
        .env("PGHOST", &config.host)
        .env("PGPORT", config.port.to_string())
        .env("PGUSER", &config.user)
        .env("PGPASSWORD", &config.password)
        .env("PGDATABASE", &config.database)
        .env("PGCONNECT_TIMEOUT", "10")
        .env("PGSSLMODE", ssl_mode)
        .env("PGSSLROOTCERT", roots_file.path());
    run_program_with("pg_dump", &mut command, |command| match limits {
        Some(limits) => limits.run_command(command, script_file.as_file()),
        None => command.output(),
    })?;
    Ok(script_file.into_file())
}

fn create_temporary_file() -> Result<NamedTempFile> {
    NamedTempFile::new().context("create a temporary file").map_err(Error::Io)
}

fn read_system_roots() -> String {
    fs_err::read_to_string(SYSTEM_ROOTS_PATH)
        .inspect_err(|error| tracing::warn!(%error, "cannot read the system's root certificates"))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn command_is_killed_at_each_limit() {
        for (source, timeout_seconds, expected_message) in [
            ("exec sleep 60", 0, "timed out"),
            ("echo 12345; exec sleep 60", 30, "exceeds 4 bytes"),
        ] {
            let script = tempfile::tempfile().unwrap();
            let mut command = Command::new("sh");
            command.args(["-c", source]).stdout(script.try_clone().unwrap());
            let deadline = Instant::now() + Duration::from_secs(timeout_seconds);
            let limits = DumpLimits { deadline, max_bytes: 4 };
            let error = limits.run_command(&mut command, &script).unwrap_err();
            assert!(error.to_string().contains(expected_message), "{error}");
        }
    }
}
