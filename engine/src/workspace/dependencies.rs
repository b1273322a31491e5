//! Selects the workspace files that the `[dependencies]` stage reads, and removes its outputs from
//! the copy of the host's directory.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use alibi_policy::Policy;
use alibi_schemas::manifest::SetupStage;

use super::scan::{DirectoryScan, ScanFilter, is_in_git};

/// `scan` lists the directory that is copied to `sandbox_path`.
pub(super) fn filter_dependency_paths(
    policy: &Policy,
    sandbox_path: &Path,
    scan: &mut DirectoryScan,
) {
    if policy.manifest().dependencies.is_none() {
        return;
    }
    let paths = policy.dependency_paths();
    // The host's own `node_modules` or `.venv` would hide the installed one.
    scan.entries.retain(|entry| !paths.is_in_output(&sandbox_path.join(&entry.path)));
    if policy.stage() != Some(SetupStage::Dependencies) {
        return;
    }
    let mut selected_paths = HashSet::new();
    for entry in &scan.entries {
        if !is_in_git(&entry.path) && paths.is_input(&sandbox_path.join(&entry.path)) {
            selected_paths.extend(entry.path.ancestors().map(PathBuf::from));
        }
    }
    scan.entries.retain(|entry| selected_paths.contains(&entry.path));
    // With `Project`, the plan would list each other file as ignored by git.
    scan.filter = ScanFilter::Credentials;
    scan.omitted_paths.retain(|entry| paths.is_input(&sandbox_path.join(&entry.path)));
}
