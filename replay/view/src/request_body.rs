//! The stored body of a request, with the workspace files that it carries.

use alibi_recorder::{EventTypeSet, RunReader};
use alibi_schemas::network::HttpEvent;
use alibi_schemas::text::{escape_bytes, escape_control_characters, format_count};
use alibi_schemas::upload::{SentFile, UploadEvent};
use alibi_schemas::{Event, EventKind, EventType, Finding};

use crate::error::Result;

/// A body is binary if over a tenth of this prefix is control characters or invalid UTF-8.
const DETECTION_BYTES: usize = 4096;
const HEX_BYTES_PER_LINE: usize = 16;
const MAX_LISTED_FILE_COUNT: usize = 20;
/// The number of a finding's events that are searched for its request.
const MAX_CITED_EVENT_COUNT: usize = 256;

/// A request with its stored body.
pub struct RequestBody {
    /// The `seq` of its `http` event.
    pub seq: u64,
    pub http: Box<HttpEvent>,
    pub files: Vec<SentFile>,
    /// Whether a limit ended the search for `files`.
    pub is_search_truncated: bool,
    pub content: Result<Vec<u8>, MissingBody>,
}

/// Why a request has no stored body.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MissingBody {
    #[error("the request has no body")]
    Empty,
    #[error("the body was not stored, because the run had reached its limit for request bodies")]
    OverLimit,
    #[error("the body was not stored: the run has a mount, or an earlier release recorded it")]
    NotStored,
    #[error("the body has been deleted, or was omitted from the bundle")]
    Deleted,
}

/// Returns the request of the `http` or `upload` event at `seq`, or `None` for any other event.
pub fn load_request_body(run: &RunReader, seq: u64) -> Result<Option<RequestBody>> {
    let mut event = run.read_events([seq])?.pop();
    if let Some(Event { kind: EventKind::Upload(upload), .. }) = &event {
        event = run.read_events([upload.http_seq])?.pop();
    }
    select_request(run, event.into_iter().collect(), |_, _| true)
}

/// Returns the request that `finding` cites, if it cites one that sent data. Among several, it is the
/// first that carries a file.
pub fn find_request_body(run: &RunReader, finding: &Finding) -> Result<Option<RequestBody>> {
    let mut seqs = Vec::from_iter(finding.events.iter().copied().take(MAX_CITED_EVENT_COUNT));
    seqs.sort_unstable();
    seqs.dedup();
    select_request(run, run.read_events(seqs)?, |http, has_files| {
        has_files || http.request.size > 0 && http.api.is_none()
    })
}

/// `events` are in ascending order. `is_relevant` also receives whether the request carries files.
fn select_request(
    run: &RunReader,
    events: Vec<Event>,
    is_relevant: impl Fn(&HttpEvent, bool) -> bool,
) -> Result<Option<RequestBody>> {
    let mut requests: Vec<_> = (events.into_iter())
        .filter_map(|event| match event.kind {
            EventKind::Http(http) => Some((event.seq, http, UploadEvent::default())),
            _ => None,
        })
        .collect();
    let Some(&(first_seq, ..)) = requests.first() else { return Ok(None) };
    run.scan_events(first_seq, EventTypeSet::from_types(&[EventType::Upload]), |event| {
        if let EventKind::Upload(upload) = event.kind
            && let Ok(index) = requests.binary_search_by_key(&upload.http_seq, |(seq, ..)| *seq)
        {
            requests[index].2 = *upload;
        }
        Result::<()>::Ok(())
    })?;
    let requests = requests
        .into_iter()
        .filter(|(_, http, upload)| is_relevant(http, !upload.files.is_empty()));
    let request = requests.min_by_key(|(_, _, upload)| upload.files.is_empty());
    request.map(|(seq, http, upload)| RequestBody::load(run, seq, http, upload)).transpose()
}

impl RequestBody {
    /// Reads the body of the `http` event at `seq`. `upload` is the default if the request has none.
    pub fn load(
        run: &RunReader,
        seq: u64,
        http: Box<HttpEvent>,
        upload: UploadEvent,
    ) -> Result<Self> {
        let content = match &http.request.stored_hash {
            Some(hash) => run.read_content(hash)?.ok_or(MissingBody::Deleted),
            None if http.request.size == 0 => Err(MissingBody::Empty),
            None if http.request.truncated => Err(MissingBody::OverLimit),
            None => Err(MissingBody::NotStored),
        };
        Ok(Self { seq, http, files: upload.files, is_search_truncated: upload.truncated, content })
    }

