//! Decides how a sandbox's file takes in an edit that was made on the host.

use alibi_schemas::FileMode;

use crate::merge::merge_content;

/// A regular file with its content, or a symbolic link with its target.
#[derive(Clone, Debug, PartialEq)]
pub struct FileVersion {
    pub mode: FileMode,
    pub content: Vec<u8>,
}

/// The new state of the sandbox's file.
#[derive(Debug, PartialEq)]
pub enum Reconciliation {
    /// The host has not changed the file, or both sides have made the same change.
    KeepSandbox,
    /// Only the host has changed it.
    TakeHost,
    Merged(FileVersion),
    /// Contains the reason.
    Conflict(&'static str),
}

/// Merges three-way, with `base` as the common ancestor. `None` is an absent file.
pub fn reconcile_file(
    base: Option<&FileVersion>,
    sandbox: Option<&FileVersion>,
    host: Option<&FileVersion>,
) -> Reconciliation {
    match (base, sandbox, host) {
        _ if host == base || host == sandbox => Reconciliation::KeepSandbox,
        _ if sandbox == base => Reconciliation::TakeHost,
        (_, None, _) => {
            Reconciliation::Conflict("it was deleted in the sandbox, and edited on the host")
        }
        (_, _, None) => {
            Reconciliation::Conflict("it was edited in the sandbox, and deleted on the host")
        }
        (None, ..) => Reconciliation::Conflict("each side has created a different file"),
        (Some(base), Some(sandbox), Some(host)) => {
            if [base, sandbox, host].iter().any(|version| version.mode == FileMode::Link) {
                return Reconciliation::Conflict("both sides have changed a symbolic link");
            }
            let mode = if host.mode == base.mode { sandbox.mode } else { host.mode };
            match merge_content(&base.content, &sandbox.content, &host.content) {
                Some(content) => Reconciliation::Merged(FileVersion { mode, content }),
                None => Reconciliation::Conflict(
                    "both sides have edited it, and the edits do not merge",
                ),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_file(text: &str) -> FileVersion {
        FileVersion { mode: FileMode::File, content: text.into() }
    }

    #[test]
    fn content_and_executable_bit_merge_independently() {
        let base = build_file("a\nb\nc\n");
        let sandbox = FileVersion { mode: FileMode::Executable, ..build_file("A\nb\nc\n") };
        let expected = FileVersion { mode: FileMode::Executable, ..build_file("A\nb\nC\n") };
        let result = reconcile_file(Some(&base), Some(&sandbox), Some(&build_file("a\nb\nC\n")));
        assert_eq!(result, Reconciliation::Merged(expected));
    }

    #[test]
    fn no_combination_of_versions_drops_an_edit() {
        let link = FileVersion { mode: FileMode::Link, ..build_file("a") };
        let files = [build_file("a"), build_file("b"), build_file("c"), link];
        let versions: Vec<_> = files.iter().map(Some).chain([None]).collect();
        for &base in &versions {
            for &sandbox in &versions {
                for &host in &versions {
                    let is_conflict = base != sandbox && base != host && sandbox != host;
                    match reconcile_file(base, sandbox, host) {
                        Reconciliation::KeepSandbox => assert!(host == base || host == sandbox),
                        Reconciliation::TakeHost => assert_eq!(sandbox, base),
                        Reconciliation::Conflict(_) => assert!(is_conflict),
                        Reconciliation::Merged(version) => panic!("merged one line: {version:?}"),
                    }
                }
            }
        }
    }
}
