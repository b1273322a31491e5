//! Regular expressions whose sources are constants of this crate.

use regex::Regex;

/// Panics if `source` is invalid, so it must not come from user input.
pub fn compile_regex(source: &str) -> Regex {
    Regex::new(source).expect("built-in regular expressions are valid")
}

/// Concatenates the arguments into a `&'static Regex` that is compiled on first use.
macro_rules! lazy_regex {
    ($($part:expr),+ $(,)?) => {{
        static REGEX: std::sync::LazyLock<::regex::Regex> =
            std::sync::LazyLock::new(|| $crate::pattern::compile_regex(concat!($($part),+)));
        &*REGEX
    }};
}
pub(crate) use lazy_regex;
