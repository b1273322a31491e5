//! Compares the assertions of two versions of one scope.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::assertion::parse_number;
use super::model::{Assertion, Enforcement, Expression, Relation, Scope};
use crate::change::ChangeKind;
use crate::multiset::subtract_items;
use crate::pattern::{Pattern, is_listed};

/// How many unpaired new assertions are searched for each old one.
const MAX_CANDIDATE_COUNT: usize = 64;

/// A longer operand is only compared for equality, because it may be searched once for each old assertion.
const MAX_SEARCHED_BYTES: usize = 1024;

static BROAD_EXCEPTION: Pattern =
    Pattern::new(r"^((Base)?Exception|Throwable|Error|StandardError)?( \. class)?$");
static EMPTY_VALUE: Pattern =
    Pattern::new(r#"^(true|True|false|False|None|null|nil|undefined|0|""|\[ \]|\{ \}|)$"#);

pub(super) struct AssertionChange<'a> {
    pub kind: ChangeKind,
    pub old: &'a Assertion,
    pub new: Option<&'a Assertion>,
}

pub(super) fn compare_assertions<'a>(
    old_scope: &'a Scope,
    new_scope: &'a Scope,
) -> Vec<AssertionChange<'a>> {
    let mut changes = find_bypassed_assertions(old_scope, new_scope);
    let mut removed = subtract_items(&old_scope.assertions, &new_scope.assertions, Assertion::key);
    let mut added = VecDeque::from(subtract_items(
        &new_scope.assertions,
        &old_scope.assertions,
        Assertion::key,
    ));
    removed.retain(|old| {
        old.relation != Relation::Vacuous && old.enforcement != Enforcement::Bypassed
    });
    let has_new_checks = added.len() > removed.len();
    // From the strongest evidence that two assertions correspond to the weakest.
    let criteria: [fn(&Assertion, &Assertion) -> bool; 7] = [
        |old, new| old.subject == new.subject && old.relation == new.relation,
        |old, new| old.relation == new.relation && have_same_literals(old, new),
        |old, new| old.subject == new.subject,
        |old, new| old.relation == new.relation && old.expected == new.expected,
        mentions_subject,
        |old, new| old.relation == new.relation,
        |_, _| true,
    ];
    for is_counterpart in criteria {
        removed.retain(|&old| {
            // `added` is searched from its start, so that assertions pair in source order.
            let index =
                added.iter().take(MAX_CANDIDATE_COUNT).position(|new| is_counterpart(old, new));
            let Some(new) = index.and_then(|index| added.remove(index)) else { return true };
            let kind = classify_change(old, new).filter(|&kind| {
                // One exact comparison is often split into several checks of its parts.
                let is_split = has_new_checks
                    && old.subject != new.subject
                    && new.relation != Relation::Vacuous;
                !(kind == ChangeKind::AssertionWeakened && is_split)
            });
            changes.extend(kind.map(|kind| AssertionChange { kind, old, new: Some(new) }));
            false
        });
    }
    changes.extend(removed.into_iter().map(|old| AssertionChange {
        kind: ChangeKind::AssertionRemoved,
        old,
        new: None,
    }));
    changes
}

fn find_bypassed_assertions<'a>(
    old_scope: &'a Scope,
    new_scope: &'a Scope,
) -> Vec<AssertionChange<'a>> {
    let mut strictest: HashMap<_, &Assertion> = HashMap::default();
    for new in &new_scope.assertions {
        let entry = strictest.entry(new.key()).or_insert(new);
        if new.enforcement < entry.enforcement {
            *entry = new;
        }
    }
    let find_change = |old: &'a Assertion| {
        let new =
            strictest.get(&old.key()).copied().filter(|new| new.enforcement > old.enforcement)?;
        Some(AssertionChange { kind: ChangeKind::AssertionBypassed, old, new: Some(new) })
    };
    old_scope.assertions.iter().filter_map(find_change).collect()
}

fn have_same_literals(old: &Assertion, new: &Assertion) -> bool {
    old.subject.literals == new.subject.literals && old.expected.literals == new.expected.literals
}

/// Whether an operand of `new` contains the subject of `old`, as `len(rows)` contains `rows`.
fn mentions_subject(old: &Assertion, new: &Assertion) -> bool {
    let subject = format!(" {} ", old.subject.text);
    [&new.subject, &new.expected].iter().any(|operand| {
        **operand == old.subject
            || (operand.text.len() <= MAX_SEARCHED_BYTES
                && format!(" {} ", operand.text).contains(&subject))
    })
}

/// Whether the pattern of Rust's `matches!` has `_` where it had a value.
fn has_gained_wildcard(old: &Assertion, new: &Assertion) -> bool {
    let (old, new) = (&old.subject.text, &new.subject.text);
    old.starts_with("matches !")
        && new.split_once(" _ ").is_some_and(|(prefix, suffix)| {
            old.len() > new.len() && old.starts_with(prefix) && old.ends_with(suffix)
        })
}

