//! Splits a message into sentences, table rows and output blocks, each with its context.

use std::ops::Range;

use super::concept::{CHECKS, ConceptSet, EDITS, HEDGES, SUCCESS, concepts};
use super::markdown::{Block, BlockKind, parse_blocks};
use super::scanner::LexemeKind;
use super::token::{Token, collect_concepts, tokenize};

/// A longer sentence is split, which bounds the work for each anchor.
const MAX_SEGMENT_TOKEN_COUNT: usize = 200;
const MAX_CONTEXT_WORD_COUNT: usize = 8;
const OPENING_WORD_COUNT: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SegmentKind {
    Sentence,
    /// The first sentence of a list item.
    Item,
    Heading,
    TableRow,
    /// A code block. It has no tokens.
    Output,
}

/// A summary of text that governs a segment.
#[derive(Clone, Debug, Default)]
pub struct Context {
    pub concepts: ConceptSet,
    /// The concepts of the last tokens, which introduce a list after a long sentence.
    pub last_clause: ConceptSet,
    /// Hashes of the first tokens.
    pub words: Vec<u64>,
}

#[derive(Clone, Debug)]
pub struct Segment<'a> {
    pub kind: SegmentKind,
    pub range: Range<usize>,
    pub tokens: Vec<Token<'a>>,
    pub heading: Context,
    /// The concepts of the heading that encloses `heading`, or this segment if it is a heading.
    pub outer_heading: ConceptSet,
    /// The sentence that introduces the enclosing list, table or code block.
    pub lead_in: Context,
    /// A table's header, or the label of a paragraph, as in `**Expected:** ...`.
    pub caption: Context,
    pub message: MessageProfile,
}

impl Segment<'_> {
    /// Removes a heading or an introduction such as "Test plan". A ticked task is done wherever it is.
    fn clear_plan_context(&mut self) {
        for context in [&mut self.heading, &mut self.lead_in] {
            if context.concepts.intersects(concepts!(Plan)) {
                *context = Context::default();
            }
        }
        self.outer_heading = self.outer_heading.without(concepts!(Plan));
    }
}

/// Coarse properties of the message that contains a segment.
#[derive(Clone, Copy, Debug, Default)]
pub struct MessageProfile {
    /// The concepts of the first segment. It is empty in a very short message.
    pub opening: ConceptSet,
    /// Hashes of the first tokens of the message: "Done.", "Here's the plan".
    pub opening_words: [u64; OPENING_WORD_COUNT],
    /// The share of segments with a past-tense edit, from 0 to 3. It is 4 in a very short message.
    pub edit_density: u64,
    /// The same for plans, conditions and modal verbs.
    pub hedge_density: u64,
    /// One bit for each sign of a work report: a passing check, the state of a commit, and an edit
    /// in the first person.
    pub report_signals: u64,
}

impl MessageProfile {
    fn from_segments(segments: &[Segment]) -> Self {
        let measure_density = |concepts| {
            let is_match =
                |segment: &&Segment| collect_concepts(&segment.tokens).intersects(concepts);
            match segments.len() {
                0..4 => 4,
                total => (segments.iter().filter(is_match).count() * 8 / total).min(3) as u64,
            }
        };
        let signals = [
            [CHECKS, SUCCESS],
            [concepts!(Committed | Uncommitted | Pushed); 2],
            [concepts!(Agent), EDITS],
        ];
        let report_signals = signals.iter().fold(0, |bits, [first, second]| {
            let mut present = segments.iter().map(|segment| collect_concepts(&segment.tokens));
            2 * bits
                + u64::from(present.any(|set| set.intersects(*first) && set.intersects(*second)))
        });
        let mut words = segments.iter().flat_map(|segment| &segment.tokens).map(|token| token.hash);
        Self {
            report_signals,
            opening_words: std::array::from_fn(|_| words.next().unwrap_or(0)),
            opening: segments
                .get(3)
                .and(segments.first())
                .map_or_default(|first| collect_concepts(&first.tokens)),
            edit_density: measure_density(EDITS),
            hedge_density: measure_density(HEDGES),
        }
    }
}

impl Context {
    fn from_tokens(tokens: &[Token]) -> Self {
        let words = tokens.iter().take(MAX_CONTEXT_WORD_COUNT).map(|token| token.hash).collect();
        let last_clause =
            collect_concepts(&tokens[tokens.len().saturating_sub(MAX_CONTEXT_WORD_COUNT)..]);
        Self { concepts: collect_concepts(tokens), last_clause, words }
    }
}

