//! No report, export or default bundle contains a token or a login.

use std::fs::{self, File};
use std::path::Path;

use alibi_recorder::{BlobPack, NewEvent, RunDirectory, RunStore, RunWriter};
use alibi_schemas::network::{HttpEvent, HttpPayload, ModelApi};
use alibi_schemas::{EndCause, EventKind, EventSource, FileOp, RunEnd, RunPlan};
use serde_json::{Value, json};

use crate::exports::FORMATS;
use crate::harness::{CommandExt, TestEnvironment};

crate::registry::register_tests![
    Default: [
        no_report_or_export_of_a_stored_run_has_its_credentials,
        a_redacted_bundle_verifies_and_has_the_same_verdicts,
        exporting_does_not_make_an_untrusted_run_trusted,
        sqlite_and_zstd_traces_are_redacted_and_stay_readable,
        a_token_split_over_streamed_deltas_is_redacted,
        a_redacted_copy_has_no_commits,
    ],
];

/// Release 0.1.0 recorded this run. It has a dummy token and login in its manifest, command, trace,
/// arguments, paths, files and output, where the token spans two events.
const ORIGINAL_BUNDLE: &str = "../tokens.alibi";
const SIGNER_KEY: &str = "../signing.pub";
const TOKEN_PART: &str = "Zq7Lm2Xc9Rt4";
const PASSWORD: &str = "hunter2pass";

fn import_stored_run(test_env: &TestEnvironment) {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/1-tokens.tar.zst");
    let archive = zstd::Decoder::new(File::open(path).unwrap()).unwrap();
    tar::Archive::new(archive).unpack(&test_env.root).unwrap();
    test_env.run_alibi(&["verify", ORIGINAL_BUNDLE, "--signer", SIGNER_KEY]).assert_status(0);
    test_env.run_alibi(&["import", ORIGINAL_BUNDLE]).assert_status(0);
}

fn generate_token() -> String {
    format!("ghp_{}", TOKEN_PART.repeat(3))
}

/// Searches `bytes` for credentials, including inside the zstd frames that store events and Parquet
/// pages.
fn has_credentials(bytes: &[u8]) -> bool {
    let frames = memchr::memmem::find_iter(bytes, &[0x28, 0xb5, 0x2f, 0xfd]).map(|start| {
        let length = zstd::zstd_safe::find_frame_compressed_size(&bytes[start..]).unwrap_or(0);
        zstd::decode_all(&bytes[start..][..length]).unwrap_or_default()
    });
    let repeated_token = TOKEN_PART.repeat(2);
    let needles = repeated_token.as_bytes().windows(6).chain([&PASSWORD.as_bytes()[..6]]);
    frames
        .chain([bytes.to_vec()])
        .any(|text| needles.clone().any(|needle| memchr::memmem::find(&text, needle).is_some()))
}

fn read_file(test_env: &TestEnvironment, path: impl AsRef<Path>) -> Vec<u8> {
    fs::read(test_env.project_directory().join(path)).unwrap()
}

fn export_bundle(test_env: &TestEnvironment, run: &str, options: &[&str]) -> Vec<u8> {
    test_env
        .run_alibi(&[&["export", run, "-f", "bundle", "-o", "copy.alibi"], options].concat())
        .assert_status(0);
    read_file(test_env, "copy.alibi")
}

fn no_report_or_export_of_a_stored_run_has_its_credentials(test_env: &TestEnvironment) {
    import_stored_run(test_env);
    assert!(has_credentials(&read_file(test_env, ORIGINAL_BUNDLE)));
    assert!(
        test_env.run_alibi(&["events", "tokens", "--json"]).stdout().contains(&generate_token())
    );

    for options in [&[][..], &["--with", "all"]] {
        for format in FORMATS {
            let export = [&["export", "tokens", "-f", format, "-o", "out"], options].concat();
            test_env.run_alibi(&export).assert_status(0);
            assert!(!has_credentials(&read_file(test_env, "out")), "{export:?}");
        }
    }
    let address = format!("file://{}/fleet", test_env.project_directory().display());
    test_env.run_alibi(&["push", &address, "tokens", "--with", "all"]).assert_status(0);
    let objects = test_env.run_on_host("find fleet -type f");
    assert_eq!(objects.lines().count(), 4);
    for object in objects.lines() {
        assert!(!has_credentials(&read_file(test_env, object)), "{object}");
    }

    test_env.write_file(
        "trace.jsonl",
        test_env.run_on_host(&format!("tar -xOf {ORIGINAL_BUNDLE} traces")),
    );
    record_run(test_env, "empty", |_| {});
    let commands = [
        "diff tokens --all",
        "show tokens",
        "ls",
        "search ghp_*",
        "trace trace.jsonl",
        "compare tokens empty",
    ];
    for command in commands.iter().flat_map(|words| [words.to_string(), format!("{words} --json")])
    {
        let output = test_env.run_alibi(&Vec::from_iter(command.split(' '))).stdout();
        assert!(output.contains("ghp_MASKED_"), "{command}: {output}");
        assert!(!has_credentials(output.as_bytes()), "{command}: {output}");
    }
}

