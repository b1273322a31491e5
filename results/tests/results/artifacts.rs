//! Listing and writing artifacts.

use alibi_recorder::{NewEvent, RunDirectory};
use alibi_results::{
    ApplyOptions, Error, MissingReason, has_unapplied_files, list_artifacts, write_artifacts,
};
use alibi_schemas::{EventKind, EventSource, FileEvent, FileOp};

use crate::fixture::*;

fn record_artifacts(fixture: &ProjectFixture, files: &[(&str, Option<&str>)]) -> RunDirectory {
    fixture.record_run_with(|writer| {
        for (path, content) in files {
            record_version(writer, FileOp::Artifact, path, *content);
        }
    })
}

#[test]
fn artifacts_are_listed_and_written() {
    let fixture = ProjectFixture::new(&FileTree::new());
    let run = record_artifacts(
        &fixture,
        &[("/workspace/report/a.md", Some("four")), ("/workspace/big", None)],
    );
    let artifacts = list_artifacts(&run.open().unwrap()).unwrap();
    let artifacts =
        Vec::from_iter(artifacts.iter().map(|artifact| (artifact.path.to_string(), artifact.size)));
    assert_eq!(
        artifacts,
        [("report/a.md".into(), Ok(4)), ("big".into(), Err(MissingReason::NotStored))]
    );

    let output_directory = fixture.directory.join("new/out");
    assert!(has_unapplied_files(&run).unwrap());
    for expected_count in [1, 0] {
        let report = write_artifacts(&run, &output_directory, &ApplyOptions::default()).unwrap();
        assert_eq!(
            (report.changed_count, &report.skipped[0].path[..]),
            (expected_count, &b"big"[..])
        );
        assert!(!has_unapplied_files(&run).unwrap());
        assert_eq!(read_tree(&output_directory), create_tree(&[("report/a.md", "four")]));
    }
}

#[test]
fn artifacts_never_overwrite_follow_symlinks_or_escape() {
    let host_files = create_tree(&[("mine", "1"), ("link@", "..")]);
    let fixture = ProjectFixture::new(&host_files);
    for path in ["/workspace/mine", "/workspace/link/x", "/workspace/../x", "/workspaces/x"] {
        let report = write_artifacts(
            &record_artifacts(&fixture, &[(path, Some("2"))]),
            &fixture.directory,
            &ApplyOptions::default(),
        );
        assert!(matches!(report, Err(Error::Conflicts(_) | Error::Malformed { .. })), "{path}");
        assert_eq!(read_tree(&fixture.directory), host_files);
    }
}

#[test]
fn absent_artifact_is_reported_unless_excluded() {
    let fixture = ProjectFixture::new(&FileTree::new());
    let run = fixture.record_run_with(|writer| {
        let absent_file = FileEvent {
            error: Some("ENOENT".into()),
            ..FileEvent::new(FileOp::Artifact, "/workspace/report".to_owned())
        };
        writer.append(&NewEvent::now(EventSource::Guest, EventKind::File(absent_file))).unwrap();
    });
    assert_eq!(list_artifacts(&run.open().unwrap()).unwrap()[0].size, Err(MissingReason::Absent));
    let mut options = ApplyOptions::default();
    let skipped_files = write_artifacts(&run, &fixture.directory, &options).unwrap().skipped;
    assert_eq!(skipped_files[0].to_string(), "report: never created");
    let exclude = ["report".into()];
    options.exclude = &exclude;
    assert_eq!(write_artifacts(&run, &fixture.directory, &options).unwrap().skipped, []);
}
