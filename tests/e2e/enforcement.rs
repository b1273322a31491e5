//! Operations that the manifest does not allow are denied, and each denial is recorded.

use crate::harness::{CommandExt, CommandOutput, TestEnvironment, join_fields};

crate::registry::register_tests![
    EachBackend: [mount_is_read_only_and_artifact_is_collected, exec_requires_shell_capability, workspace_write_requires_filesystem_capability, skills_require_capability_and_are_read_only, memory_persists_only_with_capability],
    Default: [undeclared_compaction_is_a_finding, parent_of_read_only_directory_cannot_be_renamed],
];

pub fn run_approved_script(test_env: &TestEnvironment, script: &str) -> CommandOutput {
    test_env.run_alibi(&["run", "-q", "--approve", "--", "sh", "-c", script])
}

pub fn list_denials(test_env: &TestEnvironment) -> Vec<String> {
    test_env
        .list_events(&["--kind", "denied"])
        .iter()
        .map(|event| join_fields(event, &["op", "path", "rule"]))
        .collect()
}

fn mount_is_read_only_and_artifact_is_collected(test_env: &TestEnvironment) {
    let test_env = &test_env.with_own_cache();
    test_env.write_file("../deal/terms", "the price is CONFIDENTIAL\n");
    test_env.write_manifest(
        r#"capabilities = ["shell", "filesystem"]
        artifacts = ["report/summary.md"]
        [workspace]
        data-room = { mount = "deal" }
        report = { dir = true, access = "write" }"#,
    );
    let denied_operations = [
        ("echo x >>data-room/terms", "write /workspace/data-room/terms"),
        ("echo x >data-room/new", "write /workspace/data-room/new"),
        ("chmod 777 data-room/terms", "chmod /workspace/data-room/terms"),
        ("chown 1000 data-room/terms", "chown /workspace/data-room/terms"),
        ("touch data-room/terms", "attributes /workspace/data-room/terms"),
        ("mkfifo data-room/pipe", "create /workspace/data-room/pipe"),
        ("mv data-room/terms data-room/old", "rename /workspace/data-room/terms"),
        ("mv data-room elsewhere", "rename /workspace/data-room"),
        ("ln data-room/terms report/link", "link /workspace/data-room/terms"),
        ("unlink data-room/terms", "delete /workspace/data-room/terms"),
        ("ln -s /workspace/data-room /tmp/l; echo x >/tmp/l/terms", "write /tmp/l/terms"),
    ];
    let attempt_script: String = denied_operations
        .iter()
        .map(|(attempt, _)| format!("({attempt}) 2>&- && echo allowed\n"))
        .collect();
    let script = format!(
        "{attempt_script} cp data-room/terms report/copy; wc -w <data-room/terms >report/summary.md"
    );
    let output = test_env.run_alibi(&[
        "run",
        "-q",
        "--approve",
        "--mount",
        "deal=../deal",
        "--",
        "sh",
        "-c",
        &script,
    ]);
    assert_eq!(output.assert_status(0).stdout(), "");
    let denials = list_denials(test_env);
    for (_, denial) in denied_operations {
        assert!(
            denials.iter().any(|line| line.starts_with(&format!("{denial} "))),
            "no {denial} in {denials:#?}"
        );
    }
    assert!(denials[0].ends_with(" workspace.data-room"));

    test_env.run_alibi(&["artifacts", "last", "-o", "../out"]).assert_status(0);
    assert_eq!(test_env.run_on_host("cat ../out/report/summary.md"), "4\n");
    let patch = test_env.run_alibi(&["patch", "last"]).assert_status(0).stdout();
    assert!(patch.contains("report/summary.md") && !patch.contains("CONFIDENTIAL"), "{patch}");
    let mut search = test_env.create_command("grep");
    search
        .args(["-rl", "price is CONFIDENTIAL"])
        .arg(test_env.store_directory())
        .arg(test_env.cache_directory())
        .run_to_completion()
        .assert_status(1);
}

fn parent_of_read_only_directory_cannot_be_renamed(test_env: &TestEnvironment) {
    test_env.write_file("ci/flows/test.yml", "");
    test_env.write_manifest("capabilities = ['shell', 'filesystem']\n[workspace]\n'.' = { copy = '.', access = 'write' }\n'ci/flows' = { copy = 'ci/flows' }");
    run_approved_script(test_env, "touch ci/new && ! mv ci aside && ! touch ci/flows/test.yml")
        .assert_status(0);
}

