//! Combines the writes of an HTTP/2 connection. h2 flushes after each frame, which would be a system
//! call or a VM exit for each one.

use tokio::io::{AsyncWrite, BufReader, DuplexStream};

const BUFFER_BYTES: usize = 128 << 10;

/// Writes to the returned stream are only buffered, and the returned future sends them to `writer`.
/// It completes once that stream is dropped and empty, or a write has failed.
pub(crate) fn batch_writes(
    mut writer: impl AsyncWrite + Unpin,
) -> (DuplexStream, impl Future<Output = ()>) {
    let (queue_reader, queue_writer) = tokio::io::duplex(BUFFER_BYTES);
    let send_queued_bytes = async move {
        let mut queue_reader = BufReader::with_capacity(BUFFER_BYTES, queue_reader);
        // A write fails only if the peer has exited, which ends the connection either way.
        let _ = tokio::io::copy_buf(&mut queue_reader, &mut writer).await;
    };
    (queue_writer, send_queued_bytes)
}
