//! Groups a trace's reasoning, token counts, messages and calls by model response.

use std::collections::{HashMap, HashSet};

use alibi_schemas::{MessageRole, Reasoning, ReasoningForm, TokenUsage, TraceItem};
use serde_json::Value;

use super::model_turn::ParsedTurn;
use super::reasoning::{ReasoningPart, parse_reasoning_block, parse_reasoning_fields};
use super::usage::parse_usage;
use crate::json::as_list;
use crate::read_options::ReadOptions;
use crate::text_store::store_text;

/// The default collector is disabled: it parses and stores nothing.
///
/// A turn with a response id lasts until the next id or user message. Without ids, a turn also ends
/// at its first tool result.
#[derive(Default)]
pub struct TurnCollector {
    is_enabled: bool,
    max_text_bytes: usize,
    turns: Vec<ParsedTurn>,
    current_turn: Option<CurrentTurn>,
    indexes_by_response_id: HashMap<String, usize>,
    /// The turn index, form and text hash of each block. Several formats repeat their records.
    seen_blocks: HashSet<(usize, Option<ReasoningForm>, blake3::Hash)>,
    item_count: usize,
}

#[derive(Clone, Copy)]
struct CurrentTurn {
    index: usize,
    has_response_id: bool,
    /// A closed turn accepts only its token counts.
    is_open: bool,
}

impl TurnCollector {
    pub fn new(options: ReadOptions) -> Self {
        let max_text_bytes = options.max_reasoning_bytes.unwrap_or(usize::MAX);
        Self { is_enabled: options.reads_turns, max_text_bytes, ..Self::default() }
    }

    /// Starts or resumes the turn of `response_id`. Does nothing unless that is a string.
    pub fn select_turn(&mut self, response_id: &Value) {
        let Some(response_id) = response_id.as_str().filter(|_| self.is_enabled) else { return };
        let known_index = self.indexes_by_response_id.get(response_id).copied();
        let index = known_index.unwrap_or_else(|| self.push_turn());
        self.indexes_by_response_id.insert(response_id.into(), index);
        self.current_turn = Some(CurrentTurn { index, has_response_id: true, is_open: true });
    }

    pub fn close_turn(&mut self) {
        if let Some(current_turn) = &mut self.current_turn {
            current_turn.is_open = false;
        }
    }

    fn push_turn(&mut self) -> usize {
        // The streamed blocks of the previous turn are complete now.
        for block in self.turns.last_mut().into_iter().flat_map(|last| &mut last.turn.reasoning) {
            store_text(&mut block.text);
        }
        let index = self.turns.len();
        self.turns.push(ParsedTurn { start_index: self.item_count, ..ParsedTurn::default() });
        self.current_turn = Some(CurrentTurn { index, has_response_id: false, is_open: true });
        index
    }

    /// Returns the index of the open turn, which it creates if there is none.
    fn open_turn(&mut self) -> usize {
        match self.current_turn {
            Some(CurrentTurn { index, is_open: true, .. }) => index,
            _ => self.push_turn(),
        }
    }

    /// Must be called for each item of the trace, in order.
    pub fn add_item(&mut self, item: &TraceItem) {
        if !self.is_enabled {
            return;
        }
        let role = match item {
            TraceItem::Message(message) => message.role,
            TraceItem::ToolCall(_) => MessageRole::Assistant,
            TraceItem::ToolResult(_) | TraceItem::Compaction(_) => MessageRole::System,
        };
        match role {
            MessageRole::Assistant => {
                let index = self.open_turn();
                self.turns[index].item_indexes.push(self.item_count);
            }
            MessageRole::System if self.current_turn.is_some_and(|turn| turn.has_response_id) => {}
            MessageRole::System | MessageRole::User => self.close_turn(),
        }
        self.item_count += 1;
    }

    /// Adds a complete block, unless the turn already has it.
    pub fn add_reasoning(&mut self, form: ReasoningForm, text: &str) {
        let is_hidden = matches!(form, ReasoningForm::Encrypted | ReasoningForm::Redacted);
        if !self.is_enabled || !is_hidden && text.trim().is_empty() {
            return;
        }
        let text = if is_hidden { "" } else { text };
        let index = self.open_turn();
        let text_hash = blake3::hash(text.trim().as_bytes());
        if self.seen_blocks.insert((index, is_hidden.then_some(form), text_hash)) {
            let mut text = text[..text.floor_char_boundary(self.max_text_bytes)].into();
            store_text(&mut text);
            self.turns[index].turn.reasoning.push(Reasoning { text, form });
        }
    }

    /// Appends a streamed `delta` to the turn's last block, if that has the same `form`.
    pub fn append_reasoning(&mut self, form: ReasoningForm, delta: &str) {
        if !self.is_enabled || delta.is_empty() {
            return self.add_reasoning(form, delta);
        }
        let index = self.open_turn();
        let blocks = &mut self.turns[index].turn.reasoning;
        match blocks.last_mut() {
            Some(block) if block.form == form && block.text.len() >= self.max_text_bytes => {}
            Some(block) if block.form == form => block.text.push_str(delta),
            _ => blocks.push(Reasoning { text: delta.into(), form }),
        }
    }

    /// Adds the reasoning among `blocks`, which is a content block or an array of them.
    pub fn add_blocks(&mut self, blocks: &Value) {
        for block in as_list(blocks) {
            self.add_parts(block, parse_reasoning_block, Self::add_reasoning);
        }
    }

    /// Adds the reasoning that a chat `message` has in fields other than its content.
    pub fn add_message_fields(&mut self, message: &Value) {
        self.add_parts(message, parse_reasoning_fields, Self::add_reasoning);
    }

    /// Appends the reasoning in a streamed `delta` of a content block or a chat message.
    pub fn append_delta(&mut self, delta: &Value) {
        self.add_parts(delta, parse_reasoning_block, Self::append_reasoning);
        self.add_parts(delta, parse_reasoning_fields, Self::append_reasoning);
    }

    fn add_parts(
        &mut self,
        value: &Value,
        parse_parts: fn(&Value) -> Vec<ReasoningPart<'_>>,
        add_part: fn(&mut Self, ReasoningForm, &str),
    ) {
        if self.is_enabled {
            for (form, text) in parse_parts(value) {
                add_part(self, form, text);
            }
        }
    }

    /// Adds the token counts in `usage` to the latest turn. A turn with a response id can report
    /// them repeatedly, as running totals.
    pub fn add_usage(&mut self, usage: &Value) {
        let Some(usage) = self.is_enabled.then(|| parse_usage(usage)).flatten() else { return };
        let index = match self.current_turn {
            Some(turn) if turn.has_response_id || self.turns[turn.index].turn.usage.is_none() => {
                turn.index
            }
            _ => self.push_turn(),
        };
        let total = self.turns[index].turn.usage.get_or_insert_default();
        *total = TokenUsage {
            input: total.input.max(usage.input),
            cached: total.cached.max(usage.cached),
            output: total.output.max(usage.output),
        };
    }

    pub fn count_records(&self) -> usize {
        self.turns.len().max(self.seen_blocks.len())
    }

    /// Returns the turns that have reasoning or token counts.
    pub fn finish(mut self) -> Vec<ParsedTurn> {
        for ParsedTurn { turn, .. } in &mut self.turns {
            // A signature beside a text is the ciphertext of the same reasoning.
            if turn.has_reasoning_text() {
                turn.reasoning.retain(|block| block.form != ReasoningForm::Encrypted);
            }
        }
        self.turns.retain(|parsed_turn| !parsed_turn.turn.is_empty());
        self.turns
    }
}
