//! What is stored before a run's command starts: its first events, and its drives for a recovery.

use alibi_assets::EnvironmentVariables;
use alibi_ebpf::ProbeDecoder;
use alibi_recorder::{NewEvent, RunWriter};
use alibi_schemas::text::escape_path;
use alibi_schemas::{EventKind, EventSource, RunPlan};
use alibi_vmm::Machine;

use crate::database::RunDatabase;
use crate::error::Result;
use crate::home::Home;
use crate::memory::MemoryPaths;
use crate::recovery::{RecoveryMetadata, RetainedDrives, read_boot_id};
use crate::request::Request;

/// Returns `None` for an image setup, a retest or a rerun, which can be repeated and so needs no recovery.
pub(super) fn retain_drives(
    home: &Home,
    request: &Request,
    plan: &RunPlan,
    machine: &Machine,
    writer: &RunWriter,
    memory_paths: Option<&MemoryPaths>,
    image_environment: Option<EnvironmentVariables>,
) -> Result<Option<RetainedDrives>> {
    if request.layer_path.is_some() || request.retest.is_some() || request.rerun.is_some() {
        return Ok(None);
    }
    let kernel_path = request.kernel.as_deref().and_then(|path| path.canonicalize().ok());
    let metadata = RecoveryMetadata {
        run_directory: escape_path(writer.directory()),
        image_environment,
        boot_id: read_boot_id()?,
        kernel: kernel_path.as_deref().map(escape_path),
        memory: memory_paths
            .map(|paths| (paths.sandbox_path.clone(), escape_path(&paths.host_path))),
    };
    RetainedDrives::create(&home.cache, &plan.id, machine, &metadata).map(Some)
}

pub(super) fn record_initial_events(
    request: &Request,
    database: Option<&RunDatabase>,
    writer: &mut RunWriter,
) -> Result<()> {
    if let Some(terminal_request) = &request.terminal {
        let kind = EventKind::Resize(terminal_request.terminal.size);
        writer.append(&NewEvent::now(EventSource::Recorder, kind))?;
    }
    if let Some(database) = database {
        let kind = EventKind::Database(database.created_event.clone().into());
        writer.append(&NewEvent::now(EventSource::Recorder, kind))?;
    }
    Ok(())
}

/// Registers the programs and the processes of a restored checkpoint. It does not apply after a cold
/// boot, when device numbers can differ and the new supervisor reports each program again.
pub(super) fn inherit_processes(
    request: &Request,
    program_hashes: Vec<(u64, u64, String)>,
    decoder: &mut ProbeDecoder,
    writer: &mut RunWriter,
) -> Result<()> {
    let Some(parent) = &request.parent else { return Ok(()) };
    for (device, inode, hash) in program_hashes {
        decoder.set_program_hash(device, inode, 0, Some(hash));
    }
    for process in &parent.description.inventory.processes {
        decoder.add_inherited_process(process.process_key());
        let kind = EventKind::Inherited(process.inherited.clone().into());
        let event = NewEvent::now(EventSource::Recorder, kind);
        writer.append(&NewEvent { process: Some(process.process_key()), ..event })?;
    }
    Ok(())
}
