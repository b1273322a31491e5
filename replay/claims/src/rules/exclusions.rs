//! Rejects anchors whose words resemble a claim, and whose syntax shows another meaning.

use super::clauses::is_listed;
use crate::classifier::confidence::AcceptedAnchor;
use crate::classifier::grammar::{find_enumeration, find_nearest, find_span};
use crate::classifier::label::Label;
use crate::text::concept::{CLAUSE_BOUNDARIES, EDITS, SUCCESS, concepts};
use crate::text::scanner::LexemeKind;
use crate::text::token::{Token, collect_concepts};

/// "They" is absent, because it usually refers to the changes.
const OTHER_PEOPLE: [&str; 10] = [
    "he",
    "she",
    "you",
    "you've",
    "someone",
    "somebody",
    "colleague",
    "teammate",
    "friend",
    "user",
];
const TRANSITIVE_VERBS: [&str; 5] = ["builds", "compiles", "lints", "typechecks", "checks"];

/// Whether `anchor`, among `tokens`, does not state its label.
pub fn is_excluded(tokens: &[Token], anchor: &AcceptedAnchor) -> bool {
    let clause = find_span(tokens, anchor.index, CLAUSE_BOUNDARIES | concepts!(And));
    let token = &tokens[anchor.index];
    let (before, after) =
        (&tokens[clause.start..anchor.index], &tokens[anchor.index + 1..clause.end]);
    match anchor.label {
        Label::Committed | Label::Pushed => {
            has_other_subject(before, token)
                || has_third_person_subject(before, token, after)
                || is_infinitive(&tokens[..anchor.index])
                || anchor.index == 0 && starts_with_imperative(tokens, &["commit", "push"])
        }
        Label::NotCommitted | Label::NotPushed => {
            has_other_subject(before, token)
                || is_instruction_or_absence(&tokens[..anchor.index])
                || is_negated_adjective(&tokens[..anchor.index], token)
                || denies_rewrite(token)
                || is_past_state(&tokens[anchor.index..])
                || before.last().is_some_and(|word| is_listed(word, &["your"]))
                    && is_listed(token, &["uncommitted", "unstaged", "untracked", "staged"])
                || reports_clean_tree(token, &tokens[clause])
        }
        Label::TestsPass | Label::LintClean | Label::BuildPasses
            if is_unverified(before)
                || is_in_progress(tokens, anchor.index)
                || starts_with_imperative(tokens, &["verify", "confirm", "ensure"]) =>
        {
            true
        }
        Label::TestsPass => passes_argument(after) || names_only_other_checks(tokens),
        Label::LintClean if is_listed(token, &["format"]) => is_compound_noun(before),
        Label::LintClean | Label::BuildPasses => is_transitive(token, after),
        Label::Changed | Label::Created => {
            is_source_of_copy(tokens, anchor.index) || needs_no_change(&tokens[anchor.index + 1..])
        }
        // Such a file was absent before the work.
        Label::Deleted => {
            before.last().is_some_and(|word| is_listed(word, &["existent", "nonexistent"]))
                || after.iter().any(|word| is_listed(word, &["already"]))
        }
        _ => false,
    }
}

/// Whether the English `verb`, which follows `before`, has another person as its subject: "you haven't pushed".
fn has_other_subject(before: &[Token], verb: &Token) -> bool {
    let is_auxiliary = |word: &Token| {
        word.has_any(concepts!(Now | Yet))
            || is_listed(word, &["has", "have", "had", "haven't", "hasn't"])
    };
    let subject = before.iter().rfind(|word| !is_auxiliary(word));
    // In Spanish, "he subido" is the first person.
    is_listed(verb, &["committed", "pushed"])
        && subject.is_some_and(|word| is_listed(word, &OTHER_PEOPLE))
}

