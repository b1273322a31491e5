//! The evidence and control stream between the host and the supervisor.
//!
//! A frame is a little-endian `u32` length and a postcard message. The supervisor is embedded in
//! the host's binary, so both peers always come from one build, and frames are never stored.
//!
//! Standard streams use credit-based flow control, so a blocked reader stalls only its own stream
//! and never the events on the same connection.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::wire_workspace::{WorkspaceRequest, WorkspaceResponse};
use crate::{
    LimitKind, OutputStream, PauseReason, ProcessExit, ResourceUsage, VersionAttributes, WindowSize,
};

/// Above the kernel's 6 MiB limit on a command line, which is the largest message.
pub const MAX_FRAME_BYTES: usize = 8 << 20;
/// The flow-control window: the maximum number of unacknowledged bytes of one standard stream.
pub const STREAM_WINDOW_BYTES: usize = 1 << 20;
/// The maximum payload of one message for a standard stream or a trace file.
pub const MAX_CHUNK_BYTES: usize = 64 << 10;
/// Under Firecracker, the supervisor accepts this stream on this vsock port, the network
/// relay's stream on the next port, and the published ports' stream on the one after that.
pub const VSOCK_PORT: u32 = 1024;
/// Under QEMU, the virtio-serial port of this stream. The relay's port has the suffix `.flows`,
/// and that of the published ports has `.ports`.
pub const SERIAL_PORT_NAME: &str = "alibi.evidence";

/// Identifies a command within one VM. The host assigns it.
pub type JobId = u32;
/// The job whose exit ends the run and kills every process. Other jobs are sandbox API requests:
/// their background processes keep running, and their output has no flow control.
pub const MAIN_JOB: JobId = 1;
/// The job id for output of background processes from a finished job or from before a checkpoint.
pub const NO_JOB: JobId = 0;
/// Jobs from this id on are the user's, from `alibi exec`. Their output has flow control, and the
/// output of their background processes is discarded.
pub const FIRST_USER_JOB: JobId = 1 << 31;

/// A message from the host to the supervisor.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum ToGuest {
    /// The first message of each connection. The response echoes `nonce`, which excludes stale
    /// data.
    Hello {
        nonce: u64,
    },
    /// Configures the VM for this run, whether it is new or restored from a checkpoint.
    Setup(GuestSetup),
    /// Precedes `Setup`. New entries belong to `owner`. The response is [`ToHost::Transferred`].
    EditFiles {
        owner: u32,
        edits: Vec<FileEdit>,
    },
    Spawn(JobId, SpawnRequest),
    Job(JobId, JobCommand),
    /// The recorder's heartbeat, whose response is also a clock sample.
    Ping,
    /// Replaces the process that serves the published ports' stream, which the host has opened.
    /// `nonce` marks the start of the new process's data on that stream.
    StartPortForwarder {
        nonce: u64,
    },
    Fetch(FetchRequest),
    /// Requests [`ToHost::Synced`], which follows all probe records produced before this message.
    Sync,
    /// The agent is between tool calls, so the files that are open for writing should be sampled.
    SampleFiles,
    Transfer(FileTransfer),
    Workspace(WorkspaceRequest),
    /// Freezes the workload, so that the VM can be saved. The host sends nothing until the
    /// response. A later `Hello` indicates that the streams have been reconnected.
    Suspend,
    /// Resumes a suspended run.
    Resume(ReseedData),
}

/// A change to the files that a run has inherited from an earlier one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileEdit {
    pub path: ByteBuf,
    pub action: FileEditAction,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FileEditAction {
    /// Removes a file, a symbolic link or an empty directory, if it exists.
    Remove,
    CreateDirectory,
    /// Restores the file or link of the inputs drive. With `updates_mtime`, it is always rewritten.
    Reset {
        updates_mtime: bool,
    },
    /// Creates a symbolic link with this target.
    Link(ByteBuf),
    Write {
        bytes: ByteBuf,
        is_executable: bool,
    },
    Append(ByteBuf),
    /// Replaces a regular file's content in place, or creates the file.
    Overwrite(ByteBuf),
    /// Extends a regular file with a hole.
    SetLength(u64),
    /// Removes an entry and its descendants, if it exists.
    RemoveTree,
    /// Renames the entry at this path to the edit's.
    MoveFrom(ByteBuf),
    /// Gives the file at this path another name.
    HardLink(ByteBuf),
    /// Creates a named pipe or a socket file with this `st_mode`.
    CreateNode(u32),
    SetAttributes(FileAttributes),
}

