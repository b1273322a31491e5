//! Tests of the public API. No test opens a socket: addresses are only classified.
#![cfg(test)]

mod allowed_secrets;
mod approvals;
mod expected;
mod explanations;
mod files;
mod import;
mod live_update;
mod network;
mod parsing;
mod presets;
mod registries;
mod setup;

use alibi_policy::{Error, Policy};
use proptest::test_runner::{Config, RngSeed};

const EXAMPLE: &str = include_str!("example.toml");

fn parse_manifest(text: &str) -> Result<Policy, Error> {
    Policy::parse("alibi.toml", text.as_bytes())
}

fn parse_example() -> Policy {
    parse_manifest(EXAMPLE).unwrap()
}

/// Parses a manifest whose line 1 is the version, and whose `body` starts on line 2.
#[track_caller]
fn parse_body(body: &str) -> Policy {
    parse_manifest(&format!("version = 1\n{body}")).unwrap_or_else(|error| panic!("{error}"))
}

fn build_seeded_config() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
