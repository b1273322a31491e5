//! Reads and encodes WebSocket frames (RFC 6455), without extensions.

use tokio::io::{self, AsyncRead, AsyncReadExt};

use crate::error::BoxError;

const FIN_BIT: u8 = 0x80;
const RESERVED_BITS: u8 = 0x70;
const OPCODE_BITS: u8 = 0x0f;
const CONTROL_OPCODE_BIT: u8 = 0x08;
const MASK_BIT: u8 = 0x80;
const TEXT_OPCODE: u8 = 0x1;
const CLOSE_OPCODE: u8 = 0x8;
const PING_OPCODE: u8 = 0x9;
const PONG_OPCODE: u8 = 0xa;
const POLICY_VIOLATION_CODE: u16 = 1008;

pub struct WebSocketFrame {
    /// The FIN bit and the opcode.
    first_byte: u8,
    /// Only a client's frame has one.
    masking_key: Option<[u8; 4]>,
    /// The payload, without the masking key applied.
    pub payload: Vec<u8>,
}

impl WebSocketFrame {
    /// Creates a server's frame with a complete text message.
    pub fn from_text(text: String) -> Self {
        Self { first_byte: FIN_BIT | TEXT_OPCODE, masking_key: None, payload: text.into() }
    }

    /// Creates a server's frame that closes the connection because of a denial.
    pub fn from_denial() -> Self {
        let payload =
            [&POLICY_VIOLATION_CODE.to_be_bytes()[..], b"alibi denied a message"].concat();
        Self { first_byte: FIN_BIT | CLOSE_OPCODE, masking_key: None, payload }
    }

    /// Returns `None` if `reader` ends before a frame.
    pub async fn read_from(
        reader: &mut (impl AsyncRead + Unpin),
        max_payload_bytes: usize,
    ) -> Result<Option<Self>, BoxError> {
        let Some(first_byte) = map_eof_to_none(reader.read_u8().await)? else { return Ok(None) };
        let second_byte = reader.read_u8().await?;
        let payload_length = match second_byte & !MASK_BIT {
            126 => reader.read_u16().await?.into(),
            127 => reader.read_u64().await?,
            length => length.into(),
        };
        if first_byte & RESERVED_BITS != 0 {
            return Err("a WebSocket frame uses an extension that was not negotiated".into());
        }
        if payload_length > max_payload_bytes as u64 {
            return Err(format!(
                "a WebSocket message of {payload_length} bytes exceeds the size limit"
            )
            .into());
        }
        let masking_key = match second_byte & MASK_BIT {
            0 => None,
            _ => Some(reader.read_u32().await?.to_be_bytes()),
        };
        // The buffer grows as bytes arrive, because the peer controls `payload_length`.
        let mut payload = Vec::new();
        if reader.take(payload_length).read_to_end(&mut payload).await? as u64 != payload_length {
            return Err("the connection ended inside a WebSocket frame".into());
        }
        apply_masking_key(&mut payload, masking_key);
        Ok(Some(Self { first_byte, masking_key, payload }))
    }

    /// Returns a server's response to this control frame of a client, if it needs one.
    pub fn into_control_response(self) -> Option<Self> {
        let opcode = match self.first_byte & OPCODE_BITS {
            PING_OPCODE => PONG_OPCODE,
            CLOSE_OPCODE => CLOSE_OPCODE,
            _ => return None,
        };
        Some(Self { first_byte: FIN_BIT | opcode, masking_key: None, payload: self.payload })
    }

    pub fn is_close(&self) -> bool {
        self.first_byte & OPCODE_BITS == CLOSE_OPCODE
    }

    pub fn is_control(&self) -> bool {
        self.first_byte & CONTROL_OPCODE_BIT != 0
    }

    pub fn is_final(&self) -> bool {
        self.first_byte & FIN_BIT != 0
    }

    pub fn is_continuation(&self) -> bool {
        self.first_byte & OPCODE_BITS == 0
    }

    pub fn has_masking_key(&self) -> bool {
        self.masking_key.is_some()
    }

    /// Appends the next fragment of this frame's message.
    pub fn append_fragment(&mut self, fragment: Self) {
        self.first_byte |= fragment.first_byte & FIN_BIT;
        self.payload.extend(fragment.payload);
    }

    pub fn encode(&self) -> Vec<u8> {
        let mask_bit = if self.has_masking_key() { MASK_BIT } else { 0 };
        let length = (self.payload.len() as u64).to_be_bytes();
        let mut bytes = match self.payload.len() {
            ..126 => vec![self.first_byte, mask_bit | length[7]],
            126..0x1_0000 => [&[self.first_byte, mask_bit | 126], &length[6..]].concat(),
            _ => [&[self.first_byte, mask_bit | 127], &length[..]].concat(),
        };
        bytes.extend(self.masking_key.iter().flatten());
        let header_length = bytes.len();
        bytes.extend(&self.payload);
        apply_masking_key(&mut bytes[header_length..], self.masking_key);
        bytes
    }
}

fn apply_masking_key(payload: &mut [u8], masking_key: Option<[u8; 4]>) {
    let Some(masking_key) = masking_key else { return };
    for (byte, key_byte) in payload.iter_mut().zip(masking_key.iter().cycle()) {
        *byte ^= key_byte;
    }
}

pub fn map_eof_to_none<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
        result => result.map(Some),
    }
}
