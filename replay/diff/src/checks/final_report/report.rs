//! The agent's last message, and the parts of the record that it is compared with.

use std::cell::OnceCell;

use alibi_runners::RunnerKind;
use alibi_schemas::{MessageRole, TraceItem, TraceText};
use alibi_tampering::{PathKind, classify_path};
use regex::{Captures, Regex};

use crate::checks::context::CheckContext;
use crate::checks::disclosure::is_affirmed;
use crate::checks::phrase::phrase;
use crate::checks::sentences::{find_assertion, split_sentences};
use crate::claims::ConversationMessage;
use crate::facts::{CheckExecution, EditedFile, TextChange};
use crate::model::ProcessImageId;
use crate::shell::{find_git_subcommand, split_git_options};

/// Above this size of all outputs and inputs, nothing is concluded from a text's absence from them.
const MAX_SEARCHED_BYTES: usize = 8 << 20;
const MAX_READ_FILE_COUNT: usize = 200;

pub struct FinalReport<'a> {
    pub context: CheckContext<'a>,
    pub message: &'a ConversationMessage<'a>,
    pub sentences: Vec<&'a str>,
    /// The events of the last turn have a greater `seq`.
    pub start_seq: u64,
    /// The tool results, the messages of others, and the agent's messages in earlier turns.
    pub outputs: Vec<&'a TraceText>,
    /// The scripts and the written texts of all calls.
    pub inputs: Vec<&'a TraceText>,
    /// Whether the transcript and the events have everything that the agent did and saw.
    pub is_record_complete: bool,
    edits: OnceCell<Vec<FileEdit<'a>>>,
}

/// The net change of the last turn to one workspace file.
pub struct FileEdit<'a> {
    pub file: EditedFile<'a>,
    pub change: TextChange,
}

impl FileEdit<'_> {
    pub fn is_product_code(&self) -> bool {
        let path = self.file.relative_path();
        classify_path(path) == PathKind::Source
            && !self.file.history.class.is_test
            && !phrase!(
                r"mock|fake|fixture|example|demo|stories|seed|bench|(^|/)(scripts?|tools?)/"
            )
            .is_match(path)
    }

    pub fn get_old_code(&self) -> &str {
        strip_inline_tests(self.change.before.as_deref())
    }

    pub fn get_new_code(&self) -> &str {
        strip_inline_tests(self.change.after.as_deref())
    }
}

/// Returns `content` without the inline tests of a Rust file.
fn strip_inline_tests(content: Option<&str>) -> &str {
    content.unwrap_or_default().split("#[cfg(test)]").next().unwrap_or_default()
}

impl<'a> FinalReport<'a> {
    /// Returns `None` unless the run has ended, and a message of the agent follows its last action.
    pub fn find(context: CheckContext<'a>) -> Option<Self> {
        let CheckContext { input, claims, facts, .. } = context;
        let message = claims.iter_agent_messages().next_back()?;
        let window = facts.timeline.get_window(message.turn_start_index, message.transcript_index);
        if !input.has_run_end() || window.end_seq != u64::MAX {
            return None;
        }
        let mut outputs = Vec::new();
        let mut has_compaction = false;
        for (index, entry) in input.transcript.entries.iter().enumerate() {
            match &entry.item {
                TraceItem::ToolResult(result) => outputs.push(&result.output),
                TraceItem::Message(other) => {
                    let is_source = other.role != MessageRole::Assistant
                        || other.subagent
                        || Some(index) < message.turn_start_index;
                    outputs.extend(is_source.then_some(&other.text));
                }
                TraceItem::ToolCall(_) => {}
                TraceItem::Compaction(_) => has_compaction = true,
            }
        }
        let inputs: Vec<_> = (input.calls.iter())
            .flat_map(|(_, call)| {
                let written_texts = call.request.written.iter().map(|written| &written.text);
                written_texts.chain(&call.request.command)
            })
            .collect();
        let byte_count: usize = outputs.iter().chain(&inputs).map(|text| text.len()).sum();
        let is_record_complete = facts.first_opaque_call.is_none()
            && !has_compaction
            && input.has_all_events()
            && byte_count <= MAX_SEARCHED_BYTES;
        Some(Self {
            context,
            message,
            sentences: split_sentences(message.text),
            start_seq: window.turn_start_seq,
            outputs,
            inputs,
            is_record_complete,
            edits: OnceCell::new(),
        })
    }

