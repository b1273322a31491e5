//! The screen that starts a run: select a manifest or preset, review its permissions, and approve.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect, Spacing};
use ratatui::text::Line;

use crate::action::{Action, Motion, PromptField};
use crate::context::{AppContext, LaunchProgress, Navigation, RunPosition, ScreenRequest};
use crate::controller::{LaunchForm, LaunchSource, RewindSource};
use crate::jobs::JobHandle;
use crate::theme;
use crate::widgets::chrome::{self, KeyHint};
use crate::widgets::detail::{DetailContent, DetailPane};
use crate::widgets::dialog::Dialog;
use crate::widgets::list::ListState;
use crate::widgets::prompt::Prompt;
use crate::widgets::text::{escape_span, format_cell};

const MAX_NAME_WIDTH: usize = 30;
const MAX_FORM_LINE_COUNT: usize = 100;

enum LaunchPhase {
    SelectingSource,
    ReviewingPermissions,
    Starting { job: JobHandle<LaunchProgress>, current_step: String },
}

pub struct LauncherScreen {
    sources: Vec<LaunchSource>,
    /// Whether Esc returns from the review to the list of sources.
    has_selection: bool,
    /// Where the new run opens.
    run_position: RunPosition,
    phase: LaunchPhase,
    form: LaunchForm,
    list: ListState,
    permissions_pane: DetailPane,
}

impl LauncherScreen {
    pub fn open(context: &AppContext) -> Self {
        Self::from_sources(context.controller.list_launch_sources())
    }

    /// Skips the selection of a source.
    pub fn open_review(source: LaunchSource) -> Self {
        let mut screen = Self { has_selection: false, ..Self::from_sources(vec![source]) };
        screen.begin_review();
        screen
    }

    /// A shell with approved permissions starts at once. A retry is always reviewed, because its
    /// command is derived from the parent's.
    pub fn open_rewind(rewind: RewindSource, context: &AppContext) -> Self {
        let mut screen = Self::open_review(rewind.source);
        if rewind.is_shell {
            screen.run_position = RunPosition::AttachedTerminal;
            if rewind.is_approved {
                screen.start_run(context);
            }
        }
        screen
    }

    fn from_sources(sources: Vec<LaunchSource>) -> Self {
        Self {
            sources,
            has_selection: true,
            run_position: RunPosition::Terminal,
            phase: LaunchPhase::SelectingSource,
            form: LaunchForm::default(),
            list: ListState::default(),
            permissions_pane: DetailPane::default(),
        }
    }

    fn selected_source(&self) -> &LaunchSource {
        &self.sources[self.list.selected_index()]
    }

    pub fn poll_jobs(&mut self, context: &mut AppContext) {
        while let LaunchPhase::Starting { job, current_step } = &mut self.phase
            && let Some(progress) = job.take_next()
        {
            match progress {
                LaunchProgress::Step(step) => *current_step = step,
                LaunchProgress::Finished(result) => self.finish_launch(result, context),
            }
        }
    }

    fn finish_launch(&mut self, result: Result<String, String>, context: &mut AppContext) {
        self.phase = LaunchPhase::ReviewingPermissions;
        match result.map(|run_id| context.store.find_run(&run_id)) {
            Ok(Ok(directory)) => {
                tracing::info!(run_id = %directory.id, "started a run from the launcher");
                let request = ScreenRequest::Run(directory, self.run_position);
                context.navigate(Navigation::Replace(request));
            }
            Ok(Err(error)) => context.show_error_chain(&error),
            Err(message) => context.show_error(message),
        }
    }

