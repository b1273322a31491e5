//! The part of a kept state that its run started with. No later run changes or takes it.

use std::fs::File;
use std::path::PathBuf;

use alibi_assets::Cache;
use alibi_recorder::RunDirectory;
use alibi_schemas::RunPlan;
use alibi_vmm::SavedMachine;

use super::state::{
    MissingState, StateMetadata, find_exclusion, lock_state, read_owned_metadata,
    resolve_state_path,
};

/// The image and the inputs drive of an ended run. They are not evicted while this value exists.
pub struct KeptInputs {
    pub directory: PathBuf,
    pub image_path: PathBuf,
    pub inputs_path: PathBuf,
    pub metadata: StateMetadata,
    _lock: File,
}

impl KeptInputs {
    pub fn open(cache: &Cache, run: &RunDirectory, plan: &RunPlan) -> Result<Self, MissingState> {
        if let Some(exclusion) = find_exclusion(plan).filter(|it| *it != MissingState::HostBackend)
        {
            return Err(exclusion);
        }
        let directory = resolve_state_path(cache, &run.id).ok_or(MissingState::NotFound)?;
        let lock = lock_state(&directory)?;
        let metadata = read_owned_metadata(&directory, run)?;
        let saved_machine = SavedMachine::from_directory(&directory);
        let paths = [saved_machine.drives().image, saved_machine.drives().inputs];
        let mut lengths = paths.iter().zip(metadata.drive_lengths);
        if !lengths.all(|(path, length)| path.metadata().is_ok_and(|file| file.len() == length)) {
            return Err(MissingState::Damaged);
        }
        let [image_path, inputs_path] = paths.map(PathBuf::from);
        Ok(Self { directory, image_path, inputs_path, metadata, _lock: lock })
    }
}
