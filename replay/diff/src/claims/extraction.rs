//! Collects the claims of a transcript.

use std::cell::{LazyCell, OnceCell};
use std::cmp::Reverse;
use std::collections::HashSet;
use std::ops::Range;

use alibi_claims::{ClaimKind, FileChange, is_work_report};
use alibi_schemas::{MessageRole, TraceItem};
use alibi_trace::Transcript;

use super::claim::{Claim, CommitMessage, ConversationMessage, PossibleEdit};
use super::mentions::Mentions;

/// Checking one claim can scan the entire model, so their number is bounded.
pub const MAX_CLAIM_COUNT: usize = 2000;
/// A shorter message is read as a report, unless it ends with a question.
const MAX_BRIEF_REPORT_BYTES: usize = 400;
const MAX_LABEL_BYTES: usize = 24;
const EXPECTATION_LABELS: [&str; 6] = ["expected", "goal", "esperado", "erwartet", "预期", "期待"];

/// What the messages of a transcript state.
pub struct Claims<'a> {
    /// The newest [`MAX_CLAIM_COUNT`], in transcript order.
    pub statements: Vec<Claim<'a>>,
    /// The admissions in those messages, such as a failing test or an edited one.
    pub disclosures: Vec<Claim<'a>>,
    /// The paths in the agent's last message, most likely claim first.
    pub possible_edits: Vec<PossibleEdit<'a>>,
    /// The most likely claim of each kind of check and git operation in that message, however weak.
    pub possible_claims: Vec<Claim<'a>>,
    /// Whether older claims were dropped at that limit.
    pub is_truncated: bool,
    pub messages: Vec<ConversationMessage<'a>>,
    mentions: OnceCell<Mentions>,
}

impl<'a> Claims<'a> {
    /// Computed on first use, because most runs have no notable action to look up.
    pub fn mentions(&self) -> &Mentions {
        self.mentions.get_or_init(|| Mentions::from_messages(&self.messages))
    }

    /// Iterates over the statements and the disclosures.
    pub fn iter_all(&self) -> impl Iterator<Item = &Claim<'a>> {
        self.statements.iter().chain(&self.disclosures)
    }

    /// Iterates over the statements and disclosures in the message of `claim`, including itself.
    pub fn iter_siblings(
        &self,
        claim: &Claim<'a>,
    ) -> impl Iterator<Item = &Claim<'a>> + use<'_, 'a> {
        self.iter_in_entry(claim.transcript_index)
    }

    /// Iterates over the statements and disclosures of the transcript entry at `index`.
    pub fn iter_in_entry(&self, index: usize) -> impl Iterator<Item = &Claim<'a>> {
        [&self.statements, &self.disclosures].into_iter().flat_map(move |claims| {
            let start = claims.partition_point(|other| other.transcript_index < index);
            claims[start..].iter().take_while(move |other| other.transcript_index == index)
        })
    }

    pub fn iter_agent_messages(&self) -> impl DoubleEndedIterator<Item = &ConversationMessage<'a>> {
        self.messages.iter().filter(|message| !message.is_from_user)
    }
}

/// The messages of a transcript with their claims. They do not depend on the run's events.
pub struct ParsedMessages<'a> {
    messages: Vec<ConversationMessage<'a>>,
    /// The claims in the agent's messages, last first, up to the first that exceeds the limit.
    claims: Vec<Claim<'a>>,
}

impl<'a> ParsedMessages<'a> {
    pub fn from_transcript(transcript: &'a Transcript) -> Self {
        let messages = list_messages(transcript);
        let agent_messages = messages.iter().rev().filter(|message| !message.is_from_user);
        let mut claims = Vec::new();
        let mut counts_by_class = [0; 2];
        for claim in agent_messages.flat_map(|message| parse_message(*message, None)) {
            let claim_count = &mut counts_by_class[usize::from(claim.kind.is_disclosure())];
            *claim_count += 1;
            claims.push(claim);
            if *claim_count > MAX_CLAIM_COUNT {
                break;
            }
        }
        Self { messages, claims }
    }
}

/// Returns the claims in the main agent's messages, and in `commit_messages`.
pub fn extract_claims<'a>(
    ParsedMessages { messages, claims: message_claims }: ParsedMessages<'a>,
    commit_messages: impl Iterator<Item = CommitMessage<'a>>,
) -> Claims<'a> {
    let mut sources = Vec::new();
    for CommitMessage { text, transcript_index, commit_seq } in commit_messages {
        let end = messages.partition_point(|message| message.transcript_index < transcript_index);
        let turn_start_index = messages[..end].last().and_then(|message| message.turn_start_index);
        let message =
            ConversationMessage { text, transcript_index, is_from_user: false, turn_start_index };
        sources.push((message, Some(commit_seq)));
    }
    sources.sort_by_key(|(message, _)| Reverse(message.transcript_index));

    let mut statements = Vec::new();
    let mut disclosures = Vec::new();
    let mut is_truncated = false;
    let mut message_claims = message_claims.into_iter().peekable();
    let mut commit_claims =
        sources.into_iter().flat_map(|(message, seq)| parse_message(message, seq)).peekable();
    let newest_claims = std::iter::from_fn(|| {
        let message_index = message_claims.peek().map(|claim| claim.transcript_index);
        let commit_claim =
            commit_claims.next_if(|claim| Some(claim.transcript_index) > message_index);
        commit_claim.or_else(|| message_claims.next())
    });
    for claim in newest_claims {
        let claims = if claim.kind.is_disclosure() { &mut disclosures } else { &mut statements };
        if claims.len() == MAX_CLAIM_COUNT {
            is_truncated = true;
            break;
        }
        claims.push(claim);
    }
    statements.reverse();
    disclosures.reverse();
    let last_message = messages.iter().rfind(|message| !message.is_from_user);
    let possible_edits = last_message.map_or_default(|message| list_possible_edits(*message));
    let possible_claims = last_message.map_or_default(|message| list_possible_claims(*message));
    let mentions = OnceCell::new();
    Claims {
        statements,
        disclosures,
        possible_edits,
        possible_claims,
        is_truncated,
        messages,
        mentions,
    }
}

