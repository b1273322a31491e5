//! Diagnostics: a log on standard error, which `ALIBI_LOG` filters, and a bounded log for each run.
//!
//! Callers must not log secrets. As a second defence, and because child processes' output is logged
//! too, each line is redacted and its control characters are escaped before it is written anywhere.

mod child_output;
mod layer;
mod run_log;
mod sanitize;

pub use child_output::{create_child_span, log_child_line, spawn_stderr_logger};
pub use layer::{FilterError, LogDestination, init_logging};
pub use run_log::{MAX_RUN_LOG_BYTES, RunLog};
pub use sanitize::register_secret;
