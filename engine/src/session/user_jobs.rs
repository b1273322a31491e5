//! Runs the commands of `alibi exec`. Their streams go to their clients, and are not recorded.

use std::collections::BTreeMap;

use alibi_schemas::wire::{JobCommand, JobId, STREAM_WINDOW_BYTES, SpawnRequest, ToGuest};
use alibi_schemas::{ControlAction, EventKind, EventSource, OutputStream, ProcessExit};
use nix::sys::signal::Signal;

use super::state::{Session, SessionResult, UserJob};
use crate::channel::ChannelError;
use crate::event::UserJobEvent;
use crate::protocol::{
    MAX_CONCURRENT_REQUEST_COUNT, SandboxError, UserCommand, UserJobInput, UserJobOutput,
};

/// The agent can write the home directory, and its start-up files would run as the user's.
const BASH_OPTIONS: [&str; 2] = ["--noprofile", "--norc"];
const SHELL_VARIABLES: [(&str, &str); 4] =
    [("ENV", ""), ("BASH_ENV", ""), ("HISTFILE", "/dev/null"), ("INPUTRC", "/dev/null")];

impl UserJob {
    fn send_output(&self, output: UserJobOutput) {
        // If the client has disconnected, a `Disconnected` event follows.
        let _ = self.output_sender.send(output);
    }
}

impl Session<'_> {
    pub(super) fn handle_user_job_event(
        &mut self,
        id: JobId,
        event: UserJobEvent,
    ) -> SessionResult {
        let commands = match (event, self.user_jobs.get_mut(&id)) {
            (UserJobEvent::Start(command, output_sender), _) => {
                return self.start_user_job(id, *command, UserJob::new(output_sender));
            }
            // An event can race with its job's `Finished` message.
            (_, None) => return Ok(()),
            (UserJobEvent::Input(input), Some(job)) => Vec::from_iter(to_job_command(input, job)),
            (UserJobEvent::OutputWritten(stream, byte_count), Some(job)) => {
                job.queued_output_bytes -= byte_count;
                vec![JobCommand::OutputConsumed(stream, byte_count)]
            }
            (UserJobEvent::Disconnected, Some(_)) => {
                let closings = OutputStream::ALL.iter().copied().map(JobCommand::OutputClosed);
                [JobCommand::Kill].into_iter().chain(closings).collect()
            }
        };
        for command in commands {
            self.send_to_guest(&ToGuest::Job(id, command))?;
        }
        Ok(())
    }

    fn start_user_job(&mut self, id: JobId, command: UserCommand, job: UserJob) -> SessionResult {
        let template = match self.check_user_job() {
            Ok(template) => template,
            Err(error) => {
                job.send_output(UserJobOutput::Failed(error));
                return Ok(());
            }
        };
        let spawn = self.build_user_spawn(command, template)?;
        let event = EventKind::Control { action: ControlAction::Exec, bytes: None, finding: None };
        self.recorder.append_event(EventSource::User, event)?;
        job.send_output(UserJobOutput::Started);
        self.user_jobs.insert(id, job);
        Ok(self.send_to_guest(&ToGuest::Spawn(id, spawn))?)
    }

    /// Returns the main command's settings, if the session's state allows another command.
    fn check_user_job(&self) -> Result<SpawnRequest, SandboxError> {
        match &self.spawn_template {
            _ if self.is_stopping() => Err(SandboxError::Ended),
            None => Err(SandboxError::Ended),
            Some(template) if !template.may_exec => Err(SandboxError::NoShell),
            _ if self.is_paused => Err(SandboxError::Paused),
            _ if self.user_jobs.len() >= MAX_CONCURRENT_REQUEST_COUNT => Err(SandboxError::Busy),
            Some(template) => Ok(template.clone()),
        }
    }

    fn build_user_spawn(
        &mut self,
        command: UserCommand,
        template: SpawnRequest,
    ) -> SessionResult<SpawnRequest> {
        let UserCommand { mut argv, cwd, env, terminal } = command;
        let mut variables = BTreeMap::from_iter(template.env);
        if argv.is_empty() {
            let mut prompt = "(alibi) $ ";
            argv.push("/bin/sh".into());
            for path in ["/bin/bash", "/usr/bin/bash"] {
                if self.recorder.base_files.find_inode(path.as_bytes())?.is_some() {
                    argv = [path].into_iter().chain(BASH_OPTIONS).map(Into::into).collect();
                    prompt = "(alibi) \\w $ ";
                }
            }
            let shell_variables = SHELL_VARIABLES.into_iter().chain([("PS1", prompt)]);
            variables.extend(shell_variables.map(|(name, value)| (name.into(), value.into())));
        }
        variables.extend(env);
        let resolve_cwd = |cwd: String| self.recorder.policy.to_absolute_path(&cwd);
        Ok(SpawnRequest {
            argv: argv.into_iter().map(|argument| argument.into_encoded_bytes().into()).collect(),
            input: None,
            env: variables.into_iter().collect(),
            cwd: cwd.map(resolve_cwd).map_or(template.cwd, |path| path.to_string_lossy().into()),
            terminal,
            ..template
        })
    }

    pub(super) fn forward_user_output(
        &mut self,
        id: JobId,
        stream: OutputStream,
        bytes: Vec<u8>,
    ) -> SessionResult {
        // The workload has ended, and so has the client's connection.
        let Some(job) = self.user_jobs.get_mut(&id) else { return Ok(()) };
        job.queued_output_bytes += bytes.len();
        // A job has at most two output streams.
        if job.queued_output_bytes > 2 * STREAM_WINDOW_BYTES || bytes.is_empty() {
            let reason = format!("an `Output` message of job {id} is empty or exceeds its window");
            return Err(ChannelError::Protocol(reason).into());
        }
        job.send_output(UserJobOutput::Output(stream, bytes.into()));
        Ok(())
    }

    pub(super) fn credit_user_input(&mut self, id: JobId, byte_count: usize) {
        if let Some(job) = self.user_jobs.get_mut(&id)
            && (1..=job.queued_input_bytes).contains(&byte_count)
        {
            job.queued_input_bytes -= byte_count;
            job.send_output(UserJobOutput::InputConsumed(byte_count));
        }
    }

    /// `result` is the exit status, or the errno of a failed start.
    pub(super) fn complete_user_job(&mut self, id: JobId, result: Result<ProcessExit, i32>) {
        if let Some(job) = self.user_jobs.remove(&id) {
            job.send_output(match result {
                Ok(exit) => UserJobOutput::Exited(exit),
                Err(errno) => UserJobOutput::Failed(SandboxError::NotStarted(errno)),
            });
        }
    }
}

/// Returns `None` for an invalid signal, which would be a fatal error in the supervisor.
fn to_job_command(input: UserJobInput, job: &mut UserJob) -> Option<JobCommand> {
    Some(match input {
        UserJobInput::Stdin(bytes) => {
            job.queued_input_bytes += bytes.len();
            JobCommand::Input(bytes)
        }
        UserJobInput::Resize(size) => JobCommand::Resize(size),
        UserJobInput::Signal(number) => JobCommand::Signal(Signal::try_from(number).ok()? as i32),
        UserJobInput::Kill => JobCommand::Kill,
        UserJobInput::OutputClosed(stream) => JobCommand::OutputClosed(stream),
    })
}
