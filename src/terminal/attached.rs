//! Connects a run's command to the user's terminal.

use std::env;
use std::io::{self, IsTerminal, Read, Write};
use std::time::{Duration, Instant};

use alibi_engine::{StandardStreams, TerminalRequest};
use alibi_schemas::WindowSize;
use alibi_schemas::error::IoContext;
use alibi_schemas::wire::TerminalSpec;
use alibi_view::EscapeFilter;
use nix::sys::termios::{FlushArg, tcflush};
use nix::unistd::{getpgrp, tcgetpgrp};

/// Resets text attributes, cursor visibility, mouse and focus reporting, bracketed paste, the
/// character set and the keypad mode.
const RESET_SEQUENCE: &str =
    "\x1b[0m\x1b[?25h\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1004l\x1b[?2004l\x1b(B\x1b>";
/// Ctrl-]
const STOP_KEY: u8 = 0x1d;
const STOP_PRESS_COUNT: usize = 3;
const STOP_PRESS_WINDOW: Duration = Duration::from_secs(1);

/// Requests a terminal for the command if stdin and stdout are terminals, and alibi is in the
/// foreground.
pub fn build_terminal_request() -> Option<TerminalRequest> {
    if !io::stdin().is_terminal() || !io::stdout().is_terminal() || is_in_background() {
        return None;
    }
    Some(TerminalRequest {
        terminal: TerminalSpec { size: get_window_size(), with_stderr: io::stderr().is_terminal() },
        terminal_type: env::var("TERM").unwrap_or_else(|_| "xterm".into()),
    })
}

/// A background process that reads the terminal gets SIGTTIN, which would suspend the recording.
fn is_in_background() -> bool {
    tcgetpgrp(io::stdin()).is_ok_and(|foreground_group| foreground_group != getpgrp())
}

pub fn get_window_size() -> WindowSize {
    let (columns, rows) =
        crossterm::terminal::size().ok().filter(|size| *size != (0, 0)).unwrap_or((80, 24));
    WindowSize { columns, rows }
}

/// Returns this process's standard streams. Output to a pipe or a file is unchanged; output to a
/// terminal passes through an [`EscapeFilter`].
pub fn create_streams() -> io::Result<StandardStreams> {
    let filter_if_terminal = |writer, is_terminal| {
        if is_terminal {
            Box::new(EscapeFilter::new(writer)) as Box<dyn Write + Send>
        } else {
            writer
        }
    };
    let StandardStreams { stdin, stdout, stderr } = StandardStreams::inherited()?;
    Ok(StandardStreams {
        stdin: if is_in_background() { Box::new(io::empty()) } else { stdin },
        stdout: filter_if_terminal(stdout, io::stdout().is_terminal()),
        stderr: filter_if_terminal(stderr, io::stderr().is_terminal()),
    })
}

/// Keeps the terminal in raw mode until dropped, so that each key, including Ctrl-C, reaches the
/// command unchanged.
pub struct RawModeGuard;

impl RawModeGuard {
    /// Also wraps `streams.stdin` in a [`StopKeyReader`], which calls `stop_command`.
    pub fn new(
        streams: &mut StandardStreams,
        stop_command: impl Fn() + Send + 'static,
    ) -> io::Result<Self> {
        let input = std::mem::replace(&mut streams.stdin, Box::new(io::empty()));
        streams.stdin = Box::new(StopKeyReader {
            input,
            stop_command: Box::new(stop_command),
            press_times: Vec::new(),
        });
        crossterm::terminal::enable_raw_mode().context("put the terminal in raw mode")?;
        Ok(Self)
    }
}

impl Drop for RawModeGuard {
    fn drop(&mut self) {
        let mut stdout = io::stdout();
        let _ = stdout.write_all(RESET_SEQUENCE.as_bytes()).and_then(|()| stdout.flush());
        // Pending responses to the command's terminal queries must not reach the user's shell.
        let _ = tcflush(io::stdin(), FlushArg::TCIFLUSH);
        if let Err(error) = crossterm::terminal::disable_raw_mode() {
            tracing::warn!(%error, "cannot restore the terminal mode");
        }
    }
}

/// Stops the command on three presses of Ctrl-] within a second, since it can ignore Ctrl-C.
struct StopKeyReader {
    input: Box<dyn Read + Send>,
    stop_command: Box<dyn Fn() + Send>,
    press_times: Vec<Instant>,
}

impl Read for StopKeyReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let byte_count = self.input.read(buffer)?;
        for &key in &buffer[..byte_count] {
            if key != STOP_KEY {
                self.press_times.clear();
                continue;
            }
            self.press_times.retain(|press_time| press_time.elapsed() < STOP_PRESS_WINDOW);
            self.press_times.push(Instant::now());
            if self.press_times.len() == STOP_PRESS_COUNT {
                (self.stop_command)();
            }
        }
        Ok(byte_count)
    }
}
