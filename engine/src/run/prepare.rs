//! The start phases that precede the machine: validation, credentials, backend, image and workspace.

use alibi_assets::{EnvironmentVariables, ProgressCallback, ProgressStep};
use alibi_gateway::{ResolvedCredential, resolve_credentials};
use alibi_recorder::RunReader;
use alibi_schemas::SignedManifest;
use alibi_schemas::error::format_error_chain;
use tracing::{info_span, warn};

use super::guest_setup::build_gateway_variables;
use super::image::{SetupRunner, prepare_image};
use super::machine_source::MachineSource;
use crate::backends::{BackendCandidates, find_backend_candidates};
use crate::checkpoint::{Checkpoint, InheritedState};
use crate::continuation::{ContinuationSource, open_continued_run};
use crate::error::Result;
use crate::home::Home;
use crate::host_probes::HostProbes;
use crate::kept_state::read_max_state_bytes;
use crate::ports::{HostListener, bind_host_listeners};
use crate::request::Request;
use crate::rewind::RewindSource;
use crate::workspace::WorkspaceDrive;

/// The results of the checks that need only the request, the store and the environment.
pub struct ValidatedRequest {
    manifest: Option<SignedManifest>,
    port_listeners: Vec<HostListener>,
    variables: EnvironmentVariables,
    max_state_bytes: u64,
    /// The record of the run that the request continues.
    continued_record: Option<RunReader>,
}

/// The inputs of a run whose machine has not been started.
pub struct PreparedRun<'a> {
    /// A run has a gateway if and only if it has a manifest.
    pub manifest: Option<SignedManifest>,
    /// The manifest's variables, and those for the gateway and the database.
    pub variables: EnvironmentVariables,
    pub credentials: Vec<ResolvedCredential>,
    /// Already bound, so that a port in use is reported before the slow phases.
    pub port_listeners: Vec<HostListener>,
    pub backends: BackendCandidates,
    /// The error is the reason why the host probes are unavailable.
    pub host_probes: Result<HostProbes, String>,
    pub source: MachineSource<'a>,
    pub inherited_state: InheritedState,
    /// The limit on the size of all kept states.
    pub max_state_bytes: u64,
}

pub fn validate_request(home: &Home, request: &Request) -> Result<ValidatedRequest> {
    let manifest = request.verify_manifest(&home.store)?;
    request.validate()?;
    if let Some(name) = &request.name {
        home.store.check_name(name)?;
    }
    let continued_run = request.continued_run.as_ref();
    Ok(ValidatedRequest {
        continued_record: continued_run
            .map(|run| open_continued_run(&home.store, run, request))
            .transpose()?,
        manifest,
        port_listeners: bind_host_listeners(&request.published_ports, &[])?,
        variables: request.resolve_variables()?,
        max_state_bytes: read_max_state_bytes()?,
    })
}

#[tracing::instrument(skip_all)]
pub fn prepare_run<'a>(
    home: &Home,
    request: &'a Request,
    validated_request: ValidatedRequest,
    progress: ProgressCallback<'_>,
    run_setup: SetupRunner<'_>,
) -> Result<PreparedRun<'a>> {
    let ValidatedRequest {
        manifest,
        port_listeners,
        mut variables,
        max_state_bytes,
        continued_record,
    } = validated_request;
    let credentials = resolve_run_credentials(request)?;
    remove_expired_checkpoints(home);
    let (backend, accelerator) = request.select_backend();
    let backends = info_span!("select_backend")
        .in_scope(|| find_backend_candidates(&home.cache, backend, accelerator))?;
    // The helper loads its probes while the image and the workspace are prepared.
    let host_probes = if matches!(backends, BackendCandidates::Vmms(_)) || manifest.is_some() {
        info_span!("spawn_host_probes").in_scope(HostProbes::spawn)
    } else {
        Err("there is no VMM or gateway".into())
    };
    if manifest.is_some() {
        let gateway_variables = build_gateway_variables(&request.policy, &credentials)?;
        variables = gateway_variables.into_iter().chain(variables).collect();
    }
    for (name, value) in request.personal().into_iter().flat_map(|setup| &setup.record.env) {
        variables.entry(name.clone()).or_insert_with(|| value.clone());
    }

    let (source, inherited_state) = match request.parent.as_deref() {
        Some(checkpoint) => {
            progress(ProgressStep::EveryRun("starting a clone"));
            let (saved_machine, inherited_state) =
                info_span!("load_checkpoint").in_scope(|| checkpoint.load_verified())?;
            (MachineSource::Checkpoint { checkpoint, saved_machine }, inherited_state)
        }
        None if let Some(state) = request.kept_state.as_deref() => {
            let image_environment = state.metadata.image_environment.clone();
            let inherited_state = InheritedState { image_environment, ..InheritedState::default() };
            (MachineSource::KeptState(state), inherited_state)
        }
        None if let Some((parent, record)) =
            request.continued_run.as_ref().zip(continued_record) =>
        {
            let keeps_state =
                max_state_bytes > 0 && request.mounts.is_empty() && request.rerun.is_none();
            let (image_environment, source) = if let Some(point) = &request.rewind {
                let source = RewindSource::open(home, request, parent, record, point, progress)?;
                (
                    source.state.metadata.image_environment.clone(),
                    MachineSource::Rewind(source.into()),
                )
            } else {
                let source =
                    ContinuationSource::open(home, request, parent, record, keeps_state, progress)?;
                (
                    source.state.metadata.image_environment.clone(),
                    MachineSource::Continuation(source.into()),
                )
            };
            (source, InheritedState { image_environment, ..InheritedState::default() })
        }
        None => {
            let image = prepare_image(home, request, progress, run_setup)?;
            let workspace = WorkspaceDrive::get_or_create(home, request, progress)?;
            let image_environment = image.environment().clone();
            let inherited_state = InheritedState { image_environment, ..InheritedState::default() };
            (MachineSource::Image { image, workspace }, inherited_state)
        }
    };
    Ok(PreparedRun {
        manifest,
        variables,
        credentials,
        port_listeners,
        backends,
        host_probes,
        source,
        inherited_state,
        max_state_bytes,
    })
}

#[tracing::instrument(name = "resolve_credentials", skip_all)]
fn resolve_run_credentials(request: &Request) -> Result<Vec<ResolvedCredential>> {
    match &request.parent {
        _ if request.rerun.is_some() => Ok(Vec::new()),
        Some(parent) => parent.resolve_clone_credentials(&request.policy, &request.workspace),
        None => Ok(resolve_credentials(&request.policy, &request.workspace)?),
    }
}

/// An expired checkpoint may contain secrets, but a failure to delete it must not fail this run.
fn remove_expired_checkpoints(home: &Home) {
    if let Err(error) = Checkpoint::remove_expired_checkpoints(&home.store) {
        warn!(error = %format_error_chain(&error), "cannot delete expired checkpoints");
    }
}
