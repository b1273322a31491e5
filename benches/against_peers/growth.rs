//! How each command scales: its duration on an input, against ten times that input.

use std::fs::{self, File};
use std::io::{BufWriter, Write};

use alibi_recorder::RunStore;
use serde_json::json;

use crate::harness::{BenchEnvironment, check_target};
use crate::synthetic_run::write_run;

/// The name and scale factor of each input size.
const SIZES: [(&str, u32); 2] = [("small", 1), ("large", 10)];
const HOST_RUN_COMMAND: &str =
    "alibi run --quiet --backend host --cpus 2 --memory 2GiB --disk 4GiB";

/// Runs each command once in the directory of each size, with `SIZE` replaced by the size's name.
fn compare_sizes(benches: [&BenchEnvironment; 2], command_lines: &[&str]) {
    for command_line in command_lines {
        let [small_result, large_result] = [0, 1].map(|index| {
            let size = SIZES[index].0;
            benches[index].measure_command(size, &command_line.replace("SIZE", size))
        });
        let label = command_line.replace(HOST_RUN_COMMAND, "alibi run").replace(" SIZE", "");
        let measurements = format!(
            "{:.0?}, {:.0} MiB; {:.0?}, {:.0} MiB",
            small_result.elapsed_time,
            small_result.peak_mib,
            large_result.elapsed_time,
            large_result.peak_mib
        );
        let ratio = large_result.elapsed_time.div_duration_f64(small_result.elapsed_time);
        check_target(&format!("{label:<44} {measurements:<40}"), ratio, 12.0);
    }
}

/// Compares a run of 100,000 events with a run of 1,000,000 events.
pub fn measure_event_scaling(bench: &BenchEnvironment) {
    for (size, scale) in SIZES {
        write_run(&RunStore::new(bench.ensure_directory("home")), size, 500 * scale, 200);
    }
    compare_sizes(
        [bench; 2],
        &[
            "alibi show SIZE",
            "alibi events SIZE",
            "alibi events SIZE --json",
            "alibi events SIZE is:change",
            "alibi events SIZE module7.py",
            "alibi events SIZE --call call-7",
            "alibi cat SIZE /workspace/src/part7.py",
            "alibi diff SIZE",
            "alibi compare SIZE SIZE",
            "alibi verify SIZE",
            "alibi rm SIZE",
        ],
    );
}

/// Compares a store of 1,000 runs with a store of 10,000 runs.
pub fn measure_run_scaling(bench: &BenchEnvironment) {
    let large_bench = BenchEnvironment::new();
    for (bench, (_, scale)) in [bench, &large_bench].into_iter().zip(SIZES) {
        let store = RunStore::new(bench.ensure_directory("home"));
        for index in 0..1000 * scale {
            write_run(&store, &format!("run-{index}"), 5, 40);
        }
    }
    compare_sizes(
        [bench, &large_bench],
        &[
            "alibi ls",
            "alibi ls --json",
            "alibi search module7.py",
            "alibi search module8.py",
            "alibi show last",
            "alibi diff run-7",
            "alibi run --quiet --backend host true",
            "alibi gc --keep 100",
        ],
    );
}

/// Compares workspaces of 10,000 and 100,000 files. The run reads every file and changes a tenth of
/// them.
pub fn measure_file_scaling(bench: &BenchEnvironment) {
    for (size, scale) in SIZES {
        for number in 0..10_000 * scale {
            let directory =
                bench.ensure_directory(&format!("{size}/src/{}/{}", number / 1000, number / 20));
            let text =
                format!("int value_{number} = {number};\n").repeat(1 + number as usize % 150);
            fs::write(directory.join(format!("{number}.c")), text).unwrap();
        }
        let script =
            "grep -rc absent src >/dev/null; find src -name '*7.c' | xargs sed -i 1s/int/long/";
        fs::write(bench.ensure_directory(size).join("edit.sh"), script).unwrap();
    }
    compare_sizes(
        [bench; 2],
        &[
            &format!("{HOST_RUN_COMMAND} --name SIZE sh edit.sh"),
            "alibi show SIZE",
            "alibi diff SIZE",
            "alibi patch SIZE",
            "alibi verify SIZE",
            "alibi export SIZE --format html",
            "alibi export SIZE --format bundle --with all",
            "alibi apply SIZE",
        ],
    );
}

/// Compares traces of 50 MB and 500 MB, in which each call reads 20 kB.
pub fn measure_trace_scaling(bench: &BenchEnvironment) {
    for (size, scale) in SIZES {
        let mut trace =
            BufWriter::new(File::create(bench.ensure_directory(size).join("trace.jsonl")).unwrap());
        for call_index in 0..2500 * scale {
            let id = format!("call-{call_index}");
            let content = format!("line {call_index:>13}\n").repeat(1000);
            let input = json!({"file_path": "/workspace/trace.jsonl"});
            for (role, block) in [
                (
                    "assistant",
                    json!({"type": "tool_use", "id": id, "name": "Read", "input": input}),
                ),
                ("user", json!({"type": "tool_result", "tool_use_id": id, "content": content})),
            ] {
                let record =
                    json!({"type": role, "sessionId": "s", "message": {"content": [block]}});
                writeln!(trace, "{record}").unwrap();
            }
        }
        trace.flush().unwrap();
    }
    compare_sizes(
        [bench; 2],
        &[
            "alibi trace trace.jsonl",
            &format!("{HOST_RUN_COMMAND} --name SIZE --trace /tmp/trace cp trace.jsonl /tmp/trace"),
            "alibi show SIZE",
            "alibi diff SIZE",
            "alibi verify SIZE",
            "alibi export SIZE --format html",
        ],
    );
}
