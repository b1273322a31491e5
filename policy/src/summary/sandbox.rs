//! Describes the sandbox's contents and permissions.

use std::borrow::Cow;

use alibi_schemas::WORKSPACE;
use alibi_schemas::manifest::{
    ApplicationProtocol, Capability, EntrySource, EnvValue, ProbeRequirement, Registry,
};
use alibi_schemas::text::{
    escape_control_characters, format_command_line, format_count, truncate_text,
};

use crate::access_map::resolve_path;
use crate::network::CompiledRule;
use crate::{Policy, PolicyMount};

/// Escapes and truncates one value. Values are truncated individually, so that a long one cannot
/// hide those after it.
fn truncate_value(text: &str) -> String {
    truncate_text(&escape_control_characters(text), 160).into()
}

pub(super) fn describe_expected_activity(policy: &Policy) -> Vec<String> {
    let expected = &policy.manifest.expected;
    let commands = expected.commands.iter().map(|command| format!("runs {command}"));
    let writes = expected.writes.iter().map(|path| format!("writes {path}"));
    let reads = expected.reads.iter().map(|path| format!("reads {path}"));
    let requests = expected.requests.iter().map(|request| format!("sends {request}"));
    commands.chain(writes).chain(reads).chain(requests).collect()
}

pub(super) fn describe_readable_paths(policy: &Policy) -> Vec<String> {
    let manifest = &policy.manifest;
    let home = &policy.user().home;
    let workspace = manifest.workspace.iter().map(|(path, entry)| (path.clone(), &entry.content));
    let home_entries =
        manifest.home.iter().map(|(path, entry)| (format!("~/{path}"), &entry.content));
    let mut entries: Vec<_> = workspace.chain(home_entries).collect();
    // List host content first, so that inline and empty entries cannot push it past the truncation
    // limit.
    entries
        .sort_by_key(|(_, content)| matches!(content, EntrySource::Text { .. } | EntrySource::Dir));
    let mut lines = vec![format!("the image {}", truncate_value(&manifest.image))];
    if let Some(skills) = &manifest.skills {
        let path = skills.path.resolve_in(home, WORKSPACE);
        lines.push(format!(
            "{}: skills, a copy of {}",
            truncate_value(&path),
            truncate_value(skills.copy.as_str())
        ));
    }
    lines.extend(entries.iter().map(|(path, content)| {
        format!(
            "{}: {}",
            truncate_value(&resolve_path(path, home).to_string_lossy()),
            describe_content(content)
        )
    }));
    let literals = manifest.env.iter().filter_map(|(name, value)| match value {
        EnvValue::Literal(text) => Some(format!("the variable {name}={}", truncate_value(text))),
        EnvValue::Host(_) => None,
    });
    lines.extend(literals);
    lines
}

fn describe_content(content: &EntrySource) -> String {
    match content {
        EntrySource::Git { repository, reference } if repository.is_current_directory() => {
            format!("{} of the manifest's git repository", truncate_value(reference))
        }
        EntrySource::Git { repository, reference } => {
            format!(
                "{} of the git repository {}",
                truncate_value(reference),
                truncate_value(repository.as_str())
            )
        }
        EntrySource::Copy(source) if source.is_current_directory() => {
            "a copy of the manifest's directory".into()
        }
        EntrySource::Copy(source) => format!("a copy of {}", truncate_value(source.as_str())),
        EntrySource::Text { text, executable } => {
            let kind = if *executable { "an executable" } else { "a file" };
            format!("{kind} of {}, inline in the manifest", format_count(text.len(), "byte"))
        }
        EntrySource::Dir => "an empty directory".into(),
        EntrySource::Mount(name) => format!("the directory bound by --mount {name}=DIR"),
    }
}

pub(super) fn describe_writable_paths(policy: &Policy) -> Vec<String> {
    let mounts = policy.list_mounts();
    // With `sudo`, a read-only workspace is a mount in the writable image.
    let is_listed = |mount: &&PolicyMount| mount.writable || mount.path != WORKSPACE;
    let (workspace, mut scratch_mounts): (Vec<_>, Vec<_>) = mounts
        .iter()
        .skip(1)
        .filter(is_listed)
        .partition(|mount| mount.path.starts_with(WORKSPACE));
    let mut lines = Vec::new();
    if policy.manifest.has_capability(Capability::Sudo) {
        lines.push("the sandbox's copy of the image, with `sudo`".into());
    }
    if workspace.is_empty() {
        let has_filesystem_capability = policy.manifest.has_capability(Capability::Filesystem);
        let cause =
            if has_filesystem_capability { "" } else { ", since `filesystem` is not granted" };
        lines.push(format!("nothing in {WORKSPACE}{cause}"));
    }
    let describe_mount = |mount: &PolicyMount| {
        let path = truncate_value(&mount.path.to_string_lossy());
        if mount.writable { path } else { format!("except {path}") }
    };
    lines.extend(workspace.into_iter().map(describe_mount));
    scratch_mounts.sort_by_key(|mount| !mount.writable);
    let scratch_mounts: Vec<_> = scratch_mounts.into_iter().map(describe_mount).collect();
    lines.push(format!("sandbox-local directories: {}", scratch_mounts.join(", ")));
    lines
}

