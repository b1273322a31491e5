//! One channel as blocking byte streams, with flow control in both directions.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use crate::error::{Error, Result};
use crate::message::{self, encode_fields};
use crate::packet::PacketSender;

/// The maximum number of bytes that the client has sent and the sandbox has not read.
const RECEIVE_WINDOW_BYTES: usize = 1 << 20;
const MAX_DATA_BYTES: u32 = 32 << 10;
const EXTENDED_DATA_STDERR: u32 = 1;

/// The reason codes of `CHANNEL_OPEN_FAILURE`.
#[derive(Clone, Copy)]
pub enum OpenFailure {
    Prohibited = 1,
    ConnectFailed = 2,
    UnknownType = 3,
    ResourceShortage = 4,
}

/// The client's parameters in `CHANNEL_OPEN`.
pub struct ClientChannel {
    pub id: u32,
    pub window_bytes: u32,
    pub max_data_bytes: u32,
}

pub struct Channel {
    /// The client's id, which is unique among its open channels and so also serves as the server's.
    pub id: u32,
    max_data_bytes: usize,
    sender: PacketSender,
    state: Mutex<ChannelState>,
    state_changed: Condvar,
}

#[derive(Default)]
struct ChannelState {
    send_window_bytes: usize,
    input: VecDeque<u8>,
    /// The number of bytes that have been read since the last window adjustment.
    consumed_bytes: usize,
    is_input_complete: bool,
    /// Nothing is sent afterwards, because the client can reuse the id.
    is_closed: bool,
    is_rejected: bool,
}

impl Channel {
    pub fn new(client: &ClientChannel, sender: PacketSender) -> Arc<Self> {
        let send_window_bytes = client.window_bytes as usize;
        Arc::new(Self {
            id: client.id,
            max_data_bytes: client.max_data_bytes.clamp(1, MAX_DATA_BYTES) as usize,
            sender,
            state: ChannelState { send_window_bytes, ..ChannelState::default() }.into(),
            state_changed: Condvar::new(),
        })
    }

    fn lock_state(&self) -> MutexGuard<'_, ChannelState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait_until(&self, is_ready: fn(&ChannelState) -> bool) -> MutexGuard<'_, ChannelState> {
        let result = self.state_changed.wait_while(self.lock_state(), |state| !is_ready(state));
        result.unwrap_or_else(PoisonError::into_inner)
    }

    /// `state` stays locked during the write, so that no message follows `CHANNEL_CLOSE`.
    fn send_if_open(&self, state: &ChannelState, number: u8, fields: &[u8]) -> io::Result<()> {
        if state.is_closed {
            return Err(ErrorKind::BrokenPipe.into());
        }
        self.sender.send_payload(&[&encode_fields![number, self.id][..], fields].concat())
    }

    /// Discards the message if the channel is closed. The connection's reader detects a write error.
    pub fn send_message(&self, number: u8, fields: &[u8]) {
        let _ = self.send_if_open(&self.lock_state(), number, fields);
    }

    pub fn confirm_open(&self) {
        let fields = encode_fields![self.id, RECEIVE_WINDOW_BYTES, MAX_DATA_BYTES];
        self.send_message(message::CHANNEL_OPEN_CONFIRMATION, &fields);
    }

    pub fn reject_open(&self, failure: OpenFailure, description: &str) {
        self.lock_state().is_rejected = true;
        let fields = encode_fields![failure as u32, description, ""];
        self.send_message(message::CHANNEL_OPEN_FAILURE, &fields);
    }

    pub fn is_rejected(&self) -> bool {
        self.lock_state().is_rejected
    }

    /// Input that has already arrived stays readable.
    pub fn close(&self) {
        let mut state = self.lock_state();
        let _ = self.send_if_open(&state, message::CHANNEL_CLOSE, &[]);
        state.is_closed = true;
        state.is_input_complete = true;
        self.state_changed.notify_all();
    }

    pub fn add_send_window(&self, byte_count: u32) {
        self.lock_state().send_window_bytes += byte_count as usize;
        self.state_changed.notify_all();
    }

    pub fn push_input(&self, bytes: &[u8]) -> Result<()> {
        let mut state = self.lock_state();
        if state.input.len() + bytes.len() > RECEIVE_WINDOW_BYTES {
            return Err(Error::Protocol("a channel's data exceeds its window"));
        }
        state.input.extend(bytes);
        self.state_changed.notify_all();
        Ok(())
    }

    pub fn complete_input(&self) {
        self.lock_state().is_input_complete = true;
        self.state_changed.notify_all();
    }
}

pub struct ChannelReader(pub Arc<Channel>);

impl Read for ChannelReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut state =
            self.0.wait_until(|state| !state.input.is_empty() || state.is_input_complete);
        let length = state.input.read(buffer)?;
        state.consumed_bytes += length;
        if state.consumed_bytes >= RECEIVE_WINDOW_BYTES / 4 {
            let fields = encode_fields![std::mem::take(&mut state.consumed_bytes)];
            // A closed channel needs no window.
            let _ = self.0.send_if_open(&state, message::CHANNEL_WINDOW_ADJUST, &fields);
        }
        Ok(length)
    }
}

pub struct ChannelWriter {
    pub channel: Arc<Channel>,
    pub is_stderr: bool,
}

impl Write for ChannelWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let channel = &self.channel;
        let mut state = channel.wait_until(|state| state.send_window_bytes > 0 || state.is_closed);
        let data = &bytes[..bytes.len().min(state.send_window_bytes).min(channel.max_data_bytes)];
        state.send_window_bytes -= data.len();
        if self.is_stderr {
            let fields = encode_fields![EXTENDED_DATA_STDERR, data];
            channel.send_if_open(&state, message::CHANNEL_EXTENDED_DATA, &fields)?;
        } else {
            channel.send_if_open(&state, message::CHANNEL_DATA, &encode_fields![data])?;
        }
        Ok(data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
