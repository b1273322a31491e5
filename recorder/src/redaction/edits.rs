//! The parts of redaction that a reader applies to blobs.

use std::collections::HashMap;

use alibi_schemas::BlobRef;
use alibi_secrets::{ByteEdit, apply_edits};

use crate::BlobPack;

/// The edits that mask the credentials in each pack, sorted by offset.
#[derive(Default)]
pub struct PackEdits(HashMap<BlobPack, Vec<ByteEdit>>);

impl PackEdits {
    pub fn set_edits(&mut self, pack: BlobPack, mut edits: Vec<ByteEdit>) {
        edits.sort_by_key(|edit| edit.offset);
        self.0.insert(pack, edits);
    }

    pub fn has_edits(&self, pack: BlobPack) -> bool {
        self.0.get(&pack).is_some_and(|edits| !edits.is_empty())
    }

    /// Applies the edits that overlap `blob` to `bytes`, which is its content.
    pub fn apply_to_blob(&self, pack: BlobPack, blob: &BlobRef, bytes: &mut [u8]) {
        if let Some(edits) = self.0.get(&pack) {
            apply_edits(edits, blob.offset, bytes);
        }
    }
}

/// A `change` event refers to a redacted version by its reversed hash. No blob has that hash, so
/// `patch` and `apply` report the file as missing, and never write a mask into a project.
pub fn reverse_hash(hash: &str) -> String {
    hash.chars().rev().collect()
}
