use std::fs;
use std::os::unix::fs::symlink;

use alibi_policy::{MAX_MANIFEST_BYTES, Policy, STARTER_MANIFEST, SourceError, resolve_source};
use alibi_schemas::RunLimits;
use alibi_schemas::manifest::{EntrySource, Manifest};
use alibi_schemas::text::is_control_character;
use proptest::prelude::*;

use crate::{EXAMPLE, build_seeded_config, parse_body, parse_example, parse_manifest};

/// Asserts that each case fails to parse. A case is the text after `version = 1`, the expected
/// error line, and a substring of the expected message.
#[track_caller]
fn assert_rejected(cases: &[(&str, usize, &str)]) {
    let failures = cases.iter().filter_map(|(body, line, expected_text)| {
        match parse_manifest(&format!("version = 1\n{body}")) {
            Ok(_) => Some(format!("{body}\nwas accepted\n")),
            Err(error) if error.line == *line && error.to_string().contains(expected_text) => None,
            Err(error) => Some(format!("{error}\nis not line {line} with: {expected_text}\n")),
        }
    });
    let failures: Vec<_> = failures.collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn only_the_version_is_required() {
    let policy = parse_body("");
    assert_eq!(format!("{:?}", policy.manifest()), format!("{:?}", Manifest::default()));
    assert_eq!(RunLimits::from(policy.manifest().limits), RunLimits::default());
    assert_eq!((policy.user().name.as_str(), policy.user().id), ("agent", 1000));
    assert_eq!(parse_manifest("").unwrap_err().fix, "begin with `version = 1`");
    assert!(parse_manifest("version = 2\nfuture = 1").unwrap_err().problem.contains("version 2"));
}

#[test]
fn starter_parses_with_examples_commented_or_uncommented() {
    parse_manifest(STARTER_MANIFEST).unwrap();
    let (_, body) = STARTER_MANIFEST.split_once('\n').unwrap();
    assert_eq!(parse_manifest(&body.replace("\n# ", "\n")).unwrap().manifest().network.len(), 1);
}

#[test]
fn the_manuals_examples_parse() {
    let manual = include_str!("../../../docs/manifest.md");
    for block in manual.split("```toml\n").skip(1) {
        let (text, _) = block.split_once("```").unwrap();
        parse_body(&text.replace("version = 1\n", ""));
    }
}

#[test]
fn error_shows_position_and_fix() {
    assert_eq!(
        parse_manifest("version = 1\n\n[workspace]\n\"é\" = { dir = true, acess = \"write\" }")
            .unwrap_err()
            .to_string(),
        "alibi.toml:4:21: unknown key `acess`
  4 | \"é\" = { dir = true, acess = \"write\" }
    |                     ^
  help: did you mean `access`?"
    );
}

#[test]
fn crlf_and_bom_are_accepted_and_bytes_are_preserved() {
    let unix_text = format!("{EXAMPLE}[home]\nnote = {{ text = \"\"\"\na\nb\n\"\"\" }}\n");
    let windows_text = format!("\u{feff}\r\n{}\r\n\r\n", unix_text.replace('\n', "\r\n"));
    let policy = parse_manifest(&windows_text).unwrap();
    assert_eq!(policy.bytes(), windows_text.as_bytes());
    assert_eq!(
        policy.summarize_permissions(),
        parse_manifest(&unix_text).unwrap().summarize_permissions()
    );
    let note = EntrySource::Text { text: "a\nb\n".into(), executable: false };
    assert_eq!(policy.manifest().home["note"].content, note);
}

#[test]
fn non_utf8_and_oversized_manifests_are_rejected() {
    let error = Policy::parse("m", b"version = 1\n# caf\xe9").unwrap_err();
    assert_eq!((error.line, error.column, &*error.fix), (2, 6, "save the file as UTF-8"));
    let build_padded_manifest = |length| format!("version = 1{}", "\n".repeat(length - 11));
    assert!(parse_manifest(&build_padded_manifest(MAX_MANIFEST_BYTES)).is_ok());
    assert!(
        parse_manifest(&build_padded_manifest(MAX_MANIFEST_BYTES + 1))
            .unwrap_err()
            .problem
            .contains("256KiB")
    );
}

#[test]
fn typos_get_a_suggestion() {
    assert_rejected(&[
        ("comand = ['a']", 2, "did you mean `command`?"),
        ("artifacts = ['out/*.txt']", 2, "name a directory"),
        ("capabilities = ['Shel']", 2, "did you mean `shell`?"),
        ("[limits]\nram = '1GiB'", 3, "use one of `cpus`, `memory`"),
        ("[limits]\ncommand = ['a']", 3, "above the first table"),
        ("[workspace]\nagent.sh = { copy = 'a' }", 3, "contains a dot: \"agent.sh\""),
        ("[network]\nhost = 'a.test'", 2, "`[[network]]`"),
        ("[[network]]\nport = 1", 2, "`host` is missing"),
        ("limits = [2]", 2, "under `[limits]`"),
        ("[[database]]", 2, "under `[database]`"),
        ("[users]\nada = ['dev']", 3, "under `[users.ada]`"),
        ("command = 'sh a.sh'", 2, "write a list"),
        ("[env]\nPORT = 80", 3, "a string in quotes"),
        ("[env]\nA = { hots = 'B' }", 3, "did you mean `host`?"),
        ("image\u{a0}= 'a'", 2, "no-break space"),
        ("image = 'a'\rcommand = []", 2, "LF or CRLF"),
        ("image = “base”", 2, "straight quotes"),
        ("image = 'a'\nimage = 'b'", 3, "once"),
    ]);
}

#[test]
fn limits_need_their_unit_and_range() {
    assert_rejected(&[
        ("[limits]\nmemory = 512", 3, "\"512MiB\""),
        ("[limits]\nmemory = '512'", 3, "did you mean \"512MiB\"?"),
        ("[limits]\ndisk = '2g'", 3, "did you mean \"2GiB\"?"),
        ("[limits]\ndisk = '30s'", 3, "one of B, KiB"),
        ("[limits]\noutput = '0B'", 3, "zero"),
        ("[limits]\ntime = '30'", 3, "ms, s, m, h, d"),
        ("[limits]\ntime = '1M'", 3, "ms, s, m, h, d"),
        ("[limits]\ntime = '0s'", 3, "1ms to 365d"),
        ("[limits]\n\nmemory = '1MiB'", 4, "from 256MiB to 1TiB"),
        ("[limits]\ndisk = '99999999999TiB'", 3, "1TiB"),
        ("[limits]\ncpus = 0", 3, "from 1 to 32"),
        ("[limits]\nprocesses = -1", 3, "positive integer"),
    ]);
    let limits = parse_body("[limits]\nmemory = '1.5 GiB'\ndisk = '1GB'\ntime = '1h 30m'");
    let limits = limits.manifest().limits;
    assert_eq!((limits.memory.0, limits.disk.0), (3 << 29, 1_000_000_000));
    assert_eq!(limits.time.unwrap().0.as_secs(), 5400);
}

#[test]
fn path_traversal_is_rejected() {
    for path in ["/etc", "../x", "a/../../x", "a\\b", "C:/x", "", "~/../x"] {
        for template in [
            "workspace.'@' = { dir = true }",
            "workspace.a = { copy = '@' }",
            "workspace.a = { git = '@' }",
            "home.'@' = { dir = true }",
            "home.a = { copy = '@' }",
            "artifacts = ['@']",
            "traces = ['@']",
            "image = 'dir:@'",
            "image = 'archive:@'",
            "skills = { copy = '@' }",
            "memory = { name = 'a', path = '@' }",
            "database.seed = '@'",
            "credentials.a = { env = 'A', file = '@' }",
        ] {
            assert_rejected(&[(&template.replace('@', path), 2, "the path")]);
        }
    }
}

#[test]
fn invalid_entries_are_rejected() {
    let overlap = "[workspace]\n'a/b' = { dir = true }\na = { copy = 'a' }";
    assert_rejected(&[
        (overlap, 3, "\"a/b\" overlaps the entry \"a\""),
        ("[home]\na = { text = '' }\n'a/b/c' = { dir = true }", 4, "overlaps"),
        ("[workspace]\n'./a/' = { dir = true }", 3, "write \"a\""),
        ("[workspace]\na = { access = 'write' }", 3, "no source"),
        ("[workspace]\na = { dir = true, copy = 'a' }", 3, "more than one source"),
        ("[workspace]\na = { copy = 'a', ref = 'b' }", 3, "only with `git`"),
        ("[workspace]\na = { git = '.', ref = '--output=x' }", 3, "not a git ref"),
        ("[workspace]\na = { git = 'https://a.test/r' }", 3, "is a URL"),
        ("[workspace]\na = { mount = 'a=b' }", 3, "is not a valid name"),
        ("[workspace]\n'.' = { text = '' }", 3, "workspace root"),
        ("[home]\na = { mount = 'a' }", 3, "unknown key `mount`"),
        ("[home]\n'.claude/skills/a' = { dir = true }", 3, "`skills` capability"),
        ("[skills]\ncopy = 'a'", 2, "capabilities = [\"skills\"]"),
        ("capabilities = ['shell']\nmemory.name = 'a'", 3, "[\"shell\", \"memory\"]"),
        ("capabilities = ['memory']\nmemory = { name = 'a', path = 'a' }", 3, "`filesystem`"),
        ("capabilities = ['memory']\nhome.memory.dir = true\nmemory.name = 'a'", 4, "overlaps"),
        ("image = 'debian:git,--hook=x'", 2, "not a valid image"),
        ("command = ['']", 2, "no program"),
        ("[users.root]", 2, "root"),
        ("[users.a]\ngroups = ['root']", 3, "root"),
        ("[users.'a:0']", 2, "is not a valid name"),
    ]);
}

#[test]
fn settings_that_would_leak_a_secret_are_rejected() {
    let rule = |keys| format!("credentials.key.env = 'KEY'\n[[network]]\n{keys}");
    assert_rejected(&[
        (&rule("host = 'a.test'\ncredential = 'kye'"), 5, "not declared"),
        (&rule("host = 'a.test'\ncredential = 'key'\nport = 80"), 5, "clear text"),
        (&rule("host = '*.com'\ncredential = 'key'"), 5, "anyone could"),
        (&rule("host = 'a.test'\ncredential = 'key'\nport = 1\nprotocol = 'tcp'"), 5, "`tcp`"),
        ("credentials.a.env = 'A'\nenv.B = { host = 'A' }", 3, "is a credential"),
        ("credentials.a.env = 'A'\nenv.A = 'x'", 3, "already set by the credential `a`"),
        ("env.DATABASE_URL = 'x'\n[database]", 2, "already set by `[database]`"),
        ("credentials.a = { env = 'A', file = 'token.txt' }", 2, "copied into the sandbox"),
        ("credentials.a = { env = 'A', file = '~/a', from_env = 'B' }", 2, "more than one"),
        ("env.'A=B' = 'x'", 2, "not a valid variable name"),
    ]);
    let accepts_http_credential = |upstream| {
        let keys =
            format!("host = 'a.test'\nport = 80\ncredential = 'key'\nupstream = '{upstream}'");
        parse_manifest(&format!("version = 1\ncredentials.key.env = 'KEY'\n[[network]]\n{keys}"))
            .is_ok()
    };
    assert!(
        accepts_http_credential("127.0.0.1:1")
            && accepts_http_credential("[::1]:1")
            && accepts_http_credential("localhost:1")
    );
    assert!(
        !accepts_http_credential("10.0.0.1:1") && !accepts_http_credential("[64:ff9b::7f00:1]:1")
    );
}

#[test]
fn invalid_network_rules_are_rejected() {
    let rule = |keys| format!("[[network]]\nhost = 'a.test'\n{keys}");
    assert_rejected(&[
        ("[[network]]\nhost = 'https://a.test/'", 3, "only the name"),
        ("[[network]]\nhost = 'a.*.test'", 3, "not a valid host"),
        ("[[network]]\nhost = '0x7f.1'", 3, "not a valid host"),
        ("[[network]]\nhost = 'localhost'", 3, "the sandbox itself"),
        ("[[network]]\nhost = '10.0.0.1'", 3, "upstream = \"10.0.0.1:443\""),
        (&rule("port = 70000"), 4, "1 to 65535"),
        (&rule("protocol = 'tcp'"), 4, "add `port`"),
        (&rule("protocol = 'tcp'\nport = 1\ndeny = ['* /a']"), 6, "not inspected"),
        (&rule("upstream = 'b.test:80'"), 4, "not an IP address"),
        (&rule("allow = [\n'GET /a',\n'/b',\n]"), 6, "method or path is missing"),
        (&rule("allow = ['get /a']"), 4, "uppercase"),
        (&rule("allow = ['GET /a**']"), 4, "entire path segment"),
        (&rule("deny = ['GET /a/../b']"), 4, "`..`"),
        (&rule("programs = ['curl']"), 4, "/usr/bin/curl"),
        (&rule("[[network]]\nhost = '*.test'\nport = 443\nprotocol = 'tcp'"), 7, "same `protocol`"),
        (&rule("[[network]]\nhost = 'A.test'\nupstream = '10.0.0.1:1'"), 6, "same `upstream`"),
    ]);
}

#[test]
fn users_are_numbered_in_order_and_share_groups() {
    let policy = parse_body("users.zed.groups = ['dev', 'amy', 'zed']\nusers.amy.groups = ['dev']");
    let accounts = policy.users().iter().map(|user| {
        (user.home.as_str(), user.id, user.groups.iter().map(|group| group.id).collect::<Vec<_>>())
    });
    let expected = [("/home/zed", 1000, vec![1002, 1001]), ("/home/amy", 1001, vec![1002])];
    assert_eq!(accounts.collect::<Vec<_>>(), expected);
    assert_eq!(parse_example().user().groups[0].name, "dev");
}

#[test]
fn source_symlinks_must_stay_inside_the_manifest_directory() {
    let temporary = tempfile::tempdir().unwrap();
    let root = temporary.path().canonicalize().unwrap();
    fs::create_dir_all(root.join("project/real")).unwrap();
    fs::create_dir_all(root.join("project-other/inner")).unwrap();
    symlink("real", root.join("project/near")).unwrap();
    symlink("../project-other", root.join("project/far")).unwrap();
    symlink("project", root.join("alias")).unwrap();
    let resolve = |path: &str| resolve_source(&root.join("alias"), &path.parse().unwrap());
    assert_eq!(resolve("near").unwrap(), root.join("project/real"));
    assert_eq!(resolve(".").unwrap(), root.join("project"));
    assert!(matches!(resolve("far"), Err(SourceError::OutsideDirectory { .. })));
    assert!(matches!(resolve("far/inner"), Err(SourceError::OutsideDirectory { .. })));
    assert!(matches!(resolve("absent"), Err(SourceError::Unresolvable { .. })));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, ..build_seeded_config() })]

    #[test]
    fn corrupted_manifest_output_has_no_control_characters(
        offset in 0..EXAMPLE.len(),
        removed_length in 0..4usize,
        insertion in prop_oneof![r#"[\[\]{}"'.=/*\n\r\t\x1b\x00é\u{202e}a1 ]{0,3}"#, Just(r"\u001b".into())],
    ) {
        let text = format!("{}{insertion}{}", &EXAMPLE[..offset], EXAMPLE.get(offset + removed_length..).unwrap_or(""));
        let output = match parse_manifest(&text) {
            Ok(policy) => policy.summarize_permissions().to_string(),
            Err(error) => {
                prop_assert_eq!(error.to_string().lines().count(), 4);
                error.to_string()
            }
        };
        prop_assert!(!output.replace('\n', "").contains(is_control_character));
    }
}

#[test]
fn invalid_provider_tools_and_logins_are_rejected() {
    assert_rejected(&[
        ("[[network]]\nhost = 'a.test'\nprovider_tools = ['fecth']", 4, "fetch"),
        (
            "[[network]]\nhost = 'a.test'\nprovider_tools = ['unknown:a.test']",
            4,
            "cannot be limited",
        ),
        (
            "[[network]]\nhost = 'a.test'\nprovider_tools = ['mcp:https://a.test']",
            4,
            "not a valid host",
        ),
        (
            "[[network]]\nhost = 'a.test'\nport = 1\nprotocol = 'tcp'\nprovider_tools = ['mcp']",
            6,
            "not inspected",
        ),
        ("[credentials.a]\nfile = '~/token'", 2, "has no `env`"),
        ("[credentials.a]\nlogin = 'codex'\nfile = 'auth.json'", 2, "must start with `~/`"),
        ("[credentials.a]\nlogin = 'codex'\n[credentials.b]\nlogin = 'codex'", 3, "one login file"),
    ]);
}
