//! The linear classifier. It is public for the training example; other callers need only
//! [`extract_claims`](crate::extract_claims).
//!
//! A candidate is a label together with an anchor: a token that could be the subject of that label,
//! such as "tests" for `tests_pass`. Features describe the text relative to the anchor, so one
//! sentence can assert one label and deny another.

pub(crate) mod candidate;
pub(crate) mod confidence;
pub(crate) mod features;
pub(crate) mod grammar;
pub(crate) mod label;
pub(crate) mod model;
pub(crate) mod path_role;

pub use candidate::{Candidate, list_candidates};
pub use features::FeatureGroups;
pub use label::Label;
pub use model::{Model, WEIGHT_SCALE, encode_weights};
