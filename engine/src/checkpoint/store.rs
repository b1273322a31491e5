//! The checkpoints in the store. Each is a self-contained directory, which is valid only while its
//! `expires` file has a future time. A process that uses or creates one holds a lock on it.

use std::cmp::Reverse;
use std::fmt;
use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

use alibi_assets::{Cache, EnvironmentVariables};
use alibi_gateway::{ResolvedCredential, resolve_credentials};
use alibi_policy::Policy;
use alibi_recorder::RunStore;
use alibi_schemas::error::{IoContext, format_error_chain};
use alibi_schemas::{
    MachineInfo, ParentCheckpoint, RunLimits, SignedManifest, Timestamp, WorkspaceInfo,
};
use alibi_vmm::{Accelerator, SavedMachine};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::inventory::CheckpointInventory;
use crate::backends::{BackendCandidates, BackendName, find_backend_candidates, parse_vm_backend};
use crate::clock::read_host_time;
use crate::error::{Error, Result};
use crate::recording::BaseFileHistory;
use crate::supervisor::SUPERVISOR_HASH;

const EXPIRY_FILE: &str = "expires";
pub(super) const DESCRIPTION_FILE: &str = "description.json";
pub(super) const INHERITED_STATE_FILE: &str = "carried.json";

/// The origin and the contents of a checkpoint.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CheckpointDescription {
    /// The checkpoint's identity, which is copied into the plan of each clone.
    #[serde(flatten)]
    pub identity: ParentCheckpoint,
    #[serde(rename = "taken")]
    pub created_at: Timestamp,
    pub machine: MachineInfo,
    pub limits: RunLimits,
    pub workspace: WorkspaceInfo,
    pub manifest: Option<SignedManifest>,
    /// Whether the run recorded every system call.
    pub syscalls: bool,
    #[serde(flatten)]
    pub inventory: CheckpointInventory,
}

/// The state of the run process that a clone's run process needs.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct InheritedState {
    #[serde(rename = "environment")]
    pub image_environment: EnvironmentVariables,
    /// The device, inode and hash of each program. The supervisor reports each only once.
    #[serde(rename = "programs")]
    pub program_hashes: Vec<(u64, u64, String)>,
    #[serde(rename = "names")]
    pub resolved_names: Vec<String>,
    pub history: BaseFileHistory,
    pub may_have_changes: bool,
}

/// A saved machine. Its files are not deleted while this value exists.
#[derive(Serialize)]
pub struct Checkpoint {
    #[serde(flatten)]
    pub description: CheckpointDescription,
    #[serde(rename = "expires")]
    pub expires_at: Timestamp,
    /// Includes the drives, which may be hard links to cache entries.
    #[serde(rename = "bytes")]
    pub disk_bytes: u64,
    #[serde(rename = "folder")]
    pub directory: PathBuf,
    #[serde(skip)]
    lock: File,
    /// Computed once for all clones.
    #[serde(skip)]
    is_digest_valid: OnceLock<bool>,
    /// Resolved once for all clones.
    #[serde(skip)]
    credentials: Mutex<Option<Vec<ResolvedCredential>>>,
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Checkpoint").field(&self.directory).finish()
    }
}

pub(super) fn get_root_path(store: &RunStore) -> PathBuf {
    store.root().join("checkpoints")
}

/// Acquires the lock that is held while a checkpoint's directory is created, named or removed.
pub(super) fn lock_root(store: &RunStore) -> Result<File> {
    let root = get_root_path(store);
    DirBuilder::new().recursive(true).mode(0o700).create(&root).with_path("create", &root)?;
    let lock = File::open(&root).with_path("open", &root)?;
    lock.lock().with_path("lock", &root)?;
    Ok(lock)
}

fn list_directories(store: &RunStore) -> impl Iterator<Item = PathBuf> + use<> {
    fs_err::read_dir(get_root_path(store)).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Returns `None` if the checkpoint in `directory` has expired or is incomplete.
pub(super) fn read_expiry(directory: &Path) -> Option<Timestamp> {
    let text = fs_err::read_to_string(directory.join(EXPIRY_FILE)).ok()?;
    Timestamp::parse(&text).filter(|expires_at| *expires_at > read_host_time())
}

pub(super) fn write_expiry(directory: &Path, lifetime: Duration) -> Result<Timestamp> {
    let expires_at = read_host_time().saturating_add(lifetime);
    let path = directory.join(EXPIRY_FILE);
    let staged_path = path.with_added_extension("new");
    fs_err::write(&staged_path, expires_at.to_utc().to_rfc3339())?;
    fs_err::rename(staged_path, path)?;
    Ok(expires_at)
}

fn read_json<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    serde_json::from_slice(&fs_err::read(path)?).with_path("parse", path)
}

impl Checkpoint {
    /// Deletes the checkpoints that have expired or are incomplete, unless they are locked.
    pub fn remove_expired_checkpoints(store: &RunStore) -> Result<()> {
        for directory in
            list_directories(store).filter(|directory| read_expiry(directory).is_none())
        {
            let _root_lock = lock_root(store)?;
            let lock = File::open(&directory).ok().filter(|lock| lock.try_lock().is_ok());
            if lock.is_some() && read_expiry(&directory).is_none() {
                fs_err::remove_dir_all(&directory)?;
            }
        }
        Ok(())
    }

