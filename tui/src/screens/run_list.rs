//! The screen that lists the store's runs.

use std::time::{Duration, Instant};

use alibi_recorder::RunDirectory;
use alibi_schemas::text::{format_command_line, format_count};
use alibi_schemas::{RunState, RunSummary};
use alibi_view::describe;
use alibi_view::lineage::build_clone_tree;
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::run_attention::AttentionTracker;
use crate::action::{Action, Motion};
use crate::context::{AppContext, Navigation, RunPosition, ScreenRequest};
use crate::jobs::{JobHandle, take_job_result};
use crate::theme;
use crate::verdict::{RunVerdict, compute_verdict};
use crate::widgets::chrome::{self, KeyHint};
use crate::widgets::detail::{DetailContent, DetailPane};
use crate::widgets::dialog::Dialog;
use crate::widgets::list::{ListState, render_header};
use crate::widgets::prompt::Prompt;
use crate::widgets::text::{escape_span, format_cell};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The verdict of a longer run is computed only when the run is opened.
const MAX_VERDICT_EVENT_COUNT: u64 = 1_000_000;
/// Verdicts are computed only for runs within this many rows of the selection.
const MAX_VERDICT_DISTANCE: usize = 60;
const DETAIL_PERCENT: u16 = 40;
const VERDICT_WIDTH: usize = 18;
const START_TIME_WIDTH: usize = 18;
/// The minimum list width for showing the start time column.
const MIN_WIDTH_FOR_START_TIME: u16 = 100;
const SEARCH_HELP: &str = "Words to match in a run's name, id, date, status, backend or command";

pub struct RunListScreen {
    all_runs: Vec<RunSummary>,
    /// The runs that match `search_text`. Each follows its parent.
    visible_runs: Vec<RunSummary>,
    /// For each of `visible_runs`, the lines that connect it to its parent.
    tree_prefixes: Vec<String>,
    search_text: String,
    /// The first of the two runs to compare.
    marked_run: Option<RunSummary>,
    /// The run that the kill dialog refers to. The selection can change while the dialog is open.
    kill_target: Option<RunDirectory>,
    list: ListState,
    detail_pane: DetailPane,
    attention: AttentionTracker,
    last_poll_time: Instant,
    listing_job: Option<JobHandle<alibi_recorder::Result<Vec<RunSummary>>>>,
    verdict_job: Option<JobHandle<(String, RunVerdict)>>,
}

/// The cells of one table row.
struct TableRow<'a> {
    is_marked: bool,
    label: &'a str,
    verdict: Span<'a>,
    status: Span<'a>,
    duration: &'a str,
    backend: &'a str,
    start_time: &'a str,
    command: &'a str,
}

impl RunListScreen {
    pub fn open(context: &AppContext) -> alibi_view::Result<Self> {
        let all_runs = context.store.list_summaries()?;
        let mut attention = AttentionTracker::default();
        attention.start_refresh(&all_runs, context);
        let mut screen = Self {
            attention,
            visible_runs: Vec::new(),
            tree_prefixes: Vec::new(),
            all_runs,
            search_text: String::new(),
            marked_run: None,
            kill_target: None,
            list: ListState::default(),
            detail_pane: DetailPane::default(),
            last_poll_time: Instant::now(),
            listing_job: None,
            verdict_job: None,
        };
        screen.apply_search();
        Ok(screen)
    }

    fn selected_run(&self) -> Option<&RunSummary> {
        self.visible_runs.get(self.list.selected_index())
    }

    pub fn poll_timeout(&self) -> Duration {
        POLL_INTERVAL.saturating_sub(self.last_poll_time.elapsed())
    }

    pub fn poll_jobs(&mut self, context: &mut AppContext) {
        if self.last_poll_time.elapsed() >= POLL_INTERVAL {
            self.poll_store(context);
        }
        match take_job_result(&mut self.listing_job) {
            Some(Ok(all_runs)) => {
                self.all_runs = all_runs;
                self.attention.start_refresh(&self.all_runs, context);
                self.apply_search();
            }
            Some(Err(error)) => tracing::warn!(%error, "cannot refresh the run list"),
            None => {}
        }
        self.attention.poll_job(context);
        if let Some((run_id, verdict)) = take_job_result(&mut self.verdict_job) {
            context.verdicts.insert(run_id, verdict);
        }
        if self.verdict_job.is_none() {
            self.start_next_verdict_job(context);
        }
    }

