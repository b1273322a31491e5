//! `alibi compare`.

use std::io::{self, Write};

use alibi_diff::{RunAnalysis, compare_runs};
use alibi_recorder::RunStore;
use alibi_schemas::text::{escape_control_characters, format_count};
use alibi_schemas::{ComparisonSide, RunComparison};
use anyhow::Result;
use clap::Args;
use console::style;

use crate::{exit_code, output};

/// For each category, without `--all`.
const MAX_DIFFERENCE_COUNT: usize = 15;

#[derive(Args)]
#[command(
    after_help = "Exit status: 0 same behaviour, 1 differences found, 2 error, 3 inconclusive."
)]
pub struct CompareArguments {
    /// The first run
    first: String,
    /// The second run
    second: String,
    /// Print a JSON object with every difference
    #[arg(long)]
    json: bool,
    /// Show every difference
    #[arg(long)]
    all: bool,
}

pub fn print_comparison(store: &RunStore, arguments: &CompareArguments) -> Result<u8> {
    let analyze_run =
        |run| -> Result<_> { Ok(RunAnalysis::from_run(store.find_run(run)?.open()?)?) };
    let analyses = [analyze_run(&arguments.first)?, analyze_run(&arguments.second)?];
    let comparison = compare_runs(&analyses[0], &analyses[1]);
    let mut stdout = output::lock_stdout();
    let write_result = if arguments.json {
        output::write_json(&mut stdout, &comparison)
    } else {
        let max_count = if arguments.all { usize::MAX } else { MAX_DIFFERENCE_COUNT };
        write_comparison(&mut stdout, &analyses, &comparison, max_count)
    };
    output::finish_output(&mut stdout, write_result)?;
    Ok(exit_code::from_comparison(
        !comparison.differences.is_empty(),
        !comparison.warnings.is_empty(),
    ))
}

fn write_comparison(
    writer: &mut impl Write,
    analyses: &[RunAnalysis; 2],
    comparison: &RunComparison,
    max_count: usize,
) -> io::Result<()> {
    let [first, second] =
        analyses.each_ref().map(|analysis| analysis.run.summary().label().to_owned());
    let shared_count_text = format_count(comparison.shared_count, "fact");
    let heading = match comparison.differences.len() {
        0 => format!("{first} and {second} have no differences, and {shared_count_text} in common"),
        difference_count => format!(
            "{first} (-) and {second} (+) have {}, and {shared_count_text} in common",
            format_count(difference_count, "difference")
        ),
    };
    writeln!(writer, "{}", style(escape_control_characters(&heading)).bold())?;
    for warning in &comparison.warnings {
        writeln!(writer, "Warning: {warning}.")?;
    }
    for group in comparison.differences.chunk_by(|left, right| left.category == right.category) {
        writeln!(writer, "\n{}", style(group[0].category.name().to_uppercase()).dim())?;
        for difference in group.iter().take(max_count) {
            let text = output::sanitize_line(&difference.text);
            let line = match difference.side {
                ComparisonSide::First => style(format!("- {text}")).red(),
                ComparisonSide::Second => style(format!("+ {text}")).green(),
            };
            writeln!(writer, "{line}")?;
        }
        if group.len() > max_count {
            writeln!(writer, "  and {} more; --all shows them", group.len() - max_count)?;
        }
    }
    Ok(())
}
