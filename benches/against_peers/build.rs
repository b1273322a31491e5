//! The recording overhead on a real build, and the storage cost of its events. Requires root.

use std::fs;
use std::process::Stdio;
use std::time::Instant;

use alibi_recorder::{EventTypeSet, NewEvent, RunStore};
use alibi_schemas::{EndCause, Event, EventKind, RunEnd, RunPlan};
use alibi_test_support::toolchain::{TOOLCHAIN_IMAGE, copy_zstd_source};

use crate::harness::{BenchEnvironment, Estimate, check_target, measure_pairs};

/// Prints the build's duration in nanoseconds.
const BUILD_SCRIPT: &str = "start=$(date +%s%N); make -s CFLAGS=-O1 PARTS='common compress decompress dictBuilder'; \
    echo $(($(date +%s%N) - start)); rm */*.o libzstd.a";

fn measure_build_seconds(bench: &BenchEnvironment, is_recorded: bool) -> f64 {
    let recorded_shell = format!(
        "alibi run --quiet --backend host --cpus 2 --memory 2GiB --image {TOOLCHAIN_IMAGE} -- sh -c"
    );
    let mut command =
        bench.build_command("zstd", if is_recorded { &recorded_shell } else { "sh -c" });
    let output = command.arg(BUILD_SCRIPT).stdout(Stdio::piped()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8_lossy(&output.stdout).trim().parse::<f64>().unwrap() / 1e9
}

/// The image's compiler is the same package as the host's.
pub fn measure_compile_overhead(bench: &BenchEnvironment) {
    copy_zstd_source(&bench.ensure_directory("zstd"));
    let rounds = measure_pairs(7, |is_recorded| measure_build_seconds(bench, is_recorded));
    println!("  seconds unrecorded: {}", Estimate::new(rounds.iter().map(|[bare, _]| *bare)));
    let ratio = Estimate::new(rounds.iter().map(|[bare, recorded]| recorded / bare));
    println!("  recorded / unrecorded: {ratio:.3}");
    check_target("% slower", (ratio.median - 1.0) * 100.0, 1.4);
}

pub fn measure_event_storage(bench: &BenchEnvironment) {
    copy_zstd_source(&bench.ensure_directory("zstd"));
    measure_build_seconds(bench, true);
    let store = RunStore::new(bench.ensure_directory("home"));
    let run_directory = store.find_run("last").unwrap();
    let mut events = Vec::new();
    let collect_event = |Event { time, guest_ns, source, process, kind, .. }| {
        if !matches!(kind, EventKind::Start(_) | EventKind::End(_)) {
            events.push(NewEvent { time, guest_ns, source, process, kind });
        }
        Ok::<_, alibi_recorder::Error>(())
    };
    run_directory.open().unwrap().scan_events(0, EventTypeSet::ALL, collect_event).unwrap();
    let stored_bytes: u64 = ["events", "signatures"]
        .iter()
        .map(|name| fs::metadata(run_directory.path.join(name)).unwrap().len())
        .sum();
    check_target(
        &format!("bytes for each of a build's {} events", events.len()),
        stored_bytes as f64 / events.len() as f64,
        20.0,
    );

    // Returns the events written per second, and this process's peak memory in KiB.
    let write_run = |event_count: usize| {
        let start_time = Instant::now();
        let plan = RunPlan { id: RunStore::generate_id().unwrap(), ..RunPlan::default() };
        let mut writer = store.create_run(plan, None).unwrap();
        for event in events.iter().cycle().take(event_count) {
            writer.append(event).unwrap();
        }
        writer.finish(RunEnd::new(EndCause::Finished, None, None)).unwrap();
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let peak_kib =
            status.split_whitespace().skip_while(|field| *field != "VmHWM:").nth(1).unwrap();
        (event_count as f64 / start_time.elapsed().as_secs_f64(), peak_kib.parse::<f64>().unwrap())
    };
    let (_, small_peak_kib) = write_run(2_000_000);
    let (event_rate, large_peak_kib) = write_run(20_000_000);
    println!("  {:.2} million events per second, sealed and on disk", event_rate / 1e6);
    check_target("2 million per second / measured rate", 2e6 / event_rate, 1.0);
    check_target(
        "KiB of memory added by ten times the events",
        large_peak_kib - small_peak_kib,
        256.0,
    );
}
