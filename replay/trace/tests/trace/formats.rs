use std::fs;

use alibi_schemas::{Timestamp, TraceItem};
use alibi_trace::read_trace_file;
use serde_json::json;

use crate::helpers::{format_outline, load_fixtures, parse_items};

#[test]
fn each_fixture_matches_its_expected_outline() {
    let mut mismatches = String::new();
    for (path, _) in load_fixtures() {
        let outline = format_outline(&read_trace_file(&path).unwrap()).join("\n");
        if outline != fs::read_to_string(path.with_extension("txt")).unwrap().trim_end() {
            mismatches += &format!("actual outline of {}:\n{outline}\n", path.display());
        }
    }
    assert!(mismatches.is_empty(), "{mismatches}");
}

#[test]
fn items_round_trip_through_the_native_format() {
    for (path, text) in load_fixtures() {
        let items = parse_items(text.as_bytes());
        let lines: Vec<_> = items.iter().map(|item| json!(item).to_string()).collect();
        assert_eq!(parse_items(lines.join("\n").as_bytes()), items, "{path:?}");
    }
}

#[test]
fn iso_8601_and_unix_timestamps_are_accepted() {
    let encoded_times = [
        json!("2026-01-02T04:04:05.5+01:00"),
        json!("2026-01-02T03:04:05.500"),
        json!(1_767_323_045.5),
        json!(1_767_323_045_500_u64),
        json!("1767323045500000000"),
    ];
    for time in encoded_times {
        let items = parse_items(json!({"kind": "compaction", "time": time}).to_string().as_bytes());
        let [TraceItem::Compaction(compaction)] = &items[..] else { panic!("{items:?}") };
        assert_eq!(compaction.time, Timestamp::parse("2026-01-02T03:04:05.5Z"), "{time}");
    }
}

#[test]
fn event_directory_is_read_in_numeric_order() {
    let directory = tempfile::tempdir().unwrap();
    for event_id in ["10", "9"] {
        let event = json!({"source": "user", "action": "message", "args": {"content": event_id}});
        fs::write(directory.path().join(format!("{event_id}.json")), format!("{event:#}")).unwrap();
    }
    let trace = read_trace_file(directory.path()).unwrap();
    assert_eq!(format_outline(&trace), ["user: 9", "user: 10"]);
}

#[test]
fn gemini_call_with_an_added_option_is_one_call() {
    let format_message = |arguments| {
        let call = json!({"id": "a", "name": "run_shell_command", "args": arguments});
        format!("{}\n", json!({"id": "m", "type": "gemini", "toolCalls": [call]}))
    };
    let scheduled = format_message(json!({"command": "make"}));
    for (arguments, expected_count) in
        [(json!({"command": "make", "timeout": 5}), 1), (json!({"command": "make clean"}), 2)]
    {
        let content = scheduled.clone() + &format_message(arguments).repeat(2);
        assert_eq!(parse_items(content.as_bytes()).len(), expected_count, "{content}");
    }
}
