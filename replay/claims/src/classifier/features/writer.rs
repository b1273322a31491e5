//! Feature templates, and the hashing that turns their values into features.

use crate::text::concept::CHECKS;
use crate::text::hash::combine_hashes;
use crate::text::token::Token;

const CHECK_TAG: u64 = 200;
const UNTAGGED_WORD_TAG: u64 = 201;
/// The tag of a position beyond either end of a segment.
pub const EDGE_TAG: u64 = 202;

/// Feature templates. The weights file depends on the order.
#[derive(Clone, Copy)]
pub enum Template {
    Bias,
    AnchorWord,
    WordNgram,
    AnchoredWordNgram,
    ClauseWord,
    WordSuffix,
    FirstWord,
    ContextWord,
    AnchorConcept,
    TagNgram,
    ConceptNgram,
    SideConcept,
    NearConcept,
    ScriptConcept,
    ContextConcept,
    Position,
    FirstTag,
    Verdict,
    PredicatePath,
    PredicateNeighbor,
    PredicateWord,
    Between,
    Outcome,
    Introduction,
    Message,
    Enumeration,
    Surroundings,
    Predicates,
    Frame,
    Governor,
}

pub struct FeatureWriter {
    /// Hash seeds of the label and of its family.
    pub seeds: [u64; 2],
    pub features: Vec<u32>,
}

impl FeatureWriter {
    pub fn add(&mut self, template: Template, values: &[u64]) {
        for seed in self.seeds {
            self.add_with_seed(seed, template, values);
        }
    }

    /// Adds a feature whose weight all labels share.
    pub fn add_shared(&mut self, template: Template, values: &[u64]) {
        self.add_with_seed(0, template, values);
    }

    pub fn add_with_seed(&mut self, seed: u64, template: Template, values: &[u64]) {
        let start = combine_hashes(seed, template as u64);
        let hash = values.iter().fold(start, |hash, &value| combine_hashes(hash, value));
        self.features.push((hash >> 32) as u32);
    }
}

/// The primary concept of `token`. All checks share one tag, and so do all untagged words.
pub fn get_tag(token: &Token) -> u64 {
    if token.has_any(CHECKS) {
        CHECK_TAG
    } else {
        token.concepts.indexes().next().unwrap_or(UNTAGGED_WORD_TAG)
    }
}

/// The tag of `tokens[index]`, or a tag for the edge of the segment.
pub fn get_tag_at(tokens: &[Token], index: Option<usize>) -> u64 {
    index.and_then(|index| tokens.get(index)).map_or(EDGE_TAG, get_tag)
}

pub fn bucket_distance(distance: usize) -> u64 {
    u64::from((distance + 1).ilog2())
}
