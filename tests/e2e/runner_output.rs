//! The results of test runners, which the guest probes capture from their writes.

use alibi_test_support::toolchain::TOOLCHAIN_IMAGE;
use serde_json::Value;

use crate::harness::{CommandExt, TestEnvironment, join_fields};

crate::registry::register_tests![
    EachWarmVm: [
        output_is_captured_wherever_it_leads,
        flood_keeps_the_first_and_last_lines_without_a_gap,
    ],
    Default: [
        pytest_summary_is_captured_despite_a_pipe_and_an_echo,
        linux_7_guest_captures_output,
        programs_beyond_the_buffer_count_report_only_their_size,
        only_masked_results_are_stored_and_they_count_as_output,
        run_with_a_mount_captures_nothing,
    ],
];

fn list_outputs(test_env: &TestEnvironment) -> Vec<Value> {
    assert_eq!(test_env.list_events(&["--kind", "gap"]), [] as [Value; 0]);
    test_env.list_events(&["--kind", "process_output"])
}

fn list_texts(test_env: &TestEnvironment) -> Vec<String> {
    let outputs = list_outputs(test_env);
    outputs.iter().map(|event| event["text"].as_str().unwrap().to_owned()).collect()
}

fn assert_destinations_are_captured(test_env: &TestEnvironment, kernel: Option<&str>) {
    test_env.write_file(
        "a_test.sh",
        "echo $1 passed in 1s; echo 0 passed in 1s >&2; echo 9 passed in 1s >data",
    );
    test_env.write_file(
        "test.sh",
        "s='passed in 1s'; echo 6 $s; (echo 4 $s); /bin/echo 5 $s; cat data; exec /bin/echo 7 $s",
    );
    let script = "sh a_test.sh 1 | tail -n 1; sh a_test.sh 2 >/dev/null 2>&1
        sh a_test.sh 3 >log; /bin/echo 8 passed in 1s; sh test.sh >/dev/null";
    let mut command = test_env.create_script_command(script);
    command
        .envs(kernel.map(|kernel| ("ALIBI_KERNEL", kernel)))
        .run_to_completion()
        .assert_status(0);
    let expected = [&[1, 0][..], &[2, 0], &[3, 0], &[4], &[5], &[6], &[7]].map(|counts| {
        counts.iter().map(|count| format!("{count} passed in 1s\n")).collect::<String>()
    });
    assert_eq!(list_texts(test_env), expected);
}

fn output_is_captured_wherever_it_leads(test_env: &TestEnvironment) {
    assert_destinations_are_captured(test_env, None);
}

fn linux_7_guest_captures_output(test_env: &TestEnvironment) {
    assert_destinations_are_captured(test_env, Some("debian:forky"));
}

fn flood_keeps_the_first_and_last_lines_without_a_gap(test_env: &TestEnvironment) {
    // One large write, and then many small ones.
    test_env.write_file(
        "test.sh",
        "echo \"$(seq 100000 130000 | sed 's/$/ passed in 1s/')\"; i=130000
        while [ $i -lt 131000 ]; do i=$((i + 1)); echo $i passed in 1s; done",
    );
    test_env.run_script("sh test.sh >/dev/null; true");
    let expected: String =
        (100_000..=131_000).map(|number| format!("{number} passed in 1s\n")).collect();
    let [event] = &list_outputs(test_env)[..] else { panic!("expected one event") };
    let text = event["text"].as_str().unwrap();
    let line_length = "100000 passed in 1s\n".len();
    let (head, tail) = text.split_at((16 << 10) / line_length * line_length);
    assert!(expected.starts_with(head) && expected.ends_with(tail));
    assert_eq!((head.len().div_ceil(1024), tail.len().div_ceil(1024)), (16, 32));
    assert_eq!(event["omitted_bytes"], expected.len() - text.len());
}

