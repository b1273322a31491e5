//! Loopback servers, and a minimal HTTP/1.1 codec that lets a test control each byte.

use std::io::{self, BufRead, BufReader, Read};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::{Arc, LazyLock, Mutex};
use std::{env, fs, thread};

use nix::sys::socket;
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::stream::{BufferedStream, create_crypto_provider};

/// The certificate in PEM, and a server configuration that uses it. It is its own CA, as
/// `openssl req -x509` produces.
pub static SERVER_IDENTITY: LazyLock<(String, ServerConfig)> = LazyLock::new(|| {
    let model_hosts = [
        "*.githubcopilot.com",
        "*.googleapis.com",
        "*.individual.githubcopilot.com",
        "api.anthropic.com",
        "api.github.com",
        "api.openai.com",
        "chatgpt.com",
        "maas.qwencloudapi.com",
    ];
    let names = ["api.test", "docs.test", "mcp.test", "other.test"]
        .into_iter()
        .chain(model_hosts)
        .map(String::from);
    let mut params = CertificateParams::new(Vec::from_iter(names)).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let key = KeyPair::generate().unwrap();
    let certificate = params.self_signed(&key).unwrap();
    let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
    let config = ServerConfig::builder_with_provider(create_crypto_provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    (certificate.pem(), config.with_single_cert(vec![certificate.into()], key).unwrap())
});

/// Returns the system's root certificates and that of [`SERVER_IDENTITY`], in PEM.
pub fn build_trusted_roots() -> String {
    let system_roots_path =
        env::var("SSL_CERT_FILE").unwrap_or("/etc/ssl/certs/ca-certificates.crt".into());
    fs::read_to_string(system_roots_path).unwrap() + &SERVER_IDENTITY.0
}

#[derive(Clone, Debug, Default)]
pub struct HttpMessage {
    pub head: String,
    pub body: Vec<u8>,
    pub trailers: String,
}

impl HttpMessage {
    pub fn read_from(stream: &mut impl BufRead) -> io::Result<Self> {
        let mut message = Self { head: read_head(stream)?, ..Self::default() };
        if message.find_header("transfer-encoding").is_some() {
            while let Some(chunk) = read_chunk(stream)? {
                message.body.extend(chunk);
            }
            message.trailers = read_head(stream)?;
        } else if let Some(length) = message.find_header("content-length") {
            message.body = vec![0; length.parse().unwrap()];
            stream.read_exact(&mut message.body)?;
        }
        Ok(message)
    }

    pub fn find_header(&self, name: &str) -> Option<&str> {
        let mut fields = self.head.lines().filter_map(|line| line.split_once(": "));
        fields.find(|(field_name, _)| field_name.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    /// A request's target, or a response's status.
    pub fn target_or_status(&self) -> &str {
        self.head.split(' ').nth(1).unwrap()
    }

    pub fn to_text(&self) -> String {
        format!("{}{}{}", self.head, String::from_utf8_lossy(&self.body), self.trailers)
    }
}

pub fn read_head(stream: &mut impl BufRead) -> io::Result<String> {
    let mut head = String::new();
    while head != "\r\n" && !head.ends_with("\r\n\r\n") {
        if stream.read_line(&mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(head)
}

pub fn read_chunk(stream: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    let mut line = String::new();
    stream.read_line(&mut line)?;
    let size = usize::from_str_radix(line.trim(), 16).map_err(io::Error::other)?;
    if size == 0 {
        return Ok(None);
    }
    let mut chunk = vec![0; size + 2];
    stream.read_exact(&mut chunk)?;
    Ok(Some(chunk[..size].into()))
}

pub fn write_bytes(stream: &mut BufferedStream, bytes: impl AsRef<[u8]>) {
    let _ = stream.get_mut().write_all(bytes.as_ref()).and_then(|()| stream.get_mut().flush());
}

pub fn write_chunk(stream: &mut BufferedStream, bytes: &[u8]) {
    write_bytes(stream, [format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat());
}

pub fn write_response(stream: &mut BufferedStream, headers: &str, body: impl AsRef<[u8]>) {
    let head =
        format!("HTTP/1.1 200 OK\r\n{headers}Content-Length: {}\r\n\r\n", body.as_ref().len());
    write_bytes(stream, [head.as_bytes(), body.as_ref()].concat());
}

pub const CHUNKED_RESPONSE_HEAD: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";

/// Sends a request to api.test. `request_line` is the method and target.
pub fn send_request(
    stream: &mut BufferedStream,
    request_line: &str,
    extra_headers: &str,
    body: &str,
) {
    let length =
        if body.is_empty() { "".into() } else { format!("Content-Length: {}\r\n", body.len()) };
    let host = if extra_headers.contains("Host: ") { "" } else { "Host: api.test\r\n" };
    write_bytes(
        stream,
        format!("{request_line} HTTP/1.1\r\n{host}{length}{extra_headers}\r\n{body}"),
    );
}

pub fn fetch_response(
    stream: &mut BufferedStream,
    request_line: &str,
    extra_headers: &str,
    body: &str,
) -> HttpMessage {
    send_request(stream, request_line, extra_headers, body);
    HttpMessage::read_from(stream).unwrap()
}

pub fn spawn_tcp_server(
    handle_connection: impl Fn(TcpStream) + Send + Sync + 'static,
) -> SocketAddr {
    spawn_listener(handle_connection).local_addr().unwrap()
}

fn spawn_listener(
    handle_connection: impl Fn(TcpStream) + Send + Sync + 'static,
) -> Arc<TcpListener> {
    let listener = Arc::new(TcpListener::bind("127.0.0.1:0").unwrap());
    let handle_connection = Arc::new(handle_connection);
    let shared_listener = listener.clone();
    thread::spawn(move || {
        for socket in shared_listener.incoming().map_while(Result::ok) {
            socket.set_nodelay(true).unwrap();
            let handle_connection = handle_connection.clone();
            thread::spawn(move || handle_connection(socket));
        }
    });
    listener
}

pub fn splice_sockets(left: TcpStream, right: TcpStream) {
    let copy_until_eof = |mut from: &TcpStream, mut to: &TcpStream| {
        let _ = io::copy(&mut from, &mut to);
        let _ = to.shutdown(std::net::Shutdown::Write);
    };
    thread::scope(|threads| {
        threads.spawn(|| copy_until_eof(&left, &right));
        copy_until_eof(&right, &left);
    });
}

pub struct OriginServer {
    pub address: SocketAddr,
    listener: Arc<TcpListener>,
    requests: Arc<Mutex<Vec<HttpMessage>>>,
}

impl OriginServer {
    /// Accepts both TLS and plaintext connections, and calls `respond` for each request.
    pub fn new(
        respond: impl Fn(&HttpMessage, &mut BufferedStream) + Send + Sync + 'static,
    ) -> Self {
        let requests = Arc::<Mutex<Vec<_>>>::default();
        let request_log = requests.clone();
        let listener = spawn_listener(move |socket| {
            let mut first_byte = [0];
            let mut stream: BufferedStream = match socket.peek(&mut first_byte).map(|_| first_byte)
            {
                Ok([0x16]) => {
                    let server = ServerConnection::new(SERVER_IDENTITY.1.clone().into()).unwrap();
                    BufReader::new(Box::new(StreamOwned::new(server, socket)))
                }
                _ => BufReader::new(Box::new(socket)),
            };
            while let Ok(request) = HttpMessage::read_from(&mut stream) {
                request_log.lock().unwrap().push(request.clone());
                respond(&request, &mut stream);
                if request.target_or_status().ends_with("/hang-up") {
                    break;
                }
            }
        });
        Self { address: listener.local_addr().unwrap(), listener, requests }
    }

    /// Refuses every later connection.
    pub fn stop_listening(&self) {
        socket::shutdown(self.listener.as_raw_fd(), socket::Shutdown::Both).unwrap();
    }

    pub fn with_ok_response() -> Self {
        Self::new(|_, stream| write_response(stream, "", "ok"))
    }

    pub fn received_requests(&self) -> Vec<HttpMessage> {
        self.requests.lock().unwrap().clone()
    }
}

/// Waits for the peer to close.
pub fn wait_for_close(stream: &mut impl Read) {
    let _ = io::copy(stream, &mut io::sink());
}
