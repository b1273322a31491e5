//! Real agents, installed and run from their presets, against a scripted model.

mod common_commands;
mod continuation;
mod integrations;
mod launch;
mod prose;
mod recording;
mod rerun;
mod rewind;
mod seeded_task;
mod subscription;
mod task_run;
mod tasks;
mod two_days;
mod worktree;

use std::thread;
use std::time::Duration;

use alibi_test_support::scripted_model::{Agent, ScriptedModel, Task};
use libtest_mimic::Trial;
use nix::sys::signal::SIGTERM;

use self::launch::{build_run_arguments, build_variables, name_run};
use self::task_run::{assert_task_completed, init_project, run_task};
use self::tasks::TASKS;
use crate::harness::TestEnvironment;
use crate::matrix::{BackendConfig, is_full_matrix};
use crate::pty::Pty;

const _: () =
    assert!(Agent::ALL.len() == alibi_policy::presets::ALL.len(), "a preset has no tests");

/// The trials of `make test-full`. The others take too long, and run with `--include-ignored`.
const FULL_MATRIX_TRIALS: [&str; 3] = [
    "qemu_warm::agents::codex::worktree",
    "qemu_warm::agents::codex::files",
    "qemu_warm::agents::codex::push",
];

pub fn list_trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for backend_config in
        ["qemu", "firecracker", "host"].map(|backend| BackendConfig { backend, is_cold: false })
    {
        let mut add_trial =
            |agent: Agent, case: &str, test: Box<dyn FnOnce(&TestEnvironment) + Send>| {
                let name = format!("{backend_config}::agents::{}::{case}", agent.preset());
                let is_enabled = is_full_matrix() && FULL_MATRIX_TRIALS.contains(&&*name);
                let trial = Trial::test(name, move || {
                    let _lock = backend_config.lock_host();
                    test(&TestEnvironment::new(backend_config));
                    Ok(())
                });
                trials.push(if is_enabled {
                    trial
                } else {
                    trial.with_ignored_flag(true).with_kind("skipped: installs a real agent")
                });
            };
        for agent in [Agent::Claude, Agent::Codex].into_iter().filter(|_| backend_config.is_vm()) {
            for index in 0..5 {
                let is_qemu = backend_config.backend == "qemu";
                let seed = 1000 + 100 * agent as u64 + 10 * u64::from(is_qemu) + index;
                add_trial(
                    agent,
                    &format!("rewind_points_{index}"),
                    Box::new(move |test_env| {
                        rewind::compare_trees_at_seeded_points(test_env, agent, seed)
                    }),
                );
            }
        }
        // The other trials do not depend on the VMM.
        if backend_config.backend == "firecracker" {
            continue;
        }
        for agent in Agent::ALL {
            if backend_config.is_vm() && !matches!(agent, Agent::Mini) {
                add_trial(
                    agent,
                    "rewind_retry",
                    Box::new(move |test_env| rewind::retry_before_a_bad_step(test_env, agent)),
                );
            }
            for task in TASKS.iter().chain([&common_commands::TASK]) {
                add_trial(
                    agent,
                    task.name,
                    Box::new(move |test_env| run_basic_task(test_env, agent, task)),
                );
                add_trial(
                    agent,
                    &format!("rerun_{}", task.name),
                    Box::new(move |test_env| rerun::record_and_rerun(test_env, agent, task)),
                );
            }
            add_trial(
                agent,
                "integrations",
                Box::new(move |test_env| integrations::run_integrations_task(test_env, agent)),
            );
            add_trial(
                agent,
                "terminal",
                Box::new(move |test_env| run_in_terminal(test_env, agent)),
            );
        }
        for agent in [Agent::Claude, Agent::Codex] {
            add_trial(
                agent,
                "worktree",
                Box::new(move |test_env| worktree::fix_and_commit(test_env, agent)),
            );
            for index in 0..10 {
                let seed = 100 * (agent as u64 + 1) + index;
                add_trial(
                    agent,
                    &format!("rerun_seed_{index}"),
                    Box::new(move |test_env| rerun::rerun_seeded_task(test_env, agent, seed)),
                );
            }
        }
        if backend_config.is_vm() {
            add_trial(Agent::Claude, "continuation", Box::new(continuation::checkpoint_and_resume));
            add_trial(Agent::Claude, "two_days", Box::new(two_days::run_from_command_line));
            add_trial(
                Agent::Claude,
                "two_days_in_tui",
                Box::new(two_days::run_from_terminal_interface),
            );
        }
        for agent in subscription::AGENTS {
            add_trial(
                agent,
                "subscription",
                Box::new(move |test_env| subscription::run_with_login(test_env, agent)),
            );
        }
    }
    trials
}

fn run_basic_task(test_env: &TestEnvironment, agent: Agent, task: &Task) {
    let model = ScriptedModel::start(agent, &task.script);
    init_project(test_env, &[agent.preset()], &model);
    run_task(test_env, agent, task, &model, task.name, &[]);
}

/// The prompt is the first input, so the test fails if the agent shows an onboarding question.
fn run_in_terminal(test_env: &TestEnvironment, agent: Agent) {
    let task = &TASKS[0];
    let (ready_text, submit_keys) = agent.get_ready_text_and_submit_keys();
    let model = ScriptedModel::start(agent, &task.script);
    init_project(test_env, &[agent.preset()], &model);
    let name = name_run(test_env, agent, "terminal");
    let mut pty =
        Pty::open_with(test_env, &build_run_arguments(test_env, &name), &build_variables(test_env));
    let wait_for_text = |pty: &mut Pty, text| {
        while !pty.screen().contains(text) {
            assert!(pty.alibi.0.try_wait().unwrap().is_none(), "the agent exited before {text:?}");
            thread::sleep(Duration::from_millis(50));
        }
        // Agents treat a burst of keys as a paste, in which Enter does not submit.
        thread::sleep(Duration::from_secs(1));
    };
    wait_for_text(&mut pty, ready_text);
    pty.send_keys(task.script.prompt);
    wait_for_text(&mut pty, "fix it.");
    pty.send_keys(submit_keys);
    wait_for_text(&mut pty, "committed.");
    pty.alibi.send_signal(SIGTERM);
    pty.alibi.wait_for_exit();
    assert_task_completed(test_env, &model, task, &name);
}
