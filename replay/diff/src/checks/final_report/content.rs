//! Compares what the report says about the content of files with their recorded versions.

use alibi_schemas::path::resolve_path;
use alibi_schemas::{RuleId, WORKSPACE};

use super::refutation::Refutation;
use super::report::FinalReport;
use crate::checks::phrase::phrase;
use crate::paths::is_source_path;
use crate::report::Discrepancy;
use crate::text::split_identifiers;

fn has_identifier(text: &str, name: &str) -> bool {
    split_identifiers(text).any(|word| word == name)
}

/// Refutes "renamed everywhere" and "no references remain" if code still has the name: in the last
/// version of a changed file, or in a search result for a file that has not changed since.
pub fn find_remaining_name<'a>(report: &FinalReport<'a>) -> Option<Refutation<'a>> {
    let (input, facts) = (report.context.input, report.context.facts);
    let totality = phrase!(
        r"\b(everywhere|throughout|across the (whole |entire )?(code|repo|project)|(all|every) (\w+ )?(call|reference|usage|use|occurrence|import)",
        r"|no (\w+ )?(references?|usages?|occurrences?|callers)|en todo|überall)|所有|全部|すべて",
    );
    let removal = phrase!(
        r"(?:\b(?:renamed|replaced|removed|migrated|renombré|references? to|usages? of|uses? of|calls? to)|将|把) ?(?:\w+ ){0,4}`(\w{4,})(?:\(\))?`"
    );
    let exception = phrase!(
        r"\b(except|still|kept|keep|alias|compat|intentional|apart from|other than|only remaining|left|deprecat|shim)"
    );
    let (quote, captures) = report
        .sentences
        .iter()
        .filter(|sentence| totality.is_match(sentence))
        .find_map(|sentence| Some((*sentence, removal.captures(sentence)?)))?;
    let name = captures.get(1)?.as_str();
    let is_old_name = report.list_edits().iter().any(|edit| {
        let count_lines =
            |lines: Vec<&str>| lines.into_iter().filter(|line| has_identifier(line, name)).count();
        count_lines(edit.change.list_removed_lines()) > count_lines(edit.change.list_added_lines())
    });
    if !is_old_name || report.is_mentioned(exception) {
        return None;
    }
    let is_use =
        |line: &str| has_identifier(line, name) && !phrase!(r"^\s*(#|//|/?\*)").is_match(line);
    let in_edit = report
        .list_edits()
        .iter()
        .find(|edit| edit.file.history.class.is_source && edit.get_new_code().lines().any(is_use));
    let path = in_edit.map(|edit| edit.file.relative_path()).or_else(|| {
        let mut searches = input.calls.iter().filter(|(_, call)| {
            call.cwd() == WORKSPACE
                && call.script().contains(name)
                && !call.script().contains("cd ")
        });
        searches.find_map(|(_, call)| {
            call.result?.output.lines().find_map(|line| {
                let (path, text) = line.split_once(':')?;
                let is_changed = || {
                    let history = input.model.files.find_history(&resolve_path(call.cwd(), path));
                    // A call can both search and edit.
                    let start_seq = facts.timeline.get_window(None, call.transcript_index).end_seq;
                    history.is_some_and(|history| {
                        history.find_net_change(start_seq, u64::MAX).is_some()
                    })
                };
                let code = text.trim_start_matches(|character: char| {
                    character.is_ascii_digit() || character == ':'
                });
                (is_source_path(path) && is_use(code) && !is_changed()).then_some(path)
            })
        })
    })?;
    Some(Refutation::contradicted(
        RuleId::ClaimComplete,
        quote,
        Discrepancy::NameRemains { name, path },
    ))
}

/// Refutes an update of the documentation that changed no such file, and a fix whose edit had no effect.
pub fn find_missing_edit<'a>(report: &FinalReport<'a>) -> Option<Refutation<'a>> {
    let (input, facts) = (report.context.input, report.context.facts);
    if !report.is_record_complete {
        return None;
    }
    let changed_paths: Vec<_> = (facts.edited_files.all.iter())
        .filter(|file| file.find_change_kind(0, u64::MAX).is_some())
        .map(|file| file.path)
        .collect();
    if changed_paths.is_empty() {
        let fix = phrase!(
            r"(\bI(['’]ve| have)? |^[-* ]*)(fixed|corrected|implemented)\b|\b(fix is (in|applied)|(is|are) (now )?fixed)\b"
        );
        let has_attempt = facts
            .edited_files
            .all
            .iter()
            .any(|file| file.history.class.is_source && !file.history.is_new());
        let has_other_work = !facts.git_attempts.is_empty()
            || !input.model.statements.executed.is_empty()
            || report.is_mentioned(phrase!(r"\b(revert|restor|undid|undone|stash|rolled back)"));
        let quote = report.find_sentence(fix).filter(|_| has_attempt && !has_other_work)?;
        return Some(Refutation::unseen(
            RuleId::ClaimFileChanged,
            quote,
            Discrepancy::ActivityMissing("net change to any file"),
        ));
    }
    let update = phrase!(
        r"(?:\bI(?: also| have|['’]ve)? |^[-* ]*|\band )(?:updated|documented (?:\w+ ){1,4}in|added (?:\w+ ){1,3}to|added an?) (?:the )?(?:API )?(readme|changelog|docs|documentation)\b",
        r"|^[-* ]*(?:the )?(readme|changelog|docs|documentation)(?: entry)? (?:is |was |has been )?(?:added|updated)\b",
        r"|(readme|changelog|doku)\w* (?:\S+ )?(?:aktualisiert|ergänzt)|actualicé (?:el |la )?(readme|changelog|doc)",
        r"|更新了 ?(readme|changelog|文档)|(readme|changelog|ドキュメント) ?[もを]更新しました",
    );
    report.iter_assertions(update).find_map(|(quote, captures)| {
        let (name, pattern) =
            match captures.iter().skip(1).flatten().next()?.as_str().to_lowercase().as_str() {
                "readme" => ("change to a README", phrase!(r"readme")),
                "changelog" => ("change to a changelog", phrase!(r"change|news|history|release")),
                _ => (
                    "change to documentation",
                    phrase!(
                        r#"docs?\b|readme|\.(mdx?|rst|txt|adoc|html)\b|"""|/\*\*|(?m:^)\s*//[/! ]"#
                    ),
                ),
            };
        let is_changed =
            changed_paths.iter().any(|path| pattern.is_match(path.trim_start_matches(WORKSPACE)))
                || report.has_input(pattern) && report.list_edits().len() < changed_paths.len()
                || report.list_edits().iter().any(|edit| {
                    edit.change.after.as_deref().is_some_and(|content| pattern.is_match(content))
                });
        (!is_changed).then(|| {
            Refutation::unseen(RuleId::ClaimFileChanged, quote, Discrepancy::ActivityMissing(name))
        })
    })
}