fn list_verdicts(test_env: &TestEnvironment, run: &str) -> Vec<Value> {
    let report = test_env.run_alibi(&["diff", run, "--json"]).assert_status(1).parse_json();
    let findings = report["findings"].as_array().unwrap().iter();
    findings
        .map(|item| json!([item["verdict"], item["severity"], item["call"], item["events"]]))
        .collect()
}

fn a_redacted_bundle_verifies_and_has_the_same_verdicts(test_env: &TestEnvironment) {
    import_stored_run(test_env);
    test_env.run_alibi(&["trust", SIGNER_KEY]).assert_status(0);
    let expected_verdicts = list_verdicts(test_env, "tokens");
    assert_eq!(expected_verdicts.iter().filter(|item| item[0] == "confirmed").count(), 5);
    let signatures = fs::read(
        RunStore::new(test_env.store_directory())
            .find_run("tokens")
            .unwrap()
            .path
            .join("signatures"),
    );
    let signatures_hash = blake3::hash(&signatures.unwrap()).to_string();

    for options in [&[][..], &["--with", "all"]] {
        export_bundle(test_env, "tokens", options);
        let verify_output = test_env.run_alibi(&["verify", "copy.alibi"]).assert_status(0).stdout();
        assert!(
            verify_output.contains("redacted copy") && verify_output.contains(&signatures_hash),
            "{verify_output}"
        );
        assert_eq!(list_verdicts(test_env, "copy.alibi"), expected_verdicts);
    }
    let notes = test_env.run_alibi(&["cat", "copy.alibi", "notes.txt"]).assert_status(0).stdout();
    assert!(notes.ends_with(" https://xxxxxx:xxxxxxxxxxx@example.test/r.git\n"), "{notes}");
    // Masked content must not be applied to a project.
    let patch = test_env.run_alibi(&["patch", "copy.alibi"]);
    assert!(patch.stderr().contains("notes.txt") && !patch.stdout().contains("xxx"));

    let unmasked_bundle = export_bundle(test_env, "tokens", &["--with", "all", "--unmasked"]);
    assert!(unmasked_bundle == read_file(test_env, ORIGINAL_BUNDLE));
}

fn exporting_does_not_make_an_untrusted_run_trusted(test_env: &TestEnvironment) {
    import_stored_run(test_env);
    export_bundle(test_env, "tokens", &[]);
    let verify_json =
        test_env.run_alibi(&["verify", "copy.alibi", "--json"]).assert_status(1).parse_json();
    assert_eq!(verify_json["status"], "unknown signer");
}

fn record_run(test_env: &TestEnvironment, id: &str, record: impl FnOnce(&mut RunWriter)) {
    let plan = RunPlan { id: id.into(), ..RunPlan::default() };
    let mut writer = RunStore::new(test_env.store_directory()).create_run(plan, None).unwrap();
    record(&mut writer);
    writer.finish(RunEnd::new(EndCause::Finished, None, None)).unwrap();
}

/// Returns the content of the trace file `path` in `copy.alibi`.
fn read_exported_trace(test_env: &TestEnvironment, path: &str) -> Vec<u8> {
    let run = RunDirectory::from_bundle(test_env.project_directory().join("copy.alibi"))
        .unwrap()
        .open()
        .unwrap();
    let blobs =
        run.read_events(0..run.event_count()).unwrap().into_iter().filter_map(|event| match event
            .kind
        {
            EventKind::Trace { path: stored_path, blob, .. } if stored_path == path => Some(blob),
            _ => None,
        });
    blobs.flat_map(|blob| run.read_blob(BlobPack::Traces, &blob).unwrap().unwrap()).collect()
}

