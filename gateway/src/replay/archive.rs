//! The file through which the run process gives a rerun's gateway the recorded responses: the
//! bodies, a JSON index, and the index's offset. Only the process that wrote it reads it.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use alibi_schemas::approval::{ApprovalEvent, ApprovalStep, HeldRequest};
use alibi_schemas::network::HttpEvent;
use regex::bytes::Regex;
use serde::{Deserialize, Serialize};

use super::conversation::ModelRequest;

/// A small bundle can list the same chunks in many bodies.
const MAX_ARCHIVE_BYTES: u64 = 8 << 30;
const SWITCHING_PROTOCOLS: u16 = 101;
const BAD_GATEWAY: u16 = 502;

#[derive(Default, Serialize, Deserialize)]
pub struct ArchiveIndex {
    /// In the order in which the requests were sent.
    pub exchanges: Vec<RecordedExchange>,
    pub decisions: Vec<RecordedDecision>,
    /// The ids of messages and tool calls in the model's responses.
    pub model_ids: HashSet<String>,
    /// Whether the original run was stopped before its command ended.
    pub is_interrupted: bool,
}

#[derive(Serialize, Deserialize)]
pub struct RecordedExchange {
    pub seq: u64,
    /// The result of [`format_match_key`].
    pub key: String,
    pub query: Option<String>,
    pub request_hash: Option<String>,
    /// For a model request, the ranges of its new text and of its instructions.
    pub request_texts: Option<[Range<u64>; 2]>,
    pub response: RecordedResponse,
    /// `None` if the response's body was not stored.
    pub body: Option<Range<u64>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum RecordedResponse {
    Received {
        status: u16,
        headers: Vec<(String, String)>,
        is_complete: bool,
    },
    /// The policy allowed the request, but denied its server's address or its credential.
    Denied {
        rule: String,
    },
    /// The server was unreachable.
    Failed {
        message: String,
    },
    /// The client or the run ended first.
    Unanswered,
}

#[derive(Serialize, Deserialize)]
pub struct RecordedDecision {
    /// The result of [`format_decision_key`].
    pub key: String,
    pub body_hash: Option<String>,
    /// The request's host, if no rule covered the request.
    pub unlisted_host: Option<String>,
    pub outcome: ApprovalStep,
}

/// Returns whether `event` is a turn of a conversation, unlike a WebSocket's handshake.
pub fn is_model_request(event: &HttpEvent) -> bool {
    event.api.is_some() && (event.websocket_message.is_some() || event.method != "GET")
}

/// A request can get the recorded response of another only if their keys are equal.
pub fn format_match_key(event: &HttpEvent, position: Option<blake3::Hash>) -> String {
    let HttpEvent { method, host, port, path, range, .. } = event;
    format!("{method} {host}:{port}{path} {range:?} {position:?}")
}

pub fn format_decision_key(request: &HeldRequest) -> String {
    let HeldRequest { method, host, port, path, unlisted, method_overrides, .. } = request;
    format!("{method} {method_overrides:?} {host}:{port}{path} {unlisted}")
}

/// Writes an archive. All responses are added before any request, which is matched by their ids.
pub struct ReplayArchiveWriter {
    output: BufWriter<File>,
    length: u64,
    ranges_by_hash: HashMap<blake3::Hash, Range<u64>>,
    index: ArchiveIndex,
}

impl ReplayArchiveWriter {
    pub fn new(file: File, is_interrupted: bool) -> Self {
        Self {
            output: BufWriter::new(file),
            length: 0,
            ranges_by_hash: HashMap::new(),
            index: ArchiveIndex { is_interrupted, ..ArchiveIndex::default() },
        }
    }

    pub fn add_decision(&mut self, ApprovalEvent { step, request }: &ApprovalEvent) {
        if *step != ApprovalStep::Held {
            self.index.decisions.push(RecordedDecision {
                key: format_decision_key(request),
                body_hash: request.body_hash.clone(),
                unlisted_host: request.unlisted.then(|| request.host.clone()),
                outcome: *step,
            });
        }
    }

    /// Adds `events`, which have their `seq`, and completes the file. `read_body` returns a stored
    /// body by its hash.
    pub fn finish<E: From<io::Error>>(
        mut self,
        mut events: Vec<(u64, HttpEvent)>,
        read_body: impl Fn(&str) -> Result<Vec<u8>, E>,
    ) -> Result<(), E> {
        // The rerun's own policy denies the other requests again.
        events.retain(|(_, event)| {
            event.allowed && event.id.is_some()
                || !event.allowed && (event.id.is_some() || event.rule.ends_with(".expires"))
        });
        events.sort_by_key(|(seq, event)| (event.id.unwrap_or(u64::MAX), *seq));
        for (seq, event) in &events {
            let body = event.response.stored_hash.as_deref().map(&read_body).transpose()?;
            self.add_response(*seq, event, body)?;
        }
        for (index, (_, event)) in events.iter().enumerate() {
            if is_model_request(event) {
                let body = event.request.stored_hash.as_deref().map(&read_body).transpose()?;
                self.add_model_request(index, event, &body.unwrap_or_default())?;
            }
        }
        serde_json::to_writer(&mut self.output, &self.index).map_err(io::Error::from)?;
        self.output.write_all(&self.length.to_le_bytes())?;
        Ok(self.output.flush()?)
    }

