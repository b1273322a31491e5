//! Runs a closure in a confined child process and returns its output.

use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork, getpid};

use super::confinement::{ResourceLimits, confine_process};

const MAX_OUTPUT_BYTES: usize = 16 << 20;
const EXIT_FAILURE: i32 = 1;
const EXIT_CONFINEMENT_FAILED: i32 = 2;

#[derive(Debug, thiserror::Error)]
pub(super) enum ChildError {
    #[error("cannot run the analysis process: {0}")]
    Io(#[from] io::Error),
    #[error("cannot confine the analysis process: it requires seccomp, close_range and /proc")]
    Confinement,
    #[error("analysis process failed with exit code {0}")]
    ExitCode(i32),
    #[error("analysis process crashed or exceeded a resource limit ({0})")]
    Signal(Signal),
    #[error("analysis timed out")]
    Timeout,
    #[error("analysis output exceeds {MAX_OUTPUT_BYTES} bytes")]
    OutputTooLarge,
    #[error("analysis output is invalid")]
    InvalidOutput,
}

/// Returns the result of `compute_output`, which is untrusted and may be truncated. The child is killed at `deadline`.
///
/// `compute_output` can use only private memory. It must not need a lock that another thread may hold.
#[expect(unsafe_code)]
pub(super) fn run_in_child(
    limits: ResourceLimits,
    deadline: Instant,
    compute_output: impl FnOnce() -> io::Result<Vec<u8>>,
) -> Result<Vec<u8>, ChildError> {
    if Instant::now() >= deadline {
        return Err(ChildError::Timeout);
    }
    // The first hasher of each type takes a lock or calls `getrandom` to obtain its seed.
    std::hint::black_box((foldhash::fast::RandomState::default(), std::hash::RandomState::new()));
    let (reader, mut writer) = io::pipe()?;
    let parent_pid = getpid();
    // SAFETY: the C library keeps its allocator usable after `fork`, and the child needs no other lock. If it did
    // wait for one, the seccomp filter would kill it. It never returns or unwinds into the caller's frames.
    let ForkResult::Parent { child } = unsafe { fork() }.map_err(io::Error::from)? else {
        let exit_code = catch_unwind(AssertUnwindSafe(|| {
            // SAFETY: only `writer` is used afterwards, and `_exit` runs no destructor.
            if unsafe { confine_process(parent_pid, writer.as_raw_fd(), limits) }.is_err() {
                return EXIT_CONFINEMENT_FAILED;
            }
            compute_output()
                .and_then(|output| writer.write_all(&output))
                .map_or(EXIT_FAILURE, |()| 0)
        }));
        // SAFETY: `_exit` has no preconditions.
        unsafe { libc::_exit(exit_code.unwrap_or(EXIT_FAILURE)) }
    };
    drop(writer);
    // The child cannot call `close`, so end of file means that it has exited.
    let output = read_output(&reader, deadline).inspect_err(|_| {
        let _ = kill(child, Signal::SIGKILL);
    });
    let exit_result = wait_for_exit(child);
    output.and_then(|output| exit_result.map(|()| output))
}

fn read_output(mut reader: &PipeReader, deadline: Instant) -> Result<Vec<u8>, ChildError> {
    let mut output = Vec::new();
    let mut buffer = [0; 16 << 10];
    loop {
        let remaining =
            deadline.checked_duration_since(Instant::now()).ok_or(ChildError::Timeout)?;
        let timeout = PollTimeout::try_from(remaining).unwrap_or(PollTimeout::MAX);
        match poll(&mut [PollFd::new(reader.as_fd(), PollFlags::POLLIN)], timeout) {
            Ok(0) | Err(Errno::EINTR) => continue,
            result => result.map_err(io::Error::from)?,
        };
        match reader.read(&mut buffer)? {
            0 => return Ok(output),
            length if output.len() + length > MAX_OUTPUT_BYTES => {
                return Err(ChildError::OutputTooLarge);
            }
            length => output.extend_from_slice(&buffer[..length]),
        }
    }
}

fn wait_for_exit(child: Pid) -> Result<(), ChildError> {
    loop {
        return match waitpid(child, None) {
            // ECHILD: the caller ignores SIGCHLD, so the status is lost. Incomplete output then fails to decode.
            Ok(WaitStatus::Exited(_, 0)) | Err(Errno::ECHILD) => Ok(()),
            Ok(WaitStatus::Exited(_, EXIT_CONFINEMENT_FAILED)) => Err(ChildError::Confinement),
            Ok(WaitStatus::Exited(_, exit_code)) => Err(ChildError::ExitCode(exit_code)),
            Ok(WaitStatus::Signaled(_, signal, _)) => Err(ChildError::Signal(signal)),
            Ok(_) | Err(Errno::EINTR) => continue,
            Err(errno) => Err(ChildError::Io(errno.into())),
        };
    }
}

#[cfg(test)]
mod tests {
    use std::hint::{black_box, spin_loop};
    use std::time::Duration;

