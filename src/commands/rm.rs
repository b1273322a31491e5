//! `alibi rm`.

use std::collections::BTreeSet;

use alibi_engine::{Home, kept_state, recovery, remove_log};
use anyhow::Result;

/// Resolves every name first, so that a mistyped one deletes nothing and `last` means one run.
pub fn remove_runs(home: &Home, runs: &[String]) -> Result<()> {
    let directories: BTreeSet<_> =
        runs.iter().map(|run| home.store.find_run(run)).collect::<Result<_, _>>()?;
    let directories = Vec::from_iter(directories);
    home.store.remove_runs(&directories)?;
    for directory in &directories {
        remove_log(&home.store, &directory.id);
        kept_state::remove_kept_state(&home.cache, &directory.id)?;
    }
    recovery::remove_obsolete_drives(&home.cache);
    Ok(())
}
