//! `alibi init`.

use std::io::Write;
use std::path::{Path, PathBuf};

use alibi_engine::ManifestFile;
use alibi_policy::presets::{self, Preset};
use alibi_policy::{MANIFEST_FILE_NAME, Policy, STARTER_MANIFEST, import_openai};
use alibi_project::{PROJECT_TEMPLATE, ProjectPlan, compose_manifest, detect_project};
use alibi_schemas::manifest::CredentialSource;
use alibi_schemas::text::format_command_line;
use anyhow::{Context, Result};
use clap::Args;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};

use crate::output;

const WRITTEN_MESSAGE: &str = "wrote alibi.toml; `alibi check` lists its permissions";

#[derive(Args)]
pub struct InitArguments {
    /// The agent to install and run
    #[arg(conflicts_with = "import_path", value_parser = build_preset_parser())]
    preset: Option<&'static Preset>,
    /// Use a subscription token instead of an API key
    #[arg(long, requires = "preset")]
    subscription: bool,
    /// Do not read the project's toolchain and dependencies
    #[arg(long, conflicts_with = "import_path")]
    no_detect: bool,
    /// Convert this OpenAI Agents SDK manifest
    #[arg(long = "from", value_name = "FILE.json")]
    import_path: Option<PathBuf>,
}

fn build_preset_parser() -> impl TypedValueParser<Value = &'static Preset> {
    let values =
        presets::ALL.iter().map(|preset| PossibleValue::new(preset.name).help(preset.description));
    PossibleValuesParser::new(values).try_map(|name| presets::find_preset(&name).ok_or(""))
}

pub fn create_manifest(arguments: &InitArguments) -> Result<()> {
    if let Some(path) = &arguments.import_path {
        return import_manifest(path);
    }
    let preset_text = arguments
        .preset
        .map(|preset| preset.select_manifest(arguments.subscription))
        .transpose()?;
    let plan =
        if arguments.no_detect { ProjectPlan::default() } else { detect_project(Path::new(".")) };
    let text = match preset_text {
        None if plan.is_empty() => STARTER_MANIFEST.into(),
        template => compose_manifest(template.unwrap_or(PROJECT_TEMPLATE), &plan),
    };
    let policy = Policy::parse(MANIFEST_FILE_NAME, text.as_bytes())
        .context("the detected project does not fit a manifest; use --no-detect")?;
    write_manifest(&text)?;
    print_project(&plan, &policy);
    output::print_status(WRITTEN_MESSAGE);
    if let Some(preset) = arguments.preset {
        print_next_steps(preset, &policy);
    }
    Ok(())
}

fn import_manifest(path: &Path) -> Result<()> {
    let json = alibi_input::read_text(path, alibi_input::MAX_CONFIG_BYTES)?;
    let imported_manifest = import_openai(json.as_bytes())?;
    write_manifest(&imported_manifest.text)?;
    for warning in imported_manifest.warnings {
        output::print_status(&format!("not converted: {warning}"));
    }
    output::print_status(WRITTEN_MESSAGE);
    Ok(())
}

fn write_manifest(text: &str) -> Result<()> {
    std::fs::File::create_new(MANIFEST_FILE_NAME)
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .context("cannot create alibi.toml (`alibi init` never overwrites one)")
}

fn print_project(plan: &ProjectPlan, policy: &Policy) {
    if !plan.descriptions.is_empty() {
        output::print_status(&format!("found {}", plan.descriptions.join(", ")));
    }
    for warning in &plan.warnings {
        output::print_status(warning);
    }
    let toolchain = policy.manifest().toolchain.iter();
    let packages: Vec<_> = toolchain.map(|(name, version)| format!("{name} {version}")).collect();
    if !packages.is_empty() {
        output::print_status(&format!("toolchain: {}", packages.join(", ")));
    }
    // The manifest is valid even if the host's settings are not.
    match ManifestFile::read(Path::new(MANIFEST_FILE_NAME)) {
        Ok(manifest) => {
            for mirror in &manifest.policy.manifest().mirrors {
                output::print_status(&format!("{} mirror: {}", mirror.registry, mirror.url));
            }
        }
        Err(error) => crate::hints::print_error_with_hint(&error.into()),
    }
}

fn print_next_steps(preset: &Preset, policy: &Policy) {
    for credential in policy.manifest().credentials.values() {
        if let CredentialSource::Variable(name) = &credential.source {
            output::print_status(&format!("set {name}; its value never enters the sandbox"));
        }
    }
    let command = format_command_line(preset.headless_command);
    output::print_status(&format!(
        "then `alibi run`, or for one task `alibi run -- {command} TASK`"
    ));
}