    /// Reloads the summaries if a run was added or removed, or if any run is live.
    fn poll_store(&mut self, context: &AppContext) {
        self.last_poll_time = Instant::now();
        // If `list_directories` fails, the listing job also fails, and logs the error.
        let directories = context.store.list_directories().unwrap_or_default();
        let stored_ids = directories.iter().rev().map(|directory| &directory.id);
        let has_same_runs = stored_ids.eq(self.all_runs.iter().map(|run| &run.id));
        let has_live_run = self.all_runs.iter().any(|run| run.state == RunState::Live);
        if (!has_same_runs || has_live_run) && self.listing_job.is_none() {
            let store = context.store.clone();
            self.listing_job = Some(context.spawner.spawn_oneshot(move || store.list_summaries()));
        }
    }

    /// Starts computing one verdict. A missing verdict has priority over a stale one.
    fn start_next_verdict_job(&mut self, context: &AppContext) {
        let get_cached_version =
            |run: &RunSummary| context.verdicts.get(&run.id).map(|verdict| verdict.version);
        let next_run = (self.visible_runs.iter())
            .skip(self.list.selected_index().saturating_sub(MAX_VERDICT_DISTANCE))
            .take(2 * MAX_VERDICT_DISTANCE)
            .filter(|run| run.event_count <= MAX_VERDICT_EVENT_COUNT)
            .filter(|run| get_cached_version(run) < Some((run.event_count, run.state)))
            .min_by_key(|run| get_cached_version(run).is_some());
        if let Some(run) = next_run.cloned() {
            let store = context.store.clone();
            let job = move || (run.id.clone(), compute_verdict(&store, &run));
            self.verdict_job = Some(context.spawner.spawn_oneshot(job));
        }
    }

    /// Recomputes `visible_runs`, and keeps the same run selected if it is still visible.
    /// Otherwise it selects the newest run.
    fn apply_search(&mut self) {
        let selected_id = self.selected_run().map(|run| run.id.clone());
        let search_text = self.search_text.to_lowercase();
        let is_match = |run: &&RunSummary| {
            let columns = describe::format_run_row(run).join(" ");
            let text = format!("{} {} {columns}", run.id, run.backend).to_lowercase();
            search_text.split_whitespace().all(|word| text.contains(word))
        };
        let matching_runs: Vec<_> = self.all_runs.iter().filter(is_match).cloned().collect();
        let rows = build_clone_tree(&matching_runs).into_iter();
        (self.tree_prefixes, self.visible_runs) =
            rows.map(|(prefix, run)| (prefix, run.clone())).unzip();
        let find_index =
            |run_id: &String| self.visible_runs.iter().position(|run| run.id == *run_id);
        let index = (selected_id.as_ref().and_then(find_index))
            .or_else(|| find_index(&matching_runs.first()?.id));
        self.list.select_row(index.unwrap_or(0));
    }

    pub fn update(&mut self, action: Action, context: &mut AppContext) {
        let row_count = self.visible_runs.len();
        match action {
            Action::MoveSelection(motion) => self.list.move_selection(motion, row_count),
            Action::ScrollDetails(line_count) => self.detail_pane.scroll_by(line_count),
            Action::ScrollWheel(position, line_count) if self.detail_pane.contains(position) => {
                self.detail_pane.scroll_by(line_count);
            }
            Action::ScrollWheel(_, line_count) => {
                self.list.move_selection(Motion::Lines(line_count), row_count);
            }
            Action::Click(position) if self.list.handle_click(position) => {
                self.update_selected_run(Action::OpenSelection, context);
            }
            Action::OpenLauncher => context.navigate(Navigation::Push(ScreenRequest::Launcher)),
            Action::OpenPrompt(field) => {
                let prompt = Prompt::new(field, &self.search_text, SEARCH_HELP);
                context.dialog = Some(Dialog::Prompt(prompt));
            }
            Action::SubmitPrompt(_, search_text) => {
                self.search_text = search_text;
                self.apply_search();
            }
            Action::SendCommand(command) => {
                if let Some(directory) = self.kill_target.take() {
                    context.send_command(&directory, command);
                }
            }
            Action::GoBack if self.marked_run.is_some() => self.marked_run = None,
            Action::GoBack => {
                self.search_text.clear();
                self.apply_search();
            }
            action => self.update_selected_run(action, context),
        }
    }

