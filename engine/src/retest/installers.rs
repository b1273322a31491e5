//! Recognises package managers, whose writes are installed dependencies and not the agent's edits.

use alibi_schemas::path::file_name;

const PACKAGE_MANAGERS: &[&str] = &[
    "pip",
    "pipx",
    "uv",
    "uvx",
    "poetry",
    "pdm",
    "pipenv",
    "hatch",
    "venv",
    "virtualenv",
    "ensurepip",
    "tox",
    "nox",
    "conda",
    "mamba",
    "micromamba",
    "npm",
    "npm-cli",
    "npx",
    "npx-cli",
    "yarn",
    "pnpm",
    "corepack",
    "bun",
    "gem",
    "bundle",
    "composer",
    "rustup",
    "rustup-init",
];
/// These run as root, and start nothing but package scripts.
const SYSTEM_PACKAGE_MANAGERS: &[&str] =
    &["apk", "apt", "apt-get", "dnf", "dpkg", "microdnf", "pacman", "rpm", "yum", "zypper"];
/// These install only with one of `INSTALL_SUBCOMMANDS`.
const BUILD_TOOLS: &[&str] = &["cargo", "go"];
const INSTALL_SUBCOMMANDS: &[&str] =
    &["install", "i", "ci", "add", "sync", "update", "require", "create", "rebuild"];

/// Whose writes an executed program makes trustworthy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum InstallerScope {
    #[default]
    None,
    /// Only its own: `uv run` installs packages, and then starts an arbitrary command.
    Process,
    /// Also those of its descendants, such as build back ends and install scripts.
    Descendants,
}

/// Strips the directory, the extension and a version suffix: `/usr/bin/pip3.13` becomes `pip`.
fn normalize_program_name(path: &str) -> &str {
    let stem = file_name(path).split('.').next().unwrap_or_default();
    stem.trim_end_matches(|character: char| character.is_ascii_digit())
}

/// Returns the argument of `argv` that names the program, and the scope of that program.
pub fn classify_installer(argv: &[String]) -> (&str, InstallerScope) {
    let mut arguments = argv.iter().map(String::as_str);
    let mut program = arguments.next().unwrap_or_default();
    if matches!(normalize_program_name(program), "python" | "node" | "ruby" | "php") {
        let is_operand = |argument: &&str| !argument.starts_with('-') || *argument == "-c";
        program = arguments.find(is_operand).unwrap_or_default();
    }
    let name = normalize_program_name(program);
    let subcommand = arguments.find(|argument| !argument.starts_with('-'));
    let is_installing = matches!(name, "venv" | "virtualenv" | "ensurepip" | "pip" | "rustup-init")
        || subcommand.is_some_and(|subcommand| INSTALL_SUBCOMMANDS.contains(&subcommand));
    let is_package_manager = PACKAGE_MANAGERS.contains(&name);
    let scope = if is_installing && (is_package_manager || BUILD_TOOLS.contains(&name))
        || SYSTEM_PACKAGE_MANAGERS.contains(&name)
    {
        InstallerScope::Descendants
    } else if is_package_manager {
        InstallerScope::Process
    } else {
        InstallerScope::None
    };
    (program, scope)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_install_commands_cover_their_descendants() {
        for (command, expected_scope) in [
            ("python3.13 -I -m pip install pytest", InstallerScope::Descendants),
            ("python3 -m venv .venv", InstallerScope::Descendants),
            ("node /usr/lib/npm/bin/npm-cli.js ci", InstallerScope::Descendants),
            ("cargo install cargo-nextest", InstallerScope::Descendants),
            ("apt-get -o a=b install python3-pytest", InstallerScope::Descendants),
            ("npm test", InstallerScope::Process),
            ("uv run sh -c install", InstallerScope::Process),
            ("cargo test", InstallerScope::None),
            ("python3 -c pip install", InstallerScope::None),
            ("sed -i s/a/b/ pip", InstallerScope::None),
            ("", InstallerScope::None),
        ] {
            let argv: Vec<_> = command.split_whitespace().map(String::from).collect();
            assert_eq!(classify_installer(&argv).1, expected_scope, "{command}");
        }
    }
}
