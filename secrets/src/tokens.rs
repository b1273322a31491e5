//! Finds the tokens of well-known services by their format.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, Input, MatchKind};
use memchr::memmem;
use regex::bytes::Regex;

use crate::formats::{
    AWS_KEY_ID_PREFIXES, BASE64, BASE64_URL, LengthRule, TOKEN_FORMATS, TokenFormat,
};
use crate::pattern::compile_regex;
use crate::placeholder::{PLACEHOLDER_PREFIX, is_gateway_placeholder};
use crate::private_key;
use crate::token_match::TokenMatch;

/// Limit on one run of token characters. It keeps the search linear, and lets a stream be searched
/// in overlapping windows.
const MAX_RUN_BYTES: usize = 16 << 10;
const AWS_SECRET_KEY_LENGTH: usize = 40;

/// The kind of token that a matched literal can be part of.
#[derive(Clone, Copy)]
enum AnchorKind {
    Prefix(&'static TokenFormat),
    JwtPayload,
    PrivateKeyHeader,
    AwsSecretKeyName,
}

static ANCHORS: LazyLock<(AhoCorasick, Vec<AnchorKind>)> = LazyLock::new(|| {
    let prefixes = TOKEN_FORMATS.iter().flat_map(|format| {
        format.prefixes.iter().map(move |prefix| (*prefix, AnchorKind::Prefix(format)))
    });
    let aws_names = ["SECRET_ACCESS_KEY", "secret_access_key", "ecretAccessKey"];
    let (literals, anchors): (Vec<_>, Vec<_>) = prefixes
        .chain([(".eyJ", AnchorKind::JwtPayload), ("PRIVATE KEY", AnchorKind::PrivateKeyHeader)])
        .chain(aws_names.map(|name| (name, AnchorKind::AwsSecretKeyName)))
        .unzip();
    let searcher = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(literals);
    (searcher.expect("the literals are few and short"), anchors)
});

/// Returns the tokens in ASCII-compatible `bytes`, in order. Placeholders, whether the gateway's or
/// those of [`mask_tokens`](crate::mask_tokens), are not tokens.
pub fn find_tokens(bytes: &[u8]) -> impl Iterator<Item = TokenMatch> {
    search_tokens(bytes, false)
}

/// With `includes_truncated`, also returns tokens that are truncated.
pub(crate) fn search_tokens(
    bytes: &[u8],
    includes_truncated: bool,
) -> impl Iterator<Item = TokenMatch> {
    let (searcher, anchors) = &*ANCHORS;
    let mut offset = 0;
    std::iter::from_fn(move || {
        loop {
            let anchor_match = searcher.find(Input::new(bytes).range(offset..))?;
            let token = match anchors[anchor_match.pattern()] {
                AnchorKind::Prefix(format) => {
                    parse_prefixed_token(bytes, anchor_match.range(), format).or_else(|| {
                        includes_truncated
                            .then(|| parse_truncated_token(bytes, anchor_match.range(), format))?
                    })
                }
                AnchorKind::JwtPayload => parse_jwt(bytes, anchor_match.range()),
                AnchorKind::PrivateKeyHeader => {
                    private_key::parse_private_key(bytes, anchor_match.range())
                }
                AnchorKind::AwsSecretKeyName => find_aws_secret_key(bytes, anchor_match.end())
                    .map(|key| TokenMatch::new(key.clone(), vec![key])),
            };
            offset = token.as_ref().map_or(anchor_match.end(), |token| token.range.end);
            if token.is_some() {
                return token;
            }
        }
    })
}

fn is_in_alphabet(byte: u8, punctuation: &[u8]) -> bool {
    byte.is_ascii_alphanumeric() || punctuation.contains(&byte)
}

/// Returns the run of letters, digits and `punctuation` at `start`, up to `max_length` or a
/// placeholder.
fn find_run(bytes: &[u8], start: usize, punctuation: &[u8], max_length: usize) -> Range<usize> {
    let remainder = &bytes[start..];
    let is_in_run = |index: &usize| {
        is_in_alphabet(remainder[*index], punctuation)
            && !remainder[*index..].starts_with(PLACEHOLDER_PREFIX)
    };
    start..start + (0..remainder.len().min(max_length)).take_while(is_in_run).count()
}

fn parse_prefixed_token(
    bytes: &[u8],
    prefix: Range<usize>,
    format: &TokenFormat,
) -> Option<TokenMatch> {
    // A candidate is validated from its first bytes, so that rejecting it takes constant time.
    let body_start = &bytes[find_run(bytes, prefix.end, format.punctuation, format.min_length + 1)];
    if body_start.len() < format.min_length
        || format.length_rule == LengthRule::Exact && body_start.len() > format.min_length
        || body_start.ends_with(b"EXAMPLE")
        || is_gateway_placeholder(body_start)
    {
        return None;
    }
    let is_aws_key_id = format.prefixes == AWS_KEY_ID_PREFIXES;
    if is_aws_key_id && body_start.iter().any(u8::is_ascii_lowercase) {
        return None;
    }
    if format.is_ambiguous && !is_word_start(bytes, prefix.start) {
        // Base64 data has mixed case too, and can contain any four-letter prefix by chance.
        let has_mixed_case = body_start.iter().any(u8::is_ascii_uppercase)
            && body_start.iter().any(u8::is_ascii_lowercase);
        let prefix_text = &bytes[prefix.clone()];
        if prefix_text != b"AKIA" && (!has_mixed_case || prefix_text == b"AIza") {
            return None;
        }
    }

    let body = find_run(bytes, prefix.end, format.punctuation, MAX_RUN_BYTES);
    let secret_key = is_aws_key_id.then(|| find_aws_secret_key(bytes, body.end)).flatten();
    let head = prefix.start..prefix.end + format.min_length;
    let token = TokenMatch::new(head, [body].into_iter().chain(secret_key.clone()).collect());
    Some(TokenMatch {
        has_variable_length: format.length_rule == LengthRule::Variable || secret_key.is_some(),
        ..token
    })
}

fn parse_truncated_token(
    bytes: &[u8],
    prefix: Range<usize>,
    format: &TokenFormat,
) -> Option<TokenMatch> {
    const MIN_TRUNCATED_LENGTH: usize = 8;
    let body = find_run(bytes, prefix.end, format.punctuation, format.min_length);
    let text = &bytes[body.clone()];
    let has_ellipsis = ["…", "..."].iter().any(|end| bytes[body.end..].starts_with(end.as_bytes()));
    let is_token = (MIN_TRUNCATED_LENGTH..format.min_length).contains(&text.len())
        && (has_ellipsis || !format.is_ambiguous)
        && text.iter().any(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase())
        && !is_gateway_placeholder(text);
    is_token.then(|| TokenMatch {
        is_truncated: true,
        ..TokenMatch::new(prefix.start..body.end, vec![body])
    })
}

/// Returns whether no letter or digit precedes `index`, other than the end of an escape sequence.
fn is_word_start(bytes: &[u8], index: usize) -> bool {
    static TRAILING_ESCAPE_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        compile_regex(r"(?-u)(\\[a-z0]|(%|\\x|\\u00)[[:xdigit:]]{2}|\[[0-9;]*[mK])\z")
    });
    let preceding_bytes = &bytes[index.saturating_sub(24)..index];
    !preceding_bytes.last().is_some_and(u8::is_ascii_alphanumeric)
        || TRAILING_ESCAPE_PATTERN.is_match(preceding_bytes)
}

