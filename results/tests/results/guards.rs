//! `apply` rejects changes that could write outside the target directory or lose the user's work.

use std::fs;
use std::os::unix::fs::MetadataExt;

use alibi_results::{ApplyOptions, ConflictReason, Error, NoticeKind, apply_run};
use alibi_schemas::{FileMode, FileState};

use crate::fixture::*;

type FileList<'a> = &'a [(&'a str, &'a str)];

/// Returns the error from applying a run from `before` to `after` to a directory with `host_files`.
/// Asserts that nothing was written, not even a valid file that it adds to the run.
fn get_apply_error(before: FileList, after: FileList, host_files: FileList) -> Error {
    let fixture = ProjectFixture::new(&create_tree(host_files));
    let outside_path = fixture.root.path().join("outside");
    write_tree(&outside_path, &create_tree(&[("x", "1")]));
    fixture.record_run(&create_tree(before), &create_tree(&[after, &[("0-valid", "")]].concat()));
    let error = fixture.apply_last_run().unwrap_err();
    assert_eq!(read_tree(&fixture.directory), create_tree(host_files));
    assert_eq!(read_tree(&outside_path), create_tree(&[("x", "1")]));
    error
}

fn list_conflict_reasons(
    before: FileList,
    after: FileList,
    host_files: FileList,
) -> Vec<ConflictReason> {
    match get_apply_error(before, after, host_files) {
        Error::Conflicts(conflicts) => {
            conflicts.into_iter().map(|conflict| conflict.reason).collect()
        }
        other => panic!("{other:?}"),
    }
}

#[test]
fn path_outside_the_target_directory_is_rejected() {
    for name in ["../outside/y", "a/../../outside/y", "", ".", "a//b", "a/", "a\0b"] {
        let error = get_apply_error(&[], &[(name, "2")], &[]);
        assert!(matches!(error, Error::Malformed { .. }), "{name}: {error}");
    }
    let fixture = ProjectFixture::new(&FileTree::new());
    fixture.record_run(
        &FileTree::new(),
        &create_tree(&[(fixture.root.path().join("y").to_str().unwrap(), "2")]),
    );
    assert!(matches!(
        fixture.apply_last_run(),
        Err(Error::Malformed { reason: "is absolute", .. })
    ));
}

#[test]
fn paths_inside_git_are_withheld_from_apply_and_patch() {
    let names = [
        ".git/config",
        "a/.GiT/hooks/x",
        "b/.git",
        ".git. /x",
        "GIT~1/x",
        ".g\u{200c}it/x",
        ".git::$INDEX_ALLOCATION/x",
        "c\\.git\\x",
        ".gitmodules@",
    ];
    let fixture = ProjectFixture::new(&FileTree::new());
    let ordinary_files = [(".gitignore", "1"), ("d.git/x", "2")];
    fixture.record_run(
        &FileTree::new(),
        &create_tree(&[&names.map(|name| (name, "x"))[..], &ordinary_files].concat()),
    );
    assert_eq!(fixture.apply_last_run().unwrap().withheld.len(), names.len());
    assert_eq!(read_tree(&fixture.directory), create_tree(&ordinary_files));
    fixture.run_git_apply(&fixture.directory, &["--reverse"]).unwrap();
    assert_eq!(read_tree(&fixture.directory), FileTree::new());

    let hooks = fixture.directory.join(".git/hooks");
    fs::create_dir_all(&hooks).unwrap();
    let apply_result = fixture
        .apply_with_options(ApplyOptions { target_directory: Some(&hooks), ..Default::default() });
    assert!(matches!(apply_result, Err(Error::InsideGit(_))));
}

#[test]
fn existing_symlink_is_never_followed() {
    let link = [("d@", "../outside")];
    let expected_reasons = [ConflictReason::NotADirectory("d".into())];
    assert_eq!(list_conflict_reasons(&[], &[("d/y", "2")], &link), expected_reasons);
    assert_eq!(list_conflict_reasons(&[("d/x", "1")], &[], &link), expected_reasons);
    assert_eq!(
        list_conflict_reasons(&[], &[("d/y", "2")], &[("d@", "e"), ("e/x", "")]),
        expected_reasons
    );
    assert_eq!(
        list_conflict_reasons(&[("x", "1")], &[("x", "2")], &[("x@", "../outside/x")]),
        [ConflictReason::Changed]
    );
}

