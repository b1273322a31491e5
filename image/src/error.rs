use std::io;
use std::path::{Path, PathBuf};

pub use alibi_assets::AssetError;
use alibi_schemas::text::{escape_control_characters, truncate_text};

const MAX_UNTRUSTED_TEXT_LENGTH: usize = 300;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// In messages, text from an image or a registry is truncated and has control characters escaped.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Asset(#[from] AssetError),
    #[error("`{}` is not a valid image source: {reason}", sanitize_text(text))]
    InvalidSource { text: String, reason: &'static str },
    #[error("`{}` is not a valid image name", sanitize_text(.0))]
    InvalidName(String),
    #[error(
        "no image is named `{0}`; add it with `alibi image add {0} SOURCE`, or use \
         `{0}:latest` to pull it from a registry"
    )]
    UnknownName(String),
    #[error("the image names file {} is corrupt: {}", path.display(), sanitize_text(reason))]
    CorruptNamesFile { path: PathBuf, reason: String },
    #[error("{} has format {format}, which this version of alibi does not support", path.display())]
    UnknownFormat { path: PathBuf, format: u32 },
    #[error("cannot get the image {}", sanitize_text(image))]
    Build { image: String, source: ImageBuildError },
}

/// The reason that an image could not be built from its source.
#[derive(Debug, thiserror::Error)]
pub enum ImageBuildError {
    /// A failure of the host's files or tools. Callers receive it as [`Error::Asset`].
    #[error(transparent)]
    Asset(#[from] AssetError),
    #[error("the registry request failed: {}", sanitize_text(.0))]
    Registry(String),
    #[error("the registry is unavailable, or limits the rate of requests: {}", sanitize_text(.0))]
    RetriesExhausted(String),
    #[error("the registry requires a login, which is unavailable: {}", sanitize_text(.0))]
    LoginUnavailable(String),
    #[error("the registry has no such image")]
    NotFound,
    #[error("the registry denied access, or has no such image")]
    Unauthorized,
    #[error("cannot read {}: {}", sanitize_text(component), sanitize_text(reason))]
    Unreadable { component: String, reason: String },
    #[error("{} does not match its digest", sanitize_text(component))]
    DigestMismatch { component: String },
    #[error("the image's platform is {}, not linux/amd64", sanitize_text(.0))]
    UnsupportedPlatform(String),
    #[error("expected one image, but found {0} images")]
    UnexpectedImageCount(usize),
    #[error("the entry `{}` {reason}", sanitize_text(&path.to_string_lossy()))]
    InvalidEntry { path: PathBuf, reason: &'static str },
    #[error("the image exceeds a limit: {0}")]
    LimitExceeded(&'static str),
}

impl ImageBuildError {
    /// `component` names a part of the image, such as "layer 1".
    pub(crate) fn from_reason(component: &str, reason: impl ToString) -> Self {
        Self::Unreadable { component: component.into(), reason: reason.to_string() }
    }

    /// Unwraps an `ImageBuildError` that passed through a [`Read`](io::Read) implementation. Any
    /// other `error` means that `component` is unreadable.
    pub(crate) fn from_read_error(component: &str, error: io::Error) -> Self {
        error.downcast().unwrap_or_else(|error| Self::from_reason(component, error))
    }

    pub(crate) fn from_invalid_entry(path: &Path, reason: &'static str) -> Self {
        Self::InvalidEntry { path: path.into(), reason }
    }

    /// Adds the name of the image, unless the host caused the failure.
    pub(crate) fn into_error(self, image: String) -> Error {
        match self {
            Self::Asset(error) => Error::Asset(error),
            source => Error::Build { image, source },
        }
    }
}

/// Converts an I/O error on a host file.
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Asset(error.into())
    }
}

/// Converts an I/O error on a host file. Errors from decoding an image use `from_read_error`.
impl From<io::Error> for ImageBuildError {
    fn from(error: io::Error) -> Self {
        Self::Asset(error.into())
    }
}

/// Wraps the error for a [`Read`](io::Read) implementation. `from_read_error` unwraps it.
impl From<ImageBuildError> for io::Error {
    fn from(error: ImageBuildError) -> Self {
        Self::other(error)
    }
}

fn sanitize_text(text: &str) -> String {
    escape_control_characters(&truncate_text(text, MAX_UNTRUSTED_TEXT_LENGTH)).into_owned()
}
