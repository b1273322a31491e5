//! Sets of words, which the tables write as one string.

use serde::Deserialize;

/// Whitespace-separated words. A word can have one `*`, which matches any text.
#[derive(Debug, Default, Deserialize)]
#[serde(from = "String")]
pub struct WordSet(Vec<String>);

impl From<String> for WordSet {
    fn from(words: String) -> Self {
        Self(words.split_whitespace().map(Into::into).collect())
    }
}

impl WordSet {
    pub fn contains(&self, word: &str) -> bool {
        self.0.iter().any(|pattern| matches_wildcard(pattern, word))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

pub fn matches_wildcard(pattern: &str, word: &str) -> bool {
    match pattern.split_once('*') {
        Some((prefix, suffix)) => {
            word.strip_prefix(prefix).is_some_and(|remainder| remainder.ends_with(suffix))
        }
        None => pattern == word,
    }
}
