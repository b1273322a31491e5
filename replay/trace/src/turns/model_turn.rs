use alibi_schemas::{Reasoning, ReasoningForm, TokenUsage};

/// The reasoning and token counts of one model response.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ModelTurn {
    pub reasoning: Vec<Reasoning>,
    pub usage: Option<TokenUsage>,
}

/// A turn with its position among the items of one trace.
#[derive(Clone, Debug, Default)]
pub struct ParsedTurn {
    pub turn: ModelTurn,
    /// The number of items that precede the response.
    pub start_index: usize,
    /// The indexes of the response's messages and tool calls.
    pub item_indexes: Vec<usize>,
}

impl ModelTurn {
    pub fn is_empty(&self) -> bool {
        self.reasoning.is_empty() && self.usage.is_none()
    }

    pub fn has_reasoning_text(&self) -> bool {
        self.reasoning.iter().any(|block| !block.text.is_empty())
    }

    /// Joins the blocks, with a placeholder for each that has no text. `None` without a block.
    pub fn format_reasoning(&self) -> Option<String> {
        let texts = self.reasoning.iter().map(|block| match block.form {
            ReasoningForm::Full | ReasoningForm::Summary => block.text.trim(),
            ReasoningForm::Encrypted => "[encrypted reasoning]",
            ReasoningForm::Redacted => "[redacted reasoning]",
        });
        (!self.reasoning.is_empty()).then(|| texts.collect::<Vec<_>>().join("\n\n"))
    }
}
