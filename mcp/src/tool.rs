//! The interface between the server and its tools.

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::Result;
use rmcp::handler::server::common::schema_for_type;
use rmcp::model::{Tool, ToolAnnotations};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::client_state::ClientState;

/// Returns false once the client has cancelled the call or disconnected.
pub type ContinuePredicate<'a> = &'a (dyn Fn() -> bool + Sync);

pub struct ToolDefinition {
    pub tool: Tool,
    pub handler: fn(&ClientState, Value, ContinuePredicate<'_>) -> Result<Value>,
}

/// A tool's arguments. The doc comments on the fields become the descriptions in its JSON Schema.
pub trait ToolRequest: DeserializeOwned + JsonSchema + 'static {
    const NAME: &str;
    const DESCRIPTION: &str;
    const IS_READ_ONLY: bool = false;
    /// False if the result is data that the client has requested, rather than a report.
    const REDACTS_RESULT: bool = true;

    fn handle_request(
        self,
        state: &ClientState,
        should_continue: ContinuePredicate<'_>,
    ) -> Result<Value>;

    fn build_definition() -> ToolDefinition {
        let tool = Tool::new(Self::NAME, Self::DESCRIPTION, schema_for_type::<Self>());
        ToolDefinition {
            tool: tool.annotate(ToolAnnotations::new().read_only(Self::IS_READ_ONLY)),
            handler: |state, arguments, should_continue| {
                let mut result =
                    Self::deserialize(arguments)?.handle_request(state, should_continue)?;
                if Self::REDACTS_RESULT {
                    alibi_secrets::redact_fields(&mut result)?;
                }
                Ok(result)
            },
        }
    }
}

pub fn seconds_to_duration(seconds: NonZeroU32) -> Duration {
    Duration::from_secs(seconds.get().into())
}
