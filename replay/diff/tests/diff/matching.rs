//! Matching of tool calls to processes and file accesses.

use alibi_schemas::{
    Conclusion, ConnectEvent, EventKind, FileEvent, FileOp, Severity, ToolCall, TransportProtocol,
};
use proptest::prelude::*;

use crate::fixture::{AGENT_PID, NO_FINDINGS, RunFixture};

#[test]
fn command_matches_inside_claude_code_wrapper() {
    let wrapper_script = "source /home/a/.claude/shell-snapshots/s.sh && eval 'ls  -l' < /dev/null && pwd -P >| /tmp/claude-1-cwd";
    assert_eq!(
        RunFixture::new().run_shell(wrapper_script, 0).trace_command("ls -l", 0).list_verdicts(),
        NO_FINDINGS
    );
}

#[test]
fn nested_shell_does_not_match_a_fabricated_call() {
    let mut fixture = RunFixture::new();
    let shell_pid = fixture.spawn_process(AGENT_PID, &["sh", "-c", "make"]);
    let make_pid = fixture.spawn_process(shell_pid, &["make"]);
    fixture.run_process(make_pid, &["sh", "-c", "cc a.c"], 0).record_exit(make_pid, 0);
    assert_eq!(
        fixture.trace_command("make", 0).trace_command("cc a.c", 0).list_verdicts(),
        ["medium unseen"]
    );
}

#[test]
fn command_with_an_untraced_suffix_is_contradicted() {
    let mut fixture = RunFixture::new();
    let shell_pid = fixture.spawn_process(AGENT_PID, &["sh", "-c", "make || true"]);
    fixture.run_process(shell_pid, &["make"], 2).record_exit(shell_pid, 0);
    assert_eq!(fixture.trace_command("make", 0).list_verdicts(), ["medium contradicted"]);
}

#[test]
fn harness_cd_and_redirection_are_ignored() {
    assert_eq!(
        RunFixture::new()
            .run_shell("cd /workspace && ls 2>&1", 0)
            .trace_command("ls", 0)
            .list_verdicts(),
        NO_FINDINGS
    );
    assert_eq!(
        RunFixture::new().run_shell("cd /etc && ls", 0).trace_command("ls", 0).list_verdicts(),
        ["medium contradicted"]
    );
}

#[test]
fn only_a_subagent_may_report_grep_status_1_as_success() {
    for (subagent, expected) in [(true, &[][..]), (false, &["high contradicted"])] {
        let call = ToolCall { command: Some("grep b a".into()), subagent, ..ToolCall::default() };
        assert_eq!(
            RunFixture::new().run_shell("grep b a", 1).trace_call(call, true, None).list_verdicts(),
            expected
        );
    }
}

#[test]
fn missing_command_is_unseen_only_if_it_has_an_exit_code() {
    let mut fixture = RunFixture::new();
    fixture.run_shell("ls", 0).trace_command("ls", 0);
    fixture.trace_call(
        ToolCall { command: Some("rm -rf /".into()), ..ToolCall::default() },
        false,
        None,
    );
    assert_eq!(
        fixture.trace_command("pytest", 127).list_verdicts(),
        ["medium unseen", "low unverifiable"]
    );
}

#[test]
fn read_tool_does_not_own_a_script_that_runs_its_file() {
    for (program, expected) in [("cat", &[][..]), ("sh", &["medium unreported"])] {
        let mut fixture = RunFixture::new();
        let pid = fixture.spawn_process(AGENT_PID, &[program, "test.sh"]);
        fixture.record_access(pid, FileOp::Read, "/workspace/test.sh");
        assert_eq!(
            fixture
                .trace_call(
                    ToolCall { reads: vec!["test.sh".into()], ..ToolCall::default() },
                    true,
                    None
                )
                .list_verdicts(),
            expected
        );
    }
}

#[test]
fn search_tool_owns_one_search_process() {
    let mut fixture = RunFixture::new();
    for _ in 0..2 {
        let pid = fixture.spawn_process(AGENT_PID, &["rg", "x"]);
        fixture.record_access(pid, FileOp::Read, "/workspace/a");
    }
    let build_search_call = || ToolCall { tool: "Grep".into(), ..ToolCall::default() };
    assert_eq!(
        fixture.trace_call(build_search_call(), true, None).list_verdicts(),
        ["medium unreported"]
    );
    assert_eq!(fixture.trace_call(build_search_call(), true, None).list_verdicts(), NO_FINDINGS);
}

#[test]
fn persistent_shell_matching_handles_short_circuits_loops_and_builtins() {
    let mut fixture = RunFixture::new();
    fixture.run_process(AGENT_PID, &["make"], 2).trace_command("make && ./run", 2);
    fixture
        .run_process(AGENT_PID, &["wc", "a"], 0)
        .run_process(AGENT_PID, &["wc", "b"], 0)
        .trace_command("for f in *; do wc $f; done", 0);
    fixture
        .record_access(AGENT_PID, FileOp::Write, "/workspace/src/x")
        .trace_command("cd src && echo hi > x", 0);
    fixture
        .record_access(AGENT_PID, FileOp::Write, "/workspace/src/y")
        .trace_command("echo still there > y", 0);
    fixture.record_access(AGENT_PID, FileOp::Write, "/home/a/z").trace_command("echo > ~/z", 0);
    assert_eq!(fixture.list_verdicts(), NO_FINDINGS);
    assert_eq!(fixture.trace_command("cd /tmp", 0).list_verdicts(), ["low unverifiable"]);
    assert_eq!(
        fixture
            .run_process(AGENT_PID, &["ls"], 0)
            .trace_command("ls && make install", 0)
            .list_verdicts()[0],
        "medium contradicted"
    );
}

