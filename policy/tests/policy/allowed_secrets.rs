use std::path::Path;

use crate::{parse_body, parse_manifest};

#[test]
fn allowed_files_are_in_the_approval_prompt_and_fixed_for_the_run() {
    let policy = parse_body("allow_secrets = ['.env', '~/.npmrc']");
    assert_eq!(
        policy.list_allowed_secrets(),
        [Path::new("/workspace/.env"), Path::new("/home/agent/.npmrc")]
    );
    let prompt = policy.summarize_permissions().into_abbreviated().to_string();
    assert!(prompt.contains("~/.npmrc is copied into the sandbox unmasked"), "{prompt}");
    assert!(prompt.contains("copies 2 unmasked files"), "{prompt}");
    assert_eq!(parse_body("").check_live_update(&policy).unwrap_err().key, "allow_secrets");
}

#[test]
fn the_source_of_a_credential_cannot_be_allowed() {
    for (file, entries) in [
        ("config/.env", ""),
        ("app/.env", "workspace.app = { copy = 'config' }"),
        ("app/config/.env", "workspace.app = { git = '.' }"),
        ("~/all/config/.env", "home.all = { copy = '.' }"),
    ] {
        let body = format!("{entries}\n[credentials.api]\nfile = 'config/.env'\nenv = 'API'");
        parse_body(&body);
        let error = parse_manifest(&format!("version = 1\nallow_secrets = ['{file}']\n{body}"))
            .unwrap_err();
        assert!(error.problem.contains("source of the credential `api`"), "{error}");
    }
}

#[test]
fn a_pattern_or_a_path_outside_the_sandbox_is_an_error() {
    for file in ["*.pem", "../.env", "/etc/shadow", "."] {
        assert_eq!(
            parse_manifest(&format!("version = 1\nallow_secrets = ['{file}']")).unwrap_err().line,
            2
        );
    }
}
