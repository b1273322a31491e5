//! The scrollable pane of labeled fields that describes the selected row.

use std::cell::{Cell, RefCell};

use alibi_schemas::text::escape_control_characters;
use alibi_schemas::{Finding, Verdict};
use ratatui::Frame;
use ratatui::layout::{Margin, Position, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::chrome::render_border;
use super::text::wrap_text;
use crate::action::Motion;
use crate::theme;

/// A longer label gets a line of its own, so that it does not narrow every field.
const MAX_LABEL_LENGTH: usize = 24;
const QUOTATION_BAR: &str = "┃ ";

/// A title and labeled fields. Both may be untrusted, and are escaped on output.
#[derive(Clone, Default)]
pub struct DetailContent {
    pub title: String,
    fields: Vec<DetailField>,
}

#[derive(Clone)]
struct DetailField {
    /// If empty, the text uses the pane's full width.
    label: &'static str,
    text: String,
    style: Style,
    is_quoted: bool,
}

impl DetailContent {
    pub fn new(title: impl Into<String>) -> Self {
        Self { title: title.into(), fields: Vec::new() }
    }

    pub fn add_styled_field(&mut self, label: &'static str, text: impl Into<String>, style: Style) {
        self.fields.push(DetailField { label, text: text.into(), style, is_quoted: false });
    }

    pub fn add_field(&mut self, label: &'static str, text: impl Into<String>) {
        self.add_styled_field(label, text, theme::PLAIN);
    }

    /// Adds a heading that the following fields belong to.
    pub fn add_section(&mut self, heading: impl Into<String>) {
        if !self.fields.is_empty() {
            self.add_field("", "");
        }
        self.add_styled_field("", heading, theme::BOLD);
    }

    /// Adds the title and fields of `section`.
    pub fn append_section(&mut self, section: Self) {
        self.add_section(section.title);
        self.fields.extend(section.fields);
    }

    /// Adds untrusted `text` with a bar before each line, so that it cannot imitate a heading.
    pub fn add_quotation(&mut self, text: impl Into<String>) {
        let text = text.into();
        if !text.is_empty() {
            self.fields.push(DetailField {
                label: "",
                text,
                style: theme::ACCENT,
                is_quoted: true,
            });
        }
    }

    /// Adds one field for each of `texts`.
    pub fn add_fields(
        &mut self,
        label: &'static str,
        texts: impl IntoIterator<Item = impl Into<String>>,
    ) {
        for text in texts {
            self.add_field(label, text);
        }
    }

    pub fn add_finding(&mut self, finding: &Finding) {
        let Finding { verdict, severity, summary, .. } = finding;
        let style = theme::get_severity_style(*severity).not_bold();
        self.add_styled_field(severity.name(), format!("{verdict}: {summary}"), style);
    }

    /// Adds the definition of `verdict`, unless it is already present or the verdict's name is
    /// self-explanatory.
    pub fn define_verdict(&mut self, verdict: Verdict) {
        let definition = format!("{verdict}: {}", verdict.description());
        let is_self_explanatory = matches!(verdict, Verdict::Confirmed | Verdict::Contradicted);
        if !is_self_explanatory && self.fields.iter().all(|field| field.text != definition) {
            self.add_styled_field("meaning", definition, theme::DIM);
        }
    }

    /// Adds each finding, and defines each verdict after its first occurrence.
    pub fn add_findings<'a>(&mut self, findings: impl IntoIterator<Item = &'a Finding>) {
        for finding in findings {
            self.add_finding(finding);
            self.define_verdict(finding.verdict);
        }
    }

    /// Formats the fields for the clipboard or a file. Control characters other than tabs and
    /// newlines are escaped.
    pub fn to_plain_text(&self) -> String {
        let mut output = String::new();
        for DetailField { label, text, .. } in &self.fields {
            let separator = if label.is_empty() { "" } else { ": " };
            for line in text.split('\n') {
                let columns: Vec<_> = line.split('\t').map(escape_control_characters).collect();
                output += &format!("{label}{separator}{}\n", columns.join("\t"));
            }
        }
        output
    }

    /// Lazily wraps the fields to `width` columns. Consecutive equal labels are shown once.
    pub fn wrap_lines(&self, width: usize) -> impl Iterator<Item = Line<'static>> {
        let label_width = self
            .fields
            .iter()
            .map(|field| field.label.len())
            .filter(|length| *length <= MAX_LABEL_LENGTH)
            .max()
            .map_or(0, |length| length + 2);
        let mut previous_label = "";
        self.fields.iter().flat_map(move |field| {
            let indent = match field.label {
                _ if field.is_quoted => QUOTATION_BAR.chars().count(),
                "" => 0,
                _ => label_width,
            };
            let mut visible_label = if field.label == previous_label { "" } else { field.label };
            previous_label = field.label;
            let blank_line = field.text.is_empty().then(String::new);
            let heading = (visible_label.len() > MAX_LABEL_LENGTH)
                .then(|| Line::styled(std::mem::take(&mut visible_label), theme::DIM));
            let lines = wrap_text(&field.text, width.saturating_sub(indent)).chain(blank_line).map(
                move |line| {
                    let label = std::mem::take(&mut visible_label);
                    let label =
                        format!("{:indent$}", if field.is_quoted { QUOTATION_BAR } else { label });
                    Line::from(vec![
                        Span::styled(label, theme::DIM),
                        Span::styled(line, field.style),
                    ])
                },
            );
            heading.into_iter().chain(lines)
        })
    }

    /// Returns the height of a pane of `width` that shows up to `max_line_count` lines.
    pub fn measure_pane_height(&self, width: u16, max_line_count: usize) -> u16 {
        self.wrap_lines(width.saturating_sub(4).into()).take(max_line_count).count() as u16 + 2
    }
}

