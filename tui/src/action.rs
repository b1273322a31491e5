//! The user's intents, independent of the keys that produce them.

use ratatui::layout::Position;

use crate::controller::{ControllerCommand, WorkspaceCommand};
use crate::tab::Tab;

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    MoveSelection(Motion),
    /// Scrolls the detail pane by this many lines.
    ScrollDetails(isize),
    Click(Position),
    Drag(Position),
    /// Scrolls the pane under the pointer by this many lines.
    ScrollWheel(Position, isize),
    OpenSelection,
    GoBack,
    OpenPrompt(PromptField),
    SubmitPrompt(PromptField, String),
    CopyDetails,
    CopyText(String),
    ShowHelp,
    Quit,

    OpenLauncher,
    ContinueRun,
    ShowChain,
    MarkForComparison,
    ApproveLaunch,

    SelectTab(Tab),
    /// Moves this many tabs to the right.
    CycleTab(isize),
    ToggleZoom,
    CycleFileVersion,
    ShowCause,
    /// Shows the reasoning before the selected row, the prompt, and what was just read.
    ShowExplanation,
    ShowUploads,
    /// Opens the Events tab on the selected row's evidence.
    OpenEvents,
    SearchAgain(Direction),
    /// Opens the Events tab at this `seq`.
    JumpToEvent(u64),

    ReplayFromStart,
    TogglePlayback,
    /// Multiplies the playback speed by 2 to this power.
    ChangeSpeed(i32),
    ToggleSkipIdle,
    Step(StepUnit, Direction),

    AttachKeyboard,
    RunWorkspaceCommand(WorkspaceCommand),
    TogglePause,
    ConfirmKill,
    PublishOfferedPort,
    SuggestRule,
    ReviewHeldRequests,
    /// Sends a command that the user has confirmed in a dialog.
    SendCommand(ControllerCommand),
}

/// A movement of a list selection or a scroll position. Negative counts move up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Motion {
    Lines(isize),
    Pages(isize),
    First,
    Last,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    Forward,
    Backward,
}

/// The distance by which [`Action::Step`] moves the playhead.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StepUnit {
    TimelineColumn,
    Event,
    ToolCall,
    Finding,
}

/// The value that a prompt edits. A variant's name is the prompt's title.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
pub enum PromptField {
    Search,
    Filter,
    Seek,
    Port,
    Retry,
    Export,
    Command,
    Name,
    Options,
    Manifest,
}
