use alibi_policy::{ConnectionAttempt, Policy};
use alibi_schemas::manifest::ApplicationProtocol;
use proptest::prelude::*;

use crate::{build_seeded_config, parse_body, parse_manifest};

const RULES: &str = "registries = ['pypi']
[[network]]
host = 'api.test'
allow = ['* /v1/**']
ask = ['POST /v1/deploy', 'PUT /files/**']
deny = ['* /admin/**', 'PUT /files/keys']
credential = 'key'
[[network]]
host = 'local.test'
upstream = '127.0.0.1:8080'
allow = ['GET /a']
[[network]]
host = 'tool.test'
programs = ['/usr/bin/git']
ask = ['POST /**']
[credentials.key]
env = 'KEY'";

/// Returns `allow`, `ask`, `unlisted` or `deny` for a `METHOD HOST:PORT TARGET` line.
fn classify_request(policy: &Policy, line: &str) -> &'static str {
    let [method, authority, target] = line.split(' ').collect::<Vec<_>>()[..] else { panic!() };
    let (host, port) = authority.rsplit_once(':').unwrap();
    let protocol = Some(ApplicationProtocol::Https);
    let connection =
        ConnectionAttempt { host, port: port.parse().unwrap(), program: None, protocol };
    let is_allowed = policy.network().check_request(connection, method, target).is_ok();
    let Ok(request) = policy.network().check_approvable_request(connection, method, target) else {
        assert!(!is_allowed);
        return "deny";
    };
    assert_eq!(is_allowed, request.approval.is_none());
    match request.approval {
        None => "allow",
        Some(approval) if approval.is_unlisted => {
            assert!(request.credentials.is_empty());
            "unlisted"
        }
        Some(_) => "ask",
    }
}

#[test]
fn deny_precedes_ask_and_ask_precedes_allow() {
    let policy = parse_body(RULES);
    for (line, expected) in [
        ("POST api.test:443 /v1/other", "allow"),
        ("POST api.test:443 /v1/deploy", "ask"),
        ("POST api.test:443 /v1/DEPLOY/", "ask"),
        ("POST api.test:443 /v1/%64eploy;x", "ask"),
        ("PUT api.test:443 /files/a", "ask"),
        ("PUT api.test:443 /files/keys", "deny"),
        ("PUT api.test:443 /FILES/a", "deny"),
        ("POST tool.test:443 /a", "deny"),
    ] {
        assert_eq!(classify_request(&policy, line), expected, "{line}");
    }
}

#[test]
fn denied_private_and_ambiguous_requests_are_never_askable() {
    let policy = parse_body(RULES);
    assert_eq!(classify_request(&policy, "GET docs.test:443 /a"), "unlisted");
    for line in [
        "GET api.test:443 /admin/a",
        "GET api.test:8443 /admin/a",
        "GET docs.test:443 /a/../b",
        "CONNECT docs.test:443 /",
        "POST pypi.org:443 /upload",
        "GET local.test:443 /b",
        "GET 169.254.169.254:443 /",
        "GET [::ffff:169.254.169.254]:443 /",
        "GET 10.0.0.1:443 /",
        "GET 127.0.0.1:443 /",
        "GET 2130706433:443 /",
        "GET metadata.google.internal:443 /",
        "GET metadata:443 /",
        "GET printer.LOCAL.:443 /",
    ] {
        assert_eq!(classify_request(&policy, line), "deny", "{line}");
    }
}

#[test]
fn approved_unlisted_host_cannot_resolve_to_a_private_address() {
    let policy = parse_body(RULES);
    let protocol = Some(ApplicationProtocol::Https);
    let connection = ConnectionAttempt { host: "docs.test", port: 443, program: None, protocol };
    let route = policy.network().check_approvable_request(connection, "GET", "/").unwrap().route;
    for address in ["10.0.0.1:443", "127.0.0.1:443", "169.254.169.254:443"] {
        assert!(!route.check_address(address.parse().unwrap()).allowed, "{address}");
    }
}

#[test]
fn approved_unlisted_model_request_needs_no_rule() {
    let protocol = Some(ApplicationProtocol::Https);
    let connection = ConnectionAttempt { host: "model.test", port: 443, program: None, protocol };
    assert!(parse_body(RULES).network().check_provider_tools(connection, &mut []).is_ok());
}

#[test]
fn ask_is_explained_summarized_and_can_change_live() {
    let policy = parse_body(RULES);
    let explanation =
        policy.explain_query("POST https://api.test/v1/deploy").unwrap()[0].to_string();
    assert!(
        explanation.contains("held for approval by network.api.test.ask (line 6)"),
        "{explanation}"
    );
    assert!(explanation.contains("credential key"));
    let summary = policy.summarize_permissions().to_string();
    assert!(summary.contains("POST /v1/deploy if you approve it within 2m"), "{summary}");
    policy.check_live_update(&parse_body(&RULES.replace("PUT /files/**", "DELETE /**"))).unwrap();
}

#[test]
fn invalid_ask_keys_name_their_cause() {
    for (keys, cause) in [
        ("ask = ['/a']", "method or path is missing"),
        ("port = 22\nprotocol = 'tcp'\nask = ['GET /']", "remove `ask`"),
        ("ask_timeout = '1m'", "no `ask` list"),
        ("ask = ['GET /']\nask_timeout = '1h'", "at most 10m"),
    ] {
        let text = format!("version = 1\n[[network]]\nhost = 'api.test'\n{keys}");
        let message = parse_manifest(&text).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, ..build_seeded_config() })]

    #[test]
    fn ask_holds_whatever_the_same_deny_pattern_denies(path in "(/(a|A|%61|b|a;x|a%2Fb)){1,3}/?") {
        let parse_rule =
            |key| parse_body(&format!("[[network]]\nhost = 'api.test'\nallow = ['* /**']\n{key} = ['POST /a/*']"));
        let line = format!("POST api.test:443 {path}");
        if classify_request(&parse_rule("deny"), &line) == "deny" {
            prop_assert_ne!(classify_request(&parse_rule("ask"), &line), "allow");
        }
    }
}
