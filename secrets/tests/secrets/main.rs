//! Every token here is generated, so that the repository contains none.
#![allow(clippy::unwrap_used, reason = "tests")]

mod mask;
mod redact;
mod screen;

/// Returns `length` seeded pseudo-random letters and digits.
fn generate_body(seed: u64, length: usize) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    std::iter::repeat_with(|| random.alphanumeric()).take(length).collect()
}

/// Returns one token of each single-line format.
fn generate_tokens(seed: u64) -> Vec<String> {
    let create_body = |length| generate_body(seed, length);
    vec![
        format!("ghp_{}", create_body(36)),
        format!("github_pat_{}_{}", create_body(22), create_body(59)),
        format!("glpat-{}", create_body(20)),
        format!("sk-ant-api03-{}-_{}", create_body(40), create_body(53)),
        format!("sk-proj-{}", create_body(156)),
        format!("sk-{}", create_body(48)),
        format!("sk_live_{}", create_body(99)),
        format!("xoxb-{}-{}", "1234567890", create_body(24)),
        format!("AKIA{}", create_body(16).to_uppercase()),
        format!("AIza{}", create_body(35)),
        format!("hf_{}", create_body(34)),
        format!("npm_{}", create_body(36)),
        format!("pypi-AgE{}", create_body(150)),
        format!("eyJhbGciOiJIUzI1NiJ9.eyJ{}.{}", create_body(60), create_body(43)),
    ]
}

/// Returns the lines of a private key, with its header and footer.
fn generate_key_lines() -> Vec<String> {
    let format_delimiter = |word| format!("-----{word} RSA PRIVATE {}-----", "KEY");
    let body =
        (0..5).map(|seed| format!("{}+/{}", generate_body(seed, 30), generate_body(!seed, 32)));
    [format_delimiter("BEGIN")].into_iter().chain(body).chain([format_delimiter("END")]).collect()
}

/// Fails if `text` has any 12 consecutive bytes of the last 16 of `secret`.
#[track_caller]
fn assert_hidden(text: &[u8], secret: &str) {
    for window in secret.as_bytes()[secret.len() - 16..].windows(12) {
        let text_for_display = String::from_utf8_lossy(text);
        assert!(memchr::memmem::find(text, window).is_none(), "{secret} in {text_for_display}");
    }
}
