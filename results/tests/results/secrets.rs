//! The run began from files whose secrets were masked, scrubbed or omitted.

use std::path::Path;

use alibi_results::{ApplyOptions, ChangeSet, NoticeKind, SkipReason};
use alibi_schemas::OmittedPath;
use alibi_secrets::{ScreeningResult, mask_tokens, screen_file};

use crate::fixture::*;

type FileList<'left> = &'left [(&'left str, &'left str)];

/// `TOKEN` in a file becomes a token, and `PLACEHOLDER` its placeholder.
fn expand_tree(files: FileList) -> FileTree {
    let token = format!("ghp_{}", "a1B2".repeat(9));
    let placeholder = String::from_utf8(mask_tokens(token.as_bytes()).into()).unwrap();
    let mut files = create_tree(files);
    for (_, content) in files.values_mut() {
        let text = String::from_utf8_lossy(content).replace("TOKEN", &token);
        *content = text.replace("PLACEHOLDER", &placeholder).into();
    }
    files
}

/// Creates a project with the `host` files, and a run that changes their screened copies to
/// `after`.
fn create_fixture(host: FileList, after: FileList) -> ProjectFixture {
    let mut fixture = ProjectFixture::new(&expand_tree(host));
    let mut before = FileTree::new();
    for (name, (mode, content)) in expand_tree(host) {
        let path = String::from_utf8(name.clone()).unwrap();
        let (content, reason) = match screen_file(Path::new(&path), &content) {
            ScreeningResult::Copied => (Some(content), None),
            ScreeningResult::Masked(masked) => (Some(masked), None),
            ScreeningResult::Sanitized(scrubbed) => (Some(scrubbed), Some(OmittedPath::SCRUBBED)),
            ScreeningResult::Excluded => (None, Some(OmittedPath::CREDENTIAL)),
        };
        if let Some(content) = content {
            before.insert(name, (mode, content));
        }
        if let Some(reason) = reason {
            fixture.omitted_paths.push(OmittedPath { path, reason: reason.into() });
        }
    }
    fixture.record_run(&before, &expand_tree(after));
    fixture
}

#[track_caller]
fn assert_applies_twice(host: FileList, after: FileList, expected: FileList) {
    let fixture = create_fixture(host, after);
    assert_eq!(fixture.apply_last_run().unwrap().skipped, []);
    let to_text = |tree: FileTree| {
        Vec::from_iter(
            tree.into_iter().map(|(name, (_, content))| [name, content].map(String::from_utf8)),
        )
    };
    assert_eq!(to_text(read_tree(&fixture.directory)), to_text(expand_tree(expected)));
    assert_eq!(fixture.apply_last_run().unwrap().changed_count, 0);
}

#[test]
fn a_token_survives_an_edit_to_its_line_a_rename_and_a_move() {
    let host = [("a.py", "x = 1\nkey = 'TOKEN'\ny = 2\n")];
    for after in [
        &[("a.py", "x = 3\nKEY = \"PLACEHOLDER\"  # moved\nz = 4\n")][..],
        &[("b.py", "x = 1\nkey = 'PLACEHOLDER'\ny = 3\n")],
        &[("a.py", "x = 1\ny = 2\n"), ("keys.py", "key = 'PLACEHOLDER'\n")],
        &[("other.py", "completely\ndifferent('PLACEHOLDER')\n")],
    ] {
        let restored_contents =
            Vec::from_iter(after.iter().map(|(_, text)| text.replace("PLACEHOLDER", "TOKEN")));
        let expected = Vec::from_iter(
            after.iter().zip(&restored_contents).map(|((name, _), text)| (*name, &**text)),
        );
        assert_applies_twice(&host, after, &expected);
    }
}

#[test]
fn token_written_by_the_run_is_applied_unmodified() {
    let test_line = format!("fixture = 'ghp_{}'\n", "c3D4".repeat(9));
    let after = format!("key = 'PLACEHOLDER'\n{test_line}");
    let expected = format!("key = 'TOKEN'\n{test_line}");
    assert_applies_twice(
        &[("a.py", "key = 'TOKEN'\n")],
        &[("a.py", &after)],
        &[("a.py", &expected)],
    );
}

#[test]
fn a_copied_placeholder_does_not_become_the_token() {
    let after = [("a.py", "key = 'PLACEHOLDER'\nx = 1\n"), ("README", "PLACEHOLDER\n")];
    let fixture = create_fixture(&[("a.py", "key = 'TOKEN'\n")], &after);
    assert_eq!(fixture.apply_last_run().unwrap().notices[0].kind, NoticeKind::Placeholder);
    assert_eq!(
        read_tree(&fixture.directory),
        expand_tree(&[("a.py", "key = 'TOKEN'\nx = 1\n"), after[1]])
    );
}

