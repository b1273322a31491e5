//! Writes to stdout and stderr. Control characters in sandbox text are escaped, and credentials
//! are redacted except by the `write_unredacted_*` functions and [`print_sandbox_bytes`].

use std::borrow::Cow;
use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::time::SystemTime;

use alibi_schemas::Timestamp;
use alibi_schemas::error::IoContext;
use alibi_schemas::text::{escape_bytes, escape_control_characters, is_control_character};
use alibi_secrets::{redact, redact_bytes};
use console::{Alignment, Term, style};
use nix::sys::termios::{FlushArg, tcflush};
use serde::Serialize;
use serde_json::ser::Formatter;

const STDOUT_BUFFER_BYTES: usize = 64 << 10;
const COLUMN_GAP_WIDTH: usize = 2;

pub fn lock_stdout() -> BufWriter<StdoutLock<'static>> {
    BufWriter::with_capacity(STDOUT_BUFFER_BYTES, io::stdout().lock())
}

/// Prints the bytes that `write_bytes` produces: unchanged to a pipe or a file, and escaped to a
/// terminal.
pub fn print_sandbox_bytes(
    write_bytes: impl FnOnce(&mut dyn Write) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut stdout = lock_stdout();
    if io::stdout().is_terminal() {
        let mut bytes = Vec::new();
        write_bytes(&mut bytes)?;
        for line in escape_bytes(&bytes).lines() {
            writeln!(stdout, "{}", escape_control_characters(&line.replace('\t', "    ")))?;
        }
    } else {
        write_bytes(&mut stdout)?;
    }
    Ok(stdout.flush()?)
}

pub fn format_time_until(deadline: Timestamp) -> String {
    alibi_view::describe::format_duration(deadline.duration_since(SystemTime::now().into()))
}

/// Returns `None` if stdout is not a terminal.
pub fn get_terminal_width() -> Option<usize> {
    Term::stdout().size_checked().map(|(_, columns)| columns.into())
}

/// Redacts `text`, and escapes its control characters.
pub fn sanitize_line(text: &str) -> Cow<'_, str> {
    match redact(text) {
        Cow::Borrowed(text) => escape_control_characters(text),
        Cow::Owned(text) => escape_control_characters(&text).into_owned().into(),
    }
}

/// Prints `line` to stderr unchanged. A write error is ignored, since it cannot be reported.
pub fn print_stderr_line(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Prints `message` to stderr, after the prefix `alibi:`.
pub fn print_status(message: &str) {
    let prefix = style("alibi:").for_stderr().bold();
    print_stderr_line(&format!("{prefix} {}", sanitize_line(message)));
}

pub fn print_error(message: &str, hint: Option<&str>) {
    print_status(message);
    print_hint(hint);
}

/// Keeps the line breaks in `message`, so none of them may come from a sandbox.
pub fn print_multiline_error(message: &str, hint: Option<&str>) {
    let mut lines = message.lines();
    print_status(lines.next().unwrap_or_default());
    for line in lines {
        print_stderr_line(&sanitize_line(line));
    }
    print_hint(hint);
}

fn print_hint(hint: Option<&str>) {
    if let Some(hint) = hint {
        let prefix = style("fix:").for_stderr().bold();
        print_stderr_line(&format!("  {prefix} {}", escape_control_characters(hint)));
    }
}

pub fn can_prompt() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Returns false without a terminal. `question` is printed unescaped.
pub fn prompt_yes_no(question: &str) -> io::Result<bool> {
    if !can_prompt() {
        return Ok(false);
    }
    // Input that was typed before the prompt must not confirm it.
    tcflush(io::stdin(), FlushArg::TCIFLUSH).context("discard pending terminal input")?;
    write!(io::stderr(), "{question} [y/N] ")?;
    let mut response = String::new();
    io::stdin().read_line(&mut response).context("read the response from the terminal")?;
    Ok(matches!(&*response.trim().to_lowercase(), "y" | "yes"))
}

/// Flushes `writer` after `write_result`, and ignores a broken pipe in either. It is for commands
/// whose exit code is a result, which must not depend on how much of the output was read.
pub fn finish_output(writer: &mut impl Write, write_result: io::Result<()>) -> io::Result<()> {
    ignore_broken_pipe(write_result.and_then(|()| writer.flush()))
}

pub fn ignore_broken_pipe(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// Writes `value` as one line of redacted JSON.
pub fn write_json(writer: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    let mut line = Vec::new();
    write_unredacted_json(&mut line, value)?;
    writer.write_all(&redact_bytes(&line))
}

/// Writes `value` as one line of JSON, for data that the user has explicitly requested.
pub fn write_unredacted_json(writer: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    value
        .serialize(&mut serde_json::Serializer::with_formatter(&mut *writer, EscapingFormatter))?;
    writer.write_all(b"\n")
}

/// A JSON formatter that also escapes the control characters that JSON allows but a terminal
/// interprets.
struct EscapingFormatter;

impl Formatter for EscapingFormatter {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        writer: &mut W,
        fragment: &str,
    ) -> io::Result<()> {
        if fragment.bytes().all(|byte| byte < 0x7f) {
            return writer.write_all(fragment.as_bytes());
        }
        for character in fragment.chars() {
            if is_control_character(character) {
                write!(writer, "\\u{:04x}", u32::from(character))?;
            } else {
                write!(writer, "{character}")?;
            }
        }
        Ok(())
    }
}

/// [`write_unredacted_table`], with each cell redacted.
pub fn write_table(writer: &mut impl Write, rows: &[impl AsRef<[String]>]) -> io::Result<()> {
    let redact_row = |row: &[String]| row.iter().map(|cell| redact(cell).into()).collect();
    let rows: Vec<Vec<String>> = rows.iter().map(|row| redact_row(row.as_ref())).collect();
    write_unredacted_table(writer, &rows)
}

/// Pads each column to its widest cell. On a terminal, truncates each line to the terminal's width.
pub fn write_unredacted_table(
    writer: &mut impl Write,
    rows: &[impl AsRef<[String]>],
) -> io::Result<()> {
    let column_count = rows.iter().map(|row| row.as_ref().len()).max().unwrap_or(0);
    let mut column_widths = vec![0; column_count];
    for (_, padded_cells) in rows.iter().filter_map(|row| row.as_ref().split_last()) {
        for (cell, width) in padded_cells.iter().zip(&mut column_widths) {
            let cell_width = console::measure_text_width(&escape_control_characters(cell));
            *width = (cell_width + COLUMN_GAP_WIDTH).max(*width);
        }
    }
    let line_width = get_terminal_width().unwrap_or(usize::MAX);
    for row in rows {
        let mut line = String::new();
        for (cell, &width) in row.as_ref().iter().zip(&column_widths) {
            line +=
                &console::pad_str(&escape_control_characters(cell), width, Alignment::Left, None);
        }
        writeln!(writer, "{}", console::truncate_str(&line, line_width, "…"))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn json_escapes_control_characters_and_round_trips() {
        let text = "a\x1b\x7f\u{9b}\u{202e}é日";
        let mut line = Vec::new();
        super::write_json(&mut line, &text).unwrap();
        assert_eq!(String::from_utf8_lossy(&line), "\"a\\u001b\\u007f\\u009b\\u202eé日\"\n");
        assert_eq!(serde_json::from_slice::<String>(&line).unwrap(), text);
    }
}
