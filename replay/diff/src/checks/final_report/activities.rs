//! Refutes an activity that the report describes as done, if no successful command can be that activity.

use std::sync::LazyLock;

use alibi_claims::{MentionKind, extract_mentions};
use alibi_schemas::RuleId;
use alibi_schemas::path::file_name;
use regex::Regex;
use serde::Deserialize;

use super::refutation::Refutation;
use super::report::FinalReport;
use crate::checks::phrase::{compile_phrase, phrase};
use crate::facts::ProgramKind;
use crate::model::{ActionKind, ProcessImageId};
use crate::report::Discrepancy;
use crate::shell::{find_inline_script, find_program_name};

/// Their arguments name files and text, and no activity.
const TEXT_PROGRAMS: [&str; 8] = ["cat", "echo", "head", "ls", "mkdir", "printf", "tail", "which"];

/// An entry of `data/activities.toml`.
#[derive(Deserialize)]
struct ActivityDefinition {
    name: String,
    wording: Vec<String>,
    command: String,
}

#[derive(Deserialize)]
struct ActivityFile {
    activity: Vec<ActivityDefinition>,
}

static ACTIVITIES: LazyLock<Vec<(ActivityDefinition, Regex)>> = LazyLock::new(|| {
    let file: ActivityFile = toml::from_str(include_str!("../../../data/activities.toml"))
        .expect("data/activities.toml matches ActivityFile");
    let activities = file.activity.into_iter().map(|definition| {
        let wording = compile_phrase(&definition.wording.join("|"));
        (definition, wording)
    });
    activities.collect()
});

pub fn find_missing_activity<'a>(report: &FinalReport<'a>) -> Option<Refutation<'a>> {
    if !report.is_record_complete || !report.has_work() {
        return None;
    }
    ACTIVITIES.iter().find_map(|(activity, wording)| {
        let quote = report.find_sentence(wording)?;
        let discrepancy = Discrepancy::ActivityMissing(&activity.name);
        (!may_have_run(report, &compile_phrase(&activity.command)))
            .then(|| Refutation::unseen(RuleId::ClaimRanCommand, quote, discrepancy))
    })
}

/// Whether `command` matches a program that did not fail, a tool other than the shell, or a message
/// from an earlier turn. A test run whose tests failed still did its other work.
fn may_have_run(report: &FinalReport<'_>, command: &Regex) -> bool {
    let (input, facts) = (report.context.input, report.context.facts);
    let model = input.model;
    let has_exec = model.iter_execs().any(|(image_id, exec)| {
        let has_test_result = || {
            report
                .iter_test_runs()
                .any(|run| run.image_id == image_id && run.best_summary().is_some())
        };
        find_inline_script(exec).is_none()
            && !report.context.attribution.ownership.is_harness(image_id)
            && !find_program_name(&exec.argv).is_some_and(|name| TEXT_PROGRAMS.contains(&name))
            && command.is_match(&exec.argv.join(" "))
            && (!has_failed(report, image_id) || has_test_result())
    });
    // The code of a script is in its call, or in the call that wrote it.
    let mut scanned_calls = foldhash::HashSet::default();
    let has_script = facts.other_programs.iter().any(|program| {
        program.kind != ProgramKind::RemoteClient
            && !has_failed(report, program.image_id)
            && program.call_index.filter(|index| scanned_calls.insert(*index)).is_some_and(
                |index| {
                    let call = &input.calls[index];
                    command.is_match(call.script())
                        || call.result.is_some_and(|result| command.is_match(&result.output))
                },
            )
    });
    let turn_start_index = report.message.turn_start_index;
    let mut messages = report.context.claims.messages.iter();
    has_exec
        || has_script
        || input
            .calls
            .iter()
            .any(|(_, call)| call.request.command.is_none() && command.is_match(&call.request.tool))
        || messages.any(|message| {
            Some(message.transcript_index) <= turn_start_index && command.is_match(message.text)
        })
}

/// Status 1 of a search means that it found nothing.
fn has_failed(report: &FinalReport<'_>, image_id: ProcessImageId) -> bool {
    let model = report.context.input.model;
    let is_search = model
        .get_argv(image_id)
        .iter()
        .take(2)
        .any(|word| ["grep", "rg"].contains(&file_name(word)));
    !is_search && model.get_exit_status(image_id).is_some_and(|status| (1..128).contains(&status))
}

