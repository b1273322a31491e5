//! One parser for each supported trace format. The format is detected for each record separately,
//! so a file can start with a record of any type.

mod aider;
mod atif;
mod claude;
mod codex;
mod copilot;
mod cursor;
mod droid;
mod format_parser;
mod gemini;
mod goose;
mod kimi;
mod mini_swe_agent;
mod native;
mod opencode;
mod openhands;
mod pi;
mod qwen;
mod record_parser;
mod spans;
mod swe_agent;

pub use self::aider::AiderParser;
pub use self::codex::CodeModeScript;
use self::format_parser::FormatParser;
pub use self::record_parser::RecordParser;
