//! Reads and expands the written training sentences in `data/sentences`.

use std::path::Path;

use alibi_claims::classifier::Label;
use anyhow::Context;

const MAX_VARIANT_COUNT: usize = 14;

/// One label of a section header such as `[tests_pass changed=a.py ?ran]`.
#[derive(Clone)]
pub struct Annotation {
    pub label: Label,
    /// Restricts the label to anchors with this text.
    pub anchor_text: Option<String>,
    /// The label is neither a positive nor a negative example.
    pub is_ignored: bool,
}

/// A text that has none of the labels missing from `annotations`.
#[derive(Clone)]
pub struct Sentence {
    pub text: String,
    pub annotations: Vec<Annotation>,
}

/// Returns the expanded sentences of the file at `path`.
pub fn read_sentences(path: &Path, rng: &mut fastrand::Rng) -> anyhow::Result<Vec<Sentence>> {
    let mut sentences = Vec::new();
    let mut annotations = Vec::new();
    for line in fs_err::read_to_string(path)?.lines().filter(|line| !line.is_empty()) {
        if let Some(header) = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            annotations =
                header.split_whitespace().map(parse_annotation).collect::<Result<_, _>>()?;
            continue;
        }
        for text in expand_template(&line.replace("\\n", "\n"), rng) {
            sentences.push(Sentence { text, annotations: annotations.clone() });
        }
    }
    Ok(sentences)
}

fn parse_annotation(word: &str) -> anyhow::Result<Annotation> {
    let (name, anchor_text) = match word.trim_start_matches('?').split_once('=') {
        Some((name, anchor_text)) => (name, Some(anchor_text.to_owned())),
        None => (word.trim_start_matches('?'), None),
    };
    let label = name.parse().with_context(|| format!("unknown label `{name}`"))?;
    Ok(Annotation { label, anchor_text, is_ignored: word.starts_with('?') })
}

/// Returns variants of `template` in which each alternative of each `{a|b}` group occurs.
fn expand_template(template: &str, rng: &mut fastrand::Rng) -> Vec<String> {
    // Pieces at odd indexes are inside braces.
    let pieces: Vec<Vec<&str>> = (template.split(['{', '}']).enumerate())
        .map(|(index, piece)| if index % 2 == 1 { piece.split('|').collect() } else { vec![piece] })
        .collect();
    let widest = pieces.iter().map(Vec::len).max().unwrap_or(1);
    let mut variants = vec![String::new(); (2 * widest).min(MAX_VARIANT_COUNT.max(widest))];
    for mut alternatives in pieces {
        for round in variants.chunks_mut(alternatives.len()) {
            rng.shuffle(&mut alternatives);
            round.iter_mut().zip(&alternatives).for_each(|(variant, piece)| *variant += piece);
        }
    }
    variants.sort();
    variants.dedup();
    variants
}
