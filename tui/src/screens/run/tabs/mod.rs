//! The contents of the run screen's tabs.

mod events;
mod files;
mod filter_worker;
mod findings;
mod pane;
mod run_info;
mod story;
mod tab_view;
mod terminal;
mod tree;
mod usage_charts;

pub use self::files::load_file_diff;
pub use self::findings::format_finding_line;
pub use self::pane::TabPanes;
pub use self::tab_view::{Evidence, RowSubject, TabView};