/// An AWS secret access key has no prefix. It is recognised after its setting's name or its key id,
/// either of which ends at `offset`.
fn find_aws_secret_key(bytes: &[u8], offset: usize) -> Option<Range<usize>> {
    let is_separator = |byte: &&u8| b" \t\"'\\=:,;".contains(byte);
    let separator_length = bytes[offset..].iter().take(32).take_while(is_separator).count();
    let key_range = find_run(bytes, offset + separator_length, BASE64, AWS_SECRET_KEY_LENGTH + 1);
    let text = &bytes[key_range.clone()];
    let is_key = text.len() == AWS_SECRET_KEY_LENGTH
        && text.iter().any(u8::is_ascii_uppercase)
        && !text.ends_with(b"EXAMPLEKEY")
        && bytes[key_range.start - 1] != b'\\';
    is_key.then_some(key_range)
}

/// `anchor` is the dot after the header and the start of the payload. Searching for that, rather
/// than for the header, visits each run of characters a bounded number of times.
fn parse_jwt(bytes: &[u8], anchor: Range<usize>) -> Option<TokenMatch> {
    const MIN_PART_LENGTH: usize = 10;
    const MIN_SIGNATURE_LENGTH: usize = 20;
    let preceding_bytes = bytes[..anchor.start].iter().rev().take(MAX_RUN_BYTES);
    let run_start = anchor.start
        - preceding_bytes.take_while(|byte| is_in_alphabet(**byte, BASE64_URL)).count();
    let start = run_start + memmem::find(&bytes[run_start..anchor.start], b"eyJ")?;
    let payload = find_run(bytes, anchor.end, BASE64_URL, MAX_RUN_BYTES);
    if anchor.start - start < "eyJ".len() + MIN_PART_LENGTH
        || payload.len() < MIN_PART_LENGTH
        || bytes.get(payload.end) != Some(&b'.')
    {
        return None;
    }
    let signature = find_run(bytes, payload.end + 1, BASE64_URL, MAX_RUN_BYTES);
    let head = start..signature.start + MIN_SIGNATURE_LENGTH;
    (signature.len() >= MIN_SIGNATURE_LENGTH)
        .then(|| TokenMatch::new(head, vec![payload, signature]))
}