    fn add_response(
        &mut self,
        seq: u64,
        event: &HttpEvent,
        body: Option<Vec<u8>>,
    ) -> io::Result<()> {
        static ID_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"(?-u)"(?:id|call_id|toolUseId)": ?"([!#-\[\]-~]{1,256})""#)
                .expect("the pattern is valid")
        });
        let content = body.as_deref().unwrap_or_default();
        if is_model_request(event) {
            let ids = ID_PATTERN.captures_iter(content);
            self.index.model_ids.extend(ids.map(|id| String::from_utf8_lossy(&id[1]).into_owned()));
        }
        let response = describe_response(event, content);
        let is_stored = match response {
            RecordedResponse::Received { .. } if body.is_some() => !event.response.truncated,
            // The messages of a model's WebSocket are exchanges of their own.
            RecordedResponse::Received { .. }
                if event.api.is_some() && !is_model_request(event) =>
            {
                true
            }
            // Without its headers, a redirect or the response to a `HEAD` is incomplete.
            RecordedResponse::Received { status, .. } => {
                event.response.size == 0
                    && (event.api.is_some() || status != SWITCHING_PROTOCOLS)
                    && (event.response_headers.is_some()
                        || status / 100 != 3 && event.method != "HEAD")
            }
            _ => true,
        };
        let exchange = RecordedExchange {
            seq,
            key: format_match_key(event, None),
            query: event.query.clone(),
            request_hash: event.request.hash.clone(),
            request_texts: None,
            response,
            body: is_stored.then(|| self.append_bytes(content)).transpose()?,
        };
        self.index.exchanges.push(exchange);
        Ok(())
    }

    fn add_model_request(
        &mut self,
        index: usize,
        event: &HttpEvent,
        body: &[u8],
    ) -> io::Result<()> {
        let request = ModelRequest::from_body(body);
        let request_texts = [
            self.append_bytes(request.extract_new_text().as_bytes())?,
            self.append_bytes(request.extract_instructions().as_bytes())?,
        ];
        let exchange = &mut self.index.exchanges[index];
        exchange.key = format_match_key(event, Some(request.hash_position(&self.index.model_ids)));
        exchange.request_texts = Some(request_texts);
        Ok(())
    }

    fn append_bytes(&mut self, bytes: &[u8]) -> io::Result<Range<u64>> {
        let hash = blake3::hash(bytes);
        if let Some(range) = self.ranges_by_hash.get(&hash) {
            return Ok(range.clone());
        }
        let range = self.length..self.length + bytes.len() as u64;
        if range.end > MAX_ARCHIVE_BYTES {
            return Err(io::Error::other("the recorded responses exceed 8 GiB"));
        }
        self.output.write_all(bytes)?;
        self.length = range.end;
        self.ranges_by_hash.insert(hash, range.clone());
        Ok(range)
    }
}

fn describe_response(event: &HttpEvent, body: &[u8]) -> RecordedResponse {
    let is_handshake = event.status == Some(SWITCHING_PROTOCOLS) && !is_model_request(event);
    match (event.status, &event.error, &event.response_headers) {
        _ if !event.allowed => RecordedResponse::Denied { rule: event.rule.clone() },
        (Some(BAD_GATEWAY), Some(message), None) => {
            RecordedResponse::Failed { message: message.clone() }
        }
        // The WebSocket closed before the server's first message.
        (None, ..) if event.websocket_message.is_some() => RecordedResponse::Received {
            status: SWITCHING_PROTOCOLS,
            headers: Vec::new(),
            is_complete: false,
        },
        (None, ..) => RecordedResponse::Unanswered,
        (Some(status), error, headers) => RecordedResponse::Received {
            status,
            headers: headers.clone().unwrap_or_else(|| infer_headers(body)),
            is_complete: error.is_none() || is_handshake,
        },
    }
}

/// For a run whose release stored no headers.
fn infer_headers(body: &[u8]) -> Vec<(String, String)> {
    let content_type = match body.first() {
        None => return Vec::new(),
        Some(b'{' | b'[') => "application/json",
        Some(0) => "application/vnd.amazon.eventstream",
        Some(_) => "text/event-stream",
    };
    vec![("content-type".into(), content_type.into())]
}

pub struct ArchiveReader(File);

impl ArchiveReader {
    pub fn open(file: File) -> io::Result<(Self, ArchiveIndex)> {
        let mut offset_bytes = [0; 8];
        let index_end = file.metadata()?.len().saturating_sub(offset_bytes.len() as u64);
        file.read_exact_at(&mut offset_bytes, index_end)?;
        let reader = Self(file);
        let json = reader.read_range(&(u64::from_le_bytes(offset_bytes)..index_end))?;
        Ok((reader, serde_json::from_slice(&json)?))
    }

    pub fn read_range(&self, range: &Range<u64>) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; range.end.saturating_sub(range.start) as usize];
        self.0.read_exact_at(&mut bytes, range.start)?;
        Ok(bytes)
    }

    pub fn read_text(&self, range: &Range<u64>) -> io::Result<String> {
        self.read_range(range).map(String::from_utf8_lossy_owned)
    }
}
