//! The personal file, with a temporary home directory.

use std::process::{Command, Stdio};

use alibi_test_support::origin::OriginServer;
use serde_json::json;

use crate::harness::{CommandExt, RunningProcess, TestEnvironment};

crate::registry::register_tests![Default: [personal_file_is_approved_once_and_keeps_its_secrets_on_the_host]];

const SECRET: &str = "dummy-5c1e9a7b3d20-secret";

fn create_command(test_env: &TestEnvironment, arguments: &[&str]) -> Command {
    let mut command = test_env.create_alibi_command(arguments);
    command.env_remove("ALIBI_NO_PERSONAL").env_remove("XDG_CONFIG_HOME");
    command
        .env("HOME", test_env.project_directory().with_file_name("user"))
        .env("TRACKER_KEY", SECRET);
    command
}

fn personal_file_is_approved_once_and_keeps_its_secrets_on_the_host(test_env: &TestEnvironment) {
    let run_alibi = |arguments: &[&str]| create_command(test_env, arguments).run_to_completion();
    let origin = OriginServer::with_ok_response();
    let server = json!({"command": "tracker", "env": {"TRACKER_KEY": SECRET}});
    test_env
        .write_file("../user/.claude.json", json!({"mcpServers": {"tracker": server}}).to_string());
    test_env.write_file("../user/.claude/CLAUDE.md", "Use tabs.\n");
    test_env.write_manifest(
        "capabilities = ['shell']\n[home.'.claude.json']\ntext = '{\"preset\": 1}'",
    );
    run_alibi(&["sign"]).assert_status(0);
    run_alibi(&["personal", "init"]).assert_status(0);
    run_alibi(&["personal", "approve"]).assert_status(0);

    let rules = format!(
        "[env]\nEDITOR = 'vi'\n[credentials.tracker]\nenv = 'TRACKER_KEY'\n[[network]]\nhost = 'api.test'\n\
         port = 80\nupstream = '{}'\nallow = ['GET /**']\ncredential = 'tracker'",
        origin.address
    );
    let draft = run_alibi(&["personal", "init", "--print"]).stdout();
    test_env.write_file("../user/.config/alibi/personal.toml", draft + &rules);
    run_alibi(&["run", "-q", "true"]).assert_error(
        125,
        "is not approved",
        "alibi personal approve",
    );
    let output =
        run_alibi(&["run", "-q", "--no-personal", "--", "cat", "/home/agent/.claude.json"]);
    assert_eq!(output.assert_status(0).stdout(), r#"{"preset": 1}"#);

    run_alibi(&["personal", "approve"]).assert_status(0);
    let script = "echo started; read line; cat ~/.claude/CLAUDE.md ~/.claude.json; env;
        wget -qO- --header \"Authorization: Bearer $TRACKER_KEY\" http://api.test/";
    let mut command = create_command(test_env, &["run", "-q", "--", "sh", "-c", script]);
    let mut run = RunningProcess(command.stdin(Stdio::piped()).spawn().unwrap());
    run.read_line();
    // An update of the project's rules keeps the personal ones.
    run_alibi(&["policy", "set", "last", "alibi.toml"]).assert_status(0);
    run.write_line("");
    let stdout = run.wait_for_exit().assert_status(0).stdout();
    for expected in ["Use tabs.", r#""preset": 1"#, "${TRACKER_KEY}", "EDITOR=vi"] {
        assert!(stdout.contains(expected) && !stdout.contains(SECRET), "{stdout}");
    }
    let requests = origin.received_requests();
    assert_eq!(requests[0].find_header("authorization"), Some(&*format!("Bearer {SECRET}")));
    let stdout = run_alibi(&["show", "last"]).assert_status(0).stdout();
    assert!(stdout.contains("~/.claude/CLAUDE.md") && stdout.contains("api.test"), "{stdout}");
}
