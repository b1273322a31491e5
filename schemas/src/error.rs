//! Adds context to I/O errors, and reads error chains.

use std::error::Error;
use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::iter::successors;
use std::path::Path;

/// Names the failed operation in an I/O error, as `fs_err` does for file operations.
///
/// The result has the same [`ErrorKind`], but no [`io::Error::raw_os_error`].
pub trait IoContext<T>: Sized {
    /// Produces `cannot {operation}: {source}`.
    fn with_context<D: Display>(self, operation: impl FnOnce() -> D) -> io::Result<T>;

    /// Produces `cannot {operation}: {source}`.
    fn context(self, operation: &str) -> io::Result<T> {
        self.with_context(|| operation)
    }

    /// Produces `cannot {operation} {path}: {source}`.
    fn with_path(self, operation: &str, path: impl AsRef<Path>) -> io::Result<T> {
        self.with_context(|| format!("{operation} {}", path.as_ref().display()))
    }
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn with_context<D: Display>(self, operation: impl FnOnce() -> D) -> io::Result<T> {
        self.map_err(|error| {
            let error: io::Error = error.into();
            let message = format!("cannot {}: {}", operation(), format_error_chain(&error));
            io::Error::new(error.kind(), message)
        })
    }
}

/// Yields `error`, then each of its sources.
pub fn iterate_error_chain<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    successors(Some(error), |&error| error.source())
}

/// Joins the messages of `error` and its sources with colons.
pub fn format_error_chain(error: &(dyn Error + 'static)) -> String {
    let mut chain = error.to_string();
    for source in iterate_error_chain(error).skip(1) {
        let message = source.to_string();
        // Some libraries also put the source into their own message.
        if !chain.ends_with(&message) {
            chain = format!("{chain}: {message}");
        }
    }
    chain
}

/// Whether the chain of `error` has an I/O error for a full filesystem or an exceeded quota.
///
/// A variant with `#[error(transparent)]` hides its own [`io::Error`] from the chain, so pass that
/// inner error instead.
pub fn is_storage_full(error: &(dyn Error + 'static)) -> bool {
    iterate_error_chain(error)
        .filter_map(|error| error.downcast_ref::<io::Error>())
        .any(|error| matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug)]
    struct WrapperError(&'static str, io::Error);

    impl Display for WrapperError {
        fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            formatter.write_str(self.0)
        }
    }

    impl Error for WrapperError {
        fn source(&self) -> Option<&(dyn Error + 'static)> {
            Some(&self.1)
        }
    }

    #[test]
    fn context_names_the_operation_and_path_and_keeps_the_kind() {
        let result: io::Result<()> = Err(io::Error::new(ErrorKind::QuotaExceeded, "quota"));
        let error = result.with_path("resize", "/store/events").unwrap_err();
        assert_eq!(error.to_string(), "cannot resize /store/events: quota");
        assert!(is_storage_full(&WrapperError("cannot seal", error)));
        assert!(!is_storage_full(&WrapperError("cannot seal", ErrorKind::NotFound.into())));
    }

    #[test]
    fn error_chain_has_each_message_once() {
        for message in ["cannot seal", "cannot seal: timeout"] {
            let error = WrapperError(message, io::Error::other("timeout"));
            assert_eq!(format_error_chain(&error), "cannot seal: timeout");
        }
    }
}
