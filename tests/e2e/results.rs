//! The workspace's changes, from the sandbox to the user's directory.

use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::harness::{CommandExt, TestEnvironment, generate_random_bytes};

crate::registry::register_tests![
    EachBackend: [patch_reproduces_the_final_workspace],
    Default: [
        change_is_applied_to_its_entry_source,
        applying_never_overwrites_the_users_own_change,
        uncollectable_file_does_not_affect_others,
        a_file_moved_into_an_ignored_directory_is_moved,
        a_subdirectory_of_a_worktree_keeps_its_ignore_rules_and_patch_paths,
        interrupted_apply_rolls_back_and_gc_keeps_unapplied_work,
        overlapping_runs_keep_each_others_memory,
    ],
];

const LIST_FILES_SCRIPT: &str = "find . -name .git -prune -o -name build -prune -o ! -type d -print | sort | \
    while read f; do echo $f $(readlink $f || md5sum <$f) $([ -x $f -a ! -L $f ] && echo x); done";

fn patch_reproduces_the_final_workspace(test_env: &TestEnvironment) {
    for name in [
        "edit",
        "gone",
        "mode",
        "same",
        "moved/a",
        "moved/deep/b",
        "to-folder",
        "to-file/c",
        "to-link",
    ] {
        test_env.write_file(name, format!("{name}\n"));
    }
    test_env.write_file("binary", generate_random_bytes(3_000_000));
    test_env.write_file(".gitignore", "build/\n");
    test_env.run_on_host("git init -q; git add .; git commit -qm one; cp -a . ../twin");
    let sandbox_listing = test_env.run_script(&format!(
        "echo more >>edit; rm gone; chmod -x mode; touch same; mv moved there; rm -r to-*; mkdir to-folder build; \
         echo d >to-folder/d; echo e >to-file; ln -s /etc/passwd to-link; printf x >>binary; echo o >build/o; \
         mkfifo pipe; echo hook >.git/hooks/pre-commit; mkdir -p .github/workflows; : >.github/workflows/ci.yml; rm pipe; {LIST_FILES_SCRIPT}"
    ));
    let patch = test_env.run_alibi(&["patch", "last"]).assert_status(0);
    assert!(
        !["build/", "pre-commit", "same"]
            .iter()
            .any(|name| patch.stdout().contains(&format!("b/{name}")))
    );
    test_env
        .create_command("git")
        .current_dir(test_env.root.path().join("twin"))
        .arg("apply")
        .run_with_input(&patch.0.stdout)
        .assert_status(0);
    let apply_output = test_env.run_alibi(&["apply", "last"]).assert_status(0);
    assert!(
        (apply_output.stdout() + &apply_output.stderr())
            .matches(".github/workflows/ci.yml")
            .count()
            > 1
    );
    assert_eq!(
        [
            test_env.run_on_host(LIST_FILES_SCRIPT),
            test_env.run_on_host(&format!("cd ../twin; {LIST_FILES_SCRIPT}"))
        ],
        [&*sandbox_listing; 2]
    );
    test_env.run_on_host("[ ! -e .git/hooks/pre-commit -a ! -e build ]");
    test_env.run_alibi(&["verify", "last"]).assert_status(0);
}

fn change_is_applied_to_its_entry_source(test_env: &TestEnvironment) {
    test_env.write_file("src/a", "a\n");
    test_env.write_file("one", "1\n");
    test_env.write_manifest(
        "capabilities = ['shell', 'filesystem']\n[workspace]\ncode = { copy = 'src', access = 'write' }\n\
         two = { copy = 'one', access = 'write' }\nout = { dir = true, access = 'write' }",
    );
    test_env
        .run_alibi(&[
            "run",
            "--approve",
            "--",
            "sh",
            "-c",
            "echo b >>code/a; echo 2 >two; echo c >out/c",
        ])
        .assert_status(0);
    test_env.run_alibi(&["apply", "last"]).assert_status(0);
    assert_eq!(test_env.run_on_host("cat src/a one out/c"), "a\nb\n2\nc\n");
}

