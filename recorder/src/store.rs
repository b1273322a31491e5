//! Creates, finds, imports and removes the runs in a store.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use alibi_schemas::error::IoContext;
use alibi_schemas::{EventKind, EventSource, RunPlan, RunSummary, Timestamp};

use crate::directory::format_directory_name;
use crate::files::RunFiles;
use crate::layout::{is_valid_run_id, is_valid_run_name};
use crate::private_files::{
    create_private_directory, create_private_file, ensure_private_directory, lock_directory,
};
use crate::signatures::ChainSigner;
use crate::{
    Error, Integrity, KeyStore, NewEvent, Result, RunDirectory, RunWriter, catalogue,
    generate_random_bytes,
};

/// A run directory is created and deleted under this name, so that a partial one is never listed.
const STAGING_DIRECTORY: &str = ".in-transit";
const MAX_EXAMPLE_ID_COUNT: usize = 5;
const COPY_BUFFER_BYTES: usize = 1 << 20;

/// The directory that contains all runs, the keys and the catalogue.
#[derive(Clone, Debug)]
pub struct RunStore {
    root: PathBuf,
}

/// Exclusive use of the staging directory's path, which does not exist initially.
struct StagingGuard {
    path: PathBuf,
    _lock: File,
}

impl RunStore {
    pub fn new(root: PathBuf) -> Self {
        Self { root }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn keys(&self) -> KeyStore {
        KeyStore::new(self.root.join("keys"))
    }

    fn runs_directory(&self) -> PathBuf {
        self.root.join("runs")
    }

    /// Returns twelve random hex digits.
    pub fn generate_id() -> io::Result<String> {
        Ok(format!("{:012x}", u64::from_ne_bytes(generate_random_bytes()?) >> 16))
    }

    /// Returns whether `id` consists of 1 to 64 ASCII letters and digits.
    pub fn is_valid_id(id: &str) -> bool {
        is_valid_run_id(id)
    }

    /// Returns whether `name` has the syntax of a run name. [`check_name`](Self::check_name) also
    /// checks that it is unused.
    pub fn is_valid_name(name: &str) -> bool {
        is_valid_run_name(name)
    }

    /// Fails if `name` is invalid, or is the name or id of an existing run.
    pub fn check_name(&self, name: &str) -> Result<()> {
        if !is_valid_run_name(name) {
            return Err(Error::InvalidName(name.into()));
        }
        let runs = self.list_directories()?;
        if runs.iter().any(|run| run.name.as_deref() == Some(name) || run.id == name) {
            return Err(Error::DuplicateName(name.into()));
        }
        Ok(())
    }

    /// Returns all runs, oldest first.
    pub fn list_directories(&self) -> Result<Vec<RunDirectory>> {
        let entries = match fs_err::read_dir(self.runs_directory()) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            result => result?,
        };
        let mut runs: Vec<_> =
            entries.flatten().filter_map(|entry| RunDirectory::from_path(entry.path())).collect();
        runs.sort_unstable_by(|left, right| left.path.as_os_str().cmp(right.path.as_os_str()));
        Ok(runs)
    }

    /// Returns the summaries of all runs, newest first.
    pub fn list_summaries(&self) -> Result<Vec<RunSummary>> {
        let mut summaries = catalogue::load_summaries(&self.root, &self.list_directories()?);
        summaries.reverse();
        Ok(summaries)
    }

    /// Resolves `query` as `last`, an id, a name, an id prefix or a bundle's path, in that order.
    pub fn find_run(&self, query: &str) -> Result<RunDirectory> {
        let mut runs = self.list_directories()?;
        if query == "last" {
            // Otherwise `alibi retest last` would change the run that `alibi apply last` applies.
            let index = runs.iter().rposition(|run| !run.is_derived());
            return index
                .map(|index| runs.swap_remove(index))
                .or_else(|| runs.pop())
                .ok_or(Error::NoRuns);
        }
        // An imported run's name can equal another run's name or id, so the order matters.
        let matchers: [&dyn Fn(&RunDirectory) -> bool; 3] =
            [&|run| run.id == query, &|run| run.name.as_deref() == Some(query), &|run| {
                !query.is_empty() && run.id.starts_with(query)
            }];
        let matcher = matchers.into_iter().find(|matcher| runs.iter().any(matcher));
        runs.retain(|run| matcher.is_some_and(|is_match| is_match(run)));
        match runs.len() {
            0 if Path::new(query).is_file() => RunDirectory::from_bundle(query.into()),
            0 | 1 => runs.pop().ok_or_else(|| Error::RunNotFound(query.into())),
            count => {
                let example_ids =
                    runs.into_iter().take(MAX_EXAMPLE_ID_COUNT).map(|run| run.id).collect();
                Err(Error::Ambiguous { prefix: query.into(), count, example_ids })
            }
        }
    }

    /// Creates a run, signed with `user_key` or by default with the store's key. Its directory
    /// becomes visible only after the `start` event has been written and signed.
    pub fn create_run(&self, plan: RunPlan, user_key: Option<&Path>) -> Result<RunWriter> {
        self.create_run_at(plan, user_key, SystemTime::now().into())
    }

