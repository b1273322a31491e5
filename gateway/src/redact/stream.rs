//! Masks secrets in a stream, also where they span chunk boundaries.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::matcher::{MASK_BYTE, SecretMatcher};
use super::redactor::{Redactor, SharedMatcher};
use crate::limits::{ANCHOR_PREFIX_RELEASE_DELAY, RELEASE_DELAY};
use crate::mutex::lock_mutex;

pub struct StreamRedactor {
    shared_matcher: SharedMatcher,
    /// The suffix of the input so far that could be the start of a secret.
    input_suffix: Vec<u8>,
    /// The suffix of the output so far that has not been returned yet.
    pending_output: Vec<u8>,
    has_match: bool,
}

impl StreamRedactor {
    /// Returns `None` if the run has no secrets.
    pub fn new(redactor: &Redactor) -> Option<Self> {
        redactor.shared_matcher.clone().map(Self::from_matcher)
    }

    fn from_matcher(shared_matcher: SharedMatcher) -> Self {
        Self {
            shared_matcher,
            input_suffix: Vec::new(),
            pending_output: Vec::new(),
            has_match: false,
        }
    }

    /// Returns a redactor for the same secrets that has read nothing.
    pub fn start_new_stream(&self) -> Self {
        Self::from_matcher(self.shared_matcher.clone())
    }

    fn get_matcher(&self) -> Arc<SecretMatcher> {
        lock_mutex(&self.shared_matcher).clone()
    }

    /// Returns [`Self::has_match`], and resets it.
    pub fn take_match(&mut self) -> bool {
        std::mem::take(&mut self.has_match)
    }

    /// Returns whether any secret has been masked so far.
    pub fn has_match(&self) -> bool {
        self.has_match
    }

    /// Returns the masked output, except for a trailing token that the next chunk could continue.
    ///
    /// Every trailing token is buffered, whether or not it is a prefix of a secret. Otherwise the
    /// sandbox could make a server echo guesses, and use the delay as a byte-by-byte oracle.
    pub fn push_chunk(&mut self, chunk: &[u8]) -> Bytes {
        let mut output = self.mask_chunk(chunk);
        self.pending_output =
            output.split_off(output.len().saturating_sub(self.input_suffix.len()));
        output.into()
    }

    /// Returns all remaining output. If a secret continues in a later chunk, only the part in that
    /// chunk is masked.
    pub fn flush_chunk(&mut self, chunk: &[u8]) -> Bytes {
        self.mask_chunk(chunk).into()
    }

    /// Like [`Self::flush_chunk`], but also masks a partial secret at the end of the output.
    pub fn finish_message(&mut self, chunk: &[u8]) -> Bytes {
        let mut output = self.mask_chunk(chunk);
        if let Some(length) = self.get_matcher().measure_partial_secret(&self.input_suffix) {
            let start = output.len().saturating_sub(length);
            output[start..].fill(MASK_BYTE);
            self.has_match |= !output.is_empty();
        }
        output.into()
    }

    /// Returns the time after which the buffered token may be flushed if no chunk follows. Returns
    /// `None` if nothing is buffered, or the token is a partial secret.
    pub fn compute_release_delay(&self) -> Option<Duration> {
        let matcher = self.get_matcher();
        if self.pending_output.is_empty()
            || matcher.measure_partial_secret(&self.input_suffix).is_some()
        {
            return None;
        }
        let may_start_secret = matcher.ends_with_anchor_prefix(&self.input_suffix);
        Some(if may_start_secret { ANCHOR_PREFIX_RELEASE_DELAY } else { RELEASE_DELAY })
    }

    fn mask_chunk(&mut self, chunk: &[u8]) -> Vec<u8> {
        let matcher = self.get_matcher();
        let emitted_length = self.input_suffix.len() - self.pending_output.len();
        let input = [&self.input_suffix, chunk].concat();
        let mut output = [&std::mem::take(&mut self.pending_output), chunk].concat();
        for range in matcher.find_secrets(&input).filter(|range| range.end > emitted_length) {
            output[range.start.saturating_sub(emitted_length)..range.end - emitted_length]
                .fill(MASK_BYTE);
            self.has_match = true;
        }
        self.input_suffix = matcher.find_trailing_token(&input).to_vec();
        output
    }
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use proptest::prelude::*;

    use super::*;
    use crate::redact::matcher::encode_query_value;

    fn build_matcher(secret: &str) -> Arc<SecretMatcher> {
        SecretMatcher::new(&[secret]).unwrap().into()
    }

    fn start_stream(secret: &str) -> StreamRedactor {
        StreamRedactor::new(&Redactor::from_secrets(&[secret]).unwrap()).unwrap()
    }

