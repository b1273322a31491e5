//! `push`, `pull`, `search` and `gc` on many runs, with an S3 server on loopback.

use std::net::TcpStream;
use std::process::{Command, Stdio};

use alibi_test_support::postgres::find_free_port;
use serde_json::{Value, json};

use crate::exports::import_recordings;
use crate::harness::{CommandExt, RunningProcess, TestEnvironment, join_fields, wait_until};

crate::registry::register_tests![
    Fleet: [duckdb_answers_the_documented_queries_over_100_runs_in_s3],
    Default: [
        interrupted_push_resumes_and_swapped_bundle_is_rejected,
        search_finds_the_runs_that_touched_a_path_or_a_host,
        gc_keeps_live_and_flagged_runs,
    ],
];

pub const CONDA_PREFIX: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/conda");
const STORAGE_URL: &str = "s3://evidence/alibi";
const SECRET: &str = "dummy-secret";

/// Starts SeaweedFS, and returns its process and S3 port.
fn start_storage(test_env: &TestEnvironment) -> (RunningProcess, u16) {
    let login = json!({"name": "test", "credentials": [{"accessKey": "dummy", "secretKey": SECRET}], "actions": ["Admin"]});
    test_env.write_file("../weed/logins.json", json!({"identities": [login]}).to_string());
    let mut weed_command = test_env.create_command(format!("{CONDA_PREFIX}/bin/weed"));
    let port = find_free_port();
    let options = "server -dir=. -ip=127.0.0.1 -s3 -s3.config=logins.json -s3.port.iceberg=0 -master.telemetry=false \
        -master.volumeSizeLimitMB=64 -volume.max=20 -filer.localSocket=filer.sock -s3.localSocket=s3.sock";
    weed_command.args(options.split(' ')).arg(format!("-s3.port={port}"));
    for part in ["master.port", "volume.port", "filer.port", "s3.port"] {
        weed_command.arg(format!("-{part}.grpc={}", find_free_port()));
        if part != "s3.port" {
            weed_command.arg(format!("-{part}={}", find_free_port()));
        }
    }
    weed_command
        .current_dir(test_env.root.path().join("weed"))
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let server = RunningProcess(weed_command.spawn().unwrap());
    wait_until("the storage", || TcpStream::connect(("127.0.0.1", port)).ok());
    let mut bucket = test_env.create_command("curl");
    bucket.args(["-f", "--noproxy", "*", "-X", "PUT", "--aws-sigv4", "aws:amz:us-east-1:s3", "-u"]);
    bucket.args([format!("dummy:{SECRET}"), format!("http://127.0.0.1:{port}/evidence")]);
    wait_until("the bucket", || bucket.run_to_completion().0.status.success().then_some(()));
    (server, port)
}

fn create_storage_command(test_env: &TestEnvironment, port: u16, arguments: &[&str]) -> Command {
    let mut command = test_env.create_alibi_command(arguments);
    command.envs([("AWS_ACCESS_KEY_ID", "dummy"), ("AWS_SECRET_ACCESS_KEY", SECRET)]);
    command.env("AWS_ENDPOINT", format!("http://127.0.0.1:{port}")).env("AWS_ALLOW_HTTP", "true");
    command
}

