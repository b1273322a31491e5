//! Reads and validates the personal file, and describes what it grants.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use alibi_policy::{MAX_MANIFEST_BYTES, PermissionSummary, Policy, SummarySection};
use alibi_schemas::manifest::{InvalidValue, RelativePath};
use alibi_schemas::text::escape_control_characters;
use serde::Deserialize;
use toml::Table;

use crate::draft::GitIdentity;
use crate::error::{Error, Result};
use crate::rules::{RuleGroup, build_rule_groups};
use crate::secret_text::is_secret_assignment;
use crate::settings::SettingsFormat;
use crate::sources::SourceListing;

pub const PERSONAL_FILE_NAME: &str = "personal.toml";
const FORMAT_VERSION: u32 = 1;
/// This prefix is not valid TOML, so an approval is never also the signature of a manifest.
const APPROVAL_PREFIX: &str = "alibi personal file\0";
/// The sections of a manifest's summary that credentials and network rules affect.
const RULE_SECTION_TITLES: [&str; 3] = ["Credentials", "Local addresses", "Can reach"];

/// The parts of the user's environment that a personal file refers to.
#[derive(Clone)]
pub struct HostEnvironment {
    pub home_directory: PathBuf,
    pub variables: HashMap<String, String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PersonalConfig {
    version: u32,
    pub git: Option<GitIdentity>,
    #[serde(default)]
    pub home: BTreeMap<String, HomeEntry>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// These two have the keys of a manifest's tables, and [`Policy`] validates them.
    #[serde(default)]
    credentials: BTreeMap<String, Table>,
    #[serde(default)]
    network: Vec<Table>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct HomeEntry {
    /// A file or directory: under `~/`, absolute, or relative to the personal file's directory.
    pub copy: Option<String>,
    pub text: Option<String>,
    /// The only top-level keys of a settings file that are copied.
    pub keys: Option<Vec<String>>,
    /// The top-level keys of a settings file that are not copied.
    #[serde(default)]
    pub omit: Vec<String>,
}

/// The file is read once, so the same content is displayed, approved and applied.
#[derive(Clone, Debug)]
pub struct PersonalFile {
    path: PathBuf,
    text: String,
    pub(crate) config: PersonalConfig,
    pub(crate) rule_groups: Vec<RuleGroup>,
    /// The files of each `copy` entry, by the entry's key.
    pub(crate) listings: BTreeMap<String, SourceListing>,
    /// A policy that has only this file's credentials and network rules.
    rule_policy: Policy,
}

impl PersonalFile {
    /// Reads and validates the file at the absolute `path`, and lists the files that it copies.
    pub fn read(path: &Path, home_directory: &Path) -> Result<Self> {
        let text = alibi_input::read_text(path, MAX_MANIFEST_BYTES as u64)?.replace("\r\n", "\n");
        let to_error = |problem| Error::Invalid { path: path.into(), problem };
        let config: PersonalConfig = toml::from_str(&text).map_err(|error| {
            let offset = error.span().map_or(0, |span| text.floor_char_boundary(span.start));
            to_error(format!("line {}: {}", text[..offset].split('\n').count(), error.message()))
        })?;
        config.validate().map_err(to_error)?;
        let directory = path.parent().unwrap_or(path);
        let rule_groups =
            build_rule_groups(&config.credentials, &config.network, directory).map_err(to_error)?;
        let rules = String::from_iter(rule_groups.iter().map(|group| &*group.text));
        let rule_policy = Policy::parse("", format!("version = 1\n{rules}").as_bytes())
            .map_err(|error| to_error(format!("{}; {}", error.problem, error.fix)))?;

        let mut listings = BTreeMap::new();
        let mut entry_count = 0;
        for (key, entry) in &config.home {
            let Some(source) = &entry.copy else { continue };
            let source = match source.strip_prefix("~/") {
                Some(relative_path) => home_directory.join(relative_path),
                None => directory.join(source),
            };
            listings.insert(key.clone(), SourceListing::scan(source, &mut entry_count)?);
        }
        Ok(Self { path: path.into(), text, config, rule_groups, listings, rule_policy })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the bytes that an approval signs: the file's text, and the target of each symbolic
    /// link in its sources, since a changed target would grant access to another file.
    pub fn build_approval_content(&self) -> Vec<u8> {
        let mut content = format!("{APPROVAL_PREFIX}{}", self.text).into_bytes();
        for target in self.listings.values().flat_map(|listing| &listing.link_targets) {
            content.push(0);
            content.extend(target.as_os_str().as_encoded_bytes());
        }
        content
    }

    /// Returns the BLAKE3 hash of [`Self::build_approval_content`], in hexadecimal.
    pub fn compute_hash(&self) -> String {
        blake3::hash(&self.build_approval_content()).to_string()
    }

    pub fn summarize_permissions(&self) -> PermissionSummary {
        let mut file_lines = Vec::new();
        for (key, entry) in &self.config.home {
            let Some(listing) = self.listings.get(key) else {
                file_lines.push(format!("~/{key}: text from the personal file"));
                continue;
            };
            let keys = entry.keys.as_ref().map(|keys| format!(", only {}", keys.join(", ")));
            file_lines.push(format!(
                "~/{key}: {}{}",
                listing.root.display(),
                keys.unwrap_or_default()
            ));
            for target in &listing.link_targets {
                file_lines.push(format!("~/{key}: {}, through a symbolic link", target.display()));
            }
        }
        let variable_lines = self.config.env.iter().map(|(name, value)| format!("{name}={value}"));
        let identity_lines =
            self.config.git.iter().map(|git| format!("{} <{}>", git.name, git.email));
        let own_sections = [
            ("Files from this host, without their secrets", file_lines),
            ("Git identity", identity_lines.collect()),
            ("Variables", variable_lines.collect()),
        ];
        let mut sections = Vec::new();
        for (title, lines) in own_sections.into_iter().filter(|(_, lines)| !lines.is_empty()) {
            let lines = lines.iter().map(|line| escape_control_characters(line).into()).collect();
            sections.push(SummarySection { title, sensitive: true, lines });
        }
        let mut summary = self.rule_policy.summarize_permissions();
        let has_rules = !self.rule_groups.is_empty();
        summary
            .sections
            .retain(|section| has_rules && RULE_SECTION_TITLES.contains(&section.title));
        summary.caution = summary.caution.map(|text| text.replace("This manifest", "This file"));
        summary.sections.splice(..0, sections);
        summary
    }
}

impl PersonalConfig {
    fn validate(&self) -> Result<(), String> {
        if self.version != FORMAT_VERSION {
            return Err(format!("unsupported version {}; write `version = 1`", self.version));
        }
        if self.git.as_ref().is_some_and(|identity| identity.name.trim().is_empty()) {
            return Err("[git]: `name` is empty, which git rejects".into());
        }
        for (key, entry) in &self.home {
            entry.validate(key).map_err(|problem| format!("[home.{key:?}]: {problem}"))?;
        }
        for (name, value) in &self.env {
            let is_valid = name.starts_with(|first: char| !first.is_ascii_digit())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
                && !value.contains('\0');
            if !is_valid {
                return Err(format!("[env]: {name:?} is not a valid variable"));
            }
            if is_secret_assignment(name, value) {
                return Err(format!(
                    "[env]: {name} looks like a secret; declare it in [credentials]"
                ));
            }
        }
        Ok(())
    }
}

impl HomeEntry {
    fn validate(&self, key: &str) -> Result<(), String> {
        let path: RelativePath = key.parse().map_err(|InvalidValue { problem, .. }| problem)?;
        if path.is_current_directory() || path.as_str() != key {
            return Err("write a normalized path inside the home directory".into());
        }
        if self.copy.is_some() == self.text.is_some() {
            return Err("set exactly one of `copy` and `text`".into());
        }
        if (self.keys.is_some() || !self.omit.is_empty())
            && SettingsFormat::from_path(key).is_none()
        {
            return Err("`keys` and `omit` apply only to a JSON or TOML file".into());
        }
        Ok(())
    }
}
