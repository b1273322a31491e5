//! Builds the request of a rerun from its original's record.

use std::collections::BTreeSet;
use std::io::{self, Cursor};
use std::path::PathBuf;
use std::sync::Arc;

use alibi_assets::ProgressCallback;
use alibi_gateway::ReplayArchiveWriter;
use alibi_policy::{MANIFEST_FILE_NAME, Policy};
use alibi_recorder::{EventTypeSet, RunStore};
use alibi_schemas::error::IoContext;
use alibi_schemas::manifest::Manifest;
use alibi_schemas::text::{escape_path, unescape_path};
use alibi_schemas::{
    ControlAction, EventKind, EventSource, EventType, ParentCheckpoint, RerunPlan, SignedManifest,
    WorkspaceInfo,
};

use super::options::RerunOptions;
use super::original::{OriginalInputs, RerunSource, parse_with_personal_rules};
use super::schedule::RerunSchedule;
use crate::error::{RerunProblem, Result};
use crate::home::Home;
use crate::request::Request;
use crate::rerun_setup::RerunSetup;
use crate::run::LaunchedRun;

/// A rerun whose machine has not started. It must outlive that run.
pub struct PreparedRerun {
    pub request: Request,
    /// Whether `request` has the user's terminal.
    pub is_attached: bool,
    schedule: RerunSchedule,
    source: RerunSource,
}

impl PreparedRerun {
    /// Returns the recorded standard input.
    pub fn take_input(&mut self) -> Box<dyn io::Read + Send> {
        Box::new(Cursor::new(std::mem::take(&mut self.source.stdin)))
    }

    /// Makes `run`, which was started from `self.request`, get the original's policy updates, and
    /// stop where the original was stopped.
    pub fn schedule_actions(&mut self, home: &Home, run: &LaunchedRun) -> Result<()> {
        let record = home.store.find_run(&run.plan().id)?.open()?;
        std::mem::take(&mut self.schedule).spawn_follower(record, run.event_sender());
        Ok(())
    }
}

impl RerunSource {
    /// Fails unless the manifests are approved, and every stored body exists.
    pub fn prepare(
        mut self,
        home: &Home,
        options: RerunOptions<'_>,
        progress: ProgressCallback<'_>,
    ) -> Result<PreparedRerun> {
        let plan = self.reader.plan().clone();
        let mut warnings = Vec::new();
        let (manifest, policy) = self.select_manifest(home, &options, &mut warnings)?;
        let archive_path = self.write_response_archive()?;
        let (variables, login_files) = self.build_variables(&policy, &mut warnings)?;
        let is_imported = matches!(self.inputs, OriginalInputs::Imported(_));
        // `apply` trusts the source directory of each run that this store has signed.
        let source = if is_imported { String::new() } else { plan.workspace.source.clone() };

        let mut request = Request::new(None, policy, unescape_path(&source));
        request.command = plan.command.iter().map(|word| unescape_path(word).into()).collect();
        request.name =
            Some(RunStore::generate_rerun_name(&plan.id).context("generate a run name")?);
        request.records_syscalls = plan.syscalls;
        request.limits = self.select_limits(&request.policy);
        options.configure_machine.inspect(|configure| configure(&mut request));
        let is_attached = self.select_terminal(&mut request, &options, &mut warnings)?;
        request.validate()?;
        let inputs_path =
            self.select_drives(home, &mut request, &options, &mut warnings, progress)?;
        let seed_directory = self.prepare_database(&request, &options, &inputs_path)?;
        self.select_starting_state(home, &mut request)?;

        let mut schedule = RerunSchedule::from_run(&self.reader, self.is_interrupted())?;
        if options.manifest.is_some() || manifest.is_none() {
            schedule.updates.clear();
        }
        for (_, update) in &mut schedule.updates {
            let text = std::mem::take(&mut update.text);
            *update = SignedManifest { text, ..manifest.clone().unwrap_or_else(|| update.clone()) };
        }
        if !schedule.updates.is_empty() {
            warnings.push(
                "the original's policy updates apply at approximately the same points".into(),
            );
        }
        self.add_record_warnings(&mut warnings)?;
        let original = ParentCheckpoint {
            checkpoint: plan.id.clone(),
            name: plan.name.clone(),
            digest: String::new(),
            run: plan.id.clone(),
            event_count: self.reader.event_count(),
            chain_head: self.reader.format_chain_head(),
        };
        let has_other_manifest = options.manifest.is_some();
        request.rerun = Some(Arc::new(RerunSetup {
            plan: RerunPlan { original, has_other_manifest, is_imported, warnings },
            manifest,
            inputs_path,
            workspace: WorkspaceInfo { source, ..plan.workspace },
            variables,
            login_files,
            traces: plan.traces,
            archive_path,
            seed_directory,
        }));
        Ok(PreparedRerun { request, is_attached, schedule, source: self })
    }