    /// Like [`create_run`](Self::create_run), with an explicit `start_time`.
    pub fn create_run_at(
        &self,
        plan: RunPlan,
        user_key: Option<&Path>,
        start_time: Timestamp,
    ) -> Result<RunWriter> {
        let signer = ChainSigner::new(&plan.id, &self.keys(), user_key)?;
        let staging = self.lock_staging()?;
        if let Some(name) = &plan.name {
            self.check_name(name)?;
        }
        let directory_name = format_directory_name(start_time, &plan.id, plan.name.as_deref());
        let mut writer = create_record(&staging.path, signer, plan, start_time)?;
        writer.rename_directory(self.runs_directory().join(directory_name))?;
        tracing::info!(directory = ?writer.directory(), "run directory created");
        Ok(writer)
    }

    /// Creates the record of a run's recovered results in `directory`, which must not exist.
    pub fn create_recovered_run(&self, plan: RunPlan, directory: &Path) -> Result<RunWriter> {
        let signer = ChainSigner::new(&plan.id, &self.keys(), None)?;
        create_record(directory, signer, plan, SystemTime::now().into())
    }

    /// Verifies `bundle` and extracts it into the store. Its signer does not become trusted.
    pub fn import_bundle(&self, bundle: &RunDirectory) -> Result<RunDirectory> {
        let reject = |reason| Err(Error::VerificationFailed { run: bundle.id.clone(), reason });
        match bundle.verify()?.integrity {
            Integrity::Altered(reason) => return reject(reason),
            Integrity::Truncated { .. } => return reject("its events are truncated".into()),
            Integrity::Sealed | Integrity::Unsealed { .. } => {}
        }
        let reader = bundle.open()?;
        let staging = self.lock_staging()?;
        if self.list_directories()?.iter().any(|run| run.id == bundle.id) {
            return Err(Error::AlreadyStored(bundle.id.clone()));
        }
        // With a start time in the future, the run would stay `last` after newer runs.
        let start_time = reader.summary().started.min(SystemTime::now().into());
        let directory_name = format_directory_name(start_time, &bundle.id, bundle.name.as_deref());
        let path = self.runs_directory().join(directory_name);
        extract_members(reader.files(), &staging.path)?;
        fs_err::rename(&staging.path, &path)?;
        tracing::info!(directory = ?path, "bundle imported");
        Ok(RunDirectory { path, ..bundle.clone() })
    }

    /// Deletes `runs`. If one of them is live or is a bundle, it deletes none.
    pub fn remove_runs(&self, runs: &[RunDirectory]) -> Result<()> {
        for run in runs {
            run.check_mutable()?;
        }
        let staging = self.lock_staging()?;
        let result = remove_directories(runs, &staging.path);
        // The runs that were removed before an error must leave the catalogue too.
        catalogue::retain_runs(&self.root, &self.list_directories()?);
        Ok(result?)
    }

    /// Locks the runs directory, and deletes any staging directory that a killed process left.
    fn lock_staging(&self) -> Result<StagingGuard> {
        let runs_directory = self.runs_directory();
        ensure_private_directory(&runs_directory)?;
        let lock = lock_directory(&runs_directory)?;
        let path = runs_directory.join(STAGING_DIRECTORY);
        if path.exists() {
            tracing::warn!(?path, "deleting a stale staging directory");
            fs_err::remove_dir_all(&path)?;
        }
        Ok(StagingGuard { path, _lock: lock })
    }
}

/// Creates `directory`, with a signed `start` event for `plan`.
fn create_record(
    directory: &Path,
    signer: ChainSigner,
    plan: RunPlan,
    start_time: Timestamp,
) -> Result<RunWriter> {
    create_private_directory(directory)?;
    let mut writer = RunWriter::create(directory, signer)?;
    let start_event = NewEvent::now(EventSource::Recorder, EventKind::Start(plan.into()));
    writer.append(&NewEvent { time: start_time, ..start_event })?;
    writer.flush_and_sign()?;
    Ok(writer)
}

/// Copies each member of the bundle in `files` to its path below `destination`.
fn extract_members(files: &RunFiles, destination: &Path) -> io::Result<()> {
    for name in files.bundle.iter().flat_map(|bundle| bundle.members.keys()) {
        let path = destination.join(name);
        ensure_private_directory(&path.with_file_name(""))?;
        let mut output = create_private_file(&path)?;
        let mut input = BufReader::with_capacity(COPY_BUFFER_BYTES, files.open_file(name)?);
        io::copy(&mut input, &mut output).with_path("write", &path)?;
    }
    Ok(())
}

fn remove_directories(runs: &[RunDirectory], staging_path: &Path) -> io::Result<()> {
    for run in runs {
        fs_err::rename(&run.path, staging_path)?;
        fs_err::remove_dir_all(staging_path)?;
        tracing::info!(directory = ?run.path, "run removed");
    }
    Ok(())
}
