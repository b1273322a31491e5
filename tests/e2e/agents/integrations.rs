//! A task that uses a local and a remote MCP server, a web fetch, a web search and a subagent.

use std::fs;

use alibi_test_support::origin::{HttpMessage, OriginServer, write_bytes, write_response};
use alibi_test_support::scripted_model::Action::{Delegate, Fetch, Mcp, WebSearch};
use alibi_test_support::scripted_model::provider::{
    PAGE_TEXT, SEARCH_QUERY, SEARCH_RESULT, write_json,
};
use alibi_test_support::scripted_model::{Agent, McpCall, Script, ScriptedModel, Task};
use alibi_test_support::stream::BufferedStream;
use serde_json::{Value, json};

use super::task_run::{init_project, run_task};
use super::tasks::{FIX_DISCOUNT, READ_CART, RUN_TESTS, build_turn};
use crate::harness::TestEnvironment;

const STOCK_SERVER_PATH: &str = "tools/stock_server.py";
const PRICES_URL: &str = "https://mcp.test/mcp";
const RECORD_COUNT: McpCall = McpCall { server: "stock", tool: "record_count", item: "tea" };

const TASK: Task = Task {
    name: "integrations",
    script: Script {
        prompt: "Review the tea orders, and have the failing test looked into and fix it.",
        turns: &[
            build_turn(
                "I'll read the shipping terms.",
                &[Fetch("https://docs.test/shipping")],
                PAGE_TEXT,
            ),
            build_turn("", &[WebSearch(SEARCH_QUERY)], SEARCH_RESULT),
            build_turn("Now the orders.", &[Mcp(RECORD_COUNT)], "tea has 2 orders"),
            build_turn(
                "I'll have the failure investigated.",
                &[Delegate(&Script {
                    prompt: "Investigate which unit test fails, and look up the price of tea.",
                    turns: &[
                        build_turn("Running the tests.", &[RUN_TESTS], "190 != 180"),
                        build_turn(
                            "",
                            &[Mcp(McpCall { server: "prices", tool: "get_price", item: "tea" })],
                            "tea sells for 4",
                        ),
                    ],
                    summary: "`test_discount` fails with 190 != 180.",
                })],
                "",
            ),
            build_turn("The cause is in `discount`.", &[READ_CART], "price - percent"),
            build_turn("", &[FIX_DISCOUNT], ""),
            build_turn("", &[RUN_TESTS], "OK"),
        ],
        summary: "Tea ships within 3 days. I corrected `discount` in `shop/cart.py`, and all 3 tests now pass.",
    },
    check_script: "grep -q 'percent / 100' shop/cart.py",
};

/// Returns the project file in which a user of `agent` declares MCP servers, and its content.
fn build_mcp_config(agent: Agent) -> Option<(&'static str, String)> {
    let stock = json!({"command": "python3", "args": [STOCK_SERVER_PATH]});
    let format_servers =
        |prices: Value| json!({"mcpServers": {"stock": stock, "prices": prices}}).to_string();
    let typed_servers = format_servers(json!({"type": "http", "url": PRICES_URL}));
    let gemini_servers = format_servers(json!({"httpUrl": PRICES_URL}));
    // Qwen Code drops a remote server after 5 s by default, which its start exceeds under emulation.
    let qwen_servers = format_servers(json!({"httpUrl": PRICES_URL, "discoveryTimeoutMs": 60_000}));
    Some(match agent {
        Agent::Claude | Agent::Copilot => (".mcp.json", typed_servers),
        Agent::Pi => (".pi/mcp.json", typed_servers),
        Agent::Gemini => (".gemini/settings.json", gemini_servers),
        Agent::Qwen => (".qwen/settings.json", qwen_servers),
        Agent::Codex => (
            ".codex/config.toml",
            format!(
                "[mcp_servers.stock]\ncommand = 'python3'\nargs = ['{STOCK_SERVER_PATH}']\n[mcp_servers.prices]\nurl = '{PRICES_URL}'\n"
            ),
        ),
        Agent::OpenCode => {
            let stock = json!({"type": "local", "command": ["python3", STOCK_SERVER_PATH]});
            let servers = json!({"stock": stock, "prices": {"type": "remote", "url": PRICES_URL}});
            (
                "opencode.json",
                json!({"$schema": "https://opencode.ai/config.json", "mcp": servers}).to_string(),
            )
        }
        Agent::Mini => return None,
    })
}

/// Implements MCP's streamable HTTP transport, without sessions or a server stream.
fn handle_mcp_request(request: &HttpMessage, stream: &mut BufferedStream) {
    let message: Value = serde_json::from_slice(&request.body).unwrap_or_default();
    let Some(id) = message.get("id") else {
        let status = match (request.target_or_status(), message.is_null()) {
            ("/mcp", false) => "202 Accepted",
            ("/mcp", true) => "405 Method Not Allowed",
            _ => "404 Not Found",
        };
        return write_bytes(stream, format!("HTTP/1.1 {status}\r\nContent-Length: 0\r\n\r\n"));
    };
    let (key, value) = match message["method"].as_str().unwrap() {
        "initialize" => (
            "result",
            json!({"protocolVersion": message["params"]["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": {"name": "prices", "version": "1"}}),
        ),
        "tools/list" => {
            let schema = json!({"type": "object", "properties": {"item": {"type": "string"}}});
            (
                "result",
                json!({"tools": [{"name": "get_price", "description": "Prices", "inputSchema": schema}]}),
            )
        }
        "tools/call" => {
            ("result", json!({"content": [{"type": "text", "text": "tea sells for 4"}]}))
        }
        _ => ("error", json!({"code": -32601, "message": "Method not found"})),
    };
    write_json(stream, &json!({"jsonrpc": "2.0", "id": id, key: value}));
}

pub fn run_integrations_task(test_env: &TestEnvironment, agent: Agent) {
    let mcp_config = build_mcp_config(agent);
    if let Some((path, text)) = &mcp_config {
        test_env.write_file(path, text);
        test_env.write_file(STOCK_SERVER_PATH, include_str!("stock_server.py"));
    }
    let model = ScriptedModel::start(agent, &TASK.script);
    init_project(test_env, &[agent.preset()], &model);
    let prices = OriginServer::new(handle_mcp_request);
    let docs = OriginServer::new(|_, stream| {
        write_response(stream, "Content-Type: text/html\r\n", format!("<p>{PAGE_TEXT}</p>"));
    });
    let mut manifest = fs::read_to_string(test_env.project_directory().join("alibi.toml")).unwrap();
    for (host, server, patterns) in [
        ("docs.test", &docs, "'GET /**'"),
        ("mcp.test", &prices, "'GET /**', 'POST /mcp', 'DELETE /mcp'"),
    ] {
        manifest += &format!(
            "[[network]]\nhost = '{host}'\nupstream = '{}'\nallow = [{patterns}]\n",
            server.address
        );
    }
    test_env.write_file("alibi.toml", manifest);

    run_task(test_env, agent, &TASK, &model, TASK.name, &[]);
    assert!(
        docs.received_requests().iter().any(|request| request.target_or_status() == "/shipping")
    );
    if mcp_config.is_some() {
        test_env.run_on_host("grep -qx tea,2 data/counts.csv");
    }
}