fn exec_requires_shell_capability(test_env: &TestEnvironment) {
    test_env.add_tricks();
    test_env.write_file("agent.sh", "#!/usr/bin/env sh\necho up; ls -d /; ./tricks clock >/dev/null && echo ran; /lib64/ld-* /bin/true && echo ran; true");
    for (capabilities, expected_stdout) in [("", "up\n"), ("'shell'", "up\n/\nran\nran\n")] {
        test_env
            .write_manifest(&format!("command = ['./agent.sh']\ncapabilities = [{capabilities}]"));
        assert_eq!(
            test_env.run_alibi(&["run", "--approve"]).assert_status(0).stdout(),
            expected_stdout
        );
        assert_eq!(
            list_denials(test_env)
                .first()
                .is_some_and(|line| line == "execute /bin/ls capabilities.shell"),
            capabilities.is_empty()
        );
    }
    test_env.write_manifest("");
    test_env.run_alibi(&["run", "--approve", "./tricks", "memfd"]).assert_status(0);
    assert_eq!(test_env.list_events(&["--kind", "exec"]).len(), 1);
}

fn workspace_write_requires_filesystem_capability(test_env: &TestEnvironment) {
    test_env.write_manifest("");
    run_approved_script(test_env, "echo x >/tmp/a && echo x >~/a || exit 9; echo x >a")
        .assert_status(1);
    assert_eq!(list_denials(test_env), ["write /workspace/a capabilities.filesystem"]);
    test_env.write_manifest("capabilities = ['filesystem']");
    run_approved_script(test_env, "echo x >a").assert_status(0);
}

fn skills_require_capability_and_are_read_only(test_env: &TestEnvironment) {
    test_env.write_file("skills/review/SKILL.md", "");
    let check_script = "cd ~/.claude/skills/review && [ -f SKILL.md ] && ! true >SKILL.md";
    test_env.write_manifest("");
    run_approved_script(test_env, check_script).assert_status(2);
    test_env.write_manifest("skills.copy = 'skills'");
    assert!(
        run_approved_script(test_env, check_script)
            .assert_status(125)
            .stderr()
            .contains("capabilit")
    );
    test_env.write_manifest("capabilities = ['skills']\nskills.copy = 'skills'");
    run_approved_script(test_env, check_script).assert_status(0);
    assert!(list_denials(test_env)[0].ends_with("SKILL.md skills"));
}

fn undeclared_compaction_is_a_finding(test_env: &TestEnvironment) {
    test_env.write_file(
        "trace",
        r#"{"type":"user","message":{"content":"hi"}}
{"type":"system","subtype":"compact_boundary"}
"#,
    );
    for (capabilities, status) in [("", 1), ("'compaction'", 0)] {
        test_env.write_manifest(&format!("traces = ['trace']\ncapabilities = [{capabilities}]"));
        run_approved_script(test_env, ":").assert_status(0);
        assert_eq!(
            test_env
                .run_alibi(&["diff", "last"])
                .assert_status(status)
                .stdout()
                .contains("`compaction`"),
            status == 1
        );
    }
}

fn memory_persists_only_with_capability(test_env: &TestEnvironment) {
    let append_script = "mkdir -p ~/memory/a; ln -sf /etc/passwd ~/memory/link; echo x >>~/memory/a/.env; wc -l <~/memory/a/.env";
    let run_twice =
        || [(); 2].map(|()| run_approved_script(test_env, append_script).assert_status(0).stdout());
    test_env.write_manifest("capabilities = ['shell']");
    assert_eq!(run_twice(), ["1\n", "1\n"]);
    test_env.write_manifest("capabilities = ['shell', 'memory']\nmemory.name = 'notes'");
    assert_eq!(run_twice(), ["1\n", "2\n"]);
    assert_eq!(test_env.run_on_host("cd ../home/memory/*; find . ! -type d"), "./a/.env\n");
    // Another manifest gets a separate memory directory, even with the same `memory.name`.
    test_env.run_on_host("mkdir other; cp alibi.toml other");
    let other = test_env.run_alibi(&[
        "run",
        "-q",
        "--approve",
        "-m",
        "other/alibi.toml",
        "--",
        "sh",
        "-c",
        append_script,
    ]);
    assert_eq!(other.assert_status(0).stdout(), "1\n");
}
