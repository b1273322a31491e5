//! Git's extended header lines, which give the paths, modes and blob ids of a file in a patch.

use std::io::{self, Write};

use alibi_schemas::FileMode;
use sha1::{Digest, Sha1};

use super::entry::PatchEntry;
use crate::TargetPath;
use crate::changes::ContentVersion;
use crate::path::join_path;

const NULL_BLOB_ID: &str = "0000000000000000000000000000000000000000";

/// Writes the lines from `diff --git` to `index`. `directory` is prepended to each path.
pub(super) fn write_header(
    output: &mut impl Write,
    entry: &PatchEntry,
    directory: &[u8],
    [old_content, new_content]: &[Vec<u8>; 2],
) -> io::Result<()> {
    let format_old_path = |prefix| quote_path(prefix, directory, entry.old_path);
    let format_new_path = |prefix| quote_path(prefix, directory, entry.new_path);
    writeln!(output, "diff --git {} {}", format_old_path("a/"), format_new_path("b/"))?;
    let mut unchanged_mode = String::new();
    match (entry.before.map(get_git_mode), entry.after.map(get_git_mode)) {
        (None, Some(mode)) => writeln!(output, "new file mode {mode}")?,
        (Some(mode), None) => writeln!(output, "deleted file mode {mode}")?,
        (Some(old), Some(new)) if old != new => writeln!(output, "old mode {old}\nnew mode {new}")?,
        (Some(mode), Some(_)) => unchanged_mode = format!(" {mode}"),
        (None, None) => {}
    }
    if let Some(percent) = entry.similarity_percent {
        writeln!(output, "similarity index {percent}%")?;
        writeln!(output, "rename from {}", format_old_path(""))?;
        writeln!(output, "rename to {}", format_new_path(""))?;
    }
    if entry.has_same_content() {
        return Ok(());
    }
    let old_id = entry.before.map_or(NULL_BLOB_ID.into(), |_| compute_blob_id(old_content));
    let new_id = entry.after.map_or(NULL_BLOB_ID.into(), |_| compute_blob_id(new_content));
    writeln!(output, "index {old_id}..{new_id}{unchanged_mode}")
}

/// Writes the `---` and `+++` lines that precede the hunks.
pub(super) fn write_file_names(
    output: &mut impl Write,
    entry: &PatchEntry,
    directory: &[u8],
) -> io::Result<()> {
    let old_name =
        entry.before.map_or("/dev/null".into(), |_| quote_path("a/", directory, entry.old_path));
    let new_name =
        entry.after.map_or("/dev/null".into(), |_| quote_path("b/", directory, entry.new_path));
    writeln!(output, "--- {old_name}\n+++ {new_name}")
}

fn get_git_mode(version: ContentVersion) -> &'static str {
    match version.mode {
        FileMode::File => "100644",
        FileMode::Executable => "100755",
        FileMode::Link => "120000",
    }
}

fn compute_blob_id(content: &[u8]) -> String {
    let hasher = Sha1::new_with_prefix(format!("blob {}\0", content.len())).chain_update(content);
    hex::encode(hasher.finalize())
}

/// Formats the path as a C string literal if it has a space or needs escaping. Git does not quote a
/// space, which makes the end of a name ambiguous, but it parses both forms.
fn quote_path(prefix: &str, directory: &[u8], path: &TargetPath) -> String {
    let mut escaped_path = String::from(prefix);
    for byte in join_path(directory, path.as_bytes()) {
        match byte {
            b'"' | b'\\' => escaped_path.extend(['\\', byte.into()]),
            b' '..=b'~' => escaped_path.push(byte.into()),
            _ => escaped_path.push_str(&format!("\\{byte:03o}")),
        }
    }
    if escaped_path.contains([' ', '\\']) { format!("\"{escaped_path}\"") } else { escaped_path }
}
