//! Reads an access token from an agent's login file, and renews the login when it expires.
//!
//! The file is the only copy of the refresh token. It is read again under the locks, so a token
//! that another run or the agent has already used is never sent twice.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{FileExt, MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use alibi_schemas::error::format_error_chain;
use alibi_schemas::manifest::{LoginAgent, RelativePath};
use tempfile::NamedTempFile;

use super::document::{LoginDocument, TokenResponse};
use super::error::LoginError;
use super::lock::LockSet;
use super::sandbox_file::SandboxLogin;
use super::token_endpoint::request_tokens;

/// Exceeds the agents' own five minutes, so that alibi rarely renews at the same time as they do.
const RENEWAL_MARGIN: Duration = Duration::from_mins(10);
/// The sandbox can provoke a 401, and must not be able to rotate the user's tokens at will.
const MIN_FORCED_RENEWAL_INTERVAL: Duration = Duration::from_mins(5);
/// Applies while the access token is still valid.
const MIN_EARLY_RENEWAL_INTERVAL: Duration = Duration::from_secs(30);
/// The space that is reserved for tokens that are longer than the previous ones.
const TOKEN_GROWTH_BYTES: usize = 32 << 10;

/// Returns the path of `agent`'s login file on the host, or `None` if there is no home directory.
/// `file` is relative to the home directory, and overrides the agent's own variable.
pub fn resolve_login_path(agent: LoginAgent, file: Option<&RelativePath>) -> Option<PathBuf> {
    if let Some(file) = file {
        return Some(std::env::home_dir()?.join(file.as_str()));
    }
    let (variable, relative_path) = match agent {
        LoginAgent::Claude => ("CLAUDE_CONFIG_DIR", agent.file_name().into()),
        LoginAgent::Codex => ("CODEX_HOME", agent.file_name().into()),
        LoginAgent::Gemini => ("GEMINI_CLI_HOME", agent.format_default_path()),
    };
    match std::env::var_os(variable).filter(|directory| !directory.is_empty()) {
        Some(directory) => std::path::absolute(Path::new(&directory).join(relative_path)).ok(),
        None => Some(std::env::home_dir()?.join(agent.format_default_path())),
    }
}

#[derive(Clone)]
pub struct HostLogin {
    agent: LoginAgent,
    path: PathBuf,
    token_url_override: Option<String>,
    last_renewal_time: Option<Instant>,
}

impl HostLogin {
    pub fn new(agent: LoginAgent, path: PathBuf, token_url_override: Option<String>) -> Self {
        Self { agent, path, token_url_override, last_renewal_time: None }
    }

    pub fn agent(&self) -> LoginAgent {
        self.agent
    }

    pub fn read_sandbox_login(&self) -> Result<SandboxLogin, LoginError> {
        Ok(SandboxLogin::from_document(&self.read_document()?))
    }

    /// Returns a valid access token, after renewing the login if necessary. `rejected_token` is one
    /// to which the API has responded with a 401. This blocks, so do not call it in an async runtime.
    pub fn get_access_token(&mut self, rejected_token: Option<&str>) -> Result<String, LoginError> {
        let mut document = self.read_document()?;
        if self.needs_renewal(&document, rejected_token) {
            let result = self.renew_login(rejected_token);
            // After a failure the file may still have a usable token: the old one, or one that the
            // agent has written in the meantime.
            document = self.read_document()?;
            if let Err(error) = result {
                tracing::warn!(agent = %self.agent, error = %format_error_chain(&error), "cannot renew a login");
                if document.expires_within(Duration::ZERO)
                    || document.get_access_token().ok() == rejected_token
                {
                    return Err(error);
                }
            }
        }
        Ok(document.get_access_token()?.into())
    }

    fn read_document(&self) -> Result<LoginDocument, LoginError> {
        LoginDocument::read_from(self.agent, &self.path)
    }

