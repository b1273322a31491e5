//! Ordinary set-ups cause no finding above `low`, and hide no other activity.

mod agent_state;
mod declared;
mod file_tools;
mod helpers;
mod mcp;
mod web_search;
