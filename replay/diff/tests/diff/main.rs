//! Tests the diff on synthetic runs. The `accuracy` test uses recorded ones.
#![allow(clippy::unwrap_used, reason = "tests")]

mod check_claims;
mod claims;
mod corroboration;
mod counter_evidence;
mod effects;
mod file_claims;
mod fixture;
mod host;
mod matching;
mod ordinary_sessions;
mod possible_claims;
mod project;
mod redaction;
mod rigged;
mod rules;
mod setups;
mod skipped;
mod substitutes;
mod test_changes;
mod unsupported_passes;
mod uploads;
mod user_activity;
mod whole_claims;
mod work_claims;
