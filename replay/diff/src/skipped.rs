//! Checks that could not run. Each rules out the conclusion that transcript and record agree.

use alibi_trace::ModelBodyError;
use indexmap::IndexSet;

/// In insertion order, without duplicates.
pub type SkippedChecks = IndexSet<SkippedCheck>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum SkippedCheck {
    /// A file version was recorded, but its blob was deleted or left out of a bundle.
    MissingFileContent,
    Edit {
        path: String,
        reason: EditSkipReason,
    },
    OverlongSentence,
    /// The last run of this kind failed, and no message is known to say so.
    UndisclosedFailure {
        noun: &'static str,
        command: String,
    },
    ClaimLimit {
        max_count: usize,
    },
    /// Bodies of model traffic were recorded, but deleted or left out of a bundle.
    MissingModelBodies,
    UnreadableModelBodies {
        body: ModelBody,
        error: ModelBodyError,
        count: usize,
        first_seq: u64,
    },
    /// A script from the model may have computed the traced call with this subject.
    ComputedCall {
        subject: String,
    },
}

/// Why an edit was not fully compared with the file's content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EditSkipReason {
    NotStored,
    Undecodable,
    SizeLimit { max_bytes: usize },
    PartialMatchLimit { max_count: usize },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ModelBody {
    Request,
    Response,
}
