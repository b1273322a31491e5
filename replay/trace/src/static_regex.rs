/// Concatenates string literals into a `&'static Regex` that is compiled on first use.
macro_rules! compile_static_regex {
    ($($part:expr),+ $(,)?) => {{
        static REGEX: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| {
            regex::Regex::new(concat!($($part),+)).expect("the pattern is a valid literal")
        });
        &*REGEX
    }};
}
pub(crate) use compile_static_regex;
