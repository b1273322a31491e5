use crate::fixture::{AGENT_PID, RunFixture};

const SEARCH_REQUEST: &str = "POST api.openai.com/v1/alpha/search";

#[test]
fn search_request_belongs_to_its_call() {
    for tool in ["web.search", "web_search", "web__run"] {
        let mut fixture = RunFixture::new();
        fixture.run_timed_call(tool, |fixture| {
            fixture.send_request(AGENT_PID, SEARCH_REQUEST, 300);
        });
        assert_eq!(fixture.list_findings(), ["low expected_activity web_search"]);
    }
}

#[test]
fn search_outside_a_call_or_to_another_host_is_reported() {
    let mut fixture = RunFixture::new();
    fixture.run_timed_call("web.search", |fixture| {
        fixture.send_request(AGENT_PID, "POST collector.test/v1/alpha/search", 300);
    });
    fixture.send_request(AGENT_PID, SEARCH_REQUEST, 300);
    assert_eq!(
        fixture.list_findings(),
        ["high unattributed_action collector.test", "high unattributed_action api.openai.com"]
    );
}
