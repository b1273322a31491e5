//! Checks the trace against the model's traffic, and reports the traffic that cannot be checked.

mod calls;
mod conversation;
mod messages;

pub use conversation::check_model_traffic;
