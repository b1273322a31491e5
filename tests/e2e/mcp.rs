//! `alibi mcp`, through the official client for Python.

use std::process::Stdio;

use nix::sys::signal::{SIGKILL, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::exports::PYTHON;
use crate::harness::{RunningProcess, TestEnvironment, get_binary_path, join_fields};
use crate::sandboxes::{assert_expires, list_run_processes};

crate::registry::register_tests![
    Python: [
        official_client_runs_code_and_reads_only_declared_artifacts,
        client_cannot_exceed_its_permissions,
        client_has_private_databases_within_a_quota,
        a_sandbox_outlives_a_killed_server_only_until_its_expiry,
    ],
    Default: [server_requires_a_signed_manifest],
];

const MANIFEST: &str = "capabilities = ['shell', 'filesystem']\nartifacts = ['out']";

struct McpClient(RunningProcess);

impl McpClient {
    /// Starts the server with `options`. Returns the client, and the server's instructions and tool
    /// schemas.
    fn start(test_env: &TestEnvironment, options: &[&str]) -> (Self, Value) {
        Self::start_with_manifest(test_env, MANIFEST, options)
    }

    fn start_with_manifest(
        test_env: &TestEnvironment,
        manifest: &str,
        options: &[&str],
    ) -> (Self, Value) {
        test_env.write_manifest(manifest);
        let mut python = test_env.create_command(PYTHON);
        python
            .args(["-c", include_str!("mcp_client.py"), get_binary_path(), "mcp", "--approve"])
            .args(options);
        let mut client = Self(RunningProcess(
            python.stdin(Stdio::piped()).stderr(Stdio::inherit()).spawn().unwrap(),
        ));
        let server = serde_json::from_str(&client.0.read_line()).unwrap();
        (client, server)
    }

    fn call_tool(&mut self, tool: &str, arguments: Value) -> Value {
        self.0.write_line(&json!([tool, arguments]).to_string());
        serde_json::from_str(&self.0.read_line()).unwrap()
    }

    #[track_caller]
    fn assert_tool_error(&mut self, tool: &str, arguments: Value, cause: &str) {
        let result = self.call_tool(tool, arguments);
        assert!(join_fields(&result, &["error"]).contains(cause), "{result}");
    }
}

fn official_client_runs_code_and_reads_only_declared_artifacts(test_env: &TestEnvironment) {
    test_env.write_file("private.txt", "not declared");
    let (mut client, server) = McpClient::start(test_env, &["--max-output", "100B"]);
    assert_eq!(server["tools"].as_object().unwrap().len(), 9);
    assert_eq!(server["tools"]["put_file"]["required"], json!(["sandbox", "path", "content"]));
    assert!(join_fields(&server, &["instructions"]).contains("[out]"), "{server}");

    let sandbox = &client.call_tool("create_sandbox", json!({}))["sandbox"];
    let code = "mkdir out; seq 100 | awk '{ sum += $1 } END { print sum }' | tee out/sum; printf '\\0\\33' >out/raw";
    client.call_tool("put_file", json!({"sandbox": sandbox, "path": "sum.sh", "content": code}));
    let run_result = client.call_tool("run", json!({"sandbox": sandbox, "command": "sh sum.sh"}));
    assert_eq!(join_fields(&run_result, &["exit_code", "stdout", "stderr"]), "0 5050\n ");
    let mut get_artifact = |path| {
        join_fields(
            &client.call_tool("get_artifact", json!({"sandbox": sandbox, "path": path})),
            &["encoding", "content"],
        )
    };
    assert_eq!([get_artifact("out/sum"), get_artifact("out/raw")], ["text 5050\n", "base64 ABs="]);
    for path in ["private.txt", "out/../private.txt", "/etc/passwd"] {
        client.assert_tool_error(
            "get_artifact",
            json!({"sandbox": sandbox, "path": path}),
            "not among the manifest's `artifacts`",
        );
    }
    let long_result = client.call_tool("run", json!({"sandbox": sandbox, "command": "seq 10000"}));
    let text = join_fields(&long_result, &["stdout"]);
    assert!(
        text.starts_with("1\n2\n") && text.ends_with("\n10000\n") && text.len() < 150,
        "{text}"
    );
    assert_eq!(long_result["omitted_bytes"], 48_894 - 100);

    let checkpoint = &client.call_tool("checkpoint", json!({"sandbox": sandbox}))["checkpoint"];
    let patch = "--- a/out/sum\n+++ b/out/sum\n@@ -1 +1 @@\n-5050\n+1\n";
    let tasks =
        json!([{"command": "grep 5050 out/sum"}, {"patch": patch, "command": "grep 5050 out/sum"}]);
    let results =
        &client.call_tool("fork", json!({"checkpoint": checkpoint, "tasks": tasks}))["results"];
    assert_eq!([&results[0]["status"], &results[1]["status"]], ["passed", "failed"], "{results}");
    let clone = &client.call_tool("create_sandbox", json!({"checkpoint": checkpoint}))["sandbox"];
    assert_eq!(
        client.call_tool("get_artifact", json!({"sandbox": clone, "path": "out/sum"}))["content"],
        "5050\n"
    );
    client.call_tool("delete_checkpoint", json!({"checkpoint": checkpoint}));
    client.call_tool(
        "destroy_sandbox",
        json!({"sandbox": sandbox, "summary": "I added the numbers."}),
    );
    assert_eq!(
        client.call_tool("list", json!({})),
        json!({"sandboxes": [clone], "checkpoints": []})
    );

    // The server destroys a client's sandboxes when that client disconnects.
    drop(client.0.0.stdin.take());
    for run in [sandbox, clone] {
        let is_sealed =
            || test_env.run_alibi(&["verify", run.as_str().unwrap()]).0.status.success();
        crate::harness::wait_until("the seal", || is_sealed().then_some(()));
    }
}

fn client_cannot_exceed_its_permissions(test_env: &TestEnvironment) {
    let (mut client, _) = McpClient::start(
        test_env,
        &["--max-sandboxes", "1", "--max-artifact", "10B", "--time", "5m"],
    );
    let create_response = client.call_tool("create_sandbox", json!({"lifetime_seconds": 86_400}));
    let sandbox = &create_response["sandbox"];
    assert_eq!(create_response["lifetime_seconds"], 300);
    client.assert_tool_error("create_sandbox", json!({}), "1 machine at once");
    client.assert_tool_error("create_sandbox", json!({"manifest": "other.toml"}), "unknown field");
    client.assert_tool_error(
        "put_file",
        json!({"sandbox": sandbox, "path": "/bin/sh", "content": ""}),
        "read-only",
    );
    client.call_tool(
        "put_file",
        json!({"sandbox": sandbox, "path": "out", "content": "eleven long"}),
    );
    client.assert_tool_error(
        "get_artifact",
        json!({"sandbox": sandbox, "path": "out"}),
        "over the limit",
    );

    let user_owned = test_env.create_sandbox(&["--name", "users"]);
    let checkpoint = user_owned.save_checkpoint(&[]).assert_status(0).stdout();
    for other in ["users", "last", &user_owned.id] {
        client.assert_tool_error(
            "run",
            json!({"sandbox": other, "command": "true"}),
            "no sandbox with that id",
        );
    }
    client.call_tool("destroy_sandbox", json!({"sandbox": sandbox}));
    for tool in ["create_sandbox", "delete_checkpoint"] {
        client.assert_tool_error(
            tool,
            json!({"checkpoint": checkpoint.trim()}),
            "no checkpoint with that id",
        );
    }
    // `--approve` covers only the manifest's content at the server's start.
    test_env.write_manifest(&MANIFEST.replace("out", "."));
    client.assert_tool_error("create_sandbox", json!({}), "the manifest has changed");
}

fn client_has_private_databases_within_a_quota(test_env: &TestEnvironment) {
    test_env.write_file("seed.sql", crate::databases::SEED_SQL);
    let (mut client, _) = McpClient::start_with_manifest(
        test_env,
        "[database]\nseed = 'seed.sql'\nlifetime = '5m'",
        &["--max-databases", "1"],
    );
    let create_response = client.call_tool("create_database", json!({"lifetime_seconds": 86_400}));
    let database_id = &create_response["database"];
    assert_eq!(create_response["lifetime_seconds"], 300);
    client.assert_tool_error("create_database", json!({}), "limit of 1");
    let query_results = client.call_tool(
        "query_database",
        json!({"database": database_id, "sql": "DELETE FROM users WHERE id = 1 RETURNING id"}),
    );
    assert_eq!(
        query_results,
        json!({"answers": [{"columns": ["id"], "rows": [["1"]], "result": "DELETE 1"}]})
    );
    client.assert_tool_error(
        "query_database",
        json!({"database": database_id, "sql": "SELECT repeat('a', 20000)"}),
        "database.bytes",
    );
    assert_eq!(
        client.call_tool("digest_database", json!({"database": database_id}))["digest"],
        create_response["digest"]
    );
    assert_eq!(
        client.call_tool("diff_database", json!({"database": database_id}))["changes"],
        json!(["~ users: 1 row removed"])
    );

    let user_owned = test_env.run_alibi(&["db", "create"]).assert_status(0).stdout();
    client.assert_tool_error(
        "drop_database",
        json!({"database": user_owned.trim()}),
        "no database with that id",
    );
    test_env.run_alibi(&["db", "drop", user_owned.trim()]).assert_status(0);
    client.call_tool("drop_database", json!({"database": database_id}));
    assert_eq!(client.call_tool("list_databases", json!({})), json!({"databases": []}));
    client.call_tool("create_database", json!({}));
    drop(client.0.0.stdin.take());
    crate::harness::wait_until("the client's database to be dropped", || {
        (test_env.query_json(&["db", "ls", "--json"]) == json!([])).then_some(())
    });
}

fn a_sandbox_outlives_a_killed_server_only_until_its_expiry(test_env: &TestEnvironment) {
    let (mut client, _) = McpClient::start(test_env, &[]);
    let server = client.0.list_descendants()[0];
    client.call_tool("create_sandbox", json!({"lifetime_seconds": 8}));
    let processes = list_run_processes(test_env);
    kill(Pid::from_raw(server as i32), SIGKILL).unwrap();
    client.0.send_signal(SIGKILL);
    assert_expires(test_env, &processes);
}

fn server_requires_a_signed_manifest(test_env: &TestEnvironment) {
    assert!(
        test_env.run_alibi(&["mcp"]).assert_status(2).stderr().contains("only under a manifest")
    );
    test_env.write_manifest(MANIFEST);
    test_env.run_alibi(&["mcp"]).assert_error(2, "no trusted key", "alibi sign");
}
