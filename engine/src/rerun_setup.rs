//! What a rerun starts with, in place of the host's files, variables and credentials.

use std::path::PathBuf;

use alibi_assets::EnvironmentVariables;
use alibi_schemas::{RerunPlan, SignedManifest, WorkspaceInfo};

#[derive(Debug)]
pub struct RerunSetup {
    pub plan: RerunPlan,
    /// Its approval has been checked.
    pub manifest: Option<SignedManifest>,
    /// The inputs drive, which this host wrote.
    pub inputs_path: PathBuf,
    pub workspace: WorkspaceInfo,
    /// The manifest's variables, and new placeholders.
    pub variables: EnvironmentVariables,
    /// The path in the home directory and the text of each login file.
    pub login_files: Vec<(String, String)>,
    pub traces: Vec<String>,
    /// The recorded responses, for the gateway.
    pub archive_path: PathBuf,
    /// The directory that `database.seed` is relative to.
    pub seed_directory: PathBuf,
}
