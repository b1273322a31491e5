use regex::bytes::Regex;

/// Compiles `source`, which must be a valid pattern literal.
pub fn compile_regex(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is a valid literal")
}