    fn update_selected_run(&mut self, action: Action, context: &mut AppContext) {
        let Some(run) = self.selected_run().cloned() else { return };
        let directory = match context.store.find_run(&run.id) {
            Ok(directory) => directory,
            Err(error) => return context.show_error_chain(&error),
        };
        match action {
            Action::OpenSelection => {
                let request = ScreenRequest::Run(directory, RunPosition::Latest);
                context.navigate(Navigation::Push(request));
            }
            Action::ReplayFromStart => {
                let request = ScreenRequest::Run(directory, RunPosition::Start);
                context.navigate(Navigation::Push(request));
            }
            Action::ContinueRun => context.continue_run(&directory),
            Action::ShowChain => {
                context.navigate(Navigation::Push(ScreenRequest::Chain(directory)))
            }
            Action::ConfirmKill if run.state == RunState::Live => {
                context.dialog = Some(Dialog::confirm_kill(run.label()));
                self.kill_target = Some(directory);
            }
            Action::ConfirmKill => context.show_status("the selected run is not live"),
            Action::CopyDetails => {
                context.copy_to_clipboard(self.build_details(context).to_plain_text());
            }
            Action::MarkForComparison => match self.marked_run.take() {
                None => self.marked_run = Some(run),
                Some(marked_run) if marked_run.id == run.id => {}
                Some(marked_run) => {
                    let request = ScreenRequest::Comparison(Box::new([marked_run, run]));
                    context.navigate(Navigation::Push(request));
                }
            },
            _ => {}
        }
    }

    fn build_details(&self, context: &AppContext) -> DetailContent {
        let Some(run) = self.selected_run() else { return DetailContent::default() };
        let start_time = describe::format_local_time(run.started);
        let event_count = format_count(run.event_count, "event");
        let mut details = DetailContent::new(run.label());
        self.attention.add_details(run, &mut details);
        details.add_field("command", format_command_line(&run.command));
        details.add_field("run", format!("{}, started {start_time}, {event_count}", run.id));
        details.add_fields("ended", run.ending.as_ref().and_then(|end| end.detail.as_ref()));
        if let Some(verdict) = context.verdicts.get(&run.id) {
            if let (Some(origin), Some(parent)) = (&verdict.origin, &run.parent) {
                details.add_field("parent", format!("{} ({origin})", parent.label()));
            }
            details.add_findings(&verdict.top_findings);
        }
        details
    }

    pub fn render(&self, frame: &mut Frame<'_>, area: Rect, context: &AppContext) {
        let [title_area, body] = chrome::split_title_and_body(area);
        let mut counts = vec![format_count(self.all_runs.len(), "run").into()];
        let live_count = self.all_runs.iter().filter(|run| run.state == RunState::Live).count();
        if live_count > 0 {
            counts.push(Span::styled(format!("  ● {live_count} live"), theme::SUCCESS));
        }
        chrome::render_title_bar(frame, title_area, "alibi", counts);

        let title = match (&self.marked_run, &*self.search_text) {
            (Some(run), _) => format!("Compare {} with: select a run, and press c", run.label()),
            (None, "") => "Runs".into(),
            (None, search_text) => format!("Runs matching {search_text}"),
        };
        if self.visible_runs.is_empty() {
            let inner = chrome::render_border(frame, body, &title, "");
            let message = if self.all_runs.is_empty() {
                "Nothing is recorded yet.\n\nPress n to start a run, or try `alibi demo`."
            } else {
                "No run matches."
            };
            chrome::render_placeholder(frame, inner, message);
            return;
        }
        let [list_area, detail_area] = chrome::split_list_and_details(body, DETAIL_PERCENT);
        let position = self.list.format_position(self.visible_runs.len());
        let inner = chrome::render_border(frame, list_area, &title, &position);
        self.render_table(frame, inner, context);
        self.detail_pane.render(frame, detail_area, &self.build_details(context));
    }

