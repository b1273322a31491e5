//! Trains and evaluates the claim classifier. See the crate's README for the data formats.

#![expect(clippy::print_stdout, reason = "this program's reports are its output")]

mod corpus;
mod dataset;
mod evaluate;
mod labels;
mod optimizer;
mod sentences;
mod validate;

use std::path::Path;
use std::time::Instant;

use alibi_claims::classifier::{FeatureGroups, Model, list_candidates};
use alibi_claims::extract_claims_with;
use anyhow::bail;
use validate::FoldModels;

const USAGE: &str = "usage: classifier COMMAND DIRECTORY
  evaluate        recall and precision on DIRECTORY/summaries.jsonl
  errors          the same, listing each miss and each false claim
  train           fit the model and write data/weights.bin
  cross-validate  compare methods, with folds split by repository
  extract         print every claim in those summaries
  score           print each candidate's cross-validated score, to select segments for labelling";

fn main() -> anyhow::Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [command, directory] = &arguments[..] else { bail!(USAGE) };
    let directory = Path::new(directory);
    let data_directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("data");
    let weights_path = data_directory.join("weights.bin");
    match command.as_str() {
        "evaluate" | "errors" => {
            let mut report = evaluate::Report::new(command == "errors");
            let weights = fs_err::read(weights_path)?;
            for summary in corpus::read_summaries(directory)? {
                report.add_summary(&summary, Model::from_bytes(&weights));
            }
            report.print_table();
        }
        "train" => {
            let summaries = corpus::read_summaries(directory)?;
            let examples =
                dataset::build_examples(&data_directory, &summaries, FeatureGroups::ALL)?;
            let weights = optimizer::fit_weights(&Vec::from_iter(&examples));
            dataset::print_training_errors(&examples, Model::from_bytes(&weights));
            println!("{} examples, {} bytes of weights", examples.len(), weights.len());
            fs_err::write(weights_path, weights)?;
        }
        "cross-validate" => {
            let summaries = corpus::read_summaries(directory)?;
            validate::compare_methods(&data_directory, &summaries)?;
        }
        "extract" => {
            let summaries = corpus::read_summaries(directory)?;
            print_claims(&summaries, Model::from_bytes(&fs_err::read(weights_path)?));
        }
        "score" => {
            let summaries = corpus::read_summaries(directory)?;
            let examples =
                dataset::build_examples(&data_directory, &summaries, FeatureGroups::ALL)?;
            print_scores(&summaries, &FoldModels::fit(&examples, &summaries));
        }
        _ => bail!(USAGE),
    }
    Ok(())
}

fn print_claims(summaries: &[corpus::Summary], model: Model) {
    let start = Instant::now();
    let claims: Vec<_> =
        summaries.iter().map(|summary| extract_claims_with(&summary.text, model)).collect();
    let elapsed = start.elapsed();
    for (index, claims) in claims.iter().enumerate() {
        claims.iter().for_each(|claim| println!("{index}\t{:?}\t{:?}", claim.kind, claim.quote));
    }
    println!("{} summaries in {elapsed:?}", summaries.len());
}

/// Prints the summary index, label, score, grammar verdict, anchor range, segment range and
/// confidence threshold of each candidate that the model or the grammar finds plausible.
fn print_scores(summaries: &[corpus::Summary], models: &FoldModels) {
    const MIN_SCORE: f32 = -7.0;
    for (index, summary) in summaries.iter().enumerate() {
        let model = models.get_model(&summary.repository);
        for candidate in list_candidates(&summary.text, FeatureGroups::ALL) {
            let score = model.compute_score(&candidate.features);
            if score > MIN_SCORE || candidate.is_accepted_by_grammar {
                println!(
                    "{index}\t{}\t{score:.2}\t{}\t{:?}\t{:?}\t{}",
                    candidate.label,
                    candidate.is_accepted_by_grammar,
                    candidate.anchor_range,
                    candidate.segment_range,
                    candidate.confidence_threshold,
                );
            }
        }
    }
}
