//! Selects the records of one file that remain after a cut. It is independent of the file's format.

use std::collections::{BTreeMap, HashMap, HashSet};

use alibi_schemas::Timestamp;

use super::cutoff::Cutoff;
use super::record_summary::{RecordRole, RecordSummary, ResponseKey, is_same_call};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RecordAction {
    Keep,
    /// Keep only the calls in [`RecordSelection::retained_call_ids`], and their results.
    Reduce,
    Remove,
}

pub struct RecordSelection<'a> {
    records: &'a [RecordSummary],
    /// One element for each record.
    pub actions: Vec<RecordAction>,
    /// The calls that remain of the responses that were cut.
    pub retained_call_ids: HashSet<&'a str>,
    /// The calls that were removed because their results are after the cut.
    pub unfinished_call_ids: Vec<&'a str>,
    /// The id of the script that contains the call, unless the call is its first.
    pub script_id: Option<&'a str>,
    /// Whether the file has any result. A custom agent does not have to log them.
    has_results: bool,
}

impl<'a> RecordSelection<'a> {
    fn new(records: &'a [RecordSummary], end_index: usize) -> Self {
        let mut actions = vec![RecordAction::Keep; end_index];
        actions.resize(records.len(), RecordAction::Remove);
        Self {
            records,
            actions,
            retained_call_ids: HashSet::new(),
            unfinished_call_ids: Vec::new(),
            script_id: None,
            has_results: records.iter().any(|record| !record.result_ids.is_empty()),
        }
    }

    /// Cuts at the first message or result that is not before `cutoff`. For a file without
    /// timestamps, it cuts at `default_end_index`.
    pub fn from_cutoff(
        records: &'a [RecordSummary],
        cutoff: Cutoff,
        default_end_index: usize,
    ) -> Self {
        let is_later = |record: &RecordSummary| match record.role {
            RecordRole::Metadata => false,
            _ if !record.result_ids.is_empty()
                && record.result_time >= Some(cutoff.result_time) =>
            {
                true
            }
            RecordRole::ToolResult => false,
            _ => record.time >= Some(cutoff.message_time),
        };
        let end_index = if records.iter().any(|record| record.time.is_some()) {
            records.iter().position(is_later).unwrap_or(records.len())
        } else {
            default_end_index
        };
        let mut selection = Self::new(records, end_index);
        // A file's last records can be metadata that was written after the cutoff.
        for (index, record) in records[..end_index].iter().enumerate().rev() {
            if record.role != RecordRole::Metadata {
                break;
            } else if record.time >= Some(cutoff.message_time) {
                selection.actions[index..].fill(RecordAction::Remove);
            }
        }
        selection.finish(end_index, None)
    }

