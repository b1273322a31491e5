//! The location of the conda-forge channel.

use super::environment::{HostEnvironment, Setting, SettingsError};
use super::settings::RegistrySettings;

const CHANNEL_NAME: &str = "conda-forge";
/// In decreasing precedence.
const FILES: [&str; 6] = [
    "$CONDARC",
    "~/.mambarc",
    "~/.condarc",
    "$XDG_CONFIG_HOME/conda/.condarc",
    "/etc/conda/.condarc",
    "/etc/conda/condarc",
];

pub(super) fn read_settings(
    host: &HostEnvironment,
    settings: &mut RegistrySettings,
) -> Result<(), SettingsError> {
    let alias = host.find_variable(&["CONDA_CHANNEL_ALIAS", "MAMBA_CHANNEL_ALIAS"]);
    let mut channel =
        alias.map(|alias| Setting { text: append_channel_name(&alias.text), ..alias });
    for file in host.read_files(&FILES)? {
        let text = host.expand_variables(&file.text, "${");
        if let Some(url) = find_channel_url(&text) {
            channel.get_or_insert(Setting { source: file.source, text: url });
        }
        let ca_file = find_value(&text, "ssl_verify:");
        settings.ca_files.extend(ca_file.map(|path| host.resolve_configured_path(path)));
    }
    if let Some(Setting { source, text }) = channel {
        settings.add_mirror(&text, None, &source)?;
    }
    settings.add_ca_variables(host, &["CONDA_SSL_VERIFY", "REQUESTS_CA_BUNDLE"]);
    settings.add_user_netrc_logins(host)
}

fn find_channel_url(text: &str) -> Option<String> {
    let is_channel_url = |url: &&str| {
        url.starts_with("http")
            && url.trim_end_matches('/').rsplit('/').next() == Some(CHANNEL_NAME)
    };
    let mut list_items = text.lines().filter_map(|line| find_value(line, "- "));
    let base_url = find_value(text, "conda-forge:").or_else(|| find_value(text, "channel_alias:"));
    list_items.find(is_channel_url).map(Into::into).or(base_url.map(append_channel_name))
}

/// Returns the YAML scalar after `prefix`, on the first line that has one.
fn find_value<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    text.lines().find_map(|line| {
        let value = line.trim().strip_prefix(prefix)?.split_whitespace().next()?;
        (!value.starts_with(['#', '['])).then(|| value.trim_matches(['"', '\'']))
    })
}

fn append_channel_name(base_url: &str) -> String {
    format!("{}/{CHANNEL_NAME}", base_url.trim_end_matches('/'))
}
