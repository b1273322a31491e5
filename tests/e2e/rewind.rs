//! `alibi rewind`, and `patch` and `apply` at a point.

use std::fs;

use alibi_schemas::text::format_command_line;

use crate::diff::format_trace;
use crate::harness::{TestEnvironment, join_fields};

crate::registry::register_tests![
    EachWarmVm: [each_point_has_its_files],
    Default: [apply_at_a_point_needs_only_the_record],
    FullMatrix: [
        seeded_points_have_their_files,
        chains_and_taken_drives_are_rewound,
        lost_content_and_unknown_points_are_errors,
    ],
];

const PROJECT_SCRIPT: &str = "git init -q; mkdir -p src/deep docs; echo 'build/' >.gitignore
    seq 3 | tee a b src/c src/deep/d >docs/e; echo true >run; chmod +x run; ln -s a link";

/// Prints each entry's path, type, mode and link count, and each file's content hash.
const LISTING_SCRIPT: &str = "cd /workspace; set -- . ~/state
    find $@ -name .git -prune -o -type d -print0 | sort -z | xargs -0 stat -c '%n %a %u'
    find $@ -name .git -prune -o ! -type d -print0 | sort -z | xargs -0 stat -c '%N %F %a %u %h'
    find $@ -name .git -prune -o -type f -print0 | sort -z | xargs -0 md5sum";

const COMMANDS: [&str; 4] = [
    "echo 1 >>a; mv src lib; chmod 600 b; ln -sf b link; mkdir build; echo x | tee build/o tmp >~/state/one",
    "rm -r lib/deep build tmp; ln a hard; mkfifo pipe; sed -i s/1/9/ lib/c; chmod -x run; mv ~/state/one docs",
    "echo 2 >>hard; mv lib src; rm a pipe; mkdir a; mv b a/b; truncate -s 1 docs/e; chmod +x run",
    "rm -r docs link; echo file >docs; mv a/b b; chmod 644 b; echo y >~/state/two",
];

/// Runs `commands` as the tool calls of the run `name`. Returns the listing before each.
fn run_agent(
    test_env: &TestEnvironment,
    name: &str,
    options: &[&str],
    commands: &[&str],
) -> Vec<String> {
    let quote = |text: &str| format_command_line(&[text.to_owned()]);
    let calls = Vec::from_iter(commands.iter().map(|command| (&*command.to_string().leak(), 0)));
    let trace = format_trace(&calls, "Done.");
    let records = Vec::from_iter(trace.lines());
    let mut script = format!("mkdir -p ~/state; list() ({LISTING_SCRIPT}; echo ===)\n");
    for (command, records) in commands.iter().zip(records.chunks(2)) {
        let [call, result] = [records[0], records[1]].map(quote);
        script += &format!(
            "list; printf '%s\\n' {call} >>~/{name}.jsonl; sh -c {}; printf '%s\\n' {result} >>~/{name}.jsonl\n",
            quote(command)
        );
    }
    let trace_path = format!("~/{name}.jsonl");
    let arguments =
        [&["run", "--name", name, "--trace", &trace_path], options, &["--", "sh", "-c", &script]];
    let output = test_env.run_alibi(&arguments.concat()).assert_status(0).stdout();
    output.split_terminator("===\n").map(Into::into).collect()
}

#[track_caller]
fn assert_listing(test_env: &TestEnvironment, name: &str, call_index: usize, listings: &[String]) {
    let call_id = format!("call_{call_index}");
    let output =
        test_env.run_alibi(&["rewind", name, "--call", &call_id, "--", "sh", "-c", LISTING_SCRIPT]);
    let output = output.assert_status(0);
    assert_eq!(output.stdout(), listings[call_index], "{name} {call_id}: {}", output.stderr());
}

fn list_patched_files(test_env: &TestEnvironment, arguments: &[&str]) -> String {
    let output = test_env.run_alibi(&[&["patch", "--stat"], arguments].concat()).assert_status(0);
    Vec::from_iter(output.stdout().lines().filter_map(|line| line.split("  ").next())).join(", ")
}

fn each_point_has_its_files(test_env: &TestEnvironment) {
    test_env.run_on_host(PROJECT_SCRIPT);
    let listings = run_agent(test_env, "task", &[], &COMMANDS);
    test_env.run_alibi(&["apply", "task"]).assert_status(0);
    for call_index in [2, 0, 1] {
        assert_listing(test_env, "task", call_index, &listings);
    }
    let report = test_env.query_json(&["verify", "last", "--json"]);
    assert_eq!(join_fields(&report["chain"][0], &["status"]), "whole");

    // The project has the steps after the point, and applying the rewound run undoes them.
    test_env.run_alibi(&["apply", "last"]).assert_status(0);
    let files = test_env.run_on_host("find * ! -type d | sort | xargs");
    assert_eq!(files, "a b docs/e lib/c lib/deep/d link run tmp\n");
}

fn apply_at_a_point_needs_only_the_record(test_env: &TestEnvironment) {
    test_env.run_on_host(PROJECT_SCRIPT);
    run_agent(test_env, "task", &[], &COMMANDS);
    let run_id = join_fields(&test_env.query_json(&["show", "task", "--json"]), &["id"]);
    fs::remove_dir_all(test_env.cache_directory().join("states").join(run_id)).unwrap();
    test_env.run_alibi(&["rewind", "task", "--call", "call_1", "true"]).assert_error(
        125,
        "no kept state",
        "alibi apply RUN --call",
    );

    assert_eq!(list_patched_files(test_env, &["task", "--call", "call_0"]), "");
    assert_eq!(list_patched_files(test_env, &["task", "--at", "0"]), "");
    // The host runs the same commands, with its own `~/state`.
    test_env.run_on_host("cp -a . ../0; mkdir ../state");
    for (index, command) in COMMANDS.iter().enumerate() {
        test_env.run_on_host(&format!(
            "HOME=$PWD/..; cp -a ~/{index} ~/{0}; cd ~/{0}; {command}",
            index + 1
        ));
    }
    for call_index in [1, 2, 3, 4, 1, 3, 0, 4, 2] {
        let call_id = format!("call_{call_index}");
        let point = if call_index < COMMANDS.len() { &["--call", &call_id][..] } else { &[] };
        test_env.run_alibi(&[&["apply", "task"], point].concat()).assert_status(0);
        assert_eq!(
            list_git_files(test_env, "."),
            list_git_files(test_env, &format!("../{call_index}")),
            "{call_id}"
        );
    }
}

