//! Combines a personal file with the manifest of one run.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use alibi_input::{MAX_CONFIG_BYTES, read_file, read_text};
use alibi_policy::{MANIFEST_FILE_NAME, Policy};
use alibi_schemas::TRACE_LOCATIONS;
use alibi_schemas::credential::is_credential_path;
use alibi_schemas::manifest::{AnchoredPath, CredentialSource};
use alibi_schemas::personal::PersonalRecord;
use alibi_schemas::text::escape_path;

use crate::content::{ContentFilter, HomeFile};
use crate::error::{Error, Result};
use crate::file::{HostEnvironment, PersonalFile};
use crate::masking::DeclaredCredential;
use crate::merging::merge_with_manifest;
use crate::rules::append_rules;

const GIT_CONFIG_PATH: &str = ".gitconfig";
const MAX_TOTAL_BYTES: u64 = 128 << 20;
/// Bounds the size of the run's plan, which is one event.
const MAX_NOTICE_COUNT: usize = 100;

/// What a personal file adds to one run.
#[derive(Clone, Debug)]
pub struct PersonalSetup {
    pub file: PersonalFile,
    /// Its `signer` is empty, because this crate does not check approvals.
    pub record: PersonalRecord,
    /// By their path in the home directory. Each replaces the manifest's file at that path.
    pub home_files: BTreeMap<String, HomeFile>,
}

impl PersonalSetup {
    /// Returns the setup, and `policy` with its rules. `project_directory` is canonical.
    pub fn build(
        file: PersonalFile,
        policy: &Policy,
        project_directory: &Path,
        host: &HostEnvironment,
    ) -> Result<(Self, Policy)> {
        let path = file.path();
        let link_directory = fs_err::canonicalize(path.parent().unwrap_or(path))?;
        if [link_directory, fs_err::canonicalize(path)?]
            .iter()
            .any(|path| path.starts_with(project_directory))
        {
            return Err(Error::InsideProject(path.into()));
        }
        let mut env = file.config.env.clone();
        env.retain(|name, _| !policy.manifest().env.contains_key(name));
        let mut record = PersonalRecord {
            path: escape_path(path),
            hash: file.compute_hash(),
            env,
            ..PersonalRecord::default()
        };
        let combined_policy = add_rules(&file, policy, host, &mut record);

        let credential_files = list_credential_files(&file, policy, &host.home_directory);
        let credentials = list_credentials(&file, host);
        let mut filter =
            ContentFilter::new(&credentials, &host.home_directory, &policy.user().home);
        let mut home_files =
            read_entries(&file, project_directory, &credential_files, &mut filter)?;
        filter.mask_known_secrets(&mut home_files);
        record.notices.append(&mut filter.notices);
        if let Some(identity) = &file.config.git {
            let git_config = home_files.entry(GIT_CONFIG_PATH.into()).or_default();
            git_config.content.extend(identity.format_config().bytes());
        }
        merge_with_manifest(&mut home_files, policy, project_directory, &mut record.notices);

        for (path, HomeFile { content, .. }) in &home_files {
            record.files.insert(path.clone(), blake3::hash(content).to_string());
        }
        record.notices.truncate(MAX_NOTICE_COUNT);
        Ok((Self { file, record, home_files }, combined_policy))
    }
}

/// Skips a group that cannot be added, so that one MCP server does not stop every project's runs.
fn add_rules(
    file: &PersonalFile,
    policy: &Policy,
    host: &HostEnvironment,
    record: &mut PersonalRecord,
) -> Policy {
    let mut combined_policy = policy.clone();
    for group in &file.rule_groups {
        let mut omit_group = |reason: &dyn fmt::Display| {
            record.notices.push(format!("omitted {}: {reason}", group.description));
        };
        if let Some(name) = group.credential.as_ref().and_then(|used| used.host_variable.as_ref())
            && host.variables.get(name).is_none_or(String::is_empty)
        {
            omit_group(&format_args!("{name} is not set"));
            continue;
        }
        let rules = format!("{}{}", record.rules, group.text);
        match Policy::parse(MANIFEST_FILE_NAME, &append_rules(policy.bytes(), &rules)) {
            Ok(policy) => {
                combined_policy = policy;
                record.rules = rules;
            }
            Err(error) => omit_group(&format_args!("with this manifest, {}", error.problem)),
        }
    }
    combined_policy
}

