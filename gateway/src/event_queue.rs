//! The queue of messages to the run process.
//!
//! Pushing never blocks or fails, so a destructor can record an event. The queue stays bounded
//! because each new flow and request first calls [`EventQueue::wait_for_capacity`].

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use alibi_schemas::{DeniedEvent, ProcessKey, wire};
use rustix::net::{SendFlags, send};
use serde_bytes::ByteBuf;
use tokio::sync::{Notify, watch};

use crate::control::{FromGateway, GatewayEvent, GatewayEventKind};
use crate::limits::{MAX_BODY_PART_BYTES, MAX_EVENT_BACKLOG_BYTES};
use crate::mutex::lock_mutex;

/// The delay after each write, which batches messages so that they share a wake-up and a write.
const BATCH_DELAY: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct EventQueue {
    state: Mutex<QueueState>,
    writer_wakeup: Condvar,
    capacity_available: Notify,
    commit_wakeup: Notify,
    /// The sequence number of the last `Commit` that was sent.
    sent_commit: AtomicU64,
    /// The sequence number of the last `Commit` that a task waits for.
    requested_commit: AtomicU64,
    /// The sequence number of the last `Commit` that the run process has acknowledged.
    acknowledged_commit: watch::Sender<u64>,
}

#[derive(Default)]
struct QueueState {
    frames: Vec<u8>,
    /// Stops the writer, because continuing would silently omit an event.
    encode_error: Option<wire::WireError>,
    is_closed: bool,
    /// The writer thread waits with no timeout, so the next message must wake it.
    is_writer_idle: bool,
    /// Traffic is blocked on `frames`, so they are written without the [`BATCH_DELAY`].
    has_blocking_message: bool,
    /// The writer thread is writing earlier frames, so no other thread may use the socket.
    is_writer_busy: bool,
}

impl QueueState {
    fn append_message(&mut self, message: &FromGateway) {
        if let Err(error) = wire::encode_frame(message, &mut self.frames) {
            self.encode_error = Some(error);
        }
    }
}

impl EventQueue {
    pub fn push_message(&self, message: &FromGateway) {
        let mut state = lock_mutex(&self.state);
        state.append_message(message);
        match message {
            FromGateway::TokenRequest { .. } => self.wake_writer(state, true),
            // A `Commit` follows, and is sent together with this event.
            FromGateway::Event(event) if event.kind.is_write_ahead() => {}
            _ => self.wake_writer(state, false),
        }
    }

    /// With `is_blocking`, this also ends the writer's [`BATCH_DELAY`].
    fn wake_writer(&self, mut state: MutexGuard<'_, QueueState>, is_blocking: bool) {
        state.has_blocking_message |= is_blocking;
        let was_idle = std::mem::take(&mut state.is_writer_idle);
        drop(state);
        if is_blocking || was_idle {
            self.writer_wakeup.notify_one();
        }
    }

    /// Queues `body` to be stored.
    pub fn push_body(&self, body: &[u8]) {
        self.push_parts(body, FromGateway::Body);
    }

    /// Like [`Self::push_body`], for the response of a server other than a model API.
    pub fn push_response_body(&self, body: &[u8]) {
        self.push_parts(body, FromGateway::ResponseBody);
    }

    /// Queues `body` to be searched for workspace files.
    pub fn push_upload(&self, body: &[u8], is_truncated: bool) {
        self.push_parts(body, |last_part| FromGateway::Upload { last_part, is_truncated });
    }

    /// Queues the parts of `body`. They are adjacent, because every flow runs on one thread and
    /// this function does not yield.
    fn push_parts(&self, body: &[u8], build_last_message: impl FnOnce(ByteBuf) -> FromGateway) {
        let mut parts = body.chunks(MAX_BODY_PART_BYTES).map(|part| part.to_vec().into());
        let last_part = parts.next_back().unwrap_or_default();
        for part in parts {
            self.push_message(&FromGateway::BodyPart(part));
        }
        self.push_message(&build_last_message(last_part));
    }

    pub fn record_event(&self, process: Option<ProcessKey>, kind: GatewayEventKind) {
        let event = GatewayEvent { time: SystemTime::now().into(), process, kind };
        self.push_message(&FromGateway::Event(event.into()));
    }

    pub fn record_denial(
        &self,
        process: Option<ProcessKey>,
        operation: &str,
        target: String,
        rule: &str,
    ) {
        let event = DeniedEvent {
            op: operation.into(),
            path: None,
            target: Some(target),
            rule: rule.into(),
        };
        self.record_event(process, GatewayEventKind::Denied(event));
    }

    /// Waits until the run process has stored the requests, statements and connections that have
    /// been recorded.
    pub async fn commit_events(&self) {
        let sequence_number = self.sent_commit.load(Relaxed) + 1;
        if self.requested_commit.swap(sequence_number, Relaxed) < sequence_number {
            self.commit_wakeup.notify_one();
        }
        self.wait_for_acknowledgement(sequence_number).await;
    }

    /// Sends each requested `Commit`, and never returns. It must be a task on the flows' thread: it
    /// then runs after the flows that are already runnable, so their events share one `Commit`, as
    /// do all events that are recorded before the previous one is acknowledged.
    pub async fn send_commits(&self, control_socket: &UnixStream) {
        loop {
            self.commit_wakeup.notified().await;
            let sequence_number = self.sent_commit.fetch_add(1, Relaxed) + 1;
            self.send_commit(sequence_number, control_socket);
            self.wait_for_acknowledgement(sequence_number).await;
        }
    }

