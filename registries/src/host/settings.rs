//! The result of reading one registry's settings, and the login formats that clients share.

use std::path::PathBuf;

use alibi_schemas::manifest::{MirrorConfig, MirrorLogin, Registry};
use percent_encoding::percent_decode_str;
use url::Url;

use super::environment::{HostEnvironment, Setting, SettingsError};

const MIN_TOKEN_LENGTH: usize = 20;

pub(super) struct RegistrySettings {
    registry: Registry,
    pub mirrors: Vec<HostMirror>,
    pub ca_files: Vec<PathBuf>,
}

pub(super) struct HostMirror {
    pub config: MirrorConfig,
    pub url: Url,
    pub secret: Option<String>,
}

impl RegistrySettings {
    pub fn new(registry: Registry) -> Self {
        Self { registry, mirrors: Vec::new(), ca_files: Vec::new() }
    }

    pub fn build_error(&self, source: &str, problem: &'static str) -> SettingsError {
        SettingsError::InvalidMirror { registry: self.registry, setting: source.into(), problem }
    }

    /// Adds the mirror at `url`, with the login in that URL. An unusable mirror is an error if it
    /// replaces the registry, because ignoring it would send its requests to the public server.
    pub fn add_mirror(
        &mut self,
        url: &str,
        name: Option<&str>,
        source: &str,
    ) -> Result<Option<&mut HostMirror>, SettingsError> {
        let url =
            Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let Some(mut url) = url.filter(|url| url.query().is_none()) else {
            let problem = "it is not an http:// or https:// URL without a query";
            return if name.is_none() { Err(self.build_error(source, problem)) } else { Ok(None) };
        };
        if has_token_in_path(&url) {
            let problem = "its path contains a token, which the sandbox would see; use the mirror's \
                           URL without it, and put the login in ~/.netrc";
            return Err(self.build_error(source, problem));
        }
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (username, password) = (decode(url.username()), decode(url.password().unwrap_or("")));
        // These calls fail only for a URL without a host.
        let _ = (url.set_username(""), url.set_password(None));
        url.set_fragment(None);
        let config = MirrorConfig {
            registry: self.registry,
            url: url.to_string(),
            name: name.map(Into::into),
            login: None,
            username: None,
            source: Some(source.into()),
        };
        let is_duplicate =
            |other: &HostMirror| other.url == url && other.config.name == config.name;
        if self.mirrors.iter().any(is_duplicate) {
            return Ok(None);
        }
        let mut mirror = HostMirror { config, url, secret: None };
        mirror.set_basic_login(&username, &password);
        self.mirrors.push(mirror);
        Ok(self.mirrors.last_mut())
    }

    /// Like `add_mirror`, but discards a login in `url`, which is from a file of the project.
    pub fn add_project_mirror(&mut self, url: &str, name: Option<&str>, source: &str) {
        if let Ok(Some(mirror)) = self.add_mirror(url, name, source) {
            (mirror.secret, mirror.config.login, mirror.config.username) = (None, None, None);
        }
    }

    /// Gives each mirror from `start_index` on the login of an earlier mirror with the same origin.
    pub fn inherit_logins(&mut self, start_index: usize) {
        let (user_mirrors, project_mirrors) = self.mirrors.split_at_mut(start_index);
        for mirror in project_mirrors {
            let origin = mirror.url.origin();
            if let Some(source) = user_mirrors
                .iter()
                .find(|other| other.url.origin() == origin && other.secret.is_some())
            {
                mirror.secret.clone_from(&source.secret);
                mirror.config.username.clone_from(&source.config.username);
                mirror.config.login = source.config.login;
            }
        }
    }

    pub fn add_ca_variables(&mut self, host: &HostEnvironment, names: &[&str]) {
        let values = names.iter().filter_map(|name| host.get_variable(name));
        self.ca_files.extend(values.map(|value| host.resolve_configured_path(value)));
    }

