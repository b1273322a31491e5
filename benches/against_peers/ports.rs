//! The request rate through a published port, compared with nginx. Requires `nginx` and `wrk`.
//!
//! Each path ends at the same nginx binary, which has one process and returns 1 KiB.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use crate::harness::{BenchEnvironment, check_minimum, compute_median};

const ROUND_COUNT: usize = 5;
const WRK_OPTIONS: &str = "-t1 -c64 -d4s --timeout 4s";
const WORKSPACE_DIRECTORY: &str = "ports";
const SANDBOX_PORT: u16 = 8080;
/// Copies the host's programs with their libraries, so that both sides run the same code.
const COPY_PROGRAMS_SCRIPT: &str = "for name in nginx wrk; do path=$(command -v $name) && \
    cp $path $(ldd $path | grep -o '/[^ ]*') . || exit 1; done";
const LOADER: &str = "./ld-linux-x86-64.so.2 --library-path .";

/// On the `host` backend both sides run natively, so this compares the forwarding itself: the peer is
/// nginx as a reverse proxy with keep-alive. It is measured while no sandbox, and so no probe, exists.
/// Requires root.
pub fn measure_native_forwarding(bench: &BenchEnvironment) {
    prepare_workspace(bench);
    let origin = HostNginx::spawn(bench, "", &format_origin_directives());
    let upstream_block = format!(
        "upstream origin {{ server 127.0.0.1:{}; keepalive 64; keepalive_requests 100000000; }}",
        origin.port
    );
    let proxy_directives =
        "proxy_pass http://origin; proxy_http_version 1.1; proxy_set_header Connection '';";
    let proxy = HostNginx::spawn(bench, &upstream_block, proxy_directives);
    let [direct_rate, proxy_rate, published_rate] = measure_median_rates(|| {
        let direct_rate = measure_host_rate(bench, origin.port);
        let proxy_rate = measure_host_rate(bench, proxy.port);
        let sandbox = NginxSandbox::start(bench, "host");
        [direct_rate, proxy_rate, measure_host_rate(bench, sandbox.host_port)]
    });
    print_rate("nginx, direct", direct_rate);
    print_rate("nginx, through nginx as a reverse proxy", proxy_rate);
    print_rate("nginx, through a published port", published_rate);
    check_minimum("published port / reverse proxy", published_rate / proxy_rate, 0.5);
}

/// In a VM, and above all under emulation, the server's speed limits the rate. The peer is therefore
/// the same server, loaded on the VM's own loopback.
pub fn measure_vm_forwarding(bench: &BenchEnvironment) {
    prepare_workspace(bench);
    let sandbox = NginxSandbox::start(bench, "auto");
    let wrk_command = format!("{LOADER} ./wrk {WRK_OPTIONS} http://127.0.0.1:{SANDBOX_PORT}/");
    let [direct_rate, published_rate] = measure_median_rates(|| {
        let report = read_stdout(bench, &format!("alibi sandbox exec last -- {wrk_command}"));
        [parse_request_rate(&report), measure_host_rate(bench, sandbox.host_port)]
    });
    print_rate("nginx, on the VM's loopback", direct_rate);
    print_rate("nginx, through a published port", published_rate);
    check_minimum("published port / VM's loopback", published_rate / direct_rate, 0.5);
}

fn prepare_workspace(bench: &BenchEnvironment) {
    let mut command = bench.build_command(WORKSPACE_DIRECTORY, "sh -c");
    assert!(command.arg(COPY_PROGRAMS_SCRIPT).status().unwrap().success(), "install nginx and wrk");
    write_nginx_config(bench, SANDBOX_PORT, "", &format_origin_directives());
}

fn format_origin_directives() -> String {
    format!("return 200 {};", "x".repeat(1024))
}

