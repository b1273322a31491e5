//! A run in one file: an uncompressed tar of its directory, with only the selected blobs.
//!
//! Members are read in place, and a member's name is validated before it is used as a path.

pub mod format;
mod writer;
