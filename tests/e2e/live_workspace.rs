//! `alibi patch`, `apply` and `sync` while a run is live.

use std::process::Stdio;

use alibi_test_support::toolchain::TOOLCHAIN_IMAGE;
use nix::sys::signal::Signal;

use crate::harness::{RunningProcess, TestEnvironment, generate_random_bytes};
use crate::live_exec::exec_script;
use crate::pty::Pty;

crate::registry::register_tests![
    EachBackend: [sync_merges_and_leaves_only_the_agents_edits_in_the_patch],
    Default: [
        repeated_applies_write_only_what_is_new,
        sync_keeps_the_rules_of_the_start,
        interface_applies_syncs_and_opens_a_shell,
    ],
    FullMatrix: [commits_are_imported_repeatedly, killed_run_remembers_its_syncs_and_applies],
];

/// A run whose command executes each line of its standard input.
struct ScriptedAgent(RunningProcess);

impl ScriptedAgent {
    fn start(test_env: &TestEnvironment, options: &[&str]) -> Self {
        let script = "while read -r line; do eval \"$line\"; echo done $?; done";
        let arguments = [&["run", "-q", "--name", "task"], options, &["--", "sh", "-c", script]];
        let mut command = test_env.create_alibi_command(&arguments.concat());
        let mut agent = Self(RunningProcess(command.stdin(Stdio::piped()).spawn().unwrap()));
        agent.run_line("true");
        agent
    }

    #[track_caller]
    fn run_line(&mut self, line: &str) {
        self.0.write_line(line);
        assert_eq!(self.0.read_line(), "done 0");
    }

    fn finish(mut self) {
        self.0.write_line("exit 0");
        self.0.wait_for_exit().assert_status(0);
    }
}

/// Returns stdout with single spaces between its columns.
#[track_caller]
fn run_command(test_env: &TestEnvironment, arguments: &[&str], status: i32) -> String {
    let stdout = test_env.run_alibi(arguments).assert_status(status).stdout();
    let join_words = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ") + "\n";
    stdout.lines().map(join_words).collect()
}

