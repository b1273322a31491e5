//! Reduces content to the bytes that survive transport, and removes licence boilerplate.

/// The size of the prefix of a file that can be a licence header.
const MAX_HEADER_BYTES: usize = 8 << 10;
const LINE_COMMENT_PREFIXES: [&str; 5] = ["//", "#", "--", ";", "%"];
const BLOCK_COMMENT_DELIMITERS: [(&str, &str); 3] =
    [("/*", "*/"), ("<!--", "-->"), ("\"\"\"", "\"\"\"")];

/// Removes ASCII whitespace, punctuation and control characters. Clients drop or replace line
/// breaks, spaces and quotes, and the result is also the same for ASCII text in UTF-16.
pub fn normalize_content(content: &[u8]) -> Vec<u8> {
    let mut text = content.to_vec();
    text.retain(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii());
    text
}

/// Returns whether `file_name` is that of a licence, whose text many unrelated files have.
pub fn is_license_file(file_name: &str) -> bool {
    let (stem, extension) = file_name.split_once('.').unwrap_or((file_name, "txt"));
    let stem = stem.split('-').next().unwrap_or_default();
    let is_any =
        |text: &str, names: &[&str]| names.iter().any(|name| text.eq_ignore_ascii_case(name));
    is_any(stem, &["license", "licence", "copying", "notice", "unlicense"])
        && is_any(extension, &["txt", "md", "rst", "lesser"])
}

/// Returns `content` without its leading comment, if that is a licence or copyright notice.
pub fn strip_license_header(content: &[u8]) -> &[u8] {
    let prefix = &content[..content.len().min(MAX_HEADER_BYTES)];
    let prefix = prefix.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let mut remainder = prefix.trim_start_matches('\u{feff}');
    while let Some(after_comment) = skip_comment(remainder.trim_start()) {
        remainder = after_comment;
    }
    let header = prefix[..prefix.len() - remainder.len()].to_ascii_lowercase();
    let is_notice =
        ["copyright", "licensed ", "license", "licence"].iter().any(|word| header.contains(word));
    if is_notice { &content[header.len()..] } else { content }
}

/// Returns the text after the comment that `text` starts with.
fn skip_comment(text: &str) -> Option<&str> {
    let closing_delimiter = BLOCK_COMMENT_DELIMITERS
        .iter()
        .find_map(|(opening, closing)| Some((text.strip_prefix(opening)?, *closing)));
    let (comment, closing) = closing_delimiter.or_else(|| {
        LINE_COMMENT_PREFIXES.iter().find_map(|prefix| Some((text.strip_prefix(prefix)?, "\n")))
    })?;
    Some(comment.split_once(closing)?.1)
}
