//! Provider tools and subscription logins in a real sandbox, against servers on loopback.
//! gateway/tests covers each provider's formats.

use std::fs;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use alibi_test_support::origin::{OriginServer, write_response};
use serde_json::json;

use crate::harness::{CommandExt, TestEnvironment};

crate::registry::register_tests![
    Default: [provider_tools_are_denied_recorded_and_suggested, a_login_is_renewed_on_the_host],
    FullMatrix: [a_checkpoint_and_its_clone_use_a_login],
];

fn write_api_manifest(test_env: &TestEnvironment, api: &OriginServer, extra_lines: &str) {
    test_env.write_manifest(&format!(
        "capabilities = ['shell', 'filesystem']\n[[network]]\nhost = 'api.test'\nport = 80\n\
         upstream = '{}'\nallow = ['* /**']\n{extra_lines}",
        api.address
    ));
}

fn provider_tools_are_denied_recorded_and_suggested(test_env: &TestEnvironment) {
    let api = OriginServer::with_ok_response();
    write_api_manifest(test_env, &api, "");
    let script = r#"for tool in '"web_search"' '"mcp", "server_url": "https://mcp.test/\u001b"'; do
        wget -qO- --post-data "{\"tools\": [{\"type\": $tool}]}" http://api.test/v1/responses
    done"#;
    let output = test_env.run_alibi(&["run", "-q", "--approve", "--", "sh", "-c", script]);
    assert_eq!(output.assert_status(1).stdout(), "ok");
    assert_eq!(api.received_requests().len(), 1);

    let events =
        test_env.run_alibi(&["events", "last", "source:gateway"]).assert_status(0).stdout();
    for expected in [
        "[offered search web_search]",
        "[denied mcp mcp: https://mcp.test/",
        "by network.api.test.provider_tools",
    ] {
        assert!(events.contains(expected) && !events.contains('\x1b'), "{events}");
    }
    let suggestion = test_env.run_alibi(&["policy", "suggest", "last"]).assert_status(0).stdout();
    assert!(suggestion.contains(r#"provider_tools = ["mcp:mcp.test"]"#), "{suggestion}");
}

const LOGIN_TOML: &str = "credential = 'plan'\n[credentials.plan]\nlogin = 'codex'";
const SEND_WITH_LOGIN: &str = r#"token=$(sed -n 's/.*"access_token": "\(.*\)".*/\1/p' ~/.codex/auth.json)
    wget -qO- --header "Authorization: $token" http://api.test/"#;

/// Writes a Codex login on the host, and returns the variable that selects it.
fn write_login(
    test_env: &TestEnvironment,
    last_refresh: &str,
) -> (&'static str, std::path::PathBuf) {
    let tokens = json!({ "access_token": "dummy-access-0", "refresh_token": "dummy-refresh-0" });
    let login = json!({ "tokens": tokens, "last_refresh": last_refresh });
    test_env.write_file("../auth.json", login.to_string());
    ("CODEX_HOME", test_env.root.path().into())
}

fn a_login_is_renewed_on_the_host(test_env: &TestEnvironment) {
    let generation = AtomicU32::new(1);
    let token_server = OriginServer::new(move |_, stream| {
        let generation = generation.fetch_add(1, Relaxed);
        // The first token has `{"exp":1}`, so it is renewed again during the run.
        let access_token = match generation {
            1 => "eyJhbGciOiJub25lIn0.eyJleHAiOjF9.dummy-access-1".into(),
            _ => format!("dummy-access-{generation}"),
        };
        let tokens = json!({ "access_token": access_token, "refresh_token": format!("dummy-refresh-{generation}") });
        write_response(stream, "", tokens.to_string());
    });
    let api = OriginServer::new(|request, stream| write_response(stream, "", &request.head));
    write_api_manifest(test_env, &api, LOGIN_TOML);
    let (variable, login_directory) = write_login(test_env, "2020-01-01T00:00:00Z");
    let script = format!("{SEND_WITH_LOGIN}; cat ~/.codex/auth.json; env; touch ~/.codex/log");
    let output = test_env
        .create_alibi_command(&["run", "-q", "--approve", "--", "sh", "-c", &script])
        .env(variable, &login_directory)
        .env("ALIBI_LOGIN_TOKEN_URL", format!("http://{}/", token_server.address))
        .run_to_completion();

    let stdout = output.assert_status(0).stdout();
    assert!(stdout.contains("authorization: *****") && !stdout.contains("dummy"), "{stdout}");
    assert_eq!(api.received_requests()[0].find_header("authorization"), Some("dummy-access-2"));
    assert!(
        fs::read_to_string(login_directory.join("auth.json")).unwrap().contains("dummy-refresh-2")
    );
    let mut search = test_env.create_command("grep");
    search
        .args(["-rlE", "dummy-(access|refresh)"])
        .arg(test_env.store_directory())
        .run_to_completion()
        .assert_status(1);
}

fn a_checkpoint_and_its_clone_use_a_login(test_env: &TestEnvironment) {
    let api = OriginServer::with_ok_response();
    write_api_manifest(test_env, &api, LOGIN_TOML);
    let (variable, login_directory) = write_login(test_env, "2100-01-01T00:00:00Z");
    let run_with_login = |arguments: &[&str]| {
        test_env.create_alibi_command(arguments).env(variable, &login_directory).run_to_completion()
    };
    let sandbox = test_env.attach_sandbox(run_with_login(&["sandbox", "create", "--approve"]));
    sandbox.run_script(SEND_WITH_LOGIN);
    sandbox.save_checkpoint(&["--name", "base"]).assert_status(0);
    drop(sandbox);
    run_with_login(&["fork", "base", "--", SEND_WITH_LOGIN]).assert_status(0);
    let requests = api.received_requests();
    let tokens =
        Vec::from_iter(requests.iter().map(|request| request.find_header("authorization")));
    assert_eq!(tokens, [Some("dummy-access-0"); 2]);
}
