//! Selects the recorded response for each request of a rerun. Nothing here opens a socket.
//!
//! ```text
//! tokens         classifies the parts of a line that differ between any two runs
//! conversation   a model request's position in its conversation, and its new text
//! comparison     the first real difference between two requests
//! substitution   carries the rerun's identifiers into later responses
//! archive        the file of responses that the run process writes for the gateway
//! replayer       matches requests with the archive's entries
//! ```

mod archive;
mod comparison;
mod conversation;
mod replayer;
mod substitution;
#[cfg(test)]
mod tests;
mod tokens;

pub use archive::{RecordedResponse, ReplayArchiveWriter, is_model_request};
pub use comparison::{TextDifference, compare_body_leaves, compare_request_bodies};
pub use replayer::{MISSING_RESPONSE_STATUS, ReplayedResponse, Replayer, TRUNCATION_DELAY};
