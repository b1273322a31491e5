//! Starts the gateway's process, and implements that process's entry point.

use std::collections::BTreeSet;
use std::io::{self, IoSlice, stdin, stdout};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use alibi_gateway::{FromGateway, GatewayConfig, HostSettings, LoginService, ToGateway};
use alibi_logging::LogDestination;
use alibi_schemas::error::{IoContext, format_error_chain};
use alibi_schemas::wire::encode_frame;
use alibi_vmm::confine_current_process;
use nix::sys::prctl::{set_dumpable, set_no_new_privs};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use tracing::{debug, info};

use crate::channel::{ChannelError, MessageReceiver, RESPONSE_TIMEOUT, send_message};
use crate::error::{Error, Result};

/// A program that embeds the engine must call [`serve_gateway`] when this is its first argument.
pub const GATEWAY_COMMAND: &str = "serve-gateway";
const MAX_DATA_SEGMENT_BYTES: u64 = 4 << 30;
/// The paths that the resolver and the TLS library read.
const SYSTEM_READABLE_PATHS: [&str; 8] = [
    "/etc",
    "/lib",
    "/lib64",
    "/usr",
    "/run/systemd/resolve",
    "/dev/urandom",
    "/var/lib/ca-certificates",
    "/nix/store",
];

/// The gateway's first message: the name of its jail, or why it could not be jailed.
type JailStatus = Result<String, String>;

/// A running gateway. Dropping it kills the process.
pub struct GatewayProcess {
    process: Child,
    /// The lock keeps the messages of this value and of `login_service` from interleaving.
    control_stream: Arc<Mutex<UnixStream>>,
    login_service: Option<LoginService>,
    /// The certificate of the run's CA, in PEM.
    pub ca_certificate: String,
    /// The mechanism that confines the process.
    pub jail: String,
}

impl GatewayProcess {
    /// Starts a gateway for the guest's `relay_stream`, in the `cgroup` that the host probes trace.
    #[tracing::instrument(name = "start_gateway", skip_all)]
    pub fn start(
        mut config: GatewayConfig,
        relay_stream: UnixStream,
        cgroup: Option<&Path>,
    ) -> Result<(Self, MessageReceiver<FromGateway>)> {
        let HostSettings { certificate_file, certificate_directories, .. } =
            &mut config.host_settings;
        let mut readable_paths = Vec::new();
        for path in certificate_file.iter_mut().chain(certificate_directories) {
            // In its mount namespace, the gateway has a different working directory.
            *path = path::absolute(Path::new(".").join(&path)).with_path("resolve", &path)?;
            readable_paths.push(path.clone());
        }
        let server_trust = config.host_settings.server_trust.iter();
        readable_paths.extend(server_trust.flat_map(|trust| trust.certificate_files.clone()));
        readable_paths.extend(config.replay_archive.clone().map(PathBuf::from));
        readable_paths.extend(config.database.as_ref().and_then(|access| access.socket_path()));
        let (mut gateway, mut receiver) =
            Self::spawn_confined_process(&readable_paths, relay_stream)?;
        if let Some(cgroup) = cgroup {
            fs_err::write(cgroup.join("cgroup.procs"), gateway.pid().to_string())?;
        }
        let control_stream = gateway.control_stream.clone();
        gateway.login_service =
            Some(LoginService::new(&config.secrets, move |credential_name, token| {
                // The session reports a closed stream.
                let _ = send_message(
                    &lock_stream(&control_stream),
                    &ToGateway::Token { credential_name, token },
                );
            }));
        let result =
            send_message(&lock_stream(&gateway.control_stream), &ToGateway::Start(config.into()));
        let response = result.and_then(|()| receiver.receive(Some(RESPONSE_TIMEOUT)));
        match response.map_err(to_start_error)? {
            FromGateway::Ready { certificate } => gateway.ca_certificate = certificate,
            FromGateway::Failed(reason) => return Err(Error::Gateway(reason)),
            _ => return Err(to_start_error(ChannelError::Protocol("expected `Ready`".into()))),
        }
        info!(pid = gateway.pid(), jail = %gateway.jail, "the gateway is ready");
        Ok((gateway, receiver))
    }

    /// Starts a gateway to find out which mechanism confines it on this machine.
    pub fn probe_jail() -> Result<String> {
        let (relay_stream, _) = UnixStream::pair().context("create a socket pair")?;
        let (gateway, _) = Self::spawn_confined_process(&[], relay_stream)?;
        Ok(gateway.jail.clone())
    }

