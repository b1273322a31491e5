//! Writes an NSS certificate database, `cert9.db`, that trusts one CA. Chromium reads no other store.
//!
//! Each row is a PKCS #11 object, and the column `aXX` holds its attribute of hexadecimal type `XX`.

use std::io;
use std::ops::RangeInclusive;

use rusqlite::{Connection, params_from_iter};
use sha1::{Digest, Sha1};

/// The attribute types that NSS queries. Old releases do not add a missing column.
const ATTRIBUTE_TYPES: [RangeInclusive<u32>; 24] = [
    0x0..=0x3,
    0x10..=0x12,
    0x80..=0x8b,
    0x90..=0x90,
    0x100..=0x10c,
    0x110..=0x111,
    0x120..=0x129,
    0x130..=0x134,
    0x160..=0x166,
    0x170..=0x170,
    0x180..=0x181,
    0x200..=0x202,
    0x210..=0x210,
    0x300..=0x302,
    0x400..=0x406,
    0x480..=0x482,
    0x500..=0x503,
    0x4000_0211..=0x4000_0212,
    0x8000_0001..=0x8000_0001,
    0xce53_4351..=0xce53_4358,
    0xce53_4364..=0xce53_4374,
    0xce53_6351..=0xce53_6360,
    0xce53_63b4..=0xce53_63b5,
    0xd5a0_db00..=0xd5a0_db00,
];

const CKA_CLASS: u32 = 0x0;
const CKA_TOKEN: u32 = 0x1;
const CKA_PRIVATE: u32 = 0x2;
const CKA_LABEL: u32 = 0x3;
const CKA_VALUE: u32 = 0x11;
const CKA_CERTIFICATE_TYPE: u32 = 0x80;
const CKA_ISSUER: u32 = 0x81;
const CKA_SERIAL_NUMBER: u32 = 0x82;
const CKA_SUBJECT: u32 = 0x101;
const CKA_ID: u32 = 0x102;
const CKA_MODIFIABLE: u32 = 0x170;
const CKA_TRUST_SERVER_AUTH: u32 = 0xce53_6358;
const CKA_TRUST_CLIENT_AUTH: u32 = 0xce53_6359;
const CKA_TRUST_CODE_SIGNING: u32 = 0xce53_635a;
const CKA_TRUST_EMAIL_PROTECTION: u32 = 0xce53_635b;
const CKA_TRUST_STEP_UP_APPROVED: u32 = 0xce53_6360;
const CKA_CERT_SHA1_HASH: u32 = 0xce53_63b4;

const CKO_CERTIFICATE: &[u8] = &1u32.to_be_bytes();
const CKO_NSS_TRUST: &[u8] = &0xce53_4353_u32.to_be_bytes();
const CKC_X_509: &[u8] = &0u32.to_be_bytes();
const CKT_NSS_TRUSTED_DELEGATOR: &[u8] = &0xce53_4352_u32.to_be_bytes();
const CKT_NSS_MUST_VERIFY_TRUST: &[u8] = &0xce53_4353_u32.to_be_bytes();

/// Returns the DER encodings of the serial number and the issuer of `certificate`.
fn parse_serial_and_issuer(certificate: &[u8]) -> yasna::ASN1Result<(Vec<u8>, Vec<u8>)> {
    let split_sequence = |der: &[u8]| {
        yasna::parse_der(der, |reader| reader.collect_sequence_of(|element| element.read_der()))
    };
    let signed_part = split_sequence(certificate)?.into_iter().next().unwrap_or_default();
    match &split_sequence(&signed_part)?[..] {
        [_version, serial, _algorithm, issuer, ..] => Ok((serial.clone(), issuer.clone())),
        _ => Err(yasna::ASN1Error::new(yasna::ASN1ErrorKind::Invalid)),
    }
}

/// `certificate` is a self-signed X.509 v3 certificate, in DER.
pub fn build_certificate_database(certificate: &[u8]) -> io::Result<Vec<u8>> {
    let (serial, issuer) = parse_serial_and_issuer(certificate).map_err(io::Error::other)?;
    let hash = Sha1::digest(certificate);
    let common_attributes: [(u32, &[u8]); 6] = [
        (CKA_TOKEN, &[1]),
        (CKA_PRIVATE, &[0]),
        (CKA_MODIFIABLE, &[1]),
        (CKA_LABEL, b"alibi"),
        (CKA_ISSUER, &issuer),
        (CKA_SERIAL_NUMBER, &serial),
    ];
    let certificate_attributes: [(u32, &[u8]); 5] = [
        (CKA_CLASS, CKO_CERTIFICATE),
        (CKA_CERTIFICATE_TYPE, CKC_X_509),
        (CKA_VALUE, certificate),
        (CKA_SUBJECT, &issuer),
        (CKA_ID, &hash),
    ];
    let trust_attributes: [(u32, &[u8]); 7] = [
        (CKA_CLASS, CKO_NSS_TRUST),
        (CKA_CERT_SHA1_HASH, &hash),
        (CKA_TRUST_SERVER_AUTH, CKT_NSS_TRUSTED_DELEGATOR),
        (CKA_TRUST_CLIENT_AUTH, CKT_NSS_MUST_VERIFY_TRUST),
        (CKA_TRUST_CODE_SIGNING, CKT_NSS_MUST_VERIFY_TRUST),
        (CKA_TRUST_EMAIL_PROTECTION, CKT_NSS_MUST_VERIFY_TRUST),
        (CKA_TRUST_STEP_UP_APPROVED, &[0]),
    ];
    let objects = [&certificate_attributes[..], &trust_attributes]
        .map(|attributes| [&common_attributes, attributes].concat());

    let file = tempfile::NamedTempFile::new()?;
    let result =
        Connection::open(file.path()).and_then(|database| write_objects(&database, &objects));
    result.map_err(io::Error::other)?;
    fs_err::read(file.path())
}

fn format_columns(attribute_types: impl Iterator<Item = u32>) -> String {
    Vec::from_iter(attribute_types.map(|attribute_type| format!("a{attribute_type:x}"))).join(", ")
}

fn write_objects(database: &Connection, objects: &[Vec<(u32, &[u8])>]) -> rusqlite::Result<()> {
    let columns = format_columns(ATTRIBUTE_TYPES.into_iter().flatten());
    database.execute_batch(&format!(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
         CREATE TABLE nssPublic (id PRIMARY KEY UNIQUE ON CONFLICT ABORT, {columns})"
    ))?;
    for (object_id, attributes) in (1..).zip(objects) {
        let columns = format_columns(attributes.iter().map(|(attribute_type, _)| *attribute_type));
        let placeholders = ", ?".repeat(attributes.len());
        database.execute(
            &format!("INSERT INTO nssPublic (id, {columns}) VALUES ({object_id}{placeholders})"),
            params_from_iter(attributes.iter().map(|(_, value)| value)),
        )?;
    }
    Ok(())
}
