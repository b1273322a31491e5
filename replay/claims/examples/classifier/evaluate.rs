//! Scores the confident claims against labelled summaries. Each kind counts once for a summary.

use std::collections::BTreeMap;
use std::fmt;

use alibi_claims::classifier::{Label, Model};
use alibi_claims::{Claim, ClaimKind, FileChange, extract_claims_with};

use crate::corpus::{Summary, SummaryLabels};

#[derive(Clone, Copy, Default)]
pub struct Confusion {
    true_positive_count: usize,
    false_positive_count: usize,
    false_negative_count: usize,
}

impl Confusion {
    pub fn add_outcome(&mut self, is_expected: bool, is_found: bool) {
        self.true_positive_count += usize::from(is_expected && is_found);
        self.false_positive_count += usize::from(!is_expected && is_found);
        self.false_negative_count += usize::from(is_expected && !is_found);
    }
}

impl fmt::Display for Confusion {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let correct = self.true_positive_count;
        let format_ratio = |total: usize| match total {
            0 => "-".to_owned(),
            _ => format!("{correct}/{total} {:5.1}%", 100.0 * correct as f64 / total as f64),
        };
        let recall = format_ratio(correct + self.false_negative_count);
        let precision = format_ratio(correct + self.false_positive_count);
        write!(formatter, "recall {recall:>17}  precision {precision:>17}")
    }
}

pub struct Report {
    /// By language and kind.
    rows: BTreeMap<(String, &'static str), Confusion>,
    lists_errors: bool,
}

impl Report {
    pub fn new(lists_errors: bool) -> Self {
        Self { rows: BTreeMap::new(), lists_errors }
    }

    pub fn add_summary(&mut self, summary: &Summary, model: Model) {
        let Some(labels) = &summary.labels else { return };
        let claims = extract_claims_with(&summary.text, model);
        for kind in Label::iter_summary_kinds().chain(["test_count", "files"]) {
            let Some(is_expected) = labels.find_verdict(kind) else { continue };
            let found = claims.iter().find(|claim| is_instance(claim, kind, labels));
            for language in [&labels.language, "all"] {
                for row in [kind, "all"] {
                    let confusion = self.rows.entry((language.to_owned(), row)).or_default();
                    confusion.add_outcome(is_expected, found.is_some());
                }
            }
            if self.lists_errors && is_expected != found.is_some() {
                match found {
                    Some(claim) => println!("false {kind}: {:?}", claim.quote),
                    None => println!("missed {kind}: {:?}", summary.text),
                }
            }
        }
    }

    pub fn print_table(&self) {
        for ((language, kind), confusion) in &self.rows {
            println!("{language:<4} {kind:<14} {confusion}");
        }
    }

    pub fn compute_total(&self) -> Confusion {
        self.rows.get(&("all".to_owned(), "all")).copied().unwrap_or_default()
    }
}

/// If the summary has file labels, a `files` claim must name one of the labelled paths.
fn is_instance(claim: &Claim, kind: &str, labels: &SummaryLabels) -> bool {
    claim.is_confident
        && claim.kind.name() == kind
        && match claim.kind {
            ClaimKind::File { change: FileChange::Unchanged, .. } => false,
            ClaimKind::File { path, .. } => {
                labels.files.is_empty() || labels.files.iter().any(|file| file.matches_path(path))
            }
            _ => true,
        }
}
