//! Cuts an agent's session files at a point of a run, so that the agent can resume from there.
//!
//! Agents flush their files late, so each file is cut by its content. The file that has the call is
//! cut by its structure, and yields the time at which all other files are cut.

mod codex_state;
mod conversation;
mod cutoff;
mod database_copy;
mod error;
mod opencode_database;
mod record_summary;
mod recorded_file;
mod selection;
mod text_file;

pub use self::conversation::{ConversationCut, CutTrace, cut_conversation};
pub use self::error::CutError;
pub use self::recorded_file::ReadFinalFile;