#[test]
fn symlink_created_by_the_run_is_never_followed() {
    let error = get_apply_error(&[], &[("d@", "../outside"), ("d/y", "2")], &[]);
    assert!(matches!(error, Error::Malformed { .. }));
}

#[test]
fn invalid_symlink_target_is_rejected() {
    for link_target in ["", "a\0b", &"n".repeat(5000)] {
        assert!(matches!(
            get_apply_error(&[], &[("l@", link_target)], &[]),
            Error::Malformed { .. }
        ));
    }
}

#[test]
fn two_different_changes_of_one_path_are_rejected() {
    let fixture = ProjectFixture::new(&FileTree::new());
    fixture.record_run_with(|writer| {
        let hash = Some(writer.store_content(b"x").unwrap());
        for mode in [FileMode::File, FileMode::Link] {
            record_change(writer, b"x", [None, Some(FileState { mode, hash: hash.clone() })]);
        }
    });
    assert!(matches!(fixture.apply_last_run(), Err(Error::Malformed { .. })));
}

#[test]
fn each_overlapping_user_change_is_a_conflict() {
    use ConflictReason::{Changed, Deleted, Occupied};
    let before = [("a", "1"), ("b", "1"), ("c", "1"), ("e/x", "1")];
    let after = [("a", "2"), ("c", "2"), ("d", "2"), ("e", "2")];
    let host_files = [("a", "3"), ("b", "3"), ("d", "3"), ("e/x", "1"), ("e/mine", "3")];
    assert_eq!(
        list_conflict_reasons(&before, &after, &host_files),
        [Changed, Changed, Deleted, Occupied, Occupied]
    );
}

#[test]
fn bare_repository_is_not_created_completed_or_modified() {
    let git_files = [("r/HEAD", "ref: refs/heads/x"), ("r/objects/k", ""), ("r/refs/k", "")];
    let expected = ConflictReason::GitDirectory("r".into());
    let config = ("r/config", "[core]");
    assert_eq!(
        list_conflict_reasons(&[], &[&git_files[..], &[config]].concat(), &[]),
        vec![expected.clone(); 4]
    );
    assert_eq!(
        list_conflict_reasons(&[], &git_files[..1], &git_files[1..]),
        vec![expected.clone(); 1]
    );
    assert_eq!(list_conflict_reasons(&[], &[config], &git_files), vec![expected.clone(); 1]);
    assert_eq!(
        list_conflict_reasons(&[], &[git_files[0], ("r/commondir", "..")], &[]),
        vec![expected; 2]
    );
}

#[test]
fn permissions_are_preserved_except_for_executable_bits() {
    let before = create_tree(&[("gains", "1"), ("loses*", "1"), ("private", "1"), ("set-id", "1")]);
    let after = create_tree(&[("gains*", "1"), ("loses", "1"), ("private", "2"), ("set-id", "2")]);
    let modes = [
        ("gains", 0o640, 0o750),
        ("loses", 0o770, 0o660),
        ("private", 0o400, 0o400),
        ("set-id", 0o4755, 0o755),
    ];
    let fixture = ProjectFixture::new(&before);
    for (name, initial_mode, _) in modes {
        chmod(&fixture.directory.join(name), initial_mode);
    }
    fixture.record_run(&before, &after);
    fixture.apply_last_run().unwrap();
    for (name, _, mode) in modes {
        assert_eq!(
            fs::metadata(fixture.directory.join(name)).unwrap().mode() & 0o7777,
            mode,
            "{name}"
        );
    }
}

