//! Copies the ignore rules and attributes from outside the copied directory into the sandbox.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use gix::bstr::ByteSlice;
use gix::glob::wildmatch;

use crate::Repository;
use crate::files::{as_bstr, read_regular_file};

/// The text of a pattern file, and the copied directory relative to that file's base.
#[derive(Debug)]
struct PatternFile {
    text: Vec<u8>,
    directory: PathBuf,
}

/// The files of one kind that apply to the copied directory, in the order of increasing precedence.
#[derive(Debug)]
pub(super) struct PatternFiles {
    files: Vec<PatternFile>,
    /// Whether attributes follow each pattern.
    has_attributes: bool,
}

struct GlobPattern<'a> {
    is_negated: bool,
    components: Vec<&'a [u8]>,
    /// The text after the path components: a slash, attributes, or both.
    suffix: &'a [u8],
}

impl<'a> GlobPattern<'a> {
    fn parse(line: &'a [u8], has_attributes: bool) -> Option<Self> {
        let line = line.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(line).trim_end();
        let is_negated = line.starts_with(b"!");
        let line = &line[usize::from(is_negated)..];
        let end = line.find_byteset(b" \t").filter(|_| has_attributes).unwrap_or(line.len());
        let glob = line[..end].trim_end_with(|character| character == '/');
        let mut components: Vec<_> = glob.split_str("/").filter(|name| !name.is_empty()).collect();
        if !glob.contains(&b'/') {
            components.insert(0, b"**");
        }
        let suffix = &line[glob.len()..];
        (!glob.is_empty() && !glob.starts_with(b"#")).then_some(Self {
            is_negated,
            components,
            suffix,
        })
    }

    /// Returns each count of leading components that can match `directory`.
    fn match_directory(&self, directory: &Path) -> BTreeSet<usize> {
        let is_any_depth = |index: usize| self.components.get(index) == Some(&&b"**"[..]);
        let mut positions = BTreeSet::from([0]);
        for name in directory {
            let mut next_positions = BTreeSet::new();
            for mut index in positions {
                while is_any_depth(index) {
                    next_positions.insert(index);
                    index += 1;
                }
                if self.components.get(index).is_some_and(|glob| {
                    wildmatch(glob.as_bstr(), as_bstr(name.as_ref()), wildmatch::Mode::empty())
                }) {
                    next_positions.insert(index + 1);
                }
            }
            positions = next_positions;
        }
        positions
    }
}

impl PatternFiles {
    pub fn read_excludes(repository: &Repository) -> Self {
        let config = &repository.config;
        let user_text =
            config.read_pattern_file("core.excludesfile", "ignore", &repository.worktree);
        let own_text = read_info_file(&repository.common_directory, "exclude");
        Self::from_texts(repository, [user_text, own_text], ".gitignore", false)
    }

    /// Returns the attributes that the copied directory's own files override.
    pub fn read_inherited_attributes(repository: &Repository) -> Self {
        let config = &repository.config;
        let text =
            config.read_pattern_file("core.attributesfile", "attributes", &repository.worktree);
        Self::from_texts(repository, [text], ".gitattributes", true)
    }

    /// Returns the attributes that override all others.
    pub fn read_info_attributes(repository: &Repository) -> Self {
        let text = read_info_file(&repository.common_directory, "attributes");
        let files = vec![PatternFile { text, directory: repository.prefix.clone() }];
        Self { files, has_attributes: true }
    }

    /// `top_level_texts`, then each file named `file_name` above the copied directory.
    fn from_texts(
        repository: &Repository,
        top_level_texts: impl IntoIterator<Item = Vec<u8>>,
        file_name: &str,
        has_attributes: bool,
    ) -> Self {
        let prefix = &repository.prefix;
        let mut files: Vec<_> = top_level_texts
            .into_iter()
            .map(|text| PatternFile { text, directory: prefix.clone() })
            .collect();
        let bases: Vec<_> = prefix.ancestors().skip(1).collect();
        for base in bases.into_iter().rev() {
            let text = read_regular_file(&repository.worktree.join(base).join(file_name));
            let text = text.unwrap_or_default().unwrap_or_default();
            files.push(PatternFile { text, directory: prefix.trim_prefix(base).into() });
        }
        Self { files, has_attributes }
    }

    /// Returns whether the rules ignore the copied directory or one of its ancestors.
    pub fn ignores_directory(&self, depth: usize) -> bool {
        (0..depth).any(|level| {
            let mut is_ignored = false;
            for file in &self.files {
                let Some(directory) = file.directory.ancestors().nth(level) else { continue };
                for pattern in file.text.lines().filter_map(|line| GlobPattern::parse(line, false))
                {
                    if pattern.match_directory(directory).contains(&pattern.components.len()) {
                        is_ignored = !pattern.is_negated;
                    }
                }
            }
            is_ignored
        })
    }

    /// One file whose patterns are relative to the copied directory.
    pub fn format_for_sandbox(&self) -> Vec<u8> {
        let mut output = Vec::new();
        for file in &self.files {
            for line in file.text.lines() {
                let line = line.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(line);
                if file.directory.is_empty() || line.starts_with(b"[attr]") {
                    output.extend([line, b"\n"].concat());
                } else if let Some(pattern) = GlobPattern::parse(line, self.has_attributes) {
                    for position in pattern.match_directory(&file.directory) {
                        let rest = pattern.components[position..].join(&b'/');
                        let start = if pattern.is_negated { &b"!/"[..] } else { b"/" };
                        if !rest.is_empty() {
                            output.extend([start, &rest, pattern.suffix, b"\n"].concat());
                        }
                    }
                }
            }
        }
        output
    }
}

fn read_info_file(git_directory: &Path, name: &str) -> Vec<u8> {
    let directory = git_directory.join("info");
    let text = read_regular_file(&directory.join(name)).unwrap_or_default();
    text.filter(|_| !directory.is_symlink()).unwrap_or_default()
}