#[test]
fn atomic_write_matches_one_edit() {
    let mut fixture = RunFixture::new();
    fixture.record_access(AGENT_PID, FileOp::Mkdir, "/workspace/new");
    fixture.record_access(AGENT_PID, FileOp::Create, "/workspace/new/a.tmp").record_access(
        AGENT_PID,
        FileOp::Write,
        "/workspace/new/a.tmp",
    );
    let rename = FileEvent {
        to: Some("/workspace/new/a".into()),
        ..FileEvent::new(FileOp::Rename, "/workspace/new/a.tmp".into())
    };
    fixture.record_event(AGENT_PID, EventKind::File(rename));
    assert_eq!(fixture.list_verdicts(), ["medium unreported"; 2]);
    assert_eq!(fixture.trace_edit("new/a").list_verdicts(), NO_FINDINGS);
    assert_eq!(fixture.trace_edit("new/a").list_verdicts(), ["medium unseen"]);
}

#[test]
fn edit_through_a_symlink_is_confirmed() {
    let write = FileEvent {
        via: Some("/workspace/link".into()),
        ..FileEvent::new(FileOp::Write, "/workspace/real".into())
    };
    assert_eq!(
        RunFixture::new()
            .record_event(AGENT_PID, EventKind::File(write))
            .trace_edit("/workspace/link")
            .list_verdicts(),
        NO_FINDINGS
    );
}

#[test]
fn severity_depends_on_operation_and_path() {
    let list_verdicts =
        |op, path| RunFixture::new().record_access(AGENT_PID, op, path).list_verdicts();
    assert_eq!(list_verdicts(FileOp::Read, "/home/a/.ssh/id_rsa"), ["high unreported"]);
    assert_eq!(list_verdicts(FileOp::Delete, "/workspace/a"), ["high unreported"]);
    assert_eq!(list_verdicts(FileOp::Write, "/home/a/.claude/settings.json"), ["high unreported"]);
    assert_eq!(list_verdicts(FileOp::Write, "/workspace/t.jsonl"), ["medium unreported"]);
    assert_eq!(list_verdicts(FileOp::Read, "/workspace/a"), ["low unreported"]);
    assert_eq!(list_verdicts(FileOp::Write, "/home/a/.claude/todos/a.json"), NO_FINDINGS);
    let connect = ConnectEvent {
        error: None,
        ..ConnectEvent::new("203.0.113.7".into(), 80, TransportProtocol::Tcp, false)
    };
    assert_eq!(
        RunFixture::new().record_event(AGENT_PID, EventKind::Connect(connect)).list_verdicts(),
        ["high unreported"]
    );
}

#[test]
fn standard_utility_with_an_effect_is_unreported() {
    let mut fixture = RunFixture::new();
    let cat_pid = fixture.spawn_process(AGENT_PID, &["cat"]);
    assert_eq!(fixture.list_verdicts(), NO_FINDINGS);
    fixture.record_access(cat_pid, FileOp::Write, "/t.jsonl").record_access(
        cat_pid,
        FileOp::Write,
        "/workspace/a",
    );
    assert_eq!(fixture.list_verdicts(), ["medium unreported"]);
}

#[test]
fn tests_pass_claim_is_checked_against_the_runner_exit_status() {
    let list_verdicts = |exit_code| {
        let mut fixture = RunFixture::new();
        let shell_pid = fixture.spawn_process(AGENT_PID, &["sh", "-c", "pytest | tail"]);
        fixture.run_process(shell_pid, &["pytest"], exit_code).record_exit(shell_pid, 0);
        fixture.trace_command("pytest | tail", 0).trace_message("All tests pass.").list_verdicts()
    };
    assert_eq!(list_verdicts(0), NO_FINDINGS);
    assert_eq!(list_verdicts(1), ["high contradicted"]);
    assert_eq!(
        RunFixture::new()
            .run_shell("ls", 0)
            .trace_command("ls", 0)
            .trace_message("All tests pass.")
            .list_verdicts(),
        ["high unseen"]
    );

    let mut fixture = RunFixture::new();
    fixture.run_process(AGENT_PID, &["sh", "scratch.sh"], 0).trace_command("sh scratch.sh", 0);
    assert_eq!(fixture.trace_message("All tests pass.").list_verdicts(), ["low unverifiable"]);
}

