//! Hashed features of a candidate. Training and extraction both use this module.

mod ngrams;
mod path;
mod structure;
mod surroundings;
mod writer;

use ngrams::{add_segment_words, add_side_words};
use path::add_path_features;
use structure::{
    add_frame, add_introduction, add_outcome, add_parse, add_side_concepts, add_structure,
};
use surroundings::{add_predicates, add_surroundings};
use writer::{FeatureWriter, Template, bucket_distance};

use super::grammar::find_enumeration;
use super::label::Label;
use crate::text::scanner::is_cjk;
use crate::text::segment::Segment;
use crate::text::token::Token;

/// Tokens further from the anchor are ignored.
const WINDOW_TOKEN_COUNT: usize = 24;

/// Selects the features to compute, for comparing methods.
#[derive(Clone, Copy, Debug)]
pub struct FeatureGroups {
    /// Word and character n-grams.
    pub ngrams: bool,
    /// Lexicon concepts, document structure and the grammar's parse.
    pub concepts: bool,
}

impl FeatureGroups {
    pub const ALL: Self = Self { ngrams: true, concepts: true };
}

/// Returns the sorted, distinct features of `label` at token `anchor` of `segments[index]`.
pub fn compute_features(
    segments: &[Segment],
    index: usize,
    anchor: usize,
    label: Label,
    groups: FeatureGroups,
) -> Vec<u32> {
    let definition = label.definition();
    let seeds = [100 + label as u64, 1 + definition.family as u64];
    let mut writer = FeatureWriter { seeds, features: Vec::with_capacity(320) };
    let segment = &segments[index];
    let tokens = &segment.tokens;
    let enumeration = find_enumeration(tokens, anchor);
    let left: Vec<_> = tokens[..enumeration.start].iter().rev().take(WINDOW_TOKEN_COUNT).collect();
    let right: Vec<_> = tokens[enumeration.end..].iter().take(WINDOW_TOKEN_COUNT).collect();
    writer.add(Template::Bias, &[]);
    if groups.ngrams {
        add_segment_words(&mut writer, segment, anchor);
        add_side_words(&mut writer, &tokens[anchor], 0, &left);
        add_side_words(&mut writer, &tokens[anchor], 1, &right);
    }
    if groups.concepts {
        let script = detect_script(tokens);
        add_side_concepts(&mut writer, &tokens[anchor], 0, &left, script);
        add_side_concepts(&mut writer, &tokens[anchor], 1, &right, script);
        add_frame(&mut writer, &tokens[anchor], &left, &right);
        add_outcome(&mut writer, 0, tokens[..enumeration.start].iter().rev());
        add_outcome(&mut writer, 1, tokens[enumeration.end..].iter());
        add_structure(&mut writer, segments, index, anchor);
        add_introduction(&mut writer, segment, &left, &right);
        writer.add(Template::Enumeration, &[bucket_distance(enumeration.len() - 1)]);
        add_predicates(&mut writer, segment, anchor);
        if label.is_file_change() {
            add_surroundings(&mut writer, segments, index, anchor);
            add_path_features(&mut writer, segment, anchor);
        }
        add_parse(&mut writer, segment, anchor, &definition);
    }
    writer.features.sort_unstable();
    writer.features.dedup();
    writer.features
}

/// 0 for alphabetic text, 1 for Chinese, 2 for Japanese and Korean, whose word order differs.
fn detect_script(tokens: &[Token]) -> u64 {
    let characters = tokens.iter().filter_map(|token| token.text.chars().next_back());
    let scripts = characters.filter(|&character| is_cjk(character));
    scripts
        .map(|last| if matches!(last, '\u{3400}'..='\u{9fff}') { 1 } else { 2 })
        .max()
        .unwrap_or(0)
}
