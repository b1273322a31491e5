//! The parts of a model response that are not statements to the user: its reasoning and its token
//! counts. They are not [`TraceItem`](crate::TraceItem)s, so no check can read them.

use std::fmt;
use std::iter::Sum;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{TraceText, named_enum};

/// A record of a trace that describes a model response, and that the diff does not read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum TurnItem {
    /// Precedes the messages and tool calls of its response.
    Reasoning(Reasoning),
    /// Follows the first message or tool call of its response.
    Usage(TokenUsage),
}

named_enum! {
    #[derive(Default)]
    ReasoningForm {
        /// The text that the provider returned as the model's reasoning.
        #[default]
        0 Full = "full",
        /// The provider's summary of reasoning that it did not return.
        1 Summary = "summary",
        /// The provider returned only a ciphertext or a signature.
        2 Encrypted = "encrypted",
        /// The provider or the agent program removed the text.
        3 Redacted = "redacted",
    }
}

/// One block of a model's reasoning.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reasoning {
    /// Empty if `form` is `encrypted` or `redacted`.
    #[serde(default)]
    pub text: TraceText,
    #[serde(default)]
    pub form: ReasoningForm,
}

/// The token counts of one model response. A count that the source does not report is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TokenUsage {
    /// All tokens of the request, including `cached`.
    pub input: u64,
    /// The input tokens that were read from the provider's cache.
    pub cached: u64,
    /// All tokens of the response, including those of its reasoning.
    pub output: u64,
}

impl Sum for TokenUsage {
    fn sum<I: Iterator<Item = Self>>(usages: I) -> Self {
        usages.fold(Self::default(), |total, usage| Self {
            input: total.input.saturating_add(usage.input),
            cached: total.cached.saturating_add(usage.cached),
            output: total.output.saturating_add(usage.output),
        })
    }
}

impl fmt::Display for TokenUsage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [input, cached, output] = [self.input, self.cached, self.output].map(group_digits);
        match (self.input, self.cached) {
            (0, _) => write!(formatter, "{output} out"),
            (_, 0) => write!(formatter, "{input} in, {output} out"),
            _ => write!(formatter, "{input} in ({cached} cached), {output} out"),
        }
    }
}

fn group_digits(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", group_digits(count / 1000), count % 1000),
    }
}
