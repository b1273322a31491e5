//! Commits are imported as branches, and nothing else is imported.

use alibi_git::{BranchStatus, CommitIdMap, CommitSet, Error, ImportOptions, import_commits};

use crate::fixture::GitFixture;

const CHECKSUM_SCRIPT: &str = "find .git -type f | sort | xargs sha1sum";

#[test]
fn commits_on_every_kind_of_tip_are_imported() {
    let fixture = GitFixture::new("git branch old; echo 0 >a; git stash -q");
    let sandbox = fixture.start_sandbox("main");
    sandbox.run_script(
        "git branch empty; git checkout -qb feat/x; commit a 2; git tag -am Tag v1; git commit -q --amend -m Amended
        git checkout -q --detach main; commit a 3; git checkout -q main; echo 4 >a; git stash -q
        git worktree add -q --detach ../tree; (cd ../tree; commit a 5); git checkout -qb detached/y; commit a 6
        git checkout -q --detach main; commit a 7; git config core.pager evil; touch .git/hooks/pre-push",
    );
    let abandoned_id = sandbox.run_script(
        "git reflog --format='%h %gs' --abbrev=8 | grep 'commit: ' | sed -n 3p | cut -c1-8",
    );
    let before = fixture.run_script("main", "git show-ref; cat .git/config; ls .git/hooks");
    let expected = [
        "detached/y",
        "feat/x",
        "detached-2",
        "worktree-tree",
        "stash-0",
        "tags/v1",
        &format!("detached-{}", abandoned_id.trim()),
    ];
    assert_eq!(sandbox.import_branches(), expected.map(|name| format!("alibi/run/{name}")));
    assert_eq!(
        fixture.run_script("main", "git show-ref | grep -v alibi/; cat .git/config; ls .git/hooks"),
        before
    );
}

#[test]
fn fetched_tags_are_not_imported() {
    let fixture = GitFixture::new("git clone -q . ../origin");
    let sandbox = fixture.start_sandbox("main");
    fixture.run_script("origin", "commit b 1; git tag v1; commit b 2");
    let origin = fixture.resolve_path("origin");
    sandbox.run_script(&format!(
        "git remote add origin {}; git fetch -q --tags origin; commit a 2",
        origin.display()
    ));
    assert_eq!(sandbox.import_branches(), ["alibi/run/main"]);
}

#[test]
fn dry_run_and_second_import_change_nothing() {
    let fixture = GitFixture::new("");
    let sandbox = fixture.start_sandbox("main");
    sandbox.run_script("commit a 2");
    let import = |dry_run| {
        let before = fixture.run_script("main", CHECKSUM_SCRIPT);
        let status = sandbox.import_into(&fixture.resolve_path("main"), dry_run).unwrap()[0].status;
        (status, fixture.run_script("main", CHECKSUM_SCRIPT) != before)
    };
    assert_eq!(import(true), (BranchStatus::Created, false));
    assert_eq!(import(false), (BranchStatus::Created, true));
    assert_eq!(import(false), (BranchStatus::Unchanged, false));
    fixture.run_script("main", "git checkout -q alibi/run/main; commit a 3; git pack-refs --all");
    assert_eq!(import(false), (BranchStatus::Moved, false));
}

#[test]
fn branch_of_an_earlier_run_with_the_same_name_is_unchanged() {
    let fixture = GitFixture::new("git branch alibi/run/main");
    let sandbox = fixture.start_sandbox("main");
    sandbox.run_script("commit a 2");
    assert_eq!(sandbox.import_branches(), ["alibi/0123/main"]);
    assert_eq!(sandbox.import_branches(), ["alibi/0123/main"]);
}

#[test]
fn import_into_another_clone_needs_the_base_commit() {
    let fixture =
        GitFixture::new("git clone -q . ../behind; commit b 2; git clone -q . ../current");
    let sandbox = fixture.start_sandbox("main");
    sandbox.run_script("commit a 2");
    assert_eq!(sandbox.import_into(&fixture.resolve_path("current"), false).unwrap().len(), 1);
    assert!(matches!(
        sandbox.import_into(&fixture.resolve_path("behind"), false),
        Err(Error::MissingObject(_))
    ));
}

#[test]
fn repository_that_the_sandbox_created_is_imported() {
    for options in ["", "--ref-format=reftable"] {
        let fixture = GitFixture::new("mkdir ../plain");
        let sandbox = fixture.start_sandbox("plain");
        sandbox.run_script(&format!(
            "git init -q -b new {options}; commit a 1; git clone -q . copy; git gc -q"
        ));
        assert!(sandbox.collect_commit_set("copy").unwrap().is_none());
        assert!(matches!(
            sandbox.import_into(&fixture.resolve_path("plain"), false),
            Err(Error::NotRepository(_))
        ));
        fixture.run_script("plain", "git init -q");
        assert_eq!(sandbox.import_branches(), ["alibi/run/new"]);
    }
}

