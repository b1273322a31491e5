//! A manifest's `[setup]`, and `alibi init` for an agent.

use alibi_test_support::origin::{OriginServer, write_response};

use crate::harness::{CommandExt, CommandOutput, TestEnvironment};

crate::registry::register_tests![
    Default: [
        setup_runs_once_and_is_isolated_from_the_run,
        failed_setup_is_not_cached_and_prevents_the_run,
        denied_setup_request_gets_setup_rule_suggestions,
        init_prefers_claude_token_to_login,
        init_prints_next_steps,
    ],
];

fn run_approved_script(test_env: &TestEnvironment, script: &str) -> CommandOutput {
    test_env
        .create_alibi_command(&["run", "-q", "--approve", "--", "sh", "-c", script])
        .env("TOKEN", "dummy-secret")
        .run_to_completion()
}

fn setup_runs_once_and_is_isolated_from_the_run(test_env: &TestEnvironment) {
    let test_env = &test_env.with_own_cache();
    let registry = OriginServer::new(|_, stream| write_response(stream, "", "echo fetched"));
    let api = OriginServer::with_ok_response();
    let format_rule = |table, host, origin: &OriginServer| {
        format!(
            "[[{table}]]\nhost = '{host}'\nport = 80\nupstream = '{}'\nallow = ['GET /**']\n",
            origin.address
        )
    };
    let write_manifest = |registry| {
        test_env.write_manifest(&format!(
            "capabilities = ['shell']\nenv.PRIVATE = 'x'\ncredentials.token.env = 'TOKEN'\n[setup]\ncommands = [
                'cd /opt; wget -q http://other.test/tool; ln tool twin',
                'echo $TOKEN$PRIVATE $(ls /workspace) $(wget -qO- http://api.test/ || echo refused) >seen',
            ]\n{}{}credential = 'token'",
            format_rule("setup.network", "other.test", registry),
            format_rule("network", "api.test", &api),
        ))
    };
    write_manifest(&registry);
    let script = "sh /opt/twin; stat -c %h /opt/twin; cat /opt/seen; wget -qO- http://api.test/; ! wget -q http://other.test/tool";
    for _ in 0..2 {
        assert_eq!(
            run_approved_script(test_env, script).assert_status(0).stdout(),
            "fetched\n2\nrefused\nok"
        );
    }
    assert_eq!((registry.received_requests().len(), api.received_requests().len()), (1, 2));

    write_manifest(&OriginServer::new(|_, stream| write_response(stream, "", "echo another")));
    assert_eq!(
        run_approved_script(test_env, "sh /opt/tool").assert_status(0).stdout(),
        "another\n"
    );
}

fn failed_setup_is_not_cached_and_prevents_the_run(test_env: &TestEnvironment) {
    test_env.write_manifest("setup.commands = ['echo tried', 'false && true', 'true']");
    for _ in 0..2 {
        let stderr = run_approved_script(test_env, "true").assert_status(125).stderr();
        for expected_text in ["set-up failed (exit 1)", "| tried", "alibi events"] {
            assert!(stderr.contains(expected_text), "{stderr}");
        }
    }
    assert_eq!(test_env.query_json(&["ls", "--json"]).as_array().unwrap().len(), 2);
    assert_eq!(test_env.list_events(&["--kind", "output"])[0]["text"], "tried\n");
}

fn denied_setup_request_gets_setup_rule_suggestions(test_env: &TestEnvironment) {
    let registry = OriginServer::with_ok_response();
    let rule = format!("host = 'other.test'\nport = 80\nupstream = '{}'", registry.address);
    // `[[network]]` allows the request, but does not apply to the setup.
    let manifest = format!(
        "capabilities = ['shell', 'filesystem']\n[setup]\ncommands = ['wget -qO /opt/tool http://other.test/tool']\n\
         [[setup.network]]\n{rule}\nallow = ['GET /index']\n[[network]]\n{rule}\nallow = ['GET /**']\n"
    );
    test_env.write_manifest(&manifest);
    let stderr = run_approved_script(test_env, "true").assert_status(125).stderr();
    assert!(stderr.contains("[[setup.network]]") && stderr.contains("GET /tool"), "{stderr}");
    let recorded_manifest = &test_env.query_json(&["show", "last", "--json"])["plan"]["manifest"];
    assert_eq!(recorded_manifest["capabilities"], serde_json::json!(["shell"]));
    let denial_seq = test_env.list_events(&["--kind", "denied"])[0]["seq"].to_string();
    test_env
        .run_alibi(&["policy", "allow", "last", &denial_seq])
        .assert_error(2, "set-up", "suggest");

    test_env.write_manifest(
        &(manifest + &test_env.run_alibi(&["policy", "suggest", "last"]).assert_status(0).stdout()),
    );
    assert_eq!(run_approved_script(test_env, "cat /opt/tool").assert_status(0).stdout(), "ok");
}

fn init_prefers_claude_token_to_login(test_env: &TestEnvironment) {
    for (token, expected_source) in
        [("", "login = \"claude\""), ("dummy", "env = \"CLAUDE_CODE_OAUTH_TOKEN\"")]
    {
        let mut init = test_env.create_alibi_command(&["init", "claude", "--subscription"]);
        init.env("CLAUDE_CODE_OAUTH_TOKEN", token).run_to_completion().assert_status(0);
        let sources = test_env.run_on_host("grep -E '^(login|env) = ' alibi.toml; rm alibi.toml");
        assert!(sources.starts_with(expected_source) && sources.lines().count() == 1, "{sources}");
    }
}

fn init_prints_next_steps(test_env: &TestEnvironment) {
    test_env.run_alibi(&["init", "opencode", "--subscription"]).assert_error(
        2,
        "subscription",
        "API key",
    );
    assert!(
        test_env.run_alibi(&["init", "emacs"]).assert_status(2).stderr().contains("mini-swe-agent")
    );
    let stderr = test_env.run_alibi(&["init", "codex"]).assert_status(0).stderr();
    assert!(
        stderr.contains("OPENAI_API_KEY") && stderr.contains("alibi run -- codex exec"),
        "{stderr}"
    );
    let mut run = test_env.create_alibi_command(&["run", "--approve"]);
    run.env_remove("OPENAI_API_KEY").run_to_completion().assert_error(
        125,
        "credential",
        "set OPENAI_API_KEY",
    );
}
