//! Attributes the processes and requests of MCP servers.
//!
//! Only a configuration that existed before the run identifies a server, so an agent cannot excuse
//! a process by declaring it.

mod activity;
mod config;
mod server;

pub use activity::assign_mcp_activity;
