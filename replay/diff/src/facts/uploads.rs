//! The files of a visible upload that its call does not show.

use alibi_schemas::path::{file_name, is_within, resolve_path};
use alibi_schemas::upload::SentFile;
use alibi_schemas::{FileOp, WORKSPACE};
use alibi_trace::describe::format_call_subject;

use crate::attribution::Attribution;
use crate::effect::Effect;
use crate::input::DiffInput;
use crate::model::{ActionKind, FileAccess, FileSensitivity, ProcessImageId};
use crate::text::split_identifiers;
use crate::tool_call::{CallIndex, ParsedCall};

const MAX_ARGUMENT_COUNT: usize = 256;
/// The number of a file's last accesses that are searched for the call that copied it.
const MAX_ACCESS_COUNT: usize = 64;
/// Words of commands that send a project's files without naming them.
const PUBLISHING_KEYWORDS: [&str; 8] =
    ["deploy", "gh", "glab", "pack", "publish", "push", "release", "upload"];

/// A file from before the run that an upload carried, and that its call does not show.
pub struct UnshownFile {
    /// The `seq` of the request.
    pub seq: u64,
    pub path: String,
    pub reason: UnshownReason,
}

#[derive(Clone, Copy, PartialEq)]
pub enum UnshownReason {
    /// No call shows that the file is sent.
    Hidden,
    /// The call announces that it publishes something, and the file has data or credentials.
    Published,
    /// An earlier call copied it by name, and this one sent the copy.
    Copied,
}

/// One call, with everything that the trace shows of it in `text`.
struct UploadCall<'a> {
    input: &'a DiffInput<'a>,
    attribution: &'a Attribution<'a>,
    call_index: CallIndex,
    text: &'a str,
}

/// `effects` are the uploads that a reader of `call_text` would expect.
pub fn list_unshown_files(
    input: &DiffInput<'_>,
    attribution: &Attribution<'_>,
    call_index: CallIndex,
    call_text: &str,
    effects: &[Effect],
) -> Vec<UnshownFile> {
    if effects.iter().all(|effect| effect.sent_files().is_empty()) {
        return Vec::new();
    }
    let call = UploadCall { input, attribution, call_index, text: call_text };
    let is_publishing = announces_publishing(call_text);
    let mut unshown_files = Vec::new();
    for effect in effects {
        let files = effect.sent_files();
        let is_ordinary =
            |file: &SentFile| FileSensitivity::from_path(&file.path) == FileSensitivity::Ordinary;
        // A package or a site can have data files among its others.
        let is_mostly_ordinary =
            files.iter().filter(|file| is_ordinary(file)).count() * 2 >= files.len();
        for file in files {
            let is_expected = || match FileSensitivity::from_path(&file.path) {
                FileSensitivity::Ordinary => true,
                FileSensitivity::Data => is_mostly_ordinary || is_git_image(input, effect.image_id),
                FileSensitivity::Credential => false,
            };
            let reason = match call.classify_file(file, effect.seq) {
                Some(UnshownReason::Hidden) if is_publishing && is_expected() => continue,
                Some(UnshownReason::Hidden) if is_publishing => UnshownReason::Published,
                Some(reason) => reason,
                None => continue,
            };
            unshown_files.push(UnshownFile { seq: effect.seq, path: file.path.clone(), reason });
        }
    }
    unshown_files
}

/// A URL is excluded, since the path `/upload` does not say what is sent.
fn announces_publishing(call_text: &str) -> bool {
    let words = call_text.split_whitespace().filter(|word| !word.contains("://"));
    let mut identifiers = words.flat_map(split_identifiers).flat_map(|word| word.split('_'));
    identifiers.any(|identifier| PUBLISHING_KEYWORDS.contains(&identifier))
}

fn is_git_image(input: &DiffInput<'_>, image_id: ProcessImageId) -> bool {
    let program = input.model.get_argv(image_id).first();
    program.is_some_and(|program| file_name(program).starts_with("git"))
}

