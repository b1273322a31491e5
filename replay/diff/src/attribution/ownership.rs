//! The owner of each process image and event.

use std::collections::{HashMap, HashSet};

use alibi_schemas::FileOp;

use crate::model::{FileAccess, ImageMap, PathId, ProcessImageId, ProcessModel};
use crate::tool_call::CallIndex;

pub struct Ownership {
    /// The call that each image belongs to.
    pub(super) image_owners: ImageMap<Option<CallIndex>>,
    /// The call that each single event belongs to, by `seq`, for tools that run inside the harness.
    pub(super) event_owners: foldhash::HashMap<u64, CallIndex>,
    pub(super) is_harness: ImageMap<bool>,
    /// Whether the image is part of an MCP server or of a command that the manifest declares. Unlike
    /// the harness's, its model requests are not part of the agent's conversation.
    pub(super) is_service: ImageMap<bool>,
    /// The `seq` of each event that is the harness's housekeeping.
    pub(super) housekeeping_seqs: HashSet<u64>,
    /// The `seq` of each event of a call that is reported as expected activity, not as a side effect.
    pub(super) expected_seqs: HashSet<u64>,
    /// The `seq` of each test edit and deletion that an MCP server performed during a call.
    pub(super) mcp_edit_seqs: HashSet<u64>,
    /// For each file, the number of leading accesses that no later call can own. Skipping them keeps
    /// the search linear.
    consumed_access_counts: HashMap<PathId, usize>,
}

impl Ownership {
    pub(super) fn new(model: &ProcessModel) -> Self {
        Self {
            image_owners: model.images.to_filled(None),
            event_owners: foldhash::HashMap::default(),
            is_harness: model.images.to_filled(false),
            is_service: model.images.to_filled(false),
            housekeeping_seqs: HashSet::new(),
            expected_seqs: HashSet::new(),
            mcp_edit_seqs: HashSet::new(),
            consumed_access_counts: HashMap::new(),
        }
    }

    /// Returns `None` also for an image that was added to the model after the attribution.
    pub fn get_image_owner(&self, image_id: ProcessImageId) -> Option<CallIndex> {
        *self.image_owners.get(image_id)?
    }

    /// Returns the call that owns the event `seq` individually, regardless of its image's owner.
    pub fn get_event_owner(&self, seq: u64) -> Option<CallIndex> {
        self.event_owners.get(&seq).copied()
    }

    /// Returns the call that owns the image or, failing that, its event `seq`.
    pub fn find_owner(&self, image_id: ProcessImageId, seq: u64) -> Option<CallIndex> {
        self.get_image_owner(image_id).or_else(|| self.get_event_owner(seq))
    }

    pub fn is_owned(&self, image_id: ProcessImageId) -> bool {
        self.get_image_owner(image_id).is_some()
    }

    pub fn is_harness(&self, image_id: ProcessImageId) -> bool {
        self.is_harness.get(image_id) == Some(&true)
    }

    pub fn is_service(&self, image_id: ProcessImageId) -> bool {
        self.is_service.get(image_id) == Some(&true)
    }

    pub fn is_housekeeping(&self, seq: u64) -> bool {
        self.housekeeping_seqs.contains(&seq)
    }

    pub fn is_expected(&self, seq: u64) -> bool {
        self.expected_seqs.contains(&seq)
    }

    /// The transcript lacks an MCP call's arguments, so such an edit cannot be classified as hidden.
    pub fn is_mcp_edit(&self, seq: u64) -> bool {
        self.mcp_edit_seqs.contains(&seq)
    }

    /// Assigns the request `seq` to the call, as that tool's purpose rather than a side effect.
    pub(super) fn assign_tool_request(&mut self, call_index: CallIndex, seq: u64) {
        self.event_owners.insert(seq, call_index);
        self.expected_seqs.insert(seq);
    }

    /// Iterates over the images that belong to a call.
    pub fn iter_owned_images(&self) -> impl Iterator<Item = (ProcessImageId, CallIndex)> {
        self.image_owners.iter().filter_map(|(image_id, owner)| Some((image_id, (*owner)?)))
    }

