//! SHA-256 digests in the OCI format, `sha256:HEX`.

use std::io::{self, Read};

use oci_spec::image::Sha256Digest;
use sha2::{Digest, Sha256};

use crate::error::ImageBuildError;

pub const DIGEST_PREFIX: &str = "sha256:";

/// Validates `digest` and returns its hex digits, which are safe in a path or a URL.
pub fn parse_digest(digest: &str) -> Result<&str, ImageBuildError> {
    digest
        .strip_prefix(DIGEST_PREFIX)
        .filter(|hex_digits| hex_digits.parse::<Sha256Digest>().is_ok())
        .ok_or_else(|| ImageBuildError::from_reason(digest, "the value is not a SHA-256 digest"))
}

pub fn compute_digest(bytes: &[u8]) -> String {
    format_digest(Sha256::new_with_prefix(bytes))
}

/// `component` names the hashed data in the error.
pub fn verify_digest(component: &str, actual: &str, expected: &str) -> Result<(), ImageBuildError> {
    parse_digest(expected)?;
    (actual == expected)
        .ok_or_else(|| ImageBuildError::DigestMismatch { component: component.into() })
}

fn format_digest(hasher: Sha256) -> String {
    format!("{DIGEST_PREFIX}{}", hex::encode(hasher.finalize()))
}

/// Hashes the bytes that are read through it.
pub struct HashingReader<R> {
    reader: R,
    hasher: Sha256,
}

impl<R> HashingReader<R> {
    pub fn new(reader: R) -> Self {
        Self { reader, hasher: Sha256::new() }
    }

    pub fn into_digest(self) -> String {
        format_digest(self.hasher)
    }
}

impl<R: Read> Read for HashingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.reader.read(buffer)?;
        self.hasher.update(&buffer[..length]);
        Ok(length)
    }
}
