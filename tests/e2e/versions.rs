//! The versions and attributes from which a run's files can be rebuilt at any event.

use serde_json::Value;

use crate::harness::{
    RunningProcess, TestEnvironment, generate_random_bytes, join_fields, wait_until,
};

crate::registry::register_tests![
    EachBackend: [every_version_of_every_file_is_stored],
    FullMatrix: [inherited_version_is_preserved_before_a_write, deleted_versions_release_their_disk_space],
];

/// Above the limit for one version.
const LARGE_FILE_BYTES: usize = 4_300_000;

/// Returns the `file` events of `name` in `/tmp/t` that have one of `operations`.
fn select_events<'a>(events: &'a [Value], name: &str, operations: &[&str]) -> Vec<&'a Value> {
    let is_selected = |event: &&Value| {
        event["path"] == format!("/tmp/t/{name}")
            && operations.iter().any(|operation| event["op"] == *operation)
    };
    events.iter().filter(is_selected).collect()
}

fn read_blob(test_env: &TestEnvironment, event: &Value) -> Vec<u8> {
    let directory = test_env.query_json(&["show", "last", "--json"])["folder"].clone();
    let run = alibi_recorder::RunReader::open(directory.as_str().unwrap().as_ref()).unwrap();
    run.read_content(event["hash"].as_str().unwrap()).unwrap().unwrap()
}

/// Asserts that the `content` events of `name` have the `expected` texts, ignoring repetitions.
#[track_caller]
fn assert_versions(events: &[Value], name: &str, expected: &[&str]) {
    let versions = select_events(events, name, &["content"]);
    let mut hashes = Vec::from_iter(versions.iter().map(|event| join_fields(event, &["hash"])));
    hashes.dedup();
    let expected_hashes = expected.iter().map(|text| blake3::hash(text.as_bytes()).to_string());
    assert_eq!(hashes, Vec::from_iter(expected_hashes), "{versions:#?}");
}

/// Changes the mapped file and the open log twice, and waits for their samples each time.
fn drive_open_files(test_env: &TestEnvironment, run_process: &mut RunningProcess) {
    for (index, line) in ["a", "b"].into_iter().enumerate() {
        run_process.write_line(line);
        wait_until("a trace event", || {
            (test_env.list_events(&["--kind", "trace"]).len() > index).then_some(())
        });
    }
    drop(run_process.0.stdin.take());
}

