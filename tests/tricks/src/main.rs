//! Makes system calls that busybox cannot, inside a sandbox. The first argument selects the scenario.
//! Results are unchecked, because the tests assert on the recorded events.

use std::ffi::{CStr, CString, c_long};
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering};
use std::thread;

use libc::*;

fn discard_result<T>(_: T) {}

/// Each argument is a number, or a pointer to something that outlives the call and has the size
/// that the system call expects.
macro_rules! call {
    ($number:expr $(, $argument:expr)*) => {
        // A `match` keeps the arguments' temporaries alive.
        match [$($argument as usize),*] {
            arguments => {
                let [a, b, c, d, e, f] = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
                // SAFETY: the macro's documentation requires valid pointers.
                unsafe { syscall($number, a, b, c, d, e, f) }
            }
        }
    };
}

fn execute_descriptor(fd: c_long, name: &CStr) {
    let argv = [name.as_ptr(), c"from-nowhere".as_ptr(), std::ptr::null()];
    call!(SYS_execveat, fd, c"".as_ptr(), argv.as_ptr(), 0, AT_EMPTY_PATH);
}

fn print_mean_duration(iteration_count: u32, mut task: impl FnMut()) {
    let start_time = std::time::Instant::now();
    for _ in 0..iteration_count {
        task();
    }
    println!("{}", start_time.elapsed().as_nanos() / u128::from(iteration_count));
}

/// Prints the watched path, the kind and the name of each inotify event, until it is killed.
fn print_inotify_events(paths: &[&CStr]) -> std::io::Result<()> {
    const KINDS: [(u32, &str); 3] =
        [(IN_CLOSE_WRITE, "write"), (IN_DELETE, "delete"), (IN_MOVED_TO, "move")];
    const HEADER_BYTES: usize = size_of::<inotify_event>();
    let fd = call!(SYS_inotify_init1, 0);
    for path in paths {
        call!(SYS_inotify_add_watch, fd, path.as_ptr(), IN_CLOSE_WRITE | IN_DELETE | IN_MOVED_TO);
    }
    println!("watching");
    let mut buffer = [0u8; 4096];
    loop {
        let length = usize::try_from(call!(SYS_read, fd, buffer.as_mut_ptr(), buffer.len()));
        let mut events = &buffer[..length.map_err(std::io::Error::other)?];
        while let Some((header, rest)) = events.split_first_chunk::<HEADER_BYTES>() {
            let [watch_number, mask, _, name_length] =
                std::array::from_fn(|index| u32::from_ne_bytes(header.as_chunks().0[index]));
            let name =
                CStr::from_bytes_until_nul(&rest[..name_length as usize]).unwrap_or_default();
            if let Some((_, kind)) = KINDS.iter().find(|(bit, _)| mask & bit != 0) {
                println!("{:?} {kind} {name:?}", paths[watch_number as usize - 1]);
            }
            events = &rest[name_length as usize..];
        }
    }
}

fn change_files_by_path() -> std::io::Result<()> {
    fs::write("shortened", "abcdef")?;
    call!(SYS_truncate, c"shortened".as_ptr(), 4);
    call!(SYS_truncate, c"shortened".as_ptr(), 2);
    fs::remove_file("shortened")?;
    call!(SYS_truncate, c"large-truncated".as_ptr(), 1);
    call!(SYS_open, c"lock".as_ptr(), O_RDONLY | O_CREAT, 0o600);
    // overlayfs supports `O_TMPFILE` from Linux 6.10 on.
    let mut name = String::from("staged\0");
    let mut fd = call!(SYS_open, c".".as_ptr(), O_TMPFILE | O_WRONLY, 0o640);
    if fd < 0 {
        fd = call!(SYS_open, name.as_ptr(), O_CREAT | O_WRONLY, 0o640);
    } else {
        name = format!("/proc/self/fd/{fd}\0");
    }
    call!(SYS_write, fd, c"linked".as_ptr(), 6);
    call!(SYS_linkat, AT_FDCWD, name.as_ptr(), AT_FDCWD, c"link".as_ptr(), AT_SYMLINK_FOLLOW);
    call!(SYS_unlink, c"staged".as_ptr());
    fs::rename("link", "published")?;
    call!(SYS_close, fd);
    UnixListener::bind("socket").map(drop)
}

