//! Adds the gateway's CA to the trust stores of the clients that ignore the CA variables.

use std::io;

use alibi_schemas::manifest::Capability;
use alibi_schemas::wire::GuestFile;

use super::adapter::ImageAdapter;
use super::image_paths::expand_pattern;
use super::java_keystore::build_keystore;
use super::nss_database::build_certificate_database;

/// The sandbox's CA bundle: the gateway's certificate, then the image's.
pub const CA_BUNDLE_PATH: &str = "/etc/alibi-ca.pem";
/// The same certificates for Java. The extension `.jks` would mark it as a credential file.
const JAVA_KEYSTORE_PATH: &str = "/etc/alibi-cacerts";
const MAX_IMAGE_BUNDLE_BYTES: u64 = 2 << 20;

/// The bundles of Debian, Fedora, Alpine, SUSE and Arch. The first one is created if it is missing.
const SYSTEM_BUNDLE_PATHS: [&str; 6] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ca-certificates/extracted/tls-ca-bundle.pem",
];
/// The private bundles of Python's certifi and of conda environments.
const PRIVATE_BUNDLE_PATTERNS: [&str; 5] = [
    "/opt/*/lib/python3*/site-packages/certifi/cacert.pem",
    "/opt/*/ssl/cacert.pem",
    "/usr/lib/python3*/site-packages/certifi/cacert.pem",
    "/usr/local/lib/python3*/dist-packages/certifi/cacert.pem",
    "/usr/local/lib/python3*/site-packages/certifi/cacert.pem",
];
const JAVA_HOME_PATTERNS: [&str; 6] =
    ["/opt/*", "/opt/*/lib/jvm", "/opt/java/*", "/usr/java/*", "/usr/lib/jvm/*", "/usr/local/*"];
/// The inputs of `update-ca-certificates` and `update-ca-trust`, which packages run as root.
const LOCAL_CERTIFICATE_PATH: &str = "/usr/local/share/ca-certificates/alibi.crt";
const ANCHOR_DIRECTORY: &str = "/etc/pki/ca-trust/source/anchors";

pub fn add_trust_stores(adapter: &mut ImageAdapter<'_>, ca_certificate: &str) -> io::Result<()> {
    let bundle = add_bundles(adapter, ca_certificate)?;
    let ca_block = pem::parse(ca_certificate).map_err(io::Error::other)?;
    // If the image's bundle is malformed, Java still gets the gateway's certificate.
    let blocks = pem::parse_many(&bundle).unwrap_or_else(|_| vec![ca_block.clone()]);
    let certificates = blocks.iter().filter(|block| block.tag() == "CERTIFICATE");
    add_java_keystore(adapter, &Vec::from_iter(certificates.map(pem::Pem::contents)))?;
    add_nss_database(adapter, ca_block.contents())?;
    if adapter.policy.manifest().has_capability(Capability::Sudo) {
        adapter.add_file(GuestFile::new(LOCAL_CERTIFICATE_PATH, ca_certificate))?;
        if adapter.has_entry(ANCHOR_DIRECTORY)? {
            let path = format!("{ANCHOR_DIRECTORY}/alibi.crt");
            adapter.add_file(GuestFile::new(path, ca_certificate))?;
        }
    }
    Ok(())
}

/// Returns the content of `CA_BUNDLE_PATH`.
fn add_bundles(adapter: &mut ImageAdapter<'_>, ca_certificate: &str) -> io::Result<Vec<u8>> {
    let mut replaced_paths = vec![SYSTEM_BUNDLE_PATHS[0].to_owned()];
    for pattern in SYSTEM_BUNDLE_PATHS[1..].iter().chain(&PRIVATE_BUNDLE_PATTERNS) {
        replaced_paths.extend(expand_pattern(adapter.base_files, pattern)?);
    }
    // The image's certificates verify the servers that a `tcp` rule allows.
    let mut bundle = format!("{ca_certificate}\n").into_bytes();
    for path in &replaced_paths {
        if let Some(image_bundle) = adapter.read_file(path, MAX_IMAGE_BUNDLE_BYTES)? {
            bundle.extend(image_bundle);
            break;
        }
    }
    adapter.add_file(GuestFile::new(CA_BUNDLE_PATH, bundle.clone()))?;
    for path in replaced_paths {
        adapter.add_file(GuestFile::new_symlink(path, CA_BUNDLE_PATH))?;
    }
    Ok(bundle)
}

/// A JVM prints `JAVA_TOOL_OPTIONS` to standard error at each start. That variable is therefore set
/// only if no JDK is known in advance, or if its `cacerts` cannot be replaced.
fn add_java_keystore(adapter: &mut ImageAdapter<'_>, certificates: &[&[u8]]) -> io::Result<()> {
    adapter.add_file(GuestFile::new(JAVA_KEYSTORE_PATH, build_keystore(certificates)))?;
    let java_home = adapter.variables.get("JAVA_HOME").cloned();
    let mut keystore_paths = Vec::new();
    for home_pattern in JAVA_HOME_PATTERNS.into_iter().chain(java_home.as_deref()) {
        for directory in ["lib", "jre/lib"] {
            let pattern = format!("{home_pattern}/{directory}/security/cacerts");
            keystore_paths.extend(expand_pattern(adapter.base_files, &pattern)?);
        }
    }
    keystore_paths.sort();
    keystore_paths.dedup();
    let mut needs_variable = keystore_paths.is_empty() || !adapter.setup_directories.is_empty();
    for path in keystore_paths {
        // A JDK in the workspace is the project's, and must not appear in the results.
        needs_variable |= path.starts_with(alibi_schemas::WORKSPACE)
            || !adapter.add_file(GuestFile::new_symlink(path, JAVA_KEYSTORE_PATH))?;
    }
    if needs_variable {
        // The last occurrence of a property takes effect, so the user's options come second.
        let options = adapter.variables.entry("JAVA_TOOL_OPTIONS".into()).or_default();
        *options =
            format!("-Djavax.net.ssl.trustStore={JAVA_KEYSTORE_PATH} {options}").trim_end().into();
    }
    Ok(())
}

fn add_nss_database(adapter: &mut ImageAdapter<'_>, certificate: &[u8]) -> io::Result<()> {
    let policy = adapter.policy;
    let database = build_certificate_database(certificate)?;
    let mut homes = Vec::new();
    if !policy.manifest().home.keys().any(|key| key.starts_with(".pki")) {
        homes.push((policy.user().home.as_str(), policy.user().id));
    }
    if policy.manifest().has_capability(Capability::Sudo) {
        homes.push(("/root", 0));
    }
    for (home, owner) in homes {
        // In a clone, the old `key4.db` would have signatures of the previous CA's trust settings.
        for (name, content) in [("cert9.db", &database[..]), ("key4.db", &[])] {
            let file = GuestFile::new(format!("{home}/.pki/nssdb/{name}"), content);
            adapter.add_file(GuestFile { owner, ..file })?;
        }
    }
    Ok(())
}
