//! Downloads from a mock mirror on loopback, signed with a generated key.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use getrandom::SysRng;
use getrandom::rand_core::UnwrapErr;
use pgp::composed::{CleartextSignedMessage, KeyType, SecretKeyParamsBuilder, SignedSecretKey};
use pgp::types::{KeyDetails, Password};
use sha2::{Digest, Sha256};

use super::archive::{ARCHIVE_KEYS, DebianArchive, INDEX_PATH};
use super::mirror::Mirror;
use super::release;
use crate::error::Result;

const RELEASE_URL_PATH: &str = "/debian/dists/trixie/InRelease";
const INDEX_URL_PATH: &str = "/debian/dists/trixie/main/binary-amd64/Packages.xz";
const SECURITY_RELEASE_URL_PATH: &str = "/security/dists/trixie-security/InRelease";
const SECURITY_PACKAGE_URL_PATH: &str = "/security/pool/tool_1.10%2bdeb13.deb";
const STABLE_FIELDS: &str = "Suite: stable\nCodename: trixie";
const SECURITY_FIELDS: &str = "Suite: stable-security\nCodename: trixie-security";

struct MockMirror {
    url: String,
    key: SignedSecretKey,
    /// The response body for each request path.
    files: Arc<Mutex<HashMap<String, Vec<u8>>>>,
}

fn generate_key() -> SignedSecretKey {
    let mut parameters = SecretKeyParamsBuilder::default();
    parameters.key_type(KeyType::Ed25519Legacy).can_sign(true).primary_user_id("test".into());
    parameters.build().unwrap().generate(&mut UnwrapErr(SysRng)).unwrap()
}

/// Returns a package whose only file, `version`, contains `version`.
fn build_deb(version: &str) -> Vec<u8> {
    let mut header = tar::Header::new_gnu();
    header.set_size(version.len() as u64);
    header.set_mode(0o644);
    let mut files = tar::Builder::new(Vec::new());
    files.append_data(&mut header, "./version", version.as_bytes()).unwrap();
    let data = liblzma::encode_all(&files.into_inner().unwrap()[..], 1).unwrap();
    let mut deb = ar::Builder::new(Vec::new());
    for (name, content) in [("debian-binary", &b"2.0\n"[..]), ("data.tar.xz", &data)] {
        deb.append(&ar::Header::new(name.into(), content.len() as u64), content).unwrap();
    }
    deb.into_inner().unwrap()
}

impl MockMirror {
    /// The main archive has `tool` 1.9, and the security archive has 1.10+deb13 and 1.2.
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://user:hunter2@{}", listener.local_addr().unwrap());
        let mirror = Self { url, key: generate_key(), files: Arc::default() };
        let files = mirror.files.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let body = files.lock().unwrap().get(head[0].split(' ').nth(1).unwrap()).cloned();
                let status = if body.is_some() { "200 OK" } else { "404 Not Found" };
                let _ = write!(stream, "HTTP/1.1 {status}\r\nConnection: close\r\n\r\n");
                let _ = stream.write_all(&body.unwrap_or_default());
            }
        });
        mirror.publish_suite(RELEASE_URL_PATH, STABLE_FIELDS, &["1.9"]);
        mirror.publish_security_updates("Fri, 01 Jan 2100 00:00:00 UTC");
        mirror
    }

    fn publish_security_updates(&self, valid_until: &str) {
        let fields = format!("{SECURITY_FIELDS}\nValid-Until: {valid_until}");
        self.publish_suite(SECURITY_RELEASE_URL_PATH, &fields, &["1.10+deb13", "1.2"]);
    }

    fn publish_suite(&self, release_path: &str, fields: &str, versions: &[&str]) {
        let (archive_root, _) = release_path.split_once("/dists/").unwrap();
        let mut index = String::new();
        for version in versions {
            let deb = build_deb(version);
            let path = format!("pool/tool_{version}.deb");
            index += &format!(
                "Package: tool\nVersion: {version}\nDepends: libc6 (>= 2.38), mawk | gawk\n\
                 Filename: {path}\nSize: {}\nSHA256: {}\n\n",
                deb.len(),
                hex::encode(Sha256::digest(&deb)),
            );
            self.put_file(&format!("{archive_root}/{}", path.replace('+', "%2b")), deb);
        }
        let index = liblzma::encode_all(index.as_bytes(), 1).unwrap();
        let hash = hex::encode(Sha256::digest(&index));
        let text = format!("{fields}\nSHA256:\n {hash} {} {INDEX_PATH}\n", index.len());
        let mut rng = UnwrapErr(SysRng);
        let signed_release =
            CleartextSignedMessage::sign(&mut rng, &text, &*self.key, &Password::empty());
        self.put_file(
            release_path,
            signed_release.unwrap().to_armored_bytes(Default::default()).unwrap(),
        );
        self.put_file(&release_path.replace("InRelease", INDEX_PATH), index);
    }

    fn put_file(&self, path: &str, content: Vec<u8>) {
        self.files.lock().unwrap().insert(path.into(), content);
    }

    fn take_file(&self, path: &str) -> Vec<u8> {
        self.files.lock().unwrap().remove(path).unwrap()
    }

    fn make_client(&self) -> DebianArchive {
        let make_mirror = |root| Mirror::new("TEST", &format!("{}/{root}", self.url)).unwrap();
        DebianArchive {
            mirror: make_mirror("debian"),
            security_mirror: Some(make_mirror("security")),
            keys: vec![self.key.to_public_key()],
            allows_expired: || false,
        }
    }
}

