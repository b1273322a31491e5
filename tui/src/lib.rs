//! The terminal interface: the run list, the launcher, the comparison, and the tabs of one run.
//!
//! The UI thread converts input to an `Action`, applies it with `update(&mut State, Action)`, and
//! draws with `render(&State)`. It reads only the events that are on screen. Everything else runs
//! in a background job or in the run's `RunFollower`, either of which wakes the UI thread.
//!
//! `render` starts no job and changes no selection. It records only layout (scroll offsets and
//! mouse hit areas) and cached events, in `Cell`s. Untrusted text is escaped by `widgets::text`.

mod action;
mod context;
mod controller;
mod event_loop;
mod export;
mod jobs;
mod keymap;
mod render;
mod screens;
mod state;
mod tab;
mod terminal;
#[cfg(test)]
mod tests;
mod theme;
mod update;
mod verdict;
mod widgets;

pub use crate::controller::{
    ControllerCommand, LaunchForm, LaunchSource, RewindRequest, RewindSource, RewindTarget,
    RunController, WorkspaceCommand,
};
pub use crate::event_loop::run_interface;
pub use crate::state::InitialScreen;
pub use crate::terminal::restore_terminal;
