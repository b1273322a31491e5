//! `alibi show`.

use std::io::Write;
use std::path::Path;

use alibi_diff::{ProcessModel, RunAnalysis, RunTotals};
use alibi_engine::{Home, recovery};
use alibi_schemas::text::format_count;
use alibi_schemas::{RunPlan, RunSummary, Severity};
use alibi_view::describe;
use anyhow::Result;
use bytesize::ByteSize;
use serde::Serialize;

use crate::output;

#[derive(Serialize)]
struct RunOverview<'a> {
    #[serde(flatten)]
    summary: &'a RunSummary,
    #[serde(rename = "folder")]
    directory: &'a Path,
    totals: RunTotals,
    verdict: String,
    results: ResultsState,
    plan: &'a RunPlan,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum ResultsState {
    Collected,
    Recovered,
    Recoverable,
    None,
}

pub fn show_run(home: &Home, run: &str, json: bool) -> Result<()> {
    let directory = home.store.find_run(run)?;
    let mut analysis = RunAnalysis::from_run(directory.open()?)?;
    analysis.load_retests(&home.store)?;
    let results = if analysis.run.has_results() {
        ResultsState::Collected
    } else if directory.find_recovered().is_some() {
        ResultsState::Recovered
    } else if recovery::is_pending(home, &directory) {
        ResultsState::Recoverable
    } else {
        ResultsState::None
    };
    let report = analysis.compute_diff(&analysis.build_transcript()).report;
    let overview = RunOverview {
        summary: &analysis.run.summary(),
        directory: &directory.path,
        totals: analysis.model.compute_totals(),
        verdict: describe::format_conclusion(&report, Severity::Medium),
        results,
        plan: analysis.run.plan(),
    };
    let mut stdout = output::lock_stdout();
    if json {
        output::write_json(&mut stdout, &overview)?;
    } else {
        for (name, value) in list_fields(overview, &analysis.model) {
            writeln!(stdout, "{name:<10} {}", output::sanitize_line(&value))?;
        }
    }
    Ok(stdout.flush()?)
}

fn list_fields(overview: RunOverview<'_>, model: &ProcessModel) -> Vec<(&'static str, String)> {
    let RunOverview { summary, directory, totals, verdict, results, plan } = overview;
    let RunPlan { limits, workspace, .. } = plan;
    let name_suffix = summary.name.as_ref().map_or_default(|name| format!(" ({name})"));
    let detail = summary.ending.as_ref().and_then(|end| end.detail.as_ref());
    let detail_suffix = detail.map_or_default(|detail| format!(": {detail}"));
    let limits_text = format!(
        "{}, {} memory, {} disk, {}",
        format_count(limits.cpus, "CPU"),
        ByteSize(limits.memory),
        ByteSize(limits.disk),
        format_count(limits.processes, "process")
    );
    let workspace_text = format!(
        "{} ({}) from {}",
        format_count(workspace.file_count, "file"),
        ByteSize(workspace.bytes),
        workspace.source
    );
    let mut fields = vec![
        ("run", format!("{}{name_suffix}", summary.id)),
        ("command", describe::format_run_command(summary)),
        ("started", describe::format_local_time(summary.started)),
        ("duration", describe::format_duration(summary.updated.duration_since(summary.started))),
        ("status", format!("{}{detail_suffix}", summary.format_status())),
        ("verdict", verdict),
        ("machine", describe::format_machine(&plan.machine)),
        ("limits", limits_text),
        ("events", format!("{}, and {} lost", summary.event_count, totals.lost_event_count)),
        ("coverage", describe::format_coverage(plan)),
        ("processes", totals.process_count.to_string()),
        (
            "files",
            format!("{} read, {} changed", totals.read_file_count, totals.changed_file_count),
        ),
        ("network", format_count(totals.connection_count, "connection attempt")),
        ("stored in", directory.display().to_string()),
        ("workspace", workspace_text),
    ];
    fields.extend(describe::list_highlights(model));
    if let Some(rerun) = &plan.rerun {
        fields.push(("rerun of", rerun.original.run.clone()));
    } else if let (Some(parent), Some(_)) = (&plan.parent, &plan.retest) {
        fields.push(("retest of", parent.run.clone()));
    } else if let (Some(parent), Some(continuation)) = (&plan.parent, &plan.continuation) {
        fields.push(("continues", describe::format_continuation(parent, continuation)));
        fields.extend(
            describe::list_merge_conflicts(continuation).into_iter().map(|line| ("conflict", line)),
        );
        fields.extend(continuation.warnings.iter().map(|warning| ("caveat", warning.clone())));
    } else if let Some(parent) = &plan.parent {
        fields.push(("clone of", describe::format_parent(parent)));
        if !plan.machine.warm {
            fields.push(("caveat", describe::format_cold_clone_warning(parent)));
        }
    }
    match results {
        ResultsState::Recoverable => {
            fields.push(("results", "not collected; `alibi patch` recovers them".into()))
        }
        ResultsState::Recovered => fields.push(("results", "recovered after the run's end".into())),
        ResultsState::Collected | ResultsState::None => {}
    }
    if let Some(manifest) = &plan.manifest {
        fields.push(("manifest", describe::format_manifest(manifest)));
        for (name, directory) in &manifest.mounts {
            fields.push(("mount", format!("{name} = {directory}")));
        }
        if let Some(record) = &manifest.personal {
            fields.push(("personal", format!("{}, approved by {}", record.path, record.signer)));
            let files = record.files.keys().map(|path| format!("~/{path}"));
            let variables = record.env.iter().map(|(name, value)| format!("{name}={value}"));
            let rules = record.rules.split("\n[").map(|table| table.trim().replace('\n', " "));
            let rules = rules.filter(|table| !table.is_empty()).map(|table| format!("[{table}"));
            let lines = files.chain(variables).chain(rules).chain(record.notices.iter().cloned());
            fields.extend(lines.map(|line| ("personal", line)));
        }
    }
    for coverage_warning in &plan.coverage.caveats {
        fields.push(("caveat", coverage_warning.clone()));
    }
    for entry in &workspace.omitted {
        fields.push(("left out", format!("{} ({})", entry.path, entry.reason)));
    }
    fields
}
