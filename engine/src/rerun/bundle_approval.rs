//! The user's approval of a bundle's manifest, command and inputs.

use std::io;
use std::path::Path;

use alibi_policy::Policy;
use alibi_recorder::Signer;
use alibi_schemas::RunPlan;
use alibi_schemas::text::format_command_line;

use super::original::{ARCHIVE_FILE, ImportedInputs, OriginalInputs, RerunSource};
use crate::error::{RerunProblem, Result};
use crate::home::Home;

/// What the user approves before a bundle is rerun.
pub struct BundleApproval<'a> {
    pub policy: &'a Policy,
    /// Labelled values of the run's plan, which can differ from the manifest's.
    pub settings: Vec<(&'static str, String)>,
}

impl RerunSource {
    /// Ensures that the user has approved this bundle, if it is one. If not, calls `confirm`.
    pub fn ensure_approved(
        &self,
        home: &Home,
        signing_key: Option<&Path>,
        confirm: impl FnOnce(BundleApproval<'_>) -> io::Result<bool>,
    ) -> Result<()> {
        let OriginalInputs::Imported(inputs) = &self.inputs else { return Ok(()) };
        if self.find_approver(home, inputs)?.is_some() {
            return Ok(());
        }
        if !confirm(BundleApproval { policy: &self.policy, settings: self.list_settings(inputs) })?
        {
            return Err(self.build_error(RerunProblem::NotApproved));
        }
        let content = self.build_approval_content(inputs);
        home.store.keys().approve_manifest(Path::new(ARCHIVE_FILE), &content, signing_key)?;
        Ok(())
    }

    /// An approval of the manifest's own file does not count, since a bundle can name any path.
    pub(super) fn find_approver(
        &self,
        home: &Home,
        inputs: &ImportedInputs,
    ) -> Result<Option<Signer>> {
        let content = self.build_approval_content(inputs);
        Ok(home.store.keys().find_manifest_signer(Path::new(ARCHIVE_FILE), &content, None)?)
    }

    /// It is not TOML, so that its signature is no manifest's.
    fn build_approval_content(&self, inputs: &ImportedInputs) -> Vec<u8> {
        let heading =
            format!("rerun of {} with {}\n", self.reader.format_chain_head(), inputs.verified.hash);
        [heading.as_bytes(), self.policy.bytes()].concat()
    }

    fn list_settings(&self, inputs: &ImportedInputs) -> Vec<(&'static str, String)> {
        let RunPlan { command, machine, limits, .. } = self.reader.plan();
        let [memory, disk] = [limits.memory, limits.disk].map(bytesize::ByteSize);
        vec![
            ("command", format_command_line(command)),
            ("image", machine.image.clone()),
            ("machine", format!("{} CPUs, {memory} of memory, {disk} of disk", limits.cpus)),
            ("inputs", format!("signed by {}", inputs.verified.signer.fingerprint())),
        ]
    }
}
