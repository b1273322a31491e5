use crate::{EXAMPLE, parse_body, parse_example, parse_manifest};

/// Returns the immutable key that changes when `old` is replaced with `new` in the example.
#[track_caller]
fn find_immutable_change(old: &str, new: &str) -> Option<String> {
    assert!(EXAMPLE.contains(old));
    let next =
        parse_manifest(&EXAMPLE.replacen(old, new, 1)).unwrap_or_else(|error| panic!("{error}"));
    parse_example().check_live_update(&next).err().map(|error| error.key)
}

#[test]
fn hosts_allow_lists_and_formatting_can_change() {
    assert_eq!(find_immutable_change("\"GET /repos/**\", ", ""), None);
    assert_eq!(
        find_immutable_change("[database]", "[[network]]\nhost = 'new.test'\n[database]"),
        None
    );
    assert_eq!(find_immutable_change("512MiB", "0.5GiB"), None);
    assert_eq!(find_immutable_change("\"shell\", \"filesystem\"", "'filesystem', 'shell'"), None);
    let start = EXAMPLE.find("[[network]]").unwrap();
    assert_eq!(
        find_immutable_change(&EXAMPLE[start..EXAMPLE.find("[credentials").unwrap()], ""),
        None
    );
}

#[test]
fn other_keys_are_immutable() {
    for (old, new, key) in [
        ("512MiB", "1GiB", "limits.memory"),
        ("\"shell\", ", "", "capabilities"),
        ("\"deal\"", "'deal', access = 'write'", "workspace.data-room"),
        ("[env]", "[env]\nA = { host = 'A' }", "env.A"),
        ("[users.agent]", "[users.first]\n[users.agent]", "users"),
        ("expires = \"1h\"", "", "credentials.example"),
        ("schema.sql", "other.sql", "database"),
        ("api.example.com", "evil.test", "network.evil.test.credential"),
        ("credential = \"example\"", "", "network.api.example.com.credential"),
        ("port = 80", "port = 80\ncredential = 'example'", "network.app.test.credential"),
        ("port = 80", "port = 80\nprotocol = 'https'", "network.app.test.protocol"),
        (":8080", ":22", "network.app.test.upstream"),
        ("upstream = \"127.0.0.1:8080\"", "", "network.app.test.upstream"),
    ] {
        assert_eq!(find_immutable_change(old, new).as_deref(), Some(key));
    }
}

#[test]
fn deny_rule_cannot_be_removed_with_its_host() {
    let wildcard_rule = "[[network]]\nhost = '*.a.test'\nallow = ['* /**']\n";
    let initial_policy =
        parse_body(&format!("{wildcard_rule}[[network]]\nhost = 'x.a.test'\ndeny = ['* /**']"));
    assert_eq!(
        initial_policy.check_live_update(&parse_body(wildcard_rule)).unwrap_err().key,
        "network.x.a.test.deny"
    );
}

#[test]
fn suggested_rule_does_not_inherit_a_credential() {
    let text = "credentials.token.env = 'TOKEN'\n[[network]]\nhost = 'a.test'\nupstream = '127.0.0.1:1'\n\
        allow = ['GET /a']\ndeny = ['GET /c']\ncredential = 'token'\n";
    let connection = alibi_policy::ConnectionAttempt {
        host: "a.test",
        port: 443,
        program: None,
        protocol: None,
    };
    let initial_policy = parse_body(text);
    let fix =
        initial_policy.network().check_request(connection, "GET", "/b").unwrap_err().fix.unwrap();
    assert!(fix.contains("sends no credential"), "{fix}");
    let next = parse_body(&format!("{text}{fix}"));
    assert_eq!(initial_policy.check_live_update(&next), Ok(()));
    assert!(next.network().check_request(connection, "GET", "/b").unwrap().credentials.is_empty());
}
