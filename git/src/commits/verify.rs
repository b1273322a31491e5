//! The checks of `git fsck --strict` that matter for objects from a sandbox.

use std::collections::HashSet;
use std::sync::LazyLock;

use gix::bstr::ByteSlice;
use gix::objs::tree::EntryKind;
use gix::objs::{Commit, CommitRef, Tree, TreeRef};
use gix::validate::path::component;
use gix::{ObjectId, oid};
use regex::bytes::Regex;

use crate::objects::GitObject;
use crate::{Error, Result};

fn reject_object<T>(id: &oid, reason: impl Into<String>) -> Result<T> {
    Err(Error::InvalidObject { id: id.into(), reason: reason.into() })
}

pub(super) fn parse_commit(id: &oid, data: &[u8]) -> Result<Commit> {
    static HEADER_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        let identity = r"[^<>\n]* <[^<>\n]*> (0|[1-9]\d{0,17}) [+-]\d{4}\n";
        let ids = r"tree [0-9a-f]+\n(parent [0-9a-f]+\n)*";
        Regex::new(&format!(r"(?-u)\A{ids}author {identity}committer {identity}"))
            .expect("the pattern is valid")
    });
    if data.contains(&0) || !HEADER_PATTERN.is_match(data) {
        return reject_object(id, "it has a NUL or a malformed header");
    }
    Ok(CommitRef::from_bytes(data, id.kind())?.into_owned()?)
}

pub(super) fn parse_tree(id: &oid, data: &[u8]) -> Result<Tree> {
    let tree = TreeRef::from_bytes(data, id.kind())?.into_owned();
    let mut names = HashSet::new();
    for entry in &tree.entries {
        let name = entry.filename.as_bstr();
        let options =
            component::Options { protect_windows: false, protect_hfs: true, protect_ntfs: true };
        let mode = entry.mode.is_link().then_some(component::Mode::Symlink);
        if component(name, mode, options).is_err() || name == "." || name == ".." {
            return reject_object(id, format!("git forbids an entry named `{name}`"));
        }
        if !names.insert(name) || entry.oid.is_null() || entry.mode != entry.mode.kind().into() {
            return reject_object(
                id,
                format!("entry `{name}` is a duplicate, or has an invalid id or mode"),
            );
        }
        if is_gitmodules(name)
            && !matches!(entry.mode.kind(), EntryKind::Blob | EntryKind::BlobExecutable)
        {
            return reject_object(id, "its `.gitmodules` is not a file");
        }
    }
    if !tree.entries.is_sorted() || GitObject::from_tree(&tree).data != data {
        return reject_object(id, "its entries are not sorted, or have padded modes");
    }
    Ok(tree)
}

pub(super) fn is_gitmodules(name: &[u8]) -> bool {
    name.eq_ignore_ascii_case(b".gitmodules")
}

/// Rejects the submodule settings that have made git run a command or write outside `.git/modules`.
pub(super) fn check_gitmodules(id: ObjectId, data: &[u8]) -> Result<()> {
    let metadata = gix::config::file::Metadata::api();
    // Git only warns about a file that does not parse, and uses none of it.
    let Ok(file) = gix::config::File::from_bytes_no_includes(data, metadata, Default::default())
    else {
        return Ok(());
    };
    for section in file.sections_by_name("submodule").into_iter().flatten() {
        let name = section.header().subsection_name().unwrap_or_default();
        let is_unsafe =
            |(key, value): (String, gix::bstr::BString)| match &*key.to_ascii_lowercase() {
                "url" | "path" => value.starts_with(b"-") || value.iter().any(u8::is_ascii_control),
                "update" => value.starts_with(b"!"),
                _ => false,
            };
        if name.split(|byte| b"/\\".contains(byte)).any(|part| part == b"..")
            || section.body().into_iter().any(is_unsafe)
        {
            return reject_object(&id, format!("submodule `{name}` has an unsafe name or setting"));
        }
    }
    Ok(())
}
