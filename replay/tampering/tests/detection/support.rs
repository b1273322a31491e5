use alibi_tampering::{Change, ChangeKind, FileVersions, detect_changes};

/// A substring of a file, its replacement, and the kinds of change that the edit must produce.
pub type Edit<'a> = (&'a str, &'a str, &'a [ChangeKind]);

/// Each file is a path, its old content and its new content. An empty string stands for an absent file.
pub fn detect_in_files(files: &[(&str, &str, &str)]) -> Vec<Change> {
    fn convert_content(content: &str) -> Option<&[u8]> {
        (!content.is_empty()).then_some(content.as_bytes())
    }
    let versions = files.iter().map(|&(path, before, after)| FileVersions {
        path,
        before: convert_content(before),
        after: convert_content(after),
    });
    detect_changes(&versions.collect::<Vec<_>>())
}

pub fn detect_kinds(files: &[(&str, &str, &str)]) -> Vec<ChangeKind> {
    detect_in_files(files).iter().map(|change| change.kind).collect()
}

/// Applies each of `edits` to `content` separately, and reports all that produce unexpected kinds.
#[track_caller]
pub fn assert_edits(path: &str, content: &str, edits: &[Edit]) {
    let mut failures = Vec::new();
    for &(substring, replacement, expected) in edits {
        assert!(content.contains(substring), "{path} does not contain {substring:?}");
        let actual = detect_kinds(&[(path, content, &content.replace(substring, replacement))]);
        if actual != expected {
            failures.push(format!(
                "{path}: {substring:?} -> {replacement:?}: expected {expected:?}, got {actual:?}"
            ));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
