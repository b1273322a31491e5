//! A Perfetto trace, with a track for each process and tracks for calls, findings and usage.

mod proto;
mod writer;

pub use self::writer::write_perfetto;
