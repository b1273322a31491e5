//! Tests with real curl, which trusts the run's CA only through the environment variables. A `CONNECT`
//! proxy replaces the sandbox's routing, and forwards curl's bytes to the relay unchanged.

use std::convert::Infallible;
use std::fs;
use std::io::{BufReader, Write};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use alibi_test_support::origin::{
    OriginServer, SERVER_IDENTITY, read_head, spawn_tcp_server, splice_sockets, write_bytes,
};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio_rustls::TlsAcceptor;

use crate::fixture::{CREDENTIAL_TOML, PLACEHOLDER, SECRET, TestRun, build_manifest};

fn run_shell_script(directory: &Path, variables: Vec<(String, String)>, script: &str) -> String {
    let mut command = Command::new("sh");
    command.args(["-ec", script]).current_dir(directory).env_clear().envs(variables);
    command.env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", directory);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn run_in_sandbox(run: &TestRun, script: &str) -> String {
    let client = run.client.clone();
    let proxy_address = spawn_tcp_server(move |mut socket| {
        let head = read_head(&mut BufReader::new(&socket)).unwrap();
        let (host, port) = head.split(' ').nth(1).unwrap().split_once(':').unwrap();
        socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        splice_sockets(socket, client.connect_tcp(host, port.parse().unwrap()));
    });
    let ca_path = run.directory.path().join("authority.pem");
    fs::write(&ca_path, &run.client.ca_certificate_pem).unwrap();
    let mut variables = alibi_gateway::build_ca_bundle_variables(ca_path.to_str().unwrap());
    variables.push(("https_proxy".into(), format!("http://{proxy_address}")));
    variables.push(("KEY".into(), PLACEHOLDER.into()));
    run_shell_script(run.directory.path(), variables, script)
}

#[test]
fn curl_uses_http2_with_the_gateway_and_the_server() {
    let server = spawn_tcp_server(|socket| {
        let echo_request = |request: hyper::Request<Incoming>| async {
            let (head, body) = request.into_parts();
            let key = &head.headers["x-key"];
            let body = body.collect().await.unwrap().to_bytes();
            let text = format!("{} {body:?} {} {key:?}", head.uri, key == SECRET);
            Ok::<_, Infallible>(hyper::Response::new(Full::new(Bytes::from(text))))
        };
        let mut config = SERVER_IDENTITY.1.clone();
        config.alpn_protocols = vec![b"h2".into()];
        socket.set_nonblocking(true).unwrap();
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(
            async {
                let socket = tokio::net::TcpStream::from_std(socket).unwrap();
                let stream = TlsAcceptor::from(Arc::new(config)).accept(socket).await.unwrap();
                let server = http2::Builder::new(TokioExecutor::new());
                let _ =
                    server.serve_connection(TokioIo::new(stream), service_fn(echo_request)).await;
            },
        );
    });
    let run =
        TestRun::new(&build_manifest(server, &format!("allow = ['POST /a']\n{CREDENTIAL_TOML}")));
    let run_curl = |options: &str| {
        let base_command = r#"curl -sS -d hi -H "X-Key: $KEY" -w ' %{http_version} %{http_code}'"#;
        run_in_sandbox(&run, &format!("{base_command} {options} https://api.test/a"))
    };
    let mask = "*".repeat(SECRET.len());
    assert_eq!(run_curl(""), format!(r#"https://api.test/a b"hi" true "{mask}" 2 200"#));
    assert!(run_curl("-H 'Host: other.test'").ends_with(" 2 403"));
    assert_eq!(run.stop_gateway().list_http_events()[0].error, None);
}

#[test]
fn redirect_to_another_host_is_denied() {
    let origin = OriginServer::new(|_, stream| {
        write_bytes(
            stream,
            "HTTP/1.1 302 Found\r\nLocation: https://other.test/\r\nContent-Length: 0\r\n\r\n",
        );
    });
    let run = TestRun::new(&build_manifest(origin.address, "allow = ['GET /']"));
    assert!(run_in_sandbox(&run, "curl -sSL https://api.test/").contains("refused by network:"));
    assert_eq!(origin.received_requests().len(), 1);
}