    fn needs_renewal(&self, document: &LoginDocument, rejected_token: Option<&str>) -> bool {
        let has_waited =
            |interval| self.last_renewal_time.is_none_or(|time| time.elapsed() >= interval);
        let is_rejected =
            rejected_token.is_some() && document.get_access_token().ok() == rejected_token;
        document.expires_within(Duration::ZERO)
            || document.expires_within(RENEWAL_MARGIN) && has_waited(MIN_EARLY_RENEWAL_INTERVAL)
            || is_rejected && has_waited(MIN_FORCED_RENEWAL_INTERVAL)
    }

    fn renew_login(&mut self, rejected_token: Option<&str>) -> Result<(), LoginError> {
        // Replacing a symbolic link would detach it from the file that other programs read.
        let real_path =
            self.path.canonicalize().map_err(LoginError::wrap_io("resolve", &self.path))?;
        let _renewal_locks = LockSet::lock_for_renewal(self.agent, &self.path, &real_path)?;
        let document = self.read_document()?;
        if !self.needs_renewal(&document, rejected_token) {
            return Ok(());
        }
        // The request invalidates the refresh token, so a read-only or full disk must fail first.
        let temporary_file =
            reserve_file(&real_path, document.to_bytes().len() + TOKEN_GROWTH_BYTES)
                .map_err(LoginError::wrap_io("create a file beside", &real_path))?;
        if let Err(error) = File::options().write(true).open(&real_path)
            && error.kind() == ErrorKind::ReadOnlyFilesystem
        {
            return Err(LoginError::wrap_io("write", &real_path)(error));
        }
        self.last_renewal_time = Some(Instant::now());
        let response = request_tokens(&document, self.token_url_override.as_deref())?;
        self.store_response(document, &response, temporary_file, &real_path)?;
        tracing::info!(agent = %self.agent, "renewed a login");
        Ok(())
    }

    fn store_response(
        &self,
        previous_document: LoginDocument,
        response: &TokenResponse,
        temporary_file: NamedTempFile,
        real_path: &Path,
    ) -> Result<(), LoginError> {
        // Writing without the lock is better than losing the only valid refresh token.
        let _write_locks = LockSet::lock_for_write(self.agent, &self.path, real_path).ok();
        let mut document = match self.read_document() {
            Ok(document)
                if document.get_refresh_token().ok()
                    == previous_document.get_refresh_token().ok() =>
            {
                document
            }
            // The user has signed out or in during the request, which takes precedence.
            Ok(_) => return Ok(()),
            Err(error) if !real_path.exists() => return Err(error),
            Err(_) => previous_document,
        };
        document.apply_response(response);
        replace_file(temporary_file, &document.to_bytes(), real_path)
            .map_err(LoginError::wrap_io("write", real_path))
    }
}

/// Creates a file of `byte_count` bytes beside `path`, which only its owner can read.
fn reserve_file(path: &Path, byte_count: usize) -> std::io::Result<NamedTempFile> {
    let mut file = NamedTempFile::with_prefix_in(".alibi-login-", path.with_file_name(""))?;
    file.write_all(&vec![b' '; byte_count])?;
    Ok(file)
}

fn replace_file(file: NamedTempFile, content: &[u8], path: &Path) -> std::io::Result<()> {
    // Under `sudo`, the user's own agent must still be able to read the file.
    if let Ok(metadata) = path.metadata() {
        let _ = fchown(file.as_file(), Some(metadata.uid()), Some(metadata.gid()));
    }
    overwrite_file(file.as_file(), content)?;
    match file.persist(path) {
        Ok(_) => File::open(path.with_file_name(""))?.sync_all(),
        // A file that is bind-mounted, as in a dev container, cannot be renamed over.
        Err(_) => overwrite_file(&File::options().write(true).open(path)?, content),
    }
}

fn overwrite_file(file: &File, content: &[u8]) -> std::io::Result<()> {
    file.write_all_at(content, 0)?;
    file.set_len(content.len() as u64)?;
    file.sync_all()
}
