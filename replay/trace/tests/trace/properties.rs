use std::sync::LazyLock;

use alibi_schemas::TraceItem;
use alibi_trace::read_trace;
use alibi_trace::traffic::{read_request, read_response};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

use crate::bedrock::create_bedrock_streams;
use crate::helpers::{load_fixtures, load_json_fixtures};
use crate::traffic::create_response_streams;

/// A JSON array for each fixture's records, and for each response stream's events.
static RECORD_ARRAYS: LazyLock<Vec<Value>> = LazyLock::new(|| {
    let parse_records = |text: &str| {
        serde_json::Deserializer::from_str(text).into_iter::<Value>().map(Result::unwrap).collect()
    };
    let streams = create_response_streams().map(Value::from);
    load_json_fixtures().iter().map(|(_, text)| parse_records(text)).chain(streams).collect()
});

/// The inputs that are not JSON.
static BYTE_INPUTS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let histories = load_fixtures().into_iter().filter(|(path, _)| path.ends_with("aider.md"));
    histories.map(|(_, text)| text.into_bytes()).chain(create_bedrock_streams()).collect()
});

/// Returns the id and command of each call in `content`.
fn parse_calls(content: &[u8]) -> Vec<(String, Option<String>)> {
    let mut calls = Vec::new();
    for located_item in read_trace(content).unwrap_or_default().items {
        if let TraceItem::ToolCall(call) = located_item.item {
            calls.push((call.id, call.command.map(String::from)));
        }
    }
    calls
}

#[test]
fn truncated_trace_yields_a_prefix_of_its_calls() {
    for (path, text) in load_json_fixtures() {
        let all_calls = parse_calls(text.as_bytes());
        for length in (0..text.len()).step_by(7) {
            let calls = parse_calls(&text.as_bytes()[..length]);
            assert!(all_calls.starts_with(&calls), "{path:?} truncated to {length} bytes");
        }
    }
}

/// Returns the JSON pointer of `value` and of each nested value.
fn list_pointers(value: &Value) -> Vec<String> {
    let children: Vec<_> = match value {
        Value::Array(elements) => {
            elements.iter().enumerate().map(|(index, child)| (index.to_string(), child)).collect()
        }
        Value::Object(fields) => {
            fields.iter().map(|(key, child)| (key.replace('/', "~1"), child)).collect()
        }
        _ => Vec::new(),
    };
    let nested_pointers = children.into_iter().flat_map(|(key, child)| {
        list_pointers(child).into_iter().map(move |suffix| format!("/{key}{suffix}"))
    });
    nested_pointers.chain([String::new()]).collect()
}

fn run_all_parsers(content: &[u8]) {
    let _ = read_trace(content);
    let _ = read_request(content);
    let _ = read_response(content);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn mutated_records_do_not_panic(array_index: Index, mutations: [(Index, Index); 4]) {
        let mut records = array_index.get(&RECORD_ARRAYS).clone();
        let edge_values = json!([null, true, -1, 1e300, u64::MAX, "", "é", "`", [], {}, [[]], [null]]);
        let source_values = json!([records, edge_values, edge_values]);
        for (target_index, source_index) in mutations {
            let source_pointer: String = source_index.get(&list_pointers(&source_values)).clone();
            let target_pointer: String = target_index.get(&list_pointers(&records)).clone();
            let value = source_values.pointer(&source_pointer).unwrap().clone();
            *records.pointer_mut(&target_pointer).unwrap() = value;
        }
        let lines = records.as_array().into_iter().flatten().map(|record| format!("{record}\n"));
        run_all_parsers(lines.collect::<String>().as_bytes());
        run_all_parsers(format!("{records:#}").as_bytes());
    }

    #[test]
    fn mutated_bytes_do_not_panic(input_index: Index, mutations: [(Index, u8); 3], length: Index) {
        let mut bytes = input_index.get(&BYTE_INPUTS).clone();
        for (index, byte) in mutations {
            *index.get_mut(&mut bytes) = byte;
        }
        run_all_parsers(&bytes);
        run_all_parsers(&bytes[..length.index(bytes.len())]);
    }

    #[test]
    fn arbitrary_bytes_do_not_panic(
        prefix in select(vec![&b""[..], b"{\n", b"[", b"data:", b"\xff\xfe", b"\x28\xb5\x2f\xfd"]),
        suffix: Vec<u8>,
    ) {
        run_all_parsers(&[prefix, &suffix].concat());
    }
}
