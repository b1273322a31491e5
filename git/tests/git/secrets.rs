//! No secret is readable through git, and imported commits have the secrets restored.

use std::fmt::Write;

use crate::fixture::GitFixture;

/// Commands that must work, and leave the working tree clean.
const WORKFLOW_SCRIPT: &str = "git fsck; git log -p --all >/dev/null; echo 9 >a; git stash -q; git stash pop -q; git commit -qam Edit
    git gc -q --prune=now; git fsck; git checkout -q HEAD~2; git checkout -q -; git status --short; git diff HEAD";

#[test]
fn secret_file_is_unreadable_by_every_route() {
    for packing in ["", "git gc -q", "git repack -qad; commit .env PASSWORD=hunter5"] {
        let fixture = GitFixture::new(&format!(
            r#"commit .env "$(seq 200) PASSWORD=hunter1"; cp .env copy.txt; git add .; git commit -qm Copy; git rm -q copy.txt
            commit .env "$(seq 200) PASSWORD=hunter2"; commit .ssh/config hunter2; commit .docker/config.json hunter2x
            echo hunter3 >.env; git stash -q; echo hunter4 >.env; git add .env; git reset -q --hard
            commit b 1; commit b 2; {packing}"#
        ));
        let sandbox = fixture.start_sandbox("main");
        sandbox.assert_unreadable("hunter");
        sandbox.assert_same_output("git status --short; git log --format=%H");
        assert_eq!(sandbox.run_script(WORKFLOW_SCRIPT), "");
        assert_eq!(sandbox.import_branches(), ["alibi/run/main"]);
        assert_eq!(fixture.run_script("main", "git diff --name-only main alibi/run/main"), "a\n");
    }
}

#[test]
fn token_is_masked_in_history_and_restored_on_import() {
    let fixture = GitFixture::new(
        r#"commit src/api.py "key = '$TOKEN'"; commit src/b.py "old = '$TOKEN'"; commit b 1; git gc -q"#,
    );
    let sandbox = fixture.start_sandbox("main");
    sandbox.assert_unreadable("$TOKEN");
    assert_eq!(sandbox.run_script(WORKFLOW_SCRIPT), "");
    sandbox
        .run_script("echo 'more = 1' >>src/api.py; git mv src/b.py c.py; git commit -qam Extend");
    sandbox.import_branches();
    let script = r#"git grep -c "$TOKEN" alibi/run/main; git merge -q --ff-only alibi/run/main; tail -1 src/api.py"#;
    assert_eq!(
        fixture.run_script("main", script),
        "alibi/run/main:c.py:1\nalibi/run/main:src/api.py:1\nmore = 1\n"
    );
}