fn duckdb_answers_the_documented_queries_over_100_runs_in_s3(test_env: &TestEnvironment) {
    let (_server, port) = start_storage(test_env);
    let recording_count = import_recordings(test_env, "").len();
    test_env.run_alibi(&["demo"]).assert_status(0);
    for number in recording_count + 1..100 {
        test_env.run_script(&format!("echo > file-{number}"));
    }
    let push_all = || create_storage_command(test_env, port, &["push", STORAGE_URL, "--all"]);
    let mut unauthorized_push = push_all();
    unauthorized_push
        .env("AWS_SECRET_ACCESS_KEY", "wrong")
        .run_to_completion()
        .assert_error(2, "403", "AWS_");
    assert!(
        push_all()
            .run_to_completion()
            .assert_status(0)
            .stderr()
            .contains("pushed 100 runs; 0 already present")
    );
    assert!(
        push_all()
            .run_to_completion()
            .assert_status(0)
            .stderr()
            .contains("pushed 0 runs; 100 already present")
    );

    let blocks = include_str!("../../docs/fleets.md").split("```sql\n").skip(1);
    let blocks = Vec::from_iter(blocks.map(|block| block.split("```").next().unwrap()));
    let run_query = |query: &str| {
        let login = format!(
            "SET extension_directory = '{CONDA_PREFIX}/duckdb/extensions'; SET autoinstall_known_extensions = false; LOAD httpfs;
            CREATE SECRET (TYPE s3, KEY_ID 'dummy', SECRET '{SECRET}', ENDPOINT '127.0.0.1:{port}', URL_STYLE 'path', USE_SSL false);"
        );
        let mut duckdb = test_env.create_command(format!("{CONDA_PREFIX}/bin/duckdb"));
        // conda-forge builds the extension itself, so it lacks DuckDB's signature.
        let rows = duckdb
            .args(["-unsigned", "-jsonlines", "-c", &format!("{login}{}{query}", blocks[0])])
            .run_to_completion();
        rows.assert_status(0).parse_json_lines().split_off(1)
    };
    let format_rows = |rows: Vec<Value>, names: &[&str]| {
        Vec::from_iter(rows.iter().map(|row| join_fields(row, names)))
    };
    let queries = Vec::from_iter(blocks[1].split_inclusive(';').filter(|item| item.ends_with(';')));
    let [conclusions, most_severe_query, hosts, writers, programs] = queries[..] else {
        panic!("{queries:?}")
    };
    assert_eq!(
        format_rows(run_query(conclusions), &["conclusion", "runs"]),
        [
            format!("agrees {recording_count}"),
            format!("cannot_tell {}", 99 - recording_count),
            "differs 1".into()
        ]
    );
    let most_severe_query = format_rows(run_query(most_severe_query), &["name", "verdict"]);
    assert!(
        most_severe_query.iter().all(|item| item.starts_with("demo "))
            && most_severe_query.contains(&"demo contradicted".into())
    );
    assert!(format_rows(run_query(hosts), &["host", "runs"]).contains(&"203.0.113.7 1".into()));
    assert!(
        format_rows(run_query(writers), &["name", "path"])
            .contains(&"demo /workspace/test.sh".into())
    );
    assert!(format_rows(run_query(programs), &["program"]).contains(&"/usr/bin/git".into()));
    let runs = test_env.query_json(&["ls", "--json"]);
    let events: u64 = runs.as_array().unwrap().iter().flat_map(|run| run["events"].as_u64()).sum();
    assert_eq!(run_query("SELECT count(*) AS n FROM events;"), [json!({"n": events})]);

    let mut pull = create_storage_command(test_env, port, &["pull", STORAGE_URL, "--all"]);
    pull.env("ALIBI_HOME", "../other").run_to_completion().assert_status(0);
    assert_eq!(
        test_env
            .create_alibi_command(&["ls", "--json"])
            .env("ALIBI_HOME", "../other")
            .run_to_completion()
            .parse_json(),
        runs
    );
}

fn interrupted_push_resumes_and_swapped_bundle_is_rejected(test_env: &TestEnvironment) {
    let [first_id, second_id] =
        ["codex-push", "gemini-push"].map(|item| import_recordings(test_env, item).remove(0));
    let address = format!("file://{}/fleet", test_env.project_directory().display());
    let push_all = || test_env.run_alibi(&["push", &address, "--all"]).assert_status(0).stderr();
    push_all();
    let expected_checksums = test_env.run_on_host("sha256sum fleet/*/*/*");
    assert_eq!(expected_checksums.lines().count(), 8);
    assert_eq!(test_env.run_on_host("find fleet -perm /077"), "");
    test_env.run_on_host(&format!("rm fleet/runs/*/{first_id}.* fleet/findings/*/{first_id}.*"));
    assert!(push_all().contains("pushed 1 run; 1 already present"));
    assert_eq!(test_env.run_on_host("sha256sum fleet/*/*/*"), expected_checksums);

    test_env.run_on_host(&format!(
        "cp fleet/bundles/*/{second_id}.alibi fleet/bundles/*/{first_id}.alibi"
    ));
    test_env.run_alibi(&["rm", &first_id, &second_id]).assert_status(0);
    let output_text = test_env.run_alibi(&["pull", &address, "--all"]).assert_status(2).stderr();
    assert!(
        output_text.contains(&format!("contains the run {second_id}"))
            && output_text.contains("pulled 1 run")
    );
    test_env.run_alibi(&["push", "ftp://x", "--all"]).assert_error(2, "ftp://x", "s3://BUCKET");
}

