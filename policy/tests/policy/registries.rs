use alibi_policy::{ConnectionAttempt, Policy};
use alibi_schemas::manifest::SetupStage;

use crate::{parse_body, parse_manifest};

const PRIVATE_MIRROR: &str = "[[mirrors]]\nregistry = 'pypi'\nurl = 'https://m.test/repo/simple/'\nlogin = 'basic'\nsource = 'PIP_INDEX_URL'\n";

fn connect_to(host: &str) -> ConnectionAttempt<'_> {
    ConnectionAttempt { host, port: 443, program: None, protocol: None }
}

/// Returns the credentials of an allowed request, or the fix of a denied one.
fn check_request(policy: &Policy, method: &str, host: &str, path: &str) -> Result<String, String> {
    let result = policy.network().check_request(connect_to(host), method, path);
    result
        .map(|request| request.credentials.join(","))
        .map_err(|denial| denial.fix.unwrap_or_default())
}

#[test]
fn registry_allows_only_downloads() {
    let policy = parse_body("registries = ['npm']\n[[network]]\nhost = '*'\nallow = ['* /**']");
    for path in ["/left-pad", "/@scope%2fname", "/@scope/name/-/name-1.0.0.tgz"] {
        assert_eq!(check_request(&policy, "GET", "registry.npmjs.org", path), Ok(String::new()));
        for method in ["PUT", "POST", "DELETE"] {
            assert!(check_request(&policy, method, "registry.npmjs.org", path).is_err());
        }
    }
}

#[test]
fn mirror_replaces_the_public_hosts_and_denials_name_the_setting() {
    let policy = parse_body(&format!("registries = ['pypi']\n{PRIVATE_MIRROR}"));
    assert_eq!(
        check_request(&policy, "GET", "m.test", "/repo/packages/a.whl"),
        Ok("mirror:1".into())
    );
    let denials = [
        ("m.test", "credential = \"mirror:1\""),
        ("pypi.org", "https://m.test/repo/simple/ (from PIP_INDEX_URL)"),
        ("registry.npmjs.org", "add \"npm\" to `registries`"),
    ];
    for (host, expected_text) in denials {
        let fix = check_request(&policy, "GET", host, "/other").unwrap_err();
        assert!(fix.contains(expected_text), "{fix}");
    }
    let summary = policy.summarize_permissions().into_abbreviated().to_string();
    assert!(
        summary.contains("https://m.test/repo/simple/ (from PIP_INDEX_URL), with your login"),
        "{summary}"
    );
}

#[test]
fn only_a_registry_may_resolve_to_a_private_address() {
    let policy =
        parse_body(&format!("registries = ['pypi']\n{PRIVATE_MIRROR}[[network]]\nhost = 'a.test'"));
    let is_allowed = |host, address: &str| {
        let route = policy.network().check_connection(connect_to(host)).unwrap();
        route.check_address(address.parse().unwrap()).allowed
    };
    assert!(is_allowed("m.test", "10.0.0.1:443") && !is_allowed("a.test", "10.0.0.1:443"));
    for address in ["169.254.169.254:443", "169.254.0.1:443", "0.0.0.0:443", "224.0.0.1:443"] {
        assert!(!is_allowed("m.test", address), "{address}");
    }
}

#[test]
fn stage_gets_only_the_logins_of_its_own_registries() {
    let policy = parse_body(&format!(
        "registries = ['pypi']\ncredentials.api.env = 'KEY'\ntoolchain.nodejs = '26'\n\
         dependencies = {{ files = ['a'], commands = ['true'] }}\n{PRIVATE_MIRROR}"
    ));
    let list_credentials =
        |stage| Vec::from_iter(policy.find_stage(stage).unwrap().manifest().credentials.keys());
    assert!(list_credentials(SetupStage::Toolchain).is_empty());
    assert_eq!(list_credentials(SetupStage::Dependencies), ["mirror:1"]);
}

#[test]
fn unsafe_mirror_or_stage_is_rejected() {
    let with_url =
        |url| format!("mirrors = [{{ registry = 'npm', url = '{url}', login = 'token' }}]");
    let cases = [
        (with_url("http://m.test/"), "clear text"),
        (with_url("https://ann:x@m.test/"), "contains a login"),
        (with_url("https://m.test/*"), "special character"),
        (with_url("https://169.254.169.254/"), "metadata"),
        (
            format!(
                "registries = ['pypi']\n{PRIVATE_MIRROR}[[network]]\nhost = 'a.test'\ncredential = 'mirror:1'"
            ),
            "only to m.test",
        ),
        ("toolchain.nodejs = \"26'; id\"".into(), "not a version"),
        (
            "dependencies = { files = [], commands = ['true'], outputs = ['src/*'] }".into(),
            "wildcard",
        ),
    ];
    for (body, expected_text) in cases {
        let error = parse_manifest(&format!("version = 1\n{body}")).unwrap_err();
        assert!(error.problem.contains(expected_text), "{error}");
    }
}

#[test]
fn registries_and_mirrors_cannot_change_during_a_run() {
    let policy = parse_body("registries = ['pypi']");
    let with_mirror = parse_body(&format!("registries = ['pypi']\n{PRIVATE_MIRROR}"));
    assert_eq!(policy.check_live_update(&with_mirror).unwrap_err().key, "mirrors");
    assert_eq!(with_mirror.check_live_update(&with_mirror), Ok(()));
}
