//! Starts a command as an unprivileged user in a cgroup, with a pseudo-terminal or pipes.

use std::fs::File;
use std::io::{self, IsTerminal, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::fchown;

use alibi_schemas::OutputStream;
use alibi_schemas::wire::{SpawnRequest, TerminalSpec};
use anyhow::{Context, Result};
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::pty::openpty;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, fchmod};
use nix::unistd::{
    Gid, Pid, Uid, dup2_stderr, dup2_stdin, dup2_stdout, setgid, setgroups, setsid, setuid,
};

use crate::cgroup::Cgroup;
use crate::confinement::Confinement;
use crate::exec::execute_command;
use crate::sys::{self, ExecKey};
use crate::user_mapping::UserMapping;

/// A job's leader process, and the supervisor's ends of its standard streams.
pub struct SpawnedProcess {
    pub pid: Pid,
    /// Empty after a successful exec. If the exec failed, it has the errno. If confinement failed,
    /// it has an errno of 0 and then the error message.
    pub error_reader: PipeReader,
    pub input: File,
    pub outputs: Vec<(OutputStream, File)>,
}

/// The confinement that applies to every command.
pub struct ConfinementConfig<'a> {
    /// The `tasks` files of the v1 cgroups that the command must join.
    pub cgroup_task_files: Vec<File>,
    pub users: &'a UserMapping,
    pub rules: &'a Confinement,
    /// Whether other jobs must be unable to open the job's terminal, although they have its uid.
    /// The terminal then belongs to a group that only this job is in.
    pub has_private_terminal: bool,
}

/// Both ends of a command's standard streams.
struct StandardStreams {
    input: File,
    outputs: Vec<(OutputStream, File)>,
    /// The child's stdin, stdout and stderr.
    child_fds: [OwnedFd; 3],
}

impl StandardStreams {
    fn open_pipes() -> Result<Self> {
        let (child_stdin, input) = create_pipe()?;
        let mut outputs = Vec::new();
        let child_stdout = add_output_pipe(&mut outputs, OutputStream::Stdout)?;
        let child_stderr = add_output_pipe(&mut outputs, OutputStream::Stderr)?;
        let child_fds = [child_stdin.into(), child_stdout, child_stderr];
        Ok(Self { input: OwnedFd::from(input).into(), outputs, child_fds })
    }

    fn open_terminal(terminal: TerminalSpec) -> Result<Self> {
        let pty = openpty(None, None)?;
        for fd in [&pty.master, &pty.slave] {
            fcntl(fd, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        }
        sys::set_window_size(&pty.master, terminal.size)?;
        let mut outputs = Vec::new();
        let child_stderr = if terminal.with_stderr {
            pty.slave.try_clone()?
        } else {
            add_output_pipe(&mut outputs, OutputStream::Stderr)?
        };
        outputs.push((OutputStream::Terminal, pty.master.try_clone()?.into()));
        let child_fds = [pty.slave.try_clone()?, pty.slave, child_stderr];
        Ok(Self { input: pty.master.into(), outputs, child_fds })
    }
}

fn create_pipe() -> Result<(PipeReader, PipeWriter)> {
    io::pipe().context("cannot create a pipe")
}

/// Appends the read end of a new pipe to `outputs`, and returns its write end.
fn add_output_pipe(
    outputs: &mut Vec<(OutputStream, File)>,
    stream: OutputStream,
) -> Result<OwnedFd> {
    let (reader, writer) = create_pipe()?;
    outputs.push((stream, OwnedFd::from(reader).into()));
    Ok(writer.into())
}

pub fn spawn_process(
    request: &SpawnRequest,
    cgroup: &Cgroup,
    confinement: &ConfinementConfig<'_>,
) -> Result<SpawnedProcess> {
    let StandardStreams { input, outputs, child_fds } = match request.terminal {
        Some(terminal) => {
            StandardStreams::open_terminal(terminal).context("cannot open a terminal")?
        }
        None => StandardStreams::open_pipes()?,
    };
    // The command can reopen /dev/stderr only if it owns the pipe or terminal.
    for fd in &child_fds {
        let result = if confinement.has_private_terminal && fd.is_terminal() {
            fchown(fd, None, Some(confinement.users.service_id()))
                .and_then(|()| Ok(fchmod(fd, Mode::from_bits_truncate(0o660))?))
        } else {
            confinement.users.set_owner(fd, request.uid, request.uid)
        };
        result.context("cannot chown a standard stream")?;
    }
    for file in outputs.iter().map(|(_, file)| file).chain([&input]) {
        fcntl(file, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))
            .context("cannot make a standard stream non-blocking")?;
    }

    // A successful exec closes this pipe without writing to it.
    let (error_reader, mut error_writer) = create_pipe()?;
    let Some(pid) = sys::fork_into_cgroup(cgroup.as_fd()).context("cannot fork")? else {
        let exec_key = prepare_child(request, child_fds, confinement).unwrap_or_else(|error| {
            let _ = write!(error_writer, "\0\0\0\0{error:#}");
            sys::exit_child(125)
        });
        let Err(error) = execute_command(request, exec_key);
        let errno = error.raw_os_error().unwrap_or(libc::EINVAL);
        let _ = error_writer.write_all(&errno.to_ne_bytes());
        sys::exit_child(if errno == libc::ENOENT { 127 } else { 126 });
    };
    Ok(SpawnedProcess { pid, error_reader, input, outputs })
}

/// Runs in the child, between fork and exec.
fn prepare_child(
    request: &SpawnRequest,
    [stdin, stdout, stderr]: [OwnedFd; 3],
    confinement: &ConfinementConfig<'_>,
) -> Result<ExecKey> {
    for mut task_file in &confinement.cgroup_task_files {
        task_file.write_all(b"0").context("cannot join a v1 cgroup")?;
    }
    // The kernel's default hard limit of 4,096 is too low for some runtimes. If the host forbids
    // raising it, the inherited limit applies.
    let _ = setrlimit(Resource::RLIMIT_NOFILE, 1024, 1 << 19);
    SigSet::empty().thread_set_mask().context("cannot unblock signals")?;
    setsid().context("cannot start a session")?;
    if request.terminal.is_some() {
        sys::set_controlling_terminal(&stdin).context("cannot set the controlling terminal")?;
    }
    dup2_stdin(stdin).context("cannot redirect stdin")?;
    dup2_stdout(stdout).context("cannot redirect stdout")?;
    dup2_stderr(stderr).context("cannot redirect stderr")?;
    // The terminal's group has no id in the user namespace, so not even `sudo` can join it.
    let host_gids = request.groups.iter().map(|gid| confinement.users.to_host_id(*gid));
    let terminal_gid = confinement.has_private_terminal.then(|| confinement.users.service_id());
    let groups: Vec<_> = host_gids.chain(terminal_gid).map(Gid::from_raw).collect();
    setgroups(&groups).context("cannot set the supplementary groups")?;
    confinement.users.enter_namespace().context("cannot enter the user namespace")?;
    let exec_key = confinement.rules.restrict_process(request.may_exec)?;
    setgid(Gid::from_raw(request.uid)).context("cannot set the gid")?;
    setuid(Uid::from_raw(request.uid)).context("cannot set the uid")?;
    confinement.rules.verify_process(request.may_exec)?;
    Ok(exec_key)
}