#[test]
fn nothing_is_written_through_a_hard_link() {
    let before = create_tree(&[("content", "1"), ("mode", "1")]);
    let fixture = ProjectFixture::new(&before);
    let outside_path = fixture.root.path().join("outside");
    fs::create_dir(&outside_path).unwrap();
    for name in ["content", "mode"] {
        fs::hard_link(fixture.directory.join(name), outside_path.join(name)).unwrap();
    }
    fixture.record_run(&before, &create_tree(&[("content", "2"), ("mode*", "1")]));
    assert_eq!(fixture.apply_last_run().unwrap().changed_count, 2);
    assert_eq!(read_tree(&outside_path), before);
}

#[test]
fn a_dry_run_reports_the_same_and_writes_nothing() {
    let before = create_tree(&[("a", "1")]);
    let fixture = ProjectFixture::new(&before);
    fixture.record_run(&before, &create_tree(&[("d/b", "2")]));
    let dry_run_report =
        fixture.apply_with_options(ApplyOptions { dry_run: true, ..Default::default() }).unwrap();
    assert_eq!(read_tree(&fixture.directory), before);
    assert_eq!(dry_run_report, fixture.apply_last_run().unwrap());
}

#[test]
fn altered_or_unsealed_run_is_rejected() {
    let fixture = ProjectFixture::new(&FileTree::new());
    let run = fixture.record_run(&FileTree::new(), &create_tree(&[("a", "1")]));
    fs::write(run.path.join("content").join(blake3::hash(b"1").to_string()), "2").unwrap();
    assert!(matches!(fixture.apply_last_run(), Err(Error::NotSealed(_))));
    fs::remove_file(
        fixture.record_run(&FileTree::new(), &create_tree(&[("a", "1")])).path.join("signatures"),
    )
    .unwrap();
    assert!(matches!(fixture.apply_last_run(), Err(Error::NotSealed(_))));
    assert_eq!(read_tree(&fixture.directory), FileTree::new());
}

#[test]
fn untrusted_run_requires_an_explicit_target_directory() {
    let fixture = ProjectFixture::new(&FileTree::new());
    let run = fixture.record_run(&FileTree::new(), &create_tree(&[("a", "1")]));
    assert!(matches!(apply_run(&run, &ApplyOptions::default()), Err(Error::UntrustedSource(_))));
    apply_run(
        &run,
        &ApplyOptions { target_directory: Some(&fixture.directory), ..Default::default() },
    )
    .unwrap();
}

#[test]
fn sensitive_files_and_escaping_symlinks_get_notices() {
    let create_link_notice = |link_target: &str| Some(NoticeKind::Link(link_target.into()));
    let cases = [
        (".github/workflows/ci.yml", "", Some(NoticeKind::Ci)),
        ("sub/Jenkinsfile", "", Some(NoticeKind::Ci)),
        (".gitlab-ci.yml", "", Some(NoticeKind::Ci)),
        ("alibi.toml", "", Some(NoticeKind::Manifest)),
        ("sub/ALIBI.toml.sig", "", Some(NoticeKind::Manifest)),
        (".husky/pre-commit", "", Some(NoticeKind::Hook)),
        (".claude/settings.local.json", "", Some(NoticeKind::Settings)),
        (".vscode@", "elsewhere", Some(NoticeKind::Settings)),
        (".gitattributes", "", Some(NoticeKind::GitSettings)),
        ("d/up@", "../../x", create_link_notice("../../x")),
        ("d/by-a-link@", "top/..", create_link_notice("top/..")),
        ("absolute@", "/no/such", create_link_notice("/no/such")),
        ("hooks@", ".git/hooks", create_link_notice(".git/hooks")),
        ("d/top@", "..", None),
        (".github/CONTRIBUTING.md", "", None),
        ("src/main.rs", "", None),
    ];
    let fixture = ProjectFixture::new(&FileTree::new());
    for (name, content, expected_kind) in cases {
        fixture.record_run(&FileTree::new(), &create_tree(&[(name, content)]));
        let apply_result =
            fixture.apply_with_options(ApplyOptions { dry_run: true, ..Default::default() });
        assert_eq!(
            apply_result.unwrap().notices.pop().map(|notice| notice.kind),
            expected_kind,
            "{name}"
        );
    }
}
