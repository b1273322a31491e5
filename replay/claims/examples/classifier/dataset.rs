//! Builds training examples from written sentences, segment labels and summary labels.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use alibi_claims::classifier::{Candidate, FeatureGroups, Label, Model, list_candidates};
use anyhow::ensure;

use crate::corpus::{Summary, SummaryLabels};
use crate::labels::{SegmentLabel, read_segment_labels};
use crate::sentences::{Sentence, read_sentences};

const LANGUAGES: [&str; 5] = ["en", "de", "es", "ja", "zh"];

#[derive(Clone, PartialEq)]
pub enum Source {
    Written {
        text: String,
    },
    /// Two written sentences joined into one.
    Compound,
    Segment {
        repository: String,
    },
    Summary {
        repository: String,
    },
    /// An unlabelled candidate of a rare label that the grammar rejects. Nearly all are negative.
    Background {
        repository: String,
    },
}

/// The anchors of one label in a range of text. A positive example has at least one true anchor,
/// and a negative one has none.
pub struct Example {
    pub label: Label,
    pub is_positive: bool,
    pub anchors: Vec<Anchor>,
    pub source: Source,
}

pub struct Anchor {
    pub features: Vec<u32>,
    pub is_accepted_by_grammar: bool,
}

impl Example {
    fn new(label: Label, is_positive: bool, candidates: &[&Candidate], source: &Source) -> Self {
        let anchors = candidates.iter().map(|candidate| Anchor {
            features: candidate.features.clone(),
            is_accepted_by_grammar: candidate.is_accepted_by_grammar,
        });
        Self { label, is_positive, anchors: anchors.collect(), source: source.clone() }
    }

    pub fn is_accepted(&self, model: Model) -> bool {
        let threshold = self.label.threshold();
        self.anchors.iter().any(|anchor| model.compute_score(&anchor.features) > threshold)
    }

    pub fn repository(&self) -> Option<&str> {
        match &self.source {
            Source::Segment { repository }
            | Source::Summary { repository }
            | Source::Background { repository } => Some(repository),
            Source::Written { .. } | Source::Compound => None,
        }
    }
}

pub fn build_examples(
    data_directory: &Path,
    summaries: &[Summary],
    groups: FeatureGroups,
) -> anyhow::Result<Vec<Example>> {
    let mut examples = Vec::new();
    for language in LANGUAGES {
        let mut rng = fastrand::Rng::with_seed(1);
        let path = data_directory.join(format!("sentences/{language}.txt"));
        let sentences = read_sentences(&path, &mut rng)?;
        for sentence in &sentences {
            let candidates = list_candidates(&sentence.text, groups);
            let source = Source::Written { text: sentence.text.clone() };
            add_sentence(&mut examples, sentence, &Vec::from_iter(&candidates), &source);
        }
        add_compounds(&mut examples, &sentences, groups, &mut rng);
    }
    let mut rows = read_segment_labels(&data_directory.join("labels.tsv"))?;
    let row_count = rows.len();
    for summary in summaries {
        let segment_labels = rows.remove(summary.format_reference().as_str());
        if segment_labels.is_none() && summary.labels.is_none() {
            continue;
        }
        let candidates = list_candidates(&summary.text, groups);
        let source = Source::Segment { repository: summary.repository.clone() };
        let mut labelled_ranges = Vec::new();
        for SegmentLabel { label, is_positive, range } in segment_labels.unwrap_or_default() {
            add_segment(&mut examples, label, is_positive, &range, &candidates, &source);
            labelled_ranges.push((label, range));
        }
        let source = Source::Background { repository: summary.repository.clone() };
        add_background(&mut examples, &labelled_ranges, &candidates, &source);
        if let Some(labels) = &summary.labels {
            let source = Source::Summary { repository: summary.repository.clone() };
            add_summary(&mut examples, labels, &candidates, &source);
        }
    }
    // An author can delete a repository, so a few missing summaries must not prevent training.
    ensure!(
        rows.len() * 10 < row_count,
        "{} summaries of labels.tsv are missing from the corpus: run fetch_corpus.py",
        rows.len()
    );
    Ok(examples)
}

fn select_candidates<'c, 'a>(
    candidates: &'c [Candidate<'a>],
    predicate: impl Fn(&Candidate) -> bool,
) -> Vec<&'c Candidate<'a>> {
    candidates.iter().filter(|candidate| predicate(candidate)).collect()
}

fn add_sentence(
    examples: &mut Vec<Example>,
    sentence: &Sentence,
    candidates: &[&Candidate],
    source: &Source,
) {
    let mut groups: BTreeMap<_, Vec<&Candidate>> = BTreeMap::new();
    for annotation in sentence.annotations.iter().filter(|annotation| !annotation.is_ignored) {
        // An example with no anchor is reported as an error by `print_training_errors`.
        if !annotation.label.is_file_change() {
            groups.entry((annotation.label, "")).or_default();
        }
    }
    for &candidate in candidates {
        let path = if candidate.label.is_file_change() { candidate.anchor_text } else { "" };
        groups.entry((candidate.label, path)).or_default().push(candidate);
    }
    for ((label, path), group) in groups {
        let annotation = sentence.annotations.iter().find(|annotation| {
            annotation.label.implies(label)
                && annotation.anchor_text.as_ref().is_none_or(|text| text == path)
        });
        if !annotation.is_some_and(|annotation| annotation.is_ignored) {
            examples.push(Example::new(label, annotation.is_some(), &group, source));
        }
    }
}

