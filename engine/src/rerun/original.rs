//! The run that a rerun repeats, and its inputs.

use alibi_assets::cache::WorkDirectory;
use alibi_assets::erofs::DriveEntry;
use alibi_policy::{MANIFEST_FILE_NAME, Policy};
use alibi_recorder::{RunDirectory, RunReader, VerifiedInputs};
use alibi_schemas::{EndCause, LimitKind, ProcessExit, RunPlan};

use crate::error::{Error, RerunProblem, Result, get_run_label};
use crate::kept_state::KeptInputs;
use crate::launch_record::LaunchRecord;

pub(super) const ARCHIVE_FILE: &str = "inputs.archive";
/// SIGHUP, SIGINT, SIGKILL and SIGTERM.
const TERMINATION_SIGNALS: [u8; 4] = [1, 2, 9, 15];

/// A run that can be rerun.
pub struct RerunSource {
    pub(super) run: RunDirectory,
    pub(super) reader: RunReader,
    /// The recorded manifest, with the rules of the personal file.
    pub(super) policy: Policy,
    pub(super) inputs: OriginalInputs,
    /// `None` for a run of a release that kept none.
    pub(super) launch: Option<LaunchRecord>,
    pub(super) stdin: Vec<u8>,
    pub(super) work_directory: WorkDirectory,
}

pub(super) enum OriginalInputs {
    /// The run was recorded in this store.
    Kept(KeptInputs),
    /// Everything about the run is untrusted.
    Imported(ImportedInputs),
}

pub(super) struct ImportedInputs {
    pub entries: Vec<DriveEntry>,
    pub screened_paths: Vec<String>,
    pub verified: VerifiedInputs,
    pub is_from_run_signer: bool,
}

/// Parses `manifest_bytes` with the rules that the personal file added to the run of `plan`.
pub(super) fn parse_with_personal_rules(manifest_bytes: &[u8], plan: &RunPlan) -> Result<Policy> {
    let personal = plan.manifest.as_ref().and_then(|manifest| manifest.personal.as_ref());
    let bytes = match personal {
        Some(record) => alibi_personal::append_rules(manifest_bytes, &record.rules),
        None => manifest_bytes.into(),
    };
    Ok(Policy::parse(MANIFEST_FILE_NAME, &bytes)?)
}

impl RerunSource {
    pub(super) fn build_error(&self, problem: RerunProblem) -> Error {
        Error::NotRerunnable { label: get_run_label(&self.run), problem }
    }

    /// Returns whether a user, a limit or a failure ended the run before its command did.
    pub fn is_interrupted(&self) -> bool {
        self.reader.summary().ending.is_none_or(|end| match (end.cause, end.exit) {
            (EndCause::Finished, Some(ProcessExit::Signal(signal))) => {
                TERMINATION_SIGNALS.contains(&signal)
            }
            (EndCause::Finished | EndCause::NotStarted, _) => false,
            (EndCause::Limit, _) => end.limit.is_none_or(|limit| limit == LimitKind::Time),
            (EndCause::Stopped | EndCause::Failed, _) => true,
        })
    }
}
