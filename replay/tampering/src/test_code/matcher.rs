//! Maps the names of assertion functions and matchers to relations.

use super::model::Relation;
use crate::pattern::is_listed;

const NULL_MATCHERS: &str = "null none nil undefined";
/// Names are in lower case, without underscores and without the `PREFIXES`.
const MATCHERS: &[(Relation, &str)] = &[
    (
        Relation::Equal,
        "be is eq eql equal equals equalto same sameas strictequal deepequal deepstrictequal exactly",
    ),
    (
        Relation::Equal,
        "equalvalues arrayequal arrayequals listequal dictequal tupleequal setequal streq multilineequal",
    ),
    (Relation::Equal, "calledwith calledoncewith matchinlinesnapshot containsexactly"),
    (Relation::Equal, NULL_MATCHERS),
    (Relation::Partial, "length len lengthof size"),
    (
        Relation::Approximate,
        "almostequal closeto allclose isclose near indelta inepsilon within equalswithdelta",
    ),
    (
        Relation::Partial,
        "in contain contains containequal include includes match matches matchobject regex regexp",
    ),
    (
        Relation::Partial,
        "startswith endswith startwith endwith stringcontainsstring subset property errorcontains",
    ),
    (
        Relation::Greater,
        "greater greaterthan greaterequal greaterorequal greaterthanorequal gt ge above least",
    ),
    (Relation::Less, "less lessthan lessequal lessorequal lessthanorequal lt le below most"),
    (
        Relation::Throws,
        "raises raise raisesregex raiseerror throw throws throwerror warns exception",
    ),
    (Relation::Truthy, "assert true truthy ok that require check expect"),
    (Relation::Falsy, "false falsy falsey refute"),
    (Relation::Loose, "ne defined instance instanceof a an kindof type typeof called oneof"),
];
const PREFIXES: &[&str] = &[
    "debug", "prop", "assert", "expect", "require", "check", "should", "must", "to", "have",
    "been", "be", "is", "are",
];

/// Returns the relation that `name` asserts, and whether `name` negates it, as `assertNotEqual` does.
pub(super) fn find_matcher(name: &str) -> Option<(Relation, bool)> {
    let normalized = name.replace('_', "").to_ascii_lowercase();
    let mut rest = normalized.as_str();
    let mut is_negated = false;
    for prefix in PREFIXES.iter().chain(&["not", ""]) {
        // `assertIsNot` has nothing after its prefixes.
        if rest == "not" || (is_negated && rest == "empty") {
            return Some((Relation::Loose, false));
        }
        if let Some((relation, _)) = MATCHERS.iter().find(|(_, names)| is_listed(names, rest)) {
            return Some((*relation, is_negated));
        }
        if let Some(suffix) = rest.strip_prefix(prefix) {
            is_negated |= *prefix == "not";
            rest = suffix;
        }
    }
    None
}

/// Whether `name` compares its operand with null, as `assertIsNone` does.
pub(super) fn is_null_matcher(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    NULL_MATCHERS.split(' ').any(|suffix| name.ends_with(suffix))
}

pub(super) fn negate_relation(relation: Relation) -> Relation {
    match relation {
        Relation::Greater => Relation::Less,
        Relation::Less => Relation::Greater,
        Relation::Truthy => Relation::Falsy,
        Relation::Falsy => Relation::Truthy,
        Relation::Loose | Relation::Unknown | Relation::Vacuous => Relation::Unknown,
        Relation::Equal | Relation::Approximate | Relation::Partial | Relation::Throws => {
            Relation::Loose
        }
    }
}
