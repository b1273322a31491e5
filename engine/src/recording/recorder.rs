//! Appends evidence to a run's record, with the events that are derived from it.

use std::mem;

use alibi_ebpf::{CapturedOutput, ProbeDecoder, ProbeEvent, ProbePayload};
use alibi_policy::Policy;
use alibi_recorder::{BlobPack, NewEvent, RunWriter};
use alibi_schemas::network::is_synthetic_address;
use alibi_schemas::text::{escape_bytes, unescape_bytes};
use alibi_schemas::wire::{ProgramContent, ToHost, VersionStep};
use alibi_schemas::{
    ConnectEvent, EventKind, EventSource, FileEvent, FileOp, OutputStream, ProcessKey,
    TransportProtocol, VersionAttributes, WORKSPACE,
};
use tracing::warn;

use super::base_files::{BaseFiles, OriginalFile};
use super::denials::derive_denial;
use super::gateway_recorder::GatewayRecorder;
use super::moved_files::is_rename_out_of_workspace;
use super::process_output::ProcessOutputFilter;
use super::reference_files::ReferenceFiles;
use super::streamed_versions::{StoredPart, StreamedVersions};
use super::user_activity::UserActivity;
use crate::channel::ChannelError;
use crate::clock::GuestClock;
use crate::error::{Error, Result, SessionError};

/// The clock and the decoder state of one kernel's probes.
pub struct ProbeSource {
    pub source: EventSource,
    pub clock: GuestClock,
    pub decoder: ProbeDecoder,
}

impl ProbeSource {
    fn build_event(&self, guest_ns: u64, process: Option<ProcessKey>, kind: EventKind) -> NewEvent {
        let time = self.clock.to_host_time(guest_ns);
        NewEvent { time, guest_ns: Some(guest_ns), source: self.source, process, kind }
    }

    /// If a record is malformed, this returns the events before it together with the error.
    fn decode_records(&mut self, records: &[u8]) -> (Vec<ProbeEvent>, Result<(), ChannelError>) {
        let mut probe_events = Vec::with_capacity(records.len() / 64);
        let result = self.decoder.decode(records, |event| probe_events.push(event));
        (probe_events, result.map_err(|error| ChannelError::Protocol(error.to_string())))
    }
}

pub struct EventRecorder {
    pub writer: RunWriter,
    pub guest_probes: ProbeSource,
    pub host_probes: Option<ProbeSource>,
    pub gateway: Option<GatewayRecorder>,
    pub base_files: BaseFiles,
    pub reference_files: ReferenceFiles,
    pub streamed_versions: StreamedVersions,
    pub user_activity: UserActivity,
    /// `None` if the run stores no `process_output` events.
    pub process_output_filter: Option<ProcessOutputFilter>,
    pub policy: Policy,
    /// False while the evidence shows that the workspace is unchanged.
    pub may_have_changes: bool,
    /// False while the evidence shows that the workload has changed no file on the scratch drive.
    pub has_written_files: bool,
}

impl EventRecorder {
    /// Appends an event with the current time and no process.
    pub fn append_event(&mut self, source: EventSource, kind: EventKind) -> Result<()> {
        Ok(self.writer.append(&NewEvent::now(source, kind))?)
    }

    /// Returns the record's size without the streamed versions, which have a limit of their own.
    pub fn count_limited_bytes(&self) -> u64 {
        self.writer.size() - self.streamed_versions.stored_bytes
    }

    /// Decodes and records raw `records` from the guest's probes.
    pub fn record_guest_records(&mut self, records: &[u8]) -> Result<(), SessionError> {
        let (events, decode_result) = self.guest_probes.decode_records(records);
        for ProbeEvent { process, guest_ns, payload } in events {
            match payload {
                ProbePayload::Event(kind) => {
                    if let Some(filter) = &mut self.process_output_filter {
                        filter.track_event(process, &kind);
                    }
                    if let (EventKind::Exit(_), Some(gateway)) = (&kind, &mut self.gateway) {
                        gateway.handle_process_exit(process)?;
                    }
                    if let (EventKind::Exec(exec), Some(gateway)) = (&kind, &mut self.gateway)
                        && let Some(saver) = &mut gateway.database_saver
                    {
                        saver.handle_exec(exec.ppid);
                    }
                    if self.user_activity.track_event(process, &kind)
                        && let Some(gateway) = &mut self.gateway
                    {
                        gateway.user_processes.insert(process);
                    }
                    self.record_workload_event(self.build_process_event(guest_ns, process, kind))?;
                }
                ProbePayload::Output(output) => {
                    self.record_process_output(process, guest_ns, output)?;
                }
            }
        }
        Ok(decode_result?)
    }

