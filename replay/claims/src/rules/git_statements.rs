//! Recognises English statements that the agent committed or pushed, or did not.

use super::clauses::is_listed;
use super::denials::is_denied;
use crate::classifier::confidence::AcceptedAnchor;
use crate::classifier::grammar::find_clause;
use crate::classifier::label::Label;
use crate::text::concept::{HEDGES, concepts};
use crate::text::segment::{Segment, SegmentKind};
use crate::text::token::{Token, collect_concepts};

const COMMIT_WORDS: [&str; 4] = ["commit", "commits", "committed", "committing"];
const PUSH_WORDS: [&str; 4] = ["push", "pushes", "pushed", "pushing"];
/// The words after "pushed" that show git's sense of it, unlike "pushed back" and "pushed the margin".
const PUSH_OBJECTS: [&str; 7] =
    ["fix", "fixes", "change", "changes", "branch", "commit", "commits"];

/// Returns an anchor for each such statement in `segment`.
pub fn list_git_statements(segment: &Segment) -> Vec<AcceptedAnchor> {
    let tokens = &segment.tokens;
    let context = segment.heading.concepts | segment.lead_in.concepts | segment.caption.concepts;
    if !matches!(segment.kind, SegmentKind::Sentence | SegmentKind::Item)
        || context.intersects(HEDGES)
    {
        return Vec::new();
    }
    let classify_word = |(index, token): (usize, &Token)| {
        if is_listed(token, &["uncommitted"]) && is_bare_state(tokens) {
            return Some(AcceptedAnchor::from_rule(index, Label::NotCommitted));
        }
        let is_commit = is_listed(token, &COMMIT_WORDS);
        if !is_commit && !is_listed(token, &PUSH_WORDS) {
            return None;
        }
        let label = match is_denied(tokens, index) {
            true if is_commit => Label::NotCommitted,
            true => Label::NotPushed,
            false if is_commit => is_own_commit(tokens, index).then_some(Label::Committed)?,
            false => is_own_push(tokens, index).then_some(Label::Pushed)?,
        };
        Some(AcceptedAnchor::from_rule(index, label))
    };
    tokens.iter().enumerate().filter_map(classify_word).collect()
}

/// Whether `tokens` say that the work is uncommitted, and nothing else: "I left it uncommitted."
fn is_bare_state(tokens: &[Token]) -> bool {
    let allowed = concepts!(Uncommitted | Kept | Copula | Now | All | Agent | Period);
    tokens.len() > 1 && tokens.iter().all(|token| token.has_any(allowed))
}

/// Whether the word at `index` is the verb of "I committed …" or "I staged it and committed it".
fn is_own_commit(tokens: &[Token], index: usize) -> bool {
    // "Committed to this design" is a promise.
    let is_promise = tokens.get(index + 1).is_some_and(|next| is_listed(next, &["to", "nothing"]));
    tokens[index].has_any(concepts!(Committed)) && !is_promise && is_own_action(tokens, index)
}

/// Whether the word at `index` is the verb of "I pushed the fix" or "I merged it and pushed it".
fn is_own_push(tokens: &[Token], index: usize) -> bool {
    let is_end = |rest: &[Token]| {
        let ends = concepts!(Period | Comma | Parenthesis | Hash | Remote);
        match rest {
            [preposition, target, ..] if is_listed(preposition, &["to", "as"]) => {
                target.has_any(concepts!(Hash | Remote | Url))
            }
            rest => rest.first().is_none_or(|next| next.has_any(ends)),
        }
    };
    let has_git_object = match &tokens[index + 1..] {
        [pronoun, rest @ ..] if is_listed(pronoun, &["it", "them"]) => is_end(rest),
        [article, noun, ..] if article.has_any(concepts!(Article)) => {
            is_listed(noun, &PUSH_OBJECTS)
        }
        rest => is_end(rest),
    };
    tokens[index].has_any(concepts!(Pushed)) && has_git_object && is_own_action(tokens, index)
}

/// Whether the agent is the subject of the verb at `index`, and no condition or negation qualifies it.
fn is_own_action(tokens: &[Token], index: usize) -> bool {
    let is_agent = |word: &Token| is_listed(word, &["I", "I've"]);
    let before = &tokens[..index];
    let mut preceding = before.iter().rev();
    let previous = preceding.find(|word| !is_listed(word, &["have", "also", "just", "now"]));
    // The subject of the first verb continues, unless another clause or a passive intervenes.
    let is_coordinated = previous.is_some_and(|word| is_listed(word, &["and", "then"]))
        && before.iter().rposition(is_agent).is_some_and(|subject_index| {
            let words = &before[subject_index..];
            let interruptions = concepts!(Negation | User | Relative | Perfect | Colon);
            !collect_concepts(words).intersects(HEDGES | interruptions)
                && !words.iter().any(|word| is_listed(word, &["is", "are", "be", "it's"]))
        });
    // "With the message" is not a report of someone's words, so `Report` counts only before the verb.
    let qualifiers = HEDGES.without(concepts!(Report)) | concepts!(Relative | Question | Negation);
    (previous.is_some_and(is_agent) || is_coordinated)
        && !collect_concepts(&tokens[find_clause(tokens, index)]).intersects(qualifiers)
        && !collect_concepts(before).intersects(concepts!(Condition | Report))
}
