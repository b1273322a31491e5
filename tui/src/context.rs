//! The state and services that all screens share.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use alibi_recorder::{RunDirectory, RunStore};
use alibi_schemas::RunSummary;
use alibi_schemas::error::format_error_chain;
use alibi_schemas::text::format_count;
use alibi_view::RunAttention;
use ratatui::style::Stylize;
use ratatui::text::Line;

use crate::controller::{ControllerCommand, LaunchSource, RewindSource, RunController};
use crate::jobs::{JobHandle, JobSender, JobSpawner};
use crate::verdict::RunVerdict;
use crate::widgets::dialog::Dialog;
use crate::widgets::text;

/// A screen change. Screens request one by value, so that they do not depend on each other.
pub enum Navigation {
    Push(ScreenRequest),
    Replace(ScreenRequest),
    /// Returns to the previous screen, or to the run list if there is none.
    Back,
}

/// The arguments for opening a screen.
pub enum ScreenRequest {
    RunList,
    Launcher,
    /// The launcher, at the review of this source.
    LaunchReview(Box<LaunchSource>),
    /// The launcher, for a run that starts at an earlier point of another.
    Rewind(Box<RewindSource>),
    /// The tree of the task that this run belongs to.
    Chain(RunDirectory),
    Comparison(Box<[RunSummary; 2]>),
    Run(RunDirectory, RunPosition),
}

/// The initial tab and playhead position of a run screen.
#[derive(Clone, Copy)]
pub enum RunPosition {
    Latest,
    Start,
    /// The Events tab, at this `seq`.
    Event(u64),
    /// The Terminal tab, at the latest event.
    Terminal,
    /// Like `Terminal`, with the keyboard attached.
    AttachedTerminal,
}

/// A message from the job that starts a run.
pub enum LaunchProgress {
    Step(String),
    /// The new run's id, or an error message.
    Finished(Result<String, String>),
}

/// A status message, or an error message.
type CommandOutcome = Result<&'static str, String>;

pub struct AppContext {
    pub store: RunStore,
    pub controller: Arc<dyn RunController>,
    pub spawner: JobSpawner,
    /// Cached verdicts, keyed by run id.
    pub verdicts: HashMap<String, RunVerdict>,
    /// Replaces the key hints until the next key press.
    pub status_message: Option<Line<'static>>,
    pub dialog: Option<Dialog>,
    pub pending_navigation: Option<Navigation>,
    /// Text that the event loop copies to the clipboard after the next frame.
    pub pending_clipboard: Option<String>,
    /// Whether the event loop rings the terminal's bell after the next frame.
    pub has_pending_bell: bool,
    /// The `seq` of the latest event that has rung the bell, by run id.
    announced_seqs: HashMap<String, u64>,
    /// The run in which the event loop opens a shell after the current key.
    pub pending_shell: Option<RunDirectory>,
    /// Launches that are still in progress after the user left the launcher.
    pub background_launches: Vec<JobHandle<LaunchProgress>>,
    command_sender: Sender<(RunDirectory, ControllerCommand)>,
    command_worker: JobHandle<CommandOutcome>,
}

impl AppContext {
    pub fn new(store: RunStore, controller: Arc<dyn RunController>, spawner: JobSpawner) -> Self {
        let (command_sender, commands) = mpsc::channel();
        let worker_controller = controller.clone();
        let command_worker = spawner.spawn_streaming(move |sender| {
            run_command_worker(&*worker_controller, commands, sender)
        });
        Self {
            store,
            controller,
            spawner,
            verdicts: HashMap::new(),
            status_message: None,
            dialog: None,
            pending_navigation: None,
            pending_clipboard: None,
            has_pending_bell: false,
            announced_seqs: HashMap::new(),
            pending_shell: None,
            background_launches: Vec::new(),
            command_sender,
            command_worker,
        }
    }

    /// Queues `command` for `run`, without blocking.
    pub fn send_command(&self, run: &RunDirectory, command: ControllerCommand) {
        // `send` fails only if the worker panicked, which the event loop reports.
        let _ = self.command_sender.send((run.clone(), command));
    }

    /// Blocks until every queued command has been sent.
    pub fn flush_commands(self) {
        drop(self.command_sender);
        self.command_worker.join();
    }

    /// Shows the outcomes of queued commands and of background launches.
    pub fn poll_jobs(&mut self) {
        let mut launches = std::mem::take(&mut self.background_launches);
        for launch in &mut launches {
            if let Some(LaunchProgress::Finished(Err(message))) = launch.take_latest_result() {
                self.show_error(message);
            }
        }
        launches.retain(|launch| !launch.is_finished());
        self.background_launches = launches;

        match self.command_worker.take_latest_result() {
            Some(Ok(message)) => self.show_status(message),
            Some(Err(message)) => self.show_error(message),
            None => {}
        }
    }

    /// Rings the bell if the run has a new held request, or has paused on a new finding.
    pub fn announce_alerts(&mut self, run_id: &str, attention: &RunAttention) {
        if let Some(seq) = attention.latest_alert_seq()
            && self.announced_seqs.get(run_id).is_none_or(|announced_seq| seq > *announced_seq)
        {
            self.announced_seqs.insert(run_id.into(), seq);
            self.has_pending_bell = true;
        }
    }

    /// Opens the launcher for a continuation of `run`, or shows why there can be none.
    pub fn continue_run(&mut self, run: &RunDirectory) {
        match self.controller.load_continuation_source(run) {
            Ok(source) => {
                self.navigate(Navigation::Push(ScreenRequest::LaunchReview(source.into())))
            }
            Err(message) => self.show_error(message),
        }
    }

    pub fn navigate(&mut self, navigation: Navigation) {
        self.pending_navigation = Some(navigation);
    }

    pub fn show_status(&mut self, message: impl AsRef<str>) {
        let span = text::escape_span(message.as_ref()).bold();
        self.status_message = Some(Line::from(vec![" ".into(), span]));
    }

    pub fn show_error(&mut self, message: String) {
        self.dialog = Some(Dialog::from_error(message));
    }

    pub fn show_error_chain(&mut self, error: &(dyn Error + 'static)) {
        self.show_error(format_error_chain(error));
    }

    pub fn copy_to_clipboard(&mut self, text: String) {
        self.show_status(format!("copied {}", format_count(text.lines().count(), "line")));
        self.pending_clipboard = Some(text);
    }
}

/// Sends `commands` one at a time, so that typed keys reach the sandbox in order.
fn run_command_worker(
    controller: &dyn RunController,
    commands: Receiver<(RunDirectory, ControllerCommand)>,
    sender: &JobSender<CommandOutcome>,
) {
    for (run, command) in commands {
        let is_new_rule = matches!(command, ControllerCommand::AddRule(_));
        match controller.send_command(&run, command) {
            Ok(()) if is_new_rule => sender.send(Ok("the new rule is in force")),
            Ok(()) => {}
            Err(message) => sender.send(Err(message)),
        }
    }
}
