//! Requests that are held for approval, from the CLI and the TUI. gateway/tests covers the details.

use std::io::Write;
use std::process::{Command, Stdio};

use alibi_test_support::origin::{HttpMessage, OriginServer, SERVER_IDENTITY, write_response};
use alibi_test_support::stream::BufferedStream;
use alibi_test_support::toolchain::TOOLCHAIN_IMAGE;
use serde_json::Value;

use crate::harness::{CommandExt, TestEnvironment, join_fields, wait_until};
use crate::pty::Pty;
use crate::terminal::KillOnDrop;

crate::registry::register_tests![
    Default: [requests_are_decided_from_the_cli_and_recorded, requests_are_decided_in_the_tui],
    FullMatrix: [large_git_push_needs_one_approval],
];

fn write_ask_manifest(test_env: &TestEnvironment, origin: &OriginServer, port: u16) {
    test_env.write_manifest(&format!(
        "capabilities = ['shell', 'filesystem']\n[[network]]\nhost = 'api.test'\nport = {port}\n\
         upstream = '{}'\nallow = ['GET /**']\nask = ['POST /**']",
        origin.address
    ));
}

fn list_held_requests(test_env: &TestEnvironment) -> Vec<Value> {
    test_env.run_alibi(&["approvals", "last", "--json"]).assert_status(0).parse_json_lines()
}

/// Waits for the held request with `path`, and returns it with its id.
pub fn wait_for_held_request(test_env: &TestEnvironment, path: &str) -> (Value, String) {
    let request = wait_until(path, || {
        list_held_requests(test_env).into_iter().find(|request| request["path"] == path)
    });
    let id = join_fields(&request, &["id"]);
    (request, id)
}

fn list_approval_steps(test_env: &TestEnvironment) -> Vec<String> {
    let events = test_env.list_events(&["--kind", "approval"]);
    events.iter().map(|event| join_fields(event, &["step", "path"])).collect()
}

fn requests_are_decided_from_the_cli_and_recorded(test_env: &TestEnvironment) {
    let _kill_guard = KillOnDrop(test_env);
    let origin = OriginServer::with_ok_response();
    write_ask_manifest(test_env, &origin, 80);
    let script = "post() { wget -qO- --post-data=$2 http://api.test/$1; }
        post once 1; post denied 2; post always 3; post always 4
        wget -qO- --post-data=5 http://api.test/killed & read line; kill $!; read line";
    test_env.run_alibi(&["run", "-d", "--approve", "--", "sh", "-c", script]).assert_status(0);

    let (request, id) = wait_for_held_request(test_env, "/once");
    assert_eq!(join_fields(&request, &["method", "host", "body_preview"]), "POST api.test 1");
    let listing = test_env.run_alibi(&["approvals", "last"]).assert_status(0).stdout();
    assert!(listing.starts_with(&id) && listing.contains("wget -qO- --post-data=1"), "{listing}");
    assert!(origin.received_requests().is_empty());
    test_env.run_alibi(&["approve", "last", &id]).assert_status(0);
    test_env.run_alibi(&["approve", "last", &id]).assert_error(
        2,
        "no request with the id",
        "alibi approvals",
    );
    test_env
        .run_alibi(&["deny", "last", &wait_for_held_request(test_env, "/denied").1])
        .assert_status(0);
    let (_, id) = wait_for_held_request(test_env, "/always");
    test_env.run_alibi(&["approve", "last", &id, "--always"]).assert_status(0);
    wait_for_held_request(test_env, "/killed");
    test_env.run_alibi(&["type", "last", "y"]).assert_status(0);
    wait_until("the cancellation", || list_held_requests(test_env).is_empty().then_some(()));
    test_env.run_alibi(&["kill", "last"]).assert_status(0);

    let bodies = origin.received_requests().into_iter().flat_map(|request| request.body);
    assert_eq!(Vec::from_iter(bodies), b"134");
    assert_eq!(
        list_approval_steps(test_env).join(", "),
        "held /once, approved /once, held /denied, denied /denied, held /always, \
         approved_always /always, held /killed, cancelled /killed"
    );
    let events = test_env.list_events(&["--kind", "approval,request"]);
    assert_eq!(join_fields(&events[2], &["kind", "path"]), "request /once");
    test_env.run_alibi(&["verify", "last"]).assert_status(0);
}