    fn select_manifest(
        &self,
        home: &Home,
        options: &RerunOptions<'_>,
        warnings: &mut Vec<String>,
    ) -> Result<(Option<SignedManifest>, Policy)> {
        let mut recorded_manifest = self.reader.plan().manifest.clone();
        if let OriginalInputs::Imported(inputs) = &self.inputs {
            let approver = self.find_approver(home, inputs)?;
            let approver = approver.ok_or_else(|| self.build_error(RerunProblem::NotApproved))?;
            if let Some(manifest) = &mut recorded_manifest {
                // Other commands read the file at a trusted run's manifest path.
                manifest.path = escape_path(&self.run.path.join(MANIFEST_FILE_NAME));
                manifest.signer = approver.fingerprint();
                manifest.mounts.clear();
                let capabilities = self.policy.manifest().capabilities.iter();
                manifest.capabilities = capabilities.map(ToString::to_string).collect();
            }
        }
        let Some(file) = &options.manifest else {
            return Ok((recorded_manifest, self.policy.clone()));
        };
        let policy = parse_with_personal_rules(file.policy.bytes(), self.reader.plan())?;
        let manifest = file.verify_signature(&home.store, &policy)?;
        let [recorded_user, user] = [&self.policy, &policy].map(Policy::user);
        if (recorded_user.id, &recorded_user.home) != (user.id, &user.home) {
            return Err(self.build_error(RerunProblem::OtherUser(recorded_user.name.clone())));
        }
        let describe_inputs = |policy: &Policy| {
            let Manifest { image, setup, toolchain, dependencies, home, skills, workspace, .. } =
                policy.manifest();
            let sources =
                Vec::from_iter(workspace.iter().map(|(path, entry)| (path, &entry.content)));
            format!("{:?}", (image, setup, toolchain, dependencies, home, skills, sources))
        };
        if describe_inputs(&policy) != describe_inputs(&self.policy) {
            warnings
                .push("the rerun has the original's image and files, not the manifest's".into());
        }
        let personal = recorded_manifest.and_then(|manifest| manifest.personal);
        Ok((Some(SignedManifest { personal, ..manifest }), policy))
    }

    fn write_response_archive(&self) -> Result<PathBuf> {
        let path = std::path::absolute(self.work_directory.path.join("responses"))?;
        let file = fs_err::File::create(&path)?.into_file();
        let mut writer = ReplayArchiveWriter::new(file, self.is_interrupted());
        let mut exchanges = Vec::new();
        let event_types = EventTypeSet::from_types(&[EventType::Http, EventType::Approval]);
        self.reader.scan_events(0, event_types, |event| -> Result<()> {
            match event.kind {
                _ if event.source == EventSource::User => {}
                EventKind::Http(http) => exchanges.push((event.seq, *http)),
                EventKind::Approval(approval) => writer.add_decision(&approval),
                _ => {}
            }
            Ok(())
        })?;
        writer.finish(exchanges, |hash| {
            self.reader
                .read_content(hash)?
                .ok_or_else(|| self.build_error(RerunProblem::BodyDeleted))
        })?;
        Ok(path)
    }

    fn add_record_warnings(&self, warnings: &mut Vec<String>) -> Result<()> {
        let mut texts = BTreeSet::new();
        if self.reader.plan().redaction.is_some() {
            texts.insert("tokens are masked in the recorded responses");
        }
        let event_types = [EventType::Control, EventType::Sync, EventType::Port];
        self.reader.scan_events(
            0,
            EventTypeSet::from_types(&event_types),
            |event| -> Result<()> {
                texts.extend(match event.kind {
                    EventKind::Control { action: ControlAction::Exec, .. } => {
                        Some("the user's `alibi exec` commands are not repeated")
                    }
                    EventKind::Sync(_) => {
                        Some("the files that `alibi sync` brought in are missing")
                    }
                    EventKind::Port(_) => Some("connections to published ports are not repeated"),
                    _ => None,
                });
                Ok(())
            },
        )?;
        warnings.extend(texts.into_iter().map(Into::into));
        Ok(())
    }
}
