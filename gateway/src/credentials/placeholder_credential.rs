//! What a sandbox sees of a credential. A rerun renews it without reading the credential's source.

use alibi_schemas::manifest::{CredentialSource, LoginAgent};
use serde::{Deserialize, Serialize};

use super::resolve::ResolvedCredential;
use crate::login::SandboxLogin;
use crate::placeholder::{generate_placeholder, renew_placeholder};

/// A credential's placeholder and login file. Neither contains a secret.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlaceholderCredential {
    pub placeholder: String,
    /// For a login, the text of the sandbox's login file.
    pub login_text: Option<String>,
}

impl PlaceholderCredential {
    pub fn from_credential(credential: &ResolvedCredential) -> Self {
        Self {
            placeholder: credential.placeholder.clone(),
            login_text: credential.format_login_file().map(|(_, text)| text),
        }
    }

    /// Generates a new placeholder for `source`. It has the form of `recorded`, because agents
    /// select their authentication scheme by a token's prefix, and their features by a login's plan.
    pub fn generate(source: &CredentialSource, recorded: Option<&Self>) -> std::io::Result<Self> {
        let is_login = matches!(source, CredentialSource::Login { .. });
        let recorded = recorded.filter(|recorded| {
            recorded.login_text.is_some() == is_login && !recorded.placeholder.is_empty()
        });
        let result = match (recorded, source) {
            (Some(recorded), _) => renew_placeholder(&recorded.placeholder).map(|placeholder| {
                let text = recorded.login_text.as_ref();
                let login_text = text.map(|text| text.replace(&recorded.placeholder, &placeholder));
                Self { placeholder, login_text }
            }),
            (None, CredentialSource::Login { agent, .. }) => {
                let login = SandboxLogin::from_agent(*agent);
                let prefix = if *agent == LoginAgent::Claude { "sk-ant-oat01-" } else { "" };
                login.generate_placeholder(prefix).map(|placeholder| Self {
                    login_text: Some(login.format_file(&placeholder).1),
                    placeholder,
                })
            }
            (None, _) => {
                generate_placeholder("").map(|placeholder| Self { placeholder, login_text: None })
            }
        };
        result.map_err(std::io::Error::other)
    }
}
