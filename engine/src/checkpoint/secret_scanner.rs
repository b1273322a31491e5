//! Finds likely secrets in a saved machine: by the names of variables and files, and by token
//! formats anywhere in its memory or on its drives.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use alibi_assets::EnvironmentVariables;
use alibi_gateway::{is_placeholder, is_placeholder_login};
use alibi_recorder::{EventTypeSet, RunReader};
use alibi_schemas::credential::{is_credential_path, is_secret_variable};
use alibi_schemas::{EventKind, EventSource, EventType, FileOp};
use alibi_vmm::{DrivePaths, SavedMachine};

use crate::error::Result;
use crate::protocol::LikelySecret;

const MASK_TEXT: &str = "(masked)";
/// Bounds memory use. Further secrets would not change the outcome.
const MAX_SECRET_COUNT: usize = 1000;
/// A shorter value, such as `1`, would match most arguments.
const MIN_MASKED_VALUE_BYTES: usize = 6;
/// Variables such as `PWD` and `SSH_AUTH_SOCK` are named like secrets, but contain a path.
const PATH_VARIABLE_SUFFIXES: [&str; 5] = ["PWD", "_SOCK", "_FILE", "_PATH", "_DIR"];

/// An agent generates these values in the sandbox, for its own child processes.
const SANDBOX_LOCAL_VARIABLES: [&str; 2] =
    ["CLAUDE_CODE_MESSAGING_TOKEN", "CLAUDE_CODE_SESSION_ID"];
/// The values of a flag, such as `CLAUDE_CODE_CHILD_SESSION`.
const FLAG_VALUES: [&str; 4] = ["0", "1", "false", "true"];

/// Returns whether `path` is `.claude/sessions/PID.HASH.key`. Claude Code generates that key for its
/// own Unix socket, so it grants nothing outside the sandbox.
fn is_sandbox_local_key(path: &str) -> bool {
    let name =
        path.split_once("/.claude/sessions/").and_then(|(_, name)| name.strip_suffix(".key"));
    name.and_then(|name| name.split_once('.')).is_some_and(|(pid, hash)| {
        pid.parse::<u32>().is_ok()
            && hash.len() == 64
            && hash.bytes().all(|byte| byte.is_ascii_hexdigit())
    })
}

/// Yields the fingerprint and a description of each token in `bytes`.
fn fingerprint_tokens(bytes: &[u8]) -> impl Iterator<Item = (String, String)> {
    alibi_secrets::find_tokens(bytes).map(|token| {
        let token = String::from_utf8_lossy(&bytes[token.head]);
        let description = match &token[..4] {
            "PRIV" => "a private key".into(),
            prefix => format!("a token that starts with {prefix}"),
        };
        (format!("token:{}", &blake3::hash(token.as_bytes()).to_hex()[..8]), description)
    })
}

fn contains_token(bytes: &[u8]) -> bool {
    fingerprint_tokens(bytes).next().is_some()
}

pub struct SecretScanner<'a> {
    image_environment: &'a EnvironmentVariables,
    secrets_by_name: BTreeMap<String, LikelySecret>,
    /// The descriptions of the tokens in the saved memory and disk, by fingerprint.
    raw_tokens: BTreeMap<String, String>,
    /// The values of the variables that were masked.
    masked_values: BTreeSet<String>,
}

impl<'a> SecretScanner<'a> {
    pub fn new(
        image_environment: &'a EnvironmentVariables,
        inherited_secrets: &[LikelySecret],
    ) -> Self {
        let inherited_by_name =
            inherited_secrets.iter().map(|secret| (secret.name.clone(), secret.clone()));
        Self {
            image_environment,
            secrets_by_name: inherited_by_name.collect(),
            raw_tokens: BTreeMap::new(),
            masked_values: BTreeSet::new(),
        }
    }

    fn add_secret(&mut self, name: &str, description: String, content: &[u8]) {
        if self.secrets_by_name.len() >= MAX_SECRET_COUNT {
            return;
        }
        let secret = self.secrets_by_name.entry(name.into()).or_insert_with(|| LikelySecret {
            name: name.into(),
            description,
            token_fingerprints: BTreeSet::new(),
        });
        for (fingerprint, _) in fingerprint_tokens(content).take(MAX_SECRET_COUNT) {
            secret.token_fingerprints.insert(fingerprint);
        }
    }

    /// Scans a variable, and returns a value that is safe to display. If `is_from_host`, it is
    /// always masked.
    pub fn mask_variable(&mut self, name: &str, value: &str, is_from_host: bool) -> String {
        if is_placeholder(value) {
            return "(a placeholder)".into();
        }
        let has_path_name = PATH_VARIABLE_SUFFIXES.iter().any(|suffix| name.ends_with(suffix));
        let is_public = value.is_empty()
            || FLAG_VALUES.contains(&value)
            || value.starts_with('/') && (has_path_name || !is_secret_variable(name, ""))
            || self.image_environment.get(name).is_some_and(|image_value| image_value == value);
        let is_local = !is_from_host && SANDBOX_LOCAL_VARIABLES.contains(&name);
        let is_secret = !is_public && !is_local && is_secret_variable(name, value)
            || contains_token(value.as_bytes());
        if is_secret {
            self.add_secret(name, "a variable".into(), value.as_bytes());
        } else if !is_from_host && !is_local {
            return value.into();
        }
        if value.len() >= MIN_MASKED_VALUE_BYTES {
            self.masked_values.insert(value.into());
        }
        MASK_TEXT.into()
    }