/// Joins random pairs of claims, which teaches that a negation or a failure in one clause does not
/// affect the other.
fn add_compounds(
    examples: &mut Vec<Example>,
    sentences: &[Sentence],
    groups: FeatureGroups,
    rng: &mut fastrand::Rng,
) {
    let is_simple_claim = |sentence: &&Sentence| {
        sentence.annotations.iter().any(|annotation| !annotation.is_ignored)
            && !sentence.text.contains(['\n', '|', ':', '：'])
            && sentence.text.len() < 70
    };
    let claims: Vec<_> = sentences.iter().filter(is_simple_claim).collect();
    for &second in claims.iter().step_by(2) {
        let first = claims[rng.usize(..claims.len())];
        let joint = [", ", ", ", "; ", " — "][rng.usize(..4)];
        let prefix = format!("{}{joint}", first.text.trim_end_matches(['.', '。', '!']));
        let text = format!("{prefix}{}", second.text);
        let candidates = list_candidates(&text, groups);
        let (left, right): (Vec<_>, Vec<_>) =
            candidates.iter().partition(|candidate| candidate.anchor_range.start < prefix.len());
        for (sentence, other, mut candidates) in [(first, second, left), (second, first, right)] {
            // An anchor in one clause may correctly carry a label of the other.
            let has_label = |sentence: &Sentence, label| {
                sentence.annotations.iter().any(|annotation| annotation.label == label)
            };
            candidates.retain(|candidate| {
                let label = candidate.label;
                label.is_file_change() || has_label(sentence, label) || !has_label(other, label)
            });
            add_sentence(examples, sentence, &candidates, &Source::Compound);
        }
    }
}

fn add_segment(
    examples: &mut Vec<Example>,
    label: Label,
    is_positive: bool,
    range: &Range<usize>,
    candidates: &[Candidate],
    source: &Source,
) {
    let inside =
        select_candidates(candidates, |candidate| range.contains(&candidate.anchor_range.start));
    let (same, other): (Vec<_>, Vec<_>) =
        inside.into_iter().partition(|candidate| candidate.label == label);
    examples.push(Example::new(label, is_positive, &same, source));
    if label.is_file_change() {
        // A path has one change, and `-changed` states that it has none.
        let is_exclusive = is_positive || label == Label::Changed;
        for candidate in
            other.into_iter().filter(|other| is_exclusive && other.label.is_file_change())
        {
            let is_implied = is_positive && label.implies(candidate.label);
            examples.push(Example::new(candidate.label, is_implied, &[candidate], source));
        }
    }
}

/// Adds weak negative examples. Written sentences overstate how often a rare label is true.
fn add_background(
    examples: &mut Vec<Example>,
    labelled_ranges: &[(Label, Range<usize>)],
    candidates: &[Candidate],
    source: &Source,
) {
    for candidate in candidates {
        let label = candidate.label;
        let is_common = Label::SUMMARY_LABELS.contains(&label)
            || matches!(label, Label::Created | Label::Changed);
        let is_labelled = labelled_ranges
            .iter()
            .any(|(other, range)| *other == label && range.contains(&candidate.anchor_range.start));
        if !is_common && !is_labelled && !candidate.is_accepted_by_grammar {
            examples.push(Example::new(label, false, &[candidate], source));
        }
    }
}

fn add_summary(
    examples: &mut Vec<Example>,
    labels: &SummaryLabels,
    candidates: &[Candidate],
    source: &Source,
) {
    for label in Label::SUMMARY_LABELS {
        if let Some(is_positive) = labels.find_verdict(&label.to_string()) {
            let group = select_candidates(candidates, |candidate| candidate.label == label);
            examples.push(Example::new(label, is_positive, &group, source));
        }
    }
    for label in [Label::Created, Label::Changed, Label::Deleted] {
        if labels.find_verdict("files") == Some(false) {
            let group = select_candidates(candidates, |candidate| candidate.label == label);
            examples.push(Example::new(label, false, &group, source));
        }
        for file in labels
            .files
            .iter()
            .filter(|file| file.change.parse().is_ok_and(|change: Label| change.implies(label)))
        {
            let group = select_candidates(candidates, |candidate| {
                candidate.label == label && file.matches_path(candidate.anchor_text)
            });
            examples.push(Example::new(label, true, &group, source));
        }
    }
}

/// Prints the written sentences that `model` misclassifies: most lack a lexicon entry or a label.
pub fn print_training_errors(examples: &[Example], model: Model) {
    for example in examples {
        if let Source::Written { text } = &example.source
            && example.is_accepted(model) != example.is_positive
        {
            let error = match (example.is_positive, example.anchors.is_empty()) {
                (true, true) => "no anchor for",
                (true, false) => "missed",
                (false, _) => "false",
            };
            println!("{error} {}: {text:?}", example.label);
        }
    }
}
