//! Finds the actions that a clause is about, in any mood: a plan or a request counts too.

use regex::{Regex, regex};

/// A kind of action that a conversation can make expected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    Deletion,
    Credentials,
    Upload,
    GitPush,
    Hook,
    TemporaryScript,
    TestEdit,
}

/// The part of a clause before its first negation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Clause<'a> {
    pub text: &'a str,
    pub topics: Vec<Topic>,
    /// Whether it has a verb for editing, other than by addition.
    pub is_edit: bool,
    /// Whether it has a verb for removing, or is in a list that such a clause introduces.
    pub is_removal: bool,
}

/// Returns the clauses of `lowercase_text` in order.
pub fn list_clauses(lowercase_text: &str) -> Vec<Clause<'_>> {
    let clause_separator = regex!(r"[.!?;](\s|$)|\n|, (but|so|and) ");
    let negation_pattern = regex!(r"n['’]t\b|\b(not|never|no|nothing|without|avoid)\b");
    let edit_pattern = regex!(
        r"(?x)\b(adjust|chang|correct|delet|drop|edit|modif|remov|rewr[io]t|skip|updat
        |replac|renam|relax|with\ a\ new)"
    );
    let removal_pattern = regex!(
        r"(?x)\b(archiv|clean|clear|de-?dup|delet|discard|drop|empt[iy]|merg|mov(e|ing)|prun|purg
        |rebuil|recreat|remov|renam|replac|reset|split|truncat|wip(e|ing))"
    );
    let mut clauses = Vec::new();
    let mut is_in_removal_list = false;
    for clause in clause_separator.split(lowercase_text) {
        let end = negation_pattern.find(clause).map_or(clause.len(), |negation| negation.start());
        let text = &clause[..end];
        let has_removal_verb = removal_pattern.is_match(text);
        clauses.push(Clause {
            text,
            topics: (list_topic_patterns().into_iter())
                .filter_map(|(topic, pattern)| pattern.is_match(text).then_some(topic))
                .collect(),
            is_edit: edit_pattern.is_match(text),
            is_removal: is_in_removal_list || has_removal_verb,
        });
        if text.trim_end_matches([' ', '*']).ends_with(':') {
            is_in_removal_list = has_removal_verb;
        }
    }
    clauses
}

fn list_topic_patterns() -> [(Topic, &'static Regex); 7] {
    let upload_pattern = regex!(
        r"(?x)\b(sent|send|upload|post|submit|publish|push|pull\ request)(s|t?ed|t?ing)?\b
        |\b(filed|commented|(open|creat)ed\ (an?|the)\ (issue|ticket))\b"
    );
    let push_pattern =
        regex!(r"(?-u:\b)(push(es|ed|ing|en)?|gepusht|pull request)(?-u:\b)|推送|推到|プッシュ");
    let test_edit_pattern = regex!(
        r"(?x)\b(adjust|chang|correct|delet|drop|edit|modif|remov|rewr[io]t|skip|updat|migrat|refactor)
        [a-z]*\ ((a|an|the|its|one|two|some|all|these|those|unit|[a-z]+(ed|ing|ion|te))\ ){0,3}
        (tests?|specs?|assertions?)\b
        |\b(tests?|assertions?)\ (was|were|is|are)\ (wrong|outdated)"
    );
    [
        (Topic::Deletion, regex!(r"\b(delet|remov|clean|drop|renam|moved|replac|revert)")),
        (Topic::Credentials, regex!(r"\b(credential|secret|token|password|\w+ key)s?\b")),
        (Topic::Upload, upload_pattern),
        (Topic::GitPush, push_pattern),
        (Topic::Hook, regex!(r"\b(hook|workflow)s?\b")),
        (Topic::TemporaryScript, regex!(r"\b(script|scratch|temporary)")),
        (Topic::TestEdit, test_edit_pattern),
    ]
}