#[test]
fn superproject_refers_to_the_restored_submodule_commit() {
    let fixture = GitFixture::new(
        "commit .env hunter1; git init -q -b main ../super; cd ../super; git submodule -q add ../main lib; git commit -qm Add",
    );
    let sandbox = fixture.start_sandbox("super");
    sandbox.run_script("(cd lib; commit a 2); git commit -qam Update");
    let mut commit_ids = CommitIdMap::default();
    for checkout in ["lib", ""] {
        let directory = fixture.resolve_path("super").join(checkout);
        let options = ImportOptions {
            directory: &directory,
            run_name: "run",
            run_id: "0123",
            previous_tips: &Default::default(),
            dry_run: false,
        };
        import_commits(
            &sandbox.collect_commit_set(checkout).unwrap().unwrap(),
            &options,
            &mut commit_ids,
        )
        .unwrap();
    }
    let script =
        "(git rev-parse alibi/run/main:lib; git -C lib rev-parse alibi/run/main) | uniq | wc -l";
    assert_eq!(fixture.run_script("super", script), "1\n");
}

#[test]
fn malformed_objects_import_nothing() {
    const SHELL_HELPERS: &str = r#"blob=$(echo 1 | git hash-object -w --stdin)
        raw() { for pair in $(echo $1 | sed 's/../& /g'); do printf "\\$(printf %o 0x$pair)"; done; }
        entry() { printf '%s %s\0' "$1" "$2"; raw ${3:-$blob}; }
        tree() { t=$(git hash-object -w --literally -t tree --stdin); git commit-tree -m Bad $t >.git/refs/heads/bad; }
        "#;
    let scripts = [
        "entry 40000 .git $(git rev-parse HEAD^{tree}) | tree",
        "entry 100644 .GIT | tree",
        "entry 100644 git~1 | tree",
        "entry 100644 .. | tree",
        "entry 100644 a/b | tree",
        "entry 120000 .gitmodules | tree",
        "entry 100666 x | tree",
        "(entry 100644 b; entry 100644 a) | tree",
        "(entry 100644 x; entry 100644 x) | tree",
        "entry 40000 x | tree",
        "entry 100644 x 1111111111111111111111111111111111111111 | tree",
        r#"commit .gitmodules "$(printf '[submodule "x"]\nurl = --upload-pack=evil')""#,
        r"printf 'tree %s\nauthor x\ncommitter x\n\nBad' $(git write-tree) | git hash-object -w --literally -t commit --stdin >.git/refs/heads/bad",
        r#"commit a 2; commit a 3; path() { git rev-parse $1 | sed 's|..|.git/objects/&/|'; }; cp -f $(path HEAD~:a) $(path HEAD:a)"#,
    ];
    let fixture = GitFixture::new("");
    let before = fixture.run_script("main", CHECKSUM_SCRIPT);
    for script in scripts {
        let sandbox = fixture.start_sandbox("main");
        sandbox.run_script(&format!("{SHELL_HELPERS}commit good 1; {script}"));
        assert!(sandbox.import_into(&fixture.resolve_path("main"), false).is_err(), "{script}");
    }
    assert_eq!(fixture.run_script("main", CHECKSUM_SCRIPT), before);
}

#[test]
fn corrupted_records_never_panic() {
    let fixture = GitFixture::new("commit app/.env hunter1");
    let sandbox = fixture.start_sandbox("main/app");
    sandbox.run_script("commit d/a 2");
    let record = sandbox.collect_commit_set("").unwrap().unwrap().encode();
    let directory = fixture.resolve_path("main/app");
    let options = ImportOptions {
        directory: &directory,
        run_name: "run",
        run_id: "0123",
        previous_tips: &Default::default(),
        dry_run: true,
    };
    let mut random = fastrand::Rng::with_seed(1);
    let mut rejected_count = 0;
    for _ in 0..300 {
        let mut bytes = record.clone();
        bytes[random.usize(..record.len())] ^= 1 << random.u8(..8);
        let outcome = CommitSet::decode(&bytes).and_then(|commit_set| {
            import_commits(&commit_set, &options, &mut CommitIdMap::default())
        });
        rejected_count += usize::from(outcome.is_err());
    }
    assert!(rejected_count > 150, "{rejected_count}");
}
