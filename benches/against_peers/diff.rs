//! The diff of a long run, against jq parsing the same events.

use alibi_recorder::RunStore;

use crate::harness::{BenchEnvironment, check_target, measure_medians, print_duration};
use crate::synthetic_run::{write_events_json, write_run};

pub fn measure_diff(bench: &BenchEnvironment) {
    let store = RunStore::new(bench.ensure_directory("home"));
    write_run(&store, "small", 5_000, 200);
    write_run(&store, "large", 50_000, 200);
    write_events_json(bench, "small");
    let build_task = |command_line| move || bench.run_command("work", command_line);
    let [jq_time, small_time, large_time] = measure_medians(
        3,
        [
            &build_task("jq empty events.json"),
            &build_task("alibi diff small"),
            &build_task("alibi diff large"),
        ],
    );
    print_duration("jq empty, on a million events", jq_time);
    print_duration("alibi diff, on a million events and 5,000 calls", small_time);
    print_duration("alibi diff, on ten times the input", large_time);
    check_target("diff / jq", small_time.div_duration_f64(jq_time), 0.15);
    check_target("ten times the input / base input", large_time.div_duration_f64(small_time), 12.0);
}
