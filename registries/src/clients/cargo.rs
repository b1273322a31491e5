//! Configures cargo.

use super::settings::{ClientSettings, MirrorAccess};

/// cargo reads `.cargo` in each ancestor of its working directory, and has no variable for source
/// replacement.
const CONFIG_PATH: &str = "/.cargo/config.toml";
const REPLACEMENT_NAME: &str = "alibi-mirror";

pub(super) fn configure_client(mirrors: &[MirrorAccess], settings: &mut ClientSettings) {
    let replacement = mirrors.iter().find(|mirror| mirror.name.is_none());
    let named_mirrors = mirrors.iter().filter(|mirror| mirror.name.is_some());
    let mut config = String::new();
    for mirror in replacement.into_iter().chain(named_mirrors) {
        let name = mirror.name.unwrap_or(REPLACEMENT_NAME);
        config += &format!("[registries.\"{name}\"]\nindex = \"sparse+{}\"\n", mirror.url);
        let basic_token = mirror.encode_basic_login().map(|login| format!("Basic {login}"));
        if let Some(token) = mirror.token.or(basic_token.as_deref()) {
            config += "credential-provider = \"cargo:token\"\n";
            let variable =
                format!("CARGO_REGISTRIES_{}_TOKEN", name.to_uppercase().replace('-', "_"));
            settings.set_variables(&[&variable], token);
        }
    }
    if replacement.is_some() {
        config += &format!("[source.crates-io]\nreplace-with = \"{REPLACEMENT_NAME}\"\n");
    }
    settings.add_file(CONFIG_PATH, config);
}
