//! The latency of each MCP sandbox tool over the protocol, with payloads of 100 kB and 1 MB.

use std::cell::RefCell;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::time::Instant;

use serde_json::{Value, json};

use crate::harness::{BenchEnvironment, check_target, measure_medians, print_duration};

pub fn measure_tools(bench: &BenchEnvironment) {
    let manifest = "version = 1\ncapabilities = ['shell', 'filesystem']\nartifacts = ['out']";
    fs::write(bench.ensure_directory("project").join("alibi.toml"), manifest).unwrap();
    bench.run_command("project", "alibi run --quiet --approve true");
    let mut server = bench.build_command("project", "alibi mcp");
    let mut server = server.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut requests = server.stdin.take().unwrap();
    let mut responses = BufReader::new(server.stdout.take().unwrap()).lines();

    let client = json!({"name": "bench", "version": "1"});
    let initialize_params =
        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
    let mut send_request = move |method: &str, params: Value| {
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        requests.write_all(format!("{request}\n").as_bytes()).unwrap();
        serde_json::from_str::<Value>(&responses.next().unwrap().unwrap()).unwrap()["result"].take()
    };
    send_request("initialize", initialize_params);
    let send_request = RefCell::new(send_request);
    let call_tool = move |tool: &str, arguments: &Value| {
        let mut result =
            send_request.borrow_mut()("tools/call", json!({"name": tool, "arguments": arguments}));
        assert_eq!(result["isError"], false, "{result}");
        result["structuredContent"].take()
    };
    let measure_call = |tool: &str, arguments: Value| {
        let start_time = Instant::now();
        let result = call_tool(tool, &arguments);
        print_duration(tool, start_time.elapsed());
        result
    };

    let sandbox = &measure_call("create_sandbox", json!({}))["sandbox"];
    let checkpoint = &measure_call("checkpoint", json!({"sandbox": sandbox}))["checkpoint"];
    measure_call("fork", json!({"checkpoint": checkpoint, "tasks": [{"command": "true"}]}));
    measure_call("delete_checkpoint", json!({"checkpoint": checkpoint}));
    measure_call("list", json!({}));
    for tool in ["put_file", "run", "get_artifact"] {
        let [small_arguments, large_arguments] = [10_000, 100_000].map(|line_count| {
            let path = format!("out/{line_count}");
            match tool {
                "put_file" => {
                    json!({"sandbox": sandbox, "path": path, "content": "some text\n".repeat(line_count)})
                }
                "run" => json!({"sandbox": sandbox, "command": format!("cat {path}")}),
                _ => json!({"sandbox": sandbox, "path": path}),
            }
        });
        let [small_time, large_time] = measure_medians(
            5,
            [&|| drop(call_tool(tool, &small_arguments)), &|| {
                drop(call_tool(tool, &large_arguments))
            }],
        );
        check_target(
            &format!("{tool}: {small_time:.0?}; {large_time:.0?}"),
            large_time.div_duration_f64(small_time),
            12.0,
        );
    }
    measure_call("destroy_sandbox", json!({"sandbox": sandbox}));
    drop(call_tool);
    assert!(server.wait().unwrap().success());
}