fn requests_are_decided_in_the_tui(test_env: &TestEnvironment) {
    let _kill_guard = KillOnDrop(test_env);
    let origin = OriginServer::with_ok_response();
    write_ask_manifest(test_env, &origin, 80);
    let script = "wget -qO- --post-data=now http://api.test/deploy; wget -q http://other.test/page; sleep 600";
    test_env.run_alibi(&["run", "-d", "--approve", "--", "sh", "-c", script]).assert_status(0);
    let mut pty = Pty::open(test_env, &[]);
    println!("{}", pty.wait_for_text("◆ waiting"));
    wait_until("the bell", || pty.raw_output().contains('\x07').then_some(()));
    pty.send_keys("\r");
    let screen = pty.wait_for_text("approve once");
    println!("{screen}");
    assert!(screen.contains("POST http://api.test/deploy") && screen.contains("│ now"), "{screen}");
    pty.send_keys("y");
    pty.wait_for_text("no rule covers this request");
    println!("{}", pty.wait_for_text("approve once"));
    pty.send_keys("n");
    pty.wait_for_text("● live");
    pty.send_keys("6");
    println!("{}", pty.wait_for_text("denied by the user"));
    assert_eq!(origin.received_requests()[0].body, b"now");
}

/// Responds to git's smart HTTP protocol for a push, with `git receive-pack` on `repository`.
pub fn serve_git_push(repository: &str, request: &HttpMessage, stream: &mut BufferedStream) {
    let is_advertisement = request.head.starts_with("GET");
    let mut process = Command::new("git")
        .args(["receive-pack", "--stateless-rpc"])
        .args(is_advertisement.then_some("--advertise-refs"))
        .arg(repository)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    process.stdin.take().unwrap().write_all(&request.body).unwrap();
    let output = process.wait_with_output().unwrap().stdout;
    let (kind, prefix) = match is_advertisement {
        true => ("advertisement", "001f# service=git-receive-pack\n0000"),
        false => ("result", ""),
    };
    let headers = format!("Content-Type: application/x-git-receive-pack-{kind}\r\n");
    write_response(stream, &headers, [prefix.as_bytes(), &output].concat());
}

fn large_git_push_needs_one_approval(test_env: &TestEnvironment) {
    let _kill_guard = KillOnDrop(test_env);
    test_env.run_on_host("git init -q --bare ../remote.git");
    let repository = test_env.root.path().join("remote.git").display().to_string();
    let origin =
        OriginServer::new(move |request, stream| serve_git_push(&repository, request, stream));
    write_ask_manifest(test_env, &origin, 443);
    // Above 1 MiB, git sends a probe and then a chunked body.
    let script = "git init -q -b main /tmp/app; cd /tmp/app; head -c 3000000 /dev/urandom >large; git add large
        git -c user.name=T -c user.email=t@example.test commit -qm Large
        git push https://api.test/app.git main";
    test_env
        .create_alibi_command(&[
            "run",
            "-d",
            "--approve",
            "--image",
            TOOLCHAIN_IMAGE,
            "--",
            "sh",
            "-ec",
            script,
        ])
        .env("SSL_CERT_FILE", test_env.write_file("../origin.pem", &SERVER_IDENTITY.0))
        .run_to_completion()
        .assert_status(0);
    let (request, id) = wait_for_held_request(test_env, "/app.git/git-receive-pack");
    assert!(request["body_size"].as_u64().unwrap() > 3_000_000);
    let listing = test_env.run_alibi(&["approvals", "last"]).stdout();
    println!("{listing}");
    assert!(listing.contains("creates refs/heads/main"), "{listing}");
    assert_eq!(origin.received_requests().len(), 1);
    test_env.run_alibi(&["approve", "last", &id]).assert_status(0);
    let end = wait_until("the end", || test_env.list_events(&["--kind", "end"]).pop());
    assert_eq!(end["code"], 0, "{end}");
    assert_eq!(test_env.run_on_host("git -C ../remote.git log --format=%s main"), "Large\n");
}