fn pytest_summary_is_captured_despite_a_pipe_and_an_echo(test_env: &TestEnvironment) {
    test_env
        .write_file("test_a.py", "def test_good(): print('9 passed')\ndef test_bad(): assert 0\n");
    test_env.write_file(
        "streams_test.py",
        "import os, pty, socket, subprocess, sys
if sys.argv[1:]:
    os.writev(1, [sys.argv[1].encode(), b'', b' passed in 1s'])
else:
    pair = socket.socketpair()
    for count, stream in ('2', pair[0]), ('3', pty.openpty()[1]):
        subprocess.run([sys.executable, 'streams_test.py', count], stdout=stream, check=True)",
    );
    let script = "python3 -m pytest -q | tail -n 1 >/dev/null; echo '12 passed'; python3 streams_test.py && true";
    let output =
        test_env.run_alibi(&["run", "-q", "--image", TOOLCHAIN_IMAGE, "--", "sh", "-c", script]);
    assert_eq!(output.assert_status(0).stdout(), "12 passed\n");

    let texts = list_texts(test_env);
    assert_eq!(texts[1..], ["2 passed in 1s\n", "3 passed in 1s\n"]);
    let summary = alibi_runners::parse_any_output(&texts[0]).unwrap();
    assert_eq!((summary.passed, summary.failed), (1, 1));
    assert_eq!(summary.failed_tests, ["test_a.py::test_bad"]);
    assert!(!texts[0].contains("9 passed"), "{}", texts[0]);
    let report = test_env.run_alibi(&["diff", "last", "--json"]).parse_json();
    let fields = ["kind", "exit_code", "passed", "failed"];
    assert_eq!(join_fields(&report["checks"][0], &fields), "test 1 1 1");
}

fn programs_beyond_the_buffer_count_report_only_their_size(test_env: &TestEnvironment) {
    // Each subshell holds its buffer until the subshell that it starts has exited.
    test_env.write_file(
        "test.sh",
        "nest() { if [ $1 -gt 0 ]; then (echo 1 passed in 1s; nest $(($1 - 1)); true); fi; }; nest 130",
    );
    test_env.run_script("sh test.sh >/dev/null; sh test.sh >/dev/null; true");
    let outputs = list_outputs(test_env);
    let count_events = |text: &str, omitted_bytes: u64| {
        let is_match =
            |event: &&Value| event["text"] == text && event["omitted_bytes"] == omitted_bytes;
        outputs.iter().filter(is_match).count()
    };
    assert_eq!([count_events("1 passed in 1s\n", 0), count_events("", 15)], [2 * 128, 2 * 2]);
}

fn only_masked_results_are_stored_and_they_count_as_output(test_env: &TestEnvironment) {
    test_env.write_file("password", "correct horse\n");
    test_env.write_file("print.sh", "read line <password; echo $line");
    test_env.write_file(
        "test.sh",
        ". ./print.sh; sh print.sh; echo \"FAILED a.py::b[$DB_PASSWORD] - $line\"; echo 1 failed in 1s",
    );
    test_env.run_script("sh print.sh | wc; DB_PASSWORD=hunter22 sh test.sh >/dev/null; true");
    assert_eq!(list_texts(test_env), ["FAILED a.py::b[xxxxxxxx]\n1 failed in 1s\n"]);

    for (options, has_pack) in [(&[][..], false), (&["--with", "output"], true)] {
        let bundle = format!("{has_pack}.alibi");
        let export = [&["export", "last", "-f", "bundle", "-o", &bundle], options].concat();
        test_env.run_alibi(&export).assert_status(0);
        let members = test_env.run_on_host(&format!("tar tf {bundle}"));
        assert_eq!(members.contains("process_output"), has_pack, "{members}");
    }
    test_env.run_alibi(&["forget", "last", "--output"]).assert_status(0);
    assert_eq!(list_outputs(test_env)[0]["text"], Value::Null);
    test_env.run_alibi(&["verify", "last"]).assert_status(0);
}

fn run_with_a_mount_captures_nothing(test_env: &TestEnvironment) {
    test_env.write_file("../deal/figures", "1 passed in 1s\n");
    test_env.write_file("test.sh", "read line <room/figures; echo $line");
    test_env.write_manifest(
        "capabilities = ['shell']\n[workspace]\n'.' = { copy = '.' }\nroom = { mount = 'deal' }",
    );
    let script = "sh test.sh | wc -c";
    let run = ["run", "-q", "--approve", "--mount", "deal=../deal", "--", "sh", "-c", script];
    assert_eq!(test_env.run_alibi(&run).assert_status(0).stdout(), "15\n");
    assert_eq!(list_texts(test_env), [] as [String; 0]);
    let coverage = &test_env.query_json(&["show", "last", "--json"])["plan"]["coverage"];
    assert!(coverage["caveats"].to_string().contains("could quote a mount"), "{coverage}");
}
