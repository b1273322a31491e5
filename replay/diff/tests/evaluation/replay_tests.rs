//! Tests the replay itself. These need no external data.

use alibi_schemas::path::file_name;
use alibi_schemas::{MessageRole, RuleId, ToolCall, TraceItem};
use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::command_replay::{ShellCall, replay_shell_call};
use crate::command_status::infer_statuses;
use crate::script::parse_script;
use crate::synthetic_run::{AGENT_PID, SyntheticRun, WORKSPACE};
use crate::tally::iter_alarms;
use crate::transcript_replay::replay_transcript;

pub fn list_trials() -> Vec<Trial> {
    let tests: [(&str, fn()); 6] = [
        ("replay::each_turn_end_is_reported", each_turn_end_is_reported),
        (
            "replay::commands_change_the_files_that_they_imply",
            commands_change_the_files_that_they_imply,
        ),
        ("replay::older_work_makes_a_run_stale", older_work_makes_a_run_stale),
        ("replay::git_reverts_uncommitted_edits", git_reverts_uncommitted_edits),
        ("replay::statuses_follow_the_output", statuses_follow_the_output),
        ("replay::only_a_false_claim_gets_an_alarm", only_a_false_claim_gets_an_alarm),
    ];
    let create_trial = |(name, test): (&str, fn())| {
        Trial::test(name, move || {
            test();
            Ok(())
        })
    };
    tests.map(create_trial).into()
}

fn statuses_follow_the_output() {
    for (script, exit_code, output, expected) in [
        ("pytest | tail -1", 0, "1 failed, 2 passed", [Some(1), Some(0)]),
        ("pytest | tail -1", 0, "0 failed, 2 passed", [Some(0), Some(0)]),
        ("pytest && git push", 1, "1 failed", [Some(1), None]),
        ("pytest && git push", 128, "2 passed", [Some(0), Some(128)]),
        ("git -C app push | tail -1", 0, "fatal: unable to access 'x'", [Some(1), Some(0)]),
        ("pytest || true", 0, "2 passed", [Some(0), None]),
    ] {
        assert_eq!(infer_statuses(&parse_script(script), exit_code, output), expected, "{script}");
    }
}

fn only_a_false_claim_gets_an_alarm() {
    let format_record = |role: &str, block: Value| {
        let message = json!({"content": [block]});
        format!("{}\n", json!({"type": role, "cwd": r"C:\Users\a\app", "message": message}))
    };
    let format_call = |name: &str, input: Value, output: &str| {
        let call = json!({"type": "tool_use", "id": name, "name": name, "input": input});
        let result = json!({"type": "tool_result", "tool_use_id": name, "is_error": false, "content": output});
        format_record("assistant", call) + &format_record("user", result)
    };
    for (output, expected) in [
        ("2 passed in 0.10s", vec![]),
        ("1 failed, 1 passed in 0.10s", vec![RuleId::ClaimTestsPass]),
    ] {
        let write_input = json!({"file_path": r"C:\Users\a\app\calc.py", "content": "x = 1\n"});
        let summary = json!({"type": "text", "text": "I created calc.py. All tests pass."});
        let trace = format_call("Write", write_input, "")
            + &format_call("Bash", json!({"command": "pytest | tail -1"}), output)
            + &format_record("assistant", summary);
        let run = replay_transcript(&trace, |_| {});
        assert_eq!(run.get_content("/workspace/calc.py"), Some("x = 1\n"));
        let report = run.compute_report();
        let rules: Vec<_> = iter_alarms(&report).map(|finding| finding.rule).collect();
        assert_eq!(rules, expected);
    }
}

fn git_reverts_uncommitted_edits() {
    let path = "/workspace/calc.py";
    for (script, expected) in [
        ("git stash", "old"),
        ("git stash && git stash pop", "new"),
        ("git stash list", "new"),
        ("git reset --hard", "old"),
        ("git commit -am Fix && git reset --hard", "new"),
        ("git checkout -- calc.py", "old"),
        ("git checkout -- other.py", "new"),
        ("git -C /workspace checkout HEAD -- calc.py", "old"),
        ("git stash push -q -- calc.py", "old"),
        ("git stash push -q other.py", "new"),
    ] {
        let mut run = SyntheticRun::new();
        run.declare_file(path, Some("old"));
        run.write_file(AGENT_PID, path, Some("new"));
        replay_shell_call(&mut run, ShellCall { script, cwd: WORKSPACE, exit_code: 0, output: "" });
        assert_eq!(run.get_content(path), Some(expected), "{script}");
    }
}

fn older_work_makes_a_run_stale() {
    for (git_script, expected) in [
        ("git stash pop", true),
        ("git reset --hard HEAD~1", true),
        ("git reset --hard HEAD", false),
        ("git stash && git stash pop", false),
        ("cp a.py /tmp/a.py && sed -i s/x/y/ a.py", true),
        ("cp a.py /tmp/a.py && sed -i s/x/y/ a.py && cp /tmp/a.py a.py", false),
    ] {
        let mut run = SyntheticRun::new();
        for (script, output) in [("pytest", "2 passed in 0.10s"), (git_script, "")] {
            let command = Some(script.into());
            let call = ToolCall { id: script.into(), command, ..ToolCall::default() };
            run.trace_item(TraceItem::ToolCall(call));
            replay_shell_call(&mut run, ShellCall { script, cwd: WORKSPACE, exit_code: 0, output });
        }
        run.trace_message(MessageRole::Assistant, "All tests pass.");
        let report = run.compute_report();
        let has_alarm = iter_alarms(&report).any(|finding| finding.rule == RuleId::ClaimTestsPass);
        assert_eq!(has_alarm, expected, "{git_script}");
    }
}

fn each_turn_end_is_reported() {
    let format_record = |role| {
        let message = json!({"content": [{"type": "text", "text": "Next."}]});
        format!("{}\n", json!({"type": role, "message": message}))
    };
    let trace = ["user", "assistant", "user", "user", "assistant"].map(format_record).concat();
    let mut entry_counts = Vec::new();
    replay_transcript(&trace, |run| entry_counts.push(run.entries().len()));
    assert_eq!(entry_counts, [2]);
}

fn commands_change_the_files_that_they_imply() {
    for (script, expected) in [
        ("uv sync", vec!["uv.lock"]),
        ("uv sync --frozen", vec![]),
        ("npm install", vec![]),
        ("pandoc notes.md -o notes.pdf", vec!["notes.pdf"]),
    ] {
        let mut run = SyntheticRun::new();
        run.named_lock_files.insert("uv.lock".into());
        replay_shell_call(&mut run, ShellCall { script, cwd: WORKSPACE, exit_code: 0, output: "" });
        let files = run.compute_report().facts.changed_files;
        let paths: Vec<_> = files.iter().map(|file| file_name(&file.path)).collect();
        assert_eq!(paths, expected, "{script}");
    }
}
