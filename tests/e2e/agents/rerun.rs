//! Records a task, and reruns it without the model or a key.

use std::net::TcpStream;

use alibi_test_support::scripted_model::{Agent, ScriptedModel, Task};

use super::seeded_task;
use super::task_run::{init_project, run_script, run_task};
use crate::harness::{TestEnvironment, join_fields};

const SEEDED_CALL_COUNT: usize = 12;

pub fn record_and_rerun(test_env: &TestEnvironment, agent: Agent, task: &Task) {
    let model = ScriptedModel::start(agent, &task.script);
    init_project(test_env, &[agent.preset()], &model);
    let name = run_task(test_env, agent, task, &model, &format!("{}-original", task.name), &[]);
    assert_rerun_is_same(test_env, &model, &name);
}

pub fn rerun_seeded_task(test_env: &TestEnvironment, agent: Agent, seed: u64) {
    let script = seeded_task::create_task(test_env, seed, SEEDED_CALL_COUNT);
    let (model, _) = run_script(test_env, agent, &script, seeded_task::MANIFEST_TABLES);
    test_env.run_alibi(&["apply", "task"]).assert_status(0);
    assert_rerun_is_same(test_env, &model, "task");
}

/// The project has the run's patch by now, so a rerun on the host's files would differ.
pub fn assert_rerun_is_same(test_env: &TestEnvironment, model: &ScriptedModel, name: &str) {
    model.origin.stop_listening();
    assert!(TcpStream::connect(model.origin.address).is_err());
    let output = test_env.run_alibi(&["rerun", name, "--json"]);
    assert_ne!(output.0.status.code(), Some(2), "{}", output.stderr());
    let report = output.parse_json();
    let [original_patch, patch] =
        [name, &join_fields(&report, &["id"])].map(|run| read_patch(test_env, run));
    assert_eq!(patch, original_patch, "the patches differ: {report:#}");
    assert_eq!(report["status"], "same", "the patches are equal: {report:#}");
}

/// Omits each commit's hash, which depends on its time.
fn read_patch(test_env: &TestEnvironment, run: &str) -> String {
    let patch = test_env.run_alibi(&["patch", run]).assert_status(0).stdout();
    let lines = patch.split_inclusive('\n').map(|line| match line.strip_prefix("# Commit in ") {
        Some(commit) => commit.splitn(3, ' ').last().unwrap(),
        None => line,
    });
    lines.collect()
}