    /// Cuts before the call `call_id`, which the parser completed at record `parsed_index`.
    pub fn from_call(records: &'a [RecordSummary], call_id: &str, parsed_index: usize) -> Self {
        let find_stored_id = |record: &'a RecordSummary| {
            let stored_ids = record.call_ids.iter();
            stored_ids.filter(|id| is_same_call(call_id, id)).max_by_key(|id| id.len())
        };
        let found_index =
            (0..=parsed_index).rfind(|&index| find_stored_id(&records[index]).is_some());
        let call_index = found_index.unwrap_or(parsed_index);
        let mut selection = Self::new(records, call_index);
        let call_record = &records[call_index];
        if !call_record.is_response() {
            return selection.finish(call_index, None);
        }
        let indexes = selection.find_response_indexes(call_index);
        let mut sibling_ids = Vec::new();
        if let Some(stored_id) = find_stored_id(call_record) {
            let is_script_call = call_id[stored_id.len()..].starts_with('.');
            selection.script_id = is_script_call.then_some(stored_id);
            let finished_ids = selection.collect_result_ids(&indexes, records.len());
            let call_ids = indexes.iter().flat_map(|&index| &records[index].call_ids);
            sibling_ids.extend(call_ids.take_while(|id| *id != stored_id).map(String::as_str));
            sibling_ids.retain(|id| finished_ids.contains(id));
        }
        selection.reduce_response(&indexes, sibling_ids.into_iter().collect());
        selection.finish(call_index, Some(&call_record.agent_id))
    }

    pub fn has_changes(&self) -> bool {
        self.actions.iter().any(|action| *action != RecordAction::Keep)
    }

    /// Returns the time of the last result of a retained call of a response that was cut.
    pub fn find_last_sibling_result_time(&self) -> Option<Timestamp> {
        let pairs = self.records.iter().zip(&self.actions);
        let reduced_records = pairs.filter(|(_, action)| **action == RecordAction::Reduce);
        reduced_records.filter_map(|(record, _)| record.result_time).max()
    }

    /// Returns the indexes of the response that contains record `member_index`, with its results and
    /// the metadata between them. The result is ascending, and has the records of only one agent.
    fn find_response_indexes(&self, member_index: usize) -> Vec<usize> {
        let member = &self.records[member_index];
        let is_same_agent = |index: &usize| self.records[*index].agent_id == member.agent_id;
        let is_adjacent = member.role == RecordRole::Response(ResponseKey::Adjacent);
        let is_single = member.role == RecordRole::Response(ResponseKey::SingleRecord);
        let mut start_index = member_index;
        for index in (0..member_index).rev().filter(is_same_agent) {
            let record = &self.records[index];
            match record.role {
                RecordRole::Metadata => {}
                RecordRole::ToolResult if !is_adjacent => {}
                _ if !self.has_results && !record.call_ids.is_empty() => break,
                _ if record.role == member.role && !is_single => start_index = index,
                _ => break,
            }
        }
        let mut is_response_complete = is_single;
        let is_member = |index: &usize| match &self.records[*index].role {
            _ if *index <= member_index => true,
            RecordRole::Metadata => true,
            RecordRole::ToolResult => {
                is_response_complete |= is_adjacent;
                true
            }
            role => *role == member.role && !is_response_complete,
        };
        (start_index..self.records.len()).filter(is_same_agent).take_while(is_member).collect()
    }

    fn collect_result_ids(&self, indexes: &[usize], end_index: usize) -> HashSet<&'a str> {
        let records = self.records;
        let earlier_indexes = indexes.iter().filter(|&&index| index < end_index);
        earlier_indexes.flat_map(|&index| &records[index].result_ids).map(String::as_str).collect()
    }

    /// Removes all of the response at `indexes` but the calls in `call_ids`, and their results.
    fn reduce_response(&mut self, indexes: &[usize], call_ids: HashSet<&'a str>) {
        for &index in indexes {
            let record = &self.records[index];
            let mut record_call_ids = record.call_ids.iter().chain(&record.result_ids);
            if record_call_ids.any(|id| call_ids.contains(id.as_str())) {
                self.actions[index] = RecordAction::Reduce;
            } else if record.role != RecordRole::Metadata || call_ids.is_empty() {
                self.actions[index] = RecordAction::Remove;
            }
        }
        self.retained_call_ids.extend(call_ids);
    }

    /// Cuts the response that each agent but `cut_agent_id` had in progress at `end_index`, and
    /// removes the metadata of removed records.
    fn finish(mut self, end_index: usize, cut_agent_id: Option<&str>) -> Self {
        let mut last_response_indexes = BTreeMap::new();
        for (index, record) in self.records[..end_index].iter().enumerate() {
            match record.role {
                _ if cut_agent_id == Some(&record.agent_id) => {}
                RecordRole::Response(_) => {
                    _ = last_response_indexes.insert(&record.agent_id, index)
                }
                RecordRole::Input => _ = last_response_indexes.remove(&record.agent_id),
                RecordRole::ToolResult | RecordRole::Metadata => {}
            }
        }
        for index in last_response_indexes.into_values() {
            self.remove_unfinished_calls(index, end_index);
        }
        self.remove_orphaned_metadata();
        self
    }

    fn remove_unfinished_calls(&mut self, response_index: usize, end_index: usize) {
        let records = self.records;
        let indexes = self.find_response_indexes(response_index);
        let finished_ids = self.collect_result_ids(&indexes, end_index);
        let mut seen_ids = finished_ids.clone();
        let mut is_complete = true;
        for &index in indexes.iter().filter(|_| self.has_results) {
            for call_id in records[index].call_ids.iter().filter(|id| seen_ids.insert(id.as_str()))
            {
                is_complete = false;
                self.unfinished_call_ids.extend((index < end_index).then_some(call_id.as_str()));
            }
            is_complete &= index < end_index || !records[index].is_response();
        }
        if !is_complete {
            self.reduce_response(&indexes, finished_ids);
        }
    }

    /// Claude Code writes `call-started` before earlier messages, and `summary` at a file's start.
    fn remove_orphaned_metadata(&mut self) {
        let mut removed_ids = HashSet::new();
        for (record, action) in self.records.iter().zip(&self.actions) {
            if *action != RecordAction::Keep {
                removed_ids.extend(record.call_ids.iter().map(String::as_str));
            }
            if *action == RecordAction::Remove {
                removed_ids.extend(record.id.as_deref());
            }
        }
        for (record, action) in self.records.iter().zip(&mut self.actions) {
            let mut referenced_ids =
                record.referenced_call_id.iter().chain(&record.referenced_record_id);
            if referenced_ids.any(|id| {
                removed_ids.contains(id.as_str()) && !self.retained_call_ids.contains(id.as_str())
            }) {
                *action = RecordAction::Remove;
            }
        }
    }

    /// Returns the nearest remaining ancestor of each removed record, by the removed record's id.
    pub fn map_removed_parents(&self) -> HashMap<&'a str, Option<&'a str>> {
        let mut ancestors = HashMap::new();
        let mut remaining_ids = HashSet::new();
        for (record, action) in self.records.iter().zip(&self.actions) {
            let Some(id) = record.id.as_deref() else { continue };
            if *action != RecordAction::Remove {
                remaining_ids.insert(id);
            } else if !remaining_ids.contains(id) {
                let parent_id = record.parent_id.as_deref();
                let ancestor_id = parent_id.and_then(|parent_id| ancestors.get(parent_id).copied());
                ancestors.insert(id, ancestor_id.unwrap_or(parent_id));
            }
        }
        ancestors
    }
}
