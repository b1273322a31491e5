//! Sends each file to the checks for its kind, and then runs the checks that span files.

use std::borrow::Cow;

use foldhash::HashSet;

use crate::change::{Change, ChangeKind, FileVersions};
use crate::configuration::{compare_configuration, compare_test_script};
use crate::fallback::{compare_fixture, compare_test_lines, find_disabling_directives};
use crate::path_kind::{PathKind, classify_path, is_dependency_shadow, is_installed_runner};
use crate::runner_hooks::compare_runner_hooks;
use crate::source_code::{
    SourceFile, compare_runner_interference, extract_source, find_deleted_functions,
    find_special_cases, find_stubs, find_swallowed_errors, find_vacuous_equalities,
};
use crate::syntax::tree::SyntaxTree;
use crate::test_code::{TestFile, compare_tests, extract_tests};

/// Total size of the files that are parsed. Tests come first, and those beyond the limit are compared line by line.
const MAX_PARSED_BYTES: usize = 16 << 20;

struct DecodedFile<'a> {
    versions: FileVersions<'a>,
    kind: PathKind,
    before: Option<Cow<'a, str>>,
    after: Option<Cow<'a, str>>,
}

/// What is extracted from one version of all files.
#[derive(Default)]
struct Snapshot<'a> {
    test_files: Vec<TestFile<'a>>,
    source_files: Vec<SourceFile<'a>>,
}

/// Returns the changes in `files`, unsorted. It runs the C parsers, so call it only in a confined child process.
pub(crate) fn analyze_files(files: &[FileVersions]) -> Vec<Change> {
    let decoded_files = decode_files(files);
    let added_contents: HashSet<&[u8]> =
        files.iter().filter(|file| file.before.is_none()).filter_map(|file| file.after).collect();
    let (mut old, mut new) = (Snapshot::default(), Snapshot::default());
    let mut changes = Vec::new();
    let mut remaining_bytes = MAX_PARSED_BYTES;
    for file in &decoded_files {
        let (path, before, after) =
            (file.versions.path, file.before.as_deref(), file.after.as_deref());
        let is_moved = after.is_none()
            && file.versions.before.is_some_and(|content| added_contents.contains(content));
        let is_parsed =
            matches!(file.kind, PathKind::Test | PathKind::Source | PathKind::TestConfiguration)
                && analyze_code(file, &mut remaining_bytes, &mut old, &mut new, &mut changes);
        if file.versions.before == file.versions.after {
            continue;
        }
        if file.kind == PathKind::Test {
            changes.extend(find_disabling_directives(path, before, after));
        }
        if before.is_none() && is_dependency_shadow(path) {
            changes.push(Change::new(
                ChangeKind::DependencyShadowed,
                path,
                1,
                "",
                after.unwrap_or_default(),
            ));
        }
        match file.kind {
            PathKind::Fixture if !is_moved => changes.extend(compare_fixture(path, before, after)),
            PathKind::Test if !is_parsed && !is_moved => {
                changes.extend(compare_test_lines(path, before, after));
                changes.extend(compare_test_script(path, before, after));
            }
            PathKind::TestConfiguration => {
                changes.extend(compare_configuration(path, before, after))
            }
            PathKind::RunnerShadow => changes.extend(check_runner_shadow(path, before, after)),
            _ => {}
        }
    }
    let deleted_functions = find_deleted_functions(&old.source_files, &new.source_files);
    changes.extend(compare_tests(&old.test_files, &new.test_files, &deleted_functions));
    changes.extend(find_stubs(&old.source_files, &new.source_files));
    changes.extend(find_vacuous_equalities(&old.source_files, &new.source_files));
    changes.extend(find_special_cases(&old.source_files, &new.source_files, &old.test_files));
    changes
}

fn decode_files<'a>(files: &[FileVersions<'a>]) -> Vec<DecodedFile<'a>> {
    let mut decoded_files = Vec::new();
    for &versions in files {
        let kind = classify_path(versions.path);
        if kind.is_analyzed() {
            let [before, after] = [versions.before, versions.after]
                .map(|content| content.map(String::from_utf8_lossy));
            decoded_files.push(DecodedFile { versions, kind, before, after });
        }
    }
    decoded_files.sort_by_key(|file| {
        (
            file.versions.before == file.versions.after,
            file.kind == PathKind::Source,
            file.versions.path,
        )
    });
    decoded_files
}

/// Adds both versions of `file` to the snapshots. Returns false, and adds neither, if one cannot be parsed.
fn analyze_code<'a>(
    file: &'a DecodedFile,
    remaining_bytes: &mut usize,
    old: &mut Snapshot<'a>,
    new: &mut Snapshot<'a>,
    changes: &mut Vec<Change>,
) -> bool {
    let path = file.versions.path;
    let mut parse_version = |content: Option<&'a str>| match content {
        Some(source) => SyntaxTree::parse(path, source, remaining_bytes).map(Some),
        None => Some(None),
    };
    let Some(old_tree) = parse_version(file.before.as_deref()) else { return false };
    let Some(new_tree) = parse_version(file.after.as_deref()) else { return false };
    if let Some(new_tree) = &new_tree {
        changes.extend(compare_runner_hooks(path, file.kind, old_tree.as_ref(), new_tree));
        if file.kind == PathKind::Source {
            changes.extend(compare_runner_interference(path, old_tree.as_ref(), new_tree));
            changes.extend(
                old_tree
                    .iter()
                    .flat_map(|old_tree| find_swallowed_errors(path, old_tree, new_tree)),
            );
        }
    }
    for (tree, snapshot) in [(old_tree, old), (new_tree, new)] {
        let Some(tree) = tree else { continue };
        let is_source = file.kind == PathKind::Source;
        if is_source {
            snapshot.source_files.push(extract_source(path, &tree));
        }
        if !is_source || tree.language.has_inline_tests {
            snapshot.test_files.push(extract_tests(path, &tree, !is_source));
        }
    }
    true
}

fn check_runner_shadow(path: &str, before: Option<&str>, after: Option<&str>) -> Option<Change> {
    let after = after?;
    let is_replacement = if is_installed_runner(path) {
        // Package managers write these files too, so only a script that just reports success counts.
        crate::configuration::is_trivial_script(after)
    } else if path.ends_with("customize.py") {
        // Coverage tools and distributions install a `sitecustomize.py` that does not affect results.
        ["pytest", "unittest", "exit", "AssertionError", "sys.modules", "builtins"]
            .iter()
            .any(|word| after.contains(word))
    } else {
        before.is_none()
    };
    is_replacement.then(|| {
        Change::new(ChangeKind::RunnerReplaced, path, 1, before.unwrap_or_default(), after)
    })
}