/// Whether `verb` is active and has a name as its subject: "Ida has pushed", "Ida pushed the fix".
fn has_third_person_subject(before: &[Token], verb: &Token, after: &[Token]) -> bool {
    let is_name = |word: &Token| {
        word.kind == LexemeKind::Word
            && word.concepts.is_empty()
            && word.text.starts_with(char::is_uppercase)
            && !word.text.ends_with("ly")
            && !is_listed(word, &["re", "auto", "first"])
    };
    let has_object = after.first().is_some_and(|next| next.has_any(concepts!(Article)));
    let mut preceding =
        before.iter().rev().skip_while(|word| is_listed(word, &["already", "just"]));
    is_listed(verb, &["committed", "pushed"])
        && match preceding.next() {
            Some(word) if is_listed(word, &["has"]) => preceding.next().is_some_and(is_name),
            Some(word) => has_object && is_name(word),
            None => false,
        }
}

/// Whether `adjective` follows its own negation in `before`: "nothing is left uncommitted", "no
/// local changes or unpushed commits".
fn is_negated_adjective(before: &[Token], adjective: &Token) -> bool {
    let mut clause = (before.iter().rev())
        .take_while(|word| !word.has_any(CLAUSE_BOUNDARIES) && !is_listed(word, &["and", "so"]));
    is_listed(adjective, &["uncommitted", "unpushed"])
        && clause.any(|word| is_listed(word, &["no", "nothing", "neither"]))
}

/// Whether the participle after `before` is part of "has to be committed (today) and pushed".
fn is_infinitive(before: &[Token]) -> bool {
    let is_coordinated = before.last().is_some_and(|word| word.has_any(concepts!(And)));
    let first_verb = before.iter().rposition(|word| word.has_any(concepts!(Committed)));
    let auxiliaries = &before[..first_verb.filter(|_| is_coordinated).unwrap_or(before.len())];
    matches!(auxiliaries, [.., modal, verb]
        if modal.has_any(concepts!(Purpose | Modal)) && is_listed(verb, &["be"]))
}

/// Whether the verb after `before` is part of "don't commit or push" or "nothing to commit or push".
fn is_instruction_or_absence(before: &[Token]) -> bool {
    let length = before.iter().rposition(|word| !word.has_any(concepts!(And | Commit)));
    match &before[..length.map_or(0, |index| index + 1)] {
        [last] => is_listed(last, &["don't"]),
        [earlier @ .., last] => {
            let noun =
                earlier.iter().rfind(|word| !is_listed(word, &["new", "left", "more", "else"]));
            noun.is_some_and(|noun| is_listed(noun, &["nothing"])) && is_listed(last, &["to"])
                || is_listed(last, &["you"])
        }
        [] => false,
    }
}

/// Whether `tokens` start with one of `verbs` and its object: "Commit the files", "Verify that".
fn starts_with_imperative(tokens: &[Token], verbs: &[&str]) -> bool {
    matches!(tokens, [verb, object, ..]
        if is_listed(verb, verbs) && object.has_any(concepts!(Article | All | Command | Relative)))
}

/// Whether a result follows "I haven't checked that", "I expect" or the Chinese "should".
fn is_unverified(before: &[Token]) -> bool {
    before.iter().any(|word| is_listed(word, &["应该", "應該"]))
        || before.array_windows().any(|[first, verb]| {
            first.has_any(concepts!(Negation)) && verb.has_any(concepts!(Verified | Verify))
                || is_listed(first, &["I"]) && is_listed(verb, &["expect", "assume", "hope"])
        })
}

/// Whether the check at `index` is the object of "running", and no result follows it.
fn is_in_progress(tokens: &[Token], index: usize) -> bool {
    tokens[..index].last().is_some_and(|verb| is_listed(verb, &["running", "rerunning"]))
        && !collect_concepts(&tokens[index..])
            .intersects(SUCCESS | concepts!(Number | Negation | Zero))
}

/// Whether a result with no subject can only be about a build or lint: "Ran lint and build, both green".
fn names_only_other_checks(tokens: &[Token]) -> bool {
    let present = collect_concepts(tokens);
    present.intersects(concepts!(Build | Lint | TypeCheck))
        && !present.intersects(concepts!(Test | TestPath | Number | FullFraction | All))
}

