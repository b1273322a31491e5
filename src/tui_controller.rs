//! Starts and controls runs for the terminal interface.

use std::cell::RefCell;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use alibi_engine::append_host_mirrors;
use alibi_engine::{
    Checkpoint, ControlCommand, Home, ManifestFile, Request, add_live_rule, send_control,
    suggest_rule_for_event,
};
use alibi_engine::{publish_ports, unpublish_ports};
use alibi_policy::presets::{self, Preset};
use alibi_policy::{MANIFEST_FILE_NAME, Policy};
use alibi_project::{ProjectPlan, compose_manifest, detect_project};
use alibi_recorder::RunDirectory;
use alibi_schemas::PortMapping;
use alibi_schemas::text::format_command_line;
use alibi_tui::{
    ControllerCommand, LaunchForm, LaunchSource, RewindRequest, RewindSource, RunController,
    WorkspaceCommand,
};
use alibi_view::describe;
use anyhow::{Context, Result, anyhow, ensure};
use clap::{ColorChoice, Parser};

use crate::approval::approve_request;
use crate::arguments::RunArguments;
use crate::terminal::headless;
use crate::tui_rewind::build_rewind_request;
use crate::{hints, launch, output, tui_workspace};

/// The [`RunController`] that calls the engine.
pub struct EngineController {
    pub home: Home,
}

impl RunController for EngineController {
    fn list_launch_sources(&self) -> Vec<LaunchSource> {
        let mut sources: Vec<_> =
            list_manifest_paths().iter().map(|path| self.load_launch_source(path)).collect();
        sources.push(self.build_no_manifest_source());
        match Checkpoint::list(&self.home.store) {
            Ok(checkpoints) => sources.extend(
                checkpoints.into_iter().map(|checkpoint| self.build_clone_source(checkpoint)),
            ),
            Err(error) => tracing::warn!(%error, "cannot list the checkpoints"),
        }
        let plan = detect_project(Path::new("."));
        for preset in presets::ALL.iter().filter(|preset| !get_preset_path(preset).exists()) {
            sources.push(self.build_preset_source(preset, &plan));
        }
        sources
    }

    fn load_launch_source(&self, path: &Path) -> LaunchSource {
        let manifest = ManifestFile::read(path).map_err(format_error);
        let description =
            match manifest.as_ref().map(|manifest| manifest.find_signer(&self.home.store)) {
                Ok(Ok(Some(_))) => "A manifest that a trusted key has signed",
                Ok(_) => "A manifest that is new, or has changed. Approving signs it",
                Err(_) => "An invalid manifest",
            };
        let policy = manifest.clone().map(|manifest| manifest.policy);
        self.build_source(&path.to_string_lossy(), description, policy, move || {
            Ok(Request::under(manifest.clone().map_err(anyhow::Error::msg)?))
        })
    }

    fn load_continuation_source(&self, run: &RunDirectory) -> Result<LaunchSource, String> {
        let reader = run.open().map_err(format_error)?;
        let mut request = Request::for_project_of(&reader).map_err(format_error)?;
        request.continue_run(&self.home.store, run.clone()).map_err(format_error)?;
        let arguments = request.command.iter().map(|argument| argument.to_string_lossy().into());
        let command = format_command_line(&arguments.collect::<Vec<String>>());
        let name = format!("the continuation of {}", reader.summary().label());
        let policy = Ok(request.policy().clone());
        let source = self.build_source(&name, "", policy, move || Ok(request.clone()));
        Ok(LaunchSource { command, ..source })
    }

    fn load_rewind_source(
        &self,
        run: &RunDirectory,
        rewind: &RewindRequest,
    ) -> Result<RewindSource, String> {
        let store = &self.home.store;
        let (request, command) = build_rewind_request(store, run, rewind).map_err(format_error)?;
        let is_approved = (request.manifest())
            .is_none_or(|manifest| matches!(manifest.find_signer(store), Ok(Some(_))));
        let name = format!("{}, {}", run.name.as_ref().unwrap_or(&run.id), rewind.target);
        let policy = Ok(request.policy().clone());
        let source = self.build_source(&name, "", policy, move || Ok(request.clone()));
        Ok(RewindSource {
            source: LaunchSource { command: format_command_line(&command), ..source },
            is_shell: rewind.instruction.is_none(),
            is_approved,
        })
    }

