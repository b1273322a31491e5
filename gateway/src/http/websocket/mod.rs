//! Forwards an upgraded WebSocket connection.

mod frame;
mod model_session;
mod replay;
mod tunnel;

pub use model_session::ModelSession;
pub use replay::{accept_handshake, replay_messages};
pub use tunnel::WebSocketTunnel;
