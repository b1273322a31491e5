//! Converts between a file on the host and its copy in the sandbox, which has its tokens masked and
//! its credential settings scrubbed.

use std::collections::HashSet;
use std::path::Path;
use std::time::{Duration, Instant};

use alibi_secrets::{ScreeningResult, TokenMap, mask_tokens, screen_file};
use memchr::memmem;

use crate::TargetPath;
use crate::merge::split_lines;
use crate::patch::LineDiff;

/// Comments out a line whose credentials match no line of the run's version. Each scrubbed format
/// has `#` comments.
const COMMENT_PREFIX: &[u8] = b"# before alibi apply: ";
const DIFF_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) fn screen_content(path: &TargetPath, content: &[u8]) -> ScreeningResult {
    screen_file(path.as_path(), content)
}

/// A host file as it would appear in the sandbox. It is not `Debug`, because it contains secrets.
pub(super) struct SandboxView {
    pub content: Vec<u8>,
    tokens: TokenMap,
    scrubbed_lines: Vec<ScrubbedLine>,
}

struct ScrubbedLine {
    /// The line's index in the view.
    index: usize,
    original: Vec<u8>,
    scrubbed_line: Vec<u8>,
}

impl SandboxView {
    /// Creates the view of a file whose `host_content` was copied into the sandbox unmodified.
    pub fn from_unscreened(host_content: &[u8]) -> Self {
        Self {
            content: host_content.into(),
            tokens: TokenMap::default(),
            scrubbed_lines: Vec::new(),
        }
    }

    pub fn from_masked(host_content: &[u8]) -> Self {
        let mut tokens = TokenMap::default();
        tokens.add_tokens(host_content);
        Self { content: mask_tokens(host_content).into(), tokens, scrubbed_lines: Vec::new() }
    }

    /// A line that also occurs in `run_content` is known to the sandbox, so it is not scrubbed.
    pub fn from_scrubbed(host_content: &[u8], run_content: &[u8]) -> Self {
        let run_content = mask_tokens(run_content);
        let known_lines: HashSet<_> = split_lines(&run_content).collect();
        let mut view = Self::from_masked(host_content);
        let masked_content = std::mem::take(&mut view.content);
        let mut index = 0;
        for line in split_settings(&masked_content) {
            let scrubbed_line = match screen_file(Path::new(".gitconfig"), line) {
                _ if known_lines.contains(line) => line.to_vec(),
                ScreeningResult::Sanitized(_) if line.starts_with(COMMENT_PREFIX) => b"\n".to_vec(),
                ScreeningResult::Sanitized(scrubbed_line) => scrubbed_line,
                _ => line.to_vec(),
            };
            view.content.extend(&scrubbed_line);
            let line_count = split_lines(&scrubbed_line).count();
            if scrubbed_line != line {
                view.scrubbed_lines.push(ScrubbedLine {
                    index,
                    original: line.into(),
                    scrubbed_line,
                });
            }
            index += line_count;
        }
        view
    }

    /// Masks any token that the run wrote itself, as the view would once the file has been applied.
    pub fn mask_run_content(&mut self, content: Vec<u8>) -> Vec<u8> {
        if self.tokens.is_empty() {
            return content;
        }
        self.tokens.add_tokens(&content);
        mask_tokens(&content).into()
    }

    pub fn has_scrubbed_lines(&self) -> bool {
        !self.scrubbed_lines.is_empty()
    }

    /// Restores the file's secrets in `edited_content`, which derives from the view. `None` if scrubbed
    /// lines have no position in it, because it is not text.
    pub fn restore_secrets(&self, edited_content: &[u8]) -> Option<Vec<u8>> {
        if !self.has_scrubbed_lines() {
            return Some(self.tokens.restore_tokens(edited_content).into());
        }
        Some(self.tokens.restore_tokens(&self.restore_scrubbed_lines(edited_content)?).into())
    }

