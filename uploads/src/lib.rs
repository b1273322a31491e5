//! Finds the files whose content a request body carries. This crate does no I/O.
//!
//! A [`ContentIndex`] has a hash of each block of each file's normalized text. An [`UploadSearch`]
//! decodes a body in each way that applies, finds runs of consecutive blocks in each result, and
//! keeps the files whose runs neither chance nor shared boilerplate explains. Its time is linear in
//! the size of the body.

mod decoding;
mod decompression;
mod index;
mod normalization;
mod search;
mod selection;

pub use index::{ContentIndex, FileIdentity};
pub use normalization::is_license_file;
pub use search::UploadSearch;
