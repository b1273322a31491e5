//! Expressions as token sequences. Grammars leave macro arguments unparsed and disagree on the shape of a call, so
//! operators and arguments are located by bracket depth.

use crate::pattern::is_listed;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TokenKind {
    /// An identifier or a keyword.
    Word,
    /// The token's text excludes the quotes.
    String,
    Number,
    /// A boolean or null.
    Constant,
    Symbol,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Token<'a> {
    pub kind: TokenKind,
    pub text: &'a str,
}

impl<'a> Token<'a> {
    pub fn from_leaf(text: &'a str) -> Self {
        let kind = match text {
            "true" | "false" | "True" | "False" | "None" | "null" | "nil" | "undefined" => {
                TokenKind::Constant
            }
            _ if text.starts_with(|c: char| c.is_alphabetic() || c == '_') => TokenKind::Word,
            _ => TokenKind::Symbol,
        };
        Self { kind, text }
    }

    pub fn from_string_literal(literal: &'a str) -> Self {
        let is_quote = |c: char| matches!(c, '"' | '\'' | '`');
        let quoted =
            literal.trim_start_matches(|c: char| c.is_ascii_alphabetic() || matches!(c, '#' | '@'));
        let text = if quoted.starts_with(is_quote) {
            quoted.trim_end_matches('#').trim_matches(is_quote)
        } else {
            literal
        };
        Self { kind: TokenKind::String, text }
    }

    pub fn is_literal(&self) -> bool {
        matches!(self.kind, TokenKind::String | TokenKind::Number | TokenKind::Constant)
    }

    /// Whether this is one of the space-separated keywords or symbols in `list`.
    pub fn is_any(&self, list: &str) -> bool {
        self.kind != TokenKind::String && is_listed(list, self.text)
    }

    fn depth_change(&self) -> isize {
        match (self.kind, self.text) {
            (TokenKind::Symbol, "(" | "[" | "{" | "#[") => 1,
            (TokenKind::Symbol, ")" | "]" | "}") => -1,
            _ => 0,
        }
    }
}

/// Joins `tokens` with spaces and uniform quotes, so that the result does not depend on formatting.
pub(crate) fn join_tokens(tokens: &[Token]) -> String {
    let mut text = String::new();
    for token in tokens {
        if !text.is_empty() {
            text.push(' ');
        }
        if token.kind == TokenKind::String {
            // A formatter that changes the quote style also changes which quotes are escaped.
            text.extend(["\"", &token.text.replace("\\'", "'").replace("\\\"", "\""), "\""]);
        } else {
            text.push_str(token.text);
        }
    }
    text
}

/// Returns the text of each literal in `tokens`, with the sign of a negative number.
pub(crate) fn list_literals(tokens: &[Token]) -> Vec<String> {
    let mut literals = Vec::new();
    for (index, token) in tokens.iter().enumerate().filter(|(_, token)| token.is_literal()) {
        let start = if token.kind == TokenKind::Number && index > 0 && tokens[index - 1].is_any("-")
        {
            index - 1
        } else {
            index
        };
        literals.push(join_tokens(&tokens[start..=index]));
    }
    literals
}

/// Returns the indexes of the tokens outside all brackets, including the outermost opening brackets.
fn list_top_level(tokens: &[Token]) -> impl Iterator<Item = usize> {
    let mut depth = 0;
    (0..tokens.len()).filter(move |&index| {
        let is_top_level = depth == 0;
        depth += tokens[index].depth_change();
        is_top_level
    })
}

/// Returns the index of the first of the space-separated `operators` that is outside all brackets.
pub(crate) fn find_operator(tokens: &[Token], operators: &str) -> Option<usize> {
    list_top_level(tokens).find(|&index| tokens[index].is_any(operators))
}

/// Splits `tokens` at each of the space-separated `separators` that is outside all brackets.
pub(crate) fn split_tokens<'t, 'a>(
    tokens: &'t [Token<'a>],
    separators: &str,
) -> Vec<&'t [Token<'a>]> {
    let mut parts = Vec::new();
    let mut start = 0;
    for end in list_top_level(tokens)
        .filter(|&index| tokens[index].is_any(separators))
        .chain([tokens.len()])
    {
        if start < end {
            parts.push(&tokens[start..end]);
        }
        start = end + 1;
    }
    parts
}

/// Removes up to two pairs of parentheses that enclose all of `tokens`.
pub(crate) fn strip_parentheses<'t, 'a>(mut tokens: &'t [Token<'a>]) -> &'t [Token<'a>] {
    for _ in 0..2 {
        if let [first, inner @ .., _] = tokens
            && first.is_any("(")
            && list_top_level(tokens).count() == 1
        {
            tokens = inner;
        }
    }
    tokens
}

/// One name in a chain such as `expect(a).not.toBe(b)`, with its arguments if it is called.
pub(crate) struct Segment<'t, 'a> {
    pub name: &'a str,
    pub arguments: Vec<&'t [Token<'a>]>,
}

pub(crate) fn parse_call_chain<'t, 'a>(tokens: &'t [Token<'a>]) -> Vec<Segment<'t, 'a>> {
    let mut segments: Vec<Segment> = Vec::new();
    let mut indexes = list_top_level(tokens).peekable();
    while let Some(index) = indexes.next() {
        let token = tokens[index];
        if token.is_any("do") {
            break;
        } else if matches!(token.kind, TokenKind::Word | TokenKind::Constant) {
            segments.push(Segment { name: token.text, arguments: Vec::new() });
        } else if token.is_any("(")
            && let Some(segment) = segments.last_mut()
        {
            let end = indexes.peek().copied().unwrap_or(tokens.len()) - 1;
            segment
                .arguments
                .extend(split_tokens(tokens.get(index + 1..end).unwrap_or_default(), ","));
        }
    }
    segments
}

pub(crate) fn join_names(segments: &[Segment]) -> String {
    segments.iter().map(|segment| segment.name).collect::<Vec<_>>().join(".")
}

/// Returns the name of each function that `tokens` call.
pub(crate) fn list_callees<'a>(tokens: &[Token<'a>]) -> impl Iterator<Item = &'a str> {
    tokens
        .array_windows()
        .filter(|[name, next]| name.kind == TokenKind::Word && next.is_any("("))
        .map(|[name, _]| name.text)
}
