//! A run's published ports, and the thread that serves them.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use alibi_relay::raise_file_limit;
use alibi_schemas::PortMapping;
use alibi_schemas::error::IoContext;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::connection::{ForwardingContext, accept_clients, forward_ssh_client};
use super::listener::HostListener;
use super::session_queue::{PortMessage, SessionQueue};
use crate::event_channel::EventSender;

/// At the end of a run, connections are reset once none has delivered data for this long.
const DRAIN_IDLE_TIMEOUT: Duration = Duration::from_secs(2);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);
const DRAIN_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Dropping it closes the ports and resets their connections.
pub struct PortPublisher {
    context: Arc<ForwardingContext>,
    messages: Receiver<PortMessage>,
    /// Keyed by host port.
    publications: BTreeMap<u16, Publication>,
    runtime: Handle,
    /// Dropping it stops `thread`.
    stop_sender: oneshot::Sender<()>,
    thread: thread::JoinHandle<()>,
}

struct Publication {
    mapping: PortMapping,
    accept_tasks: Vec<JoinHandle<()>>,
}

impl PortPublisher {
    /// Starts the forwarding thread, and raises the process's limit on open files.
    pub fn start(event_sender: EventSender) -> io::Result<Self> {
        raise_file_limit()?;
        let runtime = Builder::new_current_thread()
            .enable_all()
            .build()
            .context("create an async runtime")?;
        let handle = runtime.handle().clone();
        let (stop_sender, stop_receiver) = oneshot::channel();
        let thread = thread::Builder::new()
            .name("ports".into())
            .spawn(move || runtime.block_on(stop_receiver).unwrap_or_default())
            .context("start the port forwarding thread")?;
        let (message_sender, messages) = mpsc::channel();
        Ok(Self {
            context: ForwardingContext::new(SessionQueue { message_sender, event_sender }).into(),
            messages,
            publications: BTreeMap::new(),
            runtime: handle,
            stop_sender,
            thread,
        })
    }

    /// Returns the mappings in the order of their host ports.
    pub fn list_mappings(&self) -> Vec<PortMapping> {
        self.publications.values().map(|publication| publication.mapping).collect()
    }

    pub fn publish(&mut self, HostListener { mapping, sockets }: HostListener) -> io::Result<()> {
        let _entered = self.runtime.enter();
        let sockets = sockets.into_iter().map(tokio::net::TcpListener::from_std);
        let sockets: Vec<_> = sockets.collect::<Result<_, _>>().context("register a listener")?;
        let spawn_task =
            |socket| tokio::spawn(accept_clients(self.context.clone(), socket, mapping));
        let accept_tasks = sockets.into_iter().map(spawn_task).collect();
        self.publications.insert(mapping.host_port, Publication { mapping, accept_tasks });
        Ok(())
    }

    /// Resets the port's connections. The port is free when this returns.
    pub fn unpublish(&mut self, host_port: u16) {
        let Some(publication) = self.publications.remove(&host_port) else { return };
        for task in publication.accept_tasks {
            task.abort();
            // The result is the cancellation error.
            let _ = self.runtime.block_on(task);
        }
    }

    /// Connects the control client on `socket` to `port` in the sandbox.
    pub fn forward_client(&self, socket: UnixStream, port: u16) -> io::Result<()> {
        let _entered = self.runtime.enter();
        socket.set_nonblocking(true)?;
        let socket = tokio::net::UnixStream::from_std(socket)?;
        tokio::spawn(forward_ssh_client(self.context.clone(), socket, port));
        Ok(())
    }

    pub fn handle_forwarder_exit(&self, nonce: u64) {
        self.context.tunnels.handle_forwarder_exit(nonce);
    }

    pub fn take_messages(&self) -> Vec<PortMessage> {
        self.messages.try_iter().collect()
    }

    /// Waits for the clients to read what the sandbox's servers wrote before they exited.
    pub fn drain_connections(&self) {
        let start_time = Instant::now();
        let mut progress_time = start_time;
        let mut previous_sent_bytes = None;
        while let Some(sent_bytes) = self.context.count_sent_bytes()
            && progress_time.elapsed() < DRAIN_IDLE_TIMEOUT
            && start_time.elapsed() < DRAIN_TIMEOUT
        {
            if previous_sent_bytes.replace(sent_bytes) != Some(sent_bytes) {
                progress_time = Instant::now();
            }
            thread::sleep(DRAIN_POLL_INTERVAL);
        }
    }

    /// Closes the ports, resets their connections, and returns the remaining messages.
    pub fn stop(self) -> Vec<PortMessage> {
        drop(self.stop_sender);
        // The panic hook has already reported a panic of that thread.
        let _ = self.thread.join();
        self.messages.try_iter().collect()
    }
}
