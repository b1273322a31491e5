//! Prepares a retest from a run's record, and executes it as a sandbox.

use std::io;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use alibi_assets::ProgressCallback;
use alibi_policy::{MANIFEST_FILE_NAME, Policy};
use alibi_recorder::{Integrity, RunDirectory, RunReader, RunStore};
use alibi_schemas::error::{IoContext, format_error_chain};
use alibi_schemas::manifest::EnvValue;
use alibi_schemas::path::{file_name, resolve_path};
use alibi_schemas::text::{truncate_text, unescape_bytes};
use alibi_schemas::wire::SUDO_PATH;
use alibi_schemas::{OutputStream, Retest, RetestOutcome, RetestPlan, RunEnd, RunState};

use super::command::{select_recorded_command, wrap_user_command};
use super::history::RunHistory;
use super::manifest::derive_retest_policy;
use super::outcome::OutcomeContext;
use super::reversion::{Replacement, Reversion, ReversionPlanner};
use super::script::{build_removal_scripts, build_test_script};
use crate::error::{Error, Result};
use crate::home::Home;
use crate::kept_state::KeptState;
use crate::protocol::{Exec, ExecResult};
use crate::recording::BaseFiles;
use crate::request::Request;
use crate::run::LaunchedRun;
use crate::sandbox::Sandbox;

const DEFAULT_TIMEOUT: Duration = Duration::from_mins(30);
/// Bounds the size of the plan, which is one event.
const MAX_LISTED_FILE_COUNT: usize = 1000;
const MAX_REASON_LENGTH: usize = 300;

/// The user's choices for a retest.
#[derive(Clone, Debug, Default)]
pub struct RetestOptions {
    /// If empty, the broadest test command that the run executed. One argument is shell text.
    pub command: Vec<String>,
    /// The default is the run's time limit, or else 30 minutes.
    pub timeout: Option<Duration>,
}

/// A retest whose command and reverted files are decided, and whose VM has not started.
pub struct PreparedRetest {
    run: RunReader,
    request: Request,
    plan: RetestPlan,
    reversion: Reversion,
    base_files: BaseFiles,
    context: OutcomeContext,
    timeout: Duration,
}

/// Returns the record of `run`, if it is an ended run of this store that a trusted key signed.
fn open_trusted_run(store: &RunStore, run: &RunDirectory) -> Result<RunReader> {
    let reject = |reason: &str| Err(Error::NotRetestable(reason.into()));
    if run.path.is_file() {
        return reject("it is a bundle, which has no drives");
    }
    let reader = run.open()?;
    if reader.state() == RunState::Live {
        return reject("it is still running");
    } else if reader.plan().retest.is_some() {
        return reject("it is a retest itself");
    }
    let trusted_signers = store.keys().list_trusted_signers()?;
    match reader.verify_signatures()? {
        (Integrity::Altered(reason), _) => reject(&reason),
        (Integrity::Truncated { .. }, _) => reject("its events are truncated"),
        (_, Some(signer)) if signer.is_in(&trusted_signers) => Ok(reader),
        // Such a run was imported, and has no drives here.
        _ => Err(Error::RetestInconclusive("no trusted key signed the run".into())),
    }
}

