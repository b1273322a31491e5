//! The guest kernel: downloading, validating and caching it with its modules.

mod cached;
mod decompress;
mod download;
mod inspect;
mod modules;

pub use cached::{Kernel, KernelMetadata};
pub(crate) use modules::append_cpio_entry;
