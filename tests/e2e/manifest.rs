//! Manifest validation, approval and workspace entries.

use crate::harness::{CommandExt, TestEnvironment, join_fields};
use crate::pty::Pty;

crate::registry::register_tests![
    EachBackend: [each_entry_kind_is_mounted_for_the_declared_user],
    Default: [
        a_manifest_changed_by_one_byte_after_signing_does_not_run,
        signature_is_portable_and_approval_is_not,
        new_manifest_prompts_for_approval,
        manifest_error_has_its_location_and_starts_nothing,
        missing_host_input_is_reported_before_start,
        init_check_and_why_agree,
        an_image_is_named_and_run,
    ],
];

const ECHO_MANIFEST: &str = "version = 1\ncommand = ['echo', 'ran']\n";

fn each_entry_kind_is_mounted_for_the_declared_user(test_env: &TestEnvironment) {
    test_env.write_file("src/tracked", "old\n");
    test_env.run_on_host("cd src; git init -q; git add .; git commit -qm one; git tag v1; echo new >tracked; git commit -qam two; ln -s /etc ../hop");
    test_env.write_file("notes/.env", "TOKEN=x");
    test_env.write_file("one.txt", "one\n");
    test_env.write_file("../deal/.gitignore", "*\n");
    test_env.write_file("../deal/figures", "figures\n");
    test_env.write_manifest(
        r##"capabilities = ["shell"]
        [workspace]
        "." = { copy = "." }
        repo = { git = "src", ref = "v1" }
        "hop/renamed" = { copy = "one.txt" }
        "bin/tool" = { text = "#!/bin/sh\necho tool", executable = true }
        empty = { dir = true }
        room = { mount = "deal" }
        [home]
        ".config/a" = { text = "home\n" }
        [users.analyst]
        groups = ["review"]
        [users.other]
        groups = ["review"]
        [env]
        MODE = "quick"
        ZONE = { host = "HOST_ZONE" }"##,
    );
    let script = "id; grep review /etc/group; cat repo/tracked hop/renamed room/figures ~/.config/a; bin/tool; \
        ls -A empty notes hop; echo $MODE $ZONE $HOME ${UNDECLARED-unset}";
    let mut run = test_env.create_alibi_command(&[
        "run",
        "--approve",
        "--mount",
        "deal=../deal",
        "--",
        "sh",
        "-c",
        script,
    ]);
    let output = run
        .env("HOST_ZONE", "north")
        .env("UNDECLARED", "leak")
        .run_to_completion()
        .assert_status(0);
    assert_eq!(
        output.stdout(),
        "uid=1000(analyst) gid=1000(analyst) groups=1002(review)\nreview:x:1002:analyst,other\n\
         old\none\nfigures\nhome\ntool\nempty:\n\nhop:\nrenamed\n\nnotes:\nquick north /home/analyst unset\n"
    );
    assert!(output.stderr().contains("(may hold credentials): notes/.env"), "{}", output.stderr());
    assert_eq!(test_env.list_events(&["--kind", "exec"])[0]["env"]["ZONE"], "(masked)");
    let plan = test_env.query_json(&["show", "last", "--json"])["plan"]["manifest"].take();
    assert_eq!(
        plan["text"],
        std::fs::read_to_string(test_env.project_directory().join("alibi.toml")).unwrap()
    );
    assert!(join_fields(&plan["mounts"], &["deal"]).ends_with("/deal"));
}

fn a_manifest_changed_by_one_byte_after_signing_does_not_run(test_env: &TestEnvironment) {
    test_env.write_file("alibi.toml", ECHO_MANIFEST);
    test_env.run_alibi(&["run"]).assert_error(125, "no trusted key has signed", "--approve");
    test_env.run_alibi(&["sign"]).assert_status(0);
    assert_eq!(test_env.run_alibi(&["run"]).assert_status(0).stdout(), "ran\n");
    for changed_manifest in [
        ECHO_MANIFEST.replace("ran", "run"),
        format!("{ECHO_MANIFEST}\n"),
        ECHO_MANIFEST.trim_end().into(),
    ] {
        test_env.write_file("alibi.toml", changed_manifest);
        test_env.run_alibi(&["run"]).assert_error(125, "no trusted key has signed", "--approve");
    }
    assert_eq!(test_env.query_json(&["ls", "--json"]).as_array().unwrap().len(), 1);
    assert_eq!(
        test_env.run_alibi(&["run", "--no-manifest", "echo", "free"]).assert_status(0).stdout(),
        "free\n"
    );
}

fn signature_is_portable_and_approval_is_not(test_env: &TestEnvironment) {
    let is_signed = |test_env: &TestEnvironment, file| {
        !test_env.query_json(&["check", "--json", file])["signer"].is_null()
    };
    for file in ["alibi.toml", "clone/alibi.toml"] {
        test_env.write_file(file, ECHO_MANIFEST);
    }
    test_env.run_alibi(&["run", "--approve"]).assert_status(0);
    assert!(is_signed(test_env, "alibi.toml") && !is_signed(test_env, "clone/alibi.toml"));

    test_env.run_alibi(&["sign"]).assert_status(0);
    test_env.run_on_host(
        "ssh-keygen -Y check-novalidate -n alibi-manifest -s alibi.toml.sig <alibi.toml",
    );
    let other_env = TestEnvironment::new(test_env.backend_config);
    let manifest_path = test_env.project_directory().join("alibi.toml");
    assert!(!is_signed(&other_env, manifest_path.to_str().unwrap()));
    other_env
        .create_alibi_command(&["trust"])
        .arg(test_env.store_directory().join("keys/signing.pub"))
        .run_to_completion()
        .assert_status(0);
    assert!(is_signed(&other_env, manifest_path.to_str().unwrap()));
}

