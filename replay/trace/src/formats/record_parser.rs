use serde_json::Value;

use super::FormatParser;
use super::aider::AiderParser;
use super::atif::AtifParser;
use super::claude::ClaudeParser;
use super::codex::{CodexExecParser, CodexRolloutParser};
use super::copilot::CopilotParser;
use super::cursor::CursorParser;
use super::droid::DroidParser;
use super::gemini::{GeminiSessionParser, GeminiStreamParser};
use super::goose::GooseParser;
use super::kimi::{KimiCliParser, KimiCodeParser};
use super::mini_swe_agent::MiniSweAgentParser;
use super::native::NativeParser;
use super::opencode::OpenCodeParser;
use super::openhands::OpenHandsParser;
use super::pi::PiParser;
use super::qwen::QwenParser;
use super::spans::SpanParser;
use super::swe_agent::SweAgentParser;
use crate::builder::{RecordContext, TraceBuilder};
use crate::error::{MalformedLine, TraceError};
use crate::json::find_field;
use crate::limits::{MAX_ITEM_COUNT, TraceLimit};
use crate::parsed_trace::ParsedTrace;
use crate::read_options::ReadOptions;

/// The number of unknown records that can precede the first recognised record.
const MAX_LEADING_UNKNOWN_COUNT: usize = 10_000;
const MAX_MALFORMED_LINE_COUNT: usize = 10_000;

/// Dispatches each record of one trace to the first format that recognises it.
pub struct RecordParser {
    format_parsers: [Box<dyn FormatParser>; 20],
    aider_parser: AiderParser,
    builder: TraceBuilder,
    has_recognised_record: bool,
    unknown_record_count: usize,
}

impl RecordParser {
    pub fn with_options(options: ReadOptions) -> Self {
        Self {
            // The parsers are ordered from the most to the least specific detection rule.
            format_parsers: [
                Box::new(QwenParser),
                Box::new(ClaudeParser::default()),
                Box::new(NativeParser),
                Box::new(CopilotParser::default()),
                Box::new(KimiCodeParser::default()),
                Box::new(KimiCliParser::default()),
                Box::new(GooseParser::default()),
                Box::new(PiParser::default()),
                Box::new(CursorParser),
                Box::new(DroidParser::default()),
                Box::new(OpenCodeParser::default()),
                Box::new(CodexExecParser::default()),
                Box::new(GeminiSessionParser::default()),
                Box::new(GeminiStreamParser::default()),
                Box::new(OpenHandsParser::default()),
                Box::new(AtifParser),
                Box::new(SpanParser),
                Box::new(SweAgentParser::default()),
                Box::new(CodexRolloutParser::default()),
                Box::new(MiniSweAgentParser::default()),
            ],
            aider_parser: AiderParser::default(),
            builder: TraceBuilder::new(options),
            has_recognised_record: false,
            unknown_record_count: 0,
        }
    }

    /// Returns `true` if a format recognised and parsed `record`.
    pub fn try_formats(&mut self, record: &Value) -> bool {
        for format_parser in &mut self.format_parsers {
            self.builder.context = RecordContext::default();
            if format_parser.parse_record(record, &mut self.builder) {
                self.has_recognised_record = true;
                return true;
            }
        }
        false
    }

    /// Parses `record`, which ends at `end_offset` in its file, or counts it as unknown.
    pub fn add_record(&mut self, record: &Value, end_offset: u64) -> Result<(), TraceError> {
        self.builder.record_end_offset = end_offset;
        let previous_counts = self.builder.counts;
        if !self.try_formats(record) {
            self.builder.context = RecordContext::default();
            let record_type = find_field(record, &["type", "kind"]).as_str();
            self.builder.count_unknown_record(record_type.unwrap_or("record with no type"));
            self.unknown_record_count += 1;
        }
        self.builder.audit_record(record, previous_counts);
        if !self.has_recognised_record && self.unknown_record_count > MAX_LEADING_UNKNOWN_COUNT {
            return Err(TraceError::UnknownFormat);
        }
        self.check_item_count()
    }

    /// Parses one `line` of an Aider chat history, which ends at `end_offset` in its file.
    pub fn add_aider_line(&mut self, line: &str, end_offset: u64) -> Result<(), TraceError> {
        self.has_recognised_record = true;
        self.builder.record_end_offset = end_offset;
        self.aider_parser.parse_line(line, &mut self.builder);
        self.check_item_count()
    }

    fn check_item_count(&self) -> Result<(), TraceError> {
        if self.builder.trace.items.len().max(self.builder.turns.count_records()) > MAX_ITEM_COUNT {
            return Err(TraceLimit::ItemCount.into());
        }
        Ok(())
    }

    pub fn add_malformed_line(&mut self, malformed_line: MalformedLine) -> Result<(), TraceError> {
        let malformed_lines = &mut self.builder.trace.malformed_lines;
        malformed_lines.push(malformed_line);
        if malformed_lines.len() > MAX_MALFORMED_LINE_COUNT {
            return Err(malformed_lines.swap_remove(0).into());
        }
        Ok(())
    }

    pub fn mark_truncated(&mut self) {
        self.builder.trace.is_truncated = true;
    }

    pub fn has_items(&self) -> bool {
        !self.builder.trace.items.is_empty()
    }

    /// Returns the trace, or the most specific error if no record was recognised.
    pub fn finish(mut self) -> Result<ParsedTrace, TraceError> {
        for format_parser in &mut self.format_parsers {
            format_parser.flush_items(&mut self.builder);
        }
        self.aider_parser.flush_message(&mut self.builder);
        let trace = self.builder.finish();
        match trace.malformed_lines.first() {
            _ if self.has_recognised_record => Ok(trace),
            Some(malformed_line) => Err(malformed_line.clone().into()),
            None if !trace.unknown_record_counts.is_empty() => Err(TraceError::UnknownFormat),
            None if trace.is_truncated => Err(TraceError::Truncated),
            None => Err(TraceError::Empty),
        }
    }
}
