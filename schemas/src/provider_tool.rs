//! Tools that a model provider runs on its own servers, outside the sandbox and the gateway.

use std::fmt;

use minicbor::{Decode, Encode};
use schemars::JsonSchema;
use serde::Serialize;

use crate::named_enum;

named_enum! {
    /// What a provider's tool can reach.
    ProviderToolKind {
        /// Sends a query to a search engine or an index that the provider selects.
        0 Search = "search",
        /// Runs code on the provider's servers. Network access for that code is a `fetch`.
        1 CodeExecution = "code_execution",
        /// Requests a URL that the sandbox or the model selects.
        2 Fetch = "fetch",
        /// Connects to an MCP server.
        3 Mcp = "mcp",
        /// Downloads an image, a document or another input from a URL.
        4 UrlInput = "url_input",
        /// A tool type that alibi does not recognize.
        5 Unknown = "unknown",
        /// The request's tools cannot be determined, so it could use any of them.
        6 Uninspected = "uninspected",
    }
}

impl ProviderToolKind {
    /// Whether the tool can reach a destination of the sandbox's choice, and so is denied unless a
    /// rule's `provider_tools` lists it.
    pub fn needs_permission(self) -> bool {
        !matches!(self, Self::Search | Self::CodeExecution)
    }
}

named_enum! {
    /// Where a use of a provider's tool was observed.
    ProviderToolStage {
        /// The request makes the tool available, or asks the provider to run it.
        0 Offered = "offered",
        /// The response reports that the provider ran the tool.
        1 Called = "called",
    }
}

/// A provider's tool in a model request or in its response.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema, Encode, Decode)]
pub struct ProviderToolUse {
    #[n(0)]
    pub kind: ProviderToolKind,
    /// The provider's name for the tool or the field, such as `web_fetch_20260318`.
    #[n(1)]
    pub name: String,
    /// The URL, domain, query or code. For `uninspected`, the reason.
    #[n(2)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    #[n(3)]
    pub stage: ProviderToolStage,
    #[n(4)]
    pub allowed: bool,
}

/// The result contains the sandbox's text, which is not escaped.
impl fmt::Display for ProviderToolUse {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stage = if self.allowed { self.stage.name() } else { "denied" };
        write!(formatter, "{stage} {} {}", self.kind, self.name)?;
        self.target.iter().try_for_each(|target| write!(formatter, ": {target}"))
    }
}
