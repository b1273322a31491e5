//! Creates the file that a view is exported to.

use std::io::{self, BufWriter};

use fs_err::os::unix::fs::OpenOptionsExt;
use fs_err::{File, OpenOptions};

pub const EXPORT_HELP: &str = "The path of a new file. All rows of this view are written as text";

/// Fails if `path` exists. The mode is 0600, like that of the run's own files.
pub fn create_export_file(path: &str) -> io::Result<BufWriter<File>> {
    OpenOptions::new().write(true).create_new(true).mode(0o600).open(path).map(BufWriter::new)
}
