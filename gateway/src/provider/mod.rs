//! Reads model providers' requests and responses. Nothing here does I/O or makes a policy decision.

mod compaction;
mod endpoint;
mod json;
mod request_tools;
mod response_tools;
mod tool_types;

pub use compaction::may_request_compaction;
pub use endpoint::{ProviderEndpoint, has_path_suffix};
pub use json::JsonObject;
pub use request_tools::list_offered_tools;
pub use response_tools::list_called_tools;
