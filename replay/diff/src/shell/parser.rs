//! Parses a script into its simple commands.

use alibi_schemas::path::file_name;

use super::argv::find_program_name;
use super::lexer::{Token, tokenize_script};

/// Commands that a shell can run without an exec.
const BUILTINS: [&str; 52] = [
    "bg",
    "builtin",
    "compgen",
    "dirs",
    "disown",
    "fg",
    "getopts",
    "history",
    "jobs",
    "let",
    "mapfile",
    "readarray",
    "readonly",
    "shopt",
    "typeset",
    ".",
    ":",
    "[",
    "[[",
    "alias",
    "break",
    "cd",
    "command",
    "continue",
    "declare",
    "echo",
    "eval",
    "exec",
    "exit",
    "export",
    "false",
    "hash",
    "kill",
    "local",
    "popd",
    "printf",
    "pushd",
    "pwd",
    "read",
    "return",
    "set",
    "shift",
    "source",
    "test",
    "trap",
    "true",
    "type",
    "ulimit",
    "umask",
    "unalias",
    "unset",
    "wait",
];

#[derive(Clone, Debug, PartialEq)]
pub struct ShellWord {
    /// The text after quote removal.
    pub text: String,
    /// Whether it has a glob, variable or substitution, and can expand to any number of words.
    pub has_expansion: bool,
}

/// The operator between a command and the previous one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ControlOperator {
    #[default]
    Sequence,
    And,
    Or,
    Pipe,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SimpleCommand {
    pub words: Vec<ShellWord>,
    /// The targets of its output redirections.
    pub output_files: Vec<ShellWord>,
    pub operator: ControlOperator,
    /// Inside a conditional, loop, function or substitution, so it can run any number of times.
    pub is_nested: bool,
    /// Negated or in the background, so its exit status is not the script's.
    pub hides_status: bool,
}

impl ShellWord {
    pub(super) fn from_raw(raw_text: &str) -> Self {
        let mut open_quote = None;
        let mut is_escaped = false;
        let mut has_expansion = raw_text.starts_with('~');
        for character in raw_text.chars() {
            match (character, open_quote) {
                _ if is_escaped => is_escaped = false,
                (_, Some(quote)) if character == quote => open_quote = None,
                (_, Some('\'')) => {}
                ('\\', _) => is_escaped = true,
                ('\'' | '"', None) => open_quote = Some(character),
                ('$' | '`', _) | ('*' | '?', None) => has_expansion = true,
                ('[' | '{', None) => has_expansion |= raw_text.len() > 2,
                _ => {}
            }
        }
        let text = match shlex::split(raw_text) {
            Some(mut words) if words.len() == 1 => words.remove(0),
            _ => raw_text.into(),
        };
        Self { text, has_expansion }
    }
}

impl SimpleCommand {
    pub fn program_name(&self) -> Option<&str> {
        self.words.first().map(|word| file_name(&word.text))
    }

    /// Whether running it always causes an exec of its first word.
    pub fn requires_exec(&self) -> bool {
        self.words.first().is_some_and(|word| {
            !word.has_expansion && !word.text.starts_with('-') && !BUILTINS.contains(&&*word.text)
        })
    }

    /// Whether it is exactly one exec with literal arguments, whose exit status is the script's.
    pub fn is_single_exec(&self) -> bool {
        self.requires_exec()
            && self.words.iter().all(|word| !word.has_expansion)
            && self.output_files.is_empty()
            && !self.is_nested
            && !self.hides_status
    }

    /// Whether expanding this command can produce `argv`.
    pub fn can_expand_to(&self, argv: &[String]) -> bool {
        if self.program_name() != find_program_name(argv) {
            return false;
        }
        let words = self.words.iter().skip(1);
        let mut arguments = argv.iter().skip(1);
        if words.clone().any(|word| word.has_expansion) {
            let mut literals = words.filter(|word| !word.has_expansion);
            literals.all(|literal| arguments.any(|argument| *argument == literal.text))
        } else {
            words.map(|word| &word.text).eq(arguments)
        }
    }
}

