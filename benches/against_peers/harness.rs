//! The temporary environment, timing and reporting that all benchmarks share.

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// A temporary directory with its own run store, in the subdirectory `home`.
pub struct BenchEnvironment(tempfile::TempDir);

pub struct Measurement {
    pub elapsed_time: Duration,
    pub peak_mib: f64,
}

/// Returns the cache directory, which persists between benchmarks so that kernels and images are
/// built once.
pub fn get_cache_directory() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache")
}

impl BenchEnvironment {
    pub fn new() -> Self {
        Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    /// Creates the subdirectory `name` if it is missing, and returns its path.
    pub fn ensure_directory(&self, name: &str) -> PathBuf {
        let directory = self.0.path().join(name);
        std::fs::create_dir_all(&directory).unwrap();
        directory
    }

    /// Splits `command_line` at spaces, into a command that runs in the subdirectory `directory`.
    pub fn build_command(&self, directory: &str, command_line: &str) -> Command {
        let binary = std::env::var("ALIBI_BENCH_BINARY");
        let mut arguments = command_line.split(' ').map(|argument| match argument {
            "alibi" => binary.as_deref().unwrap_or(env!("CARGO_BIN_EXE_alibi")),
            _ => argument,
        });
        let mut command = Command::new(arguments.next().unwrap());
        command
            .args(arguments)
            .current_dir(self.ensure_directory(directory))
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .env("ALIBI_HOME", self.ensure_directory("home"))
            .env("ALIBI_CACHE", get_cache_directory());
        command
    }

    pub fn run_command(&self, directory: &str, command_line: &str) {
        let status = self.build_command(directory, command_line).status().unwrap();
        assert!(status.success(), "{command_line}");
    }

    /// Runs the command once. Exit codes 1 and 3 are verdicts, so they are not failures.
    pub fn measure_command(&self, directory: &str, command_line: &str) -> Measurement {
        let mut command = self.build_command(directory, &format!("time -q -f %M {command_line}"));
        let start_time = Instant::now();
        let output = command.output().unwrap();
        let elapsed_time = start_time.elapsed();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(matches!(output.status.code(), Some(0 | 1 | 3)), "{command_line}: {stderr}");
        let peak_kib: f64 = stderr.lines().next_back().unwrap().parse().unwrap();
        Measurement { elapsed_time, peak_mib: peak_kib / 1024.0 }
    }
}

/// Returns the median duration of each task, after one warm-up iteration. The tasks are
/// interleaved, so that background load affects them equally.
pub fn measure_medians<const N: usize>(
    iteration_count: usize,
    tasks: [&dyn Fn(); N],
) -> [Duration; N] {
    let mut samples = [(); N].map(|()| Vec::new());
    for iteration in 0..=iteration_count {
        for (task, task_samples) in tasks.iter().zip(&mut samples) {
            let start_time = Instant::now();
            task();
            if iteration > 0 {
                task_samples.push(start_time.elapsed());
            }
        }
    }
    samples.map(|mut task_samples| compute_median(&mut task_samples))
}

/// Calls `measure` with `false` and `true` in each round, in alternating order, after one warm-up call.
pub fn measure_pairs(round_count: usize, measure: impl Fn(bool) -> f64) -> Vec<[f64; 2]> {
    measure(true);
    let measure_pair = |round| {
        let mut pair = [0.0; 2];
        for is_variant in [round % 2 == 0, round % 2 == 1] {
            pair[usize::from(is_variant)] = measure(is_variant);
        }
        pair
    };
    (0..round_count).map(measure_pair).collect()
}

/// A median, and its distribution-free 95% confidence interval.
pub struct Estimate {
    pub median: f64,
    interval: [f64; 2],
}

impl Estimate {
    /// Needs at least six samples for that confidence.
    pub fn new(samples: impl Iterator<Item = f64>) -> Self {
        let mut samples = Vec::from_iter(samples);
        let median = compute_median(&mut samples);
        // The number of samples below the true median is binomial.
        let count = samples.len() as f64;
        let outer_count = ((count - 1.0) / 2.0 - 0.98 * count.sqrt()).max(0.0) as usize;
        Self {
            median,
            interval: [outer_count, samples.len() - 1 - outer_count].map(|index| samples[index]),
        }
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { median, interval: [low, high] } = self;
        let digits = formatter.precision().unwrap_or(2);
        write!(formatter, "{median:.digits$} (95% interval {low:.digits$} to {high:.digits$})")
    }
}

pub fn compute_median<T: Copy + PartialOrd>(values: &mut [T]) -> T {
    values.sort_by(|left, right| left.partial_cmp(right).unwrap());
    values[values.len() / 2]
}

pub fn print_duration(label: &str, duration: Duration) {
    println!("  {label:<52} {duration:>10.1?}");
}

/// Prints `value`, and whether it meets the target `min_value`.
pub fn check_minimum(label: &str, value: f64, min_value: f64) {
    let verdict = if value >= min_value { "met" } else { "MISSED" };
    println!("  {label:<52} {value:>10.2}   at least {min_value}: {verdict}");
}

/// Prints `value`, and whether it meets the target `max_value`.
pub fn check_target(label: &str, value: f64, max_value: f64) {
    let verdict = if value <= max_value { "met" } else { "MISSED" };
    println!("  {label:<52} {value:>10.2}   at most {max_value}: {verdict}");
}
