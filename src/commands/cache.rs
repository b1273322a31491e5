//! `alibi cache`.

use std::io::{self, Write};

use alibi_engine::{Home, kept_state, recovery};
use alibi_schemas::text::format_count;
use anyhow::Result;
use bytesize::ByteSize;
use clap::Subcommand;

use crate::output;

#[derive(Subcommand)]
pub enum CacheCommand {
    /// Delete all cache entries, and the drives kept for `retest`. Live runs are not affected
    Clear,
}

pub fn run_subcommand(home: &Home, command: Option<CacheCommand>, json: bool) -> Result<()> {
    recovery::remove_obsolete_drives(&home.cache);
    let mut stdout = output::lock_stdout();
    match command {
        Some(CacheCommand::Clear) => {
            // In the other order, the drives that a state shares with an entry would count twice.
            let mut freed_bytes = kept_state::clear_kept_states(&home.cache);
            freed_bytes += home.cache.clear().map_err(alibi_engine::Error::from)?;
            writeln!(stdout, "Freed {}.", ByteSize(freed_bytes))?;
        }
        None if json => output::write_json(&mut stdout, &home.cache.list_entries())?,
        None => write_entries(&mut stdout, home)?,
    }
    Ok(stdout.flush()?)
}

fn write_entries(writer: &mut impl Write, Home { cache, .. }: &Home) -> io::Result<()> {
    let entries = cache.list_entries();
    let mut rows = Vec::new();
    for entry in &entries {
        let size = ByteSize(entry.disk_bytes).to_string();
        rows.push([entry.kind.name().into(), size, entry.path.display().to_string()]);
    }
    output::write_table(writer, &rows)?;
    let used_size = ByteSize(entries.iter().map(|entry| entry.disk_bytes).sum());
    let max_size = ByteSize(cache.max_bytes());
    writeln!(writer, "{used_size} of at most {max_size} in {}", cache.root().display())?;
    if let (run_count @ 1.., byte_count) = recovery::measure_retained_drives(cache) {
        let runs = format_count(run_count, "run");
        let size = ByteSize(byte_count);
        writeln!(writer, "{size} more for the drives of {runs} whose results are not stored yet")?;
    }
    let usage = kept_state::measure_kept_states(cache);
    if usage.state_count > 0 {
        let runs = format_count(usage.state_count, "ended run");
        writeln!(writer, "{} more for the kept state of {runs}", ByteSize(usage.disk_bytes))?;
    }
    Ok(())
}
