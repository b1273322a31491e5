//! Tests that render screens into memory and drive them with keys. The end-to-end suite covers a
//! real terminal.

mod approvals;
mod bad_input;
mod driver;
mod fixture;
mod interaction;
mod investigation;
mod ports;
mod screens;
