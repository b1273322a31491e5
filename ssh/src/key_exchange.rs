//! The Curve25519 key exchange of RFC 8731, which the client can repeat at any time.

use std::io::BufRead;

use ring::aead::chacha20_poly1305_openssh::{KEY_LEN, OpeningKey, SealingKey};
use ring::agreement::{EphemeralPrivateKey, UnparsedPublicKey, X25519, agree_ephemeral};
use ring::digest::{Digest, SHA256, digest};
use ring::rand::{self, SystemRandom};
use ring::signature::{Ed25519KeyPair, KeyPair};

use crate::error::{Error, Result};
use crate::message::{self, FieldReader, encode_fields};
use crate::packet::{PacketReader, PacketWriter};

pub const KEY_EXCHANGE_ALGORITHM: &str = "curve25519-sha256";
pub const HOST_KEY_ALGORITHM: &str = "ssh-ed25519";
pub const CIPHER_ALGORITHM: &str = "chacha20-poly1305@openssh.com";
/// The cipher authenticates each packet, so the MAC is negotiated but never used.
const MAC_ALGORITHM: &str = "hmac-sha2-256";
pub const SERVER_VERSION: &str = "SSH-2.0-alibi";
const COOKIE_BYTES: usize = 16;

/// The name lists of a `KEXINIT` message, and whether the client's list must contain the name.
const ALGORITHMS: [(&str, bool); 10] = [
    (KEY_EXCHANGE_ALGORITHM, true),
    (HOST_KEY_ALGORITHM, true),
    (CIPHER_ALGORITHM, true),
    (CIPHER_ALGORITHM, true),
    (MAC_ALGORITHM, false),
    (MAC_ALGORITHM, false),
    ("none", true),
    ("none", true),
    ("", false),
    ("", false),
];

pub struct KeyExchange {
    host_key: Ed25519KeyPair,
    client_version: Vec<u8>,
    /// The hash of the first exchange.
    session_id: Option<Digest>,
}

impl KeyExchange {
    pub fn new(host_key_seed: &[u8; 32], client_version: Vec<u8>) -> Result<Self> {
        let host_key = Ed25519KeyPair::from_seed_unchecked(host_key_seed)
            .or(Err(Error::Protocol("the host key is invalid")))?;
        Ok(Self { host_key, client_version, session_id: None })
    }

    pub fn is_complete(&self) -> bool {
        self.session_id.is_some()
    }

    /// Responds to the `KEXINIT` message `client_init`, and sets the new keys of both directions.
    pub fn exchange_keys(
        &mut self,
        client_init: &[u8],
        reader: &mut PacketReader<impl BufRead>,
        writer: &mut PacketWriter,
    ) -> Result<()> {
        let random = SystemRandom::new();
        let server_init = build_init_message(rand::generate(&random)?.expose());
        writer.write_payload(&server_init)?;
        check_client_algorithms(client_init)?;

        let exchange_init = read_expected_message(reader, message::KEX_ECDH_INIT)?;
        let client_key: Vec<u8> = FieldReader(&exchange_init[1..]).read_field()?;
        let private_key = EphemeralPrivateKey::generate(&X25519, &random)?;
        let server_key = private_key.compute_public_key()?;
        let peer_key = UnparsedPublicKey::new(&X25519, &client_key);
        let shared_secret = agree_ephemeral(private_key, &peer_key, encode_unsigned_integer)?;

        let host_key = encode_fields![HOST_KEY_ALGORITHM, self.host_key.public_key().as_ref()];
        let mut transcript = encode_fields![
            self.client_version,
            SERVER_VERSION,
            client_init,
            server_init,
            host_key,
            client_key,
            server_key.as_ref(),
        ];
        transcript.extend(&shared_secret);
        let hash = digest(&SHA256, &transcript);
        let signature = self.host_key.sign(hash.as_ref());
        let signature = encode_fields![HOST_KEY_ALGORITHM, signature.as_ref()];
        writer.write_payload(&encode_fields![
            message::KEX_ECDH_REPLY,
            host_key,
            server_key.as_ref(),
            signature
        ])?;

        let session_id = *self.session_id.get_or_insert(hash);
        let prefix = [&shared_secret[..], hash.as_ref()].concat();
        writer.write_payload(&[message::NEWKEYS])?;
        writer.key = Some(SealingKey::new(&derive_key(&prefix, b'D', session_id)));
        read_expected_message(reader, message::NEWKEYS)?;
        reader.key = Some(OpeningKey::new(&derive_key(&prefix, b'C', session_id)));
        Ok(())
    }
}

fn build_init_message(cookie: [u8; COOKIE_BYTES]) -> Vec<u8> {
    let name_lists = ALGORITHMS.map(|(name, _)| encode_fields![name]).concat();
    [&[message::KEXINIT][..], &cookie, &name_lists, &encode_fields![false, 0u32]].concat()
}

fn check_client_algorithms(client_init: &[u8]) -> Result<()> {
    let mut fields = FieldReader(client_init.get(1 + COOKIE_BYTES..).unwrap_or_default());
    for (name, is_required) in ALGORITHMS {
        let client_names: String = fields.read_field()?;
        if is_required && !client_names.split(',').any(|client_name| client_name == name) {
            return Err(Error::MissingAlgorithm(name));
        }
    }
    Ok(())
}

fn read_expected_message(reader: &mut PacketReader<impl BufRead>, number: u8) -> Result<Vec<u8>> {
    loop {
        let payload = reader.read_payload()?;
        match payload[0] {
            message::IGNORE | message::DEBUG => {}
            // The client rejected the host key, and has printed why.
            message::DISCONNECT => {
                return Err(Error::Io(std::io::ErrorKind::UnexpectedEof.into()));
            }
            actual_number if actual_number == number => return Ok(payload),
            _ => return Err(Error::Protocol("unexpected message during the key exchange")),
        }
    }
}

/// Encodes big-endian `bytes` as an `mpint`, which is signed and has no redundant leading zero.
fn encode_unsigned_integer(bytes: &[u8]) -> Vec<u8> {
    let digits = &bytes[bytes.iter().take_while(|byte| **byte == 0).count()..];
    let sign: &[u8] = if digits.first().is_some_and(|byte| *byte >= 0x80) { &[0] } else { &[] };
    encode_fields![[sign, digits].concat()]
}

/// RFC 4253, section 7.2. `prefix` is the shared secret followed by the exchange hash.
fn derive_key(prefix: &[u8], letter: u8, session_id: Digest) -> [u8; KEY_LEN] {
    let first_half = digest(&SHA256, &[prefix, &[letter], session_id.as_ref()].concat());
    let second_half = digest(&SHA256, &[prefix, first_half.as_ref()].concat());
    let key = [first_half.as_ref(), second_half.as_ref()].concat();
    key.try_into().expect("two SHA-256 hashes have the length of one key")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_are_encoded_as_in_rfc_4251() {
        assert_eq!(encode_unsigned_integer(&[0, 0]), [0, 0, 0, 0]);
        assert_eq!(encode_unsigned_integer(&[0, 0x80]), [0, 0, 0, 2, 0, 0x80]);
        assert_eq!(encode_unsigned_integer(&[0, 0, 0x7f, 0]), [0, 0, 0, 2, 0x7f, 0]);
    }
}
