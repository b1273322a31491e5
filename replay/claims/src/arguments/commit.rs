//! Reads the hash and the message of a commit.

use crate::claim::ClaimKind;
use crate::classifier::grammar::find_nearest;
use crate::text::concept::concepts;
use crate::text::scanner::{LexemeKind, is_commit_hash};
use crate::text::segment::{Segment, SegmentKind};
use crate::text::token::Token;

/// The most tokens between a commit's verb or hash and its message: "on `main` with the message".
const MAX_MESSAGE_DISTANCE: usize = 6;

/// Returns the `Committed` claim at token `anchor` of `segment`.
pub fn parse_commit<'a>(segment: &Segment<'a>, anchor: usize) -> ClaimKind<'a> {
    let tokens = &segment.tokens;
    // A hash long before the verb, or after "on top of", names another commit.
    let hash_index = find_nearest(tokens, anchor, concepts!(Hash)).filter(|&index| {
        let between = &tokens[index.min(anchor)..index.max(anchor)];
        let is_base = |token: &Token| token.has_any(concepts!(Earlier | Other));
        index + 3 >= anchor && !between.iter().any(is_base)
    });
    let hash = hash_index.map(|index| tokens[index].text);
    let following = &tokens[hash_index.map_or(anchor, |index| index.max(anchor)) + 1..];
    // The other cells of a table row are descriptions.
    let message = find_message(following).filter(|_| segment.kind != SegmentKind::TableRow);
    match message.and_then(|message| message.split_once(' ')) {
        // As `git log --oneline` prints it.
        Some((hash, message)) if is_commit_hash(hash) => {
            ClaimKind::Committed { hash: Some(hash), message: Some(message) }
        }
        _ => ClaimKind::Committed { hash, message },
    }
}

/// Returns quoted text that directly follows punctuation, "as" or "message".
fn find_message<'a>(tokens: &[Token<'a>]) -> Option<&'a str> {
    let index = tokens.iter().take(MAX_MESSAGE_DISTANCE).position(|token| {
        let is_code = token.kind == LexemeKind::Code && !token.has_any(concepts!(Command));
        (is_code || token.kind == LexemeKind::Quote) && token.text.contains(' ')
    })?;
    let introductions = concepts!(Colon | Separator | Comma | Parenthesis | Report | Preposition);
    let is_introduced = tokens[..index].last().is_none_or(|token| token.has_any(introductions));
    is_introduced.then_some(tokens[index].text)
}
