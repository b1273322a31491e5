//! The state and events of the sandbox's TCP connections, independent of their protocol.

mod context;
mod registry;

pub use context::{FlowContext, PolicyCheckId};
pub use registry::FlowRegistry;
