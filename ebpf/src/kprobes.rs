//! Attaches kprobe programs through tracefs. aya uses the kprobe PMU, which limits a kretprobe to
//! about 10 concurrent calls and drops the returns of the rest.

use std::io::{self, Write};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use alibi_schemas::error::IoContext;
use aya_obj::generated::{
    PERF_EVENT_IOC_SET_BPF, PERF_FLAG_FD_CLOEXEC, perf_event_attr, perf_type_id,
};
use fs_err::{self as fs, File};
use nix::errno::Errno;
use nix::libc;
use nix::mount::{MntFlags, MsFlags, mount, umount2};

const TRACEFS_PATH: &str = "/sys/kernel/tracing";
/// A kretprobe's `maxactive`. The kernel counts a miss for each concurrent call beyond it.
const MAX_CONCURRENT_CALL_COUNT: u32 = 2048;

/// A mount of tracefs, which lasts until this is dropped.
pub struct Tracefs(());

impl Tracefs {
    pub fn mount() -> io::Result<Self> {
        mount(Some("tracefs"), TRACEFS_PATH, Some("tracefs"), MsFlags::empty(), None::<&str>)
            .with_path("mount tracefs on", TRACEFS_PATH)?;
        Ok(Self(()))
    }

    /// Opens the table whose last column is each kprobe's miss count.
    pub fn open_profile(&self) -> io::Result<File> {
        File::open(format!("{TRACEFS_PATH}/kprobe_profile"))
    }

    /// Attaches `program` to the entry or the return of `function`, until the result is dropped.
    pub fn attach_kprobe(
        &self,
        program: BorrowedFd<'_>,
        function: &str,
        is_return: bool,
    ) -> io::Result<OwnedFd> {
        let (probe_type, event) = if is_return {
            (format!("r{MAX_CONCURRENT_CALL_COUNT}"), format!("alibi/exit_{function}"))
        } else {
            ("p".to_owned(), format!("alibi/enter_{function}"))
        };
        // Truncating this file would delete the existing probes.
        let mut definitions =
            File::options().append(true).open(format!("{TRACEFS_PATH}/kprobe_events"))?;
        definitions.write_all(format!("{probe_type}:{event} {function}\n").as_bytes())?;
        let event_id = fs::read_to_string(format!("{TRACEFS_PATH}/events/{event}/id"))?;
        attach_to_event(program, event_id.trim().parse().map_err(io::Error::other)?)
            .with_context(|| format!("attach a program to the trace event {event}"))
    }
}

impl Drop for Tracefs {
    fn drop(&mut self) {
        let _ = umount2(TRACEFS_PATH, MntFlags::MNT_DETACH);
    }
}

#[expect(unsafe_code, reason = "aya cannot attach a kprobe program to an existing trace event")]
fn attach_to_event(program: BorrowedFd<'_>, event_id: u64) -> io::Result<OwnedFd> {
    // SAFETY: every field is an integer, for which zero is valid.
    let mut attributes: perf_event_attr = unsafe { std::mem::zeroed() };
    attributes.type_ = perf_type_id::PERF_TYPE_TRACEPOINT as u32;
    attributes.size = size_of::<perf_event_attr>() as u32;
    attributes.config = event_id;
    // The program runs on every CPU, whichever one the perf event is opened for.
    let cpu = 0;
    let pid = -1;
    let group_fd = -1;
    let flags = libc::c_ulong::from(PERF_FLAG_FD_CLOEXEC);
    // SAFETY: `attributes` outlives the call, and its `size` is correct.
    let raw_fd = Errno::result(unsafe {
        libc::syscall(libc::SYS_perf_event_open, &raw const attributes, pid, cpu, group_fd, flags)
    })?;
    // SAFETY: the syscall succeeded, so `raw_fd` is open and has no other owner.
    let event = unsafe { OwnedFd::from_raw_fd(raw_fd as i32) };
    // SAFETY: both descriptors are open, and the request's argument is an integer.
    Errno::result(unsafe {
        libc::ioctl(event.as_raw_fd(), PERF_EVENT_IOC_SET_BPF.into(), program.as_raw_fd())
    })?;
    Ok(event)
}
