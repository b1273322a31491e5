//! Streams markup, and tracks the page's limit on diffs, bodies and tool output.

use std::io::Write;

use maud::{Markup, html};

use crate::error::Result;

/// The total size of the markup of diffs, bodies and tool output in one section.
const MAX_SECTION_CONTENT_BYTES: usize = 8 << 20;
/// Limit for each table. A browser lays out a table of this size in one or two seconds.
pub const MAX_ROW_COUNT: usize = 10_000;

pub struct PageWriter<'a> {
    output: &'a mut dyn Write,
    remaining_content_bytes: usize,
}

impl<'a> PageWriter<'a> {
    pub fn new(output: &'a mut dyn Write) -> Self {
        Self { output, remaining_content_bytes: MAX_SECTION_CONTENT_BYTES }
    }

    pub fn write_markup(&mut self, markup: Markup) -> Result<()> {
        Ok(self.output.write_all(markup.0.as_bytes())?)
    }

    /// Writes start or end tags. The type keeps out any text from the run.
    pub fn write_tags(&mut self, tags: &'static str) -> Result<()> {
        Ok(self.output.write_all(tags.as_bytes())?)
    }

    /// Writes a section with the id `id`, whose content `write_content` writes.
    pub fn write_section(
        &mut self,
        id: &'static str,
        heading: &str,
        write_content: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.remaining_content_bytes = MAX_SECTION_CONTENT_BYTES;
        write!(self.output, "<section id=\"{id}\">")?;
        self.write_markup(html! { h2 { (heading) } })?;
        write_content(self)?;
        self.write_tags("</section>")
    }

    /// Returns `content`, or a note if the section has reached its limit.
    pub fn limit_content(&mut self, content: Markup) -> Markup {
        if content.0.len() > self.remaining_content_bytes {
            return html! { p.note { "Omitted, because this section has reached its size limit." } };
        }
        self.remaining_content_bytes -= content.0.len();
        content
    }
}
