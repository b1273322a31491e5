//! Servers and fixtures that the tests and benchmarks of several crates share.
#![expect(clippy::unwrap_used, reason = "a failed fixture must fail its test")]

pub mod gateway;
pub mod origin;
pub mod postgres;
pub mod recordings;
pub mod scripted_model;
pub mod stream;
pub mod toolchain;
pub mod tricks;
