//! Normalizes a request's path and query, and rejects those that servers could interpret in more
//! than one way.

use std::borrow::Cow;
use std::fmt::Write;

use percent_encoding::percent_decode_str;

pub(super) const ENCODED_SLASH: &str = "%2F";
const MAX_TARGET_BYTES: usize = 16 << 10;

pub(super) struct RequestTarget<'a> {
    text: Cow<'a, str>,
}

impl<'a> RequestTarget<'a> {
    /// Normalizes the path of `text`. The query is unchanged, because it is often signed.
    pub fn normalize(text: &'a str) -> Result<Self, &'static str> {
        if !text.starts_with('/') {
            return Err("the path does not start with `/`");
        }
        if text.len() > MAX_TARGET_BYTES {
            return Err("the path and query are longer than 16KiB");
        }
        if text.contains(|character: char| {
            character.is_control() || character.is_whitespace() || character == '#'
        }) {
            return Err("the path or query has a space, a control character or `#`");
        }
        let (path, query) = text.split_at(text.find('?').unwrap_or(text.len()));
        check_decoded_path(path)?;
        if path.is_ascii() && !path.contains('%') {
            return Ok(Self { text: text.into() });
        }
        Ok(Self { text: (normalize_percent_encoding(path)? + query).into() })
    }

    pub fn path(&self) -> &str {
        self.text.split_once('?').map_or(&self.text, |(path, _)| path)
    }

    pub fn query(&self) -> &str {
        self.text.split_once('?').map_or("", |(_, query)| query)
    }

    /// Returns the path without each segment's `;` parameters, as some servers interpret it. `None`
    /// if the path has no `;`.
    pub fn strip_path_parameters(&self) -> Option<String> {
        let segments = || self.path().split('/').map(trim_segment).collect::<Vec<_>>();
        self.path().contains(';').then(|| segments().join("/"))
    }

    /// Returns the path as the most lenient server interprets it: percent-decoded, without segment
    /// parameters or a trailing slash.
    pub fn to_lenient_path(&self) -> Cow<'_, str> {
        let path = self.path().trim_end_matches('/');
        if !path.contains(['%', ';']) {
            return path.into();
        }
        let decoded_path = percent_decode_str(path).decode_utf8_lossy();
        let segments: Vec<_> = decoded_path.split('/').map(trim_segment).collect();
        segments.join("/").trim_end_matches('/').to_owned().into()
    }

    pub fn into_text(self) -> Cow<'a, str> {
        self.text
    }
}

/// Removes the parameters and surrounding whitespace that some servers ignore in a segment.
fn trim_segment(segment: &str) -> &str {
    segment.split([';', '?', '#']).next().unwrap_or(segment).trim()
}

fn check_decoded_path(path: &str) -> Result<(), &'static str> {
    let decoded_path =
        percent_decode_str(path).decode_utf8().map_err(|_| "the path is not UTF-8")?;
    if decoded_path.contains(|character: char| character == '\\' || character.is_control()) {
        return Err("the path has a backslash or a control character");
    }
    if decoded_path.split('%').skip(1).any(|rest| decode_hex_byte(rest.as_bytes()).is_some()) {
        return Err("the path is percent-encoded twice");
    }
    let mut segments = decoded_path.split('/').skip(1).map(trim_segment).peekable();
    while let Some(segment) = segments.next() {
        if segment == "." || segment == ".." {
            return Err("the path has a `.` or `..` segment");
        }
        if segment.is_empty() && segments.peek().is_some() {
            return Err("the path has consecutive slashes");
        }
    }
    Ok(())
}

/// Converts `path` to RFC 3986 normal form: unreserved characters decoded, and other escapes in
/// uppercase.
fn normalize_percent_encoding(path: &str) -> Result<String, &'static str> {
    let mut normalized_path = String::with_capacity(path.len());
    let mut rest = path.as_bytes();
    while let [first, after @ ..] = rest {
        let byte;
        let is_literal;
        if *first == b'%' {
            byte = decode_hex_byte(after).ok_or("the path has a `%` without two hex digits")?;
            is_literal = byte.is_ascii_alphanumeric() || b"-._~".contains(&byte);
            rest = &after[2..];
        } else {
            byte = *first;
            is_literal = first.is_ascii();
            rest = after;
        }
        if is_literal {
            normalized_path.push(byte.into());
        } else {
            let _ = write!(normalized_path, "%{byte:02X}");
        }
    }
    Ok(normalized_path)
}

/// Decodes the two hex digits at the start of `text`.
fn decode_hex_byte(text: &[u8]) -> Option<u8> {
    let digit = |index| char::from(*text.get(index)?).to_digit(16);
    u8::try_from(digit(0)? << 4 | digit(1)?).ok()
}
