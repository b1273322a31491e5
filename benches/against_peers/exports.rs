//! Each export format on a long run, against jq copying the same events.

use alibi_recorder::RunStore;

use crate::harness::{BenchEnvironment, check_target, measure_medians, print_duration};
use crate::synthetic_run::{write_events_json, write_run};

const FORMATS: [&str; 9] =
    ["bundle", "markdown", "sarif", "perfetto", "asciicast", "ocsf", "otlp", "parquet", "html"];

pub fn measure_exports(bench: &BenchEnvironment) {
    let store = RunStore::new(bench.ensure_directory("home"));
    write_run(&store, "small", 5_000, 200);
    write_run(&store, "large", 5_000, 1_000);
    write_events_json(bench, "small");
    let [jq_time] = measure_medians(1, [&|| bench.run_command("work", "jq -c . events.json")]);
    print_duration("jq -c ., on a million events", jq_time);
    for format in FORMATS {
        let [small_result, large_result] = ["small", "large"].map(|run| {
            bench.measure_command(
                "work",
                &format!("alibi export {run} --format {format} --with all"),
            )
        });
        let label = format!(
            "{format}: {:.0} MiB; {:.0} MiB on five million",
            small_result.peak_mib, large_result.peak_mib
        );
        print_duration(&label, small_result.elapsed_time);
        if format != "html" {
            check_target(
                &format!("{format} / jq"),
                small_result.elapsed_time.div_duration_f64(jq_time),
                1.0,
            );
        }
    }
}
