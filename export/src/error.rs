use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] alibi_recorder::Error),
    #[error(transparent)]
    Replay(#[from] alibi_view::Error),
    #[error("cannot write the export")]
    Write(#[from] io::Error),
    #[error("cannot write the Parquet export")]
    Parquet(#[from] parquet::errors::ParquetError),
    #[error("the run failed verification: {0}")]
    Altered(String),
    #[error("the run's output has been deleted, or was omitted from its bundle")]
    NoOutput,
    #[error("cannot send spans to the OTLP collector: {0}")]
    Collector(String),
    #[error("invalid fleet storage URL `{0}`")]
    InvalidAddress(String),
    #[error("object storage request failed: {0}")]
    Storage(String),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;
