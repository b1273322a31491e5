//! Lists the processes of a frozen workload, with their open and mapped files.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use alibi_schemas::wire::{MAX_FRAME_BYTES, ProcessListing, ProcessListingEntry};

const MAX_PROC_FILE_BYTES: u64 = 256 << 10;
const MAX_OPEN_PATH_COUNT: usize = 256;

/// Processes that do not fit in half a frame are only counted.
pub fn list_workload_processes() -> io::Result<ProcessListing> {
    let mut listing = ProcessListing::default();
    let mut remaining_bytes = MAX_FRAME_BYTES / 2;
    let entries = fs_err::read_dir("/proc")?.flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    for process in pids.filter_map(|pid| read_process(pid).ok().flatten()) {
        let encoded_bytes = estimate_encoded_bytes(&process);
        if encoded_bytes <= remaining_bytes {
            remaining_bytes -= encoded_bytes;
            listing.processes.push(process);
        } else {
            listing.omitted_count += 1;
        }
    }
    Ok(listing)
}

fn estimate_encoded_bytes(process: &ProcessListingEntry) -> usize {
    let ProcessListingEntry { exe, cwd, argv, environment, open_paths, mapped_paths, .. } = process;
    let fields = [exe, cwd, argv, environment].into_iter().chain(open_paths).chain(mapped_paths);
    fields.map(|field| field.len() + 8).sum()
}

/// Returns `None` for a process outside the workload, and an error for a zombie, which has no `exe`.
fn read_process(pid: u32) -> io::Result<Option<ProcessListingEntry>> {
    let directory = Path::new("/proc").join(pid.to_string());
    let read_file = |name| -> io::Result<_> {
        let mut bytes = Vec::new();
        File::open(directory.join(name))?.take(MAX_PROC_FILE_BYTES).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    let read_symlink =
        |path: &Path| fs::read_link(path).map(|target| target.into_os_string().into_vec());
    if !read_file("cgroup")?.starts_with(b"0::/workload/") {
        return Ok(None);
    }
    let status = String::from_utf8_lossy_owned(read_file("status")?);
    let ppid = status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok());
    let fds = fs::read_dir(directory.join("fd"))?.flatten();
    let open_paths: BTreeSet<_> = fds.flat_map(|fd| read_symlink(&fd.path())).collect();
    let mapped_paths: BTreeSet<_> = read_file("maps")?
        .split(|byte| *byte == b'\n')
        .filter_map(|line| Some(line[line.iter().position(|byte| *byte == b'/')?..].to_vec()))
        .collect();
    Ok(Some(ProcessListingEntry {
        pid,
        ppid: ppid.unwrap_or(0),
        exe: read_symlink(&directory.join("exe"))?.into(),
        cwd: read_symlink(&directory.join("cwd"))?.into(),
        argv: read_file("cmdline")?.into(),
        environment: read_file("environ")?.into(),
        open_paths: open_paths.into_iter().take(MAX_OPEN_PATH_COUNT).map(Into::into).collect(),
        mapped_paths: mapped_paths.into_iter().map(Into::into).collect(),
    }))
}
