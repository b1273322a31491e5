//! Positions the turns of the traces and of the model traffic among a transcript's entries, with
//! one turn for each model response.

use std::collections::{HashMap, HashSet, VecDeque};

use alibi_schemas::{MessageRole, TraceItem};

use super::entry::TranscriptEntry;
use crate::describe;
use crate::parsed_trace::ParsedTrace;
use crate::turns::{ModelTurn, ParsedTurn};

/// A turn with its position in a transcript.
#[derive(Clone, Debug)]
pub struct TranscriptTurn {
    pub turn: ModelTurn,
    pub position: TurnPosition,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TurnPosition {
    /// The index of the response's first entry. For a response with no message or call it is the
    /// index of the next entry, or the number of entries.
    Entry(usize),
    /// The `seq` of the `http` event of a response that the entries lack.
    Event(u64),
}

/// One response in the model traffic.
pub struct TrafficTurn<'a> {
    pub seq: u64,
    pub items: &'a [TraceItem],
    pub turn: ModelTurn,
}

#[derive(PartialEq, Eq, Hash)]
enum ItemKey {
    CallId(String),
    /// The role of a message, the hash of the text or subject, and the time in nanoseconds.
    Content(Option<MessageRole>, blake3::Hash, Option<i64>),
}

type KeyFunction = fn(&TraceItem) -> Option<ItemKey>;

/// A call with a generated id is identified only by its content.
fn compute_id_key(item: &TraceItem) -> Option<ItemKey> {
    let TraceItem::ToolCall(call) = item else { return None };
    let raw_id = call.id.split(['@', '#']).next()?;
    let is_generated =
        raw_id.strip_prefix("call-").is_some_and(|number| number.parse::<u32>().is_ok());
    (!is_generated).then(|| ItemKey::CallId(raw_id.into()))
}

/// An agent can store a call under another tool name than the model sent.
fn compute_content_key(item: &TraceItem) -> Option<ItemKey> {
    let (role, hash) = match item {
        TraceItem::Message(message) => {
            (Some(message.role), blake3::hash(message.text.trim().as_bytes()))
        }
        TraceItem::ToolCall(call) => {
            let subject = describe::format_call_subject(call);
            (None, blake3::hash(if subject.is_empty() { &call.tool } else { &subject }.as_bytes()))
        }
        TraceItem::ToolResult(_) | TraceItem::Compaction(_) => return None,
    };
    Some(ItemKey::Content(role, hash, None))
}

/// The time distinguishes an item from an equal one of an earlier run in the same file.
fn compute_timed_key(item: &TraceItem) -> Option<ItemKey> {
    let time = match item {
        TraceItem::Message(message) => message.time,
        TraceItem::ToolCall(call) => call.time,
        TraceItem::ToolResult(_) | TraceItem::Compaction(_) => None,
    };
    let ItemKey::Content(role, hash, _) = compute_content_key(item)? else { return None };
    Some(ItemKey::Content(role, hash, time.map(|time| time.0)))
}

/// Matches items with the entries that have the same key, in order and at most once.
struct EntryMatcher {
    compute_key: KeyFunction,
    indexes_by_key: HashMap<ItemKey, VecDeque<usize>>,
}

impl EntryMatcher {
    fn new<'a>(
        entries: impl Iterator<Item = (usize, &'a TranscriptEntry)>,
        compute_key: KeyFunction,
    ) -> Self {
        let mut indexes_by_key = HashMap::<_, VecDeque<_>>::new();
        for (index, entry) in entries {
            if let Some(key) = compute_key(&entry.item) {
                indexes_by_key.entry(key).or_default().push_back(index);
            }
        }
        Self { compute_key, indexes_by_key }
    }

    fn pop_entry_index(&mut self, item: &TraceItem) -> Option<usize> {
        self.indexes_by_key.get_mut(&(self.compute_key)(item)?)?.pop_front()
    }
}

/// Merges turns. The gateway's record takes precedence, because the sandbox cannot edit it.
pub struct TurnMerger<'a> {
    entries: &'a [TranscriptEntry],
    trace_matcher: EntryMatcher,
    turns: Vec<TranscriptTurn>,
    /// For each entry that a turn contains, the index into `turns`.
    turn_indexes: HashMap<usize, usize>,
    /// The text hashes of the reasoning in the turns that are positioned at an entry.
    positioned_hashes: HashSet<blake3::Hash>,
    /// Counts from both sources would count a response twice if its entries are not matched.
    has_traffic_usage: bool,
}

impl<'a> TurnMerger<'a> {
    pub fn new(entries: &'a [TranscriptEntry], traffic_turns: Vec<TrafficTurn<'_>>) -> Self {
        let mut merger = Self {
            entries,
            trace_matcher: EntryMatcher::new(entries.iter().enumerate(), compute_timed_key),
            turns: Vec::new(),
            turn_indexes: HashMap::new(),
            positioned_hashes: HashSet::new(),
            has_traffic_usage: traffic_turns.iter().any(|traffic| traffic.turn.usage.is_some()),
        };
        let matched_indexes = match_traffic_items(entries, &traffic_turns);
        for (TrafficTurn { seq, turn, .. }, entry_indexes) in
            traffic_turns.into_iter().zip(matched_indexes)
        {
            if entry_indexes.is_empty() {
                merger.turns.push(TranscriptTurn { turn, position: TurnPosition::Event(seq) });
            } else {
                merger.add_turn(turn, &entry_indexes);
            }
        }
        merger
    }

