//! Parses a file into a flat tree in preorder, without comments or optional punctuation, so that no traversal recurses.

use std::cell::Cell;
use std::ops::{ControlFlow, Range};

use tree_sitter::{ParseOptions, ParseState, Parser};

use super::language::{Language, find_language};
use super::parser_input::prepare_parser_input;
use super::role::{Role, get_role};
use super::token::{Token, TokenKind};

const MAX_SOURCE_BYTES: usize = 1 << 20;
/// A node at this depth becomes a leaf, which bounds every walk over ancestors or nested subtrees.
const MAX_DEPTH: usize = 64;

pub(crate) struct Node {
    pub role: Role,
    pub parent: Option<usize>,
    pub previous_sibling: Option<usize>,
    /// The index after this node's last descendant.
    pub end: usize,
    pub line: usize,
    pub tokens: Range<usize>,
    field_id: Option<std::num::NonZeroU16>,
    bytes: Range<usize>,
}

/// Holds the named nodes only. The root has index 0.
pub(crate) struct SyntaxTree<'a> {
    pub language: &'static Language,
    pub nodes: Vec<Node>,
    pub has_error: bool,
    pub source: &'a str,
    tokens: Vec<Token<'a>>,
    grammar: tree_sitter::Language,
}

impl<'a> SyntaxTree<'a> {
    /// Returns `None` if `path` has no grammar, or if `source` exceeds the size or work limit. Subtracts the size of
    /// `source` from `remaining_bytes`, which is a limit that several files share.
    pub fn parse(path: &str, source: &'a str, remaining_bytes: &mut usize) -> Option<Self> {
        let language = find_language(path).filter(|_| source.len() <= MAX_SOURCE_BYTES)?;
        *remaining_bytes = remaining_bytes.checked_sub(source.len())?;
        let grammar = (language.load_grammar)();
        let parsed = run_parser(&grammar, &prepare_parser_input(path, source)?)?;
        let has_error = parsed.root_node().has_error();
        let mut tree =
            Self { language, nodes: Vec::new(), has_error, source, tokens: Vec::new(), grammar };
        tree.append_subtree(&mut parsed.walk(), None, None, 0);
        (!tree.nodes.is_empty()).then_some(tree)
    }

    /// Appends the node at `cursor` and returns its index if it is named. Recursion is limited to `MAX_DEPTH`.
    fn append_subtree(
        &mut self,
        cursor: &mut tree_sitter::TreeCursor,
        parent: Option<usize>,
        previous_sibling: Option<usize>,
        depth: usize,
    ) -> Option<usize> {
        let node = cursor.node();
        let role = if node.is_named() { get_role(node.kind()) } else { Role::Other };
        if role == Role::Comment {
            return None;
        }
        // The parser's input is one byte longer than `source`.
        let bytes = node.start_byte()..node.end_byte().min(self.source.len());
        let text = self.source.get(bytes.clone()).unwrap_or_default();
        let index = node.is_named().then_some(self.nodes.len());
        if index.is_some() {
            let (line, tokens) =
                (node.start_position().row + 1, self.tokens.len()..self.tokens.len());
            let field_id = cursor.field_id();
            self.nodes.push(Node {
                role,
                parent,
                previous_sibling,
                end: 0,
                line,
                tokens,
                field_id,
                bytes,
            });
        }
        if role == Role::String {
            self.tokens.push(Token::from_string_literal(text));
        } else if role == Role::Number {
            self.tokens.push(Token { kind: TokenKind::Number, text });
        } else if depth < MAX_DEPTH && cursor.goto_first_child() {
            // Ruby's parentheses around arguments are optional.
            let needs_parentheses = role == Role::Arguments && !text.starts_with('(');
            self.tokens.extend(needs_parentheses.then(|| Token::from_leaf("(")));
            let mut last_child = None;
            loop {
                last_child = self
                    .append_subtree(cursor, index.or(parent), last_child, depth + 1)
                    .or(last_child);
                if !cursor.goto_next_sibling() {
                    break;
                }
            }
            cursor.goto_parent();
            self.tokens.extend(needs_parentheses.then(|| Token::from_leaf(")")));
        } else if !self.is_optional_punctuation(text, node.end_byte()) {
            self.tokens.push(Token::from_leaf(text));
        }
        if let Some(index) = index {
            self.nodes[index].end = self.nodes.len();
            self.nodes[index].tokens.end = self.tokens.len();
        }
        index
    }

    fn is_optional_punctuation(&self, text: &str, end_byte: usize) -> bool {
        match text.trim() {
            "" | ";" => true,
            "," => self
                .source
                .get(end_byte..)
                .is_some_and(|rest| rest.trim_start().starts_with([')', ']', '}'])),
            _ => false,
        }
    }

