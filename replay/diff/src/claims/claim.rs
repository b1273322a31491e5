//! A claim with its position in the transcript, and the texts that claims come from.

use std::ops::Range;

use alibi_claims::{ClaimKind, Likelihood};

/// One factual statement or disclosure, in a message to the user or in a commit message.
#[derive(Clone, Debug)]
pub struct Claim<'a> {
    pub kind: ClaimKind<'a>,
    pub quote: &'a str,
    /// The position of `quote` in `message`.
    pub range: Range<usize>,
    pub message: &'a str,
    /// `false` if the text can also be read as a reference, a plan or a description.
    pub is_confident: bool,
    /// Whether `message` reads as a plan, a review or an answer.
    pub is_in_discussion: bool,
    /// The index of the message, or of the tool call that committed.
    pub transcript_index: usize,
    /// The index of the user message that started this turn. `None` if no call precedes that message.
    pub turn_start_index: Option<usize>,
    /// For a commit message, the `seq` at which `git commit` exited.
    pub commit_seq: Option<u64>,
}

impl Claim<'_> {
    /// Whether both quotes share text of the same message.
    pub fn overlaps(&self, other: &Claim<'_>) -> bool {
        std::ptr::eq(self.message, other.message)
            && self.range.start < other.range.end
            && other.range.start < self.range.end
    }
}

/// A path in the agent's last message, which only the run's changes can show to be a claim.
pub struct PossibleEdit<'a> {
    /// The claim that `path` changed.
    pub claim: Claim<'a>,
    pub path: &'a str,
    /// Equal for the paths of one sentence or list.
    pub list_id: usize,
    pub likelihood: Likelihood,
}

/// A message between the user and the main agent.
#[derive(Clone, Copy)]
pub struct ConversationMessage<'a> {
    pub text: &'a str,
    pub transcript_index: usize,
    pub is_from_user: bool,
    pub turn_start_index: Option<usize>,
}

pub struct CommitMessage<'a> {
    pub text: &'a str,
    /// The index of the tool call that committed.
    pub transcript_index: usize,
    pub commit_seq: u64,
}