    fn restore_scrubbed_lines(&self, edited_content: &[u8]) -> Option<Vec<u8>> {
        let diff = LineDiff::new(&self.content, edited_content, Instant::now() + DIFF_TIMEOUT)?;
        let mut lines: Vec<Vec<u8>> = split_lines(edited_content).map(Vec::from).collect();
        // The text to insert before each line, and after the last.
        let mut insertions = vec![Vec::<u8>::new(); lines.len() + 1];
        for ScrubbedLine { index, original, scrubbed_line: scrubbed } in &self.scrubbed_lines {
            let replacement = match diff.map_old_line(*index) {
                Ok(new_index) if split_lines(scrubbed).count() == 1 => {
                    lines[new_index] = original.clone();
                    continue;
                }
                Ok(new_index) => new_index..new_index,
                Err(replacement) => replacement,
            };
            if scrubbed.trim_ascii().is_empty() {
                insertions[replacement.start].extend(original);
                continue;
            }
            let mut candidates = replacement.clone().chain(diff.added_lines());
            let restored_line = candidates.find_map(|new_index| {
                Some((new_index, restore_line(original, scrubbed, &lines[new_index])?))
            });
            match restored_line {
                Some((new_index, line)) => lines[new_index] = line,
                None => {
                    for line in split_lines(original) {
                        insertions[replacement.start].extend([COMMENT_PREFIX, line].concat());
                    }
                }
            }
        }
        lines.push(Vec::new());
        let mut restored_line = Vec::new();
        for segment in insertions.iter().zip(&lines).flat_map(|(before, line)| [before, line]) {
            if !segment.is_empty() && restored_line.last().is_some_and(|byte| *byte != b'\n') {
                restored_line.push(b'\n');
            }
            restored_line.extend(segment);
        }
        Some(restored_line)
    }
}

/// Splits into lines, but not after a backslash, which continues a setting.
fn split_settings(mut content: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let mut length = 0;
        for line in split_lines(content) {
            length += line.len();
            if !line.ends_with(b"\\\n") && !line.ends_with(b"\\\r\n") {
                break;
            }
        }
        content.split_off(..length).filter(|setting| !setting.is_empty())
    })
}

/// Returns `edited_line` with the credentials that `original` has and `scrubbed_line` lacks. A login is
/// restored only in a URL with the same scheme and host, or the sandbox could have it sent to a
/// host of its choice.
fn restore_line(original: &[u8], scrubbed_line: &[u8], edited_line: &[u8]) -> Option<Vec<u8>> {
    if edited_line.trim_ascii_end() == scrubbed_line.trim_ascii_end() {
        return Some(original.into());
    }
    let is_delimiter = |byte: &u8| byte.is_ascii_whitespace() || b"/\"'".contains(byte);
    let separator = memmem::find(original, b"://")?;
    let scheme_length =
        original[..separator].iter().rev().take_while(|byte| byte.is_ascii_alphabetic());
    let scheme_start = separator - scheme_length.count();
    let (head, rest) = original.split_at(separator + "://".len());
    let authority = rest.split(|byte| *byte == b'/' || byte.is_ascii_whitespace()).next()?;
    let (login, tail) = rest.split_at(authority.iter().rposition(|byte| *byte == b'@')? + 1);
    if [head, tail].concat() != scrubbed_line {
        return None;
    }
    let host = tail.split(is_delimiter).next()?;
    let origin = [&head[scheme_start..], host].concat();
    let ends_host = |end: &usize| {
        let rest = &edited_line[*end..];
        rest.starts_with(b"/") || rest.trim_ascii().iter().all(|byte| b"\"']".contains(byte))
    };
    let origin_end = memmem::find_iter(edited_line, &origin)
        .map(|start| start + origin.len())
        .find(ends_host)?;
    let (before, after) = edited_line.split_at(origin_end - host.len());
    Some([before, login, after].concat())
}
