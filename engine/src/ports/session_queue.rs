//! Messages from the forwarding thread to the session.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::Sender;

use alibi_recorder::NewEvent;
use tokio::sync::oneshot;

use crate::event::ClientEvent;
use crate::event_channel::EventSender;

pub enum PortMessage {
    /// The sender is notified once the event is in the record.
    Record(Box<NewEvent>, Option<oneshot::Sender<()>>),
    /// Starts the guest's forwarder with `nonce`, and responds with the stream to it.
    StartForwarder { nonce: u64, response_sender: oneshot::Sender<io::Result<UnixStream>> },
}

/// Never blocks, because that would stall every connection. The queue is bounded all the same: a
/// connection waits for its `open` event, and the number of connections is limited.
#[derive(Clone)]
pub(super) struct SessionQueue {
    pub message_sender: Sender<PortMessage>,
    pub event_sender: EventSender,
}

impl SessionQueue {
    pub fn send_message(&self, message: PortMessage) {
        // This fails only after the session has ended.
        let _ = self.message_sender.send(message);
        // The session reads the queue after every event, so a full channel needs no further one.
        let _ = self.event_sender.try_send(ClientEvent::PortMessagesQueued.into());
    }
}
