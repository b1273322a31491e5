//! Writes a trust store in the JKS format, which every Java release reads, with or without a password.

use sha1::{Digest, Sha1};

const MAGIC: u32 = 0xfeed_feed;
const FORMAT_VERSION: u32 = 2;
const TRUSTED_CERTIFICATE_TAG: u32 = 2;
/// The password of every JDK's `cacerts`.
const PASSWORD: &str = "changeit";
/// The format's fixed input to the integrity digest.
const DIGEST_SALT: &str = "Mighty Aphrodite";

fn append_string(output: &mut Vec<u8>, text: &str) {
    output.extend((text.len() as u16).to_be_bytes());
    output.extend(text.as_bytes());
}

/// Each of `certificates` is in DER.
pub fn build_keystore(certificates: &[&[u8]]) -> Vec<u8> {
    let header = [MAGIC, FORMAT_VERSION, certificates.len() as u32];
    let mut output = header.map(u32::to_be_bytes).concat();
    for (index, certificate) in certificates.iter().enumerate() {
        let creation_millis = 0u64;
        output.extend(TRUSTED_CERTIFICATE_TAG.to_be_bytes());
        append_string(&mut output, &format!("alibi-{index}"));
        output.extend(creation_millis.to_be_bytes());
        append_string(&mut output, "X.509");
        output.extend((certificate.len() as u32).to_be_bytes());
        output.extend(*certificate);
    }
    let password = Vec::from_iter(PASSWORD.encode_utf16().flat_map(u16::to_be_bytes));
    let digest = Sha1::new().chain_update(password).chain_update(DIGEST_SALT).chain_update(&output);
    output.extend(digest.finalize());
    output
}
