//! Checks that a run can be rerun, and opens its inputs.

use std::path::Path;

use alibi_assets::ProgressCallback;
use alibi_policy::Policy;
use alibi_recorder::{Integrity, RunDirectory, RunReader, Signer, VerifiedInputs};
use alibi_schemas::error::format_error_chain;
use alibi_schemas::text::unescape_bytes;
use alibi_schemas::{RunPlan, RunState};

use super::inputs_archive::InputsArchive;
use super::original::{
    ARCHIVE_FILE, ImportedInputs, OriginalInputs, RerunSource, parse_with_personal_rules,
};
use crate::error::{Error, RerunProblem, Result, get_run_label};
use crate::home::Home;
use crate::kept_state::KeptInputs;
use crate::launch_record::{LaunchRecord, read_input};
use crate::recovery::{is_pending, locate_results};

type OpenedInputs = Result<(OriginalInputs, Option<LaunchRecord>, Vec<u8>), RerunProblem>;

impl RerunSource {
    /// Recovers the results of a killed run first, because its drives are kept only then.
    pub fn open(home: &Home, run: &RunDirectory, progress: ProgressCallback<'_>) -> Result<Self> {
        let to_error = |problem| Error::NotRerunnable { label: get_run_label(run), problem };
        let to_damaged_error = |error: alibi_recorder::Error| {
            to_error(RerunProblem::Damaged(format_error_chain(&error)))
        };
        let reader = run.open().map_err(to_damaged_error)?;
        if reader.state() == RunState::Live {
            return Err(to_error(RerunProblem::Live));
        } else if let Some(kind) = describe_derived_run(reader.plan()) {
            return Err(to_error(RerunProblem::NotATask(kind)));
        }
        let signer = match reader.verify_signatures()? {
            (Integrity::Altered(reason), _) => return Err(to_error(RerunProblem::Damaged(reason))),
            (Integrity::Truncated { .. }, _) => {
                return Err(to_error(RerunProblem::Damaged("its events are truncated".into())));
            }
            _ if reader.plan().id != run.id => {
                return Err(to_error(RerunProblem::Damaged("its id was changed".into())));
            }
            (_, signer) => signer,
        };
        reader.check_event_blocks().map_err(to_damaged_error)?;
        let policy = match &reader.plan().manifest {
            Some(manifest) => {
                parse_with_personal_rules(&unescape_bytes(&manifest.text), reader.plan())?
            }
            None => Policy::without_manifest(),
        };

        let work_directory = home.cache.create_work_directory()?;
        let archive_path = work_directory.path.join(ARCHIVE_FILE);
        let copy_result = reader.copy_inputs(fs_err::File::create(&archive_path)?);
        let (inputs, launch, stdin) = match copy_result {
            Err(error @ alibi_recorder::Error::Corrupt { .. }) => {
                return Err(to_damaged_error(error));
            }
            Err(error) => return Err(error.into()),
            Ok(Some(_)) if reader.plan().continuation.is_some() => {
                return Err(to_error(RerunProblem::Continuation));
            }
            Ok(Some(verified)) => open_imported_inputs(&archive_path, verified, signer)?,
            Ok(None) => open_kept_inputs(home, run, &reader, signer, progress)?,
        }
        .map_err(to_error)?;
        Ok(Self { run: run.clone(), reader, policy, inputs, launch, stdin, work_directory })
    }
}

fn describe_derived_run(plan: &RunPlan) -> Option<&'static str> {
    if plan.rerun.is_some() {
        Some("a rerun")
    } else if plan.retest.is_some() {
        Some("a retest")
    } else if plan.manifest.as_ref().is_some_and(|manifest| manifest.is_setup) {
        Some("an image's set-up")
    } else if plan.accepts_requests {
        Some("a sandbox")
    } else if plan.parent.is_some() && plan.continuation.is_none() {
        Some("a clone of a checkpoint")
    } else {
        None
    }
}

fn open_imported_inputs(
    archive_path: &Path,
    verified: VerifiedInputs,
    run_signer: Option<Signer>,
) -> Result<OpenedInputs> {
    let archive = InputsArchive::from_file(fs_err::File::open(archive_path)?.into_file());
    Ok(archive.map_err(RerunProblem::InvalidInputs).map(|archive| {
        let InputsArchive { launch, stdin, screened_paths, entries } = archive;
        let is_from_run_signer = verified.signer.is_in(run_signer.as_slice());
        let inputs = ImportedInputs { entries, screened_paths, verified, is_from_run_signer };
        (OriginalInputs::Imported(inputs), Some(launch), stdin)
    }))
}

fn open_kept_inputs(
    home: &Home,
    run: &RunDirectory,
    reader: &RunReader,
    signer: Option<Signer>,
    progress: ProgressCallback<'_>,
) -> Result<OpenedInputs> {
    let trusted_signers = home.store.keys().list_trusted_signers()?;
    let is_trusted = signer.is_some_and(|signer| signer.is_in(&trusted_signers));
    if !is_trusted || run.path.is_file() || reader.plan().redaction.is_some() {
        return Ok(Err(RerunProblem::NoInputs));
    }
    if is_pending(home, run) {
        locate_results(home, run, progress)?;
    }
    let inputs = match KeptInputs::open(&home.cache, run, reader.plan()) {
        Ok(inputs) => inputs,
        Err(reason) => return Ok(Err(RerunProblem::NoState(reason.to_string()))),
    };
    let launch = LaunchRecord::read_from(&inputs.directory)?;
    let stdin = read_input(&inputs.directory)?.ok_or(RerunProblem::InputTooLarge);
    Ok(stdin.map(|stdin| (OriginalInputs::Kept(inputs), launch, stdin)))
}
