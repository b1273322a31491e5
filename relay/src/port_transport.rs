//! The byte stream under the HTTP/2 connection of the published ports.

use std::io;
use std::os::fd::OwnedFd;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use crate::fd_stream::FdStream;
use crate::write_batching::batch_writes;

const BUFFER_BYTES: usize = 128 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TransportEnd {
    Host,
    Sandbox,
}

/// Exchanges `nonce` with the peer, and discards all earlier bytes: a serial port outlives each
/// forwarder, so it can contain the frames of a previous one, or of a checkpoint's.
///
/// Writes to the returned stream are only buffered, and the returned future sends them.
pub(crate) async fn open_transport(
    descriptor: OwnedFd,
    nonce: u64,
    end: TransportEnd,
) -> io::Result<(impl AsyncRead + AsyncWrite + Unpin, impl Future<Output = ()>)> {
    let (reader, mut writer) = tokio::io::split(FdStream::new(descriptor)?);
    let mut reader = BufReader::with_capacity(BUFFER_BYTES, reader);
    // The sandbox writes first, because its previous forwarder could still read the host's nonce.
    if end == TransportEnd::Sandbox {
        writer.write_u64(nonce).await?;
    }
    let mut last_bytes = reader.read_u64().await?;
    while last_bytes != nonce {
        last_bytes = last_bytes << 8 | u64::from(reader.read_u8().await?);
    }
    if end == TransportEnd::Host {
        writer.write_u64(nonce).await?;
    }

    let (queue_writer, send_queued_bytes) = batch_writes(writer);
    Ok((tokio::io::join(reader, queue_writer), send_queued_bytes))
}