/// The scroll state of a detail pane. Rendering clamps it, because the line count depends on the
/// pane's width.
#[derive(Default)]
pub struct DetailPane {
    scroll_offset: Cell<usize>,
    /// The title in the last frame. A different title resets `scroll_offset`.
    rendered_title: RefCell<String>,
    rendered_area: Cell<Rect>,
}

impl DetailPane {
    pub fn scroll_by(&mut self, line_count: isize) {
        self.scroll_offset.update(|offset| offset.saturating_add_signed(line_count));
    }

    pub fn apply_motion(&mut self, motion: Motion) {
        let page_size = (self.rendered_area.get().height as isize - 3).max(1);
        self.scroll_by(match motion {
            Motion::Lines(count) => count,
            Motion::Pages(count) => count * page_size,
            Motion::First => isize::MIN,
            Motion::Last => isize::MAX / 2,
        });
    }

    pub fn contains(&self, position: Position) -> bool {
        self.rendered_area.get().contains(position)
    }

    pub fn render(&self, frame: &mut Frame<'_>, area: Rect, content: &DetailContent) {
        if self.rendered_title.replace(content.title.clone()) != content.title {
            self.scroll_offset.set(0);
        }
        self.rendered_area.set(area);

        let inner = area.inner(Margin::new(2, 1));
        let height = usize::from(inner.height);
        // One extra line reveals whether more content follows.
        let max_line_count = self.scroll_offset.get().saturating_add(height + 1);
        let lines: Vec<_> = content.wrap_lines(inner.width.into()).take(max_line_count).collect();
        let scroll_offset = self.scroll_offset.get().min(lines.len().saturating_sub(height));
        self.scroll_offset.set(scroll_offset);

        let scroll_hint = match (scroll_offset > 0, lines.len() > scroll_offset + height) {
            (true, true) => "K↑ J↓",
            (true, false) => "K↑",
            (false, true) => "J↓ more",
            (false, false) => "",
        };
        render_border(frame, area, &content.title, scroll_hint);
        for (line, line_area) in lines.into_iter().skip(scroll_offset).zip(inner.rows()) {
            frame.render_widget(line, line_area);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_label_has_its_own_line() {
        let mut content = DetailContent::new("Permissions");
        content.add_field("Can run", "any program");
        content.add_field("A label that is longer than the limit", "pypi");
        assert_eq!(
            Vec::from_iter(content.wrap_lines(40).map(|line| line.to_string())),
            ["Can run  any program", "A label that is longer than the limit", "         pypi"]
        );
    }
}
