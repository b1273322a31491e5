//! Builds a [`ParsedTrace`] for any format: deduplicates items and pairs calls with results.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::{BuildHasher, Hash, RandomState};

use alibi_schemas::path::resolve_path;
use alibi_schemas::{
    Compaction, MessageRole, ReasoningForm, Timestamp, ToolCall, ToolResult, TraceItem,
    TraceMessage, WORKSPACE,
};
use alibi_secrets::redact_and_truncate;
use serde_json::Value;

use crate::call_audit::find_call_ids;
use crate::json::{as_str, parse_embedded_json, parse_integer};
use crate::parsed_trace::{LocatedItem, ParsedTrace};
use crate::read_options::ReadOptions;
use crate::script_scope::ScriptScope;
use crate::text_store::store_item_texts;
use crate::tools::{find_session_name, lacks_command, parse_tool_call};
use crate::turns::{TurnCollector, split_inline_reasoning};

/// Qwen Code calls a tool that was loaded on demand through this one.
const DISPATCH_TOOL_NAME: &str = "tool_call";
const PI_SCRIPT_TOOL_NAME: &str = "codemode";
const MAX_UNKNOWN_TYPE_COUNT: usize = 1000;
const MAX_UNKNOWN_TYPE_LENGTH: usize = 120;

/// A *raw id* is a call id as the file has it, and may be reused. A *unique id* is the id of the
/// call in the built trace.
#[derive(Default)]
pub struct TraceBuilder {
    pub trace: ParsedTrace,
    pub turns: TurnCollector,
    max_output_bytes: Option<usize>,
    pub context: RecordContext,
    /// The file offset at which the current record ends.
    pub record_end_offset: u64,
    pub counts: ParseCounts,
    /// The raw ids of the calls that the audit found and that were not read with their record.
    audited_ids: HashSet<String>,
    /// The unique ids of the shell calls whose input has no known command field.
    commandless_ids: HashSet<String>,
    hasher: RandomState,
    seen_hashes: HashSet<u64>,
    /// Unique ids by raw id and the hash of the call's input.
    unique_ids: HashMap<(String, u64), String>,
    /// For each raw id, the unique id of the latest call that used it.
    latest_unique_ids: HashMap<String, String>,
    /// Indexes into `trace.items` by unique id.
    call_indexes: HashMap<String, usize>,
    result_indexes: HashMap<String, usize>,
    /// Unique ids by tool name, for results that have no call id.
    pending_ids_by_tool: HashMap<String, VecDeque<String>>,
    /// For each session name, the unique id of the call that started its command.
    session_call_ids: HashMap<String, String>,
}

/// Running totals, which show what a parser did with one record.
#[derive(Clone, Copy, Default)]
pub struct ParseCounts {
    /// Includes duplicates.
    call_count: usize,
    pub unknown_value_count: usize,
}

/// Values that apply to every item of the current record.
#[derive(Default)]
pub struct RecordContext {
    pub time: Option<Timestamp>,
    pub cwd: Option<String>,
    pub is_subagent: bool,
    pub deduplication: CallDeduplication,
    /// Any call in the record is a copy of a call elsewhere, or is not part of the conversation.
    pub has_only_copies: bool,
}

/// The rule for when a call that reuses a raw id is a duplicate. Some models give every call the
/// same id.
#[derive(Clone, Copy, Default)]
pub enum CallDeduplication {
    #[default]
    ByIdAndInput,
    ById,
    Disabled,
}

/// The outcome of a call according to the trace.
#[derive(Clone, Copy, PartialEq)]
pub struct CallStatus {
    pub exit_code: Option<i32>,
    pub success: Option<bool>,
}

impl CallStatus {
    pub const UNKNOWN: Self = Self { exit_code: None, success: None };

    pub fn from_success(is_success: bool) -> Self {
        Self { exit_code: None, success: Some(is_success) }
    }

