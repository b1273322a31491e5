//! Compares methods by cross-validation. No repository is in both a training and a test fold.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use alibi_claims::classifier::{FeatureGroups, Model};

use crate::corpus::Summary;
use crate::dataset::{Example, Source, build_examples};
use crate::evaluate::{Confusion, Report};
use crate::optimizer::fit_weights;

const FOLD_COUNT: usize = 4;

/// One model for each fold, trained without that fold's repositories.
pub struct FoldModels<'a> {
    folds: BTreeMap<&'a str, usize>,
    weights: Vec<Vec<u8>>,
}

impl<'a> FoldModels<'a> {
    pub fn fit(examples: &[Example], summaries: &'a [Summary]) -> Self {
        let repositories: BTreeSet<_> =
            summaries.iter().map(|summary| &*summary.repository).collect();
        let folds: BTreeMap<_, _> = repositories.into_iter().zip((0..FOLD_COUNT).cycle()).collect();
        let fit_fold = |fold| {
            let is_training =
                |example: &&Example| example.repository().is_none_or(|name| folds[name] != fold);
            fit_weights(&Vec::from_iter(examples.iter().filter(is_training)))
        };
        let weights = (0..FOLD_COUNT).map(fit_fold).collect();
        Self { folds, weights }
    }

    /// Returns the model that was not trained on `repository`.
    pub fn get_model(&self, repository: &str) -> Model<'_> {
        Model::from_bytes(&self.weights[self.folds[repository]])
    }
}

pub fn compare_methods(data_directory: &Path, summaries: &[Summary]) -> anyhow::Result<()> {
    for (method, groups) in [
        ("both", FeatureGroups::ALL),
        ("n-grams", FeatureGroups { ngrams: true, concepts: false }),
        ("concepts", FeatureGroups { ngrams: false, concepts: true }),
    ] {
        let examples = build_examples(data_directory, summaries, groups)?;
        let is_built_in = groups.ngrams && groups.concepts;
        let mut scores = BTreeMap::new();
        let mut report = Report::new(false);
        let models = FoldModels::fit(&examples, summaries);
        for example in &examples {
            if let Some(repository) = example.repository() {
                let is_accepted = example.is_accepted(models.get_model(repository));
                record_outcome(&mut scores, example, is_accepted);
            }
        }
        // Extraction always computes every feature group; a model ignores those it lacks.
        for summary in summaries {
            report.add_summary(summary, models.get_model(&summary.repository));
        }
        if is_built_in {
            scores.iter().for_each(|(label, confusion)| println!("{label:<19} {confusion}"));
            report.print_table();
            print_grammar_scores(&examples);
        }
        println!("{method:<9} segments  {}", scores.get("all").copied().unwrap_or_default());
        println!("{method:<9} summaries {}", report.compute_total());
    }
    Ok(())
}

fn print_grammar_scores(examples: &[Example]) {
    let mut scores = BTreeMap::new();
    for example in examples {
        let is_accepted = example.anchors.iter().any(|anchor| anchor.is_accepted_by_grammar);
        record_outcome(&mut scores, example, is_accepted);
    }
    println!("grammar   segments  {}", scores.get("all").copied().unwrap_or_default());
}

fn record_outcome(scores: &mut BTreeMap<String, Confusion>, example: &Example, is_accepted: bool) {
    if let Source::Segment { .. } = example.source {
        for row in [example.label.to_string(), "all".to_owned()] {
            scores.entry(row).or_default().add_outcome(example.is_positive, is_accepted);
        }
    }
}