    /// Writes the queue and the `Commit` without blocking, which saves a wake-up of the writer
    /// thread. That thread writes the remainder, and reports any error.
    fn send_commit(&self, sequence_number: u64, control_socket: &UnixStream) {
        let mut state = lock_mutex(&self.state);
        state.append_message(&FromGateway::Commit(sequence_number));
        // The writer thread notifies the tasks that wait for capacity.
        let is_full = state.frames.len() >= MAX_EVENT_BACKLOG_BYTES;
        if !state.is_writer_busy && !is_full && state.encode_error.is_none() {
            let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
            let sent_length = send(control_socket, &state.frames, flags).unwrap_or(0);
            state.frames.drain(..sent_length);
            if state.frames.is_empty() {
                return;
            }
        }
        self.wake_writer(state, true);
    }

    async fn wait_for_acknowledgement(&self, sequence_number: u64) {
        let mut receiver = self.acknowledged_commit.subscribe();
        // `wait_for` fails only if the sender is dropped, and `self` owns the sender.
        let _ =
            receiver.wait_for(|acknowledged_number| *acknowledged_number >= sequence_number).await;
    }

    pub fn acknowledge_commit(&self, sequence_number: u64) {
        self.acknowledged_commit.send_replace(sequence_number);
    }

    /// Waits until the backlog is below [`MAX_EVENT_BACKLOG_BYTES`].
    pub async fn wait_for_capacity(&self) {
        loop {
            let notification = self.capacity_available.notified();
            {
                let state = lock_mutex(&self.state);
                if state.frames.len() < MAX_EVENT_BACKLOG_BYTES {
                    return;
                }
                // The backlog can consist of write-ahead events, which have not woken the writer.
                self.wake_writer(state, true);
            }
            notification.await;
        }
    }

    pub fn close(&self, last_message: &FromGateway) {
        self.push_message(last_message);
        lock_mutex(&self.state).is_closed = true;
        self.writer_wakeup.notify_one();
    }

    /// Writes messages to `control_socket`, and blocks until the queue is closed and empty.
    pub fn write_messages(&self, mut control_socket: impl Write) -> io::Result<()> {
        loop {
            let wait_result = self.writer_wakeup.wait_while(lock_mutex(&self.state), |state| {
                state.is_writer_idle =
                    state.frames.is_empty() && state.encode_error.is_none() && !state.is_closed;
                state.is_writer_idle
            });
            let QueueState { frames, encode_error, is_closed, .. } = std::mem::replace(
                &mut *wait_result.unwrap_or_else(PoisonError::into_inner),
                QueueState { is_writer_busy: true, ..QueueState::default() },
            );
            if let Some(error) = encode_error {
                return Err(io::Error::other(error));
            }
            self.capacity_available.notify_waiters();
            control_socket.write_all(&frames)?;
            if is_closed {
                return Ok(());
            }
            let can_delay =
                |state: &mut QueueState| !state.is_closed && !state.has_blocking_message;
            let mut state = lock_mutex(&self.state);
            state.is_writer_busy = false;
            drop(self.writer_wakeup.wait_timeout_while(state, BATCH_DELAY, can_delay));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::sync::Arc;
    use std::thread;

    use super::*;

    #[test]
    fn commits_are_shared_and_follow_all_earlier_messages() {
        // The sizes are below the socket's buffer, above it, and above the backlog limit.
        for body_size in [1, 512 << 10, 2 * MAX_EVENT_BACKLOG_BYTES] {
            let (gateway_socket, mut run_socket) = UnixStream::pair().unwrap();
            let writer_socket = gateway_socket.try_clone().unwrap();
            let queue = Arc::<EventQueue>::default();
            let [writer_queue, reader_queue, commit_queue] = [(); 3].map(|()| queue.clone());
            let writer = thread::spawn(move || writer_queue.write_messages(&writer_socket));
            let reader = thread::spawn(move || {
                let mut decoder = wire::FrameDecoder::default();
                let mut buffer = vec![0; 64 << 10];
                let mut message_kinds = String::new();
                while let Ok(byte_count @ 1..) = run_socket.read(&mut buffer) {
                    decoder.push_bytes(&buffer[..byte_count]);
                    while let Some(message) = decoder.next_message().unwrap() {
                        match message {
                            FromGateway::Body(body) if body.len() == body_size => {
                                message_kinds.push('b');
                            }
                            FromGateway::Commit(sequence_number) => {
                                message_kinds.push('c');
                                reader_queue.acknowledge_commit(sequence_number);
                            }
                            _ => return message_kinds,
                        }
                    }
                }
                message_kinds
            });

            tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
                tokio::spawn(async move { commit_queue.send_commits(&gateway_socket).await });
                let record_and_commit = || async {
                    queue.push_body(&vec![0; body_size]);
                    queue.commit_events().await;
                };
                for _ in 0..2 {
                    tokio::join!(record_and_commit(), record_and_commit(), record_and_commit());
                }
            });
            queue.close(&FromGateway::Finished);
            writer.join().unwrap().unwrap();
            assert_eq!(reader.join().unwrap(), "bbbcbbbc");
        }
    }
}
