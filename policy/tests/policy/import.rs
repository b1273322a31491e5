use alibi_policy::{FileOperation, ImportError, import_openai};
use alibi_schemas::manifest::{EntrySource, EnvValue};
use alibi_schemas::text::is_control_character;
use proptest::prelude::*;
use serde_json::json;

use crate::{build_seeded_config, parse_manifest};

#[test]
fn import_converts_supported_settings_and_warns_about_others() {
    let imported_manifest = import_openai(include_bytes!("sdk.json")).unwrap();
    let policy = parse_manifest(&imported_manifest.text).unwrap();
    let manifest = policy.manifest();
    let content = |path: &str| manifest.workspace[path].content.clone();
    assert_eq!(
        content("docs/task.md"),
        EntrySource::Text { text: "Go.\n".into(), executable: false }
    );
    assert_eq!(content("src"), EntrySource::Copy("app/src".parse().unwrap()));
    assert_eq!(content("bucket"), EntrySource::Mount("bucket".into()));
    let is_writable = |path| policy.check_file_access(FileOperation::Write, path).allowed;
    assert!(is_writable("new") && is_writable("src/a") && !is_writable("docs/task.md"));
    assert!(!is_writable("bucket/a"));
    assert_eq!(manifest.env["MODE"], EnvValue::Literal("fast".into()));
    assert_eq!(manifest.env["WRAPPED"], EnvValue::Literal("yes".into()));
    assert_eq!((&*policy.user().name, &*policy.user().groups[0].name), ("analyst", "review"));
    assert!(!format!("{imported_manifest:?}").contains("hunter2"));

    let subjects = imported_manifest.warnings.iter().map(|line| line.split(':').next().unwrap());
    assert_eq!(
        subjects.collect::<Vec<_>>().join(", "),
        "entry bucket, entry hosts, entry outside, entry repo, entry scratch, variable API_TOKEN, \
         variable VAULTED, root /app, path grant /opt/tools, remote_mount_command_allowlist, \
         user root, entry src/extra"
    );
}

#[test]
fn import_warns_about_an_unknown_entry_key() {
    let imported_manifest =
        import_openai(br#"{"entries": {"a": {"type": "dir", "quota": 1}}}"#).unwrap();
    assert_eq!(imported_manifest.warnings, ["entry a: imported without quota"]);
}

#[test]
fn import_rejects_other_json() {
    assert!(matches!(import_openai(b"{\"entries\": 1}"), Err(ImportError::Json(_))));
    assert!(matches!(import_openai(b"{\"version\": 2}"), Err(ImportError::Format)));
    assert!(matches!(import_openai(b"{\"name\": \"a\"}"), Err(ImportError::Format)));
    assert_eq!(import_openai("\u{feff}{}\r\n".as_bytes()).unwrap().warnings, [""; 0]);
}

proptest! {
    #![proptest_config(build_seeded_config())]

    #[test]
    fn import_escapes_every_string(text in r#"([a"'\\\n\r\t\x00\x7f\u{202e}#=}/.]|\[env\]){0,8}"#) {
        let sdk = json!({
            "entries": {
                "file": { "type": "file", "content": text, "description": text },
                format!("k{text}"): { "type": "dir" },
            },
            "environment": { "value": { text.clone(): text } },
            "users": [{ "name": text }],
        });
        let imported_manifest = import_openai(sdk.to_string().as_bytes()).unwrap();
        let policy = parse_manifest(&imported_manifest.text).unwrap();
        let expected = EntrySource::Text { text, executable: true };
        prop_assert_eq!(&policy.manifest().workspace["file"].content, &expected);
        prop_assert!(!imported_manifest.text.replace('\n', "").contains(is_control_character));
        prop_assert!(!imported_manifest.warnings.concat().contains(is_control_character));
    }
}
