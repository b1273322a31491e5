//! Static analysis of the calls that a code-mode script of Codex or Pi can make. No script is executed.

use alibi_schemas::ToolCall;
use alibi_schemas::path::file_name;
use regex::Regex;
use serde_json::{Value, json};

use crate::json::parse_json;
use crate::static_regex::compile_static_regex;
use crate::tools::parse_tool_call;

/// Bounds the cost of comparing each Codex action report with all of a script's pending calls.
const MAX_LITERAL_COUNT: usize = 1000;
/// Bounds the search for the literals that a command is concatenated from.
const MAX_COMPOSED_BYTES: usize = 16 << 10;

/// The calls that a script can make in addition to its literal calls.
#[derive(Debug, Default)]
pub struct ScriptScope {
    /// The script has a loop or a function, so a literal call can execute more than once.
    pub may_repeat: bool,
    computes_commands: bool,
    computes_patches: bool,
    /// The script's string literals, and the constant parts of its template literals.
    fragments: Vec<String>,
}

impl ScriptScope {
    /// Analyses the JavaScript `source` of a script.
    pub fn from_source(source: &str) -> Self {
        let code = get_literal_pattern().replace_all(source, " ");
        let has_indirect_call =
            compile_static_regex!(r"\b(eval|Function|globalThis)\b|\btools\s*([^.\s]|$)")
                .is_match(&code);
        let has_computed_call = |call_pattern: &Regex, literal_call_pattern: &Regex| {
            has_indirect_call
                || call_pattern.find_iter(source).count()
                    > literal_call_pattern.find_iter(source).count()
        };
        let mut scope = Self {
            may_repeat: compile_static_regex!(r"\b(for|while|function)\b|=>").is_match(&code),
            computes_commands: has_computed_call(
                compile_static_regex!(r"\btools\s*\.\s*(exec_command|\w*shell\w*)"),
                compile_static_regex!(
                    r#"(?s)\btools\.exec_command\(\s*\{\s*(\w+\s*:\s*[\w"'/]+\s*,\s*)*["']?cmd["']?\s*:\s*"#,
                    r#"("([^"\\]|\\.)*"|'([^'\\]|\\[^ux])*'|`[^`\\$]*`)\s*[,}]"#,
                ),
            ),
            computes_patches: has_computed_call(
                compile_static_regex!(r"\btools\s*\.\s*apply_patch"),
                compile_static_regex!(
                    r#"(?s)\btools\.apply_patch\(\s*("([^"\\]|\\.)*"|`[^`\\$]*`)\s*\)"#
                ),
            ),
            fragments: Vec::new(),
        };
        if scope.computes_commands || scope.computes_patches {
            scope.fragments = list_fragments(source);
        }
        scope
    }

    /// Analyses the `source` of a Pi script, whose calls are not extracted, so any can be computed.
    pub fn from_pi_source(source: &str) -> Self {
        Self { computes_commands: true, fragments: list_fragments(source), ..Self::default() }
    }

    /// Returns the id of the call that represents the script `script_id` itself.
    pub fn format_call_id(script_id: &str) -> String {
        format!("{script_id}.0")
    }

    /// Returns the id of the script that made `call_id`. A script's first call has the script's
    /// id, and each later call appends a dot and a number.
    pub fn get_script_id(call_id: &str) -> &str {
        let parts = call_id.rsplit_once('.').filter(|(_, suffix)| suffix.parse::<u32>().is_ok());
        parts.map_or(call_id, |(script_id, _)| script_id)
    }

    /// Returns whether the script constructs calls of the same kind as `call` at run time.
    pub fn may_compute(&self, call: &ToolCall) -> bool {
        // Codex also reports a command that runs `apply_patch` as a patch.
        self.computes_commands || self.computes_patches && call.command.is_none()
    }

    /// Returns whether the script's literals concatenate to the command of `call`, or contain the
    /// name of each of its files.
    pub fn can_compose(&self, call: &ToolCall) -> bool {
        let is_in_fragments = |path: &String| {
            self.fragments.iter().any(|fragment| fragment.contains(file_name(path)))
        };
        self.may_compute(call)
            && match &call.command {
                Some(command) => self.is_concatenation(command.as_bytes()),
                None => call.edits.iter().chain(&call.deletes).all(is_in_fragments),
            }
    }

