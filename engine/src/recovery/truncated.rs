//! A program that rewrites a file truncates it first, so the file can be empty on a drive that
//! stopped at an arbitrary time. Its last recorded version is restored before results are collected.

use std::collections::{BTreeMap, HashMap};

use alibi_recorder::RunReader;
use alibi_schemas::WORKSPACE;
use alibi_schemas::text::escape_bytes;
use alibi_schemas::wire::{
    FetchRequest, FetchResponse, FileChunk, FileTransfer, MAX_LISTING_COUNT,
};

use crate::error::SessionError;
use crate::results::MAX_DIRECTORY_ENTRY_COUNT;
use crate::session::{FetchOutcome, Session};

pub fn restore_truncated_files(
    session: &mut Session<'_>,
    run: &RunReader,
) -> Result<(), SessionError> {
    let mut hashes_by_directory = BTreeMap::<_, HashMap<_, _>>::new();
    let workspace_prefix = format!("{WORKSPACE}/");
    for (path, hash) in alibi_recorder::list_nonempty_files(run)? {
        if path.starts_with(&workspace_prefix)
            && let Some((directory, name)) = path.rsplit_once('/')
        {
            hashes_by_directory
                .entry(directory.to_owned())
                .or_default()
                .insert(name.to_owned(), hash);
        }
    }
    let uid = session.recorder.policy.user().id;
    for (directory, hashes_by_name) in hashes_by_directory {
        for name in list_empty_files(session, &directory)? {
            let Some(hash) = hashes_by_name.get(&name) else { continue };
            let Some(bytes) = run.read_content(hash)? else { continue };
            let write_chunk = Some(FileChunk { bytes: bytes.into(), is_executable: false });
            let path = format!("{directory}/{name}");
            // If the write fails, the file stays empty.
            session.transfer_file(FileTransfer { path, offset: 0, uid, write_chunk })?;
        }
    }
    Ok(())
}

fn list_empty_files(
    session: &mut Session<'_>,
    directory: &str,
) -> Result<Vec<String>, SessionError> {
    let mut names = Vec::new();
    for skip_count in (0..MAX_DIRECTORY_ENTRY_COUNT).step_by(MAX_LISTING_COUNT) {
        session.send_fetch_request(FetchRequest::List {
            path: Vec::from(directory).into(),
            skip_count,
        })?;
        let FetchOutcome::Response(Some(FetchResponse::Listing(page))) =
            session.receive_fetch_response(false)?
        else {
            break;
        };
        for entry in &page {
            if entry.size == 0 && entry.mode & libc::S_IFMT == libc::S_IFREG {
                names.push(escape_bytes(&entry.name));
            }
        }
        if page.len() < MAX_LISTING_COUNT {
            break;
        }
    }
    Ok(names)
}
