//! The protocol handler.

use std::sync::Arc;
use std::time::Duration;

use alibi_schemas::error::format_error_chain;
use alibi_schemas::text::escape_control_characters;
use anyhow::{Context, Result};
use rmcp::model::{
    self, CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};

use crate::client_state::ClientState;
use crate::config::ServerConfig;
use crate::tool::ToolDefinition;
use crate::{database_tools, sandbox_tools};

/// The time that the clones of a pending `fork` call have to be sealed after the client disconnects.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(30);

/// Serves one client until it disconnects, then destroys its sandboxes and drops its databases.
pub fn serve_stdio(config: ServerConfig) -> Result<()> {
    let state = Arc::new(ClientState::new(config)?);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.context("cannot start the MCP server's async runtime")?;
    tracing::info!(manifest = %state.config.manifest.path().display(), "MCP server started");
    let result = runtime.block_on(async {
        McpServer::new(state.clone()).serve(rmcp::transport::stdio()).await?.waiting().await?;
        Ok(())
    });
    tracing::info!("MCP client disconnected");
    state.release_resources();
    runtime.shutdown_timeout(SHUTDOWN_TIMEOUT);
    result
}

struct McpServer {
    state: Arc<ClientState>,
    definitions: Vec<ToolDefinition>,
}

impl McpServer {
    fn new(state: Arc<ClientState>) -> Self {
        let mut definitions = sandbox_tools::list_definitions();
        if state.databases().is_ok() {
            definitions.extend(database_tools::list_definitions());
        }
        Self { state, definitions }
    }

    fn format_error(&self, error: &anyhow::Error) -> String {
        let chain = format_error_chain(error.as_ref());
        let message = escape_control_characters(&alibi_secrets::redact(&chain)).into_owned();
        match (self.state.config.find_hint)(error) {
            Some(hint) => format!("{message}. For your user: {hint}"),
            None => message,
        }
    }
}

impl ServerHandler for McpServer {
    fn get_info(&self) -> model::ServerConfig {
        model::ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("alibi", env!("CARGO_PKG_VERSION")))
            .with_instructions(self.state.format_instructions())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = self.definitions.iter().map(|definition| definition.tool.clone());
        Ok(ListToolsResult::with_all_items(tools.collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let definition = self
            .definitions
            .iter()
            .find(|definition| definition.tool.name == request.name)
            .ok_or(ErrorData::invalid_params("there is no such tool", None))?;
        let handler = definition.handler;
        let state = self.state.clone();
        let arguments = request.arguments.unwrap_or_default().into();
        let task = tokio::task::spawn_blocking(move || {
            handler(&state, arguments, &|| state.is_connected() && !context.ct.is_cancelled())
        });
        let result =
            task.await.map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
        // The arguments and the error can contain SQL text or file content, so neither is logged.
        tracing::debug!(tool = %definition.tool.name, is_ok = result.is_ok(), "handled a tool call");
        // A tool's error is sent as a result, not as a protocol error, so that the model reads it.
        let result = match result {
            Ok(value) => CallToolResult::structured(value),
            Err(error) => {
                CallToolResult::error(vec![ContentBlock::text(self.format_error(&error))])
            }
        };
        Ok(result.into())
    }
}