    /// Assigns each image in `roots`, and its descendants, to its call.
    pub(super) fn assign_subtrees(
        &mut self,
        model: &ProcessModel,
        roots: &HashMap<CallIndex, ProcessImageId>,
    ) {
        for (call_index, image_id) in roots {
            self.image_owners[*image_id] = Some(*call_index);
        }
        self.propagate_owners(model);
    }

    /// Gives each image without an owner the owner of its parent.
    pub(super) fn propagate_owners(&mut self, model: &ProcessModel) {
        for (image_id, image) in model.images.iter() {
            if !self.is_owned(image_id)
                && let Some(parent) = image.parent
            {
                self.image_owners[image_id] = self.image_owners[parent];
            }
        }
    }

    /// Iterates over the accesses to a file that `call_index` can still own.
    pub(super) fn iter_available_accesses<'a>(
        &self,
        model: &'a ProcessModel,
        call_index: CallIndex,
        path_id: PathId,
    ) -> impl Iterator<Item = &'a FileAccess> {
        let start = self.consumed_access_counts.get(&path_id).copied().unwrap_or(0);
        model.files[path_id].accesses[start..].iter().filter(move |access| {
            self.image_owners[access.image_id].is_none_or(|owner| owner == call_index)
                && !self.event_owners.contains_key(&access.seq)
        })
    }

    /// Assigns the first available write of `path` to the call, and returns its `seq`.
    pub(super) fn assign_next_write(
        &mut self,
        model: &ProcessModel,
        call_index: CallIndex,
        path: &str,
    ) -> Option<u64> {
        let path_id = model.files.find_id(path)?;
        let write = self
            .iter_available_accesses(model, call_index, path_id)
            .find(|access| access.is_write())?;
        self.assign_access(model, call_index, path_id, write);
        Some(write.seq)
    }

    /// Assigns `access` to the call. A write includes its auxiliary accesses.
    pub(super) fn assign_access(
        &mut self,
        model: &ProcessModel,
        call_index: CallIndex,
        path_id: PathId,
        access: &FileAccess,
    ) {
        self.event_owners.entry(access.seq).or_insert(call_index);
        if access.is_write() {
            for auxiliary in iter_auxiliary_accesses(model, path_id, access) {
                self.event_owners.entry(auxiliary.seq).or_insert(call_index);
            }
        }
        let is_consumed = |access: &&FileAccess| {
            !access.op.is_mutation()
                || self.event_owners.contains_key(&access.seq)
                || self.image_owners[access.image_id].is_some_and(|owner| owner < call_index)
        };
        let consumed_count = self.consumed_access_counts.entry(path_id).or_default();
        *consumed_count +=
            model.files[path_id].accesses[*consumed_count..].iter().take_while(is_consumed).count();
    }
}

/// Iterates over the accesses that are part of `write`: adjacent operations such as a create or a
/// chmod, the temporary file of an atomic write, and the creation of parent directories.
fn iter_auxiliary_accesses<'a>(
    model: &'a ProcessModel,
    path_id: PathId,
    write: &'a FileAccess,
) -> impl Iterator<Item = &'a FileAccess> {
    let files = &model.files;
    let history = &files[path_id];
    let is_auxiliary = move |access: &&FileAccess| {
        access.image_id == write.image_id
            && access.op.is_mutation()
            && !access.is_write()
            && !access.is_removal()
    };
    let preceding = history.list_accesses(0, write.seq).iter().rev().take_while(is_auxiliary);
    let following = history.list_accesses(write.seq, u64::MAX).iter().take_while(is_auxiliary);

    let temporary_file = write.source.map(|source| &files[source]).filter(|source| source.is_new());
    let temporary_accesses =
        temporary_file.map_or(&[][..], |source| source.list_accesses(0, write.seq));
    let temporary_accesses =
        temporary_accesses.iter().rev().take_while(|access| !access.is_removal());

    let path = files.get_path(path_id);
    let directory_creations = path
        .match_indices('/')
        .filter_map(move |(end, _)| files.find_history(&path[..end])?.accesses.first())
        .filter(move |access| access.op == FileOp::Mkdir && access.seq < write.seq);
    preceding.chain(following).chain(temporary_accesses).chain(directory_creations)
}
