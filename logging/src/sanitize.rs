//! Makes text safe to log: no secret, no control character, and a bounded length.

use std::sync::{PoisonError, RwLock};

use alibi_schemas::text::{escape_control_characters, truncate_text};

const MAX_LINE_LENGTH: usize = 4096;
/// Masking a shorter value would also mask unrelated text, and so reveal the value by its position.
const MIN_SECRET_BYTES: usize = 4;

/// Longest first, so that a secret that contains another is masked completely.
static SECRETS: RwLock<Vec<String>> = RwLock::new(Vec::new());

/// Masks `secret` in each later log line of this process. Tokens of known formats and logins in
/// URLs are masked without registration.
pub fn register_secret(secret: &str) {
    let mut secrets = SECRETS.write().unwrap_or_else(PoisonError::into_inner);
    // A child's output is logged line by line, and a `Debug` field is escaped.
    for line in secret.lines().filter(|line| line.len() >= MIN_SECRET_BYTES) {
        let quoted_line = format!("{line:?}");
        secrets.extend([line.to_owned(), quoted_line[1..quoted_line.len() - 1].to_owned()]);
    }
    secrets.sort_by(|left, right| right.len().cmp(&left.len()).then_with(|| left.cmp(right)));
    secrets.dedup();
}

pub(crate) fn sanitize_line(line: &str) -> String {
    let mut masked_line = line.to_owned();
    for secret in SECRETS.read().unwrap_or_else(PoisonError::into_inner).iter() {
        masked_line = masked_line.replace(secret, "***");
    }
    escape_control_characters(&truncate_text(&alibi_secrets::redact(&masked_line), MAX_LINE_LENGTH))
        .into_owned()
}
