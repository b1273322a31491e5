//! Maps keys and mouse events to actions. The help dialog is generated from the same tables.

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers, MouseButton, MouseEventKind};
use ratatui::layout::Position;

use crate::action::Action::{self, *};
use crate::action::Direction::{Backward, Forward};
use crate::action::Motion::{First, Last, Lines, Pages};
use crate::action::{PromptField, StepUnit};
use crate::controller::WorkspaceCommand::{PreviewApply, Shell, Sync};
use crate::tab::Tab;

const SCROLL_LINE_COUNT: isize = 3;

/// Selects the key bindings that are active.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KeyScope {
    RunList,
    Launcher,
    Chain,
    Comparison,
    Run,
    Dialog,
}

/// One line of the help: the keys as displayed, their description, and the action for each
/// space-separated list of key names.
pub type KeyBinding = (&'static str, &'static str, &'static [(&'static str, Action)]);
/// A help heading and its bindings.
pub type BindingGroup = (&'static str, &'static [KeyBinding]);

#[rustfmt::skip]
const GLOBAL_BINDINGS: BindingGroup = ("All screens", &[
    ("↑ ↓  k j", "move", &[("Up k", MoveSelection(Lines(-1))), ("Down j", MoveSelection(Lines(1)))]),
    ("PgUp PgDn  ^U ^D", "move by a page", &[
        ("PageUp ^u ^b", MoveSelection(Pages(-1))),
        ("PageDown ^d ^f", MoveSelection(Pages(1))),
    ]),
    ("Home End  g G", "first row; last row, and follow a live run", &[
        ("Home g", MoveSelection(First)),
        ("End G", MoveSelection(Last)),
    ]),
    ("K J", "scroll the details", &[
        ("K", ScrollDetails(-SCROLL_LINE_COUNT)),
        ("J", ScrollDetails(SCROLL_LINE_COUNT)),
    ]),
    ("y", "copy the details", &[("y", CopyDetails)]),
    ("Esc", "back", &[("Esc Backspace", GoBack)]),
    ("?  q", "help; quit (live runs keep running)", &[("?", ShowHelp), ("q ^c", Quit)]),
]);

#[rustfmt::skip]
const RUN_LIST_BINDINGS: BindingGroup = ("Runs", &[
    ("Enter  r", "open; replay from the start", &[("Enter Right l", OpenSelection), ("r", ReplayFromStart)]),
    ("n", "start a new run", &[("n", OpenLauncher)]),
    ("C  H", "continue an ended run; show its task's tree", &[("C", ContinueRun), ("H", ShowChain)]),
    ("/", "search", &[("/", OpenPrompt(PromptField::Search))]),
    ("c", "compare two runs: press once on each", &[("c", MarkForComparison)]),
    ("x", "kill a live run", &[("x", ConfirmKill)]),
]);

#[rustfmt::skip]
const LAUNCHER_BINDINGS: BindingGroup = ("New run", &[
    ("Enter", "review its permissions", &[("Enter", OpenSelection)]),
    ("m", "load another manifest", &[("m", OpenPrompt(PromptField::Manifest))]),
    ("c  n  o", "edit the command, name, options", &[
        ("c", OpenPrompt(PromptField::Command)),
        ("n", OpenPrompt(PromptField::Name)),
        ("o", OpenPrompt(PromptField::Options)),
    ]),
    ("a", "approve and start", &[("a", ApproveLaunch)]),
]);

#[rustfmt::skip]
const CHAIN_BINDINGS: BindingGroup = ("Chain", &[
    ("Enter", "open the run, or go to the evidence", &[("Enter", OpenSelection)]),
    ("C", "continue the selected run", &[("C", ContinueRun)]),
]);

#[rustfmt::skip]
const COMPARISON_BINDINGS: BindingGroup = ("Comparison", &[
    ("Enter", "go to the evidence", &[("Enter", OpenSelection)]),
    ("e", "export to a file", &[("e", OpenPrompt(PromptField::Export))]),
]);

#[rustfmt::skip]
const TAB_BINDINGS: BindingGroup = ("Views", &[
    ("1…8  Tab", "switch the view", &[
        ("1", SelectTab(Tab::Story)),
        ("2", SelectTab(Tab::Findings)),
        ("3", SelectTab(Tab::Events)),
        ("4", SelectTab(Tab::Tree)),
        ("5", SelectTab(Tab::Files)),
        ("6", SelectTab(Tab::Network)),
        ("7", SelectTab(Tab::Terminal)),
        ("8", SelectTab(Tab::Run)),
        ("Tab", CycleTab(1)),
        ("BackTab", CycleTab(-1)),
    ]),
    ("Enter", "show a finding's diff or request body, or the events", &[("Enter", OpenSelection)]),
    ("W", "why: the reasoning, the prompt, what was just read", &[("W", ShowExplanation)]),
    ("U", "what left: each upload, with its files and body", &[("U", ShowUploads)]),
    ("R", "retry from here, with a new instruction", &[("R", OpenPrompt(PromptField::Retry))]),
    ("!", "open a shell here; in a live run, in the run itself", &[("!", RunWorkspaceCommand(Shell))]),
    ("c", "show the tool call and processes that caused it", &[("c", ShowCause)]),
    ("f", "filter the events", &[("f", OpenPrompt(PromptField::Filter))]),
    ("/  n N", "search; next, previous match", &[
        ("/", OpenPrompt(PromptField::Search)),
        ("n", SearchAgain(Forward)),
        ("N", SearchAgain(Backward)),
    ]),
    ("C  H", "continue the run; show its task's tree", &[("C", ContinueRun), ("H", ShowChain)]),
    ("z", "zoom the details", &[("z", ToggleZoom)]),
    ("d", "file: diff, content, original", &[("d", CycleFileVersion)]),
    ("e", "export the view to a file", &[("e", OpenPrompt(PromptField::Export))]),
]);

