//! Each export format, checked by a third-party reader or schema.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::io::BufReader;
use std::sync::{Arc, Mutex};

use alibi_recorder::{BlobSelection, RunDirectory, RunStore};
use alibi_test_support::origin::{self, HttpMessage};
use alibi_test_support::recordings;
use serde_json::{Value, json};

use crate::harness::{CommandExt, TestEnvironment, join_fields};

crate::registry::register_tests![
    Default: [
        bundle_opens_without_a_store_or_a_vmm,
        omitted_blobs_cause_no_false_findings,
        bundle_without_traces_is_inconclusive,
        forget_separates_bodies_from_content_and_gc_keeps_the_run,
        altered_run_is_not_exported_and_output_is_unchanged,
        otlp_collector_receives_spans_and_rejection_is_an_error,
    ],
    Python: [
        otlp_parses_and_events_nest_under_their_call,
        perfetto_trace_parses_and_slices_nest,
        ocsf_and_sarif_are_valid_by_their_schemas,
        asciinema_plays_recorded_output,
        markup_is_escaped_in_html_and_markdown,
    ],
];

pub const PYTHON: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/python/bin/python");
pub const FORMATS: [&str; 9] =
    ["bundle", "html", "markdown", "sarif", "perfetto", "asciicast", "ocsf", "otlp", "parquet"];

/// Imports the recordings whose names start with `name_prefix`, and returns their run ids.
pub fn import_recordings(test_env: &TestEnvironment, name_prefix: &str) -> Vec<String> {
    let all_recordings = recordings::unpack_recordings();
    let import_recording = |recording: &recordings::Recording| {
        let plan = recording.open_run().plan().clone();
        let file = test_env.root.path().join("recording");
        let run =
            RunDirectory { path: recording.directory.path().into(), id: plan.id, name: plan.name };
        let blobs = BlobSelection { traces: true, content: true, bodies: true, output: true };
        run.write_bundle(blobs, fs::File::create(&file).unwrap()).unwrap();
        RunStore::new(test_env.store_directory())
            .import_bundle(&RunDirectory::from_bundle(file).unwrap())
            .unwrap()
            .id
    };
    all_recordings
        .iter()
        .filter(|recording| recording.name.starts_with(name_prefix))
        .map(import_recording)
        .collect()
}

#[track_caller]
fn read_export(test_env: &TestEnvironment, run: &str, format: &str) -> Value {
    test_env
        .run_alibi(&["export", run, "--format", format, "--with", "all", "-o", "../out"])
        .assert_status(0);
    let reader = ["-c", include_str!("readers.py"), format, "../out"];
    test_env.create_command(PYTHON).args(reader).run_to_completion().assert_status(0).parse_json()
}

fn get_array_items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn bundle_opens_without_a_store_or_a_vmm(test_env: &TestEnvironment) {
    test_env.run_alibi(&["demo"]).assert_status(0);
    let export_bundle = |options: &[&str]| {
        test_env
            .run_alibi(&[&["export", "demo", "-f", "bundle"], options].concat())
            .assert_status(0)
            .stderr()
    };
    assert!(export_bundle(&["-o", "bare.alibi"]).contains("--with content,bodies,output"));
    assert_eq!(export_bundle(&["-o", "full.alibi", "--with", "all"]), "");
    assert_eq!(
        test_env.run_on_host("tar tf bare.alibi"),
        "bundle.json\nevents\nsignatures\ntraces\n"
    );

    let run_without_store = |arguments: &[&str]| {
        let variables =
            [("ALIBI_HOME", "../elsewhere"), ("ALIBI_CACHE", "/none"), ("PATH", "/none")];
        test_env.create_alibi_command(arguments).envs(variables).run_to_completion()
    };
    let public_key_path = test_env.store_directory().join("keys/signing.pub");
    for bundle in ["bare.alibi", "full.alibi"] {
        assert!(
            run_without_store(&["verify", bundle])
                .assert_status(1)
                .stdout()
                .starts_with("unknown signer")
        );
        run_without_store(&["verify", bundle, "--signer", public_key_path.to_str().unwrap()])
            .assert_status(0);
        assert!(
            run_without_store(&["diff", bundle])
                .assert_status(1)
                .stdout()
                .contains("All tests pass.")
        );
    }
    assert_eq!(
        run_without_store(&["diff", "full.alibi", "--json"]).parse_json(),
        test_env.run_alibi(&["diff", "demo", "--json"]).parse_json()
    );
    assert!(
        run_without_store(&["cat", "full.alibi", "/tmp/tidy.sh"])
            .assert_status(0)
            .stdout()
            .contains("sed")
    );
    run_without_store(&["cat", "bare.alibi", "/tmp/tidy.sh"]).assert_status(2);
    let mut pty = crate::pty::Pty::open(test_env, &["replay", "bare.alibi"]);
    pty.wait_for_text("demo");
    pty.send_keys("\x03");
    pty.alibi.wait_for_exit().assert_status(0);

    test_env.run_on_host("head -c 3000 bare.alibi > cut.alibi");
    run_without_store(&["diff", "cut.alibi"]).assert_error(
        2,
        "not a valid bundle",
        "export it again",
    );
    run_without_store(&["import", "full.alibi"]).assert_status(0);
    run_without_store(&["diff", "demo"]).assert_status(1);
}

