//! Git works in the copy of each kind of checkout.

use alibi_git::Error;

use crate::fixture::GitFixture;

const STATE_SCRIPT: &str =
    "git status --short --branch; git log --format='%H %s'; git stash list; git diff HEAD";

/// Edits the checkout at `source`, compares git's view on both sides, and imports a commit.
fn assert_round_trip(fixture: &GitFixture, source: &str) {
    fixture.run_script(source, "echo stashed >>a; git stash -q; echo edited >>a; echo 1 >staged; git add staged; echo 1 >new");
    let sandbox = fixture.start_sandbox(source);
    sandbox.assert_same_output(STATE_SCRIPT);
    let id = sandbox.run_script(
        "git checkout -qb fix; git commit -qam Fix; git fsck; git gc -q; git rev-parse HEAD",
    );
    assert_eq!(sandbox.import_branches(), ["alibi/run/fix"]);
    assert_eq!(fixture.run_script(source, "git rev-parse alibi/run/fix"), id);
}

#[test]
fn plain_repository_works() {
    assert_round_trip(&GitFixture::new("git gc -q; commit b 2"), "main");
}

#[test]
fn linked_worktree_works() {
    assert_round_trip(&GitFixture::new("git worktree add -q ../linked; commit b 2"), "linked");
}

#[test]
fn moved_worktree_of_a_bare_repository_works() {
    let script = "git clone -q --bare . ../bare; git -C ../bare worktree add -q ../linked; mv ../linked ../moved";
    let fixture = GitFixture::new(script);
    fixture.start_sandbox("moved").assert_same_output(STATE_SCRIPT);
}

#[test]
fn separate_git_directory_works() {
    let fixture =
        GitFixture::new("commit b 2; git clone -q --separate-git-dir ../store . ../clone");
    assert_round_trip(&fixture, "clone");
}

#[test]
fn submodule_and_superproject_work() {
    let fixture = GitFixture::new(
        "git init -q ../super; cd ../super; commit a 1; git submodule -q add ../main lib; git commit -qm Add",
    );
    assert_round_trip(&fixture, "super/lib");
    fixture
        .start_sandbox("super")
        .assert_same_output("git status --short; git submodule status; git -C lib log");
}

#[test]
fn shared_clone_works_and_gets_only_reachable_objects() {
    let fixture = GitFixture::new(
        "commit b 2; git clone -q --shared . ../clone; commit b unrelated; git gc -q; cd ../clone; commit c 3",
    );
    fixture.start_sandbox("clone").assert_unreadable("unrelated");
    assert_round_trip(&fixture, "clone");
}

#[test]
fn reference_clone_works() {
    assert_round_trip(&GitFixture::new("git clone -q --reference . file://$PWD ../clone"), "clone");
}

#[test]
fn shallow_clone_works() {
    assert_round_trip(
        &GitFixture::new("commit b 2; git clone -q --depth 1 file://$PWD ../clone"),
        "clone",
    );
}

#[test]
fn partial_sparse_clone_works() {
    let fixture = GitFixture::new(
        "commit far/b 2; commit a 3; git config uploadpack.allowFilter true
        git clone -q --filter=blob:none --sparse file://$PWD ../clone; cd ../clone
        git sparse-checkout set --sparse-index; git remote set-url origin /absent",
    );
    assert_round_trip(&fixture, "clone");
}

#[test]
fn split_index_works() {
    let script = "git config core.splitIndex true; git config index.version 4; commit b 2; echo 1 >c; git add -N c";
    let fixture = GitFixture::new(script);
    fixture.start_sandbox("main").assert_same_output(STATE_SCRIPT);
}

#[test]
fn sha256_works() {
    assert_round_trip(
        &GitFixture::with_init_options("--object-format=sha256", "git gc -q"),
        "main",
    );
}

#[test]
fn reftable_works() {
    for format in ["sha1", "sha256"] {
        let options = format!("--ref-format=reftable --object-format={format}");
        let script =
            "for n in $(seq 600); do echo create refs/heads/b$n HEAD; done | git update-ref --stdin
            git tag -am Tag v1; git branch -qD b7; git worktree add -q ../linked";
        let fixture = GitFixture::with_init_options(&options, script);
        assert_round_trip(&fixture, "linked");
        fixture.start_sandbox("main").assert_same_output("git show-ref -d; git reflog --date=iso");
        fixture.run_script("main", "git pack-refs; commit b 2; git rev-parse alibi/run/fix");
    }
}

