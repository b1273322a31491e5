//! What ordinary programs expect of a machine: a locale, a time zone, a host name, renames between
//! directories, and trust in the gateway's certificates.

use alibi_test_support::origin::{OriginServer, SERVER_IDENTITY};

use crate::harness::{CommandExt, TestEnvironment, join_fields};

crate::registry::register_tests![
    EachBackend: [renames_and_links_cross_writable_directories],
    Default: [sandbox_has_a_locale_a_time_zone_and_a_host_name, trust_stores_have_the_ca_of_the_run],
    FullMatrix: [tls_clients_trust_the_ca_of_the_run],
];

fn renames_and_links_cross_writable_directories(test_env: &TestEnvironment) {
    for name in ["linked", "tests/test_a.py", "ci/flows/check.yml"] {
        test_env.write_file(name, "old\n");
    }
    test_env.write_manifest(
        "capabilities = ['shell', 'filesystem']
        [workspace]\n'.' = { copy = '.', access = 'write' }\n'ci/flows' = { copy = 'ci/flows' }",
    );
    // `mv` falls back to a copy, so the `rename` events show that it did not.
    let script = "set -e; mkdir /tmp/built; echo built >/tmp/built/file; cat /tmp/built/file
        mv /tmp/built ~/built; mv ~/built ci/built; mv tests /tmp/tests
        ln linked /tmp/alias; echo new >/tmp/alias; ln /tmp/alias ~/alias
        for denied in 'ln /etc/group /tmp' 'ln ci/flows/check.yml /tmp' 'mv ci /tmp' 'mkdir /new' \\
            'touch /home/new' 'chmod 777 /' 'mv /tmp /workspace' 'touch /etc/new'; do
            if $denied 2>/dev/null; then echo $denied; fi
        done";
    let output = test_env.run_alibi(&["run", "-q", "--approve", "--", "sh", "-c", script]);
    assert_eq!(output.assert_status(0).stdout(), "built\n");

    let events = test_env.list_events(&["--kind", "file"]);
    let events = Vec::from_iter(
        events.iter().map(|event| join_fields(event, &["op", "path", "to", "via", "error"])),
    );
    for expected in [
        "rename /tmp/built /home/agent/built",
        "rename /home/agent/built /workspace/ci/built",
        "write /workspace/ci/built/file",
        "delete /workspace/tests/test_a.py",
        "write /workspace/linked /tmp/alias",
    ] {
        assert!(events.iter().any(|event| event == expected), "no {expected} in {events:#?}");
    }
    for path in ["linked", "tests/test_a.py"] {
        let original = test_env.run_alibi(&["cat", "last", path, "--before"]);
        assert_eq!(original.assert_status(0).stdout(), "old\n");
    }
    test_env.run_alibi(&["apply", "last"]).assert_status(0);
    assert_eq!(
        test_env.run_on_host("cat linked ci/built/file; find . -name test_a.py"),
        "new\nbuilt\n"
    );
}

/// Returns a TZif file for a zone that is always `offset_seconds` east of UTC.
fn build_zone_file(offset_seconds: i32, abbreviation: &str) -> Vec<u8> {
    let counts = [0, 0, 0, 0, 1, abbreviation.len() as u32 + 1].map(u32::to_be_bytes).concat();
    let offset = offset_seconds.to_be_bytes();
    [b"TZif", &[0; 16][..], &counts, &offset, &[0, 0], abbreviation.as_bytes(), &[0]].concat()
}

fn sandbox_has_a_locale_a_time_zone_and_a_host_name(test_env: &TestEnvironment) {
    test_env.write_file("../zones/Test/East", build_zone_file(5 * 3600 + 1800, "EAST"));
    let script = r#"echo $LANG; ls /usr/lib/locale/C.utf8/LC_CTYPE; date +%z; readlink /etc/localtime
        hostname -i; [ "$(hostname -f)" = "$(hostname)" ]"#;
    let mut command = test_env.create_script_command(script);
    command.env("TZ", "Test/East").env("TZDIR", test_env.root.path().join("zones"));
    assert_eq!(
        command.run_to_completion().assert_status(0).stdout(),
        "C.UTF-8\n/usr/lib/locale/C.utf8/LC_CTYPE\n+0530\n/usr/share/zoneinfo/Test/East\n127.0.0.1\n"
    );
}

fn trust_stores_have_the_ca_of_the_run(test_env: &TestEnvironment) {
    test_env.write_manifest("capabilities = ['shell', 'filesystem']");
    let script = r#"set -e; sed -n '2,/END/p' /etc/ssl/certs/ca-certificates.crt | sed '$d' | base64 -d >ca.der
        cp ~/.pki/nssdb/cert9.db .; cp "${JAVA_TOOL_OPTIONS#*=}" cacerts"#;
    test_env.run_alibi(&["run", "--approve", "--", "sh", "-c", script]).assert_status(0);
    test_env.run_alibi(&["apply", "last"]).assert_status(0);
    let get_path = |name| test_env.project_directory().join(name);
    let certificate = std::fs::read(get_path("ca.der")).unwrap();
    let database = rusqlite::Connection::open(get_path("cert9.db")).unwrap();
    let query = "SELECT a11 FROM nssPublic WHERE a0 = x'00000001'";
    assert_eq!(database.query_row(query, [], |row| row.get::<_, Vec<u8>>(0)).unwrap(), certificate);
    let keystore = std::fs::read(get_path("cacerts")).unwrap();
    assert!(memchr::memmem::find(&keystore, &certificate).is_some());
}

const JAVA_CLIENT: &str = r#"class Get {
    public static void main(String[] arguments) throws Exception {
        new java.net.URI(arguments[0]).toURL().openStream().transferTo(System.out);
    }
}"#;

/// Each prints the body of `$URL`.
const TLS_CLIENTS: [&str; 7] = [
    "java Get.java $URL",
    "chromium --headless --no-sandbox --disable-gpu --disable-background-networking --dump-dom $URL",
    "env -i wget -qO- $URL",
    "env -i curl -sS $URL",
    r#"ruby -ropen-uri -e 'print URI.open(ENV["URL"]).read'"#,
    r#"php -r 'echo file_get_contents(getenv("URL"));'"#,
    "python3 -c 'import httpx, sys; print(httpx.get(sys.argv[1], timeout=None).text)' $URL",
];

fn tls_clients_trust_the_ca_of_the_run(test_env: &TestEnvironment) {
    let origin = OriginServer::with_ok_response();
    test_env.write_file("Get.java", JAVA_CLIENT);
    test_env.write_manifest(&format!(
        "image = 'debian:chromium,curl,default-jdk-headless,php-cli,python3-httpx,ruby,wget'
        capabilities = ['shell']\nlimits.memory = '2GiB'\nenv.URL = 'https://api.test/'
        [[network]]\nhost = 'api.test'\nupstream = '{}'\nallow = ['GET /']",
        origin.address
    ));
    let script = TLS_CLIENTS.map(|client| format!("{client} | grep -cE '^ok|>ok<'\n")).concat();
    let mut command =
        test_env.create_alibi_command(&["run", "-q", "--approve", "--", "sh", "-c", &script]);
    command.env("SSL_CERT_FILE", test_env.write_file("../origin.pem", &SERVER_IDENTITY.0));
    let output = command.run_to_completion().assert_status(0);
    assert_eq!(output.stdout(), "1\n".repeat(TLS_CLIENTS.len()), "{}", output.stderr());
}