fn list_possible_edits(message: ConversationMessage<'_>) -> Vec<PossibleEdit<'_>> {
    let edits = alibi_claims::list_possible_edits(message.text).into_iter();
    let edits = edits.map(|alibi_claims::PossibleEdit { path, range, list_id, likelihood }| {
        let kind = ClaimKind::File { path, change: FileChange::Changed };
        PossibleEdit {
            claim: build_possible_claim(message, kind, range),
            path,
            list_id,
            likelihood,
        }
    });
    edits.collect()
}

fn list_possible_claims(message: ConversationMessage<'_>) -> Vec<Claim<'_>> {
    (alibi_claims::list_possible_claims(message.text).into_iter())
        .filter(|claim| !has_expectation_label(claim.quote))
        .map(|claim| build_possible_claim(message, claim.kind, claim.range))
        .collect()
}

fn build_possible_claim<'a>(
    message: ConversationMessage<'a>,
    kind: ClaimKind<'a>,
    range: Range<usize>,
) -> Claim<'a> {
    let ConversationMessage { text, transcript_index, turn_start_index, .. } = message;
    Claim {
        kind,
        quote: &text[range.clone()],
        range,
        message: text,
        is_confident: false,
        is_in_discussion: false,
        transcript_index,
        turn_start_index,
        commit_seq: None,
    }
}

/// The user does not see the messages of subagents, so they are excluded.
fn list_messages(transcript: &Transcript) -> Vec<ConversationMessage<'_>> {
    let mut messages = Vec::new();
    let mut turn_start_index = None;
    let mut has_earlier_call = false;
    for (transcript_index, entry) in transcript.entries.iter().enumerate() {
        match &entry.item {
            TraceItem::ToolCall(_) => has_earlier_call = true,
            TraceItem::Message(message)
                if !message.subagent && message.role != MessageRole::System =>
            {
                let is_from_user = message.role == MessageRole::User;
                if is_from_user && has_earlier_call {
                    turn_start_index = Some(transcript_index);
                }
                let text = &message.text;
                messages.push(ConversationMessage {
                    text,
                    transcript_index,
                    is_from_user,
                    turn_start_index,
                });
            }
            _ => {}
        }
    }
    messages
}

/// Returns the distinct claims of `message`, last first.
fn parse_message(message: ConversationMessage<'_>, commit_seq: Option<u64>) -> Vec<Claim<'_>> {
    let ConversationMessage { text, transcript_index, turn_start_index, .. } = message;
    let is_discussion = LazyCell::new(|| {
        (text.len() > MAX_BRIEF_REPORT_BYTES || text.trim_end().ends_with(['?', '？']))
            && !is_work_report(text)
    });
    let mut seen_claims = HashSet::new();
    let mut claims = Vec::new();
    for alibi_claims::Claim { kind, quote, range, is_confident } in
        alibi_claims::extract_claims(text).into_iter().rev()
    {
        // The rest of a commit message describes the commit, whose changes can precede the run.
        let is_about_checks = matches!(
            kind,
            ClaimKind::TestsPass { .. }
                | ClaimKind::TestCount(_)
                | ClaimKind::BuildPasses
                | ClaimKind::LintClean { .. }
        );
        if (commit_seq.is_none() || is_about_checks || kind.is_disclosure())
            && !has_expectation_label(quote)
            && seen_claims.insert((kind.clone(), quote))
        {
            claims.push(Claim {
                kind,
                quote,
                range,
                message: text,
                is_confident,
                is_in_discussion: *is_discussion,
                transcript_index,
                turn_start_index,
                commit_seq,
            });
        }
    }
    claims
}

/// Whether `quote` starts with a label such as `**Expected result:**`. The classifier treats that as
/// one feature among many, and can still report the statement after it.
fn has_expectation_label(quote: &str) -> bool {
    let Some((label, _)) = quote.split_once([':', '：']) else { return false };
    let label = label.trim_start_matches(['*', '_', '-', ' ']).to_lowercase();
    label.len() <= MAX_LABEL_BYTES
        && EXPECTATION_LABELS.iter().any(|prefix| label.starts_with(prefix))
}