    fn open(directory: PathBuf) -> Option<Self> {
        let lock = File::open(&directory).ok().filter(|lock| lock.try_lock_shared().is_ok())?;
        let entries = fs_err::read_dir(&directory).ok()?.flatten();
        Some(Self {
            expires_at: read_expiry(&directory)?,
            description: read_json(&directory.join(DESCRIPTION_FILE)).ok()?,
            disk_bytes: entries
                .filter_map(|entry| Some(entry.metadata().ok()?.blocks() * 512))
                .sum(),
            directory,
            lock,
            is_digest_valid: OnceLock::new(),
            credentials: Mutex::default(),
        })
    }

    fn open_all(store: &RunStore) -> impl Iterator<Item = Self> {
        list_directories(store).filter_map(Self::open)
    }

    /// Returns the valid checkpoints, newest first.
    pub fn list(store: &RunStore) -> Result<Vec<Self>> {
        Self::remove_expired_checkpoints(store)?;
        let mut checkpoints: Vec<_> = Self::open_all(store).collect();
        checkpoints.sort_by_key(|checkpoint| Reverse(checkpoint.description.created_at));
        Ok(checkpoints)
    }

    /// Finds the checkpoint that `label` selects: a name, a unique id prefix, or `last`.
    pub fn find(store: &RunStore, label: &str) -> Result<Self> {
        let mut checkpoints = Self::list(store)?;
        let is_exact_match = |checkpoint: &Self| label == "last" || checkpoint.label() == label;
        if let Some(index) = checkpoints.iter().position(is_exact_match) {
            return Ok(checkpoints.swap_remove(index));
        }
        checkpoints.retain(|checkpoint| !label.is_empty() && checkpoint.id().starts_with(label));
        if checkpoints.len() != 1 {
            return Err(Error::CheckpointNotFound(label.into()));
        }
        Ok(checkpoints.swap_remove(0))
    }

    /// Returns an error unless `name` is valid and unused.
    pub fn check_name(store: &RunStore, name: &str) -> Result<()> {
        if !RunStore::is_valid_name(name) {
            return Err(Error::InvalidCheckpointName(name.into()));
        }
        if Self::open_all(store)
            .any(|checkpoint| checkpoint.label() == name || checkpoint.id() == name)
        {
            return Err(Error::CheckpointNameTaken(name.into()));
        }
        Ok(())
    }

    pub fn id(&self) -> &str {
        &self.description.identity.checkpoint
    }

    /// The name, or the id if it has no name.
    pub fn label(&self) -> &str {
        self.description.identity.label()
    }

    /// Makes the checkpoint expire `lifetime` from now.
    pub fn set_lifetime(&mut self, lifetime: Duration) -> Result<()> {
        self.expires_at = write_expiry(&self.directory, lifetime)?;
        Ok(())
    }

    /// Prevents new clones. The files are deleted now, or later if a clone is starting from them.
    pub fn remove(self, store: &RunStore) -> Result<()> {
        match fs_err::remove_file(self.directory.join(EXPIRY_FILE)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            result => result?,
        }
        drop(self.lock);
        Self::remove_expired_checkpoints(store)
    }

    /// Returns whether clones restore its memory and processes, which needs the supervisor and the
    /// VMM version that saved it. Otherwise a clone is cold-booted from its drives.
    pub fn is_resumable(&self, cache: &Cache) -> bool {
        let (backend, accelerator) = self.select_backend();
        let candidates = find_backend_candidates(cache, Some(backend), accelerator);
        let machine = &self.description.machine;
        machine.supervisor_hash == SUPERVISOR_HASH
            && matches!(candidates, Ok(BackendCandidates::Vmms(vmms))
                if vmms[0].program().version == machine.vmm_version)
    }

    pub(crate) fn select_backend(&self) -> (BackendName, Option<Accelerator>) {
        parse_vm_backend(&self.description.machine)
    }

    /// Verifies the checkpoint's digest, and returns what a clone starts from.
    pub(crate) fn load_verified(&self) -> Result<(SavedMachine, InheritedState)> {
        let saved_machine = SavedMachine::from_directory(&self.directory);
        let verify_digest = || {
            let expected_digest = &self.description.identity.digest;
            saved_machine.compute_digest(|_| ()).is_ok_and(|digest| digest == *expected_digest)
        };
        match read_json::<InheritedState>(&self.directory.join(INHERITED_STATE_FILE)) {
            Ok(mut state) if *self.is_digest_valid.get_or_init(verify_digest) => {
                state.history.written_files.set_checkpoint_directory(&self.directory);
                return Ok((saved_machine, state));
            }
            Ok(_) => {
                warn!(directory = %self.directory.display(), "the checkpoint's digest differs")
            }
            Err(error) => warn!(error = %format_error_chain(&error), "cannot load the checkpoint"),
        }
        Err(self.build_unusable_error("its files are not as they were saved"))
    }

    pub(crate) fn build_unusable_error(&self, reason: &str) -> Error {
        Error::UnusableCheckpoint { label: self.label().into(), reason: reason.into() }
    }

    /// Returns the credentials with placeholders that no other clone has. Their sources, such as a
    /// password manager, are queried only once.
    pub(crate) fn resolve_clone_credentials(
        &self,
        policy: &Policy,
        manifest_directory: &Path,
    ) -> Result<Vec<ResolvedCredential>> {
        let mut cached_credentials =
            self.credentials.lock().unwrap_or_else(PoisonError::into_inner);
        let credentials = match &mut *cached_credentials {
            Some(credentials) => credentials,
            empty => empty.insert(resolve_credentials(policy, manifest_directory)?),
        };
        Ok(credentials
            .iter()
            .map(ResolvedCredential::with_new_placeholder)
            .collect::<Result<_, _>>()?)
    }
}
