//! The names of Codex's MCP and web search calls.

use alibi_schemas::TraceItem;
use serde_json::json;

use crate::helpers::parse_items;

#[test]
fn codex_tool_name_includes_its_server() {
    let create_call = |namespace: &str, name: &str| {
        let item = json!({"type": "function_call", "call_id": "1", "namespace": namespace,
            "name": name, "arguments": r#"{"path": "a.txt"}"#});
        json!({"type": "response_item", "payload": item})
    };
    let report = json!({"type": "mcp_tool_call", "id": "1", "server": "fs", "tool": "read_file"});
    for (record, expected_tool) in [
        (create_call("mcp__fs", "read_file"), "mcp__fs__read_file"),
        (create_call("mcp__fs__", "read_file"), "mcp__fs__read_file"),
        (create_call("web", "run"), "web__run"),
        (json!({"type": "item.completed", "item": report}), "mcp__fs__read_file"),
    ] {
        let items = parse_items(record.to_string().as_bytes());
        let TraceItem::ToolCall(call) = &items[0] else { panic!("{items:?}") };
        assert_eq!((call.tool.as_str(), call.reads.len()), (expected_tool, 0));
    }
}
