#![allow(clippy::unwrap_used, reason = "tests")]

mod bedrock;
mod cut;
mod database;
mod external_tools;
mod formats;
mod helpers;
mod input;
mod known_failures;
mod properties;
mod traffic;
mod turns;
mod unread_calls;
