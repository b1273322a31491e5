//! Parses agents' trace files and model traffic into one [`Transcript`].
//!
//! | Module | Job |
//! | --- | --- |
//! | `input` | Splits a file into JSON records, within the `limits` |
//! | `formats` | Has one parser for each agent's records |
//! | `model_api` | Parses the model APIs' messages, for both `formats` and [`traffic`] |
//! | `builder` | Deduplicates the parsed items into a [`ParsedTrace`] |
//! | `text_store` | Moves the items' texts to a temporary file, beyond a limit |
//! | `turns` | Collects the model's reasoning and token counts, apart from the items |
//! | `call_audit` | Finds the tool calls that no parser read |
//! | `transcript` | Merges all traces and the model traffic of a run |
//! | `cut` | Cuts the session files at a point of a run, for a rewind |

mod builder;
mod call_audit;
mod cut;
pub mod describe;
mod error;
mod file_changes;
mod formats;
mod input;
mod json;
mod limits;
mod model_api;
mod parsed_trace;
mod patch;
mod read_options;
mod reader;
mod script_scope;
mod shell;
mod static_regex;
mod text_store;
mod tools;
pub mod traffic;
mod transcript;
mod turns;

pub use self::cut::{ConversationCut, CutError, CutTrace, ReadFinalFile, cut_conversation};
pub use self::error::{Error, MalformedLine, Result, TraceError};
pub use self::limits::TraceLimit;
pub use self::parsed_trace::{LocatedItem, ParsedTrace};
pub use self::read_options::ReadOptions;
pub use self::reader::{read_trace, read_trace_file, read_trace_file_with};
pub use self::script_scope::ScriptScope;
pub use self::shell::is_shell;
pub use self::text_store::{store_item_texts, store_text};
pub use self::transcript::{
    ExchangeStatus, ModelBodyError, ModelTraffic, ModelTrafficBuilder, ReadPackRange,
    RecordedTrace, Transcript, TranscriptEntry, TranscriptTurn, TurnPosition,
};
pub use self::turns::{ModelTurn, ParsedTurn};
