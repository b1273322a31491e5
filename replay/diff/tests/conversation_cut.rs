//! The conversations of real agents are cut at their calls, and at seeded events.
#![allow(clippy::unwrap_used, reason = "tests")]

use std::collections::{BTreeMap, BTreeSet};

use alibi_recorder::{BlobPack, Error, EventTypeSet, RunReader};
use alibi_schemas::{EventKind, EventType, MessageRole, RewindPoint, ToolCall, TraceItem};
use alibi_test_support::recordings::{Recording, unpack_recordings};
use alibi_trace::{cut_conversation, read_trace};

type Files = BTreeMap<String, Vec<u8>>;

struct ParsedFiles {
    /// The messages and calls of each file. The key's flag separates those of subagents.
    conversations: BTreeMap<(String, bool), Vec<TraceItem>>,
    result_ids: BTreeSet<String>,
}

impl ParsedFiles {
    fn from_files(files: &Files) -> Self {
        let mut parsed = Self { conversations: BTreeMap::new(), result_ids: BTreeSet::new() };
        for (path, content) in files {
            let trace = read_trace(&content[..]).unwrap_or_default();
            assert!(trace.malformed_lines.is_empty(), "{path}");
            for item in trace.items.into_iter().map(|located_item| located_item.item) {
                let is_subagent = match &item {
                    TraceItem::Message(message) => message.subagent,
                    TraceItem::ToolCall(call) => call.subagent,
                    TraceItem::ToolResult(result) => {
                        parsed.result_ids.insert(result.id.clone());
                        continue;
                    }
                    TraceItem::Compaction(_) => continue,
                };
                parsed.conversations.entry((path.clone(), is_subagent)).or_default().push(item);
            }
        }
        parsed
    }

    fn list_all_calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.conversations.values().flat_map(|items| list_calls(items))
    }
}

fn list_calls(items: &[TraceItem]) -> impl Iterator<Item = &ToolCall> {
    items
        .iter()
        .filter_map(|item| if let TraceItem::ToolCall(call) = item { Some(call) } else { None })
}

struct RecordedSession {
    name: String,
    run: RunReader,
    files: Files,
    original: ParsedFiles,
}

impl RecordedSession {
    fn from_recording(recording: &Recording) -> Self {
        let run = recording.open_run();
        let mut files = Files::new();
        let result = run.scan_events(0, EventTypeSet::from_types(&[EventType::Trace]), |event| {
            if let EventKind::Trace { path, offset, blob } = event.kind {
                let content = files.entry(path).or_default();
                content.truncate(offset as usize);
                content.extend(run.read_blob(BlobPack::Traces, &blob)?.unwrap());
            }
            Ok::<_, Error>(())
        });
        result.unwrap();
        Self { name: recording.name.clone(), run, original: ParsedFiles::from_files(&files), files }
    }

    /// Asserts that each conversation is a prefix of its original, and that no call lost its result.
    fn cut_and_check_prefixes(&self, point: &RewindPoint, label: &str) -> (Files, ParsedFiles) {
        let mut read_final_file = |path: &str| Ok(self.files.get(path).cloned());
        let cut = cut_conversation(&self.run, point, &mut read_final_file).unwrap();
        let is_expected =
            |text: &String| text.contains("had not finished") || text.contains("script");
        assert!(cut.warnings.iter().all(is_expected), "{label}: {:?}", cut.warnings);
        let mut files = self.files.clone();
        files.extend(
            cut.files.into_iter().map(|file| (file.path, file.content.unwrap_or_default())),
        );
        let parsed = ParsedFiles::from_files(&files);
        for (key, items) in &parsed.conversations {
            let original = &self.original.conversations[key];
            let [cut_ids, original_ids] = [items, original]
                .map(|items| Vec::from_iter(list_calls(items).map(|call| &call.id)));
            assert!(original_ids.starts_with(&cut_ids), "{label}: {cut_ids:?}");
            // Only the text of the last response can be missing from the prefix.
            let is_message = |item: &&TraceItem| matches!(item, TraceItem::Message(_));
            let [cut_messages, original_messages] =
                [items, original].map(|items| Vec::from_iter(items.iter().filter(is_message)));
            assert!(original_messages.starts_with(&cut_messages), "{label}: {cut_messages:?}");
        }
        // The result of a Codex command is an event, which can follow the output of its script.
        for call in
            parsed.list_all_calls().filter(|call| !self.is_codex() || call.command.is_none())
        {
            let [had_result, has_result] =
                [&self.original, &parsed].map(|files| files.result_ids.contains(&call.id));
            assert_eq!(has_result, had_result, "{label}: {}", call.id);
        }
        (files, parsed)
    }

