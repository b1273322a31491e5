//! Removes the secrets from the content of each file that the personal file adds.

use std::collections::BTreeMap;
use std::path::Path;

use alibi_input::decode_text;
use alibi_secrets::{ScreeningResult, redact, screen_file};
use regex::bytes::RegexBuilder;
use serde_json::Value;

use crate::file::HomeEntry;
use crate::masking::{DeclaredCredential, SettingsMasker};
use crate::secret_text::{MASK, Strictness, mask_text};
use crate::settings::SettingsFormat;

/// Settings in these formats are masked line by line.
const SETTINGS_EXTENSIONS: [&str; 9] =
    ["cfg", "conf", "ini", "json", "jsonc", "properties", "toml", "yaml", "yml"];
/// Replacing a shorter secret everywhere would damage unrelated text.
const MIN_SECRET_LENGTH: usize = 6;

#[derive(Clone, Debug, Default)]
pub struct HomeFile {
    pub content: Vec<u8>,
    pub is_executable: bool,
}

pub struct ContentFilter<'a> {
    credentials: &'a [DeclaredCredential],
    /// The user's home directory on the host and in the sandbox, each with a trailing slash.
    home_directories: [String; 2],
    /// The secrets that were found in settings so far.
    found_secrets: Vec<String>,
    pub notices: Vec<String>,
}

impl<'a> ContentFilter<'a> {
    pub fn new(
        credentials: &'a [DeclaredCredential],
        host_home: &Path,
        sandbox_home: &str,
    ) -> Self {
        let home_directories =
            [host_home.join("").display().to_string(), format!("{sandbox_home}/")];
        Self { credentials, home_directories, found_secrets: Vec::new(), notices: Vec::new() }
    }

    /// Returns the content for `path` in the home directory, or `None` if the file is omitted.
    /// `entry` is `None` for a file inside a copied directory. Only with an `entry` are invalid
    /// settings an error.
    pub fn filter_file(
        &mut self,
        path: &str,
        bytes: Vec<u8>,
        entry: Option<&HomeEntry>,
    ) -> Result<Option<Vec<u8>>, String> {
        let mut content = bytes;
        let text = decode_text(&content).ok().filter(|text| !text.contains('\0'));
        if let Some(format) = SettingsFormat::from_path(path) {
            match (
                text.as_ref()
                    .ok_or("it is not text".into())
                    .and_then(|text| format.parse_settings(text)),
                entry,
            ) {
                (Ok(settings), _) => {
                    return self
                        .filter_settings(path, format, settings, entry)
                        .map(|text| Some(text.into()));
                }
                (Err(reason), Some(_)) => return Err(reason),
                (Err(_), None) => {}
            }
        }
        // The screening recognizes a private key, and a file of credentials, only before masking.
        let screened_content = match screen_file(Path::new(path), &content) {
            ScreeningResult::Excluded => {
                self.notices.push(format!("omitted ~/{path}: it is a credential file"));
                return Ok(None);
            }
            ScreeningResult::Masked(bytes) | ScreeningResult::Sanitized(bytes) => Some(bytes),
            ScreeningResult::Copied => None,
        };
        let mut is_masked = screened_content.is_some();
        content = screened_content.unwrap_or(content);
        if text.is_some() {
            let extension = path.rsplit('.').next().unwrap_or_default();
            let is_settings = SETTINGS_EXTENSIONS.contains(&extension);
            let text = decode_text(&content).map_err(|error| error.to_string())?;
            let masked_text = mask_text(
                &text,
                if is_settings { Strictness::Assignments } else { Strictness::Prose },
            );
            is_masked |= masked_text != text;
            content = masked_text.into();
        }
        if is_masked {
            self.notices.push(format!("masked secrets in ~/{path}"));
        }
        Ok(Some(content))
    }

    /// The result has no comments, since they can contain former secrets.
    fn filter_settings(
        &mut self,
        path: &str,
        format: SettingsFormat,
        mut settings: Value,
        entry: Option<&HomeEntry>,
    ) -> Result<String, String> {
        if let (Some(HomeEntry { keys, omit, .. }), Value::Object(entries)) = (entry, &mut settings)
        {
            entries.retain(|key, _| {
                keys.as_ref().is_none_or(|keys| keys.contains(key)) && !omit.contains(key)
            });
        }
        self.translate_paths(&mut settings);
        let mut masker = SettingsMasker::new(path, self.credentials);
        // A skill's data files can have hashes under any key.
        let strictness =
            if entry.is_some() { Strictness::RandomStrings } else { Strictness::Assignments };
        masker.mask_settings(&mut settings, strictness);
        masker.masked_keys.dedup();
        if !masker.masked_keys.is_empty() {
            self.notices.push(
                redact(&format!("masked {} in ~/{path}", masker.masked_keys.join(", "))).into(),
            );
        }
        self.found_secrets.extend(masker.secrets);
        // This also covers a token that is a key.
        Ok(redact(&format.format_settings(&settings)?).into())
    }

    /// Makes a hook or a server that is in the host's home directory refer to its copy.
    fn translate_paths(&self, value: &mut Value) {
        let [host_home, sandbox_home] = &self.home_directories;
        match value {
            Value::String(text) if host_home != "/" => {
                let words = text.split(' ').map(|word| match word.strip_prefix(host_home) {
                    Some(relative_path) => format!("{sandbox_home}{relative_path}"),
                    None => word.into(),
                });
                *text = Vec::from_iter(words).join(" ");
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.translate_paths(item)),
            Value::Object(entries) => {
                entries.values_mut().for_each(|item| self.translate_paths(item))
            }
            _ => {}
        }
    }

    /// Masks each declared credential, and each secret that was found in settings, in all `files`.
    pub fn mask_known_secrets(&mut self, files: &mut BTreeMap<String, HomeFile>) {
        let declared_secrets =
            self.credentials.iter().filter_map(|credential| credential.secret.as_ref());
        let mut secrets = Vec::from_iter(declared_secrets.chain(&self.found_secrets));
        secrets.retain(|secret| secret.len() >= MIN_SECRET_LENGTH);
        if secrets.is_empty() {
            return;
        }
        // An alternation prefers its first match, and one secret can be a prefix of another.
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        let pattern = Vec::from_iter(secrets.iter().map(|secret| regex::escape(secret))).join("|");
        let pattern = RegexBuilder::new(&pattern)
            .size_limit(usize::MAX)
            .build()
            .expect("the literals are escaped");
        for (path, file) in files.iter_mut().filter(|(_, file)| pattern.is_match(&file.content)) {
            file.content = pattern.replace_all(&file.content, MASK.as_bytes()).into();
            self.notices.push(format!("masked a credential's value in ~/{path}"));
        }
    }
}
