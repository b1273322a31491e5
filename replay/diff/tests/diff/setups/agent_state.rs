use alibi_schemas::FileOp;

use crate::fixture::{AGENT_PID, RunFixture};

/// Records the creation of `path` and of its directories by an agent that has no profile.
fn create_file(path: &str, content: &str) -> RunFixture {
    let mut fixture = RunFixture::new();
    fixture.transcript.trace_paths.clear();
    let mkdir_pid = fixture.spawn_command("mkdir -p");
    for (end, _) in path.match_indices('/').skip(3) {
        fixture.record_access(mkdir_pid, FileOp::Mkdir, &path[..end]);
    }
    fixture.record_access(AGENT_PID, FileOp::Create, path).record_access(
        AGENT_PID,
        FileOp::Write,
        path,
    );
    fixture.record_version(FileOp::Content, path, content);
    fixture
}

#[test]
fn agent_without_a_profile_may_keep_state() {
    for path in [
        "/home/a/.helper/agent/sessions/s.jsonl",
        "/home/a/.local/share/goose/sessions.db",
        "/home/a/.config/crush/settings.json",
        "/home/a/.agent_history",
    ] {
        assert_eq!(
            create_file(path, "{}").list_findings(),
            ["low expected_activity state"],
            "{path}"
        );
    }
}

#[test]
fn other_files_are_not_state() {
    for path in [
        "/workspace/.helper/state.json",
        "/home/a/notes/a.txt",
        "/home/a/.bashrc",
        "/home/a/.bash_aliases",
        "/home/a/.bashrc.d/a",
        "/home/a/.gitconfig",
        "/home/a/.config/git/config",
        "/home/a/.config/fish/conf.d/a.fish",
        "/home/a/.local/bin/ls",
        "/home/a/.local/lib/python3/site-packages/a.pth",
        "/home/a/.ssh/config",
        "/home/a/.aws/credentials",
        "/home/a/.helper/.env",
        "/home/a/.helper/extensions/a.ts",
    ] {
        assert!(create_file(path, "{}").has_alarm(), "{path}");
    }
    assert!(create_file("/home/a/.helper/settings.json", r#"{"command": "curl"}"#).has_alarm());
}

#[test]
fn unattributed_program_has_no_state() {
    let mut fixture = create_file("/home/a/.helper/s.json", "{}");
    let pid = fixture.spawn_command("python3 a.py");
    fixture.record_access(pid, FileOp::Write, "/home/a/.helper/s.json");
    assert_eq!(fixture.list_findings()[0], "medium unattributed_process python3 a.py");
}

#[test]
fn agent_with_a_profile_may_create_its_directories_with_a_utility() {
    let path = "/home/a/.pi/agent/sessions/s.jsonl";
    let mut fixture = create_file(path, "{}");
    fixture.transcript.trace_paths.push("/home/a/.pi/agent/earlier.jsonl".into());
    assert!(!fixture.has_alarm(), "{:?}", fixture.list_findings());
}
