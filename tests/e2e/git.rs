//! Git in the sandbox, and its commits on the host. git/tests covers the kinds of checkout.

use alibi_test_support::toolchain::TOOLCHAIN_IMAGE;

use crate::harness::{CommandExt, TestEnvironment};

crate::registry::register_tests![
    Default: [commits_are_imported_from_a_linked_worktree_with_secrets, bare_repositories_leak_nothing_and_stay_tracked, subdirectory_has_git_and_corrupt_commit_loses_no_file],
];

const SET_GIT_IDENTITY: &str = "git config user.name Tester; git config user.email t@example.test";

fn commits_are_imported_from_a_linked_worktree_with_secrets(test_env: &TestEnvironment) {
    let token = ["ghp_", "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF3hJ6"].concat();
    test_env.run_on_host(&format!(
        "git init -q -b main ../main; cd ../main; {SET_GIT_IDENTITY}; echo PASSWORD=hunter2 >.env; echo \"key = '{token}'\" >api.py
        git add .; git commit -qm Start; git gc -q; cd - >/dev/null; git -C ../main worktree add -q -b task $PWD
        git clone -q --bare ../main mirror.git"
    ));
    let script = "git status --short; git log --format=%H
        for directory in . mirror.git; do git -C $directory cat-file --batch-all-objects --batch; done | grep -ac 'hunter2\\|aB3dE6' || true
        echo 'fixed = 1' >>api.py; head -c 2000000 /dev/urandom >large; git add large; git commit -qam Fix; git rm -q large; git commit -qm Remove; git gc -q
        git worktree add -q --detach /tmp/other; cd /tmp/other; echo 1 >b; git add b; git commit -qm Other";
    let output = test_env
        .run_alibi(&["run", "--name", "fix", "--image", TOOLCHAIN_IMAGE, "--", "sh", "-ec", script])
        .assert_status(0);
    assert_eq!(
        output.stdout(),
        format!("?? mirror.git/\n{}0\n", test_env.run_on_host("git rev-parse HEAD"))
    );

    let patch = test_env.run_alibi(&["patch", "fix"]).assert_status(0).stdout();
    assert!(patch.starts_with("# Commit in /workspace: ") && patch.contains(" Other\n"), "{patch}");
    test_env.run_alibi(&["apply", "fix", "--dry-run"]).assert_status(0);
    assert_eq!(test_env.run_on_host("git branch --list 'alibi/*'"), "");
    test_env.run_alibi(&["apply", "fix", "--commits-only"]).assert_status(0);
    assert_eq!(
        test_env.run_on_host("git diff --name-only; git diff --name-only alibi/fix/task"),
        "api.py\n"
    );
    assert!(
        test_env
            .run_alibi(&["apply", "fix"])
            .assert_status(0)
            .stderr()
            .contains("alibi/fix/task is at")
    );
    let script = "git fsck --strict; git diff alibi/fix/task; git diff --name-only task alibi/fix/worktree-other; git log --format=%s";
    assert_eq!(test_env.run_on_host(script), "api.py\nb\nStart\n");
    test_env.run_alibi(&["verify", "fix"]).assert_status(0);
}

fn bare_repositories_leak_nothing_and_stay_tracked(test_env: &TestEnvironment) {
    test_env.run_on_host(&format!(
        "git init -q ../main; echo KEY=hunter2 >../main/.env; git -C ../main add .; git -C ../main commit -qm Secret
        git init -q -b main; {SET_GIT_IDENTITY}; git clone -q --bare ../main fixture.git; echo 1 >a; git add .; git commit -qm Start
        git init -q --bare staged.git; export GIT_DIR=$PWD/staged.git; git -C ../main --work-tree=. add .env; git read-tree --empty"
    ));
    let script = "for directory in fixture.git staged.git; do git -C $directory cat-file --batch-all-objects --batch; done | grep -ac hunter2
        echo 2 >a; git commit -qam Fix; git show --name-only --format=";
    let output = test_env
        .run_alibi(&["run", "--image", TOOLCHAIN_IMAGE, "--", "sh", "-c", script])
        .assert_status(0);
    assert_eq!(output.stdout(), "0\na\n");
}

fn subdirectory_has_git_and_corrupt_commit_loses_no_file(test_env: &TestEnvironment) {
    test_env.write_file("app/a", "1\n");
    test_env.write_file("other", "outside\n");
    test_env.run_on_host(&format!(
        "git init -q -b main; {SET_GIT_IDENTITY}; git add .; git commit -qm Start"
    ));
    let run_alibi = |arguments: &[&str]| {
        let directory = test_env.run_on_host("pwd");
        test_env
            .create_alibi_command(arguments)
            .current_dir(format!("{}/app", directory.trim_end()))
            .run_to_completion()
    };
    let script = "git status --short; echo 2 >a; git commit -qam Fix; git ls-files
        git init -q nested; cd nested; echo 1 >b; git add b; git -c user.name=a -c user.email=a@example.test commit -qm Lost
        for file in .git/objects/??/*; do rm -f $file; echo corrupt >$file; done";
    let output =
        run_alibi(&["run", "--name", "fix", "--image", TOOLCHAIN_IMAGE, "--", "sh", "-ec", script]);
    assert_eq!(output.assert_status(0).stdout(), "a\n");
    let apply_output = run_alibi(&["apply", "fix"]).assert_status(1);
    assert!(
        apply_output.stderr().contains("nested: they were not collected"),
        "{}",
        apply_output.stderr()
    );
    assert_eq!(
        test_env.run_on_host("git diff --name-only main alibi/fix/main; cat app/a app/nested/b"),
        "app/a\n2\n1\n"
    );
}
