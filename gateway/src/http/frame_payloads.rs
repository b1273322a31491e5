//! Extracts the messages from the captured bytes of a WebSocket's client.

const CONTROL_OPCODE_BIT: u8 = 0x08;
const MASK_BIT: u8 = 0x80;

/// Returns the unmasked payloads of the data frames in `bytes`, concatenated. Unlike the tunnel's
/// reader, it accepts a truncated last frame, and frames that use an extension.
pub fn join_frame_payloads(mut bytes: &[u8]) -> Vec<u8> {
    let mut payloads = Vec::with_capacity(bytes.len());
    while let Some((first_byte, masking_key, payload)) = split_off_frame(&mut bytes) {
        if first_byte & CONTROL_OPCODE_BIT == 0 {
            let key_bytes = masking_key.iter().cycle();
            payloads.extend(payload.iter().zip(key_bytes).map(|(byte, key_byte)| byte ^ key_byte));
        }
    }
    payloads
}

/// Removes the first frame from `bytes`, and returns its first byte, masking key and payload.
fn split_off_frame<'a>(bytes: &mut &'a [u8]) -> Option<(u8, &'a [u8], &'a [u8])> {
    let first_byte = *bytes.split_off_first()?;
    let second_byte = *bytes.split_off_first()?;
    let length_bytes = match second_byte & !MASK_BIT {
        126 => bytes.split_off(..2)?,
        127 => bytes.split_off(..8)?,
        length => &[length],
    };
    let length = length_bytes.iter().fold(0, |length, byte| length << 8 | usize::from(*byte));
    let masking_key = if second_byte & MASK_BIT == 0 { &[0] } else { bytes.split_off(..4)? };
    Some((first_byte, masking_key, bytes.split_off(..length.min(bytes.len()))?))
}
