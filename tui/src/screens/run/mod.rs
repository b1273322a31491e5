//! The screen of one run, live or finished: eight tabs that share one playhead.

mod approvals;
mod cause;
mod inspection;
mod key_encoding;
mod live_control;
mod navigation;
mod open_run;
mod playhead;
mod ports;
mod render;
mod rewind;
mod row_scan;
mod seek;
mod state;
mod tabs;
mod timeline;
mod update;
mod workspace_control;

pub use self::live_control::forward_input;
pub use self::render::{list_key_hints, render};
pub use self::state::RunScreen;
pub use self::tabs::format_finding_line;
pub use self::update::{poll_jobs, update};
