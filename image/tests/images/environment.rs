//! A temporary directory and cache for each test, and functions that inspect a drive.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::atomic::{AtomicU32, Ordering};

use alibi_assets::{Cache, Image, ProgressStep};
use alibi_image::Result;
use alibi_schemas::error::format_error_chain;
use tempfile::TempDir;
use walkdir::WalkDir;

use crate::fixtures::{FileMap, TestImage, TestLayer, build_tar};

/// `--get SOURCE CACHE` makes the test binary build one image, for tests that need their own
/// environment variables.
pub const GET_FLAG: &str = "--get";

pub struct TestEnvironment {
    directory: TempDir,
    pub cache: Cache,
    step_count: AtomicU32,
}

impl TestEnvironment {
    pub fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let cache = Cache::new(directory.path().join("cache"), Cache::DEFAULT_MAX_BYTES);
        Self { directory, cache, step_count: AtomicU32::new(0) }
    }

    pub fn make_path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn try_get_image(&self, source: &str) -> Result<Image> {
        let count_step = |_: ProgressStep<'_>| _ = self.step_count.fetch_add(1, Ordering::Relaxed);
        alibi_image::get_image(&source.parse()?, &self.cache, &count_step)
    }

    pub fn get_image(&self, source: &str) -> Image {
        self.try_get_image(source).unwrap()
    }

    /// The number of progress steps reported so far.
    pub fn step_count(&self) -> u32 {
        self.step_count.load(Ordering::Relaxed)
    }

    /// Asserts a cache hit, which reports no progress step.
    pub fn get_cached_image(&self, source: &str) -> Image {
        let previous_step_count = self.step_count();
        let image = self.get_image(source);
        assert_eq!(self.step_count(), previous_step_count);
        image
    }

    #[track_caller]
    pub fn assert_error(&self, source: &str, expected_text: &str) {
        let message = format_error_chain(&self.try_get_image(source).err().unwrap());
        assert!(message.contains(expected_text), "{message}");
        assert!(!message.contains(char::is_control), "{message:?}");
    }

    /// Writes an archive, and returns its source.
    pub fn write_archive(&self, bytes: &[u8]) -> String {
        fs::write(self.make_path("image.tar"), bytes).unwrap();
        format!("archive:{}", self.make_path("image.tar").display())
    }

    pub fn write_layers(&self, layers: impl IntoIterator<Item = TestLayer>) -> String {
        self.write_archive(&build_tar(&TestImage::new(layers).build_oci_layout()))
    }

    pub fn write_files(&self, directory: &str, files: &FileMap) -> PathBuf {
        for (name, bytes) in files {
            let path = self.make_path(directory).join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, bytes).unwrap();
        }
        self.make_path(directory)
    }
}

#[expect(clippy::print_stdout, reason = "the parent test reads this output")]
pub fn run_get_command(source: &str, cache: &str) -> ExitCode {
    let cache = Cache::new(cache.into(), Cache::DEFAULT_MAX_BYTES);
    let image = source.parse().and_then(|source| alibi_image::get_image(&source, &cache, &|_| ()));
    let result = image.as_ref().map(|image| image.path().display().to_string());
    println!("{}", result.unwrap_or_else(|error| format_error_chain(error)));
    ExitCode::from(u8::from(image.is_err()))
}

pub fn run_command(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8_lossy(&output.stdout).into()
}

pub fn extract_image(image: &Image) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    run_command(
        Command::new("fsck.erofs")
            .args([
                "--no-preserve-owner",
                "--preserve-perms",
                &format!("--extract={}", directory.path().display()),
            ])
            .arg(image.path()),
    );
    directory
}

/// Lists the entries of a drive, except for the directories that every image has.
pub fn list_contents(image: &Image) -> Vec<String> {
    let is_required_entry = |line: &String| {
        ["dev/", "etc/", "proc/", "sys/", "tmp/", "var/"]
            .iter()
            .any(|prefix| line.starts_with(prefix))
    };
    list_directory(extract_image(image).path())
        .into_iter()
        .filter(|line| !is_required_entry(line))
        .collect()
}

/// Formats each entry under `root` as `directory/`, `file=content` or `link->target`.
pub fn list_directory(root: &Path) -> Vec<String> {
    let format_entry = |entry: walkdir::DirEntry| {
        let path = entry.path();
        let name = path.strip_prefix(root).unwrap().display();
        match fs::read_link(path) {
            Ok(target) => format!("{name}->{}", target.display()),
            Err(_) if path.is_dir() => format!("{name}/"),
            Err(_) => format!("{name}={}", fs::read_to_string(path).unwrap()),
        }
    };
    WalkDir::new(root)
        .min_depth(1)
        .sort_by_file_name()
        .into_iter()
        .flatten()
        .map(format_entry)
        .collect()
}

/// Returns the values of `fields`, which are dump.erofs labels, such as `Uid` and `Links`.
pub fn dump_inode_fields(image: &Image, path: &str, fields: &[&str]) -> String {
    let dump =
        run_command(Command::new("dump.erofs").arg(format!("--path={path}")).arg(image.path()));
    let find_value = |field: &&str| {
        let (_, rest) = dump.split_once(&format!("{field}: ")).unwrap();
        rest.split([' ', '\n', '/']).next().unwrap()
    };
    fields.iter().map(find_value).collect::<Vec<_>>().join(" ")
}

/// dump.erofs omits the sticky and set-id bits, so this extracts the image.
pub fn read_mode(image: &Image, path: &str) -> u32 {
    fs::metadata(extract_image(image).path().join(path)).unwrap().mode() & 0o7777
}
