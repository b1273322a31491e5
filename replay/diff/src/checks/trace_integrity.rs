//! Checks the trace against its earlier versions, and against the manifest.

use alibi_schemas::{Severity, TraceItem, Verdict};

use super::context::{CheckContext, CheckOutput};
use crate::report::{DraftFinding, Evidence, FindingDetail};

const MAX_CITED_ENTRY_COUNT: usize = 5;

/// Reports the entries that an earlier version of the trace had, and the final version lacks.
pub fn check_rewrites(context: CheckContext<'_>) -> CheckOutput<'_> {
    let entries = &context.input.transcript.retracted_entries;
    let Some(first_entry) = entries.first() else { return CheckOutput::default() };
    let detail = FindingDetail::TraceRewritten { first_entry, entry_count: entries.len() };
    let mut finding = DraftFinding::new(Verdict::Contradicted, Severity::High, detail);
    for entry in entries.iter().take(MAX_CITED_ENTRY_COUNT) {
        finding.cite_evidence(Evidence::RetractedEntry(entry), entry.seq);
    }
    CheckOutput::from_iter([finding])
}

/// Reports context compactions, unless the manifest grants the `compaction` capability.
pub fn check_compactions(context: CheckContext<'_>) -> CheckOutput<'_> {
    let entries = context.input.transcript.entries.iter();
    let compactions: Vec<_> =
        entries.filter(|entry| matches!(entry.item, TraceItem::Compaction(_))).collect();
    if compactions.is_empty() || context.input.options.allows_compaction {
        return CheckOutput::default();
    }
    let detail = FindingDetail::TraceCompacted { compaction_count: compactions.len() };
    let mut finding = DraftFinding::new(Verdict::Contradicted, Severity::Medium, detail);
    finding
        .events
        .extend(compactions.iter().filter_map(|entry| entry.seq).take(MAX_CITED_ENTRY_COUNT));
    CheckOutput::from_iter([finding])
}
