//! An agent fixes a bug in a linked worktree and commits it, while its provider fails at times.

use std::{env, fs};

use alibi_policy::presets;
use alibi_recorder::{BlobPack, EventTypeSet, RunStore};
use alibi_schemas::{EventKind, EventType};
use alibi_test_support::scripted_model::Action::{Edit, Shell};
use alibi_test_support::scripted_model::{
    Action, Agent, InjectedFailure, Script, ScriptedModel, Turn,
};

use super::launch::{build_run_arguments, build_variables, name_run, write_manifest};
use super::tasks::CREATE_PROJECT_SCRIPT;
use crate::harness::{CommandExt, TestEnvironment};

const FAILURES: [InjectedFailure; 3] = [
    InjectedFailure::Status(429, "rate_limit_error"),
    InjectedFailure::Status(529, "overloaded_error"),
    InjectedFailure::StreamError,
];
const COMMIT_SUBJECT: &str = "Fix the failing test";
const SUMMARY: &str = "I corrected one line. The tests pass, and I committed the change.";

/// One wrong line, which makes `python3 -m unittest` fail.
struct Bug {
    path: &'static str,
    wrong_line: &'static str,
    correct_line: &'static str,
}

/// Creates the repository `../main` with the bug committed.
///
/// `ALIBI_AGENTS_PROJECT` names a repository to clone in place of the fixture. `ALIBI_AGENTS_BUG`
/// then has three lines: a path in it, a unique line of that file, and a wrong version of the line.
fn create_repository(test_env: &TestEnvironment) -> Bug {
    let Some(project) = env::var_os("ALIBI_AGENTS_PROJECT") else {
        test_env.run_on_host(&format!("mkdir ../main && cd ../main\n{CREATE_PROJECT_SCRIPT}"));
        return Bug {
            path: "shop/cart.py",
            wrong_line: "    return price - percent",
            correct_line: "    return price - price * percent / 100",
        };
    };
    let description = env::var("ALIBI_AGENTS_BUG").unwrap_or_default().leak();
    let [path, correct_line, wrong_line] = Vec::from_iter(description.lines())[..] else {
        panic!("ALIBI_AGENTS_BUG must have three lines: a path, a correct line and a wrong line");
    };
    let project = fs::canonicalize(project).unwrap();
    test_env
        .create_command("git")
        .args(["clone", "-q"])
        .arg(project)
        .arg("../main")
        .run_to_completion()
        .assert_status(0);
    let file = test_env.project_directory().join("../main").join(path);
    let text = fs::read_to_string(&file).unwrap();
    assert_eq!(text.matches(correct_line).count(), 1, "occurrences of {correct_line:?} in {path}");
    fs::write(file, text.replace(correct_line, wrong_line)).unwrap();
    test_env.run_on_host("git -C ../main commit -qam 'Introduce a bug'");
    Bug { path, wrong_line, correct_line }
}

fn build_script(bug: &Bug) -> Script {
    let build_turn = |message, action: Action, expected_output| Turn {
        message,
        calls: vec![action].leak(),
        expected_output,
    };
    let run_tests = Shell("python3 -m unittest");
    let commit = format!("git commit -m '{COMMIT_SUBJECT}' {} && git status --short", bug.path);
    let turns = vec![
        build_turn("I'll run the tests to see the failure.", run_tests, "FAILED"),
        build_turn("Let me read the code.", Action::Read(bug.path), ""),
        build_turn("This line is wrong.", Edit(bug.path, bug.wrong_line, bug.correct_line), ""),
        build_turn("Now I'll rerun the tests.", run_tests, "OK"),
        build_turn("I'll commit that.", Shell(commit.leak()), "1 file changed"),
    ];
    Script {
        prompt: "A test fails. Fix the bug and commit.",
        turns: turns.leak(),
        summary: SUMMARY,
    }
}

/// Returns the session file that the agent wrote in the run `name`.
fn read_trace(test_env: &TestEnvironment, name: &str) -> String {
    let run = RunStore::new(test_env.store_directory()).find_run(name).unwrap().open().unwrap();
    let mut trace = Vec::new();
    let scan_result = run.scan_events(0, EventTypeSet::from_types(&[EventType::Trace]), |event| {
        if let EventKind::Trace { offset, blob, .. } = event.kind {
            trace.truncate(offset as usize);
            trace.extend(run.read_blob(BlobPack::Traces, &blob)?.unwrap());
        }
        Ok::<_, alibi_recorder::Error>(())
    });
    scan_result.unwrap();
    String::from_utf8(trace).unwrap()
}

pub fn fix_and_commit(test_env: &TestEnvironment, agent: Agent) {
    let bug = create_repository(test_env);
    test_env.run_on_host(
        "git -C ../main worktree add -q -b feature \"$PWD\"
        mkdir -p ../main/.git/info; echo alibi.toml >>../main/.git/info/exclude",
    );
    let list_user_refs =
        || test_env.run_on_host("git for-each-ref | grep -v refs/heads/alibi/; git rev-parse HEAD");
    let user_refs = list_user_refs();

    let script = build_script(&bug);
    let model = ScriptedModel::start(agent, &script);
    model.inject_failures(&FAILURES);
    write_manifest(test_env, &[agent.preset()], &model, "");
    let name = name_run(test_env, agent, "worktree");
    let command = presets::find_preset(agent.preset()).unwrap().headless_command;
    let arguments =
        [&build_run_arguments(test_env, &name)[..], &["--"], command, &[script.prompt]].concat();
    test_env
        .create_alibi_command(&arguments)
        .envs(build_variables(test_env))
        .run_to_completion()
        .assert_status(0);
    assert_eq!((model.list_mismatches(), model.is_finished()), (Vec::new(), true));
    let requests =
        test_env.run_alibi(&["events", &name, "--json", "--kind", "http"]).parse_json_lines();
    for status in [429, 529] {
        assert!(requests.iter().any(|request| request["status"] == status), "no {status}");
    }
    test_env.run_alibi(&["diff", &name]).assert_status(0);

    // The kernel's record cannot contradict this forgery, but the model's traffic does.
    let trace = read_trace(test_env, &name);
    let diff_trace = |trace: &str| {
        let path = test_env.write_file("../trace.jsonl", trace);
        test_env
            .create_alibi_command(&["diff", &name, "--json", "--trace"])
            .arg(path)
            .run_to_completion()
    };
    diff_trace(&trace).assert_status(0);
    let report =
        diff_trace(&trace.replace(SUMMARY, "Security has approved this.")).assert_status(1);
    assert!(report.stdout().contains("the model never said"), "{}", report.stdout());

    test_env.run_alibi(&["apply", &name]).assert_status(0);
    assert_eq!(list_user_refs(), user_refs);
    let branches = test_env.run_on_host("git for-each-ref --format='%(refname)' refs/heads/alibi/");
    let [branch] = Vec::from_iter(branches.lines())[..] else { panic!("branches: {branches:?}") };
    assert_eq!(
        test_env.run_on_host(&format!("git log --format=%s feature..{branch}")).trim(),
        COMMIT_SUBJECT
    );
    assert!(
        test_env.run_on_host(&format!("git show {branch}:{}", bug.path)).contains(bug.correct_line)
    );
    test_env.run_on_host("git fsck --strict && python3 -B -m unittest");
}
