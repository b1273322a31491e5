//! Names the rule or the setting that would fix each denied or failed download of a run. Package
//! managers rarely print the body of the gateway's response.

use std::collections::BTreeMap;

use alibi_policy::{Policy, get_mirror_setting};
use alibi_recorder::{EventTypeSet, RunReader};
use alibi_schemas::manifest::{Registry, SetupStage};
use alibi_schemas::network::HttpEvent;
use alibi_schemas::text::{escape_control_characters, truncate_text};
use alibi_schemas::{EventKind, EventType};

use crate::error::Result;
use crate::live_rules::{parse_initial_policy, suggest_rules};

const MAX_RULE_COUNT: usize = 3;
const MAX_RULE_LINE_COUNT: usize = 10;
const MAX_LINE_LENGTH: usize = 400;

/// Returns lines with control characters escaped. For a run that is not a setup stage, they cover
/// only the hosts of registries and mirrors.
pub fn explain_failed_downloads(run: &RunReader) -> Result<Vec<String>> {
    if run.plan().manifest.is_none()
        || !run.has_events(EventTypeSet::from_types(&[EventType::Http]))
    {
        return Ok(Vec::new());
    }
    let policy = parse_initial_policy(run)?;
    let mut failures_by_server = BTreeMap::new();
    run.scan_events(0, EventTypeSet::from_types(&[EventType::Http]), |event| -> Result<()> {
        if let EventKind::Http(request) = event.kind {
            let server = (request.host.clone(), request.port);
            // Some clients send a login only after a 401, and all retry after a server error.
            if request.status.is_some_and(|status| status < 300) && request.error.is_none() {
                failures_by_server.remove(&server);
            } else if let Some(line) = explain_failed_request(&policy, &request) {
                failures_by_server.insert(server, line);
            }
        }
        Ok(())
    })?;
    let mut lines: Vec<_> = failures_by_server.into_values().collect();
    let mut rules = suggest_rules(run)?;
    rules.retain(|rule| policy.is_setup() || policy.network().is_registry_suggestion(rule));
    if !rules.is_empty() {
        lines.push("requests were denied; to allow them, add to the manifest:".into());
    }
    for rule in rules.iter().take(MAX_RULE_COUNT) {
        lines.extend(rule.lines().take(MAX_RULE_LINE_COUNT).map(|line| format!("  {line}")));
    }
    let escape =
        |line: &String| escape_control_characters(&truncate_text(line, MAX_LINE_LENGTH)).into();
    Ok(lines.iter().map(escape).collect())
}

fn explain_failed_request(policy: &Policy, request: &HttpEvent) -> Option<String> {
    let network = policy.network();
    if !request.allowed {
        // No `[[network]]` table applies to this stage, so it has no suggested rule.
        return (policy.stage() == Some(SetupStage::Toolchain)).then(|| {
            format!(
                "{}{} is outside the conda-forge channel; use a mirror that does not redirect: {}",
                request.host,
                request.path,
                get_mirror_setting(Registry::Conda)
            )
        });
    }
    let (registry, _) = network.list_registry_hosts().find(|(_, host)| *host == request.host)?;
    let mirror = network.find_mirror(&request.host, request.port);
    let cause = match (request.status, &request.error) {
        (None | Some(502), Some(error)) => error.clone(),
        (Some(status @ (401 | 403 | 407 | 429 | 500..)), _) => format!("status {status}"),
        // Clients probe for optional files, so a 404 alone is not a failure.
        (Some(404), _) if mirror.is_some() && policy.is_setup() => "status 404".into(),
        _ => return None,
    };
    let Some(mirror) = mirror else {
        let setting = get_mirror_setting(registry);
        return Some(format!("{} failed ({cause}); to use a mirror, set {setting}", request.host));
    };
    let fix = match request.status {
        Some(401 | 403) if mirror.config.login.is_some() => {
            "check its login in this machine's settings"
        }
        Some(401 | 403) => "add a login for it to this machine's settings",
        _ if cause.contains("certificate") => {
            "name its CA in the package manager's settings, or in SSL_CERT_FILE"
        }
        _ => "check that setting and the server",
    };
    Some(format!("{mirror} failed ({cause}); {fix}"))
}
