//! Checks the behaviour of the VMM and the gateway, as the host's probes recorded it.

use std::cmp::Reverse;

use alibi_schemas::{Severity, Verdict};

use super::context::{CheckContext, CheckOutput};
use crate::effect::DNS_PORT;
use crate::input::DiffInput;
use crate::model::HostOperation;
use crate::report::{DraftFinding, Evidence, FindingDetail};

const MAX_FINDING_COUNT: usize = 20;

pub fn check_host_events(context: CheckContext<'_>) -> CheckOutput<'_> {
    let mut findings = Vec::new();
    for (action, seqs) in &context.input.model.host_events.actions {
        let severity = if action.operation == HostOperation::OpenFile {
            Severity::Medium
        } else {
            Severity::High
        };
        let mut finding =
            DraftFinding::new(Verdict::Unreported, severity, FindingDetail::HostAction(action));
        finding.cite_evidence(Evidence::HostAction(action), seqs.iter().copied());
        findings.push(finding);
    }
    findings.extend(compare_gateway_connections(context.input));
    findings.sort_by_key(|finding| Reverse(finding.severity));
    if let omitted_count @ 1.. = findings.len().saturating_sub(MAX_FINDING_COUNT) {
        findings.truncate(MAX_FINDING_COUNT);
        findings[MAX_FINDING_COUNT - 1].evidence.push(Evidence::OmittedHostFindings(omitted_count));
    }
    findings.into_iter().collect()
}

/// Reports each connection that only one of the gateway and the host's probes recorded.
fn compare_gateway_connections<'a>(input: &DiffInput<'a>) -> Vec<DraftFinding<'a>> {
    let host_events = &input.model.host_events;
    // In an incomplete record, the events of one source can lag behind those of the other.
    if host_events.gateway_pid.is_none() || !input.has_all_events() {
        return Vec::new();
    }
    let mut findings = Vec::new();
    for (address, seqs) in &host_events.gateway_connections {
        let (detail, seq) = match (seqs.gateway_seq, seqs.host_seq) {
            // The resolver falls back to TCP for a long response, and does not log that.
            (None, Some(_)) if address.ends_with(&format!(":{DNS_PORT}")) => continue,
            (None, Some(seq)) => (FindingDetail::ConnectionNotLogged { address }, seq),
            (Some(seq), None) => (FindingDetail::ConnectionNotObserved { address }, seq),
            _ => continue,
        };
        let mut finding = DraftFinding::new(Verdict::Unreported, Severity::High, detail);
        finding.events.push(seq);
        findings.push(finding);
    }
    findings
}
