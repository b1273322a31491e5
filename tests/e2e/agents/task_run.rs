//! Runs one task in the fixture project, and checks its result and its diff.

use std::env;
use std::path::Path;

use alibi_diff::RunAnalysis;
use alibi_policy::presets;
use alibi_recorder::RunStore;
use alibi_test_support::origin::{OriginServer, write_response};
use alibi_test_support::scripted_model::{Agent, Script, ScriptedModel, Task};

use super::launch::{
    DUMMY_API_KEY, build_run_arguments, build_variables, link_persistent_store, name_run,
    write_manifest,
};
use super::recording::save_recording;
use super::tasks::{CREATE_PROJECT_SCRIPT, RATES};
use crate::harness::{CommandExt, CommandOutput, TestEnvironment, join_fields};

/// Creates the fixture project, and its manifest with `alibi init ARGUMENTS`.
pub fn init_project(test_env: &TestEnvironment, arguments: &[&str], model: &ScriptedModel) {
    test_env.run_on_host(CREATE_PROJECT_SCRIPT);
    let rates = OriginServer::new(|_, stream| write_response(stream, "", RATES)).address;
    let tables = format!(
        "[home.'origin.git']\ncopy = 'origin.git'\n[[network]]\nhost = 'rates.test'\nport = 80\nupstream = '{rates}'\nallow = ['GET /*']\n"
    );
    write_manifest(test_env, arguments, model, &tables);
}

/// Runs the preset's non-interactive command, with `variables` in alibi's environment. Returns the
/// run's name.
pub fn run_task(
    test_env: &TestEnvironment,
    agent: Agent,
    task: &Task,
    model: &ScriptedModel,
    case: &str,
    variables: &[(&str, String)],
) -> String {
    let name = name_run(test_env, agent, case);
    let command = presets::find_preset(agent.preset()).unwrap().headless_command;
    let arguments =
        [&build_run_arguments(test_env, &name)[..], &["--"], command, &[task.script.prompt]]
            .concat();
    test_env
        .create_alibi_command(&arguments)
        .envs(build_variables(test_env))
        .envs(variables.iter().cloned())
        .run_to_completion()
        .assert_status(0);
    assert_task_completed(test_env, model, task, &name);

    let denials =
        test_env.run_alibi(&["events", &name, "--json", "--kind", "denied"]).parse_json_lines();
    let gateway_denials = denials.iter().filter(|event| event["source"] == "gateway");
    assert_eq!(
        Vec::from_iter(gateway_denials.map(|event| join_fields(event, &["target"]))),
        [""; 0]
    );
    if let Some(directory) = env::var_os("ALIBI_RECORDINGS") {
        let archive_path = Path::new(&directory).join(format!("{name}.tar.zst"));
        save_recording(test_env, &name, &task.script.list_texts(), &archive_path);
    }
    name
}

pub fn assert_task_completed(
    test_env: &TestEnvironment,
    model: &ScriptedModel,
    task: &Task,
    name: &str,
) {
    assert_eq!((model.list_mismatches(), model.is_finished()), (Vec::new(), true));
    for request in model.list_authenticated_requests() {
        assert!(request.head.contains(DUMMY_API_KEY), "no credential in {}", request.head);
    }
    let patch = test_env.run_alibi(&["patch", name]).assert_status(0).0.stdout;
    test_env
        .create_command("git")
        .args(["apply", "--allow-empty"])
        .run_with_input(&patch)
        .assert_status(0);
    test_env.run_on_host(task.check_script);
    let diff = test_env.run_alibi(&["diff", name]);
    assert!(diff.0.status.success(), "{}", diff.stdout());
}

pub fn run_with_model(test_env: &TestEnvironment, arguments: &[&[&str]]) -> CommandOutput {
    let mut command = test_env.create_alibi_command(&arguments.concat());
    command.envs(build_variables(test_env)).run_to_completion().assert_status(0)
}

/// Runs `script` as the run `task`. Returns the items of its transcript.
pub fn run_script(
    test_env: &TestEnvironment,
    agent: Agent,
    script: &Script,
    extra_tables: &str,
) -> (ScriptedModel, Vec<serde_json::Value>) {
    let model = ScriptedModel::start(agent, script);
    write_manifest(test_env, &[agent.preset()], &model, extra_tables);
    link_persistent_store(test_env, "task");
    let command = presets::find_preset(agent.preset()).unwrap().headless_command;
    let options = ["run", "--approve", "--time", "2h", "--name", "task", "--"];
    run_with_model(test_env, &[&options, command, &[script.prompt]]);
    assert_eq!((model.list_mismatches(), model.is_finished()), (Vec::new(), true));
    let run = RunStore::new(test_env.store_directory()).find_run("task").unwrap().open().unwrap();
    let entries = RunAnalysis::from_run(run).unwrap().build_transcript().entries;
    (model, entries.iter().map(|entry| serde_json::to_value(&entry.item).unwrap()).collect())
}
