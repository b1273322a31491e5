//! Reads all refs and reflogs of a git directory, from files or from a reftable stack.
//!
//! gix's ref store follows symbolic links and lacks reftable, and these directories are untrusted.

use std::path::Path;

use gix::ObjectId;
use gix::bstr::{BString, ByteSlice};

use crate::files::{as_bstr, list_regular_files, read_regular_file};
use crate::refs::{RefSet, RefTarget};
use crate::{Repository, Result, reftable};

fn is_per_worktree(name: &[u8]) -> bool {
    const PREFIXES: [&str; 3] = ["refs/bisect/", "refs/rewritten/", "refs/worktree/"];
    !name.starts_with(b"refs/") || PREFIXES.iter().any(|prefix| name.starts_with_str(prefix))
}

impl RefSet {
    /// Reads the refs that are stored in `directory` itself.
    pub fn read(directory: &Path) -> Result<Self> {
        let mut refs = match reftable::read_stack(directory)? {
            Some(refs) => refs,
            None => Self::read_files(directory)?,
        };
        let is_valid = |name: &BString| gix::validate::reference::name(name.as_bstr()).is_ok();
        refs.targets.retain(|name, _| is_valid(name));
        refs.logs.retain(|name, _| is_valid(name));
        Ok(refs)
    }

    /// Reads the shared refs of `repository`, merged with those of its worktree.
    pub fn from_repository(repository: &Repository) -> Result<Self> {
        let mut refs = Self::read(&repository.common_directory)?;
        if repository.git_directory != repository.common_directory {
            let worktree_refs = Self::read(&repository.git_directory)?;
            refs.targets.retain(|name, _| !is_per_worktree(name));
            refs.logs.retain(|name, _| !is_per_worktree(name));
            refs.targets.extend(worktree_refs.targets);
            refs.logs.extend(worktree_refs.logs);
        }
        Ok(refs)
    }

    fn read_files(directory: &Path) -> Result<Self> {
        let mut refs = Self::default();
        let packed_refs = read_regular_file(&directory.join("packed-refs"))?.unwrap_or_default();
        for (hex, name) in packed_refs.lines().filter_map(|line| line.split_once_str(" ")) {
            if let Ok(id) = ObjectId::from_hex(hex) {
                refs.targets.insert(name.into(), RefTarget::Object(id));
            }
        }
        let roots = ["HEAD", "ORIG_HEAD", "refs"].into_iter();
        for (path, _) in roots.flat_map(|root| list_regular_files(directory, root)) {
            let content = read_regular_file(&directory.join(&path))?.unwrap_or_default();
            let target = match content.trim().strip_prefix(b"ref:") {
                Some(name) => Some(RefTarget::Symbolic(name.trim().into())),
                None => ObjectId::from_hex(content.trim()).ok().map(RefTarget::Object),
            };
            if let Some(target) = target {
                refs.targets.insert(as_bstr(&path).to_owned(), target);
            }
        }
        for (path, _) in list_regular_files(directory, "logs") {
            let text = read_regular_file(&directory.join(&path))?.unwrap_or_default();
            refs.logs.insert(as_bstr(path.trim_prefix("logs")).to_owned(), text);
        }
        Ok(refs)
    }
}
