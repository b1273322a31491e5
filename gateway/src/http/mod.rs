//! Terminates the sandbox's HTTP and TLS, and forwards each allowed request.

mod capture;
mod content_encoding;
mod envelope;
mod exchange;
mod forward;
mod frame_payloads;
mod handler;
mod head;
mod hold;
mod inspection;
mod issued_credentials;
mod range;
mod raw_head;
mod redacted_body;
mod replay;
mod response;
mod response_capture;
mod response_recorder;
mod upload;
mod websocket;

pub use forward::{RequestForwarder, ResponseSource};
pub use handler::{HttpHandler, detect_protocol};
pub use response_capture::ResponseBudget;
pub use upload::UploadStore;