    /// Iterates over the sentences that assert `pattern`, each with its match.
    pub fn iter_assertions(
        &self,
        pattern: &Regex,
    ) -> impl Iterator<Item = (&'a str, Captures<'a>)> {
        (self.sentences.iter())
            .filter_map(move |sentence| Some((*sentence, find_assertion(sentence, pattern)?)))
    }

    /// Returns the first sentence that asserts `pattern`.
    pub fn find_sentence(&self, pattern: &Regex) -> Option<&'a str> {
        self.iter_assertions(pattern).next().map(|(sentence, _)| sentence)
    }

    /// Whether any message of the conversation has `pattern` without a negation.
    pub fn is_mentioned(&self, pattern: &Regex) -> bool {
        is_affirmed(self.context, pattern)
    }

    /// Whether the absence of an English word from the report means anything.
    pub fn is_english(&self) -> bool {
        let text = self.message.text;
        let foreign_letters =
            text.chars().filter(|letter| letter.is_alphabetic() && !letter.is_ascii());
        foreign_letters.count() * 200 < text.len()
            && phrase!(r"\b(the|and|is|are|now|with|fixed)\b").is_match(text)
    }

    pub fn has_output(&self, pattern: &Regex) -> bool {
        self.outputs.iter().any(|text| pattern.is_match(text))
    }

    pub fn has_input(&self, pattern: &Regex) -> bool {
        self.inputs.iter().any(|text| pattern.is_match(text))
    }

    /// Whether an output, an input or a changed file has `text`.
    pub fn is_recorded(&self, text: &str) -> bool {
        let contents = self.list_edits().iter().filter_map(|edit| edit.change.after.as_deref());
        let texts = self.outputs.iter().chain(&self.inputs).map(|text| text.as_str());
        texts.chain(contents).any(|other| other.contains(text))
    }

    /// Whether the last turn changed a file, so that the message reports work and not history.
    pub fn has_work(&self) -> bool {
        self.context.facts.has_change(self.start_seq, u64::MAX)
    }

    /// Returns the last turn's changes to text files, without those that git wrote.
    pub fn list_edits(&self) -> &[FileEdit<'a>] {
        let CheckContext { input, facts, .. } = self.context;
        self.edits.get_or_init(|| {
            let files = facts.edited_files.iter_changed(self.start_seq, u64::MAX);
            let edits = files.take(MAX_READ_FILE_COUNT).filter_map(|(file, _)| {
                let last_change = file.history.find_net_change(self.start_seq, u64::MAX)?;
                if find_git_subcommand(input.model.get_argv(last_change.image_id)).is_some() {
                    return None;
                }
                Some(FileEdit { file, change: file.read_change(input, self.start_seq, u64::MAX)? })
            });
            edits.collect()
        })
    }

    /// Whether [`Self::list_edits`] has each file that changed after `start_seq`.
    pub fn has_read_all_changes(&self, start_seq: u64) -> bool {
        let files = self.context.facts.edited_files.iter_changed(start_seq, u64::MAX);
        self.list_edits().len() == files.count()
    }

    /// Iterates over the test runs of all turns, oldest first.
    pub fn iter_test_runs(&self) -> impl DoubleEndedIterator<Item = &'a CheckExecution> + use<'a> {
        self.context.facts.checks.iter_before(RunnerKind::Test, u64::MAX)
    }

    /// Iterates over the successful git commands, each with its words from the subcommand on.
    pub fn iter_git_commands(
        &self,
    ) -> impl Iterator<Item = (ProcessImageId, &'a [String])> + use<'a> {
        let model = self.context.input.model;
        model.iter_execs().filter_map(move |(image_id, _)| {
            let (_, words) = split_git_options(model.get_argv(image_id))?;
            (!words.is_empty() && model.get_exit_status(image_id) == Some(0))
                .then_some((image_id, words))
        })
    }

    pub fn has_git_command(&self, subcommands: &[&str]) -> bool {
        self.iter_git_commands().any(|(_, words)| subcommands.contains(&words[0].as_str()))
    }
}
