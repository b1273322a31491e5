//! Builds and caches the inputs drive.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::time::SystemTime;

use alibi_assets::cache::{CacheEntry, CacheEntryKind, CacheKey};
use alibi_assets::erofs::{DriveContent, write_drive};
use alibi_assets::{ProgressCallback, ProgressStep};
use alibi_schemas::error::{IoContext, format_error_chain};
use alibi_schemas::text::escape_path;
use alibi_schemas::{WORKSPACE, WorkspaceInfo};
use serde::de::IgnoredAny;
use tracing::{info, warn};

use super::entries::DriveEntryBuilder;
use super::host_index::index_parts;
use super::parts::{PartSource, WorkspacePart, list_credential_files, resolve_parts};
use super::previous_drive::PreviousDrive;
use super::repositories::RepositoryCopier;
use super::scan::IGNORED_REASON;
use super::secrets::SecretScreener;
use super::source_index::SourceIndex;
use crate::error::{Error, Result};
use crate::home::Home;
use crate::memory::lock_for_reading;
use crate::request::Request;

/// Part of the cache key. Increment it with each change to which files are copied, or how.
const DRIVE_FORMAT_VERSION: u32 = 7;
const DRIVE_FILE_NAME: &str = "erofs";
/// Bounds the size of the plan, which is one event.
const MAX_OMITTED_PATH_COUNT: usize = 1000;

/// The inputs drive of a run. It is cached, and reused while its sources are unchanged.
pub struct WorkspaceDrive {
    path: PathBuf,
    info: Box<WorkspaceInfo>,
    /// `None` for the drive of a rerun.
    entry: Option<Box<CacheEntry<WorkspaceInfo>>>,
    /// Whether it contains a mount. It is then unlinked on drop, once the machine has it open.
    is_private: bool,
    /// The metadata of the files that it was written from, for `alibi sync`.
    pub sources: Option<Vec<SourceIndex>>,
    /// Evicts what a new drive displaces from the cache, while the machine starts. It is joined on drop.
    eviction_thread: Option<JoinHandle<()>>,
}

impl WorkspaceDrive {
    #[tracing::instrument(name = "pack_workspace", skip_all)]
    pub fn get_or_create(
        home: &Home,
        request: &Request,
        progress: ProgressCallback<'_>,
    ) -> Result<Self> {
        if let Some(rerun) = &request.rerun {
            let (path, info) = (rerun.inputs_path.clone(), rerun.workspace.clone().into());
            return Ok(Self {
                path,
                info,
                entry: None,
                is_private: false,
                sources: None,
                eviction_thread: None,
            });
        }
        progress(ProgressStep::EveryRun("copying the workspace"));
        // Each git pack keeps up to four cache entries open until the drive is written.
        alibi_relay::raise_file_limit().context("raise the limit on open files")?;
        let drive = match Self::pack_sources(home, request) {
            // A concurrent build or `git gc` has deleted a file since it was listed.
            Err(Error::Io(error)) if error.kind() == ErrorKind::NotFound => {
                warn!(error = %format_error_chain(&error), "retrying after a file disappeared");
                Self::pack_sources(home, request)?
            }
            result => result?,
        };
        let WorkspaceInfo { file_count, bytes, .. } = drive.info();
        info!(path = %drive.path().display(), file_count, bytes, "the workspace drive is ready");
        Ok(drive)
    }

