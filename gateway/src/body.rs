//! The HTTP body type that the client side and the upstream side share.

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};

use crate::error::BoxError;

pub type HttpBody = UnsyncBoxBody<Bytes, BoxError>;

/// Creates a body of known length from `bytes`.
pub fn create_body(bytes: impl Into<Bytes>) -> HttpBody {
    Full::new(bytes.into()).map_err(Into::into).boxed_unsync()
}

/// Returns whether the peer closed the connection without a TLS `close_notify`, which is common.
pub fn is_unexpected_eof(error: &hyper::Error) -> bool {
    std::error::Error::source(error)
        .and_then(|source| source.downcast_ref::<std::io::Error>())
        .is_some_and(|source| source.kind() == std::io::ErrorKind::UnexpectedEof)
}
