use std::net::{IpAddr, Ipv4Addr};

use alibi_policy::{AddressKind, ConnectionAttempt, Policy};
use alibi_schemas::manifest::ApplicationProtocol;
use proptest::prelude::*;

use crate::{EXAMPLE, build_seeded_config, parse_body, parse_example, parse_manifest};

fn build_connection(host: &str, port: u16) -> ConnectionAttempt<'_> {
    ConnectionAttempt { host, port, program: None, protocol: None }
}

fn build_api_policy(keys: &str) -> Policy {
    parse_body(&format!("[[network]]\nhost = 'api.test'\n{keys}"))
}

/// Returns the normalized target of an allowed request, or the name of the rule that denies it.
fn evaluate_request(policy: &Policy, request: &str) -> Result<String, String> {
    let (method, target) = request.split_once(' ').unwrap();
    let outcome = policy.network().check_request(build_connection("api.test", 443), method, target);
    outcome
        .map(|allowed_request| allowed_request.target.into())
        .map_err(|denial| denial.rule.into())
}

#[track_caller]
fn assert_decisions(policy: &Policy, allowed_requests: &[&str], denied_requests: &[&str]) {
    for request in allowed_requests {
        assert!(evaluate_request(policy, request).is_ok(), "{request} was denied");
    }
    for request in denied_requests {
        assert!(evaluate_request(policy, request).is_err(), "{request} was allowed");
    }
}

#[test]
fn requests_are_matched_on_method_and_path() {
    assert_decisions(
        &build_api_policy(
            "allow = ['GET /repos/**', 'PUT /a/*/b', '* /any', 'GET /[x]{y}', 'GET /f/*.txt']",
        ),
        &["GET /repos", "GET /repos/a/b?x=1", "PUT /a/1/b", "DELETE /any", "GET /[x]{y}"],
        &["POST /repos/a", "GET /reposx", "GET /Repos", "PUT /a/1/2/b", "TRACE /any", "GET /xy"],
    );
    assert_decisions(
        &build_api_policy("allow = ['GET /f/*.txt']"),
        &["GET /f/a.txt"],
        &["GET /f/secret;.txt"],
    );
    assert_decisions(
        &build_api_policy("allow = ['GET /**']"),
        &["GET /", "GET /a/", "GET /a;v=1", "GET /a."],
        &[],
    );
    assert_decisions(&build_api_policy(""), &[], &["GET /"]);
}

#[test]
fn ambiguous_requests_are_always_denied() {
    let policy = build_api_policy("allow = ['* /**']");
    for target in [
        "/a/../b",
        "/a/..",
        "/./a",
        "/a/%2e%2e/b",
        "/a/.%2E/b",
        "/a/..;x/b",
        "/a/..%20/b",
        "/a/..%2fb",
        "//a",
        "/a//b",
        "/a/;/b",
        "/a\\b",
        "/a%5cb",
        "/%252e%252e/",
        "/%25%32%66",
        "/a%00",
        "/a%0d%0a",
        "/%c0%ae",
        "/a%",
        "/a%+1",
        "/a b",
        "/a?b\n",
        "/a#b",
        "*",
        "",
        "https://api.test/",
    ] {
        let outcome = evaluate_request(&policy, &format!("GET {target}"));
        assert_eq!(outcome, Err("network.ambiguous".into()), "{target}");
    }
    assert_decisions(&policy, &[], &["get /a", "* /a", "GET /a%2fb", "GET /a%2Fb"]);
}

#[test]
fn encoded_slash_requires_an_explicit_pattern() {
    assert_decisions(
        &build_api_policy("allow = ['GET /@*%2f*']\ndeny = ['* /@private/**']"),
        &["GET /@types%2fnode"],
        &["GET /@types/node", "GET /@a%2fb%2fc", "GET /@a%2f..", "GET /@private%2fa"],
    );
}

#[test]
fn allowed_target_is_normalized() {
    let policy = build_api_policy("allow = ['GET /repos/**']");
    let normalized_target = evaluate_request(&policy, "GET /%72epos/%7e%3a/é?q=%2e%2e/../%7e");
    assert_eq!(normalized_target.unwrap(), "/repos/~%3A/%C3%A9?q=%2e%2e/../%7e");
}

#[test]
fn deny_takes_precedence_for_any_encoding_and_rule() {
    let policy = build_api_policy(
        "allow = ['* /**']
        [[network]]
        host = '*.test'
        deny = ['* /admin/**', 'GET /a:drop', 'POST /', 'PUT /**']",
    );
    for request in [
        "GET /admin",
        "GET /admin/",
        "GET /ADMIN/a",
        "GET /%61dmin",
        "GET /admin;x/a",
        "GET /admin%20",
        "GET /a%3Adrop/",
        "HEAD /a:drop",
        "POST /?a",
        "PUT /",
        "PUT /a/.b.",
    ] {
        assert_eq!(
            evaluate_request(&policy, request),
            Err("network.*.test.deny".into()),
            "{request}"
        );
    }
    assert_decisions(&policy, &["GET /administer", "POST /a"], &[]);
}

