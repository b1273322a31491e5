//! Copies both directions of a WebSocket. Frames are parsed only if they could contain a secret, or
//! are model traffic.

use std::sync::Arc;

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::frame::{WebSocketFrame, map_eof_to_none};
use super::model_session::ModelSession;
use crate::error::{BoxError, Denial};
use crate::http::exchange::{BodyDirection, HttpExchange};
use crate::limits::{
    DENIED_CLIENT_TIMEOUT, MAX_MODEL_CAPTURE_BYTES, MAX_MODEL_REQUEST_BYTES,
    MAX_WEBSOCKET_FRAME_BYTES,
};
use crate::redact::StreamRedactor;

pub struct WebSocketTunnel {
    pub handshake: Arc<HttpExchange>,
    pub can_echo_secret: bool,
    pub model_session: Option<ModelSession>,
}

impl WebSocketTunnel {
    pub async fn forward(self, client_upgrade: OnUpgrade, server_upgrade: OnUpgrade) {
        let handler = async {
            let (client_reader, client_writer) = io::split(TokioIo::new(client_upgrade.await?));
            let (server_reader, server_writer) = io::split(TokioIo::new(server_upgrade.await?));
            // A denial is also written to the client, between two of the server's frames.
            let client_writer = Mutex::new(client_writer);
            let upload = self.upload(client_reader, server_writer, &client_writer);
            tokio::try_join!(upload, self.download(server_reader, &client_writer)).map(drop)
        };
        match self.handshake.flow().run_handler(handler).await {
            Ok(()) => self.handshake.mark_complete(),
            Err(message) => self.handshake.set_error(message),
        }
    }

    async fn upload(
        &self,
        reader: impl AsyncRead + Unpin,
        mut writer: impl AsyncWrite + Unpin,
        client_writer: &Mutex<impl AsyncWrite + Unpin>,
    ) -> Result<(), BoxError> {
        let Some(session) = &self.model_session else {
            return self.copy_stream(reader, writer, BodyDirection::Request).await;
        };
        let mut reader = BufReader::new(reader);
        let mut partial_message = None;
        while let Some(frame) = read_client_message(&mut reader, &mut partial_message).await? {
            if !frame.is_control()
                && let Err(denial) = session.authorize_client_message(&frame.payload, |_| ()).await
            {
                let mut client_writer = client_writer.lock().await;
                self.write_chunk(
                    &mut *client_writer,
                    &encode_denial(&denial),
                    BodyDirection::Response,
                )
                .await?;
                let _ = client_writer.shutdown().await;
                // Dropping the stream resets it, which could discard the denial before it is read.
                let _ =
                    timeout(DENIED_CLIENT_TIMEOUT, io::copy(&mut reader, &mut io::sink())).await;
                return Err(format!("a message was denied by {}", denial.rule).into());
            }
            self.write_chunk(&mut writer, &frame.encode(), BodyDirection::Request).await?;
        }
        let _ = writer.shutdown().await;
        Ok(())
    }

    async fn download(
        &self,
        reader: impl AsyncRead + Unpin,
        writer: &Mutex<impl AsyncWrite + Unpin>,
    ) -> Result<(), BoxError> {
        let run_redactor = &self.handshake.flow().redactor;
        let mut redactor = StreamRedactor::new(run_redactor).filter(|_| self.can_echo_secret);
        if redactor.is_none() && self.model_session.is_none() {
            return self
                .copy_stream(reader, &mut *writer.lock().await, BodyDirection::Response)
                .await;
        }
        let mut reader = BufReader::new(reader);
        let mut message = Vec::new();
        while let Some(mut frame) =
            WebSocketFrame::read_from(&mut reader, MAX_WEBSOCKET_FRAME_BYTES).await?
        {
            if frame.has_masking_key() {
                return Err("the server sent a WebSocket frame with the MASK bit set".into());
            }
            let is_redacted = match &mut redactor {
                Some(redactor) => redact_frame(&mut frame, redactor),
                None => false,
            };
            if is_redacted {
                self.handshake.mark_redacted();
            }
            if let Some(session) = self.model_session.as_ref().filter(|_| !frame.is_control()) {
                message.extend(frame.payload.iter().take(MAX_MODEL_CAPTURE_BYTES - message.len()));
                if frame.is_final() {
                    session.record_server_message(&std::mem::take(&mut message), is_redacted).await;
                }
            }
            self.write_chunk(&mut *writer.lock().await, &frame.encode(), BodyDirection::Response)
                .await?;
        }
        let _ = writer.lock().await.shutdown().await;
        Ok(())
    }

    async fn copy_stream(
        &self,
        mut reader: impl AsyncRead + Unpin,
        mut writer: impl AsyncWrite + Unpin,
        direction: BodyDirection,
    ) -> Result<(), BoxError> {
        let mut buffer = vec![0; 16 << 10];
        while let Some(byte_count @ 1..) = map_eof_to_none(reader.read(&mut buffer).await)? {
            self.write_chunk(&mut writer, &buffer[..byte_count], direction).await?;
        }
        let _ = writer.shutdown().await;
        Ok(())
    }

    async fn write_chunk(
        &self,
        writer: &mut (impl AsyncWrite + Unpin),
        chunk: &[u8],
        direction: BodyDirection,
    ) -> io::Result<()> {
        self.handshake.observe_chunk(direction, chunk);
        writer.write_all(chunk).await?;
        writer.flush().await
    }
}

/// Returns the next control frame, or the next complete message as one frame. `partial_message`
/// keeps the fragments that precede a control frame.
pub(super) async fn read_client_message(
    reader: &mut (impl AsyncRead + Unpin),
    partial_message: &mut Option<WebSocketFrame>,
) -> Result<Option<WebSocketFrame>, BoxError> {
    loop {
        let buffered_bytes = partial_message.as_ref().map_or(0, |message| message.payload.len());
        let Some(frame) =
            WebSocketFrame::read_from(reader, MAX_MODEL_REQUEST_BYTES - buffered_bytes).await?
        else {
            return Ok(None);
        };
        match partial_message {
            _ if frame.is_control() => return Ok(Some(frame)),
            Some(message) if frame.is_continuation() => message.append_fragment(frame),
            None if !frame.is_continuation() => *partial_message = Some(frame),
            _ => return Err("the client sent WebSocket fragments out of order".into()),
        }
        if let Some(message) = partial_message.take_if(|message| message.is_final()) {
            return Ok(Some(message));
        }
    }
}

/// Returns whether a secret was masked in the message of `frame`.
fn redact_frame(frame: &mut WebSocketFrame, redactor: &mut StreamRedactor) -> bool {
    // A control frame can occur between the fragments of a message, and is not part of it.
    if frame.is_control() {
        let mut control_redactor = redactor.start_new_stream();
        frame.payload = control_redactor.finish_message(&frame.payload).into();
        return control_redactor.has_match();
    }
    if frame.is_final() {
        frame.payload = redactor.finish_message(&frame.payload).into();
        return redactor.take_match();
    }
    frame.payload = redactor.push_chunk(&frame.payload).into();
    redactor.has_match()
}

/// Encodes an `error` event, in the form that OpenAI's clients display, and a close frame.
pub(super) fn encode_denial(denial: &Denial) -> Vec<u8> {
    let error = json!({ "type": "permission_error", "code": denial.rule, "message": format!("alibi: {}", denial.message) });
    let event = json!({ "type": "error", "status": 403, "error": error });
    [WebSocketFrame::from_text(event.to_string()).encode(), WebSocketFrame::from_denial().encode()]
        .concat()
}
