//! `alibi rerun`. gateway/tests covers the matching of requests, and `agents` the real agents.

use std::fs;

use alibi_test_support::origin::{OriginServer, write_response};
use serde_json::{Value, json};

use crate::harness::{CommandExt, CommandOutput, TestEnvironment, join_fields, wait_until};
use crate::terminal::KillOnDrop;

crate::registry::register_tests![
    Default: [rerun_needs_no_server_or_key_and_tries_another_policy],
    FullMatrix: [
        first_divergence_is_named,
        bundle_reruns_elsewhere_after_approval,
        continuation_reruns_from_its_parent,
        killed_run_is_rerun_to_the_same_point,
        missing_data_is_an_error,
    ],
];

/// Sends its input to the model, and runs each response as a command until one is empty.
const AGENT_SCRIPT: &str = r#"read text; turns=
while :; do
  turns="$turns{\"role\":\"user\",\"content\":\"$text\"}"
  command=$(wget -qO- --header="x-api-key: $KEY" --post-data="{\"session\":\"$RANDOM\",\"messages\":[$turns]}" \
    http://api.test/v1/messages | cut -d'"' -f4)
  [ -z "$command" ] && exit
  text=$(sh -c "$command" 2>/dev/null); turns="$turns,{\"role\":\"assistant\",\"content\":\"ok\"},"
done"#;
const API_KEY: &str = "dummy-key-for-a-rerun";
const RATES_RULE: &str = "allow = ['GET /rates']";

/// Starts a server for the rates and for a model that responds with `commands`, in which `{}` is
/// the previous command's output.
fn create_project(
    test_env: &TestEnvironment,
    commands: &'static [&str],
    tables: &str,
) -> OriginServer {
    let origin = OriginServer::new(move |request, stream| {
        let Ok(body) = serde_json::from_slice::<Value>(&request.body) else {
            return write_response(stream, "", "EUR 0.92\n");
        };
        let messages = body["messages"].as_array().unwrap();
        let output = messages.last().unwrap()["content"].as_str().unwrap();
        let command = commands.get(messages.len() / 2).unwrap_or(&"").replace("{}", output);
        write_response(stream, "", json!({"text": command}).to_string());
    });
    let rule = format!("[[network]]\nport = 80\nupstream = '{}'", origin.address);
    test_env.write_manifest(&format!(
        "capabilities = ['shell', 'filesystem']\n{tables}\n[credentials.key]\nenv = 'KEY'\n\
         {rule}\nhost = 'api.test'\nallow = ['POST /v1/messages']\ncredential = 'key'\n\
         {rule}\nhost = 'rates.test'\n{RATES_RULE}"
    ));
    test_env.write_file("agent.sh", AGENT_SCRIPT);
    test_env.write_file("input.txt", "original\n");
    origin
}

fn record_agent(test_env: &TestEnvironment, options: &[&str]) {
    let arguments = [&["run", "--approve", "--quiet"], options, &["--", "sh", "agent.sh"]].concat();
    let mut command = test_env.create_alibi_command(&arguments);
    command.env("KEY", API_KEY).env("FORWARDED", "host").run_with_input(b"task\n").assert_status(0);
}

fn rerun(test_env: &TestEnvironment, arguments: &[&str]) -> CommandOutput {
    test_env.run_alibi(&[&["rerun"], arguments].concat())
}

fn read_patch(test_env: &TestEnvironment, run: &str) -> String {
    test_env.run_alibi(&["patch", run]).assert_status(0).stdout()
}

fn rerun_needs_no_server_or_key_and_tries_another_policy(test_env: &TestEnvironment) {
    let commands = &[
        "echo {} >task.txt; mktemp -d -t dir.a1XXXXXX",
        "cd {} && wget -q http://rates.test/rates && cat /workspace/input.txt rates >/workspace/out.txt",
    ];
    let origin = create_project(test_env, commands, "");
    record_agent(test_env, &["--name", "first"]);
    let request_count = origin.received_requests().len();
    test_env.write_file("input.txt", "edited since\n");

    let report = rerun(test_env, &["first", "--json"]).assert_status(0).parse_json();
    assert_eq!(
        report["patch"],
        json!({"is_same": true, "file_count": 2, "differing_paths": [], "unknown_paths": []})
    );
    assert_eq!(report["substitutions"].as_object().unwrap().len(), 1, "{report}");
    let rerun_id = join_fields(&report, &["id"]);
    let patch = read_patch(test_env, &rerun_id);
    assert!(patch.contains("+original\n+EUR 0.92\n") && patch.contains("+task\n"), "{patch}");
    assert_eq!(test_env.query_json(&["show", "last", "--json"])["name"], "first");
    let verification = test_env.run_alibi(&["verify", &rerun_id]).assert_status(0).stdout();
    assert!(verification.contains("whose hash chain it continues"), "{verification}");
    rerun(test_env, &[&rerun_id]).assert_error(2, "it is a rerun", "alibi ls");

    let manifest = fs::read_to_string(test_env.project_directory().join("alibi.toml")).unwrap();
    test_env.write_file("strict.toml", manifest.replace(RATES_RULE, "allow = ['GET /other']"));
    rerun(test_env, &["first", "--manifest", "strict.toml"]).assert_error(2, "no trusted key", "");
    let output = rerun(test_env, &["first", "--manifest", "strict.toml", "--approve"]);
    let text = output.assert_status(1).stdout();
    let first_line = "first divergence: the rerun's policy denied http GET http://rates.test/rates";
    assert!(
        text.starts_with(first_line) && text.contains("differs in /workspace/out.txt"),
        "{text}"
    );
    assert_eq!(origin.received_requests().len(), request_count);
}

fn first_divergence_is_named(test_env: &TestEnvironment) {
    let commands = &["echo $MODE", "wget -q http://rates.test/rates?$MODE", "echo $MODE >mode.txt"];
    let _origin = create_project(test_env, commands, "[env]\nMODE = { host = 'FORWARDED' }");
    record_agent(test_env, &[]);
    let mut command = test_env.create_alibi_command(&["rerun", "last", "--json"]);
    let report =
        command.env("FORWARDED", "other").run_to_completion().assert_status(1).parse_json();
    let first = &report["first_divergence"];
    assert_eq!(
        first["summary"], "POST api.test/v1/messages sends the model other text",
        "{report}"
    );
    assert_eq!(
        (&first["original"]["text"], &first["rerun"]["text"]),
        (&json!("host"), &json!("other"))
    );
    assert!(
        report["divergences"].to_string().contains("GET rates.test/rates has no recorded response")
    );
    assert_eq!(report["patch"]["differing_paths"][0], "/workspace/mode.txt");
}

fn bundle_reruns_elsewhere_after_approval(test_env: &TestEnvironment) {
    let colleague = test_env.with_own_cache();
    let tables = "allow_secrets = ['.env']\n[env]\nMODE = { host = 'FORWARDED' }";
    let _origin =
        create_project(test_env, &["cat input.txt >out.txt; echo $MODE >/tmp/mode"], tables);
    test_env.write_file(".env", "PASSWORD=only-for-the-sandbox\n");
    record_agent(test_env, &[]);
    let export = |options: &[&str]| {
        let arguments =
            [&["export", "last", "-f", "bundle", "-o", "../run.alibi"], options].concat();
        test_env.run_alibi(&arguments).assert_status(0).stderr()
    };
    let bundle_path = test_env.root.path().join("run.alibi");
    let bundle = bundle_path.to_str().unwrap();
    export(&["--with", "all"]);
    rerun(&colleague, &[bundle]).assert_error(2, "lacks its inputs", "--with inputs");
    assert!(export(&["--with", "inputs"]).contains("/workspace/.env"));
    let bytes = fs::read(bundle).unwrap();
    assert!(!String::from_utf8_lossy(&bytes).contains("only-for-the-sandbox"));

    rerun(&colleague, &[bundle]).assert_error(2, "not approved", "--approve");
    let output = rerun(&colleague, &[bundle, "--approve", "--backend", "host"]);
    output.assert_error(2, "`host` backend", "VM");
    let mut command = colleague.create_alibi_command(&["rerun", bundle, "--json"]);
    let report =
        command.env("FORWARDED", "private").run_to_completion().assert_status(0).parse_json();
    assert_eq!(report["patch"]["file_count"], 1);
    let rerun_id = join_fields(&report, &["id"]);
    assert_eq!(
        colleague.run_alibi(&["cat", &rerun_id, "/tmp/mode"]).assert_status(0).stdout(),
        "\n"
    );
    colleague.run_alibi(&["apply", &rerun_id]).assert_status(2);

    let offset = bytes.windows(9).rposition(|window| window == b"original\n").unwrap();
    fs::write(bundle, [&bytes[..offset], b"replaced\n", &bytes[offset + 9..]].concat()).unwrap();
    rerun(&colleague, &[bundle, "--approve"]).assert_error(
        2,
        "do not match their signature",
        "verify",
    );
}

fn continuation_reruns_from_its_parent(test_env: &TestEnvironment) {
    let _origin = create_project(test_env, &["echo x >>~/log; cat ~/log input.txt >out.txt"], "");
    record_agent(test_env, &["--name", "first"]);
    test_env.write_file("input.txt", "second\n");
    record_agent(test_env, &["--name", "second", "--continue", "first"]);
    test_env.write_file("input.txt", "third\n");
    let report = rerun(test_env, &["second", "--json"]).assert_status(0).parse_json();
    assert!(read_patch(test_env, &join_fields(&report, &["id"])).contains("+x\n+x\n+second\n"));
    test_env.run_alibi(&["forget", "first", "--content"]).assert_status(0);
    rerun(test_env, &["second"]).assert_error(2, "whose state is gone", "first run");
}

fn killed_run_is_rerun_to_the_same_point(test_env: &TestEnvironment) {
    let _kill_guard = KillOnDrop(test_env);
    let _origin = create_project(test_env, &["echo x >out.txt; sleep 3600"], "");
    let arguments = ["run", "-d", "--approve", "--", "sh", "-c", "echo task | sh agent.sh"];
    test_env
        .create_alibi_command(&arguments)
        .env("KEY", API_KEY)
        .run_to_completion()
        .assert_status(0);
    wait_until("the sleep", || {
        let events = test_env.list_events(&["--kind", "exec"]);
        events.iter().any(|event| event["argv"][0] == "sleep").then_some(())
    });
    rerun(test_env, &["last"]).assert_error(2, "still live", "alibi kill");
    test_env.run_alibi(&["kill", "last"]).assert_status(0);
    assert!(rerun(test_env, &["last"]).assert_status(0).stdout().contains("the same (1 file)"));
}

fn missing_data_is_an_error(test_env: &TestEnvironment) {
    let _origin = create_project(test_env, &[], "");
    record_agent(test_env, &[]);
    test_env.run_alibi(&["forget", "last", "--bodies"]).assert_status(0);
    rerun(test_env, &["last"]).assert_error(2, "body was deleted", "--with inputs");
    test_env.run_alibi(&["forget", "last", "--content"]).assert_status(0);
    rerun(test_env, &["last"]).assert_error(2, "its image are not kept", "record the task again");
}