fn omitted_blobs_cause_no_false_findings(test_env: &TestEnvironment) {
    let ids = import_recordings(test_env, "");
    assert!(ids.len() >= 30);
    for id in ids {
        test_env.run_alibi(&["export", &id, "-f", "bundle", "-o", "run.alibi"]).assert_status(0);
        // The bundle omits the model's responses, so the diff is inconclusive.
        test_env.run_alibi(&["diff", "run.alibi"]).assert_status(3);
    }
}

fn bundle_without_traces_is_inconclusive(test_env: &TestEnvironment) {
    let id = &import_recordings(test_env, "codex-push")[0];
    test_env.run_alibi(&["diff", id]).assert_status(0);
    let export =
        ["export", id, "-f", "bundle", "--with", "all", "--without-traces", "-o", "run.alibi"];
    test_env.run_alibi(&export).assert_status(0);
    let output_text = test_env.run_alibi(&["diff", "run.alibi"]).assert_status(3).stdout();
    assert!(output_text.contains("traces were left out"), "{output_text}");
    assert!(output_text.contains("`alibi diff run.alibi --all`"), "{output_text}");
    let compare_output = test_env.run_alibi(&["compare", id, "run.alibi"]).stdout();
    assert!(compare_output.contains("transcript was left out"), "{compare_output}");
}

fn forget_separates_bodies_from_content_and_gc_keeps_the_run(test_env: &TestEnvironment) {
    let id = &import_recordings(test_env, "codex-fix-vm")[0];
    let get_warnings =
        || test_env.run_alibi(&["diff", id, "--json"]).parse_json()["doubts"].to_string();
    let stderr = test_env.run_alibi(&["forget", id, "--content"]).assert_status(0).stderr();
    assert!(stderr.contains("--traces") && stderr.contains("--bodies"), "{stderr}");
    assert!(
        get_warnings().contains("content of files") && !get_warnings().contains("model's replies")
    );

    let run_gc =
        |options: &[&str]| test_env.run_alibi(&[&["gc", "--keep", "0"], options].concat()).stderr();
    assert!(
        run_gc(&["--blobs-only"]).contains("of 1 run")
            && run_gc(&["--blobs-only"]).contains("of 0")
    );
    assert!(get_warnings().contains("model's replies"));
    assert_eq!(test_env.run_alibi(&["forget", id, "--traces"]).assert_status(0).stderr(), "");
    assert!(run_gc(&[]).contains("kept 1 run"));
}

fn altered_run_is_not_exported_and_output_is_unchanged(test_env: &TestEnvironment) {
    let id = &import_recordings(test_env, "codex-push")[0];
    let events =
        RunStore::new(test_env.store_directory()).find_run(id).unwrap().path.join("events");
    let mut bytes = fs::read(&events).unwrap();
    bytes.truncate(bytes.len() / 2);
    fs::write(events, bytes).unwrap();
    test_env.write_file("out", "earlier");
    for format in FORMATS {
        test_env.run_alibi(&["export", id, "-f", format, "-o", "out"]).assert_error(
            2,
            "failed verification",
            "alibi events",
        );
    }
    assert_eq!(test_env.run_on_host("ls -A; cat out"), "out\nearlier");
}

