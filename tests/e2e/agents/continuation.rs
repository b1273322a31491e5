//! Claude Code is checkpointed during one run, and resumes its conversation in a continuation.

use alibi_test_support::scripted_model::Action::Shell;
use alibi_test_support::scripted_model::{Agent, Script, ScriptedModel, Turn};

use super::launch::{DUMMY_API_KEY, build_run_arguments, build_variables, write_manifest};
use crate::harness::{CommandExt, RunningProcess, TestEnvironment, wait_until};

const FIRST_DAY: Script = Script {
    prompt: "Create the greeting file.",
    turns: &[Turn {
        message: "I'll write it.",
        calls: &[Shell("echo hello >greeting.txt; sleep 15; echo written")],
        expected_output: "written",
    }],
    summary: "I created `greeting.txt`.",
};
const SECOND_DAY: Script = Script {
    prompt: "Now combine it with my name.",
    turns: &[Turn {
        message: "I'll join the two.",
        calls: &[Shell("cat greeting.txt name.txt | tee message.txt")],
        expected_output: "Lovelace",
    }],
    summary: "I created `greeting.txt` and `message.txt`.",
};

pub fn checkpoint_and_resume(test_env: &TestEnvironment) {
    let model = ScriptedModel::start(Agent::Claude, &FIRST_DAY);
    write_manifest(test_env, &["claude"], &model, "");
    let create_command = |name, arguments: &[&str]| {
        let arguments = [&build_run_arguments(test_env, name)[..], arguments].concat();
        let mut command = test_env.create_alibi_command(&arguments);
        command.envs(build_variables(test_env));
        command
    };
    let mut command = create_command("day1", &["--", "claude", "-p", FIRST_DAY.prompt]);
    let mut running = RunningProcess(command.spawn().unwrap());
    // The image's set-up can take longer than `wait_until` allows.
    while model.list_authenticated_requests().is_empty() && running.0.try_wait().unwrap().is_none()
    {
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
    wait_until("the tool call", || {
        std::thread::sleep(std::time::Duration::from_secs(1));
        test_env
            .run_alibi(&["cat", "day1", "/workspace/greeting.txt"])
            .0
            .status
            .success()
            .then_some(())
    });
    let checkpoint_output = test_env.run_alibi(&["snapshot", "create", "--of", "day1"]);
    running.wait_for_exit().assert_status(0);

    test_env.write_file("name.txt", "Lovelace\n");
    model.add_script(Agent::Claude, &SECOND_DAY);
    let arguments = ["--continue", "day1", "--", "claude", "--continue", "-p", SECOND_DAY.prompt];
    create_command("day2", &arguments).run_to_completion().assert_status(0);
    assert_eq!((model.list_mismatches(), model.is_finished()), (Vec::new(), true));
    let requests = model.list_authenticated_requests();
    assert!(requests.iter().all(|request| request.head.contains(DUMMY_API_KEY)));
    let last_body = String::from_utf8_lossy(&requests.last().unwrap().body);
    for text in [FIRST_DAY.prompt, FIRST_DAY.summary, SECOND_DAY.prompt] {
        assert!(last_body.contains(text), "the model did not receive {text:?}");
    }
    test_env.run_alibi(&["diff", "day2", "--chain"]).assert_status(0);
    test_env.run_alibi(&["verify", "day2"]).assert_status(0);
    test_env.run_alibi(&["apply", "day2"]).assert_status(0);
    assert_eq!(test_env.run_on_host("cat greeting.txt message.txt"), "hello\nhello\nLovelace\n");
    checkpoint_output.assert_status(0);
}
