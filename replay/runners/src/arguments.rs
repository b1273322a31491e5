//! Splits a tool's arguments into options and operands.

use crate::table::Tool;

#[derive(Clone, Copy)]
pub struct ParsedOption<'a> {
    /// The argument as it was written, with any attached value.
    pub word: &'a str,
    pub name: &'a str,
    pub value: Option<&'a str>,
}

#[derive(Clone, Copy)]
pub struct Operand<'a> {
    pub word: &'a str,
    /// Whether it follows an option that the table does not list, whose value it may be.
    pub is_ambiguous: bool,
}

#[derive(Default)]
pub struct ParsedArguments<'a> {
    pub options: Vec<ParsedOption<'a>>,
    pub operands: Vec<Operand<'a>>,
}

/// Parsing continues after `--`, because cargo and npm pass the remainder to the test runner.
pub fn parse_arguments<'a>(tool: &Tool, arguments: &'a [String]) -> ParsedArguments<'a> {
    let takes_value =
        |name: &str| tool.value_options.contains(name) || tool.selector_options.contains(name);
    let mut parsed = ParsedArguments::default();
    let mut is_after_unlisted_option = false;
    let mut words = arguments.iter().map(String::as_str);
    while let Some(word) = words.next() {
        let is_ambiguous = std::mem::take(&mut is_after_unlisted_option);
        if word == "--" {
            continue;
        }
        // `+nightly` selects a Rust toolchain.
        if !word.starts_with(['-', '+']) {
            parsed.operands.push(Operand { word, is_ambiguous });
            continue;
        }
        let (name, value) = if takes_value(word) {
            (word, words.next())
        } else if let Some((name, value)) = word.split_once('=') {
            (name, Some(value))
        } else if let Some((name, value)) = word.split_at_checked(2)
            && takes_value(name)
        {
            (name, Some(value))
        } else {
            is_after_unlisted_option = tool.has_unlisted_options && word.starts_with("--");
            (word, None)
        };
        parsed.options.push(ParsedOption { word, name, value });
    }
    parsed
}
