//! Records how git commands discard, stash and restore the session's uncommitted edits.

use std::sync::LazyLock;

use alibi_schemas::path::{is_within, resolve_path};
use regex::Regex;

use crate::git_state::Contents;
use crate::synthetic_run::{SyntheticRun, WORKSPACE, is_file_name};

/// A line of the statistics that git prints after a merge.
static MERGED_FILE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)^ ([A-Za-z0-9_][A-Za-z0-9_./-]*) +\| +[0-9]+ ").unwrap());

/// Records the files that `output` lists, if `argv` is a pull or a merge.
pub fn record_merged_files(run: &mut SyntheticRun, pid: u32, argv: &[String], output: &str) {
    let is_merge = matches!(argv, [program, subcommand, ..]
        if program == "git" && ["pull", "merge"].contains(&subcommand.as_str()));
    let statistics = output.split_once("Fast-forward").or_else(|| output.split_once("Merge made"));
    let Some((_, statistics)) = statistics.filter(|_| is_merge) else { return };
    for captures in MERGED_FILE.captures_iter(statistics) {
        let path = resolve_path(WORKSPACE, &captures[1]);
        // A pull usually brings back the session's own merged work, with the content that it wrote.
        let content = run.get_version(&path).map(String::from);
        run.declare_file(&path, None);
        run.write_file(pid, &path, content.as_deref());
        run.git.committed_contents.remove(&path);
    }
}

/// `arguments` follow `git` in a command that succeeded.
pub fn record_git_effects(run: &mut SyntheticRun, pid: u32, arguments: &[&str], cwd: &str) {
    if !run.git.has_own_history && loads_older_work(arguments) {
        record_unknown_source_edit(run, pid);
    }
    run.git.has_own_history |= match arguments {
        ["stash", "list" | "show", ..] => false,
        _ => arguments.iter().any(|word| ["commit", "stash"].contains(word)),
    };
    match arguments {
        ["commit", ..] => {
            run.git.committed_contents.clear();
            run.git.untracked_paths.clear();
        }
        ["stash", "pop" | "apply", ..] => {
            for (path, content) in run.git.stashes.pop().unwrap_or_default() {
                run.write_file(pid, &path, content.as_deref());
            }
        }
        ["stash"] | ["stash", "push" | "-q" | "-u" | "-m", ..] | ["stash", "--", ..] => {
            let names =
                arguments.iter().filter(|word| word.contains(['/', '.']) && !word.contains(' '));
            let mut roots: Vec<_> = names.map(|name| resolve_path(cwd, name)).collect();
            if roots.is_empty() {
                roots.push(WORKSPACE.into());
            }
            let stash: Contents = (run.git.committed_contents.keys())
                .filter(|path| roots.iter().any(|root| is_within(path, root)))
                .map(|path| (path.clone(), run.get_version(path).map(String::from)))
                .collect();
            revert_files(run, pid, |path| stash.contains_key(path));
            run.git.stashes.push(stash);
        }
        ["reset", options @ ..] if options.contains(&"--hard") => {
            revert_files(run, pid, |path| is_within(path, WORKSPACE));
        }
        ["checkout", "--", names @ ..]
        | ["checkout", "HEAD" | "-q", "--", names @ ..]
        | ["restore", names @ ..]
            if !names.contains(&"--staged") =>
        {
            let roots: Vec<_> = names.iter().map(|name| resolve_path(cwd, name)).collect();
            revert_files(run, pid, |path| roots.iter().any(|root| is_within(path, root)));
        }
        ["checkout", name] if is_file_name(name) => {
            revert_files(run, pid, |path| path == resolve_path(cwd, name));
        }
        _ => {}
    }
}

/// Whether `arguments` apply a stash or discard a commit, either of which rewrites at least one file.
fn loads_older_work(arguments: &[&str]) -> bool {
    match arguments {
        ["stash", "pop" | "apply", ..] => true,
        ["reset", options @ ..] => {
            options.contains(&"--hard")
                && options.iter().any(|word| word.starts_with("HEAD~") || word.starts_with("HEAD^"))
        }
        _ => false,
    }
}

/// The transcript does not name the rewritten file, so it is assumed to be code in the last runner's
/// language.
fn record_unknown_source_edit(run: &mut SyntheticRun, pid: u32) {
    let extension = match run.last_runner_name.split(' ').next() {
        Some("cargo") => "rs",
        Some("go") => "go",
        Some("pytest" | "unittest" | "ruff" | "mypy") => "py",
        _ => "js",
    };
    let path = format!("{WORKSPACE}/file_rewritten_by_git.{extension}");
    run.declare_file(&path, None);
    run.write_file(pid, &path, None);
    run.git.committed_contents.remove(&path);
}

fn revert_files(run: &mut SyntheticRun, pid: u32, is_selected: impl Fn(&str) -> bool) {
    let reverted: Vec<_> =
        run.git.committed_contents.extract_if(.., |path, _| is_selected(path)).collect();
    for (path, content) in reverted {
        run.write_file(pid, &path, content.as_deref());
        run.git.committed_contents.remove(&path);
    }
}
