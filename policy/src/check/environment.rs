//! Validates environment variables and credentials. Their count and length are bounded because the
//! approval prompt shows them untruncated.

use std::collections::HashMap;

use alibi_schemas::credential::is_credential_path;
use alibi_schemas::manifest::{
    AnchoredPath, CredentialConfig, CredentialSource, EntrySource, EnvValue, InvalidValue,
    Manifest, RelativePath,
};
use alibi_schemas::text::{escape_control_characters, format_command_line};

use super::syntax::{check_command, check_name};
use crate::document::{Error, ManifestDocument};

const MAX_CREDENTIAL_COUNT: usize = 16;
const MAX_HOST_VARIABLE_COUNT: usize = 32;
const MAX_VARIABLE_NAME_LENGTH: usize = 64;
const MAX_COMMAND_LENGTH: usize = 512;

pub(super) fn check_environment(
    manifest: &Manifest,
    document: &ManifestDocument,
) -> Result<(), Error> {
    let credentials = &manifest.credentials;
    document.require_at_most(
        MAX_CREDENTIAL_COUNT,
        credentials.len(),
        &["credentials"],
        "credentials",
    )?;
    let host_variables = manifest.env.values().filter(|value| matches!(value, EnvValue::Host(_)));
    document.require_at_most(
        MAX_HOST_VARIABLE_COUNT,
        host_variables.count(),
        &["env"],
        "host variables",
    )?;

    let mut definitions = HashMap::new();
    if manifest.database.is_some() {
        definitions.insert("DATABASE_URL", "`[database]`".to_owned());
    }
    let mut define_variable = |variable, key: &[&str], origin| {
        check_variable_name(variable, key, document)?;
        let Some(other) = definitions.insert(variable, origin) else { return Ok(()) };
        let problem = format!("{variable} is already set by {other}");
        Err(document.build_error(
            key,
            InvalidValue::new(problem, "remove this entry, or use another variable"),
        ))
    };
    for (credential_name, credential) in credentials {
        check_name(credential_name, &["credentials", credential_name], document)?;
        if let Some(variable) = &credential.env {
            define_variable(
                variable,
                &["credentials", credential_name, "env"],
                format!("the credential `{credential_name}`"),
            )?;
        }
        check_credential_source(credential_name, credential, manifest, document)?;
    }
    for (variable, value) in &manifest.env {
        let key = ["env", variable];
        define_variable(variable, &key, "`[env]`".to_owned())?;
        match value {
            EnvValue::Literal(text) => {
                let problem = "the value contains a NUL character";
                document.require(!text.contains('\0'), &key, problem, "remove it")?;
            }
            EnvValue::Host(host) => {
                check_variable_name(host, &key, document)?;
                let source = CredentialSource::Variable(host.clone());
                document.require(
                    credentials.values().all(|credential| credential.source != source),
                    &key,
                    &format!("the host variable {host} is a credential, and this entry exposes it to the sandbox"),
                    "remove this entry, and use the placeholder in the credential's `env` variable",
                )?;
            }
        }
    }
    Ok(())
}

fn check_credential_source(
    credential_name: &str,
    credential: &CredentialConfig,
    manifest: &Manifest,
    document: &ManifestDocument,
) -> Result<(), Error> {
    match &credential.source {
        CredentialSource::Variable(variable) => {
            check_variable_name(variable, &["credentials", credential_name, "from_env"], document)
        }
        CredentialSource::Command(arguments) => {
            let key_path = ["credentials", credential_name, "command"];
            check_command(arguments, &key_path, document)?;
            let displayed_length =
                escape_control_characters(&format_command_line(arguments)).chars().count();
            document.require_at_most(
                MAX_COMMAND_LENGTH,
                displayed_length,
                &key_path,
                "characters in the command",
            )
        }
        CredentialSource::File(AnchoredPath::Relative(file)) => document.require(
            !is_copied(file, manifest),
            &["credentials", credential_name, "file"],
            "the credential file would be copied into the sandbox",
            "move it under `~/`, or outside every directory that the manifest copies",
        ),
        CredentialSource::File(AnchoredPath::Home(_)) => Ok(()),
        CredentialSource::Login { agent, .. } => {
            let logins = manifest.credentials.values().filter(|other| {
                matches!(other.source, CredentialSource::Login { agent: other, .. } if other == *agent)
            });
            document.require(
                logins.count() == 1,
                &["credentials", credential_name, "login"],
                &format!(
                    "the sandbox has one login file for {agent}, but several credentials use it"
                ),
                "keep one of them, and name it in each network rule",
            )
        }
        CredentialSource::Mirror { .. } => Ok(()),
    }
}

/// Returns whether `file` is copied into the sandbox. A directory copy excludes files whose names
/// look like credentials.
fn is_copied(file: &RelativePath, manifest: &Manifest) -> bool {
    let workspace = manifest.workspace.values().map(|entry| &entry.content);
    let contents = workspace.chain(manifest.home.values().map(|entry| &entry.content));
    let copy_sources = contents.filter_map(|content| match content {
        EntrySource::Copy(source) => Some(source),
        _ => None,
    });
    let mut copy_sources = copy_sources.chain(manifest.skills.iter().map(|skills| &skills.copy));
    copy_sources.any(|source| {
        source == file || source.contains_path(file) && !is_credential_path(file.as_str())
    })
}

pub(super) fn check_variable_name(
    variable: &str,
    key: &[&str],
    document: &ManifestDocument,
) -> Result<(), Error> {
    let is_valid = variable.starts_with(|character: char| !character.is_ascii_digit())
        && variable.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
        && variable.len() <= MAX_VARIABLE_NAME_LENGTH;
    document.require(
        is_valid,
        key,
        &format!("{variable:?} is not a valid variable name"),
        &format!("use up to {MAX_VARIABLE_NAME_LENGTH} letters, digits and `_`, not starting with a digit"),
    )
}
