//! SSH's packets up to the end of the key exchange, and SFTP's packets.

use std::io;

use alibi_recorder::RunDirectory;
use alibi_ssh::{CIPHER_ALGORITHM, HOST_KEY_ALGORITHM, KEY_EXCHANGE_ALGORITHM, SshTarget};

// The supervisor is not a library. Its SFTP server is omitted, since it would execute the requests.
#[expect(dead_code, reason = "only the decoder is fuzzed")]
#[path = "../../guest/src/sftp/packet.rs"]
mod sftp_packet;

const KEXINIT: u8 = 20;
const NEWKEYS: u8 = 21;
const KEX_ECDH_INIT: u8 = 30;

fn encode_string(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

pub fn build_ssh_seeds() -> Vec<Vec<u8>> {
    let mut names = vec![KEY_EXCHANGE_ALGORITHM, HOST_KEY_ALGORITHM];
    names.extend([CIPHER_ALGORITHM, CIPHER_ALGORITHM, "", "", "none", "none", "", ""]);
    let name_lists = Vec::from_iter(names.iter().flat_map(|name| encode_string(name.as_bytes())));
    let payloads = [
        [&[KEXINIT][..], &[0; 16], &name_lists, &[0; 5]].concat(),
        [&[KEX_ECDH_INIT][..], &encode_string(&[9; 32])].concat(),
        vec![NEWKEYS],
    ];
    let packets = payloads.map(|payload| encode_string(&[&[4][..], &payload, &[0; 4]].concat()));
    vec![[&b"SSH-2.0-fuzz\r\n"[..], &packets.concat()].concat()]
}

/// No input reaches a run, because a session needs encrypted packets.
pub fn serve_ssh_client(bytes: &[u8]) {
    let run = RunDirectory { path: "/nonexistent".into(), id: "0".into(), name: None };
    let target = SshTarget { run, home_directory: "/".into() };
    let _ = alibi_ssh::serve_connection(target, &[1; 32], bytes, Box::new(io::sink()));
}

pub fn build_sftp_seeds() -> Vec<Vec<u8>> {
    vec![encode_string(&[&[3, 0, 0, 0, 1][..], &encode_string(b"/tmp/a"), &[0; 8]].concat())]
}

pub fn decode_sftp_packets(mut bytes: &[u8]) {
    while let Ok(Some(packet)) = sftp_packet::read_packet(&mut bytes) {
        let mut fields = sftp_packet::FieldReader(&packet);
        let _ = fields.read_field::<u8>().and(fields.read_field::<u32>());
        while fields.read_path().is_ok() && fields.read_field::<u64>().is_ok() {}
    }
}
