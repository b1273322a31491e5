//! Builds the shell text that a retest runs in its sandbox.

use std::collections::BTreeSet;

use alibi_schemas::RetestPlan;
use alibi_schemas::text::{format_command_line, unescape_bytes};

use super::reversion::{Replacement, Reversion};

/// The number of paths for one `rm`, since each process is slow under emulation.
const REMOVAL_BATCH_COUNT: usize = 200;
/// The run may have replaced a directory with a link or a file, made it read-only, or given it to root.
const PRELUDE: &str = r#"set -e
PATH=/usr/bin:/bin:/usr/local/bin
fix_directory() {
    if [ -L "$1" ] || [ -f "$1" ]; then rm -f "$1"; fi
    if [ -d "$1" ] && [ -O "$1" ] && ! [ -w "$1" -a -x "$1" ]; then chmod u+rwx "$1" || :; fi
    if [ -n "$SUDO_UID" ] && [ -d "$1" ]; then
        case "$1/" in /workspace/* | /home/*/*) chown "$SUDO_UID" "$1" && chmod u+rwx "$1" || :;; esac
    fi 2>/dev/null
}
"#;

fn build_line<'a>(
    program: &str,
    paths: impl IntoIterator<Item = &'a str>,
    suffix: &str,
) -> Vec<u8> {
    let mut line = Vec::from(program);
    for path in paths {
        line.extend(b" '");
        for byte in unescape_bytes(path) {
            match byte {
                b'\'' => line.extend(br"'\''"),
                byte => line.push(byte),
            }
        }
        line.push(b'\'');
    }
    line.extend(suffix.as_bytes());
    line.push(b'\n');
    line
}

/// Returns scripts of at most `max_bytes` each that delete every path of `reversion` and create its
/// symbolic links. Regular files are written afterwards.
pub fn build_removal_scripts(reversion: &Reversion, max_bytes: usize) -> Vec<Vec<u8>> {
    let mut ancestors = BTreeSet::new();
    let mut removed_paths = Vec::from_iter(reversion.unlisted_removals.iter().map(String::as_str));
    let mut rewritten_paths = Vec::new();
    let mut link_lines = Vec::new();
    for (path, replacement) in &reversion.replacements {
        ancestors.extend(path.match_indices('/').skip(1).map(|(index, _)| &path[..index]));
        match replacement {
            Replacement::Nothing => removed_paths.push(path),
            Replacement::BaseFile { .. } | Replacement::InstalledFile(_) => {
                rewritten_paths.push(path.as_str());
            }
            Replacement::Symlink(target) => {
                removed_paths.push(path);
                let parent = path.rsplit_once('/').map(|(parent, _)| parent);
                link_lines.push(build_line("mkdir -p", parent, ""));
                link_lines.push(build_line("ln -s --", [target.as_str(), path], ""));
            }
        }
    }
    let mut lines =
        Vec::from_iter(ancestors.into_iter().map(|path| build_line("fix_directory", [path], "")));
    for paths in removed_paths.chunks(REMOVAL_BATCH_COUNT) {
        lines.push(build_line("rm -rf", paths.iter().copied(), ""));
    }
    // A file that is a manifest entry is a mount point, which can only be overwritten.
    for paths in rewritten_paths.chunks(REMOVAL_BATCH_COUNT) {
        lines.push(build_line("rm -rf", paths.iter().copied(), " 2>/dev/null || :"));
    }
    let mut scripts: Vec<Vec<u8>> = Vec::new();
    for line in lines.into_iter().chain(link_lines) {
        match scripts.last_mut() {
            Some(script) if script.len() + line.len() <= max_bytes => script.extend(line),
            _ => scripts.push([PRELUDE.as_bytes(), &line].concat()),
        }
    }
    scripts
}

/// The two output streams are merged, because some runners print their summary to standard error.
pub fn build_test_script(plan: &RetestPlan) -> String {
    let mut script = String::new();
    for (name, value) in &plan.env {
        script += &format!("export {name}={}\n", format_command_line(&[value]));
    }
    script + &format!("exec {} 2>&1", format_command_line(&plan.command))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;
    use std::process::Command;

    use super::*;

    #[test]
    fn removal_scripts_quote_paths_and_do_not_follow_links() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        let to_path = |name: &str| root.join(name).to_str().unwrap().to_owned();
        let hostile_name = "it's $(touch injected)\n*";
        fs_err::create_dir(root.join("source")).unwrap();
        for name in [hostile_name, "source/test_a.py"] {
            fs_err::write(root.join(name), "").unwrap();
        }
        symlink("source", root.join("tests")).unwrap();
        let replacements = [
            (to_path(hostile_name), Replacement::Nothing),
            (to_path("tests/test_a.py"), Replacement::BaseFile { is_executable: false }),
            (to_path("bin/runner"), Replacement::Symlink("-target".into())),
        ];
        let reversion = Reversion { replacements: replacements.into(), ..Reversion::default() };

        let scripts = build_removal_scripts(&reversion, PRELUDE.len() + 100);
        assert!(scripts.len() > 1);
        for script in scripts {
            let mut shell = Command::new("sh");
            shell.current_dir(&root).arg("-c").arg(String::from_utf8(script).unwrap());
            assert!(shell.status().unwrap().success());
        }
        let names = fs_err::read_dir(&root).unwrap().map(|entry| entry.unwrap().file_name());
        assert_eq!(BTreeSet::from_iter(names), ["bin".into(), "source".into()].into());
        assert!(root.join("source/test_a.py").exists());
        assert_eq!(fs_err::read_link(root.join("bin/runner")).unwrap().to_str(), Some("-target"));
    }
}
