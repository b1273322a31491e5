//! Merges the recorded trace files and the model traffic of a run into one [`Transcript`].

mod entry;
mod exchange;
mod merge;
mod model_traffic;
mod recorded_trace;
mod request_history;
#[cfg(test)]
mod tests;
mod turn_merge;
#[cfg(test)]
mod turn_tests;

pub use self::entry::TranscriptEntry;
pub use self::exchange::{ExchangeStatus, ModelBodyError};
pub use self::merge::Transcript;
pub use self::model_traffic::{ModelTraffic, ModelTrafficBuilder};
pub use self::recorded_trace::{ReadPackRange, RecordedTrace};
pub use self::turn_merge::{TranscriptTurn, TurnPosition};