/// Returns the mode, hash and path of each file in `directory` that git does not ignore.
fn list_git_files(test_env: &TestEnvironment, directory: &str) -> String {
    test_env.run_on_host(&format!(
        "cd {directory}; git ls-files -oz --exclude-standard | xargs -0 git update-index --add
        git ls-files -s; rm .git/index"
    ))
}

pub fn generate_command(random: &mut fastrand::Rng, step: usize) -> String {
    const DIRECTORIES: [&str; 6] = [".", "src", "src/deep", "docs", "build", "~/state"];
    const NAMES: [&str; 8] = ["a", "b", "c", "d", "e", "link", "src", "deep"];
    let [path, other_path] = [(); 2].map(|()| {
        format!("{}/{}", random.choice(DIRECTORIES).unwrap(), random.choice(NAMES).unwrap())
    });
    match random.u8(..12) {
        0 => format!("mkdir -p {path}"),
        // Codex refuses to run `rm -f`.
        1 => format!("rm -r {path}"),
        2 | 3 => format!("mv {path} {other_path}"),
        4 => format!("ln {path} {other_path}"),
        5 => format!("ln -sfn missing/{step} {path}"),
        6 => format!("chmod {} {path}", random.choice(["700", "755", "711"]).unwrap()),
        7 => format!("truncate -s {step} {path}"),
        8 => format!("yes {step} | head -c 4500000 >{path}"),
        9 => format!("echo {step} >>{path}"),
        _ => format!("echo {step} >{path}"),
    }
}

fn seeded_points_have_their_files(test_env: &TestEnvironment) {
    test_env.run_on_host(PROJECT_SCRIPT);
    let mut random = fastrand::Rng::with_seed(22);
    let commands = Vec::from_iter((0..25).map(|step| {
        let commands = [(); 4].map(|()| generate_command(&mut random, step));
        format!("exec 2>/dev/null; {}; true {step}", commands.join("; "))
    }));
    let listings =
        run_agent(test_env, "task", &[], &Vec::from_iter(commands.iter().map(String::as_str)));
    for call_index in 0..commands.len() {
        assert_listing(test_env, "task", call_index, &listings);
    }
}

fn chains_and_taken_drives_are_rewound(test_env: &TestEnvironment) {
    test_env.run_on_host(PROJECT_SCRIPT);
    let fill_command = "yes | head -c 140000000 >~/large";
    let first_listings = run_agent(test_env, "one", &[], &[COMMANDS[0], fill_command]);
    test_env.run_on_host("echo host | tee added >>docs/e; echo 0 | cat - a >a2; mv a2 a");
    let second_listings = run_agent(test_env, "two", &["--continue", "one"], &COMMANDS[1..]);
    for call_index in [0, 1] {
        assert_listing(test_env, "one", call_index, &first_listings);
        assert_listing(test_env, "two", call_index, &second_listings);
    }

    // The second run has only renamed or changed the mode of some of the first run's files.
    let expected_files = "M a, R src/c -> lib/c, R src/deep/d -> lib/deep/d, M link, A tmp";
    assert_eq!(list_patched_files(test_env, &["two", "--call", "call_0"]), expected_files);

    let script = "rm -r lib docs ~/state/*; echo branch >a";
    test_env
        .run_alibi(&[
            "rewind", "two", "--call", "call_1", "--name", "three", "--", "sh", "-c", script,
        ])
        .assert_status(0);
    let exec_seq = test_env.list_events(&["--kind", "exec"])[0]["seq"].to_string();
    let output =
        test_env.run_alibi(&["rewind", "three", "--at", &exec_seq, "sh", "-c", LISTING_SCRIPT]);
    assert_eq!(output.assert_status(0).stdout(), second_listings[1]);
}

fn lost_content_and_unknown_points_are_errors(test_env: &TestEnvironment) {
    test_env.run_on_host(PROJECT_SCRIPT);
    run_agent(test_env, "task", &[], &["echo first >new", "echo second >new"]);
    let rewind =
        |arguments: &[&str]| test_env.run_alibi(&[&["rewind", "task"], arguments].concat());
    rewind(&["--call", "call_7"]).assert_error(
        125,
        "none of the run's 2 tool calls",
        "alibi trace",
    );
    rewind(&["--call", "call"]).assert_error(125, "2 tool calls match", "alibi trace");
    assert!(
        rewind(&["--at", "999999"]).assert_status(125).stderr().contains("has no event 999999")
    );

    let hash = blake3::hash(b"first\n");
    test_env.run_on_host(&format!("rm \"$ALIBI_HOME\"/runs/*-task/content/{hash}"));
    rewind(&["--call", "call_1", "true"]).assert_error(125, "/workspace/new", "--allow-incomplete");
    let output = rewind(&["--call", "call_1", "--allow-incomplete", "test", "!", "-e", "new"]);
    assert!(output.assert_status(0).stderr().contains("/workspace/new"));
    let output = test_env.run_alibi(&["patch", "task", "--call", "call_1"]);
    assert!(output.assert_status(2).stderr().contains("new"));
}