    fn pack_sources(home: &Home, request: &Request) -> Result<Self> {
        let memory_paths = request.resolve_memory_paths(&home.store);
        let _memory_lock =
            memory_paths.map(|paths| lock_for_reading(&paths.host_path)).transpose()?;
        let scan_time = SystemTime::now();
        let parts = resolve_parts(home, request)?;
        let sources = Some(index_parts(request, &parts, scan_time));
        let is_private = !request.mounts.is_empty();
        let fingerprints: Vec<_> = parts.iter().map(WorkspacePart::compute_fingerprint).collect();
        let home_paths: Vec<_> = request.policy.users().iter().map(|user| &user.home).collect();
        let nonce = is_private
            .then(alibi_recorder::generate_random_bytes::<16>)
            .transpose()
            .context("generate random bytes")?;
        let project_path =
            request.manifest().map_or(&*request.workspace, |manifest| manifest.path());
        home.cache.remove_stale_work_directories();
        let kind =
            if is_private { CacheEntryKind::WorkDirectory } else { CacheEntryKind::Workspace };
        let cache_key = match request.policy.stage() {
            // A stage must not replace the cached drive of its project.
            Some(stage) => CacheKey::new(kind, &(project_path.as_os_str(), stage)),
            None => CacheKey::new(kind, &project_path.as_os_str()),
        };
        let cache_key = cache_key.with_version(&(
            fingerprints,
            home_paths,
            request.policy.list_allowed_secrets(),
            nonce,
            DRIVE_FORMAT_VERSION,
        ));
        let mut is_new = false;
        let entry = home.cache.get_or_create_without_eviction(&cache_key, |directory| {
            is_new = true;
            let previous_entry = home.cache.find_other_version::<IgnoredAny>(&cache_key);
            let previous_drive = previous_entry.and_then(|CacheEntry { directory, .. }| {
                PreviousDrive::open(&directory.join(DRIVE_FILE_NAME), &build_index_path(&directory))
            });
            write_drive_file(home, request, parts, previous_drive, directory)
        })?;
        let cache = home.cache.clone();
        let eviction_thread =
            is_new.then(|| thread::spawn(move || cache.evict_displaced_entries(&cache_key)));
        let (path, info) = (entry.directory.join(DRIVE_FILE_NAME), entry.metadata.clone().into());
        Ok(Self { path, info, entry: Some(entry.into()), is_private, sources, eviction_thread })
    }

    /// Returns the error that [`Self::get_or_create`] would return for a source of `request`.
    pub fn check_sources(home: &Home, request: &Request) -> Result<()> {
        let directory = tempfile::tempdir().context("create a temporary directory")?;
        let screener = SecretScreener::new(request.policy.list_allowed_secrets(), directory.path());
        let copier = RepositoryCopier::new(&home.cache, request, Vec::new(), directory.path());
        let mut builder = DriveEntryBuilder::new(request.policy.users(), screener, &copier);
        // A directory's files are omitted instead of rejected, so they need not be read.
        for part in resolve_parts(home, request)? {
            if !matches!(part.source, PartSource::Directory(..)) {
                builder.add_part(part, directory.path())?;
            }
        }
        Ok(())
    }

    pub fn path(&self) -> PathBuf {
        self.path.clone()
    }

    pub fn info(&self) -> &WorkspaceInfo {
        &self.info
    }
}

impl Drop for WorkspaceDrive {
    fn drop(&mut self) {
        if let Some(thread) = self.eviction_thread.take() {
            // A panic has been reported, and a later run evicts the entries.
            let _ = thread.join();
        }
        if self.is_private
            && let Some(entry) = &self.entry
            && let Err(error) = fs_err::remove_dir_all(&entry.directory)
        {
            warn!(error = %format_error_chain(&error), "cannot delete a drive that contains a mount");
        }
    }
}

/// The name has versions, so that a file that other rules have screened is not reused.
fn build_index_path(directory: &Path) -> PathBuf {
    let release = env!("CARGO_PKG_VERSION");
    directory.join(format!("index-{release}-{DRIVE_FORMAT_VERSION}"))
}

