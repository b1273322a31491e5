//! The time that being able to rewind adds to a real agent's run. Requires root.

use std::fs;
use std::time::{Duration, Instant};

use alibi_test_support::origin::build_trusted_roots;
use alibi_test_support::scripted_model::Action::{self, Edit, Read, Shell, Write};
use alibi_test_support::scripted_model::{Agent, Script, ScriptedModel, Turn};

use crate::harness::{BenchEnvironment, Estimate, check_target, measure_pairs};

/// Under half of the median, 4.2 s, for the tool calls in the diff's evaluation transcripts.
const MODEL_LATENCY: Duration = Duration::from_secs(2);
const AGENT_ROUND_COUNT: usize = 9;
const START_ROUND_COUNT: usize = 31;

/// Keeps a log and a SQLite database open for writing, so that each boundary needs samples.
const SERVER_PROGRAM: &str = "import itertools, sqlite3, time
database = sqlite3.connect('orders.db', isolation_level=None)
database.executescript('PRAGMA journal_mode=WAL; PRAGMA synchronous=OFF; CREATE TABLE orders(body)')
for index in itertools.count():
    database.execute('INSERT INTO orders VALUES (randomblob(2000))')
    print('order', index, flush=True)
    time.sleep(0.1)
";
const TEST_PROGRAM: &str = "import unittest, cart
class CartTest(unittest.TestCase):
    def test_total(self):
        self.assertEqual(cart.total([2, 3]), 5)
";
/// Overwrites a version that exceeds the content limits, which must be preserved first.
const BUILD: Action = Shell("head -c 8000000 /dev/urandom >bundle.bin; cp cart.py cart.min.py");
const RUN_TESTS: Action = Shell("python3 -m unittest 2>&1 | tail -n 3");
const ACTIONS: &[Action] = &[
    Write("server.py", SERVER_PROGRAM),
    Shell("nohup python3 server.py >server.log 2>&1 &"),
    Write("cart.py", "def total(prices):\n    return len(prices)\n"),
    Write("test_cart.py", TEST_PROGRAM),
    BUILD,
    RUN_TESTS,
    Read("cart.py"),
    Edit("cart.py", "    return len(prices)", "    return sum(prices)"),
    BUILD,
    RUN_TESTS,
    Shell("tail -n 3 server.log; git status --short"),
    Shell("git add *.py; git commit -qm 'Add the cart'"),
];

/// Returns the run's duration in seconds. Without a kept state, a run also stores no sample and no
/// preserved version.
fn time_run(bench: &BenchEnvironment, directory: &str, options: &str, can_rewind: bool) -> f64 {
    let mut command = bench.build_command(directory, &format!("alibi run --quiet {options}"));
    command
        .env("ANTHROPIC_API_KEY", "dummy-key")
        .env("SSL_CERT_FILE", bench.ensure_directory("trust").join("roots.pem"))
        .envs((!can_rewind).then_some(("ALIBI_STATE_SIZE", "0")));
    let start_time = Instant::now();
    let output = command.output().unwrap();
    let seconds = start_time.elapsed().as_secs_f64();
    assert!(output.status.success(), "{output:?}");
    // Otherwise the next baseline would spend time on evicting this run's state.
    bench.run_command(directory, "alibi rm last");
    seconds
}

/// Claude Code runs on `host`, because emulation would slow the agent down and so shrink the share.
/// That backend has no drives, so the time to keep them is measured in a VM, and added.
pub fn measure_rewind_overhead(bench: &BenchEnvironment) {
    let turns = ACTIONS.chunks(1).map(|calls| Turn { message: "", calls, expected_output: "" });
    let script =
        Script { prompt: "Implement", turns: Vec::from_iter(turns).leak(), summary: "Done." };
    let model = ScriptedModel::start_with_latency(Agent::Claude, &script, MODEL_LATENCY);
    fs::write(bench.ensure_directory("trust").join("roots.pem"), build_trusted_roots()).unwrap();
    bench.run_command("project", "git init --quiet");
    bench.run_command("project", "alibi init claude");
    let manifest_path = bench.ensure_directory("project").join("alibi.toml");
    let manifest = model.redirect_hosts(&fs::read_to_string(&manifest_path).unwrap());
    fs::write(manifest_path, manifest).unwrap();

    let start_rounds = measure_pairs(START_ROUND_COUNT, |can_rewind| {
        time_run(bench, "empty", "--backend qemu -- touch file", can_rewind)
    });
    let drive_seconds = Estimate::new(start_rounds.iter().map(|[without, with]| with - without));
    println!("  seconds to keep a VM's drives: {drive_seconds:.3}");

    let agent_rounds = measure_pairs(AGENT_ROUND_COUNT, |can_rewind| {
        let options = "--approve --backend host -- claude -p Implement";
        let seconds = time_run(bench, "project", options, can_rewind);
        assert!(model.is_finished());
        model.add_script(Agent::Claude, &script);
        seconds
    });
    let baseline_seconds = Estimate::new(agent_rounds.iter().map(|[without, _]| *without));
    println!("  seconds for the agent's run, if it cannot be rewound: {baseline_seconds:.2}");
    let percentage =
        Estimate::new(agent_rounds.iter().map(|[without, with]| {
            100.0 * (with - without + drive_seconds.median.max(0.0)) / without
        }));
    println!("  % added: {percentage:.2}");
    check_target("% added by being able to rewind", percentage.median, 0.9);
}