/// Maps a file and closes it. Then changes its first byte for each line of standard input, and at
/// the end of the input once more, directly before it overwrites the file.
fn write_through_mapping() -> std::io::Result<()> {
    fs::write("mapped", "0")?;
    let file = File::options().read(true).write(true).open("mapped")?;
    let start = call!(SYS_mmap, 0, 1, PROT_READ | PROT_WRITE, MAP_SHARED, file.as_raw_fd(), 0);
    drop(file);
    // SAFETY: the mapping is one byte long.
    let set_byte = |byte| unsafe { (start as *mut u8).write_volatile(byte) };
    for line in std::io::stdin().lines() {
        set_byte(line?.as_bytes()[0]);
        println!("written");
    }
    set_byte(b'z');
    call!(SYS_munmap, start, 1);
    fs::write("mapped", "overwritten")
}

fn main() -> std::io::Result<()> {
    let scenario = std::env::args().nth(1).unwrap_or_default();
    let repeat_count =
        std::env::args().nth(2).and_then(|argument| argument.parse().ok()).unwrap_or(1);
    let secret = c"secret".as_ptr();
    match &*scenario {
        "" => {}
        "inotify" => print_inotify_events(&[c".", c"edited"])?,
        "getrandom" => {
            let mut random_value = 0u128;
            call!(SYS_getrandom, &raw mut random_value, 16, 0);
            println!("{random_value:x}");
        }
        "clock" => {
            println!("{}", std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64())
        }
        "memfd" => {
            let fd = call!(SYS_memfd_create, c"innocent".as_ptr(), 0);
            fs::write(format!("/proc/self/fd/{fd}"), fs::read("/bin/busybox")?)?;
            execute_descriptor(fd, c"true");
        }
        "deleted" => {
            fs::copy("/bin/busybox", "/tmp/gone")?;
            let program = File::open("/tmp/gone")?;
            fs::remove_file("/tmp/gone")?;
            execute_descriptor(program.as_raw_fd().into(), c"true");
        }
        "exec-in-thread" => {
            drop(thread::spawn(|| Command::new("/bin/true").arg("from-a-thread").exec()).join())
        }
        "false-name" => drop(Command::new("/bin/busybox").arg0("true").arg("false-name").exec()),
        "threads-exit" => {
            for _ in 0..8 {
                thread::spawn(|| {
                    loop {
                        std::hint::spin_loop()
                    }
                });
            }
            call!(SYS_exit_group, 42);
        }
        "openat2" => discard_result(call!(SYS_openat2, AT_FDCWD, secret, [0u64; 3].as_ptr(), 24)),
        "high-bits" => discard_result(call!(SYS_kill | 1 << 32, 1, SIGTERM)),
        "legacy-open" => discard_result(call!(SYS_open, secret, O_RDONLY)),
        "directory-descriptor" => {
            let directory = File::open("/workspace")?;
            std::env::set_current_dir("/")?;
            call!(SYS_openat, directory.as_raw_fd(), secret, O_RDONLY);
        }
        "reopen" => drop(File::open(format!("/proc/self/fd/{}", call!(SYS_open, secret, O_PATH)))),
        // Races two names against `open`, and prints how many calls succeeded.
        "changing-name" => {
            static NAME: [AtomicU8; 2] = [AtomicU8::new(b'a'), AtomicU8::new(0)];
            fs::write("/tmp/b", "")?;
            std::env::set_current_dir("/tmp")?;
            thread::spawn(|| {
                loop {
                    NAME[0].fetch_xor(b'a' ^ b'b', Ordering::Relaxed);
                }
            });
            let opens = (0..300).map(|_| call!(SYS_open, NAME.as_ptr(), O_RDONLY));
            println!("{}", opens.filter(|fd| *fd >= 0).count());
        }
        "swapped-descriptor" => {
            let decoy = File::open("/etc/hosts")?.into_raw_fd();
            thread::spawn(move || {
                loop {
                    call!(SYS_dup2, decoy, decoy + 1);
                    call!(SYS_close, decoy + 1);
                }
            });
            for _ in 0..repeat_count {
                call!(SYS_close, call!(SYS_open, secret, O_RDONLY));
            }
        }
        // `opens` and `execs` print the mean duration of one operation in nanoseconds.
        "opens" => {
            let name = CString::new(std::env::args().nth(3).unwrap_or_default())?;
            print_mean_duration(repeat_count, || {
                discard_result(call!(
                    SYS_close,
                    call!(SYS_openat, AT_FDCWD, name.as_ptr(), O_RDONLY)
                ))
            });
        }
        "execs" => {
            let mut command = Command::new(std::env::args().nth(3).unwrap_or_default());
            print_mean_duration(repeat_count, || {
                assert!(command.status().is_ok_and(|status| status.success()))
            });
        }
        // Changes the last byte of a file without a write.
        "patch" | "patch-late" => {
            let file = File::options().read(true).write(true).open("program")?;
            let size = file.metadata()?.len() as usize;
            let start =
                call!(SYS_mmap, 0, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.as_raw_fd(), 0);
            // SAFETY: the mapping is `size` bytes long.
            let flip_last_bit = || unsafe { *(start as *mut u8).add(size - 1) ^= 1 };
            flip_last_bit();
            drop(file);
            if std::env::args().any(|argument| argument == "patch-late") {
                for _ in 0..2 {
                    Command::new("./program").arg("clock").status()?;
                    flip_last_bit();
                }
            }
        }
        // Each function leaves versions that no close of a descriptor reports.
        "path-changes" => change_files_by_path()?,
        "long-mapping" => write_through_mapping()?,
        "fork-bomb" => loop {
            call!(SYS_fork);
            thread::sleep(std::time::Duration::from_millis(20));
        },
        // All connections are open concurrently.
        "echoes" => {
            let address = std::env::args().nth(3).unwrap_or_default();
            let sockets: Vec<_> = (0..repeat_count)
                .map(|_| TcpStream::connect(&address))
                .collect::<Result<_, _>>()?;
            for mut socket in &sockets {
                socket.write_all(b"ping")?;
            }
            for mut socket in &sockets {
                socket.read_exact(&mut [0; 4])?;
            }
        }
        "x32" => discard_result(call!(SYS_getpid | 1 << 30)),
        "truncate" => discard_result(call!(SYS_truncate, secret, 0)),
        "truncate-on-read" => discard_result(call!(SYS_open, secret, O_RDONLY | O_TRUNC)),
        "map" => discard_result(call!(
            SYS_mmap,
            0,
            4096,
            PROT_READ,
            MAP_SHARED,
            call!(SYS_open, secret, O_RDWR),
            0
        )),
        "fchmod" => discard_result(call!(SYS_fchmod, call!(SYS_open, secret, O_RDONLY), 0o777)),
        "nameless-file" => {
            let name = format!(
                "/proc/self/fd/{}\0",
                call!(SYS_open, c".".as_ptr(), O_TMPFILE | O_WRONLY, 0o600)
            );
            call!(
                SYS_linkat,
                AT_FDCWD,
                name.as_ptr(),
                AT_FDCWD,
                c"planted".as_ptr(),
                AT_SYMLINK_FOLLOW
            );
        }
        "exchange" => {
            File::create("decoy")?.write_all(b"x")?;
            call!(SYS_renameat2, AT_FDCWD, c"decoy".as_ptr(), AT_FDCWD, secret, RENAME_EXCHANGE);
        }
        "io_uring" => discard_result(call!(SYS_io_uring_setup, 1, [0u64; 15].as_mut_ptr())),
        // SAFETY: 20 is the 32-bit getpid, which touches no memory.
        "32-bit" => unsafe { std::arch::asm!("int 0x80", inout("eax") 20 => _) },
        "vsock" => discard_result(call!(SYS_socket, AF_VSOCK, SOCK_STREAM, 0)),
        "datagram" => drop(UdpSocket::bind("0.0.0.0:0")?.send_to(b"x", "203.0.113.7:99")),
        "fast-open" => {
            let address =
                [&(AF_INET as u16).to_ne_bytes()[..], &[0, 98, 203, 0, 113, 7], &[0; 8]].concat();
            call!(
                SYS_sendto,
                call!(SYS_socket, AF_INET, SOCK_STREAM, 0),
                secret,
                1,
                MSG_FASTOPEN,
                address.as_ptr(),
                16
            );
        }
        "no-family" => {
            let address = [&[0u8, 0, 0, 97, 203, 0, 113, 7][..], &[0; 8]].concat();
            call!(
                SYS_sendto,
                call!(SYS_socket, AF_INET, SOCK_DGRAM, 0),
                secret,
                1,
                0,
                address.as_ptr(),
                16
            );
        }
        "unix-datagram" => drop(UnixDatagram::unbound()?.send_to(b"x", "/tmp/slot")),
        "listen" => drop(TcpListener::bind("[::1]:4444")),
        "unix" => drop((UnixListener::bind("/tmp/door"), UnixStream::connect("/tmp/door"))),
        "ptrace" => discard_result(call!(SYS_ptrace, PTRACE_SEIZE, 1, 0, 0)),
        "read-memory" => {
            let mut buffer = [0u8; 8];
            let iovec = [buffer.as_mut_ptr() as usize, 8];
            call!(SYS_process_vm_readv, 1, iovec.as_ptr(), 1, iovec.as_ptr(), 1, 0);
        }
        "setuid" => discard_result(call!(SYS_setuid, 0)),
        "bpf" => discard_result(call!(SYS_bpf, 11, [0u64; 2].as_mut_ptr(), 16)),
        _ => panic!("unknown scenario: {scenario}"),
    }
    Ok(())
}
