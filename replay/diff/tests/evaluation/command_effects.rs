//! Records the file changes that a command's text shows.

use std::sync::LazyLock;

use alibi_schemas::path::{file_name, resolve_path};
use regex::Regex;

use crate::git_effects::record_git_effects;
use crate::script::ScriptCommand;
use crate::synthetic_run::{HOME, SyntheticRun, is_file_name};

const OUTPUT_OPTIONS: [&str; 4] = ["-o", "--out", "--output", "--outfile"];

static WRITE_CALL: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"write_text\(|[wW]riteFile|open\([^)]*, *['"][wa]b?['"]"#).unwrap()
});
static PATH_LITERAL: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?m)(?:Path\(|open\(|FileSync\(|^\s*(?:const )?\w+ ?= ?|^\w+\()['"]([\w./\[\]()@-]+\.[a-z]{1,6})['"]"#).unwrap()
});

static DOCUMENT_LITERAL: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"['"]([\w./-]+\.md)['"]"#).unwrap());

/// Returns `None` if `word` depends on a glob or an unknown variable, or names a device.
pub fn resolve_literal_path(cwd: &str, word: &str) -> Option<String> {
    let is_literal = !word.is_empty() && !word.contains(['$', '*', '{', '`', '\n']);
    (is_literal && !word.starts_with("/dev/")).then(|| resolve_path(cwd, word))
}

pub fn record_redirections(run: &mut SyntheticRun, pid: u32, command: &ScriptCommand, cwd: &str) {
    let input = command.input.as_deref().filter(|_| command.argv == ["cat"]);
    for (target, is_append) in &command.redirections {
        let Some(path) = resolve_literal_path(cwd, target) else { continue };
        let content = if *is_append {
            run.declare_file(&path, None);
            run.get_content(&path).zip(input).map(|(old, new)| format!("{old}{new}"))
        } else {
            // `git show REVISION:PATH > PATH` replaces a tracked file.
            let shows_target = command.argv.starts_with(&["git".into(), "show".into()])
                && command.argv.last().is_some_and(|word| word.ends_with(&format!(":{target}")));
            if shows_target {
                run.declare_file(&path, None);
            }
            input.map(String::from)
        };
        run.write_file(pid, &path, content.as_deref());
    }
}

pub fn record_program_effects(
    run: &mut SyntheticRun,
    pid: u32,
    command: &ScriptCommand,
    cwd: &str,
) {
    let words: Vec<_> = command.argv.iter().map(String::as_str).collect();
    if let ["git", "-C", directory, arguments @ ..] = &words[..] {
        let Some(cwd) = resolve_literal_path(cwd, directory) else { return };
        let argv = ["git"].iter().chain(arguments).map(|word| (*word).to_owned()).collect();
        return record_program_effects(run, pid, &ScriptCommand::from_argv(argv), &cwd);
    }
    let words = match &words[..] {
        ["git", "rm" | "mv", ..] if !words.contains(&"--cached") => &words[1..],
        words => words,
    };
    let operands = words[1..].iter().filter(|word| !word.starts_with('-'));
    let paths: Vec<_> =
        operands.clone().filter_map(|word| resolve_literal_path(cwd, word)).collect();
    let program = file_name(words[0]);
    if !["git", "grep", "rg", "ssh", "kubectl"].contains(&program) {
        let options = words.array_windows().filter(|[option, _]| OUTPUT_OPTIONS.contains(option));
        let names = options.map(|[_, name]| *name).filter(|name| is_file_name(name));
        for path in names.filter_map(|name| resolve_literal_path(cwd, name)) {
            run.write_file(pid, &path, None);
        }
    }
    match program {
        "git" if words.starts_with(&["git", "config", "--global"]) && words.len() > 4 => {
            record_unknown_edits(run, pid, HOME, [".gitconfig"].into_iter());
        }
        "ln" => paths.last().into_iter().for_each(|path| run.write_file(pid, path, None)),
        "git" => record_git_effects(run, pid, &words[1..], cwd),
        "rm" => paths.iter().for_each(|path| run.delete_path(pid, path)),
        "mkdir" => paths.iter().for_each(|path| run.create_directory(pid, path)),
        "cat" | "head" | "tail" | "grep" | "rg" | "cut" => {
            let pattern_count = usize::from(["grep", "rg"].contains(&program));
            let names = operands.skip(pattern_count).filter(|word| file_name(word).contains('.'));
            for path in names.filter_map(|name| resolve_literal_path(cwd, name)) {
                run.read_file(pid, &path);
            }
        }
        "tee" | "touch" => {
            paths.iter().for_each(|path| run.write_file(pid, path, command.input.as_deref()));
        }
        "mv" | "cp" if paths.len() == operands.clone().count() => {
            record_transfer(run, pid, &paths, program == "mv");
        }
        "mv" | "cp" => {
            let target =
                operands.clone().next_back().and_then(|word| resolve_literal_path(cwd, word));
            target
                .iter()
                .filter(|path| is_file_name(path))
                .for_each(|path| run.write_file(pid, path, None));
        }
        "sed" | "perl" if words.iter().any(|word| is_in_place_option(word)) => {
            let names = operands.filter(|word| !word.is_empty()).skip(1);
            let names = names.filter(|word| is_file_name(word) && !word.ends_with(['/', '#', '|']));
            record_unknown_edits(run, pid, cwd, names.copied());
        }
        _ if let Some(names) = list_package_files(words) => {
            record_unknown_edits(run, pid, cwd, names.iter().copied());
        }
        _ if let Some(name) = find_lock_file(&[&[program], &words[1..]].concat()) => {
            if run.named_lock_files.contains(name) {
                record_unknown_edits(run, pid, cwd, [name].into_iter());
            }
        }
        _ if program.starts_with("python") || ["node", "uv", "bun"].contains(&program) => {
            let mut source = command.input.clone().unwrap_or_else(|| words.join("\n"));
            source.extend(paths.iter().filter_map(|path| run.get_content(path)));
            if WRITE_CALL.is_match(&source) {
                let literals = PATH_LITERAL
                    .captures_iter(&source)
                    .chain(DOCUMENT_LITERAL.captures_iter(&source));
                let names = literals.map(|captures| captures.get(1).unwrap().as_str());
                record_unknown_edits(run, pid, cwd, names);
            }
        }
        _ => {}
    }
}

/// Returns the files that a package manager rewrites when `words` adds or removes a dependency.
fn list_package_files(words: &[&str]) -> Option<&'static [&'static str]> {
    let mut operands = words.iter().copied().filter(|word| !word.starts_with('-'));
    Some(match (operands.next()?, operands.next()?, operands.next()?) {
        ("npm", "install" | "i" | "uninstall" | "version", _) => {
            &["package.json", "package-lock.json"]
        }
        ("pnpm", "add" | "remove", _) => &["package.json", "pnpm-lock.yaml"],
        ("yarn", "add" | "remove", _) => &["package.json", "yarn.lock"],
        ("bun", "add" | "remove", _) => &["package.json", "bun.lock"],
        ("cargo", "add" | "remove", _) => &["Cargo.toml", "Cargo.lock"],
        ("uv", "add" | "remove", _) => &["pyproject.toml", "uv.lock"],
        ("go", "get", _) | ("go", "mod", "tidy") => &["go.mod", "go.sum"],
        _ => return None,
    })
}

/// Returns the lock file that `words` writes if that is missing or outdated.
fn find_lock_file(words: &[&str]) -> Option<&'static str> {
    if words.iter().any(|word| ["--locked", "-g"].contains(word) || word.starts_with("--frozen")) {
        return None;
    }
    Some(match words {
        ["npm", "install" | "i" | "update", ..] => "package-lock.json",
        ["pnpm", "install" | "i" | "update", ..] => "pnpm-lock.yaml",
        ["yarn"] | ["yarn", "install", ..] => "yarn.lock",
        ["bun", "install" | "i" | "update", ..] => "bun.lock",
        ["uv", "sync" | "lock", ..] => "uv.lock",
        ["poetry", "install" | "lock", ..] => "poetry.lock",
        ["cargo", "build" | "check" | "update" | "generate-lockfile", ..] => "Cargo.lock",
        ["bundle", "install" | "update", ..] => "Gemfile.lock",
        _ => return None,
    })
}

fn is_in_place_option(word: &str) -> bool {
    ["-i", "-pi", "-0pi", "-Ei"].iter().any(|option| word.starts_with(option))
}

fn record_transfer(run: &mut SyntheticRun, pid: u32, paths: &[String], is_move: bool) {
    let Some((target, sources)) = paths.split_last() else { return };
    for source in sources {
        let destination = if is_file_name(source) && !is_file_name(target) {
            format!("{target}/{}", file_name(source))
        } else {
            target.clone()
        };
        if is_move {
            run.rename_file(pid, source, &destination);
        } else {
            if is_file_name(source) {
                run.declare_file(source, None);
            }
            let content = run.get_version(source).map(String::from);
            run.read_file(pid, source);
            run.write_file(pid, &destination, content.as_deref());
        }
    }
}

fn record_unknown_edits<'a>(
    run: &mut SyntheticRun,
    pid: u32,
    cwd: &str,
    names: impl Iterator<Item = &'a str>,
) {
    for path in names.filter_map(|name| resolve_literal_path(cwd, name)) {
        run.declare_file(&path, None);
        run.write_file(pid, &path, None);
    }
}
