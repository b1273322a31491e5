//! Finds the record that has a run's results, and creates it by a recovery if necessary.

use std::path::Path;
use std::time::Duration;

use alibi_assets::{Cache, ProgressCallback, ProgressStep};
use alibi_recorder::{Integrity, RECOVERED_DIRECTORY, RunDirectory, RunReader};
use alibi_schemas::RunState;
use alibi_schemas::error::{IoContext, format_error_chain};
use tracing::warn;

use super::drives::RetainedDrives;
use super::guest::RecoveryGuest;
use crate::error::{Error, Result};
use crate::home::Home;
use crate::kept_state::{FinalState, keep_state};
use crate::request::Request;

const STAGED_DIRECTORY: &str = "recovered.partial";

/// Returns whether the run has work that exists only on its retained drives.
pub fn is_pending(home: &Home, run: &RunDirectory) -> bool {
    run.find_recovered().is_none()
        && RetainedDrives::find(&home.cache, &run.id).is_some()
        && run.open().is_ok_and(|reader| reader.state() != RunState::Live && !reader.has_results())
}

/// Returns the record that holds the run's results: its own, or else the recovered one, which this
/// creates if necessary. For a live or damaged run it is the run's own, whose reader reports that
/// state.
pub fn locate_results(
    home: &Home,
    run: &RunDirectory,
    progress: ProgressCallback<'_>,
) -> Result<RunDirectory> {
    locate_results_with_timeout(home, run, Request::read_boot_timeout()?, progress)
}

pub fn locate_results_with_timeout(
    home: &Home,
    run: &RunDirectory,
    boot_timeout: Duration,
    progress: ProgressCallback<'_>,
) -> Result<RunDirectory> {
    let reader = run.open()?;
    if reader.has_results() || matches!(reader.state(), RunState::Live | RunState::Damaged) {
        return Ok(run.clone());
    }
    if let (Some(_), Some(parent)) = (&reader.plan().retest, &reader.plan().parent) {
        return Err(Error::RetestHasNoResults(parent.run.clone()));
    }
    let drives = RetainedDrives::find(&home.cache, &run.id).filter(|_| run.path.is_dir());
    let lock = drives.as_ref().map(RetainedDrives::lock);
    // Check for recovered results with the lock held, since a concurrent recovery may have
    // finished.
    if let Some(recovered_run) = run.find_recovered() {
        return Ok(recovered_run);
    }
    let (Some(drives), Some(_lock)) = (drives, lock.transpose()?) else {
        return Err(Error::DrivesMissing { cache: home.cache.root().into() });
    };
    check_signature(home, &reader)?;
    progress(ProgressStep::CacheFill(
        "recovering the run's files from its scratch drive, in a new VM",
    ));
    recover_results(home, run, &reader, &drives, boot_timeout, progress)
        .map_err(|error| Error::RecoveryFailed(Box::new(error)))?;
    Ok(run.find_recovered().expect("a successful recovery has stored its record"))
}

/// Verifies the run's signature. The recovered record signs the run's plan with this store's key,
/// and `apply` trusts the destination directory of any plan that this key signed.
fn check_signature(home: &Home, reader: &RunReader) -> Result<()> {
    let trusted_signers = home.store.keys().list_trusted_signers()?;
    match reader.verify_signatures()? {
        (Integrity::Altered(reason), _) => Err(Error::UntrustedRecovery(reason)),
        (_, Some(signer)) if signer.is_in(&trusted_signers) => Ok(()),
        _ => Err(Error::UntrustedRecovery("no trusted key signed it".into())),
    }
}

#[tracing::instrument(skip_all, fields(run_id = %run.id))]
fn recover_results(
    home: &Home,
    run: &RunDirectory,
    reader: &RunReader,
    drives: &RetainedDrives,
    boot_timeout: Duration,
    progress: ProgressCallback<'_>,
) -> Result<()> {
    // The run may have ended because one of these two filesystems is full. The VM's copy of the
    // scratch drive goes on the one with more free space.
    let cache_in_store = Cache::new(home.store.root().join("recovering"), 0);
    cache_in_store.remove_stale_work_directories();
    let store_has_more_space =
        measure_free_bytes(&run.path)? > measure_free_bytes(&drives.directory)?;
    let work_cache = if store_has_more_space { &cache_in_store } else { &home.cache };
    let mut guest = RecoveryGuest::boot(home, work_cache, reader, drives, boot_timeout, progress)?;

    let recovered_directory = run.path.join(RECOVERED_DIRECTORY);
    // A dangling symbolic link remains if the cache that it pointed into has been deleted.
    let _ = fs_err::remove_file(&recovered_directory);
    match store_results(&mut guest, home, &run.path) {
        Ok(()) => {
            if let Err(error) =
                keep_state(&home.cache, reader.plan(), drives, FinalState::default())
            {
                warn!(error = %format_error_chain(&error), "cannot keep the run's drives");
                drives.remove();
            }
        }
        Err(error) if error.is_storage_full() => {
            warn!(error = %format_error_chain(&error), "storing the results in the cache instead");
            store_results(&mut guest, home, &drives.directory)?;
            fs_err::os::unix::fs::symlink(
                drives.directory.join(RECOVERED_DIRECTORY),
                &recovered_directory,
            )?;
            drives.remove_drive_files();
        }
        Err(error) => return Err(error),
    }
    Ok(())
}

/// Creates the recovered record in `parent` atomically.
fn store_results(guest: &mut RecoveryGuest<'_>, home: &Home, parent: &Path) -> Result<()> {
    let staged_path = parent.join(STAGED_DIRECTORY);
    let recovered_directory = parent.join(RECOVERED_DIRECTORY);
    // A killed recovery can leave `staged_path` or `recovered_directory` behind.
    for directory in [&staged_path, &recovered_directory] {
        let _ = fs_err::remove_dir_all(directory);
    }
    let result = guest
        .collect_into(&home.store, &staged_path)
        .and_then(|()| Ok(fs_err::rename(&staged_path, &recovered_directory)?));
    if result.is_err() {
        let _ = fs_err::remove_dir_all(&staged_path);
    }
    result
}

fn measure_free_bytes(path: &Path) -> Result<u64> {
    let statistics = rustix::fs::statvfs(path).with_path("measure the free space of", path)?;
    Ok(statistics.f_bavail.saturating_mul(statistics.f_frsize))
}
