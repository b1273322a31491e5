//! One command and its descendants.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, Read, Write};
use std::os::fd::AsFd;

use alibi_schemas::wire::{
    FIRST_USER_JOB, JobCommand, JobId, MAIN_JOB, STREAM_WINDOW_BYTES, SpawnRequest, ToHost,
};
use alibi_schemas::{OutputStream, ProcessExit};
use anyhow::{Context, Result, ensure};
use nix::poll::{PollFd, PollFlags};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::cgroup::Cgroup;
use crate::channel::HostChannel;
use crate::spawn::{ConfinementConfig, SpawnedProcess, spawn_process};
use crate::sys;
use crate::workload::WorkloadCgroups;

/// FIONREAD omits the bytes that a terminal has not yet passed to its line discipline. This is above
/// the kernel's limit on those.
const MAX_TERMINAL_BUFFER_BYTES: u64 = 1 << 20;

pub struct Job {
    id: JobId,
    /// The pid of the first process, and the pipe on which it reports a failure to start.
    leader: Option<(Pid, PipeReader)>,
    /// The cgroup to kill or freeze. For the main job, it contains every job.
    cgroup: Cgroup,
    is_killed: bool,
    input: Option<File>,
    queued_input: VecDeque<u8>,
    is_input_complete: bool,
    outputs: Vec<JobOutput>,
    /// Set once the leader has exited.
    pub exit: Option<ProcessExit>,
}

struct JobOutput {
    stream: OutputStream,
    file: File,
    /// The flow-control window. With `None`, only the channel's backlog limits the output.
    credit_bytes: Option<usize>,
    /// Set when the leader of a job other than the main job exits, to the bytes left to read.
    remaining_bytes: Option<u64>,
    /// Set once a user's job has finished. Its background processes are not the agent's.
    is_discarded: bool,
}

impl JobOutput {
    fn compute_window_bytes(&self, channel: &HostChannel) -> usize {
        self.credit_bytes.unwrap_or(STREAM_WINDOW_BYTES.saturating_sub(channel.backlog_bytes()))
    }
}

impl Job {
    pub fn without_process(id: JobId, cgroup: Cgroup) -> Self {
        Self {
            id,
            leader: None,
            cgroup,
            is_killed: false,
            input: None,
            queued_input: VecDeque::new(),
            is_input_complete: false,
            outputs: Vec::new(),
            exit: None,
        }
    }

    pub fn spawn(
        id: JobId,
        request: &SpawnRequest,
        workload: &mut WorkloadCgroups,
        confinement: &ConfinementConfig<'_>,
    ) -> Result<Self> {
        if request.argv.is_empty() {
            return Ok(Self::without_process(id, workload.jobs.clone()));
        }
        let job_cgroup = workload.acquire_job_cgroup()?;
        let SpawnedProcess { pid, error_reader, input, outputs } =
            match spawn_process(request, &job_cgroup, confinement) {
                Ok(process) => process,
                Err(error) => {
                    workload.release_job_cgroup(job_cgroup);
                    return Err(error);
                }
            };
        let credit_bytes = (id == MAIN_JOB || id >= FIRST_USER_JOB).then_some(STREAM_WINDOW_BYTES);
        let outputs = outputs.into_iter().map(|(stream, file)| JobOutput {
            stream,
            file,
            credit_bytes,
            remaining_bytes: None,
            is_discarded: false,
        });
        let cgroup = if id == MAIN_JOB { workload.jobs.clone() } else { job_cgroup };
        Ok(Self {
            leader: Some((pid, error_reader)),
            input: Some(input),
            queued_input: request.input.iter().flat_map(|bytes| bytes.iter().copied()).collect(),
            is_input_complete: request.input.is_some(),
            outputs: outputs.collect(),
            ..Self::without_process(id, cgroup)
        })
    }

    pub fn leader_pid(&self) -> Option<u32> {
        self.leader.as_ref().map(|(pid, _)| pid.as_raw().cast_unsigned())
    }

    /// Takes over the outputs of `job`, which its background processes may still write to, and
    /// releases its cgroup. A killed cgroup is not reused: some kernels kill each process that is
    /// later forked into it.
    pub fn adopt_job(&mut self, job: Self, workload: &mut WorkloadCgroups) {
        for output in job.outputs {
            let is_discarded = job.id >= FIRST_USER_JOB;
            self.outputs.push(JobOutput {
                credit_bytes: None,
                remaining_bytes: None,
                is_discarded,
                ..output
            });
        }
        if job.id != MAIN_JOB && !job.is_killed {
            workload.release_job_cgroup(job.cgroup);
        }
    }

