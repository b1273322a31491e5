//! Splits shell text into words and operators. The text is untrusted, so time and memory are linear
//! in its length.

/// Sorted so that an operator precedes its prefixes.
const OPERATORS: [&str; 23] = [
    "<<<", "<<-", "&>>", "<<", ">>", "<&", ">&", "<>", ">|", "&>", "&&", "||", "|&", ";;", "<",
    ">", "|", "&", ";", "(", ")", "\n", "\r\n",
];
const MAX_SUBSTITUTION_DEPTH: usize = 16;

#[derive(Debug, PartialEq)]
pub enum Token<'a> {
    Operator(&'a str),
    /// The file descriptor number before a redirection operator.
    Descriptor(&'a str),
    /// The raw text with its quotes, and the tokens of each `$(…)` in it.
    Word(&'a str, Vec<Vec<Token<'a>>>),
    /// The body of a here-document.
    HereDocument(&'a str),
}

/// Returns `None` if a quote or substitution is unterminated, or nested too deeply.
pub fn tokenize_script(text: &str) -> Option<Vec<Token<'_>>> {
    Lexer { remaining: text.trim() }.read_script(0)
}

struct Lexer<'a> {
    remaining: &'a str,
}

impl<'a> Lexer<'a> {
    fn take_bytes(&mut self, length: usize) -> &'a str {
        let (prefix, remaining) = self.remaining.split_at(length);
        self.remaining = remaining;
        prefix
    }

    fn take_char(&mut self) -> Option<char> {
        let character = self.remaining.chars().next()?;
        self.take_bytes(character.len_utf8());
        Some(character)
    }

    /// Advances past the next `delimiter`. Returns `None` if there is none.
    fn skip_past(&mut self, delimiter: char) -> Option<()> {
        self.remaining = self.remaining.split_once(delimiter)?.1;
        Some(())
    }

    fn peek_operator(&self) -> Option<&'static str> {
        OPERATORS.into_iter().find(|operator| self.remaining.starts_with(operator))
    }

    /// Reads to the end of the text or, if `depth > 0`, to the substitution's closing parenthesis.
    fn read_script(&mut self, depth: usize) -> Option<Vec<Token<'a>>> {
        let mut tokens = Vec::new();
        let mut pending_delimiters = Vec::<String>::new();
        let mut open_parenthesis_count = 0usize;
        while !self.remaining.is_empty() {
            if let Some(remaining) =
                self.remaining.strip_prefix([' ', '\t']).or(self.remaining.strip_prefix("\\\n"))
            {
                self.remaining = remaining;
            } else if self.remaining.starts_with('#') {
                self.take_bytes(self.remaining.find('\n').unwrap_or(self.remaining.len()));
            } else if let Some(operator) = self.peek_operator() {
                match self.take_bytes(operator.len()) {
                    ")" if open_parenthesis_count == 0 && depth > 0 => return Some(tokens),
                    ")" => open_parenthesis_count = open_parenthesis_count.saturating_sub(1),
                    "(" => open_parenthesis_count += 1,
                    "\n" | "\r\n" => {
                        for delimiter in pending_delimiters.drain(..) {
                            tokens.push(Token::HereDocument(self.read_here_document(&delimiter)));
                        }
                    }
                    _ => {}
                }
                tokens.push(Token::Operator(operator));
            } else {
                let (raw_text, substitutions) = self.read_word(depth)?;
                // Inside `$((…))`, `<<` is a shift.
                if matches!(tokens.last(), Some(Token::Operator("<<" | "<<-")))
                    && (open_parenthesis_count == 0 || depth == 0)
                {
                    pending_delimiters.push(raw_text.replace(['\'', '"', '\\'], ""));
                }
                if self.remaining.starts_with(['<', '>']) && raw_text.parse::<u8>().is_ok() {
                    tokens.push(Token::Descriptor(raw_text));
                } else {
                    tokens.push(Token::Word(raw_text, substitutions));
                }
            }
        }
        (depth == 0).then_some(tokens)
    }

    fn read_here_document(&mut self, delimiter: &str) -> &'a str {
        let lines =
            self.remaining.split_inclusive('\n').take_while(|line| line.trim() != delimiter);
        let body = self.take_bytes(lines.map(str::len).sum());
        self.take_bytes(self.remaining.find('\n').map_or(self.remaining.len(), |end| end + 1));
        body
    }

    fn is_at_word_boundary(&self) -> bool {
        self.remaining.is_empty()
            || self.remaining.starts_with([' ', '\t'])
            || self.peek_operator().is_some()
    }

    fn read_word(&mut self, depth: usize) -> Option<(&'a str, Vec<Vec<Token<'a>>>)> {
        let start = self.remaining;
        let mut substitutions = Vec::new();
        let mut is_double_quoted = false;
        while is_double_quoted || !self.is_at_word_boundary() {
            match self.take_char()? {
                '\\' => _ = self.take_char(),
                '"' => is_double_quoted = !is_double_quoted,
                '\'' if !is_double_quoted => self.skip_past('\'')?,
                '`' => self.skip_past('`')?,
                '$' if self.remaining.starts_with('{') => self.skip_past('}')?,
                '$' if self.remaining.starts_with('(') => {
                    if depth >= MAX_SUBSTITUTION_DEPTH {
                        return None;
                    }
                    self.take_bytes(1);
                    substitutions.push(self.read_script(depth + 1)?);
                }
                _ => {}
            }
        }
        Some((&start[..start.len() - self.remaining.len()], substitutions))
    }
}
