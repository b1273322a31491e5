//! SFTP's packets and their fields.

use std::ffi::OsString;
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use ssh_encoding::{Decode, Decoder, Encode};

/// OpenSSH's limit.
pub const MAX_PACKET_BYTES: u32 = 256 << 10;

/// Returns the next packet without its length, or `None` at the end of `input`.
pub fn read_packet(input: &mut impl Read) -> io::Result<Option<Vec<u8>>> {
    let mut header = [0; 4];
    match input.read_exact(&mut header) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(None),
        result => result?,
    }
    let length = u32::from_be_bytes(header);
    if length > MAX_PACKET_BYTES {
        return Err(io::Error::other(format!("an SFTP packet of {length} bytes exceeds 256 KiB")));
    }
    let mut packet = vec![0; length as usize];
    input.read_exact(&mut packet)?;
    Ok(Some(packet))
}

/// The fields of a request that have not been read yet.
pub struct FieldReader<'a>(pub &'a [u8]);

impl FieldReader<'_> {
    pub fn read_field<T: Decode>(&mut self) -> io::Result<T> {
        let mut decoder = Decoder::new(self.0).or(Err(ErrorKind::InvalidData))?;
        let field = T::decode(&mut decoder).or(Err(ErrorKind::InvalidData))?;
        self.0 = &self.0[self.0.len() - decoder.remaining_len()..];
        Ok(field)
    }

    /// An empty path is the working directory.
    pub fn read_path(&mut self) -> io::Result<PathBuf> {
        let bytes: Vec<u8> = self.read_field()?;
        Ok(if bytes.is_empty() { ".".into() } else { OsString::from_vec(bytes).into() })
    }
}

/// The encoded fields of a response.
#[derive(Default)]
pub struct FieldWriter(pub Vec<u8>);

impl FieldWriter {
    /// A byte slice or a string gets a length.
    pub fn with_field(mut self, field: impl Encode) -> Self {
        field.encode(&mut self.0).expect("each field fits a packet");
        self
    }

    pub fn with_fields(mut self, fields: Self) -> Self {
        self.0.extend(fields.0);
        self
    }
}
