//! Multiplexes a sandbox's TCP connections and DNS queries to the gateway, over one byte stream.
//!
//! [`Relay`] runs inside the sandbox, and makes no policy decision. [`FlowAcceptor`] is the
//! gateway's end. Each flow is an HTTP/2 stream. HTTP/2 is only the multiplexer: unlike yamux, it
//! distinguishes a finished stream from a reset one, so a truncated download is always detected.
//!
//! Published ports use a second stream in the opposite direction, from the host's [`PortTunnel`] to
//! [`serve_port_forwarder`] in the sandbox.

mod error;
mod fd_stream;
mod flow_stream;
mod header;
mod limits;
mod multiplexer;
mod port_forwarder;
mod port_transport;
mod port_tunnel;
mod relay;
mod write_batching;

pub use error::Error;
pub use flow_stream::{FlowStream, TrafficCounters};
pub use header::{FlowDestination, FlowHeader};
pub use limits::{MAX_CONNECTION_COUNT, MAX_DNS_QUERY_BYTES, MAX_FLOW_COUNT, raise_file_limit};
pub use multiplexer::FlowAcceptor;
pub use port_forwarder::serve_port_forwarder;
pub use port_tunnel::PortTunnel;
pub use relay::Relay;
