//! Runs a program that the user has configured to print credentials.

use std::io::{self, ErrorKind, Seek, Write};
use std::process::{Command, Output, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use alibi_input::{MAX_CONFIG_BYTES, read_stream};

/// Leaves time to unlock a keychain, or to touch a security key.
const PROGRAM_TIMEOUT: Duration = Duration::from_mins(1);
const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Runs `command` with `input` as its standard input. Its working directory is `/`, so that a
/// project's files cannot affect it.
pub fn run_credential_program(command: &mut Command, input: &str) -> io::Result<Output> {
    let deadline = Instant::now() + PROGRAM_TIMEOUT;
    let mut stdin = tempfile::tempfile()?;
    stdin.write_all(input.as_bytes())?;
    stdin.rewind()?;
    let mut stderr = tempfile::tempfile()?;
    command.current_dir("/").stdin(stdin).stdout(Stdio::piped()).stderr(stderr.try_clone()?);
    let mut child = command.spawn()?;
    let stdout = child.stdout.take().expect("stdout is a pipe");
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(read_stream(stdout, MAX_CONFIG_BYTES)));

    let mut wait_for_output = || -> io::Result<Output> {
        let stdout = receiver.recv_timeout(PROGRAM_TIMEOUT).or(Err(ErrorKind::TimedOut))??;
        while Instant::now() < deadline {
            if let Some(status) = child.try_wait()? {
                stderr.rewind()?;
                let stderr = read_stream(&stderr, MAX_CONFIG_BYTES)?;
                return Ok(Output { status, stdout, stderr });
            }
            thread::sleep(EXIT_POLL_INTERVAL);
        }
        Err(ErrorKind::TimedOut.into())
    };
    let result = wait_for_output();
    if result.is_err() {
        child.kill()?;
        child.wait()?;
    }
    result
}
