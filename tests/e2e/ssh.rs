//! The OpenSSH client, connected to a live run through `alibi ssh-proxy`.

use std::fs;
use std::process::{Command, Stdio};

use crate::harness::{
    CommandExt, LiveSandbox, RunningProcess, TestEnvironment, generate_random_bytes, join_fields,
    wait_until,
};
use crate::ports::ECHO_SERVER_SCRIPT;

crate::registry::register_tests![
    EachBackend: [files_are_copied_without_a_server_in_the_image],
    Default: [sessions_and_forwarded_connections_are_recorded],
];

/// Starts the sandbox `Box`, and writes `../ssh_config` with the output of `ssh-config ARGUMENTS`.
fn create_ssh_sandbox<'a>(test_env: &'a TestEnvironment, arguments: &[&str]) -> LiveSandbox<'a> {
    let sandbox = test_env.create_sandbox(&["--name", "Box"]);
    let output = test_env.run_alibi(&[&["ssh-config"], arguments].concat());
    test_env.write_file("../ssh_config", output.assert_status(0).stdout());
    sandbox
}

fn create_client_command(test_env: &TestEnvironment, program: &str, arguments: &[&str]) -> Command {
    let mut command = test_env.create_command(program);
    // An editor does not have the variables of the shell that started the run.
    command.env_remove("ALIBI_HOME").args(["-F", "../ssh_config"]).args(arguments);
    command
}

fn sessions_and_forwarded_connections_are_recorded(test_env: &TestEnvironment) {
    let sandbox = create_ssh_sandbox(test_env, &[]);
    let create_ssh = |arguments: &[&str]| create_client_command(test_env, "ssh", arguments);

    let script = "[ $PWD = $HOME ] && echo \"$LC_ALL $TOKEN\" >&2; cat; exit 3";
    let payload = generate_random_bytes(3 << 20);
    let options = ["-oRekeyLimit=512K", "-oSetEnv=LC_ALL=C TOKEN=dummy"];
    let mut command = create_ssh(&[&options[..], &["Box.alibi", script]].concat());
    let output = command.run_with_input(&payload).assert_status(3);
    assert!(output.0.stdout == payload);
    assert_eq!(output.stderr(), "C \n");

    let keys = b"tty; printf '\\033]52;c;eA==\\007%s\\n' filtered; exit 4\n";
    let screen = create_ssh(&["-tt", "Box.alibi"]).run_with_input(keys).assert_status(4).stdout();
    assert!(screen.contains("/dev/pts/") && screen.contains("filtered\r\n"), "{screen}");
    assert!(!screen.contains("\x1b]52"), "{screen}");

    // The server outlives its session, as an editor's does.
    create_ssh(&["Box.alibi", ECHO_SERVER_SCRIPT]).run_to_completion().assert_status(0);
    let forward_to = |address| create_ssh(&["-W", address, "Box.alibi"]).run_with_input(&payload);
    assert!(forward_to("localhost:7000").assert_status(0).0.stdout == payload);
    assert!(forward_to("127.0.0.1:7001").stderr().contains("Connection refused"));
    assert!(forward_to("app.test:7000").stderr().contains("only ports on the sandbox's localhost"));
    let mut command = create_ssh(&["-oExitOnForwardFailure=yes", "-R9:localhost:9", "Box.alibi"]);
    assert!(command.run_to_completion().stderr().contains("remote port forwarding failed"));

    let known_hosts_path = test_env.store_directory().join("keys/ssh_known_hosts");
    let signing_key = fs::read_to_string(known_hosts_path.with_file_name("signing.pub")).unwrap();
    test_env.write_file("../other_hosts", format!("alibi {signing_key}"));
    let mut command = create_ssh(&["-oUserKnownHostsFile=../other_hosts", "Box.alibi", "true"]);
    let stderr = command.run_to_completion().assert_status(255).stderr();
    assert!(stderr.contains("Host key verification failed"), "{stderr}");

    let mut command = create_ssh(&["-tt", "Box.alibi", "echo started; exec sleep 999"]);
    let mut client = RunningProcess(command.stdin(Stdio::piped()).spawn().unwrap());
    assert_eq!(client.read_line(), "started");
    drop(client);
    wait_until("the hangup", || (!sandbox.run_script("ps").contains("sleep 999")).then_some(()));

    drop(sandbox);
    let sleep_events = test_env.list_events(&["--kind", "exec", "999"]);
    assert!(!sleep_events.is_empty());
    assert!(sleep_events.iter().all(|event| event["source"] == "user"), "{sleep_events:?}");
    let connections: Vec<_> = (test_env.list_events(&["--kind", "port"]).iter())
        .filter(|event| event["step"] == "close")
        .map(|event| join_fields(event, &["client", "port", "sent"]))
        .collect();
    assert_eq!(connections, ["ssh 7000 3145728", "ssh 7001 0"]);
    let stderr = create_ssh(&["Box.alibi"]).run_to_completion().assert_status(255).stderr();
    assert!(stderr.contains("that run is not live"), "{stderr}");
}

fn files_are_copied_without_a_server_in_the_image(test_env: &TestEnvironment) {
    let sandbox = create_ssh_sandbox(test_env, &["last"]);
    test_env.write_file("../tree/a b/data", generate_random_bytes(1 << 20));
    test_env.write_file("../tree/empty", "");
    test_env.run_on_host("chmod 440 ../tree/empty; touch -d 2020-01-01 ../tree/empty");
    for paths in [["../tree", "Box.alibi:copy"], ["Box.alibi:copy", "../returned"]] {
        let mut command = create_client_command(test_env, "scp", &["-s", "-r", "-p"]);
        command.args(paths).run_to_completion().assert_status(0);
    }
    let compare_script = "diff -r ../tree ../returned && date -r ../returned/empty +%F";
    assert_eq!(test_env.run_on_host(compare_script), "2020-01-01\n");

    let batch = "cd /workspace\nmkdir new\nput ../tree/empty new/a\nrename new/a new/b\n\
        ln -s b new/link\nchmod 755 new/b\nls -l new\n-put ../tree/empty /etc/denied\n";
    let mut command = create_client_command(test_env, "sftp", &["-b", "-", "Box.alibi"]);
    let output = command.run_with_input(batch.as_bytes()).assert_status(0);
    assert!(output.stdout().contains("-rwxr-xr-x"), "{}", output.stdout());
    assert!(output.stderr().contains("Permission denied"), "{}", output.stderr());
    assert_eq!(sandbox.run_script("ls new; readlink new/link"), "b\nlink\nb\n");

    drop(sandbox);
    let events = test_env.list_events(&["--kind", "file", "path:/workspace/new/a"]);
    assert!(events.iter().any(|event| join_fields(event, &["source", "op"]) == "user create"));
}
