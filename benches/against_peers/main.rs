//! Measures each performance target as a ratio against a peer tool in the same run. To run only
//! some benchmarks, name them: `cargo bench --bench against_peers -- start`. `ALIBI_BENCH_BINARY`
//! selects another `alibi` binary.
#![allow(clippy::unwrap_used, clippy::print_stdout, reason = "a benchmark")]

mod build;
mod clones;
mod continuation;
mod database;
mod diff;
mod exports;
mod growth;
mod harness;
mod mcp;
mod ports;
mod probes;
mod projects;
mod rewind;
mod rewind_overhead;
mod start;
mod sync;
mod synthetic_run;

use crate::harness::BenchEnvironment;

type Benchmark = (&'static str, fn(&BenchEnvironment));

const BENCHMARKS: &[Benchmark] = &[
    ("start", start::measure_warm_start),
    ("workspace", start::measure_unchanged_workspace),
    ("pack", start::measure_workspace_packing),
    ("collect", start::measure_edit_collection),
    ("continue", continuation::measure_continuation),
    ("rewind", rewind::measure_rewind),
    ("rewind-overhead", rewind_overhead::measure_rewind_overhead),
    ("rewind-storage", rewind::measure_rewind_storage),
    ("sync", sync::measure_sync),
    ("idle", start::measure_idle_memory),
    ("clones", clones::measure_patch_testing),
    ("live", clones::measure_sandbox_exec),
    ("probes", probes::measure_probe_overhead),
    ("floods", probes::measure_event_loss),
    ("compile", build::measure_compile_overhead),
    ("store", build::measure_event_storage),
    ("diff", diff::measure_diff),
    ("exports", exports::measure_exports),
    ("ports", ports::measure_native_forwarding),
    ("ports-vm", ports::measure_vm_forwarding),
    ("pgbench", database::measure_proxy_throughput),
    ("database", database::measure_database_creation),
    ("events", growth::measure_event_scaling),
    ("runs", growth::measure_run_scaling),
    ("files", growth::measure_file_scaling),
    ("trace", growth::measure_trace_scaling),
    ("mcp", mcp::measure_tools),
    ("projects", projects::measure_project_builds),
];

fn main() {
    let selected_names: Vec<_> =
        std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    for (name, benchmark) in BENCHMARKS.iter().copied() {
        if selected_names.is_empty()
            || selected_names.iter().any(|selected_name| selected_name == name)
        {
            println!("{name}");
            benchmark(&BenchEnvironment::new());
        }
    }
}
