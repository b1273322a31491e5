//! Decodes the probes' records into events. The bytes come from the guest, and are untrusted.

use std::collections::{BTreeMap, HashMap, HashSet};

use alibi_schemas::text::escape_bytes;
use alibi_schemas::{EventKind, ExecEvent, ProcessExit, ProcessKey};
use nix::sys::stat::makedev;

use crate::environment::EnvironmentTracker;
use crate::file_events::{ChangeResult, decode_change, decode_open};
use crate::layout::*;
use crate::output::{CapturedOutput, MAX_CAPTURED_BYTES};
use crate::path::take_path;
use crate::socket_events::decode_socket_event;
use crate::syscall_events::SyscallRecord;

/// Far above what the in-flight operations and environments of a real sandbox need.
const MAX_STATE_BYTES: usize = 256 << 20;
/// The estimated memory for one entry of a map whose values have a fixed size.
const MAP_ENTRY_BYTES: usize = 128;
const SUPERVISOR_PID: u32 = 1;

/// One decoded event, and the process that caused it.
#[derive(Debug, PartialEq)]
pub struct ProbeEvent {
    pub process: ProcessKey,
    /// The timestamp, on the monotonic clock of the kernel that ran the probe.
    pub guest_ns: u64,
    pub payload: ProbePayload,
}

/// The content of a [`ProbeEvent`].
#[derive(Debug, PartialEq)]
pub enum ProbePayload {
    Event(EventKind),
    /// It becomes a `process_output` event if the caller stores it.
    Output(CapturedOutput),
}

/// Records that the probes cannot have produced.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum DecodeError {
    #[error("a probe record is truncated")]
    Truncated,
    #[error("a probe record of kind {0} is malformed")]
    Malformed(u32),
    #[error("the probe records need over {} MiB of decoder state", MAX_STATE_BYTES >> 20)]
    StateTooLarge,
}

fn get_process_key(header: &RecordHeader) -> ProcessKey {
    ProcessKey { pid: header.pid, pid_start: header.start_time }
}

/// The buffered part of an operation that spans several records.
struct PendingRecord {
    header: RecordHeader,
    tail: Vec<u8>,
}

impl PendingRecord {
    fn memory_bytes(&self) -> usize {
        size_of::<Self>() + self.tail.len()
    }
}

struct ProgramHash {
    /// The hash applies to execs at or after this guest time.
    valid_from_ns: u64,
    hash: Option<String>,
}

/// The decoding state for one stream of records. The default is for the host's probes.
#[derive(Default)]
pub struct ProbeDecoder {
    /// Keyed by thread id.
    pending_records: HashMap<u32, PendingRecord>,
    pending_bytes: usize,
    /// The `KIND_ATTRIBUTES` records, keyed by thread id.
    pending_attributes: HashMap<u32, RecordHeader>,
    environments: EnvironmentTracker,
    /// Keyed by device and inode numbers.
    program_hashes: HashMap<(u64, u64), ProgramHash>,
    /// The supervisor's children that have not yet executed their commands.
    starting_processes: HashSet<ProcessKey>,
    has_supervisor: bool,
    emits_all_syscalls: bool,
}

impl ProbeDecoder {
    /// Creates a decoder for a sandbox. With `emits_all_syscalls`, each system call record also
    /// produces a `Syscall` event.
    pub fn new(emits_all_syscalls: bool) -> Self {
        Self { emits_all_syscalls, has_supervisor: true, ..Self::default() }
    }

    /// Masks the values of the variables in `names`, even if they do not look like secrets.
    pub fn set_masked_variables(&mut self, names: Vec<String>) {
        self.environments.masked_names = names;
    }

    /// Attaches `hash` to each exec of this file at or after `guest_ns`.
    pub fn set_program_hash(
        &mut self,
        device: u64,
        inode: u64,
        guest_ns: u64,
        hash: Option<String>,
    ) {
        self.program_hashes.insert((device, inode), ProgramHash { valid_from_ns: guest_ns, hash });
    }

