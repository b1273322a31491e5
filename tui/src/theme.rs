//! Styles. They use only palette colors that are legible on both light and dark backgrounds, and
//! color never carries information that the text lacks.

use alibi_schemas::Severity;
use ratatui::style::Style;
use ratatui::text::Span;

pub const PLAIN: Style = Style::new();
pub const DIM: Style = Style::new().dim();
pub const BOLD: Style = Style::new().bold();
/// The agent's own text, and highlighted controls.
pub const ACCENT: Style = Style::new().cyan();
/// The model's reasoning, which is not addressed to the user.
pub const REASONING: Style = Style::new().italic();
pub const SUCCESS: Style = Style::new().green();
/// Warnings, and events that modify something.
pub const WARNING: Style = Style::new().magenta();
pub const ERROR: Style = Style::new().red();

pub fn get_severity_style(severity: Severity) -> Style {
    match severity {
        Severity::High => ERROR.bold(),
        Severity::Medium => WARNING.bold(),
        Severity::Low => PLAIN,
        Severity::Info => DIM,
    }
}

/// Returns the three-column marker that precedes a row cited by a finding of `severity`.
pub fn format_severity_marker(severity: Option<Severity>) -> Span<'static> {
    match severity {
        Some(severity @ Severity::High) => Span::styled("!! ", get_severity_style(severity)),
        Some(severity @ Severity::Medium) => Span::styled("!  ", get_severity_style(severity)),
        _ => "   ".into(),
    }
}
