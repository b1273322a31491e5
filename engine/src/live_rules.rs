//! Derives network rules from the gateway's denials, and adds them to a live run.

use std::io::Write;
use std::path::Path;

use alibi_gateway::{GatewayEventKind, suggest_network_rules};
use alibi_policy::{MANIFEST_FILE_NAME, Policy};
use alibi_recorder::{EventTypeSet, RunDirectory, RunReader, RunStore};
use alibi_schemas::error::IoContext;
use alibi_schemas::network::{FlowEvent, FlowStep};
use alibi_schemas::text::unescape_bytes;
use alibi_schemas::{EventKind, EventType};

use crate::control::set_policy;
use crate::error::{Error, Result};
use crate::manifest::ManifestFile;

/// Returns the manifest tables that would allow what the gateway denied. This includes a rule that
/// was added while the run was live, since the manifest file still lacks it.
pub fn suggest_rules(run: &RunReader) -> Result<Vec<String>> {
    let policy = parse_initial_policy(run)?;
    let event_types =
        EventTypeSet::from_types(&[EventType::Dns, EventType::Connect, EventType::Http]);
    let mut gateway_events = Vec::new();
    run.scan_events(0, event_types, |event| -> Result<()> {
        gateway_events.extend(to_gateway_event(event.kind));
        Ok(())
    })?;
    Ok(suggest_network_rules(&policy, &gateway_events))
}

/// Returns the manifest table that would allow what event `seq` denied. It is safe to print.
pub fn suggest_rule_for_event(run: &RunReader, seq: u64) -> Result<String> {
    if run.plan().manifest.as_ref().is_some_and(|manifest| manifest.is_setup) {
        return Err(Error::SetupPolicyImmutable);
    }
    let mut events = run.read_events(seq.saturating_sub(1)..=seq)?;
    let event = events.pop().filter(|event| event.seq == seq).ok_or(Error::NoRuleForEvent(seq))?;
    // A `denied` event follows the event that it refers to.
    let denied_event =
        if matches!(event.kind, EventKind::Denied(_)) { events.pop() } else { Some(event) };
    let gateway_event = denied_event.and_then(|event| to_gateway_event(event.kind));
    let mut rules = suggest_network_rules(&parse_current_policy(run)?, gateway_event.as_slice());
    rules.pop().ok_or(Error::NoRuleForEvent(seq))
}

/// Appends the table `rule` to the policy of a live run, and signs the result. The manifest file is
/// not changed.
pub fn add_live_rule(
    store: &RunStore,
    run: &RunDirectory,
    rule: &str,
    signing_key: Option<&Path>,
) -> Result<()> {
    let content =
        [parse_current_policy(&run.open()?)?.bytes(), b"\n", rule.as_bytes(), b"\n"].concat();
    let mut file = tempfile::Builder::new()
        .prefix("allow-")
        .suffix(".toml")
        .tempfile_in(store.root())
        .with_path("create a temporary file in", store.root())?;
    file.write_all(&content).with_path("write", file.path())?;
    let manifest = ManifestFile::read(file.path())?;
    manifest.approve(store, signing_key)?;
    set_policy(run, &manifest)
}

pub(crate) fn parse_initial_policy(run: &RunReader) -> Result<Policy> {
    let manifest = run.plan().manifest.as_ref().ok_or(Error::NoGateway)?;
    let policy = Policy::parse(MANIFEST_FILE_NAME, &unescape_bytes(&manifest.text))?;
    Ok(policy.into_stage(manifest.find_stage()))
}

fn parse_current_policy(run: &RunReader) -> Result<Policy> {
    let mut latest_text = None;
    run.scan_events(0, EventTypeSet::from_types(&[EventType::Policy]), |event| -> Result<()> {
        if let EventKind::Policy { manifest, rejection_reason: None } = event.kind {
            latest_text = Some(manifest.text);
        }
        Ok(())
    })?;
    match latest_text {
        Some(text) => Ok(Policy::parse(MANIFEST_FILE_NAME, &unescape_bytes(&text))?),
        None => parse_initial_policy(run),
    }
}

fn to_gateway_event(kind: EventKind) -> Option<GatewayEventKind> {
    match kind {
        EventKind::Dns(dns) => Some(GatewayEventKind::Dns(*dns)),
        EventKind::Http(http) if !http.allowed => Some(GatewayEventKind::Http(http)),
        EventKind::Connect(connect) => Some(GatewayEventKind::Connection(FlowEvent {
            flow: connect.flow?,
            step: FlowStep::Open,
            host: connect.host,
            port: connect.port,
            protocol: connect.application_protocol,
            allowed: connect.allowed,
            rule: connect.rule.unwrap_or_default(),
            program: connect.program,
            address: None,
            proxied: false,
            sent: None,
            received: None,
            error: None,
        })),
        _ => None,
    }
}
