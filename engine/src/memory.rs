//! The directory in the store that the `memory` capability keeps between runs. Runs may overlap, so
//! each one's changes are merged into it under a lock.

use std::fs::{DirBuilder, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use alibi_results::merge_content;
use alibi_schemas::error::IoContext;

pub const MAX_TOTAL_BYTES: u64 = 256 << 20;
const MAX_FILE_COUNT: u64 = 100_000;
/// Formats in which two runs' text can be concatenated.
const APPENDABLE_EXTENSIONS: [&str; 7] = ["", "csv", "jsonl", "log", "md", "ndjson", "txt"];

/// The location of a run's memory directory.
pub struct MemoryPaths {
    pub sandbox_path: String,
    pub host_path: PathBuf,
}

fn create_private_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).with_path("create", path)
}

/// Takes a shared lock on `directory`, which blocks writers until the returned file is dropped.
pub fn lock_for_reading(directory: &Path) -> io::Result<File> {
    create_private_directory(directory)?;
    let lock = File::open(directory).with_path("open", directory)?;
    lock.lock_shared().with_path("lock", directory)?;
    Ok(lock)
}

/// Holds the directory's exclusive lock. Each `path` is relative to the directory, and each `base` is
/// the file's content when the run began.
pub struct MemoryWriter<'a> {
    directory: &'a Path,
    _lock: File,
    total_bytes: u64,
    file_count: u64,
}

impl<'a> MemoryWriter<'a> {
    pub fn lock(directory: &'a Path) -> io::Result<Self> {
        create_private_directory(directory)?;
        let lock = File::open(directory).with_path("open", directory)?;
        lock.lock().with_path("lock", directory)?;
        let mut writer = Self { directory, _lock: lock, total_bytes: 0, file_count: 0 };
        for entry in ignore::WalkBuilder::new(directory).standard_filters(false).build().flatten() {
            if let Some(metadata) = entry.metadata().ok().filter(Metadata::is_file) {
                writer.total_bytes += metadata.len();
                writer.file_count += 1;
            }
        }
        Ok(writer)
    }

    /// Deletes the file, unless another run has changed it since `base`.
    pub fn delete_file(&mut self, path: &Path, base: &[u8]) -> io::Result<()> {
        let host_path = self.directory.join(path);
        if fs_err::read(&host_path).is_ok_and(|current| current == base) {
            fs_err::remove_file(&host_path)?;
            self.total_bytes = self.total_bytes.saturating_sub(base.len() as u64);
            self.file_count = self.file_count.saturating_sub(1);
            self.remove_empty_ancestors(&host_path);
        }
        Ok(())
    }

    /// Writes `content`. If it conflicts with another run's change, it is written to
    /// `NAME.conflict-RUN_ID`.
    pub fn write_file(
        &mut self,
        path: &Path,
        base: Option<&[u8]>,
        content: &[u8],
        is_executable: bool,
        run_id: &str,
    ) -> io::Result<()> {
        let suffix = format!("conflict-{run_id}");
        let mut host_path = self.directory.to_owned();
        // Another run may have created a file at a path where this run has a directory.
        for name in path.parent().into_iter().flatten() {
            host_path.push(name);
            if host_path.is_file() {
                host_path.add_extension(&suffix);
            }
        }
        host_path.extend(path.file_name());
        let merged_content = match fs_err::read(&host_path) {
            Ok(current) => merge_versions(path, base, &current, content),
            Err(error) if error.kind() == ErrorKind::NotFound => Some(content.into()),
            Err(error) if error.kind() == ErrorKind::IsADirectory => None,
            Err(error) => return Err(error),
        };
        if merged_content.is_none() {
            host_path.add_extension(&suffix);
        }
        let result = self.replace_file(
            &host_path,
            merged_content.as_deref().unwrap_or(content),
            is_executable,
        );
        result.inspect_err(|_| self.remove_empty_ancestors(&host_path))
    }

    fn replace_file(
        &mut self,
        host_path: &Path,
        content: &[u8],
        is_executable: bool,
    ) -> io::Result<()> {
        let old_size = fs_err::metadata(host_path).ok().map(|metadata| metadata.len());
        let total_bytes =
            self.total_bytes.saturating_sub(old_size.unwrap_or(0)) + content.len() as u64;
        let file_count = self.file_count + u64::from(old_size.is_none());
        if total_bytes > MAX_TOTAL_BYTES || file_count > MAX_FILE_COUNT {
            return Err(io::Error::other(
                "the memory directory would be over 256 MiB or 100,000 files",
            ));
        }
        // The staged file has a fixed name, so the next writer replaces a killed writer's file.
        let staged_path: PathBuf = self.directory.with_added_extension("staged");
        let mut file = fs_err::File::create(&staged_path)?;
        let write_result = file
            .set_permissions(Permissions::from_mode(if is_executable { 0o700 } else { 0o600 }))
            .and_then(|()| file.write_all(content))
            .and_then(|()| create_private_directory(host_path.parent().unwrap_or(self.directory)))
            .and_then(|()| fs_err::rename(&staged_path, host_path));
        if let Err(error) = write_result {
            return fs_err::remove_file(&staged_path).and(Err(error));
        }
        self.total_bytes = total_bytes;
        self.file_count = file_count;
        Ok(())
    }

