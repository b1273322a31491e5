//! Forwards one client's connection, and records its opening and its end.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use alibi_recorder::NewEvent;
use alibi_relay::{FlowStream, MAX_CONNECTION_COUNT, TrafficCounters};
use alibi_schemas::{EventKind, EventSource, PortEvent, PortMapping, PortStep};
use tokio::io::{AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::session_queue::{PortMessage, SessionQueue};
use super::tunnel::TunnelManager;

/// Prevents a busy loop when `accept` fails because file descriptors are exhausted.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);
const CANCELLATION_REASON: &str = "the port was unpublished, or the run ended";

/// The state that all connections of a run share.
pub(super) struct ForwardingContext {
    pub tunnels: TunnelManager,
    queue: SessionQueue,
    next_connection_id: AtomicU64,
    /// The open connections by id. The counters stay at zero until the sandbox has accepted.
    open_connections: Mutex<HashMap<u64, Arc<TrafficCounters>>>,
}

impl ForwardingContext {
    pub fn new(queue: SessionQueue) -> Self {
        Self {
            tunnels: TunnelManager::new(queue.clone()),
            queue,
            next_connection_id: AtomicU64::new(1),
            open_connections: Mutex::default(),
        }
    }

    /// Returns the number of bytes that the sandbox has sent on the open connections, or `None` if
    /// there is none.
    pub fn count_sent_bytes(&self) -> Option<u64> {
        self.lock_connections().values().map(|traffic| traffic.bytes_read()).reduce(|a, b| a + b)
    }

    fn lock_connections(&self) -> MutexGuard<'_, HashMap<u64, Arc<TrafficCounters>>> {
        self.open_connections.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn record_event(&self, event: PortEvent, recorded_sender: Option<oneshot::Sender<()>>) {
        let event = NewEvent::now(EventSource::Recorder, EventKind::Port(event.into()));
        self.queue.send_message(PortMessage::Record(event.into(), recorded_sender));
    }
}

/// A connection whose `open` event is queued. Dropping it queues the `close` event, so that a
/// cancelled connection has one too.
struct RecordedConnection {
    context: Arc<ForwardingContext>,
    id: u64,
    close_event: PortEvent,
    open_recorded: oneshot::Receiver<()>,
    is_over_limit: bool,
}

impl RecordedConnection {
    fn open(
        context: Arc<ForwardingContext>,
        host_port: Option<u16>,
        port: u16,
        client: String,
    ) -> Self {
        let id = context.next_connection_id.fetch_add(1, Ordering::Relaxed);
        let open_event = PortEvent {
            connection: Some(id),
            client: Some(client),
            ..PortEvent::new(PortStep::Open, host_port, port)
        };
        let error = Some(CANCELLATION_REASON.into());
        let close_event = PortEvent { step: PortStep::Close, error, ..open_event.clone() };
        let (recorded_sender, open_recorded) = oneshot::channel();
        context.record_event(open_event, Some(recorded_sender));
        let is_over_limit = {
            let mut connections = context.lock_connections();
            connections.insert(id, Arc::default());
            connections.len() > MAX_CONNECTION_COUNT
        };
        Self { context, id, close_event, open_recorded, is_over_limit }
    }

    /// Waits until the `open` event is recorded, so that it precedes everything that it causes.
    async fn connect(&mut self) -> io::Result<FlowStream> {
        (&mut self.open_recorded).await.or(Err(ErrorKind::ConnectionAborted))?;
        if self.is_over_limit {
            let message = format!("the run is at its limit of {MAX_CONNECTION_COUNT} connections");
            return Err(io::Error::other(message));
        }
        let flow = self.context.tunnels.connect(self.close_event.port).await?;
        self.context.lock_connections().insert(self.id, flow.traffic_counters());
        Ok(flow)
    }

    fn close(mut self, result: io::Result<()>) {
        self.close_event.error = result.err().map(|error| match error.kind() {
            ErrorKind::ConnectionRefused => "nothing listens on that port in the sandbox".into(),
            ErrorKind::ConnectionReset | ErrorKind::BrokenPipe | ErrorKind::NotConnected => {
                "connection reset".into()
            }
            _ => error.to_string(),
        });
    }
}

impl Drop for RecordedConnection {
    fn drop(&mut self) {
        let traffic = self.context.lock_connections().remove(&self.id).unwrap_or_default();
        let event = PortEvent {
            sent: Some(traffic.bytes_read()),
            received: Some(traffic.bytes_written()),
            ..self.close_event.clone()
        };
        self.context.record_event(event, None);
    }
}

/// Never returns. Cancelling it resets the connections that it has accepted.
pub(super) async fn accept_clients(
    context: Arc<ForwardingContext>,
    listener: TcpListener,
    PortMapping { host_port, port }: PortMapping,
) {
    let mut tasks = JoinSet::new();
    loop {
        let Ok((socket, client_address)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            continue;
        };
        while tasks.try_join_next().is_some() {}
        // Until the connection has ended cleanly, closing the socket sends a reset.
        let _ = socket.set_zero_linger();
        let client = client_address.to_string();
        let connection = RecordedConnection::open(context.clone(), Some(host_port), port, client);
        if connection.is_over_limit {
            // Waiting for the rejection bounds the session's queue.
            forward_tcp_client(connection, socket).await;
        } else {
            tasks.spawn(forward_tcp_client(connection, socket));
        }
    }
}

async fn forward_tcp_client(mut connection: RecordedConnection, socket: TcpStream) {
    let result = async { connection.connect().await?.splice(socket).await }.await;
    connection.close(result);
}

/// Writes one byte to `socket`: 0 if the sandbox has accepted, or else an errno. The connection's
/// data follows.
pub(super) async fn forward_ssh_client(
    context: Arc<ForwardingContext>,
    mut socket: UnixStream,
    port: u16,
) {
    let mut connection = RecordedConnection::open(context, None, port, "ssh".into());
    let result = match connection.connect().await {
        Ok(mut flow) => {
            let copy_data = async {
                socket.write_u8(0).await?;
                copy_bidirectional(&mut flow, &mut socket).await
            };
            copy_data.await.map(drop)
        }
        Err(error) => {
            let errno = error.raw_os_error().filter(|errno| (1..256).contains(errno));
            let _ = socket.write_u8(errno.unwrap_or(libc::ECONNABORTED) as u8).await;
            Err(error)
        }
    };
    connection.close(result);
}