#[test]
fn scrubbed_lines_survive_any_edit() {
    let host =
        [(".npmrc", "//r.test/:_authToken=hunter2\nregistry=https://me:pw@r.test/a\nfund=true\n")];
    for (after, expected) in [
        (
            "\nregistry=https://r.test/a\nfund=false\n",
            "//r.test/:_authToken=hunter2\nregistry=https://me:pw@r.test/a\nfund=false\n",
        ),
        (
            "audit=false\nregistry=https://r.test/b\n",
            "//r.test/:_authToken=hunter2\naudit=false\nregistry=https://me:pw@r.test/b\n",
        ),
        (
            "\nregistry=https://r.test.example/a\nfund=true\n",
            "//r.test/:_authToken=hunter2\n# before alibi apply: registry=https://me:pw@r.test/a\n\
             registry=https://r.test.example/a\nfund=true\n",
        ),
        (
            "\nregistry=https://r.test/a\nfund=true\n//s.test/:_authToken=agent\n",
            "//r.test/:_authToken=hunter2\nregistry=https://me:pw@r.test/a\nfund=true\n//s.test/:_authToken=agent\n",
        ),
    ] {
        assert_applies_twice(&host, &[(".npmrc", after)], &[(".npmrc", expected)]);
    }
    let moved_files = [("web/.npmrc", "\nregistry=https://r.test/a\nfund=true\n")];
    assert_applies_twice(&host, &moved_files, &[("web/.npmrc", host[0].1)]);
}

#[test]
fn a_secret_is_removed_only_on_request_and_never_for_a_placeholder() {
    let host = [
        (".env", "A=1\n"),
        (".npmrc", "_authToken=hunter2\n"),
        ("edited.py", "key = 'TOKEN'\n"),
        ("mangled.py", "key = 'TOKEN' # x\n"),
        ("moved", "to .env\n"),
    ];
    let mangled_file = ("mangled.py", "key = 'MASKED_0123456789abcdef'\n");
    let fixture = create_fixture(
        &host,
        &[(".env", "to .env\n"), ("edited.py", "key = None\n"), mangled_file, ("new", "")],
    );
    let mut skipped_files = fixture.apply_last_run().unwrap().skipped;
    skipped_files.sort_by(|left, right| left.path.cmp(&right.path));
    use SkipReason::{Dependent, PlaceholderOverToken, RemovesSecret, SecretFile};
    assert_eq!(
        Vec::from_iter(skipped_files.into_iter().map(|file| file.reason)),
        [SecretFile, RemovesSecret, RemovesSecret, PlaceholderOverToken, Dependent]
    );
    assert_eq!(read_tree(&fixture.directory), expand_tree(&[&host[..], &[("new", "")]].concat()));

    fixture
        .apply_with_options(ApplyOptions { removes_secrets: true, ..Default::default() })
        .unwrap();
    let expected = [host[0], ("edited.py", "key = None\n"), host[3], host[4], ("new", "")];
    assert_eq!(read_tree(&fixture.directory), expand_tree(&expected));
}

#[test]
fn git_applies_edits_near_a_secret_and_rejects_an_edit_to_its_line() {
    let host = [("a.py", "1\n2\nkey = 'TOKEN'\n3\n4\n"), (".npmrc", "_authToken=hunter2\na=1\n")];
    let fixture = create_fixture(
        &host,
        &[("a.py", "0\n2\nkey = 'PLACEHOLDER'\n5\n4\n"), (".npmrc", "\na=1\nb=2\n")],
    );
    let count_conflicts = |fixture: &ProjectFixture| {
        ChangeSet::read(&fixture.find_last_run().open().unwrap(), &[])
            .unwrap()
            .list_secret_conflicts()
            .unwrap()
            .len()
    };
    assert_eq!(count_conflicts(&fixture), 0);
    fixture.run_git_apply(&fixture.directory, &[]).unwrap();
    let expected =
        [("a.py", "0\n2\nkey = 'TOKEN'\n5\n4\n"), (".npmrc", "_authToken=hunter2\na=1\nb=2\n")];
    assert_eq!(read_tree(&fixture.directory), expand_tree(&expected));

    let fixture = create_fixture(&host[..1], &[("a.py", "1\n2\nKEY = 'PLACEHOLDER'\n3\n4\n")]);
    assert_eq!(count_conflicts(&fixture), 1);
    fixture.run_git_apply(&fixture.directory, &[]).unwrap_err();
    assert_eq!(read_tree(&fixture.directory), expand_tree(&host[..1]));
}
