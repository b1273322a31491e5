use alibi_secrets::{
    mask_tokens, redact, redact_and_truncate, redact_bytes, redact_keeping_length,
};

use crate::{assert_hidden, generate_key_lines, generate_tokens};

#[test]
fn a_login_or_header_value_becomes_a_constant() {
    for (text, expected) in [
        ("git clone https://me:hunter2@example.test/r", "git clone https://***:***@example.test/r"),
        ("postgres://app:p@s#s?w@db:5432/x?a=b@c", "postgres://***:***@db:5432/x?a=b@c"),
        ("s3://id:se/cret@bucket", "s3://***:***@bucket"),
        ("redis://:hunter2@cache", "redis://:***@cache"),
        ("https://me@mail.test:hunter2@host", "https://***:***@host"),
        ("https://hunter2@example.test", "https://***@example.test"),
        (r#"{"u":"https:\/\/me:hunter2@h"}"#, r#"{"u":"https:\/\/***:***@h"}"#),
        ("?next=https%3A%2F%2Fme%3Ahunter2%40h", "?next=https%3A%2F%2F***%3A***%40h"),
        ("http://a:80/x,http://me:hunter2@h", "http://a:80/x,http://***:***@h"),
        (r"'https://me:it'\''s\$@h'", "'https://***:***@h'"),
        ("/workspace/https:/me:hunter2@h", "/workspace/https:/***:***@h"),
        ("https://me:hunte…", "https://***:***…"),
        (
            "https://me:$(cat f)@h https://$USER:${PW}@h",
            "https://***:$(cat f)@h https://$USER:${PW}@h",
        ),
        ("-H 'authorization: Basic bWU6cHc='", "-H 'authorization: Basic ***'"),
        (r#"{\"X-Api-Key\": \"hunter2hunter2\"}"#, r#"{\"X-Api-Key\": \"***\"}"#),
    ] {
        assert_eq!(redact(text), expected);
        assert_eq!(redact(expected), expected);
    }
}

#[test]
fn text_without_credentials_is_unchanged() {
    for text in [
        "ssh://git@example.test/r git@example.test:r",
        "https://registry.test:443/@scope/name http://localhost:${PORT}/a@b http://[::1]:80/@x",
        "https://example.test/users/@me?mail=a@b.test",
        "http://localhost:8080/a/long/pa…",
        "authorization: string; Authorization: Bearer $TOKEN",
        "npm_config_registry ghp_something",
        "Authorization: Bearer sk-ant-api03-alibiabcdefghijklmnopqrstuvwxyz234567",
    ] {
        assert_eq!(redact(text), text);
    }
}

#[test]
fn a_token_has_one_placeholder_in_files_reports_and_records() {
    for token in generate_tokens(1) {
        for text in [format!("Authorization: Bearer {token}\nnext"), format!("https://{token}@h")] {
            let expected = mask_tokens(text.as_bytes());
            assert_eq!(redact(&text).as_bytes(), &*expected, "{text}");
            assert_eq!(redact_keeping_length(text.as_bytes()), expected);
            assert_eq!(redact_keeping_length(&expected), expected);
        }
    }
}

#[test]
fn a_token_is_masked_wherever_it_is_interrupted() {
    let token = &generate_tokens(1)[0];
    for separator in ["\n", "\r\n  ", "\\\n", r"\n", "\x1b[m\x1b[K", r"\u001b[1;31m"] {
        for index in 1..token.len() {
            let text = format!("{}{separator}{}\nnext", &token[..index], &token[index..]);
            let redacted_text = redact(&text).replace(separator, "");
            assert_hidden(redacted_text.as_bytes(), token);
            assert_hidden(redacted_text.as_bytes(), &token[..20]);
            assert!(redacted_text.ends_with("next"), "{redacted_text}");
        }
    }
    for escape in ["%5F", r"\_", r"\u005f", "&#x5f;"] {
        assert_eq!(redact(&token.replace('_', escape)), format!("ghp{escape}***"));
    }
}

#[test]
fn a_truncated_token_is_masked() {
    let tokens = generate_tokens(1);
    assert_eq!(redact(&tokens[0][..30]), "ghp_***");
    assert_eq!(redact(&format!("{}…", &tokens[8][..18])), "AKIA***…");
    for token in &tokens {
        assert_hidden(
            redact_and_truncate(token, token.len() - 1).as_bytes(),
            &token[..token.len() - 1],
        );
    }
}

#[test]
fn redacted_json_is_valid() {
    let mut fragments = generate_tokens(1);
    fragments.extend(generate_key_lines());
    let syntax =
        ["https://", ":", "@", "/", "\\", "\"", "'", "\n", "\t", "\x1b[m", "\u{1}", "é", "…"];
    let words = [
        "a",
        "n",
        "$",
        "://a:",
        "@h",
        "u0041",
        "_",
        "%5F",
        "ghp_",
        "Authorization: Bearer ",
        "secret_access_key",
    ];
    fragments.extend([&syntax[..], &syntax, &words].concat().into_iter().map(String::from));
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..3000 {
        let text: String = (0..12).map(|_| &*fragments[random.usize(..fragments.len())]).collect();
        let json = serde_json::to_vec(&text).unwrap();
        for redacted_json in [redact_bytes(&json), redact_keeping_length(&json)] {
            let parse_result = serde_json::from_slice::<String>(&redacted_json);
            assert!(
                parse_result.is_ok(),
                "{text:?} became {}",
                String::from_utf8_lossy(&redacted_json)
            );
        }
    }
}