#[test]
fn query_must_match_under_every_interpretation() {
    assert_decisions(
        &build_api_policy("allow = ['GET /refs?service=git-upload-*']"),
        &["GET /refs?service=git-upload-pack", "GET /refs?a=1&servic%65=git%2Dupload-pack"],
        &[
            "GET /refs",
            "GET /refs?service=git-receive-pack",
            "GET /refs?service=git-upload-pack&Service=other",
            "GET /refs?service=git-upload-pack&service[]=other",
            "GET /refs?service=git-upload-pack;service=other",
        ],
    );
    assert_decisions(
        &build_api_policy("allow = ['* /**']\ndeny = ['* /**?force=true', '* /**?sudo=*']"),
        &["GET /a?force=false", "GET /a"],
        &["GET /?force=no&force=TRUE", "GET /?a=1;force=%74rue", "GET /?sudo", "GET /?sudo=a/."],
    );
}

#[test]
fn wildcard_matches_subdomains_but_no_address() {
    let wildcard_policy = parse_body("[[network]]\nhost = '*.Example.com'");
    for name in ["a.example.com", "a.b.EXAMPLE.com."] {
        assert!(wildcard_policy.network().check_dns_query(name).allowed, "{name}");
    }
    for name in ["example.com", "aexample.com", "a.example.com.evil.test", ".example.com", "é", ""]
    {
        assert!(!wildcard_policy.network().check_dns_query(name).allowed, "{name}");
    }
    let any_host = parse_body("[[network]]\nhost = '*'\n[[network]]\nhost = '9.9.9.9'");
    let can_connect =
        |host, port| any_host.network().check_connection(build_connection(host, port)).is_ok();
    assert!(
        can_connect("a.test", 443) && can_connect("9.9.9.9", 443) && !can_connect("a.test", 444)
    );
    for host in ["1.1.1.1", "[2606:4700::1]", "2130706433", "127.1", "0x7f000001", "1.1.1.1."] {
        assert!(!can_connect(host, 443), "{host}");
    }
}

#[test]
fn rule_applies_only_to_listed_programs() {
    let policy = build_api_policy(
        "allow = ['GET /**']
        [[network]]
        host = 'api.test'
        programs = ['/usr/lib/git-core/*']
        allow = ['POST /**']
        deny = ['GET /private']",
    );
    let is_allowed = |program, method, target| {
        let connection = ConnectionAttempt { program, ..build_connection("api.test", 443) };
        policy.network().check_request(connection, method, target).is_ok()
    };
    let git = Some("/usr/lib/git-core/git-remote-http");
    let curl = Some("/usr/bin/curl");
    assert!(
        is_allowed(git, "POST", "/")
            && !is_allowed(curl, "POST", "/")
            && !is_allowed(None, "POST", "/")
    );
    assert!(is_allowed(curl, "GET", "/private"));
    assert!(!is_allowed(git, "GET", "/private") && !is_allowed(None, "GET", "/private"));
    assert!(
        build_api_policy("programs = ['/bin/a']")
            .network()
            .check_connection(build_connection("api.test", 443))
            .is_err()
    );
}

#[test]
fn credential_is_sent_only_with_requests_that_its_rule_allows() {
    let policy = parse_body(
        "credentials.key.env = 'KEY'
        network = [
            { host = '*.a.test', allow = ['GET /**'], credential = 'key' },
            { host = 'x.a.test', allow = ['POST /**'] },
            { host = 'y.a.test', allow = ['GET /local'], upstream = '10.0.0.1:443' },
        ]",
    );
    let credentials = |host, method, target| {
        policy
            .network()
            .check_request(build_connection(host, 443), method, target)
            .ok()
            .map(|allowed_request| allowed_request.credentials)
    };
    assert_eq!(credentials("x.a.test", "GET", "/"), Some(vec!["key"]));
    assert_eq!(credentials("x.a.test", "POST", "/"), Some(vec![]));
    assert_eq!(credentials("y.a.test", "GET", "/local"), Some(vec![]));
    assert_eq!(credentials("y.a.test", "GET", "/"), None);
    let plaintext_connection = ConnectionAttempt {
        protocol: Some(ApplicationProtocol::Http),
        ..build_connection("x.a.test", 443)
    };
    assert!(policy.network().check_request(plaintext_connection, "GET", "/").is_err());
}

