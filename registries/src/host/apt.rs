//! The archives from which the host's apt installs its own distribution.

use std::collections::HashMap;

use super::environment::{HostEnvironment, SettingsError};
use super::settings::RegistrySettings;

/// One archive and suite of a source list.
struct AptSource<'a> {
    url: &'a str,
    suite: &'a str,
    /// The text of the entry, including its components and options.
    entry: &'a str,
}

pub(super) fn read_settings(
    host: &HostEnvironment,
    settings: &mut RegistrySettings,
) -> Result<(), SettingsError> {
    let os_release = host.read_files(&["/etc/os-release"])?.pop().map_or_default(|file| file.text);
    let Some((distribution, codename)) = crate::os_release::parse_release(&os_release) else {
        return Ok(());
    };
    let mut files = host.read_files(&["/etc/apt/sources.list"])?;
    files.extend(host.read_directory("/etc/apt/sources.list.d", &["list", "sources"])?);
    for file in &files {
        let text = file.text.replace('\r', "");
        let sources = if file.source.ends_with(".sources") {
            parse_stanzas(&text)
        } else {
            parse_lines(&text)
        };
        for AptSource { url, suite, entry } in sources {
            // A third party's repository has its own key, or other components.
            let is_third_party = !entry.split_whitespace().any(|word| word == "main")
                || entry.to_lowercase().contains("signed-by")
                    && !entry.contains(&format!("{distribution}-archive-keyring"));
            let name = match suite.strip_prefix(codename) {
                Some("") => distribution.to_owned(),
                Some("-security") => format!("{distribution}-security"),
                _ => continue,
            };
            let is_known =
                settings.mirrors.iter().any(|item| item.config.name.as_ref() == Some(&name));
            if !is_third_party && !is_known {
                settings.add_mirror(&resolve_mirror_list(host, url)?, Some(&name), &file.source)?;
            }
        }
    }
    let mut login_files = host.read_files(&["/etc/apt/auth.conf"])?;
    login_files.extend(host.read_directory("/etc/apt/auth.conf.d", &["conf"])?);
    settings.add_netrc_logins(&login_files);
    for file in host.read_directory("/etc/apt/apt.conf.d", &["", "conf"])? {
        let lines = file.text.lines().filter(|line| {
            line.trim_start().starts_with("Acquire::") && line.to_lowercase().contains("::cainfo")
        });
        settings.ca_files.extend(lines.filter_map(|line| line.split('"').nth(1)).map(Into::into));
    }
    Ok(())
}

/// Returns the first entry of a `mirror+file:` list, and any other `url` unchanged.
fn resolve_mirror_list(host: &HostEnvironment, url: &str) -> Result<String, SettingsError> {
    let Some(path) = url.strip_prefix("mirror+file:") else { return Ok(url.into()) };
    let list = host.read_files(&[&format!("/{}", path.trim_start_matches('/'))])?.pop();
    let text = list.map_or_default(|file| file.text);
    let line = text.lines().find(|line| line.starts_with("http"));
    Ok(line.and_then(|line| line.split_whitespace().next()).unwrap_or_default().into())
}

fn parse_lines(text: &str) -> Vec<AptSource<'_>> {
    let sources = text.lines().filter_map(|line| {
        let entry =
            line.split('#').next()?.trim().strip_prefix("deb")?.strip_prefix([' ', '\t'])?;
        let has_options = entry.trim_start().starts_with('[');
        let mut words =
            if has_options { entry.split_once(']')?.1 } else { entry }.split_whitespace();
        Some(AptSource { url: words.next()?, suite: words.next()?, entry })
    });
    sources.collect()
}

fn parse_stanzas(text: &str) -> Vec<AptSource<'_>> {
    let mut sources = Vec::new();
    for entry in text.split("\n\n") {
        let fields = entry.lines().filter_map(|line| line.split_once(':'));
        let fields: HashMap<_, _> =
            fields.map(|(key, value)| (key.to_lowercase(), value)).collect();
        let list_words = |key| fields.get(key).copied().unwrap_or_default().split_whitespace();
        if list_words("types").any(|word| word == "deb")
            && !list_words("enabled").any(|word| word == "no")
            && let Some(url) = list_words("uris").next()
        {
            sources.extend(list_words("suites").map(|suite| AptSource { url, suite, entry }));
        }
    }
    sources
}
