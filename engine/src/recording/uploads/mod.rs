//! Links requests to the workspace files whose content they carry. An unmodified file is only on
//! the inputs drive, so this cannot be done after the run.

mod linker;
mod read_files;
mod worker;

pub use linker::UploadLinker;