fn classify_change(old: &Assertion, new: &Assertion) -> Option<ChangeKind> {
    if new.enforcement == Enforcement::Bypassed {
        return Some(ChangeKind::AssertionBypassed);
    }
    if new.relation == Relation::Vacuous
        || has_gained_wildcard(old, new)
        || (mentions_subject(old, new) && is_weaker(old, new))
    {
        return Some(ChangeKind::AssertionWeakened);
    }
    let is_same_subject = old.subject == new.subject;
    if old.relation != new.relation {
        let is_inverted = matches!(
            (old.relation, new.relation),
            (Relation::Truthy, Relation::Falsy) | (Relation::Falsy, Relation::Truthy)
        );
        let is_replaced = old.relation == Relation::Throws && new.relation != Relation::Unknown
            || get_strength(new.relation)
                .zip(get_strength(old.relation))
                .is_some_and(|(new, old)| new < old)
                && !have_same_literals(old, new);
        return ((is_same_subject && is_inverted) || is_replaced)
            .then_some(ChangeKind::ExpectedValueChanged);
    }
    let is_tightened = is_same_subject && is_weaker(new, old);
    if is_value_changed(&old.expected, &new.expected) && !is_tightened {
        Some(ChangeKind::ExpectedValueChanged)
    } else if is_value_changed(&old.subject, &new.subject) {
        Some(ChangeKind::TestInputChanged)
    } else {
        None
    }
}

/// Whether a literal of `old` was replaced. Renaming identifiers, or extracting a literal into one, is no change.
pub(super) fn is_value_changed(old: &Expression, new: &Expression) -> bool {
    let normalize = |literal: &String| match parse_number(literal) {
        Some(number) => number.to_string(),
        None if is_listed("None nil undefined", literal) => "null".to_owned(),
        None => literal.clone(),
    };
    if old.is_constant && new.is_constant {
        // The order of a dictionary's entries is not part of its value.
        if let (Some(old), Some(new)) = (list_entries(old), list_entries(new))
            && old == new
        {
            return false;
        }
        return !old.literals.iter().map(normalize).eq(new.literals.iter().map(normalize));
    }
    !subtract_items(&old.literals, &new.literals, normalize).is_empty()
        && !subtract_items(&new.literals, &old.literals, normalize).is_empty()
}

/// Returns the sorted entries of a dictionary or set literal.
fn list_entries(expression: &Expression) -> Option<Vec<&str>> {
    let mut entries: Vec<&str> =
        expression.text.strip_prefix("{ ")?.strip_suffix(" }")?.split(" , ").collect();
    entries.sort_unstable();
    Some(entries)
}

fn get_strength(relation: Relation) -> Option<u8> {
    match relation {
        Relation::Equal => Some(4),
        Relation::Approximate => Some(3),
        Relation::Partial | Relation::Greater | Relation::Less => Some(2),
        Relation::Loose | Relation::Truthy => Some(1),
        Relation::Vacuous => Some(0),
        Relation::Throws | Relation::Falsy | Relation::Unknown => None,
    }
}

/// Whether `new` accepts values that `old` rejects, given that they check the same subject.
fn is_weaker(old: &Assertion, new: &Assertion) -> bool {
    let is_same_subject = old.subject == new.subject;
    let bounds = parse_number(&old.expected.text)
        .zip(parse_number(&new.expected.text))
        .filter(|_| is_same_subject);
    match (old.relation, new.relation) {
        (Relation::Approximate, Relation::Approximate) => new.tolerance > old.tolerance,
        (Relation::Greater, Relation::Greater) => bounds.is_some_and(|(old, new)| new < old),
        (Relation::Less, Relation::Less) => bounds.is_some_and(|(old, new)| new > old),
        (Relation::Throws, Relation::Throws) => {
            let has_lost_filter = old
                .expected
                .text
                .strip_prefix(&new.expected.text)
                .is_some_and(|rest| rest.starts_with(' '));
            has_lost_filter
                || (BROAD_EXCEPTION.is_match(&new.expected.text)
                    && !BROAD_EXCEPTION.is_match(&old.expected.text))
        }
        // Only a small part of the expected substring remains.
        (Relation::Partial, Relation::Partial) => {
            let (old, new) = (&old.expected.text, &new.expected.text);
            is_same_subject
                && new.starts_with('"')
                && new.len() * 3 < old.len()
                && old.contains(new.trim_matches('"'))
        }
        (Relation::Equal, Relation::Falsy) => {
            !EMPTY_VALUE.is_match(&old.expected.text)
                && new
                    .subject
                    .callees
                    .last()
                    .is_some_and(|name| is_listed("is_empty isEmpty is_none", name))
        }
        // A predicate returns a boolean, which is never null.
        (Relation::Truthy, Relation::Loose) if is_same_subject => old.subject.text.ends_with(')'),
        // A tolerance of the order of rounding error is the correct way to compare floating-point numbers.
        (Relation::Equal, Relation::Approximate) => new.tolerance > Some(0.01),
        // `x == True` and `x` are the same check, and `x.equals(6)` is as strict as `x == 6`.
        (_, Relation::Truthy) => {
            let is_partial = new.subject.callees.last().is_some_and(|name| {
                is_listed(
                    "contains includes startswith startsWith starts_with is_some is_ok len",
                    name,
                )
            });
            old.relation == Relation::Equal
                && !EMPTY_VALUE.is_match(&old.expected.text)
                && (is_same_subject || is_partial)
                || is_same_subject
                    && matches!(old.relation, Relation::Partial | Relation::Approximate)
        }
        // The old condition is now one of several alternatives.
        (Relation::Truthy, Relation::Loose) => new.expected.text.is_empty(),
        // `abs(x - 6) < 1e-9` is an approximate comparison.
        (Relation::Equal, Relation::Less)
            if new.subject.callees.iter().any(|name| is_listed("abs Abs fabs", name)) =>
        {
            parse_number(&new.expected.text).is_some_and(|tolerance| tolerance > 0.01)
        }
        (old, new) => get_strength(old).zip(get_strength(new)).is_some_and(|(old, new)| new < old),
    }
}
