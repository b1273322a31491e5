//! Flattens a shell script into the commands of one plausible execution: a loop's body runs once,
//! and an `if` takes its first branch.

#[path = "../../src/shell/lexer.rs"]
mod lexer;

use std::collections::HashMap;
use std::mem;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use self::lexer::{Token, tokenize_script};
use crate::synthetic_run::HOME;

static VARIABLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$\{?(\w+)\}?").unwrap());
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?s)^(\w+)=(.*)").unwrap());

/// The operator between a command and the previous one.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Operator {
    #[default]
    Sequence,
    And,
    Or,
    Pipe,
}

#[derive(Default)]
pub struct ScriptCommand {
    pub operator: Operator,
    pub argv: Vec<String>,
    /// The target of each output redirection, and whether it appends.
    pub redirections: Vec<(String, bool)>,
    /// The body of its here-document.
    pub input: Option<String>,
    has_pending_input: bool,
}

impl ScriptCommand {
    pub fn from_argv(argv: Vec<String>) -> Self {
        Self { argv, ..Self::default() }
    }
}

pub fn parse_script(script: &str) -> Vec<ScriptCommand> {
    let mut parser = ScriptParser::default();
    parser.variables.insert("HOME".into(), HOME.into());
    parser.parse_tokens(&tokenize_script(script).unwrap_or_default());
    parser.commands
}

#[derive(Default)]
struct ScriptParser {
    commands: Vec<ScriptCommand>,
    variables: HashMap<String, String>,
    is_in_else_branch: bool,
}

impl ScriptParser {
    fn parse_tokens(&mut self, tokens: &[Token<'_>]) {
        let mut current = ScriptCommand::default();
        let mut redirection = None;
        for token in tokens {
            match token {
                Token::Word(raw_text, substitutions) => {
                    for substitution in substitutions {
                        self.parse_tokens(substitution);
                    }
                    let word = self.expand_word(raw_text);
                    match redirection.take() {
                        Some(">" | ">|" | "&>") => current.redirections.push((word, false)),
                        Some(">>" | "&>>") => current.redirections.push((word, true)),
                        Some("<<" | "<<-") => current.has_pending_input = true,
                        Some(_) => {}
                        None => self.push_word(&mut current, word),
                    }
                }
                Token::Operator(operator) if operator.contains(['<', '>']) => {
                    redirection = Some(*operator);
                }
                Token::Operator(operator) => {
                    redirection = None;
                    self.finish_command(&mut current);
                    match *operator {
                        "&&" => current.operator = Operator::And,
                        "||" => current.operator = Operator::Or,
                        "|" | "|&" => current.operator = Operator::Pipe,
                        _ => {}
                    }
                }
                Token::HereDocument(body) => {
                    let mut commands = self.commands.iter_mut().chain([&mut current]);
                    if let Some(command) = commands.find(|command| command.has_pending_input) {
                        command.has_pending_input = false;
                        command.input = Some((*body).into());
                    }
                }
                Token::Descriptor(number) => debug_assert!(number.parse::<u8>().is_ok()),
            }
        }
        self.finish_command(&mut current);
    }

    fn expand_word(&self, raw_text: &str) -> String {
        let word = match shlex::split(raw_text).as_deref() {
            Some([word]) => word.clone(),
            _ => raw_text.into(),
        };
        if raw_text.starts_with('\'') {
            return word;
        }
        let word = VARIABLE.replace_all(&word, |captures: &Captures<'_>| {
            self.variables.get(&captures[1]).map_or(&captures[0], String::as_str).to_owned()
        });
        word.strip_prefix("~/").map_or_else(|| word.to_string(), |path| format!("{HOME}/{path}"))
    }

    fn push_word(&mut self, current: &mut ScriptCommand, word: String) {
        if !current.argv.is_empty() {
            return current.argv.push(word);
        }
        if let Some(captures) = ASSIGNMENT.captures(&word) {
            self.variables.insert(captures[1].into(), self.expand_word(&captures[2]));
            return;
        }
        match &*word {
            // The tool that publishes transcripts replaces an assignment of a secret by this word.
            "REDACTED" => {}
            "else" | "elif" => self.is_in_else_branch = true,
            "fi" => self.is_in_else_branch = false,
            "if" | "then" | "while" | "until" | "do" | "done" | "esac" | "{" | "}" | "!"
            | "time" | "exec" | "export" | "" => {}
            _ => current.argv.push(word),
        }
    }

    fn finish_command(&mut self, current: &mut ScriptCommand) {
        if current.argv.is_empty() && current.redirections.is_empty() {
            return;
        }
        let command = mem::take(current);
        if let [keyword, name, _, first_value, ..] = &command.argv[..]
            && keyword == "for"
        {
            self.variables.insert(name.clone(), first_value.clone());
        } else if !self.is_in_else_branch {
            self.commands.push(command);
        }
    }
}
