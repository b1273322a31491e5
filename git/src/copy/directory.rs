//! The files of a sandbox's `.git` directory.

use std::collections::BTreeMap;

use std::path::{Path, PathBuf};

use alibi_secrets::{ScreeningResult, screen_file};
use gix::ObjectId;
use gix::bstr::ByteSlice;

use crate::Result;
use crate::files::as_path;
use crate::refs::{RefSet, RefTarget};

/// The content of one entry of a [`GitDirectory`].
#[derive(Debug)]
pub enum EntryContent {
    Directory,
    Bytes {
        bytes: Vec<u8>,
        is_executable: bool,
    },
    /// An immutable file on the host.
    HostFile {
        path: PathBuf,
        size: u64,
    },
}

/// The listing of a sandbox's `.git` directory.
#[derive(Debug, Default)]
pub struct GitDirectory {
    /// The entries by path relative to `.git`, including each entry's ancestors and the empty path.
    pub entries: BTreeMap<PathBuf, EntryContent>,
    /// The modification time to give each entry, in seconds since 1970. Git compares the index
    /// file's modification time with those of its entries.
    pub modified_seconds: i64,
    /// Whether the host's repository has an object that is or may be secret.
    pub may_have_secrets: bool,
    /// The entries from which credentials were removed.
    pub scrubbed_paths: Vec<PathBuf>,
}

impl GitDirectory {
    pub(super) fn add_entry(&mut self, path: impl Into<PathBuf>, content: EntryContent) {
        let path = path.into();
        for ancestor in path.ancestors().skip(1) {
            self.entries.insert(ancestor.into(), EntryContent::Directory);
        }
        self.entries.entry(path).or_insert(content);
    }

    pub(super) fn add_bytes(&mut self, path: impl Into<PathBuf>, bytes: Vec<u8>) {
        self.add_entry(path, EntryContent::Bytes { bytes, is_executable: false });
    }

    /// Adds `bytes` without the credentials in them.
    pub(super) fn add_screened_file(
        &mut self,
        path: impl AsRef<Path>,
        bytes: Vec<u8>,
        is_executable: bool,
    ) {
        let path = path.as_ref();
        let bytes = match screen_file(&Path::new(".git").join(path), &bytes) {
            ScreeningResult::Copied => bytes,
            ScreeningResult::Masked(bytes) | ScreeningResult::Sanitized(bytes) => {
                self.scrubbed_paths.push(path.into());
                bytes
            }
            ScreeningResult::Excluded => return self.scrubbed_paths.push(path.into()),
        };
        self.add_entry(path, EntryContent::Bytes { bytes, is_executable });
    }

    pub(super) fn add_host_file(
        &mut self,
        path: impl Into<PathBuf>,
        source: PathBuf,
    ) -> Result<()> {
        let size = fs_err::metadata(&source)?.len();
        self.add_entry(path, EntryContent::HostFile { path: source, size });
        Ok(())
    }

    pub(super) fn add_pack(
        &mut self,
        source: &Path,
        is_promisor: bool,
        hash_kind: gix::hash::Kind,
    ) -> Result<()> {
        let checksum = gix_pack::data::File::at(source, hash_kind)?.checksum();
        let path = PathBuf::from(format!("objects/pack/pack-{checksum}.pack"));
        self.add_host_file(path.with_extension("idx"), source.with_extension("idx"))?;
        if is_promisor {
            self.add_bytes(path.with_extension("promisor"), Vec::new());
        }
        self.add_host_file(path, source.into())
    }

    /// Adds `refs` in the files format, which every version of git reads.
    pub(super) fn add_refs(&mut self, refs: RefSet, substitutes: &BTreeMap<ObjectId, ObjectId>) {
        let mut packed_refs = Vec::from(b"# pack-refs with: sorted \n");
        for (name, target) in &refs.targets {
            match target {
                RefTarget::Symbolic(target) => {
                    self.add_bytes(as_path(name), [b"ref: ", &target[..], b"\n"].concat());
                }
                RefTarget::Object(id) => {
                    // Git treats a ref to an absent object as broken, even if the object has a
                    // replacement.
                    let id = substitutes.get(id).unwrap_or(id);
                    if name.starts_with(b"refs/") {
                        packed_refs.extend([format!("{id} ").as_bytes(), name, b"\n"].concat());
                    } else {
                        self.add_bytes(as_path(name), format!("{id}\n").into());
                    }
                }
            }
        }
        self.add_bytes("packed-refs", packed_refs);
        for (name, text) in refs.logs {
            let mut substituted_text = Vec::new();
            for field in text.split_inclusive(u8::is_ascii_whitespace) {
                let hex = field.trim_ascii_end();
                match ObjectId::from_hex(hex).ok().and_then(|id| substitutes.get(&id)) {
                    Some(id) => substituted_text.extend(field.replace(hex, id.to_string())),
                    None => substituted_text.extend(field),
                }
            }
            self.add_screened_file(Path::new("logs").join(as_path(&name)), substituted_text, false);
        }
    }
}