/// A field that is `None` stays as it is.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileAttributes {
    pub mode: Option<u32>,
    /// The uid and gid in the sandbox.
    pub owner: Option<[u32; 2]>,
    pub modified_ns: Option<i64>,
}

/// The clock and entropy that replace those of a restored VM.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct ReseedData {
    /// The host's clock, in nanoseconds since 1970.
    pub now_ns: i64,
    pub entropy: [u8; 32],
}

/// A request to read or write a chunk of a regular file as `uid`, without following symbolic links.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct FileTransfer {
    pub path: String,
    pub offset: u64,
    pub uid: u32,
    /// The chunk to write. If `None`, up to [`MAX_READ_BYTES`] bytes are read.
    pub write_chunk: Option<FileChunk>,
}

/// A chunk to write. The first chunk truncates the file, or creates it and its parent directories.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct FileChunk {
    pub bytes: ByteBuf,
    pub is_executable: bool,
}

/// The processes of a workload that is frozen, read from `/proc`.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProcessListing {
    pub processes: Vec<ProcessListingEntry>,
    /// The number of processes omitted because of the frame size limit.
    pub omitted_count: u32,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct ProcessListingEntry {
    pub pid: u32,
    pub ppid: u32,
    pub exe: ByteBuf,
    pub cwd: ByteBuf,
    /// NUL-terminated arguments. `environment` has the same format.
    pub argv: ByteBuf,
    pub environment: ByteBuf,
    pub open_paths: Vec<ByteBuf>,
    pub mapped_paths: Vec<ByteBuf>,
}

/// The maximum number of entries in one [`FetchResponse::Listing`].
pub const MAX_LISTING_COUNT: usize = 4096;
/// The maximum number of bytes in the response to one read request.
pub const MAX_READ_BYTES: usize = 1 << 20;

