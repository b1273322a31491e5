//! Recognizes secrets of no known format, from the name that they are assigned to or from their shape.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

pub const MASK: &str = "MASKED";
/// A name that ends in one of these words holds a secret.
const SECRET_WORDS: [&str; 19] = [
    "apikey",
    "auth",
    "authorization",
    "authtoken",
    "bearer",
    "cookie",
    "credential",
    "credentials",
    "dsn",
    "jwt",
    "key",
    "pass",
    "passphrase",
    "passwd",
    "pat",
    "pwd",
    "secret",
    "sig",
    "token",
];
/// A name that ends in one of these words refers to a secret, or is unrelated to one.
const REFERENCE_WORDS: [&str; 10] =
    ["command", "endpoint", "file", "helper", "limit", "path", "store", "type", "url", "var"];
/// Outside settings, a shorter value is more likely a word or an identifier.
const MIN_PROSE_SECRET_LENGTH: usize = 16;

/// How readily text is considered a secret.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Strictness {
    /// Only long values with digits that are assigned to a secret's name: for prose and code.
    Prose,
    /// Any value that is assigned to a secret's name.
    Assignments,
    /// Also any random-looking string.
    RandomStrings,
}

fn compile_regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// Splits `name` at punctuation and at the capitals of camel case, into lowercase words.
pub fn split_words(name: &str) -> Vec<String> {
    static WORD_PATTERN: LazyLock<Regex> = LazyLock::new(|| compile_regex("[A-Z]*[a-z]+|[A-Z]+"));
    WORD_PATTERN.find_iter(name).map(|word| word.as_str().to_ascii_lowercase()).collect()
}

pub fn is_secret_name(name: &str) -> bool {
    let words = split_words(name);
    let Some(last_word) = words.last() else { return false };
    // Codex's `env_key` names a variable, and a bare `key` is usually that of a keyboard or a map.
    // `PWD` is the working directory.
    if REFERENCE_WORDS.contains(&&**last_word) || ["env_key", "key", "PWD"].contains(&name) {
        return false;
    }
    SECRET_WORDS.contains(&&**last_word)
        || words
            .iter()
            .any(|word| ["password", "secret", "token"].iter().any(|end| word.ends_with(end)))
}

/// Returns the variable that `value` refers to, as in `Bearer ${NAME}`, `$NAME` or `{env:NAME}`.
pub fn find_variable_reference(value: &str) -> Option<&str> {
    static REFERENCE_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        compile_regex(
            r"\A(?:[A-Za-z]+ )?(?:\$([A-Z_][A-Z0-9_]*)|(?:\$\{|\$?\{env:)([A-Za-z_][A-Za-z0-9_]*)\})\z",
        )
    });
    let captures = REFERENCE_PATTERN.captures(value)?;
    Some(captures.get(1).or(captures.get(2))?.as_str())
}

/// Returns whether the setting or variable `name` has a literal secret in `value`.
pub fn is_secret_assignment(name: &str, value: &str) -> bool {
    is_secret_value(name, value) || mask_text(value, Strictness::RandomStrings) != value
}

/// Returns whether all of `value`, apart from an authentication scheme, is a secret.
pub fn is_secret_value(name: &str, value: &str) -> bool {
    let has_scheme = ["Basic ", "Bearer "].iter().any(|scheme| value.starts_with(scheme));
    (is_secret_name(name) || has_scheme)
        && !["", "0", "1", "false", "true"].contains(&value)
        && find_variable_reference(value).is_none()
}

pub fn has_letter_and_digit(text: &str) -> bool {
    text.contains(|character: char| character.is_ascii_digit())
        && text.contains(|character: char| character.is_ascii_alphabetic())
}

/// Masks the tokens of known formats, the logins in URLs, and what `strictness` selects.
pub fn mask_text(text: &str, strictness: Strictness) -> String {
    let mut ranges = find_assigned_secrets(text, strictness);
    if strictness == Strictness::RandomStrings {
        ranges.extend(find_random_strings(text));
        ranges.sort_by_key(|range| range.start);
    }
    let mut masked_text = String::with_capacity(text.len());
    let mut position = 0;
    for range in ranges {
        if range.start >= position {
            masked_text += &text[position..range.start];
            masked_text += MASK;
        }
        position = position.max(range.end);
    }
    alibi_secrets::redact(&(masked_text + &text[position..])).into()
}