fn list_credentials(file: &PersonalFile, host: &HostEnvironment) -> Vec<DeclaredCredential> {
    let credentials = file.rule_groups.iter().filter_map(|group| group.credential.as_ref());
    let credentials = credentials.filter_map(|credential| {
        let secret = match (&credential.host_variable, &credential.host_file) {
            (Some(name), _) => host.variables.get(name).cloned(),
            (_, Some(path)) => read_text(host.home_directory.join(path), MAX_CONFIG_BYTES).ok(),
            _ => None,
        };
        Some(DeclaredCredential {
            variable: credential.sandbox_variable.clone()?,
            secret: secret
                .map(|secret| secret.trim().to_owned())
                .filter(|secret| !secret.is_empty()),
            hosts: credential.hosts.clone(),
        })
    });
    credentials.collect()
}

/// Returns the canonical paths of the files from which `file` and `policy` read credentials.
fn list_credential_files(
    file: &PersonalFile,
    policy: &Policy,
    home_directory: &Path,
) -> Vec<PathBuf> {
    let credentials = file.rule_groups.iter().filter_map(|group| group.credential.as_ref());
    let mut paths =
        Vec::from_iter(credentials.filter_map(|credential| credential.host_file.as_deref()));
    for credential in policy.manifest().credentials.values() {
        if let CredentialSource::File(AnchoredPath::Home(path))
        | CredentialSource::Login { file: Some(path), .. } = &credential.source
        {
            paths.push(path.as_str());
        }
    }
    paths.iter().flat_map(|path| home_directory.join(path).canonicalize()).collect()
}

/// Reads and filters each entry of `[home]`. An entry replaces the files of an enclosing one.
fn read_entries(
    file: &PersonalFile,
    project_directory: &Path,
    credential_files: &[PathBuf],
    filter: &mut ContentFilter<'_>,
) -> Result<BTreeMap<String, HomeFile>> {
    let trace_patterns: Vec<_> = TRACE_LOCATIONS
        .iter()
        .filter_map(|location| glob::Pattern::new(&location.format_default_pattern("~")?).ok())
        .collect();
    let mut home_files = BTreeMap::new();
    let mut total_bytes = 0;
    for (key, entry) in &file.config.home {
        let Some(listing) = file.listings.get(key) else {
            let text = entry.text.clone().unwrap_or_default();
            let content = filter.filter_file(key, text.into(), Some(entry)).map_err(|reason| {
                Error::Invalid {
                    path: file.path().into(),
                    problem: format!("[home.{key:?}]: {reason}"),
                }
            })?;
            home_files.extend(
                content.map(|content| (key.clone(), HomeFile { content, is_executable: false })),
            );
            continue;
        };
        if !listing.root.exists() {
            filter
                .notices
                .push(format!("omitted ~/{key}: {} does not exist", listing.root.display()));
        }
        for source in &listing.files {
            let is_root = source.relative_path.is_empty();
            let path = if is_root {
                key.clone()
            } else {
                format!("{key}/{}", source.relative_path.display())
            };
            let host_path = &source.host_path;
            let omission_reason = if !is_root && file.config.home.contains_key(&path) {
                continue;
            } else if host_path.starts_with(project_directory) {
                Some("its source is inside the project")
            } else if is_credential_path(&host_path.to_string_lossy())
                || credential_files.contains(host_path)
            {
                Some("it is a credential file")
            } else {
                trace_patterns
                    .iter()
                    .any(|pattern| pattern.matches(&format!("~/{path}")))
                    .then_some("it is an agent's trace")
            };
            if let Some(reason) = omission_reason {
                filter.notices.push(format!("omitted ~/{path}: {reason}"));
                continue;
            }
            let bytes = read_file(host_path, MAX_TOTAL_BYTES)?;
            total_bytes += bytes.len() as u64;
            if total_bytes > MAX_TOTAL_BYTES {
                return Err(Error::LimitExceeded { path: host_path.clone(), limit: "128 MiB" });
            }
            let content = filter
                .filter_file(&path, bytes, is_root.then_some(entry))
                .map_err(|reason| Error::InvalidSettings { path: host_path.clone(), reason })?;
            let is_executable = source.is_executable;
            home_files.extend(content.map(|content| (path, HomeFile { content, is_executable })));
        }
    }
    Ok(home_files)
}