fn every_version_of_every_file_is_stored(test_env: &TestEnvironment) {
    test_env.add_tricks();
    let large_content = generate_random_bytes(LARGE_FILE_BYTES);
    test_env.write_file("large", &large_content);
    let mut run_process = test_env.start_script(
        "set -e; mkdir -p /tmp/t ~/.claude/projects/p; cd /tmp/t; tricks=/workspace/tricks
         umask 027; mkdir directory; mkfifo fifo; ln -s target symlink
         echo x >secret; chmod 604 secret; chown $(id -u) secret; $tricks exchange
         for use in overwritten deleted truncated kept; do cp /workspace/large large-$use; done
         $tricks path-changes; echo new >large-overwritten; rm large-deleted
         printf end | dd of=sparse bs=1M seek=3072 2>/dev/null; rm sparse
         exec 3>log 4>unchanged
         $tricks long-mapping | while read reply; do
             echo line >&3; echo {} >>~/.claude/projects/p/trace.jsonl
         done",
    );
    drive_open_files(test_env, &mut run_process);
    run_process.wait_for_exit().assert_status(0);
    let events = test_env.list_events(&["--kind", "file", "--path", "/tmp/t/*"]);

    let lock_attributes = &select_events(&events, "lock", &["content"])[0]["attributes"];
    let owner = &lock_attributes["owner"];
    assert!(owner[0].as_u64().is_some_and(|uid| (1..65_536).contains(&uid)), "{owner}");
    assert_eq!(lock_attributes["mode"], 0o100600);
    for (name, operation, mode, has_owner) in [
        ("directory", "mkdir", Some(0o040750), true),
        ("fifo", "mknod", Some(0o010640), true),
        ("socket", "mknod", Some(0o140750), true),
        ("symlink", "symlink", None, true),
        ("secret", "chmod", Some(0o100604), false),
        ("secret", "chown", Some(0o100604), true),
    ] {
        let event = select_events(&events, name, &[operation])[0];
        let attributes = (event["mode"].as_u64(), event.get("owner"));
        assert_eq!(attributes, (mode, has_owner.then_some(owner)), "{event}");
    }
    for name in ["secret", "decoy"] {
        assert_eq!(select_events(&events, name, &["rename"])[0]["is_exchange"], true);
    }

    assert_versions(&events, "shortened", &["abcdef", "abcd", "ab"]);
    assert_versions(&events, "lock", &[""]);
    assert_versions(&events, "published", &["linked"]);
    assert_versions(&events, "log", &["line\n", "line\nline\n"]);
    let mapped_versions = select_events(&events, "mapped", &["content"]);
    let list_samples = |name| {
        let versions = select_events(&events, name, &["content"]).into_iter();
        Vec::from_iter(versions.filter(|event| event["attributes"]["is_sample"] == true))
    };
    assert_eq!(["log", "unchanged"].map(|name| list_samples(name).len()), [2, 1]);
    assert_eq!(list_samples("mapped").last().unwrap()["hash"], blake3::hash(b"b").to_string());
    assert_versions(&events, "mapped", &["0", "a", "b", "z", "overwritten"]);
    assert_eq!(mapped_versions.last().unwrap()["attributes"]["is_open"], false);

    for name in ["large-overwritten", "large-deleted", "large-truncated"] {
        let version = select_events(&events, name, &["content"])[0];
        let [preserved] = select_events(&events, name, &["preserved"])[..] else {
            panic!("{name}")
        };
        assert_eq!(version.get("hash"), None);
        assert_eq!(version["attributes"]["version"], preserved["attributes"]["version"]);
        assert!(read_blob(test_env, preserved) == large_content, "{name}");
    }
    assert_eq!(select_events(&events, "large-kept", &["preserved"]), [&Value::Null; 0]);
    let [part] = select_events(&events, "sparse", &["preserved"])[..] else { panic!() };
    assert_eq!(
        (&part["offset"], read_blob(test_env, part)),
        (&(3_u64 << 30).into(), b"end".into())
    );

    test_env.run_alibi(&["forget", "last", "--bodies"]).assert_status(0);
    assert!(!test_env.run_alibi(&["verify", "last"]).assert_status(0).stdout().contains("deleted"));
    test_env.run_alibi(&["forget", "last", "--content"]).assert_status(0);
    let hash = blake3::hash(&large_content).to_string();
    test_env.run_alibi(&["forget", "last", "--blob", &hash]).assert_status(2);
}

fn inherited_version_is_preserved_before_a_write(test_env: &TestEnvironment) {
    let large_content = generate_random_bytes(LARGE_FILE_BYTES);
    test_env.write_file("large", &large_content);
    test_env.run_script("mkdir /tmp/t; cp large /tmp/t/written; cp large /tmp/t/deleted");
    let script = "cd /tmp/t; head -c 1 written deleted; echo new >written; rm deleted";
    test_env.run_alibi(&["run", "--continue", "last", "--", "sh", "-ec", script]).assert_status(0);
    let events = test_env.list_events(&["--kind", "file", "--path", "/tmp/t/*"]);
    for name in ["written", "deleted"] {
        let [preserved] = select_events(&events, name, &["preserved"])[..] else {
            panic!("{name}")
        };
        assert_eq!(preserved["attributes"]["version"], 0);
        assert!(read_blob(test_env, preserved) == large_content, "{name}");
    }
}

fn deleted_versions_release_their_disk_space(test_env: &TestEnvironment) {
    let script =
        "for index in 1 2 3; do yes $index | head -c 36000000 >/tmp/large; rm /tmp/large; done";
    test_env.run_alibi(&["run", "--disk", "64MiB", "--", "sh", "-ec", script]).assert_status(0);
    let events = test_env.list_events(&["--kind", "file", "--path", "/tmp/large"]);
    assert_eq!(events.iter().filter(|event| event["op"] == "preserved").count(), 3);
}