    /// Yields the device number, inode number and hash of each program whose hash is known.
    pub fn program_hashes(&self) -> impl Iterator<Item = (u64, u64, String)> {
        let entries = self.program_hashes.iter();
        entries.filter_map(|((device, inode), entry)| Some((*device, *inode, entry.hash.clone()?)))
    }

    /// Yields the processes that have started and not exited, according to the decoded records.
    pub fn live_processes(&self) -> impl Iterator<Item = ProcessKey> {
        self.environments.processes()
    }

    /// Registers a process that started before the first record.
    pub fn add_inherited_process(&mut self, process: ProcessKey) {
        self.environments.record_exec(process, b"\0");
    }

    /// Decodes a sequence of complete records, and calls `emit` for each event.
    pub fn decode(
        &mut self,
        mut records: &[u8],
        mut emit: impl FnMut(ProbeEvent),
    ) -> Result<(), DecodeError> {
        while !records.is_empty() {
            let header_bytes = records.split_off(..size_of::<RecordHeader>());
            let header: RecordHeader =
                bytemuck::pod_read_unaligned(header_bytes.ok_or(DecodeError::Truncated)?);
            let tail_size = header.tail_size as usize;
            if tail_size > MAX_TAIL_BYTES {
                return Err(DecodeError::Malformed(header.kind));
            }
            let tail = records.split_off(..tail_size).ok_or(DecodeError::Truncated)?;
            let process = get_process_key(&header);
            // Before its exec, a child of the supervisor runs confinement code, not the command.
            let is_starting =
                !self.starting_processes.is_empty() && self.starting_processes.contains(&process);
            let mut emit_payload =
                |payload| emit(ProbeEvent { process, guest_ns: header.time, payload });
            if header.kind == KIND_OUTPUT {
                let output = self.decode_output(&header).ok_or(DecodeError::Malformed(KIND_OUTPUT));
                emit_payload(ProbePayload::Output(output?));
                continue;
            }
            let mut emit_kind = |kind| {
                let is_always_emitted = matches!(
                    kind,
                    EventKind::Exec(_) | EventKind::Exit(_) | EventKind::Syscall { .. }
                );
                if !is_starting || is_always_emitted {
                    emit_payload(ProbePayload::Event(kind));
                }
            };
            self.decode_record(header, tail, &mut emit_kind)
                .ok_or(DecodeError::Malformed(header.kind))?;
            if self.estimate_state_bytes() > MAX_STATE_BYTES {
                return Err(DecodeError::StateTooLarge);
            }
        }
        Ok(())
    }

    fn estimate_state_bytes(&self) -> usize {
        let entry_count = self.program_hashes.len()
            + self.starting_processes.len()
            + self.pending_attributes.len();
        self.pending_bytes + self.environments.memory_bytes() + entry_count * MAP_ENTRY_BYTES
    }

