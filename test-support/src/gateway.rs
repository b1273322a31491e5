//! A relay and a gateway on a socket pair. The test acts as both the workload and the run process.

use std::io::{self, BufReader, Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use alibi_gateway::{Error, FromGateway, GatewayConfig, LoginService, NameResolver, ToGateway};
use alibi_relay::Relay;
use alibi_schemas::network::SocketOwner;
use alibi_schemas::{ProcessKey, wire};
use hickory_proto::op::{Message, Query};
use hickory_proto::rr::RecordType;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::stream::{BufferedStream, create_crypto_provider};

/// The process that the relay reports as the owner of every socket.
pub const CLIENT_PROCESS: ProcessKey = ProcessKey { pid: 7, pid_start: 99 };
/// The executable of [`CLIENT_PROCESS`].
pub const CLIENT_PROGRAM: &str = "/usr/bin/tool";
/// The timeout for anything that a test expects to happen.
pub const TEST_TIMEOUT: Duration = Duration::from_secs(60);

/// Resolves only `localhost`, so that a test never sends a DNS query, and records each lookup.
#[derive(Default)]
pub struct MockResolver {
    requested_names: Mutex<Vec<String>>,
}

impl MockResolver {
    pub fn requested_names(&self) -> Vec<String> {
        self.requested_names.lock().unwrap().clone()
    }
}

impl NameResolver for MockResolver {
    fn resolve_name(&self, name: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
        self.requested_names.lock().unwrap().push(name.into());
        match name {
            "localhost" => Ok(vec![(Ipv4Addr::LOCALHOST, port).into()]),
            _ => Err(io::ErrorKind::NotFound.into()),
        }
    }
}

/// Opens connections and sends DNS queries through the relay, as a workload does.
pub struct SandboxClient {
    pub ca_certificate_pem: String,
    pub listener_address: SocketAddr,
    dns_address: SocketAddr,
    /// The original destination of each connection to the listener, in the order of acceptance.
    pub destination_sender: Mutex<mpsc::SyncSender<SocketAddr>>,
}

/// Controls the gateway, as the run process does.
pub struct GatewayController {
    pub control_socket: UnixStream,
    /// All messages except `Commit` and `TokenRequest`, which the reader thread handles.
    message_receiver: mpsc::Receiver<FromGateway>,
    /// While this is locked, the reader thread processes no message.
    pub reader_lock: Arc<Mutex<()>>,
    pub resolver: Arc<MockResolver>,
    pub gateway_thread: JoinHandle<Result<(), Error>>,
}

/// Starts a gateway and a relay on threads of this process.
pub fn start_gateway(config: GatewayConfig) -> (Arc<SandboxClient>, GatewayController) {
    let (relay_end, gateway_end) = UnixStream::pair().unwrap();
    let controller = GatewayController::spawn_gateway(gateway_end, &config);
    controller.send_message(&ToGateway::Start(config.into()));
    let FromGateway::Ready { certificate } = controller.receive_message() else {
        panic!("the gateway's first message is not `Ready`");
    };

    let relay = Relay {
        gateway_stream: relay_end.into(),
        listener: TcpListener::bind("127.0.0.1:0").unwrap(),
        dns_socket: UdpSocket::bind("127.0.0.1:0").unwrap(),
    };
    let (destination_sender, destination_receiver) = mpsc::sync_channel(1);
    let client = SandboxClient {
        ca_certificate_pem: certificate,
        listener_address: relay.listener.local_addr().unwrap(),
        dns_address: relay.dns_socket.local_addr().unwrap(),
        destination_sender: destination_sender.into(),
    };
    let find_owner = |_, _, _| {
        Some(SocketOwner { process: CLIENT_PROCESS, program: Some(CLIENT_PROGRAM.into()) })
    };
    thread::spawn(move || {
        relay.serve_with_destinations(find_owner, |_, _| destination_receiver.recv().unwrap())
    });
    (client.into(), controller)
}

/// Returns `message` as it is written to the control socket.
pub fn encode_control_message(message: &ToGateway) -> Vec<u8> {
    let mut frame = Vec::new();
    wire::encode_frame(message, &mut frame).unwrap();
    frame
}

impl GatewayController {
    fn spawn_gateway(relay_stream: UnixStream, config: &GatewayConfig) -> Self {
        let (control_socket, gateway_socket) = UnixStream::pair().unwrap();
        let resolver = Arc::<MockResolver>::default();
        let gateway_resolver = resolver.clone();
        let gateway_thread = thread::spawn(|| {
            alibi_gateway::serve_with_resolver(
                gateway_socket,
                relay_stream.into(),
                gateway_resolver,
            )
        });
        let (message_sender, message_receiver) = mpsc::channel();
        let reader_lock = Arc::<Mutex<()>>::default();
        let thread_socket = control_socket.try_clone().unwrap();
        let thread_lock = reader_lock.clone();
        let login_socket = control_socket.try_clone().unwrap();
        let login_service = LoginService::new(&config.secrets, move |credential_name, token| {
            let _ = (&login_socket)
                .write_all(&encode_control_message(&ToGateway::Token { credential_name, token }));
        });
        thread::spawn(move || {
            read_messages(thread_socket, &thread_lock, &login_service, &message_sender)
        });
        Self { control_socket, message_receiver, reader_lock, resolver, gateway_thread }
    }

    pub fn send_message(&self, message: &ToGateway) {
        (&self.control_socket).write_all(&encode_control_message(message)).unwrap();
    }

    pub fn receive_message(&self) -> FromGateway {
        self.message_receiver.recv_timeout(TEST_TIMEOUT).expect("no message from the gateway")
    }
}

fn read_messages(
    mut control_socket: UnixStream,
    reader_lock: &Mutex<()>,
    login_service: &LoginService,
    message_sender: &mpsc::Sender<FromGateway>,
) {
    let mut decoder = wire::FrameDecoder::default();
    let mut buffer = [0; 1 << 16];
    while let Ok(byte_count @ 1..) = control_socket.read(&mut buffer) {
        drop(reader_lock.lock());
        decoder.push_bytes(&buffer[..byte_count]);
        while let Some(message) = decoder.next_message().unwrap() {
            if let FromGateway::Commit(sequence_number) = message {
                // The write fails if the gateway has finished, but its messages must still be read.
                let acknowledgement =
                    encode_control_message(&ToGateway::Committed(sequence_number));
                let _ = control_socket.write_all(&acknowledgement);
            } else if let FromGateway::TokenRequest { credential_name, is_rejected } = message {
                login_service.request_token(credential_name, is_rejected);
            } else if message_sender.send(message).is_err() {
                return;
            }
        }
    }
}

impl SandboxClient {
    /// Returns the synthetic address of `name`.
    pub fn resolve_name(&self, name: &str, record_type: RecordType) -> Option<IpAddr> {
        let mut query = Message::query();
        query.add_query(Query::query(name.parse().unwrap(), record_type));
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
        socket.send_to(&query.to_vec().unwrap(), self.dns_address).unwrap();
        let mut response = [0; 512];
        let length = socket.recv(&mut response).unwrap();
        Message::from_vec(&response[..length]).unwrap().answers.first()?.data.ip_addr()
    }

    /// Connects to the relay's listener, which reports `host` and `port` as the destination.
    pub fn connect_tcp(&self, host: &str, port: u16) -> TcpStream {
        let address = host.parse().ok().or_else(|| self.resolve_name(host, RecordType::A)).unwrap();
        let destination_sender = self.destination_sender.lock().unwrap();
        destination_sender.send((address, port).into()).unwrap();
        let socket = TcpStream::connect(self.listener_address).unwrap();
        socket.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
        socket.set_nodelay(true).unwrap();
        socket
    }

    /// Starts a TLS client on `socket` that trusts only the run's CA.
    pub fn start_tls(&self, socket: TcpStream, server_name: &str) -> BufferedStream {
        let mut roots = RootCertStore::empty();
        roots
            .add(CertificateDer::from_pem_slice(self.ca_certificate_pem.as_bytes()).unwrap())
            .unwrap();
        let config = ClientConfig::builder_with_provider(create_crypto_provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        let server_name = server_name.to_owned().try_into().unwrap();
        let connection = ClientConnection::new(config.into(), server_name).unwrap();
        BufReader::new(Box::new(StreamOwned::new(connection, socket)))
    }

    pub fn connect_https(&self, host: &str) -> BufferedStream {
        self.start_tls(self.connect_tcp(host, 443), host)
    }
}