impl PreparedRetest {
    /// Fails with [`Error::RetestInconclusive`] if the run's kept state or test command is missing.
    pub fn from_run(home: &Home, run: &RunDirectory, options: &RetestOptions) -> Result<Self> {
        let reader = open_trusted_run(&home.store, run)?;
        let state = KeptState::open(&home.cache, run, &reader)
            .map_err(|reason| Error::RetestInconclusive(reason.to_string()))?;
        let history = RunHistory::from_run(&reader)?;
        let mut command = match &options.command[..] {
            [] => select_recorded_command(&history).ok_or_else(|| {
                let reason = "the run executed no known test command; specify one after `--`";
                Error::RetestInconclusive(reason.into())
            })?,
            arguments => wrap_user_command(arguments),
        };
        let policy = match &reader.plan().manifest {
            Some(manifest) => Policy::parse(MANIFEST_FILE_NAME, &unescape_bytes(&manifest.text))?,
            None => Policy::without_manifest(),
        };
        if let Some(EnvValue::Literal(search_path)) = policy.manifest().env.get("PATH") {
            command.plan.env.entry("PATH".into()).or_insert_with(|| search_path.clone());
        }
        let search_path = command.plan.env.get("PATH");
        let search_path = search_path.or(state.metadata.image_environment.get("PATH"));

        let saved_machine = state.saved_machine();
        let drives = saved_machine.drives();
        let mut base_files = BaseFiles::open(drives.inputs, drives.image, Vec::new())?;
        let planner = ReversionPlanner {
            run: &reader,
            history: &history,
            command: &command,
            policy: &policy,
            search_path: search_path.map_or("/bin", String::as_str),
            base_files: &mut base_files,
        };
        let mut reversion = planner.plan_reversion()?;
        let plan = complete_plan(command.plan, &reversion);

        let mut warnings = command.warnings;
        warnings.append(&mut reversion.warnings);
        warnings.extend(list_run_warnings(&reader, &policy, &plan));
        let context = OutcomeContext {
            expects_runner: command.expects_runner,
            blockers: std::mem::take(&mut reversion.blockers),
            warnings,
            allowed_hosts: history.allowed_hosts,
            initial_schema_digest: history.initial_schema_digest,
        };
        let run_timeout = reader.plan().limits.time_ms.map(Duration::from_millis);
        let timeout = options.timeout.or(run_timeout).unwrap_or(DEFAULT_TIMEOUT);
        let request = build_request(state, policy, &plan)?;
        Ok(Self { run: reader, request, plan, reversion, base_files, context, timeout })
    }

    pub fn plan(&self) -> &RetestPlan {
        &self.plan
    }

    /// Starts the VM. The retest is then a live run in the store.
    pub fn start(self, home: &Home, progress: ProgressCallback<'_>) -> Result<StartedRetest> {
        let Self { run, request, plan, reversion, base_files, context, timeout } = self;
        let mut launched_run = LaunchedRun::start(home, &request, progress)?;
        let (result_sender, result_receiver) = mpsc::channel();
        launched_run.set_end_hook(Box::new(move |record, end| {
            let result = result_receiver.try_recv().unwrap_or(Err("it was interrupted".into()));
            let outcome = compute_final_outcome(context, result, record, end)?;
            end.retest = Some(outcome.into());
            Ok(())
        }));
        let sandbox = Sandbox::from_launched_run(home, launched_run)?;
        Ok(StartedRetest { run, plan, reversion, base_files, timeout, sandbox, result_sender })
    }
}

/// A retest whose VM is running.
pub struct StartedRetest {
    run: RunReader,
    plan: RetestPlan,
    reversion: Reversion,
    base_files: BaseFiles,
    timeout: Duration,
    sandbox: Sandbox,
    /// The error is the reason why the test command has no result.
    result_sender: mpsc::Sender<Result<ExecResult, String>>,
}

impl StartedRetest {
    /// Reverts the files, runs the tests and seals the record. `on_output` gets the command's output.
    /// When `should_continue` returns false, the command is killed and the retest is inconclusive.
    pub fn run_to_completion(
        mut self,
        on_output: &mut dyn FnMut(&[u8]),
        should_continue: &dyn Fn() -> bool,
    ) -> Result<Retest> {
        let result = self
            .revert_files()
            .map_err(|error| format!("cannot restore the tests: {}", format_error_chain(&error)))
            .and_then(|()| self.run_tests(on_output, should_continue));
        if should_continue() {
            // The receiver is gone if the run has already ended.
            let _ = self.result_sender.send(result);
        }
        let directory = self.sandbox.run_directory().clone();
        let end = self.sandbox.destroy(None)?;
        let retest = directory.open()?.to_retest();
        retest.ok_or_else(|| Error::SandboxEnded(end.detail.clone().unwrap_or(end.to_string())))
    }

