//! Fuzzes the parser that `PARSER` names. A panic, a hang or memory exhaustion is a failure.
#![cfg_attr(feature = "link", no_main)]
#![allow(clippy::unwrap_used, reason = "libFuzzer reports a panic as a failure")]

#[cfg(not(feature = "link"))]
mod mutation;
mod repositories;
mod reruns;
mod runs;
mod ssh;

use std::sync::LazyLock;
use std::{env, fs, io};

use alibi_diff::RunAnalysis;
use alibi_policy::{Policy, import_openai};
use alibi_results::ChangeSet;
use alibi_schemas::wire::{FrameDecoder, ToHost};
use alibi_trace::traffic;
use alibi_view::EventFilter;

const REPOSITORY_ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

struct FuzzTarget {
    run_input: fn(&[u8]),
    build_seeds: fn() -> Vec<Vec<u8>>,
}

static TARGET: LazyLock<FuzzTarget> = LazyLock::new(|| match &*env::var("PARSER").unwrap() {
    "messages" => FuzzTarget { run_input: decode_guest_messages, build_seeds: Vec::new },
    "records" => FuzzTarget { run_input: decode_probe_records, build_seeds: Vec::new },
    "blocks" => FuzzTarget { run_input: diff_event_block, build_seeds: runs::build_event_seeds },
    "patches" => FuzzTarget { run_input: write_patch, build_seeds: runs::build_event_seeds },
    "bundles" => {
        FuzzTarget { run_input: runs::verify_bundle, build_seeds: runs::build_bundle_seeds }
    }
    "traces" => FuzzTarget { run_input: parse_trace, build_seeds: build_trace_seeds },
    "manifests" => {
        FuzzTarget { run_input: parse_manifest, build_seeds: || read_seed_files("policy/presets") }
    }
    "filters" => FuzzTarget {
        run_input: parse_filter,
        build_seeds: || vec![b"kind:file !path:'/a/*,{b}' x".into()],
    },
    "claims" => FuzzTarget { run_input: extract_claims, build_seeds: build_claim_seeds },
    "runners" => FuzzTarget {
        run_input: parse_runner_output,
        build_seeds: || read_seed_files("replay/runners/tests/runners/fixtures"),
    },
    "sessions" => {
        FuzzTarget { run_input: reruns::cut_session_file, build_seeds: build_trace_seeds }
    }
    "responses" => FuzzTarget {
        run_input: reruns::archive_exchange,
        build_seeds: || vec![reruns::MODEL_REQUEST.into()],
    },
    "inputs" => FuzzTarget {
        run_input: |bytes| _ = reruns::is_valid_inputs_archive(bytes),
        build_seeds: reruns::build_inputs_seeds,
    },
    "uploads" => {
        FuzzTarget { run_input: reruns::search_upload, build_seeds: reruns::build_upload_seeds }
    }
    "ssh" => FuzzTarget { run_input: ssh::serve_ssh_client, build_seeds: ssh::build_ssh_seeds },
    "sftp" => {
        FuzzTarget { run_input: ssh::decode_sftp_packets, build_seeds: ssh::build_sftp_seeds }
    }
    "repositories" => FuzzTarget {
        run_input: repositories::collect_with_file,
        build_seeds: repositories::build_file_seeds,
    },
    "commits" => FuzzTarget {
        run_input: repositories::decode_commit_set,
        build_seeds: repositories::build_commit_set_seeds,
    },
    name => panic!("PARSER has the unknown value `{name}`"),
});

libfuzzer_sys::fuzz_target!(
    init: {
        let corpus_directory = env::var("CORPUS").unwrap();
        for (index, seed) in (TARGET.build_seeds)().into_iter().enumerate() {
            fs::write(format!("{corpus_directory}/seed-{index}"), seed).unwrap();
        }
    },
    |bytes: &[u8]| (TARGET.run_input)(bytes)
);

fn read_seed_files(directory: &str) -> Vec<Vec<u8>> {
    let entries = fs::read_dir(format!("{REPOSITORY_ROOT}/{directory}")).unwrap();
    entries.map(|entry| fs::read(entry.unwrap().path()).unwrap()).collect()
}

