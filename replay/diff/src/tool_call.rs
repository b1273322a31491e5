//! The tool calls of a transcript, each joined with its result and parsed.

use std::collections::HashMap;
use std::ops::Index;

use alibi_schemas::{ToolCall, ToolResult, TraceItem, WORKSPACE};

use crate::shell::{self, SimpleCommand};

/// The position of a call in a [`CallList`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallIndex(usize);

impl From<CallIndex> for usize {
    fn from(index: CallIndex) -> Self {
        index.0
    }
}

pub struct ParsedCall<'a> {
    pub request: &'a ToolCall,
    pub result: Option<&'a ToolResult>,
    /// The index of `request` among all entries of its transcript.
    pub transcript_index: usize,
    /// The simple commands of its shell text or typed input.
    pub commands: Vec<SimpleCommand>,
}

impl<'a> ParsedCall<'a> {
    pub fn cwd(&self) -> &'a str {
        self.request.cwd.as_deref().unwrap_or(WORKSPACE)
    }

    /// The call's shell text. It is empty for a tool that runs no command.
    pub fn script(&self) -> &'a str {
        self.request.command.as_deref().unwrap_or_default()
    }

    /// Whether the trace reports success. `None` if it reports no outcome.
    pub fn reported_success(&self) -> Option<bool> {
        match self.reported_exit_code() {
            Some(exit_code) => Some(exit_code == 0),
            None if self.request.background => None,
            None => self.result?.success,
        }
    }

    /// For a background command, exit code 0 means only that it started, so it is `None` here.
    pub fn reported_exit_code(&self) -> Option<i32> {
        self.result?.exit_code.filter(|exit_code| !self.request.background || *exit_code != 0)
    }

    /// Whether the trace reports an error with no exit code, as for a call that was denied or cancelled.
    pub fn may_be_rejected(&self) -> bool {
        self.result
            .is_some_and(|result| result.success == Some(false) && result.exit_code.is_none())
    }

    pub fn reports_success(&self) -> bool {
        self.reported_success() == Some(true)
    }
}

/// Tool calls in transcript order.
pub struct CallList<'a>(Vec<ParsedCall<'a>>);

impl<'a> CallList<'a> {
    pub fn from_items(items: impl Iterator<Item = &'a TraceItem> + Clone) -> Self {
        let mut results_by_id = HashMap::new();
        for item in items.clone() {
            if let TraceItem::ToolResult(result) = item {
                results_by_id.insert(&result.id, result);
            }
        }
        let mut calls = Vec::new();
        for (transcript_index, item) in items.enumerate() {
            let TraceItem::ToolCall(request) = item else { continue };
            let script = request.command.as_deref().or(request.typed_input.as_deref());
            calls.push(ParsedCall {
                request,
                result: results_by_id.get(&request.id).copied(),
                transcript_index,
                commands: script.and_then(shell::parse_commands).unwrap_or_default(),
            });
        }
        Self(calls)
    }

    pub fn iter(&self) -> impl Iterator<Item = (CallIndex, &ParsedCall<'a>)> {
        self.0.iter().enumerate().map(|(index, call)| (CallIndex(index), call))
    }

    /// The call at `index` and all later calls.
    pub fn slice_from(&self, index: CallIndex) -> &[ParsedCall<'a>] {
        &self.0[index.0..]
    }
}

impl<'a> Index<CallIndex> for CallList<'a> {
    type Output = ParsedCall<'a>;

    fn index(&self, index: CallIndex) -> &Self::Output {
        &self.0[index.0]
    }
}

impl<'a> IntoIterator for CallList<'a> {
    type Item = ParsedCall<'a>;
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}
