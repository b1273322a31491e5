//! Features of the words around an anchor.

use super::writer::{FeatureWriter, Template};
use crate::classifier::grammar::find_clause;
use crate::text::concept::concepts;
use crate::text::hash::{combine_hashes, hash_word};
use crate::text::scanner::LexemeKind;
use crate::text::segment::Segment;
use crate::text::token::Token;

pub fn add_segment_words(writer: &mut FeatureWriter, segment: &Segment, anchor: usize) {
    let tokens = &segment.tokens;
    writer.add(Template::AnchorWord, &[tokens[anchor].hash]);
    for start in [0, find_clause(tokens, anchor).start] {
        writer.add(Template::FirstWord, &[tokens[start].hash]);
        writer.add_shared(Template::FirstWord, &[tokens[start].hash]);
    }
    for context in [&segment.heading, &segment.lead_in, &segment.caption] {
        for &word in &context.words {
            writer.add_with_seed(writer.seeds[1], Template::ContextWord, &[word]);
            writer.add_shared(Template::ContextWord, &[word]);
        }
    }
}

/// `tokens` are those on one `side` of `anchor`, nearest first.
pub fn add_side_words(writer: &mut FeatureWriter, anchor: &Token, side: u64, tokens: &[&Token]) {
    let mut ngram = side;
    for index in 0..2 {
        ngram = combine_hashes(ngram, tokens.get(index).map_or(0, |token| token.hash));
        writer.add(Template::WordNgram, &[ngram]);
        writer.add(Template::AnchoredWordNgram, &[anchor.hash, ngram]);
    }
    let clause = tokens.iter().take(8).take_while(|token| !token.has_any(concepts!(Separator)));
    for (index, token) in clause.enumerate() {
        writer.add(Template::ClauseWord, &[side, token.hash]);
        // Inflection gives the tense of a word that is not in the lexicon.
        if index < 3 && token.kind == LexemeKind::Word && token.concepts.is_empty() {
            let suffix = &token.text[token.text.floor_char_boundary(token.text.len().max(2) - 2)..];
            writer.add(Template::WordSuffix, &[side, hash_word(suffix)]);
        }
    }
}
