//! The message numbers of RFC 4250, and the encoding of a message's fields.

use ssh_encoding::{Decode, Decoder};

use crate::error::Result;

pub const DISCONNECT: u8 = 1;
pub const IGNORE: u8 = 2;
pub const UNIMPLEMENTED: u8 = 3;
pub const DEBUG: u8 = 4;
pub const SERVICE_REQUEST: u8 = 5;
pub const SERVICE_ACCEPT: u8 = 6;
pub const KEXINIT: u8 = 20;
pub const NEWKEYS: u8 = 21;
pub const KEX_ECDH_INIT: u8 = 30;
pub const KEX_ECDH_REPLY: u8 = 31;
pub const USERAUTH_REQUEST: u8 = 50;
pub const USERAUTH_SUCCESS: u8 = 52;
pub const GLOBAL_REQUEST: u8 = 80;
pub const REQUEST_FAILURE: u8 = 82;
pub const CHANNEL_OPEN: u8 = 90;
pub const CHANNEL_OPEN_CONFIRMATION: u8 = 91;
pub const CHANNEL_OPEN_FAILURE: u8 = 92;
pub const CHANNEL_WINDOW_ADJUST: u8 = 93;
pub const CHANNEL_DATA: u8 = 94;
pub const CHANNEL_EXTENDED_DATA: u8 = 95;
pub const CHANNEL_EOF: u8 = 96;
pub const CHANNEL_CLOSE: u8 = 97;
pub const CHANNEL_REQUEST: u8 = 98;
pub const CHANNEL_SUCCESS: u8 = 99;
pub const CHANNEL_FAILURE: u8 = 100;

/// Returns the concatenated wire encodings of the arguments. Byte slices and strings get a length.
macro_rules! encode_fields {
    ($($field:expr),* $(,)?) => {{
        let mut bytes = Vec::<u8>::new();
        $(ssh_encoding::Encode::encode(&$field, &mut bytes).expect("each field fits a packet");)*
        bytes
    }};
}
pub(crate) use encode_fields;

/// The fields of a message that have not been read yet.
pub struct FieldReader<'a>(pub &'a [u8]);

impl FieldReader<'_> {
    pub fn read_field<T: Decode<Error = ssh_encoding::Error>>(&mut self) -> Result<T> {
        let mut decoder = Decoder::new(self.0)?;
        let field = T::decode(&mut decoder)?;
        self.0 = &self.0[self.0.len() - decoder.remaining_len()..];
        Ok(field)
    }
}
