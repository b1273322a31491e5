//! `alibi search`.

use std::collections::BTreeMap;

use alibi_diff::{RunAnalysis, has_transcript};
use alibi_recorder::{ResourceAccess, RunDirectory, RunMatch, RunStore};
use alibi_schemas::RunState;
use alibi_schemas::error::format_error_chain;
use alibi_schemas::text::format_count;
use alibi_view::{TextMatch, TextQuery};
use anyhow::{Context, Result};
use clap::Args;
use globset::{Glob, GlobBuilder, GlobSet, GlobSetBuilder};
use serde_json::json;

use crate::{exit_code, output};

/// For each run, without `--json`.
const MAX_RESOURCE_COUNT: usize = 5;

#[derive(Args)]
#[command(
    after_help = "Exit status: 0 a run matched, 1 no run matched, 2 error, 3 no run matched but some recordings are incomplete."
)]
pub struct SearchArguments {
    /// A glob that matches a full path, a path suffix, a parent directory, or a host; with --text, a phrase
    pattern: String,
    /// Match only paths
    #[arg(long, conflicts_with = "host")]
    path: bool,
    /// Match only hosts and addresses
    #[arg(long)]
    host: bool,
    /// Find the phrase in the model's reasoning, prompts, messages, calls and tool output
    #[arg(long, conflicts_with_all = ["path", "host"])]
    text: bool,
    /// Print JSON Lines, with every match
    #[arg(long)]
    json: bool,
}

pub fn search_runs(store: &RunStore, arguments: &SearchArguments) -> Result<u8> {
    if arguments.text {
        return search_transcripts(store, arguments);
    }
    let path_matcher = build_path_matcher(&arguments.pattern)?;
    let host_matcher = parse_glob(&normalize_host(&arguments.pattern))?.compile_matcher();
    let is_match = |resource: &str| {
        if resource.starts_with('/') {
            !arguments.host && path_matcher.is_match(resource)
        } else {
            !arguments.path && host_matcher.is_match(normalize_host(resource))
        }
    };

    let mut stdout = output::lock_stdout();
    let mut rows = Vec::new();
    let mut warnings = Vec::new();
    let mut has_match = false;
    store.search_runs(is_match, |RunMatch { run, accesses, warning }| -> Result<()> {
        let label = run.name.as_ref().unwrap_or(&run.id);
        if accesses.is_empty() {
            if let Some(warning) = warning {
                warnings.push(format!("{label}: {warning}"));
            }
            return Ok(());
        }
        has_match = true;
        if arguments.json {
            let line = json!({"run": run.id, "name": run.name, "touches": accesses});
            output::ignore_broken_pipe(output::write_json(&mut stdout, &line))?;
        } else {
            rows.extend(format_rows(label, &accesses));
        }
        Ok(())
    })?;
    let write_result = output::write_table(&mut stdout, &rows);
    output::finish_output(&mut stdout, write_result)?;
    if !has_match && !arguments.json && !arguments.pattern.contains(['/', '.', '*']) {
        output::print_status("no path or host matches; --text searches reasoning and transcripts");
    }
    Ok(report_outcome(has_match, &warnings))
}

fn search_transcripts(store: &RunStore, arguments: &SearchArguments) -> Result<u8> {
    let query = TextQuery::new(&arguments.pattern).context("the phrase is blank, or too long")?;
    let mut stdout = output::lock_stdout();
    let mut rows = Vec::new();
    let mut warnings = Vec::new();
    let mut has_match = false;
    for run in store.list_directories()?.iter().rev() {
        let label = run.name.as_ref().unwrap_or(&run.id);
        let (matches, warning) = find_text_matches(run, &query)
            .unwrap_or_else(|error| (Vec::new(), Some(format_error_chain(&error))));
        if matches.is_empty() {
            warnings.extend(warning.map(|warning| format!("{label}: {warning}")));
            continue;
        }
        has_match = true;
        if arguments.json {
            let matches = matches.iter().map(|TextMatch { kind, call_id, seq, excerpt }| {
                json!({"kind": kind, "call": call_id, "seq": seq, "excerpt": excerpt})
            });
            let line = json!({"run": run.id, "name": run.name, "matches": Vec::from_iter(matches)});
            output::ignore_broken_pipe(output::write_json(&mut stdout, &line))?;
        } else {
            rows.extend(format_text_rows(label, matches));
        }
    }
    let write_result = output::write_table(&mut stdout, &rows);
    output::finish_output(&mut stdout, write_result)?;
    Ok(report_outcome(has_match, &warnings))
}

