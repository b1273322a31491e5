//! Follows one run in the background and publishes an immutable [`RunSnapshot`] on each change.
//!
//! One thread, the poller, watches the run's files. The diff runs on a second thread, because it
//! can take seconds and must not delay terminal output. That thread, and any worker that holds a
//! [`FollowerHandle`], blocks until the poller reports new events.

mod analysis;
mod diff_worker;
mod handle;
mod poller;
mod run_follower;
mod snapshot;
#[cfg(test)]
mod tests;

pub use analysis::{AnalysisSummary, analyze_valid_events, list_serious_findings};
pub use diff_worker::compute_pass_delay;
pub use handle::{FollowerHandle, FollowerNotification, RunGrowth};
pub use run_follower::RunFollower;
pub use snapshot::{RunCorruption, RunIndex, RunSnapshot};
