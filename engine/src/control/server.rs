//! The run process's end of the control socket. Each connection carries one request.

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use alibi_recorder::{MAX_CONTENT_BYTES, RunStore};
use alibi_schemas::error::IoContext;

use super::user_job_server::serve_user_job;
use crate::channel::{MessageReceiver, RESPONSE_TIMEOUT, send_message};
use crate::event::{ClientEvent, ClientHandle, PendingOperation, PendingRequest, PolicyUpdate};
use crate::event_channel::EventSender;
use crate::manifest::ManifestFile;
use crate::protocol::{ControlRequest, SandboxRequest, build_socket_address, is_same_user};

const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);

/// Dropping it stops accepting connections.
pub struct ControlServer(UnixListener);

impl ControlServer {
    /// Listens on the control socket of `run_id`, and forwards each request to `event_sender`.
    pub fn bind(run_id: &str, store: RunStore, event_sender: EventSender) -> io::Result<Self> {
        let listener = UnixListener::bind_addr(&build_socket_address(run_id)?)
            .with_context(|| format!("bind the control socket of run {run_id}"))?;
        let server = Self(listener.try_clone().context("duplicate the control socket")?);
        thread::spawn(move || accept_connections(&listener, &store, &event_sender));
        Ok(server)
    }
}

impl Drop for ControlServer {
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.0, rustix::net::Shutdown::Both);
    }
}

fn accept_connections(listener: &UnixListener, store: &RunStore, event_sender: &EventSender) {
    for connection in listener.incoming() {
        match connection {
            Ok(stream) if is_same_user(&stream) => {
                let store = store.clone();
                let event_sender = event_sender.clone();
                // A stalled client must not prevent another from stopping the run.
                thread::spawn(move || handle_connection(&stream, &store, &event_sender));
            }
            Ok(_) => {}
            // The listener was shut down.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => break,
            // The process is temporarily out of file descriptors.
            Err(_) => thread::sleep(ACCEPT_RETRY_DELAY),
        }
    }
}

/// Handles one request on `stream`. Returns `None`, without a response, if the session has ended.
fn handle_connection(
    stream: &UnixStream,
    store: &RunStore,
    event_sender: &EventSender,
) -> Option<()> {
    let mut receiver = MessageReceiver::new(stream).ok()?;
    let rejection_reason = match receiver.receive(Some(RESPONSE_TIMEOUT)).ok()? {
        ControlRequest::Sandbox => {
            return handle_sandbox_request(stream, receiver.with_message_type(), event_sender);
        }
        ControlRequest::Port(request) => {
            let (response_sender, responses) = mpsc::channel();
            event_sender.send(ClientEvent::Port(request, response_sender).into()).ok()?;
            return send_message(stream, &responses.recv().ok()?).ok();
        }
        ControlRequest::ConnectToPort(port) => {
            let event = ClientEvent::ConnectToPort(stream.try_clone().ok()?, port);
            return event_sender.send(event.into()).ok();
        }
        ControlRequest::Exec(command) => {
            return serve_user_job(stream, receiver.with_message_type(), command, event_sender);
        }
        ControlRequest::Workspace(operation) => {
            let (progress_sender, messages) = mpsc::channel();
            let pending_operation = PendingOperation { operation, progress_sender };
            event_sender.send(ClientEvent::Workspace(pending_operation).into()).ok()?;
            return messages.iter().try_for_each(|message| send_message(stream, &message)).ok();
        }
        ControlRequest::Command(command) => {
            event_sender.send(ClientEvent::Control(command).into()).ok()?;
            None
        }
        ControlRequest::Decide { id, decision } => {
            let (response_sender, responses) = mpsc::channel();
            event_sender.send(ClientEvent::Decide { id, decision, response_sender }.into()).ok()?;
            (!responses.recv().ok()?).then(|| "the request is not held".into())
        }
        ControlRequest::SetPolicy(path) => update_policy(path.as_ref(), store, event_sender)?,
    };
    send_message(stream, &rejection_reason).ok()
}

/// The inner value is the reason for a rejection.
fn update_policy(
    manifest_path: &Path,
    store: &RunStore,
    event_sender: &EventSender,
) -> Option<Option<String>> {
    let result = ManifestFile::read(manifest_path)
        .and_then(|manifest| manifest.verify_signature(store, &manifest.policy));
    let manifest = match result {
        Ok(manifest) => manifest,
        Err(error) => return Some(Some(error.to_string())),
    };
    let (response_sender, responses) = mpsc::channel();
    let update = PolicyUpdate { manifest, response_sender };
    event_sender.send(ClientEvent::SetPolicy(update.into()).into()).ok()?;
    responses.recv().ok()
}

fn handle_sandbox_request(
    stream: &UnixStream,
    mut receiver: MessageReceiver<SandboxRequest>,
    event_sender: &EventSender,
) -> Option<()> {
    let mut body = Vec::new();
    let request = loop {
        match receiver.receive(Some(RESPONSE_TIMEOUT)).ok()? {
            SandboxRequest::FileChunk(chunk) => {
                if (body.len() + chunk.len()) as u64 > MAX_CONTENT_BYTES {
                    return None;
                }
                body.extend(&chunk);
            }
            request => break request,
        }
    };
    let (client, responses) = ClientHandle::new();
    let cancellation_flag = client.cancellation_flag.clone();
    // A command can run, and a client can delay reading its output, for any length of time.
    stream.set_read_timeout(None).ok()?;
    stream.set_write_timeout(None).ok()?;
    let pending_request = PendingRequest { request, body, client };
    event_sender.send(ClientEvent::Request(pending_request.into()).into()).ok()?;
    thread::scope(|scope| {
        // The client cancels by closing its write half.
        scope.spawn(|| {
            let mut reader = stream;
            let _ = reader.read(&mut [0]);
            cancellation_flag.store(true, Ordering::Relaxed);
        });
        for response in &responses {
            if send_message(stream, &response).is_err() {
                break;
            }
        }
        stream.shutdown(Shutdown::Both).ok()
    })
}
