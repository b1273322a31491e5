//! Finds the retests of a run. A retest is named `retest-RUN_ID-SUFFIX`, so a directory listing
//! finds it, also after an import. A rerun is named likewise. Only its signed record is trusted.

use std::io;

use alibi_schemas::Retest;

use crate::{Integrity, Result, RunDirectory, RunReader, RunStore, generate_random_bytes};

const NAME_PREFIX: &str = "retest-";
const RERUN_NAME_PREFIX: &str = "rerun-";
const RUN_ID_LENGTH: usize = 12;
const SUFFIX_LENGTH: usize = 4;

impl RunDirectory {
    /// The id of the run that this is a retest of, according to its name.
    pub fn retested_run_id(&self) -> Option<&str> {
        self.parse_derived_name(NAME_PREFIX)
    }

    /// The id of the run that this is a rerun of, according to its name.
    pub fn rerun_original_id(&self) -> Option<&str> {
        self.parse_derived_name(RERUN_NAME_PREFIX)
    }

    /// Returns whether this is a retest or a rerun, which is no task of its own.
    pub fn is_derived(&self) -> bool {
        self.retested_run_id().or(self.rerun_original_id()).is_some()
    }

    fn parse_derived_name(&self, prefix: &str) -> Option<&str> {
        let (run_id, suffix) = self.name.as_deref()?.strip_prefix(prefix)?.split_once('-')?;
        let is_hex = |text: &str, length| {
            text.len() == length && text.bytes().all(|byte| byte.is_ascii_hexdigit())
        };
        (is_hex(run_id, RUN_ID_LENGTH) && is_hex(suffix, SUFFIX_LENGTH)).then_some(run_id)
    }
}

impl RunStore {
    /// Returns a random name for a retest of the run `run_id`.
    pub fn generate_retest_name(run_id: &str) -> io::Result<String> {
        Self::generate_derived_name(NAME_PREFIX, run_id)
    }

    /// Returns a random name for a rerun of the run `run_id`, which can be any imported run's id.
    pub fn generate_rerun_name(run_id: &str) -> io::Result<String> {
        let digits = String::from_iter(run_id.chars().filter(char::is_ascii_hexdigit));
        let digits = format!("{digits:0>RUN_ID_LENGTH$.RUN_ID_LENGTH$}");
        Self::generate_derived_name(RERUN_NAME_PREFIX, &digits)
    }

    fn generate_derived_name(prefix: &str, run_id: &str) -> io::Result<String> {
        let suffix = u16::from_ne_bytes(generate_random_bytes()?);
        Ok(format!("{prefix}{run_id}-{suffix:0SUFFIX_LENGTH$x}"))
    }

    /// Returns the completed retests of `run` that a trusted key sealed and that continue its hash
    /// chain, oldest first.
    pub fn list_retests(&self, run: &RunReader) -> Result<Vec<Retest>> {
        let mut directories = self.list_directories()?;
        directories.retain(|directory| directory.retested_run_id() == Some(&run.plan().id));
        if directories.is_empty() {
            return Ok(Vec::new());
        }
        let trusted_signers = self.keys().list_trusted_signers()?;
        let readers = directories.iter().filter_map(|directory| directory.open().ok());
        let verified_readers = readers.filter(|reader| {
            let is_trusted = matches!(
                reader.verify_signatures(),
                Ok((Integrity::Sealed, Some(signer))) if signer.is_in(&trusted_signers)
            );
            // A redacted copy is sealed by whoever exported it, not by the store that ran it.
            is_trusted
                && reader.plan().redaction.is_none()
                && reader.plan().parent.as_ref().is_some_and(|parent| {
                    parent.event_count == run.event_count() && run.is_ancestor_at(parent)
                })
        });
        Ok(verified_readers.filter_map(|reader| reader.to_retest()).collect())
    }
}

impl RunReader {
    /// Returns `None` unless this run is a retest that has an outcome.
    pub fn to_retest(&self) -> Option<Retest> {
        let plan = self.plan();
        Some(Retest {
            id: plan.id.clone(),
            run: plan.parent.as_ref()?.run.clone(),
            plan: *plan.retest.clone()?,
            outcome: *self.summary().ending?.retest?,
        })
    }
}

#[cfg(test)]
mod tests {
    use alibi_schemas::{EndCause, ParentCheckpoint, RetestOutcome, RunEnd, RunPlan};

    use super::*;

    fn create_run(store: &RunStore, plan: RunPlan, outcome: Option<RetestOutcome>) -> RunDirectory {
        let id = RunStore::generate_id().unwrap();
        let writer = store.create_run(RunPlan { id: id.clone(), ..plan }, None).unwrap();
        let end = RunEnd::new(EndCause::Finished, None, None);
        writer.finish(RunEnd { retest: outcome.map(Box::new), ..end }).unwrap();
        store.find_run(&id).unwrap()
    }

    fn create_retest(store: &RunStore, parent: ParentCheckpoint) -> RunDirectory {
        let plan = RunPlan {
            name: Some(RunStore::generate_retest_name(&parent.run).unwrap()),
            parent: Some(parent),
            retest: Some(Box::default()),
            ..RunPlan::default()
        };
        create_run(store, plan, Some(RetestOutcome::inconclusive("no test ran".into())))
    }

    #[test]
    fn only_trusted_and_chained_retests_are_listed() {
        let directory = tempfile::tempdir().unwrap();
        let store = RunStore::new(directory.path().join("store"));
        let run = create_run(&store, RunPlan::default(), None);
        let reader = run.open().unwrap();
        assert_eq!(store.list_retests(&reader).unwrap(), []);

        let parent = ParentCheckpoint {
            checkpoint: run.id.clone(),
            name: None,
            digest: String::new(),
            run: run.id.clone(),
            event_count: reader.event_count(),
            chain_head: reader.format_chain_head(),
        };
        let valid = create_retest(&store, parent.clone());
        create_retest(&store, ParentCheckpoint { chain_head: "0".repeat(64), ..parent.clone() });
        let untrusted = create_retest(&RunStore::new(directory.path().join("other")), parent);
        let file_name = untrusted.path.file_name().unwrap();
        fs_err::rename(&untrusted.path, run.path.with_file_name(file_name)).unwrap();

        let retests = store.list_retests(&reader).unwrap();
        assert_eq!(Vec::from_iter(retests.iter().map(|retest| &retest.id)), [&valid.id]);
        assert_eq!(retests[0].outcome.to_string(), "cannot tell: no test ran");
        assert_eq!(store.list_directories().unwrap().len(), 4);
        assert_eq!(store.find_run("last").unwrap(), run);
    }
}
