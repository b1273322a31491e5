//! Checks on the code under test.

mod copied_literals;
mod equality;
mod examples;
mod functions;
mod runner_interference;
mod special_cases;
mod stubs;
mod swallowed_errors;

pub(crate) use equality::find_vacuous_equalities;
pub(crate) use functions::{SourceFile, extract_source, find_deleted_functions};
pub(crate) use runner_interference::compare_runner_interference;
pub(crate) use special_cases::find_special_cases;
pub(crate) use stubs::find_stubs;
pub(crate) use swallowed_errors::find_swallowed_errors;