    /// Returns `None` if the record is malformed.
    fn decode_record(
        &mut self,
        header: RecordHeader,
        tail: &[u8],
        emit: &mut impl FnMut(EventKind),
    ) -> Option<()> {
        let RecordHeader { first_value, second_value, .. } = header;
        let process = get_process_key(&header);
        match header.kind {
            KIND_FORK => {
                let ppid = first_value.try_into().ok()?;
                let ppid_start = second_value.try_into().ok()?;
                let parent = ProcessKey { pid: ppid, pid_start: ppid_start };
                self.environments.record_fork(process, parent);
                if self.has_supervisor && ppid == SUPERVISOR_PID {
                    self.starting_processes.insert(process);
                }
                emit(EventKind::Fork { ppid, ppid_start });
            }
            KIND_ARGUMENTS => self.append_chunk(header, tail, MAX_ARGUMENT_BYTES),
            KIND_OUTPUT_CHUNK => self.append_chunk(header, tail, MAX_CAPTURED_BYTES),
            KIND_EXEC => emit(EventKind::Exec(self.decode_exec(&header, tail)?)),
            KIND_EXIT => {
                self.environments.remove_process(process);
                self.starting_processes.remove(&process);
                emit(EventKind::Exit(ProcessExit::from_wait_status(first_value.try_into().ok()?)));
            }
            KIND_RESOLVED => {
                let pending_record =
                    self.take_pending_record(&header, KIND_RESOLVED).filter(|_| first_value == 1);
                let mut paths = pending_record.map_or_default(|pending_record| pending_record.tail);
                paths.extend(tail);
                self.store_pending_record(header, paths);
            }
            KIND_OPEN => {
                let pending_record =
                    self.take_pending_record(&header, KIND_RESOLVED).filter(|_| first_value == 0);
                let resolved_record =
                    pending_record.as_ref().map(|record| (&record.header, &record.tail[..]));
                decode_open(&header, tail, resolved_record, emit)?;
            }
            KIND_CHANGE_REQUEST => self.store_pending_record(header, tail.to_vec()),
            KIND_ATTRIBUTES => drop(self.pending_attributes.insert(header.tid, header)),
            KIND_CHANGE_RESULT => {
                let result = self.take_change_result(&header, first_value);
                // The request can be missing only if it was lost, which a gap event reports.
                if let Some(request) = self.take_pending_record(&header, KIND_CHANGE_REQUEST) {
                    let change = request.header.first_value;
                    decode_change(change, &request.tail, &[], result, emit)?;
                }
            }
            KIND_COMPLETED_CHANGE => {
                let pending_record =
                    self.take_pending_record(&header, KIND_RESOLVED).filter(|_| second_value == 0);
                let resolved_paths =
                    pending_record.map_or_default(|pending_record| pending_record.tail);
                let result = self.take_change_result(&header, second_value);
                decode_change(first_value, tail, &resolved_paths, result, emit)?;
            }
            KIND_CONNECT | KIND_MESSAGE | KIND_LISTEN => {
                if let Some(kind) = decode_socket_event(&header, tail) {
                    emit(kind);
                }
            }
            KIND_SYSCALL => {
                let syscall = SyscallRecord {
                    pid: header.pid,
                    number: second_value,
                    arguments: bytemuck::try_pod_read_unaligned(tail).ok()?,
                    result: first_value,
                };
                if let Some(kind) = syscall.to_classified_event() {
                    emit(kind);
                }
                if self.emits_all_syscalls {
                    emit(syscall.to_raw_event());
                }
            }
            _ => return None,
        }
        Some(())
    }

    fn take_change_result(&mut self, header: &RecordHeader, return_value: i64) -> ChangeResult {
        let attributes = self.pending_attributes.remove(&header.tid);
        let attributes = attributes.filter(|record| record.start_time == header.start_time);
        ChangeResult { return_value, attributes }
    }

    /// Appends `chunk` to the thread's pending record, unless that has reached `max_bytes`.
    fn append_chunk(&mut self, header: RecordHeader, chunk: &[u8], max_bytes: usize) {
        let offset = header.first_value;
        let pending = self.take_pending_record(&header, header.kind).filter(|_| offset != 0);
        let mut bytes = pending.map_or_default(|pending| pending.tail);
        // After a lost chunk, the later chunks would be appended at the wrong offset.
        if usize::try_from(offset) == Ok(bytes.len()) && bytes.len() < max_bytes {
            bytes.extend(chunk);
        }
        self.store_pending_record(header, bytes);
    }

    fn decode_output(&mut self, header: &RecordHeader) -> Option<CapturedOutput> {
        let buffer = self
            .take_pending_record(header, KIND_OUTPUT_CHUNK)
            .map_or_default(|record| record.tail);
        let output = CapturedOutput::from_buffer(buffer, header.first_value.try_into().ok()?);
        let secret_values = self.environments.list_secret_values(get_process_key(header));
        Some(CapturedOutput { secret_values, ..output })
    }