/// A request for one page of a directory or file. A response below the maximum size is the last
/// page.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum FetchRequest {
    List {
        path: ByteBuf,
        skip_count: usize,
    },
    /// Like `List`, but only the entries that can differ from the base drives', and `.git` and
    /// `.gitignore`. A deleted entry has mode 0. It fails if the directory was moved or recreated.
    ListChanges {
        path: ByteBuf,
        skip_count: usize,
    },
    /// Reads a file's content, or a symbolic link's target.
    Read {
        path: ByteBuf,
        offset: u64,
    },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum FetchResponse {
    Listing(Vec<ListingEntry>),
    Bytes(ByteBuf),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ListingEntry {
    pub name: ByteBuf,
    pub mode: u32,
    pub size: u64,
    pub inode: u64,
    /// The inode change time, as seconds and nanoseconds.
    pub ctime: (i64, u32),
    pub mtime_seconds: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MountSpec {
    pub path: String,
    pub writable: bool,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum JobCommand {
    /// Bytes for standard input. An empty buffer means end of file.
    Input(ByteBuf),
    /// Acknowledges this number of output bytes, which returns them to the flow-control window.
    OutputConsumed(OutputStream, usize),
    /// The host's reader has closed this stream.
    OutputClosed(OutputStream),
    Resize(WindowSize),
    /// Sends this signal to the process group of the job's first process.
    Signal(i32),
    /// Kills every process of the job.
    Kill,
    /// Freezes the job's processes if true, and thaws them if false.
    Freeze(bool),
}

/// The set-user-id program of the `sudo` capability. Its directory is a read-only mount.
pub const SUDO_PATH: &str = "/.alibi/sudo";
/// The variables that `sudo` passes on, NUL-separated: `NAME` for the caller's value, or `NAME=VALUE`.
pub const SUDO_ENVIRONMENT_PATH: &str = "/.alibi/sudo-environment";

/// A file that is created or replaced before the command starts. It is skipped if `path` is a
/// directory, or if one of its ancestors is a symbolic link or a file.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct GuestFile {
    pub path: String,
    pub content: GuestFileContent,
    /// The uid and gid of the file, and of each ancestor that is created for it.
    pub owner: u32,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum GuestFileContent {
    Bytes(ByteBuf),
    Symlink(String),
}

impl GuestFile {
    /// A regular file that root owns.
    pub fn new(path: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Self {
        Self { path: path.into(), content: GuestFileContent::Bytes(bytes.into().into()), owner: 0 }
    }

    pub fn new_symlink(path: impl Into<String>, target: impl Into<String>) -> Self {
        Self { path: path.into(), content: GuestFileContent::Symlink(target.into()), owner: 0 }
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct GuestSetup {
    pub hostname: String,
    pub reseed: ReseedData,
    pub max_processes: u32,
    pub records_all_syscalls: bool,
    /// Glob patterns for the agent's trace files.
    pub traces: Vec<String>,
    /// Whether files outside `traces` are followed if they look like an agent's trace.
    pub discovers_traces: bool,
    pub files: Vec<GuestFile>,
    /// Pairs of a directory and the uid that becomes the owner of it and of its subdirectories.
    pub owned_directories: Vec<(String, u32)>,
    /// The access to each path, starting with `/`, with each directory before its descendants.
    pub mounts: Vec<MountSpec>,
    /// Whether the supervisor installs [`SUDO_PATH`].
    pub allows_sudo: bool,
    /// Whether a gateway is connected to the relay's stream.
    pub has_gateway: bool,
    /// The machine has the drives of a checkpoint or of a continued run, so the content that trace
    /// files already have belongs to that run.
    pub inherits_traces: bool,
    /// Whether the supervisor sends samples and preserved versions, as [`ToHost::Version`].
    pub streams_versions: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SpawnRequest {
    /// If empty, the job has no process and runs until it is killed.
    pub argv: Vec<ByteBuf>,
    /// The complete standard input. If `None`, input arrives in [`JobCommand::Input`] messages.
    pub input: Option<ByteBuf>,
    pub env: Vec<(String, String)>,
    pub cwd: String,
    /// The user id, which is also the primary group id.
    pub uid: u32,
    pub groups: Vec<u32>,
    /// Whether the command may execute other programs.
    pub may_exec: bool,
    pub terminal: Option<TerminalSpec>,
}

/// A terminal for standard input and output.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TerminalSpec {
    pub size: WindowSize,
    /// Whether standard error also uses the terminal, rather than a pipe.
    pub with_stderr: bool,
}

/// A message from the supervisor to the host.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum ToHost {
    /// The probes named in `hooks` are attached.
    Ready {
        nonce: u64,
        hooks: Vec<String>,
        guest_ns: u64,
    },
    /// Raw probe records. The host decodes them, because it is faster than an emulated guest.
    Records(ByteBuf),
    /// The number of records that the probes dropped.
    Lost(u64),
    /// The port forwarder with this `nonce` has exited, or could not be started.
    PortForwarderExited {
        nonce: u64,
    },
    Paused {
        reason: PauseReason,
        millis: u64,
    },
    Output {
        job: JobId,
        stream: OutputStream,
        guest_ns: u64,
        bytes: ByteBuf,
    },
    /// Acknowledges this number of input bytes, which returns them to the flow-control window.
    InputConsumed(JobId, usize),
    Trace {
        path: ByteBuf,
        offset: u64,
        bytes: ByteBuf,
    },
    /// A version of a written file. `bytes` is `None` if it exceeds the size limits.
    Content {
        path: ByteBuf,
        guest_ns: u64,
        attributes: VersionAttributes,
        bytes: Option<ByteBuf>,
    },
    /// One step in the transfer of a sample or a preserved version. A background transfer can be
    /// interleaved with one foreground transfer.
    Version {
        is_background: bool,
        step: VersionStep,
    },
    /// The content of the executable at `device` and `inode`, valid from `guest_ns`.
    Program {
        device: u64,
        inode: u64,
        guest_ns: u64,
        content: ProgramContent,
    },
    /// The socket byte counts, which the host's probes send as their final response to a ping.
    Traffic {
        sent: u64,
        received: u64,
    },
    /// Identifies the first process of a user's job. It precedes that process's records.
    Spawned {
        pid: u32,
        /// Contains the process's start time, which excludes an earlier process with this pid.
        start_ns: std::ops::RangeInclusive<u64>,
    },
    /// The command could not be executed.
    NotStarted {
        job: JobId,
        errno: i32,
    },
    /// The job has exited, and all its events and output have been sent.
    Finished {
        job: JobId,
        exit: ProcessExit,
        limits_hit: Vec<LimitKind>,
    },
    Pong {
        guest_ns: u64,
        /// The limits that were hit since the previous `Pong`.
        limits_hit: Vec<LimitKind>,
    },
    Fetched(Option<FetchResponse>),
    Workspace(WorkspaceResponse),
    Synced,
    Usage(ResourceUsage),
    /// The bytes read by a [`FileTransfer`], or an errno.
    Transferred(Result<ByteBuf, i32>),
    /// All events have been sent, and no unsolicited message follows. `None` if the workload could
    /// not be frozen and is still running.
    Suspended(Option<ProcessListing>),
    /// The supervisor failed with an unrecoverable error.
    Fatal(String),
}

/// A version up to this size is stored as one blob, and can be sent as a difference from another.
pub const MAX_SINGLE_BLOB_BYTES: u64 = 64 << 20;
/// The limit on the bytes of all [`VersionStep::Block`] messages of a run.
pub const MAX_STREAMED_BYTES: u64 = 4 << 30;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum VersionStep {
    /// Discards any unfinished transfer. The initial content is that of the streamed version
    /// `base_version`, or by default empty, truncated or zero-extended to `size`.
    Start { size: u64, base_version: Option<u64> },
    /// Replaces the bytes at `offset`. The offsets of one transfer ascend.
    Block { offset: u64, bytes: ByteBuf },
    /// With `is_compact`, the version has holes or is likely to share bytes with other versions.
    Finish { path: ByteBuf, guest_ns: u64, attributes: VersionAttributes, is_compact: bool },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum ProgramContent {
    /// The unmodified file at this path on the base drives.
    BaseFile(ByteBuf),
    /// The BLAKE3 hash of the content.
    Hashed([u8; 32]),
    Unknown,
}

#[derive(Debug, thiserror::Error)]
pub enum WireError {
    #[error("frame length of {0} bytes exceeds the limit of {MAX_FRAME_BYTES}")]
    Oversized(usize),
    #[error("malformed message: {0}")]
    Malformed(#[from] postcard::Error),
}

/// Appends one frame to `output`.
pub fn encode_frame(message: &impl Serialize, output: &mut Vec<u8>) -> Result<(), WireError> {
    let body = postcard::to_stdvec(message)?;
    let length = u32::try_from(body.len()).ok().filter(|_| body.len() <= MAX_FRAME_BYTES);
    output.extend(length.ok_or(WireError::Oversized(body.len()))?.to_le_bytes());
    output.extend(body);
    Ok(())
}

/// Splits a byte stream into messages, independently of read boundaries.
#[derive(Default)]
pub struct FrameDecoder {
    buffer: Vec<u8>,
    consumed_length: usize,
}

impl FrameDecoder {
    pub fn push_bytes(&mut self, bytes: &[u8]) {
        self.buffer.drain(..std::mem::take(&mut self.consumed_length));
        self.buffer.extend(bytes);
    }

    /// Returns `None` until the buffer contains a complete frame.
    pub fn next_message<M: DeserializeOwned>(&mut self) -> Result<Option<M>, WireError> {
        let Some((header, rest)) = self.buffer[self.consumed_length..].split_first_chunk() else {
            return Ok(None);
        };
        // The peer controls `length`, so it is checked before the body is buffered.
        let length = u32::from_le_bytes(*header) as usize;
        if length > MAX_FRAME_BYTES {
            return Err(WireError::Oversized(length));
        }
        let Some(body) = rest.get(..length) else { return Ok(None) };
        self.consumed_length += header.len() + length;
        Ok(Some(postcard::from_bytes(body)?))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn oversized_frame_is_rejected_from_its_header() {
        let mut decoder = FrameDecoder::default();
        decoder.push_bytes(&u32::MAX.to_le_bytes());
        assert!(matches!(decoder.next_message::<ToHost>(), Err(WireError::Oversized(_))));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn messages_round_trip_for_any_read_size(payloads: Vec<Vec<u8>>, read_size in 1..200usize) {
            let sent_messages: Vec<_> = payloads.into_iter().map(|payload| ToHost::Records(payload.into())).collect();
            let mut bytes = Vec::new();
            for message in &sent_messages {
                encode_frame(message, &mut bytes)?;
            }
            let mut decoder = FrameDecoder::default();
            let mut received_messages: Vec<ToHost> = Vec::new();
            for chunk in bytes.chunks(read_size) {
                decoder.push_bytes(chunk);
                while let Some(message) = decoder.next_message()? {
                    received_messages.push(message);
                }
            }
            prop_assert_eq!(received_messages, sent_messages);
        }

        #[test]
        fn complete_random_frame_yields_a_message_or_an_error(random_bytes: Vec<u8>) {
            let mut decoder = FrameDecoder::default();
            decoder.push_bytes(&(random_bytes.len() as u32).to_le_bytes());
            decoder.push_bytes(&random_bytes);
            prop_assert!(!matches!(decoder.next_message::<ToHost>(), Ok(None)));
        }
    }
}