    pub fn add_trace(&mut self, trace: ParsedTrace) {
        let mut entry_indexes = Vec::with_capacity(trace.items.len());
        // For each item index, the index of the entry after the preceding message or call. It is
        // `None` if the transcript lacks that one, as it does for the items of an earlier run.
        let mut next_indexes = vec![Some(0)];
        for item in trace.items.iter().map(|located_item| &located_item.item) {
            let entry_index = self.trace_matcher.pop_entry_index(item);
            entry_indexes.push(entry_index);
            next_indexes.push(match item {
                TraceItem::Message(_) | TraceItem::ToolCall(_) => {
                    entry_index.map(|index| index + 1)
                }
                _ => next_indexes[next_indexes.len() - 1],
            });
        }
        for ParsedTurn { mut turn, start_index, item_indexes } in trace.turns {
            turn.usage = turn.usage.filter(|_| !self.has_traffic_usage);
            let matched_indexes =
                Vec::from_iter(item_indexes.iter().filter_map(|&index| entry_indexes[index]));
            if !matched_indexes.is_empty() {
                self.add_turn(turn, &matched_indexes);
            } else if item_indexes.is_empty()
                && let Some(next_index) = next_indexes[start_index]
            {
                self.add_itemless_turn(turn, next_index);
            }
        }
    }

    /// Adds `turn`, or completes the turn that already contains one of `entry_indexes`.
    fn add_turn(&mut self, turn: ModelTurn, entry_indexes: &[usize]) {
        let Some(&first_index) = entry_indexes.iter().min() else { return };
        let position = TurnPosition::Entry(first_index);
        self.positioned_hashes.extend(list_text_hashes(&turn));
        let known_index = entry_indexes.iter().find_map(|index| self.turn_indexes.get(index));
        let turn_index = known_index.copied().unwrap_or(self.turns.len());
        match self.turns.get_mut(turn_index) {
            Some(known) => {
                if !known.turn.has_reasoning_text() && !turn.reasoning.is_empty() {
                    known.turn.reasoning = turn.reasoning;
                }
                known.turn.usage = known.turn.usage.or(turn.usage);
                known.position = known.position.min(position);
            }
            None => self.turns.push(TranscriptTurn { turn, position }),
        }
        for &entry_index in entry_indexes {
            self.turn_indexes.entry(entry_index).or_insert(turn_index);
        }
    }

    fn add_itemless_turn(&mut self, mut turn: ModelTurn, next_index: usize) {
        turn.reasoning.retain(|block| {
            block.text.is_empty() || self.positioned_hashes.insert(hash_text(&block.text))
        });
        let following_entries = self.entries[next_index..].iter();
        let result_count =
            following_entries.take_while(|entry| entry.as_result().is_some()).count();
        let position = TurnPosition::Entry(next_index + result_count);
        self.turns.push(TranscriptTurn { turn, position });
    }

    /// Returns the turns that are not empty, sorted by position.
    pub fn finish(mut self) -> Vec<TranscriptTurn> {
        for TranscriptTurn { turn, position } in &mut self.turns {
            if matches!(position, TurnPosition::Event(_)) {
                turn.reasoning.retain(|block| {
                    !block.text.is_empty()
                        && !self.positioned_hashes.contains(&hash_text(&block.text))
                });
            }
        }
        self.turns.retain(|transcript_turn| !transcript_turn.turn.is_empty());
        self.turns.sort_by_key(|transcript_turn| transcript_turn.position);
        self.turns
    }
}

/// Returns the entry indexes of each turn's items. All ids are matched first, so that a call that
/// the entries lack cannot take the entry of a later call with the same command.
fn match_traffic_items(entries: &[TranscriptEntry], turns: &[TrafficTurn<'_>]) -> Vec<Vec<usize>> {
    let mut entry_indexes = vec![Vec::new(); turns.len()];
    let mut pending_items: Vec<_> = (0..)
        .zip(turns)
        .flat_map(|(turn_index, turn)| turn.items.iter().map(move |item| (turn_index, item)))
        .collect();
    let mut is_matched = vec![false; entries.len()];
    for compute_key in [compute_id_key, compute_content_key] {
        let unmatched_entries = entries.iter().enumerate().filter(|(index, _)| !is_matched[*index]);
        let mut matcher = EntryMatcher::new(unmatched_entries, compute_key);
        pending_items.retain(|&(turn_index, item): &(usize, _)| {
            let Some(entry_index) = matcher.pop_entry_index(item) else { return true };
            is_matched[entry_index] = true;
            entry_indexes[turn_index].push(entry_index);
            false
        });
    }
    entry_indexes
}

fn hash_text(text: &str) -> blake3::Hash {
    blake3::hash(text.trim().as_bytes())
}

fn list_text_hashes(turn: &ModelTurn) -> impl Iterator<Item = blake3::Hash> {
    turn.reasoning.iter().map(|block| hash_text(&block.text))
}
