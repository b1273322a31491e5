//! The validated, compiled form of a manifest.

use std::path::PathBuf;

use alibi_schemas::WORKSPACE;
use alibi_schemas::manifest::{Capability, CredentialSource, EnvValue, Manifest, SetupStage};

use crate::access_map::AccessMap;
use crate::accounts::{SandboxUser, assign_accounts};
use crate::check::check_manifest;
use crate::document::{Error, ManifestDocument};
use crate::network::NetworkPolicy;
use crate::registries::{add_mirror_credentials, compile_mirrors};
use crate::setup::{CompiledStage, DependencyPaths, compile_stages};

/// A validated manifest.
#[derive(Clone, Debug)]
pub struct Policy {
    bytes: Vec<u8>,
    pub(crate) document: ManifestDocument,
    pub(crate) manifest: Manifest,
    /// Never empty.
    users: Vec<SandboxUser>,
    pub(crate) access_map: AccessMap,
    pub(crate) network: NetworkPolicy,
    stages: Vec<Self>,
    dependency_paths: DependencyPaths,
}

impl Policy {
    /// Parses and validates `bytes`. `file` is used only in error messages.
    pub fn parse(file: &str, bytes: &[u8]) -> Result<Self, Error> {
        let (document, mut manifest) = ManifestDocument::parse(file, bytes)?;
        check_manifest(&manifest, &document)?;
        let mirrors = compile_mirrors(&manifest, &document)?;
        add_mirror_credentials(&mut manifest, &mirrors);
        let mut network = NetworkPolicy::new(&manifest, &document)?;
        network.add_registry_rules(&manifest, &mirrors, &document)?;
        let stages = compile_stages(&manifest, &mirrors, &document)?;
        let mut policy = Self::from_parts(bytes.to_vec(), document, manifest, network);
        if let Some(config) = &policy.manifest.dependencies {
            policy.dependency_paths =
                DependencyPaths::new(config, &policy.user().home, &policy.document)?;
        }
        for CompiledStage { document, manifest, network } in stages {
            let mut stage = Self::from_parts(bytes.to_vec(), document, manifest, network);
            if stage.stage() == Some(SetupStage::Dependencies) {
                stage.dependency_paths = policy.dependency_paths.clone();
            }
            policy.stages.push(stage);
        }
        Ok(policy)
    }

    /// Returns the default policy: a writable copy of the directory, any program, default limits
    /// and no network.
    pub fn without_manifest() -> Self {
        let capabilities = vec![Capability::Shell, Capability::Filesystem];
        let manifest = Manifest { capabilities, ..Manifest::default() };
        Self::from_parts(
            Vec::new(),
            ManifestDocument::default(),
            manifest,
            NetworkPolicy::default(),
        )
    }

    fn from_parts(
        bytes: Vec<u8>,
        document: ManifestDocument,
        manifest: Manifest,
        network: NetworkPolicy,
    ) -> Self {
        let users = assign_accounts(&manifest);
        let access_map = AccessMap::new(&manifest, &document, &users[0].home);
        Self {
            bytes,
            document,
            manifest,
            users,
            access_map,
            network,
            stages: Vec::new(),
            dependency_paths: DependencyPaths::default(),
        }
    }

    /// The exact manifest bytes, which signatures cover. Empty for the default policy.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// The policies of the setup stages, in execution order. Their `bytes` are those of the complete
    /// manifest.
    pub fn stages(&self) -> &[Self] {
        &self.stages
    }

    pub fn find_stage(&self, stage: SetupStage) -> Option<&Self> {
        self.stages.iter().find(|policy| policy.stage() == Some(stage))
    }

    /// Returns the policy of `stage`, or this policy for `None`.
    pub fn into_stage(self, stage: Option<SetupStage>) -> Self {
        stage.and_then(|stage| self.find_stage(stage)).cloned().unwrap_or(self)
    }

    /// Returns whether this policy is one of [`stages`](Self::stages).
    pub fn is_setup(&self) -> bool {
        self.stage().is_some()
    }

    /// `None` unless this policy is one of [`stages`](Self::stages).
    pub fn stage(&self) -> Option<SetupStage> {
        self.network.stage
    }

    /// The `files` and `outputs` of `[dependencies]`. Without that table, they match nothing.
    pub fn dependency_paths(&self) -> &DependencyPaths {
        &self.dependency_paths
    }

    /// Returns whether a credential runs a command on the host.
    pub fn runs_on_host(&self) -> bool {
        let mut sources = self.manifest.credentials.values().map(|credential| &credential.source);
        sources.any(|source| matches!(source, CredentialSource::Command(_)))
    }

    /// The sandbox's absolute path of each file in `allow_secrets`.
    pub fn list_allowed_secrets(&self) -> Vec<PathBuf> {
        let files = self.manifest.allow_secrets.iter();
        files.map(|file| file.resolve_in(&self.user().home, WORKSPACE).into()).collect()
    }

    /// The user that runs the command.
    pub fn user(&self) -> &SandboxUser {
        &self.users[0]
    }

    /// The login shell of every user. It matches `SHELL`, because some programs read that variable
    /// and others read `/etc/passwd`.
    pub fn shell(&self) -> &str {
        match self.manifest.env.get("SHELL") {
            Some(EnvValue::Literal(path)) if !path.contains([':', '\n']) => path,
            _ => "/bin/sh",
        }
    }

    pub fn users(&self) -> &[SandboxUser] {
        &self.users
    }

    pub fn network(&self) -> &NetworkPolicy {
        &self.network
    }
}