    /// Scans an argument of process `pid`, and returns a value that is safe to display.
    pub fn mask_argument(&mut self, argument: String, pid: u32) -> String {
        let mut is_secret = self.masked_values.iter().any(|value| argument.contains(value));
        for (fingerprint, description) in fingerprint_tokens(argument.as_bytes()) {
            let description = format!("{description}, in the arguments of process {pid}");
            self.add_secret(&fingerprint, description, b"");
            is_secret = true;
        }
        if is_secret { MASK_TEXT.into() } else { argument }
    }

    /// Scans a chunk of the saved memory or disk.
    pub fn scan_bytes(&mut self, chunk: &[u8]) {
        let remaining_count = MAX_SECRET_COUNT.saturating_sub(self.raw_tokens.len());
        self.raw_tokens.extend(fingerprint_tokens(chunk).take(remaining_count));
    }

    /// Returns all secrets. A token that is in a variable or a written file is reported as that.
    pub fn finish(mut self, run: &RunReader, drives: DrivePaths<'_>) -> Result<Vec<LikelySecret>> {
        self.scan_written_files(run)?;
        for (_, earlier_run) in run.list_ancestors().flatten() {
            self.scan_written_files(&earlier_run)?;
        }
        let mut tokens = mem::take(&mut self.raw_tokens);
        for description in tokens.values_mut() {
            description.push_str(", in memory or on the disk");
        }
        // Libraries in the image include keys for their own tests.
        if !tokens.is_empty() {
            SavedMachine::scan_drive(drives.image, |chunk| {
                for (fingerprint, _) in fingerprint_tokens(chunk) {
                    tokens.remove(&fingerprint);
                }
            })?;
        }
        SavedMachine::scan_drive(drives.inputs, |chunk| {
            let remaining_count = MAX_SECRET_COUNT.saturating_sub(tokens.len());
            for (fingerprint, description) in fingerprint_tokens(chunk).take(remaining_count) {
                tokens.insert(fingerprint, format!("{description}, in the input files"));
            }
        })?;
        for (fingerprint, description) in tokens {
            let mut secrets = self.secrets_by_name.values();
            if !secrets.any(|secret| secret.token_fingerprints.contains(&fingerprint)) {
                self.add_secret(&fingerprint, description, b"");
            }
        }
        Ok(self.secrets_by_name.into_values().collect())
    }

    fn scan_written_files(&mut self, run: &RunReader) -> Result<()> {
        let mut scanned_hashes = BTreeSet::new();
        run.scan_events(0, EventTypeSet::from_types(&[EventType::File]), |event| -> Result<()> {
            let EventKind::File(file) = event.kind else { return Ok(()) };
            let path = match file.op {
                _ if event.source == EventSource::Host || file.error.is_some() => return Ok(()),
                FileOp::Content => file.path,
                FileOp::Rename => file.to.unwrap_or_default(),
                _ => return Ok(()),
            };
            let has_credential_name = is_credential_path(&path) && !is_sandbox_local_key(&path);
            let hash = file.hash.filter(|hash| {
                has_credential_name
                    || !self.raw_tokens.is_empty() && scanned_hashes.insert(hash.clone())
            });
            let content = hash.map(|hash| run.read_content(&hash)).transpose()?.flatten();
            match content.as_deref() {
                Some([]) => {}
                Some(content) if contains_token(content) => {
                    self.add_secret(&path, "a written file that contains a token".into(), content);
                }
                Some(content) if is_placeholder_login(content) => {}
                _ if has_credential_name => {
                    self.add_secret(&path, "a file that is named like a credential".into(), b"");
                }
                _ => {}
            }
            Ok(())
        })?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list_fingerprints(text: &str) -> Vec<String> {
        fingerprint_tokens(text.as_bytes()).map(|(fingerprint, _)| fingerprint).collect()
    }

    #[test]
    fn a_fingerprint_does_not_depend_on_the_surrounding_bytes() {
        let key = format!("-----BEGIN PRIVATE {}-----\n{}\n-----END", "KEY", "Ab3+".repeat(16));
        for token in
            [format!("ghp_{}", "a1B".repeat(12)), format!("sk-ant-{}", "x7-".repeat(30)), key]
        {
            assert_eq!(list_fingerprints(&token).len(), 1, "{token}");
            assert_eq!(list_fingerprints(&token), list_fingerprints(&format!("\0junk{token}junk")));
        }
    }

    #[test]
    fn only_the_agents_own_key_file_is_exempt() {
        let name = format!("4.{}.key", "d4".repeat(32));
        assert!(is_sandbox_local_key(&format!("/home/agent/.claude/sessions/{name}")));
        for path in
            [format!("/home/agent/{name}"), "/home/agent/.claude/sessions/server.key".into()]
        {
            assert!(!is_sandbox_local_key(&path), "{path}");
        }
    }

    #[test]
    fn the_agents_own_variables_are_not_secrets_unless_they_contain_a_token() {
        let environment = EnvironmentVariables::new();
        let mut scanner = SecretScanner::new(&environment, &[]);
        assert_eq!(
            scanner.mask_variable("CLAUDE_CODE_MESSAGING_TOKEN", "a1b2c3d4", false),
            MASK_TEXT
        );
        assert_eq!(scanner.mask_variable("CLAUDE_CODE_CHILD_SESSION", "1", false), "1");
        assert!(scanner.secrets_by_name.is_empty());
        scanner.mask_variable(
            "CLAUDE_CODE_SESSION_ID",
            &format!("ghp_{}", "a1B".repeat(12)),
            false,
        );
        assert_eq!(scanner.secrets_by_name.len(), 1);
    }

    #[test]
    fn placeholders_and_partial_matches_are_not_tokens() {
        let placeholder = format!("ghp_alibi{}", "a2b".repeat(11));
        for text in [&placeholder, "ghp_short", "-----BEGIN RSA PRIVATE KEY-----\0", "task-runner"]
        {
            assert_eq!(list_fingerprints(text), [""; 0], "{text}");
        }
    }
}
