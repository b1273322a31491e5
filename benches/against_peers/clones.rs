//! The time that checkpoints and live sandboxes save.

use std::fs;
use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crate::harness::{BenchEnvironment, check_target, measure_medians, print_duration};

/// Simulates a build: it lists the primes below 10,000, which each patch is then tested against.
const SETUP_SCRIPT: &str = "seq 2 10000 | xargs factor | awk 'NF == 2 { print $2 }' >primes";

/// Each variant runs one VM per CPU. The clones' time includes the setup and the checkpoint.
pub fn measure_patch_testing(bench: &BenchEnvironment) {
    let patch_count = std::env::var("PATCHES").map_or(100, |count| count.parse().unwrap());
    let project = bench.ensure_directory("project");
    let job_count = thread::available_parallelism().unwrap().get();
    fs::write(project.join("number"), "0\n").unwrap();
    fs::write(project.join("setup.sh"), SETUP_SCRIPT).unwrap();
    fs::write(project.join("test.sh"), "read n <number; grep -qx $n primes").unwrap();
    for number in 1..=patch_count {
        let patch = format!("--- a/number\n+++ b/number\n@@ -1 +1 @@\n-0\n+{number}\n");
        fs::write(project.join(format!("{number}.diff")), patch).unwrap();
    }
    let prime_count = (2..=patch_count)
        .filter(|number| (2..*number).all(|divisor| number % divisor != 0))
        .count();
    let measure_variant = |test_patches: &dyn Fn() -> usize| -> Duration {
        let start_time = Instant::now();
        assert_eq!(test_patches(), prime_count);
        start_time.elapsed()
    };
    let test_in_separate_runs = |run_command: &str| {
        let next_number = AtomicUsize::new(1);
        let passed_count = AtomicUsize::new(0);
        let run_worker = || {
            while let number = next_number.fetch_add(1, Ordering::Relaxed)
                && number <= patch_count
            {
                let status = bench
                    .build_command("project", &format!("{run_command} -- sh -c"))
                    .arg(format!("sh setup.sh && patch -p1 <{number}.diff && sh test.sh"))
                    .status()
                    .unwrap();
                passed_count.fetch_add(status.success().into(), Ordering::Relaxed);
            }
        };
        thread::scope(|scope| {
            for _ in 0..job_count {
                scope.spawn(run_worker);
            }
        });
        passed_count.into_inner()
    };

    bench.run_command("project", "alibi run --quiet true");
    let clones_time = measure_variant(&|| {
        bench.run_command("project", "alibi snapshot create -- sh setup.sh");
        let mut fork = bench.build_command("project", "alibi fork last --patch");
        fork.args((1..=patch_count).map(|number| format!("{number}.diff")));
        fork.args(["--", "sh", "test.sh"]);
        let table = fork.stdout(Stdio::piped()).output().unwrap().stdout;
        String::from_utf8(table).unwrap().matches(" passed ").count()
    });
    let warm_time = measure_variant(&|| test_in_separate_runs("alibi run --quiet"));
    let cold_time = measure_variant(&|| test_in_separate_runs("alibi run --quiet --cold"));
    print_duration(&format!("one setup, a checkpoint and {patch_count} clones"), clones_time);
    print_duration(&format!("{patch_count} warm starts that each run the setup"), warm_time);
    print_duration(&format!("{patch_count} cold starts that each run the setup"), cold_time);
    check_target("clones / cold starts", clones_time.div_duration_f64(cold_time), 0.2);
}

/// Each duration is from the start of the `alibi` process to its exit.
pub fn measure_sandbox_exec(bench: &BenchEnvironment) {
    bench.run_command("empty", "alibi sandbox create --name live");
    let start_run = || bench.run_command("empty", "alibi run --quiet -- sh -c true");
    let exec_command = || bench.run_command("empty", "alibi sandbox exec live true");
    let [warm_time, exec_time] = measure_medians(30, [&start_run, &exec_command]);
    let [checkpoint_time] =
        measure_medians(5, [&|| bench.run_command("empty", "alibi snapshot create --of live")]);
    bench.run_command("empty", "alibi sandbox destroy live");
    print_duration("a warm start that runs sh -c true", warm_time);
    print_duration("the same command in a live sandbox", exec_time);
    print_duration("a checkpoint of that sandbox", checkpoint_time);
    check_target("live command / warm start", exec_time.div_duration_f64(warm_time), 0.1);
}
