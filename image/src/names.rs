//! The user's names for image sources.

use std::collections::BTreeMap;
use std::fs::DirBuilder;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{self, PathBuf};

use alibi_assets::Image;
use alibi_schemas::error::IoContext;
use fs_err::File;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::source::ImageSource;

const NAMES_FILE: &str = "images.json";
const FORMAT_VERSION: u32 = 1;
const MAX_NAME_LENGTH: usize = 64;

/// The source string for each name.
type SourcesByName = BTreeMap<String, String>;

/// The file that maps image names to sources.
pub struct ImageNames {
    directory: PathBuf,
}

/// The part of the file that all format versions share.
#[derive(Deserialize)]
struct FormatHeader {
    format: u32,
}

#[derive(Serialize, Deserialize)]
struct NamesFile {
    format: u32,
    images: SourcesByName,
}

impl ImageNames {
    /// `directory` contains the file, and is created when the first name is added.
    pub fn new(directory: impl Into<PathBuf>) -> Self {
        Self { directory: directory.into() }
    }

    /// Looks `text` up if it is a name, and otherwise parses it as a source.
    pub fn resolve(&self, text: &str) -> Result<ImageSource> {
        if !is_valid_name(text) {
            return text.parse();
        }
        self.list()?.remove(text).ok_or_else(|| Error::UnknownName(text.into()))
    }

    /// Returns the source for each name.
    pub fn list(&self) -> Result<BTreeMap<String, ImageSource>> {
        let parse_entry = |(name, source): (String, String)| {
            Ok((name, source.parse().map_err(|error| self.make_corrupt_error(error))?))
        };
        self.read_file()?.into_iter().map(parse_entry).collect()
    }

    pub fn validate_name(name: &str) -> Result<()> {
        is_valid_name(name).ok_or_else(|| Error::InvalidName(name.into()))
    }

    /// Sets or replaces the source of `name`. It does not build the image.
    pub fn add(&self, name: &str, source: &ImageSource) -> Result<()> {
        Self::validate_name(name)?;
        let mut source = source.clone();
        if let ImageSource::Archive(path) | ImageSource::Directory(path) = &mut source {
            *path = path::absolute(&path).with_path("find", &path)?;
        }
        let text = source.to_string();
        if text.parse::<ImageSource>()? != source {
            return Err(Error::InvalidSource { text, reason: "the path is not valid UTF-8" });
        }
        self.update_file(|images| {
            images.insert(name.into(), text);
            Ok(())
        })
    }

    /// Removes `name`. The image's drive stays in the cache until it is evicted.
    pub fn remove(&self, name: &str) -> Result<()> {
        Self::validate_name(name)?;
        self.update_file(|images| {
            images.remove(name).map(drop).ok_or_else(|| Error::UnknownName(name.into()))
        })
    }

    fn file_path(&self) -> PathBuf {
        self.directory.join(NAMES_FILE)
    }

    fn read_file(&self) -> Result<SourcesByName> {
        let json = match alibi_input::read_file(self.file_path(), alibi_input::MAX_CONFIG_BYTES) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(BTreeMap::new()),
            result => result?,
        };
        let FormatHeader { format } =
            serde_json::from_slice(&json).map_err(|error| self.make_corrupt_error(error))?;
        if format != FORMAT_VERSION {
            return Err(Error::UnknownFormat { path: self.file_path(), format });
        }
        let NamesFile { images, .. } =
            serde_json::from_slice(&json).map_err(|error| self.make_corrupt_error(error))?;
        Ok(images)
    }

    /// A lock file serializes writers. Readers need no lock, because the file is replaced atomically.
    fn update_file(&self, edit: impl FnOnce(&mut SourcesByName) -> Result<()>) -> Result<()> {
        let result = DirBuilder::new().recursive(true).mode(0o700).create(&self.directory);
        result.with_path("create", &self.directory)?;
        let lock = File::create(self.file_path().with_extension("lock"))?;
        lock.lock()?;

        let mut images = self.read_file()?;
        edit(&mut images)?;
        Ok(self.replace_file(images).with_path("write", self.file_path())?)
    }

    fn replace_file(&self, images: SourcesByName) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.directory)?;
        serde_json::to_writer_pretty(&mut file, &NamesFile { format: FORMAT_VERSION, images })?;
        writeln!(file)?;
        file.as_file().sync_all()?;
        file.persist(self.file_path())?;
        Ok(())
    }

    fn make_corrupt_error(&self, reason: impl ToString) -> Error {
        Error::CorruptNamesFile { path: self.file_path(), reason: reason.to_string() }
    }
}

/// Every source except the base image contains a colon or a slash, so no name can shadow a source.
fn is_valid_name(text: &str) -> bool {
    text.len() <= MAX_NAME_LENGTH
        && text != Image::BASE_NAME
        && text.starts_with(|character: char| character.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}
