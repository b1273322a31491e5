//! Go's module proxies.

use super::environment::{HostEnvironment, Setting, SettingsError};
use super::settings::RegistrySettings;

pub(super) fn read_settings(
    host: &HostEnvironment,
    settings: &mut RegistrySettings,
) -> Result<(), SettingsError> {
    let template =
        if host.get_variable("GOENV").is_some() { "$GOENV" } else { "$XDG_CONFIG_HOME/go/env" };
    let file_setting = host.read_files(&[template])?.pop().and_then(|file| {
        let text = file.text.lines().rev().find_map(|line| line.strip_prefix("GOPROXY="))?.into();
        Some(Setting { source: file.source, text })
    });
    let Some(Setting { source, text }) = host.find_variable(&["GOPROXY"]).or(file_setting) else {
        return Ok(());
    };
    // Go ignores the entries after `direct` and `off`.
    let proxies = text.split([',', '|']).map(str::trim);
    for proxy in proxies.take_while(|proxy| !matches!(*proxy, "direct" | "off")) {
        if proxy.starts_with("http") && proxy.contains("://") {
            settings.add_mirror(proxy, None, &source)?;
        } else if !proxy.is_empty() && !proxy.starts_with("file:") {
            settings.add_mirror(&format!("https://{proxy}"), None, &source)?;
        }
    }
    settings.add_user_netrc_logins(host)
}