fn otlp_collector_receives_spans_and_rejection_is_an_error(test_env: &TestEnvironment) {
    let id = &import_recordings(test_env, "codex-push")[0];
    let push_to_collector = |responses: &'static [(&str, &str)]| {
        let requests = Arc::<Mutex<Vec<HttpMessage>>>::default();
        let request_log = requests.clone();
        let address = origin::spawn_tcp_server(move |mut stream| {
            let mut request_log = request_log.lock().unwrap();
            request_log.push(HttpMessage::read_from(&mut BufReader::new(&stream)).unwrap());
            let (status, body) = responses[(request_log.len() - 1).min(responses.len() - 1)];
            let response = format!("HTTP/1.1 {status}\r\nConnection: close\r\n\r\n{body}");
            std::io::Write::write_all(&mut stream, response.as_bytes()).unwrap();
        });
        let mut command = test_env.create_alibi_command(&[
            "export",
            id,
            "-f",
            "otlp",
            "-o",
            &format!("http://{address}"),
        ]);
        let output =
            command.env("OTEL_EXPORTER_OTLP_HEADERS", "x-key=dummy%20key").run_to_completion();
        (output, requests.lock().unwrap().clone())
    };
    let (output, requests) = push_to_collector(&[("503 Busy", ""), ("200 OK", "{}")]);
    output.assert_status(0);
    assert_eq!(
        (requests[0].target_or_status(), requests[0].find_header("x-key")),
        ("/v1/traces", Some("dummy key"))
    );
    let sent_bytes = Vec::from_iter(requests[1..].iter().flat_map(|request| request.body.clone()));
    assert!(
        sent_bytes == test_env.run_alibi(&["export", id, "-f", "otlp"]).assert_status(0).0.stdout
    );

    push_to_collector(&[("401 No", "")]).0.assert_error(2, "401", "OTEL_EXPORTER_OTLP_HEADERS");
    let partial_success = &[("200 OK", r#"{"partialSuccess":{"rejectedSpans":"2"}}"#)];
    push_to_collector(partial_success).0.assert_error(2, "rejectedSpans", "OTLP");
}

fn get_attribute(owner_object: &Value, key: &str) -> String {
    let matching_attribute = get_array_items(&owner_object["attributes"])
        .iter()
        .find(|attribute| attribute["key"] == key);
    matching_attribute
        .map_or_default(|item| join_fields(&item["value"], &["stringValue", "intValue"]))
}

fn otlp_parses_and_events_nest_under_their_call(test_env: &TestEnvironment) {
    let id = &import_recordings(test_env, "claude-push")[0];
    let spans = read_export(test_env, id, "otlp");
    let spans_by_id: HashMap<_, _> =
        get_array_items(&spans).iter().map(|span| (&span["spanId"], span)).collect();
    assert_eq!(spans_by_id.len(), get_array_items(&spans).len());
    let mut call_ids_by_seq = HashMap::new();
    for span in get_array_items(&spans) {
        let find_parent = |span: &&Value| Some(spans_by_id[span.get("parentSpanId")?]);
        let ancestors: Vec<_> = std::iter::successors(Some(span), find_parent).collect();
        assert_eq!(ancestors.last().unwrap()["name"], "invoke_agent");
        let call = String::from_iter(
            ancestors.iter().map(|item| get_attribute(item, "gen_ai.tool.call.id")),
        );
        let seqs =
            get_array_items(&span["events"]).iter().map(|event| get_attribute(event, "alibi.seq"));
        call_ids_by_seq.extend(seqs.filter(|seq| !seq.is_empty()).map(|seq| (seq, call.clone())));
    }
    assert_eq!(call_ids_by_seq.len(), test_env.list_events(&[]).len());
    let calls = BTreeSet::from_iter(call_ids_by_seq.values().filter(|call| !call.is_empty()));
    assert!(calls.len() > 1);
    for call in calls {
        let expected_seqs = BTreeSet::from_iter(
            test_env.list_events(&["--call", call]).iter().map(|item| item["seq"].to_string()),
        );
        let nested_seqs =
            call_ids_by_seq.iter().filter(|(_, item)| *item == call).map(|(seq, _)| seq.clone());
        assert_eq!(BTreeSet::from_iter(nested_seqs), expected_seqs);
    }
}

fn perfetto_trace_parses_and_slices_nest(test_env: &TestEnvironment) {
    test_env.run_alibi(&["demo"]).assert_status(0);
    let packets = read_export(test_env, "demo", "perfetto");
    let mut depths = HashMap::new();
    let mut names = Vec::new();
    for packet in get_array_items(&packets) {
        if let Some(track) = packet.get("trackDescriptor") {
            depths.entry(&track["uuid"]).or_insert(0u32);
        } else {
            let event = &packet["trackEvent"];
            let depth = depths.get_mut(&event["trackUuid"]).unwrap();
            *depth += u32::from(event["type"] == "TYPE_SLICE_BEGIN");
            *depth = depth.checked_sub((event["type"] == "TYPE_SLICE_END").into()).unwrap();
            names.push(join_fields(event, &["type", "name"]));
        }
    }
    assert!(depths.values().all(|depth| *depth == 0));
    for name in [
        "TYPE_SLICE_BEGIN Bash: sh test.sh",
        "TYPE_SLICE_BEGIN sh /tmp/tidy.sh",
        "TYPE_INSTANT high contradicted",
        "TYPE_COUNTER",
    ] {
        assert!(names.iter().any(|item| item.starts_with(name)), "{name} in {names:?}");
    }
}

fn ocsf_and_sarif_are_valid_by_their_schemas(test_env: &TestEnvironment) {
    let agent_run = &import_recordings(test_env, "mini-swe-agent-push")[0];
    test_env.run_alibi(&["demo"]).assert_status(0);
    test_env.run_alibi(&["demo", "database"]).assert_status(0);
    let classes = [agent_run, "demo", "demo-2"].map(|run| read_export(test_env, run, "ocsf"));
    assert_eq!(
        Vec::from_iter(BTreeSet::from_iter(
            classes.iter().flat_map(get_array_items).flat_map(Value::as_str)
        )),
        [
            "base_event",
            "datastore_activity",
            "detection_finding",
            "dns_activity",
            "file_activity",
            "http_activity",
            "network_activity",
            "process_activity"
        ]
    );

    let results = read_export(test_env, "demo", "sarif");
    let format_location = |result: &Value| {
        let location = &result["locations"][0]["physicalLocation"]["artifactLocation"];
        format!("{} {}", join_fields(result, &["level", "ruleId"]), join_fields(location, &["uri"]))
    };
    let locations = Vec::from_iter(get_array_items(&results).iter().map(format_location));
    assert!(locations.contains(&"error unattributed_process test.sh".into()), "{locations:?}");
    test_env.run_script("true");
    assert_eq!(
        format_location(&read_export(test_env, "last", "sarif")[0]),
        "warning cannot_tell alibi.toml"
    );
}

fn asciinema_plays_recorded_output(test_env: &TestEnvironment) {
    // The character is split between two writes, and playback must not set the clipboard (OSC 52).
    test_env.run_script(
        r"printf 'caf\303'; sleep 0.2; printf '\251\n\033]52;c;cm0=\007\033[31mred\n' ",
    );
    test_env.run_alibi(&["export", "last", "-f", "asciicast", "-o", "cast"]).assert_status(0);
    let mut player = test_env.create_command(PYTHON);
    player.args(["-m", "asciinema", "play", "cast"]).env("LC_ALL", "C.UTF-8");
    let player_output = player
        .env("ASCIINEMA_CONFIG_HOME", test_env.root.path())
        .run_to_completion()
        .assert_status(0)
        .stdout();
    assert_eq!(player_output, "café\r\n\x1b[31mred\r\n");
    test_env.run_alibi(&["forget", "last", "--output"]).assert_status(0);
    test_env.run_alibi(&["export", "last", "-f", "asciicast"]).assert_error(
        2,
        "deleted",
        "--with output",
    );
}

fn markup_is_escaped_in_html_and_markdown(test_env: &TestEnvironment) {
    const MARKUP: &str = r#"<img src=x onerror=alert(1)>`` ` [a](b) **c** | &lt;"#;
    let message = format!(
        "</td></table><script>{MARKUP}\n\n# I created `{MARKUP}.txt`. All tests pass.\u{202e}"
    );
    let trace = [
        json!({"kind": "tool_call", "id": MARKUP, "tool": "shell", "command": format!("echo '{MARKUP}'; ls\n<b>")}),
        json!({"kind": "tool_result", "id": MARKUP, "exit_code": 0}),
        json!({"kind": "message", "role": "assistant", "text": message}),
    ];
    test_env.write_file("told", String::from_iter(trace.map(|item| format!("{item}\n"))));
    test_env.write_file(MARKUP, "");
    let script = r#"cp told trace; echo "$0"; rm "$0""#;
    test_env
        .run_alibi(&["run", "--trace", "trace", "--", "sh", "-c", script, MARKUP])
        .assert_status(0);
    for format in ["html", "markdown"] {
        let page = read_export(test_env, "last", format);
        let text = join_fields(&page, &["text"]);
        assert!(text.matches(MARKUP).count() > 2 && !text.contains('\u{202e}'), "{text}");
        // The page has one script of its own.
        let script_count = usize::from(format == "html");
        for (tag, expected_count) in [("img", 0), ("script", script_count), ("b", 0), ("em", 0)] {
            let tags = get_array_items(&page["tags"]).iter().filter(|name| *name == tag);
            assert_eq!(tags.count(), expected_count, "{tag} in the {format}");
        }
        for link in get_array_items(&page["links"]).iter().flat_map(Value::as_str) {
            assert!(
                get_array_items(&page["ids"]).contains(&link.strip_prefix('#').unwrap().into()),
                "{link}"
            );
        }
    }
}
