//! Exports a run as one OpenTelemetry trace, to a file or to a collector.

mod collector;
mod json;
mod spans;

pub use self::collector::push_otlp;
pub use self::spans::encode_otlp_requests;
