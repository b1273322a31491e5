use alibi_policy::ConnectionAttempt;

use crate::{parse_body, parse_manifest};

const BODY: &str = "env.A = 'b'
credentials.key.env = 'KEY'
[setup]
commands = ['npm install --global tool', 'true']
[[setup.network]]
host = 'registry.test'
upstream = '127.0.0.1:8080'
allow = ['GET /**']
[[network]]
host = 'api.test'
allow = ['GET /**']
credential = 'key'
";

#[test]
fn setup_and_run_share_no_host_or_secret() {
    let run = parse_body(BODY);
    let setup = &run.stages()[0];
    let find_rule_lines = |host| {
        let connection = ConnectionAttempt { host, port: 443, program: None, protocol: None };
        [&run, setup].map(|policy| {
            policy.network().check_request(connection, "GET", "/").ok()?.route.decision.line
        })
    };
    assert_eq!(
        [find_rule_lines("registry.test"), find_rule_lines("api.test")],
        [[None, Some(9)], [Some(12), None]]
    );
    let setup_manifest = setup.manifest();
    assert!(
        setup_manifest.workspace.is_empty()
            && setup_manifest.env.is_empty()
            && setup_manifest.credentials.is_empty()
    );
}

#[test]
fn abbreviated_summary_shows_all_setup_commands() {
    let long_body = BODY.replace("'true'", &format!("{}'the last'", "'true', ".repeat(20)));
    let prompt = parse_body(&long_body).summarize_permissions().into_abbreviated().to_string();
    for expected in [
        "runs npm install --global tool",
        "runs the last",
        "can reach https://registry.test",
        "1 local address",
    ] {
        assert!(prompt.contains(expected), "{prompt}");
    }
}

#[test]
fn setup_error_reports_its_line() {
    for (old, new, line, problem) in [
        ("upstream = '127.0.0.1:8080'", "credential = 'key'", 8, "cannot use a credential"),
        ("'registry.test'", "'a b'", 7, "a b"),
        ("'npm install --global tool', 'true'", "", 5, "no commands"),
        ("true", &*"x".repeat(5000), 5, "bytes"),
    ] {
        let error =
            parse_manifest(&format!("version = 1\n{}", BODY.replace(old, new))).unwrap_err();
        assert!(error.line == line && error.problem.contains(problem), "{error}");
    }
}

#[test]
fn setup_cannot_change_during_a_run() {
    let update_result =
        parse_body(BODY).check_live_update(&parse_body(&BODY.replace("true", "false")));
    assert_eq!(update_result.unwrap_err().key, "setup");
}
