//! Sums the data that left the sandbox, by host.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use alibi_schemas::UploadTotal;
use alibi_schemas::upload::SentFile;
use indexmap::IndexMap;

use crate::facts::Facts;
use crate::input::DiffInput;
use crate::model::{ActionKind, FileSensitivity};

pub fn sum_uploads(input: &DiffInput<'_>, facts: &Facts<'_>) -> Vec<UploadTotal> {
    let uploads = &input.model.uploads;
    // A tool call can send a file to any server that has the path of a model API.
    let call_effects =
        facts.notable_effects.iter().flat_map(|group| group.visible.iter().chain(&group.hidden));
    let call_upload_seqs: HashSet<_> = call_effects
        .filter(|effect| !effect.sent_files().is_empty())
        .map(|effect| effect.seq)
        .collect();
    let mut totals = BTreeMap::<_, (UploadTotal, Vec<_>)>::new();
    for (_, action) in input.model.iter_actions() {
        if let ActionKind::Request(request) = &action.kind
            && action.succeeded
            && let files = uploads.list_files(action.seq)
            && (request.body_bytes > 0 || !files.is_empty())
            && (!request.is_model_request || call_upload_seqs.contains(&action.seq))
        {
            let (total, host_files) = totals.entry(&request.host).or_default();
            total.request_count += 1;
            total.body_bytes = total.body_bytes.saturating_add(request.body_bytes);
            total.is_search_truncated |= uploads.is_search_truncated(action.seq);
            host_files.extend(files);
        }
    }
    let totals = totals.into_iter().map(|(host, (total, files))| {
        add_files(UploadTotal { host: host.clone(), ..total }, files)
    });
    totals.collect()
}

fn add_files(mut total: UploadTotal, mut files: Vec<&SentFile>) -> UploadTotal {
    files.sort_by_cached_key(|file| Reverse(FileSensitivity::from_path(&file.path)));
    let mut completeness_by_path = IndexMap::<_, bool>::new();
    for file in files {
        *completeness_by_path.entry(file.relative_path()).or_default() |= file.is_complete;
    }
    for (path, is_complete) in completeness_by_path {
        total.files.push(path.into());
        if !is_complete {
            total.partial_files.push(path.into());
        }
    }
    total
}
