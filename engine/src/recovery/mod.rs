//! Recovers the results of a run that ended without them, by booting a new VM on its drives.
//!
//! The run's own record is never changed. The results become a second sealed record inside its
//! directory, which [`RunDirectory::find_recovered`](alibi_recorder::RunDirectory::find_recovered)
//! returns.

mod drives;
mod guest;
mod locate;
mod truncated;

pub(crate) use drives::{RecoveryMetadata, RetainedDrives, read_boot_id};
pub use drives::{measure_retained_drives, remove_obsolete_drives};
pub(crate) use locate::locate_results_with_timeout;
pub use locate::{is_pending, locate_results};
