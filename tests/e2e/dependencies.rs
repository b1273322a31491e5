//! `registries`, the host's mirrors and `[dependencies]`, against mirrors on loopback.

use std::io::Write;
use std::net::SocketAddr;
use std::sync::Arc;

use alibi_test_support::origin::{
    HttpMessage, OriginServer, spawn_tcp_server, write_bytes, write_response,
};

use crate::harness::{CommandExt, CommandOutput, TestEnvironment};

crate::registry::register_tests![
    Default: [
        dependencies_are_installed_once_for_each_lock_file,
        changed_mirror_needs_a_new_approval,
        failed_download_names_the_rule_or_the_setting,
    ],
    FullMatrix: [mirror_ca_comes_from_the_client_settings],
];

const SECRET: &str = "dummy-mirror-secret";
/// `ann:dummy-mirror-secret`
const AUTHORIZATION: &str = "Basic YW5uOmR1bW15LW1pcnJvci1zZWNyZXQ=";

/// Responds with the request's path if it has the login.
fn start_private_mirror() -> OriginServer {
    OriginServer::new(|request, stream| {
        if request.find_header("authorization") == Some(AUTHORIZATION) {
            write_response(stream, "", request.target_or_status());
        } else {
            write_bytes(stream, "HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n");
        }
    })
}

fn format_index_url(address: SocketAddr, password: &str) -> String {
    format!("http://ann:{password}@{address}/repo/simple")
}

fn run_with_index(test_env: &TestEnvironment, index_url: &str, script: &str) -> CommandOutput {
    let mut command =
        test_env.create_alibi_command(&["run", "--approve", "--", "sh", "-c", script]);
    command.env("PIP_INDEX_URL", index_url).env("TOKEN", "dummy-token").run_to_completion()
}

fn write_manifest(test_env: &TestEnvironment, command: &str) {
    test_env.write_manifest(&format!(
        "capabilities = ['shell', 'filesystem']\nregistries = ['pypi']\ncredentials.token.env = 'TOKEN'\n\
         [dependencies]\nfiles = ['*.lock']\noutputs = ['packages', '~/.cache/tool']\npath = ['packages/bin']\n\
         commands = ['''{command}''']"
    ));
}

fn dependencies_are_installed_once_for_each_lock_file(test_env: &TestEnvironment) {
    let mirror = start_private_mirror();
    let index_url = format_index_url(mirror.address, SECRET);
    write_manifest(
        test_env,
        "seen=$(ls -A)$TOKEN; mkdir -p packages/bin ~/.cache/tool; echo $seen >packages/seen; env >~/.cache/tool/env
        wget -qO packages/a $PIP_INDEX_URL/$(cat a.lock); echo 'echo tool' >packages/bin/tool; chmod +x packages/bin/tool; : >discarded",
    );
    test_env.write_file("packages/a", "the host's copy");
    let script = format!(
        "cat packages/seen packages/a; tool; env | cat - ~/.cache/tool/env | grep -c {SECRET}; ls; echo >>packages/a; echo >new"
    );
    for (version, source, expected_request_count) in [("1", "a", 1), ("1", "b", 1), ("2", "b", 2)] {
        test_env.write_file("a.lock", version);
        test_env.write_file("source", source);
        assert_eq!(
            run_with_index(test_env, &index_url, &script).assert_status(0).stdout(),
            format!(
                "a.lock\n/repo/simple/{version}tool\n0\na.lock\nalibi.toml\npackages\nsource\n"
            )
        );
        assert_eq!(mirror.received_requests().len(), expected_request_count);
    }
    let patch = test_env.run_alibi(&["patch", "last"]).assert_status(0).stdout();
    assert!(patch.contains("b/new") && !patch.contains("packages"), "{patch}");
}

fn changed_mirror_needs_a_new_approval(test_env: &TestEnvironment) {
    test_env.write_manifest("registries = ['npm']");
    let run_with_registry = |arguments: &[&str], url| {
        test_env.create_alibi_command(arguments).env("npm_config_registry", url).run_to_completion()
    };
    run_with_registry(&["sign"], "https://first.test/").assert_status(0);
    let report = run_with_registry(&["check"], "https://first.test/").assert_status(0).stdout();
    assert!(report.contains("https://first.test/") && report.contains("Signed by"), "{report}");
    run_with_registry(&["run", "--", "true"], "https://second.test/").assert_error(
        125,
        "no trusted key",
        "alibi check",
    );
}

fn failed_download_names_the_rule_or_the_setting(test_env: &TestEnvironment) {
    let mirror = start_private_mirror();
    write_manifest(test_env, "wget ${PIP_INDEX_URL%/repo/simple}/other || wget $PIP_INDEX_URL/a");
    let output =
        run_with_index(test_env, &format_index_url(mirror.address, "expired-secret"), "true");
    let stderr = output.assert_status(125).stderr();
    let expected_texts = [
        "(from PIP_INDEX_URL) failed (status 401); check its login",
        "[[dependencies.network]]",
        "allow = [\"GET /other\"]",
    ];
    for expected_text in expected_texts {
        assert!(stderr.contains(expected_text), "{stderr}");
    }
}

/// Returns the address of an HTTPS server for `localhost`, and its certificate in PEM.
fn start_tls_mirror() -> (SocketAddr, String) {
    let identity = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but is our provider")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = rustls::ServerConfig::builder_with_provider(provider);
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config =
        Arc::new(builder.with_single_cert(vec![identity.cert.der().clone()], key.into()).unwrap());
    let address = spawn_tcp_server(move |socket| {
        let connection = rustls::ServerConnection::new(config.clone()).unwrap();
        let mut stream = std::io::BufReader::new(rustls::StreamOwned::new(connection, socket));
        while HttpMessage::read_from(&mut stream).is_ok() {
            let _ = stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok");
        }
    });
    (address, identity.cert.pem())
}

fn mirror_ca_comes_from_the_client_settings(test_env: &TestEnvironment) {
    let (address, certificate) = start_tls_mirror();
    let certificate_path = test_env.write_file("mirror.crt", certificate);
    test_env.write_manifest(&format!(
        "image = '{}'\ncapabilities = ['shell']\nregistries = ['pypi']",
        alibi_test_support::toolchain::TOOLCHAIN_IMAGE
    ));
    let script = "python3 -c 'import os, urllib.request as r; print(r.urlopen(os.environ[\"PIP_INDEX_URL\"]).read())'";
    let create_command = || {
        let mut command =
            test_env.create_alibi_command(&["run", "--approve", "--", "sh", "-c", script]);
        command.env("PIP_INDEX_URL", format!("https://localhost:{}/simple", address.port()));
        command
    };
    let stderr = create_command().run_to_completion().assert_status(1).stderr();
    assert!(stderr.contains("name its CA"), "{stderr}");
    let output = create_command().env("PIP_CERT", certificate_path).run_to_completion();
    assert_eq!(output.assert_status(0).stdout(), "b'ok'\n");
}
