//! The client's end of an `alibi exec` connection.

use std::collections::HashSet;
use std::io::Write;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, PoisonError};

use alibi_recorder::RunDirectory;
use alibi_schemas::error::IoContext;
use alibi_schemas::{OutputStream, ProcessExit, WindowSize};

use super::client::connect_to_run;
use crate::channel::{MessageReceiver, send_message};
use crate::error::{Error, Result};
use crate::protocol::{ControlRequest, SandboxError, UserCommand, UserJobInput, UserJobOutput};
use crate::streams::{StandardStreams, spawn_credited_reader};

/// Leaves room in a frame for the run's own environment.
const MAX_COMMAND_BYTES: usize = 1 << 20;

/// A command in a live run, whose events are recorded as the user's. Its input and output are not
/// recorded. Dropping it kills the command, unless that has exited.
pub struct UserProcess {
    stream: UnixStream,
    receiver: MessageReceiver<UserJobOutput>,
    controller: UserProcessController,
}

/// Controls a [`UserProcess`] from any thread. Each method returns false if the process has ended.
#[derive(Clone)]
pub struct UserProcessController(Arc<Mutex<UnixStream>>);

impl UserProcessController {
    pub fn resize(&self, size: WindowSize) -> bool {
        self.send_input(&UserJobInput::Resize(size))
    }

    /// Sends `signal_number` to the command's process group.
    pub fn send_signal(&self, signal_number: i32) -> bool {
        self.send_input(&UserJobInput::Signal(signal_number))
    }

    /// Kills the command and its descendants.
    pub fn kill(&self) -> bool {
        self.send_input(&UserJobInput::Kill)
    }

    fn send_input(&self, input: &UserJobInput) -> bool {
        send_message(&self.0.lock().unwrap_or_else(PoisonError::into_inner), input).is_ok()
    }
}

impl UserProcess {
    pub fn spawn(run: &RunDirectory, command: &UserCommand) -> Result<Self> {
        let argument_bytes = command.argv.iter().map(|argument| argument.len() + 1);
        let variable_bytes = command.env.iter().map(|(name, value)| name.len() + value.len() + 2);
        let cwd_bytes = command.cwd.as_ref().map(String::len);
        let byte_count = argument_bytes.chain(variable_bytes).chain(cwd_bytes).sum();
        SandboxError::check_size("the command", byte_count, MAX_COMMAND_BYTES)?;

        let stream = connect_to_run(run)?;
        let mut receiver = MessageReceiver::new(&stream)?;
        // The run process reads no input while it saves a checkpoint.
        stream.set_write_timeout(None).context("clear a socket's write timeout")?;
        send_message(&stream, &ControlRequest::Exec(command.clone())).or(Err(Error::NotLive))?;
        match receiver.receive(None) {
            Ok(UserJobOutput::Started) => {}
            Ok(UserJobOutput::Failed(error)) => return Err(error.into()),
            _ => return Err(Error::NotLive),
        }
        let writer = stream.try_clone().context("duplicate a socket")?;
        Ok(Self { stream, receiver, controller: UserProcessController(Mutex::new(writer).into()) })
    }

    pub fn controller(&self) -> UserProcessController {
        self.controller.clone()
    }

    /// Copies `streams` until the command's first process exits. Its background processes keep
    /// running, and their output is discarded.
    pub fn run_to_completion(mut self, streams: StandardStreams) -> Result<ProcessExit> {
        let StandardStreams { stdin, mut stdout, mut stderr } = streams;
        let controller = self.controller();
        let credit_sender = spawn_credited_reader(stdin, move |bytes| {
            controller.send_input(&UserJobInput::Stdin(bytes.into()))
        });
        let mut closed_streams = HashSet::new();
        let mut output_error = None;
        loop {
            match self.receiver.receive(None).or(Err(Error::RunEndedDuringExec))? {
                UserJobOutput::Output(stream, bytes) if !closed_streams.contains(&stream) => {
                    let sink =
                        if stream == OutputStream::Stderr { &mut stderr } else { &mut stdout };
                    if let Err(error) = sink.write_all(&bytes).and_then(|()| sink.flush()) {
                        closed_streams.insert(stream);
                        self.controller.send_input(&UserJobInput::OutputClosed(stream));
                        // A reader such as `head` closes its pipe early.
                        if error.kind() != std::io::ErrorKind::BrokenPipe {
                            output_error = Some(error);
                        }
                    }
                }
                UserJobOutput::InputConsumed(byte_count) => {
                    // The reader exits at end of file.
                    let _ = credit_sender.send(byte_count);
                }
                UserJobOutput::Exited(exit) => {
                    return output_error.map_or(Ok(exit), |error| Err(Error::Output(error)));
                }
                UserJobOutput::Failed(error) => return Err(error.into()),
                UserJobOutput::Started | UserJobOutput::Output(..) => {}
            }
        }
    }
}

impl Drop for UserProcess {
    fn drop(&mut self) {
        // A controller or the input reader can still hold a duplicate of the socket.
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}
