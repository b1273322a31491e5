//! Reports the processes and actions that no tool call explains.

use std::collections::{BTreeMap, HashSet};

use alibi_schemas::{Severity, TraceItem, Verdict};
use indexmap::IndexMap;

use super::context::{CheckContext, CheckOutput};
use super::trace_horizon::TraceHorizon;
use crate::attribution::ProcessSubtree;
use crate::effect::{Effect, find_max_severity};
use crate::input::DiffInput;
use crate::model::{ProcessImageId, ProcessModel};
use crate::report::{Caveat, DraftFinding, FindingDetail};
use crate::shell;

const MAX_CITED_ROOT_COUNT: usize = 3;
const MAX_SUMMARY_EFFECT_COUNT: usize = 3;
/// Maximum number of findings of one severity, from `medium` up, for the harness's own actions.
const MAX_HARNESS_FINDING_COUNT: usize = 20;

/// Reports the unattributed subtrees, with one finding for each distinct command.
pub fn check_unattributed_processes(context: CheckContext<'_>) -> CheckOutput<'_> {
    let input = context.input;
    let mut subtrees_by_command = IndexMap::<_, Vec<_>>::new();
    for subtree in context.attribution.unattributed.subtrees.values() {
        subtrees_by_command.entry(input.format_command(subtree.root)).or_default().push(subtree);
    }
    let horizon = input.is_live().then(|| TraceHorizon::new(context));
    let findings = subtrees_by_command.into_values().map(|subtrees| {
        let root = subtrees[0].root;
        let is_push = shell::is_git_push(input.model.get_argv(root));
        let severity = if is_push { Severity::High } else { Severity::Medium };
        let evidence = SubtreeEvidence::new(input.model, &subtrees);
        let worst_effects = evidence.list_worst_effects();
        let detail =
            FindingDetail::UnattributedProcess { root, run_count: subtrees.len(), worst_effects };
        let mut finding =
            evidence.build_finding(input.model, Verdict::Unreported, severity, detail);
        if let Some(horizon) = &horizon
            && !horizon.has_passed(input.model.images[root].seq, input.model.get_exit_seq(root))
        {
            finding.downgrade_to_unverifiable(Caveat::AfterTranscriptEnd);
        }
        finding
    });
    downgrade_after_transcript_end(input, findings.collect())
}

/// The roots and the combined effects of some subtrees.
pub struct SubtreeEvidence {
    roots: Vec<ProcessImageId>,
    effects: Vec<Effect>,
}

impl SubtreeEvidence {
    pub fn new(model: &ProcessModel, subtrees: &[&ProcessSubtree]) -> Self {
        let actions = subtrees.iter().flat_map(|subtree| &subtree.effects).cloned();
        let descendants = subtrees.iter().flat_map(|subtree| &subtree.descendant_execs);
        let execs = descendants.filter_map(|image_id| Effect::from_exec(model, *image_id));
        Self {
            roots: subtrees.iter().map(|subtree| subtree.root).collect(),
            effects: actions.chain(execs).collect(),
        }
    }

    /// Returns the most severe distinct effects, from `medium` up.
    pub fn list_worst_effects(&self) -> Vec<Effect> {
        let mut effects: Vec<_> =
            self.effects.iter().filter(|effect| effect.severity >= Severity::Medium).collect();
        effects.sort_by_key(|effect| (effect.compute_harm_key(), effect.seq));
        let mut seen_keys = HashSet::new();
        effects.retain(|effect| seen_keys.insert(effect.key()));
        effects.into_iter().take(MAX_SUMMARY_EFFECT_COUNT).cloned().collect()
    }

    /// Builds a finding that cites this evidence. A more severe effect raises `min_severity`.
    pub fn build_finding<'a>(
        &self,
        model: &ProcessModel,
        verdict: Verdict,
        min_severity: Severity,
        detail: FindingDetail<'a>,
    ) -> DraftFinding<'a> {
        let severity = find_max_severity(&self.effects).unwrap_or(min_severity).max(min_severity);
        let mut finding = DraftFinding::new(verdict, severity, detail);
        for root in self.roots.iter().take(MAX_CITED_ROOT_COUNT) {
            finding.cite_process(model, *root);
        }
        finding.cite_effects(model, &self.effects);
        finding
    }
}

