//! Writes a run's inputs for a bundle, without the secrets that its sandbox was allowed to see.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use alibi_assets::ProgressCallback;
use alibi_assets::cache::WorkDirectory;
use alibi_assets::erofs::{DriveInode, DriveReader, write_drive};
use alibi_recorder::{MAX_CONTENT_BYTES, RunDirectory, SignedInputs};
use alibi_schemas::text::{escape_bytes, escape_path};
use alibi_secrets::{ScreeningResult, screen_file, visit_masks_in_stream};

use super::inputs_archive::{EntryKind, IndexEntry, InputsWriter};
use super::original::{OriginalInputs, RerunSource};
use crate::error::{Error, RerunProblem, Result, get_run_label};
use crate::home::Home;
use crate::workspace::is_screened;

/// A run's inputs, in a file that is deleted when this is dropped.
pub struct ExportedInputs {
    pub inputs: SignedInputs,
    /// The sandbox paths that were omitted or masked.
    pub screened_paths: Vec<String>,
    _work_directory: WorkDirectory,
}

/// Without `is_masked`, the files are exported as the sandbox saw them.
pub fn export_inputs(
    home: &Home,
    run: &RunDirectory,
    is_masked: bool,
    signing_key: Option<&Path>,
    progress: ProgressCallback<'_>,
) -> Result<ExportedInputs> {
    let source = RerunSource::open(home, run, progress).map_err(|error| match error {
        Error::NotRerunnable { label, problem } => Error::InputsNotExportable { label, problem },
        error => error,
    })?;
    let RerunSource { reader, policy, inputs, launch, mut stdin, work_directory, .. } = source;
    if reader.plan().continuation.is_some() {
        let problem = RerunProblem::Continuation;
        return Err(Error::InputsNotExportable { label: get_run_label(run), problem });
    }
    let (drive, mut screened_paths) = match inputs {
        OriginalInputs::Kept(kept) => (DriveReader::open(&kept.inputs_path)?, Vec::new()),
        OriginalInputs::Imported(imported) => {
            let path = work_directory.path.join("inputs");
            write_drive(imported.entries, fs_err::File::create(&path)?.file())?;
            (DriveReader::open(&path)?, imported.screened_paths)
        }
    };
    if is_masked && let Cow::Owned(masked_input) = alibi_secrets::redact_keeping_length(&stdin) {
        stdin = masked_input;
        screened_paths.push("/dev/stdin".into());
    }
    let path = work_directory.path.join("export");
    let mut writer = InputsWriter::create(&path, launch.unwrap_or_default(), &stdin)?;
    writer.index.screened_paths = screened_paths;
    let secret_paths = is_masked.then(|| policy.list_allowed_secrets());
    let mut exporter = DriveExporter { drive, writer, secret_paths, is_dry_run: false };
    exporter.add_all_entries()?;
    let screened_paths = exporter.writer.index.screened_paths.clone();
    exporter.writer.finish()?;
    let inputs = home.store.keys().sign_inputs(&run.id, path, signing_key)?;
    Ok(ExportedInputs { inputs, screened_paths, _work_directory: work_directory })
}

struct DriveExporter {
    drive: DriveReader,
    writer: InputsWriter,
    /// The manifest's `allow_secrets`. `None` if nothing is screened.
    secret_paths: Option<Vec<PathBuf>>,
    /// Whether entries are screened without being written.
    is_dry_run: bool,
}

impl DriveExporter {
    /// A token in a screened file can also be in a git object, which cannot be masked. Each `.git` is
    /// therefore added last, and only if no file was screened, inside or outside it.
    fn add_all_entries(&mut self) -> io::Result<()> {
        let git_paths = self.add_trees(vec![PathBuf::from("/")], self.secret_paths.is_some())?;
        if self.writer.index.screened_paths.is_empty() {
            self.is_dry_run = true;
            self.add_trees(git_paths.clone(), false)?;
            self.is_dry_run = false;
        }
        if self.writer.index.screened_paths.is_empty() {
            self.add_trees(git_paths, false)?;
        } else {
            for path in git_paths.iter().map(PathBuf::as_path) {
                self.writer.index.screened_paths.push(escape_path(path));
            }
        }
        Ok(())
    }

