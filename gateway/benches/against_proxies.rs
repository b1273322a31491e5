//! Compares the throughput of the gateway, nginx and mitmproxy, each with one thread and TLS on both
//! sides, and measures the gateway's memory under load. Requires `wrk`, `nginx` and `mitmdump` on the `PATH`.
//!
//! The gateway's result includes the relay and the decoding of its events, which the others do not have.
#![expect(
    clippy::unwrap_used,
    clippy::print_stdout,
    reason = "a benchmark panics on failure, and prints its results"
)]

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use alibi_gateway::{FromGateway, GatewayConfig, GatewayEventKind, HostSettings, ToGateway};
use alibi_test_support::gateway::{TEST_TIMEOUT, encode_control_message, start_gateway};
use alibi_test_support::origin::read_head;
use alibi_test_support::stream::BufferedStream;
use hickory_proto::rr::RecordType;

const DOWNLOAD_BYTES: u64 = 2 << 30;
const FLOW_COUNT: usize = 1000;

struct ServerProcess {
    process: Child,
    address: SocketAddr,
}

impl ServerProcess {
    fn spawn(build_command: impl FnOnce(SocketAddr) -> Command) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let mut command = build_command(address);
        let process = command.stdout(Stdio::null()).spawn();
        let server = Self {
            process: process.unwrap_or_else(|error| panic!("cannot spawn {command:?}: {error}")),
            address,
        };
        let start_time = Instant::now();
        while TcpStream::connect(address).is_err() {
            assert!(
                start_time.elapsed() < TEST_TIMEOUT,
                "{command:?} is not listening on {address}"
            );
            thread::sleep(Duration::from_millis(50));
        }
        server
    }

    fn spawn_nginx(directory: &Path, upstream_block: &str, server_directives: &str) -> Self {
        Self::spawn(|address| {
            let temp_path_kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
            let temp_path_directives =
                temp_path_kinds.map(|kind| format!("{kind}_temp_path .;")).concat();
            let config = format!(
                "daemon off; master_process off; pid nginx.pid; events {{}}
                http {{ {temp_path_directives} access_log off; keepalive_requests 10000000; {upstream_block} 
                    ssl_certificate cert.pem; ssl_certificate_key key.pem;
                    ssl_protocols TLSv1.3; proxy_ssl_protocols TLSv1.3;
                    server {{ listen {address} ssl; {server_directives} }} }}"
            );
            let path = directory.join(format!("{}.conf", address.port()));
            fs::write(&path, config).unwrap();
            let mut command = Command::new("nginx");
            command.args(["-e", "stderr", "-p"]).arg(directory).arg("-c").arg(path);
            command
        })
    }
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// Uses few connections, because otherwise TLS handshakes would dominate mitmproxy's result.
fn measure_request_rate(address: SocketAddr) -> f64 {
    let mut wrk = Command::new("wrk");
    wrk.args([
        "-t1",
        "-c16",
        "-d8s",
        "--timeout=8s",
        "-H",
        "Host: api.test",
        &format!("https://{address}/small"),
    ]);
    let report = String::from_utf8(wrk.output().unwrap().stdout).unwrap();
    assert!(!report.contains("Non-2xx"), "{report}");
    let rate = report.lines().find_map(|line| line.strip_prefix("Requests/sec:"));
    rate.and_then(|rate| rate.trim().parse().ok()).filter(|rate| *rate > 0.0).expect(&report)
}

/// Returns this process's peak resident memory, which includes the relay and the clients.
fn read_peak_memory_mib() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() >> 10
}

fn download_path(stream: &mut BufferedStream, path: &str, expected_size: u64) {
    let request = format!("GET {path} HTTP/1.1\r\nHost: api.test\r\n\r\n");
    stream.get_mut().write_all(request.as_bytes()).unwrap();
    read_head(stream).unwrap();
    assert_eq!(io::copy(&mut stream.take(expected_size), &mut io::sink()).unwrap(), expected_size);
}