fn new_manifest_prompts_for_approval(test_env: &TestEnvironment) {
    test_env
        .write_file("alibi.toml", format!("{ECHO_MANIFEST}[env]\nZONE = {{ host = 'HOME' }}\n"));
    for (answer, status) in [("\r", 125), ("y\r", 0)] {
        let mut terminal = Pty::open(test_env, &["run"]);
        let screen = terminal.wait_for_text("[y/N]");
        assert!(screen.contains("HOME"), "{screen}");
        terminal.send_keys(answer);
        terminal.alibi.wait_for_exit().assert_status(status);
    }
    test_env.run_alibi(&["run"]).assert_status(0);
}

fn manifest_error_has_its_location_and_starts_nothing(test_env: &TestEnvironment) {
    for (line, hint) in [
        ("capabilites = []", "capabilities"),
        ("limits.memory = 512", "512MiB"),
        ("workspace.a = { copy = '/etc' }", "absolute"),
        ("workspace.'../a' = { dir = true }", ".."),
    ] {
        test_env.write_manifest(line);
        for (command, status) in [(&["check"][..], 2), (&["run", "--approve", "true"], 125)] {
            let stderr = test_env.run_alibi(command).assert_status(status).stderr();
            assert!(
                stderr.starts_with("alibi.toml:2:")
                    && stderr.contains(line)
                    && stderr.contains(hint),
                "{stderr}"
            );
        }
    }
    assert!(!test_env.store_directory().join("runs").exists());
}

fn missing_host_input_is_reported_before_start(test_env: &TestEnvironment) {
    test_env.write_file(".env", "TOKEN=x");
    test_env.run_on_host("ln -s .. up; git init -q; git commit -q --allow-empty -m one; mkdir plain borrowed root; echo gitdir: ../.git >borrowed/.git; git clone -q --bare . bare; touch root/.env");
    for (line, cause, hint) in [
        ("workspace.a = { copy = 'up' }", "is outside the manifest's directory", "--mount"),
        ("image = 'dir:up'", "is outside the manifest's directory", "--mount"),
        ("workspace.a = { copy = 'none' }", "cannot find the source", "directory"),
        ("workspace.a = { copy = '.env' }", "may hold credentials", "[credentials]"),
        ("workspace.a = { mount = 'deal' }", "is not bound", "--mount deal=DIR"),
        ("workspace.a = { git = '.', ref = 'none' }", "cannot get `none`", "`ref`"),
        ("workspace.a = { git = 'borrowed' }", "borrowed from another", "its own history"),
        ("workspace.a = { git = 'bare' }", "cannot get `HEAD`", "root of a repository"),
        ("image = 'dir:root'", ".env may hold credentials", "--image"),
        ("workspace.a = { git = 'plain' }", "cannot get `HEAD`", "root of a repository"),
        ("env.A = { host = 'NOT_SET_ANYWHERE' }", "is not set", "set the variable"),
        ("image = 'nameless'", "no image is named", "alibi image ls"),
    ] {
        test_env.write_manifest(line);
        test_env.run_alibi(&["run", "--approve", "true"]).assert_error(125, cause, hint);
    }
    test_env.write_manifest("");
    test_env.run_alibi(&["run", "--approve"]).assert_error(125, "no command", "`command`");
    test_env.run_alibi(&["run", "--mount", "a=.", "true"]).assert_error(
        125,
        "no mount named",
        "omit --mount",
    );
    assert!(!test_env.store_directory().join("runs").exists());
}

fn init_check_and_why_agree(test_env: &TestEnvironment) {
    test_env.run_alibi(&["init"]).assert_status(0);
    test_env.run_alibi(&["init"]).assert_status(2);
    assert!(test_env.run_alibi(&["check"]).assert_status(0).stdout().contains("Can write"));
    let explain_access = |question| {
        join_fields(&test_env.query_json(&["why", "--json", question])[0], &["allowed", "rule"])
    };
    assert_eq!(
        ["write a", "write /etc/hosts", "GET https://example.com/"].map(explain_access),
        ["true workspace", "false image", "false network"]
    );
    test_env
        .run_alibi(&["run", "--approve", "--", "sh", "-c", "touch a && ! touch /etc/hosts"])
        .assert_status(0);
    assert_eq!(
        join_fields(&test_env.list_events(&["--kind", "denied"])[0], &["path", "rule"]),
        "/etc/hosts image"
    );
}

fn an_image_is_named_and_run(test_env: &TestEnvironment) {
    test_env.add_tricks();
    test_env.run_on_host("mkdir -p ../root/bin ../root/etc; mv tricks ../root/bin; echo node:x:1000:1000::/:/bin/sh >../root/etc/passwd");
    test_env.run_alibi(&["image", "add", "small", "dir:../root"]).assert_status(0);
    assert!(
        join_fields(&test_env.query_json(&["image", "ls", "--json"]), &["small"])
            .ends_with("/root")
    );
    test_env.run_alibi(&["run", "--image", "small", "tricks", "clock"]).assert_status(0);
    test_env.run_alibi(&["run", "--image", "small", "sh"]).assert_status(127);
    test_env.run_alibi(&["image", "rm", "small"]).assert_status(0);
    test_env.run_alibi(&["run", "--image", "small", "tricks"]).assert_status(125);
}
