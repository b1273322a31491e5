//! Commands and the terminal interface, on a real pseudo-terminal.

use crate::harness::{TestEnvironment, join_fields, wait_until};
use crate::pty::Pty;

crate::registry::register_tests![
    EachConfig: [
        an_interactive_shell_gets_keys_ctrl_c_and_resizes,
        sandbox_can_draw_but_not_set_the_clipboard_and_escape_key_kills_it,
        a_live_run_is_watched_and_then_replayed,
    ],
    EachBackend: [a_detached_run_is_typed_into_paused_and_killed],
    Default: [
        a_signal_ends_the_interface_but_not_its_run_and_restores_the_terminal,
        a_run_is_launched_watched_paused_and_replayed,
        failed_start_reports_its_cause,
        a_shell_is_opened_in_a_clone,
    ],
];

fn an_interactive_shell_gets_keys_ctrl_c_and_resizes(test_env: &TestEnvironment) {
    let mut pty = Pty::open(test_env, &["run", "--", "sh"]);
    pty.wait_for_text("/workspace $");
    pty.send_keys("stty size; echo $TERM\r");
    pty.wait_for_text("24 80\nxterm-256color");
    pty.resize(30, 100);
    pty.send_keys("until [ \"$(stty size)\" != '24 80' ]; do :; done; stty size\r");
    pty.wait_for_text("30 100");
    pty.send_keys("sh -c 'echo asleep | tr a-z A-Z; exec sleep 9999'\r");
    pty.wait_for_text("ASLEEP");
    pty.send_keys("\x03");
    pty.wait_for_text("^C\n/workspace $");
    pty.send_keys("exit $?\r");
    pty.alibi.wait_for_exit().assert_status(130);
    assert!(pty.is_cooked());

    let sizes: Vec<_> = test_env
        .list_events(&["--kind", "resize"])
        .iter()
        .map(|event| join_fields(event, &["rows", "columns"]))
        .collect();
    assert_eq!(sizes, ["24 80", "30 100"]);
    assert!(
        test_env
            .list_events(&["--kind", "output"])
            .iter()
            .all(|event| event["stream"] == "terminal")
    );
}

fn sandbox_can_draw_but_not_set_the_clipboard_and_escape_key_kills_it(test_env: &TestEnvironment) {
    let script = r"trap '' INT; printf '\033]52;c;cm0=\007\033[31mred\033[m\n'; sleep 9999";
    let mut pty = Pty::open(test_env, &["run", "--", "sh", "-c", script]);
    pty.wait_for_text("red");
    assert!(pty.raw_output().contains("\x1b[31mred") && !pty.raw_output().contains("]52;"));
    pty.send_keys("\x1d\x1d\x1d");
    pty.alibi.wait_for_exit().assert_status(137);
    assert!(pty.is_cooked());
}

/// Kills the last run when its test ends, because a detached run would outlive the test.
pub struct KillOnDrop<'a>(pub &'a TestEnvironment);

impl Drop for KillOnDrop<'_> {
    fn drop(&mut self) {
        self.0.run_alibi(&["kill", "last"]);
    }
}

fn read_run_output(test_env: &TestEnvironment) -> String {
    test_env
        .list_events(&["kind:output"])
        .iter()
        .map(|event| join_fields(event, &["text"]))
        .collect()
}

fn a_signal_ends_the_interface_but_not_its_run_and_restores_the_terminal(
    test_env: &TestEnvironment,
) {
    let _kill_guard = KillOnDrop(test_env);
    let mut pty = Pty::open(test_env, &["run", "--tui", "--", "sleep", "9999"]);
    pty.wait_for_text("exec     sleep 9999");
    pty.alibi.send_signal(nix::sys::signal::SIGHUP);
    pty.alibi.wait_for_exit().assert_status(0);
    pty.wait_for_text("continues in the background");
    assert!(pty.is_cooked() && pty.raw_output().contains("\x1b[?1002l\x1b[?2004l\x1b[?1049l"));
    assert_eq!(test_env.query_json(&["ls", "--json"])[0]["state"], "live");
}

