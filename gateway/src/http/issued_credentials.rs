//! Detects a response that issues a credential, whose body is therefore not stored.
//!
//! Downloads often mention credentials or show examples, as a package's README does, and a rerun
//! needs them. The response to a `GET` therefore counts only if its syntax makes a credential a value.

use std::sync::LazyLock;

use alibi_secrets::find_tokens;
use regex::bytes::Regex;

/// Up to this size, binary bodies are searched too, and a path alone can mark a body as a credential.
const MAX_SMALL_BODY_BYTES: usize = 16 << 10;
/// A body is binary if a prefix of this length has a NUL.
const BINARY_PROBE_BYTES: usize = 1024;
const UTF8_BOM: &[u8] = b"\xef\xbb\xbf";
/// Matches the name of a field whose value is a credential.
const NAME_PATTERN: &str = concat!(
    r"(?<name>[\w.-]{0,64}(?:token|secret|passw(?:or)?d|jwt|credentials?|secret_?id|session_?id",
    r"|(?:api|secret|private|access|account)[_-]?key(?:[_-]?data)?|client[_-]key[_-]data))",
);

fn compile_regex(pattern: &str) -> Regex {
    Regex::new(&format!("(?i-u){pattern}")).expect("built-in regular expressions are valid")
}

/// Returns whether the decoded `body` of the response to `method` and `path` may issue a credential.
pub fn may_issue_credential(method: &str, path: &str, body: &[u8]) -> bool {
    if method != "GET" && mentions_credential(body) {
        return true;
    }
    if body.len() > MAX_SMALL_BODY_BYTES {
        return !body[..BINARY_PROBE_BYTES].contains(&0) && has_credential_value(body);
    }
    is_credential_path(path) || has_credential_value(body)
}

fn mentions_credential(body: &[u8]) -> bool {
    static FIELD_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        compile_regex(r"(?:access|refresh|client)_?token|id_token|\bidToken|SecretAccessKey")
    });
    FIELD_PATTERN.is_match(body) || find_tokens(body).next().is_some()
}

/// Secret stores return values under arbitrary field names, or with no field at all.
fn is_credential_path(path: &str) -> bool {
    static PATH_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        compile_regex(concat!(
            r"./(?:secrets?|creds|(?:security-)?credentials)/[^/]|^/secrets/[^/]",
            r"|/(?:get|new|access|auth|id|api|session)[_-]?tokens?/?$",
        ))
    });
    // A package can have such a name, as `aws-sdk-go-v2/credentials` has.
    static PACKAGE_PATTERN: LazyLock<Regex> =
        LazyLock::new(|| compile_regex(r"/@v/|/@latest$|^/pypi/|\.pom$|/maven-metadata\.xml$"));
    PATH_PATTERN.is_match(path.as_bytes()) && !PACKAGE_PATTERN.is_match(path.as_bytes())
}

fn has_credential_value(body: &[u8]) -> bool {
    static JSON_FIELD: LazyLock<Regex> = LazyLock::new(|| {
        compile_regex(&format!(r#""{NAME_PATTERN}"\s*:\s*"(?<value>(?:[^"\\]|\\.)+)""#))
    });
    static XML_ELEMENT: LazyLock<Regex> =
        LazyLock::new(|| compile_regex(&format!(r"<(?:\w+:)?{NAME_PATTERN}>(?<value>[^<]+)</")));
    static FORM_FIELD: LazyLock<Regex> =
        LazyLock::new(|| compile_regex(&format!(r"(?:^|[&?#]){NAME_PATTERN}=(?<value>[^&]+)")));
    // Source code has such lines too, so the value must be long and have a digit.
    static SETTING_LINE: LazyLock<Regex> = LazyLock::new(|| {
        compile_regex(&format!(
            r#"(?m)^[ \t]*(?:export )?{NAME_PATTERN} ?[:=] ?["']?(?<value>[\w.~+/=-]{{16,}})["']?\r?$"#
        ))
    });

    let body = body.strip_prefix(UTF8_BOM).unwrap_or(body).trim_ascii();
    let has_field = |pattern: &Regex, is_valid_value: fn(&[u8]) -> bool| {
        pattern.captures_iter(body).any(|captures| {
            is_valid_value(&captures["value"])
                && is_credential_field(&captures["name"], &captures["value"])
        })
    };
    let has_setting = || has_field(&SETTING_LINE, |value| value.iter().any(u8::is_ascii_digit));
    if has_presigned_url(body) {
        return true;
    }
    match body.first() {
        // An INI file also starts with `[`.
        Some(b'{' | b'[' | b'"') => {
            has_field(&JSON_FIELD, |_| true)
                || find_tokens(body).any(|token| is_json_string_start(body, token.range.start))
                || body[0] == b'[' && has_setting()
        }
        Some(b'<') => {
            has_field(&XML_ELEMENT, |_| true)
                || find_tokens(body).any(|token| body[..token.range.start].ends_with(b">"))
        }
        // The metadata of a Python package, which includes its README.
        _ if body.starts_with(b"Metadata-Version:") => false,
        _ if body.starts_with(b"-----BEGIN") || !body.contains(&b'\n') => {
            has_field(&FORM_FIELD, |_| true) || find_tokens(body).next().is_some()
        }
        _ => has_setting(),
    }
}

fn is_json_string_start(body: &[u8], index: usize) -> bool {
    body[..index].ends_with(b"\"") && !body[..index].ends_with(b"\\\"")
}

/// Recognises the signatures of S3, Google Cloud Storage, CloudFront and Azure Storage. The `&`
/// before one can be escaped for JSON or HTML.
fn has_presigned_url(body: &[u8]) -> bool {
    static SIGNATURE_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        compile_regex(
            r#"(?:[?&;]|\\u0026)(?:X-(?:Amz|Goog)-Signature|Signature|sig)=[\w%~+/-]{16}|"X-(?:Amz|Goog)-Signature"\s*:"#,
        )
    });
    SIGNATURE_PATTERN.is_match(body)
}