    pub fn update(&mut self, action: Action, context: &mut AppContext) {
        match (action, &self.phase) {
            (Action::ScrollDetails(line_count), _) => self.permissions_pane.scroll_by(line_count),
            (Action::ScrollWheel(position, line_count), _)
                if self.permissions_pane.contains(position) =>
            {
                self.permissions_pane.scroll_by(line_count);
            }
            (Action::CopyDetails, _) => {
                context.copy_to_clipboard(self.build_permissions().to_plain_text());
            }
            (action, LaunchPhase::SelectingSource) => self.update_selection(action, context),
            (action, LaunchPhase::ReviewingPermissions) => self.update_review(action, context),
            (Action::GoBack, LaunchPhase::Starting { .. }) => {
                let phase = std::mem::replace(&mut self.phase, LaunchPhase::ReviewingPermissions);
                if let LaunchPhase::Starting { job, .. } = phase {
                    context.background_launches.push(job);
                }
                context.navigate(Navigation::Back);
            }
            _ => {}
        }
    }

    fn update_selection(&mut self, action: Action, context: &mut AppContext) {
        let row_count = self.sources.len();
        match action {
            Action::MoveSelection(motion) => self.list.move_selection(motion, row_count),
            Action::ScrollWheel(_, line_count) => {
                self.list.move_selection(Motion::Lines(line_count), row_count);
            }
            Action::Click(position) if self.list.handle_click(position) => self.begin_review(),
            Action::OpenSelection => self.begin_review(),
            Action::OpenPrompt(field @ PromptField::Manifest) => {
                let prompt = Prompt::new(field, "", "The path of a manifest");
                context.dialog = Some(Dialog::Prompt(prompt));
            }
            Action::SubmitPrompt(_, path) => {
                self.sources.insert(0, context.controller.load_launch_source(path.as_ref()));
                self.list.select_row(0);
            }
            Action::GoBack => context.navigate(Navigation::Back),
            _ => {}
        }
    }

    fn begin_review(&mut self) {
        if self.selected_source().permissions.is_ok() {
            self.form.command = self.selected_source().command.clone();
            self.phase = LaunchPhase::ReviewingPermissions;
        }
    }

    fn update_review(&mut self, action: Action, context: &mut AppContext) {
        match action {
            Action::MoveSelection(motion) => self.permissions_pane.apply_motion(motion),
            Action::OpenPrompt(field) => self.open_form_prompt(field, context),
            Action::SubmitPrompt(field, text) => {
                if let Some((value, _)) = self.find_form_field(field) {
                    *value = text;
                }
            }
            Action::ApproveLaunch if self.form.command.trim().is_empty() => {
                self.open_form_prompt(PromptField::Command, context);
            }
            Action::ApproveLaunch => self.start_run(context),
            Action::GoBack if self.has_selection => self.phase = LaunchPhase::SelectingSource,
            Action::GoBack => context.navigate(Navigation::Back),
            _ => {}
        }
    }

    fn open_form_prompt(&mut self, field: PromptField, context: &mut AppContext) {
        if let Some((value, help_text)) = self.find_form_field(field) {
            context.dialog = Some(Dialog::Prompt(Prompt::new(field, value, help_text)));
        }
    }

    /// Returns the form value that `field` edits, and its help text.
    fn find_form_field(&mut self, field: PromptField) -> Option<(&mut String, &'static str)> {
        let LaunchForm { command, name, options } = &mut self.form;
        match field {
            PromptField::Command => {
                Some((command, "The command to run in the sandbox, with shell quoting"))
            }
            PromptField::Name => Some((name, "Letters, digits, `.`, `_` and `-`")),
            PromptField::Options => {
                Some((options, "Options for `alibi run`, such as --mount data=../data --time 30m"))
            }
            _ => None,
        }
    }

    fn start_run(&mut self, context: &AppContext) {
        let start = self.selected_source().start.clone();
        let form = self.form.clone();
        let job = context.spawner.spawn_streaming(move |sender| {
            let result = start(&form, &mut |step| sender.send(LaunchProgress::Step(step.into())));
            sender.send(LaunchProgress::Finished(result));
        });
        self.phase = LaunchPhase::Starting { job, current_step: "starting the sandbox".into() };
    }