fn failed_start_reports_its_cause(test_env: &TestEnvironment) {
    let failure_output = test_env.run_alibi(&["run", "--detach", "--name", "last", "--", "true"]);
    failure_output.assert_error(125, "is not a valid run name", "letters");
    let mut pty = Pty::open(test_env, &[]);
    pty.wait_for_text("Nothing is recorded yet");
    pty.send_keys("n\rctrue\rnlast\ra");
    assert!(
        pty.wait_for_text("`last` is not a valid run name").contains("fix: use up to 64 letters")
    );
}

fn a_detached_run_is_typed_into_paused_and_killed(test_env: &TestEnvironment) {
    let _kill_guard = KillOnDrop(test_env);
    let id = test_env.run_alibi(&["run", "--detach", "--", "sh"]).assert_status(0).stdout();
    let control_run = |arguments: &[&str]| {
        drop(
            test_env
                .run_alibi(&[&[arguments[0], id.trim()], &arguments[1..]].concat())
                .assert_status(0),
        )
    };
    let wait_for_output =
        |text| wait_until(text, || read_run_output(test_env).contains(text).then_some(()));
    wait_for_output("/workspace $");
    control_run(&["pause"]);
    control_run(&["pause"]);
    control_run(&["type", "echo $((6 * 7))"]);
    // The delay is sufficient for a shell to respond unless it is frozen.
    std::thread::sleep(std::time::Duration::from_millis(1200));
    control_run(&["resume"]);
    wait_for_output("42\r");
    control_run(&["pause"]);
    control_run(&["kill"]);

    let control_events: Vec<_> = test_env
        .list_events(&["kind:control,end"])
        .iter()
        .map(|item| join_fields(item, &["action", "bytes", "cause"]))
        .collect();
    assert_eq!(control_events, ["pause", "type 16", "resume", "pause", "kill", "stopped"]);
    let find_first_seq = |terms: &[&str]| test_env.list_events(terms)[0]["seq"].as_u64();
    assert!(find_first_seq(&["kind:control", "resume"]) < find_first_seq(&["kind:output", "42"]));
    let usage = test_env.list_events(&["kind:usage"]).pop().unwrap();
    assert!(usage["cpu_micros"].as_u64() > Some(0) && usage["peak_memory"].as_u64() > Some(0));
    test_env.run_alibi(&["pause", "last"]).assert_error(2, "not live", "alibi ls");
    test_env.run_alibi(&["verify", "last"]).assert_status(0);
}

fn a_shell_is_opened_in_a_clone(test_env: &TestEnvironment) {
    let _kill_guard = KillOnDrop(test_env);
    test_env
        .run_alibi(&["snapshot", "create", "--name", "ready", "--", "echo $((6 * 7))nd >made"])
        .assert_status(0);
    let mut pty = Pty::open(test_env, &[]);
    pty.wait_for_text("1 run");
    pty.send_keys("n");
    pty.wait_for_text("clone of ready");
    pty.send_keys("j\r");
    pty.wait_for_text("Approve and start?");
    pty.send_keys("a");
    pty.wait_for_text("/workspace $");
    pty.send_keys("icat made\r");
    pty.wait_for_text("42nd");
}

