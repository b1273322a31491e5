//! An index of a run's events by process and by file.

mod action;
mod clock;
mod files;
mod host_events;
mod image;
mod processes;
mod statements;
mod tree;
mod unanswered;
mod uploads;
mod user_edits;

pub use action::{Action, ActionKind};
pub use files::{FileAccess, FileHistory, PathId};
pub use host_events::{HostAction, HostOperation, HostProcess};
pub use image::{ImageMap, ProcessImageId};
pub use processes::{ProcessModel, RunTotals};
pub use statements::ExecutedStatement;
pub use tree::ProcessTreeRow;
pub use uploads::FileSensitivity;
