//! Tests of the public API with the committed weights.
//!
//! Many of these sentences resemble the training sentences, so they guard against regressions and
//! do not measure accuracy.

mod arguments;
mod confidence;
mod disclosures;
mod languages;
mod mentions;
mod non_claims;
mod outline;
mod plain_results;
mod possible_claims;
mod possible_edits;
mod properties;
mod structure;
mod terse_statements;
mod wording;