/// Excludes the fields whose `name` matches [`NAME_PATTERN`] although `value` is no credential.
fn is_credential_field(name: &[u8], value: &[u8]) -> bool {
    static PAGINATION_NAME: LazyLock<Regex> = LazyLock::new(|| {
        compile_regex(r"(?:page|next|continuation|pagination|sync|cursor|resume)[_-]?token$")
    });
    // A package's name can end with `token`, and a tokenizer's configuration has `eos_token`.
    static METADATA_VALUE: LazyLock<Regex> = LazyLock::new(|| {
        compile_regex(concat!(
            r"^(?:[\^~<>=v ]*\d{1,4}(?:\.(?:\d{1,9}|[x*])){0,2}(?:[ |][\d .x*|^~<>=-]*|-[a-z0-9.]{1,16})?|[*x]+|latest|next",
            r"|(?:npm|workspace|catalog|file|link|github|git|git\+\w+):.*|https?://[^?@]*|[\w./@-]+\.(?:[cm]?[jt]s|json)",
            r"|<[^<>]+>|\[[A-Z]+\]|\$\{.*\})$",
        ))
    });
    !PAGINATION_NAME.is_match(name) && !METADATA_VALUE.is_match(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format_github_token() -> String {
        format!("ghs_{}", "Dummy0".repeat(6))
    }

    #[test]
    fn issued_credentials_are_detected_for_each_method() {
        let token = format_github_token();
        let padding = " ".repeat(2 * MAX_SMALL_BODY_BYTES);
        for body in [
            "access_token=dummy&scope=repo",
            r#"{"auth":{"client_token":"dummy"}}"#,
            "\u{feff}{\r\n  \"refreshToken\" : \"dummy\"\r\n}",
            r#"{"token":"dummy-registry-token","expires_in":300}"#,
            r#"{"AccessKeyId":"A","SecretAccessKey":"dummy\/key","Expiration":"2030"}"#,
            r#"[{"username":"app","password":"dummy p@ss"}]"#,
            r#"{"url":"https://b.test/o?X-Amz-Expires=60\u0026X-Amz-Signature=0123456789abcdef"}"#,
            r#"{"uploadUrl":"https://b.test/o?sv=2024&sig=dummy%2Bdummy%2Fdummy%3D"}"#,
            r#"{"fields":{"policy":"e30=","x-amz-signature":"0123456789abcdef"}}"#,
            "<Credentials><SessionToken>dummy</SessionToken></Credentials>",
            "users:\n- user:\n    token: dummy-0123456789abcdef\n",
            "[default]\r\naws_session_token = dummy0123456789abcdef\r\n",
            r#"{"token":"12|DummyDummyDummy"}"#,
            &format!("{token}\n"),
            &format!("Bearer {token}"),
            &format!("<result><value>{token}</value></result>"),
            &format!(r#"{{"value":"{token}"}}"#),
            &format!(r#"{{"items":[{padding}],"api_key":"dummy"}}"#),
        ] {
            for method in ["GET", "POST"] {
                assert!(may_issue_credential(method, "/a", body.as_bytes()), "{method} {body}");
            }
        }
        for path in ["/v1/secret/data/app", "/secrets/database", "/api/get-token"] {
            assert!(may_issue_credential("GET", path, br#"{"value":"dummy"}"#), "{path}");
        }
    }

    #[test]
    fn a_download_that_mentions_credentials_is_not_one() {
        let token = format_github_token();
        for body in [
            r#"{"number":7,"state":"open","nextPageToken":"Cg0123456789"}"#,
            r#"{"dependencies":{"jsonwebtoken":"8.5.1","gtoken":"^5.0.4 || ^6","registry-auth-token":"*"}}"#,
            r#"{"bin":{"jwt":"bin/cli.js"},"eos_token":"<|endoftext|>","unk_token":"[UNK]"}"#,
            &format!(r#"{{"readme":"It returns {{\"access_token\": \"{token}\"}}"}}"#),
            &format!("Metadata-Version: 2.4\nName: a\n\nexport API_TOKEN={token}\n"),
            "def log_in(password):\n    access_token = response.access_token\n",
        ] {
            assert!(!may_issue_credential("GET", "/simple/secrets/", body.as_bytes()), "{body}");
        }
        assert!(!may_issue_credential("GET", "/sdk/credentials/@v/v1.17.0.mod", b"module sdk"));
        assert!(may_issue_credential("POST", "/a", format!("Use {token}\nnow").as_bytes()));
    }
}