fn build_trace_seeds() -> Vec<Vec<u8>> {
    let mut seeds = read_seed_files("replay/trace/tests/trace/fixtures");
    // One frame of a Bedrock event stream for each kind of payload.
    for (event_type, payload) in [
        ("chunk", r#"{"bytes":"eyJ0eXBlIjoicGluZyJ9"}"#),
        ("contentBlockStart", r#"{"start":{"toolUse":{"toolUseId":"a","name":"bash"}}}"#),
        ("contentBlockDelta", r#"{"delta":{"toolUse":{"input":"{}"}}}"#),
    ] {
        let header =
            [&b"\x0b:event-type\x07\0"[..], &[event_type.len() as u8], event_type.as_bytes()]
                .concat();
        let lengths = [16 + header.len() + payload.len(), header.len(), 0];
        let prelude = lengths.map(|length| (length as u32).to_be_bytes()).concat();
        seeds.push([&prelude[..], &header, payload.as_bytes(), &[0; 4]].concat());
    }
    seeds
}

/// Returns groups of ten sentences.
fn build_claim_seeds() -> Vec<Vec<u8>> {
    let text = read_seed_files("replay/claims/data/sentences").concat();
    let lines = Vec::from_iter(text.split_inclusive(|byte| *byte == b'\n'));
    lines.chunks(10).map(<[_]>::concat).collect()
}

fn extract_claims(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    alibi_claims::extract_claims(&text);
    alibi_claims::extract_mentions(&text);
    alibi_claims::list_possible_edits(&text);
    alibi_claims::list_clauses(&text.to_lowercase());
}

fn parse_runner_output(bytes: &[u8]) {
    let text = alibi_runners::strip_terminal_codes(&String::from_utf8_lossy(bytes));
    alibi_runners::parse_any_output(&text);
    alibi_runners::select_result_lines(&text, None);
}

fn decode_guest_messages(bytes: &[u8]) {
    let mut decoder = FrameDecoder::default();
    decoder.push_bytes(bytes);
    while let Ok(Some(_)) = decoder.next_message::<ToHost>() {}
}

fn decode_probe_records(bytes: &[u8]) {
    let _ = alibi_ebpf::ProbeDecoder::new(true).decode(bytes, drop);
}

fn diff_event_block(encoded_events: &[u8]) {
    if let Some(run) = runs::open_run_with_events(encoded_events)
        && let Ok(analysis) = RunAnalysis::from_run(run)
    {
        analysis.compute_diff(&analysis.build_transcript());
    }
}

fn write_patch(encoded_events: &[u8]) {
    if let Some(run) = runs::open_run_with_events(encoded_events) {
        let _ = ChangeSet::read(&run, &[]).and_then(|changes| changes.write_patch(io::sink()));
    }
}

fn parse_trace(bytes: &[u8]) {
    let _ = alibi_trace::read_trace(bytes);
    let _ = traffic::read_request(bytes);
    let _ = traffic::read_response(bytes);
}

fn parse_manifest(bytes: &[u8]) {
    let _ = Policy::parse("alibi.toml", bytes)
        .map(|policy| policy.summarize_permissions().into_abbreviated());
    let _ = import_openai(bytes);
}

fn parse_filter(bytes: &[u8]) {
    let _ = EventFilter::parse(&String::from_utf8_lossy(bytes));
}

/// libFuzzer supplies `main` under the `link` feature. Without it, seeded mutations of the seeds run
/// for `FUZZ_SECONDS`, and an input that panics is written to the file `crash` in `CORPUS`.
#[cfg(not(feature = "link"))]
#[expect(clippy::print_stdout, reason = "it is the program's result")]
fn main() {
    let duration =
        std::time::Duration::from_secs(env::var("FUZZ_SECONDS").unwrap().parse().unwrap());
    let seeds = (TARGET.build_seeds)();
    let mut random = fastrand::Rng::with_seed(1);
    let start_time = std::time::Instant::now();
    let mut input_count = 0;
    while start_time.elapsed() < duration {
        let input = mutation::generate_input(&seeds, &mut random);
        if let Err(cause) = std::panic::catch_unwind(|| (TARGET.run_input)(&input)) {
            fs::write(env::var("CORPUS").unwrap() + "/crash", input).unwrap();
            std::panic::resume_unwind(cause);
        }
        input_count += 1;
    }
    println!("{input_count} inputs passed");
}
