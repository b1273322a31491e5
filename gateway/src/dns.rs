//! Responds to each DNS query with a synthetic address. No query is forwarded.
//!
//! A denied name also gets an address, so that its client connects, sends its request, and receives
//! a 403 response that explains the denial.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use alibi_relay::{FlowStream, MAX_DNS_QUERY_BYTES};
use alibi_schemas::network::{DnsEvent, SocketOwner};
use hickory_proto::op::{Message, MessageType, OpCode, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::address_table::AddressTable;
use crate::control::GatewayEventKind;
use crate::event_queue::EventQueue;
use crate::policy_handle::PolicyHandle;
use crate::redact::Redactor;

const TTL_SECONDS: u32 = 3600;

pub struct DnsHandler {
    pub policy: Arc<PolicyHandle>,
    pub address_table: Arc<AddressTable>,
    pub event_queue: Arc<EventQueue>,
    pub redactor: Redactor,
    pub idle_timeout: Duration,
}

impl DnsHandler {
    /// Handles a flow that consists of one UDP query. A failure resets the flow, and the client retries.
    pub async fn serve_udp_query(&self, owner: Option<SocketOwner>, mut stream: FlowStream) {
        let exchange = async {
            let mut query = Vec::new();
            (&mut stream).take(MAX_DNS_QUERY_BYTES as u64).read_to_end(&mut query).await.ok()?;
            self.event_queue.wait_for_capacity().await;
            stream.write_all(&self.handle_query(owner.as_ref(), &query)?).await.ok()?;
            stream.shutdown().await.ok()
        };
        let _ = timeout(self.idle_timeout, exchange).await;
    }

    /// Handles DNS over TCP, where each message has a two-byte length prefix.
    pub async fn serve_tcp_connection(&self, owner: Option<SocketOwner>, mut stream: FlowStream) {
        loop {
            let exchange = self.serve_tcp_query(owner.as_ref(), &mut stream);
            match timeout(self.idle_timeout, exchange).await {
                Ok(Some(())) => {}
                Ok(None) => break,
                Err(_) => return,
            }
        }
        let _ = stream.shutdown().await;
    }

    /// Returns `None` at the end of `stream`, or if the query is malformed.
    async fn serve_tcp_query(
        &self,
        owner: Option<&SocketOwner>,
        stream: &mut FlowStream,
    ) -> Option<()> {
        let query_length = usize::from(stream.read_u16().await.ok()?);
        if query_length > MAX_DNS_QUERY_BYTES {
            return None;
        }
        let mut query = vec![0; query_length];
        stream.read_exact(&mut query).await.ok()?;
        self.event_queue.wait_for_capacity().await;
        let response = self.handle_query(owner, &query)?;
        let length_prefix = u16::try_from(response.len()).ok()?.to_be_bytes();
        stream.write_all(&[&length_prefix[..], &response].concat()).await.ok()
    }

    /// Records `query` and returns the encoded response, or `None` if `query` cannot be parsed.
    fn handle_query(&self, owner: Option<&SocketOwner>, query: &[u8]) -> Option<Vec<u8>> {
        let query = Message::from_vec(query).ok()?;
        let mut response = Message::response(query.metadata.id, query.metadata.op_code);
        response.metadata.recursion_desired = query.metadata.recursion_desired;
        response.metadata.recursion_available = true;
        let (MessageType::Query, OpCode::Query, [question]) =
            (query.metadata.message_type, query.metadata.op_code, &query.queries[..])
        else {
            response.metadata.response_code = ResponseCode::FormErr;
            return response.to_vec().ok();
        };
        let ascii_name = question.name.to_ascii();
        let name = self.redactor.redact_text(ascii_name.trim_end_matches('.')).to_lowercase();
        let policy = self.policy.get_snapshot();
        let decision = policy.check_dns_query(&name);
        let address = match self.address_table.assign_addresses(&name, decision.allowed) {
            Some(addresses) => match question.query_type {
                RecordType::A => Some(IpAddr::V4(addresses.ipv4)),
                RecordType::AAAA => Some(IpAddr::V6(addresses.ipv6)),
                _ => None,
            },
            None => {
                response.metadata.response_code = ResponseCode::Refused;
                None
            }
        };
        if let Some(address) = address {
            let record =
                Record::from_rdata(question.name.clone(), TTL_SECONDS, RData::from(address));
            response.answers.push(record);
        }
        response.queries.push(question.clone());

        let process = owner.map(|owner| owner.process);
        let event = DnsEvent {
            name: name.clone(),
            record_type: question.query_type.to_string(),
            allowed: decision.allowed,
            rule: decision.rule.into(),
            address: address.map(|address| address.to_string()),
            program: owner.and_then(|owner| owner.program.clone()),
        };
        self.event_queue.record_event(process, GatewayEventKind::Dns(event));
        if !decision.allowed {
            self.event_queue.record_denial(process, "dns", name, decision.rule);
        }
        response.to_vec().ok()
    }
}
