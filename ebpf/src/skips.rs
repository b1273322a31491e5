//! Counts the probe invocations that the kernel skipped. Each may be a lost event.

use std::io::{self, Seek};
use std::os::fd::{AsRawFd, BorrowedFd};

use fs_err::File;

/// The files stay open, since a sandbox's root may have no path to them.
#[derive(Default)]
pub struct SkipCounter {
    /// The fdinfo file of each program.
    program_statistics: Vec<File>,
    /// tracefs's `kprobe_profile`, if kprobes are attached.
    pub kprobe_profile: Option<File>,
}

impl SkipCounter {
    pub fn add_program(&mut self, program: BorrowedFd<'_>) -> io::Result<()> {
        let path = format!("/proc/self/fdinfo/{}", program.as_raw_fd());
        self.program_statistics.push(File::open(path)?);
        Ok(())
    }

    /// Returns the total since the probes were attached.
    pub fn read_total(&self) -> io::Result<u64> {
        let mut total = 0;
        for file in &self.program_statistics {
            total += read_count(file, parse_recursion_misses)?;
        }
        if let Some(file) = &self.kprobe_profile {
            total += read_count(file, parse_kprobe_misses)?;
        }
        Ok(total)
    }
}

/// An unknown format is an error: reporting zero would hide a loss.
fn read_count(mut file: &File, parse: fn(&str) -> Option<u64>) -> io::Result<u64> {
    file.rewind()?;
    let text = io::read_to_string(file)?;
    parse(&text).ok_or_else(|| io::Error::other(format!("no skip count in {text:?}")))
}

fn parse_recursion_misses(fdinfo: &str) -> Option<u64> {
    fdinfo.lines().find_map(|line| line.strip_prefix("recursion_misses:"))?.trim().parse().ok()
}

fn parse_kprobe_misses(profile: &str) -> Option<u64> {
    profile.lines().map(|line| line.split_whitespace().nth(2)?.parse::<u64>().ok()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skip_counts_are_parsed_from_both_formats() {
        let fdinfo = "run_cnt:\t0\nrecursion_misses:\t17\nverified_insns:\t310\n";
        assert_eq!(parse_recursion_misses(fdinfo), Some(17));
        assert_eq!(parse_kprobe_misses("  enter_f   900   2\n  exit_f   895   5\n"), Some(7));
    }

    #[test]
    fn a_missing_skip_count_is_not_zero() {
        assert_eq!(parse_recursion_misses("run_cnt:\t0\n"), None);
        assert_eq!(parse_kprobe_misses("  enter_f   900\n"), None);
    }
}