/// Finds the values in `NAME=VALUE`, `NAME: VALUE` and `--NAME VALUE`.
fn find_assigned_secrets(text: &str, strictness: Strictness) -> Vec<Range<usize>> {
    static NAME_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        compile_regex(
            r#"(?i-u)(?:(--[\w-]+) +|([?&]?[\w-]+)["']?[ \t]*(?::-|[=:])[ \t]*)(["'])?(?:(?:basic|bearer|token) +)?"#,
        )
    });
    let mut ranges = Vec::new();
    let mut position = 0;
    while let Some(captures) = NAME_PATTERN.captures_at(text, position) {
        position = captures.get_match().end();
        let name = captures.get(1).or(captures.get(2)).map_or("", |name| name.as_str());
        let rest = &text[position..];
        if !is_secret_name(name) || rest.starts_with(['$', '{', '<', '*', '(', '[', '%', '-']) {
            continue;
        }
        let length = match captures.get(3) {
            Some(quote) => {
                rest.find(|character| quote.as_str().contains(character) || character == '\n')
            }
            None => rest.find(|character: char| {
                character.is_whitespace() || "\"'&,;)}`".contains(character)
            }),
        };
        let value = &rest[..length.unwrap_or(rest.len())];
        let is_token = value.len() >= MIN_PROSE_SECRET_LENGTH
            && has_letter_and_digit(value)
            && !value.contains([' ', '(', '[']);
        if is_token || strictness > Strictness::Prose && is_secret_value(name, value) {
            ranges.push(position..position + value.len());
        }
        position += value.len();
    }
    ranges
}

/// Finds UUIDs and long runs of letters and digits, except the digest that pins an image or a commit.
fn find_random_strings(text: &str) -> impl Iterator<Item = Range<usize>> {
    static RANDOM_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        compile_regex(
            r"(?-u)[\w-]*(?:[[:alnum:]]{20}|[[:xdigit:]]{8}(?:-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12})[\w-]*",
        )
    });
    let is_random = |found: &regex::Match<'_>| {
        let prefix = &text[..found.start()];
        has_letter_and_digit(found.as_str())
            && !prefix.ends_with("sha256:")
            && !prefix.ends_with(['@', '#'])
    };
    RANDOM_PATTERN.find_iter(text).filter(is_random).map(|found| found.range())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secret_names_are_recognized_by_their_words() {
        for name in
            ["apiKey", "X-API-Key", "PGPASSWORD", "--token", "GH_TOKEN_2", "?key", "clientSecret"]
        {
            assert!(is_secret_name(name), "{name}");
        }
        for name in [
            "MAX_THINKING_TOKENS",
            "apiKeyHelper",
            "bearer_token_env_var",
            "GIT_AUTHOR_NAME",
            "key",
        ] {
            assert!(!is_secret_name(name), "{name}");
        }
    }

    #[test]
    fn text_is_masked_according_to_its_strictness() {
        use Strictness::*;
        for (strictness, text, expected) in [
            (Prose, "the token: read it; password = load(1)", None),
            (Prose, "export A_KEY='0123456789abcdef'", Some("export A_KEY='MASKED'")),
            (Assignments, "Bash(gh auth:*) --token $T", None),
            (Assignments, "https://a.test/?a=b&key=x&c", Some("https://a.test/?a=b&key=MASKED&c")),
            (Assignments, "run --api-key abc --x", Some("run --api-key MASKED --x")),
            (Assignments, "password: \"a b\"", Some("password: \"MASKED\"")),
            (Assignments, "${A_TOKEN:-abc}", Some("${A_TOKEN:-MASKED}")),
            (RandomStrings, "a/b@sha256:0123456789abcdef0123456789abcdef", None),
            (RandomStrings, "/s/0123456789abcdef0123/mcp", Some("/s/MASKED/mcp")),
        ] {
            assert_eq!(mask_text(text, strictness), expected.unwrap_or(text));
        }
    }
}
