//! A run's life cycle: `prepare` gets its inputs, `launch` starts its machine and its record, and
//! `teardown` runs its command and seals it. `start` chains the first two.

mod check;
mod coverage;
mod guest_setup;
mod image;
mod initial_record;
mod launch;
mod launched_run;
mod machine_source;
mod package_managers;
mod prepare;
mod services;
mod setup_failure;
mod start;
mod teardown;

pub use launched_run::{LaunchedRun, RunController};
pub(crate) use start::build_image;