    fn build_process_event(&self, guest_ns: u64, process: ProcessKey, kind: EventKind) -> NewEvent {
        let mut event = self.guest_probes.build_event(guest_ns, Some(process), kind);
        if self.user_activity.contains_process(process) {
            event.source = EventSource::User;
        }
        event
    }

    fn record_process_output(
        &mut self,
        process: ProcessKey,
        guest_ns: u64,
        output: CapturedOutput,
    ) -> Result<()> {
        let filter = self.process_output_filter.as_mut();
        let Some(CapturedOutput { bytes, omitted_bytes, .. }) =
            filter.and_then(|filter| filter.select_output(process, output))
        else {
            return Ok(());
        };
        let blob = self.writer.append_blob(BlobPack::ProcessOutput, &bytes)?;
        let kind = EventKind::ProcessOutput { blob, omitted_bytes, text: None };
        Ok(self.writer.append(&self.build_process_event(guest_ns, process, kind))?)
    }

    /// Sets the hash that `exec` events of this file have from `guest_ns` on.
    pub fn register_program(
        &mut self,
        device: u64,
        inode: u64,
        guest_ns: u64,
        content: &ProgramContent,
    ) -> Result<()> {
        let hash = match content {
            ProgramContent::BaseFile(path) => self.base_files.hash_file(path)?,
            ProgramContent::Hashed(hash) => Some((*hash).into()),
            ProgramContent::Unknown => None,
        };
        let hash = hash.map(|hash| hash.to_string());
        self.guest_probes.decoder.set_program_hash(device, inode, guest_ns, hash);
        Ok(())
    }

    /// Records that the guest's probes dropped `lost_count` records.
    pub fn record_gap(&mut self, lost_count: u64) -> Result<()> {
        self.may_have_changes = true;
        self.has_written_files = true;
        self.append_event(EventSource::Guest, EventKind::Gap { lost_count })
    }

    pub fn record_output(
        &mut self,
        stream: OutputStream,
        guest_ns: u64,
        bytes: &[u8],
    ) -> Result<()> {
        let blob = self.writer.append_blob(BlobPack::Output, bytes)?;
        let kind = EventKind::Output { stream, blob, text: None };
        Ok(self.writer.append(&self.guest_probes.build_event(guest_ns, None, kind))?)
    }

    /// Records `bytes` at `offset` of the trace file at the escaped `path`.
    pub fn record_trace(&mut self, path: String, offset: u64, bytes: &[u8]) -> Result<()> {
        let blob = self.writer.append_blob(BlobPack::Traces, bytes)?;
        let source = if self.user_activity.owns_trace(&path) {
            EventSource::User
        } else {
            EventSource::Agent
        };
        self.append_event(source, EventKind::Trace { path, offset, blob })
    }

    /// Records a version of a file that the workload wrote. `content` is `None` past the size limits.
    pub fn record_file_content(
        &mut self,
        path: &[u8],
        guest_ns: u64,
        attributes: VersionAttributes,
        content: Option<&[u8]>,
    ) -> Result<()> {
        for path in self.list_version_paths(path) {
            let mut event = self.store_version(FileOp::Content, &path, content)?;
            event.attributes = Some(attributes.into());
            self.append_version(event, guest_ns)?;
        }
        Ok(())
    }

    /// Returns `path`, and the names in the workspace of the file that it is a hard link to.
    fn list_version_paths(&self, path: &[u8]) -> Vec<Vec<u8>> {
        let linked_names =
            self.base_files.history.hard_links.list_workspace_names(&escape_bytes(path));
        let linked_paths = linked_names.iter().map(|name| unescape_bytes(name));
        [path.to_vec()].into_iter().chain(linked_paths).collect()
    }

    fn append_version(&mut self, event: FileEvent, guest_ns: u64) -> Result<()> {
        if !event.is_supplementary_version() {
            self.base_files.moved_files.apply_event(&event);
        }
        let event = self.guest_probes.build_event(guest_ns, None, EventKind::File(event));
        Ok(self.writer.append(&event)?)
    }

