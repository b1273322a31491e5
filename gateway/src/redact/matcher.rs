//! Finds complete and partial secrets, in each encoding in which a server is likely to echo them.

use std::collections::BTreeSet;
use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind, BuildError};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use hyper::HeaderMap;
use hyper::header::HeaderValue;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::placeholder::measure_public_prefix;

pub(super) const MASK_BYTE: u8 = b'*';
/// Masking confirms a guess to the sandbox, so each masked substring must be too long to guess.
const MIN_SUBSTRING_LENGTH: usize = 10;
/// The characters of an anchor that are not public. The sandbox can learn these from a server that
/// echoes the secret slowly, and fewer would match other text by coincidence.
const MIN_ANCHOR_LENGTH: usize = 4;
const MAX_ANCHOR_LENGTH: usize = 6;
const MIN_ANCHOR_PREFIX_LENGTH: usize = 3;
const QUERY_ESCAPE_SET: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Percent-encodes `value` as the gateway does when it injects a secret into a query string.
pub fn encode_query_value(value: &str) -> String {
    utf8_percent_encode(value, QUERY_ESCAPE_SET).to_string()
}

/// Matches case-insensitively.
pub(super) struct SecretMatcher {
    /// The complete encodings, followed by their substrings.
    automaton: AhoCorasick,
    complete_pattern_count: usize,
    /// The encodings of each result of [`find_anchor`].
    anchors: BTreeSet<String>,
    anchor_automaton: AhoCorasick,
    /// Indexed by byte value: whether the byte is common in tokens, or occurs in a pattern.
    is_token_byte: [bool; 256],
}

impl SecretMatcher {
    pub fn new(secrets: &[&str]) -> Result<Self, BuildError> {
        let encodings: Vec<_> = secrets.iter().flat_map(|secret| list_encodings(secret)).collect();
        let substrings: BTreeSet<_> =
            encodings.iter().flat_map(|text| list_substrings(text)).collect();
        let patterns: BTreeSet<_> = encodings.into_iter().flat_map(list_escaped_forms).collect();
        let anchor_encodings =
            secrets.iter().flat_map(|secret| list_encodings(find_anchor(secret)));
        let anchors: BTreeSet<_> = anchor_encodings.flat_map(list_escaped_forms).collect();

        let mut is_token_byte = [false; 256];
        let common_bytes = (b'a'..=b'z').chain(b'A'..=b'Z').chain(*b"0123456789-._~+/=%\\");
        for byte in common_bytes.chain(patterns.iter().flat_map(|pattern| pattern.bytes())) {
            is_token_byte[usize::from(byte)] = true;
        }
        let mut builder = AhoCorasick::builder();
        builder.ascii_case_insensitive(true);
        Ok(Self {
            automaton: builder.build(patterns.iter().chain(substrings.difference(&patterns)))?,
            complete_pattern_count: patterns.len(),
            anchor_automaton: builder
                .kind(AhoCorasickKind::ContiguousNFA.into())
                .build(&anchors)?,
            anchors,
            is_token_byte,
        })
    }

    pub fn max_pattern_length(&self) -> usize {
        self.automaton.max_pattern_len()
    }

    pub fn find_secrets(&self, bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
        self.automaton.find_overlapping_iter(bytes).map(|secret_match| secret_match.range())
    }