fn applying_never_overwrites_the_users_own_change(test_env: &TestEnvironment) {
    test_env.write_file("a", "old\n");
    test_env.run_script("echo agent >a; echo agent >b");
    test_env.write_file("a", "user\n");
    let stderr = test_env.run_alibi(&["apply", "last"]).assert_status(2).stderr();
    assert!(stderr.contains("1 conflict:\n  a: ") && stderr.contains("\n  fix: "), "{stderr}");
    assert_eq!(test_env.run_on_host("cat *"), "user\n");
}

fn uncollectable_file_does_not_affect_others(test_env: &TestEnvironment) {
    test_env.run_on_host("for name in edit gone grown buried; do echo old $name >$name; done");
    test_env.write_manifest("capabilities = ['shell', 'filesystem', 'memory']\nartifacts = ['out']\nmemory.name = 'notes'");
    let script = "echo new >edit; rm gone; truncate -s 999999999999 grown; mkdir out deep; \
        for d in out ~/memory; do echo small >$d/small; truncate -s 300M $d/sparse; done; \
        n=$(printf %0200d 0); mv buried deep; \
        for i in $(seq 25); do mkdir outer; mv deep outer/$n; mv outer deep; done";
    let stderr = test_env
        .run_alibi(&["run", "--approve", "--", "sh", "-c", script])
        .assert_status(0)
        .stderr();
    assert!(stderr.contains("/memory/sparse (it is over 256 MiB)"), "{stderr}");
    assert_eq!(test_env.run_on_host("cat ../home/memory/*/*"), "small\n");

    assert!(test_env.run_alibi(&["patch", "last"]).assert_status(1).stdout().contains("+new"));
    let stderr = test_env.run_alibi(&["apply", "last"]).assert_status(1).stderr();
    for name in ["grown: it is over", "out/sparse: it is over", "deep/0000", "buried: it may"] {
        assert!(stderr.contains(&format!("skipped {name}")), "{stderr}");
    }
    assert_eq!(
        test_env.run_on_host("[ ! -e gone ] && cat edit grown buried out/*"),
        "new\nold grown\nold buried\nsmall\n"
    );
    test_env.run_alibi(&["artifacts", "last", "-o", "../artifacts"]).assert_status(1);
    assert_eq!(test_env.run_on_host("cat ../artifacts/out/*"), "small\n");
}

fn a_file_moved_into_an_ignored_directory_is_moved(test_env: &TestEnvironment) {
    test_env.run_on_host(
        "echo data/ >.gitignore; mkdir tree; echo a >plain; echo b >rewritten; seq 20 >renamed; \
        echo c >appended; echo d >tree/x; echo e >tree/y; echo f >deleted; echo h >overwritten",
    );
    test_env.run_script("mkdir data; mv plain rewritten tree data; sed -i s/b/B/ data/rewritten; rm deleted; \
        mv renamed data/other; sed -i s/20/x/ data/other; { cat appended; seq 9; } >data/log; rm appended; echo g >data/new; \
        mv overwritten data/zzz; echo H >data/zzz");
    test_env.run_alibi(&["apply", "last"]).assert_status(0);
    assert_eq!(
        test_env
            .run_on_host("find * -type f | sort | xargs tail -qn1; find * -type f | sort | xargs"),
        "9\nx\na\nB\nd\ne\nH\ndata/log data/other data/plain data/rewritten data/tree/x data/tree/y data/zzz\n"
    );
}

