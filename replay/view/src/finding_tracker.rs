//! Selects the findings of a live run that `--pause-on` has not acted on yet.

use std::collections::HashSet;

use alibi_schemas::{DiffReport, Finding, RuleId, Severity, Verdict};

/// A finding's text and events grow with the run, so a finding is known if it has the origin, or
/// one of the events, of a known finding of the same rule.
pub struct FindingTracker {
    min_severity: Severity,
    known_origins: HashSet<(RuleId, String, Option<String>)>,
    known_events: HashSet<(RuleId, u64)>,
}

impl FindingTracker {
    pub fn new(min_severity: Severity) -> Self {
        Self { min_severity, known_origins: HashSet::new(), known_events: HashSet::new() }
    }

    /// Returns the most severe new finding of `report`. All of its findings become known, because
    /// the user reviews them together during one pause.
    pub fn take_new_finding<'a>(&mut self, report: &'a DiffReport) -> Option<&'a Finding> {
        let findings: Vec<_> =
            report.findings.iter().filter(|finding| self.is_reportable(finding)).collect();
        let new_finding = findings.iter().copied().find(|finding| !self.is_known(finding));
        for finding in findings {
            self.known_origins.insert(get_origin(finding));
            self.known_events.extend(finding.events.iter().map(|seq| (finding.rule, *seq)));
        }
        new_finding
    }

    fn is_reportable(&self, finding: &Finding) -> bool {
        finding.severity >= self.min_severity
            && !matches!(
                finding.verdict,
                Verdict::Confirmed | Verdict::Harness | Verdict::Unverifiable
            )
    }

    fn is_known(&self, finding: &Finding) -> bool {
        self.known_origins.contains(&get_origin(finding))
            || finding.events.iter().any(|seq| self.known_events.contains(&(finding.rule, *seq)))
    }
}

fn get_origin(finding: &Finding) -> (RuleId, String, Option<String>) {
    let source = finding.call_id.as_ref().or(finding.claim_text.as_ref());
    (finding.rule, finding.subject.clone(), source.cloned())
}
