//! The diff of each run in a chain of continuations.

use std::collections::HashMap;

use alibi_recorder::{RunDirectory, RunStore};
use alibi_schemas::{DiffReport, RunPlan, RunSummary};

use crate::error::Result;
use crate::follower::analyze_valid_events;
use crate::lineage::{build_clone_tree, describe_origin};

pub struct ChainRun {
    pub directory: RunDirectory,
    pub summary: RunSummary,
    pub report: DiffReport,
    /// How the run derives from its parent.
    pub origin: Option<String>,
    /// Draws the run's position in a task's tree. Empty in a linear chain.
    pub tree_prefix: String,
}

impl ChainRun {
    fn analyze(store: &RunStore, directory: RunDirectory) -> Result<Self> {
        let mut analysis = analyze_valid_events(&directory)?;
        analysis.load_retests(store)?;
        Ok(Self {
            directory,
            summary: analysis.run.summary(),
            report: analysis.compute_diff(&analysis.build_transcript()).report,
            origin: describe_origin(analysis.run.plan()),
            tree_prefix: String::new(),
        })
    }
}

/// Retests and clones of a checkpoint have a parent too, but are not steps of its task.
fn is_task_branch(plan: &RunPlan) -> bool {
    plan.continuation.is_some() || plan.rerun.is_some()
}

/// A run and the runs that it continues.
pub struct ChainReport {
    /// Each run follows its parent.
    pub runs: Vec<ChainRun>,
    /// Why `runs` does not start with the chain's first run.
    pub warning: Option<String>,
}

impl ChainReport {
    /// Analyzes every event of each run, up to `last_run`.
    pub fn from_last_run(store: &RunStore, last_run: &RunDirectory) -> Result<Self> {
        let mut directories = vec![last_run.clone()];
        let mut warning = None;
        for ancestor in last_run.open()?.list_ancestors() {
            match ancestor {
                Ok((directory, _)) => directories.push(directory),
                Err(chain_break) => warning = Some(chain_break.to_string()),
            }
        }
        let mut runs = Vec::new();
        for directory in directories.into_iter().rev() {
            runs.push(ChainRun::analyze(store, directory)?);
        }
        Ok(Self { runs, warning })
    }

    /// Analyzes the chain of `run`, and every continuation, rewind and rerun of a run in it.
    pub fn from_task_tree(store: &RunStore, run: &RunDirectory) -> Result<Self> {
        let Self { runs: chain_runs, warning } = Self::from_last_run(store, run)?;
        let mut summaries = Vec::from_iter(chain_runs.iter().map(|run| run.summary.clone()));
        let mut runs_by_id: HashMap<_, _> =
            chain_runs.into_iter().map(|run| (run.summary.id.clone(), run)).collect();
        // Oldest first, so that a parent is added before its branches.
        for summary in store.list_summaries()?.into_iter().rev() {
            if summary.parent.as_ref().is_some_and(|parent| runs_by_id.contains_key(&parent.run))
                && !runs_by_id.contains_key(&summary.id)
                && let Ok(directory) = store.find_run(&summary.id)
                && directory.open().is_ok_and(|reader| is_task_branch(reader.plan()))
            {
                runs_by_id.insert(summary.id.clone(), ChainRun::analyze(store, directory)?);
                summaries.push(summary);
            }
        }
        summaries.sort_by_key(|summary| summary.started);
        summaries.reverse();
        let runs = build_clone_tree(&summaries).into_iter().filter_map(|(tree_prefix, summary)| {
            Some(ChainRun { tree_prefix, ..runs_by_id.remove(&summary.id)? })
        });
        Ok(Self { runs: runs.collect(), warning })
    }
}
