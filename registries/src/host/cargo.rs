//! cargo's source replacement and alternative registries.

use std::collections::BTreeSet;

use toml::{Table, Value};

use super::environment::{HostEnvironment, Setting, SettingsError};
use super::settings::RegistrySettings;

const FILES: [&str; 4] = [
    "$CARGO_HOME/config",
    "$CARGO_HOME/config.toml",
    "$CARGO_HOME/credentials",
    "$CARGO_HOME/credentials.toml",
];
/// Bounds a cyclic chain of `replace-with`.
const MAX_REPLACEMENT_COUNT: usize = 8;

struct CargoConfig<'a> {
    host: &'a HostEnvironment,
    /// Each file's name and content, in decreasing precedence.
    files: Vec<(String, Table)>,
}

impl CargoConfig<'_> {
    fn find_setting(&self, keys: &[&str]) -> Option<Setting> {
        let variable = format!("CARGO_{}", keys.join("_").to_uppercase().replace('-', "_"));
        self.host.find_variable(&[&variable]).or_else(|| {
            self.files.iter().find_map(|(source, table)| {
                let value =
                    keys[1..].iter().try_fold(table.get(keys[0])?, |value, key| value.get(key))?;
                Some(Setting { source: source.clone(), text: value.as_str()?.into() })
            })
        })
    }

    fn list_registry_names(&self) -> BTreeSet<String> {
        let tables = self.files.iter().filter_map(|(_, table)| table.get("registries"));
        let mut names: BTreeSet<_> =
            tables.filter_map(Value::as_table).flat_map(Table::keys).cloned().collect();
        for variable in self.host.variables.keys() {
            let name = variable.strip_prefix("CARGO_REGISTRIES_");
            if let Some(name) = name.and_then(|name| name.strip_suffix("_INDEX")) {
                names.insert(name.to_lowercase().replace('_', "-"));
            }
        }
        names
    }

    /// Returns the index of the source that replaces crates.io. A vendor directory has none.
    fn find_replacement_index(&self) -> Option<Setting> {
        let mut name = self.find_setting(&["source", "crates-io", "replace-with"])?.text;
        for _ in 0..MAX_REPLACEMENT_COUNT {
            let Some(next) = self.find_setting(&["source", &name, "replace-with"]) else { break };
            name = next.text;
        }
        self.find_setting(&["source", &name, "registry"])
            .or_else(|| self.find_setting(&["registries", &name, "index"]))
    }
}

pub(super) fn read_settings(
    host: &HostEnvironment,
    settings: &mut RegistrySettings,
) -> Result<(), SettingsError> {
    let mut config = CargoConfig { host, files: Vec::new() };
    for file in host.read_files(&FILES)? {
        config.files.push((file.source.clone(), file.parse_toml()?));
    }
    let ca_file = config.find_setting(&["http", "cainfo"]);
    settings.ca_files.extend(ca_file.map(|path| host.resolve_configured_path(&path.text)));
    if let Some(Setting { source, text }) = config.find_replacement_index() {
        let problem = "it is a git index; use the mirror's `sparse+` URL";
        let url =
            text.strip_prefix("sparse+").ok_or_else(|| settings.build_error(&source, problem))?;
        settings.add_mirror(url, None, &source)?;
    }
    for name in config.list_registry_names() {
        let Some(index) = config.find_setting(&["registries", &name, "index"]) else { continue };
        let Some(url) = index.text.strip_prefix("sparse+") else { continue };
        settings.add_mirror(url, Some(&name), &index.source)?;
        if let Some(token) = config.find_setting(&["registries", &name, "token"]) {
            let mirrors = settings.mirrors.iter_mut();
            for mirror in mirrors.filter(|mirror| url.parse().as_ref() == Ok(&mirror.url)) {
                mirror.set_token(&token.text);
            }
        }
    }
    Ok(())
}
