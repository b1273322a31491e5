//! The terminal and the signals of a run's command.

pub mod attached;
pub mod headless;
pub mod signals;
