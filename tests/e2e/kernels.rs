//! Guest kernels other than the default, and their download. `make test-kernels` runs the evidence
//! tests on each supported one.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::harness::{CommandExt, TestEnvironment, join_fields};
use crate::loss;

crate::registry::register_tests![
    Default: [
        a_linux_7_guest_records_file_operations_without_loss,
        an_unsigned_mirror_is_rejected,
        a_debian_image_without_apt_names_an_alternative,
    ],
];

fn a_linux_7_guest_records_file_operations_without_loss(test_env: &TestEnvironment) {
    let script = "uname -r; mkdir d; echo x >d/a; mv d/a d/b; cat d/b >/dev/null; ln d/b d/c; \
                  ln -s b d/e; unlink d/b; cat d/b; rmdir d";
    let script = format!("{script}; {}", loss::prepare_concurrent_load(test_env));
    let output = test_env
        .create_script_command(&script)
        .env("ALIBI_KERNEL", "debian:forky")
        .run_to_completion()
        .assert_status(0);
    assert!(output.stdout().starts_with("7."), "{}", output.stdout());

    let operations: Vec<_> = test_env
        .list_events(&["--kind", "file", "--path", "/workspace/d*"])
        .iter()
        .filter(|event| event["op"] != "content")
        .map(|event| join_fields(event, &["op", "path", "to", "error"]).replace("/workspace/", ""))
        .collect();
    let expected = [
        "mkdir d",
        "create d/a",
        "write d/a",
        "rename d/a d/b",
        "read d/b",
        "link d/b d/c",
        "symlink d/e b",
        "delete d/b",
        "read d/b ENOENT",
        "rmdir d ENOTEMPTY",
    ];
    assert_eq!(operations, expected);
    loss::assert_concurrent_load_is_recorded(test_env);
}

fn an_unsigned_mirror_is_rejected(test_env: &TestEnvironment) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/debian", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            let _ = stream.write_all(b"HTTP/1.1 200 OK\r\n\r\nSuite: stable\nCodename: trixie\n");
        }
    });
    test_env
        .create_alibi_command(&["run", "true"])
        .env("ALIBI_CACHE", test_env.root.path().join("cache"))
        .env("ALIBI_DEBIAN_MIRROR", &url)
        .run_to_completion()
        .assert_error(
            125,
            &format!("{url}/dists/trixie/InRelease has no valid signature"),
            "ALIBI_DEBIAN_KEYRING",
        );
}

fn a_debian_image_without_apt_names_an_alternative(test_env: &TestEnvironment) {
    test_env
        .create_alibi_command(&["image", "add", "editor", "debian:ed"])
        .env("PATH", "/nowhere")
        .run_to_completion()
        .assert_error(2, "need a Debian or Ubuntu host with apt", "use a registry image");
}