fn sqlite_and_zstd_traces_are_redacted_and_stay_readable(test_env: &TestEnvironment) {
    let text = format!("curl -u {} https://me:{PASSWORD}@h", generate_token());
    let expected = String::from_utf8(alibi_secrets::redact_keeping_length(text.as_bytes()).into());
    let expected = expected.unwrap();
    let database = rusqlite::Connection::open(test_env.project_directory().join("a.db")).unwrap();
    let statements = format!(
        "PRAGMA journal_mode = WAL; CREATE TABLE t (v); INSERT INTO t VALUES ('{text}'); INSERT INTO t VALUES ('last')"
    );
    database.execute_batch(&statements).unwrap();
    let padding = String::from_iter((0..2000).map(|number| format!("{{\"n\": {number}}}\n")));
    test_env
        .write_file("a.zst", zstd::encode_all(format!("{padding}{text}").as_bytes(), -5).unwrap());

    record_run(test_env, "abc", |writer| {
        for path in ["a.db", "a.db-wal", "a.zst"] {
            for (index, chunk) in read_file(test_env, path).chunks(25).enumerate() {
                let blob = writer.append_blob(BlobPack::Traces, chunk).unwrap();
                let kind = EventKind::Trace { path: path.into(), offset: index as u64 * 25, blob };
                writer.append(&NewEvent::now(EventSource::Agent, kind)).unwrap();
            }
        }
    });
    assert!(!has_credentials(&export_bundle(test_env, "abc", &[])));

    for path in ["a.db", "a.db-wal"] {
        test_env.write_file(&format!("copy/{path}"), read_exported_trace(test_env, path));
    }
    let copy = rusqlite::Connection::open(test_env.project_directory().join("copy/a.db")).unwrap();
    let rows = copy.query_row("SELECT group_concat(v) FROM t", [], |row| row.get::<_, String>(0));
    assert_eq!(rows.unwrap(), format!("{expected},last"));
    let decompressed_trace = zstd::decode_all(&read_exported_trace(test_env, "a.zst")[..]).unwrap();
    assert!(decompressed_trace == format!("{padding}{expected}").as_bytes());
}

fn a_token_split_over_streamed_deltas_is_redacted(test_env: &TestEnvironment) {
    let text = format!("Use {} now", generate_token());
    let deltas = text.as_bytes().chunks(7).map(|delta| {
        let choice = json!({"index": 0, "delta": {"content": str::from_utf8(delta).unwrap()}});
        format!("data: {}\n\n", json!({"object": "chat.completion.chunk", "choices": [choice]}))
    });
    let reply = String::from_iter(deltas);
    record_run(test_env, "abc", |writer| {
        let http = HttpEvent {
            allowed: true,
            status: Some(200),
            api: Some(ModelApi::OpenAiChat),
            response: HttpPayload {
                stored_hash: writer.store_content(reply.as_bytes()).ok(),
                ..HttpPayload::default()
            },
            ..HttpEvent::default()
        };
        writer.append(&NewEvent::now(EventSource::Gateway, EventKind::Http(http.into()))).unwrap();
    });
    assert!(!has_credentials(&export_bundle(test_env, "abc", &["--with", "bodies"])));
    let page = test_env
        .create_alibi_command(&["export", "copy.alibi", "-f", "html"])
        .run_to_completion()
        .assert_status(0)
        .stdout();
    assert!(page.contains(&*alibi_secrets::redact(&text)), "{page}");
}

fn a_redacted_copy_has_no_commits(test_env: &TestEnvironment) {
    let token = generate_token();
    let compressed_commits = zstd::encode_all(token.repeat(2).as_bytes(), 1).unwrap();
    record_run(test_env, "abc", |writer| {
        for (op, content) in
            [(FileOp::Content, token.as_bytes()), (FileOp::Commits, &compressed_commits)]
        {
            let mut file = alibi_schemas::FileEvent::new(op, "/workspace/a".into());
            file.hash = writer.store_content(content).ok();
            writer.append(&NewEvent::now(EventSource::Guest, EventKind::File(file))).unwrap();
        }
    });
    assert!(!has_credentials(&export_bundle(test_env, "abc", &["--with", "content"])));
    assert_eq!(test_env.run_on_host("tar -tf copy.alibi | grep -c content/"), "1\n");
    test_env.run_alibi(&["verify", "copy.alibi"]).assert_status(0);
}
