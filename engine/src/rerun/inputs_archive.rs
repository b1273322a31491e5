//! The `inputs` member of a bundle: the standard input, each file's content, a JSON index, and the
//! index's offset. It is not a filesystem image, so no host or guest parses a foreign one.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use alibi_assets::erofs::{DriveContent, DriveEntry};
use alibi_schemas::text::{escape_control_characters, truncate_text, unescape_bytes};
use serde::{Deserialize, Serialize};

use crate::launch_record::{LaunchRecord, MAX_INPUT_BYTES};

const FORMAT_VERSION: u32 = 1;
const MAX_INDEX_BYTES: u64 = 256 << 20;
const MAX_PATH_BYTES: usize = 4095;
const MAX_NAME_BYTES: usize = 255;
/// A template has mounted a drive with exactly these directories.
const TOP_LEVEL_DIRECTORIES: [&str; 2] = ["home", "workspace"];

#[derive(Default, Serialize, Deserialize)]
pub struct InputsIndex {
    format: u32,
    pub launch: LaunchRecord,
    stdin_bytes: u64,
    /// The sandbox paths that the export omitted or masked.
    pub screened_paths: Vec<String>,
    /// Each directory precedes its children, and contents are stored in this order.
    entries: Vec<IndexEntry>,
}

#[derive(Serialize, Deserialize)]
pub struct IndexEntry {
    /// Relative to the root, and escaped like a path in an event.
    pub path: String,
    pub kind: EntryKind,
    pub permissions: u16,
    /// The uid and the gid.
    pub owner: (u32, u32),
    /// Unix seconds and nanoseconds.
    pub modified_time: (i64, u32),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EntryKind {
    Directory,
    File { size: u64 },
    Symlink { target: String },
}

pub struct InputsWriter {
    output: BufWriter<fs_err::File>,
    length: u64,
    pub index: InputsIndex,
}

impl InputsWriter {
    pub fn create(path: &Path, launch: LaunchRecord, stdin: &[u8]) -> io::Result<Self> {
        let mut output = BufWriter::new(fs_err::File::create(path)?);
        output.write_all(stdin)?;
        let stdin_bytes = stdin.len() as u64;
        let index =
            InputsIndex { format: FORMAT_VERSION, launch, stdin_bytes, ..Default::default() };
        Ok(Self { output, length: stdin_bytes, index })
    }

