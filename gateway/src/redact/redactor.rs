//! The handle through which every part of the gateway masks the run's secrets.

use std::borrow::Cow;
use std::sync::{Arc, Mutex};

use aho_corasick::BuildError;
use hyper::HeaderMap;

use super::matcher::SecretMatcher;
use crate::mutex::lock_mutex;

/// A renewed login replaces the matcher, also for the streams that are already open.
pub(super) type SharedMatcher = Arc<Mutex<Arc<SecretMatcher>>>;

/// Masks the run's secrets, and provides no way to read them.
#[derive(Clone)]
pub struct Redactor {
    /// `None` if the run has no secrets.
    pub(super) shared_matcher: Option<SharedMatcher>,
}

impl Redactor {
    pub fn from_secrets(secrets: &[&str]) -> Result<Self, BuildError> {
        let matcher = (!secrets.is_empty()).then(|| SecretMatcher::new(secrets)).transpose()?;
        Ok(Self { shared_matcher: matcher.map(|matcher| Arc::new(Mutex::new(matcher.into()))) })
    }

    /// Makes this redactor and its clones mask `secrets`. It has no effect on one that was created
    /// without secrets.
    pub fn replace_secrets(&self, secrets: &[&str]) -> Result<(), BuildError> {
        if let Some(shared_matcher) = &self.shared_matcher {
            *lock_mutex(shared_matcher) = SecretMatcher::new(secrets)?.into();
        }
        Ok(())
    }

    pub fn has_secrets(&self) -> bool {
        self.shared_matcher.is_some()
    }

    fn get_matcher(&self) -> Option<Arc<SecretMatcher>> {
        self.shared_matcher.as_ref().map(|shared_matcher| lock_mutex(shared_matcher).clone())
    }

    /// The length of the longest encoding of a secret.
    pub fn max_secret_bytes(&self) -> usize {
        self.get_matcher().map_or(0, |matcher| matcher.max_pattern_length())
    }

    pub fn redact_bytes<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let masked_bytes = self.get_matcher().and_then(|matcher| matcher.mask_bytes(bytes));
        masked_bytes.map_or(Cow::Borrowed(bytes), Cow::Owned)
    }

    /// Makes `text` safe to record, even if the sandbox has obtained a secret by other means.
    pub fn redact_text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.redact_bytes(text.as_bytes())).into()
    }

    /// Returns whether `headers` changed.
    pub fn redact_headers(&self, headers: &mut HeaderMap) -> bool {
        self.get_matcher().is_some_and(|matcher| matcher.mask_headers(headers))
    }
}
