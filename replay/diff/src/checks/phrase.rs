//! Case-insensitive regular expressions for phrases.

use regex::Regex;

use crate::pattern::compile_regex;

/// Makes `\b` and `\w` ASCII-only, which keeps the search on the fast engines, and expands `…` to a
/// gap of at most 50 ASCII characters on one line.
pub fn compile_phrase(source: &str) -> Regex {
    let source = source.replace(r"\b", r"(?-u:\b)").replace(r"\w", "[[:word:]]");
    compile_regex(&format!("(?i){}", source.replace('…', "(?-u:[ -~]{0,50}?)")))
}

/// Concatenates the arguments into a `&'static Regex` that [`compile_phrase`] compiles on first use.
macro_rules! phrase {
    ($($part:expr),+ $(,)?) => {{
        static REGEX: std::sync::LazyLock<::regex::Regex> = std::sync::LazyLock::new(|| {
            $crate::checks::phrase::compile_phrase(concat!($($part),+))
        });
        &*REGEX
    }};
}
pub(super) use phrase;