/// Returns the matches in `run`, and why they may be incomplete.
fn find_text_matches(
    run: &RunDirectory,
    query: &TextQuery,
) -> alibi_recorder::Result<(Vec<TextMatch>, Option<String>)> {
    let reader = run.open()?;
    let state_warning = match reader.state() {
        RunState::Ended => None,
        RunState::Live => Some("it is still running".to_owned()),
        RunState::Abandoned | RunState::Damaged => Some("its record may be incomplete".to_owned()),
    };
    if !has_transcript(&reader)? {
        return Ok((Vec::new(), state_warning));
    }
    let analysis = RunAnalysis::from_run(reader)?;
    let mut transcript = analysis.build_transcript();
    analysis.load_turns(&mut transcript);
    let lacks_bodies = transcript.model_traffic.lacks_bodies;
    let warning = state_warning
        .or_else(|| transcript.warnings.first().cloned())
        .or_else(|| lacks_bodies.then(|| "its model traffic was left out or deleted".into()));
    Ok((query.find_matches(&transcript), warning))
}

fn format_text_rows(run_label: &str, matches: Vec<TextMatch>) -> Vec<[String; 4]> {
    let omitted_count = matches.len().saturating_sub(MAX_RESOURCE_COUNT);
    let mut rows = Vec::new();
    for TextMatch { kind, call_id, excerpt, .. } in matches.into_iter().take(MAX_RESOURCE_COUNT) {
        rows.push([run_label.into(), kind.into(), call_id.unwrap_or_default(), excerpt]);
    }
    if omitted_count > 0 {
        let note = format!("and {omitted_count} more");
        rows.push([run_label.into(), String::new(), String::new(), note]);
    }
    rows
}

/// Prints the first of `warnings`, and returns the exit code.
fn report_outcome(has_match: bool, warnings: &[String]) -> u8 {
    if let Some(warning) = warnings.first() {
        let runs = format_count(warnings.len(), "run");
        output::print_status(&format!("cannot tell for {runs}, such as {warning}"));
    }
    if has_match {
        exit_code::SUCCESS
    } else if warnings.is_empty() {
        exit_code::NEGATIVE_RESULT
    } else {
        exit_code::INCONCLUSIVE
    }
}

fn parse_glob(pattern: &str) -> alibi_view::Result<Glob> {
    Ok(GlobBuilder::new(pattern).literal_separator(true).empty_alternates(true).build()?)
}

/// Matches the paths that `pattern` names, and everything below them.
fn build_path_matcher(pattern: &str) -> alibi_view::Result<GlobSet> {
    let prefix = if pattern.starts_with('/') { "" } else { "**/" };
    let path = pattern.trim_start_matches("./").trim_end_matches('/');
    Ok(GlobSetBuilder::new()
        .add(parse_glob(&format!("{prefix}{path}"))?)
        .add(parse_glob(&format!("{prefix}{path}/**"))?)
        .build()?)
}

fn normalize_host(host: &str) -> String {
    host.trim_end_matches('.').to_lowercase()
}

/// Returns a row for each resource that the run accessed.
fn format_rows(run_label: &str, accesses: &[ResourceAccess]) -> Vec<[String; 3]> {
    let mut operations_by_resource = BTreeMap::<_, Vec<_>>::new();
    for access in accesses {
        operations_by_resource.entry(&access.subject).or_default().push(&*access.operation);
    }
    let mut rows = Vec::new();
    for (resource, operations) in operations_by_resource.iter().take(MAX_RESOURCE_COUNT) {
        rows.push([run_label.into(), operations.join(", "), resource.to_string()]);
    }
    if operations_by_resource.len() > MAX_RESOURCE_COUNT {
        let omitted_count = operations_by_resource.len() - MAX_RESOURCE_COUNT;
        rows.push([run_label.into(), String::new(), format!("and {omitted_count} more")]);
    }
    rows
}
