//! Locates the repository of a checkout, and checks that it belongs to that checkout.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use alibi_schemas::error::IoContext;
use gix::bstr::ByteSlice;
use gix::index::entry::Flags;

use crate::config::GitConfig;
use crate::files::{as_path, read_regular_file};
use crate::{Error, Result};

/// A checkout on the host. All paths are canonical.
pub struct Repository {
    /// The root of the working tree.
    pub(crate) worktree: PathBuf,
    /// The directory that the user specified, relative to `worktree`.
    pub(crate) prefix: PathBuf,
    /// Contains `HEAD` and the index.
    pub(crate) git_directory: PathBuf,
    /// Contains the objects and the shared refs. It differs from `git_directory` in a linked
    /// worktree.
    pub(crate) common_directory: PathBuf,
    pub(crate) hash_kind: gix::hash::Kind,
    pub(crate) config: GitConfig,
}

/// Resolves the path that follows `label` in the file at `path`, relative to that file's directory.
fn resolve_pointer(path: &Path, label: &str) -> Option<PathBuf> {
    let content = read_regular_file(path).ok()??;
    let target = content.strip_prefix(label.as_bytes())?.trim_end();
    path.parent()?.join(as_path(target)).canonicalize().ok()
}

impl Repository {
    /// Opens the repository whose working tree starts at `worktree`.
    pub fn open(worktree: &Path) -> Result<Self> {
        let worktree = worktree.canonicalize().with_path("resolve", worktree)?;
        let dot_git = worktree.join(".git");
        let git_directory = resolve_pointer(&dot_git, "gitdir: ")
            .or_else(|| dot_git.canonicalize().ok())
            .filter(|directory| directory.join("HEAD").is_file())
            .ok_or_else(|| Error::NotRepository(worktree.clone()))?;
        Self::from_directories(worktree, git_directory)
    }

    /// Opens the bare repository at `directory`.
    pub fn open_bare(directory: &Path) -> Result<Self> {
        let directory = directory.canonicalize().with_path("resolve", directory)?;
        Self::from_directories(directory.clone(), directory)
    }

    fn from_directories(worktree: PathBuf, git_directory: PathBuf) -> Result<Self> {
        let common_directory = resolve_pointer(&git_directory.join("commondir"), "")
            .unwrap_or_else(|| git_directory.clone());
        let config = GitConfig::load(&git_directory, &common_directory, &worktree)?;
        let hash_kind = match config.get_value("extensions.objectformat") {
            Some(format) if format == "sha256" => gix::hash::Kind::Sha256,
            _ => gix::hash::Kind::Sha1,
        };
        let prefix = PathBuf::new();
        let repository =
            Self { worktree, prefix, git_directory, common_directory, hash_kind, config };
        if !repository.owns_git_directory() {
            return Err(Error::ForeignRepository(repository.common_directory));
        }
        tracing::debug!(git_directory = ?repository.git_directory, "repository opened");
        Ok(repository)
    }

    /// Opens the repository that contains `directory`, searching upwards as git does. The search
    /// stops at another filesystem, at another user's directory and at `GIT_CEILING_DIRECTORIES`.
    pub fn discover(directory: &Path) -> Result<Self> {
        let directory = directory.canonicalize().with_path("resolve", directory)?;
        let get_identity =
            |path: &Path| fs::metadata(path).ok().map(|metadata| (metadata.dev(), metadata.uid()));
        let identity = get_identity(&directory);
        let ceilings = std::env::var_os("GIT_CEILING_DIRECTORIES").unwrap_or_default();
        let is_searched = |ancestor: &&Path| {
            *ancestor == directory
                || get_identity(ancestor) == identity
                    && !std::env::split_paths(&ceilings).any(|ceiling| ceiling == *ancestor)
        };
        let worktree = directory
            .ancestors()
            .take_while(is_searched)
            .find(|ancestor| ancestor.join(".git").exists())
            .ok_or_else(|| Error::NotRepository(directory.clone()))?;
        Ok(Self { prefix: directory.trim_prefix(worktree).into(), ..Self::open(worktree)? })
    }

    /// An unpacked archive can have a `.git` that leads to another of the user's projects. A real
    /// worktree or submodule also points outside its directory, but its git directory refers back
    /// to it, and an archive cannot write there.
    fn owns_git_directory(&self) -> bool {
        if self.common_directory.starts_with(&self.worktree)
            && self.git_directory.starts_with(&self.worktree)
        {
            return true;
        }
        let is_worktree = resolve_pointer(&self.git_directory.join("gitdir"), "")
            .is_some_and(|path| path == self.worktree.join(".git"));
        let is_submodule = self.config.get_value("core.worktree").is_some_and(|path| {
            let path = self.git_directory.join(as_path(path)).canonicalize();
            path.is_ok_and(|path| path == self.worktree)
        });
        let is_registered = self.git_directory == self.common_directory
            || self.git_directory.parent() == Some(&self.common_directory.join("worktrees"));
        is_registered && (is_worktree || is_submodule || self.index_matches_inodes())
    }

    /// Returns whether at least half of the index's inode numbers match the working tree's files.
    /// That is the only back-reference after `git clone --separate-git-dir`, or after a worktree
    /// was moved.
    fn index_matches_inodes(&self) -> bool {
        let Ok(index) = self.read_index() else { return false };
        let mut file_count = 0;
        let mut match_count = 0;
        for entry in index.entries() {
            if !entry.flags.contains(Flags::SKIP_WORKTREE) {
                let path = self.worktree.join(as_path(entry.path(&index)));
                // Symbolic links are not followed, because a link in an unpacked archive could
                // point to the other project's files.
                let metadata = fs::symlink_metadata(&path).ok().filter(|_| {
                    path.canonicalize().is_ok_and(|path| path.starts_with(&self.worktree))
                });
                file_count += 1;
                match_count +=
                    usize::from(metadata.is_some_and(|file| file.ino() as u32 == entry.stat.ino));
            }
        }
        match_count > 0 && 2 * match_count >= file_count
    }

    /// Reads the index, merging a split index. Returns an empty index if the repository has none.
    pub(crate) fn read_index(&self) -> Result<gix::index::File> {
        let path = self.git_directory.join("index");
        if path.is_symlink() {
            return Err(Error::ForeignRepository(path));
        }
        Ok(gix::index::File::at_or_default(path, self.hash_kind, true, Default::default())?)
    }

    pub(crate) fn is_bare(&self) -> bool {
        self.worktree == self.git_directory
    }

    pub(crate) fn is_subdirectory(&self) -> bool {
        !self.prefix.is_empty()
    }

    /// The directory that the user specified.
    pub(crate) fn directory(&self) -> PathBuf {
        self.worktree.join(&self.prefix)
    }

    /// Fails unless all objects are the repository's own, so that git may be allowed to read any of
    /// them.
    pub fn check_has_no_alternates(&self) -> Result<()> {
        match crate::objects::list_object_directories(&self.common_directory)
            .borrowed_directories
            .pop()
        {
            Some(directory) => Err(Error::ForeignRepository(directory)),
            None => Ok(()),
        }
    }
}