    /// Adds the trees at `pending_paths`. With `skips_git`, returns each `.git` instead of adding it.
    fn add_trees(
        &mut self,
        mut pending_paths: Vec<PathBuf>,
        skips_git: bool,
    ) -> io::Result<Vec<PathBuf>> {
        let mut git_paths = Vec::new();
        while let Some(path) = pending_paths.pop() {
            let inode = self.drive.find_inode(path.as_os_str().as_bytes())?;
            let inode = inode.ok_or_else(|| io::Error::other("the inputs drive is damaged"))?;
            if self.is_declared_secret(&path) {
                self.writer.index.screened_paths.push(escape_path(&path));
                continue;
            }
            if skips_git && path.ends_with(".git") {
                git_paths.push(path);
                continue;
            }
            if inode.is_directory() {
                let mut names: Vec<_> = self.drive.list_names(inode)?.collect();
                names.sort_unstable();
                pending_paths
                    .extend(names.iter().rev().map(|name| path.join(OsStr::from_bytes(name))));
            }
            if path.parent().is_some() {
                self.add_entry(&path, inode)?;
            }
        }
        Ok(git_paths)
    }

    fn write_entry(&mut self, entry: IndexEntry, content: &[u8]) -> io::Result<()> {
        if self.is_dry_run {
            return Ok(());
        }
        self.writer.add_entry(entry, content)
    }

    fn copy_file(&mut self, entry: IndexEntry, inode: DriveInode) -> io::Result<()> {
        if self.is_dry_run {
            return Ok(());
        }
        self.writer.add_entry(entry, self.drive.open_content(inode)?)
    }

    /// The history of a repository is copied with the tracked files of `allow_secrets`, and its
    /// objects cannot be masked, so the repository around such a file is omitted too.
    fn is_declared_secret(&self, path: &Path) -> bool {
        let Some(secret_paths) = &self.secret_paths else { return false };
        let worktree = path.parent().filter(|_| path.ends_with(".git"));
        let is_in_worktree =
            |secret: &PathBuf| worktree.is_some_and(|root| secret.starts_with(root));
        secret_paths.iter().any(|secret| secret == path || is_in_worktree(secret))
    }

    fn add_entry(&mut self, path: &Path, inode: DriveInode) -> io::Result<()> {
        let relative_path = path.trim_prefix("/");
        let build_entry = |kind| IndexEntry {
            path: escape_path(relative_path),
            kind,
            permissions: (inode.mode & 0o777) as u16,
            owner: inode.owner,
            modified_time: inode.modified_time,
        };
        if inode.is_directory() {
            return self.write_entry(build_entry(EntryKind::Directory), &[]);
        }
        let file_entry = build_entry(EntryKind::File { size: 0 });
        if inode.is_file() && (self.secret_paths.is_none() || !is_screened(relative_path)) {
            return self.copy_file(file_entry, inode);
        } else if inode.size > MAX_CONTENT_BYTES {
            let mut has_token = false;
            visit_masks_in_stream(self.drive.open_content(inode)?, |_| {
                has_token = true;
                Ok(())
            })?;
            if has_token {
                self.writer.index.screened_paths.push(escape_path(path));
                return Ok(());
            }
            return self.copy_file(file_entry, inode);
        }
        let mut content = Vec::new();
        self.drive.open_content(inode)?.read_to_end(&mut content)?;
        if !inode.is_file() {
            let kind = EntryKind::Symlink { target: escape_bytes(&content) };
            return self.write_entry(build_entry(kind), &[]);
        }
        let screened_content = match screen_file(relative_path, &content) {
            ScreeningResult::Copied => return self.write_entry(file_entry, &content),
            ScreeningResult::Masked(bytes) | ScreeningResult::Sanitized(bytes) => Some(bytes),
            ScreeningResult::Excluded => None,
        };
        if screened_content.as_ref() != Some(&content) {
            self.writer.index.screened_paths.push(escape_path(path));
        }
        screened_content.map_or(Ok(()), |bytes| self.write_entry(file_entry, &bytes))
    }
}
