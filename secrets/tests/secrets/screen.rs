use std::path::Path;

use alibi_secrets::{ScreeningResult, mask_tokens, screen_file};

use crate::{generate_key_lines, generate_tokens};

fn screen_text(path: &str, content: &str) -> ScreeningResult {
    screen_file(Path::new(path), content.as_bytes())
}

#[test]
fn token_is_masked_regardless_of_file_name() {
    let key = generate_key_lines().join("\n");
    for content in [format!("api_token: {}\n", generate_tokens(1)[0]), format!("K = '''\n{key}'''")]
    {
        for path in ["a.py", "keys.csv", "a.ipynb", ".dev.vars", ".mcp.json", "deploy/secrets"] {
            let expected = ScreeningResult::Masked(mask_tokens(content.as_bytes()).into());
            assert_eq!(screen_text(path, &content), expected, "{path}");
        }
    }
}

#[test]
fn credential_files_are_excluded() {
    let key = generate_key_lines();
    for (path, content) in [
        ("app/.env", "A=1".into()),
        ("deploy", key.join("\r\n")),
        ("deploy", format!("\u{feff}{}", key[0])),
        ("account.json", format!("{{\"private_key\": \"{}\"}}", key.join("\\n"))),
        ("app.yml", format!("github: {}\ndb_password: hunter2\n", generate_tokens(1)[0])),
    ] {
        assert_eq!(screen_text(path, &content), ScreeningResult::Excluded, "{content}");
    }
}

#[test]
fn files_that_mention_credentials_are_copied() {
    for (path, content) in [
        ("parse.rs", format!("if line == \"{}\" {{", generate_key_lines()[0])),
        ("chain.pem", "-----BEGIN CERTIFICATE-----".into()),
        ("compose.yml", "password: postgres".into()),
        (
            ".gitconfig",
            "[branch \"token\"]\n\tmerge = refs/heads/token\nurl = ssh://git@h/r\n".into(),
        ),
    ] {
        assert_eq!(screen_text(path, &content), ScreeningResult::Copied, "{content}");
    }
}

#[test]
fn only_credentials_are_removed_from_a_configuration() {
    let configuration = "[remote \"origin\"]\n\turl = https://me:SECRET@x@example.com/r.git\n\
        [http \"https://example.com/\"] extraHeader = AUTHORIZATION: basic \\\r\n SECRET\r\n\
        [url \"https://SECRET@example.com/\"]\n\tinsteadOf = git@example.com:\n\
        [github]\n\ttoken = SECRET\n//registry.example.com/:_authToken=SECRET\n";
    let expected = "[remote \"origin\"]\n\turl = https://example.com/r.git\n[http \"https://example.com/\"]\n\
        [url \"https://example.com/\"]\n\tinsteadOf = git@example.com:\n[github]\n\n\n";
    assert_eq!(
        screen_text(".git/config", configuration),
        ScreeningResult::Sanitized(expected.into())
    );

    for line in [
        "proxy = u:SECRET@proxy:8080",
        "proxy = socks5://u:SECRET@proxy",
        "url = https://example.com/r?access_token=SECRET",
        "api-key = SECRET",
        "\"//example.com/:_authToken\" \"SECRET\"",
    ] {
        let result = screen_text(".npmrc", line);
        assert!(
            matches!(result, ScreeningResult::Sanitized(content) if !content.contains(&b'S')),
            "{line}"
        );
    }
}
