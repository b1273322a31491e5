//! Aider's chat history, a Markdown file. A line starts with `####` if the user entered it, and
//! with `>` if Aider printed it. All other lines are the model's.

use alibi_schemas::{MessageRole, ToolCall};
use serde_json::Value;

use crate::builder::{CallStatus, TraceBuilder};

const HEADER_PREFIX: &str = "# aider chat started at ";
/// Aider appends a Markdown line break to its own lines and the user's, but not to the model's.
const LINE_BREAK: &str = "  ";

#[derive(Default)]
pub struct AiderParser {
    /// The role and lines of the message that the next line can continue.
    message: Option<(MessageRole, String)>,
    /// This is `false` if an editor has removed trailing whitespace from the file.
    has_line_breaks: bool,
    /// The current line continues one of Aider's own messages, in which only the first has a `>`.
    is_in_notice: bool,
    /// Whether Aider has asked to run the commands of the latest response.
    has_command_prompt: bool,
}

impl AiderParser {
    pub fn is_header(line: &str) -> bool {
        line.starts_with(HEADER_PREFIX)
    }

    /// `line` has no line terminator.
    pub fn parse_line(&mut self, line: &str, builder: &mut TraceBuilder) {
        let has_line_break = line.ends_with(LINE_BREAK);
        let is_in_response = matches!(self.message, Some((MessageRole::Assistant, _)));
        // A response can have its own quotations and headings.
        let can_be_marked = has_line_break || !self.has_line_breaks || !is_in_response;
        if Self::is_header(line) {
            self.flush_message(builder);
            self.is_in_notice = false;
        } else if can_be_marked && let Some(input) = line.strip_prefix("#### ") {
            self.has_command_prompt = false;
            self.is_in_notice = false;
            self.parse_user_line(input.trim_end(), builder);
        } else if self.is_in_notice {
            self.is_in_notice = !has_line_break;
        } else if can_be_marked && let Some(notice) = line.strip_prefix('>') {
            self.flush_message(builder);
            self.has_line_breaks |= has_line_break;
            self.is_in_notice = self.has_line_breaks && !has_line_break;
            self.parse_notice(notice.trim(), builder);
        } else if is_in_response || !line.trim().is_empty() {
            self.append_line(MessageRole::Assistant, line, builder);
        } else {
            self.flush_message(builder);
        }
    }

    pub fn flush_message(&mut self, builder: &mut TraceBuilder) {
        if let Some((role, text)) = self.message.take() {
            builder.add_message(role, text.trim());
        }
    }

    fn append_line(&mut self, role: MessageRole, line: &str, builder: &mut TraceBuilder) {
        if self.message.as_ref().is_some_and(|(current_role, _)| *current_role != role) {
            self.flush_message(builder);
        }
        self.message.get_or_insert((role, String::new())).1.extend([line, "\n"]);
    }

    fn parse_user_line(&mut self, input: &str, builder: &mut TraceBuilder) {
        let is_first_line = !matches!(self.message, Some((MessageRole::User, _)));
        self.append_line(MessageRole::User, input, builder);
        let command = match input.split_once(' ') {
            _ if input.starts_with('!') => &input[1..],
            Some(("/run" | "/test", command)) => command,
            Some(("/git", _)) => &input[1..],
            _ => return,
        };
        if is_first_line {
            self.flush_message(builder);
            add_command(command, builder);
        }
    }

    fn parse_notice(&mut self, notice: &str, builder: &mut TraceBuilder) {
        let edited_path = notice
            .strip_prefix("Applied edit to ")
            .or_else(|| notice.strip_prefix("Creating empty file "));
        if let Some(path) = edited_path {
            let call = ToolCall { edits: vec![path.into()], ..create_call("edit") };
            add_call(call, CallStatus::from_success(true), builder);
        } else if notice.starts_with("Run shell command") {
            self.has_command_prompt = true;
        } else if self.has_command_prompt
            && let Some(command) = notice.strip_prefix("Running ")
        {
            add_command(command, builder);
        } else if let Some(url) = notice.strip_prefix("Scraping ") {
            let fetches = vec![url.trim_suffix("...").into()];
            add_call(ToolCall { fetches, ..create_call("fetch") }, CallStatus::UNKNOWN, builder);
        } else if notice.starts_with("Commit ") {
            builder.add_message(MessageRole::System, notice);
        }
    }
}

fn create_call(tool: &str) -> ToolCall {
    ToolCall { tool: tool.into(), ..ToolCall::default() }
}

/// The history has neither the output nor the exit code of a command.
fn add_command(command: &str, builder: &mut TraceBuilder) {
    let call = ToolCall { command: Some(command.trim().into()), ..create_call("shell") };
    add_call(call, CallStatus::UNKNOWN, builder);
}

fn add_call(call: ToolCall, status: CallStatus, builder: &mut TraceBuilder) {
    let call_id = builder.resolve_call_id(&Value::Null);
    builder.add_parsed_call(&call_id, call, ());
    builder.add_result(&call_id, status, String::new());
}
