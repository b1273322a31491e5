//! `alibi check`, `why` and `sign`.

use std::io::{Write, stderr};
use std::path::PathBuf;

use alibi_engine::{Home, ManifestFile, Request};
use alibi_policy::{MANIFEST_FILE_NAME, PermissionSummary};
use alibi_recorder::RunStore;
use anyhow::Result;
use clap::Args;
use serde::Serialize;

use crate::arguments::{PersonalArguments, build_manifest_request};
use crate::{launch, output};

#[derive(Args)]
pub struct CheckArguments {
    #[arg(default_value = MANIFEST_FILE_NAME)]
    file: PathBuf,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    personal: PersonalArguments,
}

#[derive(Args)]
pub struct WhyArguments {
    /// The manifest [default: ./alibi.toml, or the rules of a run without a manifest]
    #[arg(long, short, value_name = "FILE")]
    manifest: Option<PathBuf>,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
    /// A path, `write PATH`, `exec PATH`, `GET URL` or `HOST:PORT`
    #[arg(required = true)]
    action: Vec<String>,
    #[command(flatten)]
    personal: PersonalArguments,
}

#[derive(Args)]
pub struct SignArguments {
    #[arg(default_value = MANIFEST_FILE_NAME)]
    file: PathBuf,
    /// An SSH key to sign with, instead of alibi's own
    #[arg(long, env = "ALIBI_KEY", value_name = "FILE")]
    key: Option<PathBuf>,
}

pub fn check_manifest(home: &Home, arguments: &CheckArguments) -> Result<()> {
    #[derive(Serialize)]
    struct ManifestReport {
        #[serde(flatten)]
        permissions: PermissionSummary,
        signer: Option<String>,
    }

    let manifest = ManifestFile::read(&arguments.file)?;
    let mut request = Request::under(manifest.clone());
    arguments.personal.apply_to(&mut request)?;
    let missing_inputs = request.check_inputs(home)?;
    let signer = manifest.find_signer(&home.store)?.map(|signer| signer.fingerprint());
    let permissions = manifest.policy.summarize_permissions();
    let mut stdout = output::lock_stdout();
    if arguments.json {
        output::write_unredacted_json(&mut stdout, &ManifestReport { permissions, signer })?;
    } else {
        writeln!(stdout, "{permissions}")?;
        match signer {
            Some(fingerprint) => writeln!(stdout, "Signed by {fingerprint}.")?,
            None => writeln!(stdout, "No trusted key has signed it.")?,
        }
    }
    stdout.flush()?;
    launch::print_personal_setup(&request);
    for message in missing_inputs {
        output::print_status(&format!("a run cannot start while {message}"));
    }
    Ok(())
}

pub fn explain_action(arguments: &WhyArguments) -> Result<()> {
    let mut request = build_manifest_request(arguments.manifest.as_deref())?;
    arguments.personal.apply_to(&mut request)?;
    let explanations = request.policy().explain_query(&arguments.action.join(" "))?;
    let mut stdout = output::lock_stdout();
    if arguments.json {
        output::write_json(&mut stdout, &explanations)?;
    } else {
        for explanation in &explanations {
            writeln!(stdout, "{explanation}")?;
        }
    }
    Ok(stdout.flush()?)
}

pub fn sign_manifest(store: &RunStore, arguments: &SignArguments) -> Result<()> {
    let manifest = ManifestFile::read(&arguments.file)?;
    let signature_path = manifest.sign(store, arguments.key.as_deref())?;
    write!(stderr(), "{}", manifest.policy.summarize_permissions().into_abbreviated())?;
    output::print_status(&format!("wrote the signature to {}", signature_path.display()));
    Ok(())
}
