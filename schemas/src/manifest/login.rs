//! The agents whose subscription logins a credential can use.

use crate::named_enum;

named_enum! {
    /// An agent that stores the OAuth tokens of a subscription in a file.
    LoginAgent {
        /// Claude Code, with a Claude account.
        0 Claude = "claude",
        /// Codex, with a ChatGPT account.
        1 Codex = "codex",
        /// Gemini CLI, with a Google account.
        2 Gemini = "gemini",
    }
}

impl LoginAgent {
    /// The agent's default configuration directory, relative to the home directory.
    pub fn directory_name(self) -> &'static str {
        match self {
            Self::Claude => ".claude",
            Self::Codex => ".codex",
            Self::Gemini => ".gemini",
        }
    }

    /// The name of the login file in the configuration directory.
    pub fn file_name(self) -> &'static str {
        match self {
            Self::Claude => ".credentials.json",
            Self::Codex => "auth.json",
            Self::Gemini => "oauth_creds.json",
        }
    }

    /// The login file's default path, relative to the home directory.
    pub fn format_default_path(self) -> String {
        format!("{}/{}", self.directory_name(), self.file_name())
    }
}