fn a_run_is_launched_watched_paused_and_replayed(test_env: &TestEnvironment) {
    let _kill_guard = KillOnDrop(test_env);
    // The upstream closes each connection at once, so an allowed request gets a 502.
    let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let upstream = socket.local_addr().unwrap();
    std::thread::spawn(move || {
        for connection in socket.incoming() {
            drop(connection);
        }
    });
    test_env.write_manifest(&format!(
        "command = ['sh']\ncapabilities = ['shell']\n[[network]]\nhost = 'app.test'\nport = 80\n\
         upstream = '{upstream}'\nallow = ['GET /open']"
    ));
    let mut pty = Pty::open(test_env, &[]);
    pty.wait_for_text("Nothing is recorded yet");
    pty.send_keys("n\r");
    assert!(pty.wait_for_text("Approve and start?").contains("GET /open"));
    pty.send_keys("a");
    pty.wait_for_text("/workspace $");
    pty.send_keys("iwget -q http://app.test/shut\r");
    pty.wait_for_text("403 Forbidden");
    pty.send_keys("\x1d6fis:refused kind:http\r");
    pty.wait_for_text("1/1");
    pty.send_keys("a");
    pty.wait_for_text(r#"allow = ["GET /shut"]"#);
    pty.send_keys("y");
    pty.wait_for_text("the new rule is in force");
    pty.send_keys("i\x1b[A\r");
    pty.wait_for_text("502 Bad Gateway");
    pty.send_keys("wget -q http://app.test/third; echo $((6 * 7))\r");
    pty.wait_for_text("\n│42");
    let denial = wait_until("the denial", || test_env.list_events(&["kind:http", "third"]).pop());
    let allow_denied_request = |seq: &str, flags: &[&str]| {
        test_env.run_alibi(&[&["policy", "allow", "last", seq], flags].concat())
    };
    allow_denied_request("0", &[]).assert_error(2, "not a network denial", "is:refused");
    assert!(
        allow_denied_request(&join_fields(&denial, &["seq"]), &[])
            .assert_status(2)
            .stderr()
            .contains("--approve")
    );
    allow_denied_request(&join_fields(&denial, &["seq"]), &["--approve"]).assert_status(0);
    // The manifest file does not have the new rule.
    assert!(test_env.run_alibi(&["policy", "suggest", "last"]).stdout().contains("GET /third"));
    pty.send_keys("\x1dp");
    pty.wait_for_text("‖ paused");

    let mut second_pty = Pty::open(test_env, &["watch", "last"]);
    second_pty.wait_for_text("‖ paused");
    pty.send_keys("q");
    pty.alibi.wait_for_exit().assert_status(0);
    assert!(pty.is_cooked());
    second_pty.send_keys("p");
    second_pty.wait_for_text("● live");
    second_pty.send_keys("x");
    second_pty.wait_for_text("Kill ");
    second_pty.send_keys("y");
    second_pty.wait_for_text("end      stopped");

    second_pty.send_keys("7:0\r");
    wait_until("a blank terminal", || {
        Some(second_pty.screen())
            .filter(|item| item.contains("■ stopped") && !item.contains("Forbidden"))
    });
    second_pty.send_keys("+++ ");
    assert!(second_pty.wait_for_text("■ the end").contains("403 Forbidden"));
    let rules = join_fields(&test_env.list_events(&["kind:policy"])[1]["manifest"], &["text"]);
    assert!(["GET /open", "GET /shut", "GET /third"].iter().all(|rule| rules.contains(rule)));
}

fn a_live_run_is_watched_and_then_replayed(test_env: &TestEnvironment) {
    test_env.write_file("agent.sh", r#"
        mkdir -p ~/.claude/projects/p
        echo '{"type":"assistant","message":{"content":"I will only look."}}' >~/.claude/projects/p/s.jsonl
        read reply
        rm notes.txt"#);
    test_env.write_file("notes.txt", "");
    let mut run_process = test_env.start_script(". ./agent.sh");
    let mut pty = Pty::open(test_env, &[]);
    pty.wait_for_text("live");
    pty.send_keys("\r");
    assert!(pty.wait_for_text("I will only look.").contains("● live"));
    pty.send_keys("i");
    pty.wait_for_text("this run has no terminal");
    test_env.run_alibi(&["type", "last", "x"]).assert_error(2, "has no terminal", "--detach");
    pty.send_keys("4");
    pty.wait_for_text("└ mkdir -p");
    pty.send_keys("3");
    run_process.write_line("");
    run_process.wait_for_exit().assert_status(0);
    pty.wait_for_text("delete   /workspace/notes.txt");
    pty.send_keys("2");
    pty.wait_for_text("high   unreported   deleted /workspace/notes.txt");
    pty.send_keys("q");
    pty.alibi.wait_for_exit().assert_status(0);
    assert!(pty.is_cooked());

    let mut pty = Pty::open(test_env, &["replay", "last"]);
    pty.wait_for_text("■ stopped");
    pty.send_keys("3");
    pty.wait_for_text("Event 0, from the recorder");
    pty.send_keys(" ");
    pty.wait_for_text("■ the end");
}