    /// Yields the descriptors on which the job can make progress.
    pub fn list_poll_fds(&self, channel: &HostChannel) -> impl Iterator<Item = PollFd<'_>> {
        let input = self.input.iter().filter(|_| !self.queued_input.is_empty());
        let outputs = self.outputs.iter().filter(|output| output.compute_window_bytes(channel) > 0);
        input
            .map(|file| PollFd::new(file.as_fd(), PollFlags::POLLOUT))
            .chain(outputs.map(|output| PollFd::new(output.file.as_fd(), PollFlags::POLLIN)))
    }

    pub fn handle_command(&mut self, command: JobCommand) -> Result<()> {
        match command {
            JobCommand::Input(bytes) => {
                self.is_input_complete |= bytes.is_empty();
                self.queued_input.extend(bytes.iter());
            }
            JobCommand::OutputConsumed(stream, byte_count) => {
                if let Some(output) = self.find_output(stream)
                    && let Some(credit_bytes) = &mut output.credit_bytes
                {
                    *credit_bytes += byte_count;
                }
            }
            // The workload's next write to a pipe raises SIGPIPE, and a terminal hangs up.
            JobCommand::OutputClosed(stream) => {
                self.outputs.retain(|output| output.stream != stream);
                if stream == OutputStream::Terminal {
                    self.input = None;
                }
            }
            JobCommand::Resize(size) => {
                if let Some(terminal) = self.find_output(OutputStream::Terminal) {
                    sys::set_window_size(&terminal.file, size)
                        .context("cannot resize the terminal")?;
                }
            }
            JobCommand::Signal(number) => {
                let Some((leader_pid, _)) = self.leader else { return self.kill_processes() };
                let signal = Signal::try_from(number)?;
                // A leader that has not yet called `setsid` has no process group of its own.
                if killpg(leader_pid, signal).is_err() && self.exit.is_none() {
                    kill(leader_pid, signal)
                        .with_context(|| format!("cannot send {signal} to pid {leader_pid}"))?;
                }
            }
            JobCommand::Kill => self.kill_processes()?,
            JobCommand::Freeze(is_frozen) => self.cgroup.set_frozen(is_frozen)?,
        }
        Ok(())
    }

    fn kill_processes(&mut self) -> Result<()> {
        self.cgroup.kill_processes()?;
        self.is_killed = true;
        if self.leader.is_none() && self.exit.is_none() {
            self.exit = Some(ProcessExit::Code(0));
        }
        Ok(())
    }

    fn find_output(&mut self, stream: OutputStream) -> Option<&mut JobOutput> {
        self.outputs.iter_mut().find(|output| output.stream == stream)
    }

    /// Records the job's exit status if `pid` is its leader, and otherwise does nothing.
    pub fn handle_child_exit(
        &mut self,
        pid: Pid,
        wait_status: i32,
        channel: &mut HostChannel,
    ) -> Result<()> {
        let Some((leader_pid, error_reader)) = &mut self.leader else { return Ok(()) };
        if pid != *leader_pid || self.exit.is_some() {
            return Ok(());
        }
        self.exit = Some(ProcessExit::from_wait_status(wait_status));
        let mut errno_bytes = [0; 4];
        if error_reader.read_exact(&mut errno_bytes).is_ok() {
            let errno = i32::from_ne_bytes(errno_bytes);
            let reason = io::read_to_string(error_reader).context("cannot read a start error")?;
            ensure!(errno != 0, "the command was not started because confinement failed: {reason}");
            channel.queue_message(&ToHost::NotStarted { job: self.id, errno })?;
        }
        if self.id != MAIN_JOB {
            for output in &mut self.outputs {
                let byte_count = match output.stream {
                    OutputStream::Terminal => Ok(MAX_TERMINAL_BUFFER_BYTES),
                    _ => rustix::io::ioctl_fionread(&output.file),
                };
                output.remaining_bytes = Some(byte_count.context("FIONREAD failed on an output")?);
            }
        } else if !self.cgroup.is_empty()? {
            self.cgroup.kill_processes()?;
        }
        Ok(())
    }

    /// Returns whether the leader has exited and, for the main job or a killed job, every other
    /// process too.
    pub fn has_terminated(&self) -> Result<bool> {
        let allows_background_processes = self.id != MAIN_JOB && !self.is_killed;
        Ok(self.exit.is_some() && (allows_background_processes || self.cgroup.is_empty()?))
    }

    pub fn forward_input(&mut self, channel: &mut HostChannel) -> Result<()> {
        while !self.queued_input.is_empty()
            && let Some(input) = &mut self.input
        {
            match input.write(self.queued_input.as_slices().0) {
                Ok(length) => {
                    self.queued_input.drain(..length);
                    channel.queue_message(&ToHost::InputConsumed(self.id, length))?;
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                // The read end is closed. The host gets no more credit, and so stops sending.
                Err(_) => self.input = None,
            }
        }
        if self.is_input_complete {
            self.input = None;
        }
        Ok(())
    }

    /// Reads each output once. Returns true if none has more data that belongs to this job.
    pub fn forward_output(&mut self, channel: &mut HostChannel, buffer: &mut [u8]) -> Result<bool> {
        let mut is_drained = true;
        let mut index = 0;
        while let Some(output) = self.outputs.get_mut(index) {
            let max_length = buffer.len().min(output.compute_window_bytes(channel));
            let JobOutput { stream, file, credit_bytes, remaining_bytes, is_discarded } = output;
            if max_length == 0 {
                is_drained &= *is_discarded || *remaining_bytes == Some(0);
                index += 1;
                continue;
            }
            match file.read(&mut buffer[..max_length]) {
                Ok(1..) if *is_discarded => index += 1,
                Ok(length @ 1..) => {
                    *credit_bytes = credit_bytes.map(|count| count - length);
                    *remaining_bytes =
                        remaining_bytes.map(|count| count.saturating_sub(length as u64));
                    is_drained &= *remaining_bytes == Some(0);
                    channel.queue_message(&ToHost::Output {
                        job: self.id,
                        stream: *stream,
                        guest_ns: sys::read_monotonic_ns(),
                        bytes: buffer[..length].to_vec().into(),
                    })?;
                    index += 1;
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => index += 1,
                // End of file is a read of 0 bytes on a pipe, and EIO on a terminal.
                Ok(0) | Err(_) => drop(self.outputs.remove(index)),
            }
        }
        Ok(is_drained)
    }
}
