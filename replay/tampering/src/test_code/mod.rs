//! Extracts the tests of each version of a file, pairs them across versions, and compares each pair.

mod added_code;
mod assertion;
mod assertion_changes;
mod comparison;
mod control_flow;
mod discovery;
mod extraction;
mod matcher;
mod model;
mod pairing;

pub(crate) use comparison::compare_tests;
pub(crate) use extraction::extract_tests;
pub(crate) use model::{Assertion, Relation, ScopeKind, TestFile};
