//! Flattens a Markdown document into leaf blocks with byte ranges.

use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BlockKind {
    Paragraph,
    Heading {
        level: usize,
    },
    /// A list item with a ticked checkbox.
    CheckedItem,
    TableHeader {
        cells: Vec<Range<usize>>,
    },
    TableRow {
        cells: Vec<Range<usize>>,
    },
    /// A code block that is not marked as source code.
    Output,
    Rule,
}

#[derive(Clone, Debug)]
pub struct Block {
    pub kind: BlockKind,
    pub range: Range<usize>,
    /// The number of enclosing lists.
    pub list_depth: usize,
}

#[derive(Default)]
struct BlockCollector {
    blocks: Vec<Block>,
    /// The extent of the inline content since the last block boundary.
    inline_range: Option<Range<usize>>,
    cells: Vec<Range<usize>>,
    list_depth: usize,
    quote_depth: usize,
    checkbox: Option<bool>,
    is_in_output: bool,
}

/// Returns the blocks of `text`, without block quotes, plans, unticked tasks and source code.
pub fn parse_blocks(text: &str) -> Vec<Block> {
    let mut collector = BlockCollector::default();
    let options = Options::ENABLE_TABLES | Options::ENABLE_TASKLISTS;
    for (event, range) in Parser::new_ext(text, options).into_offset_iter() {
        match event {
            Event::Start(tag) => collector.start_tag(&tag, range),
            Event::End(tag) => collector.end_tag(tag, range),
            Event::TaskListMarker(is_checked) => collector.checkbox = Some(is_checked),
            Event::Rule => {
                collector.flush_paragraph();
                collector.push_block(BlockKind::Rule, range);
            }
            _ => collector.extend_inline(range),
        }
    }
    if let Some(plan) = find_plan(text) {
        collector.blocks.retain(|block| !plan.contains(&block.range.start));
    }
    collector.blocks
}

/// Returns the range between the tags in which Codex wraps a plan.
fn find_plan(text: &str) -> Option<Range<usize>> {
    let start = text.find("<proposed_plan>")?;
    Some(start..start + text[start..].find("</proposed_plan>")?)
}

impl BlockCollector {
    fn start_tag(&mut self, tag: &Tag, range: Range<usize>) {
        if let Tag::Emphasis | Tag::Strong | Tag::Link { .. } | Tag::Image { .. } = tag {
            return self.extend_inline(range);
        }
        // The text of a tight list item has no paragraph, so a nested block ends it.
        self.flush_paragraph();
        match tag {
            Tag::List(_) => self.list_depth += 1,
            Tag::BlockQuote(_) => self.quote_depth += 1,
            Tag::CodeBlock(CodeBlockKind::Indented) => self.is_in_output = true,
            Tag::CodeBlock(CodeBlockKind::Fenced(language)) => {
                self.is_in_output = matches!(
                    &**language,
                    "" | "bash"
                        | "console"
                        | "log"
                        | "output"
                        | "plaintext"
                        | "sh"
                        | "shell"
                        | "text"
                        | "txt"
                );
            }
            _ => {}
        }
    }

    fn end_tag(&mut self, tag: TagEnd, range: Range<usize>) {
        match tag {
            TagEnd::Paragraph | TagEnd::HtmlBlock => self.flush_paragraph(),
            TagEnd::Item => {
                self.flush_paragraph();
                self.checkbox = None;
            }
            TagEnd::Heading(level) => {
                self.flush_inline(BlockKind::Heading { level: level as usize })
            }
            TagEnd::CodeBlock if self.is_in_output => self.flush_inline(BlockKind::Output),
            TagEnd::CodeBlock => self.inline_range = None,
            TagEnd::List(_) => self.list_depth = self.list_depth.saturating_sub(1),
            TagEnd::BlockQuote(_) => self.quote_depth = self.quote_depth.saturating_sub(1),
            TagEnd::TableCell => {
                self.cells.push(self.inline_range.take().unwrap_or(range.start..range.start));
            }
            TagEnd::TableHead => {
                let cells = std::mem::take(&mut self.cells);
                self.push_block(BlockKind::TableHeader { cells }, range);
            }
            TagEnd::TableRow => {
                let cells = std::mem::take(&mut self.cells);
                self.push_block(BlockKind::TableRow { cells }, range);
            }
            _ => {}
        }
    }

    fn extend_inline(&mut self, range: Range<usize>) {
        let inline_range = self.inline_range.get_or_insert(range.clone());
        inline_range.end = inline_range.end.max(range.end);
    }

    fn flush_paragraph(&mut self) {
        if self.inline_range.is_none() {
            return;
        }
        match self.checkbox.take() {
            Some(false) => self.inline_range = None,
            Some(true) => self.flush_inline(BlockKind::CheckedItem),
            None => self.flush_inline(BlockKind::Paragraph),
        }
    }

    fn flush_inline(&mut self, kind: BlockKind) {
        if let Some(range) = self.inline_range.take() {
            self.push_block(kind, range);
        }
    }

    fn push_block(&mut self, kind: BlockKind, range: Range<usize>) {
        if self.quote_depth == 0 {
            self.blocks.push(Block { kind, range, list_depth: self.list_depth });
        }
    }
}
