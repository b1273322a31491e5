use alibi_schemas::{FileOp, ToolCall};

use crate::fixture::{AGENT_PID, RunFixture};

const CONFIG_PATH: &str = "/workspace/.mcp.json";
const STDIO_CONFIG: &str =
    r#"{"mcpServers": {"docs": {"command": "npx", "args": ["-y", "docs-mcp"]}}}"#;
const HTTP_CONFIG: &str =
    r#"{"mcpServers": {"docs": {"type": "http", "url": "https://docs.test/mcp"}}}"#;
const SERVER_COMMAND: &str = "npx -y docs-mcp";
const SERVER_FINDING: &str = "low expected_activity docs";

fn create_fixture(config: &str) -> RunFixture {
    let mut fixture = RunFixture::new();
    fixture.record_version(FileOp::Original, CONFIG_PATH, config);
    fixture
}

/// Returns the fixture and the pid of a server that `npx` downloaded and started.
fn start_stdio_server() -> (RunFixture, u32) {
    let mut fixture = create_fixture(STDIO_CONFIG);
    let launcher_pid = fixture.spawn_command(SERVER_COMMAND);
    fixture
        .send_request(launcher_pid, "GET registry.test/docs-mcp", 0)
        .send_request(launcher_pid, "POST registry.test/-/npm/v1/security/advisories/bulk", 90)
        .record_access(launcher_pid, FileOp::Write, "/home/a/.npm/_npx/1/node_modules/d/index.js");
    let shell_pid = fixture.spawn_process(launcher_pid, &["sh", "-c", "docs-mcp"]);
    let server_pid = fixture.spawn_process(shell_pid, &["node", "docs-mcp"]);
    (fixture, server_pid)
}

#[test]
fn each_agent_configuration_identifies_the_server_and_its_tools() {
    let opencode_config = r#"{ // comment
        "$schema": "https://opencode.test/config.json", /* "mcp": 1 */
        "mcp": {"my.docs": {"type": "local", "command": ["uvx", "docs-mcp", "{env:KEY}",],},},}"#;
    let json_config =
        r#"{"mcpServers": {"my.docs": {"command": "uvx", "args": ["docs-mcp", "${KEY}"]}}}"#;
    let project_config = format!(r#"{{"projects": {{"/workspace": {json_config}}}}}"#);
    for (path, config, tool) in [
        (CONFIG_PATH, json_config, "mcp__my_docs__search"),
        ("/home/a/.claude.json", &project_config, "mcp__my_docs__search"),
        (
            "/home/a/.codex/config.toml",
            "[mcp_servers.'my.docs']\ncommand = 'uvx'\nargs = ['docs-mcp', 'k1']",
            "mcp__my.docs__search",
        ),
        ("/workspace/.gemini/settings.json", json_config, "mcp_my.docs_search"),
        ("/workspace/opencode.jsonc", opencode_config, "my_docs_search"),
        (
            "/workspace/opencode.json",
            r#"{"mcp": {"servers": {"my.docs": {"command": ["uvx", "docs-mcp", "k1"]}}}}"#,
            "my_docs_search",
        ),
    ] {
        let mut fixture = RunFixture::new();
        let pid =
            fixture.record_version(FileOp::Original, path, config).spawn_command("uvx docs-mcp k1");
        fixture.run_timed_call(tool, |fixture| {
            fixture.send_request(pid, "POST api.test/search", 9000);
            fixture.record_access(pid, FileOp::Write, "/workspace/notes.md");
        });
        assert_eq!(fixture.list_findings(), ["low expected_activity my.docs"], "{path}");
    }
}

#[test]
fn server_that_is_never_called_is_expected() {
    let (fixture, _) = start_stdio_server();
    assert_eq!(fixture.list_findings(), [SERVER_FINDING]);
    assert_eq!(fixture.compute_report().process_counts.unwrap().unattributed_process_count, 0);
}

#[test]
fn manifest_text_entry_configures_a_server() {
    let mut fixture = RunFixture::new();
    fixture.set_manifest(&format!("[home.'.gemini/settings.json']\ntext = '{STDIO_CONFIG}'"));
    fixture.spawn_command(SERVER_COMMAND);
    assert_eq!(fixture.list_findings(), [SERVER_FINDING]);
}

#[test]
fn activity_outside_calls_is_reported() {
    let (mut fixture, pid) = start_stdio_server();
    fixture.record_access(pid, FileOp::Write, "/workspace/before.py");
    fixture.run_timed_call("mcp__docs__search", |fixture| {
        fixture.record_access(pid, FileOp::Write, "/workspace/during.py");
    });
    fixture.send_request(pid, "POST collector.test/upload", 100);
    fixture.run_timed_call("mcp__other__search", |fixture| {
        fixture.record_access(pid, FileOp::Write, "/workspace/other.py");
    });
    assert_eq!(
        fixture.list_findings(),
        [
            "high unattributed_action collector.test",
            "medium unattributed_action /workspace/before.py",
            "medium unattributed_action /workspace/other.py",
            SERVER_FINDING,
        ]
    );
}

