//! The terminal emulator of a detached run. Viewers render the screen from the recording, so this
//! only responds to the terminal queries that a program blocks on.

use std::io::{self, Read, Write};
use std::sync::mpsc::{self, Receiver, SyncSender};

use alibi_engine::{StandardStreams, TerminalRequest};
use alibi_schemas::WindowSize;
use alibi_schemas::wire::TerminalSpec;
use vt100::{Callbacks, Parser, Screen};

/// Further responses are dropped if the program sends queries and does not read its input.
const MAX_PENDING_RESPONSE_COUNT: usize = 16;

pub fn build_terminal_request() -> TerminalRequest {
    let size = WindowSize { columns: Parser::DEFAULT_COLS.get(), rows: Parser::DEFAULT_ROWS.get() };
    TerminalRequest {
        terminal: TerminalSpec { size, with_stderr: true },
        terminal_type: "xterm-256color".into(),
    }
}

pub fn create_streams() -> StandardStreams {
    let (sender, receiver) = mpsc::sync_channel(MAX_PENDING_RESPONSE_COUNT);
    let responder = QueryResponder(sender);
    let parser =
        Parser::new_with_callbacks(Parser::DEFAULT_ROWS, Parser::DEFAULT_COLS, 0, responder);
    StandardStreams {
        stdin: Box::new(ResponseReader(receiver)),
        stdout: Box::new(EmulatorWriter(parser)),
        stderr: Box::new(io::sink()),
    }
}

struct QueryResponder(SyncSender<String>);

impl Callbacks for QueryResponder {
    fn unhandled_csi(
        &mut self,
        screen: &mut Screen,
        prefix: Option<u8>,
        _: Option<u8>,
        parameters: &[&[u16]],
        action: char,
    ) {
        let (row, column) = screen.cursor_position();
        let response = match (prefix, parameters, action) {
            // Cursor position report.
            (None, [[6]], 'n') => format!("\x1b[{};{}R", row + 1, column + 1),
            // Primary device attributes.
            (None, [] | [[0]], 'c') => "\x1b[?1;2c".into(),
            _ => return,
        };
        let _ = self.0.try_send(response);
    }
}

struct EmulatorWriter(Parser<QueryResponder>);

impl Write for EmulatorWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.process(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct ResponseReader(Receiver<String>);

impl Read for ResponseReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.recv().unwrap_or_default().as_bytes().read(buffer)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn cursor_position_query_gets_a_response() {
        let mut streams = super::create_streams();
        streams.stdout.write_all(b"one\r\ntwo\x1b[6n").unwrap();
        let mut response = [0; 16];
        let byte_count = streams.stdin.read(&mut response).unwrap();
        assert_eq!(&response[..byte_count], b"\x1b[2;4R");
    }
}
