//! Why a login cannot be read or renewed. No message contains a token.

use std::io;
use std::path::{Path, PathBuf};

use alibi_schemas::manifest::LoginAgent;
use alibi_schemas::text::escape_control_characters;

#[derive(Debug, thiserror::Error)]
pub enum LoginError {
    #[error("cannot {operation} {}", escape_control_characters(&path.to_string_lossy()))]
    Io { operation: &'static str, path: PathBuf, source: io::Error },
    #[error("the login file is not a JSON object of up to 1 MiB")]
    Malformed,
    #[error("the login file has no valid `{0}`")]
    MissingField(&'static str),
    #[error("the token endpoint is neither an `https` URL nor an `http` URL on loopback")]
    InvalidEndpoint,
    #[error("cannot reach the token endpoint: {0}")]
    Transport(String),
    #[error("the token endpoint rejected the refresh token with status {0}")]
    Rejected(u16),
    #[error("the token endpoint responded with status {0}, and no access token")]
    InvalidResponse(u16),
}

impl LoginError {
    /// Returns a `map_err` callback for an I/O error.
    pub(super) fn wrap_io(operation: &'static str, path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| Self::Io { operation, path: path.into(), source }
    }

    /// Returns a hint for fixing the error.
    pub fn hint(&self, agent: LoginAgent) -> String {
        let command = match agent {
            LoginAgent::Claude => "claude auth login",
            LoginAgent::Codex => "codex login",
            LoginAgent::Gemini => "gemini",
        };
        match self {
            Self::Io { source, .. } if source.kind() != io::ErrorKind::NotFound => {
                "check that the login file's directory is writable, and that no process keeps it locked".into()
            }
            Self::InvalidEndpoint => "check ALIBI_LOGIN_TOKEN_URL".into(),
            Self::Transport(_) | Self::InvalidResponse(_) => "check the host's network, and retry".into(),
            _ => format!("sign in with `{command}` on the host; the login must be in a file, not in a keyring"),
        }
    }
}