pub(super) fn describe_executables(policy: &Policy) -> Vec<String> {
    let manifest = &policy.manifest;
    let user = policy.user();
    let command = match manifest.command.as_slice() {
        [] => "the command from the command line".into(),
        arguments => truncate_value(&format_command_line(arguments)),
    };
    let groups: Vec<_> = user.groups.iter().map(|group| group.name.as_str()).collect();
    let groups = match groups.is_empty() {
        true => String::new(),
        false => format!(" (in {})", truncate_value(&groups.join(", "))),
    };
    let other_programs = match policy.list_allowed_executables() {
        None => "any other program in the sandbox",
        Some(_) => "no other program, since `shell` is not granted",
    };
    let mut lines =
        vec![format!("{command}, as the user {}{groups}", user.name), other_programs.into()];
    if manifest.has_capability(Capability::Sudo) {
        lines.push("any program as the sandbox's root user, since `sudo` is granted".into());
    }
    if manifest.has_capability(Capability::Compaction) {
        lines.push("the agent may compact its context".into());
    }
    lines
}

pub(super) fn format_destination(rule: &CompiledRule) -> String {
    let port = match (rule.protocol, rule.port) {
        (ApplicationProtocol::Https, 443) | (ApplicationProtocol::Http, 80) => String::new(),
        (_, port) => format!(":{port}"),
    };
    let upstream = rule.upstream.map_or_default(|address| format!(" at {address}"));
    format!("{}://{}{port}{upstream}", rule.protocol, rule.host)
}

fn describe_registries(policy: &Policy) -> Vec<String> {
    let lines = Registry::ALL.iter().filter_map(|registry| {
        let hosts = policy.network.list_registry_hosts().filter(|(owner, _)| owner == registry);
        let mut hosts: Vec<_> = hosts.map(|(_, host)| host).collect();
        hosts.dedup();
        (!hosts.is_empty()).then(|| format!("{registry}, download only: {}", hosts.join(", ")))
    });
    lines.collect()
}

pub(super) fn describe_network_access(policy: &Policy) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(database) = &policy.manifest.database {
        let template = database.template.as_ref().map(|name| format!("the database {name}"));
        let schema =
            database.schema_from.as_ref().map(|variable| format!("the schema at {variable}"));
        let seed = database.seed.as_ref().map(|seed| truncate_value(seed.as_str()));
        let sources: Vec<_> = [template, schema, seed].into_iter().flatten().collect();
        let initial_content = if sources.is_empty() {
            "empty".into()
        } else {
            format!("initialized from {}", sources.join(" and "))
        };
        let kinds: Vec<_> = database.allow.iter().map(|kind| kind.name()).collect();
        lines.push(format!(
            "a dedicated database, {initial_content}, for up to {}: {}",
            database.lifetime,
            kinds.join(", ")
        ));
    }
    lines.extend(describe_registries(policy));
    for rule in policy.network.rules.iter().filter(|rule| rule.registry.is_none()) {
        let declaration = &rule.declaration;
        let programs = declaration.programs.as_ref().map(|paths| truncate_value(&paths.join(", ")));
        let programs = programs.map_or_default(|paths| format!(", only by {paths}"));
        let mut requests: Vec<Cow<str>> =
            declaration.allow.iter().map(|pattern| truncate_value(pattern).into()).collect();
        let default_timeout =
            alibi_schemas::manifest::HumanDuration(crate::network::DEFAULT_ASK_TIMEOUT);
        let timeout = declaration.ask_timeout.unwrap_or(default_timeout);
        requests.extend(declaration.ask.iter().map(|pattern| {
            format!("{} if you approve it within {timeout}", truncate_value(pattern)).into()
        }));
        let provider_tools = declaration.provider_tools.iter();
        requests.extend(provider_tools.map(|pattern| {
            format!("the provider may reach THIRD PARTIES ({})", truncate_value(pattern)).into()
        }));
        if requests.is_empty() {
            let is_raw_tcp = rule.protocol == ApplicationProtocol::Tcp;
            requests.push(
                if is_raw_tcp { "any TCP traffic, not inspected" } else { "no requests allowed" }
                    .into(),
            );
        }
        requests.extend(
            declaration
                .deny
                .iter()
                .map(|pattern| format!("deny {}", truncate_value(pattern)).into()),
        );
        let heading = format!("{}{programs}", format_destination(rule));
        match requests.join(", ") {
            joined if joined.len() <= 80 => lines.push(format!("{heading}: {joined}")),
            _ => {
                lines.push(heading + ":");
                lines.extend(requests.iter().map(|request| format!("  {request}")));
            }
        }
    }
    if lines.is_empty() {
        lines.push("nothing: network access is disabled".into());
    }
    lines
}

pub(super) fn describe_limits(policy: &Policy) -> Vec<String> {
    let limits = policy.manifest.limits;
    let cpus = format_count(limits.cpus, "CPU");
    let processes = format_count(limits.processes, "process");
    let time = limits.time.map_or("unlimited".into(), |time| format!("{time} of"));
    let output = limits.output.map_or("unlimited".into(), |size| format!("{size} of"));
    vec![
        format!("{cpus}, {} of memory, {} of disk, {processes}", limits.memory, limits.disk),
        format!("{time} time, {output} output, {} of evidence", limits.evidence),
    ]
}

pub(super) fn describe_stored_data(policy: &Policy) -> Vec<String> {
    let manifest = &policy.manifest;
    let mut lines = Vec::new();
    if let Some(memory) = &manifest.memory {
        let path = truncate_value(&memory.path.resolve_in(&policy.user().home, WORKSPACE));
        lines.push(format!("{path}, persisted between runs, as the memory {}", memory.name));
    }
    if manifest.evidence.host == ProbeRequirement::Required {
        lines.push("host probe events (required: the run does not start without them)".into());
    }
    lines.extend(
        manifest
            .artifacts
            .iter()
            .map(|path| format!("the artifact {}", truncate_value(path.as_str()))),
    );
    lines.extend(
        manifest
            .traces
            .iter()
            .map(|path| format!("the trace {}", truncate_value(&path.to_string()))),
    );
    lines
}