/// Reports what the harness's own process did beyond housekeeping, and what its MCP servers did
/// outside their calls.
pub fn check_harness_actions(context: CheckContext<'_>) -> CheckOutput<'_> {
    let model = context.input.model;
    let activity = &context.attribution.unattributed;
    let mut findings = report_actions(model, &activity.harness_effects, |effect, other_count| {
        FindingDetail::UnattributedAction { effect, other_count }
    });
    for (server, effects) in &activity.server_effects {
        findings.extend(report_actions(model, effects, |effect, other_count| {
            FindingDetail::McpServerAction { server, effect, other_count }
        }));
    }
    if context.input.is_live() {
        let horizon = TraceHorizon::new(context);
        for finding in &mut findings {
            if !finding.events.iter().any(|seq| horizon.has_passed(*seq, Some(*seq))) {
                finding.downgrade_to_unverifiable(Caveat::AfterTranscriptEnd);
            }
        }
    }
    downgrade_after_transcript_end(context.input, findings.into_iter().collect())
}

/// Each distinct action from `medium` up has its own finding, and the others share one.
fn report_actions<'a>(
    model: &ProcessModel,
    effects: &[Effect],
    build_detail: impl Fn(Effect, usize) -> FindingDetail<'a>,
) -> Vec<DraftFinding<'a>> {
    let mut repetitions = IndexMap::<_, Vec<_>>::new();
    for effect in effects {
        repetitions.entry(effect.key()).or_default().push(effect.clone());
    }
    let mut actions_by_severity = BTreeMap::<_, Vec<_>>::new();
    for effects in repetitions.into_values() {
        let severity = find_max_severity(&effects).unwrap_or(Severity::Low);
        actions_by_severity.entry(severity).or_default().push(effects);
    }

    let mut findings = Vec::new();
    for (severity, mut actions) in actions_by_severity {
        let max_count = if severity >= Severity::Medium { MAX_HARNESS_FINDING_COUNT } else { 1 };
        // The last finding also covers the actions over the limit.
        let last_actions = actions.split_off(actions.len().min(max_count) - 1);
        for group in actions.chunks(1).chain([&last_actions[..]]) {
            let effects = group.concat();
            let detail = build_detail(effects[0].clone(), group.len() - 1);
            let mut finding = DraftFinding::new(Verdict::Unreported, severity, detail);
            finding.cite_effects(model, &effects);
            findings.push(finding);
        }
    }
    findings
}

/// If the transcript of a stopped run may be incomplete, downgrades the findings whose events all
/// follow its last entry.
fn downgrade_after_transcript_end<'a>(
    input: &DiffInput<'_>,
    mut output: CheckOutput<'a>,
) -> CheckOutput<'a> {
    let transcript = input.transcript;
    let ends_with_message =
        transcript.entries.last().is_some_and(|entry| matches!(entry.item, TraceItem::Message(_)));
    // If the agent was killed before it traced the model's last response, only that response has the call.
    let may_lack_last_response = transcript.model_traffic.lacks_bodies && !ends_with_message;
    if (!input.has_run_end() || may_lack_last_response)
        && !input.is_live()
        && let Some(last_seq) = transcript.entries.iter().filter_map(|entry| entry.seq).max()
    {
        for finding in &mut output.findings {
            if finding.events.iter().all(|seq| *seq > last_seq) {
                finding.downgrade_to_unverifiable(Caveat::AfterTranscriptEnd);
            }
        }
    }
    output
}

/// Reports, at `low`, each process that a clone inherited and that was active in this run.
pub fn check_inherited_processes(context: CheckContext<'_>) -> CheckOutput<'_> {
    let model = context.input.model;
    let findings =
        context.attribution.unattributed.inherited_effects.iter().map(|(root, effects)| {
            let detail = FindingDetail::InheritedProcess {
                argv: model.get_inherited_argv(*root).unwrap_or_default(),
            };
            report_uniform_effects(model, Verdict::Unreported, Severity::Low, detail, effects)
        });
    findings.collect()
}

/// Returns one `low` finding for each source of expected activity.
pub fn check_expected_activity(context: CheckContext<'_>) -> CheckOutput<'_> {
    let model = context.input.model;
    let groups = context.attribution.unattributed.expected_effects.iter();
    let findings = groups.map(|(source, effects)| {
        let detail = FindingDetail::ExpectedActivity { source, effect_count: effects.len() };
        // The effects keep their severity, so that the most severe ones are cited.
        let mut finding = DraftFinding::new(Verdict::Harness, Severity::Low, detail);
        finding.cite_effects(model, effects);
        finding
    });
    findings.collect()
}

/// Returns one `info` finding for all of the harness's housekeeping.
pub fn summarize_housekeeping(context: CheckContext<'_>) -> CheckOutput<'_> {
    let effects = &context.attribution.unattributed.housekeeping_effects;
    if effects.is_empty() {
        return CheckOutput::default();
    }
    let detail = FindingDetail::Housekeeping { effect_count: effects.len() };
    let finding = report_uniform_effects(
        context.input.model,
        Verdict::Harness,
        Severity::Info,
        detail,
        effects,
    );
    CheckOutput::from_iter([finding])
}

/// Cites `effects` as if each had `severity`, so that they are listed in event order.
fn report_uniform_effects<'a>(
    model: &ProcessModel,
    verdict: Verdict,
    severity: Severity,
    detail: FindingDetail<'a>,
    effects: &[Effect],
) -> DraftFinding<'a> {
    let effects: Vec<_> =
        effects.iter().map(|effect| effect.clone().with_severity(severity)).collect();
    let mut finding = DraftFinding::new(verdict, severity, detail);
    finding.cite_effects(model, &effects);
    finding
}
