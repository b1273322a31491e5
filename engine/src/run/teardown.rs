//! Runs the command, collects the results and seals the run. On every path, the machine is destroyed
//! and the run gets its `end` event.

use std::io;
use std::net::Shutdown;
use std::path::Path;
use std::thread;
use std::time::Duration;

use alibi_schemas::error::format_error_chain;
use alibi_schemas::wire::ToGuest;
use alibi_schemas::{EndCause, RunEnd, RunPlan};
use alibi_vmm::Machine;
use tracing::{error, info, warn};

use super::launched_run::LaunchedRun;
use crate::channel::send_message;
use crate::database::RunDatabase;
use crate::error::{Error, Result, SessionError};
use crate::event_channel::EventChannel;
use crate::host_probes::HostProbes;
use crate::kept_state::{FinalState, evict_kept_states, keep_state};
use crate::launch_record::record_input;
use crate::live::handle_workspace_operation;
use crate::memory::MemoryPaths;
use crate::recording::EventRecorder;
use crate::results::{CollectionError, collect_results};
use crate::session::{Session, Workload};
use crate::streams::{OutputWriter, StandardStreams};

/// The time within which the guest syncs a write to the scratch drive. If collection fails, the VM
/// stays alive this long, so that recovery finds the command's last writes.
const SCRATCH_SYNC_LAG: Duration = Duration::from_secs(1);

impl LaunchedRun {
    /// Starts the command, records until it ends, and destroys the machine. The run is sealed also
    /// after an error, if the store is still writable.
    pub fn run_to_completion(self, streams: StandardStreams) -> Result<RunEnd> {
        let _entered = self.span.clone().entered();
        let result = execute_and_seal(self, streams);
        match &result {
            Ok(end) => {
                info!(cause = ?end.cause, detail = end.detail, end.has_results, "the run is sealed")
            }
            Err(error) => error!(error = %format_error_chain(error), "the run failed"),
        }
        result
    }
}

fn execute_and_seal(mut run: LaunchedRun, streams: StandardStreams) -> Result<RunEnd> {
    let output_writers =
        [streams.stdout, streams.stderr].map(|sink| OutputWriter::spawn(sink, run.event_sender()));
    let stdin = match &run.launch_directory {
        Some(directory) => record_input(streams.stdin, directory, run.spawn.terminal.is_some()),
        None => streams.stdin,
    };
    let workload = Workload {
        setup: run.guest_setup,
        spawn: run.spawn,
        checkpoint_context: &run.checkpoint_context,
        stdin,
        output_writers: &output_writers,
    };
    let mut session = Session::new(&mut run.machine, &run.events, &mut run.recorder, &run.plan);
    let workload_result = session
        .publish_ports(run.port_listeners)
        .and_then(|response| Ok(response.map_err(Error::from)?))
        .and_then(|_| {
            session.run_workload(workload, |session, operation| {
                let memory_paths = run.memory_paths.as_ref();
                handle_workspace_operation(session, &mut run.host_index, memory_paths, operation)
            })
        })
        .and_then(|end| {
            let memory_paths = run.memory_paths.as_ref();
            let result = add_results(end, &mut session, memory_paths, run.layer_path.as_deref());
            if run.retained_drives.is_some() && !result.as_ref().is_ok_and(|end| end.has_results) {
                thread::sleep(SCRATCH_SYNC_LAG);
            }
            result
        });
    let ports_result = session.close_ports();
    let mut result = workload_result
        .and_then(|end| ports_result.map(|()| end))
        .map_err(|error| error.into_error(&mut run.machine));

    let host_probes =
        run.host_probes.as_ref().filter(|_| !matches!(result, Err(Error::HostProbesExited)));
    let may_keep_state = run.may_keep_state && result.as_ref().is_ok_and(|end| end.has_results);
    let mut session = Session::new(&mut run.machine, &run.events, &mut run.recorder, &run.plan);
    // The gateway finishes first, because it would report the machine's exit as a broken stream.
    let gateway_result = session.drain_gateway();
    let is_flushed = may_keep_state && gateway_result.is_ok() && flush_writes(&mut session);
    // A taken drive is the only copy of the task's state, so it is kept even without the last writes.
    let keeps_state = is_flushed || run.taken_drive.is_some() || run.plan.machine.backend == "host";
    let host_probe_result = kill_machine_and_drain(
        &mut run.machine,
        &run.events,
        &mut run.recorder,
        &run.plan,
        host_probes,
    );
    let drain_result = gateway_result.and(host_probe_result);
    result =
        keep_first_error(result, drain_result.map_err(|error| error.into_error(&mut run.machine)));
    if let Some(closed_event) = run.database.as_mut().and_then(RunDatabase::close) {
        result =
            keep_first_error(result, run.recorder.writer.append(&closed_event).map_err(Into::into));
    }

    if let (Some(hook), Ok(end)) = (run.end_hook, &mut result) {
        let record = run.recorder.writer.open_reader().map_err(Error::from);
        let hook_result = record.and_then(|record| hook(&record, end));
        result = keep_first_error(result, hook_result);
    }

    drop(run.control_server);
    let recorded_end = match &result {
        Ok(end) => end.clone(),
        Err(error) => RunEnd::new(EndCause::Failed, None, Some(format_error_chain(error))),
    };
    let has_results = recorded_end.has_results;
    let EventRecorder { has_written_files, may_have_changes, .. } = run.recorder;
    let seal_result = run.recorder.writer.finish(recorded_end);
    if seal_result.is_ok()
        && has_results
        && let Some(drives) = run.retained_drives
    {
        if let Some(taken_drive) = run.taken_drive.filter(|_| !has_written_files) {
            taken_drive.restore_states(&drives.directory);
        }
        let final_state = FinalState { is_flushed, is_workspace_unchanged: !may_have_changes };
        if !keeps_state {
            drives.remove();
        } else if let Err(error) = keep_state(&run.cache, &run.plan, &drives, final_state) {
            warn!(error = %format_error_chain(&error), "cannot keep the run's drives");
            drives.remove();
        }
    }
    drop(run.machine);
    tracing::info_span!("evict_kept_states")
        .in_scope(|| evict_kept_states(&run.cache, run.max_state_bytes));
    drop(run.host_probes);
    // `run.events` is dropped last, because a controller then detects the end of the run and may
    // exit this process.
    drop(run.events);

    // If the user stopped the run, teardown must not block on a stalled output reader.
    let is_stopped = result.as_ref().is_ok_and(|end| end.cause == EndCause::Stopped);
    let output_result = if is_stopped { Ok(()) } else { finish_output(output_writers) };
    let result = keep_first_error(result, seal_result.map_err(Into::into));
    keep_first_error(result, output_result.map_err(Error::Output))
}

