//! Selects and checks the run that a request continues.

use std::path::Path;

use alibi_policy::{MANIFEST_FILE_NAME, Policy};
use alibi_recorder::{EventTypeSet, Integrity, RunDirectory, RunReader, RunStore};
use alibi_results::get_source_directory;
use alibi_schemas::error::format_error_chain;
use alibi_schemas::text::{unescape_bytes, unescape_path};
use alibi_schemas::{EventType, RewindPoint, RunPlan, RunState};

use crate::error::{ContinueProblem, Error, Result, get_run_label};
use crate::kept_state::{MissingState, find_exclusion};
use crate::manifest::ManifestFile;
use crate::request::Request;

/// The arguments with which an agent's interactive interface resumes its last conversation.
const RESUME_ARGUMENTS: [(&str, &[&str]); 7] = [
    ("claude", &["--continue"]),
    ("codex", &["resume", "--last"]),
    ("copilot", &["--continue"]),
    ("gemini", &["--resume", "latest"]),
    ("opencode", &["--continue"]),
    ("pi", &["--continue"]),
    ("qwen", &["--continue"]),
];

/// Resolves `query` like [`RunStore::find_run`], but `last` is the newest task of `project`.
pub fn find_continued_run(store: &RunStore, query: &str, project: &Path) -> Result<RunDirectory> {
    let is_project_task = |run: &RunDirectory| {
        run.open().is_ok_and(|reader| {
            get_source_directory(&reader) == project
                && find_exclusion(reader.plan()) != Some(MissingState::DerivedRun)
        })
    };
    if query == "last"
        && let Some(run) = store.list_directories()?.into_iter().rfind(is_project_task)
    {
        return Ok(run);
    }
    Ok(store.find_run(query)?)
}

/// Returns the error for a `request` that cannot continue or rewind `run`.
pub(crate) fn build_continue_error(
    request: &Request,
    run: &RunDirectory,
    problem: ContinueProblem,
) -> Error {
    let label = get_run_label(run);
    match request.rewind {
        Some(_) => Error::NotRewindable { label, problem },
        None => Error::NotContinuable { label, problem },
    }
}

pub(crate) fn parse_recorded_policy(plan: &RunPlan) -> Result<Policy> {
    Ok(match &plan.manifest {
        Some(manifest) => Policy::parse(MANIFEST_FILE_NAME, &unescape_bytes(&manifest.text))?,
        None => Policy::without_manifest(),
    })
}

fn open_ended_run(store: &RunStore, run: &RunDirectory, request: &Request) -> Result<RunReader> {
    let reject = |problem| Err(build_continue_error(request, run, problem));
    let reader = match run.open() {
        Ok(reader) => reader,
        Err(error) => return reject(ContinueProblem::Damaged(format_error_chain(&error))),
    };
    if reader.state() == RunState::Live {
        return reject(ContinueProblem::Live);
    }
    let trusted_signers = store.keys().list_trusted_signers()?;
    match reader.verify_signatures()? {
        (Integrity::Altered(reason), _) => reject(ContinueProblem::Damaged(reason)),
        (Integrity::Truncated { .. }, _) => {
            reject(ContinueProblem::Damaged("its events are truncated".into()))
        }
        (_, Some(signer)) if signer.is_in(&trusted_signers) && run.path.is_dir() => {
            match reader.check_event_blocks() {
                Ok(()) => Ok(reader),
                Err(error) => reject(ContinueProblem::Damaged(format_error_chain(&error))),
            }
        }
        _ => reject(ContinueProblem::Imported),
    }
}

/// Opens the record of `run`, unless `request` cannot continue it.
pub(crate) fn open_continued_run(
    store: &RunStore,
    run: &RunDirectory,
    request: &Request,
) -> Result<RunReader> {
    let reject = |problem| Err(build_continue_error(request, run, problem));
    let reader = open_ended_run(store, run, request)?;
    let source = get_source_directory(&reader);
    if source != request.workspace {
        return reject(ContinueProblem::OtherProject {
            source_directory: source,
            project: request.workspace.clone(),
        });
    } else if let Some(exclusion) = find_exclusion(reader.plan()) {
        return reject(ContinueProblem::NoState(exclusion.to_string()));
    }
    let parent_policy = parse_recorded_policy(reader.plan())?;
    let [parent_user, user] = [&parent_policy, &request.policy].map(Policy::user);
    if (parent_user.id, &parent_user.home) != (user.id, &user.home) {
        return reject(ContinueProblem::OtherUser(parent_user.name.clone()));
    }
    Ok(reader)
}

impl Request {
    /// Returns a request for the project of `run`, with the current content of its manifest file.
    pub fn for_project_of(run: &RunReader) -> Result<Self> {
        match &run.plan().manifest {
            Some(manifest) => Ok(Self::under(ManifestFile::read(&unescape_path(&manifest.path))?)),
            None => Self::in_folder(&get_source_directory(run)),
        }
    }

    /// Makes this request start from the kept state of `parent`, which must be an ended run of the
    /// same project. If `command` starts a known agent, it then resumes the agent's conversation.
    pub fn continue_run(&mut self, store: &RunStore, parent: RunDirectory) -> Result<()> {
        let reader = open_continued_run(store, &parent, self)?;
        let plan = reader.plan();
        if self.command.is_empty() {
            let arguments = plan.command.iter().map(|argument| unescape_path(argument).into());
            self.command = arguments.collect();
        }
        let has_trace =
            |run: &RunReader| run.has_events(EventTypeSet::from_types(&[EventType::Trace]));
        if let [program] = &self.command[..]
            && let Some((_, arguments)) = RESUME_ARGUMENTS.iter().find(|(name, _)| program == name)
            && (has_trace(&reader)
                || reader.list_ancestors().flatten().any(|(_, run)| has_trace(&run)))
        {
            self.command.extend(arguments.iter().map(Into::into));
        }
        self.continued_run = Some(parent);
        Ok(())
    }

    /// Like [`Self::continue_run`], but with the files that `parent` had at `point`, and without the
    /// host's later edits.
    pub fn rewind_run(
        &mut self,
        store: &RunStore,
        parent: RunDirectory,
        point: RewindPoint,
    ) -> Result<()> {
        self.rewind = Some(point);
        self.continue_run(store, parent)
    }
}
