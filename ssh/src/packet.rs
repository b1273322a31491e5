//! The binary packet protocol, in plaintext until the first key exchange has completed.

use std::io::{self, BufRead, Read, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ring::aead::chacha20_poly1305_openssh::{OpeningKey, PACKET_LENGTH_LEN, SealingKey, TAG_LEN};

use crate::error::{Error, Result};

/// OpenSSH's limit.
const MAX_PACKET_BYTES: usize = 256 << 10;
const MAX_VERSION_BYTES: u64 = 255;
const BLOCK_BYTES: usize = 8;
const MIN_PADDING_BYTES: usize = 4;

pub struct PacketReader<R> {
    input: R,
    pub key: Option<OpeningKey>,
    /// The sequence number of the next packet.
    pub sequence_number: u32,
}

impl<R: BufRead> PacketReader<R> {
    pub fn new(input: R) -> Self {
        Self { input, key: None, sequence_number: 0 }
    }

    /// Returns the client's identification line, without its line ending.
    pub fn read_version(&mut self) -> Result<Vec<u8>> {
        let mut line = Vec::new();
        self.input.by_ref().take(MAX_VERSION_BYTES).read_until(b'\n', &mut line)?;
        let version = line.strip_suffix(b"\n").filter(|line| line.starts_with(b"SSH-2.0-"));
        let version = version.ok_or(Error::Protocol("expected an `SSH-2.0-` version line"))?;
        Ok(version.strip_suffix(b"\r").unwrap_or(version).into())
    }

    /// Returns the next packet's payload, which has at least its message number.
    pub fn read_payload(&mut self) -> Result<Vec<u8>> {
        let mut header = [0; PACKET_LENGTH_LEN];
        self.input.read_exact(&mut header)?;
        let length_bytes = (self.key.as_ref())
            .map_or(header, |key| key.decrypt_packet_length(self.sequence_number, header));
        let length = u32::from_be_bytes(length_bytes) as usize;
        if !(1..=MAX_PACKET_BYTES).contains(&length) {
            return Err(Error::Protocol("a packet is empty or exceeds 256 KiB"));
        }
        let mut packet = vec![0; header.len() + length];
        packet[..header.len()].copy_from_slice(&header);
        self.input.read_exact(&mut packet[header.len()..])?;
        if let Some(key) = &self.key {
            let mut tag = [0; TAG_LEN];
            self.input.read_exact(&mut tag)?;
            key.open_in_place(self.sequence_number, &mut packet, &tag)?;
        }
        self.sequence_number = self.sequence_number.wrapping_add(1);
        let padding_length = usize::from(packet[header.len()]);
        if padding_length + 1 >= length {
            return Err(Error::Protocol("a packet has no payload"));
        }
        Ok(packet[header.len() + 1..packet.len() - padding_length].into())
    }
}

pub struct PacketWriter {
    output: Box<dyn Write + Send>,
    pub key: Option<SealingKey>,
    sequence_number: u32,
}

impl PacketWriter {
    pub fn write_payload(&mut self, payload: &[u8]) -> io::Result<()> {
        // With this cipher, the length field is excluded from the alignment.
        let aligned_header_bytes = if self.key.is_some() { 0 } else { PACKET_LENGTH_LEN };
        let unpadded_length = aligned_header_bytes + 1 + payload.len();
        let padding_length =
            (unpadded_length + MIN_PADDING_BYTES).next_multiple_of(BLOCK_BYTES) - unpadded_length;
        let length = (1 + payload.len() + padding_length) as u32;
        let padding = &[0; MIN_PADDING_BYTES + BLOCK_BYTES][..padding_length];
        let mut packet =
            [&length.to_be_bytes()[..], &[padding_length as u8], payload, padding].concat();
        if let Some(key) = &self.key {
            let mut tag = [0; TAG_LEN];
            key.seal_in_place(self.sequence_number, &mut packet, &mut tag);
            packet.extend(tag);
        }
        self.sequence_number = self.sequence_number.wrapping_add(1);
        self.output.write_all(&packet)?;
        self.output.flush()
    }
}

/// The packet writer of a connection, which each channel's threads share.
#[derive(Clone)]
pub struct PacketSender(Arc<Mutex<PacketWriter>>);

impl PacketSender {
    pub fn new(output: Box<dyn Write + Send>) -> Self {
        Self(Mutex::new(PacketWriter { output, key: None, sequence_number: 0 }).into())
    }

    /// Blocks every other sender until the result is dropped.
    pub fn lock_writer(&self) -> MutexGuard<'_, PacketWriter> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn send_payload(&self, payload: &[u8]) -> io::Result<()> {
        self.lock_writer().write_payload(payload)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn payloads_round_trip(payloads in prop::collection::vec(prop::collection::vec(any::<u8>(), 1..40), 1..4), is_encrypted: bool) {
            let (pipe_reader, pipe_writer) = io::pipe()?;
            let sender = PacketSender::new(Box::new(pipe_writer));
            let mut reader = PacketReader::new(io::BufReader::new(pipe_reader));
            sender.lock_writer().key = is_encrypted.then(|| SealingKey::new(&[7; _]));
            reader.key = is_encrypted.then(|| OpeningKey::new(&[7; _]));
            for payload in payloads {
                sender.send_payload(&payload)?;
                prop_assert_eq!(reader.read_payload()?, payload);
            }
        }

        #[test]
        fn random_packet_yields_a_message_number_or_an_error(body in prop::collection::vec(0..24u8, 0..24)) {
            let packet = [&(body.len() as u32).to_be_bytes()[..], &body].concat();
            let result = PacketReader::new(&packet[..]).read_payload();
            prop_assert!(!result.is_ok_and(|payload| payload.is_empty()));
        }
    }
}