fn a_subdirectory_of_a_worktree_keeps_its_ignore_rules_and_patch_paths(test_env: &TestEnvironment) {
    test_env.run_on_host("git init -q; printf 'dist/\\n/pkg/anchored\\n*.{c,h}\\n' >.gitignore; echo '*.info' >>.git/info/exclude; \
        echo '*.global' >../excludes; git config core.excludesFile $PWD/../excludes; \
        mkdir -p pkg/dist; echo old >pkg/a; echo old >pkg/dist/tracked; echo old >pkg/dist/absent; \
        git add -f .; git commit -qm one; git worktree add -q ../linked; cd ../linked/pkg; \
        rm dist/absent; mkdir venv; echo '*' >venv/.gitignore; touch in.info in.global in.c");
    let package = test_env.root.path().join("linked/pkg");
    let run_in_package = |arguments: &[&str]| {
        test_env.create_alibi_command(arguments).current_dir(&package).run_to_completion()
    };
    let script = "ls in.*; for f in a dist/tracked dist/absent dist/new anchored x.info x.global venv/x x.c; \
        do echo new >$f; done";
    assert_eq!(
        run_in_package(&["run", "--", "sh", "-c", script]).assert_status(0).stdout(),
        "in.c\n"
    );
    assert_eq!(
        run_in_package(&["patch", "last", "--stat"]).assert_status(0).stdout(),
        "M a  +1 -1\nA dist/absent  +1 -0\nM dist/tracked  +1 -1\nA x.c  +1 -0\n"
    );
    for command in ["patch", "apply"] {
        test_env.run_alibi(&[command, "last"]).assert_error(2, "no run belongs to", "name the run");
    }
    assert!(run_in_package(&["patch", "last", "--relative"]).stdout().contains("--git a/a b/a\n"));
    let patch = run_in_package(&["patch", "last"]).assert_status(0).0.stdout;
    test_env
        .create_command("git")
        .current_dir(&package)
        .arg("apply")
        .run_with_input(&patch)
        .assert_status(0);
    assert_eq!(
        test_env.run_on_host("cat pkg/a; cd ../linked/pkg; cat a dist/* x.c"),
        "old\nnew\nnew\nnew\nnew\n"
    );
}

fn interrupted_apply_rolls_back_and_gc_keeps_unapplied_work(test_env: &TestEnvironment) {
    test_env.run_script("i=0; while [ $i -lt 1000 ]; do i=$((i+1)); echo $i >f$i; done");
    let count_entries = || std::fs::read_dir(test_env.project_directory()).unwrap().count();
    for signal in [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP, Signal::SIGKILL] {
        let mut apply = test_env
            .create_alibi_command(&["apply", "last"])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        while count_entries() == 0 {
            assert_eq!(apply.try_wait().unwrap(), None);
        }
        kill(Pid::from_raw(apply.id().cast_signed()), signal).unwrap();
        assert!(!apply.wait().unwrap().success());
        assert_eq!(count_entries() == 0, signal != Signal::SIGKILL, "{signal}");
    }
    let run_gc = |options: &[&str]| {
        test_env.run_alibi(&[&["gc", "--keep", "0"], options].concat()).assert_status(0).stderr()
    };
    assert!(run_gc(&[]).contains("kept 1 run with unapplied work"));
    assert!(run_gc(&["--blobs-only"]).contains("kept 1 run with unapplied work"));
    assert!(run_gc(&["--unapplied-too", "--dry-run"]).contains("would delete 1 run"));
    test_env.run_alibi(&["apply", "last"]).assert_status(0);
    assert_eq!(count_entries(), 1000);
    assert!(run_gc(&[]).contains("deleted 1 run"));
}

fn overlapping_runs_keep_each_others_memory(test_env: &TestEnvironment) {
    test_env
        .write_manifest("capabilities = ['shell', 'filesystem', 'memory']\nmemory.name = 'notes'");
    let script = "cd ~/memory; echo 0 | tee log gone kept";
    test_env.run_alibi(&["run", "--approve", "--", "sh", "-c", script]).assert_status(0);
    let mut slow_process =
        test_env.start_script("read line; cd ~/memory; echo slow >>log; echo slow >slow; rm kept");
    test_env.run_script("cd ~/memory; echo fast >>log; echo fast | tee fast kept; rm gone");
    slow_process.write_line("");
    slow_process.wait_for_exit().assert_status(0);
    assert_eq!(
        test_env.run_on_host("cd ../home/memory/*; grep . *"),
        "fast:fast\nkept:fast\nlog:0\nlog:fast\nlog:slow\nslow:slow\n"
    );
}
