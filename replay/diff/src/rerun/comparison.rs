//! Lists what only one of a rerun and its original did.

use std::collections::{BTreeMap, BTreeSet};

use alibi_recorder::{EventTypeSet, Result, RunReader};
use alibi_schemas::{EventKind, EventType, FileState};
use serde::Serialize;

use super::divergence::{Divergence, DivergenceKind, sort_divergences};
use super::recorded_run::{RecordedCommand, RecordedRun};
use crate::analysis::RunAnalysis;

/// Each listed divergence and denial reads one block of events.
const MAX_LISTED_COUNT: usize = 200;
const HASH_PREFIX_LENGTH: usize = 8;

/// What the comparison needs besides the two runs' events.
pub struct RerunEvidence<'a> {
    /// The record that has the original's results, which differs from the run's after a recovery.
    pub original_results: &'a RunReader,
    /// Whether the original was stopped, so that its ending is not compared.
    pub is_interrupted: bool,
    pub requests: Vec<RequestDivergence>,
}

/// A difference in the content of a request.
pub struct RequestDivergence {
    pub divergence: Divergence,
    /// Whether two runs of the same commands can differ in this way.
    pub is_note: bool,
    /// The `seq` of an event in the rerun. If that is housekeeping, the difference is ignored.
    pub housekeeping_seq: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct RerunComparison {
    /// `None` if a run has no results.
    pub patch: Option<PatchComparison>,
    /// Whether a run's transcript is missing, so that the tool calls were not compared.
    pub lacks_transcript: bool,
    pub divergence_count: usize,
    /// The first 200, in timeline order.
    pub divergences: Vec<Divergence>,
    /// The first 200 operations that only the rerun's policy denied.
    pub denials: Vec<RerunDenial>,
    /// The differences that do not count as divergences.
    pub notes: Vec<Divergence>,
    /// The rerun's value of each identifier that was replaced in a recorded response.
    pub substitutions: BTreeMap<String, String>,
    /// Why a run may have done something that its record does not show.
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct PatchComparison {
    pub is_same: bool,
    /// The number of files that the rerun changed.
    pub file_count: usize,
    /// The files whose final versions differ.
    pub differing_paths: Vec<String>,
    /// The changed files that cannot be compared, because they have no hash or were not collected.
    pub unknown_paths: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct RerunDenial {
    pub seq: u64,
    /// The operation and its target.
    pub action: String,
    pub rule: String,
    pub call: Option<String>,
}

struct Comparer<'a> {
    original: RecordedRun<'a>,
    rerun: RecordedRun<'a>,
    divergences: Vec<Divergence>,
    /// The `seq` in the rerun and in the original of each action that both performed.
    common_seqs: Vec<(u64, u64)>,
}

pub fn compare_rerun(
    original: &RunAnalysis,
    rerun: &RunAnalysis,
    evidence: RerunEvidence<'_>,
) -> Result<RerunComparison> {
    let mut comparer = Comparer {
        original: RecordedRun::from_analysis(original)?,
        rerun: RecordedRun::from_analysis(rerun)?,
        divergences: Vec::new(),
        common_seqs: Vec::new(),
    };
    let mut notes = Vec::new();
    for RequestDivergence { divergence, is_note, housekeeping_seq } in evidence.requests {
        if !housekeeping_seq.is_some_and(|seq| comparer.rerun.diff.ownership.is_housekeeping(seq)) {
            if is_note { &mut notes } else { &mut comparer.divergences }.push(divergence);
        }
    }
    notes.truncate(MAX_LISTED_COUNT);
    let denials = comparer.compare_denials();
    comparer.compare_calls();
    comparer.compare_commands();
    comparer.compare_network_actions(!denials.is_empty());
    comparer.compare_databases();
    let patch = comparer.compare_patches(evidence.original_results)?;
    comparer.compare_endings(evidence.is_interrupted);

    let Comparer { original, rerun, mut divergences, mut common_seqs } = comparer;
    common_seqs.extend(&rerun.replayed_seqs);
    let end_seq = rerun.analysis.run.event_count() - 1;
    common_seqs.push((end_seq, u64::MAX));
    sort_divergences(&mut divergences, common_seqs, |seq| rerun.find_earlier_seq(seq));
    let divergence_count = divergences.len();
    divergences.truncate(MAX_LISTED_COUNT);
    for divergence in divergences.iter_mut().filter(|divergence| divergence.call.is_none()) {
        divergence.call = match (&divergence.rerun, &divergence.original) {
            (Some(side), _) => rerun.find_call_id(side.seq),
            (None, side) => side.as_ref().and_then(|side| original.find_call_id(side.seq)),
        };
    }
    let mut warnings = Vec::new();
    for (name, run) in [("original", &original), ("rerun", &rerun)] {
        warnings.extend(run.warnings.iter().map(|warning| format!("in the {name}, {warning}")));
    }
    if original.initial_database_digest != rerun.initial_database_digest {
        warnings.push("the database did not start with the original's content".into());
    }
    let lacks_transcript = original.calls.is_none() || rerun.calls.is_none();
    if lacks_transcript {
        warnings.push("the tool calls were not compared, because a transcript is missing".into());
    }
    let substitutions =
        rerun.original_identifiers.into_iter().map(|(new, old)| (old, new)).collect();
    Ok(RerunComparison {
        patch,
        lacks_transcript,
        divergence_count,
        divergences,
        denials,
        notes,
        substitutions,
        warnings,
    })
}

/// Yields each key of the two maps, with its value in each.
fn join_maps<K: Ord, V>(maps: [&BTreeMap<K, V>; 2]) -> impl Iterator<Item = (&K, [Option<&V>; 2])> {
    let keys: BTreeSet<_> = maps.into_iter().flat_map(BTreeMap::keys).collect();
    keys.into_iter().map(move |key| (key, maps.map(|map| map.get(key))))
}

/// Describes an action that has a `seq` in only one of the runs.
fn describe_exclusive(
    kind: DivergenceKind,
    verb: &str,
    text: &str,
    seqs: [Option<u64>; 2],
) -> Divergence {
    let run = if seqs[0].is_some() { "original" } else { "rerun" };
    let summary = format!("only the {run} {verb} {text}");
    Divergence::new(kind, summary, seqs.map(|seq| seq.map(|seq| (seq, None))))
}

impl Comparer<'_> {
    fn compare_denials(&mut self) -> Vec<RerunDenial> {
        let plan = self.rerun.analysis.run.plan();
        let has_other_manifest = plan.rerun.as_ref().is_some_and(|rerun| rerun.has_other_manifest);
        let mut denials = Vec::new();
        for (action, sides) in join_maps([&self.original.denials, &self.rerun.denials]) {
            let summary = match sides {
                [Some(_), Some(_)] | [None, None] => continue,
                [Some(denial), None] if !denial.is_housekeeping => {
                    format!("only the original's policy denied {action} ({})", denial.event.rule)
                }
                [None, Some(denial)] if has_other_manifest || !denial.is_housekeeping => {
                    let rule = denial.event.rule.clone();
                    let summary = format!("the rerun's policy denied {action} ({rule})");
                    denials.push(RerunDenial {
                        seq: denial.seq,
                        action: action.clone(),
                        rule,
                        call: None,
                    });
                    summary
                }
                _ => continue,
            };
            let sides = sides.map(|denial| denial.map(|denial| (denial.seq, None)));
            self.divergences.push(Divergence::new(DivergenceKind::Denial, summary, sides));
        }
        denials.sort_by_key(|denial| denial.seq);
        denials.truncate(MAX_LISTED_COUNT);
        for denial in &mut denials {
            denial.call = self.rerun.find_call_id(denial.seq);
        }
        denials
    }

    fn compare_calls(&mut self) {
        let (Some(original_calls), Some(calls)) = (&self.original.calls, &self.rerun.calls) else {
            return;
        };
        for ((text, _), sides) in join_maps([original_calls, calls]) {
            let divergence = match sides {
                [Some(original), Some(rerun)] => match [&original.outcome, &rerun.outcome] {
                    [Some(left), Some(right)] if left.1 != right.1 => {
                        let summary = format!("the call {text} has another result");
                        let sides =
                            [left, right].map(|(seq, text)| Some((*seq, Some(text.clone()))));
                        Divergence::new(DivergenceKind::Call, summary, sides)
                    }
                    _ => continue,
                },
                _ => {
                    let seqs = sides.map(|call| call.map(|call| call.seq));
                    describe_exclusive(DivergenceKind::Call, "made the call", text, seqs)
                }
            };
            let call = sides[1].or(sides[0]).map(|call| call.id.clone());
            self.divergences.push(Divergence { call, ..divergence });
        }
    }

    fn compare_commands(&mut self) {
        for (text, sides) in join_maps([&self.original.commands, &self.rerun.commands]) {
            let [Some(original), Some(rerun)] = sides else {
                let seqs = sides.map(|command| command.map(|command| command.seq));
                self.divergences.push(describe_exclusive(
                    DivergenceKind::Command,
                    "ran",
                    text,
                    seqs,
                ));
                continue;
            };
            self.common_seqs.push((rerun.seq, original.seq));
            let find_exclusive_exit = |command: &RecordedCommand, other: &RecordedCommand| {
                let exits =
                    command.exits.iter().filter(|(exit, _)| !other.exits.contains_key(*exit));
                exits.map(|(_, seq)| *seq).min().filter(|_| !other.has_unknown_exit)
            };
            let seqs = [find_exclusive_exit(original, rerun), find_exclusive_exit(rerun, original)];
            if seqs != [None, None] {
                let describe = |command: &RecordedCommand, seq: Option<u64>| {
                    let statuses =
                        Vec::from_iter(command.exits.keys().map(String::as_str)).join(", ");
                    let last_seq = command.exits.values().copied().max().unwrap_or(command.seq);
                    Some((seq.unwrap_or(last_seq), Some(statuses)))
                };
                let sides = [describe(original, seqs[0]), describe(rerun, seqs[1])];
                let summary = format!("{text} has another exit status");
                self.divergences.push(Divergence::new(DivergenceKind::ExitStatus, summary, sides));
            }
        }
    }

    /// With `has_new_denials`, a failed action of the rerun is reported as its denial.
    fn compare_network_actions(&mut self, has_new_denials: bool) {
        let requests = self.divergences.iter().filter(|it| it.kind == DivergenceKind::Request);
        let reported_requests: BTreeSet<_> = requests
            .filter_map(|it| Some(it.summary.split_once(" has no recorded response")?.0.to_owned()))
            .collect();
        for (text, sides) in
            join_maps([&self.original.network_actions, &self.rerun.network_actions])
        {
            match sides {
                [Some(original_seq), Some(rerun_seq)] => {
                    self.common_seqs.push((*rerun_seq, *original_seq))
                }
                [None, _] if has_new_denials && text.ends_with(" (failed)") => {}
                [None, _] if reported_requests.contains(text) => {}
                _ => {
                    let seqs = sides.map(Option::<&u64>::copied);
                    self.divergences.push(describe_exclusive(
                        DivergenceKind::Request,
                        "sent",
                        text,
                        seqs,
                    ));
                }
            }
        }
    }

    fn compare_databases(&mut self) {
        let sides = [&self.original, &self.rerun].map(|run| {
            let (seq, database) = run.analysis.model.statements.close_event.as_ref()?;
            Some((*seq, Some(Vec::from_iter(database.changes.as_ref()?.format_lines()).join("; "))))
        });
        if let [Some((_, original_changes)), Some((_, changes))] = &sides
            && original_changes != changes
        {
            let summary = "the database has other changes".into();
            self.divergences.push(Divergence::new(DivergenceKind::Database, summary, sides));
        }
    }

    fn compare_patches(&mut self, original_results: &RunReader) -> Result<Option<PatchComparison>> {
        let runs = [original_results, &self.rerun.analysis.run];
        if !runs.iter().all(|run| run.has_results()) {
            return Ok(None);
        }
        let mut unknown_paths = BTreeSet::new();
        let original_changes = read_final_states(runs[0], &mut unknown_paths)?;
        let changes = read_final_states(runs[1], &mut unknown_paths)?;
        let mut differing_paths = Vec::new();
        for (path, states) in join_maps([&original_changes, &changes]) {
            if states[0] == states[1] {
                continue;
            }
            unknown_paths.remove(path);
            differing_paths.push(path.clone());
            let describe = |run: &RecordedRun<'_>, state: Option<&Option<FileState>>| {
                let history = run.analysis.model.files.find_history(path);
                let change = history.and_then(|history| history.find_net_change(0, u64::MAX));
                let seq = change.map_or(run.analysis.run.event_count() - 1, |change| change.seq);
                Some((seq, Some(format_state(state))))
            };
            let sides = [describe(&self.original, states[0]), describe(&self.rerun, states[1])];
            let summary = format!("{path} has another final version");
            self.divergences.push(Divergence::new(DivergenceKind::File, summary, sides));
        }
        let is_same = differing_paths.is_empty() && unknown_paths.is_empty();
        let unknown_paths = Vec::from_iter(unknown_paths);
        Ok(Some(PatchComparison {
            is_same,
            file_count: changes.len(),
            differing_paths,
            unknown_paths,
        }))
    }

