//! The start phases from the machine's boot until the run is live in the store.

use std::mem;

use alibi_assets::ProgressCallback;
use alibi_database::HistoryWriter;
use alibi_ebpf::ProbeDecoder;
use alibi_schemas::text::escape_bytes;
use alibi_schemas::{EventSource, RunPlan};
use tracing::{Span, info};

use super::coverage::describe_coverage;
use super::guest_setup::{
    build_file_overrides, build_guest_setup, build_login_files, build_spawn_request,
};
use super::initial_record::{inherit_processes, record_initial_events, retain_drives};
use super::launched_run::LaunchedRun;
use super::machine_source::{MachineSource, describe_parent, open_base_files, start_machine};
use super::package_managers::configure_package_managers;
use super::prepare::PreparedRun;
use super::services::{build_gateway_config, create_database, start_gateway, start_host_recording};
use crate::backends::BackendCandidates;
use crate::boot::BootedMachine;
use crate::channel::Handshake;
use crate::checkpoint::{CheckpointContext, InheritedState};
use crate::control::ControlServer;
use crate::database::StateSaver;
use crate::error::Result;
use crate::event::SessionEvent;
use crate::event_channel::EventChannel;
use crate::guest_files::adapt_image;
use crate::home::Home;
use crate::kept_state::{MissingState, find_exclusion};
use crate::launch_record::LaunchRecord;
use crate::manifest::{list_host_variable_names, list_mount_paths};
use crate::recording::{
    EventRecorder, GatewayRecorder, ProbeSource, ProcessOutputFilter, UploadLinker,
    record_merged_files,
};
use crate::request::Request;
use crate::workspace::HostIndex;

