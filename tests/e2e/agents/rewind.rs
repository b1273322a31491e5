//! Real agents are rewound: to before a bad step, and to each of many seeded calls.

use std::env;

use alibi_test_support::scripted_model::Action::{self, Shell, Write};
use alibi_test_support::scripted_model::provider::parse_request_body;
use alibi_test_support::scripted_model::{Agent, Script, Turn};

use super::launch::build_variables;
use super::seeded_task::{self, HASH_COMMAND, find_tree_hash};
use super::task_run::{run_script, run_with_model};
use crate::harness::{CommandExt, TestEnvironment, join_fields};

const CALL_COUNT_VARIABLE: &str = "ALIBI_REWIND_CALL_COUNT";
/// Each call can add a large file, so the time for a point grows with the number of calls.
const DEFAULT_CALL_COUNT: usize = 20;

const GOOD_TURN: Turn = Turn {
    message: "I'll write the parser.",
    calls: &[Shell("echo parser >parser.txt; echo note >~/note; echo parser-$((6 * 7))")],
    expected_output: "parser-42",
};
const SIBLING_CALL: Action = Shell("echo lexer >lexer.txt; echo lexer-$((6 * 8))");
const BAD_CALL: Action =
    Shell("rm tests.txt ~/note; echo LATER-call >>parser.txt; echo LATER-output");
const LAST_TURN: Turn = Turn {
    message: "LATER-message",
    calls: &[Write("report.txt", "LATER-content\n")],
    expected_output: "",
};
/// The bad call is the second of its response. Each text from that response on contains `LATER`.
const FIRST_ATTEMPT: Script = Script {
    prompt: "Make the build pass.",
    turns: &[
        GOOD_TURN,
        Turn {
            message: "LATER-announcement",
            calls: &[SIBLING_CALL, BAD_CALL],
            expected_output: "LATER-output",
        },
        LAST_TURN,
    ],
    summary: "LATER-summary",
};
/// For an agent that can start the calls of one response concurrently.
const SEQUENTIAL_FIRST_ATTEMPT: Script = Script {
    turns: &[
        GOOD_TURN,
        Turn { message: "", calls: &[SIBLING_CALL], expected_output: "lexer-48" },
        Turn { message: "LATER-announcement", calls: &[BAD_CALL], expected_output: "LATER-output" },
        LAST_TURN,
    ],
    ..FIRST_ATTEMPT
};
const SECOND_ATTEMPT: Script = Script {
    prompt: "Keep the tests, and bundle the files.",
    turns: &[Turn {
        message: "I'll bundle them.",
        calls: &[Shell("cat parser.txt lexer.txt tests.txt ~/note | tee bundle.txt | paste -sd+")],
        expected_output: "parser+lexer+tests+note",
    }],
    summary: "I created `bundle.txt`.",
};

/// Returns the command that gives the agent's last conversation another prompt, which must follow it.
fn get_resume_command(agent: Agent) -> &'static [&'static str] {
    match agent {
        Agent::Claude => &["claude", "--continue", "-p"],
        Agent::Codex => &["codex", "exec", "resume", "--last"],
        Agent::Gemini => &["gemini", "--yolo", "--resume", "latest", "-p"],
        Agent::OpenCode => &["opencode", "run", "--continue"],
        Agent::Pi => &["pi", "--continue", "-p"],
        Agent::Copilot => &["copilot", "--continue", "-p"],
        Agent::Qwen => &["qwen", "--continue", "-p"],
        Agent::Mini => unreachable!("mini-swe-agent cannot resume a conversation"),
    }
}

pub fn retry_before_a_bad_step(test_env: &TestEnvironment, agent: Agent) {
    test_env.run_on_host("git init -q; echo tests >tests.txt");
    let script =
        if matches!(agent, Agent::Claude) { &FIRST_ATTEMPT } else { &SEQUENTIAL_FIRST_ATTEMPT };
    let (model, items) = run_script(test_env, agent, script, "");
    let bad_call = items.iter().find(|item| join_fields(item, &["command"]).contains("LATER-call"));
    let call_id = join_fields(bad_call.unwrap(), &["id"]);

    let first_request_count = model.list_authenticated_requests().len();
    model.add_script(agent, &SECOND_ATTEMPT);
    let options = ["rewind", "task", "--call", &call_id, "--name", "retry", "--"];
    let output =
        run_with_model(test_env, &[&options, get_resume_command(agent), &[SECOND_ATTEMPT.prompt]]);
    println!("{}", output.stderr());
    assert_eq!((model.list_mismatches(), model.is_finished()), (Vec::new(), true));
    let requests = model.list_authenticated_requests();
    let bodies = Vec::from_iter(
        requests[first_request_count..]
            .iter()
            .map(|request| parse_request_body(request).to_string()),
    );
    for body in &bodies {
        assert!(!body.contains("LATER") && !body.contains(&call_id), "a later turn is in {body}");
    }
    let resumed_body = bodies.iter().find(|body| body.contains("parser-42")).unwrap();
    for text in [script.prompt, GOOD_TURN.message, "lexer-48", SECOND_ATTEMPT.prompt] {
        assert!(resumed_body.contains(text), "the model did not receive {text:?}");
    }

    test_env.run_alibi(&["verify", "retry"]).assert_status(0);
    test_env.run_alibi(&["apply", "retry"]).assert_status(0);
    let files = test_env.run_on_host("ls *.txt | xargs; cat parser.txt bundle.txt | xargs");
    assert_eq!(
        files,
        "bundle.txt lexer.txt parser.txt tests.txt\nparser parser lexer tests note\n"
    );
    // The agent could also read a later turn from one of its own files.
    let search_script = "grep -rl LATER- ~ /workspace /tmp; true";
    let output = run_with_model(test_env, &[&options[..4], &["--", "sh", "-c", search_script]]);
    assert_eq!(output.stdout(), "");
}

/// `ALIBI_REWIND_CALL_COUNT` is the number of calls. Three quarters of them are rewound to.
pub fn compare_trees_at_seeded_points(test_env: &TestEnvironment, agent: Agent, seed: u64) {
    let call_count =
        env::var(CALL_COUNT_VARIABLE).map_or(DEFAULT_CALL_COUNT, |count| count.parse().unwrap());
    let script = seeded_task::create_task(test_env, seed, call_count);
    let (_model, items) = run_script(test_env, agent, &script, seeded_task::MANIFEST_TABLES);

    let mut mismatches = Vec::new();
    let mut expected_hashes = Vec::new();
    for result in items.iter().filter(|item| item["kind"] == "tool_result") {
        let Some(expected_hash) = find_tree_hash(result["output"].as_str().unwrap()) else {
            continue;
        };
        let call_id = join_fields(result, &["id"]);
        let arguments = ["rewind", "task", "--call", &call_id, "--name", "point", "--", "sh", "-c"];
        let mut command =
            test_env.create_alibi_command(&[&arguments[..], &[HASH_COMMAND]].concat());
        let output = command.envs(build_variables(test_env)).run_to_completion();
        if find_tree_hash(&output.stdout()) != Some(expected_hash) {
            println!("{call_id} differs: {}", output.stderr());
            mismatches.push(call_id.clone());
        }
        expected_hashes.push(expected_hash);
        println!("{call_id}: {} of {} points differ", mismatches.len(), expected_hashes.len());
        test_env.run_alibi(&["rm", "point"]);
    }
    assert_eq!(mismatches, [""; 0]);
    // Each shell call has reported a hash, and has changed the tree.
    expected_hashes.dedup();
    assert_eq!(expected_hashes.len(), call_count - call_count / 4);
}