    pub fn get_tokens(&self, index: usize) -> &[Token<'a>] {
        &self.tokens[self.nodes[index].tokens.clone()]
    }

    /// Returns the tokens of node `index` that precede its descendant `descendant`.
    pub fn get_tokens_before(&self, index: usize, descendant: usize) -> &[Token<'a>] {
        self.tokens
            .get(self.nodes[index].tokens.start..self.nodes[descendant].tokens.start)
            .unwrap_or_default()
    }

    pub fn get_text(&self, index: usize) -> &'a str {
        self.source.get(self.nodes[index].bytes.clone()).unwrap_or_default()
    }

    pub fn get_role(&self, index: usize) -> Role {
        self.nodes[index].role
    }

    pub fn list_children(&self, index: usize) -> impl Iterator<Item = usize> {
        let end = self.nodes[index].end;
        let check_bound = move |child: usize| (child < end).then_some(child);
        std::iter::successors(check_bound(index + 1), move |&child| {
            check_bound(self.nodes[child].end)
        })
    }

    pub fn list_ancestors(&self, index: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(self.nodes[index].parent, |&ancestor| self.nodes[ancestor].parent)
    }

    pub fn find_field(&self, index: usize, field: &str) -> Option<usize> {
        let field_id = self.grammar.field_id_for_name(field)?;
        self.list_children(index).find(|&child| self.nodes[child].field_id == Some(field_id))
    }

    pub fn find_child(&self, index: usize, role: Role) -> Option<usize> {
        self.list_children(index).find(|&child| self.get_role(child) == role)
    }

    pub fn contains_node(&self, index: usize, descendant: usize) -> bool {
        (index..self.nodes[index].end).contains(&descendant)
    }

    /// Returns the name of a function or class.
    pub fn find_name(&self, index: usize) -> Option<&'a str> {
        let find_declarator =
            || self.find_field(self.find_field(index, "declarator")?, "declarator");
        self.find_field(index, "name").or_else(find_declarator).map(|name| self.get_text(name))
    }

    pub fn find_body(&self, index: usize) -> Option<usize> {
        // Kotlin's grammar has no `body` field, and wraps the block in another node.
        self.find_field(index, "body")
            .or_else(|| self.find_child(self.list_children(index).last()?, Role::Block))
    }

    pub fn find_condition(&self, index: usize) -> Option<usize> {
        // Python's `a if condition else b` has no fields.
        self.find_field(index, "condition").or_else(|| self.list_children(index).nth(1))
    }

    /// Returns the attributes of a definition, whether they precede it or are part of it, in source order.
    pub fn list_attributes(&self, index: usize) -> Vec<usize> {
        let is_attribute = |&node: &usize| self.get_role(node) == Role::Attribute;
        let siblings = std::iter::successors(self.nodes[index].previous_sibling, |&node| {
            self.nodes[node].previous_sibling
        });
        let mut attributes: Vec<usize> = siblings
            .take_while(|node| is_attribute(node) && !self.get_text(*node).starts_with("#!"))
            .collect();
        attributes.reverse();
        attributes.extend(self.list_children(index).filter(is_attribute));
        if let Some(modifiers) =
            self.list_children(index).next().filter(|&child| self.get_role(child) == Role::Other)
        {
            attributes.extend(self.list_children(modifiers).filter(is_attribute));
        }
        attributes
    }

    /// Returns the target and the value of an assignment.
    pub fn split_assignment(&self, index: usize) -> Option<(&[Token<'a>], &[Token<'a>])> {
        let tokens = self.get_tokens(index);
        let operator = super::token::find_operator(tokens, "= := +=")?;
        let target = &tokens[..operator];
        let target = &target[..super::token::find_operator(target, ":").unwrap_or(operator)];
        Some((target, &tokens[operator + 1..]))
    }
}

/// Error recovery and the scanners' lookahead can both be quadratic. They are bounded by counting progress callbacks
/// and chunk reads, which unlike a timeout is deterministic.
fn run_parser(grammar: &tree_sitter::Language, input: &[u8]) -> Option<tree_sitter::Tree> {
    const CHUNK_BYTES: usize = 256;
    let mut parser = Parser::new();
    parser.set_language(grammar).ok()?;
    let remaining_steps = Cell::new(input.len() / 4 + 2000);
    let count_step = || remaining_steps.update(|count| count.saturating_sub(1));
    let mut read_chunk = |offset: usize, _| {
        count_step();
        input.get(offset..input.len().min(offset + CHUNK_BYTES)).unwrap_or_default()
    };
    let mut check_progress = |_: &ParseState| {
        count_step();
        if remaining_steps.get() == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    parser.parse_with_options(
        &mut read_chunk,
        None,
        Some(ParseOptions::new().progress_callback(&mut check_progress)),
    )
}