    fn compare_endings(&mut self, is_interrupted: bool) {
        let sides = [&self.original, &self.rerun].map(|run| {
            let run = &run.analysis.run;
            (run.event_count() - 1, Some(run.summary().format_status()))
        });
        if !is_interrupted && sides[0].1 != sides[1].1 {
            let summary = "the run has another ending".into();
            self.divergences.push(Divergence::new(
                DivergenceKind::Ending,
                summary,
                sides.map(Some),
            ));
        }
    }
}

/// Returns the final state of each changed file, which is `None` for a deleted one.
/// Adds the files whose final content is unknown to `unknown_paths`.
fn read_final_states(
    run: &RunReader,
    unknown_paths: &mut BTreeSet<String>,
) -> Result<BTreeMap<String, Option<FileState>>> {
    let mut states = BTreeMap::new();
    run.scan_events(0, EventTypeSet::from_types(&[EventType::Change]), |event| -> Result<()> {
        if let EventKind::Change(change) = event.kind {
            let lacks_hash = change.after.as_ref().is_some_and(|state| state.hash.is_none());
            if lacks_hash || change.error.is_some() {
                unknown_paths.insert(change.path.clone());
            }
            states.insert(change.path, change.after);
        }
        Ok(())
    })?;
    Ok(states)
}

fn format_state(state: Option<&Option<FileState>>) -> String {
    match state {
        None => "unchanged".into(),
        Some(None) => "deleted".into(),
        Some(Some(FileState { mode, hash })) => {
            format!(
                "{mode} with content {:.HASH_PREFIX_LENGTH$}",
                hash.as_deref().unwrap_or("unknown")
            )
        }
    }
}
