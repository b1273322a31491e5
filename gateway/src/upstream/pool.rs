//! The pool of HTTP connections to servers, which all flows of a run share.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Instant;

use alibi_schemas::manifest::ApplicationProtocol;

use super::sender::RequestSender;
use crate::limits::POOL_IDLE_TIMEOUT;

/// Requests share a connection only if their keys are equal.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PoolKey {
    /// The value of the `Host` header.
    pub authority: String,
    pub protocol: ApplicationProtocol,
    pub upstream_address: Option<SocketAddr>,
    pub offers_http2: bool,
}

struct PoolEntry {
    sender: RequestSender,
    last_use_time: Instant,
}

pub struct ConnectionPool {
    /// Includes connections that are still receiving a response body.
    entries: HashMap<PoolKey, Vec<PoolEntry>>,
    last_eviction_time: Instant,
}

impl Default for ConnectionPool {
    fn default() -> Self {
        Self { entries: HashMap::new(), last_eviction_time: Instant::now() }
    }
}

impl ConnectionPool {
    pub fn insert_sender(&mut self, key: PoolKey, sender: RequestSender) {
        self.entries
            .entry(key)
            .or_default()
            .push(PoolEntry { sender, last_use_time: Instant::now() });
    }

    /// Removes and returns a ready HTTP/1.1 sender, or clones an HTTP/2 sender.
    pub fn take_sender(&mut self, key: &PoolKey) -> Option<RequestSender> {
        let entries = self.entries.get_mut(key)?;
        for index in (0..entries.len()).rev() {
            let entry = &mut entries[index];
            match &entry.sender {
                RequestSender::Http1(sender) if sender.is_ready() => {
                    return Some(entries.swap_remove(index).sender);
                }
                RequestSender::Http1(sender) if !sender.is_closed() => {}
                RequestSender::Http2(sender) if !sender.is_closed() => {
                    entry.last_use_time = Instant::now();
                    return Some(RequestSender::Http2(sender.clone()));
                }
                _ => drop(entries.swap_remove(index)),
            }
        }
        None
    }

    pub fn next_eviction_time(&self) -> Instant {
        self.last_eviction_time + POOL_IDLE_TIMEOUT / 4
    }

    pub fn evict_idle_connections(&mut self) {
        self.last_eviction_time = Instant::now();
        self.entries.retain(|_, entries| {
            entries.retain(|entry| entry.last_use_time.elapsed() < POOL_IDLE_TIMEOUT);
            !entries.is_empty()
        });
    }
}
