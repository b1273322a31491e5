//! The settings that the user fixes when the server starts.

use std::num::NonZeroUsize;

use alibi_engine::{Home, ManifestFile, Request};

/// Builds the request for a new sandbox, or for a clone of the checkpoint with the given id. Its
/// `limits.time_ms` is the sandbox's maximum lifetime. It must not approve a manifest.
pub type RequestBuilder = Box<dyn Fn(&Home, Option<&str>) -> anyhow::Result<Request> + Send + Sync>;

/// The resources that the server exposes to its client.
pub struct ServerConfig {
    pub home: Home,
    /// The approved manifest. A request with any other manifest content is rejected.
    pub manifest: ManifestFile,
    /// The checkpoint that a new sandbox is a clone of, unless the client names another.
    pub base_checkpoint_id: Option<String>,
    pub limits: ClientLimits,
    /// The names of the detected secrets that the client's checkpoints may contain.
    pub allowed_secrets: Vec<String>,
    pub build_request: RequestBuilder,
    /// Returns the suggested fix for a tool's error, which the client passes to its user.
    pub find_hint: fn(&anyhow::Error) -> Option<String>,
}

/// The client's resource quotas.
#[derive(Clone, Copy, Debug)]
pub struct ClientLimits {
    /// Concurrent sandboxes, including the clones of a `fork` call.
    pub max_sandbox_count: NonZeroUsize,
    pub max_database_count: usize,
    /// The size limit of each output stream of a command, and of each query result.
    pub max_output_bytes: u64,
    pub max_artifact_bytes: u64,
}
