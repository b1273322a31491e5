//! `alibi policy`.

use std::io::Write;
use std::path::PathBuf;

use alibi_engine::{
    ManifestFile, add_live_rule, set_policy, suggest_rule_for_event, suggest_rules,
};
use alibi_recorder::{RunReader, RunStore};
use alibi_schemas::RunState;
use anyhow::{Result, ensure};
use clap::Subcommand;

use crate::approval::approve_manifest;
use crate::output;

const POLICY_UPDATED_MESSAGE: &str = "the new rules are active";

#[derive(Subcommand)]
pub enum PolicyCommand {
    /// Replace a live run's hosts, and `allow` and `ask` lists. Any other manifest change is rejected
    Set {
        run: String,
        /// The updated manifest
        file: PathBuf,
        /// Sign the manifest's current content without prompting
        #[arg(long)]
        approve: bool,
        /// An SSH key to sign with, instead of alibi's own
        #[arg(long, env = "ALIBI_KEY", value_name = "FILE")]
        key: Option<PathBuf>,
    },
    /// Add the narrowest rule that allows a denied request to a live run
    Allow {
        run: String,
        /// The sequence number (`seq`) of the denial event
        event: u64,
        /// Sign the new rules without prompting
        #[arg(long)]
        approve: bool,
        /// An SSH key to sign with, instead of alibi's own
        #[arg(long, env = "ALIBI_KEY", value_name = "FILE")]
        key: Option<PathBuf>,
    },
    /// Print the rules that would have allowed a run's denied requests
    Suggest { run: String },
}

pub fn run_subcommand(store: &RunStore, command: PolicyCommand) -> Result<()> {
    match command {
        PolicyCommand::Set { run, file, approve, key } => {
            let run = store.find_run(&run)?;
            let manifest = ManifestFile::read(&file)?;
            approve_manifest(store, &manifest, approve, key.as_deref())?;
            set_policy(&run, &manifest)?;
            output::print_status(POLICY_UPDATED_MESSAGE);
        }
        PolicyCommand::Allow { run, event, approve, key } => {
            let run = store.find_run(&run)?;
            let rule = suggest_rule_for_event(&run.open()?, event)?;
            writeln!(std::io::stderr(), "{rule}")?;
            ensure!(
                approve
                    || output::prompt_yes_no("\nThe sandbox chose this host and path. Allow it?")?,
                "the rule was not added; confirm it on a terminal, or use --approve"
            );
            add_live_rule(store, &run, &rule, key.as_deref())?;
            output::print_status(POLICY_UPDATED_MESSAGE);
        }
        PolicyCommand::Suggest { run } => print_suggested_rules(&store.find_run(&run)?.open()?)?,
    }
    Ok(())
}

fn print_suggested_rules(run: &RunReader) -> Result<()> {
    let rules = suggest_rules(run)?;
    let mut stdout = output::lock_stdout();
    for rule in &rules {
        writeln!(stdout, "\n{rule}")?;
    }
    stdout.flush()?;
    output::print_status(if !rules.is_empty() {
        "the sandbox chose these hosts and paths: review them before you add them"
    } else if run.state() == RunState::Live {
        "no rule is missing so far; a denial can take a second to be recorded"
    } else {
        "the run has no denied request that a network rule would allow"
    });
    Ok(())
}
