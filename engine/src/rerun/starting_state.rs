//! The drives and the database that a rerun starts from.

use std::io;
use std::path::{Path, PathBuf};

use alibi_assets::erofs::{DriveReader, write_drive};
use alibi_assets::{Image, ProgressCallback, Provenance};
use alibi_schemas::WORKSPACE;
use alibi_schemas::error::IoContext;
use alibi_schemas::text::{format_count, unescape_path};

use super::bundle_image::{build_bundle_image, find_portable_source, list_dependency_files};
use super::options::RerunOptions;
use super::original::{OriginalInputs, RerunSource};
use crate::backends::BackendName;
use crate::error::{RerunProblem, Result};
use crate::home::Home;
use crate::kept_state::KeptState;
use crate::request::Request;

const MAX_LISTED_PATH_COUNT: usize = 8;

impl RerunSource {
    /// Sets the request's image and backend, and returns the path of the inputs drive.
    pub(super) fn select_drives(
        &mut self,
        home: &Home,
        request: &mut Request,
        options: &RerunOptions<'_>,
        warnings: &mut Vec<String>,
        progress: ProgressCallback<'_>,
    ) -> Result<PathBuf> {
        let machine = self.reader.plan().machine.clone();
        let imported = match &mut self.inputs {
            OriginalInputs::Kept(_) if options.image.is_some() => {
                return Err(self.build_error(RerunProblem::FixedImage));
            }
            OriginalInputs::Kept(kept) => {
                let provenance = Provenance { source: machine.image, digest: None };
                let environment = kept.metadata.image_environment.clone();
                let image = Image::from_drive(
                    kept.image_path.clone(),
                    machine.image_hash,
                    environment,
                    provenance,
                );
                request.base_image = Some(image.into());
                request.backend =
                    request.backend.or((machine.backend == "host").then_some(BackendName::Host));
                let kernel = kept.metadata.kernel.as_deref().map(unescape_path);
                request.kernel = request.kernel.take().or(kernel.filter(|path| path.exists()));
                return Ok(kept.inputs_path.clone());
            }
            OriginalInputs::Imported(imported) => imported,
        };
        let entries = std::mem::take(&mut imported.entries);
        if !imported.is_from_run_signer {
            warnings.push("the inputs are signed by another key than the run".into());
        }
        if let paths @ [_, ..] = &imported.screened_paths[..] {
            let examples = paths[..paths.len().min(MAX_LISTED_PATH_COUNT)].join(", ");
            let count = format_count(paths.len(), "input");
            warnings.push(format!("the export omitted or masked {count}: {examples}"));
        }
        if request.backend == Some(BackendName::Host) {
            return Err(self.build_error(RerunProblem::HostBackend));
        }
        let source = options.image.clone().or_else(|| find_portable_source(&machine.image));
        let source =
            source.ok_or_else(|| self.build_error(RerunProblem::LocalImage(machine.image)))?;
        let dependency_files = list_dependency_files(&self.policy, &entries);
        let path = self.work_directory.path.join("inputs");
        write_drive(entries, fs_err::File::create(&path)?.file()).with_path("write", &path)?;
        let recorded_request = Request { policy: self.policy.clone(), ..request.clone() };
        let files = (DriveReader::open(&path)?, dependency_files);
        let image = build_bundle_image(home, &recorded_request, source, files, progress)?;
        if image.hash() != machine.image_hash {
            warnings.push(format!(
                "the image was built on this machine, and has the hash {:.12} instead of {:.12}",
                image.hash(),
                machine.image_hash
            ));
        }
        request.base_image = Some(image);
        Ok(path)
    }

    /// Returns the directory that has the seed of the run's new database.
    pub(super) fn prepare_database(
        &self,
        request: &Request,
        options: &RerunOptions<'_>,
        inputs_path: &Path,
    ) -> Result<PathBuf> {
        let directory = self.work_directory.path.join("seed");
        let Some(config) = &request.policy.manifest().database else { return Ok(directory) };
        let is_imported = matches!(self.inputs, OriginalInputs::Imported(_));
        let reject = |key| Err(self.build_error(RerunProblem::ExternalDatabase(key)));
        if let Some((key, _)) = config.url_variables().next() {
            return reject(key);
        } else if is_imported && config.template.is_some() {
            return reject("template");
        }
        let Some(seed) = &config.seed else { return Ok(directory) };
        let mut drive = DriveReader::open(inputs_path)?;
        match drive.find_inode(seed.resolve_in(WORKSPACE).as_bytes())?.filter(|it| it.is_file()) {
            Some(inode) => {
                let path = directory.join(seed.as_str());
                fs_err::create_dir_all(path.parent().unwrap_or(&directory))?;
                io::copy(&mut drive.open_content(inode)?, &mut fs_err::File::create(path)?)?;
                Ok(directory)
            }
            None if let Some(manifest) = &options.manifest => Ok(manifest.directory().into()),
            None if is_imported => reject("seed"),
            // The comparison reports a database that starts with other content.
            None => Ok(request.workspace.clone()),
        }
    }

    /// Makes the rerun of a continuation continue the same run.
    pub(super) fn select_starting_state(&self, home: &Home, request: &mut Request) -> Result<()> {
        let plan = self.reader.plan();
        let (Some(link), Some(continuation)) = (&plan.parent, &plan.continuation) else {
            return Ok(());
        };
        let to_error = |reason: String| {
            self.build_error(RerunProblem::NoParentState(link.run.clone(), reason))
        };
        let parent =
            home.store.find_run(&link.run).map_err(|_| to_error("it was deleted".into()))?;
        let record = parent.open()?;
        let state = match continuation.rewind {
            Some(_) => KeptState::open_for_rewind(&home.cache, &parent, &record).map(drop),
            None => {
                KeptState::open_for_continuation(&home.cache, &parent, &record, false).map(drop)
            }
        };
        state.map_err(|reason| to_error(reason.to_string()))?;
        request.rewind = continuation.rewind.clone();
        request.continued_run = Some(parent);
        Ok(())
    }
}
