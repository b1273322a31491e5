//! Builds the messages that configure the supervisor to enforce a run's policy.

use std::collections::BTreeMap;
use std::io;

use alibi_assets::EnvironmentVariables;
use alibi_gateway::{ResolvedCredential, build_ca_bundle_variables};
use alibi_policy::Policy;
use alibi_schemas::manifest::Capability;
use alibi_schemas::wire::{GuestFile, GuestSetup, MountSpec, SpawnRequest};
use alibi_schemas::{RunPlan, WORKSPACE};

use crate::clock::generate_reseed_data;
use crate::database::build_database_variables;
use crate::error::Result;
use crate::guest_files::CA_BUNDLE_PATH;
use crate::kept_state::read_max_state_bytes;
use crate::manifest::list_mount_paths;
use crate::recording::BaseFiles;
use crate::request::Request;

/// Returns the variables for the CA bundle, the credentials' placeholders and the database.
pub fn build_gateway_variables(
    policy: &Policy,
    credentials: &[ResolvedCredential],
) -> Result<Vec<(String, String)>> {
    let mut variables = Vec::from_iter(build_ca_bundle_variables(CA_BUNDLE_PATH));
    for credential in credentials {
        variables
            .extend(credential.variable_name.clone().zip(Some(credential.placeholder.clone())));
    }
    if policy.manifest().database.is_some() {
        variables.extend(build_database_variables()?);
    }
    Ok(variables)
}

/// Returns the agents' login files, which have placeholders instead of tokens.
pub fn build_login_files(request: &Request, credentials: &[ResolvedCredential]) -> Vec<GuestFile> {
    let files = credentials.iter().filter_map(ResolvedCredential::format_login_file);
    let files = files.chain(request.rerun.iter().flat_map(|rerun| rerun.login_files.clone()));
    let user = request.policy.user();
    let build_file = |(path, text)| GuestFile::new(format!("{}/{path}", user.home), text);
    files.map(|file| GuestFile { owner: user.id, ..build_file(file) }).collect()
}

/// `run_variables` override the user's variables, which override `image_environment`.
pub fn build_spawn_request(
    request: &Request,
    image_environment: &EnvironmentVariables,
    run_variables: EnvironmentVariables,
) -> SpawnRequest {
    let user = request.policy.user();
    let mut environment = image_environment.clone();
    let user_variables = [
        ("HOME", &*user.home),
        ("USER", &user.name),
        ("LOGNAME", &user.name),
        ("SHELL", "/bin/sh"),
    ];
    for (name, value) in user_variables {
        environment.insert(name.into(), value.into());
    }
    if let Some(terminal_request) = &request.terminal {
        environment.insert("TERM".into(), terminal_request.terminal_type.clone());
    }
    environment.extend(run_variables);
    if let Some(clone_number) = request.clone_number {
        environment.insert("ALIBI_CLONE".into(), clone_number.to_string());
    }
    SpawnRequest {
        argv: request
            .command
            .iter()
            .map(|argument| argument.as_encoded_bytes().to_vec().into())
            .collect(),
        input: None,
        env: environment.into_iter().collect(),
        cwd: WORKSPACE.into(),
        uid: user.id,
        groups: user.groups.iter().map(|group| group.id).collect(),
        may_exec: request.policy.manifest().has_capability(Capability::Shell),
        terminal: request.terminal.as_ref().map(|terminal_request| terminal_request.terminal),
    }
}

pub fn build_file_overrides(
    request: &Request,
    base_files: &mut BaseFiles,
    has_reset_accounts: bool,
) -> io::Result<Vec<GuestFile>> {
    let mut files = Vec::new();
    // Root may have added users to the account files on inherited drives.
    let has_inherited_drives =
        request.parent.is_some() || request.kept_state.is_some() || request.continued_run.is_some();
    if has_reset_accounts
        || !(has_inherited_drives && request.policy.manifest().has_capability(Capability::Sudo))
    {
        files.extend(build_account_files(&request.policy, base_files)?);
    }
    Ok(files)
}

