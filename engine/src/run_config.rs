//! The serializable form of a [`Request`].

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use alibi_assets::Cache;
use alibi_recorder::RunStore;
use alibi_schemas::{PortMapping, RewindPoint, RunLimits};
use alibi_vmm::Accelerator;
use serde::{Deserialize, Serialize};

use crate::backends::BackendName;
use crate::checkpoint::Checkpoint;
use crate::error::{Error, Result};
use crate::home::Home;
use crate::manifest::ManifestFile;
use crate::personal::read_personal_file;
use crate::request::{Request, TerminalRequest};

/// Everything that another process needs to start a run, except the credentials, which that
/// process resolves itself.
// Paths are `OsString`s, because a `PathBuf` that is not UTF-8 cannot be serialized.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunConfig {
    store_root: OsString,
    cache_root: OsString,
    max_cache_bytes: u64,
    source: RequestSource,
    /// The hash of the manifest that the caller read, and may have shown to the user.
    manifest_hash: Option<String>,
    /// The personal file, which must still be approved when it is read again.
    personal_path: Option<OsString>,
    continued_run_id: Option<String>,
    rewind: Option<RewindPoint>,
    allows_incomplete_rewind: bool,
    clone_number: Option<usize>,
    command: Vec<OsString>,
    accepts_requests: bool,
    omits_mounts: bool,
    image: Option<String>,
    mounts: BTreeMap<String, OsString>,
    layer_path: Option<OsString>,
    name: Option<String>,
    traces: Vec<String>,
    limits: RunLimits,
    published_ports: Vec<PortMapping>,
    records_syscalls: bool,
    pause_on: Option<alibi_schemas::Severity>,
    signing_key: Option<OsString>,
    terminal: Option<TerminalRequest>,
    kernel: Option<OsString>,
    backend: Option<BackendName>,
    is_cold_boot: bool,
    #[serde(with = "accelerator_name")]
    accelerator: Option<Accelerator>,
    boot_timeout: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum RequestSource {
    Directory(OsString),
    Manifest(OsString),
    Checkpoint { checkpoint_id: String },
}

mod accelerator_name {
    use alibi_vmm::Accelerator;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(
        accelerator: &Option<Accelerator>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        accelerator.map(Accelerator::name).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<Accelerator>, D::Error> {
        let name = Option::<String>::deserialize(deserializer)?;
        let mut accelerators = [Accelerator::Kvm, Accelerator::Tcg].into_iter();
        Ok(accelerators.find(|accelerator| name.as_deref() == Some(accelerator.name())))
    }
}

impl RunConfig {
    /// Refers to the manifest by its path and hash, and to a checkpoint by its id.
    pub fn from_request(home: &Home, request: &Request) -> Self {
        let request = request.clone();
        let source = match (&request.parent, &request.manifest) {
            (Some(parent), _) => RequestSource::Checkpoint { checkpoint_id: parent.id().into() },
            (None, Some(manifest)) => RequestSource::Manifest(manifest.path().into()),
            (None, None) => RequestSource::Directory(request.workspace.into()),
        };
        Self {
            store_root: home.store.root().into(),
            cache_root: home.cache.root().into(),
            max_cache_bytes: home.cache.max_bytes(),
            source,
            manifest_hash: request.manifest.as_ref().map(ManifestFile::compute_hash),
            personal_path: request.personal.map(|setup| setup.file.path().into()),
            continued_run_id: request.continued_run.map(|run| run.id),
            rewind: request.rewind,
            allows_incomplete_rewind: request.allows_incomplete_rewind,
            clone_number: request.clone_number,
            command: request.command,
            accepts_requests: request.accepts_requests,
            omits_mounts: request.omits_mounts,
            image: request.image,
            mounts: request.mounts.into_iter().map(|(name, path)| (name, path.into())).collect(),
            layer_path: request.layer_path.map(Into::into),
            name: request.name,
            traces: request.traces,
            limits: request.limits,
            published_ports: request.published_ports,
            records_syscalls: request.records_syscalls,
            pause_on: request.pause_on,
            signing_key: request.signing_key.map(Into::into),
            terminal: request.terminal,
            kernel: request.kernel.map(Into::into),
            backend: request.backend,
            is_cold_boot: request.is_cold_boot,
            accelerator: request.accelerator,
            boot_timeout: request.boot_timeout,
        }
    }

