//! The inputs and the result of configuring a sandbox's package managers.

use std::collections::BTreeMap;

use alibi_policy::Mirror;
use alibi_schemas::manifest::MirrorLogin;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

pub struct SandboxDescription<'a> {
    /// The run's variables, which include the placeholder of each mirror's login.
    pub variables: &'a BTreeMap<String, String>,
    /// The content of the image's `os-release` file.
    pub os_release: &'a str,
}

#[derive(Debug, Default)]
pub struct ClientSettings {
    pub variables: BTreeMap<String, String>,
    /// The text of each file, by absolute path.
    pub files: BTreeMap<String, String>,
}

impl ClientSettings {
    /// Does nothing if `value` is empty.
    pub(super) fn set_variables(&mut self, names: &[&str], value: &str) {
        for name in names.iter().filter(|_| !value.is_empty()) {
            self.variables.insert((*name).into(), value.into());
        }
    }

    /// Returns false, and does nothing, if `text` is empty.
    pub(super) fn add_file(&mut self, path: &str, text: String) -> bool {
        let has_text = !text.is_empty();
        self.files.extend(has_text.then(|| (path.into(), text)));
        has_text
    }
}

/// A mirror as the sandbox sees it.
pub(super) struct MirrorAccess<'a> {
    pub mirror: &'a Mirror,
    pub name: Option<&'a str>,
    pub host: String,
    /// It ends with a slash.
    pub url: String,
    /// The placeholder of a token login.
    pub token: Option<&'a str>,
    /// The user name and the password of a basic login, one of which is the placeholder.
    pub basic_login: Option<(&'a str, &'a str)>,
}

impl<'a> MirrorAccess<'a> {
    pub fn new(mirror: &'a Mirror, sandbox: &SandboxDescription<'a>) -> Self {
        let config = &mirror.config;
        let find_placeholder = |login| {
            let placeholder = sandbox.variables.get(&mirror.format_placeholder_variable());
            placeholder.map(String::as_str).filter(|_| config.login == Some(login))
        };
        let basic_login = find_placeholder(MirrorLogin::Basic).map(|placeholder| {
            config.username.as_deref().map_or((placeholder, ""), |name| (name, placeholder))
        });
        Self {
            mirror,
            name: config.name.as_deref(),
            host: mirror.sandbox_host(),
            url: format!("{}/", mirror.sandbox_url.as_str().trim_end_matches('/')),
            token: find_placeholder(MirrorLogin::Token),
            basic_login,
        }
    }

    /// Returns the URL with its basic login, if it has one.
    pub fn format_login_url(&self) -> String {
        let mut url = self.mirror.sandbox_url.clone();
        if let Some((username, password)) = self.basic_login {
            // These calls fail only for a URL without a host.
            let _ = (url.set_username(username), url.set_password(Some(password)));
        }
        url.into()
    }

    pub fn encode_basic_login(&self) -> Option<String> {
        self.basic_login
            .map(|(username, password)| STANDARD.encode(format!("{username}:{password}")))
    }

    pub fn format_netrc_entry(&self, machine: &str) -> Option<String> {
        let (username, password) = self.basic_login?;
        Some(format!("machine {machine} login {username} password {password}\n"))
    }
}

/// Returns the hosts of the mirrors without TLS, which some clients use only if they are listed.
pub(super) fn list_http_hosts<'a>(mirrors: &'a [MirrorAccess]) -> Vec<&'a str> {
    let http_mirrors = mirrors.iter().filter(|mirror| mirror.url.starts_with("http:"));
    http_mirrors.map(|mirror| &*mirror.host).collect()
}