fn sync_merges_and_leaves_only_the_agents_edits_in_the_patch(test_env: &TestEnvironment) {
    test_env.add_tricks();
    test_env.run_on_host(
        "for name in merged conflict edited removed mode kind; do seq 5 >$name; done; mkdir -p old/inner; echo 1 >old/inner/a",
    );
    let mut agent = ScriptedAgent::start(test_env, &[]);
    assert_eq!(run_command(test_env, &["sync", "task"], 0), "");
    agent.run_line(
        "sed -i 1s/1/agent/ merged conflict; ./tricks inotify >/tmp/events & until [ -s /tmp/events ]; do usleep 50000; done",
    );
    test_env.write_file("large", generate_random_bytes(5 << 19));
    test_env.run_on_host(
        "sed -i 5s/5/host/ merged; sed -i 1s/1/host/ conflict; echo 6 >>edited; rm -r removed old kind; chmod 700 mode
        mkdir -p kind empty; echo 1 >kind/new; ln -s edited link",
    );
    let conflict_line =
        "conflict conflict (both sides have edited it, and the edits do not merge)\n";
    assert_eq!(
        run_command(test_env, &["sync", "task"], 1),
        format!(
            "{conflict_line}updated edited\ndeleted kind\ncreated kind/new\ncreated large\ncreated link\nmerged merged\n\
             updated mode\ndeleted old/inner/a\ndeleted removed\n"
        )
    );
    let script = "find . ! -name . | sort | xargs stat -c '%n %A'; md5sum large link";
    assert_eq!(exec_script(test_env, script), test_env.run_on_host(script));
    assert_eq!(
        exec_script(test_env, "echo $(cat merged conflict)"),
        "agent 2 3 4 host agent 2 3 4 5\n"
    );
    let events = exec_script(test_env, "cat /tmp/events");
    for expected_event in
        [r#""edited" write"#, r#"write "edited""#, r#"delete "removed""#, r#"move "large""#]
    {
        assert!(events.contains(expected_event), "{events}");
    }

    assert_eq!(run_command(test_env, &["sync", "task"], 1), conflict_line);
    assert_eq!(
        run_command(test_env, &["patch", "task", "--stat"], 0),
        "M conflict +1 -1\nM merged +1 -1\n"
    );
    assert_eq!(
        run_command(test_env, &["sync", "task", "--overwrite"], 0),
        "overwritten conflict\n"
    );
    agent.run_line("rm kind/new; seq 5 >edited");
    agent.finish();
    assert_eq!(
        run_command(test_env, &["apply", "task"], 0),
        "M edited +0 -1\nD kind/new +0 -1\nM merged +1 -1\n"
    );
    assert_eq!(
        test_env.run_on_host("echo $(cat merged conflict)"),
        "agent 2 3 4 host host 2 3 4 5\n"
    );
    assert!(
        test_env.list_events(&["--kind", "sync"]).iter().all(|event| event["source"] == "user")
    );
    test_env.run_alibi(&["verify", "task"]).assert_status(0);
    test_env.run_alibi(&["sync", "task"]).assert_error(2, "not live", "alibi ls");
}

fn repeated_applies_write_only_what_is_new(test_env: &TestEnvironment) {
    test_env.run_on_host("seq 9 >a; seq 3 >reverted; seq 3 >discarded");
    let mut agent = ScriptedAgent::start(test_env, &[]);
    agent.run_line(
        "sed -i 1s/1/first/ a; echo 4 | tee -a reverted discarded >temporary; echo 1 >output",
    );
    test_env.run_alibi(&["pause", "task"]).assert_status(0);
    assert!(run_command(test_env, &["patch", "task"], 0).contains("\n+first\n"));
    assert_eq!(run_command(test_env, &["apply", "task"], 0).lines().count(), 5);
    assert_eq!(run_command(test_env, &["apply", "task"], 0), "");
    assert_eq!(run_command(test_env, &["sync", "task"], 0), "");
    test_env.run_alibi(&["resume", "task"]).assert_status(0);

    test_env.run_on_host("sed -i 9s/9/host/ a; seq 3 >discarded");
    agent.run_line(
        "sed -i 1s/first/second/ a; seq 3 >reverted; rm temporary; echo output >.gitignore",
    );
    assert_eq!(
        run_command(test_env, &["apply", "task"], 0),
        "A .gitignore +1 -0\nM a +1 -1\nM reverted +0 -1\nD temporary +0 -1\n"
    );
    let script = "echo $(ls; cat a reverted discarded)";
    assert_eq!(
        test_env.run_on_host(script),
        "a discarded output reverted second 2 3 4 5 6 7 8 host 1 2 3 1 2 3\n"
    );

    // The applied version is the ancestor, so the agent's third edit of one line is no conflict.
    agent.run_line("sed -i 1s/second/third/ a");
    assert_eq!(run_command(test_env, &["sync", "task"], 0), "merged a\nupdated discarded\n");
    agent.finish();
    for _ in 0..2 {
        assert_eq!(run_command(test_env, &["apply", "task"], 0), "M a +1 -1\n");
        assert_eq!(
            test_env.run_on_host(script),
            "a discarded output reverted third 2 3 4 5 6 7 8 host 1 2 3 1 2 3\n"
        );
    }
}

fn sync_keeps_the_rules_of_the_start(test_env: &TestEnvironment) {
    test_env.write_manifest(
        "capabilities = ['shell', 'filesystem']\n[workspace]\n'.' = { copy = '.', access = 'write' }
        docs = { copy = 'docs', access = 'read' }\n'notes.txt' = { copy = 'notes.txt', access = 'read' }",
    );
    test_env.run_on_host(
        "git init -q; mkdir docs; echo '*.log' >.gitignore; echo 1 | tee docs/a notes.txt api.py",
    );
    let mut agent = ScriptedAgent::start(test_env, &["--approve"]);
    let token = ["ghp_", "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF3hJ6"].concat();
    test_env.run_on_host(&format!(
        "echo 2 | tee docs/a docs/b notes.txt build.log; echo PASSWORD=hunter2 >.env; printf 'key = \"{token}\"\\n\\n\\nend\\n' >api.py
        git init -q ../main; cp .env ../main; git -C ../main add .; git -C ../main commit -qm Secret; git clone -q --bare ../main mirror.git"
    ));
    assert_eq!(
        run_command(test_env, &["sync", "task"], 0),
        "updated api.py (without the tokens in it)\nupdated docs/a\ncreated docs/b\nupdated notes.txt\n"
    );
    let script = "cat docs/* notes.txt; grep -rl 'hunter[2]\\|aB3dE6' .; ls -A | xargs; touch docs/b notes.txt 2>&1 | wc -l";
    assert_eq!(
        exec_script(test_env, script),
        "2\n2\n2\n.git .gitignore alibi.toml api.py docs notes.txt\n2\n"
    );
    test_env.run_on_host("echo 3 | tee other.log docs/c");
    assert_eq!(run_command(test_env, &["sync", "task"], 0), "created docs/c\n");
    test_env.run_on_host("git add -f build.log");
    assert_eq!(run_command(test_env, &["sync", "task"], 0), "created build.log\n");

    agent.run_line("sed -i s/end/fixed/ api.py");
    assert_eq!(run_command(test_env, &["apply", "task"], 0), "M api.py +1 -1\n");
    assert_eq!(test_env.run_on_host("cat api.py"), format!("key = \"{token}\"\n\n\nfixed\n"));
    assert_eq!(run_command(test_env, &["sync", "task"], 0), "");
    agent.finish();
    test_env.run_on_host(&format!("! grep -r 'hunter2\\|{token}' ../home"));
}

fn commits_are_imported_repeatedly(test_env: &TestEnvironment) {
    test_env.run_on_host(
        "git init -q -b main; git config user.name a; git config user.email a@example.test; echo 0 >a; git add a; git commit -qm Start",
    );
    let mut agent = ScriptedAgent::start(test_env, &["--image", TOOLCHAIN_IMAGE]);
    let apply_and_list_branches = || {
        test_env.run_alibi(&["apply", "task"]).assert_status(0);
        test_env.run_on_host("git fsck --strict; git for-each-ref --format='%(refname:short) %(subject)' refs/heads/alibi")
    };
    agent.run_line("echo 1 >a; git commit -qam One");
    assert!(run_command(test_env, &["patch", "task"], 0).contains(" One\n"));
    assert_eq!(apply_and_list_branches(), "alibi/task/main One\n");
    agent.run_line("echo 2 >a; git commit -qam Two");
    assert_eq!(apply_and_list_branches(), "alibi/task/main Two\n");
    agent.run_line("git commit -q --amend -m Amended");
    assert_eq!(apply_and_list_branches(), "alibi/task/main Two\nalibi/task/main.2 Amended\n");
    agent.run_line("echo 3 >a; git commit -qam Three");
    agent.finish();
    for _ in 0..2 {
        assert_eq!(apply_and_list_branches(), "alibi/task/main Two\nalibi/task/main.2 Three\n");
    }
    assert_eq!(test_env.run_on_host("cat a"), "3\n");
}

fn killed_run_remembers_its_syncs_and_applies(test_env: &TestEnvironment) {
    test_env.run_on_host("echo 0 | tee synced applied");
    let mut agent = ScriptedAgent::start(test_env, &[]);
    test_env.run_on_host("echo host >synced");
    run_command(test_env, &["sync", "task"], 0);
    agent.run_line("echo 1 >applied");
    run_command(test_env, &["apply", "task"], 0);
    agent.run_line("echo 2 >applied; sync; sleep 2");
    agent.0.send_signal(Signal::SIGKILL);
    agent.0.wait_for_exit();
    assert_eq!(run_command(test_env, &["apply", "task"], 0), "M applied +1 -1\n");
    assert_eq!(test_env.run_on_host("cat synced applied"), "host\n2\n");
}

fn interface_applies_syncs_and_opens_a_shell(test_env: &TestEnvironment) {
    let mut agent = ScriptedAgent::start(test_env, &[]);
    agent.run_line("echo 1 >from-agent");
    test_env.write_file("from-host", "synced-content\n");
    let mut pty = Pty::open(test_env, &["watch", "task"]);
    pty.wait_for_text("live");
    pty.send_keys("S");
    pty.wait_for_text("created     from-host");
    pty.send_keys("\rA");
    pty.wait_for_text("A from-agent");
    assert_eq!(test_env.run_on_host("ls"), "from-host\n");
    pty.send_keys("y");
    pty.wait_for_text("changed 1 file");
    assert_eq!(test_env.run_on_host("cat from-agent"), "1\n");

    pty.send_keys("\r!");
    pty.wait_for_text("(alibi)");
    pty.send_keys("cat from-host\r");
    pty.wait_for_text("synced-content");
    pty.send_keys("exit 3\r");
    pty.wait_for_text("3 Events");
    pty.send_keys("3fexec\r");
    pty.wait_for_text("[user] cat from-host");
    pty.send_keys("q");
    pty.alibi.wait_for_exit().assert_status(0);
    assert!(pty.is_cooked());
}