    fn is_codex(&self) -> bool {
        self.name.starts_with("codex")
    }

    fn check_cut_at_call(&self, call: &ToolCall) {
        let label = format!("{} at {}", self.name, call.id);
        let event_count = self.run.find_seq_at(call.time.unwrap()).unwrap() + 1;
        let point = RewindPoint { event_count, call: Some(call.id.clone()) };
        let (files, parsed) = self.cut_and_check_prefixes(&point, &label);
        // The parser repeats a call with a suffix if Gemini CLI has amended its arguments.
        let script_id = call.id.split(['.', '#']).next().unwrap();
        for (path, content) in &files {
            assert!(!String::from_utf8_lossy(content).contains(script_id), "{label}: {path}");
        }
        for (key, original) in &self.original.conversations {
            let items = parsed.conversations.get(key).map_or_default(Vec::as_slice);
            let is_call =
                |item: &_| matches!(item, TraceItem::ToolCall(other) if other.id == script_id);
            let call_count = list_calls(items).count();
            if let Some(call_index) = original.iter().position(is_call) {
                assert_eq!(call_count, list_calls(&original[..call_index]).count(), "{label}");
                let is_announcement = matches!(
                    items.last().unwrap(),
                    TraceItem::Message(message) if message.role == MessageRole::Assistant
                );
                assert!(!is_announcement, "{label}");
            } else if !call.subagent && call.command.is_some() {
                // Each subagent of these recordings finishes before the main agent's next command.
                let earlier_calls = list_calls(original).filter(|other| other.time < call.time);
                assert_eq!(call_count, earlier_calls.count(), "{label}");
            }
        }
    }

    fn check_cut_at_event(&self, event_count: u64) {
        let label = format!("{} at event {event_count}", self.name);
        let (_, parsed) =
            self.cut_and_check_prefixes(&RewindPoint { event_count, call: None }, &label);
        let point_time = self.run.read_events([event_count]).unwrap()[0].time;
        for item in parsed.conversations.values().flatten() {
            if let TraceItem::Message(message) = item {
                assert!(message.time.unwrap() <= point_time, "{label}: {message:?}");
            }
        }
    }
}

/// Cuts the recordings that satisfy `is_selected` at up to `max_point_count` calls and as many events.
fn check_recordings(is_selected: fn(&str) -> bool, max_point_count: usize) -> usize {
    let mut generator = fastrand::Rng::with_seed(22);
    let mut call_count = 0;
    // mini-swe-agent cannot resume a conversation.
    for recording in unpack_recordings() {
        if recording.name.starts_with("mini-swe-agent") || !is_selected(&recording.name) {
            continue;
        }
        let session = RecordedSession::from_recording(&recording);
        let mut calls: Vec<_> = session.original.list_all_calls().collect();
        generator.shuffle(&mut calls);
        for call in calls.into_iter().take(max_point_count) {
            session.check_cut_at_call(call);
            session.check_cut_at_event(generator.u64(1..session.run.event_count()));
            call_count += 1;
        }
    }
    call_count
}

#[test]
fn seeded_cuts_are_prefixes_without_their_call() {
    assert_eq!(check_recordings(|name| name.ends_with("-subagent"), 3), 12);
}

#[test]
#[ignore = "takes half a minute"]
fn every_cut_is_a_prefix_without_its_call() {
    let call_count = check_recordings(|_| true, usize::MAX);
    println!("{call_count} calls");
    assert!(call_count > 150);
}