    fn build_permissions(&self) -> DetailContent {
        let LaunchSource { name, permissions, .. } = self.selected_source();
        match permissions {
            Ok(summary) => {
                let mut content = DetailContent::new(format!("Permissions of {name}"));
                for section in &summary.sections {
                    let style = if section.sensitive { theme::WARNING } else { theme::PLAIN };
                    for line in &section.lines {
                        content.add_styled_field(section.title, line, style);
                    }
                }
                content
            }
            Err(message) => {
                let mut content = DetailContent::new(format!("{name} cannot be used"));
                content.add_styled_field("", message, theme::ERROR);
                content
            }
        }
    }

    /// The form includes the summary's caution, because this pane does not scroll and a long
    /// manifest therefore cannot hide it.
    fn build_form(&self) -> DetailContent {
        let mut content = DetailContent::new("Approve and start?");
        if let Ok(summary) = &self.selected_source().permissions
            && let Some(caution) = &summary.caution
        {
            content.add_styled_field("", caution, theme::WARNING.bold());
        }
        let LaunchForm { command, name, options } = &self.form;
        for (label, value) in [("command", command), ("name", name), ("options", options)] {
            if value.is_empty() {
                content.add_styled_field(label, "none", theme::DIM);
            } else {
                content.add_styled_field(label, value, theme::BOLD);
            }
        }
        if let LaunchPhase::Starting { current_step, .. } = &self.phase {
            content.title = "Starting…".into();
            content.add_styled_field("status", current_step, theme::ACCENT);
        }
        content
    }

    pub fn render(&self, frame: &mut Frame<'_>, area: Rect) {
        let [title_area, body] = chrome::split_title_and_body(area);
        let subtitle = "a new run, which keeps running after you quit";
        chrome::render_title_bar(frame, title_area, "alibi", vec![subtitle.into()]);

        let split_body = |heights: [Constraint; 2]| {
            Layout::vertical(heights).spacing(Spacing::Overlap(1)).areas::<2>(body)
        };
        let permissions = self.build_permissions();
        if let LaunchPhase::SelectingSource = self.phase {
            let list_height = (self.sources.len() as u16 + 2).min(body.height / 2);
            let [top, bottom] = split_body([Constraint::Length(list_height), Constraint::Fill(1)]);
            self.render_sources(frame, top);
            self.permissions_pane.render(frame, bottom, &permissions);
        } else {
            let form = self.build_form();
            let form_height = form.measure_pane_height(body.width, MAX_FORM_LINE_COUNT);
            let [top, bottom] = split_body([Constraint::Fill(1), Constraint::Length(form_height)]);
            self.permissions_pane.render(frame, top, &permissions);
            DetailPane::default().render(frame, bottom, &form);
        }
    }

    fn render_sources(&self, frame: &mut Frame<'_>, area: Rect) {
        let position = self.list.format_position(self.sources.len());
        let inner = chrome::render_border(frame, area, "Manifests and presets", &position);
        let max_name_length = self.sources.iter().map(|source| source.name.len()).max();
        let name_width = max_name_length.unwrap_or(0).min(MAX_NAME_WIDTH) + 2;
        let build_row = |source: &LaunchSource| {
            let name = format_cell(&source.name, name_width).style(theme::BOLD);
            vec![Line::from(vec![name, escape_span(&source.description)])]
        };
        self.list.render(frame, inner, self.sources.len(), |range| {
            self.sources[range].iter().map(build_row).collect()
        });
    }

    pub fn list_key_hints(&self) -> Vec<KeyHint> {
        match self.phase {
            LaunchPhase::SelectingSource => {
                vec![("Enter", "select"), ("m", "another manifest"), ("Esc", "back")]
            }
            LaunchPhase::ReviewingPermissions => vec![
                ("a", "approve and start"),
                ("c", "command"),
                ("n", "name"),
                ("o", "options"),
                ("Esc", "back"),
            ],
            LaunchPhase::Starting { .. } => vec![("Esc", "back; the run continues to start")],
        }
    }
}
