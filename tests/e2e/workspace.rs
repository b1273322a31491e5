//! The files that are copied into the sandbox.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use crate::harness::{CommandExt, TestEnvironment, generate_random_bytes};

crate::registry::register_tests![
    EachStartMode: [workspace_is_an_exact_private_copy],
    Default: [
        ignored_files_and_credentials_are_excluded_and_reported,
    ],
];

fn workspace_is_an_exact_private_copy(test_env: &TestEnvironment) {
    test_env.write_file("deep/er/big.bin", generate_random_bytes(3 << 20));
    test_env.write_file("tool", "#!/bin/sh\necho ran");
    test_env.write_file("../outside", "secret");
    for index in 0..3000 {
        test_env
            .write_file(&format!("many/a-file-with-quite-a-long-name-{index}"), index.to_string());
    }
    fs::write(test_env.project_directory().join(OsStr::from_bytes(b"caf\xe9 \n")), "").unwrap();
    fs::create_dir(test_env.project_directory().join("empty")).unwrap();
    symlink(test_env.root.path().join("outside"), test_env.project_directory().join("link"))
        .unwrap();

    let listing_script = "export LC_ALL=C; find . | sort | md5sum; find . -type f | sort | grep -av -e caf -e '^$' | xargs cat | md5sum; \
        stat -c '%a %Y %s' tool caf*; readlink link; ./tool";
    let host_listing = test_env
        .create_command("sh")
        .args(["-c", listing_script])
        .run_to_completion()
        .assert_status(0)
        .stdout();
    assert_eq!(
        test_env.run_script(&format!(
            "{listing_script}; ! cat link 2>&- && rm -r deep tool && echo x >many/new"
        )),
        host_listing
    );
    assert_eq!(
        test_env.create_command("sh").args(["-c", listing_script]).run_to_completion().stdout(),
        host_listing
    );
}

fn ignored_files_and_credentials_are_excluded_and_reported(test_env: &TestEnvironment) {
    test_env.write_file(".gitignore", "\u{feff}build/\r\n*.log\r\nconfig\r\nhooks\r\n");
    for file in ["build/out", "build/kept", "a.log", "main.c", ".env.example"] {
        test_env.write_file(file, "");
    }
    for file in [".env", "app/.env.local", ".ssh/config2"] {
        test_env.write_file(file, "SECRET");
    }
    test_env.write_file("deploy", ["-----BEGIN OPENSSH", "PRIVATE KEY-----\nSECRET"].join(" "));
    let setup_script = "git init -q . && git add -f build/kept && git remote add origin https://me:SECRET@example.test/r.git \
        && git config core.fsmonitor 'touch ../hooked'";
    test_env.create_command("sh").args(["-c", setup_script]).run_to_completion().assert_status(0);

    test_env.write_file(".git/credentials", "https://me:SECRET@example.test");
    test_env.write_file(".git/FETCH_HEAD", "branch 'main' of https://SECRET@example.test/r");
    test_env.write_file(".git/more", "[http]\nextraHeader = SECRET");

    let script = "find . -path ./.git -prune -o -type f -print | sort; grep url .git/config; ! grep -r SECRET .";
    let output = test_env.run_alibi(&["run", "--", "sh", "-c", script]).assert_status(0);
    assert_eq!(
        output.stdout(),
        "./.env.example\n./.gitignore\n./build/kept\n./main.c\n\turl = https://example.test/r.git\n"
    );
    for expected_text in [
        "credentials): .env, .ssh, app/.env.local, deploy\n",
        "ignored by git): a.log, build/out\n",
        ".git/config",
    ] {
        assert!(output.stderr().contains(expected_text), "{}", output.stderr());
    }
    assert!(!test_env.root.path().join("hooked").exists());
}
