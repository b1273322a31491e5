//! The time to continue a run that has a large state.

use std::cell::Cell;

use crate::harness::{BenchEnvironment, check_target, measure_medians, print_duration};

/// 1 GiB in 5,000 small files and 16 large ones.
const CREATE_STATE_SCRIPT: &str = "mkdir -p ~/state; cd ~/state
    for i in $(seq 5000); do echo $i >small-$i; done
    head -c 1048576 /dev/urandom >/tmp/block
    for i in $(seq 16); do yes /tmp/block | head -n 64 | xargs cat >large-$i; done";

/// Each continuation continues the previous one. The peer is a new run of the same command.
pub fn measure_continuation(bench: &BenchEnvironment) {
    let run_script = |directory, options: &str, script: &str| {
        let command_line = format!("alibi run --quiet --backend qemu {options} sh -ec");
        assert!(
            bench.build_command(directory, &command_line).arg(script).status().unwrap().success()
        );
    };
    run_script("continued", "--name day-0", CREATE_STATE_SCRIPT);
    let day = Cell::new(0);
    let continue_chain = |script| {
        let previous_day = day.replace(day.get() + 1);
        let options = format!("--continue day-{previous_day} --name day-{}", day.get());
        run_script("continued", &options, script);
    };
    for (label, script) in [("true", "true"), ("one write", "echo 1 >>~/log")] {
        let [warm_time, continued_time] = measure_medians(
            15,
            [&|| run_script("fresh", "--", script), &|| continue_chain(script)],
        );
        print_duration(&format!("{label}, in a warm start"), warm_time);
        print_duration(&format!("{label}, continuing 1 GiB of state"), continued_time);
        check_target("continuation / warm start", continued_time.div_duration_f64(warm_time), 1.5);
    }
    bench.run_command("continued", &format!("alibi rm day-{}", day.get()));
}
