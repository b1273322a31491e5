//! `session` channels. Each runs one shell, command or SFTP server in the sandbox, as the user's.

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use alibi_engine::{StandardStreams, UserCommand, UserProcess, UserProcessController};
use alibi_recorder::RunDirectory;
use alibi_schemas::WindowSize;
use alibi_schemas::error::format_error_chain;
use alibi_schemas::text::escape_control_characters;
use alibi_schemas::wire::TerminalSpec;
use alibi_view::EscapeFilter;

use crate::channel::{Channel, ChannelReader, ChannelWriter};
use crate::error::Result;
use crate::message::{self, FieldReader, encode_fields};

/// When the supervisor starts a command, this path is the supervisor's own binary.
const SFTP_SERVER_COMMAND: [&str; 2] = ["/proc/self/exe", "sftp-server"];
/// The exit status of `alibi run` when alibi itself fails.
const FAILURE_STATUS: u8 = 125;
const SIGNALS: [(&str, i32); 7] = [
    ("HUP", libc::SIGHUP),
    ("INT", libc::SIGINT),
    ("QUIT", libc::SIGQUIT),
    ("KILL", libc::SIGKILL),
    ("TERM", libc::SIGTERM),
    ("USR1", libc::SIGUSR1),
    ("USR2", libc::SIGUSR2),
];

/// The run that a connection is for.
pub struct SshTarget {
    pub run: RunDirectory,
    /// The home directory of the sandbox's user. Clients expect sessions to start there.
    pub home_directory: String,
}

pub struct SshSession {
    channel: Arc<Channel>,
    /// Collects the requests that precede the start.
    command: UserCommand,
    controller: Option<UserProcessController>,
    /// Set once the client has requested a start. It exits when the channel is closed.
    thread: Option<JoinHandle<()>>,
}

impl SshSession {
    pub fn new(channel: Arc<Channel>) -> Self {
        Self { channel, command: UserCommand::default(), controller: None, thread: None }
    }

    /// Handles a `CHANNEL_REQUEST`, and sends the reply if `wants_reply`.
    pub fn handle_request(
        &mut self,
        target: &SshTarget,
        request_type: &str,
        wants_reply: bool,
        fields: &mut FieldReader<'_>,
    ) -> Result<()> {
        let argv = if self.thread.is_none() { read_argv(request_type, fields)? } else { None };
        let is_accepted = argv.is_some() || self.apply_setting(request_type, fields)?;
        if wants_reply {
            let number =
                if is_accepted { message::CHANNEL_SUCCESS } else { message::CHANNEL_FAILURE };
            self.channel.send_message(number, &[]);
        }
        if let Some(argv) = argv {
            self.start_command(target, argv);
        }
        Ok(())
    }

    /// Returns false for every other request, including agent and X11 forwarding, which would give
    /// the sandbox access to the host.
    fn apply_setting(&mut self, request_type: &str, fields: &mut FieldReader<'_>) -> Result<bool> {
        match (request_type, &self.controller) {
            ("pty-req", None) => {
                self.command.env.push(("TERM".into(), fields.read_field()?));
                let size = read_window_size(fields)?;
                self.command.terminal = Some(TerminalSpec { size, with_stderr: true });
            }
            ("env", None) => {
                let (Ok(name), Ok(value)) = (fields.read_field::<String>(), fields.read_field())
                else {
                    return Ok(false);
                };
                if !is_accepted_variable(&name) {
                    return Ok(false);
                }
                self.command.env.push((name, value));
            }
            ("window-change", Some(controller)) => {
                controller.resize(read_window_size(fields)?);
            }
            ("signal", Some(controller)) => {
                let signal_name: String = fields.read_field()?;
                let Some((_, signal)) = SIGNALS.iter().find(|(name, _)| *name == signal_name)
                else {
                    return Ok(false);
                };
                controller.send_signal(*signal);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// A failure is reported on the session's standard error, because a failure reply has no text.
    fn start_command(&mut self, target: &SshTarget, argv: Vec<OsString>) {
        self.command.argv = argv;
        self.command.cwd = Some(target.home_directory.clone());
        let spawn_result = UserProcess::spawn(&target.run, &self.command);
        self.controller = spawn_result.as_ref().ok().map(UserProcess::controller);
        let streams = create_streams(&self.channel, self.command.terminal.is_some());
        let channel = self.channel.clone();
        self.thread = Some(thread::spawn(move || {
            let status = match spawn_result.and_then(|process| process.run_to_completion(streams)) {
                Ok(exit) => exit.shell_status(),
                Err(error) => {
                    let text = format_error_chain(&error);
                    let line = format!("alibi: {}\r\n", escape_control_characters(&text));
                    let mut stderr = ChannelWriter { channel: channel.clone(), is_stderr: true };
                    let _ = stderr.write_all(line.as_bytes());
                    FAILURE_STATUS
                }
            };
            let request = encode_fields!["exit-status", false, u32::from(status)];
            channel.send_message(message::CHANNEL_REQUEST, &request);
            channel.send_message(message::CHANNEL_EOF, &[]);
            channel.close();
        }));
    }

    pub fn is_running(&self) -> bool {
        self.thread.as_ref().is_some_and(|thread| !thread.is_finished())
    }

    /// Sends SIGHUP, which a server that was started with `nohup` survives.
    pub fn hang_up(&self) {
        if let Some(controller) = self.controller.as_ref().filter(|_| self.is_running()) {
            controller.send_signal(libc::SIGHUP);
        }
    }
}

/// Returns `None` unless the request starts a process. An empty result starts a shell.
fn read_argv(request_type: &str, fields: &mut FieldReader<'_>) -> Result<Option<Vec<OsString>>> {
    Ok(match request_type {
        "shell" => Some(Vec::new()),
        "exec" => Some(UserCommand::from_script(OsString::from_vec(fields.read_field()?)).argv),
        "subsystem" if fields.read_field::<String>()? == "sftp" => {
            Some(SFTP_SERVER_COMMAND.map(Into::into).into())
        }
        _ => None,
    })
}

/// A `SendEnv` pattern that was written for trusted servers can match the host's credentials.
fn is_accepted_variable(name: &str) -> bool {
    matches!(name, "LANG" | "COLORTERM" | "NO_COLOR") || name.starts_with("LC_")
}

fn read_window_size(fields: &mut FieldReader<'_>) -> Result<WindowSize> {
    let mut read_dimension =
        || -> Result<u16> { Ok(fields.read_field::<u32>()?.try_into().unwrap_or(u16::MAX)) };
    Ok(WindowSize { columns: read_dimension()?, rows: read_dimension()? })
}

fn create_streams(channel: &Arc<Channel>, has_terminal: bool) -> StandardStreams {
    let create_writer = |is_stderr| ChannelWriter { channel: channel.clone(), is_stderr };
    StandardStreams {
        stdin: Box::new(ChannelReader(channel.clone())),
        stdout: if has_terminal {
            Box::new(EscapeFilter::new(create_writer(false)))
        } else {
            Box::new(create_writer(false))
        },
        // Clients print standard error even when standard output carries binary data.
        stderr: Box::new(EscapeFilter::new(create_writer(true))),
    }
}