#[test]
fn addresses_are_classified() {
    use AddressKind::*;
    for (kind, addresses) in [
        (Public, "1.1.1.1 172.32.0.1 100.128.0.1 2606:4700::1 64:ff9b::101:101"),
        (Loopback, "127.8.8.8 ::1 ::ffff:127.0.0.1 2002:7f00:1::"),
        (Private, "10.0.0.1 172.31.0.1 192.168.0.1 fd12::1 fec0::1 64:ff9b:1::1"),
        (LinkLocal, "169.254.0.1 fe80::1"),
        (Metadata, "169.254.169.254 168.63.129.16 fd00:ec2::254 64:ff9b::a9fe:a9fe"),
        (Shared, "100.64.0.1 100.127.255.255"),
        (Multicast, "224.0.0.1 ff02::1"),
        (Reserved, "28.18.1.0 28.19.255.255 ::ffff:28.18.1.0 64:ff9b::28.18.1.0 3a1b:1b1::1:0"),
        (Reserved, "0.0.0.0 255.255.255.255 198.18.0.1 :: ::127.0.0.1 2001::1 2001:db8::1"),
    ] {
        for address in addresses.split(' ') {
            assert_eq!(AddressKind::from_address(address.parse().unwrap()), kind, "{address}");
        }
    }
}

#[test]
fn local_address_requires_a_matching_upstream() {
    let policy = parse_example();
    let can_connect_to = |host, port, address: &str| {
        policy
            .network()
            .check_connection(build_connection(host, port))
            .unwrap()
            .check_address(address.parse().unwrap())
            .allowed
    };
    assert!(can_connect_to("api.example.com", 443, "1.1.1.1:443"));
    assert!(!can_connect_to("api.example.com", 443, "127.0.0.1:8080"));
    assert!(!can_connect_to("api.example.com", 443, "[::ffff:169.254.169.254]:443"));
    assert!(can_connect_to("app.test", 80, "127.0.0.1:8080"));
    assert!(
        !can_connect_to("app.test", 80, "127.0.0.1:8081")
            && !can_connect_to("app.test", 80, "1.1.1.1:80")
    );
}

#[test]
fn suggested_rule_allows_the_denied_request() {
    let policy = parse_example();
    for query in [
        "POST https://api.example.com/repos/a?b=1",
        "GET https://api.example.com/@a%2fb",
        "PUT http://app.test/\"a\"",
        "GET http://new.test:8080/",
        "GET https://new.test:80/",
        "GET https://10.0.0.1/",
        "db.test:5432",
        "[2606:4700::1]:22",
        "resolve new.test",
    ] {
        let fix = policy.explain_query(query).unwrap().remove(0).decision.fix.unwrap();
        let fixed_policy =
            parse_manifest(&format!("{EXAMPLE}{fix}")).unwrap_or_else(|error| panic!("{error}"));
        assert!(fixed_policy.explain_query(query).unwrap()[0].decision.allowed, "{fix}");
    }
    for query in ["POST https://api.example.com/**", "169.254.169.254:80", "localhost:80"] {
        assert_eq!(policy.explain_query(query).unwrap()[0].decision.fix, None, "{query}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, ..build_seeded_config() })]

    #[test]
    fn allowed_target_is_idempotent_and_cannot_traverse_after_decoding(
        tail in r"(/|/|a|no|NO|\.|%2e|%2f|%25|%5c|%6e|%6F|2e|;|%|é|\?){0,6}",
    ) {
        static POLICY: std::sync::LazyLock<Policy> =
            std::sync::LazyLock::new(|| build_api_policy("allow = ['GET /ok/**']\ndeny = ['* /ok/no/**']"));
        if let Ok(normalized_target) = evaluate_request(&POLICY, &format!("GET /ok/{tail}")) {
            prop_assert_eq!(evaluate_request(&POLICY, &format!("GET {normalized_target}")), Ok(normalized_target.clone()));
            let decode = |text: &str| {
                percent_encoding::percent_decode_str(text).decode_utf8_lossy().to_lowercase()
            };
            let path = decode(&decode(normalized_target.split('?').next().unwrap()));
            let segments: Vec<_> =
                path.split(['/', '\\']).map(|segment| segment.split(';').next().unwrap()).collect();
            prop_assert!(!segments.contains(&"..") && !segments.contains(&"."));
            prop_assert!(segments[2..].iter().find(|segment| !segment.is_empty()) != Some(&"no"));
        }
    }

    #[test]
    fn an_ipv4_address_keeps_its_kind_inside_ipv6(bits in any::<u32>()) {
        let address = Ipv4Addr::from(bits);
        let high = bits >> 16;
let low = bits & 0xffff;
        for form in [
            format!("::ffff:{address}"),
            format!("64:ff9b::{address}"),
            format!("2002:{high:x}:{low:x}::1"),
        ] {
            prop_assert_eq!(AddressKind::from_address(form.parse().unwrap()), AddressKind::from_address(IpAddr::V4(address)));
        }
    }
}
