//! Selects the runs that a retention rule deletes.

use std::collections::HashMap;
use std::time::Duration;

use alibi_schemas::{RunState, RunSummary, Timestamp};

use crate::{BlobSelection, Result, RunDirectory, RunStore};

/// Traces are kept, because the diff needs them.
const DELETED_BLOBS: BlobSelection =
    BlobSelection { traces: false, content: true, bodies: true, output: true };

/// A run expires if it exceeds any of the limits. A live run never expires, but counts towards them.
#[derive(Clone, Copy, Debug, Default)]
pub struct RetentionRule {
    /// The time since the run's last event.
    pub max_age: Option<Duration>,
    /// The number of newest runs to keep.
    pub max_run_count: Option<usize>,
    /// The total size of the newest runs to keep.
    pub max_total_bytes: Option<u64>,
    /// Deletes only an expired run's file content, HTTP bodies and output.
    pub deletes_blobs_only: bool,
}

/// A run that a [`RetentionPlan`] deletes, or deletes the blobs of.
#[derive(Debug)]
pub struct ExpiredRun {
    pub summary: RunSummary,
    pub directory: RunDirectory,
    pub reclaimed_bytes: u64,
}

/// The deletions that a [`RetentionRule`] requires. Nothing is deleted until it is executed.
#[derive(Debug)]
pub struct RetentionPlan {
    runs: Vec<ExpiredRun>,
    deletes_blobs_only: bool,
}

impl RetentionRule {
    /// Selects the expired runs in `store`, except those for which `should_keep` returns true. It is
    /// called only for runs that would otherwise be selected, since it can be slow.
    pub fn build_plan(
        &self,
        store: &RunStore,
        now: Timestamp,
        mut should_keep: impl FnMut(&RunDirectory) -> bool,
    ) -> Result<RetentionPlan> {
        let directories: HashMap<_, _> =
            store.list_directories()?.into_iter().map(|run| (run.id.clone(), run)).collect();
        let mut total_bytes = 0;
        let mut newer_run_count = 0;
        let mut runs = Vec::new();
        for summary in store.list_summaries()? {
            let Some(directory) = directories.get(&summary.id) else { continue };
            let run_bytes = directory.compute_size();
            total_bytes += run_bytes;
            let run_count = newer_run_count + 1;
            // A retest or a rerun must not displace its original run.
            newer_run_count += usize::from(!directory.is_derived());
            let age = now.duration_since(summary.updated);
            if summary.state == RunState::Live || !self.is_exceeded(age, run_count, total_bytes) {
                continue;
            }
            let reclaimed_bytes = if self.deletes_blobs_only {
                directory.compute_blob_size(DELETED_BLOBS)?
            } else {
                run_bytes
            };
            if (self.deletes_blobs_only && reclaimed_bytes == 0) || should_keep(directory) {
                continue;
            }
            runs.push(ExpiredRun { summary, directory: directory.clone(), reclaimed_bytes });
        }
        Ok(RetentionPlan { runs, deletes_blobs_only: self.deletes_blobs_only })
    }

    /// `run_count` and `total_bytes` include the run and all newer runs.
    fn is_exceeded(&self, age: Duration, run_count: usize, total_bytes: u64) -> bool {
        self.max_age.is_some_and(|max_age| age > max_age)
            || self.max_run_count.is_some_and(|max_count| run_count > max_count)
            || self.max_total_bytes.is_some_and(|max_bytes| total_bytes > max_bytes)
    }
}

impl RetentionPlan {
    /// Newest first.
    pub fn runs(&self) -> &[ExpiredRun] {
        &self.runs
    }

    pub fn execute(&self, store: &RunStore) -> Result<()> {
        if self.deletes_blobs_only {
            for run in &self.runs {
                run.directory.delete_blobs(DELETED_BLOBS)?;
            }
        } else if !self.runs.is_empty() {
            let directories: Vec<_> = self.runs.iter().map(|run| run.directory.clone()).collect();
            store.remove_runs(&directories)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use alibi_schemas::{EndCause, RunEnd, RunPlan};

    use super::*;
    use crate::RunWriter;

    fn create_run(store: &RunStore, name: &str) -> RunWriter {
        let id = RunStore::generate_id().unwrap();
        store
            .create_run(RunPlan { id, name: Some(name.into()), ..RunPlan::default() }, None)
            .unwrap()
    }

    #[test]
    fn each_limit_is_inclusive() {
        let max_age = Duration::from_secs(60);
        let rule = RetentionRule {
            max_age: Some(max_age),
            max_run_count: Some(2),
            max_total_bytes: Some(100),
            deletes_blobs_only: false,
        };
        assert!(!rule.is_exceeded(max_age, 2, 100));
        assert!(rule.is_exceeded(max_age * 2, 2, 100));
        assert!(rule.is_exceeded(max_age, 3, 100));
        assert!(rule.is_exceeded(max_age, 2, 101));
        assert!(!RetentionRule::default().is_exceeded(Duration::MAX, usize::MAX, u64::MAX));
    }

    #[test]
    fn plan_excludes_live_and_kept_runs() {
        let directory = tempfile::tempdir().unwrap();
        let store = RunStore::new(directory.path().join("store"));
        for name in ["expired", "kept"] {
            create_run(&store, name).finish(RunEnd::new(EndCause::Finished, None, None)).unwrap();
        }
        let _live_writer = create_run(&store, "live");
        let rule = RetentionRule { max_run_count: Some(0), ..RetentionRule::default() };
        let should_keep = |run: &RunDirectory| run.name.as_deref() == Some("kept");
        let plan = rule.build_plan(&store, SystemTime::now().into(), should_keep).unwrap();
        assert_eq!(Vec::from_iter(plan.runs().iter().map(|run| run.summary.label())), ["expired"]);

        assert!(store.find_run("expired").is_ok());
        plan.execute(&store).unwrap();
        assert!(store.find_run("expired").is_err());
        assert_eq!(store.list_directories().unwrap().len(), 2);
    }
}
