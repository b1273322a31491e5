//! Masks secrets in events and in data that is sent to the sandbox. A mask has the length of the
//! text that it replaces, so a `Content-Length` that was already sent stays correct.

mod matcher;
mod redactor;
mod stream;

pub use matcher::encode_query_value;
pub use redactor::Redactor;
pub use stream::StreamRedactor;
