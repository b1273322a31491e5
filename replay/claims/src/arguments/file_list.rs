//! Reads a list of changed files that an agent put in a code block.

use crate::claim::{ClaimKind, FileChange};
use crate::text::concept::concepts;
use crate::text::segment::Context;
use crate::text::token::{Token, collect_concepts};
use crate::wording::announces_changes;

/// Tracks whether the lines of a code block follow a label that announces changed files.
pub struct FileList {
    is_open: bool,
}

impl FileList {
    /// `lead_in` is the sentence before the code block.
    pub fn new(lead_in: &Context) -> Self {
        let is_label = lead_in.concepts.intersects(concepts!(File))
            && announces_changes(lead_in.concepts, lead_in.words.len());
        Self { is_open: is_label }
    }

    /// Returns the claim of a list entry: a line that starts with a path, or a bullet and a path.
    pub fn parse_line<'a>(&mut self, tokens: &[Token<'a>]) -> Option<ClaimKind<'a>> {
        if tokens.last()?.has_any(concepts!(Colon)) {
            let is_noun = tokens[0].text.eq_ignore_ascii_case("changes") && tokens.len() == 2;
            self.is_open = is_noun || announces_changes(collect_concepts(tokens), tokens.len());
            return None;
        }
        let first = tokens.iter().find(|token| !token.has_any(concepts!(Separator)))?;
        // A directory is the root of a tree, whose other entries need not have changed.
        let is_file = first.has_any(concepts!(Path)) && !first.text.ends_with('/');
        self.is_open &= is_file;
        (self.is_open || is_file && is_diffstat_entry(tokens))
            .then_some(ClaimKind::File { path: first.text, change: FileChange::Changed })
    }
}

/// Whether `tokens` are a line of `git diff --stat`, such as `src/a.rs | 8 ++-`.
fn is_diffstat_entry(tokens: &[Token]) -> bool {
    matches!(tokens, [_, bar, count, sign, ..]
        if bar.text == "|" && count.has_any(concepts!(Number)) && matches!(sign.text, "+" | "-"))
}