    /// Reads the manifest again, and returns `ManifestChanged` if its content differs.
    pub(crate) fn into_request(self) -> Result<(Home, Request)> {
        let home = Home {
            store: RunStore::new(self.store_root.into()),
            cache: Cache::new(self.cache_root.into(), self.max_cache_bytes),
        };
        let mut source_request = match self.source {
            RequestSource::Directory(path) => Request::in_folder(path.as_ref())?,
            RequestSource::Manifest(path) => Request::under(ManifestFile::read(path.as_ref())?),
            RequestSource::Checkpoint { checkpoint_id } => {
                Request::clone_of(Arc::new(Checkpoint::find(&home.store, &checkpoint_id)?))?
            }
        };
        if let Some(path) = &self.personal_path {
            source_request.add_personal_file(read_personal_file(path.as_ref())?)?;
        }
        let Request { manifest, policy, personal, workspace, parent, .. } = source_request;
        if let Some(manifest) = &manifest
            && Some(manifest.compute_hash()) != self.manifest_hash
        {
            return Err(Error::ManifestChanged(manifest.path().into()));
        }
        // Every field is named, so a field that is added to `Request` cannot be lost here.
        let request = Request {
            base_image: None,
            manifest,
            policy,
            personal,
            workspace,
            parent,
            continued_run: self.continued_run_id.map(|id| home.store.find_run(&id)).transpose()?,
            rewind: self.rewind,
            allows_incomplete_rewind: self.allows_incomplete_rewind,
            // Only a retest sets these two, and it is never detached.
            kept_state: None,
            retest: None,
            // Neither is a rerun.
            rerun: None,
            clone_number: self.clone_number,
            command: self.command,
            accepts_requests: self.accepts_requests,
            omits_mounts: self.omits_mounts,
            image: self.image,
            mounts: self.mounts.into_iter().map(|(name, path)| (name, path.into())).collect(),
            layer_path: self.layer_path.map(Into::into),
            name: self.name,
            traces: self.traces,
            limits: self.limits,
            published_ports: self.published_ports,
            records_syscalls: self.records_syscalls,
            pause_on: self.pause_on,
            signing_key: self.signing_key.map(Into::into),
            terminal: self.terminal,
            kernel: self.kernel.map(Into::into),
            backend: self.backend,
            is_cold_boot: self.is_cold_boot,
            accelerator: self.accelerator,
            boot_timeout: self.boot_timeout,
        };
        Ok((home, request))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStringExt;
    use std::path::Path;

    use super::*;

    fn create_request(directory: &Path) -> (Home, Request) {
        let path = directory.join("alibi.toml");
        fs_err::write(&path, "version = 1\n").unwrap();
        let home = Home {
            store: RunStore::new(directory.join("store")),
            cache: Cache::new(directory.join("cache"), 7),
        };
        (home, Request::under(ManifestFile::read(&path).unwrap()))
    }

    #[test]
    fn a_request_survives_serialization() {
        let directory = tempfile::tempdir().unwrap();
        let (home, mut request) = create_request(directory.path());
        let invalid_utf8 = OsString::from_vec(vec![b'a', 0xff]);
        request.command = vec![invalid_utf8.clone()];
        request.mounts.insert("data".into(), invalid_utf8.into());
        request.backend = Some(BackendName::Qemu);
        request.accelerator = Some(Accelerator::Tcg);
        request.limits.time_ms = Some(5);
        let json = serde_json::to_vec(&RunConfig::from_request(&home, &request)).unwrap();
        let restored_request =
            serde_json::from_slice::<RunConfig>(&json).unwrap().into_request().unwrap();
        assert_eq!(format!("{restored_request:?}"), format!("{:?}", (home, request)));
    }

    #[test]
    fn a_changed_manifest_is_rejected() {
        let directory = tempfile::tempdir().unwrap();
        let (home, request) = create_request(directory.path());
        let config = RunConfig::from_request(&home, &request);
        fs_err::write(directory.path().join("alibi.toml"), "version = 1\n# edited\n").unwrap();
        assert!(matches!(config.into_request(), Err(Error::ManifestChanged(_))));
    }
}
