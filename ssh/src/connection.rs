//! Reads the client's messages, and dispatches them to the key exchange and the channels.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crate::channel::{Channel, ClientChannel, OpenFailure};
use crate::error::{Error, Result};
use crate::forwarding::forward_connection;
use crate::key_exchange::{KeyExchange, SERVER_VERSION};
use crate::message::{self, FieldReader, encode_fields};
use crate::packet::{PacketReader, PacketSender};
use crate::session::{SshSession, SshTarget};

const MAX_CHANNEL_COUNT: usize = 512;
/// The time that commands get to exit after SIGHUP. The end of this process kills the remaining ones.
const HANGUP_TIMEOUT: Duration = Duration::from_secs(5);
const HANGUP_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Serves one client until it disconnects. `host_key_seed` is an Ed25519 private key.
pub fn serve_connection(
    target: SshTarget,
    host_key_seed: &[u8; 32],
    input: impl Read,
    mut output: Box<dyn Write + Send>,
) -> Result<()> {
    output.write_all(format!("{SERVER_VERSION}\r\n").as_bytes())?;
    output.flush()?;
    let mut reader = PacketReader::new(BufReader::new(input));
    let key_exchange = KeyExchange::new(host_key_seed, reader.read_version()?)?;
    let mut connection = Connection {
        target,
        key_exchange,
        sender: PacketSender::new(output),
        channels: HashMap::new(),
        sessions: HashMap::new(),
        closed_sessions: Vec::new(),
    };
    let result = connection.handle_messages(&mut reader);
    connection.close_all_channels();
    match result {
        Err(Error::Io(error))
            if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe) =>
        {
            Ok(())
        }
        result => result,
    }
}

struct Connection {
    target: SshTarget,
    key_exchange: KeyExchange,
    sender: PacketSender,
    channels: HashMap<u32, Arc<Channel>>,
    /// Keyed by channel id.
    sessions: HashMap<u32, SshSession>,
    /// The sessions whose channel is closed, and whose command may still be running.
    closed_sessions: Vec<SshSession>,
}

impl Connection {
    fn handle_messages(&mut self, reader: &mut PacketReader<impl BufRead>) -> Result<()> {
        loop {
            let sequence_number = reader.sequence_number;
            let payload = reader.read_payload()?;
            let fields = &mut FieldReader(&payload[1..]);
            match payload[0] {
                message::DISCONNECT => return Ok(()),
                message::IGNORE | message::UNIMPLEMENTED | message::DEBUG => {}
                message::KEXINIT => {
                    let mut writer = self.sender.lock_writer();
                    self.key_exchange.exchange_keys(&payload, reader, &mut writer)?;
                }
                _ if !self.key_exchange.is_complete() => {
                    return Err(Error::Protocol("unexpected message before the key exchange"));
                }
                message::SERVICE_REQUEST => {
                    let service: String = fields.read_field()?;
                    self.sender.send_payload(&encode_fields![message::SERVICE_ACCEPT, service])?;
                }
                message::USERAUTH_REQUEST => {
                    self.sender.send_payload(&[message::USERAUTH_SUCCESS])?;
                }
                // This denies `ssh -R`, which would connect the sandbox to the host without a rule.
                message::GLOBAL_REQUEST => {
                    let _request_type: String = fields.read_field()?;
                    if fields.read_field::<bool>()? {
                        self.sender.send_payload(&[message::REQUEST_FAILURE])?;
                    }
                }
                message::CHANNEL_OPEN => self.open_channel(fields)?,
                number @ message::CHANNEL_WINDOW_ADJUST..=message::CHANNEL_REQUEST => {
                    self.handle_channel_message(number, fields)?;
                }
                _ => {
                    let reply = encode_fields![message::UNIMPLEMENTED, sequence_number];
                    self.sender.send_payload(&reply)?;
                }
            }
        }
    }

    fn open_channel(&mut self, fields: &mut FieldReader<'_>) -> Result<()> {
        let channel_type: String = fields.read_field()?;
        let client = ClientChannel {
            id: fields.read_field()?,
            window_bytes: fields.read_field()?,
            max_data_bytes: fields.read_field()?,
        };
        tracing::debug!(channel_type, client.id, "opening an SSH channel");
        let channel = Channel::new(&client, self.sender.clone());
        self.channels.retain(|_, channel| !channel.is_rejected());
        if self.channels.insert(channel.id, channel.clone()).is_some() {
            return Err(Error::Protocol("the client reused the id of an open channel"));
        }
        match &*channel_type {
            _ if self.channels.len() > MAX_CHANNEL_COUNT => {
                let description = format!("the limit is {MAX_CHANNEL_COUNT} open channels");
                channel.reject_open(OpenFailure::ResourceShortage, &description);
            }
            "session" => {
                channel.confirm_open();
                self.sessions.insert(channel.id, SshSession::new(channel));
            }
            "direct-tcpip" => {
                let host: String = fields.read_field()?;
                let port = fields.read_field()?;
                let run = self.target.run.clone();
                thread::spawn(move || forward_connection(&run, &channel, &host, port));
            }
            _ => channel.reject_open(OpenFailure::UnknownType, "only TCP ports can be forwarded"),
        }
        Ok(())
    }

    fn handle_channel_message(&mut self, number: u8, fields: &mut FieldReader<'_>) -> Result<()> {
        let id = fields.read_field()?;
        let channel = self.channels.get(&id).ok_or(Error::Protocol("unknown channel id"))?;
        match number {
            message::CHANNEL_WINDOW_ADJUST => channel.add_send_window(fields.read_field()?),
            message::CHANNEL_DATA => channel.push_input(&fields.read_field::<Vec<u8>>()?)?,
            message::CHANNEL_EOF => channel.complete_input(),
            message::CHANNEL_CLOSE => self.close_channel(id),
            message::CHANNEL_REQUEST => {
                let request_type: String = fields.read_field()?;
                let wants_reply = fields.read_field()?;
                if let Some(session) = self.sessions.get_mut(&id) {
                    session.handle_request(&self.target, &request_type, wants_reply, fields)?;
                } else if wants_reply {
                    channel.send_message(message::CHANNEL_FAILURE, &[]);
                }
            }
            _ => return Err(Error::Protocol("unexpected extended data from the client")),
        }
        Ok(())
    }

    fn close_channel(&mut self, id: u32) {
        if let Some(session) = self.sessions.remove(&id) {
            session.hang_up();
            self.closed_sessions.push(session);
        }
        self.closed_sessions.retain(SshSession::is_running);
        if let Some(channel) = self.channels.remove(&id) {
            channel.close();
        }
    }

    fn close_all_channels(&mut self) {
        for id in Vec::from_iter(self.channels.keys().copied()) {
            self.close_channel(id);
        }
        let deadline = Instant::now() + HANGUP_TIMEOUT;
        while self.closed_sessions.iter().any(SshSession::is_running) && Instant::now() < deadline {
            thread::sleep(HANGUP_POLL_INTERVAL);
        }
    }
}
