//! Findings from the host's probes.

use alibi_schemas::network::{FlowEvent, FlowStep};
use alibi_schemas::{
    ConnectEvent, EventKind, EventSource, RuleId, RunPlan, Severity, TransportProtocol,
};

use crate::fixture::RunFixture;

const VMM_PID: u32 = 1;
const GATEWAY_PID: u32 = 7;

#[test]
fn connection_in_only_one_event_source_is_high() {
    let mut plan = RunPlan::default();
    plan.coverage.gateway_pid = Some(GATEWAY_PID);
    plan.coverage.host_hooks = vec!["connect".into()];
    let mut fixture = RunFixture::new();
    fixture.record_event_from(EventSource::Host, VMM_PID, EventKind::Start(plan.into()));
    for address in ["192.0.2.1:443", "192.0.2.2:443"] {
        let flow = FlowEvent {
            flow: 1,
            step: FlowStep::Dial,
            host: "a.test".into(),
            port: 443,
            protocol: None,
            allowed: true,
            rule: "network".into(),
            address: Some(address.into()),
            proxied: false,
            sent: None,
            received: None,
            error: None,
            program: None,
        };
        fixture.record_event_from(EventSource::Gateway, GATEWAY_PID, EventKind::Flow(flow.into()));
    }
    for (pid, host, port) in [
        (GATEWAY_PID, "192.0.2.1", 443),
        (GATEWAY_PID, "192.0.2.3", 443),
        (GATEWAY_PID, "192.0.2.4", 53),
        (VMM_PID, "192.0.2.1", 443),
    ] {
        let connect = ConnectEvent::new(host.into(), port, TransportProtocol::Tcp, false);
        fixture.record_event_from(EventSource::Host, pid, EventKind::Connect(connect));
    }

    let findings = fixture.compute_report().findings;
    let expected_findings = [
        (RuleId::GatewayConnection, "the gateway logged a connection to 192.0.2.2"),
        (RuleId::GatewayConnection, "the gateway connect to 192.0.2.3"),
        (RuleId::HostAction, "the VMM connected to 192.0.2.1"),
    ];
    assert_eq!(findings.len(), expected_findings.len(), "{findings:#?}");
    for (finding, (rule, summary)) in findings.iter().zip(expected_findings) {
        assert_eq!((finding.rule, finding.severity), (rule, Severity::High));
        assert!(finding.summary.contains(summary), "{finding:?}");
    }
}
