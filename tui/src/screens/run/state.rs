//! The state of the run screen.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use alibi_recorder::RunDirectory;
use alibi_schemas::{EventType, WindowSize};
use ratatui::layout::Rect;
use ratatui::text::Line;

use super::approvals::ApprovalState;
use super::open_run::OpenRun;
use super::row_scan::RowScan;
use super::tabs::TabPanes;
use super::timeline::TimeScale;
use crate::context::{AppContext, RunPosition};
use crate::controller::{RewindSource, RewindTarget};
use crate::jobs::JobHandle;
use crate::tab::Tab;
use crate::widgets::dialog::Dialog;

/// The maximum event count for opening on the Story tab. A larger run opens on the Events tab,
/// because its first analysis is slow.
const MAX_STORY_EVENT_COUNT: u64 = 500_000;

pub struct RunScreen {
    pub(super) run: OpenRun,
    pub(super) panes: TabPanes,
    pub(super) active_tab: Tab,
    pub(super) is_zoomed: bool,
    /// The locations that Esc returns to, most recent last.
    pub(super) history: Vec<HistoryEntry>,
    pub(super) search_text: String,
    /// The port that the last frame offered, so that a key publishes the one that the user saw.
    pub(super) offered_port: Cell<Option<u16>>,
    /// The search or export in progress.
    pub(super) row_scan: Option<RowScan>,
    /// A job whose result is shown as a dialog.
    pub(super) dialog_job: Option<JobHandle<Dialog>>,
    /// The point that the open retry prompt refers to. Playback can move the selection meanwhile.
    pub(super) retry_target: Option<RewindTarget>,
    pub(super) rewind_job: Option<JobHandle<Result<RewindSource, String>>>,
    /// Set while keys are forwarded to the sandbox's terminal.
    pub(super) attachment: Option<KeyboardAttachment>,
    pub(super) approvals: ApprovalState,
    pub(super) layout: RefCell<RenderedLayout>,
}

/// The navigation state from before a row's evidence was opened.
pub(super) struct HistoryEntry {
    pub tab: Tab,
    /// The Events tab's filter.
    pub filter_text: String,
    /// The playhead, or `None` if it was following the run.
    pub seq: Option<u64>,
}

#[derive(Default)]
pub(super) struct KeyboardAttachment {
    /// The size last sent to the sandbox's terminal.
    pub terminal_size: Option<WindowSize>,
    /// The keys that were typed before the run had a terminal.
    pub pending_input: Vec<u8>,
    /// The latest new finding, which is shown when the user detaches.
    pub deferred_message: Option<Line<'static>>,
}

/// The areas of the last frame, for mouse input and for sizing the sandbox's terminal.
#[derive(Default)]
pub(super) struct RenderedLayout {
    /// False before the first frame.
    pub is_rendered: bool,
    pub tab_areas: Vec<(Tab, Rect)>,
    pub body: Rect,
    pub time_scale: TimeScale,
}

impl RunScreen {
    pub fn open(
        directory: RunDirectory,
        position: RunPosition,
        context: &AppContext,
    ) -> alibi_view::Result<Self> {
        let mut run = OpenRun::open(context.store.clone(), directory, context.spawner.clone())?;
        let active_tab = match position {
            RunPosition::Event(_) => Tab::Events,
            RunPosition::Terminal | RunPosition::AttachedTerminal => Tab::Terminal,
            RunPosition::Latest | RunPosition::Start => select_default_tab(&run),
        };
        match position {
            RunPosition::Start => run.playhead.jump_to(0),
            RunPosition::Event(seq) => run.playhead.jump_to(seq),
            RunPosition::Latest | RunPosition::Terminal | RunPosition::AttachedTerminal => {}
        }
        Ok(Self {
            run,
            panes: TabPanes::new(),
            active_tab,
            is_zoomed: false,
            history: Vec::new(),
            search_text: String::new(),
            offered_port: Cell::default(),
            row_scan: None,
            dialog_job: None,
            retry_target: None,
            rewind_job: None,
            attachment: matches!(position, RunPosition::AttachedTerminal)
                .then(KeyboardAttachment::default),
            approvals: ApprovalState::default(),
            layout: RefCell::default(),
        })
    }

    pub fn is_keyboard_attached(&self) -> bool {
        self.attachment.is_some()
    }

    pub fn poll_timeout(&self) -> Option<Duration> {
        if self.row_scan.is_some() || self.find_pending_resize().is_some() {
            return Some(Duration::ZERO);
        }
        self.run.poll_timeout().or(ApprovalState::poll_timeout(&self.run))
    }

    pub(super) fn select_tab(&mut self, tab: Tab) {
        self.active_tab = tab;
        self.is_zoomed = false;
    }

    /// A run that has just started has no terminal until its first size is recorded.
    pub(super) fn has_terminal(&self) -> bool {
        self.run.has_events(EventType::Resize)
    }

    /// Returns the size of the pane's interior, if the attached terminal has a different size.
    pub(super) fn find_pending_resize(&self) -> Option<WindowSize> {
        let attachment = self.attachment.as_ref().filter(|_| self.has_terminal())?;
        let RenderedLayout { is_rendered: true, body, .. } = *self.layout.borrow() else {
            return None;
        };
        let size = WindowSize {
            columns: body.width.saturating_sub(2),
            rows: body.height.saturating_sub(2),
        };
        (self.run.is_live() && attachment.terminal_size != Some(size)).then_some(size)
    }
}

fn select_default_tab(run: &OpenRun) -> Tab {
    if run.event_count() <= MAX_STORY_EVENT_COUNT && run.has_events(EventType::Trace) {
        Tab::Story
    } else {
        Tab::Events
    }
}
