//! The sandbox files in which agents declare their MCP servers.

/// Path suffixes, in a project or in a home directory.
const CONFIG_SUFFIXES: [&str; 9] = [
    "/.claude.json",
    "/.codex/config.toml",
    "/.copilot/mcp-config.json",
    "/.gemini/settings.json",
    "/.mcp.json",
    "/.qwen/settings.json",
    "/mcp.json",
    "/opencode.json",
    "/opencode.jsonc",
];

/// Whether an agent can read MCP servers from the file at the absolute `path`.
pub fn is_mcp_config_path(path: &str) -> bool {
    CONFIG_SUFFIXES.iter().any(|suffix| path.ends_with(suffix))
}