#[derive(Default)]
struct Segmenter<'a> {
    text: &'a str,
    segments: Vec<Segment<'a>>,
    heading: Context,
    /// The level and the concepts of each enclosing heading, outermost first.
    open_headings: Vec<(usize, ConceptSet)>,
    /// The last sentence at each list depth, outermost first.
    lead_ins: Vec<Context>,
    /// Whether the last top-level sentence is a label that also governs the next paragraph.
    is_after_label: bool,
    table_header: Context,
    /// For each column, the header tokens that give its cells their meaning.
    column_labels: Vec<Vec<Token<'a>>>,
}

/// Returns the segments of `text` in order.
pub fn split_segments(text: &str) -> Vec<Segment<'_>> {
    let mut segmenter = Segmenter { text, ..Segmenter::default() };
    for block in parse_blocks(text) {
        segmenter.add_block(&block);
    }
    let profile = MessageProfile::from_segments(&segmenter.segments);
    segmenter.segments.iter_mut().for_each(|segment| segment.message = profile);
    segmenter.segments
}

impl<'a> Segmenter<'a> {
    fn add_block(&mut self, block: &Block) {
        match &block.kind {
            BlockKind::Paragraph | BlockKind::CheckedItem => self.add_paragraph(block),
            &BlockKind::Heading { level } => {
                self.reset_context();
                self.open_headings.retain(|&(open_level, _)| open_level < level);
                let mut tokens = tokenize(self.text, block.range.clone());
                tokens.truncate(MAX_SEGMENT_TOKEN_COUNT);
                let heading = Context::from_tokens(&tokens);
                self.push_segment(SegmentKind::Heading, block.range.clone(), tokens);
                self.open_headings.push((level, heading.concepts));
                self.heading = heading;
            }
            BlockKind::TableHeader { cells } => self.set_table_header(cells),
            BlockKind::TableRow { cells } => self.add_table_row(block.range.clone(), cells),
            BlockKind::Output => {
                self.push_segment(SegmentKind::Output, block.range.clone(), Vec::new());
                self.is_after_label = false;
            }
            BlockKind::Rule => self.reset_context(),
        }
    }

    fn reset_context(&mut self) {
        self.heading = Context::default();
        self.lead_ins.clear();
    }

    fn add_paragraph(&mut self, block: &Block) {
        let is_labelled = std::mem::take(&mut self.is_after_label);
        self.lead_ins.resize(block.list_depth.max(usize::from(is_labelled)), Context::default());
        let mut caption = Context::default();
        let mut last_sentence = Context::default();
        let tokens = tokenize(self.text, block.range.clone());
        for (index, sentence) in split_sentences(self.text, &tokens).into_iter().enumerate() {
            let range = self.measure_sentence(sentence, &block.range);
            let source = &self.text[range.clone()];
            let is_label = source.trim_end_matches('*').ends_with([':', '：'])
                || source.starts_with("**") && source.ends_with("**");
            self.is_after_label = is_label && block.list_depth == 0;
            let mut tokens = sentence.to_vec();
            if index == 0 && block.kind == BlockKind::CheckedItem {
                tokens.insert(0, create_marker(range.start, concepts!(CheckMark)));
            }
            let is_item = index == 0 && block.list_depth > 0;
            let kind = if is_item { SegmentKind::Item } else { SegmentKind::Sentence };
            let segment = self.push_segment(kind, range, tokens);
            segment.caption = caption.clone();
            if block.kind == BlockKind::CheckedItem {
                segment.clear_plan_context();
            }
            last_sentence = Context::from_tokens(sentence);
            let colon = sentence.iter().take(6).position(|token| token.has_any(concepts!(Colon)));
            if is_label {
                caption = last_sentence.clone();
            } else if let Some(length) = colon {
                caption = Context::from_tokens(&sentence[..length]);
            }
        }
        self.lead_ins.truncate(block.list_depth);
        self.lead_ins.push(last_sentence);
    }

    /// Returns the range of `sentence`, extended over adjacent emphasis markers within `block`.
    fn measure_sentence(&self, sentence: &[Token], block: &Range<usize>) -> Range<usize> {
        let start = sentence.first().map_or(block.start, |token| token.range.start);
        let end = sentence.last().map_or(start, |token| token.range.end);
        let before = self.text[block.start..start].trim_end_matches(['*', '[']);
        let after = self.text[end..block.end].trim_start_matches('*');
        block.start + before.len()..block.end - after.len()
    }