    /// Adds the logins in the user's netrc file.
    pub fn add_user_netrc_logins(&mut self, host: &HostEnvironment) -> Result<(), SettingsError> {
        let template = if host.get_variable("NETRC").is_some() { "$NETRC" } else { "~/.netrc" };
        if !self.mirrors.is_empty() {
            self.add_netrc_logins(&host.read_files(&[template])?);
        }
        Ok(())
    }

    /// Gives each mirror the login of the first matching `machine`, unless it has one.
    pub fn add_netrc_logins(&mut self, files: &[Setting]) {
        for entry in files.iter().flat_map(|file| parse_netrc(&file.text)) {
            for mirror in &mut self.mirrors {
                // A URL with only a user name selects that user's entry.
                let has_only_username = mirror.secret.as_deref() == Some(entry.login);
                if (mirror.secret.is_none() || has_only_username) && entry.matches(&mirror.url) {
                    mirror.set_basic_login(entry.login, entry.password);
                }
            }
        }
    }
}

/// Anaconda has a token after `/t/`, and Cloudsmith before the owner's name.
fn has_token_in_path(url: &Url) -> bool {
    let is_random = |word: &str| {
        word.len() >= MIN_TOKEN_LENGTH
            && word.contains(|character: char| character.is_ascii_digit())
    };
    let path = url.path();
    path.contains("/t/")
        || url.host_str() == Some("dl.cloudsmith.io")
            && !["/public/", "/basic/"].iter().any(|prefix| path.starts_with(prefix))
        || path.split(|character: char| !character.is_ascii_alphanumeric()).any(is_random)
}

impl HostMirror {
    /// With an empty `password`, `username` is the secret. With neither, it does nothing.
    pub fn set_basic_login(&mut self, username: &str, password: &str) {
        // GitHub's convention for a token in place of the user name.
        let password = if password == "x-oauth-basic" { "" } else { password };
        let secret = if password.is_empty() { username } else { password };
        if !secret.is_empty() {
            self.config.login = Some(MirrorLogin::Basic);
            self.config.username = (!password.is_empty()).then(|| username.into());
            self.secret = Some(secret.into());
        }
    }

    pub fn set_token(&mut self, token: &str) {
        if !token.is_empty() {
            (self.config.login, self.config.username) = (Some(MirrorLogin::Token), None);
            self.secret = Some(token.into());
        }
    }
}

#[derive(Default)]
struct NetrcEntry<'a> {
    machine: &'a str,
    login: &'a str,
    password: &'a str,
}

impl NetrcEntry<'_> {
    /// apt's `machine` can also have a scheme, a port and a path.
    fn matches(&self, url: &Url) -> bool {
        let (scheme, machine) = self.machine.split_once("://").unwrap_or(("", self.machine));
        let (authority, path) = machine.split_once('/').unwrap_or((machine, ""));
        let (host, port) = authority.split_once(':').unwrap_or((authority, ""));
        (scheme.is_empty() || scheme == url.scheme())
            && url.host_str().is_some_and(|url_host| url_host.eq_ignore_ascii_case(host))
            && (port.is_empty() || port.parse().ok() == url.port_or_known_default())
            && format!("{}/", &url.path()[1..]).starts_with(path)
    }
}

fn parse_netrc(text: &str) -> Vec<NetrcEntry<'_>> {
    let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    let mut tokens = lines.flat_map(str::split_whitespace).map(|token| token.trim_matches('"'));
    let mut entries = Vec::new();
    while let Some(keyword) = tokens.next() {
        if matches!(keyword, "machine" | "default") {
            entries.push(NetrcEntry::default());
        }
        let field = match (keyword, entries.last_mut()) {
            ("machine", Some(entry)) => &mut entry.machine,
            ("login", Some(entry)) => &mut entry.login,
            ("password", Some(entry)) => &mut entry.password,
            _ => continue,
        };
        *field = tokens.next().unwrap_or_default();
    }
    entries
}