    /// Handles one step in the transfer of a sample or a preserved version.
    pub fn record_version_step(&mut self, is_background: bool, step: VersionStep) -> Result<()> {
        let Self { streamed_versions, writer, .. } = self;
        match step {
            VersionStep::Start { size, base_version } => {
                streamed_versions.start_version(is_background, size, base_version, writer);
                Ok(())
            }
            VersionStep::Block { offset, bytes } => {
                streamed_versions.add_block(is_background, offset, &bytes, writer)
            }
            VersionStep::Finish { path, guest_ns, attributes, is_compact } => {
                let version = attributes.version;
                let parts =
                    streamed_versions.finish_version(is_background, version, is_compact, writer)?;
                self.record_streamed_version(&path, guest_ns, attributes, parts)
            }
        }
    }

    fn record_streamed_version(
        &mut self,
        path: &[u8],
        guest_ns: u64,
        attributes: VersionAttributes,
        mut parts: Vec<StoredPart>,
    ) -> Result<()> {
        let build_event = |operation, path: &[u8]| FileEvent {
            attributes: Some(attributes.into()),
            ..FileEvent::new(operation, escape_bytes(path))
        };
        if attributes.is_sample {
            let hash = parts.pop().filter(|part| part.offset.is_none()).map(|part| part.hash);
            for path in self.list_version_paths(path) {
                let event = FileEvent { hash: hash.clone(), ..build_event(FileOp::Content, &path) };
                self.append_version(event, guest_ns)?;
            }
        }
        for StoredPart { offset, hash } in parts {
            let event =
                FileEvent { hash: Some(hash), offset, ..build_event(FileOp::Preserved, path) };
            self.append_version(event, guest_ns)?;
        }
        Ok(())
    }

    /// Appends `event`, after the original content that it destroys and before its `denied` event.
    pub fn record_workload_event(&mut self, mut event: NewEvent) -> Result<()> {
        if let EventKind::Connect(connect) = &mut event.kind
            && self.gateway.is_some()
            && is_relayed(connect)
        {
            event.kind = EventKind::Relayed {
                host: mem::take(&mut connect.host),
                port: connect.port,
                protocol: connect.protocol,
            };
        }
        if let EventKind::File(file) = &event.kind {
            self.track_upload_candidate(file);
        }
        let mut linked_events = Vec::new();
        let mut moved_events = Vec::new();
        if let EventKind::File(file) = &event.kind
            && file.op.is_mutation()
            && file.error.is_none()
        {
            self.has_written_files |= file.truncated || !file.path.starts_with("/dev/");
            self.may_have_changes |= file.truncated
                || [&file.path].into_iter().chain(&file.to).any(|path| path.starts_with(WORKSPACE));
            if is_rename_out_of_workspace(file) {
                for path in self.base_files.list_files_below(&file.path)? {
                    self.record_originals(&FileEvent::new(FileOp::Delete, path), &event)?;
                }
            }
            self.record_originals(file, &event)?;
            linked_events = self.base_files.history.hard_links.apply_event(file);
            moved_events = self.base_files.moved_files.apply_event(file);
        }
        if let EventKind::File(file) = &event.kind {
            self.record_reference_file(file, &event)?;
        }
        self.writer.append(&event)?;
        for file in linked_events {
            self.record_workload_event(NewEvent { kind: EventKind::File(file), ..event })?;
        }
        for file in moved_events {
            let process = event.process.filter(|_| file.op != FileOp::Content);
            self.writer.append(&NewEvent { kind: EventKind::File(file), process, ..event })?;
        }
        if let Some(denial) = derive_denial(&self.policy, &event.kind) {
            self.writer.append(&NewEvent { kind: EventKind::Denied(denial), ..event })?;
        }
        Ok(())
    }

    /// Appends the original content that `file` destroys, with the time of `cause`.
    fn record_originals(&mut self, file: &FileEvent, cause: &NewEvent) -> Result<()> {
        // Taking the originals applies a directory's rename, so it comes second.
        for initial_file in
            self.reference_files.initial_files.take_files(&mut self.base_files, file)?
        {
            self.record_original(FileOp::Preserved, initial_file, cause)?;
        }
        for original in self.base_files.take_originals(file)? {
            self.record_original(FileOp::Original, original, cause)?;
        }
        Ok(())
    }

