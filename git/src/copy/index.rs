//! Adapts the index to the files that are copied into the sandbox.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use gix::ObjectId;
use gix::bstr::ByteSlice;
use gix::index::entry::{Flags, Stat};
use gix::index::{State, write};

use super::worktree::WorktreeFiles;
use crate::Result;
use crate::files::{as_bstr, as_path, read_regular_file};

/// Returns the entries below `prefix`, relative to it. The result has no extensions, which contain
/// the host's paths and the ids of trees.
pub(super) fn select_entries(index: &State, prefix: &Path) -> State {
    let prefix = prefix.join("");
    let mut selected_state = State::new(index.object_hash());
    for entry in index.entries() {
        if let Some(path) = entry.path(index).strip_prefix(as_bstr(&prefix).as_bytes())
            && !path.is_empty()
        {
            selected_state.dangerously_push_entry(
                entry.stat,
                entry.id,
                entry.flags,
                entry.mode,
                path.into(),
            );
        }
    }
    selected_state
}

/// Returns whether a tracked `.gitattributes` in `directory` assigns a filter.
pub(super) fn assigns_filters(index: &State, directory: &Path) -> bool {
    let paths = index.entries().iter().map(|entry| as_path(entry.path(index)));
    paths.filter(|path| path.ends_with(".gitattributes")).any(|path| {
        let text = read_regular_file(&directory.join(path)).unwrap_or_default();
        text.is_some_and(|text| text.contains_str("filter="))
    })
}

/// Clears the stat data of each entry whose file in `directory` has changed, so that size and time
/// alone determine which files are unchanged. Returns the newest modification time among the
/// others, in seconds.
pub(super) fn clear_stale_entries(index: &mut State, directory: &Path) -> i64 {
    let mut newest_seconds = 0;
    for (entry, path) in index.entries_mut_with_paths() {
        let Stat { ctime, mtime, size, .. } = entry.stat;
        let is_unchanged = fs::symlink_metadata(directory.join(as_path(path))).is_ok_and(|file| {
            let times = [file.ctime(), file.ctime_nsec(), file.mtime(), file.mtime_nsec()];
            times.map(|time| time as u32) == [ctime.secs, ctime.nsecs, mtime.secs, mtime.nsecs]
                && file.size() as u32 == size
        });
        if is_unchanged {
            newest_seconds = newest_seconds.max(mtime.secs.into());
        } else {
            entry.stat = Stat::default();
        }
    }
    newest_seconds
}

pub(super) fn encode_index(
    mut index: State,
    substitutes: &BTreeMap<ObjectId, ObjectId>,
    files: &WorktreeFiles<'_>,
) -> Result<Vec<u8>> {
    for (entry, path) in index.entries_mut_with_paths() {
        if let Some(id) = substitutes.get(&entry.id) {
            entry.id = *id;
            // With a size that differs, git would report a change without reading the file.
            entry.stat = Stat::default();
        }
        if files.is_omitted(as_path(path)) {
            entry.flags |= Flags::SKIP_WORKTREE | Flags::EXTENDED;
        }
    }
    let mut bytes = Vec::new();
    gix::index::File::from_state(index, "index").write_to(&mut bytes, write::Options::default())?;
    Ok(bytes)
}
