//! The screen that lists the differences between two runs.

use std::io::{self, Write};

use alibi_recorder::RunDirectory;
use alibi_schemas::text::{escape_control_characters, format_count};
use alibi_schemas::{ComparisonSide, RunComparison, RunDifference, RunSummary};
use alibi_view::analyze_valid_events;
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use crate::action::{Action, Motion};
use crate::context::{AppContext, Navigation, RunPosition, ScreenRequest};
use crate::export::{EXPORT_HELP, create_export_file};
use crate::jobs::{JobHandle, take_job_result};
use crate::theme;
use crate::widgets::chrome::{self, KeyHint};
use crate::widgets::detail::{DetailContent, DetailPane};
use crate::widgets::dialog::Dialog;
use crate::widgets::list::{ListState, render_header};
use crate::widgets::prompt::Prompt;
use crate::widgets::text::{escape_span, format_cell};

const CATEGORY_WIDTH: usize = 10;
const DETAIL_PERCENT: u16 = 28;

pub struct ComparisonScreen {
    labels: [String; 2],
    directories: [RunDirectory; 2],
    comparison_job: Option<JobHandle<alibi_view::Result<RunComparison>>>,
    comparison: RunComparison,
    list: ListState,
    detail_pane: DetailPane,
}

impl ComparisonScreen {
    pub fn open(runs: &[RunSummary; 2], context: &AppContext) -> alibi_view::Result<Self> {
        let store = &context.store;
        let directories = [store.find_run(&runs[0].id)?, store.find_run(&runs[1].id)?];
        let [first, second] = directories.clone();
        let comparison_job = context.spawner.spawn_oneshot(move || {
            let first_analysis = analyze_valid_events(&first)?;
            let second_analysis = analyze_valid_events(&second)?;
            Ok(alibi_diff::compare_runs(&first_analysis, &second_analysis))
        });
        Ok(Self {
            labels: runs.each_ref().map(|run| run.label().into()),
            directories,
            comparison_job: Some(comparison_job),
            comparison: RunComparison::default(),
            list: ListState::default(),
            detail_pane: DetailPane::default(),
        })
    }

    pub fn poll_jobs(&mut self, context: &mut AppContext) {
        match take_job_result(&mut self.comparison_job) {
            Some(Ok(comparison)) => self.comparison = comparison,
            Some(Err(error)) => {
                context.show_error_chain(&error);
                context.navigate(Navigation::Back);
            }
            None => {}
        }
    }

    pub fn update(&mut self, action: Action, context: &mut AppContext) {
        let row_count = self.comparison.differences.len();
        match action {
            Action::MoveSelection(motion) => self.list.move_selection(motion, row_count),
            Action::ScrollWheel(_, line_count) => {
                self.list.move_selection(Motion::Lines(line_count), row_count);
            }
            Action::ScrollDetails(line_count) => self.detail_pane.scroll_by(line_count),
            Action::Click(position) if self.list.handle_click(position) => {
                self.open_evidence(context);
            }
            Action::OpenSelection => self.open_evidence(context),
            Action::CopyDetails => context.copy_to_clipboard(self.build_details().to_plain_text()),
            Action::OpenPrompt(field) => {
                let file_name = format!("{}.txt", self.labels.join("-against-"));
                context.dialog = Some(Dialog::Prompt(Prompt::new(field, &file_name, EXPORT_HELP)));
            }
            Action::SubmitPrompt(field, path) => match self.export_differences(&path) {
                Ok(()) => context.show_status(format!("wrote {path}")),
                Err(error) => {
                    let prompt = Prompt::new(field, &path, EXPORT_HELP);
                    context.dialog = Some(Dialog::Prompt(prompt.with_error(&error.to_string())));
                }
            },
            Action::GoBack => context.navigate(Navigation::Back),
            _ => {}
        }
    }

    fn selected_difference(&self) -> Option<&RunDifference> {
        self.comparison.differences.get(self.list.selected_index())
    }

    fn open_evidence(&self, context: &mut AppContext) {
        let Some(RunDifference { side, events, .. }) = self.selected_difference() else { return };
        let directory = self.directories[*side as usize].clone();
        let position = RunPosition::Event(events.first().copied().unwrap_or(0));
        context.navigate(Navigation::Push(ScreenRequest::Run(directory, position)));
    }

    fn export_differences(&self, path: &str) -> io::Result<()> {
        let mut file = create_export_file(path)?;
        for RunDifference { category, side, text, .. } in &self.comparison.differences {
            let label = &self.labels[*side as usize];
            writeln!(file, "{category}, only in {label}: {}", escape_control_characters(text))?;
        }
        file.flush()
    }

    fn build_details(&self) -> DetailContent {
        let Some(difference) = self.selected_difference() else { return DetailContent::default() };
        let label = &self.labels[difference.side as usize];
        let mut details = DetailContent::new(format!("Only in {label}"));
        details.add_field(difference.category.name(), &difference.text);
        details.add_fields("warning", &self.comparison.warnings);
        details
    }

    pub fn render(&self, frame: &mut Frame<'_>, area: Rect) {
        let [title_area, body] = chrome::split_title_and_body(area);
        let subtitle = escape_span(&self.labels.join(" against "));
        chrome::render_title_bar(frame, title_area, "alibi", vec![subtitle]);

        let RunComparison { differences, shared_count, warnings } = &self.comparison;
        if differences.is_empty() {
            let inner = chrome::render_border(frame, body, "Comparison", "");
            let message = if self.comparison_job.is_some() {
                "Reading…".into()
            } else {
                let shared_facts = format_count(*shared_count, "fact");
                format!("No differences: {shared_facts} in common.\n{}", warnings.join("\n"))
            };
            chrome::render_placeholder(frame, inner, &message);
            return;
        }

        let [list_area, detail_area] = chrome::split_list_and_details(body, DETAIL_PERCENT);
        let difference_count = format_count(differences.len(), "difference");
        let title = format!("{difference_count}, and {shared_count} in common");
        let position = self.list.format_position(differences.len());
        let inner = chrome::render_border(frame, list_area, &title, &position);
        self.render_differences(frame, inner);
        self.detail_pane.render(frame, detail_area, &self.build_details());
    }

    fn render_differences(&self, frame: &mut Frame<'_>, area: Rect) {
        let column_width = usize::from(area.width).saturating_sub(CATEGORY_WIDTH + 4) / 2;
        let format_line = |category: &str, [first, second]: [&str; 2]| {
            Line::from(vec![
                format_cell(category, CATEGORY_WIDTH).style(theme::DIM),
                format_cell(first, column_width),
                Span::styled(" │ ", theme::DIM),
                format_cell(second, column_width),
            ])
        };
        let [first_header, second_header] =
            self.labels.each_ref().map(|label| format!("ONLY IN {label}"));
        let header = format_line("", [&first_header, &second_header]).to_string();
        let rows_area = render_header(frame, area, &header);

        let build_row = |RunDifference { category, side, text, .. }: &RunDifference| {
            let columns = if *side == ComparisonSide::First { [text, ""] } else { ["", text] };
            vec![format_line(category.name(), columns)]
        };
        let differences = &self.comparison.differences;
        self.list.render(frame, rows_area, differences.len(), |range| {
            differences[range].iter().map(build_row).collect()
        });
    }

    pub fn list_key_hints(&self) -> Vec<KeyHint> {
        vec![("Enter", "evidence"), ("e", "export"), ("Esc", "back")]
    }
}