    fn remove_empty_ancestors(&self, host_path: &Path) {
        for ancestor in host_path.ancestors().skip(1).take_while(|path| *path != self.directory) {
            // `remove_dir` fails, as intended, if `ancestor` is not empty.
            let _ = fs_err::remove_dir(ancestor);
        }
    }
}

/// Returns `None` if the two versions conflict. Merging `content` into the result again changes
/// nothing, since a recovery may repeat the write.
fn merge_versions(
    path: &Path,
    base: Option<&[u8]>,
    current: &[u8],
    content: &[u8],
) -> Option<Vec<u8>> {
    let base = base.unwrap_or_default();
    let is_text = |text: &[u8]| text.is_empty() || text.ends_with(b"\n") && !text.contains(&0);
    let extension = path.extension().unwrap_or_default();
    if let (Some(host_suffix), Some(guest_suffix)) =
        (current.strip_prefix(base), content.strip_prefix(base))
        && [base, current, content].into_iter().all(is_text)
        && (!base.is_empty()
            || APPENDABLE_EXTENSIONS.iter().any(|appendable| extension == *appendable))
    {
        let is_present =
            host_suffix == guest_suffix || host_suffix.ends_with(&[b"\n", guest_suffix].concat());
        return Some(if is_present { current.into() } else { [current, guest_suffix].concat() });
    }
    merge_content(base, current, content)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the directory's files after two overlapping runs write `name`, the second of them
    /// twice.
    fn write_concurrently(
        name: &str,
        base: Option<&str>,
        contents: [&str; 2],
    ) -> Vec<(String, String)> {
        let store = tempfile::tempdir().unwrap();
        let directory = store.path().join("notes");
        let mut writer = MemoryWriter::lock(&directory).unwrap();
        if let Some(base) = base {
            fs_err::write(directory.join(name), base).unwrap();
        }
        for (content, run_id) in [(contents[0], "1"), (contents[1], "2"), (contents[1], "2")] {
            writer
                .write_file(
                    name.as_ref(),
                    base.map(str::as_bytes),
                    content.as_bytes(),
                    false,
                    run_id,
                )
                .unwrap();
        }
        assert_eq!(fs_err::read_dir(store.path()).unwrap().count(), 1);
        let entries = fs_err::read_dir(&directory).unwrap().map(|entry| entry.unwrap());
        let read_entry = |entry: fs_err::DirEntry| {
            (
                entry.file_name().into_string().unwrap(),
                fs_err::read_to_string(entry.path()).unwrap(),
            )
        };
        let mut files: Vec<_> = entries.map(read_entry).collect();
        files.sort();
        files
    }

    #[test]
    fn appends_and_separate_edits_are_merged() {
        for (base, contents, expected) in [
            (None, ["a\n", "b\n"], "a\nb\n"),
            (Some("0\n"), ["0\na\n", "0\nb\n"], "0\na\nb\n"),
            (Some("1\n2\n3\n"), ["a\n2\n3\n", "1\n2\nb\n"], "a\n2\nb\n"),
        ] {
            assert_eq!(
                write_concurrently("n.md", base, contents),
                [("n.md".into(), expected.into())]
            );
        }
    }

    #[test]
    fn conflicting_versions_are_both_kept() {
        for base in [None, Some("[0]\n")] {
            assert_eq!(
                write_concurrently("s.json", base, ["[1]\n", "[2]\n"]),
                [("s.json".into(), "[1]\n".into()), ("s.json.conflict-2".into(), "[2]\n".into())]
            );
        }
    }

    #[test]
    fn another_runs_file_survives_a_deletion_and_a_directory_of_its_name() {
        let store = tempfile::tempdir().unwrap();
        let directory = store.path().join("notes");
        let mut writer = MemoryWriter::lock(&directory).unwrap();
        fs_err::write(directory.join("a"), "changed").unwrap();
        writer.delete_file("a".as_ref(), b"base").unwrap();
        writer.write_file("a/b".as_ref(), None, b"new", false, "2").unwrap();
        assert_eq!(fs_err::read(directory.join("a")).unwrap(), b"changed");
        assert_eq!(fs_err::read(directory.join("a.conflict-2/b")).unwrap(), b"new");
    }
}
