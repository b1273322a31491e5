//! The log file of one run.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fs_err::os::unix::fs::OpenOptionsExt;
use fs_err::{File, OpenOptions};
use tracing::Span;
use tracing_subscriber::Registry;
use tracing_subscriber::registry::{LookupSpan, SpanRef};

/// The size that a run's log never exceeds.
pub const MAX_RUN_LOG_BYTES: usize = 1 << 20;
/// The number of bytes that a full log retains at its start, and at its end.
const RETAINED_BYTES: usize = MAX_RUN_LOG_BYTES / 4;
const OMISSION_LINE: &str = "[lines omitted: the log reached its size limit]\n";

/// Receives the events, at `debug` level and above, of a span and its descendants. One process can
/// own several runs, so events are routed by span. Clones share one log.
///
/// Lines are kept in memory until [`RunLog::persist`], because a start can fail before it has a
/// run id. Without [`init_logging`](crate::init_logging) the log stays empty.
#[derive(Clone, Debug, Default)]
pub struct RunLog(Arc<Mutex<LogContent>>);

#[derive(Debug, Default)]
struct LogContent {
    text: String,
    file: Option<File>,
}

impl RunLog {
    /// Creates the log of `span`, which must be at `debug` level or above.
    pub fn attach_to_span(span: &Span) -> Self {
        let log = Self::default();
        log.attach(span);
        log
    }

    pub(crate) fn attach(&self, span: &Span) {
        inspect_span(span, |span| span.extensions_mut().replace(self.clone()));
    }

    /// Returns the log of the nearest enclosing span that has one.
    pub(crate) fn find_current() -> Option<Self> {
        inspect_span(&Span::current(), |span| {
            span.scope().find_map(|ancestor| ancestor.extensions().get::<Self>().cloned())
        })
    }

    /// Writes the lines so far, and each later one, to `path`, which only the user can read.
    pub fn persist(&self, path: &Path) -> io::Result<()> {
        let mut file = OpenOptions::new().create(true).append(true).mode(0o600).open(path)?;
        let mut content = self.lock_content();
        file.set_len(0)?;
        file.write_all(content.text.as_bytes())?;
        content.file = Some(file);
        Ok(())
    }

    /// The path that was given to [`RunLog::persist`].
    pub fn path(&self) -> Option<PathBuf> {
        self.lock_content().file.as_ref().map(|file| file.path().to_owned())
    }

    /// Appends `line`, which ends with a newline.
    pub(crate) fn append_line(&self, line: &str) {
        let mut content = self.lock_content();
        let LogContent { text, file } = &mut *content;
        text.push_str(line);
        let is_full = text.len() > MAX_RUN_LOG_BYTES;
        if is_full {
            omit_middle_lines(text);
        }
        // A run must not fail because its log cannot be written, and there is nowhere to report it.
        if let Some(file) = file {
            let _ = if is_full {
                file.set_len(0).and_then(|()| file.write_all(text.as_bytes()))
            } else {
                file.write_all(line.as_bytes())
            };
        }
    }

    fn lock_content(&self) -> MutexGuard<'_, LogContent> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn inspect_span<T>(
    span: &Span,
    inspect: impl FnOnce(SpanRef<'_, Registry>) -> Option<T>,
) -> Option<T> {
    span.with_subscriber(|(id, dispatch)| inspect(dispatch.downcast_ref::<Registry>()?.span(id)?))?
}

/// Keeps the first lines, which show how the run started, and the last, which show how it failed.
fn omit_middle_lines(text: &mut String) {
    let find_line_start =
        |offset| text[..text.floor_char_boundary(offset)].rfind('\n').map_or(0, |index| index + 1);
    let omitted_range =
        find_line_start(RETAINED_BYTES)..find_line_start(text.len() - RETAINED_BYTES);
    let is_marked = text[..omitted_range.start].ends_with(OMISSION_LINE);
    text.replace_range(omitted_range, if is_marked { "" } else { OMISSION_LINE });
}
