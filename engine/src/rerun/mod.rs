//! Repeats a run on its own inputs, with a gateway that serves the recorded responses.
//!
//! ```text
//! inputs_archive   the inputs in a bundle, and the drive that is built from them
//! original         the original run, and its inputs
//! opening          checks the original run, and opens its inputs
//! bundle_approval  the user's approval of a bundle
//! export           screens a run's inputs for a bundle
//! bundle_image     builds the image that a bundle's manifest describes
//! schedule         repeats the user's policy updates, and the stop of a killed run
//! settings         selects the variables, the limits and the terminal
//! starting_state   selects the drives and the database's seed
//! preparation      builds the request
//! mismatches       compares the two runs' requests
//! ```

mod bundle_approval;
mod bundle_image;
mod export;
mod inputs_archive;
mod mismatches;
mod opening;
mod options;
mod original;
mod preparation;
mod schedule;
mod settings;
mod starting_state;

pub use bundle_approval::BundleApproval;
pub use export::{ExportedInputs, export_inputs};
pub use inputs_archive::InputsArchive;
pub use mismatches::{MismatchWeight, RequestMismatch, list_request_mismatches};
pub use options::RerunOptions;
pub use original::RerunSource;
pub use preparation::PreparedRerun;
