//! Starts the host's services for a run: its database, its gateway and the host probes.

use alibi_assets::{ProgressCallback, ProgressStep};
use alibi_database::SavedState;
use alibi_gateway::{FromGateway, GatewayConfig, HostSettings, ResolvedCredential};
use alibi_schemas::manifest::ProbeRequirement;
use alibi_vmm::Machine;
use tracing::info;

use crate::channel::{Handshake, MessageReceiver};
use crate::database::RunDatabase;
use crate::error::{Error, Result};
use crate::gateway::GatewayProcess;
use crate::home::Home;
use crate::host_probes::HostProbes;
use crate::launch_record::compute_response_budget;
use crate::manifest::list_mount_paths;
use crate::mirrors::list_server_trust;
use crate::request::Request;

/// Stored request bodies take at most this fraction of `limits.evidence`, which stops the run.
const EVIDENCE_TO_UPLOAD_RATIO: u64 = 16;

pub(super) fn create_database(
    home: &Home,
    request: &Request,
    saved_state: Option<SavedState>,
    progress: ProgressCallback<'_>,
) -> Result<Option<RunDatabase>> {
    let Some(config) = &request.policy.manifest().database else { return Ok(None) };
    progress(ProgressStep::EveryRun("creating the database"));
    let directory =
        request.rerun.as_ref().map_or(&request.workspace, |rerun| &rerun.seed_directory);
    RunDatabase::create(&home.store, config, directory, saved_state).map(Some)
}

pub(super) fn build_gateway_config(
    request: &Request,
    credentials: Vec<ResolvedCredential>,
    resolved_names: &[String],
    database: Option<&RunDatabase>,
) -> GatewayConfig {
    let host_settings = match &request.rerun {
        Some(_) => HostSettings::default(),
        None => HostSettings {
            server_trust: list_server_trust(&request.policy, &request.workspace),
            ..HostSettings::from_env()
        },
    };
    // A mount's content is never recorded, and any body can carry it in a form that no search finds.
    let max_upload_bytes = match list_mount_paths(&request.policy).is_empty() {
        true => (request.limits.evidence / EVIDENCE_TO_UPLOAD_RATIO).max(1),
        false => 0,
    };
    GatewayConfig {
        max_upload_bytes,
        max_stored_response_bytes: compute_response_budget(request),
        replay_archive: request.rerun.as_ref().map(|rerun| rerun.archive_path.clone().into()),
        setup_stage: request.policy.stage(),
        resolved_names: resolved_names.into(),
        database: database.map(|database| database.access.clone()),
        ..GatewayConfig::new(request.policy.bytes(), credentials, host_settings)
    }
}

/// Returns `None` if `machine` has no relay socket.
pub(super) fn start_gateway(
    config: GatewayConfig,
    machine: &mut Machine,
    host_probes: Option<&HostProbes>,
) -> Result<Option<(GatewayProcess, MessageReceiver<FromGateway>)>> {
    let Some(relay_stream) = machine.flows.take() else { return Ok(None) };
    let cgroup = host_probes.map(HostProbes::gateway_cgroup_path);
    GatewayProcess::start(config, relay_stream, cgroup.as_deref()).map(Some)
}

/// The inner error is the reason why the run has no host probes. It becomes the outer error if the
/// manifest requires them.
#[tracing::instrument(skip_all)]
pub(super) fn start_host_recording(
    request: &Request,
    host_probes: &Result<HostProbes, String>,
) -> Result<Result<Handshake, String>> {
    let handshake =
        host_probes.as_ref().map_err(String::clone).and_then(HostProbes::start_recording);
    if let Err(reason) = &handshake {
        info!(%reason, "the host probes are unavailable");
        if request.policy.manifest().evidence.host == ProbeRequirement::Required {
            return Err(Error::HostProbesRequired(reason.clone()));
        }
    }
    Ok(handshake)
}
