//! Keeps one tunnel to the guest's forwarder, and opens a new one after that has exited.

use std::io::{self, ErrorKind};
use std::time::Duration;

use alibi_recorder::generate_random_bytes;
use alibi_relay::{FlowStream, PortTunnel};
use tokio::sync::{Mutex, oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::session_queue::{PortMessage, SessionQueue};
use crate::channel::RESPONSE_TIMEOUT;

/// Exceeds the 127 seconds for which the guest kernel retries if a server's listen queue is full.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(140);

pub(super) struct TunnelManager {
    /// The tunnel, and the task that drives it.
    current: Mutex<Option<(PortTunnel, JoinHandle<()>)>>,
    /// The nonce of the forwarder that exited last. Its exit does not close a serial port.
    exited_nonce: watch::Sender<Option<u64>>,
    queue: SessionQueue,
}

impl TunnelManager {
    pub fn new(queue: SessionQueue) -> Self {
        Self { current: Mutex::default(), exited_nonce: watch::Sender::new(None), queue }
    }

    pub fn handle_forwarder_exit(&self, nonce: u64) {
        self.exited_nonce.send_replace(Some(nonce));
    }

    /// Connects to `port` on the sandbox's loopback.
    pub async fn connect(&self, port: u16) -> io::Result<FlowStream> {
        let tunnel = self.get_or_open_tunnel().await?;
        timeout(CONNECT_TIMEOUT, tunnel.connect(port)).await?
    }

    async fn get_or_open_tunnel(&self) -> io::Result<PortTunnel> {
        let mut current = self.current.lock().await;
        let (tunnel, _) = match &mut *current {
            Some(entry) if !entry.1.is_finished() => entry,
            current => current.insert(self.open_tunnel().await?),
        };
        Ok(tunnel.clone())
    }

    async fn open_tunnel(&self) -> io::Result<(PortTunnel, JoinHandle<()>)> {
        let nonce = u64::from_ne_bytes(generate_random_bytes()?);
        let mut exited_nonce = self.exited_nonce.subscribe();
        let mut wait_for_exit = Box::pin(async move {
            let _ = exited_nonce.wait_for(|exited_nonce| *exited_nonce == Some(nonce)).await;
        });
        let (response_sender, response) = oneshot::channel();
        self.queue.send_message(PortMessage::StartForwarder { nonce, response_sender });
        let stream = response.await.or(Err(ErrorKind::ConnectionAborted))??;
        let (tunnel, drive_connection) = tokio::select! {
            result = timeout(RESPONSE_TIMEOUT, PortTunnel::new(stream.into(), nonce)) => result??,
            () = &mut wait_for_exit => return Err(ErrorKind::ConnectionAborted.into()),
        };
        let task = tokio::spawn(async {
            tokio::select! {
                () = drive_connection => {}
                () = wait_for_exit => {}
            }
        });
        Ok((tunnel, task))
    }
}
