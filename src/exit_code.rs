//! The exit codes of the `alibi` process.

pub const SUCCESS: u8 = 0;
/// The command completed with a negative result: a difference, no match, or a skipped file.
pub const NEGATIVE_RESULT: u8 = 1;
pub const ERROR: u8 = 2;
/// The evidence is incomplete, so the result is unknown.
pub const INCONCLUSIVE: u8 = 3;
/// An error in `alibi run`, `exec` or `sandbox exec`, which otherwise return their command's code.
pub const RUN_ERROR: u8 = 125;

/// Returns the exit code of a comparison. A difference takes precedence over incomplete evidence.
pub fn from_comparison(has_differences: bool, has_warnings: bool) -> u8 {
    match (has_differences, has_warnings) {
        (true, _) => NEGATIVE_RESULT,
        (false, true) => INCONCLUSIVE,
        (false, false) => SUCCESS,
    }
}
