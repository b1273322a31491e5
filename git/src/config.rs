//! Reads a repository's effective configuration.

use std::path::{Path, PathBuf};

use gix::bstr::{BStr, BString, ByteSlice};
use gix::config::file::{Metadata, includes, init};
use gix::config::{File, Source};

use crate::Result;
use crate::files::{as_bstr, as_path, read_regular_file};

#[derive(Clone, Debug)]
pub(crate) struct ConfigSetting {
    /// `section` and `name` are in lower case.
    pub section: String,
    pub subsection: Option<BString>,
    pub name: String,
    pub value: BString,
    /// Whether it is from a file in the repository or its working tree.
    pub is_local: bool,
    /// Whether it is from the user's or the system's configuration, which a repository cannot
    /// forge.
    pub is_trusted: bool,
}

impl ConfigSetting {
    pub fn matches(&self, patterns: &[&str]) -> bool {
        patterns
            .iter()
            .filter_map(|pattern| pattern.split_once('.'))
            .any(|(section, name)| section == self.section && (name == "*" || name == self.name))
    }
}

/// All settings, in the order of increasing precedence.
#[derive(Debug)]
pub(crate) struct GitConfig {
    pub settings: Vec<ConfigSetting>,
}

impl GitConfig {
    pub fn load(git_directory: &Path, common_directory: &Path, worktree: &Path) -> Result<Self> {
        let user_files =
            [Source::System, Source::Git, Source::User].into_iter().filter_map(|source| {
                Some((source, source.storage_location(&mut gix::path::env::var)?))
            });
        let own_files = [
            (Source::Local, common_directory.join("config")),
            (Source::Worktree, git_directory.join("config.worktree")),
        ];
        let files = user_files
            .chain(own_files)
            .filter(|(_, path)| path.is_file())
            .map(|(source, path)| Metadata::from(source).at(path));
        let home = gix::path::env::home_dir();
        let mut includes = includes::Options::follow_without_conditional(home.as_deref());
        includes.conditional.git_dir = Some(git_directory);
        includes.conditional.current_dir = Some(worktree);
        let options = init::Options { includes, ..Default::default() };
        let file = File::from_paths_metadata(files, options)?.unwrap_or_default();

        let mut settings = Vec::new();
        for section in file.sections() {
            let is_trusted = !matches!(section.meta().source, Source::Local | Source::Worktree);
            let path = section.meta().path.as_ref().and_then(|path| path.canonicalize().ok());
            let is_local = !is_trusted
                && path.is_some_and(|path| {
                    path.starts_with(common_directory) || path.starts_with(worktree)
                });
            for (name, value) in section.body() {
                let is_implicit = value.is_empty() && section.value_implicit(&name) == Some(None);
                settings.push(ConfigSetting {
                    section: section.header().name().to_string().to_ascii_lowercase(),
                    subsection: section.header().subsection_name().map(BStr::to_owned),
                    name: name.to_ascii_lowercase(),
                    value: if is_implicit { "true".into() } else { value },
                    is_local,
                    is_trusted,
                });
            }
        }
        Ok(Self { settings })
    }

    fn find_setting(&self, key: &str) -> Option<&ConfigSetting> {
        self.settings
            .iter()
            .rfind(|setting| setting.subsection.is_none() && setting.matches(&[key]))
    }

    /// `key` is `section.name` in lower case.
    pub fn get_value(&self, key: &str) -> Option<&BString> {
        self.find_setting(key).map(|setting| &setting.value)
    }

    pub fn has_filters(&self) -> bool {
        self.settings.iter().any(|setting| setting.section == "filter")
    }

    /// Reads the file of patterns that `key` names, or else git's `default_name` in the user's
    /// configuration directory.
    pub fn read_pattern_file(&self, key: &str, default_name: &str, worktree: &Path) -> Vec<u8> {
        let setting = self.find_setting(key);
        let path = match setting {
            Some(setting) => expand_home(&setting.value).map(|path| worktree.join(path)),
            None => gix::path::env::xdg_config(default_name, &mut gix::path::env::var),
        };
        // An unpacked archive could specify any of the user's files, whose text would then enter
        // the sandbox.
        let is_allowed = |path: &PathBuf| {
            let name = as_bstr(path).rsplit_str("/").next().unwrap_or_default();
            setting.is_none_or(|setting| setting.is_trusted)
                || ["ignore", "exclude", "attributes"]
                    .iter()
                    .any(|keyword| name.contains_str(keyword))
        };
        let path = path.and_then(|path| path.canonicalize().ok()).filter(is_allowed);
        path.and_then(|path| read_regular_file(&path).ok()?).unwrap_or_default()
    }
}

pub(crate) fn expand_home(value: &[u8]) -> Option<PathBuf> {
    match value.strip_prefix(b"~/") {
        Some(rest) => Some(gix::path::env::home_dir()?.join(as_path(rest))),
        None => Some(as_path(value).into()),
    }
}