    fn run_workspace_command(
        &self,
        run: &RunDirectory,
        command: WorkspaceCommand,
    ) -> Result<String, String> {
        tui_workspace::run_workspace_command(run, command).map_err(format_error)
    }

    fn send_command(&self, run: &RunDirectory, command: ControllerCommand) -> Result<(), String> {
        let command = match command {
            ControllerCommand::Pause => ControlCommand::Pause,
            ControllerCommand::Resume => ControlCommand::Resume,
            ControllerCommand::Kill => ControlCommand::Stop,
            ControllerCommand::PublishPort(mapping) => {
                return publish_ports(run, &[mapping]).map(drop).map_err(format_error);
            }
            ControllerCommand::PublishOnAnyPort(port) => {
                let publish_on = |host_port| publish_ports(run, &[PortMapping { host_port, port }]);
                return publish_on(port).or_else(|_| publish_on(0)).map(drop).map_err(format_error);
            }
            ControllerCommand::UnpublishPort(host_port) => {
                return unpublish_ports(run, &[host_port]).map(drop).map_err(format_error);
            }
            ControllerCommand::SendInput(keys) => ControlCommand::SendKeys(keys),
            ControllerCommand::Resize(size) => ControlCommand::Resize(size),
            ControllerCommand::Decide(id, decision) => {
                return alibi_engine::decide_request(run, &id, decision).map_err(format_error);
            }
            ControllerCommand::AddRule(rule) => {
                return add_live_rule(&self.home.store, run, &rule, None).map_err(format_error);
            }
        };
        send_control(run, command).map_err(format_error)
    }

    fn renew_attachment(&self, run: &RunDirectory) {
        // This fails if the run has ended or belongs to another user, and then nobody is asked.
        let _ = send_control(run, ControlCommand::RenewAttachment);
    }

    fn suggest_rule(&self, run: &RunDirectory, seq: u64) -> Result<String, String> {
        suggest_rule_for_event(&run.open().map_err(format_error)?, seq).map_err(format_error)
    }
}

impl EngineController {
    fn build_no_manifest_source(&self) -> LaunchSource {
        let description = "A copy of this directory, any program, and no network";
        self.build_source("no manifest", description, Ok(Policy::without_manifest()), || {
            Ok(Request::in_folder(Path::new("."))?)
        })
    }

    fn build_clone_source(&self, checkpoint: Checkpoint) -> LaunchSource {
        let name = format!("clone of {}", checkpoint.label());
        let created_at = describe::format_local_time(checkpoint.description.created_at);
        let description = format!("A shell in the checkpoint of {created_at}");
        let request = Request::clone_of(checkpoint.into()).map_err(format_error);
        let policy =
            request.as_ref().map_err(String::clone).map(|request| match request.manifest() {
                Some(manifest) => manifest.policy.clone(),
                None => Policy::without_manifest(),
            });
        let source = self.build_source(&name, &description, policy, move || {
            request.clone().map_err(anyhow::Error::msg)
        });
        LaunchSource { command: "sh".into(), ..source }
    }

    /// Starting it writes the preset to the current directory, because a manifest's source paths
    /// are relative to its own directory.
    fn build_preset_source(&self, preset: &'static Preset, plan: &ProjectPlan) -> LaunchSource {
        let text = compose_manifest(preset.text, plan);
        let policy = Policy::parse(preset.name, text.as_bytes())
            .map_err(alibi_engine::Error::from)
            .and_then(|policy| append_host_mirrors(policy, preset.name, Path::new(".")))
            .map_err(format_error);
        let displayed_bytes = policy.as_ref().map_or_default(|policy| policy.bytes().to_vec());
        self.build_source(preset.name, preset.description, policy, move || {
            let path = get_preset_path(preset);
            if !path.exists() {
                fs_err::File::create_new(&path)?.write_all(text.as_bytes())?;
            }
            let manifest = ManifestFile::read(&path)?;
            ensure!(
                manifest.policy.bytes() == displayed_bytes,
                "{} exists, and differs from the preset",
                path.display()
            );
            Ok(Request::under(manifest))
        })
    }

