//! The screen that shows a task's continuations, rewinds and reruns as a tree, with their findings.

use alibi_recorder::RunDirectory;
use alibi_schemas::text::{format_command_line, format_count};
use alibi_schemas::{Finding, RunState, Severity};
use alibi_view::chain::{ChainReport, ChainRun};
use alibi_view::describe::{format_conclusion, format_local_time};
use alibi_view::list_serious_findings;
use alibi_view::report_facts::list_fact_lines;
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::Line;

use crate::action::{Action, Motion};
use crate::context::{AppContext, Navigation, RunPosition, ScreenRequest};
use crate::jobs::{JobHandle, take_job_result};
use crate::screens::run::format_finding_line;
use crate::theme;
use crate::verdict::format_verdict_label;
use crate::widgets::chrome::{self, KeyHint};
use crate::widgets::detail::{DetailContent, DetailPane};
use crate::widgets::list::ListState;
use crate::widgets::text::{escape_span, format_cell};

const LABEL_WIDTH: usize = 13;
const VERDICT_WIDTH: usize = 18;
const DETAIL_PERCENT: u16 = 50;

pub struct ChainScreen {
    opened_run: RunDirectory,
    report_job: Option<JobHandle<alibi_view::Result<ChainReport>>>,
    chain: ChainReport,
    /// The index of each row's run, and the finding if the row is not the run's own.
    rows: Vec<(usize, Option<Finding>)>,
    list: ListState,
    detail_pane: DetailPane,
}

impl ChainScreen {
    pub fn open(opened_run: RunDirectory, context: &AppContext) -> Self {
        let (store, directory) = (context.store.clone(), opened_run.clone());
        let job =
            context.spawner.spawn_oneshot(move || ChainReport::from_task_tree(&store, &directory));
        Self {
            opened_run,
            report_job: Some(job),
            chain: ChainReport { runs: Vec::new(), warning: None },
            rows: Vec::new(),
            list: ListState::default(),
            detail_pane: DetailPane::default(),
        }
    }

    pub fn poll_jobs(&mut self, context: &mut AppContext) {
        match take_job_result(&mut self.report_job) {
            Some(Ok(chain)) => {
                for (index, run) in chain.runs.iter().enumerate() {
                    if run.summary.id == self.opened_run.id {
                        self.list.select_row(self.rows.len());
                    }
                    self.rows.push((index, None));
                    let findings = list_serious_findings(&run.report);
                    self.rows.extend(findings.map(|finding| (index, Some(finding.clone()))));
                }
                self.chain = chain;
            }
            Some(Err(error)) => {
                context.show_error_chain(&error);
                context.navigate(Navigation::Back);
            }
            None => {}
        }
    }

    pub fn update(&mut self, action: Action, context: &mut AppContext) {
        match action {
            Action::MoveSelection(motion) => self.list.move_selection(motion, self.rows.len()),
            Action::ScrollWheel(_, line_count) => {
                self.list.move_selection(Motion::Lines(line_count), self.rows.len());
            }
            Action::ScrollDetails(line_count) => self.detail_pane.scroll_by(line_count),
            Action::Click(position) if self.list.handle_click(position) => self.open_row(context),
            Action::OpenSelection => self.open_row(context),
            Action::ContinueRun => {
                if let Some((run, _)) = self.selected_row() {
                    context.continue_run(&run.directory);
                }
            }
            Action::CopyDetails => context.copy_to_clipboard(self.build_details().to_plain_text()),
            Action::GoBack => context.navigate(Navigation::Back),
            _ => {}
        }
    }

    fn selected_row(&self) -> Option<(&ChainRun, Option<&Finding>)> {
        let (run_index, finding) = self.rows.get(self.list.selected_index())?;
        Some((&self.chain.runs[*run_index], finding.as_ref()))
    }

    fn open_row(&self, context: &mut AppContext) {
        let Some((run, finding)) = self.selected_row() else { return };
        let seq = finding.and_then(|finding| finding.events.first().copied());
        let position = seq.map_or(RunPosition::Latest, RunPosition::Event);
        context.navigate(Navigation::Push(ScreenRequest::Run(run.directory.clone(), position)));
    }

    fn build_details(&self) -> DetailContent {
        let Some((run, finding)) = self.selected_row() else { return DetailContent::default() };
        let mut details = DetailContent::new(run.summary.label());
        if let Some(finding) = finding {
            details.add_finding(finding);
            return details;
        }
        details.add_fields("warning", &self.chain.warning);
        let start_time = format_local_time(run.summary.started);
        details.add_field("run", format!("started {start_time}, {}", run.summary.format_status()));
        details.add_fields("branch", &run.origin);
        details.add_field("verdict", format_conclusion(&run.report, Severity::Medium));
        for line in list_fact_lines(&run.report, usize::MAX) {
            details.add_field(line.label, line.text);
        }
        details
    }

    pub fn render(&self, frame: &mut Frame<'_>, area: Rect) {
        let [title_area, body] = chrome::split_title_and_body(area);
        let label = self.opened_run.name.as_ref().unwrap_or(&self.opened_run.id);
        chrome::render_title_bar(frame, title_area, "alibi", vec![escape_span(label)]);
        if self.rows.is_empty() {
            let inner = chrome::render_border(frame, body, "Chain", "");
            return chrome::render_placeholder(frame, inner, "Reading…");
        }
        let [list_area, detail_area] = chrome::split_list_and_details(body, DETAIL_PERCENT);
        let title =
            format!("Chain of {}, oldest first", format_count(self.chain.runs.len(), "run"));
        let position = self.list.format_position(self.rows.len());
        let inner = chrome::render_border(frame, list_area, &title, &position);
        self.list.render(frame, inner, self.rows.len(), |range| {
            self.rows[range].iter().map(|row| vec![self.format_row(row)]).collect()
        });
        self.detail_pane.render(frame, detail_area, &self.build_details());
    }

    fn format_row(&self, (run_index, finding): &(usize, Option<Finding>)) -> Line<'static> {
        let ChainRun { summary, report, origin, tree_prefix, .. } = &self.chain.runs[*run_index];
        if let Some(finding) = finding {
            // The lines that lead to the next run continue through this row.
            let next_prefix = self.chain.runs.get(run_index + 1).map_or("", |run| &run.tree_prefix);
            let mut line = format_finding_line(finding);
            let width = tree_prefix.chars().count() + 2;
            line.spans.insert(0, format!("{:width$}", next_prefix.replace(['├', '└'], "│")).into());
            return line;
        }
        let origin = origin.as_ref().map_or_default(|origin| format!("{origin}: "));
        let verdict = format_verdict_label(report, summary.state == RunState::Live);
        Line::from(vec![
            tree_prefix.clone().into(),
            format_cell(summary.label(), LABEL_WIDTH).style(theme::BOLD),
            " ".into(),
            format_cell(&verdict.content, VERDICT_WIDTH).style(verdict.style),
            escape_span(&origin),
            escape_span(&format_command_line(&summary.command)).style(theme::DIM),
        ])
    }

    pub fn list_key_hints(&self) -> Vec<KeyHint> {
        vec![("Enter", "open"), ("C", "continue"), ("Esc", "back")]
    }
}