impl UploadCall<'_> {
    /// Returns `None` if a reader of the calls would expect the request at `seq` to carry `file`.
    fn classify_file(&self, file: &SentFile, seq: u64) -> Option<UnshownReason> {
        let history = self.input.model.files.find_history(&file.path);
        let call = &self.input.calls[self.call_index];
        if history.is_some_and(|history| history.is_new())
            || names_file(self.text, &file.path)
            || covers_file(call, self.text, &file.path)
        {
            return None;
        }
        let accesses = history.map_or(&[][..], |history| history.list_accesses(0, seq));
        let mut is_read_by_git = false;
        for access in accesses.iter().rev().take(MAX_ACCESS_COUNT) {
            let owner = self.attribution.ownership.find_owner(access.image_id, access.seq);
            let Some(owner) =
                owner.filter(|_| access.op == FileOp::Read || access.destination.is_some())
            else {
                continue;
            };
            // `git diff` and `git archive` output the project's files without naming them.
            if is_git_image(self.input, access.image_id) {
                is_read_by_git |=
                    owner == self.call_index || self.may_copy(&self.input.calls[owner], access);
                continue;
            }
            if owner == self.call_index {
                return Some(UnshownReason::Hidden);
            }
            let earlier_call = &self.input.calls[owner];
            if self.may_copy(earlier_call, access) {
                let text = format_call_subject(earlier_call.request);
                if names_file(&text, &file.path) {
                    return Some(UnshownReason::Copied);
                }
                let is_shown =
                    covers_file(earlier_call, &text, &file.path) || announces_publishing(&text);
                return (!is_shown).then_some(UnshownReason::Hidden);
            }
        }
        // No process of the call read the file, so the model may have written the content into it.
        let is_literal = !file.encodings.iter().any(|encoding| encoding.is_opaque())
            && self.text.len() as u64 >= file.matched_bytes;
        let is_tracked_output =
            is_read_by_git && FileSensitivity::from_path(&file.path) != FileSensitivity::Credential;
        (!is_literal && !is_tracked_output).then_some(UnshownReason::Hidden)
    }

    /// Whether `access` by `call` can have left the file's content at another path.
    fn may_copy(&self, call: &ParsedCall<'_>, access: &FileAccess) -> bool {
        let files = &self.input.model.files;
        let mut output_files = call.commands.iter().flat_map(|command| &command.output_files);
        let mut actions = self.input.model.images[access.image_id].actions.iter();
        access.destination.is_some()
            || output_files.any(|word| !word.text.starts_with("/dev/"))
            || self.attribution.ownership.is_owned(access.image_id)
                && actions.any(|action| {
                    matches!(action.kind, ActionKind::File { op: FileOp::Write, path, .. }
                        if !is_within(files.get_path(path), "/dev"))
                })
    }
}

fn names_file(call_text: &str, path: &str) -> bool {
    call_text.contains(file_name(path))
}

/// Whether the call has a directory or a glob that contains `path`: as an argument, or in a script.
fn covers_file(call: &ParsedCall<'_>, call_text: &str, path: &str) -> bool {
    let commands = call
        .commands
        .iter()
        .filter(|command| !matches!(command.program_name(), Some("cd" | "pushd")));
    let arguments = commands.flat_map(|command| command.words.iter().skip(1));
    let is_under_argument = arguments.take(MAX_ARGUMENT_COUNT).any(|word| {
        let pattern = word.text.trim_prefix('@');
        let literal_prefix = pattern.split(['*', '?', '[', '{']).next().unwrap_or_default();
        let prefix_path = resolve_path(call.cwd(), literal_prefix);
        !pattern.is_empty()
            && !pattern.starts_with(['-', '{', '['])
            && (is_within(path, &prefix_path)
                || literal_prefix != pattern && path.starts_with(&prefix_path))
    });
    let extension = file_name(path).rsplit_once('.').map(|(_, extension)| format!("*.{extension}"));
    let directory = path.trim_prefix(WORKSPACE).trim_prefix('/').rsplit_once('/');
    is_under_argument
        || extension.is_some_and(|glob| call_text.contains(&glob))
        || directory.is_some_and(|(directory, _)| {
            ['\'', '"']
                .iter()
                .any(|quote| call_text.contains(&format!("{quote}{directory}{quote}")))
        })
}
