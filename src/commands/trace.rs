//! `alibi trace`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use alibi_diff::RunAnalysis;
use alibi_recorder::{RunDirectory, RunStore};
use alibi_schemas::text::escape_control_characters;
use alibi_schemas::{TokenUsage, TraceItem, TurnItem};
use alibi_secrets::redact_and_truncate;
use alibi_trace::{ModelTurn, ParsedTurn, ReadOptions, TurnPosition, read_trace_file_with};
use alibi_view::explanation::explain_step;
use alibi_view::{AnalyzedRun, describe};
use anyhow::{Context, Result, ensure};
use clap::Args;

use crate::{explanation_report, output};

const MAX_ITEM_TEXT_LENGTH: usize = 300;
/// Has room for [`MAX_ITEM_TEXT_LENGTH`] characters, and for the rest of a credential among them.
const MAX_KEPT_TEXT_BYTES: usize = 2048;
const MAX_UNKNOWN_KIND_COUNT: usize = 20;

#[derive(Args)]
pub struct TraceArguments {
    /// A trace file or directory. If there is none of that name, a recorded run
    #[arg(value_name = "FILE|RUN")]
    source: PathBuf,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
    /// Also print the model's reasoning and token counts in JSON; the text always has them
    #[arg(long, requires = "json")]
    reasoning: bool,
    /// Print each text in full
    #[arg(long, conflicts_with = "json")]
    full: bool,
    /// Print the reasoning before this tool call of a run, the prompt, and what was just read
    #[arg(long, value_name = "CALL", conflicts_with = "json")]
    why: Option<String>,
}

impl TraceArguments {
    fn includes_turns(&self) -> bool {
        !self.json || self.reasoning
    }
}

pub fn print_trace(store: &RunStore, arguments: &TraceArguments) -> Result<()> {
    let source = &arguments.source;
    let is_file = source.exists() && arguments.why.is_none();
    match source.to_str().filter(|_| !is_file).map(|query| store.find_run(query)) {
        Some(Ok(directory)) => print_run_transcript(&directory, arguments),
        Some(Err(error)) if arguments.why.is_some() => Err(error).context("--why needs a run"),
        Some(Err(error @ alibi_recorder::Error::Ambiguous { .. })) => Err(error.into()),
        _ => print_trace_file(source, arguments),
    }
}

/// Prints every valid item before it returns the error for calls in an unsupported format.
fn print_trace_file(path: &Path, arguments: &TraceArguments) -> Result<()> {
    let max_bytes = (!arguments.json && !arguments.full).then_some(MAX_KEPT_TEXT_BYTES);
    let options = ReadOptions {
        reads_turns: arguments.includes_turns(),
        max_output_bytes: max_bytes,
        max_reasoning_bytes: max_bytes,
    };
    let trace = read_trace_file_with(path, options)?;
    let turns = trace.turns.iter().map(|ParsedTurn { turn, start_index, item_indexes }| {
        (*item_indexes.first().unwrap_or(start_index), turn)
    });
    let items = trace.items.iter().map(|located_item| &located_item.item);
    TracePrinter { arguments, shows_call_ids: false }.print_items(items, turns.collect())?;
    print_unknown_records(&trace.unknown_record_counts);
    for warning in trace.list_warnings(&path.to_string_lossy()) {
        output::print_status(&warning);
    }
    Ok(trace.check_all_calls_read(path)?)
}

fn print_run_transcript(directory: &RunDirectory, arguments: &TraceArguments) -> Result<()> {
    let analysis = RunAnalysis::from_run(directory.open()?)?;
    let mut transcript = analysis.build_transcript();
    for warning in &transcript.warnings {
        output::print_status(warning);
    }
    let label = analysis.run.summary().label().to_owned();
    ensure!(transcript.is_readable, "the run {label} has no readable trace and no model traffic");
    if let Some(call_id) = &arguments.why {
        let mut run = AnalyzedRun::from_transcript(analysis, transcript);
        run.load_turns();
        let steps = run.list_steps();
        let step_index = (steps.iter())
            .position(|step| step.as_call().is_some_and(|call| call.id == *call_id))
            .with_context(|| {
                format!("the run {label} has no call `{call_id}`; `alibi trace {label}` lists them")
            })?;
        let mut stdout = output::lock_stdout();
        let explanation = explain_step(&steps, step_index);
        explanation_report::write_sections(&mut stdout, &explanation, arguments.full)?;
        return Ok(stdout.flush()?);
    }
    if arguments.includes_turns() {
        analysis.load_turns(&mut transcript);
    }
    let entries = &transcript.entries;
    let turns = transcript.turns.iter().flatten().map(|turn| match turn.position {
        TurnPosition::Entry(index) => (index, &turn.turn),
        TurnPosition::Event(seq) => {
            (entries.partition_point(|entry| entry.seq <= Some(seq)), &turn.turn)
        }
    });
    let items = entries.iter().map(|entry| &entry.item);
    TracePrinter { arguments, shows_call_ids: true }.print_items(items, turns.collect())?;
    print_unknown_records(&transcript.unknown_record_counts);
    Ok(())
}

