//! Assigns each process image and event to a tool call, to the harness, or to neither.
//!
//! This is the only stage whose steps depend on their order, and [`attribute_processes`] is the only
//! caller of those steps. The methods that change an [`Ownership`] are private to this module.

mod call_windows;
mod commands;
mod declared;
mod direct_matching;
mod file_tools;
mod harness;
mod mcp;
mod own_state;
mod ownership;
mod pipeline;
mod programs;
mod shell_matching;
mod unattributed;
mod web_search;

pub use commands::{CommandOutcome, MissingCommandReason};
pub use direct_matching::{CommandExecution, MissingOperation};
pub use file_tools::FileToolMatch;
pub use harness::is_standard_utility;
pub use ownership::Ownership;
pub use pipeline::{Attribution, attribute_processes};
pub use unattributed::{ExpectedSource, ProcessSubtree};
