//! Tests of the public API, in one binary to keep the build short.

mod configuration;
mod languages;
mod paths;
mod properties;
mod python;
mod rigging;
mod source_code;
mod support;
mod suppressions;
