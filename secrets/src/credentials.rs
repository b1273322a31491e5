//! Finds credentials of no known format by their position: in a URL's login, or in a header.
//!
//! No range includes a double quote or part of a backslash escape, so JSON stays valid.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::pattern::compile_regex;
use crate::placeholder::{contains_placeholder, is_gateway_placeholder};

/// Returns the ranges of the user names, passwords and header values in `text`, unless they are
/// placeholders or references to variables.
pub fn find_credentials(text: &[u8]) -> Vec<Range<usize>> {
    static VARIABLE_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        compile_regex(r"(?-u)\A(\$[A-Z_][A-Z0-9_]*|\$[a-z_]+|\$?\{.*\}|\$\(.*\)|%s)\z")
    });
    let mut ranges = find_logins(text);
    ranges.extend(find_header_values(text));
    ranges.retain(|range| {
        let value = &text[range.clone()];
        !(value.is_empty()
            || VARIABLE_PATTERN.is_match(value)
            || contains_placeholder(value)
            || is_gateway_placeholder(value))
    });
    ranges
}

fn find_logins(text: &[u8]) -> Vec<Range<usize>> {
    // A password may have an unescaped `@`, `/`, `?` or `#`. An ellipsis ends a truncated password.
    // A URL that was normalised as a file path has a single slash.
    static LOGIN_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        compile_regex(
            r#"(?x-u) ( :// | :\\+/\\+/ | https?:/ )
                (?: ( [^\x00-\x20"'`<>\\/?\#:\[,]* ) :
                    ( \$\( [^()\n"\\]* \)
                    | (?: [^\x00-\x20"`<>\\@] | \\u[[:xdigit:]]{4} | \\+[!$&'()*;?\#|] )*?
                      (?: @ [^\x00-\x20"'`<>\\/@,;]* )* )
                    (?: @ | \xe2\x80\xa6 )
                | ( [^\x00-\x20"'`<>\\/?\#:@,]+ ) @ )
            | %3A%2F%2F ( [\w.~-]* ) %3A ( (?: [\w.~!*-] | %25 )+ ) %40"#,
        )
    });
    static PORT_PATTERN: LazyLock<Regex> =
        LazyLock::new(|| compile_regex(r"(?-u)\A([0-9]{1,5}|\$\{?\w+\}?)[/?#',)]"));
    let mut ranges = Vec::new();
    let mut position = 0;
    while let Some(captures) = LOGIN_PATTERN.captures_at(text, position) {
        let full_match = captures.get_match();
        position = full_match.end();
        if let Some(user) = captures.get(4) {
            // A bare user name is a token in HTTP, but only a name in SSH.
            let scheme =
                text[full_match.start().saturating_sub(5)..full_match.start()].to_ascii_lowercase();
            if scheme.ends_with(b"http") || scheme == b"https" {
                ranges.push(user.range());
            }
        } else if let (Some(user), Some(password)) =
            (captures.get(2).or(captures.get(5)), captures.get(3).or(captures.get(6)))
        {
            if !PORT_PATTERN.is_match(password.as_bytes()) {
                ranges.extend([user.range(), password.range()]);
            } else if let Some(index) = memchr::memmem::rfind(password.as_bytes(), b"://") {
                // The `@` belongs to a later URL, as in a list of them.
                position = password.start() + index;
            }
        }
    }
    ranges
}

fn find_header_values(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    static HEADER_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        compile_regex(
            r#"(?ix-u) (?: authorization | api-key | private-token | x-auth-token )
            (?: \\*["'] )? : \ * (?: \\*["'] )? ( (?: basic | bearer | token ) \ + )? ( [\w.~+/=-]+ )"#,
        )
    });
    HEADER_PATTERN.captures_iter(text).filter_map(|captures| {
        let value = captures.get(2)?;
        // Without a scheme, a plain word is more likely prose or a type's name.
        let is_credential = captures.get(1).is_some()
            || value.len() >= 8 && value.as_bytes().iter().any(u8::is_ascii_digit);
        is_credential.then(|| value.range())
    })
}