#[rustfmt::skip]
const PLAYBACK_BINDINGS: BindingGroup = ("Playback", &[
    ("Space  r", "play or stop; replay from the start", &[("Space", TogglePlayback), ("r", ReplayFromStart)]),
    ("- +  s", "slower, faster; skip idle time", &[
        ("-", ChangeSpeed(-1)),
        ("+ =", ChangeSpeed(1)),
        ("s", ToggleSkipIdle),
    ]),
    ("← →  h l", "seek", &[
        ("Left h", Step(StepUnit::TimelineColumn, Backward)),
        ("Right l", Step(StepUnit::TimelineColumn, Forward)),
    ]),
    (", .", "previous, next event", &[
        (",", Step(StepUnit::Event, Backward)),
        (".", Step(StepUnit::Event, Forward)),
    ]),
    ("{ }", "previous, next tool call", &[
        ("{", Step(StepUnit::ToolCall, Backward)),
        ("}", Step(StepUnit::ToolCall, Forward)),
    ]),
    ("[ ]", "previous, next finding", &[
        ("[", Step(StepUnit::Finding, Backward)),
        ("]", Step(StepUnit::Finding, Forward)),
    ]),
    (":", "go to an event or a time", &[(":", OpenPrompt(PromptField::Seek))]),
]);

#[rustfmt::skip]
const LIVE_RUN_BINDINGS: BindingGroup = ("Live run", &[
    ("i", "type into its terminal, until Ctrl-]", &[("i", AttachKeyboard)]),
    ("A  S", "apply its changes; sync your edits", &[
        ("A", RunWorkspaceCommand(PreviewApply)),
        ("S", RunWorkspaceCommand(Sync)),
    ]),
    ("p  x", "pause or resume; kill", &[("p", TogglePause), ("x", ConfirmKill)]),
    ("o  O", "publish the listening port; add or remove a port", &[
        ("o", PublishOfferedPort),
        ("O", OpenPrompt(PromptField::Port)),
    ]),
    ("a", "allow a denied request", &[("a", SuggestRule)]),
    ("w", "decide the requests that wait for approval", &[("w", ReviewHeldRequests)]),
]);

pub fn list_binding_groups(scope: KeyScope) -> &'static [BindingGroup] {
    match scope {
        KeyScope::RunList => &[RUN_LIST_BINDINGS, GLOBAL_BINDINGS],
        KeyScope::Launcher => &[LAUNCHER_BINDINGS, GLOBAL_BINDINGS],
        KeyScope::Chain => &[CHAIN_BINDINGS, GLOBAL_BINDINGS],
        KeyScope::Comparison => &[COMPARISON_BINDINGS, GLOBAL_BINDINGS],
        KeyScope::Run => &[TAB_BINDINGS, PLAYBACK_BINDINGS, LIVE_RUN_BINDINGS, GLOBAL_BINDINGS],
        KeyScope::Dialog => {
            &[("Dialog", &[("Enter", "select", &[("Enter", OpenSelection)])]), GLOBAL_BINDINGS]
        }
    }
}

/// Returns the action that `event` is bound to in `scope`.
pub fn find_action(event: &Event, scope: KeyScope) -> Option<Action> {
    match event {
        Event::Key(key) => {
            let key_name = format_key_name(key);
            list_binding_groups(scope)
                .iter()
                .flat_map(|(_, bindings)| *bindings)
                .flat_map(|(.., actions)| *actions)
                .find(|(key_names, _)| key_names.split(' ').any(|name| name == key_name))
                .map(|(_, action)| action.clone())
        }
        Event::Mouse(mouse) => {
            let position = Position::new(mouse.column, mouse.row);
            match mouse.kind {
                MouseEventKind::Down(MouseButton::Left) => Some(Click(position)),
                MouseEventKind::Drag(MouseButton::Left) => Some(Drag(position)),
                MouseEventKind::ScrollUp => Some(ScrollWheel(position, -SCROLL_LINE_COUNT)),
                MouseEventKind::ScrollDown => Some(ScrollWheel(position, SCROLL_LINE_COUNT)),
                _ => None,
            }
        }
        _ => None,
    }
}

/// Returns the name of `key` as the binding tables write it, such as `j`, `^c` or `PageUp`.
pub fn format_key_name(key: &KeyEvent) -> String {
    match key.code {
        KeyCode::Char(' ') => "Space".into(),
        KeyCode::Char(character) if key.modifiers.contains(KeyModifiers::CONTROL) => {
            format!("^{character}")
        }
        KeyCode::Char(character) => character.into(),
        code => format!("{code:?}"),
    }
}
