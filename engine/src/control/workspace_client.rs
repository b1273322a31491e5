//! Asks the run process to collect or sync the workspace of a live run.

use std::fs::File;
use std::thread;
use std::time::{Duration, Instant};

use alibi_recorder::RunDirectory;
use alibi_results::LiveResults;
use alibi_schemas::RunState;
use alibi_schemas::error::IoContext;

use super::client::{connect_to_run, wait_for_end};
use crate::channel::{MessageReceiver, send_message};
use crate::error::{Error, Result};
use crate::protocol::{
    ControlRequest, SyncOptions, SyncReportEntry, WorkspaceOperation, WorkspaceProgress,
};

const LOCK_FILE: &str = "workspace.lock";
/// A run closes its control socket shortly before it is sealed.
const SEAL_TIMEOUT: Duration = Duration::from_secs(5);
const SEAL_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Excludes other applies and syncs of one run until it is dropped. A sync between the collection of
/// live results and their apply would be undone by that apply.
pub struct WorkspaceLock {
    _file: File,
}

impl WorkspaceLock {
    /// Returns `None` if `run` is not live. It blocks while another process holds the lock.
    pub fn acquire(run: &RunDirectory) -> Result<Option<Self>> {
        if !run.path.is_dir() || connect_to_run(run).is_err() {
            return Ok(None);
        }
        let path = run.path.join(LOCK_FILE);
        let file = fs_err::File::create(&path)?.into_file();
        file.lock().with_path("lock", &path)?;
        Ok(Some(Self { _file: file }))
    }
}

/// Returns false if the run ended instead of completing `operation`.
fn run_operation(
    run: &RunDirectory,
    operation: WorkspaceOperation,
    mut on_progress: impl FnMut(WorkspaceProgress),
) -> Result<bool> {
    let stream = connect_to_run(run)?;
    let mut receiver = MessageReceiver::new(&stream)?;
    send_message(&stream, &ControlRequest::Workspace(operation)).or(Err(Error::NotLive))?;
    loop {
        match receiver.receive(None) {
            Ok(WorkspaceProgress::Completed) => return Ok(true),
            Ok(WorkspaceProgress::Failed(reason)) => return Err(Error::LiveWorkspace(reason)),
            Ok(progress) => on_progress(progress),
            Err(_) => return Ok(false),
        }
    }
}

/// Collects the changes and commits of a live run, whose workload is frozen meanwhile. Returns
/// `None` if the run has ended, and so has its final results.
pub fn collect_live_results(run: &RunDirectory) -> Result<Option<LiveResults>> {
    // A bundle or an imported copy has the id of the live run, but is not live itself.
    if run.open()?.state() != RunState::Live {
        return Ok(None);
    }
    let mut encoded_results = Vec::new();
    let result = run_operation(run, WorkspaceOperation::Collect, |progress| {
        if let WorkspaceProgress::ResultsChunk(chunk) = progress {
            encoded_results.extend_from_slice(&chunk);
        }
    });
    match result {
        Ok(true) => Ok(Some(LiveResults::decode(&encoded_results)?)),
        Ok(false) => wait_for_end(run).map(|_| None),
        Err(Error::NotLive) => wait_for_seal(run).map(|()| None),
        Err(error) => Err(error),
    }
}

/// Fails if `run` stays live although it has no control socket, as another user's run does.
fn wait_for_seal(run: &RunDirectory) -> Result<()> {
    let deadline = Instant::now() + SEAL_TIMEOUT;
    let mut reader = run.open()?;
    while reader.state() == RunState::Live {
        if Instant::now() >= deadline {
            return Err(Error::NotLive);
        }
        thread::sleep(SEAL_POLL_INTERVAL);
        reader.refresh()?;
    }
    Ok(())
}

/// Brings the edits in the run's source directory into its live workspace. Returns an entry for each
/// file that changed, conflicts or is excluded, sorted by path.
pub fn sync_workspace(run: &RunDirectory, options: SyncOptions) -> Result<Vec<SyncReportEntry>> {
    let _lock = WorkspaceLock::acquire(run)?.ok_or(Error::NotLive)?;
    let mut entries = Vec::new();
    let is_completed = run_operation(run, WorkspaceOperation::Sync(options), |progress| {
        if let WorkspaceProgress::Synced(entry) = progress {
            entries.push(entry);
        }
    })?;
    entries.sort_by(|left, right| left.path.cmp(&right.path));
    if is_completed { Ok(entries) } else { Err(Error::NotLive) }
}