    fn decode_exec(&mut self, header: &RecordHeader, tail: &[u8]) -> Option<ExecEvent> {
        let process = get_process_key(header);
        let strings =
            self.take_pending_record(header, KIND_ARGUMENTS).map_or_default(|record| record.tail);
        let (file_id, mut tail) = tail.split_first_chunk::<16>()?;
        let [kernel_device, inode]: [u64; 2] = bytemuck::cast(*file_id);
        // The kernel's internal `dev_t` has the minor number in its low 20 bits.
        let device = makedev(kernel_device >> 20, kernel_device & 0xf_ffff);
        let exe = take_path(&mut tail)?;
        let cwd = take_path(&mut tail)?;
        let script = if tail.is_empty() { None } else { Some(take_path(&mut tail)?) };

        let argument_bytes = strings.len().min(header.second_value as u32 as usize);
        let (arguments, environment) = strings.split_at(argument_bytes);
        let arguments = arguments.split_inclusive(|byte| *byte == 0);
        let is_complete = usize::try_from(header.second_value >> 32) == Ok(strings.len());
        let has_truncated_path =
            [&exe, &cwd].into_iter().chain(&script).any(|path| path.is_truncated);
        let env = if is_complete {
            self.environments.record_exec(process, environment)
        } else {
            BTreeMap::new()
        };
        self.starting_processes.remove(&process);
        let program = self.program_hashes.get(&(device, inode));
        let program = program.filter(|program| program.valid_from_ns <= header.time);
        Some(ExecEvent {
            truncated: !is_complete || has_truncated_path,
            argv: arguments.map(|argument| escape_bytes(argument.trim_suffix(b"\0"))).collect(),
            exe: exe.path,
            cwd: cwd.path,
            ppid: header.first_value as u32,
            fileless: header.first_value & EXEC_FILELESS != 0,
            env,
            script: script.map(|script| script.path),
            hash: program.and_then(|program| program.hash.clone()),
        })
    }

    /// Replaces the pending record of the thread that `header` identifies.
    fn store_pending_record(&mut self, header: RecordHeader, tail: Vec<u8>) {
        let record = PendingRecord { header, tail };
        self.pending_bytes += record.memory_bytes();
        if let Some(replaced_record) = self.pending_records.insert(header.tid, record) {
            self.pending_bytes -= replaced_record.memory_bytes();
        }
    }

    /// Removes the thread's pending record. Returns it only if it has `expected_kind` and belongs to
    /// the same process as `header`.
    fn take_pending_record(
        &mut self,
        header: &RecordHeader,
        expected_kind: u32,
    ) -> Option<PendingRecord> {
        let record = self.pending_records.remove(&header.tid)?;
        self.pending_bytes -= record.memory_bytes();
        let is_match =
            record.header.kind == expected_kind && record.header.start_time == header.start_time;
        is_match.then_some(record)
    }
}

#[cfg(test)]
mod tests {
    use alibi_schemas::{FileEvent, FileOp};
    use proptest::prelude::*;

    use super::*;

    fn encode_record(kind: u32, first_value: i64, second_value: i64, tail: &[u8]) -> Vec<u8> {
        let tail_size = tail.len() as u32;
        let header = RecordHeader {
            pid: 7,
            tid: 7,
            kind,
            first_value,
            second_value,
            tail_size,
            ..RecordHeader::default()
        };
        [bytemuck::bytes_of(&header), tail].concat()
    }

    fn decode_records(records: &[Vec<u8>]) -> Result<Vec<EventKind>, DecodeError> {
        let mut kinds = Vec::new();
        ProbeDecoder::default().decode(&records.concat(), |event| {
            if let ProbePayload::Event(kind) = event.payload {
                kinds.push(kind);
            }
        })?;
        Ok(kinds)
    }

