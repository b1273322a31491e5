//! The top layer: the gateway process, and the dispatch of flows to protocol handlers.

mod control_reader;
mod gateway;
mod process;

pub use process::{serve, serve_with_resolver};
