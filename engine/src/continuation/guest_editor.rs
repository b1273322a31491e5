//! Reads and edits the files of a guest that has not been set up for its run.

use std::mem;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use alibi_results::FileVersion;
use alibi_schemas::FileMode;
use alibi_schemas::wire::{
    FetchRequest, FetchResponse, FileEdit, FileEditAction, MAX_READ_BYTES, ToGuest, ToHost,
};

use crate::channel::{ChannelError, MessageReceiver, send_message};
use crate::error::SessionError;
use crate::kept_state::TakenDrive;
use crate::recording::{MergedFile, MergedState};

const MAX_BATCH_BYTES: usize = 4 << 20;
const MAX_BATCH_EDIT_COUNT: usize = 1024;
/// One batch can make the guest copy gigabytes from the inputs drive.
const BATCH_TIMEOUT: Duration = Duration::from_mins(10);

pub type EditResult<T = ()> = Result<T, SessionError>;

pub struct GuestEditor<'a> {
    stream: &'a UnixStream,
    receiver: &'a mut MessageReceiver<ToHost>,
    taken_drive: Option<&'a TakenDrive>,
    owner: u32,
    batch: Vec<FileEdit>,
    batch_bytes: usize,
    pub has_edits: bool,
    /// The edits that the run's record must describe, so that it can be rewound.
    pub merged_files: Vec<MergedFile>,
}

impl<'a> GuestEditor<'a> {
    pub fn new(
        stream: &'a UnixStream,
        receiver: &'a mut MessageReceiver<ToHost>,
        taken_drive: Option<&'a TakenDrive>,
        owner: u32,
    ) -> Self {
        Self {
            stream,
            receiver,
            taken_drive,
            owner,
            batch: Vec::new(),
            batch_bytes: 0,
            has_edits: false,
            merged_files: Vec::new(),
        }
    }

    fn send_request(&mut self, request: &ToGuest) -> EditResult<ToHost> {
        send_message(self.stream, request)?;
        match self.receiver.receive(Some(BATCH_TIMEOUT))? {
            ToHost::Fatal(reason) => Err(ChannelError::Supervisor(reason).into()),
            response => Ok(response),
        }
    }

    /// Returns at most `max_bytes` of the file, rounded up to a page of the protocol. It does not
    /// reflect the queued edits.
    pub fn read_file(&mut self, path: &[u8], max_bytes: usize) -> EditResult<Option<Vec<u8>>> {
        let mut content = Vec::new();
        loop {
            let request =
                FetchRequest::Read { path: path.to_vec().into(), offset: content.len() as u64 };
            let ToHost::Fetched(Some(FetchResponse::Bytes(page))) =
                self.send_request(&ToGuest::Fetch(request))?
            else {
                return Ok(None);
            };
            content.extend_from_slice(&page);
            if page.len() < MAX_READ_BYTES || content.len() >= max_bytes {
                return Ok(Some(content));
            }
        }
    }

    /// Queues a `Remove`, `CreateDirectory` or `Reset`, and adds it to `merged_files`.
    pub fn queue_edit(&mut self, path: &[u8], action: FileEditAction) -> EditResult {
        let state = match action {
            FileEditAction::Remove => MergedState::Absent,
            FileEditAction::CreateDirectory => MergedState::Directory,
            _ => MergedState::HostFile,
        };
        self.merged_files.push(MergedFile { path: path.into(), state });
        self.queue_unrecorded_edit(path, action)
    }

    pub fn queue_unrecorded_edit(&mut self, path: &[u8], action: FileEditAction) -> EditResult {
        self.has_edits = true;
        self.batch_bytes += path.len();
        if let FileEditAction::Write { bytes, .. }
        | FileEditAction::Append(bytes)
        | FileEditAction::Overwrite(bytes)
        | FileEditAction::MoveFrom(bytes)
        | FileEditAction::HardLink(bytes)
        | FileEditAction::Link(bytes) = &action
        {
            self.batch_bytes += bytes.len();
        }
        self.batch.push(FileEdit { path: path.to_vec().into(), action });
        if self.batch_bytes >= MAX_BATCH_BYTES || self.batch.len() >= MAX_BATCH_EDIT_COUNT {
            self.flush()?;
        }
        Ok(())
    }

    pub fn queue_write(&mut self, path: &[u8], version: &FileVersion) -> EditResult {
        let mut chunks = version.content.chunks(MAX_READ_BYTES).map(|chunk| chunk.to_vec().into());
        let bytes = chunks.next().unwrap_or_default();
        let action = match version.mode {
            FileMode::Link => FileEditAction::Link(bytes),
            mode => FileEditAction::Write { bytes, is_executable: mode == FileMode::Executable },
        };
        let state = MergedState::Content(version.clone());
        self.merged_files.push(MergedFile { path: path.into(), state });
        self.queue_unrecorded_edit(path, action)?;
        chunks.try_for_each(|bytes| self.queue_unrecorded_edit(path, FileEditAction::Append(bytes)))
    }

    /// Returns once the queued edits are on the scratch drive.
    pub fn flush(&mut self) -> EditResult {
        self.batch_bytes = 0;
        let edits = mem::take(&mut self.batch);
        if edits.is_empty() {
            return Ok(());
        }
        if let Some(drive) = self.taken_drive {
            drive.add_dirty_paths(edits.iter().map(|edit| &edit.path[..]))?;
        }
        match self.send_request(&ToGuest::EditFiles { owner: self.owner, edits })? {
            ToHost::Transferred(Ok(_)) => Ok(()),
            _ => Err(ChannelError::Protocol("expected a `Transferred` message".into()).into()),
        }
    }
}
