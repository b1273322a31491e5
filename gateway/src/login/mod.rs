//! Agents' subscription logins on the host. This code runs in the run process: the gateway receives
//! only access tokens, and the sandbox only placeholders.

mod document;
mod error;
mod host_login;
mod lock;
mod sandbox_file;
mod token_endpoint;

pub use error::LoginError;
pub use host_login::{HostLogin, resolve_login_path};
pub use sandbox_file::{SandboxLogin, is_placeholder_login};