    fn revert_files(&mut self) -> Result<()> {
        let shell = match self.reversion.needs_sudo {
            true => format!("exec {SUDO_PATH} /bin/sh"),
            false => "exec sh".into(),
        };
        for input in build_removal_scripts(&self.reversion, Exec::MAX_INPUT_BYTES) {
            let exec = Exec { input, timeout: Some(DEFAULT_TIMEOUT), ..Exec::shell(shell.clone()) };
            let result = self.sandbox.exec(exec)?;
            if !result.is_success() {
                return Err(io::Error::other(result.stderr.to_string().trim()).into());
            }
        }
        for (path, replacement) in &self.reversion.replacements {
            let (content, is_executable) = match replacement {
                Replacement::BaseFile { is_executable } => {
                    (self.base_files.read_file(path.as_bytes())?, *is_executable)
                }
                // The record has no mode, and the executable bit is harmless on a module.
                Replacement::InstalledFile(hash) => (self.run.read_content(hash)?, true),
                Replacement::Nothing | Replacement::Symlink(_) => continue,
            };
            let content = content.ok_or_else(|| {
                io::Error::other(format!("{path} is over 256 MiB, or its name is not UTF-8"))
            })?;
            self.sandbox.put(path, &content, is_executable)?;
        }
        Ok(())
    }

    fn run_tests(
        &self,
        on_output: &mut dyn FnMut(&[u8]),
        should_continue: &dyn Fn() -> bool,
    ) -> Result<ExecResult, String> {
        let exec = Exec {
            cwd: Some(self.plan.cwd.clone()),
            timeout: Some(self.timeout),
            max_output_bytes: Exec::MAX_OUTPUT_BYTES,
            ..Exec::shell(build_test_script(&self.plan))
        };
        let mut forward_output = |_: OutputStream, bytes: &[u8]| {
            on_output(bytes);
            Ok(())
        };
        let result = self.sandbox.exec_while(exec, Some(&mut forward_output), should_continue);
        result.map_err(|error| format_error_chain(&error))
    }
}

fn complete_plan(mut plan: RetestPlan, reversion: &Reversion) -> RetestPlan {
    plan.restored = reversion.list_restored_files().take(MAX_LISTED_FILE_COUNT).collect();
    plan.restored_count = reversion.replacements.len() as u64;
    // Without the added program, its name resolves to the runner that it shadowed.
    if let Some(program) = plan.command.first_mut()
        && reversion.replacements.get(&resolve_path(&plan.cwd, program))
            == Some(&Replacement::Nothing)
    {
        *program = file_name(program).into();
    }
    plan
}

fn list_run_warnings(run: &RunReader, policy: &Policy, plan: &RetestPlan) -> Vec<String> {
    let mut warnings = Vec::new();
    if plan.is_subset {
        warnings.push("the command selects only some of the tests".into());
    }
    let variables = policy.manifest().env.iter();
    let host_variables = variables.filter(|(_, value)| matches!(value, EnvValue::Host(_)));
    let names = Vec::from_iter(host_variables.map(|(name, _)| name.as_str()));
    if !names.is_empty() {
        warnings.push(format!("these variables from the host are not set: {}", names.join(" ")));
    }
    if run.plan().parent.is_some() {
        warnings.push("the ignored files that the run inherited were not examined".into());
    }
    warnings
}

fn build_request(state: KeptState, policy: Policy, plan: &RetestPlan) -> Result<Request> {
    let name = RunStore::generate_retest_name(&state.plan.id).context("generate a run name")?;
    let policy = match state.plan.manifest {
        Some(_) => derive_retest_policy(&policy)?,
        None => policy,
    };
    let mut request = Request::from_kept_state(Arc::new(state), policy);
    request.name = Some(name);
    request.command = plan.command.iter().map(Into::into).collect();
    request.accepts_requests = true;
    request.boot_timeout = Request::read_boot_timeout()?;
    request.limits.time_ms = None;
    request.limits.output = None;
    request.retest = Some(plan.clone().into());
    Ok(request)
}

fn compute_final_outcome(
    context: OutcomeContext,
    result: Result<ExecResult, String>,
    record: &RunReader,
    end: &RunEnd,
) -> Result<RetestOutcome> {
    Ok(match result {
        Ok(result) => context.compute_outcome(&result, &RunHistory::from_run(record)?, end.limit),
        Err(reason) => {
            RetestOutcome::inconclusive(truncate_text(&reason, MAX_REASON_LENGTH).into())
        }
    })
}
