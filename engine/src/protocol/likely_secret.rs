use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

const MAX_LISTED_COUNT: usize = 10;

/// A variable, file or token in a checkpoint that is probably a secret. It never has the value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LikelySecret {
    /// The name that `--allow-secret` matches: a variable name, a file path, or `token:` and a
    /// fingerprint.
    pub name: String,
    /// The secret's kind and location, for display.
    #[serde(rename = "what")]
    pub description: String,
    /// The fingerprints of the tokens that it contains.
    #[serde(rename = "tokens")]
    pub(crate) token_fingerprints: BTreeSet<String>,
}

impl LikelySecret {
    /// Returns whether one of `patterns` equals its name, or matches it as a glob.
    pub(crate) fn matches_any(&self, patterns: &[String]) -> bool {
        patterns.iter().any(|pattern| {
            *pattern == self.name
                || glob::Pattern::new(pattern).is_ok_and(|glob| glob.matches(&self.name))
        })
    }

    pub(crate) fn format_list(secrets: &[Self]) -> String {
        let mut items = Vec::new();
        for secret in secrets.iter().take(MAX_LISTED_COUNT) {
            items.push(format!("{} ({})", secret.name, secret.description));
        }
        if secrets.len() > MAX_LISTED_COUNT {
            items.push("and more".into());
        }
        items.join(", ")
    }
}