/// The result has the current time, which the guest sets its clock to.
pub fn build_guest_setup(
    request: &Request,
    plan: &RunPlan,
    mut files: Vec<GuestFile>,
    is_cold_clone: bool,
) -> Result<GuestSetup> {
    // A rerun has its original's host name, which programs write into files.
    let original_id = plan.rerun.as_ref().map(|rerun| &rerun.original.run);
    let hostname = format!("alibi-{:.12}", original_id.unwrap_or(&plan.id));
    // Programs resolve their own host name, and that must not need a DNS server.
    let hosts =
        format!("127.0.0.1 localhost\n::1 localhost\n127.0.0.1 {hostname}\n::1 {hostname}\n");
    files.push(GuestFile::new("/etc/hosts", hosts));
    let user_id = request.policy.user().id;
    let setup_directories = request.setup_directories();
    Ok(GuestSetup {
        hostname,
        reseed: generate_reseed_data()?,
        records_all_syscalls: plan.syscalls,
        max_processes: plan.limits.processes,
        traces: plan.traces.clone(),
        // A copy of a mount's file can look like a trace.
        discovers_traces: !plan.traces.is_empty() && list_mount_paths(&request.policy).is_empty(),
        files,
        mounts: build_mounts(&request.policy, setup_directories),
        owned_directories: setup_directories
            .iter()
            .map(|path| (path.to_string(), user_id))
            .collect(),
        allows_sudo: request.policy.manifest().has_capability(Capability::Sudo),
        has_gateway: plan.manifest.is_some(),
        inherits_traces: is_cold_clone || plan.continuation.is_some(),
        // Only an exact copy of a mount's file can be recognised, and a sample may be a partial one.
        // A run with no kept state cannot be rewound.
        streams_versions: list_mount_paths(&request.policy).is_empty()
            && read_max_state_bytes()? > 0,
    })
}

/// Each directory precedes its descendants.
fn build_mounts(policy: &Policy, extra_writable_paths: &[&str]) -> Vec<MountSpec> {
    let policy_mounts = policy.list_mounts();
    let mut is_writable_by_path: BTreeMap<_, _> =
        policy_mounts.iter().map(|mount| (mount.path, mount.writable)).collect();
    for path in extra_writable_paths {
        is_writable_by_path.insert(path.as_ref(), true);
    }
    is_writable_by_path
        .into_iter()
        .map(|(path, writable)| MountSpec { path: path.to_string_lossy().into(), writable })
        .collect()
}

/// Adds the manifest's users to the image's `/etc/passwd` and `/etc/group`, and returns the files
/// that change.
fn build_account_files(policy: &Policy, base_files: &mut BaseFiles) -> io::Result<Vec<GuestFile>> {
    let mut passwd_lines = Vec::new();
    let mut members_by_group = BTreeMap::<_, Vec<&str>>::new();
    for user in policy.users() {
        passwd_lines.push(format!(
            "{}:x:{1}:{1}::{2}:{3}",
            user.name,
            user.id,
            user.home,
            policy.shell()
        ));
        members_by_group.entry((user.id, &user.name)).or_default();
        for group in &user.groups {
            members_by_group.entry((group.id, &group.name)).or_default().push(&user.name);
        }
    }
    let group_lines = members_by_group
        .iter()
        .map(|((id, name), members)| format!("{name}:x:{id}:{}", members.join(",")))
        .collect();
    let mut files = Vec::new();
    for (path, new_lines) in [("/etc/passwd", passwd_lines), ("/etc/group", group_lines)] {
        let image_text = String::from_utf8_lossy_owned(
            base_files.read_file(path.as_bytes())?.unwrap_or_default(),
        );
        let merged_text = merge_account_lines(&image_text, &new_lines);
        if merged_text != image_text {
            files.push(GuestFile::new(path, merged_text));
        }
    }
    Ok(files)
}

/// Appends `new_lines` to `image_text`, and removes each line that has the name or the id of one.
fn merge_account_lines(image_text: &str, new_lines: &[String]) -> String {
    const NAME_AND_ID_FIELDS: [usize; 2] = [0, 2];
    let is_replaced = |line: &str| {
        new_lines.iter().any(|new_line| {
            let mut indices = NAME_AND_ID_FIELDS.into_iter();
            indices.any(|index| new_line.split(':').nth(index) == line.split(':').nth(index))
        })
    };
    let kept_lines = image_text.lines().filter(|line| !is_replaced(line));
    kept_lines.chain(new_lines.iter().map(String::as_str)).map(|line| format!("{line}\n")).collect()
}
