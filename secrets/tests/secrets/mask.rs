use std::borrow::Cow;

use alibi_secrets::{
    TokenMap, apply_edits, contains_placeholder, find_tokens, mask_tokens, visit_masks_in_stream,
};

use crate::{assert_hidden, generate_body, generate_key_lines, generate_tokens};

/// Asserts the masking invariants for `content`, which has a token, and returns the masked content.
#[track_caller]
fn mask_and_restore(content: &[u8]) -> Vec<u8> {
    let masked_content = mask_tokens(content).into_owned();
    assert_eq!(masked_content.len(), content.len());
    assert!(contains_placeholder(&masked_content), "{}", String::from_utf8_lossy(content));
    assert!(!contains_placeholder(content));
    assert!(matches!(mask_tokens(&masked_content), Cow::Borrowed(_)));
    let mut map = TokenMap::default();
    map.add_tokens(content);
    assert_eq!(map.restore_tokens(&masked_content), content);
    masked_content
}

#[test]
fn each_format_is_masked_to_its_end_in_any_context() {
    let contexts =
        [("", ""), ("k = \"", "\";\r\n"), (r"a\n", r"\n"), ("?t%3D", "&a"), ("\x1b[1m", "\x1b[m")];
    for token in (0..20).flat_map(generate_tokens) {
        for (prefix, suffix) in contexts {
            let content = format!("{prefix}{token}{suffix}");
            let ranges: Vec<_> =
                find_tokens(content.as_bytes()).map(|token_match| token_match.range).collect();
            assert_eq!(ranges, vec![prefix.len()..prefix.len() + token.len(); 1], "{content}");
            let masked_content = mask_and_restore(content.as_bytes());
            assert_hidden(&masked_content, &token);
            assert!(
                masked_content.starts_with(prefix.as_bytes())
                    && masked_content.ends_with(suffix.as_bytes())
            );
        }
    }
}

#[test]
fn private_key_is_masked_and_its_quoting_is_preserved() {
    let lines = generate_key_lines();
    for separator in ["\n", "\r\n    ", r"\n", r"\\n", "\\n\" +\n  \"", "\\n\"\n b\"", "\n// ", " "]
    {
        let masked_content = mask_and_restore(lines.join(separator).as_bytes());
        for line in &lines[1..6] {
            assert_hidden(&masked_content, line);
        }
        let masked_content = String::from_utf8(masked_content).unwrap();
        assert_eq!(
            masked_content.matches(&format!("{separator}MASKED_")).count(),
            5,
            "{masked_content}"
        );
        assert!(masked_content.ends_with(&format!("{separator}{}", lines[6])));
    }
}

#[test]
fn an_aws_secret_key_is_masked_after_its_name_or_key_id() {
    let key = format!("{}/{}", generate_body(1, 19), generate_body(2, 20));
    for prefix in [format!("AKIA{},", "AB27".repeat(4)), "aws_secret_access_key = ".into()] {
        assert_hidden(&mask_and_restore(format!("{prefix}{key}\n").as_bytes()), &key);
    }
}

#[test]
fn utf16_is_masked_in_either_byte_order_with_or_without_a_bom() {
    let text = format!("$token_for_the_deployment = '{}' # 日本", generate_tokens(1)[0]);
    let expected = String::from_utf8(mask_tokens(text.as_bytes()).into()).unwrap();
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        for byte_order_mark in ["", "\u{feff}"] {
            let encode_text = |text| -> Vec<_> {
                format!("{byte_order_mark}{text}").encode_utf16().flat_map(to_bytes).collect()
            };
            assert_eq!(mask_and_restore(&encode_text(&text)), encode_text(&expected));
        }
    }
}

#[test]
fn field_after_a_token_in_a_binary_file_is_preserved() {
    let token = &generate_tokens(1)[0];
    let masked_content = mask_and_restore(format!("\0\0\x28{token}Next\0").as_bytes());
    assert_hidden(&masked_content, token);
    assert!(masked_content.ends_with(b"Next\0"));
}

#[test]
fn similar_strings_are_not_tokens() {
    let header = &generate_key_lines()[0];
    for text in [
        format!("ghp_alibi{}", "a2b".repeat(11)),
        format!("sk-ant-api03-alibi{}", "a2b".repeat(30)),
        format!("task-{}", "0f".repeat(32)),
        format!("/ask-or-{}", "tell-".repeat(9)),
        format!("{}AIza{}", generate_body(1, 50), generate_body(2, 35)),
        format!("if line == \"{header}\" {{ return {}(); }}", generate_body(3, 40)),
        format!("AKIA{}EXAMPLE", "IOSFODNN7"),
        "ghp_short npm_config_registry".into(),
    ] {
        assert_eq!(find_tokens(text.as_bytes()).next(), None, "{text}");
    }
}

#[test]
fn an_unknown_placeholder_is_not_restored() {
    let mut map = TokenMap::default();
    map.add_tokens(generate_tokens(1)[0].as_bytes());
    let other = mask_tokens(generate_tokens(2)[0].as_bytes()).into_owned();
    assert_eq!(map.restore_tokens(&other), other);
}

#[test]
fn a_stream_is_masked_like_the_same_content_in_memory() {
    let secrets = format!("{} {}\n", generate_tokens(1).join(" "), generate_key_lines().join("\n"));
    // The first window ends at 4 MiB, and its edits end 160 KiB earlier.
    let mut content = vec![b' '; (4 << 20) + (200 << 10)];
    for boundary in [(4 << 20) - (320 << 10), (4 << 20) - (160 << 10), 4 << 20] {
        content[boundary - (secrets.len() - 200)..][..secrets.len()]
            .copy_from_slice(secrets.as_bytes());
    }
    let expected = mask_tokens(&content).into_owned();
    let mut edits = Vec::new();
    let collect_edit = |edit| {
        edits.push(edit);
        Ok(())
    };
    visit_masks_in_stream(&content[..], collect_edit).unwrap();
    for (index, chunk) in content.chunks_mut(50).enumerate() {
        apply_edits(&edits, index as u64 * 50, chunk);
    }
    assert_eq!(edits.len(), 3 * 20);
    assert!(content == expected);
}
