//! Ports on the host's loopback that are forwarded into a sandbox.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use crate::harness::{
    LiveSandbox, RunningProcess, TestEnvironment, generate_random_bytes, join_fields, wait_until,
};

crate::registry::register_tests![
    EachBackend: [published_ports_carry_and_record_connections],
    EachWarmVm: [ports_work_after_a_checkpoint_and_in_its_clone],
    Default: [
        response_of_a_command_that_exits_is_delivered,
        unusable_port_is_reported_before_the_start,
    ],
];

/// Starts an echo server on port 7000, and waits until it listens.
pub const ECHO_SERVER_SCRIPT: &str = "nc -ll -p 7000 -e cat >/dev/null 2>&1 & \
    until netstat -ltn | grep -q :7000; do sleep 0.1; done";

fn connect_to_host_port(host_port: u16) -> TcpStream {
    let socket = TcpStream::connect(("localhost", host_port)).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    socket
}

/// Writes `request`, closes the write direction, and reads until the end of the stream.
fn exchange_bytes(host_port: u16, request: &[u8]) -> io::Result<Vec<u8>> {
    let socket = connect_to_host_port(host_port);
    thread::scope(|scope| {
        scope
            .spawn(|| (&socket).write_all(request).and_then(|()| socket.shutdown(Shutdown::Write)));
        let mut response = Vec::new();
        (&socket).read_to_end(&mut response).map(|_| response)
    })
}

fn assert_echoes(mut socket: &TcpStream) {
    socket.write_all(b"ping").unwrap();
    let mut response = [0; 4];
    socket.read_exact(&mut response).unwrap();
    assert_eq!(&response, b"ping");
}

/// Returns the host port that was selected.
fn publish_port(test_env: &TestEnvironment, sandbox: &LiveSandbox<'_>, port: u16) -> u16 {
    let output = test_env.run_alibi(&["port", "add", &sandbox.id, &format!("0:{port}")]);
    output.assert_status(0).stdout().trim().strip_prefix("127.0.0.1:").unwrap().parse().unwrap()
}

fn published_ports_carry_and_record_connections(test_env: &TestEnvironment) {
    test_env.write_file("index.html", "page");
    let sandbox = test_env.create_sandbox(&["--publish", "0:7000"]);
    let listed_ports = test_env.query_json(&["port", "ls", "last", "--json"]);
    assert_eq!(listed_ports[0]["port"], 7000);
    let echo_port = listed_ports[0]["host_port"].as_u64().unwrap() as u16;
    let error = connect_to_host_port(echo_port).read(&mut [0]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectionReset);

    sandbox.run_script(&format!(
        "httpd -p 127.0.0.1:8001; httpd -p '[::1]:8002'; httpd -p 0.0.0.0:8003; {ECHO_SERVER_SCRIPT}"
    ));
    let payload = generate_random_bytes(2 << 20);
    assert!(exchange_bytes(echo_port, &payload).unwrap() == payload);
    for port in [8001, 8002, 8003] {
        let host_port = publish_port(test_env, &sandbox, port);
        let response = exchange_bytes(host_port, b"GET / HTTP/1.0\r\n\r\n").unwrap();
        assert!(response.ends_with(b"\r\n\r\npage"), "{port}: {}", response.escape_ascii());
    }

    let echo_port_text = echo_port.to_string();
    let change_port =
        |subcommand| test_env.run_alibi(&["port", subcommand, "last", &echo_port_text]);
    change_port("add").assert_error(2, "already published", "alibi port rm");
    let mut open_socket = connect_to_host_port(echo_port);
    assert_echoes(&open_socket);
    change_port("rm").assert_status(0);
    assert_eq!(open_socket.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
    change_port("rm").assert_error(2, "is not published", "alibi port ls");

    drop(sandbox);
    let mut steps: Vec<_> = (test_env.list_events(&["--kind", "port"]).iter())
        .filter(|event| event["host_port"] == echo_port)
        .map(|event| join_fields(event, &["connection", "step", "sent", "received", "error"]))
        .collect();
    steps.sort();
    let expected_steps = [
        "1 close 0 0 nothing listens on that port in the sandbox",
        "1 open",
        "2 close 2097152 2097152",
        "2 open",
        "6 close 4 4 the port was unpublished, or the run ended",
        "6 open",
        "publish",
        "unpublish",
    ];
    assert_eq!(steps, expected_steps);
    test_env.run_alibi(&["verify", "last"]).assert_status(0);
    test_env.run_alibi(&["port", "ls", "last"]).assert_error(2, "not live", "alibi ls");
}

fn ports_work_after_a_checkpoint_and_in_its_clone(test_env: &TestEnvironment) {
    test_env.write_manifest("capabilities = ['shell']");
    let sandbox = test_env.create_sandbox(&[]);
    sandbox.run_script(ECHO_SERVER_SCRIPT);
    let host_port = publish_port(test_env, &sandbox, 7000);
    // The checkpoint contains a forwarder with an open connection.
    let open_socket = connect_to_host_port(host_port);
    assert_echoes(&open_socket);
    sandbox.save_checkpoint(&["--name", "serving"]).assert_status(0);
    assert_echoes(&connect_to_host_port(host_port));

    let clone = test_env.create_sandbox(&["--from", "serving"]);
    assert_eq!(test_env.query_json(&["port", "ls", &clone.id, "--json"]), serde_json::json!([]));
    assert_echoes(&connect_to_host_port(publish_port(test_env, &clone, 7000)));
}

fn response_of_a_command_that_exits_is_delivered(test_env: &TestEnvironment) {
    let script = "nc -l -p 7000 -e head -c 3000000 /dev/zero";
    let mut command = test_env.create_alibi_command(&["run", "-p", "0:7000", "sh", "-c", script]);
    let mut run_process = RunningProcess(command.spawn().unwrap());
    wait_until("the server to listen", || {
        let output = test_env.run_alibi(&["events", "last", "--kind", "listen"]);
        output.stdout().contains("7000").then_some(())
    });
    let listed_ports = test_env.query_json(&["port", "ls", "last", "--json"]);
    let host_port = listed_ports[0]["host_port"].as_u64().unwrap() as u16;
    assert_eq!(exchange_bytes(host_port, b"").unwrap().len(), 3_000_000);
    let stderr = run_process.wait_for_exit().assert_status(0).stderr();
    assert!(stderr.contains(&format!("7000 is published at localhost:{host_port}")), "{stderr}");
}

fn unusable_port_is_reported_before_the_start(test_env: &TestEnvironment) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mapping = format!("{}:80", listener.local_addr().unwrap().port());
    for options in [&[][..], &["--detach"]] {
        test_env
            .run_alibi(&[&["run", "--publish", &mapping], options, &["true"]].concat())
            .assert_error(125, "already in use", "0 for any free port");
    }
    let output = test_env.run_alibi(&["run", "--publish", "0.0.0.0:8080:80", "true"]);
    assert!(output.stderr().contains("only on the host's loopback"), "{}", output.stderr());
    assert!(!test_env.store_directory().join("logs").exists());
    assert_eq!(test_env.query_json(&["ls", "--json"]), serde_json::json!([]));
}
