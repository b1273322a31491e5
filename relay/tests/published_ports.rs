//! Connects a tunnel to a forwarder over a socket pair, with real TCP sockets at both ends.
#![allow(clippy::unwrap_used, reason = "tests")]

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use alibi_relay::{PortTunnel, serve_port_forwarder};
use nix::libc;
use nix::sys::socket::{setsockopt, sockopt};
use tokio::runtime::{Builder, Handle};

const NONCE: u64 = 0x0102_0304_0506_0708;
const TEST_TIMEOUT: Duration = Duration::from_secs(60);

struct TunnelFixture {
    runtime: Handle,
    tunnel: PortTunnel,
}

impl TunnelFixture {
    /// Both directions start with stale bytes, which end with a prefix of the nonce.
    fn start() -> Self {
        let (mut host_stream, mut guest_stream) = UnixStream::pair().unwrap();
        host_stream.write_all(b"stale frames\x01\x02\x03").unwrap();
        guest_stream.write_all(b"\x01\x02").unwrap();
        thread::spawn(|| serve_port_forwarder(guest_stream.into(), NONCE));
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let (tunnel, drive_connection) =
            runtime.block_on(PortTunnel::new(host_stream.into(), NONCE)).unwrap();
        let handle = runtime.handle().clone();
        thread::spawn(move || runtime.block_on(drive_connection));
        Self { runtime: handle, tunnel }
    }

    /// Returns the client's and the server's sockets of a new connection to a server on `address`.
    fn connect(&self, address: &str) -> (TcpStream, TcpStream) {
        let server_listener = TcpListener::bind(address).unwrap();
        let port = server_listener.local_addr().unwrap().port();
        let flow = self.runtime.block_on(self.tunnel.clone().connect(port)).unwrap();
        let host_listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(host_listener.local_addr().unwrap()).unwrap();
        let (socket, _) = host_listener.accept().unwrap();
        socket.set_nonblocking(true).unwrap();
        self.runtime.spawn(async { flow.splice(tokio::net::TcpStream::from_std(socket)?).await });
        let (server, _) = server_listener.accept().unwrap();
        for socket in [&client, &server] {
            socket.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
        }
        (client, server)
    }

    /// Returns one connection as (client, server), and another as (server, client).
    fn connect_in_both_directions(&self) -> [(TcpStream, TcpStream); 2] {
        let (client, server) = self.connect("127.0.0.1:0");
        [self.connect("127.0.0.1:0"), (server, client)]
    }
}

fn assert_forwards(mut writer: &TcpStream, mut reader: &TcpStream) {
    writer.write_all(b"ping").unwrap();
    let mut bytes = [0; 4];
    reader.read_exact(&mut bytes).unwrap();
    assert_eq!(&bytes, b"ping");
}

#[test]
fn server_is_found_on_either_loopback_address() {
    let fixture = TunnelFixture::start();
    // The host may have no IPv6.
    for address in ["127.0.0.1:0", "[::1]:0"] {
        if TcpListener::bind(address).is_ok() {
            let (client, server) = fixture.connect(address);
            assert_forwards(&server, &client);
        }
    }
}

#[test]
fn closed_port_is_refused() {
    let fixture = TunnelFixture::start();
    // A connected socket reserves its port, and does not listen.
    let (client, _server) = fixture.connect("127.0.0.1:0");
    let port = client.local_addr().unwrap().port();
    let result = fixture.runtime.block_on(fixture.tunnel.clone().connect(port));
    assert_eq!(result.err().unwrap().kind(), ErrorKind::ConnectionRefused);
}

#[test]
fn half_close_leaves_the_other_direction_open() {
    for (mut first, mut second) in TunnelFixture::start().connect_in_both_directions() {
        first.write_all(b"request").unwrap();
        first.shutdown(Shutdown::Write).unwrap();
        assert_eq!(io::read_to_string(&second).unwrap(), "request");
        let response = "response ".repeat(200_000);
        let expected = response.clone();
        thread::spawn(move || second.write_all(response.as_bytes()));
        assert!(io::read_to_string(&first).unwrap() == expected);
    }
}

#[test]
fn reset_arrives_as_a_reset_after_the_final_bytes() {
    for (mut writer, mut reader) in TunnelFixture::start().connect_in_both_directions() {
        setsockopt(&writer, sockopt::Linger, &libc::linger { l_onoff: 1, l_linger: 0 }).unwrap();
        writer.write_all(b"error").unwrap();
        drop(writer);
        let mut bytes = Vec::new();
        assert_eq!(reader.read_to_end(&mut bytes).unwrap_err().kind(), ErrorKind::ConnectionReset);
        assert_eq!(bytes, b"error");
    }
}

#[test]
fn stalled_reader_blocks_only_its_own_writer() {
    let fixture = TunnelFixture::start();
    for (mut writer, reader) in fixture.connect_in_both_directions() {
        writer.set_write_timeout(Some(Duration::from_millis(300))).unwrap();
        let mut written_bytes = 0;
        while let Ok(length) = writer.write(&[7; 1 << 16]) {
            written_bytes += length as u64;
            assert!(written_bytes < 256 << 20, "the writer is never blocked");
        }
        let (client, server) = fixture.connect("127.0.0.1:0");
        assert_forwards(&client, &server);
        assert_forwards(&server, &client);
        drop(writer);
        assert_eq!(io::copy(&mut &reader, &mut io::sink()).unwrap(), written_bytes);
    }
}

#[test]
fn many_connections_are_open_at_once() {
    let fixture = TunnelFixture::start();
    let connections = Vec::from_iter((0..500).map(|_| fixture.connect("127.0.0.1:0")));
    for (client, server) in &connections {
        assert_forwards(client, server);
    }
}
