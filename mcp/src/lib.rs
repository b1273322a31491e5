//! An MCP server on stdin and stdout, which gives an external agent sandboxes and databases.
//!
//! The user sets the manifest and the limits in [`ServerConfig`]. No tool takes a host path or a
//! policy rule, and the client can access only the sandboxes, checkpoints and databases that it
//! created or was given.

mod client_databases;
mod client_state;
mod config;
mod database_tools;
mod sandbox_tools;
mod server;
mod tool;

pub use config::{ClientLimits, RequestBuilder, ServerConfig};
pub use server::serve_stdio;