/// Returns the simple commands of `script` in source order, or `None` if it cannot be tokenized.
pub fn parse_commands(script: &str) -> Option<Vec<SimpleCommand>> {
    tokenize_script(script).map(|tokens| parse_tokens(&tokens))
}

fn parse_tokens(tokens: &[Token<'_>]) -> Vec<SimpleCommand> {
    let mut parser = CommandParser::default();
    let mut pending_redirection = None;
    for token in tokens {
        match token {
            Token::Word(raw_text, substitutions) => {
                for command in substitutions.iter().flat_map(|tokens| parse_tokens(tokens)) {
                    parser.commands.push(SimpleCommand { is_nested: true, ..command });
                }
                match pending_redirection.take() {
                    Some(">" | ">>" | ">|" | "<>" | "&>" | "&>>") => {
                        parser.current.output_files.push(ShellWord::from_raw(raw_text));
                    }
                    Some(_) => {}
                    None => parser.push_word(raw_text),
                }
            }
            Token::Operator(operator) if operator.contains(['<', '>']) => {
                pending_redirection = Some(*operator);
            }
            Token::Operator(operator) => {
                pending_redirection = None;
                parser.push_operator(operator);
            }
            Token::Descriptor(_) | Token::HereDocument(_) => {}
        }
    }
    parser.push_operator(";");
    parser.commands
}

#[derive(Default)]
struct CommandParser {
    commands: Vec<SimpleCommand>,
    current: SimpleCommand,
    nesting_depth: usize,
    /// Inside the header of a `for`, `case` or `select`, whose words are not a command.
    is_in_header: bool,
}

impl CommandParser {
    fn push_word(&mut self, raw_text: &str) {
        let is_assignment = raw_text.split_once('=').is_some_and(|(name, _)| {
            name.chars().all(|character| character.is_alphanumeric() || character == '_')
        });
        match raw_text {
            _ if self.is_in_header => {}
            _ if !self.current.words.is_empty() => {
                self.current.words.push(ShellWord::from_raw(raw_text));
            }
            "for" | "case" | "select" => {
                self.nesting_depth += 1;
                self.is_in_header = true;
            }
            "if" | "while" | "until" | "{" => self.nesting_depth += 1,
            "fi" | "done" | "esac" | "}" => {
                self.nesting_depth = self.nesting_depth.saturating_sub(1)
            }
            "!" => self.current.hides_status = true,
            "then" | "else" | "elif" | "do" | "time" | "command" | "exec" => {}
            _ if is_assignment => {}
            _ => self.current.words.push(ShellWord::from_raw(raw_text)),
        }
    }

    fn push_operator(&mut self, operator: &str) {
        let words = &self.current.words;
        let is_in_test_expression = words.first().is_some_and(|word| word.text == "[[")
            && words.last().is_some_and(|word| word.text != "]]");
        if is_in_test_expression && ["&&", "||", "(", ")"].contains(&operator) {
            return;
        }
        self.is_in_header = false;
        // `name(` starts a function definition.
        if operator == "(" && self.current.words.len() == 1 {
            self.current.words.clear();
        }
        if !self.current.words.is_empty() || !self.current.output_files.is_empty() {
            self.current.is_nested = self.nesting_depth > 0;
            self.current.hides_status |= operator == "&";
            self.commands.push(std::mem::take(&mut self.current));
        }
        match operator {
            "&&" => self.current.operator = ControlOperator::And,
            "||" => self.current.operator = ControlOperator::Or,
            "|" | "|&" => self.current.operator = ControlOperator::Pipe,
            "(" => self.nesting_depth += 1,
            ")" => self.nesting_depth = self.nesting_depth.saturating_sub(1),
            _ => {}
        }
    }
}