/// Writes `PORT.conf`.
fn write_nginx_config(bench: &BenchEnvironment, port: u16, upstream_block: &str, directives: &str) {
    let temp_path_directives = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path .;"))
        .concat();
    let config = format!(
        "daemon off; master_process off; pid {port}.pid; events {{}}
        http {{ {temp_path_directives} access_log off; keepalive_requests 100000000; {upstream_block}
            server {{ listen 127.0.0.1:{port}; location / {{ {directives} }} }} }}"
    );
    let path = bench.ensure_directory(WORKSPACE_DIRECTORY).join(format!("{port}.conf"));
    fs::write(path, config).unwrap();
}

fn format_nginx_command(port: u16) -> String {
    format!("{LOADER} ./nginx -e stderr -p . -c {port}.conf")
}

struct HostNginx {
    process: Child,
    port: u16,
}

impl HostNginx {
    fn spawn(bench: &BenchEnvironment, upstream_block: &str, directives: &str) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        write_nginx_config(bench, port, upstream_block, directives);
        let mut command = bench.build_command(WORKSPACE_DIRECTORY, "sh -c");
        command.arg(format!("exec {}", format_nginx_command(port)));
        let nginx = Self { process: command.spawn().unwrap(), port };
        let start_time = Instant::now();
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            assert!(start_time.elapsed() < Duration::from_secs(30), "nginx is not listening");
            thread::sleep(Duration::from_millis(20));
        }
        nginx
    }
}

impl Drop for HostNginx {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// The run `last`, with nginx listening on a published port.
struct NginxSandbox<'a> {
    bench: &'a BenchEnvironment,
    host_port: u16,
}

impl<'a> NginxSandbox<'a> {
    fn start(bench: &'a BenchEnvironment, backend: &str) -> Self {
        bench
            .run_command(WORKSPACE_DIRECTORY, &format!("alibi sandbox create --backend {backend}"));
        let mut sandbox = Self { bench, host_port: 0 };
        let script = format!(
            "{} & until netstat -ltn | grep -q :{SANDBOX_PORT}; do sleep 0.1; done",
            format_nginx_command(SANDBOX_PORT)
        );
        let mut command =
            bench.build_command(WORKSPACE_DIRECTORY, "alibi sandbox exec --time 1m last");
        assert!(command.arg(script).status().unwrap().success());
        let address = read_stdout(bench, &format!("alibi port add last 0:{SANDBOX_PORT}"));
        sandbox.host_port = address.trim().rsplit(':').next().unwrap().parse().unwrap();
        sandbox
    }
}

impl Drop for NginxSandbox<'_> {
    fn drop(&mut self) {
        let _ =
            self.bench.build_command(WORKSPACE_DIRECTORY, "alibi sandbox destroy last").status();
    }
}

fn read_stdout(bench: &BenchEnvironment, command_line: &str) -> String {
    let mut command = bench.build_command(WORKSPACE_DIRECTORY, command_line);
    let output = command.stdout(Stdio::piped()).stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{command_line}");
    String::from_utf8(output.stdout).unwrap()
}

fn measure_host_rate(bench: &BenchEnvironment, port: u16) -> f64 {
    parse_request_rate(&read_stdout(bench, &format!("wrk {WRK_OPTIONS} http://127.0.0.1:{port}/")))
}

fn parse_request_rate(report: &str) -> f64 {
    assert!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "{report}");
    let rate = report.lines().find_map(|line| line.strip_prefix("Requests/sec:"));
    rate.and_then(|rate| rate.trim().parse().ok()).expect(report)
}

/// Each round measures every path once, so that background load affects them equally.
fn measure_median_rates<const N: usize>(measure_round: impl Fn() -> [f64; N]) -> [f64; N] {
    let rounds = [(); ROUND_COUNT].map(|()| measure_round());
    std::array::from_fn(|index| compute_median(&mut rounds.map(|rates| rates[index])))
}

fn print_rate(label: &str, rate: f64) {
    println!("  {label:<52} {rate:>10.0} requests/s");
}
