//! Finds the credentials that `docker login` has stored, in config.json or in a credential helper.

use std::collections::BTreeMap;
use std::env;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::process::Command;

use alibi_input::{MAX_CONFIG_BYTES, read_text};
use alibi_logging::register_secret;
use alibi_remote::run_credential_program;
use alibi_schemas::error::IoContext;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;

const DOCKER_HUB_HOSTS: [&str; 3] = ["index.docker.io", "docker.io", "registry-1.docker.io"];
/// The name under which `docker login` stores the credentials for Docker Hub.
const DOCKER_HUB_SERVER_URL: &str = "https://index.docker.io/v1/";
/// With this user name, a helper's secret is an identity token.
const TOKEN_USER: &str = "<token>";
const HELPER_NOT_FOUND_MESSAGE: &str = "credentials not found";

#[derive(Clone, PartialEq)]
pub enum RegistryCredentials {
    Password {
        user: String,
        password: String,
    },
    /// An OAuth 2 refresh token for the registry's token service.
    IdentityToken(String),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DockerConfig {
    auths: BTreeMap<String, AuthEntry>,
    creds_store: String,
    cred_helpers: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AuthEntry {
    /// `USER:PASSWORD` in Base64.
    auth: String,
    identitytoken: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HelperOutput {
    username: String,
    secret: String,
}

/// Returns `None` if the user has not logged in to `registry`, which is a host and optional port.
pub fn load_credentials(registry: &str) -> io::Result<Option<RegistryCredentials>> {
    let directory = env::var_os("DOCKER_CONFIG")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".docker")));
    let Some(path) = directory.map(|directory| directory.join("config.json")) else {
        return Ok(None);
    };
    let json = match read_text(&path, MAX_CONFIG_BYTES) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        result => result?,
    };
    // serde's message can quote a value.
    let config: DockerConfig = serde_json::from_str(&json)
        .map_err(|error| io::Error::other(format!("invalid content at line {}", error.line())))
        .with_path("parse", &path)?;
    let stored_credentials = find_entry(&config.auths, registry).and_then(decode_entry);
    let helper = find_entry(&config.cred_helpers, registry).unwrap_or(&config.creds_store);
    let credentials = match (!helper.is_empty()).then(|| query_helper(helper, registry)) {
        Some(Ok(Some(credentials))) => Some(credentials),
        Some(Err(error)) if stored_credentials.is_none() => return Err(error),
        _ => stored_credentials,
    };
    match &credentials {
        Some(RegistryCredentials::Password { password: secret, .. })
        | Some(RegistryCredentials::IdentityToken(secret)) => register_secret(secret),
        None => {}
    }
    Ok(credentials)
}

/// A key of `entries` is either a host or a URL.
fn find_entry<'a, T>(entries: &'a BTreeMap<String, T>, registry: &str) -> Option<&'a T> {
    entries.iter().find_map(|(key, entry)| {
        let host = key.split_once("://").map_or(&**key, |(_, rest)| rest).split('/').next()?;
        let is_docker_hub = [host, registry].iter().all(|host| DOCKER_HUB_HOSTS.contains(host));
        (host == registry || is_docker_hub).then_some(entry)
    })
}

fn decode_entry(entry: &AuthEntry) -> Option<RegistryCredentials> {
    if !entry.identitytoken.is_empty() {
        return Some(RegistryCredentials::IdentityToken(entry.identitytoken.clone()));
    }
    let login = String::from_utf8(BASE64_STANDARD.decode(&entry.auth).ok()?).ok()?;
    let (user, password) = login.split_once(':')?;
    register_secret(&entry.auth);
    Some(RegistryCredentials::Password { user: user.into(), password: password.into() })
}

/// Runs `docker-credential-HELPER get`.
fn query_helper(helper: &str, registry: &str) -> io::Result<Option<RegistryCredentials>> {
    let program = format!("docker-credential-{helper}");
    let server =
        if DOCKER_HUB_HOSTS.contains(&registry) { DOCKER_HUB_SERVER_URL } else { registry };
    let output = run_credential_program(Command::new(&program).arg("get"), server)
        .with_path("run", &program)?;
    if !output.status.success() {
        // A helper prints its error to standard output.
        let message = String::from_utf8_lossy_owned([output.stdout, output.stderr].concat());
        if message.contains(HELPER_NOT_FOUND_MESSAGE) {
            return Ok(None);
        }
        return Err(io::Error::other(format!("{program} failed: {}", message.trim())));
    }
    let Ok(HelperOutput { username, secret }) = serde_json::from_slice(&output.stdout) else {
        return Err(io::Error::other(format!("the output of {program} is not a JSON login")));
    };
    Ok(match &*username {
        _ if secret.is_empty() => None,
        TOKEN_USER => Some(RegistryCredentials::IdentityToken(secret)),
        _ => Some(RegistryCredentials::Password { user: username, password: secret }),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_match_only_their_exact_host() {
        let json = r#"{"auths": {"https://a.test/v1/": {"auth": "bWU6YTpi"}, "b.test": {},
            "docker.io": {"identitytoken": "t"}}}"#;
        let config: DockerConfig = serde_json::from_str(json).unwrap();
        let find_credentials = |host| find_entry(&config.auths, host).and_then(decode_entry);
        let expected = RegistryCredentials::Password { user: "me".into(), password: "a:b".into() };
        assert!(find_credentials("a.test") == Some(expected));
        let expected = RegistryCredentials::IdentityToken("t".into());
        assert!(find_credentials("index.docker.io") == Some(expected));
        for other_host in ["a.test:5000", "a.test.b.test", "b.test", "v1"] {
            assert!(find_credentials(other_host).is_none(), "{other_host}");
        }
    }
}
