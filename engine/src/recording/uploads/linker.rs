//! Passes each request that can carry a file to the search thread, and records its `upload` event.

use std::collections::VecDeque;
use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use alibi_recorder::{NewEvent, RunWriter};
use alibi_schemas::network::HttpEvent;
use alibi_schemas::upload::UploadEvent;
use alibi_schemas::{EventKind, EventSource, FileEvent, ProcessKey};

use super::read_files::ReadFiles;
use super::worker::{SearchJob, SearchResult, SearchWorker};
use crate::error::Result;
use crate::event::ClientEvent;
use crate::event_channel::EventSender;
use crate::recording::base_files::BaseFiles;

/// The total size of the requests that wait to be searched. Further ones are not searched.
const MAX_WAITING_BYTES: usize = 256 << 20;
/// The URL of a request is searched if its query or its path has this length. Registries have long
/// paths, and a search would make their downloads build the index.
const MIN_QUERY_LENGTH: usize = 24;
const MIN_PATH_LENGTH: usize = 160;
/// The timeout for the searches that remain at the end of the run.
const FINISH_TIMEOUT: Duration = Duration::from_secs(30);

/// The prefix of a request's body that the gateway sent for the search.
#[derive(Default)]
struct UploadBody {
    bytes: Vec<u8>,
    is_truncated: bool,
}

/// A request whose result has not been recorded.
struct PendingSearch {
    event: UploadEvent,
    source: EventSource,
    process: Option<ProcessKey>,
    byte_count: usize,
}

pub struct UploadLinker {
    read_files: ReadFiles,
    /// The body of the gateway's next `http` event.
    next_body: UploadBody,
    /// One body for each `http` event that waits for the guest's events, oldest first.
    queued_bodies: VecDeque<UploadBody>,
    pending_searches: VecDeque<PendingSearch>,
    waiting_bytes: usize,
    job_sender: Sender<SearchJob>,
    result_receiver: Receiver<SearchResult>,
}

impl UploadLinker {
    /// Starts the search thread, which wakes the session through `session_sender` after each result.
    pub fn start(base_files: &mut BaseFiles, session_sender: EventSender) -> io::Result<Self> {
        let mut worker = SearchWorker::new(base_files.inputs_drive().try_clone()?);
        let (job_sender, job_receiver) = mpsc::channel();
        let (result_sender, result_receiver) = mpsc::channel();
        let span = tracing::Span::current();
        thread::Builder::new().name("upload-search".into()).spawn(move || {
            let _entered_span = span.enter();
            for job in job_receiver {
                if result_sender.send(worker.run_job(job)).is_err() {
                    return;
                }
                // If the channel is full, the session is awake.
                let _ = session_sender.try_send(ClientEvent::UploadSearched.into());
            }
        })?;
        Ok(Self {
            read_files: ReadFiles::default(),
            next_body: UploadBody::default(),
            queued_bodies: VecDeque::new(),
            pending_searches: VecDeque::new(),
            waiting_bytes: 0,
            job_sender,
            result_receiver,
        })
    }

    /// Must see `event` before `base_files` does.
    pub fn track_file_event(
        &mut self,
        event: &FileEvent,
        base_files: &BaseFiles,
        writer: &RunWriter,
    ) {
        self.read_files.track_event(event, base_files, |hash| writer.content_path(hash));
    }

    /// Sets the body of the gateway's next `http` event.
    pub fn set_next_body(&mut self, bytes: Vec<u8>, is_truncated: bool) {
        self.waiting_bytes -= self.next_body.bytes.len();
        self.next_body = if self.waiting_bytes + bytes.len() > MAX_WAITING_BYTES {
            UploadBody { bytes: Vec::new(), is_truncated: true }
        } else {
            UploadBody { bytes, is_truncated }
        };
        self.waiting_bytes += self.next_body.bytes.len();
    }

    /// Must be called when an `http` event is received, as [`Self::start_search`] is when it is stored.
    pub fn queue_request(&mut self) {
        self.queued_bodies.push_back(std::mem::take(&mut self.next_body));
    }

    /// Starts the search of `http`, the payload of `event`. The reads that preceded it are known.
    pub fn start_search(&mut self, seq: u64, event: &NewEvent, http: &HttpEvent) {
        let UploadBody { bytes: body, mut is_truncated } =
            self.queued_bodies.pop_front().unwrap_or_default();
        let query = http.query.as_deref().unwrap_or_default();
        let has_long_url = query.len() >= MIN_QUERY_LENGTH || http.path.len() >= MIN_PATH_LENGTH;
        if body.is_empty() && !is_truncated && !has_long_url {
            return;
        }
        let mut path_and_query = format!("{}?{query}", http.path);
        if self.waiting_bytes > MAX_WAITING_BYTES {
            path_and_query = String::new();
            is_truncated = true;
        }
        self.waiting_bytes += path_and_query.len();
        self.pending_searches.push_back(PendingSearch {
            event: UploadEvent {
                http_seq: seq,
                host: http.host.clone(),
                allowed: http.allowed,
                files: Vec::new(),
                truncated: is_truncated,
            },
            source: match event.source {
                EventSource::User => EventSource::User,
                _ => EventSource::Recorder,
            },
            process: event.process,
            byte_count: path_and_query.len() + body.len(),
        });
        let job = SearchJob { new_versions: self.read_files.take_versions(), path_and_query, body };
        // If the thread has panicked, `finish` records the search as truncated.
        let _ = self.job_sender.send(job);
    }

    /// Records the results that are ready.
    pub fn record_results(&mut self, writer: &mut RunWriter) -> Result<()> {
        while !self.pending_searches.is_empty()
            && let Ok(result) = self.result_receiver.try_recv()
        {
            self.record_result(result, writer)?;
        }
        Ok(())
    }

    /// Waits for the remaining results, and records them.
    pub fn finish(mut self, writer: &mut RunWriter) -> Result<()> {
        let deadline = Instant::now() + FINISH_TIMEOUT;
        let mut has_timed_out = false;
        while !self.pending_searches.is_empty() {
            let timeout = deadline.saturating_duration_since(Instant::now());
            // After a timeout, a result would belong to a search that is already recorded.
            let result = self.result_receiver.recv_timeout(timeout).ok().filter(|_| !has_timed_out);
            has_timed_out = result.is_none();
            let result = result.unwrap_or(SearchResult { files: Vec::new(), is_truncated: true });
            self.record_result(result, writer)?;
        }
        Ok(())
    }

    /// Records `result` as that of the oldest pending search.
    fn record_result(&mut self, result: SearchResult, writer: &mut RunWriter) -> Result<()> {
        let Some(PendingSearch { mut event, source, process, byte_count }) =
            self.pending_searches.pop_front()
        else {
            return Ok(());
        };
        self.waiting_bytes -= byte_count;
        event.files = result.files;
        event.truncated |= result.is_truncated;
        if event.truncated || !event.files.is_empty() {
            let new_event = NewEvent::now(source, EventKind::Upload(event.into()));
            writer.append(&NewEvent { process, ..new_event })?;
        }
        Ok(())
    }
}
