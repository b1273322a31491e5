//! Parsers for the message formats of the model APIs, which agents also store in their traces.

pub mod bedrock;
pub mod chat;
pub mod gemini;
pub mod responses;
mod role;

pub use self::role::parse_role;
