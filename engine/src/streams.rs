//! Copies the command's standard streams, each on its own thread, so that a blocked reader or
//! writer on the host does not block the session.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

use alibi_schemas::OutputStream;
use alibi_schemas::error::IoContext;
use alibi_schemas::wire::{MAX_CHUNK_BYTES, STREAM_WINDOW_BYTES};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::event::ClientEvent;
use crate::event_channel::EventSender;

/// The host's ends of the command's standard streams. Output is also recorded.
pub struct StandardStreams {
    pub stdin: Box<dyn Read + Send>,
    /// The sink for the command's standard output and terminal output.
    pub stdout: Box<dyn Write + Send>,
    pub stderr: Box<dyn Write + Send>,
}

impl StandardStreams {
    /// Returns streams with empty input, whose output is only recorded.
    pub fn detached() -> Self {
        Self {
            stdin: Box::new(io::empty()),
            stdout: Box::new(io::sink()),
            stderr: Box::new(io::sink()),
        }
    }

    /// Returns this process's standard streams, unbuffered.
    pub fn inherited() -> io::Result<Self> {
        Ok(Self {
            stdin: Box::new(BlockingFile::duplicate(io::stdin()).context("duplicate stdin")?),
            stdout: Box::new(BlockingFile::duplicate(io::stdout()).context("duplicate stdout")?),
            stderr: Box::new(BlockingFile::duplicate(io::stderr()).context("duplicate stderr")?),
        })
    }
}

/// Blocks even if the parent process set `O_NONBLOCK` on the descriptor, as Node.js does.
struct BlockingFile(File);

impl BlockingFile {
    fn duplicate(descriptor: impl AsFd) -> io::Result<Self> {
        Ok(Self(descriptor.as_fd().try_clone_to_owned()?.into()))
    }

    fn retry_until_ready<T>(
        &self,
        poll_flags: PollFlags,
        mut operation: impl FnMut(&File) -> io::Result<T>,
    ) -> io::Result<T> {
        loop {
            match operation(&self.0) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
                {
                    let _ = poll(&mut [PollFd::new(self.0.as_fd(), poll_flags)], PollTimeout::NONE);
                }
                result => return result,
            }
        }
    }
}

impl Read for BlockingFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.retry_until_ready(PollFlags::POLLIN, |mut file| file.read(buffer))
    }
}

impl Write for BlockingFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.retry_until_ready(PollFlags::POLLOUT, |mut file| file.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Reads `source` on a new thread while the guest's input window has capacity. Returns the sender
/// for the byte counts that the guest has consumed.
pub(crate) fn spawn_input_reader(
    source: Box<dyn Read + Send>,
    event_sender: EventSender,
) -> Sender<usize> {
    spawn_credited_reader(source, move |bytes| {
        event_sender.send(ClientEvent::Stdin(bytes).into()).is_ok()
    })
}

/// Like [`spawn_input_reader`], but passes each chunk to `send_chunk` until that returns false. The
/// chunk at end of file is empty.
pub(crate) fn spawn_credited_reader(
    mut source: Box<dyn Read + Send>,
    send_chunk: impl Fn(Vec<u8>) -> bool + Send + 'static,
) -> Sender<usize> {
    let (credit_sender, credit_receiver) = mpsc::channel::<usize>();
    thread::spawn(move || {
        let mut credit_bytes = STREAM_WINDOW_BYTES;
        loop {
            while credit_bytes < MAX_CHUNK_BYTES {
                let Ok(consumed_bytes) = credit_receiver.recv() else { return };
                credit_bytes = credit_bytes.saturating_add(consumed_bytes);
            }
            let mut bytes = vec![0; MAX_CHUNK_BYTES];
            // A read error counts as end of file.
            let byte_count = source.read(&mut bytes).unwrap_or(0);
            bytes.truncate(byte_count);
            credit_bytes -= byte_count;
            if !send_chunk(bytes) || byte_count == 0 {
                return;
            }
        }
    });
    credit_sender
}

/// A thread that writes the command's output to a sink, and reports its progress to the session.
pub(crate) struct OutputWriter {
    chunk_sender: Sender<(OutputStream, Vec<u8>)>,
    thread: JoinHandle<io::Result<()>>,
}

impl OutputWriter {
    pub fn spawn(mut sink: Box<dyn Write + Send>, event_sender: EventSender) -> Self {
        let (chunk_sender, chunks) = mpsc::channel::<(OutputStream, Vec<u8>)>();
        let thread = thread::spawn(move || {
            for (stream, bytes) in chunks {
                let result = sink.write_all(&bytes).and_then(|()| sink.flush());
                let event = match result {
                    Ok(()) => ClientEvent::OutputWritten { stream, byte_count: bytes.len() },
                    Err(_) => ClientEvent::OutputClosed(stream),
                };
                // The remaining output is written even after the session has ended.
                let _ = event_sender.send(event.into());
                result?;
            }
            Ok(())
        });
        Self { chunk_sender, thread }
    }

    pub fn queue_chunk(&self, stream: OutputStream, bytes: Vec<u8>) {
        // If the thread has exited, it has sent `OutputClosed`.
        let _ = self.chunk_sender.send((stream, bytes));
    }

    /// Waits until the queue is written. A broken pipe, as from `head`, is not an error.
    pub fn finish(self) -> io::Result<()> {
        drop(self.chunk_sender);
        match self.thread.join() {
            Ok(Err(error)) if error.kind() != ErrorKind::BrokenPipe => Err(error),
            _ => Ok(()),
        }
    }
}
