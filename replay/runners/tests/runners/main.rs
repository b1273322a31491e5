//! Tests of command line recognition and of output parsing.

mod commands;
mod helpers;
mod output;
mod properties;
