//! The random tokens that the sandbox receives instead of secrets.

use std::ops::RangeInclusive;

/// Prefixes that clients use to validate a token or to select a header. Longer prefixes are first.
const TOKEN_PREFIXES: &str = "sk-ant-api03- sk-ant-oat01- sk-ant-admin01- sk-ant- sk-proj- \
    sk-svcacct- sk-or-v1- sk- sk_live_ sk_test_ rk_live_ rk_test_ github_pat_ ghp_ gho_ ghs_ ghu_ \
    glpat- xoxb- xoxp- xapp- xai- gsk_ hf_ npm_ pypi- AIza ya29.";
const PLACEHOLDER_MARKER: &str = "alibi";
const BASE32_ALPHABET: &[u8; 32] = b"abcdefghijklmnopqrstuvwxyz234567";
const RANDOM_LENGTH_RANGE: RangeInclusive<usize> = 24..=128;
/// With the marker, this is too short for secret scanners to take it for a real signature.
const JWT_RANDOM_LENGTH: usize = 14;

/// Returns whether `value` is a placeholder of any run, possibly truncated.
pub fn is_placeholder(value: &str) -> bool {
    let unprefixed_value = &value[measure_public_prefix(value)..];
    let random_part = unprefixed_value.strip_prefix(PLACEHOLDER_MARKER).unwrap_or_default();
    random_part.len() >= RANDOM_LENGTH_RANGE.start() / 2
        && random_part.bytes().all(|byte| BASE32_ALPHABET.contains(&byte))
}

/// The result needs no escaping, and reveals only the well-known prefix and the approximate length
/// of `secret`.
pub fn generate_placeholder(secret: &str) -> Result<String, getrandom::Error> {
    let prefix = find_token_prefix(secret);
    let random_length = secret
        .len()
        .saturating_sub(prefix.len() + PLACEHOLDER_MARKER.len())
        .clamp(*RANDOM_LENGTH_RANGE.start(), *RANDOM_LENGTH_RANGE.end());
    Ok(format!("{prefix}{}", generate_marked_text(random_length)?))
}

/// Returns a new placeholder in the form of the earlier `placeholder`.
pub fn renew_placeholder(placeholder: &str) -> Result<String, getrandom::Error> {
    match &placeholder[..measure_public_prefix(placeholder)] {
        prefix if prefix.starts_with("eyJ") => Ok(format!("{prefix}{}", generate_jwt_signature()?)),
        _ => generate_placeholder(placeholder),
    }
}

/// Returns the last part of a placeholder that has the form of a JWT.
pub fn generate_jwt_signature() -> Result<String, getrandom::Error> {
    generate_marked_text(JWT_RANDOM_LENGTH)
}

fn generate_marked_text(random_length: usize) -> Result<String, getrandom::Error> {
    let mut random_bytes = vec![0; random_length];
    getrandom::fill(&mut random_bytes)?;
    let random_part: String = random_bytes
        .iter()
        .map(|byte| char::from(BASE32_ALPHABET[usize::from(byte % 32)]))
        .collect();
    Ok(format!("{PLACEHOLDER_MARKER}{random_part}"))
}

/// Returns the length of a well-known prefix of `token`, or of everything before a JWT's signature.
pub fn measure_public_prefix(token: &str) -> usize {
    match token.rfind('.') {
        Some(index) if token.starts_with("eyJ") && token.matches('.').count() == 2 => index + 1,
        _ => find_token_prefix(token).len(),
    }
}

fn find_token_prefix(value: &str) -> &'static str {
    TOKEN_PREFIXES.split(' ').find(|prefix| value.starts_with(prefix)).unwrap_or("")
}
