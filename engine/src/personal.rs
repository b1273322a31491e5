//! Finds and approves the user's personal file, and adds it to a request.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use alibi_personal::{
    HostEnvironment, PERSONAL_FILE_NAME, PersonalFile, PersonalSetup, append_rules,
};
use alibi_policy::{MANIFEST_FILE_NAME, Policy};
use alibi_recorder::{RunStore, Signer};
use alibi_schemas::personal::PersonalRecord;
use alibi_schemas::text::unescape_path;
use etcetera::BaseStrategy;
use etcetera::base_strategy::Xdg;

use crate::error::{Error, Result};

/// Returns the path of the personal file in the XDG configuration directory.
pub fn get_personal_path() -> Result<PathBuf> {
    let xdg = Xdg::new().or(Err(Error::HomeNotFound))?;
    Ok(xdg.config_dir().join("alibi").join(PERSONAL_FILE_NAME))
}

/// Reads the personal file, if the user has one.
pub fn find_personal_file() -> Result<Option<PersonalFile>> {
    // A dangling symlink must be an error, not a run without the file.
    let path = get_personal_path().ok().filter(|path| path.symlink_metadata().is_ok());
    path.as_deref().map(read_personal_file).transpose()
}

pub(crate) fn read_personal_file(path: &Path) -> Result<PersonalFile> {
    Ok(PersonalFile::read(path, &env::home_dir().ok_or(Error::HomeNotFound)?)?)
}

/// Returns the trusted key that has approved `file` in `store`. A `.sig` file does not count.
pub fn find_personal_signer(store: &RunStore, file: &PersonalFile) -> Result<Option<Signer>> {
    Ok(store.keys().find_manifest_signer(file.path(), &file.build_approval_content(), None)?)
}

/// Approves the current content of `file` for all projects.
pub fn approve_personal_file(
    store: &RunStore,
    file: &PersonalFile,
    signing_key: Option<&Path>,
) -> Result<()> {
    store.keys().approve_manifest(file.path(), &file.build_approval_content(), signing_key)?;
    Ok(())
}

/// Returns what `file` adds to a run under `policy`, and the policy with its rules.
pub(crate) fn build_personal_setup(
    file: PersonalFile,
    policy: &Policy,
    project_directory: &Path,
) -> Result<(Arc<PersonalSetup>, Policy)> {
    let variables = env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let host = HostEnvironment {
        home_directory: env::home_dir().ok_or(Error::HomeNotFound)?,
        variables: variables.collect(),
    };
    let (setup, policy) = PersonalSetup::build(file, policy, project_directory, &host)?;
    Ok((setup.into(), policy))
}

/// Like [`build_personal_setup`], for a clone, whose checkpoint has the files of `record` already.
/// Returns `None` if the personal file has changed.
pub(crate) fn restore_personal_setup(
    record: &PersonalRecord,
    policy: &Policy,
) -> Result<Option<(Arc<PersonalSetup>, Policy)>> {
    let file = read_personal_file(&unescape_path(&record.path))?;
    if file.compute_hash() != record.hash {
        return Ok(None);
    }
    let policy = Policy::parse(MANIFEST_FILE_NAME, &append_rules(policy.bytes(), &record.rules))?;
    let setup = PersonalSetup { file, record: record.clone(), home_files: Default::default() };
    Ok(Some((setup.into(), policy)))
}

/// Returns the record of `setup`, or `PersonalNotApproved`.
pub(crate) fn verify_personal_setup(
    store: &RunStore,
    setup: &PersonalSetup,
) -> Result<Box<PersonalRecord>> {
    let signer = find_personal_signer(store, &setup.file)?
        .ok_or_else(|| Error::PersonalNotApproved(setup.file.path().into()))?;
    Ok(PersonalRecord { signer: signer.fingerprint(), ..setup.record.clone() }.into())
}
