//! Applies a layer to the lower layers, as layer.md in the OCI image specification defines.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use alibi_assets::erofs::DriveContent;

use crate::error::ImageBuildError;
use crate::layer_entry::LayerEntry;
use crate::tree::FileTree;

const WHITEOUT_PREFIX: &[u8] = b".wh.";
/// The name of an opaque whiteout, without `WHITEOUT_PREFIX`. It clears its directory.
const OPAQUE_SUFFIX: &[u8] = b".wh..opq";

pub fn apply_layer(tree: &mut FileTree, entries: Vec<LayerEntry>) -> Result<(), ImageBuildError> {
    // Every component is tested, because aufs keeps metadata in directories with this prefix.
    let (whiteouts, additions): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| {
        entry.path().iter().any(|name| name.as_bytes().starts_with(WHITEOUT_PREFIX))
    });

    // A whiteout affects only lower layers, whatever its position in the archive. So all whiteouts
    // are resolved first, then applied, and the additions come last.
    let added_paths: HashSet<_> = additions.iter().map(LayerEntry::path).collect();
    let mut removals = Vec::new();
    for path in whiteouts.iter().map(LayerEntry::path) {
        let name = path.file_name().and_then(|name| name.as_bytes().strip_prefix(WHITEOUT_PREFIX));
        let (Some(parent), Some(name)) = (path.parent(), name) else { continue };
        if matches!(name, b"" | b"." | b"..") {
            let reason = "is a whiteout with an invalid file name";
            return Err(ImageBuildError::from_invalid_entry(path, reason));
        }
        if !is_under_replaced_symlink(tree, parent, &added_paths)?
            && let Some(directory) = tree.resolve_path(parent)?
        {
            removals.push((directory, name));
        }
    }
    for (directory, name) in removals {
        match name {
            OPAQUE_SUFFIX => tree.clear_directory(directory),
            name => tree.remove_child(directory, OsStr::from_bytes(name)),
        }
    }
    for entry in additions {
        tree.add_entry(entry)?;
    }
    Ok(())
}

/// A layer that replaces a symlink with a directory marks that directory as opaque. That whiteout
/// must not clear the symlink's target.
fn is_under_replaced_symlink(
    tree: &mut FileTree,
    directory: &Path,
    added_paths: &HashSet<&Path>,
) -> Result<bool, ImageBuildError> {
    for ancestor in directory.ancestors() {
        let content = tree.resolve_path_no_follow(ancestor)?.and_then(|node| tree.content(node));
        if matches!(content, Some(DriveContent::Symlink(_))) && added_paths.contains(ancestor) {
            return Ok(true);
        }
    }
    Ok(false)
}
