use alibi_policy::FileOperation::{Execute, Read, Write};
use alibi_policy::{FileOperation, Policy};
use proptest::prelude::*;

use crate::{build_seeded_config, parse_body, parse_example, parse_manifest};

fn check_access<'a>(policy: &'a Policy, operation: FileOperation, path: &str) -> (bool, &'a str) {
    let decision = policy.check_file_access(operation, path);
    (decision.allowed, decision.rule)
}

fn list_mounts(policy: &Policy) -> Vec<(&str, bool)> {
    policy
        .list_mounts()
        .iter()
        .map(|mount| (mount.path.to_str().unwrap(), mount.writable))
        .collect()
}

#[test]
fn each_workspace_entry_has_its_own_access() {
    let policy = parse_example();
    for (path, is_allowed, rule) in [
        ("/workspace/report/summary.md", true, "workspace.report"),
        ("/workspace/data-room/a.txt", false, "workspace.data-room"),
        ("/workspace/report/../data-room//a.txt", false, "workspace.data-room"),
        ("/workspace/reports", false, "workspace"),
        ("agent.sh", false, "workspace.agent.sh"),
        ("/etc/passwd", false, "image"),
        ("/tmpx", false, "image"),
        ("/home/other/a", false, "image"),
        ("/dev/vda", false, "image"),
        ("/dev/null", true, "devices"),
        ("/dev/shm/a", true, "temporary"),
        ("~/.cache/a", true, "home"),
    ] {
        assert_eq!(check_access(&policy, Write, path), (is_allowed, rule), "{path}");
        assert!(policy.check_file_access(Read, path).allowed);
    }
    let denial = policy.check_file_access(Write, "data-room/a.txt");
    assert_eq!(denial.line, Some(17));
    let fix = "[workspace]\ndata-room = { mount = \"deal\", access = \"write\" }";
    assert_eq!(denial.fix.unwrap(), fix);
    assert_eq!(policy.check_file_access(Write, "/etc/passwd").fix, None);
}

#[test]
fn without_filesystem_the_workspace_is_read_only() {
    let read_only_policy = parse_body("");
    assert_eq!(check_access(&read_only_policy, Write, "a"), (false, "capabilities.filesystem"));
    assert_eq!(check_access(&read_only_policy, Write, "/tmp/a"), (true, "temporary"));
    let writable_policy = parse_body(&read_only_policy.check_file_access(Write, "a").fix.unwrap());
    assert_eq!(check_access(&writable_policy, Write, "a"), (true, "workspace"));
}

#[test]
fn suggested_fix_allows_the_denied_write() {
    for body in ["[workspace]", "workspace.'a.b' = { text = \"x\\n\\u001b\", executable = true }"] {
        let fix = parse_body(body).check_file_access(Write, "a.b").fix.unwrap();
        assert!(parse_body(&fix).check_file_access(Write, "a.b").allowed, "{fix}");
    }
}

#[test]
fn without_shell_only_the_command_is_executed() {
    let shell_policy = parse_body("command = ['sh', 'a.sh']");
    assert_eq!(check_access(&shell_policy, Execute, "/bin/sh"), (true, "command"));
    for path in ["/bin/ls", "/tmp/sh", "a.sh"] {
        assert_eq!(check_access(&shell_policy, Execute, path), (false, "capabilities.shell"));
    }
    assert!(
        parse_body(&shell_policy.check_file_access(Execute, "/bin/ls").fix.unwrap())
            .check_file_access(Execute, "/bin/ls")
            .allowed
    );

    let custom_path_policy = parse_body("command = ['tool']\nenv.PATH = '/opt/bin'");
    assert_eq!(
        custom_path_policy.list_allowed_executables().unwrap(),
        [std::path::Path::new("/opt/bin/tool")]
    );
}

#[test]
fn mounts_nest_in_order_and_only_where_access_changes() {
    let policy = parse_body(
        "capabilities = ['filesystem', 'skills', 'memory']
        skills.copy = 'skills'
        memory = { name = 'notes', path = 'in/notes' }
        users.ada = {}
        [workspace]
        'in/out' = { dir = true, access = 'write' }
        in = { dir = true }
        same = { dir = true, access = 'write' }
        '.' = { copy = '.', access = 'write' }",
    );
    let expected = [
        ("/", false),
        ("/dev/shm", true),
        ("/home/ada", true),
        ("/home/ada/.claude/skills", false),
        ("/tmp", true),
        ("/var/tmp", true),
        ("/workspace", true),
        ("/workspace/in", false),
        ("/workspace/in/notes", true),
        ("/workspace/in/out", true),
    ];
    assert_eq!(list_mounts(&policy), expected);
    assert_eq!(check_access(&policy, Write, "~/.claude/skills/a"), (false, "skills"));
    assert_eq!(check_access(&policy, Write, "in/notes/a"), (true, "memory"));
}

#[test]
fn default_policy_allows_shell_and_writes_but_no_network() {
    let default = Policy::without_manifest();
    assert_eq!(
        default.summarize_permissions(),
        parse_body("capabilities = ['shell', 'filesystem']").summarize_permissions()
    );
    assert!(
        default.check_file_access(Write, "a").allowed
            && default.check_file_access(Execute, "/bin/ls").allowed
    );
    assert!(!default.network().check_dns_query("example.com").allowed);
}

#[test]
fn sudo_makes_only_the_image_writable() {
    let policy = parse_manifest("version = 1\ncapabilities = ['shell', 'sudo']").unwrap();
    for (path, is_allowed, rule) in [
        ("/usr/bin/jq", true, "capabilities.sudo"),
        ("/dev/shm/a", true, "temporary"),
        ("/dev/null", true, "devices"),
        ("/proc/sys/kernel/core_pattern", false, "image"),
        ("/.alibi/sudo", false, "image"),
        ("/workspace/a", false, "capabilities.filesystem"),
    ] {
        let decision = policy.check_file_access(Write, path);
        assert_eq!((decision.allowed, decision.rule), (is_allowed, rule), "{path}");
    }
    assert!(list_mounts(&policy).contains(&("/workspace", false)));
    assert!(policy.summarize_permissions().to_string().contains("nothing in /workspace"));
}

proptest! {
    #![proptest_config(build_seeded_config())]

    #[test]
    fn mounts_decisions_and_the_deepest_entry_agree(
        entries in prop::collection::btree_map(r"\.|(a|a-|b)(/[ab]){0,2}", any::<bool>(), 0..6),
        has_filesystem in any::<bool>(),
        path in "(a|a-|b)(/[ab]){0,3}",
    ) {
        let capabilities = if has_filesystem { "'filesystem'" } else { "" };
        let mut text = format!("version = 1\ncapabilities = [{capabilities}]\n[workspace]\n");
        for (key, writable) in &entries {
            let access = if *writable { "write" } else { "read" };
            text += &format!("'{key}' = {{ dir = true, access = '{access}' }}\n");
        }
        let policy = parse_manifest(&text).unwrap();
        let contains_path = |key: &str| key == "." || format!("{path}/").starts_with(&format!("{key}/"));
        let deepest = entries.iter().rfind(|(key, _)| contains_path(key));
        let expected = has_filesystem && deepest.is_some_and(|(_, writable)| *writable);
        let absolute_path = std::path::Path::new("/workspace").join(&path);
        let mount = policy.list_mounts().into_iter().rfind(|mount| absolute_path.starts_with(mount.path));
        prop_assert_eq!(policy.check_file_access(Write, &path).allowed, expected);
        prop_assert_eq!(mount.unwrap().writable, expected);
    }
}
