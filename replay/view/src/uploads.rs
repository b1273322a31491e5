//! Lists what left the sandbox: the requests with a body, other than those to a model.

use std::collections::BTreeMap;

use alibi_recorder::{EventTypeSet, RunReader};
use alibi_schemas::upload::UploadEvent;
use alibi_schemas::{EventKind, EventType};

use crate::error::Result;
use crate::request_body::RequestBody;

/// Returns up to `max_count` uploads, and the number of all. Those that carry workspace files are
/// first, and each group is in event order.
pub fn list_uploads(run: &RunReader, max_count: usize) -> Result<(Vec<RequestBody>, usize)> {
    let mut seqs = Vec::new();
    let mut uploads_by_seq = BTreeMap::<u64, UploadEvent>::new();
    run.scan_events(0, EventTypeSet::from_types(&[EventType::Http, EventType::Upload]), |event| {
        match event.kind {
            EventKind::Http(http) if http.api.is_none() && http.request.size > 0 => {
                seqs.push(event.seq);
            }
            EventKind::Upload(upload) if !upload.files.is_empty() => {
                uploads_by_seq.insert(upload.http_seq, *upload);
            }
            _ => {}
        }
        Result::<()>::Ok(())
    })?;
    // A request with no body can carry a file in its URL.
    seqs.retain(|seq| !uploads_by_seq.contains_key(seq));
    let total_count = seqs.len() + uploads_by_seq.len();
    let mut seqs = Vec::from_iter(uploads_by_seq.keys().copied().chain(seqs).take(max_count));
    seqs.sort_unstable();
    let mut bodies = Vec::new();
    for event in run.read_events(seqs)? {
        if let EventKind::Http(http) = event.kind {
            let upload = uploads_by_seq.remove(&event.seq).unwrap_or_default();
            bodies.push(RequestBody::load(run, event.seq, http, upload)?);
        }
    }
    bodies.sort_by_key(|body| body.files.is_empty());
    Ok((bodies, total_count))
}