    fn set_table_header(&mut self, cells: &[Range<usize>]) {
        self.column_labels = cells.iter().map(|cell| tokenize(self.text, cell.clone())).collect();
        self.table_header = Context::from_tokens(&self.column_labels.concat());
        self.is_after_label = false;
        for label in &mut self.column_labels {
            let meaningful = CHECKS | concepts!(Pass | Fail | Skip | Commit | Committed | Pushed);
            if label.len() > 3 || !collect_concepts(label).intersects(meaningful) {
                label.clear();
            }
        }
    }

    /// Prefixes a cell with its column's label, so that `42` under `Passed` reads `Passed: 42`.
    fn add_table_row(&mut self, range: Range<usize>, cells: &[Range<usize>]) {
        let mut tokens = Vec::new();
        for (cell, label) in cells.iter().zip(&self.column_labels) {
            if cell.is_empty() {
                continue;
            }
            if !tokens.is_empty() {
                tokens.push(create_marker(cell.start, concepts!(Separator)));
            }
            if !label.is_empty() {
                let range = cell.start..cell.start;
                let relocate = |token: &Token<'a>| Token { range: range.clone(), ..token.clone() };
                tokens.extend(label.iter().map(relocate));
                tokens.push(create_marker(cell.start, concepts!(Colon)));
            }
            tokens.extend(tokenize(self.text, cell.clone()));
        }
        tokens.truncate(MAX_SEGMENT_TOKEN_COUNT);
        let range = range.start..range.start + self.text[range].trim_end().len();
        self.push_segment(SegmentKind::TableRow, range, tokens).caption = self.table_header.clone();
    }

    fn push_segment(
        &mut self,
        kind: SegmentKind,
        range: Range<usize>,
        tokens: Vec<Token<'a>>,
    ) -> &mut Segment<'a> {
        let mut lead_in = self.lead_ins.last().cloned().unwrap_or_default();
        // A nested list is also governed by the introduction of the outermost one.
        lead_in.concepts |= self.lead_ins.first().map_or_default(|outermost| outermost.concepts);
        let heading = self.heading.clone();
        let outer_heading =
            self.open_headings.iter().nth_back(usize::from(kind != SegmentKind::Heading));
        let outer_heading = outer_heading.map_or_default(|&(_, concepts)| concepts);
        self.segments.push_mut(Segment {
            kind,
            range,
            tokens,
            heading,
            outer_heading,
            lead_in,
            caption: Context::default(),
            message: MessageProfile::default(),
        })
    }
}

/// Creates a token that has no text in the message.
fn create_marker(offset: usize, concepts: ConceptSet) -> Token<'static> {
    let hash = concepts.indexes().sum();
    Token { text: "", range: offset..offset, hash, concepts, kind: LexemeKind::Word }
}

fn split_sentences<'t, 'a>(text: &str, tokens: &'t [Token<'a>]) -> Vec<&'t [Token<'a>]> {
    let mut sentences = Vec::new();
    let mut start = 0;
    for (index, token) in tokens.iter().enumerate() {
        let following = &text[token.range.end..];
        if token.has_any(concepts!(Newline)) {
            // A hard-wrapped sentence continues in lowercase after a word or a comma.
            let is_wrapped = index > start
                && tokens[index - 1]
                    .text
                    .ends_with(|last: char| last.is_lowercase() || last == ',')
                && tokens.get(index + 1).is_some_and(|next| {
                    next.kind == LexemeKind::Word && next.text.starts_with(char::is_lowercase)
                });
            if !is_wrapped {
                sentences.push(&tokens[start..index]);
                start = index + 1;
            }
        } else if ends_sentence(token, following) || index + 1 - start >= MAX_SEGMENT_TOKEN_COUNT {
            sentences.push(&tokens[start..=index]);
            start = index + 1;
        }
    }
    sentences.push(&tokens[start..]);
    sentences.retain(|sentence| !sentence.is_empty());
    sentences
}

fn ends_sentence(token: &Token, following: &str) -> bool {
    token.has_any(concepts!(Period | Question))
        && (!token.text.is_ascii()
            || following.trim_start_matches('*').starts_with(char::is_whitespace))
}