    /// The size of a file is that of `content`.
    pub fn add_entry(&mut self, mut entry: IndexEntry, mut content: impl Read) -> io::Result<()> {
        if let EntryKind::File { size } = &mut entry.kind {
            *size = io::copy(&mut content, &mut self.output)?;
            self.length += *size;
        }
        self.index.entries.push(entry);
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        serde_json::to_writer(&mut self.output, &self.index)?;
        self.output.write_all(&self.length.to_le_bytes())?;
        self.output.flush()
    }
}

/// The validated content of an archive.
pub struct InputsArchive {
    pub launch: LaunchRecord,
    pub stdin: Vec<u8>,
    pub screened_paths: Vec<String>,
    pub entries: Vec<DriveEntry>,
}

impl InputsArchive {
    /// `file` is untrusted. The error names what is invalid in it.
    pub fn from_file(file: File) -> Result<Self, String> {
        let (index, data_bytes) = read_index(&file).map_err(|error| error.to_string())?;
        if index.format != FORMAT_VERSION {
            return Err(format!("they have the unknown format {}", index.format));
        } else if index.stdin_bytes > MAX_INPUT_BYTES.min(data_bytes) {
            return Err("the size of the standard input is out of range".into());
        }
        let mut stdin = vec![0; index.stdin_bytes as usize];
        file.read_exact_at(&mut stdin, 0).map_err(|error| error.to_string())?;
        let mut builder = EntryValidator {
            file: file.into(),
            offset: index.stdin_bytes,
            data_bytes,
            is_directory_by_path: HashMap::new(),
        };
        let mut entries = Vec::new();
        for entry in &index.entries {
            entries.push(builder.validate_entry(entry).map_err(|problem| {
                let path = escape_control_characters(&entry.path);
                format!("`{}` {problem}", truncate_text(&path, MAX_NAME_BYTES))
            })?);
        }
        let has_directory = |name| builder.is_directory_by_path.get(Path::new(name)) == Some(&true);
        if !TOP_LEVEL_DIRECTORIES.into_iter().all(has_directory) {
            return Err("they lack the directory /home or /workspace".into());
        }
        Ok(Self { launch: index.launch, stdin, screened_paths: index.screened_paths, entries })
    }
}

/// Also returns the number of bytes that precede the index.
fn read_index(file: &File) -> io::Result<(InputsIndex, u64)> {
    let mut offset_bytes = [0; 8];
    let index_end = file.metadata()?.len().saturating_sub(offset_bytes.len() as u64);
    file.read_exact_at(&mut offset_bytes, index_end)?;
    let offset = u64::from_le_bytes(offset_bytes);
    let length = index_end.checked_sub(offset).filter(|length| *length <= MAX_INDEX_BYTES);
    let mut json = vec![0; length.ok_or(io::Error::other("their index exceeds 256 MiB"))? as usize];
    file.read_exact_at(&mut json, offset)?;
    let index =
        serde_json::from_slice(&json).or(Err(io::Error::other("their index is malformed")))?;
    Ok((index, offset))
}

struct EntryValidator {
    file: Arc<File>,
    /// The start of the next file's content.
    offset: u64,
    data_bytes: u64,
    is_directory_by_path: HashMap<PathBuf, bool>,
}

impl EntryValidator {
    fn validate_entry(&mut self, entry: &IndexEntry) -> Result<DriveEntry, &'static str> {
        let path_bytes = unescape_bytes(&entry.path);
        let is_valid_name = |name: &[u8]| {
            (1..=MAX_NAME_BYTES).contains(&name.len()) && !matches!(name, b"." | b"..")
        };
        if path_bytes.len() > MAX_PATH_BYTES
            || path_bytes.contains(&0)
            || !path_bytes.split(|byte| *byte == b'/').all(is_valid_name)
        {
            return Err("is not a normalized relative path");
        }
        let path = PathBuf::from(OsStr::from_bytes(&path_bytes));
        let has_parent = TOP_LEVEL_DIRECTORIES.contains(&entry.path.as_str())
            || path.parent().and_then(|parent| self.is_directory_by_path.get(parent))
                == Some(&true);
        if !has_parent {
            return Err("is not in a directory of the home or the workspace");
        }
        let content = match &entry.kind {
            EntryKind::Directory => DriveContent::Directory,
            EntryKind::File { size } if *size <= self.data_bytes - self.offset => {
                self.offset += size;
                let offset = self.offset - size;
                DriveContent::FileRange { file: self.file.clone(), offset, size: *size }
            }
            EntryKind::File { .. } => return Err("extends past the end of the data"),
            EntryKind::Symlink { target } => match unescape_bytes(target) {
                target if (1..=MAX_PATH_BYTES).contains(&target.len()) && !target.contains(&0) => {
                    DriveContent::Symlink(OsStr::from_bytes(&target).into())
                }
                _ => return Err("has an invalid link target"),
            },
        };
        let is_directory = matches!(content, DriveContent::Directory);
        if self.is_directory_by_path.insert(path.clone(), is_directory).is_some() {
            return Err("occurs twice");
        }
        let (seconds, nanoseconds) = entry.modified_time;
        Ok(DriveEntry {
            owner: entry.owner.0,
            group: Some(entry.owner.1),
            modified_time: (seconds, nanoseconds.min(999_999_999)),
            // A set-user-id program would give the workload a user that the manifest does not.
            ..DriveEntry::new(path, content, entry.permissions & 0o777)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_back(entries: Vec<(&str, EntryKind)>) -> Result<InputsArchive, String> {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("inputs");
        let mut writer = InputsWriter::create(&path, LaunchRecord::default(), b"prompt").unwrap();
        let roots = TOP_LEVEL_DIRECTORIES.map(|name| (name, EntryKind::Directory));
        for (path, kind) in roots.into_iter().chain(entries) {
            let entry = IndexEntry {
                path: path.into(),
                kind,
                permissions: 0o4755,
                owner: (0, 0),
                modified_time: (1, 2),
            };
            writer.add_entry(entry, &b"text"[..]).unwrap();
        }
        writer.finish().unwrap();
        InputsArchive::from_file(File::open(path).unwrap())
    }

    #[test]
    fn entries_are_read_back_without_set_id_bits() {
        let archive = read_back(vec![("workspace/a", EntryKind::File { size: 0 })]).unwrap();
        assert_eq!(archive.stdin, b"prompt");
        let entry = &archive.entries[2];
        assert!(matches!(entry.content, DriveContent::FileRange { offset: 6, size: 4, .. }));
        assert_eq!((entry.permissions, entry.modified_time), (0o755, (1, 2)));
    }

    #[test]
    fn paths_outside_the_tree_are_rejected() {
        let paths = ["/workspace/a", "workspace/../a", "workspace//a", "workspace/a\0", "etc", ""];
        for path in paths.into_iter().chain(["workspace", "workspace/link/a", "workspace/b/a"]) {
            let link = ("workspace/link", EntryKind::Symlink { target: "/etc".into() });
            assert!(read_back(vec![link, (path, EntryKind::Directory)]).is_err(), "{path:?}");
        }
    }
}