    use super::*;

    const LIMITS: ResourceLimits = ResourceLimits { cpu_seconds: 1, memory_bytes: 256 << 20 };

    fn run_closure(compute_output: impl FnOnce() -> Vec<u8>) -> Result<Vec<u8>, ChildError> {
        run_in_child(LIMITS, Instant::now() + Duration::from_secs(120), || Ok(compute_output()))
    }

    fn loop_forever<T>() -> T {
        loop {
            spin_loop();
        }
    }

    #[test]
    fn output_is_returned_up_to_the_size_limit() {
        assert_eq!(run_closure(|| vec![7; 1 << 20]).expect("output"), vec![7; 1 << 20]);
        let result = run_closure(|| vec![0; MAX_OUTPUT_BYTES + 1]);
        assert!(matches!(result, Err(ChildError::OutputTooLarge)));
    }

    #[test]
    fn abort_and_panic_are_errors() {
        assert!(matches!(run_closure(|| std::process::abort()), Err(ChildError::Signal(_))));
        let result = run_closure(|| std::panic::resume_unwind(Box::new(())));
        // The unwinder may make a system call that the filter forbids.
        assert!(
            matches!(
                result,
                Err(ChildError::ExitCode(EXIT_FAILURE) | ChildError::Signal(Signal::SIGSYS))
            ),
            "{result:?}"
        );
    }

    #[test]
    fn infinite_loop_ends_at_the_cpu_limit_or_the_deadline() {
        let result = run_closure(loop_forever);
        assert!(matches!(result, Err(ChildError::Signal(Signal::SIGKILL))), "{result:?}");
        let result = run_in_child(LIMITS, Instant::now() + Duration::from_millis(50), loop_forever);
        assert!(matches!(result, Err(ChildError::Timeout)), "{result:?}");
    }

    #[test]
    fn unbounded_allocation_fails_at_the_memory_limit() {
        let output = run_closure(|| {
            let mut blocks = Vec::new();
            while blocks.len() < 255 {
                let mut block = Vec::<u8>::new();
                if block.try_reserve_exact(64 << 20).is_err() {
                    break;
                }
                blocks.push(black_box(block));
            }
            vec![blocks.len() as u8]
        });
        assert!(matches!(output.as_deref(), Ok([1..=4])), "{output:?}");
        let result = run_closure(|| {
            loop {
                std::mem::forget(black_box(Vec::<u8>::with_capacity(64 << 20)));
            }
        });
        assert!(matches!(result, Err(ChildError::Signal(_))), "{result:?}");
    }

    #[test]
    fn opening_a_file_fails() {
        let can_open =
            || std::fs::File::open(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml")).is_ok();
        assert!(can_open());
        assert_eq!(run_closure(|| vec![u8::from(can_open())]).expect("output"), [0]);
    }

    #[test]
    fn writing_to_an_inherited_descriptor_kills_the_child() {
        let (_reader, writer) = io::pipe().expect("pipe");
        let result = run_closure(|| vec![u8::from((&writer).write_all(b"x").is_ok())]);
        assert!(matches!(result, Err(ChildError::Signal(Signal::SIGSYS))), "{result:?}");
    }

    #[test]
    #[expect(unsafe_code)]
    fn shared_memory_is_unmapped_in_the_child() {
        let (protection, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
        // SAFETY: the kernel chooses an unused address.
        let page = unsafe { libc::mmap(std::ptr::null_mut(), 1, protection, flags, -1, 0) };
        assert_ne!(page, libc::MAP_FAILED);
        let _ = run_closure(|| {
            // SAFETY: an invalid write affects only the child.
            unsafe { page.cast::<u8>().write_volatile(1) };
            Vec::new()
        });
        // SAFETY: `page` is still mapped in this process.
        assert_eq!(unsafe { page.cast::<u8>().read_volatile() }, 0);
    }
}
