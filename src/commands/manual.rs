//! `alibi completions` and `man`.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use clap_complete::Shell;

use crate::help::build_command;

pub fn print_completions(shell: Shell) -> Result<()> {
    // `generate` panics on a write error, such as a closed pipe, so it writes to a buffer.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut build_command(), "alibi", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}

pub fn write_man_pages(directory: &Path) -> Result<()> {
    fs_err::create_dir_all(directory)?;
    clap_mangen::generate_to(build_command(), directory)
        .with_context(|| format!("cannot write the man pages to {}", directory.display()))
}
