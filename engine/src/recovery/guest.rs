//! A VM that is booted on a run's retained drives. It runs no workload, and has no network.

use std::path::Path;
use std::time::Duration;

use alibi_assets::{Cache, ProgressCallback};
use alibi_ebpf::ProbeDecoder;
use alibi_policy::{MANIFEST_FILE_NAME, Policy};
use alibi_recorder::{RunReader, RunStore};
use alibi_results::{SyncedVersions, list_applied_hashes};
use alibi_schemas::text::{unescape_bytes, unescape_path};
use alibi_schemas::{EndCause, EventSource, RunEnd};
use alibi_vmm::{Machine, SavedMachine, wait_for_scratch_release};

use super::drives::{RetainedDrives, read_boot_id};
use super::truncated::restore_truncated_files;
use crate::backends::{BackendName, find_backend_candidates};
use crate::boot::{BootOptions, BootedMachine};
use crate::clock::GuestClock;
use crate::error::{Error, Result};
use crate::event_channel::EventChannel;
use crate::home::Home;
use crate::manifest::list_mount_paths;
use crate::memory::MemoryPaths;
use crate::recording::{BaseFiles, EventRecorder, ProbeSource};
use crate::results::{CollectionError, collect_results};
use crate::session::Session;

pub struct RecoveryGuest<'a> {
    machine: Machine,
    events: EventChannel,
    clock: GuestClock,
    run: &'a RunReader,
    policy: Policy,
    saved_machine: SavedMachine,
    memory_paths: Option<MemoryPaths>,
    has_host_rebooted: bool,
}

impl<'a> RecoveryGuest<'a> {
    /// The VM writes to a copy of the scratch drive in `work_cache`, so a failed recovery can be
    /// repeated.
    pub fn boot(
        home: &Home,
        work_cache: &Cache,
        run: &'a RunReader,
        retained_drives: &RetainedDrives,
        timeout: Duration,
        progress: ProgressCallback<'_>,
    ) -> Result<Self> {
        let plan = run.plan();
        let metadata = retained_drives.read_metadata()?;
        let policy = match &plan.manifest {
            Some(manifest) => Policy::parse(MANIFEST_FILE_NAME, &unescape_bytes(&manifest.text))?,
            None => Policy::without_manifest(),
        };
        let saved_machine = SavedMachine::from_directory(&retained_drives.directory);
        wait_for_scratch_release(saved_machine.drives().scratch)?;

        // The host's kernel may mount only a drive that it wrote itself.
        let backend = (plan.machine.backend == "host").then_some(BackendName::Host);
        let candidates = find_backend_candidates(&home.cache, backend, None)?;
        let kernel = metadata.kernel.as_deref().map(unescape_path).filter(|path| path.exists());
        let options = BootOptions {
            cache: &home.cache,
            work_cache,
            limits: plan.limits,
            kernel: kernel.as_deref(),
            vmm_cgroup: None,
            timeout,
            progress,
        };
        let BootedMachine { machine, handshake, .. } =
            options.boot_from_drives(candidates, saved_machine.drives(), &plan.machine)?;
        let events = EventChannel::new();
        events.spawn_guest_reader(handshake.receiver);
        Ok(Self {
            machine,
            events,
            clock: handshake.clock,
            run,
            policy,
            saved_machine,
            memory_paths: metadata.memory.map(|(sandbox_path, host_path)| MemoryPaths {
                sandbox_path,
                host_path: unescape_path(&host_path),
            }),
            has_host_rebooted: metadata.boot_id != read_boot_id()?,
        })
    }

    /// Writes a sealed record of the results to `directory`, which must not exist.
    pub fn collect_into(&mut self, store: &RunStore, directory: &Path) -> Result<()> {
        let plan = self.run.plan();
        let drives = self.saved_machine.drives();
        let mut recorder = EventRecorder {
            writer: store.create_recovered_run(plan.clone(), directory)?,
            guest_probes: ProbeSource {
                source: EventSource::Guest,
                clock: self.clock.clone(),
                decoder: ProbeDecoder::default(),
            },
            host_probes: None,
            gateway: None,
            process_output_filter: None,
            reference_files: Default::default(),
            streamed_versions: Default::default(),
            user_activity: Default::default(),
            base_files: BaseFiles::open(
                drives.inputs,
                drives.image,
                list_mount_paths(&self.policy),
            )?,
            policy: self.policy.clone(),
            may_have_changes: true,
            has_written_files: true,
        };
        // The changes start from the synced versions, and an apply from those that it wrote before.
        let synced = SyncedVersions::from_run(self.run)?;
        let applied_hashes = list_applied_hashes(&store.find_run(&plan.id)?.path)?;
        for hash in synced.list_content_hashes().chain(&applied_hashes) {
            if let Some(content) = self.run.read_content(hash)? {
                recorder.writer.store_content(&content)?;
            }
        }
        recorder.base_files.synced = synced;
        let mut session = Session::new(&mut self.machine, &self.events, &mut recorder, plan);
        let result = restore_truncated_files(&mut session, self.run)
            .map_err(CollectionError::Session)
            .and_then(|()| collect_results(&mut session, self.memory_paths.as_ref(), None));
        let warning = result.map_err(|error| match error {
            CollectionError::Incomplete(reason) => Error::ResultsNotCollected(reason),
            CollectionError::Session(error) => error.into_error(&mut self.machine),
        })?;
        let coverage_warning = if self.has_host_rebooted {
            "the host has rebooted since, so files that it had not written to disk can be missing \
             or damaged"
        } else {
            "writes of its last second can be missing or incomplete"
        };
        let warning = warning.map_or_default(|warning| format!("; {warning}"));
        let detail = format!("recovered from the run's scratch drive: {coverage_warning}{warning}");
        let end = RunEnd::new(EndCause::Finished, None, Some(detail));
        Ok(recorder.writer.finish(RunEnd { has_results: true, is_recovery: true, ..end })?)
    }
}
