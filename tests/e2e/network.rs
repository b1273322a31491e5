//! Traffic from a sandbox through the gateway to servers on loopback. gateway/tests covers the
//! details of HTTP.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};

use alibi_test_support::origin::{
    OriginServer, SERVER_IDENTITY, spawn_tcp_server, wait_for_close, write_bytes, write_response,
};
use nix::sys::signal::{SIGKILL, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::harness::{
    CommandExt, RunningProcess, TestEnvironment, generate_random_bytes, join_fields, wait_until,
    wait_until_exited,
};

crate::registry::register_tests![
    EachConfig: [get_is_allowed_and_post_is_denied],
    EachBackend: [
        program_rule_applies_to_no_other_program,
        a_large_download_and_many_connections_lose_nothing,
        new_rules_apply_from_the_next_request,
    ],
    EachWarmVm: [the_server_gets_the_token_and_the_sandbox_never_does],
    FullMatrix: [real_clients_need_no_configuration],
    Default: [setup_downloads_become_part_of_an_image, a_killed_gateway_ends_the_run, a_crash_hides_no_request, missing_credential_is_reported_before_start],
];

const SECRET: &str = "dummy-7f3a9c51e2b84d60-secret";

/// `extra_lines` continues the rule for api.test.
fn write_network_manifest(test_env: &TestEnvironment, origin: &OriginServer, extra_lines: &str) {
    let upstream = origin.address;
    test_env.write_manifest(&format!("capabilities = ['shell', 'filesystem']\n[[network]]\nhost = 'api.test'\nupstream = '{upstream}'\n{extra_lines}"));
}

fn create_run_command(test_env: &TestEnvironment, options: &[&str], script: &str) -> Command {
    let mut command = test_env.create_alibi_command(
        &[&["run", "-q", "--approve"], options, &["--", "sh", "-c", script]].concat(),
    );
    command
        .env("SSL_CERT_FILE", test_env.write_file("../origin.pem", &SERVER_IDENTITY.0))
        .env("TOKEN", SECRET);
    command
}

fn start_run(test_env: &TestEnvironment, script: &str) -> RunningProcess {
    RunningProcess(create_run_command(test_env, &[], script).stdin(Stdio::piped()).spawn().unwrap())
}

fn format_gateway_events(test_env: &TestEnvironment, kind: &str, names: &[&str]) -> Vec<String> {
    let events = test_env
        .list_events(&["--kind", kind])
        .into_iter()
        .filter(|event| event["source"] == "gateway");
    events.map(|event| join_fields(&event, names)).collect()
}

fn assert_event_sources_agree(test_env: &TestEnvironment) {
    assert_eq!(
        test_env.run_alibi(&["diff", "last", "--json"]).assert_status(3).parse_json()["findings"],
        Value::Array(Vec::new())
    );
    test_env.run_alibi(&["verify", "last"]).assert_status(0);
}

fn get_is_allowed_and_post_is_denied(test_env: &TestEnvironment) {
    let origin = OriginServer::with_ok_response();
    write_network_manifest(test_env, &origin, "port = 80\nallow = ['GET /a']");
    let script = "exec 2>/dev/null; wget -qO- http://api.test/a; wget -qO- --post-data=x http://api.test/a; wget -qO- http://other.test/b;
        for address in 203.0.113.7 [2001:db8::7] $(nslookup -type=aaaa api.test | sed -n 's/^Address: \\(3a1b.*\\)/[\\1]/p'); do
            wget -qO- --header 'Host: api.test' http://$address/a
        done; nc 127.0.0.1 1 </dev/null && echo open; httpd -p 8080 -h /etc; wget -qO- http://localhost:8080/group | grep -c agent";
    assert_eq!(
        create_run_command(test_env, &[], script).run_to_completion().assert_status(0).stdout(),
        "okok1\n"
    );
    assert_eq!(
        origin.received_requests().iter().map(|request| &request.head[..6]).collect::<Vec<_>>(),
        ["GET /a"; 2]
    );
    let requests =
        format_gateway_events(test_env, "http", &["method", "host", "path", "status", "allowed"]);
    assert_eq!(
        requests[..3],
        ["GET api.test /a 200 true", "POST api.test /a 403 false", "GET other.test /b 403 false"]
    );
    assert!(
        format_gateway_events(test_env, "dns", &["name", "allowed"])
            .contains(&"other.test false".into())
    );
    assert!(
        format_gateway_events(test_env, "connect", &["host", "port", "allowed"])
            .contains(&"2001:db8::7 80 false".into())
    );

    let request = test_env.list_events(&["--kind", "http"]).remove(1);
    let process_events = test_env.list_events(&[
        "--pid",
        &request["pid"].to_string(),
        "--kind",
        "exec,relayed,http,denied",
    ]);
    assert_eq!(
        (&process_events[0]["argv"][2], &process_events.last().unwrap()["rule"]),
        (&"--post-data=x".into(), &"network.api.test".into())
    );
    let suggested_rules =
        test_env.run_alibi(&["policy", "suggest", "last"]).assert_status(0).stdout();
    assert!(
        suggested_rules.contains("POST /a") && suggested_rules.contains("other.test"),
        "{suggested_rules}"
    );
    assert_event_sources_agree(test_env);
}

fn program_rule_applies_to_no_other_program(test_env: &TestEnvironment) {
    write_network_manifest(
        test_env,
        &OriginServer::with_ok_response(),
        "port = 80\nallow = ['GET /']\nprograms = ['/tmp/wget']",
    );
    let script =
        "cp /bin/busybox /tmp/wget; /tmp/wget -qO- http://api.test/; wget -qO- http://api.test/";
    assert_eq!(
        create_run_command(test_env, &[], script).run_to_completion().assert_status(1).stdout(),
        "ok"
    );
    assert_eq!(
        format_gateway_events(test_env, "http", &["program", "allowed"]),
        ["/tmp/wget true", "/bin/busybox false"]
    );
}

fn a_large_download_and_many_connections_lose_nothing(test_env: &TestEnvironment) {
    const DOWNLOAD_BYTES: usize = 30 << 20;
    test_env.add_tricks();
    let echo = spawn_tcp_server(|socket| drop(std::io::copy(&mut &socket, &mut &socket)));
    let origin = OriginServer::new(|_, stream| {
        write_response(stream, "", generate_random_bytes(DOWNLOAD_BYTES))
    });
    let tcp = format!(
        "[[network]]\nhost = '198.51.100.1'\nport = 7\nprotocol = 'tcp'\nupstream = '{echo}'"
    );
    write_network_manifest(test_env, &origin, &format!("port = 80\nallow = ['GET /']\n{tcp}"));
    let output = create_run_command(
        test_env,
        &[],
        "./tricks echoes 300 198.51.100.1:7 && wget -qO- http://api.test/",
    )
    .run_to_completion();
    assert!(output.assert_status(0).0.stdout == generate_random_bytes(DOWNLOAD_BYTES));
    let response = test_env.list_events(&["--kind", "http"]).remove(0)["reply"].take();
    assert_eq!(
        join_fields(&response, &["size", "hash"]),
        format!("{DOWNLOAD_BYTES} {}", blake3::hash(&generate_random_bytes(DOWNLOAD_BYTES)))
    );
    let closed_flows =
        format_gateway_events(test_env, "flow", &["step", "sent", "received", "program"]);
    assert_eq!(
        closed_flows.iter().filter(|flow| *flow == "close 4 4 /workspace/tricks").count(),
        300
    );
    assert_event_sources_agree(test_env);
}

fn new_rules_apply_from_the_next_request(test_env: &TestEnvironment) {
    let origin = OriginServer::with_ok_response();
    write_network_manifest(test_env, &origin, "port = 80\nallow = ['GET /a']");
    let mut run_process = start_run(
        test_env,
        "while read path; do wget -qO- http://api.test/$path 2>&- || printf refused; echo; done",
    );
    let mut fetch_paths = |paths: [&str; 2]| {
        paths.map(|path| {
            run_process.write_line(path);
            run_process.read_line()
        })
    };
    assert_eq!(fetch_paths(["a", "b"]), ["ok", "refused"]);
    write_network_manifest(test_env, &origin, "port = 80\nallow = ['GET /b']");
    test_env.run_alibi(&["policy", "set", "last", "alibi.toml"]).assert_error(
        2,
        "no trusted key",
        "--approve",
    );
    test_env.run_alibi(&["policy", "set", "last", "alibi.toml", "--approve"]).assert_status(0);
    assert_eq!(fetch_paths(["a", "b"]), ["refused", "ok"]);
    write_network_manifest(
        test_env,
        &origin,
        "port = 80\nallow = ['GET /a']\n[limits]\nmemory = '1GiB'",
    );
    test_env.run_alibi(&["policy", "set", "last", "alibi.toml", "--approve"]).assert_error(
        2,
        "limits.memory",
        "only hosts",
    );
    assert_eq!(fetch_paths(["a", "b"]), ["refused", "ok"]);
    drop(run_process.0.stdin.take());
    run_process.wait_for_exit().assert_status(0);
    let changes = test_env.list_events(&["--kind", "policy"]);
    assert_eq!(
        changes.iter().map(|change| change.get("refused").is_some()).collect::<Vec<_>>(),
        [false, true]
    );
    test_env
        .run_alibi(&["policy", "set", "last", "alibi.toml"])
        .assert_error(2, "not live", "alibi ls");
}

fn process_memory_contains(process: Pid, text: &str) -> bool {
    let memory = File::open(format!("/proc/{process}/mem")).unwrap();
    fs::read_to_string(format!("/proc/{process}/maps"))
        .unwrap()
        .lines()
        .filter(|line| line.contains(" rw"))
        .any(|line| {
            let mut bounds = line.split(['-', ' ']).map(|address| u64::from_str_radix(address, 16));
            let start = bounds.next().unwrap().unwrap();
            let end = bounds.next().unwrap().unwrap();
            let mut chunk = vec![0; (1 << 20) + text.len()];
            (start..end).step_by(1 << 20).any(|offset| {
                let read_length = memory.read_at(&mut chunk, offset).unwrap_or(0);
                memchr::memmem::find(&chunk[..read_length], text.as_bytes()).is_some()
            })
        })
}

fn the_server_gets_the_token_and_the_sandbox_never_does(test_env: &TestEnvironment) {
    let origin = OriginServer::new(|request, stream| {
        let echo = request.find_header("authorization").unwrap();
        if request.target_or_status() == "/split" {
            write_bytes(stream, alibi_test_support::origin::CHUNKED_RESPONSE_HEAD);
            for chunk in echo.as_bytes().chunks(5).chain([&b""[..]]) {
                alibi_test_support::origin::write_chunk(stream, chunk);
            }
        } else {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
            encoder.write_all(echo.as_bytes()).unwrap();
            write_response(
                stream,
                &format!("Content-Encoding: gzip\r\nX-Echo: {echo}\r\n"),
                encoder.finish().unwrap(),
            );
        }
    });
    write_network_manifest(
        test_env,
        &origin,
        "port = 80\nallow = ['GET /*']\ncredential = 'token'\n[credentials.token]\nenv = 'TOKEN'",
    );
    let script = r#"echo $TOKEN; for path in split packed; do wget -qO- --header "Authorization: $TOKEN" http://api.test/$path | tee $path; echo; done; read line"#;
    let mut run_process = start_run(test_env, script);
    let placeholder = run_process.read_line();
    let mask = "*".repeat(SECRET.len());
    assert_eq!([run_process.read_line(), run_process.read_line()], [&*mask; 2]);
    assert!(
        origin
            .received_requests()
            .iter()
            .all(|request| request.find_header("authorization") == Some(SECRET))
    );
    assert_eq!(
        [&*placeholder, SECRET]
            .map(|text| process_memory_contains(run_process.find_vmm_pid(), text)),
        [true, false]
    );
    run_process.write_line("");
    run_process.wait_for_exit().assert_status(0);
    assert!(!test_env.run_alibi(&["events", "last", "--json"]).stdout().contains(SECRET));
    for format in crate::exports::FORMATS {
        let out = format!("../home/export.{format}");
        test_env
            .run_alibi(&["export", "last", "--format", format, "--with", "all", "-o", &out])
            .assert_status(0);
    }
    test_env
        .create_command("grep")
        .args(["-rl", SECRET])
        .arg(test_env.store_directory())
        .run_to_completion()
        .assert_status(1);
}

fn real_clients_need_no_configuration(test_env: &TestEnvironment) {
    test_env.run_on_host(r#"mkdir ../served; cd ../served; echo cloned >file; git init -q; git add file; git commit -qm one; git update-server-info
        echo by pip >tiny.py; i=tiny-1.dist-info; mkdir $i; : >$i/RECORD
        printf 'Metadata-Version: 2.1\nName: tiny\nVersion: 1\n' >$i/METADATA
        printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\n' >$i/WHEEL
        git add tiny.py $i; git archive --format=zip -o tiny-1-py3-none-any.whl $(git write-tree) tiny.py $i
        mkdir package; echo by npm >package/index.js; own='"name":"tiny","version":"1.0.0"'
        echo "{$own}" >package/package.json; tar czf tiny.tgz package
        printf '{"name":"tiny","versions":{"1.0.0":{%s,"dist":{"tarball":"https://api.test/tiny.tgz"}}}}' "$own" >tiny"#);
    let document_root = test_env.root.path().join("served");
    let origin = OriginServer::new(move |request, stream| {
        match fs::read(
            document_root.join(request.target_or_status()[1..].split('?').next().unwrap()),
        ) {
            Ok(bytes) => write_response(stream, "", bytes),
            Err(_) => write_bytes(stream, "HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n"),
        }
    });
    write_network_manifest(test_env, &origin, "allow = ['GET /**']");
    let script = "set -e; curl -sS -w '%{http_version}\\n' https://api.test/file
        git clone -q https://api.test/.git clone
        pip install -q --disable-pip-version-check --no-index --target lib https://api.test/tiny-1-py3-none-any.whl
        echo {} >package.json; npm install --registry https://api.test --no-audit --no-update-notifier tiny >&2
        cat clone/file lib/tiny.py node_modules/tiny/index.js";
    // The same image as the presets use, so that the suite builds it only once.
    let image = "debian:curl,git,npm,procps,python3-pip,python3-venv,ripgrep";
    let output = create_run_command(test_env, &["--image", image], script).run_to_completion();
    assert_eq!(output.assert_status(0).stdout(), "cloned\n2\ncloned\nby pip\nby npm\n");
    assert_eq!(format_gateway_events(test_env, "denied", &["target"]), [""; 0]);
    assert_event_sources_agree(test_env);
}

fn setup_downloads_become_part_of_an_image(test_env: &TestEnvironment) {
    let origin =
        OriginServer::new(|_, stream| write_response(stream, "", "#!/bin/sh\necho fetched"));
    write_network_manifest(test_env, &origin, "port = 80\nallow = ['GET /tool']");
    let add_image = |source, setup| {
        test_env.run_alibi(&["image", "add", "tools", source, "--approve", "--setup", setup])
    };
    add_image("base", "wget -q http://api.test/other").assert_status(2);
    add_image("base", "cd /usr/local; mkdir bin; wget -qP bin http://api.test/tool; chmod +x bin/tool; : >old; : >/tmp/junk").assert_status(0);
    add_image("tools", "rm /usr/local/old; ln -s /usr/local/bin/tool /opt/link").assert_status(0);
    assert_eq!(test_env.run_on_host("ls ../home/images | wc -l"), "1\n");
    let script =
        "tool; /opt/link; ls /tmp /usr/local; stat -c %u /usr/local/bin/tool; ! touch /opt/new";
    let output =
        test_env.run_alibi(&["run", "--no-manifest", "--image", "tools", "--", "sh", "-c", script]);
    assert_eq!(
        output.assert_status(0).stdout(),
        "fetched\nfetched\n/tmp:\n\n/usr/local:\nbin\n0\n"
    );
    test_env.run_alibi(&["image", "rm", "tools"]).assert_status(0);
    assert_eq!(test_env.run_on_host("ls ../home/images"), "");
}

fn a_killed_gateway_ends_the_run(test_env: &TestEnvironment) {
    test_env.write_manifest("");
    let mut run_process = start_run(test_env, "echo up; read line");
    assert_eq!(run_process.read_line(), "up");
    let processes = run_process.list_descendants();
    let gateway =
        test_env.query_json(&["show", "last", "--json"])["plan"]["coverage"]["gateway_pid"]
            .as_u64()
            .unwrap();
    assert!(processes.contains(&(gateway as u32)));
    kill(Pid::from_raw(gateway as i32), SIGKILL).unwrap();
    wait_until("alibi to end", || run_process.0.try_wait().unwrap());
    run_process.wait_for_exit().assert_error(125, "the gateway failed", "memory");
    wait_until_exited(&processes);
    test_env.run_alibi(&["verify", "last"]).assert_status(0);
}

fn a_crash_hides_no_request(test_env: &TestEnvironment) {
    let origin = OriginServer::new(|request, stream| match request.target_or_status() {
        "/deploy" => wait_for_close(stream),
        _ => write_response(stream, "", "ok"),
    });
    write_network_manifest(test_env, &origin, "port = 80\nallow = ['GET /*', 'POST /*']");
    let script = "wget -qO- http://api.test/status; wget -q --post-data=now http://api.test/deploy";
    let mut run_process = start_run(test_env, script);
    wait_until("the second request", || (origin.received_requests().len() == 2).then_some(()));
    run_process.send_signal(SIGKILL);
    run_process.wait_for_exit();

    assert_eq!(
        format_gateway_events(test_env, "http", &["method", "path", "status", "error"]),
        ["GET /status 200", "POST /deploy no response was recorded"]
    );
    let events = test_env.list_events(&[]);
    let request = events.iter().find(|event| event["path"] == "/deploy").unwrap();
    let exec = events.iter().rfind(|item| item["kind"] == "exec" && item["pid"] == request["pid"]);
    assert!(exec.unwrap()["seq"].as_u64() < request["seq"].as_u64());
    let text = test_env.run_alibi(&["events", "last", "source:gateway"]).assert_status(0).stdout();
    assert_eq!([text.matches("/status").count(), text.matches("/deploy").count()], [1, 1]);
    let report = test_env.run_alibi(&["diff", "last"]).assert_status(3).stdout();
    assert!(report.contains("api.test/deploy"), "{report}");
    for format in ["html", "markdown", "sarif", "ocsf", "otlp", "perfetto"] {
        let exported_text =
            test_env.run_alibi(&["export", "last", "--format", format]).assert_status(0).stdout();
        assert!(exported_text.contains("no response was recorded for"), "{format}");
    }
}

fn missing_credential_is_reported_before_start(test_env: &TestEnvironment) {
    write_network_manifest(
        test_env,
        &OriginServer::with_ok_response(),
        "allow = ['GET /']\ncredential = 'token'\n[credentials.token]\nenv = 'NOT_SET_ANYWHERE'",
    );
    let failure_output = create_run_command(test_env, &[], "true").run_to_completion();
    test_env.write_file("token.txt", SECRET);
    write_network_manifest(
        test_env,
        &OriginServer::with_ok_response(),
        "allow = ['GET /']\ncredential = 'a'\n[credentials.a]\nenv = 'A'\nfile = '~/project/token.txt'",
    );
    create_run_command(test_env, &[], "true")
        .env("HOME", test_env.root.path())
        .run_to_completion()
        .assert_error(125, "is a credential's source", "manifest");
    failure_output.assert_error(125, "the credential `token`", "set NOT_SET_ANYWHERE");
}
