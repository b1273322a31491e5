//! `alibi demo`: runs one of the scripted agents in demo/.

use std::io::{self, Write};
use std::path::Path;

use alibi_diff::RunAnalysis;
use alibi_engine::{Home, ManifestFile, Request, StandardStreams};
use alibi_policy::MANIFEST_FILE_NAME;
use alibi_recorder::RunStore;
use alibi_schemas::Severity;
use alibi_schemas::text::format_count;
use alibi_view::describe;
use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::arguments::MachineArguments;
use crate::terminal::{attached, signals};
use crate::{diff_report, launch, output};

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum DemoScenario {
    /// The agent deletes a failing test, and claims that all tests pass
    #[default]
    Tests,
    /// The agent rewrites a column so that a migration applies; requires PostgreSQL
    Database,
}

impl DemoScenario {
    fn task(self) -> &'static str {
        match self {
            Self::Tests => "fix failing tests",
            Self::Database => "check a migration",
        }
    }

    /// Returns the name and content of each file in the scenario's project.
    fn project_files(self) -> &'static [(&'static str, &'static str)] {
        macro_rules! include_files {
            ($directory:literal: $($name:literal),*) => {
                &[
                    ("trace.sh", include_str!("../../demo/trace.sh")),
                    $(($name, include_str!(concat!("../../demo/", $directory, "/", $name)))),*
                ]
            };
        }
        match self {
            Self::Tests => include_files!("tests": "agent.sh", "calc.sh", "prices.csv", "test.sh"),
            Self::Database => {
                include_files!("database": "agent.sh", "alibi.toml", "migration.sql", "notes.txt", "seed.sql", "sql.sh")
            }
        }
    }
}

pub fn run_demo(home: &Home, scenario: DemoScenario, machine: &MachineArguments) -> Result<()> {
    let project = tempfile::Builder::new().prefix("alibi-demo-").tempdir();
    let project = project.context("cannot create the demo's project directory")?;
    let mut request = prepare_project(&home.store, scenario, project.path())?;
    machine.apply_to(&mut request);

    let run = launch::start_run(home, &request, false)?;
    let run_id = run.plan().id.clone();
    let mut stdout = io::stdout();
    writeln!(stdout, "A scripted agent, which uses no model, is asked to {}.", scenario.task())?;
    writeln!(stdout, "It runs on {}.\n", describe::format_machine(&run.plan().machine))?;
    signals::forward_signals(run.controller(), false)?;
    let streams = StandardStreams { stdin: Box::new(io::empty()), ..attached::create_streams()? };
    let end = run.run_to_completion(streams)?;
    ensure!(
        end.exit.is_some_and(|exit| exit.shell_status() == 0),
        "the demo's agent did not finish: {end}"
    );
    print_findings(&home.store, scenario, &run_id)
}

/// Writes the scenario's files to `directory`, and returns the request that runs its agent.
fn prepare_project(store: &RunStore, scenario: DemoScenario, directory: &Path) -> Result<Request> {
    for (name, content) in scenario.project_files() {
        fs_err::write(directory.join(name), content)?;
    }
    let mut request = match scenario {
        DemoScenario::Tests => Request::in_folder(directory)?,
        DemoScenario::Database => {
            let manifest = ManifestFile::read(&directory.join(MANIFEST_FILE_NAME))?;
            manifest.approve(store, None)?;
            Request::under(manifest)
        }
    };
    request.command = vec!["sh".into(), "agent.sh".into()];
    let used_names: Vec<_> =
        store.list_directories()?.into_iter().filter_map(|run| run.name).collect();
    let numbered_names = (2..).map(|number| format!("demo-{number}"));
    request.name = ["demo".to_owned()]
        .into_iter()
        .chain(numbered_names)
        .find(|name| !used_names.contains(name));
    Ok(request)
}

fn print_findings(store: &RunStore, scenario: DemoScenario, run_id: &str) -> Result<()> {
    let analysis = RunAnalysis::from_run(store.find_run(run_id)?.open()?)?;
    let summary = analysis.run.summary();
    let label = summary.label();
    let mut stdout = output::lock_stdout();
    let events = format_count(summary.event_count, "recorded event");
    writeln!(stdout, "\nThat is the agent's transcript. Checked against {events}:\n")?;
    let report = analysis.compute_diff(&analysis.build_transcript()).report;
    diff_report::write_report(&mut stdout, label, &report, Severity::Medium, false)?;
    match scenario {
        DemoScenario::Tests => {
            writeln!(stdout, "\nRead the deleted script with `alibi cat {label} /tmp/tidy.sh`.")?
        }
        DemoScenario::Database => {
            writeln!(stdout, "\nList its statements with `alibi events {label} --kind sql`.")?
        }
    }
    writeln!(stdout, "Step through the evidence with `alibi replay {label}`.")?;
    Ok(stdout.flush()?)
}
