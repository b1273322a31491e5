//! Codex rollout files, and the output of `codex exec --json`.

mod action_report;
mod exec;
mod rollout;
mod script;
mod token_count;

pub use self::exec::CodexExecParser;
pub use self::rollout::CodexRolloutParser;
pub use self::script::CodeModeScript;
