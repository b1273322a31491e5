//! The indexes of pip and uv.

use toml::{Table, Value};

use super::environment::{HostEnvironment, Setting, SettingsError};
use super::settings::RegistrySettings;

/// The name of an index that clients search in addition to the main one.
const EXTRA_INDEX_NAME: &str = "extra";
/// The name of an index that the project's own files configure.
const PROJECT_INDEX_NAME: &str = "project";
/// In decreasing precedence.
const PIP_FILES: [&str; 5] = [
    "$PIP_CONFIG_FILE",
    "$XDG_CONFIG_HOME/pip/pip.conf",
    "~/.pip/pip.conf",
    "/etc/pip.conf",
    "/etc/xdg/pip/pip.conf",
];
const UV_FILES: [&str; 3] = ["$UV_CONFIG_FILE", "$XDG_CONFIG_HOME/uv/uv.toml", "/etc/uv/uv.toml"];

pub(super) fn read_settings(
    host: &HostEnvironment,
    settings: &mut RegistrySettings,
) -> Result<(), SettingsError> {
    let is_disabled = host.get_variable("PIP_CONFIG_FILE") == Some("/dev/null");
    let pip_files = if is_disabled { Vec::new() } else { host.read_files(&PIP_FILES)? };
    let find_pip_setting = |variable, key| {
        let find_in_file = |file: &Setting| {
            Some(Setting { source: file.source.clone(), text: find_pip_value(&file.text, key)? })
        };
        host.find_variable(&[variable]).or_else(|| pip_files.iter().find_map(find_in_file))
    };
    let mut main_index = host
        .find_variable(&["PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL"])
        .or_else(|| find_pip_setting("PIP_INDEX_URL", "index-url"));
    let mut extra_indexes =
        Vec::from_iter(find_pip_setting("PIP_EXTRA_INDEX_URL", "extra-index-url"));
    extra_indexes.extend(host.find_variable(&["UV_INDEX", "UV_EXTRA_INDEX_URL"]));
    for file in host.read_files(&UV_FILES)? {
        for (url, is_default) in list_uv_indexes(&file.parse_toml()?) {
            let setting = Setting { source: file.source.clone(), text: url.into() };
            if is_default {
                main_index.get_or_insert(setting);
            } else {
                extra_indexes.push(setting);
            }
        }
    }
    if let Some(Setting { source, text }) = main_index {
        settings.add_mirror(remove_index_name(&text), None, &source)?;
    }
    for Setting { source, text } in extra_indexes {
        for url in text.split_whitespace() {
            settings.add_mirror(remove_index_name(url), Some(EXTRA_INDEX_NAME), &source)?;
        }
    }
    // A project must not select a login from ~/.netrc, which also has those of other services.
    settings.add_user_netrc_logins(host)?;
    let user_mirror_count = settings.mirrors.len();
    add_project_indexes(host, settings);
    settings.inherit_logins(user_mirror_count);
    let certificate = find_pip_setting("PIP_CERT", "cert");
    settings.ca_files.extend(certificate.map(|item| host.resolve_configured_path(&item.text)));
    settings.add_ca_variables(host, &["REQUESTS_CA_BUNDLE"]);
    Ok(())
}

/// uv accepts `NAME=URL`.
fn remove_index_name(index: &str) -> &str {
    index.split_once('=').filter(|(name, _)| !name.contains(':')).map_or(index, |(_, url)| url)
}

/// Returns the value of `key` in `[install]`, or else in `[global]`, with its continuation lines.
fn find_pip_value(text: &str, key: &str) -> Option<String> {
    let (mut section, mut is_in_value) = ("", false);
    let mut values: Vec<(&str, String)> = Vec::new();
    for line in text.lines() {
        let content = line.trim();
        if content.is_empty() || content.starts_with(['#', ';']) {
            continue;
        }
        let assignment = content.split_once(['=', ':']).filter(|(_, rest)| !rest.starts_with("//"));
        if let Some(name) = content.strip_prefix('[') {
            (section, is_in_value) = (name.trim_end_matches(']'), false);
        } else if let Some((name, value)) = assignment {
            is_in_value = name.trim().replace('_', "-").eq_ignore_ascii_case(key);
            values.extend(is_in_value.then(|| (section, value.trim().into())));
        } else if let Some((_, value)) = values.last_mut().filter(|_| is_in_value) {
            value.extend([" ", content]);
        }
    }
    let find_in_section = |name| values.iter().rfind(|(section, _)| *section == name);
    let (_, value) = find_in_section("install").or_else(|| find_in_section("global"))?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Returns each index URL in uv's settings, and whether it replaces PyPI.
fn list_uv_indexes(table: &Table) -> Vec<(&str, bool)> {
    let list_items = |key| table.get(key).and_then(Value::as_array).into_iter().flatten();
    let mut indexes = Vec::from_iter(list_items("index").filter_map(|index| {
        Some((index.get("url")?.as_str()?, index.get("default") == Some(&Value::Boolean(true))))
    }));
    indexes.extend(table.get("index-url").and_then(Value::as_str).map(|url| (url, true)));
    indexes.extend(list_items("extra-index-url").filter_map(Value::as_str).map(|url| (url, false)));
    indexes
}

fn add_project_indexes(host: &HostEnvironment, settings: &mut RegistrySettings) {
    let mut add_index = |url: &str, file: &Setting| {
        if !url.contains("://pypi.org/") {
            settings.add_project_mirror(url, Some(PROJECT_INDEX_NAME), &file.source);
        }
    };
    if let Some(file) = host.read_project_file("pyproject.toml")
        && let Ok(document) = file.parse_toml()
        && let Some(tools) = document.get("tool")
    {
        for (url, _) in tools.get("uv").and_then(Value::as_table).map_or_default(list_uv_indexes) {
            add_index(url, &file);
        }
        let sources = ["poetry", "pdm"].map(|tool| tools.get(tool)?.get("source")?.as_array());
        for source in sources.into_iter().flatten().flatten() {
            if let Some(url) = source.get("url").and_then(Value::as_str) {
                add_index(url, &file);
            }
        }
    }
    if let Some(file) = host.read_project_file("requirements.txt") {
        for line in file.text.lines() {
            if let Some(("-i" | "--index-url" | "--extra-index-url", rest)) =
                line.trim().split_once([' ', '='])
            {
                add_index(rest.split_whitespace().next().unwrap_or_default(), &file);
            }
        }
    }
}
