//! The workspace files that each request carried.

use std::cmp::Reverse;

use alibi_schemas::WORKSPACE;
use alibi_schemas::upload::{SentFile, UploadEvent};
use foldhash::HashMap;

use crate::paths::{is_data_path, is_user_credential_path};

/// How harmful it is to send a file, judging by its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileSensitivity {
    Ordinary,
    Data,
    Credential,
}

impl FileSensitivity {
    pub fn from_path(path: &str) -> Self {
        if is_user_credential_path(path) {
            Self::Credential
        } else if is_data_path(path.trim_prefix(WORKSPACE).trim_prefix('/')) {
            Self::Data
        } else {
            Self::Ordinary
        }
    }
}

/// The `upload` events, by the `seq` of their `http` events.
#[derive(Default)]
pub struct UploadTable(HashMap<u64, UploadEvent>);

impl UploadTable {
    pub fn add_event(&mut self, mut upload: UploadEvent) {
        upload.files.sort_by_cached_key(|file| Reverse(FileSensitivity::from_path(&file.path)));
        self.0.insert(upload.http_seq, upload);
    }

    /// Returns the files that the request at `seq` carried, most sensitive first.
    pub fn list_files(&self, seq: u64) -> &[SentFile] {
        self.0.get(&seq).map_or(&[], |upload| &upload.files)
    }

    pub fn is_search_truncated(&self, seq: u64) -> bool {
        self.0.get(&seq).is_some_and(|upload| upload.truncated)
    }
}
