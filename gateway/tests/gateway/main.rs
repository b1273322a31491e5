//! Tests the relay and the gateway together, against servers on loopback.
#![expect(clippy::unwrap_used, reason = "a failure in a helper must fail its test")]

mod approvals;
mod clients;
mod credentials;
mod fixture;
mod flows;
mod logins;
mod lookups;
mod model_sockets;
mod models;
mod provider_tools;
mod replay;
mod rules;
mod streams;
mod uploads;
mod write_ahead;
