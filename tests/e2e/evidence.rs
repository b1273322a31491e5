//! The events that the guest probes record.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::harness::{CommandExt, TestEnvironment, join_fields};

crate::registry::register_tests![
    EachStartMode: [file_operations_have_resolved_paths_and_results],
    EachConfig: [
        two_thousand_short_processes_are_recorded,
        exec_has_complete_argv_script_and_cwd,
        connection_attempts_are_recorded,
        orphan_keeps_its_parent_and_is_killed_with_the_run,
        event_flood_loses_no_events,
        timestamps_use_the_host_clock,
    ],
];

fn two_thousand_short_processes_are_recorded(test_env: &TestEnvironment) {
    let script = r#"echo $$; i=0
        while [ $i -lt 2000 ]; do
            sh -c "exit $((i % 256))" "child $i" &
            i=$((i + 1))
            [ $((i % 8)) = 0 ] && wait
        done"#;
    // Two vCPUs on one physical CPU spend their time in spinlocks.
    let cpus = std::thread::available_parallelism().unwrap().get().min(2).to_string();
    let mut command = test_env
        .create_alibi_command(&["run", "--quiet", "--cpus", &cpus, "--", "sh", "-c", script]);
    let parent: u64 = command.run_to_completion().assert_status(0).stdout().trim().parse().unwrap();

    let mut events_by_process: HashMap<String, Vec<Value>> = HashMap::new();
    for event in test_env
        .list_events(&["--kind", "fork,exec,exit,gap"])
        .into_iter()
        .filter(|event| event["pid"] != parent)
    {
        events_by_process
            .entry(join_fields(&event, &["pid", "pid_start"]))
            .or_default()
            .push(event);
    }
    let mut actual: Vec<_> = events_by_process
        .values()
        .map(|process_events| {
            process_events
                .iter()
                .map(|event| join_fields(event, &["kind", "ppid", "argv", "code"]))
                .collect::<Vec<_>>()
        })
        .collect();
    let mut expected: Vec<_> = (0..2000)
        .map(|i| {
            let argv = json!(["sh", "-c", format!("exit {}", i % 256), format!("child {i}")]);
            vec![
                format!("fork {parent}"),
                format!("exec {parent} {argv}"),
                format!("exit {}", i % 256),
            ]
        })
        .collect();
    actual.sort();
    expected.sort();
    assert_eq!(actual.len(), 2000);
    for (actual, expected) in actual.iter().zip(&expected) {
        assert_eq!(actual, expected);
    }
}