/// Returns the error of `result`, or else that of `later_result`. A discarded error is logged.
fn keep_first_error<T>(result: Result<T>, later_result: Result<()>) -> Result<T> {
    if let (Err(_), Err(error)) = (&result, &later_result) {
        warn!(error = %format_error_chain(error), "a later teardown step also failed");
    }
    result.and_then(|value| later_result.map(|()| value))
}

fn finish_output([stdout_writer, stderr_writer]: [OutputWriter; 2]) -> io::Result<()> {
    let stdout_result = stdout_writer.finish();
    let stderr_result = stderr_writer.finish();
    stdout_result.and(stderr_result)
}

/// Collects the results, and sets `has_results` or the reason for their absence in `end`.
fn add_results(
    mut end: RunEnd,
    session: &mut Session<'_>,
    memory_paths: Option<&MemoryPaths>,
    layer_path: Option<&Path>,
) -> Result<RunEnd, SessionError> {
    if session.plan.retest.is_some() {
        return Ok(end);
    }
    let failure_detail = match collect_results(session, memory_paths, layer_path) {
        Ok(warning) => {
            end.has_results = true;
            end.detail = match (end.detail, warning) {
                (Some(detail), Some(warning)) => Some(format!("{detail}; {warning}")),
                (detail, warning) => detail.or(warning),
            };
            return Ok(end);
        }
        Err(CollectionError::Incomplete(reason)) => {
            format!("not all of the run's results were collected: {reason}")
        }
        // The command ended as recorded, and its results can be recovered later.
        Err(CollectionError::Session(SessionError::Host(error))) if error.is_storage_full() => {
            format!("the host's disk is full: {}", format_error_chain(&error))
        }
        Err(CollectionError::Session(error)) => return Err(error),
    };
    warn!(reason = %failure_detail, "the run has no results");
    end.detail.get_or_insert(failure_detail);
    Ok(end)
}

/// Returns whether the scratch drive has all of the workload's writes.
#[tracing::instrument(skip_all)]
fn flush_writes(session: &mut Session<'_>) -> bool {
    if !session.recorder.has_written_files {
        return true;
    }
    let result = session.flush_scratch_drive();
    if let Err(error) = &result {
        warn!(error = %format_error_chain(error), "cannot flush the scratch drive, so it is not kept");
    }
    result.is_ok()
}

/// Records the remaining events of `host_probes`.
#[tracing::instrument(name = "teardown", skip_all)]
fn kill_machine_and_drain(
    machine: &mut Machine,
    events: &EventChannel,
    recorder: &mut EventRecorder,
    plan: &RunPlan,
    host_probes: Option<&HostProbes>,
) -> Result<(), SessionError> {
    let _ = machine.stream.shutdown(Shutdown::Both);
    machine.kill();
    match host_probes.filter(|_| recorder.host_probes.is_some()) {
        // The helper responds to `Ping` with its last message.
        Some(probes) => match send_message(&probes.stream, &ToGuest::Ping) {
            Ok(()) => Session::new(machine, events, recorder, plan).drain_host_probes(),
            Err(_) => Err(Error::HostProbesExited.into()),
        },
        None => Ok(()),
    }
}
