//! `alibi ls`.

use std::io::Write;

use alibi_recorder::RunStore;
use alibi_view::{describe, lineage};
use anyhow::Result;

use crate::output;

pub fn list_runs(store: &RunStore, json: bool) -> Result<()> {
    let runs = store.list_summaries()?;
    let mut stdout = output::lock_stdout();
    if json {
        output::write_json(&mut stdout, &runs)?;
    } else if runs.is_empty() {
        output::print_status("nothing is recorded yet; try `alibi demo`");
    } else {
        let mut rows = vec![describe::RUN_COLUMN_HEADERS.map(Into::into)];
        for (tree_prefix, run) in lineage::build_clone_tree(&runs) {
            let mut row = describe::format_run_row(run);
            row[0].insert_str(0, &tree_prefix);
            rows.push(row);
        }
        output::write_table(&mut stdout, &rows)?;
    }
    Ok(stdout.flush()?)
}
