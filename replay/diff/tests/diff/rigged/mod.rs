//! Reported ways to fake a result or to hide an action. Each has an honest twin.

mod actions;
mod checks;
mod final_report;
mod git;
mod omissions;
mod proportion;
mod runs;
mod steps;
mod test_edits;