fn main() {
    let temporary_directory = tempfile::tempdir().unwrap();
    let directory = temporary_directory.path();
    let identity = rcgen::generate_simple_self_signed(["api.test".into()]).unwrap();
    fs::write(directory.join("cert.pem"), identity.cert.pem()).unwrap();
    fs::write(directory.join("key.pem"), identity.signing_key.serialize_pem()).unwrap();
    File::create(directory.join("large")).unwrap().set_len(DOWNLOAD_BYTES).unwrap();
    let origin_directives =
        format!("root .; location /small {{ return 200 {}; }}", "x".repeat(1024));
    let origin = ServerProcess::spawn_nginx(directory, "", &origin_directives);
    let upstream = origin.address;

    let manifest = format!(
        "version = 1\n[[network]]\nhost = 'api.test'\nupstream = '{upstream}'\nallow = ['GET /*']"
    );
    let host_settings =
        HostSettings { certificate_file: Some(directory.join("cert.pem")), ..Default::default() };
    let (client, controller) =
        start_gateway(GatewayConfig::new(manifest.as_bytes(), Vec::new(), host_settings));
    let mut control_socket = controller.control_socket.try_clone().unwrap();
    let event_counter = thread::spawn(move || {
        let mut download_count = 0;
        let mut small_request_count = 0;
        while let FromGateway::Event(event) = controller.receive_message() {
            if let GatewayEventKind::Http(http) = event.kind {
                download_count += usize::from(http.response.size == DOWNLOAD_BYTES);
                small_request_count += usize::from(http.path == "/small-of-many");
            }
        }
        controller.gateway_thread.join().unwrap().unwrap();
        [download_count, small_request_count]
    });

    download_path(&mut client.connect_https("api.test"), "/small", 1024);
    println!("peak memory after one request   {:>7} MiB", read_peak_memory_mib());
    let start_time = Instant::now();
    download_path(&mut client.connect_https("api.test"), "/large", DOWNLOAD_BYTES);
    let speed = (DOWNLOAD_BYTES >> 20) as f64 / start_time.elapsed().as_secs_f64();
    println!(
        "  after a 2 GiB download        {:>7} MiB, at {speed:.0} MiB/s",
        read_peak_memory_mib()
    );
    let mut streams: Vec<_> = (0..FLOW_COUNT).map(|_| client.connect_https("api.test")).collect();
    for stream in &mut streams {
        download_path(stream, "/small-of-many", 1024);
    }
    println!("  with {FLOW_COUNT} open flows          {:>7} MiB", read_peak_memory_mib());
    drop(streams);

    let address = client.resolve_name("api.test", RecordType::A).unwrap();
    let destination_sender = client.destination_sender.lock().unwrap().clone();
    thread::spawn(move || while destination_sender.send((address, 443).into()).is_ok() {});
    let gateway_rate = measure_request_rate(client.listener_address);
    control_socket.write_all(&encode_control_message(&ToGateway::Finish)).unwrap();
    assert_eq!(event_counter.join().unwrap(), [1, FLOW_COUNT], "events were lost");
    println!("gateway   {gateway_rate:>7.0} requests/s");

    let nginx = ServerProcess::spawn_nginx(
        directory,
        &format!(
            "upstream origin {{ server {upstream}; keepalive 64; keepalive_requests 10000000; }}"
        ),
        "location / { proxy_pass https://origin; proxy_http_version 1.1;
            proxy_set_header Connection ''; }",
    );
    let compare_with_peer = |name: &str, peer: ServerProcess| {
        let rate = measure_request_rate(peer.address);
        println!(
            "{name:9} {rate:>7.0} requests/s; gateway/{name} ratio {:.2}",
            gateway_rate / rate
        );
    };
    compare_with_peer("nginx", nginx);
    let mitmproxy = ServerProcess::spawn(|address| {
        let mut command = Command::new("mitmdump");
        command.args(["-q", "--ssl-insecure", "--mode"]);
        command.arg(format!("reverse:https://{upstream}@{address}"));
        command.arg("--set").arg(format!("confdir={}", directory.display()));
        command
    });
    compare_with_peer("mitmproxy", mitmproxy);
}
