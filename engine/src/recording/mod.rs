//! Converts messages from the guest, the host probes and the gateway into stored events.

mod base_files;
mod base_versions;
mod denials;
mod gateway_queue;
mod gateway_recorder;
mod hard_links;
mod held_requests;
mod inherited_versions;
mod initial_files;
mod merged_files;
mod moved_files;
mod process_output;
mod recorder;
mod reference_files;
mod streamed_versions;
mod uploads;
mod user_activity;
mod written_files;

pub use base_files::{BaseFileHistory, BaseFiles, describe_inode};
pub use base_versions::{to_file_mode, to_git_mode};
pub use gateway_recorder::GatewayRecorder;
pub use inherited_versions::InheritedVersions;
pub use merged_files::{MergedFile, MergedState, record_merged_files};
pub use process_output::ProcessOutputFilter;
pub use recorder::{EventRecorder, ProbeSource};
pub use uploads::UploadLinker;
