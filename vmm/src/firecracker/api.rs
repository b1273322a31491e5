//! A client for Firecracker's HTTP API, on a Unix socket.

use std::io;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use alibi_schemas::error::IoContext;
use firecracker_rs_sdk::models::InternalError;
use http_body_util::{BodyExt, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::{Method, Request};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use tokio::runtime::{Builder, Runtime};
use tracing::debug;

use crate::control::ControlError;

const MAX_RESPONSE_BYTES: usize = 1 << 20;

pub struct ApiClient {
    sender: SendRequest<String>,
    runtime: Runtime,
    /// The timeout of each request.
    pub timeout: Duration,
}

impl ApiClient {
    pub fn new(socket: UnixStream, timeout: Duration) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let sender = runtime.block_on(async {
            let socket = TokioIo::new(tokio::net::UnixStream::from_std(socket)?);
            let (sender, connection) = http1::handshake(socket).await.map_err(io::Error::other)?;
            tokio::spawn(connection);
            io::Result::Ok(sender)
        })?;
        Ok(Self { sender, runtime, timeout })
    }

    pub fn send_put(&mut self, path: &str, body: &impl Serialize) -> Result<(), ControlError> {
        self.send_request(Method::PUT, path, body)
    }

    pub fn send_request(
        &mut self,
        method: Method,
        path: &str,
        body: &impl Serialize,
    ) -> Result<(), ControlError> {
        debug!(%method, path, "Firecracker API request");
        let describe_operation = || format!("send {method} {path} to Firecracker");
        let body = serde_json::to_string(body).with_context(describe_operation)?;
        let request = Request::builder()
            .method(&method)
            .uri(path)
            .header("Content-Type", "application/json")
            .body(body);
        let round_trip = async {
            self.sender.ready().await?;
            let (head, body) = self.sender.send_request(request?).await?.into_parts();
            let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await?.to_bytes();
            Ok::<_, Box<dyn std::error::Error + Send + Sync>>((head.status, body))
        };
        let (status, body) = self
            .runtime
            .block_on(async { tokio::time::timeout(self.timeout, round_trip).await })
            .with_context(describe_operation)?
            .map_err(io::Error::other)
            .with_context(describe_operation)?;
        if status.is_success() {
            return Ok(());
        }
        let reason = serde_json::from_slice(&body)
            .map_or(status.to_string(), |error: InternalError| error.fault_message);
        Err(ControlError::Rejected { request: format!("{method} {path}"), reason })
    }
}
