//! npm's registry and scopes.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::environment::{HostEnvironment, Setting, SettingsError};
use super::settings::{HostMirror, RegistrySettings};

const PUBLIC_URL: &str = "https://registry.npmjs.org/";

type NpmConfig = BTreeMap<String, Setting>;

pub(super) fn read_settings(
    host: &HostEnvironment,
    settings: &mut RegistrySettings,
) -> Result<(), SettingsError> {
    let variables = read_variables(host);
    let select_file =
        |key: &str| variables.get(key).map(|path| host.resolve_configured_path(&path.text));
    let mut files = host.read_files(&["/etc/npmrc", "/usr/etc/npmrc", "/usr/local/etc/npmrc"])?;
    let user_path = select_file("userconfig").or_else(|| host.resolve_path("~/.npmrc"));
    for path in [select_file("globalconfig"), user_path].into_iter().flatten() {
        files.extend(host.read_file(&path)?);
    }
    let mut config = NpmConfig::new();
    for file in &files {
        for (key, value) in parse_npmrc(&file.text) {
            let text = host.expand_variables(value, "${");
            config.insert(key.into(), Setting { source: file.source.clone(), text });
        }
    }
    // A project's setting overrides the files, but not a variable. Its variables are not expanded.
    if let Some(file) = host.read_project_file(".npmrc") {
        for (key, url) in parse_npmrc(&file.text).filter(|(key, _)| !variables.contains_key(*key)) {
            if let Some(scope) = parse_registry_key(key).filter(|_| !url.contains("${")) {
                settings.add_project_mirror(url, scope, &file.source);
                config.remove(key);
            }
        }
    }
    config.extend(variables);
    for (key, Setting { source, text }) in &config {
        if let Some(scope) = parse_registry_key(key).filter(|_| !text.is_empty()) {
            settings.add_mirror(text, scope, source)?;
        }
    }
    if settings.mirrors.iter().all(|mirror| mirror.config.name.is_some()) {
        settings.add_mirror(PUBLIC_URL, None, "npm's defaults")?;
    }
    for mirror in settings.mirrors.iter_mut().filter(|mirror| mirror.secret.is_none()) {
        add_login(mirror, &config);
    }
    settings
        .ca_files
        .extend(config.get("cafile").map(|path| host.resolve_configured_path(&path.text)));
    settings.add_ca_variables(host, &["NODE_EXTRA_CA_CERTS"]);
    Ok(())
}

fn read_variables(host: &HostEnvironment) -> NpmConfig {
    let settings = host.variables.iter().filter_map(|(name, value)| {
        let (prefix, key) = name.split_at_checked("npm_config_".len())?;
        let key = if key.starts_with("//") { key.into() } else { key.to_lowercase() };
        (prefix.eq_ignore_ascii_case("npm_config_") && !value.is_empty())
            .then(|| (key, Setting { source: name.clone(), text: value.clone() }))
    });
    settings.collect()
}

fn parse_npmrc(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let lines = text.lines().filter(|line| !line.trim_start().starts_with(['#', ';']));
    lines.filter_map(|line| {
        let (key, value) = line.split_once('=')?;
        let value = value.trim();
        let value = match value.strip_prefix(['"', '\'']) {
            Some(quoted_value) => quoted_value.trim_end_matches(['"', '\'']),
            None => value.split(['#', ';']).next()?.trim(),
        };
        Some((key.trim(), value))
    })
}

/// Returns the scope of `@scope:registry`, and `Some(None)` for `registry`.
fn parse_registry_key(key: &str) -> Option<Option<&str>> {
    match key.strip_suffix(":registry") {
        Some(scope) => scope.starts_with('@').then_some(Some(scope)),
        None => (key == "registry").then_some(None),
    }
}

/// Uses the login of the longest prefix of the mirror's URL, as npm does.
fn add_login(mirror: &mut HostMirror, config: &NpmConfig) {
    let url = mirror.url.clone();
    let location = url.as_str().split_once(':').map_or("", |(_, location)| location);
    let mut prefix = location.trim_end_matches('/');
    while prefix.len() > 2 && mirror.secret.is_none() {
        let find_value = |key: &str| {
            let keys = [format!("{prefix}/:{key}"), format!("{prefix}:{key}")];
            keys.iter().find_map(|key| Some(config.get(key)?.text.as_str()))
        };
        let decode = |text: &str| String::from_utf8(STANDARD.decode(text).ok()?).ok();
        if let Some(token) = find_value("_authToken") {
            mirror.set_token(token);
        } else if let Some(login) = find_value("_auth").and_then(decode) {
            let (username, password) = login.split_once(':').unwrap_or((&login, ""));
            mirror.set_basic_login(username, password);
        } else if let Some(password) = find_value("_password").and_then(decode) {
            mirror.set_basic_login(find_value("username").unwrap_or_default(), &password);
        }
        prefix = prefix.rsplit_once('/').map_or("", |(parent, _)| parent);
    }
}
