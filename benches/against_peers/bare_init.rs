//! A minimal guest init: for each byte from the host, it runs one program and writes one byte back.
#![allow(unsafe_code, reason = "it is built with no crates, and std has neither call")]

use std::ffi::{CStr, c_char, c_int, c_long};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::process::Command;
use std::time::Duration;

unsafe extern "C" {
    fn mount(
        source: *const c_char,
        target: *const c_char,
        filesystem_type: *const c_char,
        flags: u64,
        data: usize,
    ) -> c_int;
    fn syscall(number: c_long, ...) -> c_long;
}

fn mount_filesystem(source: &CStr, target: &CStr, filesystem_type: &CStr, flags: u64) {
    // SAFETY: the strings outlive the call.
    let status =
        unsafe { mount(source.as_ptr(), target.as_ptr(), filesystem_type.as_ptr(), flags, 0) };
    assert_eq!(status, 0);
}

fn main() -> io::Result<()> {
    const FINIT_MODULE: c_long = 313;
    const READ_ONLY: u64 = 1;
    mount_filesystem(c"dev", c"/dev", c"devtmpfs", 0);
    let mut modules: Vec<_> = fs::read_dir("/modules")?.flatten().map(|file| file.path()).collect();
    modules.sort();
    for module in modules {
        // SAFETY: the call takes a descriptor, a string and flags.
        unsafe { syscall(FINIT_MODULE, File::open(module)?.as_raw_fd(), c"".as_ptr(), 0) };
    }
    mount_filesystem(c"/dev/vda", c"/modules", c"erofs", READ_ONLY);
    std::thread::sleep(Duration::from_millis(300));
    let mut port = File::options().read(true).write(true).open("/dev/vport3p1")?;
    std::os::unix::fs::chroot("/modules")?;
    loop {
        port.read_exact(&mut [0])?;
        port.write_all(&[u8::from(Command::new("/bin/true").status()?.success())])?;
    }
}
