//! Formats events, and routes them to standard error and to the log of the enclosing run.

use std::fmt::Write as _;
use std::io::{self, Write as _};
use std::time::Instant;

use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::field::RecordFields;
use tracing_subscriber::filter::{EnvFilter, ParseError, Targets};
use tracing_subscriber::fmt::FormatFields;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::{LookupSpan, Scope};

use crate::run_log::RunLog;
use crate::sanitize::sanitize_line;

/// The destination and format of a process's log output on standard error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogDestination {
    /// Output for the user, limited to the events that `ALIBI_LOG` selects.
    User,
    /// Output that the parent process copies into a run log, limited to the levels of that log.
    ParentProcess,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "ALIBI_LOG={filter:?} is not a log filter; use a level such as `debug`, or `alibi_vmm=debug,warn`"
)]
pub struct FilterError {
    filter: String,
    source: ParseError,
}

/// Installs the global subscriber. It has no effect if the process already has one.
pub fn init_logging(destination: LogDestination) -> Result<(), FilterError> {
    let filter = match destination {
        LogDestination::User => std::env::var("ALIBI_LOG").unwrap_or_default(),
        LogDestination::ParentProcess => "alibi=debug".to_owned(),
    };
    let stderr_filter = EnvFilter::builder()
        .with_default_directive(LevelFilter::OFF.into())
        .parse(&filter)
        .map_err(|source| FilterError { filter, source })?;
    // Libraries' events are never logged: h2, hyper and rmcp put headers and payloads into theirs.
    let select_own_events = |level| Targets::new().with_target("alibi", level);
    let subscriber = tracing_subscriber::registry()
        .with(select_own_events(Level::TRACE))
        .with(LineLayer::Stderr.with_filter(stderr_filter))
        .with(LineLayer::RunLog.with_filter(select_own_events(Level::DEBUG)));
    let _ = tracing::subscriber::set_global_default(subscriber);
    Ok(())
}

enum LineLayer {
    Stderr,
    RunLog,
}

/// Stored in each span by the first layer that sees it.
struct SpanDetails {
    fields: String,
    start_time: Instant,
}

fn format_fields(fields: impl RecordFields) -> String {
    // The default formatter escapes some characters, after which a secret would not be recognised.
    let formatter = debug_fn(|writer, field, value| match field.name() {
        "message" => write!(writer, " {value:?}"),
        name => write!(writer, " {name}={value:?}"),
    });
    let mut text = String::new();
    let _ = formatter.format_fields(Writer::new(&mut text), fields);
    text
}

impl LineLayer {
    fn write_line<S>(
        &self,
        level: &Level,
        scope: Option<Scope<'_, S>>,
        format_message: impl FnOnce() -> String,
    ) where
        S: for<'a> LookupSpan<'a>,
    {
        let mut run_log = None;
        let mut text = String::new();
        for span in scope.into_iter().flat_map(Scope::from_root) {
            let extensions = span.extensions();
            run_log = extensions.get::<RunLog>().cloned().or(run_log);
            text.push_str(span.name());
            if let Some(details) = extensions.get::<SpanDetails>()
                && !details.fields.is_empty()
            {
                let _ = write!(text, "{{{}}}", details.fields.trim_start());
            }
            text.push(':');
        }
        let format_line = || {
            let mut line = String::new();
            let _ = SystemTime.format_time(&mut Writer::new(&mut line));
            let _ = writeln!(
                line,
                " {level:>5} {}",
                sanitize_line((text + &format_message()).trim_start())
            );
            line
        };
        match (self, run_log) {
            (Self::Stderr, _) => _ = io::stderr().write_all(format_line().as_bytes()),
            (Self::RunLog, Some(run_log)) => run_log.append_line(&format_line()),
            (Self::RunLog, None) => {}
        }
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for LineLayer {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        if let Some(span) = context.span(id) {
            let details =
                SpanDetails { fields: format_fields(attributes), start_time: Instant::now() };
            span.extensions_mut().replace(details);
        }
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        let fields = format_fields(values);
        if let Some(span) = context.span(id)
            && let Some(details) = span.extensions_mut().get_mut::<SpanDetails>()
            && !details.fields.ends_with(&fields)
        {
            details.fields.push_str(&fields);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        self.write_line(event.metadata().level(), context.event_scope(event), || {
            format_fields(event)
        });
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        let Some(span) = context.span(&id) else { return };
        let elapsed_time =
            span.extensions().get::<SpanDetails>().map(|details| details.start_time.elapsed());
        self.write_line(span.metadata().level(), Some(span.scope()), || {
            format!(" ended after {:.1?}", elapsed_time.unwrap_or_default())
        });
    }
}
