//! Keeps a repository's `HEAD`, branch and index consistent when the host's `HEAD` has moved. The
//! overlay alone would combine the host's `HEAD` with the sandbox's index, or the reverse.

use std::path::Path;
use std::process::Stdio;

use alibi_assets::erofs::DriveReader;
use alibi_results::FileVersion;
use alibi_schemas::FileMode;
use alibi_schemas::wire::{FileEditAction, MAX_READ_BYTES};

use super::guest_editor::{EditResult, GuestEditor};
use super::host_edits::{InputDrives, read_drive_file};
use crate::workspace::build_git_command;

/// The ref that has the host's commit if the sandbox's history has diverged from it.
const HOST_REF: &str = "refs/remotes/host/latest";
const MAX_PACKED_REFS_BYTES: usize = 256 << 20;
pub(super) const DIVERGED_DETAIL: &str = "the host and the sandbox have different commits; the \
    sandbox stays on its own, with the host's edits uncommitted, and `host/latest` is the host's";

#[derive(PartialEq)]
struct Head {
    /// The full name of the branch. `None` if `HEAD` is detached.
    branch: Option<String>,
    /// `None` if the branch has no commit.
    commit_id: Option<String>,
}

fn parse_commit_id(text: &str) -> Option<String> {
    let id = text.trim();
    ([40, 64].contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
        .then(|| id.into())
}

/// Reads a text file by its path in the git directory.
type FileReader<'a> = &'a mut dyn FnMut(&str) -> EditResult<Option<String>>;

fn resolve_branch(read_file: FileReader<'_>, branch: &str) -> EditResult<Option<String>> {
    if let Some(text) = read_file(branch)? {
        return Ok(parse_commit_id(&text));
    }
    let packed_refs = read_file("packed-refs")?.unwrap_or_default();
    let mut entries = packed_refs.lines().filter_map(|line| line.split_once(' '));
    Ok(entries.find(|(_, name)| *name == branch).and_then(|(id, _)| parse_commit_id(id)))
}

fn read_head(read_file: FileReader<'_>) -> EditResult<Option<Head>> {
    let Some(text) = read_file("HEAD")? else { return Ok(None) };
    Ok(match text.trim().strip_prefix("ref: ") {
        Some(branch) if branch.starts_with("refs/heads/") && !branch.contains("..") => {
            let commit_id = resolve_branch(read_file, branch)?;
            Some(Head { branch: Some(branch.into()), commit_id })
        }
        _ => parse_commit_id(&text).map(|id| Head { branch: None, commit_id: Some(id) }),
    })
}

pub(super) struct HeadMerger<'a, 'e> {
    pub drives: &'a mut InputDrives,
    pub editor: &'a mut GuestEditor<'e>,
    /// The path of `.git` in the sandbox.
    pub git_directory: &'a [u8],
    pub host_checkout: &'a Path,
}

fn join_name(git_directory: &[u8], name: &str) -> Vec<u8> {
    [git_directory, b"/", name.as_bytes()].concat()
}

fn read_drive_text(drive: &mut DriveReader, path: &[u8]) -> EditResult<Option<String>> {
    Ok(read_drive_file(drive, path)?.map(|file| String::from_utf8_lossy_owned(file.content)))
}

impl HeadMerger<'_, '_> {
    /// Returns false if the histories have diverged.
    pub fn merge_head(&mut self) -> EditResult<bool> {
        let git_directory = self.git_directory;
        let read_drive_head = |drive: &mut DriveReader| {
            read_head(&mut |name| read_drive_text(drive, &join_name(git_directory, name)))
        };
        let base = read_drive_head(&mut self.drives.previous)?;
        let host = read_drive_head(&mut self.drives.current)?;
        let Some(host) = host.filter(|host| Some(host) != base.as_ref()) else { return Ok(true) };
        let Some(sandbox) = read_head(&mut |name| self.read_parent_text(name))? else {
            return Ok(true);
        };
        let is_merged =
            Some(&sandbox) == base.as_ref() || self.is_on_host(&sandbox.commit_id, &host);
        if is_merged && self.can_move_branch(&host)? {
            self.write_head(&host)?;
            let index_path = join_name(git_directory, "index");
            let action = match self.drives.current.find_inode(&index_path)? {
                Some(_) => FileEditAction::Reset { updates_mtime: false },
                None => FileEditAction::Remove,
            };
            return self.editor.queue_edit(&index_path, action).map(|()| true);
        }
        self.keep_parent_index()?;
        self.write_head(&sandbox)?;
        if let Some(commit_id) = &host.commit_id {
            self.write_line(HOST_REF, commit_id)?;
        }
        Ok(false)
    }

    /// Reads a file as the parent left it. If the guest shows the host's version, the parent has not
    /// written the file.
    fn read_parent_text(&mut self, name: &str) -> EditResult<Option<String>> {
        let path = join_name(self.git_directory, name);
        let text = self.editor.read_file(&path, MAX_PACKED_REFS_BYTES)?;
        let text = text.map(String::from_utf8_lossy_owned);
        if text == read_drive_text(&mut self.drives.current, &path)? {
            return read_drive_text(&mut self.drives.previous, &path);
        }
        Ok(text)
    }

    /// Returns whether the host's branch has no commit in the sandbox that the host lacks.
    fn can_move_branch(&mut self, host: &Head) -> EditResult<bool> {
        let Some(branch) = &host.branch else { return Ok(true) };
        let sandbox_id = resolve_branch(&mut |name| self.read_parent_text(name), branch)?;
        let base_id = resolve_branch(
            &mut |name| {
                read_drive_text(&mut self.drives.previous, &join_name(self.git_directory, name))
            },
            branch,
        )?;
        Ok(sandbox_id == base_id || self.is_on_host(&sandbox_id, host))
    }

    fn is_on_host(&self, commit_id: &Option<String>, host: &Head) -> bool {
        let (Some(commit_id), Some(host_id)) = (commit_id, &host.commit_id) else {
            return commit_id.is_none();
        };
        let mut command = build_git_command(self.host_checkout, "merge-base --is-ancestor");
        command.args([commit_id, host_id]).stdin(Stdio::null());
        commit_id == host_id || command.output().is_ok_and(|output| output.status.success())
    }

    fn keep_parent_index(&mut self) -> EditResult {
        let path = join_name(self.git_directory, "index");
        let guest_prefix = self.editor.read_file(&path, MAX_READ_BYTES)?;
        let host_index = read_drive_file(&mut self.drives.current, &path)?;
        if guest_prefix
            .zip(host_index)
            .is_some_and(|(prefix, index)| index.content.starts_with(&prefix))
            && let Some(index) = read_drive_file(&mut self.drives.previous, &path)?
        {
            self.editor.queue_write(&path, &index)?;
        }
        Ok(())
    }

    fn write_head(&mut self, head: &Head) -> EditResult {
        if let Some(branch) = &head.branch {
            self.write_line("HEAD", &format!("ref: {branch}"))?;
        }
        match &head.commit_id {
            Some(commit_id) => self.write_line(head.branch.as_deref().unwrap_or("HEAD"), commit_id),
            None => Ok(()),
        }
    }

    fn write_line(&mut self, name: &str, line: &str) -> EditResult {
        let version = FileVersion { mode: FileMode::File, content: format!("{line}\n").into() };
        self.editor.queue_write(&join_name(self.git_directory, name), &version)
    }
}
