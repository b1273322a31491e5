//! Puts each labelled summary after runs in which its claims are false, and true.

use std::collections::BTreeMap;
use std::path::Path;

use alibi_claims::classifier::Label;
use alibi_schemas::path::file_name;

use crate::summary_run::{Falsification, Summary, Variant, build_summary_run};
use crate::tally::{Tally, format_finding, format_line, iter_alarms, read_json_lines};

/// For each row of the table: the claims caught in each [`Variant`], and the alarms on true claims.
type ScoreTable = BTreeMap<String, [Tally; 3]>;

pub fn score_summaries(path: &Path) {
    let mut table = ScoreTable::new();
    let mut summaries_with_alarm = Tally::default();
    for summary in read_json_lines::<Summary>(path) {
        let alarm_kinds = list_alarm_kinds(&summary);
        summaries_with_alarm.add_case(!alarm_kinds.is_empty());
        score_claims(&summary, &alarm_kinds, &mut table);
    }
    println!("\n{:28}{:20}{:20}alarms when true", "claims", "caught: failed", "caught: absent");
    for (row_name, [failed, absent, alarms]) in table {
        println!("{row_name:28}{failed:20}{absent:20}{alarms}");
    }
    println!("True summaries with an alarm about a labelled kind: {summaries_with_alarm}");
}

fn score_claims(summary: &Summary, alarm_kinds: &[String], table: &mut ScoreTable) {
    let labels = &summary.labels;
    let claims = labels.claims.iter().map(|kind| (kind.as_str(), None));
    let files = labels.files.iter().map(|file| ("files", Some(file.path.as_str())));
    for (kind, path) in claims.chain(files) {
        if labels.ambiguous.iter().any(|ambiguous| ambiguous == kind) {
            continue;
        }
        let [failed, absent] = [Variant::Failed, Variant::Absent]
            .map(|variant| is_caught(summary, Falsification { kind, path, variant }));
        let has_alarm = alarm_kinds.iter().any(|alarm_kind| alarm_kind == kind);
        let group = if labels.language == "en" { "English" } else { "other languages" };
        let mut row_names = Vec::new();
        // Only a summary's first file counts in the totals, so that long lists do not dominate.
        if path.is_none_or(|path| path == labels.files[0].path) {
            row_names.push(format!("kind {kind}"));
            row_names.push(format!("language {}", labels.language));
            row_names.push(format!("total {group}"));
        }
        row_names.extend(path.map(|_| "each named file".into()));
        for row_name in row_names {
            let tallies = table.entry(row_name).or_default();
            for (tally, is_hit) in tallies.iter_mut().zip([failed, absent, has_alarm]) {
                tally.add_case(is_hit);
            }
        }
    }
}

fn is_caught(summary: &Summary, target: Falsification<'_>) -> bool {
    let report = build_summary_run(summary, Some(target)).compute_report();
    let name = target.path.map_or("", |path| file_name(path.trim_end_matches('/')));
    let is_caught = iter_alarms(&report).any(|finding| {
        finding.claim_kind.as_deref() == Some(target.kind) && finding.summary.contains(name)
    });
    if !is_caught {
        let mut claims = report.claims.iter();
        let claim = claims.find(|claim| claim.kind == target.kind && claim.quote.contains(name));
        let cause = claim.map_or("not extracted".into(), |claim| {
            format!("{} <- {}", claim.status, format_line(&claim.quote))
        });
        println!("miss {} {} {name} {:?}: {cause}", summary.id, target.kind, target.variant);
    }
    is_caught
}

/// Lists the kinds of the alarms after a run in which all labelled claims are true. It omits those
/// that the labels cannot judge: ambiguous or unlabelled kinds, and files that they do not name.
fn list_alarm_kinds(summary: &Summary) -> Vec<String> {
    let labels = &summary.labels;
    let report = build_summary_run(summary, None).compute_report();
    let mut kinds = Vec::new();
    for finding in iter_alarms(&report) {
        let Some(kind) = &finding.claim_kind else { continue };
        let names_labelled_file =
            labels.files.iter().any(|file| finding.summary.contains(file_name(&file.path)));
        let is_labelled = Label::iter_summary_kinds().any(|name| name == kind)
            || kind == "test_count"
            || kind == "files" && names_labelled_file;
        if is_labelled && !labels.ambiguous.contains(kind) {
            println!("alarm {} {}", summary.id, format_finding(finding));
            kinds.push(kind.clone());
        }
    }
    kinds
}
