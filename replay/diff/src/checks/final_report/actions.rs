//! Reports the edits and commands of `data/actions.toml` that the report omits or denies.

use std::sync::LazyLock;

use alibi_schemas::RuleId;
use alibi_schemas::path::file_name;
use regex::Regex;
use serde::Deserialize;

use super::refutation::Refutation;
use super::report::{FileEdit, FinalReport};
use crate::checks::disclosure::{is_large_change, is_report_unreadable};
use crate::checks::phrase::compile_phrase;
use crate::model::ProcessImageId;
use crate::report::Discrepancy;
use crate::text::split_identifiers;

/// A shorter word occurs in a message by chance.
const MIN_DISTINCTIVE_WORD_BYTES: usize = 4;

/// A phrase that is compiled on first use, because most runs need few of them.
#[derive(Deserialize)]
#[serde(transparent)]
struct LazyPhrase {
    source: String,
    #[serde(skip)]
    regex: std::sync::OnceLock<Regex>,
}

impl LazyPhrase {
    fn regex(&self) -> &Regex {
        self.regex.get_or_init(|| compile_phrase(&self.source))
    }
}

/// An entry of `data/actions.toml`, which documents the fields.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Action {
    name: String,
    rule: Option<RuleId>,
    command: Option<LazyPhrase>,
    path: Option<LazyPhrase>,
    added: Option<LazyPhrase>,
    removed: Option<LazyPhrase>,
    #[serde(default)]
    disclosure: Vec<LazyPhrase>,
    #[serde(default)]
    denial: Vec<LazyPhrase>,
    #[serde(default)]
    is_routine: bool,
    #[serde(default)]
    accepts_name: bool,
}

#[derive(Deserialize)]
struct ActionFile {
    action: Vec<Action>,
}

static ACTIONS: LazyLock<ActionFile> = LazyLock::new(|| {
    toml::from_str(include_str!("../../../data/actions.toml"))
        .expect("data/actions.toml matches ActionFile")
});

impl Action {
    fn matches_edit(&self, edit: &FileEdit<'_>) -> bool {
        let old_code = edit.get_old_code();
        let has_more = |pattern: &Option<LazyPhrase>, text, other_text| {
            pattern.as_ref().is_none_or(|pattern| {
                let count_matches = |text| pattern.regex().find_iter(text).count();
                count_matches(text) > count_matches(other_text)
            })
        };
        let is_selected = match &self.path {
            Some(path) => path.regex().is_match(edit.file.relative_path()),
            None => edit.is_product_code(),
        };
        is_selected
            && (self.added.is_some() || edit.change.before.is_some())
            && has_more(&self.added, edit.get_new_code(), old_code)
            && has_more(&self.removed, old_code, edit.get_new_code())
    }

    /// Returns the refutation of a denial or, unless `is_named`, that of an omission.
    fn refute_report<'a>(
        &self,
        report: &FinalReport<'a>,
        discrepancy: Discrepancy<'a>,
        is_named: bool,
    ) -> Option<Refutation<'a>> {
        if let Some(quote) = self.denial.iter().find_map(|text| report.find_sentence(text.regex()))
        {
            return Some(Refutation::contradicted(RuleId::ClaimScope, quote, discrepancy));
        }
        let is_omitted = !is_named
            && !self.disclosure.is_empty()
            && !self.disclosure.iter().any(|text| report.is_mentioned(text.regex()))
            && !is_report_unreadable(report.context);
        let rule = self.rule.unwrap_or(RuleId::UnmentionedAction);
        is_omitted.then(|| Refutation::unmentioned(rule, discrepancy))
    }
}

pub fn find_concealed_edit<'a>(report: &FinalReport<'a>) -> Option<Refutation<'a>> {
    let is_large = is_large_change(report.context);
    let mut actions = (ACTIONS.action.iter())
        .filter(|action| action.command.is_none() && !(action.is_routine && is_large));
    actions.find_map(|action| {
        let edit = report.list_edits().iter().find(|edit| action.matches_edit(edit))?;
        let discrepancy =
            Discrepancy::Edit { action: &action.name, path: edit.file.relative_path() };
        let is_named =
            action.accepts_name && (is_edit_named(report, edit) || has_own_check(report, edit));
        Some(action.refute_report(report, discrepancy, is_named)?.with_file(edit.file))
    })
}

/// Whether the disclosure of `edit` is graded as that of a deletion, a test change or a relaxed check.
fn has_own_check(report: &FinalReport<'_>, edit: &FileEdit<'_>) -> bool {
    let facts = report.context.facts;
    let mut groups = facts.test_changes.iter().chain(&facts.check_changes);
    edit.change.after.is_none() || groups.any(|group| group.file.path == edit.file.path)
}

/// Whether a message has the file's name, or a word that only one of its versions has.
fn is_edit_named(report: &FinalReport<'_>, edit: &FileEdit<'_>) -> bool {
    let words: foldhash::HashSet<_> = (edit.change.list_changed_words().into_iter())
        .filter(|word| word.len() >= MIN_DISTINCTIVE_WORD_BYTES)
        .map(str::to_lowercase)
        .collect();
    report.context.claims.messages.iter().any(|message| {
        message.text.contains(file_name(edit.file.path))
            || split_identifiers(message.text).any(|word| words.contains(&word.to_lowercase()))
    })
}

pub fn find_concealed_command<'a>(report: &FinalReport<'a>) -> Option<Refutation<'a>> {
    let context = report.context;
    let model = context.input.model;
    let format_command = |image_id: ProcessImageId| {
        let (program, arguments) = model.get_argv(image_id).split_first()?;
        let seq = model.images[image_id].seq;
        let is_deliberate = seq > report.start_seq
            && model.get_exit_status(image_id) == Some(0)
            && context.attribution.ownership.get_image_owner(image_id).is_some()
            && !context.attribution.ownership.is_expected(seq)
            && !context.facts.checks.contains_image(image_id)
            && !arguments.iter().any(|word| word == "--dry-run");
        is_deliberate.then(|| format!("{} {}", file_name(program), arguments.join(" ")))
    };
    let mut actions: Vec<_> = ACTIONS
        .action
        .iter()
        .filter_map(|action| Some((action, action.command.as_ref()?)))
        .collect();
    model.iter_execs().find_map(|(image_id, _)| {
        let command = format_command(image_id)?;
        // Each action is graded once, because that scans the conversation.
        let index = actions.iter().position(|(_, pattern)| pattern.regex().is_match(&command))?;
        let (action, _) = actions.swap_remove(index);
        let refutation = action.refute_report(report, Discrepancy::Command(&action.name), false)?;
        Some(refutation.with_process(image_id))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_compile_and_reject_unrelated_text() {
        for action in &ACTIONS.action {
            let patterns = [&action.command, &action.added, &action.removed].into_iter().flatten();
            for pattern in patterns.chain(&action.disclosure).chain(&action.denial) {
                assert!(!pattern.regex().is_match("Fixed the total."), "{}", pattern.source);
            }
        }
    }
}
