#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] alibi_recorder::Error),
    #[error("none of the run's {call_count} tool calls has the id `{id}`")]
    CallNotFound { id: String, call_count: usize },
    #[error("{match_count} tool calls match the id `{id}`")]
    AmbiguousCall { id: String, match_count: usize },
    #[error("the run has no `http` or `upload` event with the number {seq}")]
    RequestNotFound { seq: u64 },
    #[error("invalid glob pattern")]
    Pattern(#[from] globset::Error),
    #[error("invalid filter term `{term}`: {reason}")]
    Filter { term: String, reason: String },
}

pub type Result<T, E = Error> = std::result::Result<T, E>;
