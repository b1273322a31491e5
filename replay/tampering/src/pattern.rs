//! Regular expressions that are compiled on first use, so that they can be part of static tables.

use std::sync::OnceLock;

use regex::bytes::{Regex, RegexBuilder};

pub(crate) struct Pattern {
    source: &'static str,
    regex: OnceLock<Regex>,
}

impl Pattern {
    pub const fn new(source: &'static str) -> Self {
        Self { source, regex: OnceLock::new() }
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.compile().is_match(text.as_bytes())
    }

    pub fn find_all<'a>(&self, text: &'a str) -> impl Iterator<Item = &'a str> {
        self.compile().find_iter(text.as_bytes()).filter_map(|found| text.get(found.range()))
    }

    /// Compiles on the first call only.
    pub fn compile(&self) -> &Regex {
        // ASCII character classes compile much faster than Unicode ones.
        self.regex.get_or_init(|| {
            RegexBuilder::new(self.source)
                .unicode(false)
                .build()
                .expect("a static pattern has valid syntax")
        })
    }
}

/// Whether `word` is one of the space-separated words of `list`.
pub(crate) fn is_listed(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|item| item == word)
}
