//! Many clones of one checkpoint.

use std::collections::HashSet;

use nix::sys::signal::SIGINT;
use serde_json::Value;

use crate::harness::{RunningProcess, TestEnvironment, join_fields, wait_until};
use crate::matrix::select_count;

crate::registry::register_tests![
    Default: [
        many_patches_are_tested_in_separate_clones,
        each_command_gets_a_clone_and_a_row,
        an_interrupted_fork_seals_its_clones,
    ],
    EachWarmVm: [patches_are_tested_in_separate_clones],
];

fn many_patches_are_tested_in_separate_clones(test_env: &TestEnvironment) {
    test_patches(test_env, select_count(12, 100));
}

fn patches_are_tested_in_separate_clones(test_env: &TestEnvironment) {
    test_patches(test_env, 3);
}

/// Patch `n` sets a number to `n`, and the test passes if the setup script listed `n` as a prime.
fn test_patches(test_env: &TestEnvironment, clone_count: usize) {
    test_env.add_tricks();
    test_env.write_file("number", "0\n");
    test_env.write_file(
        "test.sh",
        "read n <number; for place in . /tmp /dev/shm; do echo $n >>$place/writers; done
        echo $(cat writers /tmp/writers /dev/shm/writers)
        head -c 16 /dev/urandom | md5sum; ./tricks getrandom; cat /proc/sys/kernel/random/boot_id; hostname
        grep -qx $n primes",
    );
    // The setup makes the kernel cache its boot id and seed its CSPRNG, which clones must not share.
    let setup = "seq 2 100 | xargs factor | awk 'NF == 2 { print $2 }' >primes; cat /proc/sys/kernel/random/boot_id; ./tricks getrandom";
    test_env.run_alibi(&["snapshot", "create", "--name", "ready", "--", setup]).assert_status(0);
    let write_patch = |n| {
        test_env.write_file(
            &format!("../{n}.diff"),
            format!("--- a/number\n+++ b/number\n@@ -1 +1 @@\n-0\n+{n}\n"),
        )
    };
    let mut fork = test_env.create_alibi_command(&["fork", "ready", "--json", "--patch"]);
    let output = fork
        .args((1..=clone_count).map(write_patch))
        .args(["--", "sh", "test.sh"])
        .output()
        .unwrap();
    let clones = crate::harness::CommandOutput(output).assert_status(1).parse_json();

    let clones = clones.as_array().unwrap();
    let mut unique_values = HashSet::new();
    assert_eq!(clones.len(), clone_count);
    for (n, clone) in (1..).zip(clones) {
        let is_prime = n > 1 && (2..n).all(|divisor| n % divisor != 0);
        assert_eq!(clone["status"], if is_prime { "passed" } else { "failed" }, "{clone}");
        let mut lines = clone["stdout"].as_str().unwrap().lines();
        assert_eq!(lines.next().unwrap(), format!("{n} {n} {n}"));
        unique_values.extend(lines);
    }
    assert_eq!(unique_values.len(), 4 * clone_count);

    let run = clones[1]["run"].as_str().unwrap();
    assert!(test_env.run_alibi(&["patch", run]).assert_status(0).stdout().contains("-0\n+2\n"));
    assert_eq!(test_env.query_json(&["verify", run, "--json"])["chained"], true);
}

fn each_command_gets_a_clone_and_a_row(test_env: &TestEnvironment) {
    test_env.write_file("file", "old\n");
    test_env.run_alibi(&["snapshot", "create"]).assert_status(0);
    let each_options = ["echo clone $ALIBI_CLONE", r"printf 'bad\033[2J' >&2; exit 4", "sleep 999"]
        .map(|text| ["--each", text]);
    let table = test_env
        .run_alibi(
            &[&["fork", "last", "--name", "try", "--time", "8s"], each_options.as_flattened()]
                .concat(),
        )
        .assert_status(1)
        .stdout();
    let rows: Vec<_> = table.lines().skip(1).collect();
    let expected = [["passed", "clone 1"], ["failed     4", r"bad\u{1b}[2J"], ["timed out", "137"]];
    assert!(
        rows.len() == 3
            && rows
                .iter()
                .zip(expected)
                .all(|(row, cells)| cells.iter().all(|cell| row.contains(cell))),
        "{table}"
    );
    assert_eq!(
        join_fields(
            &test_env.query_json(&["show", "try-2", "--json"])["ending"],
            &["cause", "code"]
        ),
        "finished 4"
    );

    let run_list = test_env.run_alibi(&["ls"]).assert_status(0).stdout();
    assert_eq!(
        [run_list.matches("\n├ try-").count(), run_list.matches("\n└ try-").count()],
        [2, 1],
        "{run_list}"
    );

    test_env.write_file("stale.diff", "--- a/file\n+++ b/file\n@@ -1 +1 @@\n-other\n+new\n");
    let stale_results = test_env
        .run_alibi(&["fork", "last", "--json", "--patch", "stale.diff", "--", "echo ran"])
        .assert_status(1)
        .parse_json();
    assert!(
        stale_results[0]["status"] == "not applied"
            && !join_fields(&stale_results[0], &["stdout"]).contains("ran"),
        "{stale_results}"
    );
}

fn an_interrupted_fork_seals_its_clones(test_env: &TestEnvironment) {
    test_env.run_alibi(&["snapshot", "create"]).assert_status(0);
    let mut fork = RunningProcess(
        test_env
            .create_alibi_command(&["fork", "last", "-n", "9", "-j", "2", "--", "sleep 999"])
            .spawn()
            .unwrap(),
    );
    let list_clones = || -> Vec<Value> {
        let runs = test_env.query_json(&["ls", "--json"]);
        runs.as_array().unwrap().iter().filter(|run| run["parent"].is_object()).cloned().collect()
    };
    wait_until("two clones", || (list_clones().len() == 2).then_some(()));
    fork.send_signal(SIGINT);
    assert!(fork.wait_for_exit().assert_status(2).stderr().contains("interrupted after 2 clones"));
    for clone in list_clones() {
        test_env.run_alibi(&["verify", clone["id"].as_str().unwrap()]).assert_status(0);
    }
    assert_eq!(list_clones().len(), 2);
}