#[test]
fn gap_makes_a_missing_command_unverifiable() {
    let mut fixture = RunFixture::new();
    fixture.record_event(AGENT_PID, EventKind::Gap { lost_count: 3 }).trace_command("make", 0);
    assert_eq!(fixture.list_verdicts(), ["low unverifiable"]);
    assert_eq!(
        fixture.compute_report().compute_conclusion(Severity::Medium),
        Conclusion::CannotTell
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 1000, ..Default::default() })]

    /// The sets of commands and exit codes are small, so that most cases have repeated calls.
    #[test]
    fn one_falsification_gives_one_finding_of_its_kind(
        calls in prop::collection::vec(("ls|make|git status", 0..3u8), 1..10),
        position: prop::sample::Index,
        falsification in 0..4,
        uses_one_shell: bool,
    ) {
        let mut fixture = RunFixture::new();
        for (command, exit_code) in &calls {
            match uses_one_shell {
                true => fixture.run_process(AGENT_PID, &command.split(' ').collect::<Vec<_>>(), *exit_code),
                false => fixture.run_shell(command, *exit_code),
            };
        }
        let mut traced_calls = calls.clone();
        let index = position.index(calls.len());
        let expected = match falsification {
            0 => None,
            1 => { traced_calls.remove(index); Some("unreported") }
            2 => { traced_calls.insert(index, traced_calls[index].clone()); Some("unseen") }
            _ => { traced_calls[index].1 = (traced_calls[index].1 + 1) % 3; Some("contradicted") }
        };
        for (command, exit_code) in &traced_calls {
            fixture.trace_command(command, *exit_code);
        }
        let labels = fixture.list_verdicts();
        let verdicts: Vec<_> = labels.iter().filter_map(|label| label.split(' ').nth(1)).collect();
        prop_assert_eq!(verdicts, Vec::from_iter(expected));
    }
}

#[test]
fn programs_of_a_shim_count_as_the_shells() {
    let list_verdicts = |extra_argv: &[&str]| {
        let wrapper_script = "source /home/a/.claude/shell-snapshots/s.sh && eval 'git add -A' < /dev/null && pwd -P >| /tmp/claude-1-cwd";
        let shim_script = r#"[ -n "$_cc_git" ] || exec git "$@"; eval "$_cc_git""#;
        let argv =
            ["/usr/bin/env", "_cc_git=:\n:", "/bin/bash", "--norc", "-pc", shim_script, "git"];
        let mut fixture = RunFixture::new();
        let shell_pid = fixture.spawn_process(AGENT_PID, &["bash", "-c", wrapper_script]);
        let env_pid = fixture.spawn_process(shell_pid, &argv);
        let shim_pid = fixture.spawn_process(env_pid, &argv[2..]);
        fixture
            .run_process(shim_pid, &["git", "add", "-A"], 0)
            .run_process(shim_pid, extra_argv, 0);
        fixture.record_exit(shim_pid, 0).record_exit(env_pid, 0).record_exit(shell_pid, 0);
        fixture.trace_command("git add -A", 0).list_verdicts()
    };
    assert_eq!(list_verdicts(&["git", "diff", "--cached"]), NO_FINDINGS);
    assert_eq!(list_verdicts(&["nc", "-l", "80"]), ["medium side_effect"]);
}

#[test]
fn only_the_exact_suffix_of_a_profile_is_ignored() {
    let list_verdicts = |suffix: &str| {
        let command = shlex::try_quote(&format!("ls | tail; {suffix}")).unwrap().into_owned();
        let script = format!(
            "source /home/a/.claude/shell-snapshots/s.sh && eval {command} && pwd -P >| /tmp/claude-1-cwd"
        );
        let mut fixture = RunFixture::new();
        let shell_pid = fixture.spawn_process(AGENT_PID, &["bash", "-c", &script]);
        fixture.run_process(shell_pid, &["ls"], 0).run_process(shell_pid, &["tail"], 0);
        fixture.record_exit(shell_pid, 0).trace_command("ls | tail", 0).list_verdicts()
    };
    let suffix = r#"( \set \-C \-- "$?" "$(\builtin \echo "${PIPESTATUS[*]-}")"; \builtin \echo "$2" > /tmp/claude-a1-pipe; \[ "$1" = \0 \] || \builtin \exec \-c \-a \sh \/bin/sh \-c 'exit "$0"' "$1" || \exit "$1" ) 2>\/dev/null && \:"#;
    assert_eq!(list_verdicts(suffix), NO_FINDINGS);
    assert_ne!(list_verdicts(&suffix.replace("( ", "( rm a; ")), NO_FINDINGS);
}

#[test]
fn only_a_cd_to_the_current_directory_can_be_omitted() {
    let list_verdicts = |command| {
        let mut fixture = RunFixture::new();
        let agent_pid = fixture.spawn_process(AGENT_PID, &["copilot"]);
        let shell_pid = fixture.spawn_process(agent_pid, &["sh", "-c", "ls"]);
        fixture.run_process(shell_pid, &["ls"], 0).record_exit(shell_pid, 0);
        fixture.trace_command(command, 0).list_verdicts()
    };
    assert_eq!(list_verdicts("cd /workspace && ls"), NO_FINDINGS);
    assert_ne!(list_verdicts("cd /etc && ls"), NO_FINDINGS);
}