    /// A negative `exit_code` is unknown: agents write one when they have none, as after a timeout.
    pub fn from_exit_code(exit_code: i64) -> Self {
        match i32::try_from(exit_code) {
            Ok(code @ 0..) => Self { exit_code: Some(code), success: Some(code == 0) },
            _ => Self::UNKNOWN,
        }
    }

    /// Parses a JSON `field` that contains an exit code.
    pub fn from_exit_code_field(field: &Value) -> Option<Self> {
        parse_integer(field).map(Self::from_exit_code)
    }

    /// Parses the exit code at the start of `text`.
    pub fn from_exit_code_prefix(text: &str) -> Option<Self> {
        let is_delimiter = |character: char| character != '-' && !character.is_ascii_digit();
        let digits = text.trim_start().split(is_delimiter).next()?;
        digits.parse().ok().map(Self::from_exit_code)
    }

    /// Parses the exit code that follows `label` in the last line of `output`.
    pub fn from_last_line(output: &str, label: &str) -> Option<Self> {
        let last_line = output.trim_end().lines().next_back()?;
        Self::from_exit_code_prefix(last_line.rsplit_once(label)?.1)
    }
}

impl TraceBuilder {
    pub fn new(options: ReadOptions) -> Self {
        let turns = TurnCollector::new(options);
        Self { turns, max_output_bytes: options.max_output_bytes, ..Self::default() }
    }

    /// The last item's texts are stored only now, because a streamed message can grow.
    fn store_last_item(&mut self) {
        if let Some(last_item) = self.trace.items.last_mut() {
            store_item_texts(&mut last_item.item);
        }
    }

    fn push_item(&mut self, item: TraceItem) {
        self.store_last_item();
        self.turns.add_item(&item);
        self.trace.items.push(LocatedItem { item, end_offset: self.record_end_offset });
    }

    pub fn count_unknown_record(&mut self, record_type: &str) {
        self.counts.unknown_value_count += 1;
        let mut key = redact_and_truncate(record_type, MAX_UNKNOWN_TYPE_LENGTH).into_owned();
        let counts = &mut self.trace.unknown_record_counts;
        if counts.len() >= MAX_UNKNOWN_TYPE_COUNT && !counts.contains_key(&key) {
            key = "record of another type".into();
        }
        *counts.entry(key).or_default() += 1;
    }

    /// Notes the calls in `record` that were not read. `previous_counts` is the value of
    /// `self.counts` before `record` was parsed.
    pub fn audit_record(&mut self, record: &Value, previous_counts: ParseCounts) {
        if self.context.has_only_copies {
            return;
        }
        let has_unknown_value =
            self.counts.unknown_value_count > previous_counts.unknown_value_count;
        let read_count = self.counts.call_count - previous_counts.call_count;
        let call_ids = find_call_ids(record, has_unknown_value);
        let unread_count = call_ids.len().saturating_sub(read_count);
        let unread_ids = call_ids
            .into_iter()
            .filter(|call_id| call_id.is_none_or(|id| !self.latest_unique_ids.contains_key(id)));
        for call_id in unread_ids.take(unread_count) {
            match call_id {
                // A later record can add the call.
                Some(call_id) => _ = self.audited_ids.insert(call_id.into()),
                None => self.trace.unread_call_count += 1,
            }
        }
    }

    /// Returns the trace, with its final number of unread calls.
    pub fn finish(mut self) -> ParsedTrace {
        self.store_last_item();
        // A model can also send invalid input, but then the call fails without an exit code.
        let result_indexes =
            self.commandless_ids.iter().filter_map(|id| self.result_indexes.get(id));
        let executed_indexes = result_indexes.filter(|item_index| {
            matches!(
                &self.trace.items[**item_index].item,
                TraceItem::ToolResult(result) if result.exit_code.is_some() || result.success == Some(true)
            )
        });
        self.trace.unread_call_count += executed_indexes.count();
        // Otherwise a result with no call means that the trace starts in the middle of a session.
        if self.counts.unknown_value_count > 0 {
            let result_ids = self.result_indexes.into_keys();
            self.audited_ids.extend(result_ids.filter(|id| !self.call_indexes.contains_key(id)));
        }
        let unread_ids =
            self.audited_ids.iter().filter(|id| !self.latest_unique_ids.contains_key(*id));
        self.trace.unread_call_count += unread_ids.count();
        self.trace.turns = self.turns.finish();
        self.trace
    }