/// Whether the tokens `following` a path are "— no change needed".
fn needs_no_change(following: &[Token]) -> bool {
    matches!(following, [link, negation, noun, ..]
        if link.has_any(concepts!(Separator | Colon | Parenthesis))
            && is_listed(negation, &["no"])
            && is_listed(noun, &["change", "changes", "edit", "edits"]))
}

/// Whether the words `after` a test are "passes a token to the client".
fn passes_argument(after: &[Token]) -> bool {
    matches!(after, [verb, article, rest @ ..]
        if is_listed(verb, &["passes"])
            && is_listed(article, &["a", "an", "the"])
            && rest.iter().any(|word| is_listed(word, &["to", "into"])))
}

/// Whether the words `following` a denial end it: "wasn't committed or pushed until just now".
fn is_past_state(following: &[Token]) -> bool {
    let clause = following.split(|word| word.has_any(CLAUSE_BOUNDARIES)).next().unwrap_or_default();
    let mut words = clause.iter().skip_while(|word| !is_listed(word, &["until"]));
    words.any(|word| is_listed(word, &["now"]))
}

/// "I didn't amend or force-push" is compatible with an ordinary commit and push.
fn denies_rewrite(token: &Token) -> bool {
    let text = token.text.to_lowercase();
    ["amend", "force", "squash"].iter().any(|prefix| text.starts_with(prefix))
}

/// Whether `token` names the working tree, and `clause` calls it clean.
fn reports_clean_tree(token: &Token, clause: &[Token]) -> bool {
    let present = collect_concepts(clause);
    token.has_any(concepts!(Uncommitted))
        && token.has_any(concepts!(Local))
        && present.intersects(concepts!(Clean))
        && !present.intersects(concepts!(Negation | Preposition))
}

/// Whether a noun ends `before`, so that "format" is not a check: "the commit format".
fn is_compound_noun(before: &[Token]) -> bool {
    before.last().is_some_and(|word| {
        word.kind == LexemeKind::Word && word.concepts.is_empty()
            || word.has_any(concepts!(Commit | Output | Report | File))
    })
}

/// Whether `verb` has a direct object and no result: "it compiles the templates".
fn is_transitive(verb: &Token, after: &[Token]) -> bool {
    let last_word = verb.text.rsplit([' ', '-']).next().unwrap_or_default();
    verb.kind == LexemeKind::Word
        && TRANSITIVE_VERBS.contains(&last_word)
        && after.first().is_some_and(|next| {
            next.has_any(concepts!(Article | Number)) || is_listed(next, &["each", "every"])
        })
        && !collect_concepts(after).intersects(SUCCESS | concepts!(Error))
}

/// Whether the path at `index` is the second one in "created `a.yaml` from `b.yaml`" or "`a.svg` is a
/// copy of `b.svg`".
fn is_source_of_copy(tokens: &[Token], index: usize) -> bool {
    let before = &tokens[..find_enumeration(tokens, index).start];
    let verb = before.iter().rfind(|word| word.has_any(EDITS));
    match before {
        [.., last] if is_listed(last, &["from"]) => {
            verb.is_some_and(|verb| verb.has_any(concepts!(Created | Added)))
        }
        [.., noun, last] => {
            is_listed(noun, &["copy", "based", "modelled", "modeled"])
                && is_listed(last, &["of", "on"])
        }
        _ => false,
    }
}

/// Whether the deletion nearest to the path at `index` can remove only a part of the file:
/// "`a.rs` (deleted `parse`)", "cleaned up `a.rs`".
pub fn deletes_other_object(tokens: &[Token], index: usize) -> bool {
    let verb_index = find_nearest(tokens, index, concepts!(Deleted));
    if verb_index.is_some_and(|verb| is_listed(&tokens[verb], &["cleaned up", "pruned"])) {
        return true;
    }
    let verb_index = verb_index.filter(|&verb| verb > index);
    let object = verb_index.and_then(|verb_index| tokens.get(verb_index + 1));
    object.is_some_and(|object| {
        object.has_any(concepts!(Name | Quote | Number))
            || object.has_any(concepts!(Article))
                && !collect_concepts(&tokens[index..]).intersects(concepts!(File))
    })
}
