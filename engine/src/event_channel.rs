//! Delivers the events of other threads, and the gateway's messages, to a session's event loop.
//!
//! Each request and statement waits until the session has stored it. The session therefore reads the
//! gateway's socket itself, since a reader thread would add a context switch to that wait.

use std::cell::RefCell;
use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst, fence};
use std::sync::mpsc::{self, Receiver, SendError, SyncSender};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use alibi_gateway::FromGateway;
use alibi_schemas::error::IoContext;
use alibi_schemas::wire::ToHost;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use serde::de::DeserializeOwned;

use crate::channel::{ChannelError, MessageReceiver};
use crate::event::SessionEvent;

/// Capacity of the event channel. When it is full the reader threads block, which applies
/// backpressure to the guest.
const EVENT_CHANNEL_CAPACITY: usize = 16;

/// Interrupts a session that waits for the gateway's socket.
#[derive(Default)]
struct SessionWaker {
    /// Set once the session has a gateway.
    event_fd: OnceLock<EventFd>,
    is_polling: AtomicBool,
}

impl SessionWaker {
    /// Must be called after each event is sent.
    fn wake_session(&self) {
        // With the fence in `wait_for_input`, the session either receives the event or is woken.
        fence(SeqCst);
        if self.is_polling.swap(false, SeqCst)
            && let Some(event_fd) = self.event_fd.get()
        {
            // This fails only if the counter would overflow, and the descriptor is then readable.
            let _ = event_fd.write(1);
        }
    }
}

/// Sends events to a session, from any thread.
#[derive(Clone)]
pub struct EventSender {
    sender: SyncSender<SessionEvent>,
    waker: Arc<SessionWaker>,
}

impl EventSender {
    /// Blocks while the channel is full, and fails if the session has ended.
    pub fn send(&self, event: SessionEvent) -> Result<(), SendError<()>> {
        self.sender.send(event).or(Err(SendError(())))?;
        self.waker.wake_session();
        Ok(())
    }

    /// Fails if the channel is full, or the session has ended.
    pub fn try_send(&self, event: SessionEvent) -> Result<(), SendError<()>> {
        self.sender.try_send(event).or(Err(SendError(())))?;
        self.waker.wake_session();
        Ok(())
    }
}

struct GatewaySource {
    messages: MessageReceiver<FromGateway>,
    /// The gateway's buffered messages alternate with other events, so that neither starves.
    has_priority: bool,
}

/// The sender and receiver of a session's event channel.
pub struct EventChannel {
    pub sender: EventSender,
    receiver: Receiver<SessionEvent>,
    /// `None` if the run has no gateway, and after the first error of its socket.
    gateway: RefCell<Option<GatewaySource>>,
}

impl EventChannel {
    pub fn new() -> Self {
        let (sender, receiver) = mpsc::sync_channel(EVENT_CHANNEL_CAPACITY);
        let sender = EventSender { sender, waker: Arc::default() };
        Self { sender, receiver, gateway: RefCell::default() }
    }