    /// Returns whether `command` consists of `fragments`, digits, spaces, newlines and quotes.
    fn is_concatenation(&self, command: &[u8]) -> bool {
        if command.len() > MAX_COMPOSED_BYTES {
            return false;
        }
        let mut is_reachable = vec![false; command.len() + 1];
        is_reachable[0] = true;
        for (offset, byte) in command.iter().enumerate() {
            if !is_reachable[offset] {
                continue;
            }
            is_reachable[offset + 1] |= byte.is_ascii_digit() || b" \n'\"".contains(byte);
            for fragment in &self.fragments {
                if command[offset..].starts_with(fragment.as_bytes()) {
                    is_reachable[offset + fragment.len()] = true;
                }
            }
        }
        is_reachable[command.len()]
    }
}

/// Matches a line comment, or a string literal in the capture group `text`.
fn get_literal_pattern() -> &'static Regex {
    compile_static_regex!(
        r#"(?s)//[^\n]*|(?P<key>\b(?:cmd|command)["']?\s*:\s*)?"#,
        r#"(?P<text>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`(?:[^`\\]|\\.)*`)(?P<suffix>\s*:\s*|\s*\+)?"#,
    )
}

/// Returns the commands and patches that are string literals in `source`.
pub fn find_literal_calls(source: &str) -> Vec<ToolCall> {
    let mut calls = Vec::new();
    let mut follows_key = false;
    for literal in get_literal_pattern().captures_iter(source) {
        let suffix = literal.name("suffix").map_or("", |suffix| suffix.as_str().trim());
        let Some(text) = literal.name("text").and_then(|text| parse_literal(text.as_str())) else {
            follows_key = false;
            continue;
        };
        let is_command = follows_key || literal.name("key").is_some();
        follows_key = suffix == ":" && matches!(&*text, "cmd" | "command");
        if text.starts_with("*** Begin Patch") {
            calls.push(parse_tool_call("apply_patch", &text.into()));
        } else if is_command && suffix.is_empty() {
            calls.push(parse_tool_call("exec_command", &json!({"cmd": text})));
        }
        if calls.len() == MAX_LITERAL_COUNT {
            break;
        }
    }
    calls
}

/// Returns the name of each MCP or web search tool that `source` calls, once.
pub fn find_external_tools(source: &str) -> Vec<String> {
    let calls =
        compile_static_regex!(r"\btools\s*\.\s*(mcp__\w+|web__run)\b").captures_iter(source);
    let mut tools: Vec<_> = calls.take(MAX_LITERAL_COUNT).map(|call| call[1].to_owned()).collect();
    tools.sort_unstable();
    tools.dedup();
    tools
}

fn list_fragments(source: &str) -> Vec<String> {
    let mut fragments = Vec::new();
    for captures in get_literal_pattern().captures_iter(source) {
        let Some(literal) = captures.name("text") else { continue };
        let raw_content = &literal.as_str()[1..literal.len() - 1];
        match parse_literal(literal.as_str()) {
            // With `String.raw`, the value is the raw content.
            Some(text) => fragments.extend([text, raw_content.into()]),
            None => {
                let constant_parts = compile_static_regex!(r"\$\{[^}]*\}").split(raw_content);
                fragments.extend(constant_parts.map(unescape_text));
            }
        }
        if fragments.len() >= MAX_LITERAL_COUNT {
            break;
        }
    }
    fragments.dedup();
    fragments
}

/// Returns the value of a quoted `literal`, or `None` for a template literal with substitutions.
fn parse_literal(literal: &str) -> Option<String> {
    if literal.starts_with('`') && literal.contains("${") {
        return None;
    }
    match parse_json(literal) {
        Ok(Value::String(text)) => Some(text),
        _ => Some(unescape_text(&literal[1..literal.len() - 1])),
    }
}

fn unescape_text(text: &str) -> String {
    let mut characters = text.chars();
    let unescaped_characters = std::iter::from_fn(|| {
        Some(match characters.next()? {
            '\\' => match characters.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                escaped_character => escaped_character,
            },
            character => character,
        })
    });
    unescaped_characters.collect()
}
