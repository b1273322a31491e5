//! View models of a run for the TUI, the exports and the CLI. They need no VM, root or terminal.

mod analyzed_run;
mod approval_prompt;
mod attention;
mod call_point;
pub mod chain;
pub mod describe;
mod error;
mod escape_filter;
pub mod explanation;
mod filter;
mod finding_content;
mod finding_tracker;
mod follower;
pub mod lineage;
mod port_activity;
pub mod report_facts;
mod request_body;
mod statistics;
mod step;
mod step_list;
mod terminal_history;
mod timeline;
mod transcript_search;
mod uploads;

pub use analyzed_run::AnalyzedRun;
pub use approval_prompt::ApprovalPrompt;
pub use attention::RunAttention;
pub use call_point::find_call_point;
pub use error::{Error, Result};
pub use escape_filter::EscapeFilter;
pub use filter::{EventFilter, is_denial, is_failure};
pub use finding_content::FindingContent;
pub use finding_tracker::FindingTracker;
pub use follower::{
    AnalysisSummary, FollowerHandle, FollowerNotification, RunCorruption, RunFollower, RunGrowth,
    RunIndex, RunSnapshot, analyze_valid_events, compute_pass_delay, list_serious_findings,
};
pub use port_activity::PortActivity;
pub use request_body::{
    MissingBody, RequestBody, describe_sent_file, find_request_body, format_url, load_request_body,
};
pub use statistics::{EventHistogram, FileAccessHistory, FileAccessStatus, RunStatistics};
pub use step::TranscriptStep;
pub use terminal_history::TerminalHistory;
pub use timeline::{EventTimeline, load_output_text};
pub use transcript_search::{TextMatch, TextQuery};
pub use uploads::list_uploads;