/// Returns the version of `tool` that was unpacked. A failure must leave no file.
fn install_tool(archive: &DebianArchive) -> Result<String> {
    let directory = tempfile::tempdir().unwrap();
    let suite = archive.open_suite("trixie", &|_| ())?;
    let root =
        suite.unpack_packages(&["tool".into()], directory.path(), &|_| ()).inspect_err(|_| {
            assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 0);
        })?;
    Ok(fs::read_to_string(root.join("version")).unwrap())
}

#[track_caller]
fn assert_error(archive: &DebianArchive, expected: &str) {
    let message = install_tool(archive).unwrap_err().to_string();
    assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
}

#[test]
fn the_newest_version_in_either_archive_is_unpacked() {
    let mirror = MockMirror::start();
    assert_eq!(install_tool(&mirror.make_client()).unwrap(), "1.10+deb13");
    mirror.publish_suite(RELEASE_URL_PATH, STABLE_FIELDS, &["1.11"]);
    assert_eq!(install_tool(&mirror.make_client()).unwrap(), "1.11");
}

#[test]
fn dependencies_are_listed_and_an_unknown_package_is_named() {
    let archive = MockMirror::start().make_client();
    let suite = archive.open_suite("trixie", &|_| ()).unwrap();
    assert_eq!(suite.list_dependencies("tool").unwrap(), ["libc6", "mawk"]);
    let error = suite.list_dependencies("too").unwrap_err();
    assert_eq!(error.to_string(), "the Debian suite trixie has no package too");
}

#[test]
fn a_modified_package_or_index_is_rejected() {
    let modifications: [fn(&mut Vec<u8>); 3] = [
        |content| content[70] ^= 1,
        |content| content.truncate(70),
        |content| content.resize(1 << 20, 0),
    ];
    for path in [INDEX_URL_PATH, SECURITY_PACKAGE_URL_PATH] {
        for modify in modifications {
            let mirror = MockMirror::start();
            let mut content = mirror.take_file(path);
            modify(&mut content);
            mirror.put_file(path, content);
            assert_error(&mirror.make_client(), &format!("{path} does not match its signed"));
        }
    }
}

#[test]
fn a_modified_or_unsigned_release_is_rejected() {
    let mirror = MockMirror::start();
    let signed_release = String::from_utf8(mirror.take_file(RELEASE_URL_PATH)).unwrap();
    for modified_release in [
        signed_release.replace("Suite: stable", "Suite: testing"),
        format!("Suite: testing\n{signed_release}"),
        format!("{signed_release}\nValid-Until: never\n"),
        signed_release[..signed_release.find("-----BEGIN PGP SIGNATURE").unwrap()].into(),
        "<html>Log in to this network</html>".into(),
        String::new(),
    ] {
        mirror.put_file(RELEASE_URL_PATH, modified_release.into());
        assert_error(&mirror.make_client(), "has no valid signature");
    }
}

#[test]
fn a_release_signed_by_another_key_is_rejected() {
    let keys = release::parse_keys(ARCHIVE_KEYS).unwrap();
    assert_error(
        &DebianArchive { keys, ..MockMirror::start().make_client() },
        "has no valid signature",
    );
}

#[test]
fn the_signed_release_of_another_suite_is_rejected() {
    let mirror = MockMirror::start();
    mirror.publish_suite(RELEASE_URL_PATH, "Suite: oldstable\nCodename: bookworm", &["1.0"]);
    assert_error(&mirror.make_client(), "its codename is bookworm, not trixie");
}

#[test]
fn an_expired_release_is_rejected_unless_allowed() {
    let mirror = MockMirror::start();
    mirror.publish_security_updates("Wed, 01 Jan 2020 00:00:00 UTC");
    assert_error(&mirror.make_client(), "expired on Wed, 01 Jan 2020");
    assert!(
        install_tool(&DebianArchive { allows_expired: || true, ..mirror.make_client() }).is_ok()
    );
}

#[test]
fn missing_security_updates_are_an_error_unless_disabled() {
    let mirror = MockMirror::start();
    mirror.take_file(SECURITY_RELEASE_URL_PATH);
    assert_error(&mirror.make_client(), "404 Not Found");
    let archive = DebianArchive { security_mirror: None, ..mirror.make_client() };
    assert_eq!(install_tool(&archive).unwrap(), "1.9");
}

#[test]
fn the_built_in_keys_have_debians_fingerprints() {
    let keys = release::parse_keys(ARCHIVE_KEYS).unwrap();
    let fingerprints: Vec<_> =
        keys.iter().map(|key| hex::encode_upper(key.fingerprint())).collect();
    let expected = [
        "B8B80B5B623EAB6AD8775C45B7C5D7D6350947F8",
        "05AB90340C0C5E797F44A8C8254CF3B5AEC0A8F0",
        "04B54C3CDCA79751B16BC6B5225629DF75B188BD",
        "5E04A1E3223A19A20706E20F9904613D4CCE68C6",
    ];
    assert_eq!(fingerprints, expected);
}