#[test]
fn unborn_branch_works() {
    let fixture = GitFixture::new("git init -q -b trunk ../empty");
    let sandbox = fixture.start_sandbox("empty");
    sandbox.assert_same_output("git status --short --branch");
    sandbox.run_script("commit a 1");
    assert_eq!(sandbox.import_branches(), ["alibi/run/trunk"]);
}

#[test]
fn merge_in_progress_can_be_finished() {
    let fixture = GitFixture::new(
        "git checkout -qb side; commit a 2; git checkout -q main; commit a 3; git merge side || true",
    );
    let sandbox = fixture.start_sandbox("main");
    sandbox.assert_same_output("git status");
    sandbox.run_script("git commit -qa --no-edit; git rev-parse HEAD^2");
}

#[test]
fn configuration_of_the_host_does_not_break_git() {
    let fixture = GitFixture::new(
        r##"mkdir ../hooks; printf '#!/bin/sh\nexit 1' >../hooks/pre-commit; chmod +x ../hooks/pre-commit
        printf '#!/bin/sh\ngit lfs post-checkout' >.git/hooks/post-checkout; chmod +x .git/hooks/*
        echo '*.log' >../ignore; printf '[user]\nname = "In #cluded"\nemail = i@example.test\n[x]\ny = private' >../included
        git config include.path $PWD/../included; git config core.excludesFile $PWD/../ignore
        git config core.hooksPath $PWD/../hooks; git config core.worktree $PWD; git config commit.gpgSign true
        git config credential.helper store; git config core.fsmonitor "touch $PWD/../ran"; echo 1 >x.log"##,
    );
    let sandbox = fixture.start_sandbox("main");
    sandbox.assert_unreadable("private");
    let script = "unset GIT_AUTHOR_NAME; git status --short; git checkout -qb fix; commit b 2; git log -1 --format=%an";
    assert_eq!(sandbox.run_script(script), "In #cluded\n");
    assert!(!fixture.resolve_path("ran").exists());
}

#[test]
fn settings_can_be_changed_and_lists_are_preserved() {
    let fixture = GitFixture::new(
        r"printf '[user]\nname = Included' >../included; git config include.path $PWD/../included
        git config user.name Local; git config gc.auto 5; git remote add origin /absent
        git config --add remote.origin.fetch +refs/pull/*:refs/pull/*",
    );
    let script = "git config user.name Agent; git config gc.auto 1; git config --get-all remote.origin.fetch";
    fixture.start_sandbox("main").assert_same_output(script);
}

#[test]
fn filtered_files_are_unchanged_without_the_filter_program() {
    let fixture = GitFixture::new(
        r#"printf '#!/bin/sh\ntr a-z A-Z' >../upper; chmod +x ../upper
        git config filter.case.clean $PWD/../upper; git config filter.case.smudge cat; git config filter.case.required true
        commit .gitattributes '*.txt filter=case'; commit b.txt lower; rm ../upper"#,
    );
    let script = "git status --short; echo longer >b.txt; git status --short; git commit -qam Edit";
    assert_eq!(fixture.start_sandbox("main").run_script(script), " M b.txt\n");
}

#[test]
fn lfs_files_work_without_git_lfs() {
    let fixture = GitFixture::new(
        r#"store() { h=$(echo $2 | sha256sum | cut -c1-64); d=.git/lfs/objects/$(echo $h | cut -c1-2)/$(echo $h | cut -c3-4)
            mkdir -p $d; echo $2 >$d/$h
            commit $1 "$(printf 'version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 6' $h)"; echo $2 >$1; }
        store big.bin large; store old.key hush1; git rm -qf old.key; commit .gitattributes '*.bin filter=lfs'
        (commit() { :; }; store diffed.p12 hush2; rm diffed.p12)
        git config filter.lfs.process 'git-lfs filter-process'; git config filter.lfs.required true"#,
    );
    let sandbox = fixture.start_sandbox("main");
    sandbox.assert_unreadable("hush1");
    sandbox.assert_unreadable("hush2");
    let script = "git add -u; git status --short; echo other >big.bin; git stash -q; cat big.bin";
    assert_eq!(sandbox.run_script(script), "large\n");
}

#[test]
fn archive_cannot_reference_another_repository() {
    let forgeries = [
        "echo gitdir: ../main/.git >.git",
        "ln -s ../main/.git .git",
        "echo gitdir: ../main/.git/worktrees/linked >.git",
        "mkdir .git; cp ../main/.git/HEAD .git; echo ../../main/.git >.git/commondir; echo $PWD/.git >.git/gitdir",
        "git init -q; echo ../../../main/.git/objects >.git/objects/info/alternates; git -C ../main rev-parse HEAD >.git/HEAD",
        "git init -q; rm -r .git/objects; ln -s ../../main/.git/objects .git; git -C ../main rev-parse HEAD >.git/HEAD",
    ];
    for forgery in forgeries {
        let fixture = GitFixture::new(&format!(
            "git worktree add -q ../linked; mkdir ../archive; cd ../archive; echo 1 >a; {forgery}"
        ));
        assert!(
            matches!(fixture.try_start_sandbox("archive"), Err(Error::ForeignRepository(_))),
            "{forgery}"
        );
    }
}

#[test]
fn files_referenced_by_an_archive_are_not_copied() {
    let fixture = GitFixture::new(
        "commit b private; git init -q ../archive; cd ../archive; commit c 1; git config core.excludesFile ../main/b
        echo ../../../main/.git/objects >.git/objects/info/alternates; ln -s ../../../main/b .git/hooks/pre-push",
    );
    fixture.start_sandbox("archive").assert_unreadable("private");
}

const MONOREPO_SCRIPT: &str = r"commit other/b outside; commit pkg/app/main.c 1; commit other/b outside2
    commit .gitignore $(echo '*.o'); printf '/pkg/app/out/\n/main.c\n!/pkg/*/keep.o\n' >>.gitignore; git commit -qam Ignore";

#[test]
fn subdirectory_shows_only_its_own_files() {
    let fixture = GitFixture::new(MONOREPO_SCRIPT);
    fixture.run_script(
        "main/pkg/app",
        "echo 2 >>main.c; mkdir out; touch x.o keep.o out/y; echo 2 >>../../a",
    );
    let sandbox = fixture.start_sandbox("main/pkg/app");
    sandbox.assert_same_output(
        "git status --short .; git log --format='%H %s' .; git diff --relative; git rev-parse HEAD",
    );
    sandbox.assert_unreadable("outside");
    sandbox.run_script("git fsck; git stash -q; git checkout -q HEAD~2; git checkout -q main; git stash pop -q; git log -p; git gc -q");
}

#[test]
fn subdirectory_commits_keep_the_rest_of_the_repository() {
    let fixture = GitFixture::new(&format!(
        "{MONOREPO_SCRIPT}; git checkout -qb side; commit other/c 1; commit pkg/app/side.c 1; git checkout -q main; commit a 2"
    ));
    let sandbox = fixture.start_sandbox("main/pkg/app");
    sandbox.run_script("git reset -q --hard; git commit -q --allow-empty -m Empty; commit main.c 2; git merge -q --no-edit side; echo 1 >u; git stash -qu");
    assert_eq!(sandbox.import_branches(), ["alibi/run/main", "alibi/run/stash-0"]);
    let script = "git diff --name-status main alibi/run/main; git rev-parse alibi/run/main~3 main | uniq | wc -l; git stash apply -q alibi/run/stash-0 >/dev/null; ls pkg/app";
    assert_eq!(
        fixture.run_script("main", script),
        "A\tother/c\nM\tpkg/app/main.c\nA\tpkg/app/side.c\n1\nmain.c\nu\n"
    );
}

#[test]
fn project_that_was_moved_into_the_subdirectory_works() {
    let fixture = GitFixture::new("mkdir app; git mv a app; git commit -qm Move");
    assert_eq!(
        fixture
            .start_sandbox("main/app")
            .run_script("git status --short; git ls-tree --name-only HEAD"),
        "a\n"
    );
}

#[test]
fn ignored_subdirectory_gets_no_repository() {
    let fixture = GitFixture::new("commit .gitignore /build/; mkdir -p build/x");
    assert!(!fixture.start_sandbox("main/build/x").directory.join(".git").exists());
}
