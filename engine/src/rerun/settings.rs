//! A rerun's variables, limits and terminal.

use std::env;
use std::time::Duration;

use alibi_assets::EnvironmentVariables;
use alibi_gateway::PlaceholderCredential;
use alibi_policy::Policy;
use alibi_recorder::EventTypeSet;
use alibi_schemas::manifest::{CredentialSource, EnvValue};
use alibi_schemas::wire::TerminalSpec;
use alibi_schemas::{ControlAction, EventKind, EventType, RunLimits};

use super::options::RerunOptions;
use super::original::{OriginalInputs, RerunSource};
use crate::error::Result;
use crate::request::{Request, TerminalRequest};

/// A diverged command can wait forever. Emulation is about this much slower than KVM.
const TIMEOUT_FACTOR: u32 = 10;
const TIMEOUT_MARGIN: Duration = Duration::from_mins(10);
/// Applies to a command that waits for keys, which nobody can type.
const UNATTENDED_TIMEOUT_MARGIN: Duration = Duration::from_secs(30);

impl RerunSource {
    /// Also returns the login files. No credential's source is read.
    pub(super) fn build_variables(
        &self,
        policy: &Policy,
        warnings: &mut Vec<String>,
    ) -> Result<(EnvironmentVariables, Vec<(String, String)>)> {
        let personal = self.reader.plan().manifest.as_ref().and_then(|it| it.personal.as_ref());
        let mut variables = personal.map_or_default(|record| record.env.clone());
        let mut login_files = Vec::new();
        for (name, config) in &policy.manifest().credentials {
            let recorded = self.launch.as_ref().and_then(|launch| launch.credentials.get(name));
            let PlaceholderCredential { placeholder, login_text } =
                PlaceholderCredential::generate(&config.source, recorded)?;
            variables.extend(config.env.clone().zip(Some(placeholder)));
            if let (CredentialSource::Login { agent, .. }, Some(text)) =
                (&config.source, login_text)
            {
                login_files.push((agent.format_default_path(), text));
            }
        }
        for (name, value) in &policy.manifest().env {
            let (value, warning) = match (value, &self.inputs) {
                (EnvValue::Literal(value), _) => (Some(value.clone()), None),
                (EnvValue::Host(host_name), OriginalInputs::Kept(_))
                    if let Ok(value) = env::var(host_name) =>
                {
                    (Some(value), Some("has the host's current value"))
                }
                (EnvValue::Host(_), _) => (None, Some("is not set")),
            };
            variables.extend(value.map(|value| (name.clone(), value)));
            warnings.extend(warning.map(|text| format!("{name} was not recorded, and {text}")));
        }
        Ok((variables, login_files))
    }

    /// A limit that `policy` changes replaces the run's, which includes its command-line options.
    pub(super) fn select_limits(&self, policy: &Policy) -> RunLimits {
        fn select<T: PartialEq>(effective: T, recorded: T, new: T) -> T {
            if recorded == new { effective } else { new }
        }
        let run = self.reader.plan().limits;
        let [old, new] = [&self.policy, policy].map(|it| RunLimits::from(it.manifest().limits));
        RunLimits {
            cpus: select(run.cpus, old.cpus, new.cpus),
            memory: select(run.memory, old.memory, new.memory),
            disk: select(run.disk, old.disk, new.disk),
            processes: select(run.processes, old.processes, new.processes),
            evidence: select(run.evidence, old.evidence, new.evidence),
            time_ms: select(run.time_ms, old.time_ms, new.time_ms),
            output: select(run.output, old.output, new.output),
        }
    }

    /// Also sets the time limit. Returns whether `request` gets the user's terminal.
    pub(super) fn select_terminal(
        &self,
        request: &mut Request,
        options: &RerunOptions<'_>,
        warnings: &mut Vec<String>,
    ) -> Result<bool> {
        let mut has_typed_input = self.launch.as_ref().is_some_and(|launch| launch.has_typed_input);
        request.terminal = self.launch.as_ref().and_then(|launch| launch.terminal.clone());
        let event_types = EventTypeSet::from_types(&[EventType::Control, EventType::Resize]);
        self.reader.scan_events(0, event_types, |event| -> Result<()> {
            match event.kind {
                EventKind::Control { action: ControlAction::Type, .. } => has_typed_input = true,
                EventKind::Resize(size) if request.terminal.is_none() => {
                    let terminal = TerminalSpec { size, with_stderr: true };
                    let terminal_type = "xterm-256color".into();
                    request.terminal = Some(TerminalRequest { terminal, terminal_type });
                }
                _ => {}
            }
            Ok(())
        })?;
        if self.launch.is_none() {
            warnings.push("the release that recorded the run did not keep its input".into());
        }
        let is_attached = has_typed_input && options.terminal.is_some();
        let summary = self.reader.summary();
        let duration = summary.updated.duration_since(summary.started);
        let default_timeout = if is_attached {
            warnings.push("typed keys are not recorded, so they must be typed again".into());
            request.terminal = options.terminal.clone();
            None
        } else if has_typed_input {
            warnings
                .push("typed keys are not recorded; in a terminal, you can type them again".into());
            Some(duration.saturating_mul(2) + UNATTENDED_TIMEOUT_MARGIN)
        } else {
            Some(duration.saturating_mul(TIMEOUT_FACTOR) + TIMEOUT_MARGIN)
        };
        let to_milliseconds = |timeout: Duration| timeout.as_millis() as u64;
        let limits = &mut request.limits;
        let default_timeout =
            default_timeout.map(|timeout| timeout.min(Duration::from_hours(24 * 7)));
        let timeout = options.timeout.map(to_milliseconds).or(limits.time_ms);
        limits.time_ms = timeout.or(default_timeout.map(to_milliseconds));
        Ok(is_attached)
    }
}