    /// Returns after the process is confined, so that an unconfined one never receives a credential.
    fn spawn_confined_process(
        readable_paths: &[PathBuf],
        relay_stream: UnixStream,
    ) -> Result<(Self, MessageReceiver<FromGateway>)> {
        debug!(?readable_paths, "spawning the gateway");
        let (control_stream, child_stream) = UnixStream::pair().context("create a socket pair")?;
        let mut process = Command::new("/proc/self/exe")
            .arg0("alibi")
            .args([GATEWAY_COMMAND, "--"])
            .args(readable_paths)
            .env_clear()
            .stdin(OwnedFd::from(child_stream))
            .stdout(OwnedFd::from(relay_stream))
            .stderr(Stdio::piped())
            // A separate process group isolates the gateway from Ctrl-C. It exits when
            // `control_stream` is closed.
            .process_group(0)
            .spawn()
            .context("start the gateway from /proc/self/exe")?;
        if let Some(stderr) = process.stderr.take() {
            alibi_logging::spawn_stderr_logger("gateway", stderr);
        }
        let mut gateway = Self {
            process,
            control_stream: Arc::new(control_stream.into()),
            login_service: None,
            ca_certificate: String::new(),
            jail: String::new(),
        };
        let mut receiver =
            MessageReceiver::<JailStatus>::new(&lock_stream(&gateway.control_stream))?;
        let status = receiver.receive(Some(RESPONSE_TIMEOUT)).map_err(to_start_error)?;
        gateway.jail = status.map_err(Error::GatewayJail)?;
        Ok((gateway, receiver.with_message_type()))
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn send_message(&self, message: &ToGateway) -> Result<()> {
        send_message(&lock_stream(&self.control_stream), message)
            .map_err(|_| build_disconnect_error())
    }

    /// Returns a function that acknowledges the `Commit` with a given number, from any thread.
    pub fn create_commit_acknowledger(&self) -> impl Fn(u64) + Send + use<> {
        let control_stream = self.control_stream.clone();
        move |commit_number| {
            // The session reports a closed stream.
            let _ =
                send_message(&lock_stream(&control_stream), &ToGateway::Committed(commit_number));
        }
    }

    /// Sends the gateway the current access token of a login, without blocking.
    pub fn handle_token_request(&self, credential_name: String, is_rejected: bool) {
        if let Some(service) = &self.login_service {
            service.request_token(credential_name, is_rejected);
        }
    }

    /// Passes a new relay socket to the gateway, which keeps its certificate and its placeholders.
    pub fn replace_relay_stream(&self, relay_stream: &UnixStream) -> Result<()> {
        let mut frame = Vec::new();
        encode_frame(&ToGateway::ReplaceRelayStream, &mut frame)
            .map_err(|error| Error::Gateway(error.to_string()))?;
        sendmsg::<()>(
            lock_stream(&self.control_stream).as_raw_fd(),
            &[IoSlice::new(&frame)],
            &[ControlMessage::ScmRights(&[relay_stream.as_raw_fd()])],
            MsgFlags::MSG_NOSIGNAL,
            None,
        )
        .map_err(|_| build_disconnect_error())?;
        Ok(())
    }
}

impl Drop for GatewayProcess {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn lock_stream(stream: &Mutex<UnixStream>) -> MutexGuard<'_, UnixStream> {
    stream.lock().unwrap_or_else(PoisonError::into_inner)
}

fn to_start_error(error: ChannelError) -> Error {
    Error::Gateway(format!("its process did not start: {error}"))
}

pub(crate) fn build_disconnect_error() -> Error {
    Error::Gateway("its process exited unexpectedly".into())
}

/// The entry point of the gateway's process. It parses untrusted traffic while it has credentials in
/// memory, so it first restricts its file access to the resolver's files and `readable_paths`, and
/// returns an error if it cannot.
pub fn serve_gateway(readable_paths: &[PathBuf]) -> Result<()> {
    alibi_logging::init_logging(LogDestination::ParentProcess).map_err(io::Error::other)?;
    set_no_new_privs().context("set no_new_privs")?;
    // Limit the data segment: each buffer is bounded, but the sandbox controls the buffer count.
    setrlimit(Resource::RLIMIT_DATA, MAX_DATA_SEGMENT_BYTES, MAX_DATA_SEGMENT_BYTES)
        .context("set RLIMIT_DATA")?;
    let mut allowed_paths = BTreeSet::from(SYSTEM_READABLE_PATHS.map(PathBuf::from));
    allowed_paths.extend(readable_paths.iter().cloned());
    // `/etc/resolv.conf` is often a symbolic link to a file that is replaced when the network
    // changes.
    if let Ok(resolver_path) = fs_err::canonicalize("/etc/resolv.conf") {
        allowed_paths.insert(resolver_path.with_file_name(""));
    }
    let status: JailStatus =
        confine_current_process(allowed_paths).map(Into::into).map_err(|error| error.to_string());
    // The dumpable flag is cleared after confinement, because a non-dumpable process cannot write
    // its own id maps.
    set_dumpable(false).context("clear the dumpable flag")?;
    let control_descriptor = stdin().as_fd().try_clone_to_owned().context("duplicate stdin")?;
    let control_stream = UnixStream::from(control_descriptor);
    let relay_descriptor = stdout().as_fd().try_clone_to_owned().context("duplicate stdout")?;
    // If the run process has exited, `serve` reports that.
    let _ = send_message(&control_stream, &status);
    status.map_err(Error::GatewayJail)?;
    alibi_gateway::serve(control_stream, relay_descriptor)
        .map_err(|error| Error::Gateway(format_error_chain(&error)))
}