/// Writes the drive of `parts` into the cache entry `directory`.
fn write_drive_file(
    home: &Home,
    request: &Request,
    parts: Vec<WorkspacePart>,
    previous_drive: Option<PreviousDrive>,
    directory: &Path,
) -> Result<WorkspaceInfo> {
    let temporary_directory =
        tempfile::tempdir_in(directory).with_path("create a temporary directory in", directory)?;
    let temporary_path = temporary_directory.path();
    let mut info =
        WorkspaceInfo { source: escape_path(&request.workspace), ..WorkspaceInfo::default() };
    for part in &parts {
        if let PartSource::Directory(_, scan) = &part.source {
            scan.record_ignore_rules(&part.sandbox_path, &mut info);
        }
    }
    let screener = SecretScreener::new(request.policy.list_allowed_secrets(), temporary_path);
    let credential_files = list_credential_files(request).collect();
    let copier = RepositoryCopier::new(&home.cache, request, credential_files, temporary_path);
    let mut builder = DriveEntryBuilder::new(request.policy.users(), screener, &copier);
    builder.previous_drive = previous_drive;
    for part in parts {
        builder.add_part(part, temporary_path)?;
    }
    let DriveEntryBuilder { entries, mut omitted_paths, .. } = builder;

    for entry in entries.iter().filter(|entry| entry.path.starts_with(&WORKSPACE[1..])) {
        info.bytes += match &entry.content {
            DriveContent::Directory => continue,
            DriveContent::HostFile(_, size) | DriveContent::FileRange { size, .. } => *size,
            DriveContent::Bytes(bytes) => bytes.len() as u64,
            _ => 0,
        };
        info.file_count += 1;
    }
    let drive_file = fs_err::File::create(directory.join(DRIVE_FILE_NAME))?;
    let index = write_drive(entries, drive_file.file()).with_path("copy", &request.workspace)?;
    index.write_to(&build_index_path(directory))?;

    // Ignored paths sort last, because they are the least important and can be the most numerous.
    omitted_paths.sort_by_cached_key(|entry| {
        (entry.reason == IGNORED_REASON, entry.reason.clone(), entry.path.clone())
    });
    omitted_paths.truncate(MAX_OMITTED_PATH_COUNT);
    Ok(WorkspaceInfo { omitted: omitted_paths, ..info })
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::time::Duration;

    use alibi_assets::Cache;
    use alibi_recorder::RunStore;

    use super::*;

    /// Each step is a shell command in the project.
    const STEPS: [&str; 6] = [
        "mkdir src; seq 9 >src/small; seq 9000 >large; : >empty; ln -s large link
        echo ghp_Qm7xT2vLp9RkW4nZs8YbHc3JdF6gAe1UoI5t >token",
        "touch added",
        "cp -p src/small ../times; seq 9 | tr 1 2 >src/small; touch -r ../times src/small",
        "mv src lib; mv token renamed; chmod +x large",
        "echo ghp_Zs8YbHc3JdF6gAe1UoI5tQm7xT2vLp9RkW4n >>large; rm empty",
        "echo small >.gitignore",
    ];

    #[test]
    fn incremental_drive_equals_a_new_one() {
        let root = tempfile::tempdir().unwrap();
        let project = root.path().join("project");
        fs_err::create_dir(&project).unwrap();
        let request = Request::in_folder(&project).unwrap();
        let pack_workspace = |cache_name: &str| {
            let home = Home {
                store: RunStore::new(root.path().join("store")),
                cache: Cache::new(root.path().join(cache_name), u64::MAX),
            };
            let drive = WorkspaceDrive::get_or_create(&home, &request, &|_| ()).unwrap();
            let output = (fs_err::read(drive.path()).unwrap(), format!("{:?}", drive.info()));
            drop(drive);
            assert_eq!(home.cache.list_entries().len(), 1);
            output
        };
        for (index, step) in STEPS.iter().enumerate() {
            let status = Command::new("sh").args(["-ec", step]).current_dir(&project).status();
            assert!(status.unwrap().success());
            // A more recent file is never reused.
            thread::sleep(Duration::from_millis(30));
            let (bytes, info) = pack_workspace("incremental");
            let (expected_bytes, expected_info) = pack_workspace(&index.to_string());
            assert_eq!(info, expected_info);
            assert!(
                bytes == expected_bytes && info.contains(alibi_schemas::OmittedPath::MASKED),
                "{step}"
            );
        }
    }
}