    /// Formats the method and the URL, with control characters escaped.
    pub fn format_title(&self) -> String {
        escape_control_characters(&format!("{} {}", self.http.method, format_url(&self.http)))
            .into()
    }

    /// Returns lines about the body's size, its files and what is missing, with control characters
    /// escaped.
    pub fn list_notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.http.request.size > 0 {
            let outcome = if self.http.allowed { "sent" } else { "denied, and not sent" };
            notes.push(format!("{} {outcome}", format_count(self.http.request.size, "byte")));
        }
        let files = self.files.iter().take(MAX_LISTED_FILE_COUNT);
        notes.extend(files.map(|file| format!("carries {}", describe_sent_file(file))));
        if let other_count @ 1.. = self.files.len().saturating_sub(MAX_LISTED_FILE_COUNT) {
            notes.push(format!("carries {}", format_count(other_count, "other file")));
        }
        if self.is_search_truncated {
            notes.push("a limit ended the search, so it may carry other files".into());
        }
        match &self.content {
            Ok(content) if self.http.request.truncated && !content.is_empty() => {
                notes.push(format!(
                    "the stored body is truncated to {}",
                    format_count(content.len(), "byte")
                ));
            }
            Ok(_) => {}
            Err(reason) => notes.push(reason.to_string()),
        }
        notes.iter().map(|note| escape_control_characters(note).into()).collect()
    }

    /// Returns the first lines of the body, or of a hex dump if it is binary, with control characters
    /// escaped. A line has no length limit.
    pub fn format_lines(&self, max_line_count: usize) -> Vec<String> {
        let content = self.content.as_deref().unwrap_or_default();
        if is_binary(content) {
            let chunks = content.chunks(HEX_BYTES_PER_LINE).enumerate();
            return chunks.take(max_line_count).map(format_hex_line).collect();
        }
        let lines = content.split_inclusive(|byte| *byte == b'\n').take(max_line_count);
        let format_line = |line| {
            let line = escape_bytes(line).trim_suffix('\n').trim_suffix('\r').replace('\t', "    ");
            escape_control_characters(&line).into()
        };
        lines.map(format_line).collect()
    }
}

/// Formats the URL of `http`, with its query.
pub fn format_url(http: &HttpEvent) -> String {
    let (scheme, default_port) = if http.tls { ("https", 443) } else { ("http", 80) };
    let port = if http.port == default_port { String::new() } else { format!(":{}", http.port) };
    let query = http.query.as_ref().map_or_default(|query| format!("?{query}"));
    format!("{scheme}://{}{port}{}{query}", http.host, http.path)
}

/// Formats `file` with its extent and encodings, such as "part of a.csv (about 900 bytes, base64)".
pub fn describe_sent_file(file: &SentFile) -> String {
    let size = format_count(file.matched_bytes, "byte");
    let encodings: String = file.encodings.iter().map(|encoding| format!(", {encoding}")).collect();
    let path = file.relative_path();
    match file.is_complete {
        true => format!("{path} ({size}{encodings})"),
        false => format!("part of {path} (about {size}{encodings})"),
    }
}

fn is_binary(content: &[u8]) -> bool {
    let prefix = &content[..content.len().min(DETECTION_BYTES)];
    let invalid_count: usize = prefix.utf8_chunks().map(|chunk| chunk.invalid().len()).sum();
    let is_control = |byte: &&u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
    (invalid_count + prefix.iter().filter(is_control).count()) * 10 > prefix.len()
}

fn format_hex_line((line_index, bytes): (usize, &[u8])) -> String {
    let digits: String = bytes.iter().map(|byte| format!("{byte:02x} ")).collect();
    let to_character =
        |byte: &u8| if (b' '..=b'~').contains(byte) { char::from(*byte) } else { '.' };
    let characters: String = bytes.iter().map(to_character).collect();
    format!("{:08x}  {digits:48} {characters}", line_index * HEX_BYTES_PER_LINE)
}