    fn render_table(&self, frame: &mut Frame<'_>, area: Rect, context: &AppContext) {
        let measure_column = |header: &str, measure_cell: fn(&RunSummary) -> usize| {
            self.visible_runs.iter().map(measure_cell).fold(header.len(), usize::max)
        };
        let label_width = (self.tree_prefixes.iter().zip(&self.visible_runs))
            .map(|(prefix, run)| prefix.chars().count() + run.label().len())
            .fold("RUN".len(), usize::max)
            .min(usize::from(area.width) / 3);
        let live_runs = self.visible_runs.iter().filter(|run| run.state == RunState::Live);
        let status_width = live_runs
            .map(|run| self.attention.format_status(run).width())
            .fold(measure_column("STATUS", |run| run.format_status().len()), usize::max)
            + 2;
        let backend_width = measure_column("BACKEND", |run| run.backend.len()) + 2;
        let start_time_width =
            if area.width >= MIN_WIDTH_FOR_START_TIME { START_TIME_WIDTH } else { 0 };
        let format_line = |row: TableRow| {
            Line::from(vec![
                if row.is_marked { "* " } else { "  " }.into(),
                format_cell(row.label, label_width).style(theme::BOLD),
                "  ".into(),
                format_cell(&row.verdict.content, VERDICT_WIDTH).style(row.verdict.style),
                format_cell(&row.status.content, status_width).style(row.status.style),
                format!("{:>7}  ", row.duration).into(),
                format_cell(row.backend, backend_width),
                format_cell(row.start_time, start_time_width),
                escape_span(row.command).style(theme::DIM),
            ])
        };

        let header = format_line(TableRow {
            is_marked: false,
            label: "RUN",
            verdict: "VERDICT".into(),
            status: "STATUS".into(),
            duration: "ELAPSED",
            backend: "BACKEND",
            start_time: "STARTED",
            command: "COMMAND",
        });
        let rows_area = render_header(frame, area, &header.to_string());

        let build_row = |index: usize| {
            let run = &self.visible_runs[index];
            let [mut label, start_time, status, duration, _, mut command] =
                describe::format_run_row(run);
            label.insert_str(0, &self.tree_prefixes[index]);
            if let Some(origin) =
                context.verdicts.get(&run.id).and_then(|verdict| verdict.origin.as_ref())
            {
                let kind = origin.split(' ').next().unwrap_or_default();
                command.insert_str(0, &format!("{kind}: "));
            }
            let verdict = match context.verdicts.get(&run.id) {
                Some(verdict) => verdict.label.clone(),
                None if run.event_count > MAX_VERDICT_EVENT_COUNT => {
                    Span::styled("open to see", theme::DIM)
                }
                None => Span::styled("reading…", theme::DIM),
            };
            let status = match run.state {
                RunState::Live => self.attention.format_status(run),
                RunState::Ended => Span::raw(status),
                RunState::Abandoned | RunState::Damaged => Span::styled(status, theme::ERROR),
            };
            vec![format_line(TableRow {
                is_marked: self
                    .marked_run
                    .as_ref()
                    .is_some_and(|marked_run| marked_run.id == run.id),
                label: &label,
                verdict,
                status,
                duration: &duration,
                backend: &run.backend,
                start_time: &start_time,
                command: &command,
            })]
        };
        self.list.render(frame, rows_area, self.visible_runs.len(), |range| {
            range.map(build_row).collect()
        });
    }

    pub fn list_key_hints(&self) -> Vec<KeyHint> {
        let mut hints = vec![
            ("Enter", "open"),
            ("r", "replay"),
            ("n", "new run"),
            ("/", "search"),
            ("c", "compare"),
        ];
        if self.selected_run().is_some_and(|run| run.state == RunState::Live) {
            hints.push(("x", "kill"));
        } else if self.selected_run().is_some() {
            hints.insert(3, ("C", "continue"));
            hints.push(("H", "tree"));
        }
        hints
    }
}