    /// Makes [`Self::receive_event`] also return each of `messages`.
    pub fn attach_gateway(&self, messages: MessageReceiver<FromGateway>) -> io::Result<()> {
        let event_fd = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)
            .context("create the session's eventfd")?;
        self.sender.waker.event_fd.get_or_init(|| event_fd);
        self.gateway.replace(Some(GatewaySource { messages, has_priority: true }));
        Ok(())
    }

    /// Waits up to `timeout` for an event. It can return `None` earlier.
    pub fn receive_event(&self, timeout: Duration) -> Option<SessionEvent> {
        let mut gateway = self.gateway.borrow_mut();
        let (Some(source), Some(event_fd)) = (&mut *gateway, self.sender.waker.event_fd.get())
        else {
            return self.receiver.recv_timeout(timeout).ok();
        };
        if !source.has_priority
            && let Ok(event) = self.receiver.try_recv()
        {
            source.has_priority = true;
            return Some(event);
        }
        let mut result = source.messages.take_buffered_message();
        if let Ok(None) = result {
            let (event, is_readable) = self.wait_for_input(&source.messages, event_fd, timeout);
            // After a failed read the socket stays readable, so the next call reports the error.
            let read_result = if is_readable { source.messages.fill_buffer() } else { Ok(()) };
            if event.is_some() {
                source.has_priority = true;
                return event;
            }
            result = read_result.and_then(|()| source.messages.take_buffered_message());
        }
        source.has_priority = false;
        if result.is_err() {
            *gateway = None;
        }
        result.transpose().map(SessionEvent::Gateway)
    }

    /// Waits up to `timeout` for an event in the channel or for `socket`. Returns that event, and
    /// whether `socket` is readable.
    fn wait_for_input(
        &self,
        socket: &impl AsFd,
        event_fd: &EventFd,
        timeout: Duration,
    ) -> (Option<SessionEvent>, bool) {
        let is_polling = &self.sender.waker.is_polling;
        is_polling.store(true, SeqCst);
        fence(SeqCst);
        let event = self.receiver.try_recv().ok();
        let timeout = if event.is_some() { Duration::ZERO } else { timeout };
        let mut descriptors = [socket.as_fd(), event_fd.as_fd()]
            .map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN));
        // After an interruption no descriptor is ready, as after a timeout.
        let _ = ppoll(&mut descriptors, Some(timeout.into()), None);
        is_polling.store(false, SeqCst);
        let [is_readable, is_woken] =
            descriptors.map(|descriptor| descriptor.any().unwrap_or(true));
        if is_woken {
            // This resets the counter, and fails only if it is already zero.
            let _ = event_fd.read();
        }
        (event.or_else(|| self.receiver.try_recv().ok()), is_readable)
    }

    /// Forwards each message of `messages` to this channel from a new thread.
    pub fn spawn_reader<M: DeserializeOwned + Send + 'static>(
        &self,
        messages: MessageReceiver<M>,
        to_event: fn(Result<M, ChannelError>) -> SessionEvent,
    ) {
        let sender = self.sender.clone();
        messages.spawn_reader(move |message| sender.send(to_event(message)).is_ok());
    }

    /// Forwards the guest's messages until it is suspended, after which its socket may be replaced.
    pub fn spawn_guest_reader(&self, messages: MessageReceiver<ToHost>) {
        let sender = self.sender.clone();
        messages.spawn_reader(move |message| {
            let is_suspended = matches!(message, Ok(ToHost::Suspended(Some(_))));
            sender.send(SessionEvent::Guest(message)).is_ok() && !is_suspended
        });
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;
    use std::thread;
    use std::time::Instant;

    use super::*;
    use crate::channel::send_message;
    use crate::event::ClientEvent;

    const TEST_TIMEOUT: Duration = Duration::from_secs(60);

    fn create_channel() -> (EventChannel, UnixStream) {
        let (session_socket, gateway_socket) = UnixStream::pair().unwrap();
        let channel = EventChannel::new();
        channel.attach_gateway(MessageReceiver::new(&session_socket).unwrap()).unwrap();
        (channel, gateway_socket)
    }

    /// Returns `g` for a gateway message, `x` for its error, and `c` for a client's event.
    fn receive_event_kind(channel: &EventChannel) -> char {
        let deadline = Instant::now() + TEST_TIMEOUT;
        loop {
            let event = channel.receive_event(TEST_TIMEOUT);
            assert!(Instant::now() < deadline, "the session was not woken");
            match event {
                Some(SessionEvent::Gateway(Ok(_))) => return 'g',
                Some(SessionEvent::Gateway(Err(_))) => return 'x',
                Some(_) => return 'c',
                None => {}
            }
        }
    }

    #[test]
    fn sources_alternate_and_a_disconnect_is_reported_once() {
        let (channel, gateway_socket) = create_channel();
        for commit_number in 0..3 {
            send_message(&gateway_socket, &FromGateway::Commit(commit_number)).unwrap();
            channel.sender.send(ClientEvent::UploadSearched.into()).unwrap();
        }
        drop(gateway_socket);
        let kinds: String = (0..7).map(|_| receive_event_kind(&channel)).collect();
        assert_eq!(kinds, "cgcgcgx");
        assert!(channel.receive_event(Duration::ZERO).is_none());
    }

    #[test]
    fn each_event_wakes_a_session_that_waits_for_the_gateway() {
        const EVENT_COUNT: usize = 200;
        let (channel, _gateway_socket) = create_channel();
        let sender = channel.sender.clone();
        let (receipt_sender, receipts) = mpsc::channel();
        thread::spawn(move || {
            for () in receipts {
                sender.send(ClientEvent::UploadSearched.into()).unwrap();
            }
        });
        for _ in 0..EVENT_COUNT {
            receipt_sender.send(()).unwrap();
            assert_eq!(receive_event_kind(&channel), 'c');
        }
    }
}
