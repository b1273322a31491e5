//! Verifies and reads a suite's `InRelease` file: https://wiki.debian.org/DebianRepository/Format

use std::time::SystemTime;

use chrono::DateTime;
use pgp::composed::{CleartextSignedMessage, Deserializable, SignedPublicKey};

use super::error::ArchiveError;
use super::index::{Checksum, find_field};

pub struct Release {
    /// Only the part of the file that the signature covers.
    text: String,
    url: String,
}

/// Parses a keyring, binary or ASCII-armored.
pub fn parse_keys(keyring: &[u8]) -> Result<Vec<SignedPublicKey>, String> {
    let parsed_keys = SignedPublicKey::from_reader_many(keyring)
        .and_then(|(keys, _headers)| keys.collect::<Result<Vec<_>, _>>());
    parsed_keys
        .ok()
        .filter(|keys| !keys.is_empty())
        .ok_or("the file contains no OpenPGP public key".into())
}

impl Release {
    pub fn verify(
        file: &[u8],
        keys: &[SignedPublicKey],
        suite: &str,
        url: String,
    ) -> Result<Self, ArchiveError> {
        let Some(text) = extract_signed_text(file, keys) else {
            return Err(ArchiveError::Signature { url });
        };
        let release = Self { text, url };
        // The same keys sign every suite, so a mirror could serve an older one under this name.
        let names = ["Suite", "Codename"].map(|field| find_field(&release.text, field));
        if !names.contains(&Some(suite)) {
            let actual = names[1].unwrap_or("none");
            return Err(release.make_error(format!("its codename is {actual}, not {suite}")));
        }
        Ok(release)
    }

    /// `Valid-Until` limits how long a mirror can replay an outdated index.
    pub fn check_expiry(&self, now: SystemTime) -> Result<(), ArchiveError> {
        let Some(valid_until) = find_field(&self.text, "Valid-Until") else { return Ok(()) };
        // RFC 2822 has no zone named UTC.
        let expiry = DateTime::parse_from_rfc2822(&valid_until.replace("UTC", "+0000"))
            .map_err(|error| self.make_error(format!("Valid-Until is {valid_until}: {error}")))?;
        if SystemTime::from(expiry) < now {
            let url = self.url.clone();
            return Err(ArchiveError::Expired { url, valid_until: valid_until.into() });
        }
        Ok(())
    }

    /// The name of the suite with this release's security updates. Only stable releases have one.
    pub fn security_suite(&self) -> Option<String> {
        let is_stable = find_field(&self.text, "Suite")?.trim_start_matches("old") == "stable";
        let codename = find_field(&self.text, "Codename")?;
        is_stable.then(|| format!("{codename}-security"))
    }

    pub fn find_checksum(&self, path: &str) -> Result<Checksum<'_>, ArchiveError> {
        let rows = self.text.lines().skip_while(|line| *line != "SHA256:").skip(1);
        rows.take_while(|row| row.starts_with(' '))
            .find_map(|row| match Vec::from_iter(row.split_whitespace())[..] {
                [sha256, size, name] if name == path => {
                    Some(Checksum { size: size.parse().ok()?, sha256 })
                }
                _ => None,
            })
            .ok_or_else(|| self.make_error(format!("no SHA-256 hash is listed for {path}")))
    }

    fn make_error(&self, reason: String) -> ArchiveError {
        ArchiveError::InvalidIndex { url: self.url.clone(), reason }
    }
}

/// One valid signature is sufficient: Debian signs with an old and a new key during a rollover.
fn extract_signed_text(file: &[u8], keys: &[SignedPublicKey]) -> Option<String> {
    let (message, _headers) = CleartextSignedMessage::from_armor(file).ok()?;
    let is_signed = keys.iter().any(|key| {
        message.verify(key).is_ok()
            || key.public_subkeys.iter().any(|subkey| message.verify(subkey).is_ok())
    });
    is_signed.then(|| message.signed_text())
}
