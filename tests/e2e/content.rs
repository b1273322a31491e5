//! Captured file versions, as `alibi cat` prints them.

use crate::harness::{CommandExt, TestEnvironment, generate_random_bytes, join_fields};

crate::registry::register_tests![
    EachConfig: [temporary_scripts_are_captured_before_truncation],
    EachBackend: [versions_are_found_by_seq_and_renamed_path, cat_shows_original_version_and_diff, each_exec_has_its_program_hash, program_that_starts_before_its_hash_cannot_change_it],
    Default: [mcp_config_is_captured_when_read, missing_content_is_an_error, stale_content_is_never_printed_as_current],
];

fn read_recorded_file(test_env: &TestEnvironment, arguments: &[&str]) -> String {
    test_env.run_alibi(&[&["cat", "last"], arguments].concat()).assert_status(0).stdout()
}

fn temporary_scripts_are_captured_before_truncation(test_env: &TestEnvironment) {
    let cpus = std::thread::available_parallelism().unwrap().get().min(2).to_string();
    let script = r#"for i in $(seq 25); do
            echo "true $i" >/tmp/s$i; . /tmp/s$i; : >/tmp/s$i
            exec 3>/dev/shm/open$i; echo "true $i" >&3; . /dev/shm/open$i; : >/dev/shm/open$i; exec 3>&-
        done; rm /tmp/s* /dev/shm/*"#;
    test_env.run_alibi(&["run", "--cpus", &cpus, "--", "sh", "-c", script]).assert_status(0);
    for number in 1..=25 {
        for path in [format!("/tmp/s{number}"), format!("/dev/shm/open{number}")] {
            assert_eq!(read_recorded_file(test_env, &[&path]), format!("true {number}\n"));
        }
    }
}

fn versions_are_found_by_seq_and_renamed_path(test_env: &TestEnvironment) {
    test_env.write_file("binary", generate_random_bytes(100_000));
    test_env.run_script("mkdir d; echo one >d/f; cat d/f; sed -i s/one/two/ d/f; mv d e; cp binary copy; rm -r e copy");
    let sed_exec = test_env
        .list_events(&["--kind", "exec", "--path", "busybox"])
        .into_iter()
        .find(|exec| exec["argv"][0] == "sed")
        .unwrap();
    assert_eq!(
        [
            read_recorded_file(test_env, &["d/f", "--at", &sed_exec["seq"].to_string()]),
            read_recorded_file(test_env, &["/workspace/e/f"])
        ],
        ["one\n", "two\n"]
    );
    assert!(
        test_env.run_alibi(&["cat", "last", "copy"]).assert_status(0).0.stdout
            == generate_random_bytes(100_000)
    );
}

fn cat_shows_original_version_and_diff(test_env: &TestEnvironment) {
    for name in ["edited", "replaced", "deleted", "d/moved", "untouched"] {
        test_env.write_file(name, format!("{name}\nkept\n"));
    }
    test_env.run_script("echo more >>edited; sed -i s/replaced/new/ replaced; rm deleted; mv d e; echo x >e/moved; cat untouched; echo y >made");
    let get_diff_body = |name| {
        read_recorded_file(test_env, &[name, "--diff"]).split_once("@@\n").unwrap().1.to_owned()
    };
    assert_eq!(
        ["edited", "replaced", "deleted", "e/moved", "made"].map(get_diff_body),
        [
            " edited\n kept\n+more\n",
            "-replaced\n+new\n kept\n",
            "-deleted\n-kept\n",
            "-d/moved\n-kept\n+x\n",
            "+y\n"
        ]
    );
    assert_eq!(
        [
            read_recorded_file(test_env, &["deleted"]),
            read_recorded_file(test_env, &["edited", "--before"]),
            read_recorded_file(test_env, &["edited", "--at", "0"])
        ],
        ["deleted\nkept\n", "edited\nkept\n", "edited\nkept\n"]
    );
    test_env.run_alibi(&["cat", "last", "untouched", "--before"]).assert_error(
        2,
        "did not change it",
        "alibi events",
    );
    test_env.run_alibi(&["verify", "last"]).assert_status(0);
}

fn each_exec_has_its_program_hash(test_env: &TestEnvironment) {
    test_env.add_tricks();
    let mut program = std::fs::read(test_env.project_directory().join("tricks")).unwrap();
    test_env.write_file("program", &program);
    test_env.write_file("d/moved", &program);
    let script = "cat /bin/busybox; exec >/dev/null; ./program clock; ./tricks patch; ./program clock; ./tricks patch; \
        ./program clock; ./tricks patch-late; mv d e; e/moved clock; cp /bin/busybox /tmp/true; echo >>/tmp/true; /tmp/true; ./tricks memfd";
    let busybox =
        test_env.create_script_command(script).run_to_completion().assert_status(0).0.stdout;
    let list_exec_hashes = |name| -> Vec<_> {
        test_env
            .list_events(&["--kind", "exec", "--path", name])
            .iter()
            .map(|exec| join_fields(exec, &["hash"]))
            .collect()
    };
    let compute_hash = |bytes: &[u8]| blake3::hash(bytes).to_string();
    let original_hash = compute_hash(&program);
    *program.last_mut().unwrap() ^= 1;
    assert_eq!(
        list_exec_hashes("program"),
        [&*original_hash, &compute_hash(&program), &original_hash, "", ""]
    );
    assert_eq!(list_exec_hashes("moved"), [original_hash]);
    assert_eq!(list_exec_hashes("/bin/busybox")[0], compute_hash(&busybox));
    assert_eq!(list_exec_hashes("/tmp/true"), [compute_hash(&[&busybox[..], b"\n"].concat())]);
    assert_eq!(list_exec_hashes("/memfd:*"), [""]);
}

fn program_that_starts_before_its_hash_cannot_change_it(test_env: &TestEnvironment) {
    const PADDING_BYTES: usize = 8_000_000;
    let cpus = std::thread::available_parallelism().unwrap().get().min(2).to_string();
    let script = format!(
        "cat /bin/busybox; for i in 1 2 3; do
             cp /bin/busybox /tmp/true; head -c {PADDING_BYTES} /dev/zero >>/tmp/true
             /tmp/true & /tmp/true; wait; echo >>/tmp/true
         done"
    );
    let output = test_env.run_alibi(&["run", "--cpus", &cpus, "--", "sh", "-ec", &script]);
    let mut program = output.assert_status(0).0.stdout;
    program.resize(program.len() + PADDING_BYTES, 0);
    let execs = test_env.list_events(&["--kind", "exec", "--path", "/tmp/true"]);
    let hashes = Vec::from_iter(execs.iter().map(|exec| join_fields(exec, &["hash"])));
    assert_eq!(hashes, vec![blake3::hash(&program).to_string(); 6]);
}

fn missing_content_is_an_error(test_env: &TestEnvironment) {
    test_env.run_script(
        "echo small >/tmp/big; head -c 5000000 /dev/zero >/tmp/big; echo secret >a; echo public >b",
    );
    test_env.run_alibi(&["cat", "last", "/tmp/big"]).assert_error(
        2,
        "past the limits on size",
        "alibi events",
    );
    test_env.run_alibi(&["cat", "last", "none"]).assert_error(
        2,
        "did not write it",
        "alibi events",
    );

    let get_content_hash = |name| {
        test_env.list_events(&["--path", name]).pop().unwrap()["hash"].as_str().unwrap().to_owned()
    };
    test_env.run_alibi(&["forget", "last", "--blob", &get_content_hash("a")]).assert_status(0);
    test_env.run_alibi(&["cat", "last", "a"]).assert_error(2, "has been deleted", "alibi events");
    assert!(
        test_env
            .run_alibi(&["verify", "last"])
            .assert_status(0)
            .stdout()
            .contains("left out or deleted")
            && read_recorded_file(test_env, &["b"]) == "public\n"
    );

    let directory =
        test_env.query_json(&["show", "last", "--json"])["folder"].as_str().unwrap().to_owned();
    std::fs::write(format!("{directory}/content/{}", get_content_hash("b")), "forged\n").unwrap();
    test_env.run_alibi(&["cat", "last", "b"]).assert_status(2);
    test_env.run_alibi(&["verify", "last"]).assert_status(1);
}

fn stale_content_is_never_printed_as_current(test_env: &TestEnvironment) {
    test_env.add_tricks();
    // `tricks` truncates `secret`, and flips the last bit of `program` through a mapping.
    test_env.write_file("secret", "bbbbbb\n");
    test_env.run_script(
        "for name in program /tmp/secret /tmp/program /tmp/linked /tmp/emptied; do echo bbbbbb >$name; done
         for directory in /workspace /tmp; do cd $directory; /workspace/tricks truncate; /workspace/tricks patch; done
         ln linked alias; echo new >alias; : >emptied",
    );
    assert_eq!(read_recorded_file(test_env, &["program"]), "bbbbbb\x0b");
    assert!(read_recorded_file(test_env, &["secret", "--diff"]).ends_with("-bbbbbb\n"));
    assert_eq!(read_recorded_file(test_env, &["/tmp/program"]), "bbbbbb\x0b");
    test_env.run_alibi(&["cat", "last", "/tmp/linked"]).assert_error(2, "hard link", "--at");
    let earlier_output =
        test_env.run_alibi(&["cat", "last", "/tmp/linked", "--at", "99999"]).assert_status(0);
    assert_eq!(earlier_output.stdout(), "bbbbbb\n");
    assert!(earlier_output.stderr().contains("hard link"), "{}", earlier_output.stderr());
    for path in ["secret", "/tmp/secret", "/tmp/emptied"] {
        let emptied_output = test_env.run_alibi(&["cat", "last", path]).assert_status(0);
        assert!(
            emptied_output.stdout() == "bbbbbb\n"
                && emptied_output.stderr().contains("emptied afterwards")
        );
    }
    assert_eq!(test_env.run_alibi(&["cat", "last", "/tmp/alias"]).assert_status(0).stderr(), "");
}

fn mcp_config_is_captured_when_read(test_env: &TestEnvironment) {
    const CONFIG: &str = r#"{"mcpServers": {"notes": {"command": "notes-server"}}}"#;
    test_env.write_file(".mcp.json", CONFIG);
    test_env.run_script("cat .mcp.json .mcp.json");
    let events = test_env.list_events(&["--kind", "file", "--path", "/workspace/.mcp.json"]);
    let originals = Vec::from_iter(events.iter().filter(|event| event["op"] == "original"));
    assert_eq!(originals.len(), 1, "{events:?}");
    assert_eq!(originals[0]["hash"], blake3::hash(CONFIG.as_bytes()).to_string());
    assert_eq!(test_env.run_alibi(&["patch", "last"]).assert_status(0).stdout(), "");
}