struct TracePrinter<'a> {
    arguments: &'a TraceArguments,
    /// `alibi rewind` takes the call ids of a run.
    shows_call_ids: bool,
}

impl TracePrinter<'_> {
    /// Each of `turns` has the index of its first item. Its reasoning precedes that item, and its
    /// token counts follow it.
    fn print_items<'a>(
        &self,
        items: impl Iterator<Item = &'a TraceItem>,
        mut turns: Vec<(usize, &ModelTurn)>,
    ) -> io::Result<()> {
        let stdout = &mut output::lock_stdout();
        turns.sort_by_key(|(item_index, _)| *item_index);
        let mut remaining_turns = turns.iter().peekable();
        for (item_index, item) in items.map(Some).chain([None]).enumerate() {
            let mut pending_usage = None;
            while let Some((_, turn)) = remaining_turns.next_if(|turn| turn.0 <= item_index) {
                self.write_usage(stdout, std::mem::replace(&mut pending_usage, turn.usage))?;
                self.write_reasoning(stdout, turn)?;
            }
            if let Some(item) = item {
                self.write_item(stdout, item)?;
            }
            self.write_usage(stdout, pending_usage)?;
        }
        let usages = turns.iter().filter_map(|(_, turn)| turn.usage);
        if !self.arguments.json && usages.clone().count() > 1 {
            self.write_line(stdout, "total", &format!("tokens: {}", usages.sum::<TokenUsage>()))?;
        }
        stdout.flush()
    }

    fn write_item(&self, writer: &mut impl Write, item: &TraceItem) -> io::Result<()> {
        if self.arguments.json {
            return output::write_json(writer, item);
        }
        let (label, text) = describe::format_item(item);
        match item {
            TraceItem::ToolCall(call) if self.shows_call_ids => {
                self.write_line(writer, label, &format!("[{}] {text}", call.id))
            }
            _ => self.write_line(writer, label, &text),
        }
    }

    fn write_reasoning(&self, writer: &mut impl Write, turn: &ModelTurn) -> io::Result<()> {
        if self.arguments.json {
            for block in &turn.reasoning {
                output::write_json(writer, &TurnItem::Reasoning(block.clone()))?;
            }
        } else if let Some(text) = turn.format_reasoning() {
            self.write_line(writer, "reasoning", &text)?;
        }
        Ok(())
    }

    fn write_usage(&self, writer: &mut impl Write, usage: Option<TokenUsage>) -> io::Result<()> {
        match usage {
            Some(usage) if self.arguments.json => {
                output::write_json(writer, &TurnItem::Usage(usage))
            }
            Some(usage) => self.write_line(writer, "tokens", &usage.to_string()),
            None => Ok(()),
        }
    }

    fn write_line(&self, writer: &mut impl Write, label: &str, text: &str) -> io::Result<()> {
        let max_length = if self.arguments.full { usize::MAX } else { MAX_ITEM_TEXT_LENGTH };
        let text = redact_and_truncate(text, max_length);
        writeln!(
            writer,
            "{:<10} {}",
            output::sanitize_line(label),
            escape_control_characters(&text)
        )
    }
}

pub fn print_unknown_records(counts_by_kind: &BTreeMap<String, usize>) {
    let counts: Vec<_> = counts_by_kind
        .iter()
        .take(MAX_UNKNOWN_KIND_COUNT)
        .map(|(kind, count)| format!("{count} × {kind}"))
        .collect();
    if !counts.is_empty() {
        output::print_status(&format!(
            "the trace has records of unknown types: {}",
            counts.join(", ")
        ));
    }
}