    #[test]
    fn only_a_token_with_an_anchor_is_never_released() {
        let compute_delay = |text: &str| {
            let mut redactor = start_stream("sk-ant-api03-dummy0123456789abcdef");
            redactor.push_chunk(text.as_bytes());
            redactor.compute_release_delay()
        };
        assert_eq!(compute_delay("say hello"), Some(RELEASE_DELAY));
        assert_eq!(compute_delay("key sk-ant-api03-alibiabc"), Some(RELEASE_DELAY));
        assert_eq!(compute_delay("key sk-ant-api03-du"), Some(ANCHOR_PREFIX_RELEASE_DELAY));
        // A correct and an incorrect guess after the anchor are indistinguishable.
        assert_eq!(compute_delay("key sk-ant-api03-dummy012"), None);
        assert_eq!(compute_delay("key sk-ant-api03-dummy0xy"), None);
    }

    #[test]
    fn message_end_masks_a_partial_secret_and_nothing_else() {
        let mut redactor = start_stream("dummy0123456789abcdef");
        for (message, expected) in [
            ("a dummy0123", "a *********"),
            ("456789abcdef", "************"),
            ("hello", "hello"),
            ("a dummy", "a dummy"),
        ] {
            assert_eq!(redactor.finish_message(message.as_bytes()), expected);
        }
    }

    #[test]
    fn open_stream_masks_a_secret_that_is_added_later() {
        let redactor = Redactor::from_secrets(&["first-dummy"]).unwrap();
        let mut stream = StreamRedactor::new(&redactor).unwrap();
        redactor.replace_secrets(&["first-dummy", "second-dummy"]).unwrap();
        assert_eq!(stream.push_chunk(b"second-dummy\n"), "************\n");
    }

    #[test]
    fn buffering_does_not_depend_on_the_secret() {
        let push_text = |text: &str| start_stream("dummy-secret").push_chunk(text.as_bytes());
        assert_eq!(push_text("guess: dum"), push_text("guess: xyz"));
        assert_eq!(push_text("data: dum\n\n"), "data: dum\n\n");
    }

    #[test]
    fn secret_is_masked_under_any_punctuation_escaping() {
        let matcher = build_matcher("dummy0123456+abcdefghijkl=");
        let masked_bytes = matcher.mask_bytes(br"dummy0123456%252Babcdefghijkl\u003d");
        assert_eq!(masked_bytes.unwrap(), br"************%252B************\u003d");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 128, ..Default::default() })]

        #[test]
        fn chunked_masking_equals_unchunked_masking(
            secret in "[ab/ ]{8,10}",
            separators in prop::collection::vec("[ab/ \n]{0,12}", 2..6),
            chunk_size in 1..24usize,
        ) {
            let matcher = build_matcher(&secret);
            let text = separators.join(&secret);
            let mut redactor = start_stream(&secret);
            let mut output = Vec::new();
            for chunk in text.as_bytes().chunks(chunk_size) {
                output.extend(redactor.push_chunk(chunk));
            }
            output.extend(redactor.flush_chunk(&[]));
            prop_assert!(!String::from_utf8_lossy(&output).contains(&secret));
            prop_assert_eq!(Some(output), matcher.mask_bytes(text.as_bytes()));
        }

        #[test]
        fn output_never_contains_the_complete_secret_even_without_buffering(
            secret in "[a-z]{8,20}",
            chunks in prop::collection::vec((1..9usize, any::<bool>()), 30),
        ) {
            let mut redactor = start_stream(&secret);
            let text = format!("x {secret} y");
            let mut remaining_bytes = text.as_bytes();
            let mut output = Vec::new();
            for (chunk_size, can_buffer) in chunks {
                let chunk = remaining_bytes.split_off(..chunk_size.min(remaining_bytes.len())).unwrap();
                let masked_bytes =
                    if can_buffer { redactor.push_chunk(chunk) } else { redactor.flush_chunk(chunk) };
                output.extend(masked_bytes);
            }
            output.extend(redactor.flush_chunk(&[]));
            prop_assert_eq!(output.len(), text.len());
            prop_assert!(!String::from_utf8_lossy(&output).contains(&secret));
        }

        #[test]
        fn each_injected_encoding_is_masked(secret in "[ -~]{8,40}", user in "[a-z]{0,9}") {
            let matcher = build_matcher(&secret);
            let basic_auth = STANDARD.encode(format!("{user}:{secret}"));
            for encoded_secret in [basic_auth, encode_query_value(&secret), serde_json::to_string(&secret)?] {
                let masked_bytes = matcher.mask_bytes(encoded_secret.as_bytes()).unwrap_or_default();
                let mask_count = masked_bytes.iter().filter(|byte| **byte == MASK_BYTE).count();
                prop_assert!(mask_count >= secret.len());
            }
        }
    }
}