fn exec_has_complete_argv_script_and_cwd(test_env: &TestEnvironment) {
    test_env.write_file("bin/tool", "#!/bin/sh -e\n");
    test_env.run_script(r#"big=$(printf %0120000d 7); ln -s bin link; cd link; ./tool "" "$(printf 'caf\351')" $big $big $big $big $big $big $big $big $big $big end"#);
    let exec = test_env.list_events(&["--kind", "exec", "--path", "tool"]).remove(0);
    assert_eq!(
        join_fields(&exec, &["exe", "script", "cwd", "truncated"]),
        "/bin/busybox /workspace/bin/tool /workspace/bin"
    );
    let long_argument = format!("{}7", "0".repeat(119_999));
    let argv = [
        &["/bin/sh", "-e", "./tool", "", "caf\u{fffd}e9"][..],
        &[long_argument.as_str(); 10],
        &["end"],
    ]
    .concat();
    assert!(exec["argv"] == json!(argv));
}

fn file_operations_have_resolved_paths_and_results(test_env: &TestEnvironment) {
    test_env.write_file("src/old.txt", "old");
    test_env.run_script(
        "ln -s /workspace/src /tmp/l; cd /tmp/l; cat ../src/old.txt; echo more >>/tmp/l/old.txt; echo new >new.txt; \
         mv /tmp/l/new.txt ../moved.txt; rm /tmp/l/old.txt; cat none.txt; unlink none.txt; mkdir d; rmdir /tmp/l/d; \
         mv ../src ../lib; cd /; unlink etc/hosts; echo >etc/hosts; true",
    );
    let list_file_operations = |glob| -> Vec<_> {
        test_env
            .list_events(&["--kind", "file", "--path", glob])
            .iter()
            .filter(|event| event["op"] != "content" && event["op"] != "original")
            .map(|event| join_fields(event, &["op", "path", "to", "error", "via"]))
            .collect()
    };
    assert_eq!(
        list_file_operations("/workspace/*"),
        [
            "symlink /tmp/l /workspace/src",
            "read /workspace/src/old.txt",
            "write /workspace/src/old.txt /tmp/l/old.txt",
            "create /workspace/src/new.txt",
            "write /workspace/src/new.txt",
            "rename /workspace/src/new.txt /workspace/moved.txt",
            "delete /workspace/src/old.txt",
            "read /workspace/src/none.txt ENOENT",
            "delete /workspace/src/none.txt ENOENT",
            "mkdir /workspace/src/d",
            "rmdir /workspace/src/d",
            "rename /workspace/src /workspace/lib",
        ]
    );
    assert_eq!(
        list_file_operations("/etc/hosts"),
        ["delete /etc/hosts EROFS", "write /etc/hosts EROFS"]
    );
}

/// The VM has no network card, so no packet leaves it.
fn connection_attempts_are_recorded(test_env: &TestEnvironment) {
    test_env.run_script(
        "httpd -p 8080; nc 127.0.0.1 8080 </dev/null; nc ::1 9 </dev/null; nc 203.0.113.7 443; nc 2001:db8::7 443; \
         wget -q http://example.test/; true",
    );
    let connects = test_env.list_events(&["--kind", "connect"]);
    let mut attempts: Vec<_> = connects
        .iter()
        .map(|event| join_fields(event, &["host", "port", "protocol", "allowed", "error"]))
        .collect();
    attempts.dedup();
    assert_eq!(
        attempts,
        [
            "127.0.0.1 8080 tcp true",
            "::1 9 tcp true ECONNREFUSED",
            "203.0.113.7 443 tcp false ENETUNREACH",
            "2001:db8::7 443 tcp false ENETUNREACH",
            "198.18.0.1 53 udp false ENETUNREACH",
        ]
    );
}

fn orphan_keeps_its_parent_and_is_killed_with_the_run(test_env: &TestEnvironment) {
    let output_text = test_env.run_script("mkfifo /tmp/up; sh -c 'echo $$; setsid sh -c \"echo \\$\\$ >/tmp/up; exec sleep 9999\" &'; cat /tmp/up");
    let (parent_pid, orphan_pid) = output_text.trim().split_once('\n').unwrap();
    let process_events = test_env.list_events(&["--pid", orphan_pid, "--kind", "fork,exit"]);
    let process_events: Vec<_> = process_events
        .iter()
        .map(|event| join_fields(event, &["kind", "ppid", "signal"]))
        .collect();
    assert_eq!(process_events, [format!("fork {parent_pid}"), "exit 9".into()]);
}

/// Long paths make the records several times larger than the ring buffer.
fn event_flood_loses_no_events(test_env: &TestEnvironment) {
    test_env.run_script("d=$(printf %0250d 0); d=/tmp/$d/$d/$d/$d/$d/$d; mkdir -p $d; : >$d/f; i=0; while [ $i -lt 20000 ]; do : <$d/f; i=$((i + 1)); done");
    assert_eq!(test_env.list_events(&["--kind", "gap"]), [] as [Value; 0]);
    assert_eq!(
        test_env.run_alibi(&["events", "last", "--path", "f"]).stdout().matches(" read ").count(),
        20_000
    );
}

fn timestamps_use_the_host_clock(test_env: &TestEnvironment) {
    test_env.run_script("echo one; sleep 2; echo two");
    let parse_time =
        |event: &Value| alibi_schemas::Timestamp::parse(event["time"].as_str().unwrap()).unwrap();
    let times: Vec<_> =
        test_env.list_events(&["--kind", "start,output,end"]).iter().map(parse_time).collect();
    assert_eq!(times.len(), 4);
    assert!(
        times[0] <= times[1]
            && times[2].duration_since(times[1]).as_millis() >= 1900
            && times[2].duration_since(times[3]).as_millis() < 1000,
        "{times:?}"
    );
}