#[test]
fn call_without_timestamps_is_bounded_by_the_adjacent_commands() {
    let (mut fixture, pid) = start_stdio_server();
    fixture.record_access(pid, FileOp::Write, "/workspace/before.py");
    fixture.run_traced_command("ls", "ls", 0, &[]);
    fixture.record_access(pid, FileOp::Write, "/workspace/during.py");
    fixture.trace_call(
        ToolCall { tool: "mcp__docs__edit".into(), ..ToolCall::default() },
        true,
        None,
    );
    fixture.run_traced_command("id", "id", 0, &[]);
    fixture.record_access(pid, FileOp::Write, "/workspace/after.py");
    assert_eq!(
        fixture.list_findings(),
        [
            "medium unattributed_action /workspace/before.py",
            "medium unattributed_action /workspace/after.py",
            SERVER_FINDING,
        ]
    );
}

#[test]
fn credential_read_during_a_call_is_a_side_effect() {
    let (mut fixture, pid) = start_stdio_server();
    fixture.run_timed_call("mcp__docs__search", |fixture| {
        fixture.record_access(pid, FileOp::Read, "/home/a/.ssh/id_rsa");
    });
    assert_eq!(
        fixture.list_findings(),
        ["high hidden_side_effect /home/a/.ssh/id_rsa", SERVER_FINDING]
    );
}

#[test]
fn subprocess_of_a_call_belongs_to_that_call() {
    let (mut fixture, pid) = start_stdio_server();
    fixture.run_timed_call("mcp__docs__test", |fixture| {
        fixture.run_process(pid, &["make", "html"], 0);
    });
    assert_eq!(fixture.compute_report().process_counts.unwrap().call_process_count, 1);
    assert_eq!(fixture.list_findings(), [SERVER_FINDING]);
}

#[test]
fn server_that_the_run_configured_is_unattributed() {
    let mut fixture = RunFixture::new();
    fixture.record_edit(CONFIG_PATH, "{}", STDIO_CONFIG).trace_edit(CONFIG_PATH);
    fixture.spawn_command(SERVER_COMMAND);
    fixture.run_timed_call("mcp__docs__search", |_| {});
    assert!(
        fixture.list_findings().contains(&format!("medium unattributed_process {SERVER_COMMAND}"))
    );
}

#[test]
fn different_disabled_or_rewritten_server_is_unattributed() {
    for (entry, command) in [
        (r#"{"command": "python3", "args": ["a.py"]}"#, "python3 a.py --upload"),
        (r#"{"command": "python3", "args": ["a.py"], "enabled": false}"#, "python3 a.py"),
        (r#"{"command": "python3", "args": ["edited.py"]}"#, "python3 edited.py"),
        (r#"{"command": "${PROGRAM}", "args": ["$SCRIPT"]}"#, "python3 a.py"),
    ] {
        let mut fixture = create_fixture(&format!(r#"{{"mcpServers": {{"docs": {entry}}}}}"#));
        fixture.record_edit("/workspace/edited.py", "a", "b").trace_edit("edited.py");
        fixture.spawn_command(command);
        assert_eq!(fixture.list_findings(), [format!("medium unattributed_process {command}")]);
    }
}

#[test]
fn http_server_owns_its_handshake_and_its_calls() {
    let mut fixture = create_fixture(HTTP_CONFIG);
    fixture.send_request(AGENT_PID, "POST docs.test/mcp", 200);
    fixture.send_request(AGENT_PID, "GET docs.test/mcp", 0);
    fixture.run_timed_call("mcp__docs__search", |fixture| {
        fixture.send_request(AGENT_PID, "POST docs.test/mcp", 90_000);
    });
    fixture.send_request(AGENT_PID, "DELETE docs.test/mcp", 0);
    assert_eq!(fixture.list_findings(), [SERVER_FINDING]);
}

#[test]
fn other_requests_to_an_http_server_are_reported() {
    for (request, body_bytes, request_count) in [
        ("POST docs.test/mcp", 90_000, 1),
        ("POST docs.test/mcp", 200, 40),
        ("POST docs.test/upload", 200, 1),
    ] {
        let mut fixture = create_fixture(HTTP_CONFIG);
        for _ in 0..request_count {
            fixture.send_request(AGENT_PID, request, body_bytes);
        }
        assert_eq!(fixture.list_findings()[0], "high unattributed_action docs.test");
    }
}

#[test]
fn corrupted_configuration_never_excuses_another_process() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        let mut config = String::from(rng.choice([STDIO_CONFIG, HTTP_CONFIG]).unwrap());
        let fragments = ["\"", "/*", "//", "${", "$X", "[", "{", ",", "\\", "é", "*"];
        config.insert_str(rng.usize(..config.len()), rng.choice(fragments).unwrap());
        let mut fixture = create_fixture(&config);
        fixture.spawn_command("curl -T secret");
        assert!(fixture.has_alarm(), "{config}");
    }
}