    /// Returns the token at the end of `bytes`, up to the length that could start a secret.
    pub fn find_trailing_token<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        let candidates = bytes.iter().rev().take(self.max_pattern_length() - 1);
        let length = candidates.take_while(|byte| self.is_token_byte[usize::from(**byte)]).count();
        &bytes[bytes.len() - length..]
    }

    /// Returns the length of the end of `token` that starts with an anchor, unless that is a complete
    /// secret.
    ///
    /// The bytes after the anchor are not compared. Otherwise the sandbox could make a server echo
    /// guesses, and use the result as a byte-by-byte oracle.
    pub fn measure_partial_secret(&self, token: &[u8]) -> Option<usize> {
        let complete_matches = (self.automaton.find_overlapping_iter(token))
            .filter(|secret_match| secret_match.pattern().as_usize() < self.complete_pattern_count);
        let remainder =
            &token[complete_matches.map(|secret_match| secret_match.end()).max().unwrap_or(0)..];
        Some(remainder.len() - self.anchor_automaton.find(remainder)?.start())
    }

    /// Returns whether `token` ends with the first characters of an anchor.
    pub fn ends_with_anchor_prefix(&self, token: &[u8]) -> bool {
        self.anchors.iter().any(|anchor| {
            (MIN_ANCHOR_PREFIX_LENGTH..anchor.len())
                .any(|length| token.ends_with(&anchor.as_bytes()[..length]))
        })
    }

    /// Returns a masked copy of `bytes`, or `None` if they contain no secret.
    pub fn mask_bytes(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let mut masked_bytes = None;
        for range in self.find_secrets(bytes) {
            masked_bytes.get_or_insert_with(|| bytes.to_vec())[range].fill(MASK_BYTE);
        }
        masked_bytes
    }

    /// Masks header values, and removes each header whose name contains a secret. Returns whether
    /// `headers` changed.
    pub fn mask_headers(&self, headers: &mut HeaderMap) -> bool {
        let matching_names: Vec<_> =
            headers.keys().filter(|name| self.automaton.is_match(name.as_str())).cloned().collect();
        let mut has_match = !matching_names.is_empty();
        for name in matching_names {
            headers.remove(name);
        }
        for value in headers.values_mut() {
            if let Some(masked_bytes) = self.mask_bytes(value.as_bytes()) {
                *value =
                    HeaderValue::try_from(masked_bytes).unwrap_or(HeaderValue::from_static("*"));
                has_match = true;
            }
        }
        has_match
    }
}

fn list_encodings(secret: &str) -> Vec<String> {
    let json_escaped = secret.replace('\\', r"\\").replace('"', "\\\"");
    let mut encodings = vec![secret.to_owned(), json_escaped];
    // Inside a longer text, such as Basic credentials, base64 has three possible alignments. The
    // first and last characters also depend on the adjacent bytes, so they are omitted.
    for offset in 0..3_usize {
        let padded_secret = [&[0, 0][..offset], secret.as_bytes()].concat();
        let stable_range = (offset * 8).div_ceil(6)..padded_secret.len() * 8 / 6;
        for engine in [STANDARD_NO_PAD, URL_SAFE_NO_PAD] {
            encodings.push(engine.encode(&padded_secret)[stable_range.clone()].to_owned());
        }
    }
    encodings
}

/// The substrings between punctuation characters are the same under any escaping scheme.
fn list_substrings(encoding: &str) -> impl Iterator<Item = String> {
    let is_punctuation =
        |character: char| !character.is_ascii_alphanumeric() && !"-_".contains(character);
    encoding
        .split(is_punctuation)
        .filter(|substring| substring.len() >= MIN_SUBSTRING_LENGTH)
        .map(String::from)
}

/// Returns the start of `secret` that identifies it: its public part and a few more characters.
fn find_anchor(secret: &str) -> &str {
    let public_length = measure_public_prefix(secret);
    let private_length =
        ((secret.len() - public_length) / 3).clamp(MIN_ANCHOR_LENGTH, MAX_ANCHOR_LENGTH);
    secret.get(..public_length + private_length).unwrap_or(secret)
}

fn list_escaped_forms(text: String) -> [String; 5] {
    let query_encoded = encode_query_value(&text);
    let path_encoded = query_encoded.replace("%2F", "/");
    let form_encoded = form_urlencoded::byte_serialize(text.as_bytes()).collect();
    [query_encoded, form_encoded, path_encoded, text.replace('/', r"\/"), text]
}
