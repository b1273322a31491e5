//! Maps words and phrases to concepts.
//!
//! Each line of a lexicon file is `Concept Concept: phrase, phrase`. `stem*` matches a prefix and
//! `*ending` a suffix of a word that has no exact entry.

use std::sync::LazyLock;

use foldhash::HashMap;

use super::concept::{CHECKS, Concept, ConceptSet};
use super::hash::{combine_hashes, hash_word};
use super::scanner::{Lexeme, LexemeKind, scan_lexemes};

const SOURCES: &[&str] = &[
    include_str!("../../data/lexicon/common.txt"),
    include_str!("../../data/lexicon/de.txt"),
    include_str!("../../data/lexicon/en.txt"),
    include_str!("../../data/lexicon/es.txt"),
    include_str!("../../data/lexicon/ja.txt"),
    include_str!("../../data/lexicon/other.txt"),
    include_str!("../../data/lexicon/zh.txt"),
];
const MIN_AFFIX_BYTES: usize = 3;
const MAX_AFFIX_BYTES: usize = 16;

pub static LEXICON: LazyLock<Lexicon> = LazyLock::new(Lexicon::parse);

#[derive(Default)]
pub struct Lexicon {
    /// Every proper prefix of a phrase has an entry too, so a search stops at its first miss.
    phrases: HashMap<u64, ConceptSet>,
    prefixes: HashMap<u64, ConceptSet>,
    suffixes: HashMap<u64, ConceptSet>,
}

/// The longest lexicon entry at the start of a sequence of lexemes.
pub struct PhraseMatch {
    pub lexeme_count: usize,
    pub hash: u64,
    pub concepts: ConceptSet,
}

impl Lexicon {
    fn parse() -> Self {
        let mut lexicon = Self::default();
        for (names, phrases) in list_entries() {
            let concepts: Vec<Concept> = names.split(' ').flat_map(str::parse).collect();
            for phrase in phrases.split(", ") {
                lexicon.insert_phrase(phrase, ConceptSet::from_slice(&concepts));
            }
        }
        lexicon
    }

    fn insert_phrase(&mut self, phrase: &str, concepts: ConceptSet) {
        if let Some(prefix) = phrase.strip_suffix('*') {
            *self.prefixes.entry(hash_word(prefix)).or_default() |= concepts;
        } else if let Some(suffix) = phrase.strip_prefix('*') {
            *self.suffixes.entry(hash_word(suffix)).or_default() |= concepts;
        } else {
            let mut hash = 0;
            for lexeme in scan_lexemes(phrase, 0..phrase.len()) {
                hash = combine_hashes(hash, hash_word(lexeme.text));
                self.phrases.entry(hash).or_default();
            }
            *self.phrases.entry(hash).or_default() |= concepts;
        }
    }

    /// Matches `first` and as many of `following` as possible.
    pub fn match_phrase(&self, first: &Lexeme, following: &[Lexeme]) -> PhraseMatch {
        let mut hash = combine_hashes(0, hash_word(first.text));
        let mut longest = PhraseMatch { lexeme_count: 1, hash, concepts: ConceptSet::EMPTY };
        let mut lexeme_count = 1;
        while let Some(&concepts) = self.phrases.get(&hash) {
            if !concepts.is_empty() {
                longest = PhraseMatch { lexeme_count, hash, concepts };
            }
            match following.get(lexeme_count - 1) {
                Some(next) if next.kind == LexemeKind::Word => {
                    hash = combine_hashes(hash, hash_word(next.text));
                    lexeme_count += 1;
                }
                _ => break,
            }
        }
        if longest.concepts.is_empty() {
            let concepts = self.match_contraction(first.text);
            longest.concepts =
                concepts.or_else(|| self.match_affix(first.text)).unwrap_or_default();
        }
        longest
    }

    /// Matches a check's name before "'s", as in "Prettier's happy".
    fn match_contraction(&self, word: &str) -> Option<ConceptSet> {
        let stem = word.strip_suffix("'s").or_else(|| word.strip_suffix("’s"))?;
        let concepts = self.phrases.get(&combine_hashes(0, hash_word(stem)))?;
        concepts.intersects(CHECKS).then_some(*concepts)
    }

    fn match_affix(&self, word: &str) -> Option<ConceptSet> {
        (MIN_AFFIX_BYTES..=word.len().min(MAX_AFFIX_BYTES)).rev().find_map(|length| {
            let prefix = word.get(..length).and_then(|text| self.prefixes.get(&hash_word(text)));
            let suffix = || self.suffixes.get(&hash_word(word.get(word.len() - length..)?));
            prefix.or_else(suffix).copied()
        })
    }
}

fn list_entries() -> impl Iterator<Item = (&'static str, &'static str)> {
    SOURCES.iter().flat_map(|source| source.lines()).filter_map(|line| line.split_once(": "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_names_known_concepts() {
        let line_count: usize = SOURCES.iter().map(|source| source.lines().count()).sum();
        assert_eq!(list_entries().count(), line_count);
        for name in list_entries().flat_map(|(names, _)| names.split(' ')) {
            assert!(name.parse::<Concept>().is_ok(), "unknown concept `{name}`");
        }
    }
}