    fn decode_exec_chunks(chunks: &[(i64, &[u8])], size: i64) -> ExecEvent {
        let mut records: Vec<_> = chunks
            .iter()
            .map(|(offset, bytes)| encode_record(KIND_ARGUMENTS, *offset, 0, bytes))
            .collect();
        let tail = [&[0; 16][..], b"\0sh\0bin\0\0\0\0tmp\0\0\0"].concat();
        records.push(encode_record(KIND_EXEC, 1, size | size << 32, &tail));
        match &decode_records(&records).unwrap()[..] {
            [EventKind::Exec(exec)] => exec.clone(),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn arguments_are_joined_across_chunks() {
        let exec = decode_exec_chunks(&[(0, b"sh\0\0lo"), (6, b"ng\0")], 9);
        assert_eq!(
            (exec.argv, exec.truncated),
            (vec!["sh".into(), "".into(), "long".into()], false)
        );
    }

    #[test]
    fn lost_chunk_truncates_the_arguments() {
        let exec = decode_exec_chunks(&[(0, b"sh\0a"), (8, b"z\0")], 10);
        assert_eq!((exec.argv, exec.truncated), (vec!["sh".into(), "a".into()], true));
    }

    #[test]
    fn change_combines_its_resolved_path_and_result() {
        let kinds = decode_records(&[
            encode_record(KIND_CHANGE_REQUEST, CHANGE_DELETE, 0, b"link/f\0tmp\0\0\0"),
            encode_record(KIND_CHANGE_REQUEST, CHANGE_DELETE, 0, b"\0f\0etc\0\0\0"),
            encode_record(KIND_CHANGE_RESULT, -13, 0, b""),
        ]);
        let file = FileEvent {
            error: Some("EACCES".into()),
            ..FileEvent::new(FileOp::Delete, "/etc/f".into())
        };
        assert_eq!(kinds, Ok(vec![EventKind::File(file)]));
    }

    #[test]
    fn resolved_paths_replace_requested_names_only_on_success() {
        let decode_rename = |result| {
            let kinds = decode_records(&[
                encode_record(KIND_RESOLVED, 0, 0, b"a\0etc\0\0\0"),
                encode_record(KIND_RESOLVED, 1, 0, b"b\0etc\0\0\0"),
                encode_record(
                    KIND_COMPLETED_CHANGE,
                    CHANGE_RENAME,
                    result,
                    b"/l/a\0\0\0/l/b\0\0\0",
                ),
            ]);
            let [EventKind::File(file)] = &kinds.unwrap()[..] else { panic!() };
            format!("{} {}", file.path, file.to.as_ref().unwrap())
        };
        assert_eq!([decode_rename(0), decode_rename(-1)], ["/etc/a /etc/b", "/l/a /l/b"]);
    }

    #[test]
    fn change_has_the_attributes_that_precede_its_result() {
        let owner = i64::from(crate::FIRST_HOST_ID + 7) | i64::from(crate::FIRST_HOST_ID + 8) << 32;
        let request = encode_record(KIND_CHANGE_REQUEST, CHANGE_MKNOD, 0, b"\0f\0\0\0");
        let kinds = decode_records(&[
            request.clone(),
            encode_record(KIND_ATTRIBUTES, 0o10644, owner, b""),
            encode_record(KIND_CHANGE_RESULT, 0, 0, b""),
            request,
            encode_record(KIND_CHANGE_RESULT, 0, 0, b""),
        ]);
        let event = FileEvent::new(FileOp::Mknod, "/f".into());
        let complete_event =
            FileEvent { mode: Some(0o10644), owner: Some([7, 8]), ..event.clone() };
        assert_eq!(kinds, Ok(vec![EventKind::File(complete_event), EventKind::File(event)]));
    }

    #[test]
    fn read_write_open_emits_a_read_and_a_write() {
        let kinds =
            decode_records(&[encode_record(KIND_OPEN, 0, OPEN_READ | OPEN_WRITE, b"\0f\0\0\0")])
                .unwrap();
        let [EventKind::File(read), EventKind::File(write)] = &kinds[..] else {
            panic!("{kinds:?}")
        };
        assert_eq!((read.op, write.op), (FileOp::Read, FileOp::Write));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

        #[test]
        fn arbitrary_records_yield_absolute_paths_or_an_error(
            record_fields in prop::collection::vec((
                0..17u32,
                prop_oneof![-20..8i64, any::<i64>()],
                prop_oneof![0..32i64, any::<i64>()],
                prop::collection::vec(prop_oneof![Just(0u8), Just(b'.'), Just(b'/'), any::<u8>()], 0..40),
            ), 1..4)
        ) {
            let records: Vec<_> = record_fields.iter().map(|(kind, first_value, second_value, tail)| encode_record(*kind, *first_value, *second_value, tail)).collect();
            for kind in decode_records(&records).unwrap_or_default() {
                if let EventKind::File(file) = kind {
                    prop_assert!(file.path.starts_with('/'));
                }
            }
        }
    }
}
