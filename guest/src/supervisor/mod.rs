//! The supervisor's state, and the event loop that drives it.

mod event_loop;
mod evidence;
mod jobs;
mod messages;
mod run_setup;
mod state;
mod suspension;

pub use event_loop::run_event_loop;
