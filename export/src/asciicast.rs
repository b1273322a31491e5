//! The command's terminal output in asciicast format, version 2.

use std::io::{self, Write};

use alibi_recorder::{BlobPack, EventTypeSet, RunReader};
use alibi_schemas::{EventKind, EventType, OutputStream, WindowSize};
use alibi_view::EscapeFilter;
use serde_json::json;

use crate::error::{Error, Result};

/// The size for a run that has no terminal.
const DEFAULT_WINDOW_SIZE: WindowSize = WindowSize { columns: 100, rows: 30 };

pub fn write_asciicast(run: &RunReader, output: &mut impl Write) -> Result<()> {
    let start_time = run.summary().started;
    let WindowSize { columns, rows } = find_initial_size(run)?.unwrap_or(DEFAULT_WINDOW_SIZE);
    let header = json!({
        "version": 2,
        "width": columns.max(1),
        "height": rows.max(1),
        "timestamp": start_time.to_utc().timestamp(),
    });
    writeln!(output, "{header}")?;

    // A player writes the text to its user's terminal, so it needs the same filter as live output.
    let mut filter = EscapeFilter::new(Vec::new());
    let mut elapsed_seconds = 0f64;
    let event_types = EventTypeSet::from_types(&[EventType::Output, EventType::Resize]);
    run.scan_events(0, event_types, |event| {
        let (event_code, text) = match event.kind {
            EventKind::Output { stream, blob, .. } => {
                filter
                    .write_all(&run.read_blob(BlobPack::Output, &blob)?.ok_or(Error::NoOutput)?)?;
                let filtered_bytes = std::mem::take(filter.writer_mut());
                let text = String::from_utf8_lossy(&filtered_bytes);
                match stream {
                    OutputStream::Terminal => ("o", text.into_owned()),
                    _ => ("o", text.replace('\n', "\r\n")),
                }
            }
            EventKind::Resize(size) => ("r", format!("{}x{}", size.columns, size.rows)),
            _ => return Ok(()),
        };
        let event_seconds = event.time.duration_since(start_time).as_micros() as f64 / 1e6;
        elapsed_seconds = elapsed_seconds.max(event_seconds);
        serde_json::to_writer(&mut *output, &(elapsed_seconds, event_code, text))
            .map_err(io::Error::from)?;
        Ok(output.write_all(b"\n")?)
    })
}

fn find_initial_size(run: &RunReader) -> Result<Option<WindowSize>> {
    let mut initial_size = None;
    run.scan_events(0, EventTypeSet::from_types(&[EventType::Resize]), |event| {
        if let EventKind::Resize(size) = event.kind {
            initial_size.get_or_insert(size);
        }
        Result::<()>::Ok(())
    })?;
    Ok(initial_size)
}
