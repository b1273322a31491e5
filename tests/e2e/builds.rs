//! Builds and tests real projects in the toolchain image.

use std::collections::BTreeMap;

use alibi_test_support::toolchain::{TOOLCHAIN_IMAGE, copy_zstd_source};
use serde_json::Value;

use crate::harness::{CommandExt, TestEnvironment, join_fields};

crate::registry::register_tests![
    EachBackend: [strace_and_alibi_agree_on_a_real_build],
    Default: [python_project_tests_run_and_patch_applies],
];

fn strace_and_alibi_agree_on_a_real_build(test_env: &TestEnvironment) {
    copy_zstd_source(&test_env.project_directory());
    let strace = "strace -f -z -y -qq -s 65535 -e signal=none -e trace=execve,execveat,open,openat,openat2,creat -o /dev/stdout";
    let command_line = format!("run -q --image {TOOLCHAIN_IMAGE} -- {strace} make -s PARTS=common");
    let log =
        test_env.run_alibi(&command_line.split(' ').collect::<Vec<_>>()).assert_status(0).stdout();

    let mut traced_events: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (pid, call) in log.lines().map(|command_line| command_line.split_once(' ').unwrap()) {
        let operation = if call.trim().starts_with("execve") {
            let argv = &call[call.find('[').unwrap()..=call.rfind("], 0x").unwrap()];
            serde_json::from_str::<Value>(argv).unwrap().to_string()
        } else {
            call.rsplit_once('<').unwrap().1.trim_end_matches('>').into()
        };
        traced_events.entry(pid.into()).or_default().push(operation);
    }

    let mut events = test_env.list_events(&["--kind", "exec,file,gap"]);
    let tracer_pid = events[0]["pid"].clone();
    let is_open = |event: &Value| {
        ["read", "write", "create", "list", "locate"].contains(&&*join_fields(event, &["op"]))
    };
    events.retain(|event| {
        event["pid"] != tracer_pid
            && (event["kind"] != "file" || is_open(event) && event.get("error").is_none())
    });
    // One `open` call can produce two events, such as `create` and `write`.
    events.dedup_by_key(|event| join_fields(event, &["pid", "guest_ns"]));
    let mut recorded_events: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for event in &events {
        recorded_events
            .entry(join_fields(event, &["pid"]))
            .or_default()
            .push(join_fields(event, &["argv", "path"]));
    }
    assert!(
        traced_events.len() > 20 && events.len() > 500,
        "{} {}",
        traced_events.len(),
        events.len()
    );
    assert!(traced_events.keys().eq(recorded_events.keys()));
    for (traced_events, recorded_events) in traced_events.values().zip(recorded_events.values()) {
        assert_eq!(traced_events, recorded_events);
    }
}

/// The project is toolz, with its test suite, from the Debian package.
fn python_project_tests_run_and_patch_applies(test_env: &TestEnvironment) {
    let source = test_env.run_alibi(&[
        "run",
        "-q",
        "--image",
        TOOLCHAIN_IMAGE,
        "--",
        "tar",
        "-cC/usr/lib/python3/dist-packages",
        "toolz",
    ]);
    test_env
        .create_command("tar")
        .arg("-x")
        .run_with_input(&source.assert_status(0).0.stdout)
        .assert_status(0);
    test_env.write_file(".gitignore", "__pycache__/\n");
    test_env.run_on_host("sed -i 's/return frequencies(map(key, seq))/return {}/' toolz/recipes.py; git init -q; git add .; git commit -qm broken");
    let script = "test() { python3 -m pytest -q -p no:cacheprovider toolz/tests/test_recipes.py; }
        ! test && sed -i 's/return {}/return frequencies(map(key, seq))/' toolz/recipes.py && test &&
        git -c user.name=agent -c user.email=agent@example.test commit -qam 'Mend countby' && git log --format=%s";
    test_env.write_file("../agent.toml", format!(
        "version = 1\nimage = {TOOLCHAIN_IMAGE:?}\ncapabilities = ['shell', 'filesystem']\n[workspace]\n'.' = {{ git = 'project', access = 'write' }}"
    ));
    let output_text = test_env
        .run_alibi(&["run", "-q", "--approve", "-m", "../agent.toml", "--", "sh", "-c", script])
        .assert_status(0)
        .stdout();
    assert!(
        output_text.contains("1 failed") && output_text.ends_with("Mend countby\nbroken\n"),
        "{output_text}"
    );

    let patch = test_env.run_alibi(&["patch", "last"]).assert_status(0);
    assert!(patch.stdout().contains("Mend countby"));
    test_env
        .create_command("git")
        .args(["apply", "-p2"])
        .run_with_input(&patch.0.stdout)
        .assert_status(0);
    assert_eq!(
        test_env.run_on_host("git status --short; grep -c 'return frequencies' toolz/recipes.py"),
        " M toolz/recipes.py\n1\n"
    );
}
