//! Collects a bounded summary of a run's traffic: totals by host, and the requests that sent data.

use alibi_recorder::EventTypeSet;
use alibi_schemas::manifest::ApplicationProtocol;
use alibi_schemas::network::{FlowStep, HttpEvent};
use alibi_schemas::upload::UploadEvent;
use alibi_schemas::{Event, EventKind, EventSource, EventType};
use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;

use crate::context::ExportContext;
use crate::error::Result;

const MAX_HOST_COUNT: usize = 1000;
/// Applies separately to the requests that carry files, and to the others.
const MAX_UPLOAD_COUNT: usize = 250;
const NETWORK_EVENT_TYPES: EventTypeSet = EventTypeSet::from_types(&[
    EventType::Connect,
    EventType::Dns,
    EventType::Flow,
    EventType::Http,
]);

#[derive(Default)]
pub struct HostTotals {
    /// Allowed HTTP requests, and allowed connections that the gateway does not inspect.
    pub allowed_count: usize,
    pub denied_count: usize,
    pub sent_bytes: u64,
    pub received_bytes: u64,
    pub is_model_api: bool,
}

/// A request that has a body or carries files, other than the agent's model traffic.
pub struct Upload {
    pub seq: u64,
    pub http: Box<HttpEvent>,
    pub links: UploadEvent,
}

#[derive(Default)]
pub struct NetworkSummary {
    pub hosts: IndexMap<String, HostTotals>,
    /// The events whose host did not fit in `hosts`.
    pub omitted_event_count: usize,
    /// Those that carry files come first.
    pub uploads: Vec<Upload>,
    pub omitted_upload_count: usize,
    pub request_count: usize,
}

impl NetworkSummary {
    pub fn from_context(context: &ExportContext) -> Result<Self> {
        let run = context.run();
        // The facts exclude the model traffic of each of the agent's processes.
        let uploads = context.report().facts.uploads.iter();
        let upload_hosts: HashSet<_> = uploads.map(|upload| &upload.host).collect();
        let mut links_by_seq = HashMap::default();
        run.scan_events(0, EventTypeSet::from_types(&[EventType::Upload]), |event| {
            if let EventKind::Upload(upload) = event.kind
                && links_by_seq.len() < MAX_UPLOAD_COUNT
                && (!upload.allowed
                    || event.source == EventSource::User
                    || upload_hosts.contains(&upload.host))
            {
                links_by_seq.insert(upload.http_seq, *upload);
            }
            Result::<()>::Ok(())
        })?;
        let mut summary = Self::default();
        let mut other_uploads = Vec::new();
        run.scan_events(0, NETWORK_EVENT_TYPES, |event| {
            summary.add_to_totals(&event);
            let Event { seq, kind: EventKind::Http(http), .. } = event else { return Ok(()) };
            summary.request_count += 1;
            if let Some(links) = links_by_seq.remove(&seq) {
                summary.uploads.push(Upload { seq, http, links });
            } else if http.request.size > 0 && http.api.is_none() {
                if other_uploads.len() < MAX_UPLOAD_COUNT {
                    other_uploads.push(Upload { seq, http, links: UploadEvent::default() });
                } else {
                    summary.omitted_upload_count += 1;
                }
            }
            Result::<()>::Ok(())
        })?;
        summary.uploads.extend(other_uploads);
        Ok(summary)
    }

    fn add_to_totals(&mut self, event: &Event) {
        let is_uninspected = |protocol| {
            !matches!(protocol, Some(ApplicationProtocol::Http | ApplicationProtocol::Https))
        };
        let (is_allowed, sent_bytes, received_bytes) = match &event.kind {
            EventKind::Http(http) if http.allowed => (true, http.request.size, http.response.size),
            EventKind::Http(_) => (false, 0, 0),
            EventKind::Dns(dns) if !dns.allowed => (false, 0, 0),
            EventKind::Connect(connect)
                if !connect.allowed && is_uninspected(connect.application_protocol) =>
            {
                (false, 0, 0)
            }
            EventKind::Flow(flow)
                if flow.allowed
                    && flow.step == FlowStep::Close
                    && is_uninspected(flow.protocol) =>
            {
                (true, flow.sent.unwrap_or(0), flow.received.unwrap_or(0))
            }
            _ => return,
        };
        let Some((host, _)) = event.kind.host() else { return };
        if self.hosts.len() == MAX_HOST_COUNT && !self.hosts.contains_key(host) {
            self.omitted_event_count += 1;
            return;
        }
        let totals = self.hosts.entry(host.clone()).or_default();
        totals.allowed_count += usize::from(is_allowed);
        totals.denied_count += usize::from(!is_allowed);
        totals.sent_bytes = totals.sent_bytes.saturating_add(sent_bytes);
        totals.received_bytes = totals.received_bytes.saturating_add(received_bytes);
        totals.is_model_api |= matches!(&event.kind, EventKind::Http(http) if http.api.is_some());
    }
}
