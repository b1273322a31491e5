//! The interactive prompt that approves a manifest.

use std::io;
use std::path::Path;

use alibi_engine::{ManifestFile, Request, approve_personal_file, find_personal_signer};
use alibi_recorder::RunStore;
use anyhow::Result;

use crate::output;

/// Signs `manifest` if no trusted key has. Prompts first, unless `skips_prompt` is set.
pub fn approve_manifest(
    store: &RunStore,
    manifest: &ManifestFile,
    skips_prompt: bool,
    signing_key: Option<&Path>,
) -> Result<()> {
    let confirm = || Ok(skips_prompt || prompt_for_approval(manifest)?);
    Ok(manifest.ensure_manifest_approved(store, signing_key, confirm)?)
}

/// Calls [`approve_manifest`] if `request` has a manifest.
pub fn approve_request(
    store: &RunStore,
    request: &Request,
    skips_prompt: bool,
    signing_key: Option<&Path>,
) -> Result<()> {
    match request.manifest() {
        Some(manifest) => approve_manifest(store, manifest, skips_prompt, signing_key),
        None => Ok(()),
    }
}

/// Like [`approve_manifest`], for the personal file of `request`. If the user declines, the run
/// fails to start.
pub fn approve_personal_setup(
    store: &RunStore,
    request: &Request,
    skips_prompt: bool,
    signing_key: Option<&Path>,
) -> Result<()> {
    let Some(file) = request.personal().map(|setup| &setup.file) else { return Ok(()) };
    if find_personal_signer(store, file)?.is_some() || !skips_prompt && !output::can_prompt() {
        return Ok(());
    }
    if !skips_prompt {
        output::print_status(&format!(
            "your personal file {} is new, or has changed. It adds this to every project:",
            file.path().display()
        ));
        let permissions = file.summarize_permissions();
        if !output::prompt_yes_no(&format!("\n{permissions}\nApprove it and continue?"))? {
            return Ok(());
        }
    }
    Ok(approve_personal_file(store, file, signing_key)?)
}

fn prompt_for_approval(manifest: &ManifestFile) -> io::Result<bool> {
    if !output::can_prompt() {
        return Ok(false);
    }
    output::print_status(&format!(
        "{} is new, or has changed. It requests these permissions:",
        manifest.path().display()
    ));
    let permissions = manifest.policy.summarize_permissions().into_abbreviated();
    output::prompt_yes_no(&format!("\n{permissions}\nSign it and continue?"))
}