    /// Marks `key` as seen. Returns `true` if this is its first occurrence.
    pub fn mark_seen(&mut self, key: impl Hash) -> bool {
        self.seen_hashes.insert(self.hasher.hash_one(key))
    }

    /// Adds a message unless `text` is blank. Inline reasoning is not part of the message.
    pub fn add_message(&mut self, role: MessageRole, mut text: &str) {
        if role == MessageRole::Assistant
            && let Some((reasoning, remainder)) = split_inline_reasoning(text)
        {
            self.turns.add_reasoning(ReasoningForm::Full, reasoning);
            text = remainder;
        }
        if !text.trim().is_empty() {
            self.push_item(TraceItem::Message(TraceMessage {
                role,
                text: text.into(),
                time: self.context.time,
                subagent: self.context.is_subagent,
            }));
        }
    }

    /// Adds a message unless it has already been added with the same non-null `record_id`.
    pub fn add_unique_message(&mut self, record_id: &Value, role: MessageRole, text: &str) {
        if record_id.is_null() || self.mark_seen((record_id, role, text)) {
            self.add_message(role, text);
        }
    }

    pub fn add_compaction(&mut self) {
        self.push_item(TraceItem::Compaction(Compaction { time: self.context.time }));
    }

    /// Returns `id_field` if it is a non-empty string, and otherwise a generated sequential id.
    pub fn resolve_call_id(&mut self, id_field: &Value) -> String {
        if let Some(raw_id) = id_field.as_str().filter(|raw_id| !raw_id.is_empty()) {
            return raw_id.into();
        }
        self.trace.has_local_ids = true;
        format!("call-{}", self.call_indexes.len() + 1)
    }

    /// Adds a call from the `tool` name and `input` that the model sent.
    pub fn add_call(&mut self, raw_id: &str, tool: &str, input: &Value) {
        let input = parse_embedded_json(input);
        let (tool, input) = match input["name"].as_str() {
            Some(name) if tool == DISPATCH_TOOL_NAME => {
                (name, parse_embedded_json(&input["arguments"]))
            }
            _ => (tool, Cow::Borrowed(&*input)),
        };
        if tool == PI_SCRIPT_TOOL_NAME {
            let scope = ScriptScope::from_pi_source(as_str(input.get("code").unwrap_or(&input)));
            self.trace.scripts.push((raw_id.into(), scope.into()));
        }
        let mut call = parse_tool_call(tool, &input);
        call.continues =
            find_session_name(&call, &input).and_then(|name| self.find_session_call_id(&name));
        let is_commandless = lacks_command(&call, &input);
        self.add_parsed_call(raw_id, call, &*input);
        if is_commandless && !self.is_command_call(raw_id) {
            self.commandless_ids.insert(self.get_unique_id(raw_id));
        }
    }

    /// Adds `call` unless it is a duplicate. `input` is only hashed, for that comparison.
    pub fn add_parsed_call(&mut self, raw_id: &str, mut call: ToolCall, input: impl Hash) {
        self.counts.call_count += 1;
        let call_key = (raw_id.to_owned(), self.hasher.hash_one((&call.tool, input)));
        let original_id = match self.context.deduplication {
            CallDeduplication::ByIdAndInput => self.unique_ids.get(&call_key),
            CallDeduplication::ById => self.latest_unique_ids.get(raw_id),
            CallDeduplication::Disabled => None,
        };
        if let Some(original_id) = original_id.cloned() {
            self.unique_ids.insert(call_key, original_id.clone());
            self.latest_unique_ids.insert(raw_id.into(), original_id);
            return;
        }

        call.id = raw_id.into();
        while self.call_indexes.contains_key(&call.id) {
            call.id = format!("{}#{}", call.id, self.call_indexes.len() + 1);
        }
        call.cwd = match call.cwd {
            Some(cwd) if !cwd.starts_with('/') && !cwd.contains(':') => {
                Some(resolve_path(self.context.cwd.as_deref().unwrap_or(WORKSPACE), &cwd))
            }
            cwd => cwd.or_else(|| self.context.cwd.clone()),
        };
        call.time = call.time.or(self.context.time);
        call.subagent |= self.context.is_subagent;
        self.unique_ids.insert(call_key, call.id.clone());
        self.latest_unique_ids.insert(raw_id.into(), call.id.clone());
        self.call_indexes.insert(call.id.clone(), self.trace.items.len());
        self.pending_ids_by_tool.entry(call.tool.clone()).or_default().push_back(call.id.clone());
        self.push_item(TraceItem::ToolCall(call));
    }

