//! What the host's clients of registries, collectors and object storage share.

mod credential_program;
mod http;
mod retry;

pub use credential_program::run_credential_program;
pub use http::{create_network_runtime, read_body_prefix};
pub use retry::{RetrySchedule, parse_retry_after};
