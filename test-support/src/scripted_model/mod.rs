//! A model API that gives a real agent the tool calls of a script.

mod dialect;
mod native_tools;
pub mod provider;
mod script;
mod server;
mod wire;

pub use dialect::Agent;
pub use script::{Action, McpCall, Script, Task, Turn};
pub use server::{InjectedFailure, ScriptedModel};
