//! Starts a run within the span that collects its log.

use alibi_assets::{ProgressCallback, ProgressStep};
use alibi_logging::RunLog;
use alibi_recorder::RunStore;
use alibi_schemas::ProcessExit;
use alibi_schemas::error::{IoContext, format_error_chain};
use alibi_schemas::manifest::SetupStage;
use alibi_schemas::text::escape_control_characters;
use tracing::{error, info, info_span, warn};

use super::image::prepare_image;
use super::launch::launch_run;
use super::launched_run::LaunchedRun;
use super::prepare::{prepare_run, validate_request};
use super::setup_failure::describe_setup_failure;
use crate::error::{Error, Result, StartFailure};
use crate::home::Home;
use crate::recovery::remove_obsolete_drives;
use crate::request::Request;
use crate::run_log::{persist_log, prune_orphan_logs};
use crate::streams::StandardStreams;

impl LaunchedRun {
    /// Packs the workspace and starts a machine. If that fails, no run is stored, and the error has
    /// the [path of the log](Error::log_path) unless `request` itself is invalid.
    pub fn start(home: &Home, request: &Request, progress: ProgressCallback<'_>) -> Result<Self> {
        let validated_request = validate_request(home, request)?;
        let run_id = RunStore::generate_id().context("generate a run id")?;
        let span = info_span!("run", id = %run_id);
        let log = RunLog::attach_to_span(&span);
        let _entered = span.enter();
        info!(
            version = env!("CARGO_PKG_VERSION"),
            pid = std::process::id(),
            manifest = request.manifest().map(|manifest| manifest.path().display().to_string()),
            workspace = %request.workspace.display(),
            checkpoint = request.parent.as_ref().map(|parent| parent.id()),
            limits = ?request.limits,
            "starting a run"
        );
        // The log file is created first, so that a start that hangs or is killed also has a log.
        if let Err(error) = persist_log(&log, &home.store, &run_id) {
            warn!(error = %format_error_chain(&error), "cannot create the run's log");
        }

        let run_setup = |setup_request: &Request| run_image_setup(home, setup_request, progress);
        let result = std::thread::scope(|scope| {
            scope.spawn(|| span.in_scope(|| remove_obsolete_files(home)));
            prepare_run(home, request, validated_request, progress, &run_setup)
                .and_then(|prepared_run| launch_run(home, request, run_id, prepared_run, progress))
        });
        result.map_err(|error| {
            error!(error = %format_error_chain(&error), "the run failed to start");
            match log.path() {
                // If the image's setup run failed to start, its own log has the cause.
                Some(log_path) if error.log_path().is_none() => {
                    Error::StartFailed(StartFailure { error, log_path }.into())
                }
                _ => error,
            }
        })
    }
}

/// Its time grows with the number of earlier runs, and no start phase depends on it.
fn remove_obsolete_files(home: &Home) {
    remove_obsolete_drives(&home.cache);
    if let Err(error) = prune_orphan_logs(&home.store) {
        warn!(error = %format_error_chain(&error), "cannot delete old logs");
    }
}

/// Returns the image of `request`, with the results of its setup stages.
pub(crate) fn build_image(
    home: &Home,
    request: &Request,
    progress: ProgressCallback<'_>,
) -> Result<std::sync::Arc<alibi_assets::Image>> {
    let run_setup = |setup_request: &Request| run_image_setup(home, setup_request, progress);
    prepare_image(home, request, progress, &run_setup)
}

/// Executes one of the manifest's setup stages as a separate recorded run.
fn run_image_setup(home: &Home, request: &Request, progress: ProgressCallback<'_>) -> Result<()> {
    let run = LaunchedRun::start(home, request, progress)?;
    let run_id = run.plan().id.clone();
    info!(setup_run_id = %run_id, "running the image's set-up");
    let stage = request.policy.stage().unwrap_or(SetupStage::Setup);
    let activity = match stage {
        SetupStage::Toolchain => "installing the toolchain",
        SetupStage::Setup => "preparing the image",
        SetupStage::Dependencies => "installing the project's dependencies",
    };
    let step = format!("{activity}, once; `alibi watch {run_id}` shows it");
    progress(ProgressStep::CacheFill(&step));
    let end = run.run_to_completion(StandardStreams::detached())?;
    if end.exit == Some(ProcessExit::Code(0)) && end.has_results {
        return Ok(());
    }
    let read_details = || describe_setup_failure(&home.store.find_run(&run_id)?.open()?);
    let details = read_details().unwrap_or_else(|error| {
        warn!(error = %format_error_chain(&error), "cannot read the failed set-up's record");
        Vec::new()
    });
    let reason = end.detail.clone().unwrap_or(end.to_string());
    let reason = escape_control_characters(&reason).into();
    Err(Error::SetupFailed { run_id, stage, reason, details })
}

#[cfg(test)]
mod tests {
    use alibi_assets::Cache;
    use alibi_logging::{LogDestination, init_logging};
    use alibi_vmm::Accelerator;

    use super::*;
    use crate::backends::BackendName;
    use crate::error::ErrorKind;

    #[test]
    fn a_failed_start_has_a_log_unless_the_request_is_invalid() {
        init_logging(LogDestination::User).unwrap();
        let directory = tempfile::tempdir().unwrap();
        let home = Home {
            store: RunStore::new(directory.path().join("store")),
            cache: Cache::new(directory.path().join("cache"), 0),
        };
        let mut request = Request::in_folder(directory.path()).unwrap();
        let error = LaunchedRun::start(&home, &request, &|_| ()).err().unwrap();
        assert_eq!((error.kind(), error.log_path()), (ErrorKind::NoCommand, None));

        // No machine supports this combination, so the start fails before it launches anything.
        request.command = vec!["true".into()];
        request.backend = Some(BackendName::Firecracker);
        request.accelerator = Some(Accelerator::Tcg);
        let error = LaunchedRun::start(&home, &request, &|_| ()).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Vmm);
        let log_text = fs_err::read_to_string(error.log_path().unwrap()).unwrap();
        for expected_text in ["select_backend", "Some(Firecracker)", &error.to_string()] {
            assert!(log_text.contains(expected_text), "{log_text}");
        }
        assert!(home.store.list_directories().unwrap().is_empty());
    }
}