#[test]
fn uncommitted_token_is_restored_only_in_its_own_file() {
    let fixture = GitFixture::new(r#"echo "key = '$TOKEN'" >api.py"#);
    let sandbox = fixture.start_sandbox("main");
    sandbox.run_script("(echo public; cat api.py) >README; git add .; git commit -qm Add");
    sandbox.import_branches();
    assert_eq!(
        fixture.run_script("main", r#"git grep -l "$TOKEN" alibi/run/main"#),
        "alibi/run/main:api.py\n"
    );
}

#[test]
fn token_in_a_message_is_masked() {
    let fixture = GitFixture::new(
        r#"git commit -q --allow-empty -m "Use $TOKEN"; git tag -am "$TOKEN" v1; commit b 1; git commit -q --allow-empty -m "Drop $TOKEN""#,
    );
    let sandbox = fixture.start_sandbox("main");
    sandbox.assert_unreadable("$TOKEN");
    assert_eq!(sandbox.run_script(WORKFLOW_SCRIPT), "");
    sandbox.import_branches();
    assert_eq!(
        fixture.run_script("main", "git rev-parse main alibi/run/main~ | uniq | wc -l"),
        "1\n"
    );
}

#[test]
fn every_version_of_a_file_with_a_key_is_unreadable() {
    let fixture = GitFixture::new(
        r#"commit d/deploy hunter1; commit d/deploy "-----BEGIN RSA $(echo PRIVATE) KEY-----hunter2"; commit deploy other"#,
    );
    let sandbox = fixture.start_sandbox("main");
    sandbox.assert_unreadable("hunter");
    assert_eq!(sandbox.run_script("git status --short; git show HEAD:deploy"), "other\n");
}

#[test]
fn scrubbed_files_keep_their_own_credentials() {
    let fixture = GitFixture::new(
        "commit x/.npmrc _authToken=hunter1; commit x/.npmrc _authToken=hunter2; commit y/.npmrc _authToken=hunter3",
    );
    let sandbox = fixture.start_sandbox("main");
    sandbox.assert_unreadable("hunter");
    assert_eq!(sandbox.run_script("git status --short; commit x/new 1"), "");
    sandbox.import_branches();
    assert_eq!(fixture.run_script("main", "git diff --name-only main alibi/run/main"), "x/new\n");
}

#[test]
fn example_file_with_the_content_of_a_secret_is_copied() {
    let fixture = GitFixture::new(
        "commit .env.example PORT=80; cp .env.example .env; commit .gitignore .env",
    );
    let script = "git status --short; git show HEAD:.env.example; git for-each-ref refs/replace";
    assert_eq!(fixture.start_sandbox("main").run_script(script), "PORT=80\n");
}

#[test]
fn file_that_the_manifest_allows_is_unmasked_in_the_index() {
    let fixture = GitFixture::new(r#"commit allowed.txt "$TOKEN""#);
    fixture.start_sandbox("main").run_script(r#"git show HEAD:allowed.txt | grep -q "$TOKEN""#);
}

#[test]
fn secrets_are_unreadable_in_subdirectories_shared_clones_and_submodules() {
    let fixture = GitFixture::new(
        "commit app/.env hunter1; commit app/a 1; commit app/b 1; git clone -q --shared . ../clone
        git init -q ../super; cd ../super; commit a 1; git submodule -q add ../main lib; git commit -qm Add; commit b 1",
    );
    for source in ["main/app", "clone", "clone/app", "super"] {
        let sandbox = fixture.start_sandbox(source);
        sandbox.assert_unreadable("hunter");
        assert_eq!(
            sandbox.run_script("git status --short; git fsck; git log -p >/dev/null; git gc -q"),
            "",
            "{source}"
        );
    }
    let sandbox = fixture.start_sandbox("main/app");
    sandbox.run_script("commit a 2");
    sandbox.import_branches();
    assert_eq!(fixture.run_script("main", "git diff --name-only main alibi/run/main"), "app/a\n");
}

#[test]
fn pack_is_scanned_once() {
    let fixture = GitFixture::new("git gc -q");
    fixture.start_sandbox("main");
    fixture.run_script("main", "echo 2 >a");
    fixture.start_sandbox("main").assert_same_output("ls .git/objects/pack/*.pack");
    assert_eq!(fixture.cache_miss_count.get(), 1);
    fixture.run_script("main", "git commit -qam Edit");
    fixture.start_sandbox("main");
    assert_eq!(fixture.cache_miss_count.get(), 2);
}

/// The same commits, made on the host and in the sandbox, give the same tree.
#[test]
fn random_histories_round_trip() {
    const PATHS: [&str; 7] = ["a", "d/b", "d/e/c", "d/api.py", ".env", "d/e/x.key", "f/.env"];
    for seed in 0..4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut create_script = |paths: &[&str], count| {
            let mut script = String::new();
            for _ in 0..count {
                let path = paths[random.usize(..paths.len())];
                let text = if PATHS[..4].contains(&path) { "text" } else { "hunter" };
                writeln!(script, "mkdir -p d/e f; (seq 99; echo {text} {}) >>{path}; git add .; git commit -qm Edit", random.u32(..)).unwrap();
                script.push_str(
                    ["git repack -qd\n", "git gc -q\n"].get(random.usize(..8)).unwrap_or(&""),
                );
            }
            script
        };
        let fixture = GitFixture::new(&format!(
            "commit d/api.py \"'$TOKEN'\"\n{}",
            create_script(&PATHS, 12)
        ));
        let sandbox = fixture.start_sandbox("main");
        sandbox.assert_unreadable("hunter");
        sandbox.assert_unreadable("$TOKEN");
        let edits = create_script(&PATHS[..4], 4);
        sandbox.run_script(&format!("git fsck; {edits}"));
        sandbox.import_branches();
        assert_eq!(
            fixture.run_script("main", &format!("{edits}git diff main alibi/run/main")),
            "",
            "seed {seed}"
        );
    }
}
