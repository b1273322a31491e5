//! The reasoning and token counts of model responses. They are collected only on request, and are
//! stored apart from the trace's items.

mod collector;
mod model_turn;
mod reasoning;
mod usage;

pub use self::collector::TurnCollector;
pub use self::model_turn::{ModelTurn, ParsedTurn};
pub use self::reasoning::split_inline_reasoning;
