//! `alibi personal`.

use std::env;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use alibi_engine::{
    approve_personal_file, find_personal_file, find_personal_signer, get_personal_path,
};
use alibi_personal::{GitIdentity, PersonalFile, draft_personal_file};
use alibi_policy::PermissionSummary;
use alibi_recorder::RunStore;
use anyhow::{Context, Result};
use clap::Subcommand;
use serde::Serialize;

use crate::output;

#[derive(Subcommand)]
pub enum PersonalCommand {
    /// Draft the personal file from the agents' files in your home directory
    Init {
        /// Print the draft instead of writing it
        #[arg(long)]
        print: bool,
    },
    /// Validate the personal file, and list what it grants
    Show {
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Approve the personal file for all projects
    Approve {
        /// An SSH key to sign with, instead of alibi's own
        #[arg(long, env = "ALIBI_KEY", value_name = "FILE")]
        key: Option<PathBuf>,
    },
}

pub fn run_subcommand(store: &RunStore, command: PersonalCommand) -> Result<()> {
    match command {
        PersonalCommand::Init { print } => create_draft(print),
        PersonalCommand::Show { json } => print_permissions(store, json),
        PersonalCommand::Approve { key } => {
            let file = require_personal_file()?;
            approve_personal_file(store, &file, key.as_deref())?;
            write!(std::io::stderr(), "{}", file.summarize_permissions())?;
            output::print_status(&format!("approved {} for all projects", file.path().display()));
            Ok(())
        }
    }
}

fn require_personal_file() -> Result<PersonalFile> {
    let path = get_personal_path()?;
    find_personal_file()?.with_context(|| {
        format!("{} does not exist; `alibi personal init` drafts it", path.display())
    })
}

fn create_draft(is_printed: bool) -> Result<()> {
    let home_directory = env::home_dir().context("cannot find the home directory")?;
    let text = draft_personal_file(&home_directory, read_git_identity().as_ref());
    if is_printed {
        let mut stdout = output::lock_stdout();
        write!(stdout, "{text}")?;
        return Ok(stdout.flush()?);
    }
    let path = get_personal_path()?;
    fs_err::create_dir_all(path.with_file_name(""))?;
    fs_err::OpenOptions::new()
        .write(true)
        .create_new(true)
        .open(&path)
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .context("`alibi personal init` never overwrites a file, but --print shows a new draft")?;
    output::print_status(&format!(
        "wrote {}; review it, then use `alibi personal approve`",
        path.display()
    ));
    Ok(())
}

/// Returns `None` if git is not installed, or has no global identity.
fn read_git_identity() -> Option<GitIdentity> {
    let read_setting = |key| {
        let mut git = Command::new("git");
        let output =
            git.args(["config", "--global", "--includes", key]).current_dir("/").output().ok()?;
        String::from_utf8(output.stdout)
            .ok()
            .map(|text| text.trim().to_owned())
            .filter(|text| !text.is_empty())
    };
    Some(GitIdentity { name: read_setting("user.name")?, email: read_setting("user.email")? })
}

fn print_permissions(store: &RunStore, is_json: bool) -> Result<()> {
    #[derive(Serialize)]
    struct PersonalReport {
        path: String,
        #[serde(flatten)]
        permissions: PermissionSummary,
        signer: Option<String>,
    }

    let file = require_personal_file()?;
    let report = PersonalReport {
        path: file.path().display().to_string(),
        permissions: file.summarize_permissions(),
        signer: find_personal_signer(store, &file)?.map(|signer| signer.fingerprint()),
    };
    let mut stdout = output::lock_stdout();
    if is_json {
        output::write_unredacted_json(&mut stdout, &report)?;
    } else {
        writeln!(stdout, "{}", report.permissions)?;
        match report.signer {
            Some(fingerprint) => writeln!(stdout, "{} is approved by {fingerprint}.", report.path)?,
            None => writeln!(stdout, "{} is not approved.", report.path)?,
        }
    }
    Ok(stdout.flush()?)
}