    /// `build_request` must use the manifest content that `policy` displays, since starting signs
    /// that content. The run process rejects a file that has changed since.
    fn build_source(
        &self,
        name: &str,
        description: &str,
        policy: Result<Policy, String>,
        build_request: impl Fn() -> Result<Request> + Send + Sync + 'static,
    ) -> LaunchSource {
        let home = self.home.clone();
        LaunchSource {
            name: name.into(),
            description: description.into(),
            command: policy
                .as_ref()
                .map_or_default(|policy| format_command_line(&policy.manifest().command)),
            permissions: policy.map(|policy| policy.summarize_permissions()),
            start: Arc::new(move |form, on_status| {
                build_request()
                    .and_then(|request| start_run(&home, request, form, on_status))
                    .map_err(format_error)
            }),
        }
    }
}

/// Returns the manifests in the current directory, with the default one first.
fn list_manifest_paths() -> Vec<PathBuf> {
    let entries = fs_err::read_dir(".")
        .inspect_err(|error| tracing::warn!(%error, "cannot list the manifests"));
    let mut names: Vec<_> = entries
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.file_name())
        .filter(|name| name.to_string_lossy().ends_with(MANIFEST_FILE_NAME))
        .collect();
    names.sort_by_key(|name| (name != MANIFEST_FILE_NAME, name.clone()));
    names.into_iter().map(Into::into).collect()
}

fn get_preset_path(preset: &Preset) -> PathBuf {
    format!("{}.{MANIFEST_FILE_NAME}", preset.name).into()
}

fn start_run(
    home: &Home,
    mut request: Request,
    form: &LaunchForm,
    on_status: &mut dyn FnMut(&str),
) -> Result<String> {
    approve_request(&home.store, &request, true, None)?;
    let arguments = parse_form(form)?;
    ensure!(arguments.continued_run.is_none(), "to continue a run, select it and press C");
    arguments.source.apply_to(&mut request)?;
    // The form shows only the manifest's permissions, so it does not approve the personal file.
    arguments.personal.apply_to(&mut request)?;
    arguments.apply_to(&mut request);
    request.terminal = Some(headless::build_terminal_request());
    let on_status = RefCell::new(on_status);
    let on_line = |line: &str| on_status.borrow_mut()(&output::sanitize_line(line));
    launch::spawn_detached_run(home, &request, arguments.quiet, &on_line, &on_line)
}

/// Parses the fields of `form`, which have the syntax of `alibi run`.
fn parse_form(form: &LaunchForm) -> Result<RunArguments> {
    #[derive(Parser)]
    #[command(name = "alibi run", no_binary_name = true, color = ColorChoice::Never)]
    struct FormParser {
        #[command(flatten)]
        arguments: RunArguments,
    }

    let split_line =
        |line: &str| shlex::split(line).with_context(|| format!("unclosed quote in `{line}`"));
    let mut arguments = Vec::new();
    if !form.name.is_empty() {
        arguments.push(format!("--name={}", form.name));
    }
    arguments.extend(split_line(&form.options)?);
    arguments.push("--".into());
    arguments.extend(split_line(&form.command)?);
    let parse_result = FormParser::try_parse_from(arguments);
    Ok(parse_result.map_err(|usage| anyhow!("{}", usage.to_string().trim_end()))?.arguments)
}

fn format_error(error: impl Into<anyhow::Error>) -> String {
    let error = error.into();
    let message = hints::format_message(&error);
    match hints::find_hint(&error) {
        Some(hint) => format!("{message}\nfix: {hint}"),
        None => message,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_request(options: &str, command: &str) -> Result<Request> {
        let form =
            LaunchForm { name: "one".into(), options: options.into(), command: command.into() };
        let arguments = parse_form(&form)?;
        let mut request = Request::in_folder(Path::new("."))?;
        arguments.source.apply_to(&mut request)?;
        arguments.apply_to(&mut request);
        Ok(request)
    }

    #[test]
    fn form_fields_set_the_request() {
        let request = build_request("--cpus 2 --image node:26", "sh -c 'echo --quiet'").unwrap();
        assert_eq!(request.name.as_deref(), Some("one"));
        assert_eq!(request.limits.cpus, 2);
        assert_eq!(request.image.as_deref(), Some("node:26"));
        assert_eq!(request.command, ["sh", "-c", "echo --quiet"]);
    }

    #[test]
    fn invalid_form_fields_are_errors() {
        for (options, command, expected_message) in [
            ("--manifest other.toml", "sh", "conflict with the selected launch source"),
            ("--no-such-flag", "sh", "--no-such-flag"),
            ("", "echo 'text", "unclosed quote"),
        ] {
            let message = build_request(options, command).unwrap_err().to_string();
            assert!(message.contains(expected_message), "{message}");
        }
    }
}
