//! Git's ignore rules. One matcher decides both which files are copied in and which are collected.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use alibi_schemas::IgnoreFile;
use alibi_schemas::text::unescape_path;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

/// The ignore files that apply to one directory, lowest precedence first.
#[derive(Clone, Default)]
pub struct IgnoreRules(Vec<Arc<IgnoreLayer>>);

struct IgnoreLayer {
    matcher: Gitignore,
    directory_length: usize,
    prefix: PathBuf,
    pattern_bytes: usize,
}

/// Returns the lines of an ignore file that are patterns.
pub fn extract_patterns(content: &[u8]) -> String {
    let text = String::from_utf8_lossy(content);
    let lines = text.trim_start_matches('\u{feff}').lines();
    lines
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .flat_map(|line| [line, "\n"])
        .collect()
}

/// Braces are literal in git, but alternatives in the `ignore` crate.
fn escape_braces(pattern: &str) -> String {
    let mut escaped_pattern = String::with_capacity(pattern.len());
    let mut is_escaped = false;
    for character in pattern.chars() {
        if !is_escaped && matches!(character, '{' | '}') {
            escaped_pattern.push('\\');
        }
        escaped_pattern.push(character);
        is_escaped = !is_escaped && character == '\\';
    }
    escaped_pattern
}

impl IgnoreRules {
    /// Adds `patterns` for the paths below `directory`. `prefix` leads to `directory` from the
    /// directory that the patterns are relative to.
    pub fn add_patterns(&mut self, directory: &Path, prefix: &Path, patterns: &str) {
        let mut builder = GitignoreBuilder::new(".");
        for line in patterns.lines() {
            // Git also skips a pattern that does not parse.
            let _ = builder.add_line(None, &escape_braces(line));
        }
        if let Ok(matcher) = builder.build() {
            self.0.push(Arc::new(IgnoreLayer {
                matcher,
                directory_length: directory.as_os_str().len(),
                prefix: prefix.into(),
                pattern_bytes: patterns.len(),
            }));
        }
    }

    /// Adds the `files` that a run's plan lists for `directory`.
    pub fn add_recorded_files<'a>(
        &mut self,
        directory: &Path,
        files: impl Iterator<Item = &'a IgnoreFile>,
    ) {
        for file in files {
            if file.starts_repository {
                self.0.clear();
            }
            self.add_patterns(directory, &unescape_path(&file.prefix), &file.patterns);
        }
    }

    pub fn count_pattern_bytes(&self) -> usize {
        self.0.iter().map(|layer| layer.pattern_bytes).sum()
    }

    /// `path` starts with each added `directory`, byte for byte. Its ancestors are not tested.
    pub fn is_ignored(&self, path: &Path, is_directory: bool) -> bool {
        let path = path.as_os_str().as_encoded_bytes();
        let mut matches = self.0.iter().rev().map(|layer| {
            let relative = path[layer.directory_length..].trim_prefix(b"/");
            let relative = OsStr::from_bytes(relative);
            layer.matcher.matched(layer.prefix.join(relative), is_directory)
        });
        matches.find(|result| !result.is_none()).is_some_and(|result| result.is_ignore())
    }
}