/// Launches a prepared run. The current tracing span must be the run's span.
pub fn launch_run(
    home: &Home,
    request: &Request,
    run_id: String,
    prepared_run: PreparedRun<'_>,
    progress: ProgressCallback<'_>,
) -> Result<LaunchedRun> {
    let span = Span::current();
    let _launch_span = tracing::info_span!("launch_run").entered();
    // Locals are dropped in reverse order, so after an error `host_probes` outlives the machine and
    // the gateway.
    let PreparedRun {
        manifest,
        mut variables,
        credentials,
        port_listeners,
        backends,
        host_probes,
        mut source,
        inherited_state,
        max_state_bytes,
    } = prepared_run;
    let InheritedState {
        image_environment,
        program_hashes,
        resolved_names,
        history,
        may_have_changes,
    } = inherited_state;
    let is_vm = matches!(backends, BackendCandidates::Vmms(_));
    let available_probes = host_probes.as_ref().ok();

    let (mut base_files, workspace) = open_base_files(request, &source)?;
    base_files.history = history;
    let indexed_sources = match &mut source {
        MachineSource::Image { workspace, .. } => workspace.sources.take(),
        MachineSource::Continuation(source) => source.workspace.sources.take(),
        _ => None,
    };
    let rerun_plan = request.rerun.as_ref().map(|rerun| Box::new(rerun.plan.clone()));
    let parent =
        describe_parent(&source)?.or(rerun_plan.as_ref().map(|plan| plan.original.clone()));
    let mut booted_machine =
        start_machine(home, request, &source, backends, available_probes, progress)?;
    let mut limits = request.limits;
    let mut traces = request.build_trace_patterns();
    let (mut inherited_work, parent_plan, mut taken_drive) = match source {
        MachineSource::Continuation(source) => {
            let work = source.merge_host_edits(home, request, &mut booted_machine)?;
            (Some(work), Some(source.state.plan), source.taken_drive)
        }
        MachineSource::Rewind(mut source) => {
            let work = source.restore_files(request, &mut base_files, &mut booted_machine)?;
            (Some(work), Some(source.state.plan), None)
        }
        source => {
            drop(source);
            (None, None, None)
        }
    };
    if let Some((work, parent_plan)) = inherited_work.as_mut().zip(parent_plan) {
        base_files.history.inherit_versions(mem::take(&mut work.versions));
        limits.disk = parent_plan.limits.disk;
        for pattern in parent_plan.traces {
            if !traces.contains(&pattern) {
                traces.push(pattern);
            }
        }
    }
    let BootedMachine { mut machine, handshake, info: machine_info } = booted_machine;
    // A cold-booted clone has its checkpoint's files, but none of its processes.
    let is_cold_clone = request.parent.is_some() && !machine_info.warm;

    // The lease starts here, so the database is created after the image, which can take minutes.
    let saved_state = inherited_work.as_mut().and_then(|work| work.database_state.take());
    let database = create_database(home, request, saved_state, progress)?;
    let login_files = build_login_files(request, &credentials);
    let launch_record = LaunchRecord::new(request, &credentials);
    let gateway_config =
        build_gateway_config(request, credentials, &resolved_names, database.as_ref());
    let (gateway, gateway_receiver) = match manifest {
        Some(_) => start_gateway(gateway_config, &mut machine, available_probes)?.unzip(),
        None => (None, None),
    };
    let host_handshake = start_host_recording(request, &host_probes)?;

    let host_hooks = host_handshake.as_ref().map(|handshake| &handshake.hooks[..]);
    let has_mounts = !list_mount_paths(&request.policy).is_empty();
    let plan = RunPlan {
        redaction: None,
        retest: request.retest.clone(),
        rerun: rerun_plan,
        continuation: inherited_work.as_ref().map(|work| work.summary.clone().into()),
        manifest,
        id: run_id,
        name: request.name.clone(),
        command: request
            .command
            .iter()
            .map(|argument| escape_bytes(argument.as_encoded_bytes()))
            .collect(),
        alibi_version: env!("CARGO_PKG_VERSION").into(),
        machine: machine_info,
        limits,
        workspace,
        coverage: describe_coverage(
            is_vm,
            has_mounts,
            &handshake.hooks,
            host_hooks,
            gateway.as_ref(),
        ),
        hooks: handshake.hooks,
        traces,
        syscalls: request.records_syscalls,
        pause_on: request.pause_on,
        parent,
        accepts_requests: request.accepts_requests,
    };
    let has_reset_accounts = inherited_work.as_ref().is_some_and(|work| work.has_reset_accounts);
    let mut file_overrides = build_file_overrides(request, &mut base_files, has_reset_accounts)?;
    file_overrides.extend(login_files);
    file_overrides.extend(configure_package_managers(
        &request.policy,
        &image_environment,
        &mut variables,
        &mut base_files,
    )?);
    let mut spawn = build_spawn_request(request, &image_environment, variables);
    let ca_certificate = gateway.as_ref().map(|gateway| gateway.ca_certificate.as_str());
    let file_overrides =
        adapt_image(request, ca_certificate, &mut base_files, file_overrides, &mut spawn)?;

    let events = EventChannel::new();
    // The socket is bound before the run is visible, so that no other process can take its name.
    let control_server = ControlServer::bind(&plan.id, home.store.clone(), events.sender.clone())?;
    let memory_paths = request.resolve_memory_paths(&home.store);
    let mut writer = tracing::info_span!("create_record")
        .in_scope(|| home.store.create_run(plan.clone(), request.signing_key.as_deref()))?;
    // Signing the record may have waited for a passphrase, so the time for the guest is read now.
    let guest_setup = build_guest_setup(request, &plan, file_overrides, is_cold_clone)?;
    // A checkpoint's secrets must not outlive its expiry.
    let may_keep_state = max_state_bytes > 0
        && find_exclusion(&plan).is_none()
        && (request.parent.as_ref())
            .is_none_or(|parent| parent.description.inventory.secrets.is_empty());
    // The state of a `host` run has only what a rerun needs.
    let keeps_inputs = may_keep_state
        || max_state_bytes > 0 && find_exclusion(&plan) == Some(MissingState::HostBackend);
    let kept_environment = keeps_inputs.then(|| image_environment.clone());
    let retained_drives = retain_drives(
        home,
        request,
        &plan,
        &machine,
        &writer,
        memory_paths.as_ref(),
        kept_environment,
    )?;
    let launch_directory =
        retained_drives.as_ref().filter(|_| keeps_inputs).map(|drives| drives.directory.clone());
    if let Some(directory) = &launch_directory {
        launch_record.write_to(directory)?;
    }
    if let Some(drive) = &mut taken_drive {
        drive.commit(&plan.id)?;
    }
    record_initial_events(request, database.as_ref(), &mut writer)?;
    if let Some(work) = &mut inherited_work {
        record_merged_files(&mut writer, mem::take(&mut work.merged_files))?;
    }
    let mut decoder = ProbeDecoder::new(plan.syscalls);
    decoder.set_masked_variables(list_host_variable_names(&request.policy));
    if !is_cold_clone {
        inherit_processes(request, program_hashes, &mut decoder, &mut writer)?;
    }

    events.spawn_guest_reader(handshake.receiver);
    let host_source = host_handshake.ok().map(|Handshake { receiver, clock, .. }| {
        events.spawn_reader(receiver, SessionEvent::HostProbes);
        ProbeSource { source: EventSource::Host, clock, decoder: ProbeDecoder::default() }
    });
    if let Some(receiver) = gateway_receiver {
        events.attach_gateway(receiver)?;
    }
    info!(directory = %writer.directory().display(), "the run is live");
    let personal = plan.manifest.as_ref().and_then(|manifest| manifest.personal.clone());
    let mut gateway = match gateway {
        Some(process) => {
            let uploads = UploadLinker::start(&mut base_files, events.sender.clone())?;
            Some(GatewayRecorder::new(process, uploads, resolved_names, personal))
        }
        None => None,
    };
    if let (Some(gateway), Some(database), Some(drives)) =
        (&mut gateway, &database, &retained_drives)
        && may_keep_state
    {
        let history_writer = HistoryWriter::create(&database.access, &drives.directory)?;
        let acknowledger = Box::new(gateway.process.create_commit_acknowledger());
        gateway.database_saver = Some(StateSaver::start(history_writer, acknowledger));
    }
    let recorder = EventRecorder {
        writer,
        guest_probes: ProbeSource { source: EventSource::Guest, clock: handshake.clock, decoder },
        host_probes: host_source,
        gateway,
        base_files,
        // A mount's content is never recorded, and a program can write it to a pipe.
        process_output_filter: (!has_mounts).then(ProcessOutputFilter::default),
        reference_files: Default::default(),
        streamed_versions: Default::default(),
        user_activity: Default::default(),
        policy: request.policy.clone(),
        // On the host backend, tracepoints may not resolve a path.
        may_have_changes: may_have_changes
            || !is_vm
            || inherited_work.as_ref().is_some_and(|work| work.may_have_changes),
        // A later run on these drives does not write the account files again.
        has_written_files: may_have_changes
            || guest_setup.allows_sudo
            || inherited_work.is_some_and(|work| work.has_edits),
    };
    let checkpoint_context = CheckpointContext {
        store: home.store.clone(),
        image_environment,
        command_environment: spawn.env.clone(),
        has_database: database.is_some(),
        is_setup_run: request.layer_path.is_some(),
        inherited_secrets: (request.parent.as_ref())
            .map_or_default(|parent| parent.description.inventory.secrets.clone()),
    };
    Ok(LaunchedRun {
        plan,
        machine,
        recorder,
        host_probes: host_probes.ok(),
        database,
        port_listeners,
        control_server,
        memory_paths,
        host_index: HostIndex::new(home, request, indexed_sources),
        layer_path: request.layer_path.clone(),
        retained_drives,
        launch_directory,
        taken_drive,
        may_keep_state,
        cache: home.cache.clone(),
        max_state_bytes,
        end_hook: None,
        checkpoint_context,
        guest_setup,
        spawn,
        events,
        span,
    })
}
