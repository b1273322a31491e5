//! Tracks the versions of the workspace files that the run has read.
//!
//! A version that was not read can be listed too, since only equal content links it to a request.

use std::collections::{HashMap, HashSet};
use std::iter;
use std::path::{Path, PathBuf};

use alibi_schemas::path::{file_name, is_within};
use alibi_schemas::text::unescape_bytes;
use alibi_schemas::{FileEvent, FileOp, WORKSPACE};
use alibi_uploads::is_license_file;
use indexmap::IndexSet;

use crate::recording::base_files::BaseFiles;

/// Their files are not the user's, and a package manager reads thousands before its requests.
const IGNORED_DIRECTORIES: [&str; 6] =
    [".git", ".tox", ".venv", "__pycache__", "node_modules", "site-packages"];
/// The number of renames that are followed back from a path.
const MAX_RENAME_COUNT: usize = 8;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ReadVersion {
    pub path: String,
    pub source: VersionSource,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum VersionSource {
    InputsDrive,
    /// The stored version that an earlier run wrote, or that `alibi sync` brought.
    Inherited(PathBuf),
    /// A stored version that this run wrote.
    Written(PathBuf),
}

#[derive(Default)]
pub struct ReadFiles {
    /// The versions that were read since [`Self::take_versions`], oldest first.
    new_versions: IndexSet<ReadVersion>,
    /// The hash of the last stored version of each path.
    latest_hashes: HashMap<String, String>,
    /// The paths that were read after their last write, whose version can still be on its way.
    read_paths: HashSet<String>,
    /// Maps the new name of a renamed or linked file or directory to its previous name.
    previous_names: HashMap<String, String>,
}

fn is_candidate_path(path: &str) -> bool {
    is_within(path, WORKSPACE)
        && !path.split('/').any(|name| IGNORED_DIRECTORIES.contains(&name))
        && !is_license_file(file_name(path))
}

impl ReadFiles {
    pub fn take_versions(&mut self) -> IndexSet<ReadVersion> {
        std::mem::take(&mut self.new_versions)
    }

    /// `locate_content` returns the path of the stored version with a hash.
    pub fn track_event(
        &mut self,
        event: &FileEvent,
        base_files: &BaseFiles,
        locate_content: impl Fn(&str) -> PathBuf,
    ) {
        let path = &event.path;
        match (event.op, &event.to, &event.hash) {
            _ if event.error.is_some() => {}
            (FileOp::Read, ..) => self.add_read(path, base_files, &locate_content),
            // A file that is open for writing can be open for reading too.
            (FileOp::Write, ..) if is_candidate_path(path) => {
                self.read_paths.remove(path);
                self.add_version(path, VersionSource::InputsDrive);
            }
            (FileOp::Rename | FileOp::Link, Some(new_name), _)
                if self.iter_names(path).any(|name| is_candidate_path(&name)) =>
            {
                self.previous_names.insert(new_name.clone(), path.clone());
            }
            (FileOp::Content, _, Some(hash)) if is_candidate_path(path) => {
                if self.read_paths.contains(path) {
                    self.add_version(path, VersionSource::Written(locate_content(hash)));
                }
                self.latest_hashes.insert(path.clone(), hash.clone());
            }
            _ => {}
        }
    }

    fn add_read(
        &mut self,
        path: &str,
        base_files: &BaseFiles,
        locate_content: &impl Fn(&str) -> PathBuf,
    ) {
        if self.previous_names.is_empty() && !is_within(path, WORKSPACE) {
            return;
        }
        let names: Vec<_> = self.iter_names(path).filter(|name| is_candidate_path(name)).collect();
        // An older name of a written version can be the temporary file of an atomic write.
        let Some(current_name) = names.first() else { return };
        self.read_paths.insert(current_name.clone());
        for name in &names {
            self.add_version(name, VersionSource::InputsDrive);
            let synced_state = base_files.synced.find_version(&unescape_bytes(name)).flatten();
            let synced_path =
                synced_state.and_then(|state| state.hash.as_deref()).map(locate_content);
            let inherited_path = base_files.history.written_files.locate_version(name);
            for content_path in synced_path.into_iter().chain(inherited_path) {
                self.add_version(name, VersionSource::Inherited(content_path));
            }
            if let Some(hash) = self.latest_hashes.get(name) {
                self.add_version(current_name, VersionSource::Written(locate_content(hash)));
            }
        }
    }

    fn add_version(&mut self, path: &str, source: VersionSource) {
        self.new_versions.insert(ReadVersion { path: path.into(), source });
    }

    /// Returns `path`, followed by its earlier names.
    fn iter_names(&self, path: &str) -> impl Iterator<Item = String> {
        let find_previous_name = |name: &String| {
            Path::new(name).ancestors().filter_map(Path::to_str).find_map(|ancestor| {
                Some(format!(
                    "{}{}",
                    self.previous_names.get(ancestor)?,
                    name.get(ancestor.len()..)?
                ))
            })
        };
        iter::successors(Some(path.to_owned()), find_previous_name).take(MAX_RENAME_COUNT + 1)
    }
}