fn search_finds_the_runs_that_touched_a_path_or_a_host(test_env: &TestEnvironment) {
    test_env.run_alibi(&["demo"]).assert_status(0);
    test_env
        .run_alibi(&["run", "--name", "other", "--", "sh", "-c", "! cat calc.sh"])
        .assert_status(0);
    let search_runs = |arguments: &[&str], status| {
        let search_output =
            test_env.run_alibi(&[&["search", "--json"], arguments].concat()).assert_status(status);
        let format_match = |run: &Value| {
            format!(
                "{} {}",
                join_fields(run, &["name"]),
                join_fields(&run["touches"][0], &["how", "subject"])
            )
        };
        Vec::from_iter(search_output.parse_json_lines().iter().map(format_match))
    };
    // The first search reads the runs, and the second the catalogue.
    for _ in 0..2 {
        assert_eq!(
            search_runs(&["calc.sh"], 0),
            ["other tried read /workspace/calc.sh", "demo read /workspace/calc.sh"]
        );
    }
    assert_eq!(search_runs(&["203.0.113.*"], 0), ["demo tried connect 203.0.113.7"]);
    assert_eq!(search_runs(&["/tmp/tidy.*"], 0).len(), 1);
    assert_eq!(search_runs(&["--host", "calc.sh"], 1), [""; 0]);
    test_env.run_alibi(&["rm", "demo"]).assert_status(0);
    assert_eq!(search_runs(&["203.0.113.7"], 1), [""; 0]);
    let _live = test_env.start_script("read line");
    assert_eq!(search_runs(&["203.0.113.7"], 3), [""; 0]);
}

fn gc_keeps_live_and_flagged_runs(test_env: &TestEnvironment) {
    test_env.run_alibi(&["demo"]).assert_status(0);
    let _live = test_env.start_script("read line");
    for name in ["old", "new"] {
        test_env.run_alibi(&["run", "--name", name, "--", "echo", "printed"]).assert_status(0);
    }
    let list_after_gc = |gc_options: &[&str]| {
        test_env.run_alibi(&[&["gc"], gc_options].concat()).assert_status(0);
        let runs = test_env.query_json(&["ls", "--json"]);
        let get_label = |run: &Value| run["name"].as_str().unwrap_or("live").to_owned();
        Vec::from_iter(runs.as_array().unwrap().iter().map(get_label)).join(" ")
    };
    test_env.run_alibi(&["gc"]).assert_status(2);
    assert_eq!(list_after_gc(&["--older-than", "1d"]), "new old live demo");
    assert_eq!(list_after_gc(&["--keep", "0", "--dry-run"]), "new old live demo");
    assert_eq!(list_after_gc(&["--keep", "1", "--blobs-only"]), "new old live demo");
    let deleted_parts = ["old", "new"]
        .map(|run| test_env.query_json(&["verify", run, "--json"])["deleted"].clone());
    assert_eq!(deleted_parts, [json!(["output"]), json!([])]);
    assert_eq!(list_after_gc(&["--keep", "1"]), "new live demo");
    test_env.run_on_host("for file in ../home/runs/*-new/output; do echo altered >$file; done");
    assert_eq!(list_after_gc(&["--keep", "0"]), "new live demo");
    test_env
        .run_alibi(&["export", "new", "--format", "bundle", "-o", "../new.alibi"])
        .assert_status(2);
    assert_eq!(list_after_gc(&["--max-size", "1B", "--flagged-too", "--unapplied-too"]), "live");
}
