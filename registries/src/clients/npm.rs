//! Configures npm, pnpm, Yarn and Corepack.

use super::settings::{ClientSettings, MirrorAccess, list_http_hosts};

const CONFIG_PATH: &str = "/etc/alibi/npmrc";

pub(super) fn configure_clients(mirrors: &[MirrorAccess], settings: &mut ClientSettings) {
    // An audit uploads the dependency tree, which a download-only rule denies.
    let disabled_features = ["NPM_CONFIG_AUDIT", "NPM_CONFIG_FUND", "NPM_CONFIG_UPDATE_NOTIFIER"];
    settings.set_variables(&disabled_features, "false");
    let mut config = String::new();
    for mirror in mirrors {
        let key = mirror.name.map_or("registry".into(), |scope| format!("{scope}:registry"));
        config += &format!("{key}={}\n", mirror.url);
        let location = mirror.url.split_once(':').map_or("", |(_, location)| location);
        config.extend(mirror.token.map(|token| format!("{location}:_authToken={token}\n")));
        config
            .extend(mirror.encode_basic_login().map(|login| format!("{location}:_auth={login}\n")));
    }
    if settings.add_file(CONFIG_PATH, config) {
        settings.set_variables(&["NPM_CONFIG_GLOBALCONFIG"], CONFIG_PATH);
    }
    settings.set_variables(&["YARN_UNSAFE_HTTP_WHITELIST"], &list_http_hosts(mirrors).join(","));
    let Some(mirror) = mirrors.iter().find(|mirror| mirror.name.is_none()) else { return };
    let names = [
        "NPM_CONFIG_REGISTRY",
        "pnpm_config_registry",
        "YARN_NPM_REGISTRY_SERVER",
        "COREPACK_NPM_REGISTRY",
    ];
    settings.set_variables(&names, mirror.url.trim_end_matches('/'));
    let token = mirror.token.unwrap_or_default();
    settings.set_variables(&["YARN_NPM_AUTH_TOKEN", "COREPACK_NPM_TOKEN"], token);
    settings
        .set_variables(&["YARN_NPM_AUTH_IDENT"], &mirror.encode_basic_login().unwrap_or_default());
    if mirror.mirror.config.login.is_some() {
        settings.set_variables(&["YARN_NPM_ALWAYS_AUTH"], "true");
    }
    // Lock files and package documents contain a loopback mirror's own address.
    if mirrors.len() == 1 && mirror.mirror.url != mirror.mirror.sandbox_url {
        settings.set_variables(&["NPM_CONFIG_REPLACE_REGISTRY_HOST"], "always");
    }
}
