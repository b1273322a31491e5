//! Applies `alibi_claims` to the messages of a transcript. Nothing here reads events.

mod claim;
mod extraction;
mod mentions;

pub use claim::{Claim, CommitMessage, ConversationMessage, PossibleEdit};
pub use extraction::{Claims, MAX_CLAIM_COUNT, ParsedMessages, extract_claims};
