//! The server side of a rerun's WebSocket to a model provider.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::HeaderMap;
use hyper::header::{CONNECTION, HeaderValue, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, UPGRADE};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use serde_json::json;
use sha1::{Digest, Sha1};
use tokio::io::{self, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::time::timeout;

use super::frame::WebSocketFrame;
use super::model_session::ModelSession;
use super::tunnel::{encode_denial, read_client_message};
use crate::error::BoxError;
use crate::http::exchange::HttpExchange;
use crate::limits::DENIED_CLIENT_TIMEOUT;
use crate::replay::{
    MISSING_RESPONSE_STATUS, RecordedResponse, ReplayedResponse, Replayer, TRUNCATION_DELAY,
};

/// RFC 6455, section 1.3.
const HANDSHAKE_GUID: &str = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";

/// Adds the headers with which a server accepts the handshake that has `request_headers`.
pub fn accept_handshake(request_headers: &HeaderMap, response_headers: &mut HeaderMap) {
    let key = request_headers.get(SEC_WEBSOCKET_KEY).map_or(&[][..], HeaderValue::as_bytes);
    let digest = STANDARD.encode(Sha1::digest([key, HANDSHAKE_GUID.as_bytes()].concat()));
    let digest = HeaderValue::try_from(digest).expect("base64 is a valid header value");
    response_headers.insert(SEC_WEBSOCKET_ACCEPT, digest);
    response_headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    response_headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

pub async fn replay_messages(
    replayer: Arc<Replayer>,
    handshake: Arc<HttpExchange>,
    session: ModelSession,
    upgrade: OnUpgrade,
) {
    match handshake.flow().run_handler(serve_connection(&replayer, &session, upgrade)).await {
        Ok(()) => handshake.mark_complete(),
        Err(message) => handshake.set_error(message),
    }
}

async fn serve_connection(
    replayer: &Replayer,
    session: &ModelSession,
    upgrade: OnUpgrade,
) -> Result<(), BoxError> {
    let (reader, mut writer) = io::split(TokioIo::new(upgrade.await?));
    let mut reader = BufReader::new(reader);
    let mut partial_message = None;
    while let Some(frame) = read_client_message(&mut reader, &mut partial_message).await? {
        if frame.is_control() {
            let Some(response) = frame.into_control_response() else { continue };
            write_bytes(&mut writer, &response.encode()).await?;
            if response.is_close() {
                break;
            }
            continue;
        }
        let find_response = |exchange: &HttpExchange| {
            let mut result = Err(io::ErrorKind::Other.into());
            exchange.update_event(|event| {
                result = replayer.find_response(event, &frame.payload).map(|(info, replayed)| {
                    event.replay = Some(info.into());
                    replayed
                });
            });
            result
        };
        let replayed = match session.authorize_client_message(&frame.payload, find_response).await {
            Ok(result) => result?,
            Err(denial) => {
                write_bytes(&mut writer, &encode_denial(&denial)).await?;
                let _ = writer.shutdown().await;
                // Dropping the stream resets it, which could discard the denial before it is read.
                let _ =
                    timeout(DENIED_CLIENT_TIMEOUT, io::copy(&mut reader, &mut io::sink())).await;
                return Err(format!("a message was denied by {}", denial.rule).into());
            }
        };
        let (messages, is_complete) = list_server_messages(replayed);
        for message in messages {
            session.record_server_message(message.as_bytes(), false).await;
            write_bytes(&mut writer, &WebSocketFrame::from_text(message).encode()).await?;
        }
        if !is_complete {
            let _ = timeout(TRUNCATION_DELAY, io::copy(&mut reader, &mut io::sink())).await;
            return Err("the recorded response is incomplete".into());
        }
    }
    let _ = writer.shutdown().await;
    Ok(())
}

/// Also returns whether the connection stays open after the messages.
fn list_server_messages(replayed: Result<ReplayedResponse, &str>) -> (Vec<String>, bool) {
    match replayed {
        Ok(ReplayedResponse { response, body }) => {
            let text = String::from_utf8_lossy(&body);
            let messages = text.lines().filter_map(|line| line.strip_prefix("data: "));
            let is_complete =
                !matches!(response, RecordedResponse::Received { is_complete: false, .. });
            (messages.map(Into::into).collect(), is_complete)
        }
        Err(reason) => {
            let message = format!("alibi: no recorded response: {reason}");
            let error = json!({ "type": "invalid_request_error", "message": message });
            let status = MISSING_RESPONSE_STATUS.as_u16();
            (vec![json!({ "type": "error", "status": status, "error": error }).to_string()], true)
        }
    }
}

async fn write_bytes(writer: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    writer.write_all(bytes).await?;
    writer.flush().await
}
