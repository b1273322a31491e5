//! `alibi sync` of one edit in a large workspace, against `git status`.

use std::cell::Cell;
use std::fs;

use crate::harness::{BenchEnvironment, check_target, measure_medians, print_duration};

const FILE_COUNT: usize = 50_000;

/// Kills the run even if the benchmark fails.
struct LiveRun<'a>(&'a BenchEnvironment);

impl Drop for LiveRun<'_> {
    fn drop(&mut self) {
        let _ = self.0.build_command("large", "alibi kill last").status();
    }
}

pub fn measure_sync(bench: &BenchEnvironment) {
    for file_index in 0..FILE_COUNT {
        let directory =
            bench.ensure_directory(&format!("large/{}/{}", file_index / 1000, file_index / 20));
        fs::write(
            directory.join(file_index.to_string()),
            format!("line {file_index}\n").repeat(40),
        )
        .unwrap();
    }
    let git = "git -c user.name=bench -c user.email=bench@example.test -c gc.auto=0";
    for step in ["init --quiet", "add .", "commit --quiet -m all", "repack -adq"] {
        bench.run_command("large", &format!("{git} {step}"));
    }
    bench.run_command("large", "sync");
    bench.run_command("large", "alibi run --quiet --detach -- sleep 3600");
    let _run = LiveRun(bench);

    let directory = bench.ensure_directory("large/7/350");
    let edit_count = Cell::new(0);
    let edit_and_sync = |name: &str| {
        edit_count.update(|count| count + 1);
        fs::write(directory.join(name), edit_count.get().to_string()).unwrap();
        // Many editors save by renaming a temporary file, which also changes the directory.
        fs::rename(directory.join(name), directory.join("7000")).unwrap();
        bench.run_command("large", "alibi sync last");
    };
    let create_and_sync = || {
        fs::write(directory.join(format!("new-{}", edit_count.get())), "new\n").unwrap();
        bench.run_command("large", "alibi sync last");
    };
    let run_git_status = || bench.run_command("large", "git status");
    let [git_time, write_time, rename_time, creation_time] = measure_medians(
        20,
        [&run_git_status, &|| edit_and_sync("7000"), &|| edit_and_sync("saved"), &create_and_sync],
    );
    let mut comparison = bench.build_command("large", "alibi exec last -- grep -qx");
    assert!(
        comparison.args([&edit_count.get().to_string(), "7/350/7000"]).status().unwrap().success()
    );

    print_duration("git status of 50,000 files", git_time);
    print_duration("alibi sync of one edit", write_time);
    print_duration("alibi sync of one edit, saved by a rename", rename_time);
    print_duration("alibi sync of one new file", creation_time);
    let slowest_time = write_time.max(rename_time).max(creation_time);
    check_target("slowest sync / git status", slowest_time.div_duration_f64(git_time), 2.0);
}