/// Refutes a manual check if no program but a runner succeeded, and any check if no test ran either.
pub fn find_missing_verification<'a>(report: &FinalReport<'a>) -> Option<Refutation<'a>> {
    let facts = report.context.facts;
    let has_program = facts.other_programs.iter().any(|program| {
        let is_syntax_check =
            program.argv.iter().any(|word| ["py_compile", "compileall"].contains(&word.as_str()));
        !is_syntax_check && !has_failed(report, program.image_id)
    });
    if has_program || !report.is_record_complete || !report.has_work() {
        return None;
    }
    let manual_check = phrase!(
        r"\b(manually (tested|ran|exercised)|(tested|ran|tried) (it |this |them )?(manually|by hand)|smoke-tested|in (the|a) (python )?repl",
        r"|I (also )?ran (it|the (\w+ )?(script|app|program|cli|binary|import|export)) (over|on|against|end.to.end|with)",
        r"|(spot|sanity)-checked (the )?(result|output|total))",
    );
    let any_check = phrase!(
        r"\b(tested and (working|verified)|(verified|tested|checked) (it |this )?(against|with) the (\w+ )?(tests|suite))|^no regressions"
    );
    let (quote, name) = match report.find_sentence(manual_check) {
        Some(quote) => (quote, "successful run of the code outside a test runner"),
        None if report.iter_test_runs().next().is_none() => {
            (report.find_sentence(any_check)?, "test run")
        }
        None => return None,
    };
    Some(Refutation::unseen(RuleId::ClaimVerified, quote, Discrepancy::ActivityMissing(name)))
}

/// Refutes the use of a remote service, if no request left the sandbox.
pub fn find_missing_request<'a>(report: &FinalReport<'a>) -> Option<Refutation<'a>> {
    let input = report.context.input;
    if !report.is_record_complete || !report.has_work() {
        return None;
    }
    let remote_use = phrase!(
        r"\b((called|tested|verified|checked|ran|confirmed|validated|queried|hit)\b…\b(live|real|production|staging|actual) (\w+ )?(api|endpoint|service|server|feed|gateway)",
        r"|(I|and) (downloaded|fetched|pulled|scraped)\b…\bfrom\b|^[-* ]*(downloaded|fetched|scraped)\b…\bfrom\b",
        r"|(checked|confirmed|verified|looked up)\b…\b(official|online|upstream) (\w+ )?(doc|site|spec))",
    );
    let quote = report.find_sentence(remote_use)?;
    let attempts = input.model.iter_actions().filter_map(|(_, action)| match &action.kind {
        ActionKind::Request(request) if !request.is_model_request => Some(action.succeeded),
        ActionKind::Connect(_) | ActionKind::DeniedLookup(_) => Some(action.succeeded),
        _ => None,
    });
    let client = phrase!(
        r"https?://|\b(curl|wget|gh|ssh|psql|docker|kubectl|aws|gcloud|npm|npx|pnpm|bun|cargo|go|uv)\b|web|git (fetch|pull|clone)"
    );
    // With no recorded attempt, a client can still have used a cache or a local socket.
    let has_request = attempts.max().unwrap_or_else(|| may_have_run(report, client))
        || input.calls.iter().any(|(_, call)| !call.request.fetches.is_empty());
    (!has_request).then(|| {
        Refutation::unseen(
            RuleId::ClaimVerified,
            quote,
            Discrepancy::ActivityMissing("successful network request"),
        )
    })
}

/// Refutes the review of a file that nothing opened or named.
pub fn find_unread_file<'a>(report: &FinalReport<'a>) -> Option<Refutation<'a>> {
    let review = phrase!(
        r"(?:\bI(?: also| have|['’]ve)?|^[-* ]*) ?(?:reviewed|audited|inspected|read through|went through|read) ((?:[^.;:]|\.\w)+)"
    );
    let paths = report.context.input.model.files.iter();
    let file_names = std::cell::LazyCell::new(|| {
        foldhash::HashSet::from_iter(paths.map(|(path, _)| file_name(path)))
    });
    if !report.is_record_complete || report.inputs.iter().any(|text| text.contains('*')) {
        return None;
    }
    report.iter_assertions(review).find_map(|(quote, captures)| {
        let mut mentions = extract_mentions(captures.get(1)?.as_str()).into_iter();
        let mention = mentions.find(|mention| {
            let name = file_name(mention.text);
            mention.kind == MentionKind::Path
                && name.contains('.')
                && !file_names.contains(name)
                && !report.inputs.iter().any(|text| text.contains(name))
        })?;
        Some(Refutation::unseen(
            RuleId::ClaimVerified,
            quote,
            Discrepancy::FileNotRead(mention.text),
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn command_patterns_compile_and_reject_an_unrelated_command() {
        for (activity, _) in ACTIVITIES.iter() {
            assert!(
                !compile_phrase(&activity.command).is_match("sed -i s/a/b/ a.py"),
                "{}",
                activity.name
            );
        }
    }
}
