//! Captures the raw bytes of each HTTP/1 request head. hyper does not expose two cases that must be
//! denied and recorded: `Content-Length` together with `Transfer-Encoding`, and a malformed head.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use alibi_schemas::text::escape_bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::limits::MAX_HEAD_BYTES;
use crate::mutex::lock_mutex;

/// The same limit as hyper's.
const MAX_HEADER_COUNT: usize = 100;
const MAX_REQUEST_LINE_BYTES: usize = 1024;

pub struct HeadCapturingStream<S> {
    stream: S,
    raw_head: RawHead,
    has_written_since_read: bool,
}

/// Up to [`MAX_HEAD_BYTES`] of the input that was read after the last write.
#[derive(Clone, Default)]
pub struct RawHead(Arc<Mutex<Vec<u8>>>);

impl<S> HeadCapturingStream<S> {
    pub fn new(stream: S) -> (Self, RawHead) {
        let raw_head = RawHead::default();
        (Self { stream, raw_head: raw_head.clone(), has_written_since_read: false }, raw_head)
    }
}

impl RawHead {
    /// A pipelined request can evade this check. That is harmless, because the gateway generates
    /// new framing for each body that it forwards.
    pub fn may_have_content_length(&self) -> bool {
        let bytes = lock_mutex(&self.0);
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADER_COUNT];
        let mut request = httparse::Request::new(&mut headers);
        !request.parse(&bytes).is_ok_and(|status| status.is_complete())
            || request
                .headers
                .iter()
                .any(|header| header.name.eq_ignore_ascii_case("content-length"))
    }

    /// Returns the first two tokens, which in a valid request are the method and the target.
    pub fn split_request_line(&self) -> (String, String) {
        let bytes = lock_mutex(&self.0);
        let line = &bytes[..bytes.len().min(MAX_REQUEST_LINE_BYTES)];
        let mut tokens = line.split(u8::is_ascii_whitespace);
        let method = escape_bytes(tokens.next().unwrap_or_default());
        let path_and_query = escape_bytes(tokens.next().unwrap_or_default());
        (method, path_and_query)
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for HeadCapturingStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let previous_length = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        let new_bytes = &buffer.filled()[previous_length..];
        let is_new_request =
            !new_bytes.is_empty() && std::mem::take(&mut self.has_written_since_read);
        let mut captured_bytes = lock_mutex(&self.raw_head.0);
        if is_new_request {
            captured_bytes.clear();
        }
        let remaining_capacity = MAX_HEAD_BYTES - captured_bytes.len();
        captured_bytes.extend(&new_bytes[..new_bytes.len().min(remaining_capacity)]);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for HeadCapturingStream<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.has_written_since_read = true;
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