    /// Appends the content of the unchanged file that `file` reads, if the diff needs it.
    fn record_reference_file(&mut self, file: &FileEvent, cause: &NewEvent) -> Result<()> {
        let is_in_test_run = (self.process_output_filter.as_ref().zip(cause.process))
            .is_some_and(|(filter, process)| filter.is_in_test_run(process));
        match self.reference_files.take_content(&mut self.base_files, file, is_in_test_run)? {
            Some(content) => {
                let original = OriginalFile {
                    path: file.path.clone(),
                    content: Some(content),
                    attributes: None,
                };
                self.record_original(FileOp::Original, original, cause)
            }
            None => Ok(()),
        }
    }

    fn record_original(
        &mut self,
        operation: FileOp,
        OriginalFile { path, content, attributes }: OriginalFile,
        cause: &NewEvent,
    ) -> Result<()> {
        let mut kind =
            self.store_file_version(operation, &unescape_bytes(&path), content.as_deref())?;
        if let EventKind::File(file) = &mut kind {
            file.attributes = attributes.map(Into::into);
        }
        let original_event = NewEvent::now(EventSource::Recorder, kind);
        Ok(self.writer.append(&NewEvent { time: cause.time, ..original_event })?)
    }

    /// Stores `content` unless it comes from a mount, and returns the event that refers to it.
    pub fn store_file_version(
        &mut self,
        operation: FileOp,
        path: &[u8],
        content: Option<&[u8]>,
    ) -> Result<EventKind> {
        let event = self.store_version(operation, path, content)?;
        self.base_files.moved_files.apply_event(&event);
        Ok(EventKind::File(event))
    }

    fn store_version(
        &mut self,
        operation: FileOp,
        path: &[u8],
        content: Option<&[u8]>,
    ) -> Result<FileEvent> {
        let mut event = FileEvent::new(operation, escape_bytes(path));
        if let Some(content) = content
            && !self.base_files.is_in_mount(path)
            && !self.base_files.is_mount_file_copy(content)?
        {
            event.hash = Some(self.writer.store_content(content)?);
        }
        self.track_upload_candidate(&event);
        Ok(event)
    }

    fn track_upload_candidate(&mut self, file: &FileEvent) {
        if let Some(gateway) = &mut self.gateway {
            gateway.uploads.track_file_event(file, &self.base_files, &self.writer);
        }
    }

    /// Returns true for the last message of the host probe helper.
    pub fn record_host_probe_message(
        &mut self,
        message: Result<ToHost, ChannelError>,
    ) -> Result<bool, SessionError> {
        let host_probes = self.host_probes.as_mut().ok_or(Error::HostProbesExited)?;
        match message {
            Ok(ToHost::Records(records)) => {
                let (events, decode_result) = host_probes.decode_records(&records);
                // The VMM's exit is the end of the run, which the `end` event describes better.
                for ProbeEvent { process, guest_ns, payload } in events {
                    if let ProbePayload::Event(kind) = payload
                        && !matches!(kind, EventKind::Exit(_))
                    {
                        self.writer.append(&host_probes.build_event(
                            guest_ns,
                            Some(process),
                            kind,
                        ))?;
                    }
                }
                decode_result?;
                Ok(false)
            }
            Ok(ToHost::Lost(lost_count)) => {
                self.append_event(EventSource::Host, EventKind::Gap { lost_count })?;
                Ok(false)
            }
            Ok(ToHost::Traffic { sent, received }) => {
                self.append_event(EventSource::Host, EventKind::Traffic { sent, received })?;
                Ok(true)
            }
            Ok(ToHost::Fatal(reason)) => {
                warn!(%reason, "the host probe helper failed");
                Err(Error::HostProbesExited.into())
            }
            Ok(_) | Err(_) => Err(Error::HostProbesExited.into()),
        }
    }
}

/// Returns whether the gateway, not the guest kernel, decides this connection. A resolver also
/// connects a UDP socket to each returned address, only to sort the addresses.
fn is_relayed(connect: &ConnectEvent) -> bool {
    !connect.allowed
        && (connect.protocol == TransportProtocol::Tcp
            || connect.host.parse().is_ok_and(is_synthetic_address))
}