    fn get_unique_id(&self, raw_id: &str) -> String {
        self.latest_unique_ids.get(raw_id).map_or(raw_id, String::as_str).into()
    }

    pub fn find_call(&self, raw_id: &str) -> Option<&ToolCall> {
        let item_index = *self.call_indexes.get(&self.get_unique_id(raw_id))?;
        match &self.trace.items[item_index].item {
            TraceItem::ToolCall(call) => Some(call),
            _ => None,
        }
    }

    pub fn is_command_call(&self, raw_id: &str) -> bool {
        self.find_call(raw_id).is_some_and(|call| call.command.is_some())
    }

    /// Dequeues the id of the oldest call of `tool` that has no result.
    pub fn pop_pending_call_id(&mut self, tool: &str) -> Option<String> {
        let pending_ids = self.pending_ids_by_tool.get_mut(tool)?;
        std::iter::from_fn(|| pending_ids.pop_front())
            .find(|unique_id| !self.result_indexes.contains_key(unique_id))
    }

    /// Records that the command of call `raw_id` is still running, and that later records refer to
    /// it as `session_name`.
    pub fn register_session(&mut self, session_name: &str, raw_id: &str) {
        let continued_id = self.find_call(raw_id).and_then(|call| call.continues.clone());
        let unique_id = continued_id.unwrap_or_else(|| self.get_unique_id(raw_id));
        self.session_call_ids.insert(session_name.into(), unique_id);
    }

    pub fn find_session_call_id(&self, session_name: &str) -> Option<String> {
        self.session_call_ids.get(session_name).cloned()
    }

    /// Adds the result of call `raw_id`. A second result can only fill in an unknown status.
    pub fn add_result(&mut self, raw_id: &str, status: CallStatus, mut output: String) {
        if let Some(continued_id) = self.find_call(raw_id).and_then(|call| call.continues.clone()) {
            self.update_unknown_status(&continued_id, status);
        }
        let unique_id = self.get_unique_id(raw_id);
        if self.result_indexes.contains_key(&unique_id) {
            self.update_unknown_status(&unique_id, status);
            return;
        }
        if let Some(max_bytes) = self.max_output_bytes.filter(|limit| *limit < output.len()) {
            // A new allocation, because shrinking in place would fragment the heap.
            output = output[..output.floor_char_boundary(max_bytes)].to_owned();
        }
        self.result_indexes.insert(unique_id.clone(), self.trace.items.len());
        self.push_item(TraceItem::ToolResult(ToolResult {
            id: unique_id,
            exit_code: status.exit_code,
            success: status.success,
            output: output.into(),
            time: self.context.time,
        }));
    }

    /// Sets the status of an existing result if it is unknown and `status` has an exit code.
    pub fn update_unknown_status(&mut self, unique_id: &str, status: CallStatus) {
        if status.exit_code.is_some()
            && let Some(&item_index) = self.result_indexes.get(unique_id)
            && let TraceItem::ToolResult(result) = &mut self.trace.items[item_index].item
            && result.exit_code.is_none()
            && result.success.is_none()
        {
            result.exit_code = status.exit_code;
            result.success = status.success;
        }
    }
}
