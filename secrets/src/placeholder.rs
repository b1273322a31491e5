//! Creates and recognises the placeholders that replace tokens.
//!
//! A placeholder is `MASKED_` and hex digits of a hash of the bytes that it replaces. The token's
//! prefix is preserved: `ghp_MASKED_3f9c…`. No placeholder character needs escaping in any syntax.

use memchr::memmem;

use crate::encoding::ContentEncoding;

pub const PLACEHOLDER_PREFIX: &[u8] = b"MASKED_";
/// The length of the shortest token body, which is that of an AWS key id.
pub const MIN_PLACEHOLDER_LENGTH: usize = 16;

/// Returns a placeholder with the length of `secret`, which is at least [`MIN_PLACEHOLDER_LENGTH`].
pub fn create_placeholder(secret: &[u8]) -> Vec<u8> {
    let mut digest = vec![0; secret.len() - PLACEHOLDER_PREFIX.len()];
    let mut hasher = blake3::Hasher::new_derive_key("alibi token placeholder");
    hasher.update(secret).finalize_xof().fill(&mut digest);
    let digits = digest.iter().map(|byte| b"0123456789abcdef"[usize::from(byte % 16)]);
    PLACEHOLDER_PREFIX.iter().copied().chain(digits).collect()
}

/// Returns the offset of each placeholder in `text`.
pub fn find_placeholders(text: &[u8]) -> impl Iterator<Item = usize> {
    memmem::find_iter(text, PLACEHOLDER_PREFIX).filter(|start| {
        text.get(start + PLACEHOLDER_PREFIX.len()..start + MIN_PLACEHOLDER_LENGTH).is_some_and(
            |digits| digits.iter().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f')),
        )
    })
}

/// Returns whether `content` has a placeholder in the format that
/// [`mask_tokens`](crate::mask_tokens) writes.
pub fn contains_placeholder(content: &[u8]) -> bool {
    find_placeholders(&ContentEncoding::detect(content).narrow_content(content)).next().is_some()
}

/// Returns whether `text` is a gateway placeholder: a real prefix such as `sk-ant-api03-`, followed
/// by `alibi` and lowercase base32.
pub fn is_gateway_placeholder(text: &[u8]) -> bool {
    const MIN_LENGTH: usize = 17;
    memmem::find(text, b"alibi").is_some_and(|index| {
        index <= "sk-ant-admin01-".len()
            && text.len() - index >= MIN_LENGTH
            && text[index..].iter().all(|byte| matches!(byte, b'a'..=b'z' | b'2'..=b'7'))
    })
}
